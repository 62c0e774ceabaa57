// What the headers of NVIDIA's libraries call in the engine.
#pragma once

#include <library_types.h>

#include "calls.h"

namespace opbook::sim {

// Its steps count elements. One of them is 1.
struct Strided {
  const void* data;
  cudaDataType type;
  int64_t row_step, column_step;
};

// c = alpha a b + beta c, where a is m x k and b is k x n.
struct Gemm {
  int64_t m, n, k;
  double alpha, beta;
  Strided a, b, c;
  bool has_ones = false;  // in place of b
};

#pragma GCC visibility push(default)
extern "C" {
cudaError_t opbook_gemm(const char* function, cudaStream_t stream, const Gemm& gemm);
// Fails as a runtime call does, so that it is a finding if nobody reads the result.
cudaError_t opbook_refuse(const char* function, const char* reason);
// XORWOW's state after so many more numbers, and so many more stretches of 2^67.
void opbook_skip_xorwow(unsigned (&state)[5], uint64_t numbers, uint64_t stretches);
}
#pragma GCC visibility pop

}  // namespace opbook::sim
