// NCReLU on the CPU. Each thread takes a stretch of the elements, and goes through it row by row, a
// vector at a time.
#include <opbook/cpu.h>

using namespace opbook;

// Orders the axes as the first tensor has them in memory, and joins those that every tensor steps
// through evenly.
void lengthen_rows(std::initializer_list<Tensor*> tensors) {
  const Tensor& first = **tensors.begin();
  auto swap_axes = [&](int a, int b) {
    for (Tensor* t : tensors)
      std::swap(t->size[a], t->size[b]), std::swap(t->stride[a], t->stride[b]);
  };
  for (int pass = 0; pass < 3; ++pass) {
    for (int a = 0, b = 1; b < 4; ++a, ++b) {
      if (first.size[a] != 1 && (first.size[b] == 1 || first.stride[b] > first.stride[a]))
        swap_axes(a, b);
    }
  }
  for (int outer = 2; outer >= 0; --outer) {
    for (const Tensor* t : tensors) {
      if (t->stride[outer] != t->stride[3] * t->size[3]) return;
    }
    for (Tensor* t : tensors) t->size[3] *= std::exchange(t->size[outer], 1);
  }
}

// Every comparison with NaN is false, so NaN passes to both halves, as it does through torch.relu.
// Zero passes to neither, so its gradient is zero.
template <class Format, bool is_backward>
void apply(Tensor x, Tensor y, Tensor grad_x) {
  using V = VectorFor<Format>;
  const int64_t half = x.size[1] * y.stride[1];
  y.size[1] = x.size[1];
  lengthen_rows({is_backward ? &grad_x : &y, &x, is_backward ? &y : &grad_x});
  parallel_for(x.numel(), grain_for(1), [&](int64_t begin, int64_t end) {
    while (begin < end) {
      const Position first = position_of(begin, x.size);
      const int64_t count = min(x.size[3] - first.index[3], end - begin);
      const Line<Format> in(x, x.offset(first), count), out(grad_x, grad_x.offset(first), count);
      const Line<Format> positive(y, y.offset(first), count), negative = positive.moved_by(half);
      const bool is_dense =
          in.step() == 1 && positive.step() == 1 && (!is_backward || out.step() == 1);
      along_row<V>(count, is_dense, [&]<int known>(int64_t at) OPBOOK_FLAT {
        const V value = in.template get<known>(at);
        if constexpr (is_backward) {
          const V up = positive.template get<known>(at), down = negative.template get<known>(at);
          out.template put<known>(at, (value <= 0 ? V{} : up) + (value >= 0 ? V{} : down));
        } else {
          positive.template put<known>(at, value <= 0 ? V{} : value);
          negative.template put<known>(at, value >= 0 ? V{} : value);
        }
      });
      begin += count;
    }
  });
}

template <class T>
void forward(View<const T> x, View<T> y) {
  apply<FormatOf<T>, false>(x, y, {});
}

template <class T>
void backward(View<const T> x, View<const T> grad_y, View<T> grad_x) {
  apply<FormatOf<T>, true>(x, grad_y, grad_x);
}
