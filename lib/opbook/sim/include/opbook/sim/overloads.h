// The runtime functions that are another one in disguise, or that have nothing to do here.
#pragma once

#include <type_traits>

#include "api.h"
#include "calls.h"

namespace opbook::sim {

template <class T>
constexpr size_t kElement =
    std::is_void_v<T> ? 0 : sizeof(std::conditional_t<std::is_void_v<T>, char, T>);

template <class T>
const void* address_of(const T& symbol) {
  return (const void*)__builtin_addressof(symbol);
}

// A call whose result nobody reads becomes `(Dropped(), call)`. The user may have a function of
// the same name that returns something else, and then the comma is the plain one.
struct Dropped {};
inline cudaError_t operator,(Dropped, cudaError_t result) {
  return opbook_discard_result(), result;
}

}  // namespace opbook::sim

// Pointers of any type

template <class T>
cudaError_t cudaMalloc(T** data, size_t bytes) {
  return cudaMalloc((void**)data, bytes, opbook::sim::kElement<T>);
}
template <class T>
cudaError_t cudaMallocManaged(T** data, size_t bytes, unsigned flags = cudaMemAttachGlobal) {
  return cudaMallocManaged((void**)data, bytes, flags, opbook::sim::kElement<T>);
}
template <class T>
cudaError_t cudaMallocHost(T** data, size_t bytes, unsigned flags = 0) {
  return cudaMallocHost((void**)data, bytes, flags, opbook::sim::kElement<T>);
}
template <class T>
cudaError_t cudaHostAlloc(T** data, size_t bytes, unsigned flags) {
  return cudaMallocHost(data, bytes, flags);
}
template <class T>
cudaError_t cudaMallocAsync(T** data, size_t bytes, cudaStream_t stream) {
  return cudaMallocAsync((void**)data, bytes, stream, opbook::sim::kElement<T>);
}
template <class T>
cudaError_t cudaMallocFromPoolAsync(T** data, size_t bytes, cudaMemPool_t pool,
                                    cudaStream_t stream) {
  return cudaMallocFromPoolAsync((void**)data, bytes, pool, stream, opbook::sim::kElement<T>);
}
template <class T>
cudaError_t cudaMallocAsync(T** data, size_t bytes, cudaMemPool_t pool, cudaStream_t stream) {
  return cudaMallocFromPoolAsync(data, bytes, pool, stream);
}
template <class T>
cudaError_t cudaMallocPitch(T** data, size_t* pitch, size_t width, size_t height) {
  return cudaMallocPitch((void**)data, pitch, width, height, opbook::sim::kElement<T>);
}
template <class T>
cudaError_t cudaHostGetDevicePointer(T** on_device, void* on_host, unsigned flags) {
  return cudaHostGetDevicePointer((void**)on_device, on_host, flags);
}

// Variables by name

template <class T>
cudaError_t cudaGetSymbolAddress(void** address, const T& symbol) {
  return cudaGetSymbolAddress(address, opbook::sim::address_of(symbol));
}
template <class T>
cudaError_t cudaGetSymbolSize(size_t* bytes, const T& symbol) {
  return cudaGetSymbolSize(bytes, opbook::sim::address_of(symbol));
}
template <class T>
cudaError_t cudaMemcpyToSymbol(const T& symbol, const void* from, size_t bytes, size_t offset = 0,
                               cudaMemcpyKind kind = cudaMemcpyHostToDevice) {
  return cudaMemcpyToSymbol(opbook::sim::address_of(symbol), from, bytes, offset, kind);
}
template <class T>
cudaError_t cudaMemcpyFromSymbol(void* to, const T& symbol, size_t bytes, size_t offset = 0,
                                 cudaMemcpyKind kind = cudaMemcpyDeviceToHost) {
  return cudaMemcpyFromSymbol(to, opbook::sim::address_of(symbol), bytes, offset, kind);
}
template <class T>
cudaError_t cudaMemcpyToSymbolAsync(const T& symbol, const void* from, size_t bytes,
                                    size_t offset = 0, cudaMemcpyKind kind = cudaMemcpyHostToDevice,
                                    cudaStream_t stream = nullptr) {
  return cudaMemcpyToSymbolAsync(opbook::sim::address_of(symbol), from, bytes, offset, kind,
                                 stream);
}
template <class T>
cudaError_t cudaMemcpyFromSymbolAsync(void* to, const T& symbol, size_t bytes, size_t offset = 0,
                                      cudaMemcpyKind kind = cudaMemcpyDeviceToHost,
                                      cudaStream_t stream = nullptr) {
  return cudaMemcpyFromSymbolAsync(to, opbook::sim::address_of(symbol), bytes, offset, kind,
                                   stream);
}

// Kernels by name

template <class T>
cudaError_t cudaLaunchKernel(T* kernel, dim3 grid, dim3 block, void** arguments,
                             size_t shared_bytes = 0, cudaStream_t stream = nullptr) {
  return cudaLaunchKernel((const void*)kernel, grid, block, arguments, shared_bytes, stream);
}
template <class T>
cudaError_t cudaLaunchCooperativeKernel(T* kernel, dim3 grid, dim3 block, void** arguments,
                                        size_t shared_bytes = 0, cudaStream_t stream = nullptr) {
  return cudaLaunchCooperativeKernel((const void*)kernel, grid, block, arguments, shared_bytes,
                                     stream);
}
template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               Arguments&&... arguments) {
  auto* launch = opbook_cudart::cudaLaunchKernel;
  for (unsigned index = 0; index < config->numAttrs; ++index) {
    const cudaLaunchAttribute& given = config->attrs[index];
    if (given.id == cudaLaunchAttributeCooperative && given.val.cooperative) {
      launch = opbook_cudart::cudaLaunchCooperativeKernel;
    }
  }
  return [&](Parameters... converted) {
    void* slots[] = {(void*)&converted..., nullptr};
    return launch((const void*)kernel, config->gridDim, config->blockDim, slots,
                  config->dynamicSmemBytes, config->stream);
  }(static_cast<Arguments&&>(arguments)...);
}
template <class T>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, T* kernel) {
  return cudaFuncGetAttributes(attributes, (const void*)kernel);
}
template <class T>
cudaError_t cudaFuncSetAttribute(T* kernel, cudaFuncAttribute attribute, int value) {
  return cudaFuncSetAttribute((const void*)kernel, attribute, value);
}
template <class Kernel>
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Kernel kernel, int threads,
                                                          size_t shared_bytes) {
  return opbook_cudart::cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, (const void*)kernel,
                                                                      threads, shared_bytes);
}
template <class Kernel>
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, Kernel kernel,
                                                                   int threads, size_t shared_bytes,
                                                                   unsigned) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, kernel, threads, shared_bytes);
}

// The largest of the blocks that keep the most threads on a multiprocessor.
template <class Kernel, class SharedBytes>
cudaError_t cudaOccupancyMaxPotentialBlockSizeVariableSMem(int* grid, int* block, Kernel kernel,
                                                           SharedBytes shared_bytes_of,
                                                           int max_threads = 0) {
  cudaFuncAttributes attributes;
  if (cudaError_t error = cudaFuncGetAttributes(&attributes, (const void*)kernel)) return error;
  if (!max_threads || max_threads > attributes.maxThreadsPerBlock) {
    max_threads = attributes.maxThreadsPerBlock;
  }
  int multiprocessors = 0, best = *grid = *block = 0;
  cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0);
  for (int threads = max_threads, blocks; threads > 0; threads = (threads - 1) / 32 * 32) {
    const size_t bytes = shared_bytes_of(threads);
    cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel, threads, bytes);
    if (blocks * threads <= best) continue;
    best = blocks * threads, *grid = blocks * multiprocessors, *block = threads;
  }
  return cudaSuccess;
}
template <class Kernel>
cudaError_t cudaOccupancyMaxPotentialBlockSize(int* grid, int* block, Kernel kernel,
                                               size_t shared_bytes = 0, int max_threads = 0) {
  return cudaOccupancyMaxPotentialBlockSizeVariableSMem(
      grid, block, kernel, [=](int) { return shared_bytes; }, max_threads);
}
template <class Kernel>
cudaError_t cudaOccupancyMaxPotentialBlockSizeWithFlags(int* grid, int* block, Kernel kernel,
                                                        size_t shared_bytes = 0,
                                                        int max_threads = 0, unsigned = 0) {
  return cudaOccupancyMaxPotentialBlockSize(grid, block, kernel, shared_bytes, max_threads);
}
template <class Kernel, class SharedBytes>
cudaError_t cudaOccupancyMaxPotentialBlockSizeVariableSMemWithFlags(
    int* grid, int* block, Kernel kernel, SharedBytes bytes_of, int max_threads = 0, unsigned = 0) {
  return cudaOccupancyMaxPotentialBlockSizeVariableSMem(grid, block, kernel, bytes_of, max_threads);
}
template <class Kernel>
cudaError_t cudaOccupancyAvailableDynamicSMemPerBlock(size_t* bytes, Kernel kernel, int blocks,
                                                      int) {
  cudaFuncAttributes attributes;
  if (cudaError_t error = cudaFuncGetAttributes(&attributes, (const void*)kernel)) return error;
  if (blocks <= 0) return cudaErrorInvalidValue;
  int all = 0, reserved = 0;
  cudaDeviceGetAttribute(&reserved, cudaDevAttrReservedSharedMemoryPerBlock, 0);
  cudaDeviceGetAttribute(&all, cudaDevAttrMaxSharedMemoryPerMultiprocessor, 0);
  const int left = all / blocks / 256 * 256 - reserved - int(attributes.sharedSizeBytes);
  const int allowed = attributes.maxDynamicSharedSizeBytes;
  return *bytes = left < 0 ? 0 : left < allowed ? left : allowed, cudaSuccess;
}

// Other names. Work is done when its call returns, so to ask whether it is done is to wait for it.

inline cudaError_t cudaThreadSynchronize() { return cudaDeviceSynchronize(); }
inline cudaError_t cudaThreadExit() { return cudaDeviceReset(); }
inline cudaError_t cudaThreadSetLimit(cudaLimit limit, size_t value) {
  return cudaDeviceSetLimit(limit, value);
}
inline cudaError_t cudaThreadSetCacheConfig(cudaFuncCache cache) {
  return cudaDeviceSetCacheConfig(cache);
}
inline cudaError_t cudaStreamQuery(cudaStream_t stream) { return cudaStreamSynchronize(stream); }
inline cudaError_t cudaEventQuery(cudaEvent_t event) { return cudaEventSynchronize(event); }
inline cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return cudaStreamCreateWithPriority(stream, flags, 0);
}
inline cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  return cudaStreamCreateWithFlags(stream, cudaStreamDefault);
}
inline cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return cudaEventCreate(event, flags);
}
inline cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream = nullptr,
                                            unsigned = 0) {
  return cudaEventRecord(event, stream);
}
inline cudaError_t cudaMemPrefetchAsync(const void* data, size_t bytes, cudaMemLocation to,
                                        unsigned, cudaStream_t stream = nullptr) {
  const int device = to.type == cudaMemLocationTypeDevice ? to.id : cudaCpuDeviceId;
  return cudaMemPrefetchAsync(data, bytes, device, stream);
}
inline cudaError_t cudaMemAdvise(const void* data, size_t bytes, cudaMemoryAdvise advice,
                                 cudaMemLocation to) {
  return cudaMemAdvise(data, bytes, advice, to.type == cudaMemLocationTypeDevice ? to.id : -1);
}

// Hints, which change a GPU's speed and no result

inline cudaError_t cudaChooseDevice(int* device, const cudaDeviceProp*) {
  return *device = 0, cudaSuccess;
}
inline cudaError_t cudaInitDevice(int, unsigned, unsigned) { return cudaSuccess; }
inline cudaError_t cudaDeviceGetSharedMemConfig(cudaSharedMemConfig* config) {
  return *config = cudaSharedMemBankSizeFourByte, cudaSuccess;  // which no recent GPU can change
}
inline cudaError_t cudaDeviceSetSharedMemConfig(cudaSharedMemConfig) { return cudaSuccess; }
inline cudaError_t cudaCtxResetPersistingL2Cache() { return cudaSuccess; }
template <class T>
cudaError_t cudaFuncSetCacheConfig(T*, cudaFuncCache) {
  return cudaSuccess;
}
template <class T>
cudaError_t cudaFuncSetSharedMemConfig(T*, cudaSharedMemConfig) {
  return cudaSuccess;
}
inline cudaError_t cudaStreamAttachMemAsync(cudaStream_t, const void*, size_t = 0,
                                            unsigned = cudaMemAttachSingle) {
  return cudaSuccess;
}
inline cudaError_t cudaMemPoolDestroy(cudaMemPool_t) { return cudaSuccess; }
inline cudaError_t cudaDeviceGetMemPool(cudaMemPool_t* pool, int device) {
  return cudaDeviceGetDefaultMemPool(pool, device);
}
inline cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t, cudaMemPoolAttr, void*) {
  return cudaSuccess;
}
inline cudaError_t cudaMemPoolTrimTo(cudaMemPool_t, size_t) { return cudaSuccess; }
