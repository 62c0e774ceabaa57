// The CUDA side of row_dot. It takes pointers and sizes, so it runs in the simulator as it is.
#include <row_dot.h>

constexpr int kThreads = 64;

// A block takes a row. Each thread sums a share of it, and the shares are added in pairs.
__global__ void row_dot_kernel(const float* a, const float* b, float* y, int64_t columns) {
  __shared__ float shares[kThreads];
  const int64_t start = blockIdx.x * columns;
  float sum = 0;
  for (int64_t i = threadIdx.x; i < columns; i += kThreads) sum += a[start + i] * b[start + i];
  shares[threadIdx.x] = sum;
  for (int reach = kThreads / 2; reach > 0; reach /= 2) {
    __syncthreads();
    if (threadIdx.x < reach) shares[threadIdx.x] += shares[threadIdx.x + reach];
  }
  if (threadIdx.x == 0) y[blockIdx.x] = shares[0];
}

void launch_row_dot(const float* a, const float* b, float* y, int64_t rows, int64_t columns,
                    cudaStream_t stream) {
  if (rows > 0) row_dot_kernel<<<rows, kThreads, 0, stream>>>(a, b, y, columns);
}
