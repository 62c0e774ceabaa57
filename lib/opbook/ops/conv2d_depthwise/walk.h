// The CPU's loops for memory in which a vector holds neighbouring channels of one pixel. A tile
// goes along a row.
#pragma once

#include "stencil.h"
#include "tile.h"

namespace opbook::depthwise {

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
          for (int64_t b : across.taps) taps_.push_back(a * kernel_width + b);
        }
      }
    }
  }

  Lookahead next_inputs, next_outputs;

  int64_t rows() const { return stencil_.to.size[2]; }
  int64_t tiles_a_row() const { return ceil_div(stencil_.to.size[3], kTile); }

  // The last vector overlaps the one before it, to fit.
  int64_t first_channel(int64_t vector) const {
    return min(vector * kLanes<V>, stencil_.to.size[1] - kLanes<V>);
  }

  // Returns the last row of the input that this row of the output reads.
  int64_t move_to(int64_t n, int64_t i) {
    const Tensor& from = stencil_.from;
    row_ = stencil_.to.elements<Format>() + stencil_.to.offset({n, 0, i, 0});
    terms_.clear();
    int64_t first = 0, last_row = 0;
    for (const Run& down : stencil_.down.runs) {
      for (int64_t number = i; number < i + std::ssize(down.taps); ++number) {
        for (const Run& across : stencil_.across.runs) {
          if (number >= down.begin && number < down.end) {
            const int64_t row = down.source + (number - down.begin) * stencil_.down.step;
            last_row = std::max(last_row, row);
            const Strip<Format> strip{
                from.elements<Format>() + from.offset({n, 0, row, across.source}),
                stencil_.across.step * from.stride[3], across.end - across.begin, -across.begin};
            terms_.push_back({strip, first, std::ssize(across.taps)});
          }
          first += across.taps.size();
        }
      }
    }
    return last_row;
  }

  // For `vectors` of the job's channels, from its channel `first` on.
  template <class Stored>
  void take_weights(const Job& job, int64_t first, int64_t vectors) {
    Tensor by_filter = job.weight;
    by_filter.size[3] = job.y.size[1], by_filter.stride[3] = job.weight.stride[0];
    weights_.clear();
    for (int64_t vector = 0; vector < vectors; ++vector) {
      const int64_t c = first + first_channel(vector);
      for (int64_t tap : taps_) {
        weights_.push_back(Line<Stored>(by_filter, job.weight.offset(job.place_of(0, tap))).get(c));
      }
      weights_.push_back(job.bias.data ? Line<Stored>(job.bias, 0).get(c) : V{});
    }
  }

  void convolve(int64_t vectors) {
    const int64_t step = stencil_.to.stride[3], per_vector = taps_.size() + 1;
    for_each_tile(0, vectors, [&](int64_t j, int64_t vector, Bits* cell, int count) OPBOOK_FLAT {
      const V* own = weights_.data() + vector * per_vector;
      V sums[kTile];
      unrolled<kTile>([&](int at) OPBOOK_FLAT { sums[at] = own[per_vector - 1]; });
      for (const Term& term : terms_) {
        strip_of(term, j, vector).add_products(sums, own + term.first, term.count);
      }
      unrolled<kTile>([&](int at) OPBOOK_FLAT {
        if (at < count) store<Format>(cell + at * step, sums[at]);
      });
    });
  }

  // With the upstream gradient in place of the output. Adds this row to the totals.
  void correlate(int64_t begin, int64_t end) {
    const int64_t step = stencil_.to.stride[3], per_vector = taps_.size() + 1;
    const int64_t used = (end - begin) * per_vector;
    of_row_.resize(used), totals_.resize(used);
    for_each_tile(begin, end, [&](int64_t j, int64_t vector, Bits* cell, int count) OPBOOK_FLAT {
      V *own = of_row_.data() + (vector - begin) * per_vector, gradients[kTile], sum = {};
      unrolled<kTile>([&](int at) OPBOOK_FLAT {
        sum += gradients[at] = at < count ? load<Format, V>(cell + at * step) : V{};
      });
      own[per_vector - 1] += sum;
      for (const Term& term : terms_) {
        strip_of(term, j, vector).add_correlations(own + term.first, gradients, term.count);
      }
    });
    // Two levels of sums lose less than one.
    for (int64_t at = 0; at < used; ++at) totals_[at] += std::exchange(of_row_[at], V{});
  }

  // Moves the totals to sample n's partial sums. The walk's channel 0 is the job's `first`.
  void record(const SumsJob& job, int64_t n, int64_t first, int64_t begin, int64_t end) {
    const int64_t taps = job.window.taps(), per_vector = taps_.size() + 1;
    for (int64_t c = begin * kLanes<V>; c < min(end * kLanes<V>, job.y.size[1] - first); ++c) {
      auto* sums = static_cast<Element<V>*>(job.partials.data) + job.partial_offset(n, first + c);
      const V* own = &totals_[(c / kLanes<V> - begin) * per_vector];
      const int lane = c - first_channel(c / kLanes<V>);
      if (per_vector <= taps) std::fill(sums, sums + taps, 0);  // some taps meet only padding
      for (int64_t at = 0; at < per_vector; ++at) {
        sums[at + 1 < per_vector ? taps_[at] : taps] = own[at][lane];
      }
    }
    totals_.clear();
  }

 private:
  // One run across one row of the input, with `count` of the taps from the `first`.
  struct Term {
    Strip<Format> strip;
    int64_t first, count;
  };

  OPBOOK_INLINE Strip<Format> strip_of(const Term& term, int64_t j, int64_t vector) const {
    const auto [data, step, count, first] = term.strip;
    return {data + first_channel(vector) * stencil_.from.stride[1], step, count, first + j};
  }

  template <class Body>
  OPBOOK_INLINE void for_each_tile(int64_t begin, int64_t end, const Body& body) {
    const Tensor& to = stencil_.to;
    for (int64_t j = 0; j < to.size[3]; j += kTile) {
      for (int64_t vector = begin; vector < end; ++vector) {
        next_inputs.fetch(), next_outputs.fetch();
        body(j, vector, row_ + j * to.stride[3] + first_channel(vector) * to.stride[1],
             min(kTile, to.size[3] - j));
      }
    }
  }

  const Stencil& stencil_;
  std::vector<int64_t> taps_;
  // For each vector of channels, these have one for each of the taps and then one for the bias.
  std::vector<V> weights_, of_row_, totals_;
  Bits* row_;
  std::vector<Term> terms_;
};

}  // namespace opbook::depthwise
