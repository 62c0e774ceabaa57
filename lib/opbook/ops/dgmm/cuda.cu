// Diagonal products on the GPU. A block takes a tile of 32 rows, and a thread goes down one of its
// columns, so a warp's accesses lie side by side whichever side the diagonal is on.
//
// A column's partial sum builds up in its thread. A row's is added across each warp.
#include <opbook/cuda.h>

#include "job.h"

namespace opbook::dgmm {

static_assert(kPiece == kWarp);

template <class Format, int kParts>
struct Number {
  RealOf<Format> part[kParts];

  // Element `at` of the row that starts at `offset`.
  static __device__ __forceinline__ Number from(const Tensor& tensor, int64_t offset, int64_t at) {
    Number number;
#pragma unroll
    for (int index = 0; index < kParts; ++index) {
      number.part[index] = get<Format>(tensor, offset + (at * kParts + index) * tensor.stride[3]);
    }
    return number;
  }

  __device__ __forceinline__ Number times(Number other, bool conjugates) const {
    if constexpr (kParts == 1) {
      return {part[0] * other.part[0]};
    } else {
      const RealOf<Format> real = other.part[0],
                           imaginary = conjugates ? -other.part[1] : other.part[1];
      return {part[0] * real - part[1] * imaginary, part[1] * real + part[0] * imaginary};
    }
  }
};

template <class Format, int kParts>
__global__ void __launch_bounds__(kBlockThreads) scale_tiles(const __grid_constant__ Job job) {
  using Value = Number<Format, kParts>;
  auto* const partials = static_cast<RealOf<Format>*>(job.partials.data);
  const int64_t columns = job.columns(), across = ceil_div(columns, blockDim.x);

  for (int64_t tile = blockIdx.x; tile < across * ceil_div(job.rows(), kPiece); tile += gridDim.x) {
    const int64_t piece = tile / across, column = tile % across * blockDim.x + threadIdx.x;
    if (column - threadIdx.x % kWarp >= columns) continue;  // the whole warp is past the edge
    const bool is_inside = column < columns;
    Value factor = {}, column_sum = {};
    if (is_inside && !job.is_left) factor = Value::from(job.d, 0, column);

    for (int64_t row = piece * kPiece; row < least((piece + 1) * kPiece, job.rows()); ++row) {
      Value product = {};
      if (is_inside) {
        if (job.is_left) factor = Value::from(job.d, 0, row);
        const Value in = Value::from(job.in, row * job.in.stride[2], column);
        const Value out = in.times(factor, job.is_backward);
#pragma unroll
        for (int index = 0; index < kParts; ++index) {
          put<Format>(job.out, row * job.out.stride[2] + column * kParts + index, out.part[index]);
        }
        if (job.needs_sums)
          product = in.times(Value::from(job.x, row * job.x.stride[2], column), true);
      }
#pragma unroll
      for (int index = 0; index < kParts; ++index) {
        column_sum.part[index] += product.part[index];
        if (!job.needs_sums || !job.is_left) continue;
        const auto sum = warp_sum(product.part[index]);
        if (threadIdx.x % kWarp == 0) {
          partials[column / kWarp * job.partials.stride[2] + row * kParts + index] = sum;
        }
      }
    }
    if (!job.needs_sums || job.is_left || !is_inside) continue;
#pragma unroll
    for (int index = 0; index < kParts; ++index) {
      partials[piece * job.partials.stride[2] + column * kParts + index] = column_sum.part[index];
    }
  }
}

template <class Format>
void scale(const Job& job, void* stream) {
  if (job.in.elements() > 0) {
    const int threads = whole_warps_for(job.columns());
    const int64_t tiles = ceil_div(job.columns(), threads) * ceil_div(job.rows(), kPiece);
    launch(job.parts == 2 ? scale_tiles<Format, 2> : scale_tiles<Format, 1>, tiles, threads, stream,
           job);
  }
  if (job.needs_sums) sum_partials<Format>(job.partials, job.partials.size[2], job.grad_d, stream);
}

OPBOOK_PASS(run, Job, scale)

}  // namespace opbook::dgmm
