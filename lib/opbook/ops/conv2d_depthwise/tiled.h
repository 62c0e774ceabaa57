// The GPU's usual kernels. A block takes a tile of one plane, with its inputs in shared memory.
#pragma once

#include <opbook/halo.h>

#include <initializer_list>

#include "job.h"

namespace opbook::depthwise::tiled {

constexpr int kMostTaps = 255;

template <class AnyJob>
bool suits(const AnyJob& job, const Tiling& tiling) {
  return tiling.fits() && job.window.taps() <= kMostTaps && job.x.stride[3] == 1;
}

// At a stride of 1, x's gradient is a convolution too: of y's gradient, with the filter turned.
inline Job turned(Job job) {
  for (Axis* axis : {&job.window.rows, &job.window.columns}) {
    axis->padding = (axis->kernel - 1) * axis->dilation - axis->padding;
  }
  job.weight.flip(3);
  return {job.y, job.weight, job.x, job.bias, job.window};
}

template <class Format>
__global__ void __launch_bounds__(kBlockThreads, kLeastBlocks)
    convolve(const __grid_constant__ Job job, const __grid_constant__ Tiling tiling) {
  __shared__ RealOf<Format> patch[kPatchCells], weights[kMostTaps];
  const Tensor& y = job.y;
  const int height = job.window.rows.kernel, width = job.window.columns.kernel;
  const int64_t tiles = tiling.count();

  for (int64_t item = blockIdx.x; item < y.size[0] * y.size[1] * tiles; item += gridDim.x) {
    const int64_t plane = item / tiles, filter = plane % y.size[1], start = y.plane_offset(plane);
    const Rectangle outputs = tiling.outputs(item % tiles), inputs = tiling.inputs(outputs);
    inputs.load<Format>(patch, job.x, plane / filters_per_channel(job));
    for (int tap = threadIdx.x; tap < height * width; tap += blockDim.x) {
      weights[tap] = get<Format>(job.weight, job.weight_offset(filter, tap));
    }
    const RealOf<Format> bias =
        job.bias.data ? get<Format>(job.bias, filter * job.bias.stride[3]) : 0;
    __syncthreads();

    outputs.for_each([&](int i, int j) {
      RealOf<Format> sum = bias;
      for (int a = 0; a < height; ++a) {
        for (int b = 0; b < width; ++b) {
          sum += weights[a * width + b] * patch[tiling.source(inputs, i, j, a, b)];
        }
      }
      put<Format>(y, start + (outputs.top + i) * y.stride[2] + (outputs.left + j) * y.stride[3],
                  sum);
    });
    __syncthreads();  // before the next tile writes over them
  }
}

// A block takes a plane of the upstream gradient, tile by tile, and each of its warps a few taps.
template <class Format>
__global__ void __launch_bounds__(kBlockThreads, kLeastBlocks)
    sum_each_sample(const __grid_constant__ SumsJob job, const __grid_constant__ Tiling tiling) {
  using Real = RealOf<Format>;
  __shared__ Real patch[kPatchCells], upstream[kTileRows * kTileColumns], totals[kMostTaps + 1];
  const int taps = job.window.taps(), width = job.window.columns.kernel;
  const int64_t filters = job.y.size[1];

  for (int64_t plane = blockIdx.x; plane < job.y.size[0] * filters; plane += gridDim.x) {
    for (int64_t tile = 0; tile < tiling.count(); ++tile) {
      const Rectangle outputs = tiling.outputs(tile), inputs = tiling.inputs(outputs);
      inputs.load<Format>(patch, job.x, plane / filters_per_channel(job));
      outputs.load<Format>(upstream, job.y, plane);
      __syncthreads();
      // The last is the bias, whose input is 1.
      for (int tap = threadIdx.x / kWarp; tap <= taps; tap += blockDim.x / kWarp) {
        const int a = tap / width, b = tap % width;
        Real sum = 0;
        outputs.for_each(0, 1, [&](int i, int j) {
          const Real input = tap < taps ? patch[tiling.source(inputs, i, j, a, b)] : 1;
          sum += input * upstream[i * outputs.columns + j];
        });
        sum = warp_sum(sum);
        if (threadIdx.x % kWarp == 0) totals[tap] = tile ? totals[tap] + sum : sum;
      }
      __syncthreads();
    }
    Real* sums = static_cast<Real*>(job.partials.data) +
                 job.partial_offset(plane / filters, plane % filters);
    for (int tap = threadIdx.x; tap <= taps; tap += blockDim.x) sums[tap] = totals[tap];
  }
}

}  // namespace opbook::depthwise::tiled
