// x is (N, C, H, W), and y is (N, C * m, Ho, Wo): a channel's m filters lie together.
#pragma once

#include <opbook/simd.h>

namespace opbook::depthwise {

// Forward reads x and writes y. For the input's gradient, y is the upstream gradient and x is
// written. `weight` is (C * m, 1, kh, kw).
struct Job {
  Tensor x, weight, y, bias;
  Window window;

  // Taps are numbered along the window's rows. Where those adjoin, no division is needed.
  OPBOOK_INLINE Position place_of(int64_t filter, int64_t tap) const {
    if (rows_adjoin(weight)) return {filter, 0, 0, tap};
    return {filter, 0, tap / weight.size[3], tap % weight.size[3]};
  }

  template <class Format>
  OPBOOK_INLINE RealOf<Format> tap(int64_t filter, int64_t number) const {
    return get<Format>(weight, place_of(filter, number));
  }

  template <class Format>
  OPBOOK_INLINE RealOf<Format> bias_of(int64_t filter) const {
    return bias.data ? get<Format>(bias, {0, 0, 0, filter}) : 0;
  }
};

// `sums` gets each filter's taps and then its bias. `partials` has such a row for each sample.
struct SumsJob {
  Tensor x, y, sums, partials;
  Window window;

  OPBOOK_INLINE int64_t partial_offset(int64_t sample, int64_t filter) const {
    return sample * partials.stride[2] + filter * (window.taps() + 1);
  }
};

template <class AnyJob>
OPBOOK_INLINE int64_t filters_per_channel(const AnyJob& job) {
  return job.y.size[1] / job.x.size[1];
}

}  // namespace opbook::depthwise
