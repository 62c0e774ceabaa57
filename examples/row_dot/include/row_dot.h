// What binding.cpp and kernels.cu share. It names nothing of PyTorch's.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

// a and b are contiguous (rows, columns), and y is (rows).
void launch_row_dot(const float* a, const float* b, float* y, int64_t rows, int64_t columns,
                    cudaStream_t stream);
