// What an operator's `cuda.cu` includes: elements, launches, entry points, and sums.
#pragma once

#include "device.h"
#include "pass.h"

namespace opbook {

constexpr int kBlockThreads = 256;
// On each multiprocessor. Unless it is told, ptxas spills registers to make room for more.
constexpr int kLeastBlocks = 3;

template <class Format>
__device__ __forceinline__ RealOf<Format> get(const Tensor& tensor, int64_t offset) {
  return Format::decode(static_cast<const typename Format::Bits*>(tensor.data)[offset]);
}

template <class Format>
__device__ __forceinline__ void put(const Tensor& tensor, int64_t offset, RealOf<Format> value) {
  static_cast<typename Format::Bits*>(tensor.data)[offset] = Format::encode(value);
}

// The two numbers of a grid-stride loop.
__device__ __forceinline__ int64_t own_index() {
  return int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
}
__device__ __forceinline__ int64_t grid_threads() { return int64_t{gridDim.x} * blockDim.x; }

inline int whole_warps_for(int64_t threads) {
  return least(ceil_div(threads, kWarp) * kWarp, kBlockThreads);
}

// A grid has at most 2^31 - 1 blocks, so every kernel must loop. It cannot be empty either.
template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), int64_t blocks, int threads, void* stream,
            const Arguments&... arguments) {
  if (blocks == 0) return;
  kernel<<<least(blocks, INT32_MAX), threads, 0, static_cast<cudaStream_t>(stream)>>>(arguments...);
  check(cudaGetLastError());
}

template <class Kernel, class... Arguments>
void launch_a_thread_each(Kernel kernel, int64_t count, void* stream,
                          const Arguments&... arguments) {
  launch(kernel, ceil_div(count, kBlockThreads), kBlockThreads, stream, arguments...);
}

// Sums here are trees of a fixed shape, and use no atomics, so that runs repeat bit for bit.
// A lane gets the sum over the lanes that lie a multiple of `kApart` from it.
template <int kApart = 1, class Real>
__device__ __forceinline__ Real warp_sum(Real value) {
#pragma unroll
  for (int distance = kWarp / 2; distance >= kApart; distance /= 2) {
    value += __shfl_xor_sync(kWholeWarp, value, distance);
  }
  return value;
}

// Only thread 0 gets the sum. The block must be whole warps.
template <class Real>
__device__ __forceinline__ Real block_sum(Real value) {
  __shared__ Real of_warps[kWarp];
  value = warp_sum(value);
  if (threadIdx.x % kWarp == 0) of_warps[threadIdx.x / kWarp] = value;
  __syncthreads();
  if (threadIdx.x == 0) {
    for (int warp = 1; warp < blockDim.x / kWarp; ++warp) value += of_warps[warp];
  }
  __syncthreads();  // before the next call writes over them
  return value;
}

template <class Format>
__global__ void add_up_partials(const Tensor partials, int64_t count, const Tensor sums) {
  const auto* pieces = static_cast<const RealOf<Format>*>(partials.data);
  for (int64_t at = own_index(); at < sums.size[3]; at += grid_threads()) {
    double total = 0;
    for (int64_t piece = 0; piece < count; ++piece)
      total += pieces[piece * partials.stride[2] + at];
    put<Format>(sums, at * sums.stride[3], total);
  }
}

// Adds the first `count` rows of `partials`, in order.
template <class Format>
void sum_partials(const Tensor& partials, int64_t count, const Tensor& sums, void* stream) {
  launch_a_thread_each(add_up_partials<Format>, sums.size[3], stream, partials, count, sums);
}

}  // namespace opbook
