// A window that slides over a plane, as in a convolution. A tap is one of the window's cells.
#pragma once

#include "tensor.h"

namespace opbook {

struct Axis {
  int64_t kernel, stride, padding, dilation;

  // The input that this output reads through this tap, or -1 if that is padding.
  OPBOOK_INLINE int64_t source(int64_t output, int64_t tap, int64_t inputs) const {
    const int64_t input = output * stride - padding + tap * dilation;
    return input >= 0 && input < inputs ? input : -1;
  }

  // The output that reads this input through this tap, or -1 if none does.
  OPBOOK_INLINE int64_t reader(int64_t input, int64_t tap, int64_t outputs) const {
    const int64_t reach = input + padding - tap * dilation;
    const int64_t output = stride == 1 ? reach : reach / stride;  // division is slow
    return reach >= 0 && output * stride == reach && output < outputs ? output : -1;
  }

  // The first output whose tap lies at or past `input`.
  OPBOOK_INLINE int64_t first_to_reach(int64_t input, int64_t tap, int64_t outputs) const {
    const int64_t reach = input + padding - tap * dilation;
    return reach <= 0 ? 0 : least(ceil_div(reach, stride), outputs);
  }
};

// Mirrors `Window.options` in _window.py.
struct Window {
  Axis rows, columns;

  OPBOOK_INLINE int64_t taps() const { return rows.kernel * columns.kernel; }
};

}  // namespace opbook
