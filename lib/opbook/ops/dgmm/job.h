// One kernel serves both passes: out = in * d, with d along the rows or down the columns.
//
// In backward `in` is the upstream gradient, `out` is x's gradient, and d is conjugated. The same
// sweep sums in * conj(x) for d's gradient, so the upstream gradient is read only once.
#pragma once

#include <opbook/tensor.h>

namespace opbook::dgmm {

// Each row of `partials` holds the sums over this many rows, or columns.
constexpr int kPiece = 32;

// A complex number is two neighbours in a row: its `parts`.
struct Job {
  static constexpr int kTensors = 6;
  Tensor in, d, out;
  Tensor x, grad_d, partials;  // if d needs a gradient
  int64_t parts, is_left, is_backward, needs_sums;

  OPBOOK_INLINE int64_t rows() const { return in.size[2]; }
};

}  // namespace opbook::dgmm
