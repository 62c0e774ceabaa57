// Takes stride, padding and dilation out of a convolution, for the CPU's kernels. What is left is a
// stencil: along each axis, output j reads inputs j, j + 1, j + 2... of a few evenly spaced runs.
// Forward is one stencil. The input's gradient is one for each remainder of the stride.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "job.h"

namespace opbook::depthwise {

// Output j reads number j + k of this run through `taps[k]`. Numbers `begin` to `end` lie inside
// the image, from its cell `source` on. The others are padding.
struct Run {
  std::vector<int64_t> taps;
  int64_t start, begin = 0, end = 0, source = 0;
};

// One axis of a stencil. The inputs of a run lie `step` apart.
struct Route {
  int64_t step;
  std::vector<Run> runs = {};

  // Output 0 reads input `start` through this tap. Taps must come in the order of their inputs.
  void add(int64_t tap, int64_t start) {
    for (Run& run : runs) {
      if (run.start + std::ssize(run.taps) * step == start) return run.taps.push_back(tap);
    }
    runs.push_back({{tap}, start});
  }

  void cut_to(int64_t inputs, int64_t outputs) {
    for (Run& run : runs) {
      run.begin = run.start < 0 ? ceil_div(-run.start, step) : 0;
      run.end = min(outputs + std::ssize(run.taps) - 1, ceil_div(inputs - run.start, step));
      run.source = run.start + run.begin * step;
    }
    std::erase_if(runs, [](const Run& run) { return run.end <= run.begin; });
    step = min(step, inputs);  // or an enormous one could overflow an offset
  }
};

struct Stencil {
  Tensor from, to;
  Route down, across;
};

template <class AnyJob>
Stencil forward_stencil(const AnyJob& job) {
  auto route = [&](const Axis<int64_t>& axis, int dimension) {
    Route route{axis.stride};
    for (int64_t tap = 0; tap < axis.kernel; ++tap) {
      route.add(tap, tap * axis.dilation - axis.padding);
    }
    route.cut_to(job.x.size[dimension], job.y.size[dimension]);
    return route;
  };
  return {job.x, job.y, route(job.window.rows, 2), route(job.window.columns, 3)};
}

// For the cells of x's gradient that lie whole strides from this one. The same taps reach them all.
inline Stencil backward_stencil(const Job& job, int64_t row, int64_t column) {
  Tensor to = job.x;
  auto route = [&](const Axis<int64_t>& axis, int dimension, int64_t first) {
    to = to.slice(dimension, first, axis.stride);
    Route route{1};
    for (int64_t tap = axis.kernel - 1; tap >= 0; --tap) {
      const int64_t reach = first + axis.padding - tap * axis.dilation;
      if (reach % axis.stride == 0) route.add(tap, reach / axis.stride);
    }
    route.cut_to(job.y.size[dimension], to.size[dimension]);
    return route;
  };
  const Route down = route(job.window.rows, 2, row), across = route(job.window.columns, 3, column);
  return {job.y, to, down, across};
}

constexpr int64_t kMaxStencils = 9;  // at once, since each needs its own work space

// Calls body(stencils) until the pass is covered.
template <class Body>
void for_each_few_stencils(const Job& job, bool is_backward, const Body& body) {
  if (!is_backward) return body(std::vector{forward_stencil(job)});
  std::vector<Stencil> stencils;
  for (int64_t row = 0; row < min(job.window.rows.stride, job.x.size[2]); ++row) {
    for (int64_t column = 0; column < min(job.window.columns.stride, job.x.size[3]); ++column) {
      stencils.push_back(backward_stencil(job, row, column));
      if (stencils.size() == kMaxStencils) body(std::exchange(stencils, {}));
    }
  }
  if (!stencils.empty()) body(stencils);
}

}  // namespace opbook::depthwise
