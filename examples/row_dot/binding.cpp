// The ATen side of row_dot: checks, the CPU's loop, the call of the launcher, and registration.
// These headers compile in a fraction of the time that torch/extension.h takes.
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <torch/library.h>

#ifdef WITH_CUDA
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <row_dot.h>
#endif

namespace {

void loop_on_cpu(const float* a, const float* b, float* y, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    double sum = 0;
    for (int64_t i = row * columns; i < (row + 1) * columns; ++i) sum += a[i] * b[i];
    y[row] = sum;
  }
}

at::Tensor row_dot(const at::Tensor& a, const at::Tensor& b) {
  TORCH_CHECK(a.dim() == 2 && a.sizes() == b.sizes(), "a and b must be matrices of one shape");
  TORCH_CHECK(a.device() == b.device(), "a and b must be on one device");
  const at::Tensor dense_a = a.contiguous(), dense_b = b.contiguous();
  const float* left = dense_a.const_data_ptr<float>();  // raises for any other dtype
  const float* right = dense_b.const_data_ptr<float>();
  at::Tensor y = at::empty({a.size(0)}, a.options());
#ifdef WITH_CUDA
  if (a.is_cuda()) {
    const c10::cuda::CUDAGuard guard(a.device());
    launch_row_dot(left, right, y.data_ptr<float>(), a.size(0), a.size(1),
                   c10::cuda::getCurrentCUDAStream());
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return y;
  }
#endif
  loop_on_cpu(left, right, y.data_ptr<float>(), a.size(0), a.size(1));
  return y;
}

}  // namespace

TORCH_LIBRARY(example, library) {
  library.def("row_dot(Tensor a, Tensor b) -> Tensor");
  library.impl("row_dot", c10::DispatchKey::CPU, row_dot);
#ifdef WITH_CUDA
  library.impl("row_dot", c10::DispatchKey::CUDA, row_dot);
#endif
}
