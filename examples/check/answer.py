"""An answer with a race: nothing keeps the threads from reading the row's maximum too early."""

from torch import nn
from torch.utils.cpp_extension import load_inline

source = """
#include <torch/extension.h>

constexpr int kThreads = 256;

__global__ void scale_rows_kernel(const float* x, float* y, int64_t width) {
  __shared__ float largest[kThreads];
  const int64_t start = blockIdx.x * width;

  float own = -INFINITY;
  for (int64_t i = threadIdx.x; i < width; i += kThreads) own = fmaxf(own, x[start + i]);
  largest[threadIdx.x] = own;
  for (int half = kThreads / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) largest[threadIdx.x] = own = fmaxf(own, largest[threadIdx.x + half]);
  }
  // A __syncthreads() belongs here.
  for (int64_t i = threadIdx.x; i < width; i += kThreads) y[start + i] = x[start + i] / largest[0];
}

torch::Tensor scale_rows(torch::Tensor x) {
  auto y = torch::empty_like(x);
  scale_rows_kernel<<<x.size(0), kThreads>>>(x.data_ptr<float>(), y.data_ptr<float>(), x.size(1));
  return y;
}
"""
declaration = "torch::Tensor scale_rows(torch::Tensor x);"
kernels = load_inline("scale_rows", declaration, source, functions=["scale_rows"])


class ModelNew(nn.Module):
    def forward(self, x):
        return kernels.scale_rows(x.contiguous())
