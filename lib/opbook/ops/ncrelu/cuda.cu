// Applies a rule to every element on the GPU. Neighbouring threads take neighbouring elements, so a
// warp's accesses lie side by side. Each thread takes several, to keep more loads under way.
#include <opbook/cuda.h>

#include "job.h"

namespace opbook::ncrelu {

constexpr int kThreads = 256, kElementsPerThread = 4, kTile = kThreads * kElementsPerThread;

template <class Format, template <class> class Rule>
__device__ __forceinline__ void apply_to_tile(const Operands<Rule>& operands, int64_t first) {
  using Bits = typename Format::Bits;
  using Real = RealOf<Format>;
  constexpr int kInputs = Operands<Rule>::kInputs, kOutputs = Operands<Rule>::kOutputs;
  Position at[kElementsPerThread];
  Bits loaded[kElementsPerThread][kInputs];
  // All loads come before any store, which they would otherwise have to wait for.
#pragma unroll
  for (int turn = 0; turn < kElementsPerThread; ++turn) {
    if (first + turn * kThreads >= operands.elements()) break;
    // Division is slow, and along a row there is no need for it.
    if (turn > 0 && at[turn - 1].index[3] + kThreads < operands.size[3]) {
      at[turn] = at[turn - 1];
      at[turn].index[3] += kThreads;
    } else {
      at[turn] = position_of(first + turn * kThreads, operands.size);
    }
#pragma unroll
    for (int field = 0; field < kInputs; ++field) {
      const Tensor& tensor = operands.in[field];
      loaded[turn][field] = static_cast<const Bits*>(tensor.data)[tensor.offset(at[turn])];
    }
  }
#pragma unroll
  for (int turn = 0; turn < kElementsPerThread; ++turn) {
    if (first + turn * kThreads >= operands.elements()) break;
    typename Rule<Real>::In in;
#pragma unroll
    for (int field = 0; field < kInputs; ++field) {
      member<Real>(in, field) = Format::decode(loaded[turn][field]);
    }
    typename Rule<Real>::Out out = Rule<Real>::step(in);
#pragma unroll
    for (int field = 0; field < kOutputs; ++field) {
      const Tensor& tensor = operands.out[field];
      static_cast<Bits*>(tensor.data)[tensor.offset(at[turn])] =
          Format::encode(member<Real>(out, field));
    }
  }
}

template <class Format, template <class> class Rule>
__global__ void __launch_bounds__(kThreads)
    elementwise(const __grid_constant__ Operands<Rule> operands) {
  const int64_t stride = int64_t{gridDim.x} * kTile;
  for (int64_t tile = int64_t{blockIdx.x} * kTile; tile < operands.elements(); tile += stride) {
    apply_to_tile<Format>(operands, tile + threadIdx.x);
  }
}

template <class Format, template <class> class Rule>
void apply(const Job<Rule>& job, void* stream) {
  const Operands<Rule> operands = job.operands();
  const int64_t tiles = ceil_div(operands.elements(), kTile);
  launch(elementwise<Format, Rule>, tiles, kThreads, stream, operands);
}

OPBOOK_PASS(forward, Job<Forward>, apply)
OPBOOK_PASS(backward, Job<Backward>, apply)

}  // namespace opbook::ncrelu
