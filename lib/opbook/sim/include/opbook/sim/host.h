// The part of CUDA's runtime API that a launcher needs. Every call is done when it returns.
#pragma once

#include "language.h"

using cudaError = cudaError_t;
using cudaStream_t = struct CUstream_st*;

enum cudaMemcpyKind {
  cudaMemcpyHostToHost,
  cudaMemcpyHostToDevice,
  cudaMemcpyDeviceToHost,
  cudaMemcpyDeviceToDevice,
  cudaMemcpyDefault,
};

enum cudaFuncAttribute { cudaFuncAttributeMaxDynamicSharedMemorySize };

enum cudaDeviceAttr {
  cudaDevAttrMaxThreadsPerBlock,
  cudaDevAttrWarpSize,
  cudaDevAttrMultiProcessorCount,
  cudaDevAttrMaxSharedMemoryPerBlock,
  cudaDevAttrMaxSharedMemoryPerBlockOptin,
};

namespace opbook::sim {
inline cudaError_t fail(cudaError_t error) { return opbook_last_error(false, error); }
}  // namespace opbook::sim

inline cudaError_t cudaGetLastError() { return opbook::sim::opbook_last_error(true); }
inline cudaError_t cudaPeekAtLastError() { return opbook::sim::opbook_last_error(false); }
inline cudaError_t cudaDeviceSynchronize() { return cudaSuccess; }
inline cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }

inline const char* cudaGetErrorString(cudaError_t error) {
  if (error == cudaErrorInvalidValue) return "invalid argument";
  if (error == cudaErrorInvalidConfiguration) return "invalid configuration argument";
  return error == cudaErrorInvalidDevice ? "invalid device ordinal" : "no error";
}

inline cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
inline cudaError_t cudaGetDeviceCount(int* count) { return *count = 1, cudaSuccess; }
inline cudaError_t cudaSetDevice(int device) {
  return device == 0 ? cudaSuccess : opbook::sim::fail(cudaErrorInvalidDevice);
}

inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  const opbook::sim::Gpu& gpu = *opbook::sim::opbook_gpu();
  const int64_t values[] = {gpu.kMostThreads, gpu.kWarp, gpu.multiprocessors,
                            gpu.kDefaultSharedBytes, gpu.most_shared_bytes};
  *value = values[attribute];
  return cudaSetDevice(device);
}

template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel* kernel, cudaFuncAttribute, int bytes) {
  if (bytes < 0 || bytes > opbook::sim::opbook_gpu()->most_shared_bytes) {
    return opbook::sim::fail(cudaErrorInvalidValue);
  }
  opbook::sim::opbook_allow_shared_bytes(reinterpret_cast<const void*>(kernel), bytes);
  return cudaSuccess;
}

namespace opbook::sim {
template <class T>
cudaError_t allocate(T** address, size_t bytes, bool is_managed) {
  // Behind a void** the element is unknown, and 0 says so.
  const size_t element =
      std::is_void_v<T> ? 0 : sizeof(std::conditional_t<std::is_void_v<T>, char, T>);
  *address = static_cast<T*>(opbook_allocate(bytes, element, is_managed));
  return cudaSuccess;
}
}  // namespace opbook::sim

template <class T>
cudaError_t cudaMalloc(T** address, size_t bytes) {
  return opbook::sim::allocate(address, bytes, false);
}
template <class T>
cudaError_t cudaMallocManaged(T** address, size_t bytes) {
  return opbook::sim::allocate(address, bytes, true);
}
inline cudaError_t cudaFree(void* address) {
  const bool is_freed = !address || opbook::sim::opbook_release(address);
  return is_freed ? cudaSuccess : opbook::sim::fail(cudaErrorInvalidValue);
}

inline cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind) {
  return opbook::sim::opbook_transfer(to, from, bytes), cudaSuccess;
}
inline cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                                   cudaStream_t = nullptr) {
  return cudaMemcpy(to, from, bytes, kind);
}
inline cudaError_t cudaMemset(void* to, int byte, size_t bytes) {
  const bool is_filled = opbook::sim::opbook_fill(to, byte, bytes);
  return is_filled ? cudaSuccess : opbook::sim::fail(cudaErrorInvalidValue);
}
inline cudaError_t cudaMemsetAsync(void* to, int byte, size_t bytes, cudaStream_t = nullptr) {
  return cudaMemset(to, byte, bytes);
}

template <class T>
cudaError_t cudaMemcpyToSymbol(const T& symbol, const void* from, size_t bytes, size_t offset = 0,
                               cudaMemcpyKind kind = cudaMemcpyHostToDevice) {
  return cudaMemcpy((char*)&symbol + offset, from, bytes, kind);
}
template <class T>
cudaError_t cudaMemcpyFromSymbol(void* to, const T& symbol, size_t bytes, size_t offset = 0,
                                 cudaMemcpyKind kind = cudaMemcpyDeviceToHost) {
  return cudaMemcpy(to, (const char*)&symbol + offset, bytes, kind);
}
