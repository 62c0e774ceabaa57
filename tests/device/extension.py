"""An extension in the usual style, with a right way and many wrong ways to do each thing."""

from torch.utils import cpp_extension

KERNELS = r"""#include <torch/types.h>
#include <ATen/AccumulateType.h>
#include <ATen/cuda/CUDAContext.h>
#include <ATen/cuda/CUDAEvent.h>
#include <ATen/cuda/detail/KernelUtils.h>
#include <THC/THCAtomics.cuh>
#include <c10/cuda/CUDAGuard.h>

static_assert(FLT_MAX > 1, "under nvcc, torch's headers bring <cfloat>");

template <class T>
__global__ void sum_rows(const at::PackedTensorAccessor32<T, 2, at::RestrictPtrTraits> x, T* sums) {
  CUDA_KERNEL_LOOP(row, x.size(0)) {
    at::acc_type<T, true> sum = 0;
    for (int column = 0; column < x.size(1); ++column) sum += x[row][column];
#if __CUDA_ARCH__ >= 700
    gpuAtomicAdd(sums + row % 2, static_cast<T>(sum));
#endif
  }
}

at::Tensor even_and_odd_rows(const at::Tensor& x) {
  const c10::cuda::OptionalCUDAGuard guard(at::device_of(x));
  at::Tensor sums = x.new_zeros({2});
  const int threads = at::cuda::getCurrentDeviceProperties()->warpSize;
  AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, x.scalar_type(), "rows", [&] {
    sum_rows<scalar_t><<<2, threads, 0, at::cuda::getCurrentCUDAStream()>>>(
        x.packed_accessor32<scalar_t, 2, at::RestrictPtrTraits>(), sums.data_ptr<scalar_t>());
    C10_CUDA_KERNEL_LAUNCH_CHECK();
  });
  return sums;
}

__global__ void add(const int* x, int* y, int n, int cell) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  CUDA_KERNEL_ASSERT(n >= 0);  // assert
  if (i < n) y[cell < 0 ? i : cell] += x[i];  // add
}

__global__ void flag(int* y) { *y = 1; }  // flag

__global__ void spin(int* y) {
  while (true) y[blockIdx.x] += 1;
}

// No guard, no stream and no check, unless `how` asks for one.
void add_to(const at::Tensor& x, at::Tensor y, int n, int threads, const std::string& how) {
  const int* from = x.data_ptr<int>();
  if (how == "dangling") from = x.clone().data_ptr<int>();
  cudaStream_t stream = nullptr;
  if (how == "current stream") stream = at::cuda::getCurrentCUDAStream();
  if (how == "own stream") stream = at::cuda::getStreamFromPool();
  add<<<2, threads, 0, stream>>>(from, y.data_ptr<int>(), n, how == "one cell" ? 0 : -1);  // launch
  if (how == "check") C10_CUDA_KERNEL_LAUNCH_CHECK();
  if (how == "exit" && cudaGetLastError() != cudaSuccess) exit(-1);
  if (how == "own check") TORCH_CHECK(cudaGetLastError() == cudaSuccess, "in its own words");
  if (how == "item") TORCH_CHECK(y.sum().item<int>() == 12345, "went on");
}

void set_flag(at::Tensor y) { flag<<<1, 2>>>(y.data_ptr<int>()); }
void never_end(at::Tensor y) { spin<<<1, 1>>>(y.data_ptr<int>()); }
int peek_in_cu(const at::Tensor& x) { return x.data_ptr<int>()[1]; }  // peek
"""

BINDING = r"""#include <torch/extension.h>

at::Tensor even_and_odd_rows(const at::Tensor& x);
void add_to(const at::Tensor& x, at::Tensor y, int n, int threads, const std::string& how);
void set_flag(at::Tensor y);
void never_end(at::Tensor y);
int peek_in_cu(const at::Tensor& x);

int peek_in_cpp(const at::Tensor& x) {
  assert(x.dim() == 1);  // assert
  return x.accessor<int, 1>()[1];  // peek
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("add_to", add_to).def("set_flag", set_flag).def("never_end", never_end);
  m.def("peek_in_cu", peek_in_cu).def("peek_in_cpp", peek_in_cpp);
  m.def("add_without_the_gil", add_to, py::call_guard<py::gil_scoped_release>());
}

TORCH_LIBRARY(opbook_tests, m) {
  m.def("even_and_odd_rows(Tensor x) -> Tensor");
  m.impl("even_and_odd_rows", c10::kCUDA, even_and_odd_rows);
  m.def("set_flag", set_flag);
}
"""
SOURCES = {"kernels.cu": KERNELS, "binding.cpp": BINDING}


def line_of(mark, file="kernels.cu"):
    lines = SOURCES[file].splitlines()
    return file, 1 + [line.endswith(f"// {mark}") for line in lines].index(True)


def build(folder):
    folder.mkdir(exist_ok=True)
    for name, text in SOURCES.items():
        if not (folder / name).exists() or (folder / name).read_text() != text:
            (folder / name).write_text(text)
    return cpp_extension.load("opbook_tests", [str(folder / name) for name in SOURCES])
