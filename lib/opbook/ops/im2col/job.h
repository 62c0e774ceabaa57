#pragma once

#include <opbook/window.h>

namespace opbook::im2col {

// `image` is (N, C, H, W), and `columns` is (N * C, taps, Ho, Wo).
struct Job {
  static constexpr int kTensors = 2;
  Tensor image, columns;
  Window window;
};

}  // namespace opbook::im2col
