// Batch norm on the CPU. The sums are kept in float64, and their order does not depend on the
// number of threads.
#include <array>

#include <opbook/cpu.h>

#include "job.h"

namespace opbook::batch_norm {

using Doubles = VectorFor<PlainFormat<double>>;

struct Sums {
  Doubles sum = {}, products = {};
};

// The two stages, on a tile of `rows` rows from the `first`. `lanes_at(start)` tells them which
// channels lie at that place in a row. They go down the tile, so a sum stays in a register.
template <class Format, bool is_backward>
struct Rows {
  using Real = RealOf<Format>;
  using V = VectorFor<Format>;
  using Narrow = Vector<Real, kLanes<Doubles>>;

  struct Adder : Sums {
    Doubles centre;
    Channel<Narrow> channel;
  };

  template <class Lanes>
  struct Tile {
    Line<Format, Lanes> first;
    int64_t pitch;

    OPBOOK_INLINE Tile(const Tensor& tensor, Position at)
        : first(tensor, tensor.offset(at)), pitch(tensor.stride[2]) {}
    OPBOOK_INLINE Line<Format, Lanes> operator[](int64_t row) const {
      return first.moved_by(row * pitch);
    }
  };

  const Job& job;
  Tensor x = job.x, grad_y = job.grad_y, out = job.out;

  double centre(int64_t c) const {
    if (is_backward) return job.mean(c);
    return job.count() ? get<Format>(job.x, c * job.x.stride[1]) : 0;
  }

  // Lane i is for channel `first + i * step`.
  template <class Lanes>
  Channel<Lanes> channels(int64_t first, int step, bool has_sums) const {
    Channel<Lanes> all = {};
    Channel<Real> one;
    for (int lane = 0; lane < kLanes<Lanes> && first + lane * step < job.channels(); ++lane) {
      if (lane == 0 || step) one = job.channel<Real>(first + lane * step, has_sums);
      all.centre[lane] = one.centre, all.scale[lane] = one.scale, all.shift[lane] = one.shift;
      all.slope[lane] = one.slope, all.offset[lane] = one.offset;
    }
    return all;
  }

  Adder adder(int64_t first, int step) const {
    Adder adder = {};
    for (int lane = 0; lane < kLanes<Doubles> && first + lane * step < job.channels(); ++lane) {
      adder.centre[lane] = centre(first + lane * step);
    }
    if (is_backward && job.has_relu) adder.channel = channels<Narrow>(first, step, false);
    return adder;
  }

  // Memory can serve other streams while a stage works on its own. This returns a function that
  // asks for an element of each tensor, counted from `at`.
  static OPBOOK_INLINE auto ahead(Position at, const auto&... tensors) {
    using Pointer = const typename Format::Bits*;
    const std::array starts{
        (tensors.data ? Pointer(tensors.data) + tensors.offset(at) : nullptr)...};
    return [starts](int64_t element) OPBOOK_FLAT {
      for (Pointer start : starts) {
        if (start) __builtin_prefetch(start + element, 0, 2);
      }
    };
  }

  // Lanes past the row's end get `fill` for x, which must make them add nothing.
  OPBOOK_INLINE void add_up(Position first, int64_t rows, Real fill, const auto& fetch,
                            const auto& lanes_at) const {
    const Tile<Narrow> xs(x, first), gradients(grad_y, first);
    const Formulas<is_backward> formulas(job);
    const bool is_dense = x.stride[3] == 1 && (!is_backward || grad_y.stride[3] == 1);
    along_row<Narrow>(x.size[3], is_dense, [&]<int known>(int64_t at) OPBOOK_FLAT {
      Adder& adder = lanes_at(at);
      Doubles sum = adder.sum, products = adder.products;
      for (int64_t i = 0; i < rows; ++i) {
        fetch(at * rows + i * kLanes<Narrow>);
        const Narrow value = xs[i].template get<known>(at, fill);
        const Doubles centred = convert<double>(value) - adder.centre;
        Doubles a = centred;
        if constexpr (is_backward) {
          const Narrow gradient = gradients[i].template get<known>(at);
          a = convert<double>(formulas.through_relu(adder.channel, value, gradient));
        }
        sum += a, products += a * centred;
      }
      adder.sum = sum, adder.products = products;
    });
  }

  OPBOOK_INLINE void apply(Position first, int64_t rows, const auto& fetch,
                           const auto& lanes_at) const {
    const Tile<V> xs(x, first), gradients(grad_y, first), results(out, first);
    const Formulas<is_backward> formulas(job);
    const bool is_dense =
        x.stride[3] == 1 && out.stride[3] == 1 && (!is_backward || grad_y.stride[3] == 1);
    along_row<V>(x.size[3], is_dense, [&]<int known>(int64_t at) OPBOOK_FLAT {
      const Channel<V>& channel = lanes_at(at);
      for (int64_t i = 0; i < rows; ++i) {
        fetch(at * rows + i * kLanes<V>);
        const V gradient = is_backward ? gradients[i].template get<known>(at) : V{};
        results[i].template put<known>(
            at, formulas.out(channel, xs[i].template get<known>(at), gradient));
      }
    });
  }
};

// A vector takes neighbouring cells, and a thread whole channels. It runs both stages on a channel
// before it takes the next, so the second stage finds it in the cache.
template <class Format, bool is_backward>
void channel_by_channel(const Job& job) {
  const Rows<Format, is_backward> rows{job};
  parallel_for(job.channels(), grain_for(job.count()), [&](int64_t begin, int64_t end) {
    for (int64_t c = begin; c < end; ++c) {
      auto for_each_row = [&](auto body) OPBOOK_FLAT {
        for (int64_t n = 0; job.count() && n < job.x.size[0]; ++n) {
          for (int64_t i = 0; i < job.x.size[2]; ++i) body(Position{n, c, i, 0});
        }
      };
      if (job.adds_up) {
        auto adder = rows.adder(c, 0);
        for_each_row([&](Position row) OPBOOK_FLAT {
          rows.add_up(row, 1, adder.centre[0], rows.ahead(row, job.out),
                      [&](int64_t) -> auto& { return adder; });
        });
        job.record(c, adder.centre[0], sum_of_lanes(adder.sum), sum_of_lanes(adder.products));
      }
      if (!job.out.data) continue;
      const auto channel = rows.template channels<VectorFor<Format>>(c, 0, true);
      for_each_row([&](Position row) OPBOOK_FLAT {
        const Position next{row.index[0], min(c + 1, end - 1), row.index[2], 0};
        rows.apply(row, 1, rows.ahead(next, job.x, job.grad_y),
                   [&](int64_t) -> auto& { return channel; });
      });
    }
  });
}

// For channels-last memory. A vector takes neighbouring channels, and a thread pieces of the
// pixels.
template <class Format, bool is_backward>
void pixel_by_pixel(const Job& job) {
  using V = VectorFor<Format>;
  constexpr int64_t kMaxPieces = 64, kTilePixels = 8, kNarrow = kLanes<Doubles>;
  Rows<Format, is_backward> rows{job};
  for (Tensor* image : {&rows.x, &rows.grad_y, &rows.out}) {  // to (N, H, W, C)
    std::rotate(image->size + 1, image->size + 2, image->size + 4);
    std::rotate(image->stride + 1, image->stride + 2, image->stride + 4);
    if (image->size[2] == 1) {  // a tile then goes over the samples
      std::swap(image->size[0], image->size[2]), std::swap(image->stride[0], image->stride[2]);
    }
  }
  const int64_t channels = job.channels(), *size = rows.x.size;
  const int64_t pixels = std::max(ceil_div(job.count(), kMaxPieces), grain_for(channels));
  const int64_t pieces = ceil_div(job.count(), pixels);
  // Calls body(first pixel, count, first pixel of the next tile).
  auto for_each_tile = [&](int64_t piece, auto body) OPBOOK_FLAT {
    int64_t pixel = piece * pixels;
    Position at = position_of(pixel * channels, size);
    for (const int64_t end = min(pixel + pixels, job.count()); pixel < end;) {
      const int64_t count = min(kTilePixels, min(end - pixel, size[2] - at.index[2]));
      Position next = at;
      pixel += count, next.index[2] += count;
      if (next.index[2] == size[2]) next = position_of(pixel * channels, size);
      body(std::exchange(at, next), count, next);
    }
  };

  if (job.adds_up) {
    std::vector<typename Rows<Format, is_backward>::Adder> blank;
    for (int64_t c = 0; c < channels; c += kNarrow) blank.push_back(rows.adder(c, 1));
    std::vector<std::vector<Sums>> partials(pieces);
    parallel_for(pieces, 1, [&](int64_t begin, int64_t end) {
      for (int64_t piece = begin; piece < end; ++piece) {
        auto adders = blank;
        for_each_tile(piece, [&](Position at, int64_t count, Position next) OPBOOK_FLAT {
          rows.add_up(at, count, 0, rows.ahead(next, rows.x, rows.grad_y),
                      [first = adders.data()](uint64_t c) -> auto& { return first[c / kNarrow]; });
        });
        partials[piece].assign(adders.begin(), adders.end());
      }
    });
    for (int64_t c = 0; c < channels; ++c) {
      double sum = 0, products = 0;
      for (const std::vector<Sums>& piece : partials) {
        sum += piece[c / kNarrow].sum[c % kNarrow];
        products += piece[c / kNarrow].products[c % kNarrow];
      }
      job.record(c, rows.centre(c), sum, products);
    }
  }
  if (!job.out.data) return;
  std::vector<Channel<V>> all;
  for (int64_t c = 0; c < channels; c += kLanes<V>)
    all.push_back(rows.template channels<V>(c, 1, true));
  parallel_for(pieces, 1, [&](int64_t begin, int64_t end) {
    for (int64_t piece = begin; piece < end; ++piece) {
      for_each_tile(piece, [&](Position at, int64_t count, Position next) OPBOOK_FLAT {
        rows.apply(at, count, rows.ahead(next, rows.x, rows.grad_y, rows.out),
                   [first = all.data()](uint64_t c) -> auto& { return first[c / kLanes<V>]; });
      });
    }
  });
}

template <class Format, bool is_backward>
void run_stages(const Job& job) {
  job.is_channels_last() ? pixel_by_pixel<Format, is_backward>(job)
                         : channel_by_channel<Format, is_backward>(job);
}

}  // namespace opbook::batch_norm

using namespace opbook;

template <class T>
void normalize(View<const T> x, View<const T> grad_y, View<T> out, View<const acc_t<T>> weight,
               View<const acc_t<T>> bias, View<double> statistics, View<double> sums,
               View<double> partials, double eps, bool is_backward, bool adds_up, bool has_relu,
               bool is_training) {
  batch_norm::Job job{x,    grad_y, out,         weight,  bias,     statistics,
                      sums, eps,    is_backward, adds_up, has_relu, is_training};
  job.join_rows();
  is_backward ? batch_norm::run_stages<FormatOf<T>, true>(job)
              : batch_norm::run_stages<FormatOf<T>, false>(job);
}
