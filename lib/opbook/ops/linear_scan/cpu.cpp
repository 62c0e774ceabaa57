// The scan on the CPU. A thread takes whole rows, and a vector takes neighbouring steps.
//
// Several steps make one: h -> gate * h + sum. Joining blocks of 1, 2, 4... lanes, every lane of
// a vector gets the pair for all the steps up to its own. Only the last line waits for the vector
// before, so the row streams through at the speed of memory.
#include <opbook/cpu.h>

using namespace opbook;

// In blocks of 2 * size lanes, the second half gets the last lane of the first. The first half gets
// its own lane of the other vector.
template <int size>
constexpr int end_of_first_half(int lane, int lanes) {
  return lane & size ? (lane & -size) - 1 : lanes + lane;
}
constexpr int last_lane(int, int lanes) { return lanes - 1; }

template <int size = 1, class V>
OPBOOK_INLINE void join_steps(V& gate, V& sum) {
  if constexpr (size < kLanes<V>) {
    sum += gate * rearrange<end_of_first_half<size>>(sum, V{});
    gate *= rearrange<end_of_first_half<size>>(gate, splat<V>(1));
    join_steps<2 * size>(gate, sum);
  }
}

// One scan serves both passes: sums[t] = gate(t) * sums[t - 1] + inputs[t].
//
// Backward runs the other way, with the upstream gradient as its inputs, and its sums are the
// gradient of z. A step there goes through the gate of the step before it, which in forward came
// next. The gradient of a gate is that step's sum times the state that the gate was applied to.
struct Job {
  Tensor f, inputs, h0, sums;
  Tensor h, grad_f, grad_h0;  // in backward only
};

template <class Format, bool is_backward>
void scan_row(const Job& job, int64_t b, int64_t c) {
  using V = VectorFor<Format>;
  auto line = [&](const Tensor& tensor) {
    return Line<Format>(tensor, tensor.offset({0, b, c, 0}));
  };
  const Line<Format> f = line(job.f), inputs = line(job.inputs), sums = line(job.sums);
  const Line<Format> h = line(job.h), grad_f = line(job.grad_f);
  const RealOf<Format> h0 = job.h0.data ? get<Format>(job.h0, {0, 0, b, c}) : 0;
  const int64_t length = job.f.size[3];

  const bool is_even = f.step() == sums.step() && inputs.step() == sums.step() &&
                       (!is_backward || h.step() == sums.step());
  V state = splat<V>(is_backward ? 0 : h0);
  along_row<V, is_backward>(length, is_even * sums.step(), [&]<int known>(int64_t t) OPBOOK_FLAT {
    V gate = f.template get<known>(is_backward ? t - 1 : t), sum = inputs.template get<known>(t);
    join_steps(gate, sum);
    sum += gate * state;
    state = rearrange<last_lane>(sum);
    sums.template put<known>(t, sum);
    if (is_backward) grad_f.template put<known>(t, sum * h.template get<known>(t + 1, h0));
  });
  if (is_backward && job.h0.data) {
    const Position last{0, b, c, length - 1};
    put<Format>(job.grad_h0, {0, 0, b, c}, get<Format>(job.f, last) * get<Format>(job.sums, last));
  }
}

template <class Format, bool is_backward>
void scan(Job job, bool starts_at_the_end) {
  if (job.f.numel() == 0) return;
  if (starts_at_the_end) {  // with the tensors mirrored, a row always starts at step 0
    for (Tensor* tensor : {&job.f, &job.inputs, &job.sums, &job.h, &job.grad_f}) tensor->flip(3);
  }
  const int64_t channels = job.f.size[2];
  parallel_for(job.f.size[1] * channels, grain_for(job.f.size[3]), [&](int64_t begin, int64_t end) {
    for (int64_t done = 0; done < end - begin; ++done) {
      // Rows come in the direction of their steps, so the hardware sees one stream to fetch.
      const int64_t row = starts_at_the_end ? end - 1 - done : begin + done;
      scan_row<Format, is_backward>(job, row / channels, row % channels);
    }
  });
}

template <class T>
void forward(View<const T> f, View<const T> z, View<const T> h0, View<T> h,
             View<acc_t<T>> workspace, bool reverse) {
  scan<FormatOf<T>, false>({f, z, h0, h}, reverse);
}

template <class T>
void backward(View<const T> f, View<const T> grad_h, View<const T> h0, View<const T> h,
              View<T> grad_f, View<T> grad_z, View<T> grad_h0, View<acc_t<T>> workspace,
              bool reverse) {
  scan<FormatOf<T>, true>({f, grad_h, h0, grad_z, h, grad_f, grad_h0}, !reverse);
}
