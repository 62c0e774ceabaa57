// The GPU's kernels for what tiles do not suit: channels-last memory, narrow planes and wide
// windows. A thread takes a cell that it writes, in the order of memory. Neighbours read mostly the
// same inputs, and the cache serves those.
#pragma once

#include <opbook/cuda.h>

#include "job.h"

namespace opbook::depthwise::direct {

__device__ __forceinline__ Position in_memory_order(int64_t element, const Tensor& tensor) {
  if (tensor.stride[1] != 1) return position_of(element, tensor.size);
  const int64_t channels_last[4] = {tensor.size[0], tensor.size[2], tensor.size[3], tensor.size[1]};
  const auto [n, i, j, c] = position_of(element, channels_last).index;
  return {n, c, i, j};
}

template <class Format>
__global__ void convolve_cells(const __grid_constant__ Job job) {
  const Tensor &x = job.x, &y = job.y;
  const Axis &down = job.window.rows, &across = job.window.columns;
  for (int64_t element = own_index(); element < y.elements(); element += grid_threads()) {
    const auto [n, filter, i, j] = in_memory_order(element, y).index;
    const int64_t c = filter / filters_per_channel(job);
    RealOf<Format> sum = job.bias.data ? get<Format>(job.bias, filter * job.bias.stride[3]) : 0;
    for (int64_t a = 0; a < down.kernel; ++a) {
      const int64_t row = down.source(i, a, x.size[2]);
      for (int64_t b = 0; row >= 0 && b < across.kernel; ++b) {
        const int64_t column = across.source(j, b, x.size[3]);
        if (column < 0) continue;
        sum += get<Format>(job.weight, job.weight_offset(filter, a * across.kernel + b)) *
               get<Format>(x, x.offset({n, c, row, column}));
      }
    }
    put<Format>(y, y.offset({n, filter, i, j}), sum);
  }
}

// Each input gathers from the outputs that read it, so no atomics are needed.
template <class Format>
__global__ void gather_gradients(const __grid_constant__ Job job) {
  const Tensor &x = job.x, &y = job.y;
  const Axis &down = job.window.rows, &across = job.window.columns;
  const int64_t filters = filters_per_channel(job);
  for (int64_t element = own_index(); element < x.elements(); element += grid_threads()) {
    const auto [n, c, row, column] = in_memory_order(element, x).index;
    RealOf<Format> sum = 0;
    for (int64_t a = 0; a < down.kernel; ++a) {
      const int64_t i = down.reader(row, a, y.size[2]);
      for (int64_t b = 0; i >= 0 && b < across.kernel; ++b) {
        const int64_t j = across.reader(column, b, y.size[3]);
        for (int64_t filter = c * filters; j >= 0 && filter < (c + 1) * filters; ++filter) {
          sum += get<Format>(job.weight, job.weight_offset(filter, a * across.kernel + b)) *
                 get<Format>(y, y.offset({n, filter, i, j}));
        }
      }
    }
    put<Format>(x, x.offset({n, c, row, column}), sum);
  }
}

// A block takes one plane of the upstream gradient, and sums it against each tap's inputs in turn.
template <class Format>
__global__ void sum_each_sample(const __grid_constant__ SumsJob job) {
  const Tensor &x = job.x, &y = job.y;
  const Axis &down = job.window.rows, &across = job.window.columns;
  const int64_t taps = job.window.taps();
  for (int64_t plane = blockIdx.x; plane < y.size[0] * y.size[1]; plane += gridDim.x) {
    const int64_t n = plane / y.size[1], filter = plane % y.size[1];
    const int64_t c = filter / filters_per_channel(job);
    auto* sums = static_cast<RealOf<Format>*>(job.partials.data) + job.partial_offset(n, filter);
    for (int64_t tap = 0; tap <= taps; ++tap) {  // the last is the bias, whose input is 1
      const int64_t a = tap / across.kernel, b = tap % across.kernel;
      RealOf<Format> sum = 0;
      for (int64_t cell = threadIdx.x; cell < y.size[2] * y.size[3]; cell += blockDim.x) {
        const int64_t i = cell / y.size[3], j = cell - i * y.size[3];
        const int64_t row = down.source(i, a, x.size[2]), column = across.source(j, b, x.size[3]);
        if (tap < taps && (row < 0 || column < 0)) continue;
        const RealOf<Format> input = tap < taps ? get<Format>(x, x.offset({n, c, row, column})) : 1;
        sum += input * get<Format>(y, y.offset({n, filter, i, j}));
      }
      sum = block_sum(sum);
      if (threadIdx.x == 0) sums[tap] = sum;
    }
  }
}

}  // namespace opbook::depthwise::direct
