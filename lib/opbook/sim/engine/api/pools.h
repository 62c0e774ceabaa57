// The runtime's functions for memory that is allocated and freed in a stream's order.
#pragma once

#include "memory.h"

namespace opbook::sim {

inline cudaMemPool_t default_pool(int device) {
  devices[device].pool.device = device;
  return &devices[device].pool;
}

inline void check_not_a_node(const Request& request, const Stream& stream) {
  if (!stream.capture) return;
  Finding("unsupported")
      .at(request.caller)
      .says("captures %s, and the simulator lacks graphs that own memory", request.function)
      .stop();
}

// To other streams, allocating in a stream is like writing there, and so is freeing.
inline cudaError_t allocate_in_order(const Request& request, void** data, size_t bytes,
                                     cudaMemPool_t pool, Stream& stream, size_t element) {
  if (!pool) return request.fail(cudaErrorInvalidValue, "its pool is null");
  check_not_a_node(request, stream);
  const int device = std::exchange(here.device, pool->device);
  const cudaError_t failure = allocate_for(request, data, bytes, Home::device, element);
  here.device = device;
  if (failure || !bytes) return failure;
  const Time time = ordering.tick();
  streams.catch_up(stream);
  streams.add(stream, {time, time, line_of(request.caller), request.function, "in place"});
  Array& array = *memory.beside(reinterpret_cast<uintptr_t>(*data));
  array.pool = pool;
  remember(array, {0, bytes, bytes, 1, Kind::write, time, stream.number});
  return cudaSuccess;
}

}  // namespace opbook::sim

inline namespace opbook_cudart {

cudaError_t cudaMallocAsync(void** data, size_t bytes, cudaStream_t handle, size_t element) {
  OPBOOK_REQUEST;
  OPBOOK_STREAM(stream, handle);
  return allocate_in_order(request, data, bytes, default_pool(stream->device), *stream, element);
}

cudaError_t cudaMallocFromPoolAsync(void** data, size_t bytes, cudaMemPool_t pool,
                                    cudaStream_t handle, size_t element) {
  OPBOOK_REQUEST;
  OPBOOK_STREAM(stream, handle);
  return allocate_in_order(request, data, bytes, pool, *stream, element);
}

cudaError_t cudaFreeAsync(void* data, cudaStream_t handle) {
  OPBOOK_REQUEST;
  OPBOOK_STREAM(stream, handle);
  if (!data) return cudaSuccess;
  check_not_a_node(request, *stream);
  Array* array;
  OPBOOK_TRY(find_to_free(request, data, false, array));
  const Clock& clock = streams.catch_up(*stream);
  Use{*array, 0, array->bytes, Kind::write, request.caller, clock, __func__}.check();
  return release(*array, line_of(request.caller)), cudaSuccess;
}

cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t* pool, int device) {
  OPBOOK_REQUEST;
  OPBOOK_TRY(request.check_result(pool));
  OPBOOK_TRY(request.check_device(device));
  return *pool = default_pool(device), cudaSuccess;
}

// A pool is never deleted, since its memory may outlive it.
cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties) {
  OPBOOK_REQUEST;
  OPBOOK_TRY(request.check_result(pool));
  if (properties->location.type != cudaMemLocationTypeDevice) {
    return request.fail(cudaErrorInvalidValue, "its location is no device");
  }
  OPBOOK_TRY(request.check_device(properties->location.id));
  return *pool = new CUmemPoolHandle_st{properties->location.id, 0}, cudaSuccess;
}

cudaError_t cudaMemPoolSetAccess(cudaMemPool_t pool, const cudaMemAccessDesc* users, size_t count) {
  OPBOOK_REQUEST;
  if (!pool) return request.fail(cudaErrorInvalidValue, "its pool is null");
  for (const cudaMemAccessDesc& user : std::span(users, count)) {
    OPBOOK_TRY(request.check_device(user.location.id));
    const uint32_t bit = 1u << user.location.id;
    pool->users = user.flags ? pool->users | bit : pool->users & ~bit;
  }
  return cudaSuccess;
}

}  // namespace opbook_cudart
