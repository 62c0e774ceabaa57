// The CPU's job: one rule, swept over every plane.
#pragma once

#include <opbook/tensor.h>

#include "rules.h"

namespace opbook::pooling {

// It has a tensor for each member of the rule's `In` and `Out`, in their order.
template <template <class> class Rule>
struct Job {
  static constexpr int kInputs = sizeof(typename Rule<float>::In) / sizeof(float);
  static constexpr int kOutputs = sizeof(typename Rule<float>::Out) / sizeof(float);
  static constexpr int kCount = kInputs + kOutputs,
                       kFields = kInputs > kOutputs ? kInputs : kOutputs;

  Direction direction;
  int64_t size[4];
  Tensor tensors[kCount];
  int64_t planes = size[0] * size[1], rows = size[2], columns = size[3];

  const Tensor& operator[](int field) const { return tensors[field]; }
};

}  // namespace opbook::pooling
