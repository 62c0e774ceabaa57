// The CPU's kernels for channels-last memory. A vector takes neighbouring channels of one pixel, so
// nothing has to be shifted or copied.
#pragma once

#include <opbook/cpu.h>

#include "job.h"

namespace opbook::depthwise::by_channels {

template <class Format, class AnyJob>
bool suits(const AnyJob& job) {
  const int64_t channels = job.x.size[1];
  return channels == job.y.size[1] && channels % kLanes<VectorFor<Format>> == 0 &&
         job.x.stride[1] == 1 && job.y.stride[1] == 1;
}

// Each pixel of `to` is a weighted sum of pixels of `from`. `link(axis, position, tap, size)` gives
// the position in `from`, or -1. So this serves forward, and the input's gradient too.
template <class Format, class Link>
void weighted_pixels(const Job& job, const Tensor& from, const Tensor& to, const Link& link) {
  using V = VectorFor<Format>;
  using Bits = typename Format::Bits;
  const Axis &down = job.window.rows, &across = job.window.columns;
  const int64_t vectors = to.size[1] / kLanes<V>, taps = job.window.taps();

  // The weights tap by tap, and then the bias.
  std::vector<V> weights((taps + 1) * vectors);
  auto* numbers = reinterpret_cast<RealOf<Format>*>(weights.data());
  for (int64_t c = 0; c < to.size[1]; ++c) {
    for (int64_t tap = 0; tap < taps; ++tap) {
      numbers[tap * to.size[1] + c] = get<Format>(job.weight, job.weight_offset(c, tap));
    }
    if (job.bias.data)
      numbers[taps * to.size[1] + c] = get<Format>(job.bias, c * job.bias.stride[3]);
  }
  const V* bias = weights.data() + taps * vectors;

  const int64_t grain = grain_for(to.size[1] * to.size[3] * taps);
  parallel_for(to.size[0] * to.size[2], grain, [&](int64_t begin, int64_t end) {
    struct Term {
      const Bits* pixel;
      const V* weights;
    };
    std::vector<Term> terms(taps);
    for (int64_t line = begin; line < end; ++line) {
      const int64_t n = line / to.size[2], i = line % to.size[2];
      for (int64_t j = 0; j < to.size[3]; ++j) {
        Term* last = terms.data();
        for (int64_t a = 0; a < down.kernel; ++a) {
          const int64_t row = link(down, i, a, from.size[2]);
          for (int64_t b = 0; row >= 0 && b < across.kernel; ++b) {
            const int64_t column = link(across, j, b, from.size[3]);
            if (column < 0) continue;
            *last++ = {static_cast<Bits*>(from.data) + from.offset({n, 0, row, column}),
                       weights.data() + (a * across.kernel + b) * vectors};
          }
        }
        Bits* pixel = static_cast<Bits*>(to.data) + to.offset({n, 0, i, j});
        in_groups(vectors, [&](int64_t first, auto count) OPBOOK_FLAT {
          V group[count];
          unrolled<count>([&](int at) OPBOOK_FLAT { group[at] = bias[first + at]; });
          for (const Term* term = terms.data(); term < last; ++term) {
            unrolled<count>([&](int at) OPBOOK_FLAT {
              group[at] += term->weights[first + at] *
                           load<Format, V>(term->pixel + (first + at) * kLanes<V>);
            });
          }
          unrolled<count>([&](int at) OPBOOK_FLAT {
            store<Format>(pixel + (first + at) * kLanes<V>, group[at]);
          });
        });
      }
    }
  });
}

template <class Format>
void convolve(const Job& job) {
  weighted_pixels<Format>(job, job.x, job.y,
                          [](const Axis& axis, auto... at) { return axis.source(at...); });
}

template <class Format>
void pass_back(const Job& job) {
  weighted_pixels<Format>(job, job.y, job.x,
                          [](const Axis& axis, auto... at) { return axis.reader(at...); });
}

// A thread takes whole samples.
template <class Format>
void sum_each_sample(const SumsJob& job) {
  using V = VectorFor<Format>;
  using Bits = typename Format::Bits;
  const Tensor &x = job.x, &y = job.y;
  const Axis &down = job.window.rows, &across = job.window.columns;
  const int64_t vectors = x.size[1] / kLanes<V>, taps = job.window.taps();

  parallel_for(
      x.size[0], grain_for(y.size[1] * y.size[2] * y.size[3]), [&](int64_t begin, int64_t end) {
        for (int64_t n = begin; n < end; ++n) {
          std::vector<V> totals((taps + 1) * vectors);
          for (int64_t i = 0; i < y.size[2]; ++i) {
            for (int64_t tap = 0; tap <= taps; ++tap) {
              const bool is_bias = tap == taps;
              const int64_t b = tap % across.kernel;
              const int64_t row = is_bias ? 0 : down.source(i, tap / across.kernel, x.size[2]);
              const int64_t first_j = is_bias ? 0 : across.first_to_reach(0, b, y.size[3]);
              const int64_t end_j =
                  is_bias ? y.size[3] : across.first_to_reach(x.size[3], b, y.size[3]);
              if (row < 0 || first_j == end_j) continue;
              const int64_t column = is_bias ? 0 : across.source(first_j, b, x.size[3]);
              in_groups(vectors, [&](int64_t first, auto count) OPBOOK_FLAT {
                const Bits* input =
                    static_cast<Bits*>(x.data) + x.offset({n, first * kLanes<V>, row, column});
                const Bits* gradient =
                    static_cast<Bits*>(y.data) + y.offset({n, first * kLanes<V>, i, first_j});
                V group[count] = {};
                for (int64_t j = first_j; j < end_j; ++j) {
                  unrolled<count>([&](int at) OPBOOK_FLAT {
                    const V value = load<Format, V>(gradient + at * kLanes<V>);
                    group[at] += is_bias ? value : value * load<Format, V>(input + at * kLanes<V>);
                  });
                  input += across.stride * x.stride[3], gradient += y.stride[3];
                }
                unrolled<count>(
                    [&](int at) OPBOOK_FLAT { totals[tap * vectors + first + at] += group[at]; });
              });
            }
          }
          for (int64_t c = 0; c < x.size[1]; ++c) {
            auto* sums = static_cast<RealOf<Format>*>(job.partials.data) + job.partial_offset(n, c);
            for (int64_t tap = 0; tap <= taps; ++tap)
              sums[tap] = totals[tap * vectors + c / kLanes<V>][c % kLanes<V>];
          }
        }
      });
}

}  // namespace opbook::depthwise::by_channels
