// CUDA's part of torch's stable C interface. Each function returns 0, or 1 for a failure.
#pragma once

#include "allocators.h"

namespace opbook::device {

template <class Work>
int32_t status_of(const Work& work) {
  try {
    return work(), 0;
  } catch (const c10::Error& error) {
    std::fprintf(stderr, "%s\n", error.what_without_backtrace());
    return 1;
  }
}

using c10::cuda::CUDAGuard, c10::cuda::CUDAStreamGuard, c10::cuda::getStreamFromExternal;

OPBOOK_EXPORT int32_t aoti_torch_create_cuda_guard(int32_t device, CUDAGuard** guard) {
  return status_of([&] { *guard = new CUDAGuard(c10::DeviceIndex(device)); });
}
OPBOOK_EXPORT int32_t aoti_torch_cuda_guard_set_index(CUDAGuard* guard, int32_t device) {
  return status_of([&] { guard->set_index(device); });
}
OPBOOK_EXPORT int32_t aoti_torch_delete_cuda_guard(CUDAGuard* guard) { return delete guard, 0; }

OPBOOK_EXPORT int32_t aoti_torch_create_cuda_stream_guard(cudaStream_t stream, int32_t device,
                                                          CUDAStreamGuard** guard) {
  return status_of([&] { *guard = new CUDAStreamGuard(getStreamFromExternal(stream, device)); });
}
OPBOOK_EXPORT int32_t aoti_torch_delete_cuda_stream_guard(CUDAStreamGuard* guard) {
  return delete guard, 0;
}

OPBOOK_EXPORT int32_t aoti_torch_get_current_cuda_stream(int32_t device, cudaStream_t* stream) {
  return status_of([&] { *stream = c10::cuda::getCurrentCUDAStream(device); });
}
OPBOOK_EXPORT int32_t torch_set_current_cuda_stream(cudaStream_t stream, int32_t device) {
  return status_of([&] { setCurrentCUDAStream(getStreamFromExternal(stream, device)); });
}
OPBOOK_EXPORT int32_t torch_get_cuda_stream_from_pool(bool is_urgent, int32_t device,
                                                      cudaStream_t* stream) {
  return status_of([&] { *stream = c10::cuda::getStreamFromPool(is_urgent, device); });
}
OPBOOK_EXPORT int32_t torch_cuda_stream_synchronize(cudaStream_t stream, int32_t device) {
  return status_of([&] { getStreamFromExternal(stream, device).synchronize(); });
}

OPBOOK_EXPORT int32_t aoti_torch_cuda_caching_allocator_raw_alloc(uint64_t bytes, void** data) {
  return status_of([&] { *data = the_device_allocator.raw_alloc(bytes); });
}
OPBOOK_EXPORT int32_t aoti_torch_cuda_caching_allocator_raw_delete(void* data) {
  return the_device_allocator.raw_delete(data), 0;
}

OPBOOK_EXPORT int32_t torch_get_current_cuda_blas_handle(void**) {
  return status_of([] { lacks("cuBLAS"); });
}

OPBOOK_EXPORT int32_t torch_c10_cuda_check_msg(int32_t code, const char* file, const char* function,
                                               uint32_t line, bool, char** message) {
  *message = nullptr;
  try {
    c10::cuda::c10_cuda_check_implementation(code, file, function, line, false);
  } catch (const c10::Error& error) {
    *message = strdup(error.what_without_backtrace());
  }
  return 0;
}
OPBOOK_EXPORT void torch_c10_cuda_free_error_msg(char* message) { std::free(message); }

}  // namespace opbook::device
