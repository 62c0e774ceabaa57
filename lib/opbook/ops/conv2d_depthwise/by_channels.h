// The CPU's kernels for channels-last memory. A vector takes neighbouring channels of one pixel,
// and a tile goes along a row. Nothing has to be copied.
#pragma once

#include "stencil.h"
#include "tile.h"

namespace opbook::depthwise::by_channels {

template <class Format>
bool suits(const Stencil& stencil) {
  const Tensor &from = stencil.from, &to = stencil.to;
  return from.size[1] == to.size[1] && to.size[1] >= kLanes<VectorFor<Format>> &&
         from.stride[1] == 1 && to.stride[1] == 1;
}

// One thread's walk along the rows of the stencil's output.
template <class Format>
class Walk {
  using V = VectorFor<Format>;
  using Bits = typename Format::Bits;

 public:
  Walk(const Stencil& stencil, int64_t kernel_width) : stencil_(stencil) {
    for (const Run& down : stencil.down.runs) {
      for (int64_t a : down.taps) {
        for (const Run& across : stencil.across.runs) {
          for (int64_t b : across.taps) taps.push_back(a * kernel_width + b);
        }
      }
    }
  }

  // In the order that `convolve` wants their weights, and that `correlate` gives their sums.
  std::vector<int64_t> taps;

  // The last vector overlaps the one before it, to fit.
  int64_t first_channel(int64_t vector) const {
    return least(vector * kLanes<V>, stencil_.to.size[1] - kLanes<V>);
  }

  void move_to(int64_t n, int64_t i) {
    const Tensor& from = stencil_.from;
    row_ = static_cast<Bits*>(stencil_.to.data) + stencil_.to.offset({n, 0, i, 0});
    terms_.clear();
    int64_t last_row = 0;
    int64_t first = 0;
    for (const Run& down : stencil_.down.runs) {
      for (int64_t number = i; number < i + std::ssize(down.taps); ++number) {
        for (const Run& across : stencil_.across.runs) {
          if (number >= down.begin && number < down.end) {
            const int64_t row = down.source + (number - down.begin) * stencil_.down.step;
            last_row = std::max(last_row, row);
            const Strip<Format> strip{
                static_cast<Bits*>(from.data) + from.offset({n, 0, row, across.source}),
                stencil_.across.step * from.stride[3], across.end - across.begin, -across.begin};
            terms_.push_back({strip, first, std::ssize(across.taps)});
          }
          first += across.taps.size();
        }
      }
    }
    const Tensor& to = stencil_.to;
    const int64_t tiles = ceil_div(to.size[3], kTile) * ceil_div(to.size[1], kLanes<V>);
    next_inputs_.aim(from, from.offset({n, 0, last_row + 1, 0}),
                     stencil_.down.step * from.size[3] * from.size[1], tiles);
    next_outputs_.aim(to, to.offset({n, 0, i + 1, 0}), to.size[3] * to.size[1], tiles);
  }

  // `weights` has, for each vector of channels, one for each of `taps` and then the bias.
  void convolve(const V* weights, int64_t vectors) {
    const int64_t step = stencil_.to.stride[3], per_vector = taps.size() + 1;
    for_each_tile(0, vectors, [&](int64_t j, int64_t vector, Bits* cell, int count) OPBOOK_FLAT {
      const V* own = weights + vector * per_vector;
      V sums[kTile];
      unrolled<kTile>([&](int at) OPBOOK_FLAT { sums[at] = own[per_vector - 1]; });
      for (const Term& term : terms_) {
        term.from(j, first_channel(vector)).add_products(sums, own + term.first, term.count);
      }
      unrolled<kTile>([&](int at) OPBOOK_FLAT {
        if (at < count) store<Format>(cell + at * step, sums[at]);
      });
    });
  }

  // With the upstream gradient in place of the output. `totals` lie as the weights do.
  void correlate(V* totals, int64_t begin, int64_t end) {
    const int64_t step = stencil_.to.stride[3], per_vector = taps.size() + 1;
    for_each_tile(begin, end, [&](int64_t j, int64_t vector, Bits* cell, int count) OPBOOK_FLAT {
      V *own = totals + (vector - begin) * per_vector, gradients[kTile], sum = {};
      unrolled<kTile>([&](int at) OPBOOK_FLAT {
        sum += gradients[at] = at < count ? load<Format, V>(cell + at * step) : V{};
      });
      own[per_vector - 1] += sum;
      for (const Term& term : terms_) {
        term.from(j, first_channel(vector))
            .add_correlations(own + term.first, gradients, term.count);
      }
    });
  }

 private:
  // One run across one row of the input, with `count` of `taps` from the `first`.
  struct Term {
    Strip<Format> strip;
    int64_t first, count;

    OPBOOK_INLINE Strip<Format> from(int64_t j, int64_t channel) const {
      return {strip.data + channel, strip.step, strip.count, strip.first + j};
    }
  };

  template <class Body>
  OPBOOK_INLINE void for_each_tile(int64_t begin, int64_t end, const Body& body) {
    const int64_t width = stencil_.to.size[3], step = stencil_.to.stride[3];
    for (int64_t j = 0; j < width; j += kTile) {
      for (int64_t vector = begin; vector < end; ++vector) {
        next_inputs_.fetch(), next_outputs_.fetch();
        body(j, vector, row_ + j * step + first_channel(vector), least(kTile, width - j));
      }
    }
  }

  const Stencil& stencil_;
  Bits* row_;
  std::vector<Term> terms_;
  Lookahead next_inputs_, next_outputs_;
};

template <class Format>
void apply(const Job& job, const Stencil& stencil) {
  using V = VectorFor<Format>;
  const Tensor& to = stencil.to;
  const int64_t vectors = ceil_div(to.size[1], kLanes<V>);
  const int64_t grain = grain_for(to.size[1] * to.size[3] * job.window.taps());
  parallel_for(to.size[0] * to.size[2], grain, [&](int64_t begin, int64_t end) {
    Walk<Format> walk(stencil, job.window.columns.kernel);
    Tensor by_filter = job.weight;
    by_filter.size[3] = to.size[1], by_filter.stride[3] = job.weight.stride[2];
    std::vector<V> weights;
    for (int64_t vector = 0; vector < vectors; ++vector) {
      const int64_t c = walk.first_channel(vector);
      for (int64_t tap : walk.taps) {
        weights.push_back(Line<Format>(by_filter, job.weight_offset(0, tap)).get(c));
      }
      weights.push_back(job.bias.data ? Line<Format>(job.bias, 0).get(c) : V{});
    }
    for (int64_t line = begin; line < end; ++line) {
      walk.move_to(line / to.size[2], line % to.size[2]);
      walk.convolve(weights.data(), vectors);
    }
  });
}

// A thread takes a block of one sample's channels.
template <class Format>
void sum_each_sample(const SumsJob& job, const Stencil& stencil) {
  using V = VectorFor<Format>;
  constexpr int64_t kBlock = 8;  // vectors
  const Tensor& y = job.y;
  const int64_t vectors = ceil_div(y.size[1], kLanes<V>), blocks = ceil_div(vectors, kBlock);
  const int64_t taps = job.window.taps(),
                grain = grain_for(y.elements() / y.size[0] / blocks * taps);
  parallel_for(y.size[0] * blocks, grain, [&](int64_t begin, int64_t end) {
    Walk<Format> walk(stencil, job.window.columns.kernel);
    const int64_t per_vector = walk.taps.size() + 1;
    std::vector<V> of_row(kBlock * per_vector), totals(of_row.size());
    for (int64_t item = begin; item < end; ++item) {
      const int64_t n = item / blocks, first = item % blocks * kBlock;
      const int64_t last = least(first + kBlock, vectors), used = (last - first) * per_vector;
      for (int64_t i = 0; i < y.size[2]; ++i) {
        walk.move_to(n, i);
        walk.correlate(of_row.data(), first, last);
        for (int64_t at = 0; at < used; ++at) {  // two levels of sums lose less than one
          totals[at] = (i ? totals[at] : V{}) + std::exchange(of_row[at], V{});
        }
      }
      for (int64_t c = first * kLanes<V>; c < least(last * kLanes<V>, y.size[1]); ++c) {
        auto* sums = static_cast<RealOf<Format>*>(job.partials.data) + job.partial_offset(n, c);
        const V* own = &totals[(c / kLanes<V> - first) * per_vector];
        const int lane = c - walk.first_channel(c / kLanes<V>);
        std::fill(sums, sums + taps, 0);
        for (int64_t at = 0; at < per_vector; ++at) {
          sums[at + 1 < per_vector ? walk.taps[at] : taps] = own[at][lane];
        }
      }
    }
  });
}

}  // namespace opbook::depthwise::by_channels
