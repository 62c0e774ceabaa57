// Applies a rule to every element on the GPU. Neighbouring threads take neighbouring elements, so a
// warp's accesses lie side by side. Each thread takes several, to keep more loads under way.
#include <opbook/cuda.h>
#include <opbook/rule.h>

namespace opbook::ncrelu {

constexpr int kThreads = 256, kElementsPerThread = 4, kTile = kThreads * kElementsPerThread;

template <template <class> class Rule, class Real, class Format>
__device__ __forceinline__ void apply_to_tile(const Operands<Rule>& operands, int64_t first) {
  using Bits = typename Format::Bits;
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

template <template <class> class Rule, class Real>
__global__ void __launch_bounds__(kThreads)
    elementwise(const __grid_constant__ Operands<Rule> operands) {
  with_format<Real>(operands.in[0].dtype, [&](auto format) {
    const int64_t stride = int64_t{gridDim.x} * kTile;
    for (int64_t tile = int64_t{blockIdx.x} * kTile; tile < operands.elements(); tile += stride) {
      apply_to_tile<Rule, Real, decltype(format)>(operands, tile + threadIdx.x);
    }
  });
}

template <template <class> class Rule, class Real>
void apply(const Operands<Rule>& operands, void* stream) {
  launch(elementwise<Rule, Real>, ceil_div(operands.elements(), kTile), kThreads, stream, operands);
}

}  // namespace opbook::ncrelu

#include "binding.h"
