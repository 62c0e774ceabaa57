// Diagonal products on the GPU. A block takes a tile of 32 rows, and a thread goes down one of its
// columns, so a warp's accesses lie side by side whichever side the diagonal is on.
//
// A column's partial sum builds up in its thread. A row's is added across each warp. The parts of a
// complex number are two columns, whose threads swap them.
#include <opbook/cuda.h>

#include "job.h"

namespace opbook::dgmm {

static_assert(kPiece == kWarp);

// This lane's part of a * b, or of a * conj(b).
template <int kParts, class Real>
__device__ __forceinline__ Real times(Real a, Real b, bool conjugates) {
  if constexpr (kParts == 1) {
    return a * b;
  } else {
    const bool is_imaginary = threadIdx.x % 2;
    const Real other_a = __shfl_xor_sync(kWholeWarp, a, 1),
               other_b = __shfl_xor_sync(kWholeWarp, b, 1);
    const Real real = is_imaginary ? other_b : b, imaginary = is_imaginary ? b : other_b;
    return a * real + other_a * (is_imaginary != conjugates ? imaginary : -imaginary);
  }
}

template <class Format, int kParts>
__global__ void __launch_bounds__(kBlockThreads, kLeastBlocks)
    scale_tiles(const __grid_constant__ Job job) {
  using Real = RealOf<Format>;
  Real* const partials = static_cast<Real*>(job.partials.data);
  const int64_t columns = job.in.size[3], across = ceil_div(columns, blockDim.x);
  const int lane = threadIdx.x % kWarp;

  for (int64_t tile = blockIdx.x; tile < across * ceil_div(job.rows(), kPiece); tile += gridDim.x) {
    const int64_t piece = tile / across, column = tile % across * blockDim.x + threadIdx.x;
    if (column - lane >= columns) continue;  // the whole warp is past the edge
    // Other threads past the edge take part in the shuffles, with zeros.
    auto read = [&](const Tensor& tensor, int64_t row, int64_t at) -> Real {
      return column < columns ? get<Format>(tensor, row * tensor.stride[2] + at * tensor.stride[3])
                              : 0;
    };
    Real factor = job.is_left ? 0 : read(job.d, 0, column), column_sum = 0;

    for (int64_t row = piece * kPiece; row < least((piece + 1) * kPiece, job.rows()); ++row) {
      if (job.is_left) factor = read(job.d, 0, row * kParts + lane % kParts);
      const Real in = read(job.in, row, column), out = times<kParts>(in, factor, job.is_backward);
      if (column < columns) put<Format>(job.out, row * job.out.stride[2] + column, out);
      if (!job.needs_sums) continue;
      const Real product = times<kParts>(in, read(job.x, row, column), true);
      column_sum += product;
      if (!job.is_left) continue;
      const Real sum = warp_sum<kParts>(product);
      if (lane < kParts)
        partials[column / kWarp * job.partials.stride[2] + row * kParts + lane] = sum;
    }
    if (job.needs_sums && !job.is_left && column < columns) {
      partials[piece * job.partials.stride[2] + column] = column_sum;
    }
  }
}

template <class Format>
void scale(const Job& job, void* stream) {
  if (job.in.elements() > 0) {
    const int threads = whole_warps_for(job.in.size[3]);
    const int64_t tiles = ceil_div(job.in.size[3], threads) * ceil_div(job.rows(), kPiece);
    launch(job.parts == 2 ? scale_tiles<Format, 2> : scale_tiles<Format, 1>, tiles, threads, stream,
           job);
  }
  if (job.needs_sums) sum_partials<Format>(job.partials, job.partials.size[2], job.grad_d, stream);
}

OPBOOK_PASS(run, Job, scale)

}  // namespace opbook::dgmm
