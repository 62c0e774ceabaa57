// The functions that torch's CUDA headers declare, and that its CUDA libraries would define.
#pragma once

#include <ATen/cuda/CUDAContextLight.h>
#include <ATen/cuda/Exceptions.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/headeronly/version.h>

#include "device.h"

namespace opbook::device {

constexpr int kMaxDevices = 16, kStreamsInAPool = 32;

// A stream's id is its handle, and the default stream's is null.
inline thread_local cudaStream_t current_streams[kMaxDevices];

cudaStream_t current_stream(int device) { return current_streams[device]; }

inline c10::DeviceIndex given_or_current(c10::DeviceIndex device) {
  if (device < 0) return c10::cuda::current_device();
  C10_CUDA_CHECK(device < c10::cuda::device_count() ? cudaSuccess : cudaErrorInvalidDevice);
  return device;
}

}  // namespace opbook::device

namespace c10::cuda {

using namespace opbook::device;

#if TORCH_VERSION_MINOR >= 14
CUDAErrorLogCapture::CUDAErrorLogCapture() noexcept {}
std::string CUDAErrorLogCapture::get_error_log_suffix() noexcept { return ""; }
#define OPBOOK_AND_LOG , CUDAErrorLogCapture*
#else
#define OPBOOK_AND_LOG
#endif

void c10_cuda_check_implementation(int32_t code, const char* file, const char* function,
                                   uint32_t line, bool OPBOOK_AND_LOG) {
  if (code == cudaSuccess) return;
  opbook_throw_last_failure();
  cudaGetLastError();
  const std::string text = cudaGetErrorString(static_cast<cudaError_t>(code));
  throw AcceleratorError({function, file, line}, code, "CUDA error: " + text);
}

cudaError_t GetDeviceCount(int* count) { return cudaGetDeviceCount(count); }
cudaError_t SetDevice(DeviceIndex device, bool) { return cudaSetDevice(device); }
cudaError_t MaybeSetDevice(DeviceIndex device) { return cudaSetDevice(device); }
cudaError_t GetDevice(DeviceIndex* device) { return *device = current_device(), cudaSuccess; }
void SetTargetDevice() {}

DeviceIndex device_count() noexcept {
  int count;
  return cudaGetDeviceCount(&count), count;
}
DeviceIndex device_count_ensure_non_zero() { return device_count(); }

DeviceIndex current_device() {
  int device;
  return cudaGetDevice(&device), device;
}

void set_device(DeviceIndex device, bool) { C10_CUDA_CHECK(cudaSetDevice(device)); }

DeviceIndex ExchangeDevice(DeviceIndex device) {
  const DeviceIndex before = current_device();
  if (device != before) set_device(device);
  return before;
}
DeviceIndex MaybeExchangeDevice(DeviceIndex device) { return ExchangeDevice(device); }

void device_synchronize() { C10_CUDA_CHECK(cudaDeviceSynchronize()); }
bool hasPrimaryContext(DeviceIndex) { return true; }
void warn_or_error_on_sync() {}

cudaStream_t CUDAStream::stream() const { return reinterpret_cast<cudaStream_t>(id()); }
bool CUDAStream::query() const { return synchronize(), true; }

void CUDAStream::synchronize() const {
  const CUDAGuard guard(device_index());
  C10_CUDA_CHECK(cudaStreamSynchronize(stream()));
}

CUDAStream getStreamFromExternal(cudaStream_t handle, DeviceIndex device) {
  return CUDAStream(Stream(Stream::UNSAFE, {kCUDA, device}, reinterpret_cast<StreamId>(handle)));
}

CUDAStream getDefaultCUDAStream(DeviceIndex device) {
  return getStreamFromExternal(nullptr, given_or_current(device));
}

CUDAStream getCurrentCUDAStream(DeviceIndex device) {
  device = given_or_current(device);
  return getStreamFromExternal(current_streams[device], device);
}

void setCurrentCUDAStream(CUDAStream stream) {
  current_streams[given_or_current(stream.device_index())] = stream;
}

// As in torch, they are handed out in turn, and none waits for the default stream.
CUDAStream getStreamFromPool(int priority, DeviceIndex device) {
  struct Pool {
    cudaStream_t streams[kStreamsInAPool];
    size_t taken;
  };
  static Pool pools[kMaxDevices][max_compile_time_stream_priorities];
  static std::mutex mutex;
  const CUDAGuard guard(device = given_or_current(device));
  const std::lock_guard lock(mutex);
  const int rank = std::clamp(-priority, 0, max_compile_time_stream_priorities - 1);
  Pool& pool = pools[device][rank];
  cudaStream_t& stream = pool.streams[pool.taken++ % kStreamsInAPool];
  if (!stream) C10_CUDA_CHECK(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, -rank));
  return getStreamFromExternal(stream, device);
}

CUDAStream getStreamFromPool(bool is_urgent, DeviceIndex device) {
  return getStreamFromPool(is_urgent ? 1 - max_compile_time_stream_priorities : 0, device);
}

std::ostream& operator<<(std::ostream& out, const CUDAStream& stream) {
  return out << stream.unwrap();
}

}  // namespace c10::cuda

namespace at::cuda {

cudaDeviceProp* getDeviceProperties(c10::DeviceIndex device) {
  static cudaDeviceProp all[opbook::device::kMaxDevices];
  device = opbook::device::given_or_current(device);
  C10_CUDA_CHECK(cudaGetDeviceProperties(all + device, device));
  return all + device;
}

cudaDeviceProp* getCurrentDeviceProperties() { return getDeviceProperties(-1); }
cublasHandle_t current_blas_handle() {
  static thread_local cublasContext context;
  context.stream = c10::cuda::getCurrentCUDAStream();
  return &context;
}
// Each release declares one of the two.
#pragma GCC visibility push(default)
cublasHandle_t getCurrentCUDABlasHandle() { return current_blas_handle(); }
cublasHandle_t getCurrentCUDABlasHandle(bool) { return current_blas_handle(); }
#pragma GCC visibility pop
const char* blas::_cublasGetErrorEnum(cublasStatus_t status) { return cublasGetStatusName(status); }
int warp_size() { return opbook::sim::kWarp; }
bool canDeviceAccessPeer(c10::DeviceIndex device, c10::DeviceIndex peer) { return device != peer; }
c10::Allocator* getCUDADeviceAllocator() { return opbook::device::device_allocator(); }

}  // namespace at::cuda
