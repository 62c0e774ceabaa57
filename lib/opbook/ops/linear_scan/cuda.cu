// The scan on the GPU. A block takes a row, a chunk at a time, and a thread takes a step.
//
// Several steps make one: h -> gate * h + sum. Joining them is associative, so a warp joins its 32
// in five rounds of shuffles. The warps' totals meet in shared memory, and the state goes through
// them. Nothing is divided and no logarithm is taken, so gates may be 0, tiny or negative.
#include <opbook/cuda.h>

#include "job.h"

namespace opbook::scan {

template <class Real>
struct Steps {
  Real gate, sum;

  __device__ Real applied_to(Real state) const { return gate * state + sum; }
};

// Returns the steps of lanes 0 to this one, as one.
template <class Real>
__device__ __forceinline__ Steps<Real> join_in_warp(Steps<Real> own) {
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const Real gate = __shfl_up_sync(kWholeWarp, own.gate, distance);
    const Real sum = __shfl_up_sync(kWholeWarp, own.sum, distance);
    if (threadIdx.x % kWarp >= distance) own = {own.gate * gate, own.applied_to(sum)};
  }
  return own;
}

template <class Format>
__global__ void __launch_bounds__(kBlockThreads) scan_rows(const __grid_constant__ Job job) {
  using Real = RealOf<Format>;
  // Chunks use the two halves in turn, so one barrier a chunk is enough.
  __shared__ Steps<Real> totals[2][kBlockThreads / kWarp];
  const int warp = threadIdx.x / kWarp, warps = blockDim.x / kWarp;
  int half = 0;

  for (int64_t row = blockIdx.x; row < job.rows(); row += gridDim.x) {
    const int64_t f_row = job.offset(job.f, row), inputs_row = job.offset(job.inputs, row);
    const int64_t sums_row = job.offset(job.sums, row), h_row = job.offset(job.h, row);
    const int64_t grad_f_row = job.offset(job.grad_f, row);
    const Real h0 = job.h0.data ? get<Format>(job.h0, job.offset(job.h0, row)) : 0;
    Real state = job.is_backward ? 0 : h0;

    for (int64_t first = 0; first < job.length(); first += blockDim.x, half ^= 1) {
      // Threads past the end still take part in the shuffles, with a step that changes nothing.
      const int64_t t = first + threadIdx.x, gate_at = t - job.is_backward;
      Steps<Real> own = {1, 0};
      if (t < job.length()) {
        own.gate = gate_at < 0 ? 0 : get<Format>(job.f, f_row + gate_at * job.f.stride[3]);
        own.sum = get<Format>(job.inputs, inputs_row + t * job.inputs.stride[3]);
      }
      own = join_in_warp(own);
      if (threadIdx.x % kWarp == kWarp - 1) totals[half][warp] = own;
      __syncthreads();

      Real sum = 0;
      for (int other = 0; other < warps; ++other) {
        if (other == warp) sum = own.applied_to(state);
        const Steps<Real> total = totals[half][other];
        state = total.applied_to(state);
      }
      if (t >= job.length()) continue;
      put<Format>(job.sums, sums_row + t * job.sums.stride[3], sum);
      if (job.is_backward) {
        const bool is_last = t + 1 == job.length();
        const Real h = is_last ? h0 : get<Format>(job.h, h_row + (t + 1) * job.h.stride[3]);
        put<Format>(job.grad_f, grad_f_row + t * job.grad_f.stride[3], sum * h);
      }
    }
  }
}

template <class Format>
void scan(Job job, void* stream) {
  if (job.f.elements() == 0) return;
  job.mirror_if_needed();
  const int threads = whole_warps_for(job.length());
  launch(scan_rows<Format>, job.rows(), threads, stream, job);
}

OPBOOK_PASS(run, Job, scan)

}  // namespace opbook::scan
