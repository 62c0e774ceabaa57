// The entry points. `cpu.cpp` and `cuda.cu` each define `sweep` and then include this file.
#pragma once

#include "rules.h"
#include "sweep.h"

namespace opbook::pooling {

enum Order { kForward, kBackward };

// `Least` is the narrowest type to compute in.
template <template <class> class Rule, class Least>
const char* run(Order order, const Tensor* tensors, const int64_t* offsets, void* stream) {
  return report_failure([&] {
    const Direction direction = Direction::from_offsets(offsets);
    const Job<Rule> job(tensors, order == kForward ? direction : direction.reversed());
    if (job.elements() == 0) return;
    job.has_float64 ? sweep<Rule, double>(job, stream) : sweep<Rule, Least>(job, stream);
  });
}

#define POOLING_ENTRY(name, Rule, Least, order)                                    \
  OPBOOK_ENTRY name(const Tensor* tensors, const int64_t* offsets, void* stream) { \
    return run<Rule, Least>(order, tensors, offsets, stream);                      \
  }

POOLING_ENTRY(max_forward, Max, float, kForward)
POOLING_ENTRY(guided_max_forward, GuidedMax, float, kForward)
POOLING_ENTRY(select_forward, Select, float, kForward)
POOLING_ENTRY(mean_forward, Mean, double, kForward)
POOLING_ENTRY(max_slope, MaxSlope, float, kForward)
POOLING_ENTRY(mean_slopes, MeanSlopes, double, kForward)
POOLING_ENTRY(winner_backward, WinnerBackward, float, kBackward)
POOLING_ENTRY(guided_max_backward, GuidedMaxBackward, float, kBackward)
POOLING_ENTRY(mean_backward, MeanBackward, double, kBackward)

}  // namespace opbook::pooling
