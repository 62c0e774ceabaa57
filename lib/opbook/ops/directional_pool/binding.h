// The entry points. `cpu.cpp` and `cuda.cu` each define `sweep` and then include this file.
#pragma once

#include "rules.h"
#include "sweep.h"

namespace opbook::pooling {

enum Order { kForward, kBackward };

// `tensors` holds the rule's inputs, then its outputs, then the seams. `Least` is the narrowest
// type to compute in.
template <template <class> class Rule, class Least>
const char* run(Order order, const Tensor* tensors, const int64_t* offsets, void* stream) {
  return report_failure([&] {
    Job<Rule> job;
    const Direction direction = Direction::from_offsets(offsets);
    job.direction = order == kForward ? direction : direction.reversed();

    const Tensor* shape = nullptr;
    bool has_float64 = false;
    for (int index = 0; index < job.kInputs + job.kOutputs; ++index) {
      const Tensor& tensor = tensors[index];
      (index < job.kInputs ? job.in[index] : job.out[index - job.kInputs]) = tensor;
      if (!tensor.data) continue;
      if (shape && !tensor.same_shape(*shape)) throw Failure("the tensors differ in shape");
      shape = &tensor;
      has_float64 |= tensor.dtype == Dtype::float64;
    }
    if (!shape || shape->planes() * shape->size[2] * shape->size[3] == 0) return;
    job.planes = shape->planes(), job.rows = shape->size[2], job.columns = shape->size[3];
    job.seams = tensors[job.kInputs + job.kOutputs];

    has_float64 ? sweep<Rule, double>(job, stream) : sweep<Rule, Least>(job, stream);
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
