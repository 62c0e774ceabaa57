// CUDA's built-in variables. This file alone is built with debug information, so that gdb can
// print them.
#include <opbook/sim/types.h>

#pragma GCC visibility push(default)
extern "C" {
__thread uint3 threadIdx, blockIdx;
__thread dim3 blockDim, gridDim;
}
#pragma GCC visibility pop
