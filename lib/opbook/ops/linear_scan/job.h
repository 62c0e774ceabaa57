// One scan serves both passes: sums[t] = gate(t) * sums[t - 1] + inputs[t].
//
// Backward runs the other way, with the upstream gradient as its inputs, and its sums are the
// gradient of z. A step there goes through the gate of the step before it, which in forward came
// next. The gradient of a gate is that step's sum times the state that the gate was applied to.
#pragma once

#include <opbook/tensor.h>

namespace opbook::scan {

// Each tensor is (1, B, C, T), and h0 has one step.
struct Job {
  static constexpr int kTensors = 6;
  Tensor f, inputs, h0, sums;
  Tensor h, grad_f;  // in backward only
  int64_t starts_at_the_end, is_backward;

  OPBOOK_INLINE int64_t rows() const { return f.size[1] * f.size[2]; }
  OPBOOK_INLINE int64_t length() const { return f.size[3]; }
  OPBOOK_INLINE int64_t offset(const Tensor& tensor, int64_t row) const {
    return row / f.size[2] * tensor.stride[1] + row % f.size[2] * tensor.stride[2];
  }

  // With the tensors mirrored, a kernel always starts at step 0.
  void mirror_if_needed() {
    if (!starts_at_the_end) return;
    f.flip(3), inputs.flip(3), sums.flip(3), h.flip(3), grad_f.flip(3);
  }
};

}  // namespace opbook::scan
