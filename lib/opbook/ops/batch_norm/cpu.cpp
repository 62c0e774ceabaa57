// Batch norm on the CPU. The sums are kept in float64, and their order does not depend on the
// number of threads.
#include <opbook/cpu.h>

#include "job.h"

namespace opbook::batch_norm {

using Doubles = VectorFor<Float64Format>;

struct Sums {
  Doubles sum = {}, products = {};
};

// The two stages, along the last axis. `lanes_at(start)` tells them which channels lie there.
template <class Format, bool is_backward>
struct Rows {
  using Real = RealOf<Format>;
  using V = VectorFor<Format>;
  using Narrow = Vector<Real, kLanes<Doubles>>;

  struct Adder : Sums {
    Doubles centre;
    Channel<Narrow> channel;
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

  // Memory can serve a second stream while a stage works on its own.
  struct Ahead {
    const typename Format::Bits* row = nullptr;

    Ahead() = default;
    Ahead(const Tensor& tensor, Position at) {
      if (tensor.data) row = static_cast<decltype(row)>(tensor.data) + tensor.offset(at);
    }
    OPBOOK_INLINE void fetch(int64_t at) const {
      if (row) __builtin_prefetch(row + at, 0, 2);
    }
  };

  // Lanes past the row's end get `fill` for x, which must make them add nothing.
  template <class AdderAt>
  OPBOOK_INLINE void add_up(Position row, Real fill, Ahead written, const AdderAt& lanes_at) const {
    const Line<Format, Narrow> xs(x, x.offset(row)), gradients(grad_y, grad_y.offset(row));
    const Formulas<is_backward> formulas(job);
    const bool is_dense = xs.step() == 1 && (!is_backward || gradients.step() == 1);
    along_row<Narrow>(x.size[3], is_dense, [&]<int known>(int64_t at) OPBOOK_FLAT {
      written.fetch(at);
      Adder& adder = lanes_at(at);
      const Narrow value = xs.template get<known>(at, fill);
      const Doubles centred = convert<double>(value) - adder.centre;
      Doubles a = centred;
      if constexpr (is_backward) {
        const Narrow gradient = gradients.template get<known>(at);
        a = convert<double>(formulas.through_relu(adder.channel, value, gradient));
      }
      adder.sum += a, adder.products += a * centred;
    });
  }

  template <class ChannelsAt>
  OPBOOK_INLINE void apply(Position row, Position next, const ChannelsAt& lanes_at) const {
    const Line<Format> xs(x, x.offset(row)), gradients(grad_y, grad_y.offset(row));
    const Line<Format> results(out, out.offset(row));
    const Ahead next_x(x, next), next_gradient(grad_y, next);
    const Formulas<is_backward> formulas(job);
    const bool is_dense =
        xs.step() == 1 && results.step() == 1 && (!is_backward || gradients.step() == 1);
    along_row<V>(x.size[3], is_dense, [&]<int known>(int64_t at) OPBOOK_FLAT {
      next_x.fetch(at);
      if (is_backward) next_gradient.fetch(at);
      const V gradient = is_backward ? gradients.template get<known>(at) : V{};
      results.template put<known>(at,
                                  formulas.out(lanes_at(at), xs.template get<known>(at), gradient));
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
          rows.add_up(row, adder.centre[0], {job.out, row},
                      [&](int64_t) -> auto& { return adder; });
        });
        job.record(c, adder.centre[0], sum_of_lanes(adder.sum), sum_of_lanes(adder.products));
      }
      if (!job.out.data) continue;
      const auto channel = rows.template channels<VectorFor<Format>>(c, 0, true);
      for_each_row([&](Position row) OPBOOK_FLAT {
        rows.apply(row, {row.index[0], least(c + 1, end - 1), row.index[2], 0},
                   [&](int64_t) { return channel; });
      });
    }
  });
}

// For channels-last memory. A vector takes neighbouring channels, and a thread pieces of the
// pixels.
template <class Format, bool is_backward>
void pixel_by_pixel(const Job& job) {
  using V = VectorFor<Format>;
  constexpr int64_t kMostPieces = 64, kNarrow = kLanes<Doubles>;
  Rows<Format, is_backward> rows{job};
  for (Tensor* image : {&rows.x, &rows.grad_y, &rows.out}) {  // to (N, H, W, C)
    std::rotate(image->size + 1, image->size + 2, image->size + 4);
    std::rotate(image->stride + 1, image->stride + 2, image->stride + 4);
  }
  const int64_t channels = job.channels(), *size = rows.x.size;
  const int64_t pixels = std::max(ceil_div(job.count(), kMostPieces), grain_for(channels));
  const int64_t pieces = ceil_div(job.count(), pixels);
  auto for_each_pixel = [&](int64_t piece, auto body) OPBOOK_FLAT {
    Position at;
    for (int64_t pixel = piece * pixels; pixel < least((piece + 1) * pixels, job.count());
         ++pixel) {
      if (pixel == piece * pixels || ++at.index[2] == size[2])
        at = position_of(pixel * channels, size);
      body(at);
    }
  };

  if (job.adds_up) {
    std::vector<typename Rows<Format, is_backward>::Adder> blank;
    for (int64_t c = 0; c < channels; c += kNarrow) blank.push_back(rows.adder(c, 1));
    std::vector<std::vector<Sums>> partials(pieces);
    parallel_for(pieces, 1, [&](int64_t begin, int64_t end) {
      for (int64_t piece = begin; piece < end; ++piece) {
        auto adders = blank;
        for_each_pixel(piece, [&, first = adders.data()](Position pixel) OPBOOK_FLAT {
          rows.add_up(pixel, 0, {}, [&](uint64_t c) -> auto& { return first[c / kNarrow]; });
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
      for_each_pixel(piece, [&, first = all.data()](Position pixel) OPBOOK_FLAT {
        rows.apply(pixel, pixel, [&](uint64_t c) { return first[c / kLanes<V>]; });
      });
    }
  });
}

template <class Format, bool is_backward>
void run_stages(const Job& job) {
  job.is_channels_last() ? pixel_by_pixel<Format, is_backward>(job)
                         : channel_by_channel<Format, is_backward>(job);
}

template <class Format>
void normalize(Job job, void* /* stream */) {
  job.join_rows();
  job.is_backward ? run_stages<Format, true>(job) : run_stages<Format, false>(job);
}

OPBOOK_PASS(run, Job, normalize)

}  // namespace opbook::batch_norm
