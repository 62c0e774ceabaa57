// The runtime's functions for allocating, freeing and describing memory.
#pragma once

#include "request.h"

namespace opbook::sim {

inline cudaError_t allocate_for(const Request& request, void** data, size_t bytes, Home home,
                                size_t element) {
  OPBOOK_TRY(request.check_result(data));
  OPBOOK_TRY(request.check_no_capture());
  // The pointer itself may lie in a GPU's memory, as a member of a struct that was copied there.
  const Array* holder = memory.beside(reinterpret_cast<uintptr_t>(data));
  if (holder) check_access(data, sizeof *data, Kind::write, request.caller);
  *data = nullptr;
  if (!bytes) return cudaSuccess;
  Array* array = allocate(bytes, home, Origin::allocation, request.caller);
  if (!array)
    return request.fail(cudaErrorMemoryAllocation, "there is no room for %zu bytes", bytes);
  array->layout.element_bytes = element;
  return *data = array->data, cudaSuccess;
}

// Sets `array` to the allocation that starts at `data`.
inline cudaError_t find_to_free(const Request& request, void* data, bool is_pinned, Array*& array) {
  constexpr cudaError_t error = cudaErrorInvalidValue;
  array = memory.beside(reinterpret_cast<uintptr_t>(data));
  if (!array || array->origin != Origin::allocation) {
    return request.fail(error, "its pointer does not come from %s",
                        is_pinned ? "cudaMallocHost" : "cudaMalloc");
  }
  if (!array->is_live) {
    request.fail(error, "the memory has been freed already");
    here.failure->against(array->freed_at);
    return error;
  }
  if (array->data != data) return request.fail(error, "its pointer is not an allocation's start");
  if (is_pinned == (array->home == Home::pinned)) return cudaSuccess;
  return request.fail(error, "this memory is freed by %s", is_pinned ? "cudaFree" : "cudaFreeHost");
}

inline cudaError_t free_for(const Request& request, void* data, bool is_pinned) {
  if (!data) return cudaSuccess;
  Array* array;
  OPBOOK_TRY(request.check_no_capture());
  OPBOOK_TRY(find_to_free(request, data, is_pinned, array));
  streams.wait_for_device(is_pinned ? -1 : array->device);
  return release(*array, line_of(request.caller)), cudaSuccess;
}

inline cudaError_t check_managed(const Request& request, const void* data, size_t bytes,
                                 int device) {
  if (device != cudaCpuDeviceId) OPBOOK_TRY(request.check_device(device));
  const Array* array = array_holding(reinterpret_cast<uintptr_t>(data), bytes);
  if (array && array->home == Home::managed) return cudaSuccess;
  return request.fail(cudaErrorInvalidValue, "its %zu bytes are not all managed memory", bytes);
}

inline size_t pitch_for(size_t width) {
  return (width + kPitchBytes - 1) / kPitchBytes * kPitchBytes;
}

}  // namespace opbook::sim

inline namespace opbook_cudart {

cudaError_t cudaMalloc(void** data, size_t bytes, size_t element) {
  OPBOOK_REQUEST;
  return allocate_for(request, data, bytes, Home::device, element);
}

cudaError_t cudaMallocManaged(void** data, size_t bytes, unsigned flags, size_t element) {
  OPBOOK_REQUEST;
  if (flags != cudaMemAttachGlobal && flags != cudaMemAttachHost) {
    return request.fail(cudaErrorInvalidValue, "%u is none of its flags", flags);
  }
  return allocate_for(request, data, bytes, Home::managed, element);
}

cudaError_t cudaMallocHost(void** data, size_t bytes, unsigned, size_t element) {
  OPBOOK_REQUEST;
  return allocate_for(request, data, bytes, Home::pinned, element);
}

cudaError_t cudaMallocPitch(void** data, size_t* pitch, size_t width, size_t height,
                            size_t element) {
  OPBOOK_REQUEST;
  OPBOOK_TRY(request.check_result(pitch));
  return allocate_for(request, data, (*pitch = pitch_for(width)) * height, Home::device, element);
}

cudaError_t cudaMalloc3D(cudaPitchedPtr* result, cudaExtent extent) {
  OPBOOK_REQUEST;
  OPBOOK_TRY(request.check_result(result));
  *result = {nullptr, pitch_for(extent.width), extent.width, extent.height};
  const size_t bytes = result->pitch * extent.height * extent.depth;
  return allocate_for(request, &result->ptr, bytes, Home::device, 0);
}

cudaError_t cudaFree(void* data) {
  OPBOOK_REQUEST;
  return free_for(request, data, false);
}

cudaError_t cudaFreeHost(void* data) {
  OPBOOK_REQUEST;
  return free_for(request, data, true);
}

cudaError_t cudaHostRegister(void* data, size_t bytes, unsigned) {
  OPBOOK_REQUEST;
  const auto start = reinterpret_cast<uintptr_t>(data);
  if (!data || !bytes || memory.spans(start)) {
    return request.fail(cudaErrorInvalidValue, "it takes some of the host's own memory");
  }
  for (const Array* other : registered) {
    if (start < other->start() + other->bytes && other->start() < start + bytes) {
      return request.fail(cudaErrorHostMemoryAlreadyRegistered, "some of it is registered already");
    }
  }
  Array& array = *registered.emplace_back(new Array);
  array.data = static_cast<char*>(data), array.bytes = bytes, array.is_live = true;
  array.home = Home::pinned, array.origin = Origin::registration;
  array.allocated_at = line_of(request.caller);
  return cudaSuccess;
}

cudaError_t cudaHostUnregister(void* data) {
  OPBOOK_REQUEST;
  const auto found = std::find_if(registered.begin(), registered.end(),
                                  [=](const Array* array) { return array->data == data; });
  if (found == registered.end()) {
    return request.fail(cudaErrorHostMemoryNotRegistered, "no registered memory starts there");
  }
  streams.wait_for_device(-1);
  delete *found;
  return registered.erase(found), cudaSuccess;
}

cudaError_t cudaHostGetDevicePointer(void** on_device, void* on_host, unsigned) {
  OPBOOK_REQUEST;
  OPBOOK_TRY(request.check_result(on_device));
  const Array* array = array_holding(reinterpret_cast<uintptr_t>(on_host), 1);
  if (array && array->home != Home::device) return *on_device = on_host, cudaSuccess;
  return request.fail(cudaErrorInvalidValue, "its pointer is not to pinned memory");
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* data) {
  OPBOOK_REQUEST;
  OPBOOK_TRY(request.check_result(attributes));
  constexpr cudaMemoryType kTypes[] = {cudaMemoryTypeDevice, cudaMemoryTypeManaged,
                                       cudaMemoryTypeHost};
  void* const pointer = const_cast<void*>(data);
  *attributes = {cudaMemoryTypeUnregistered, cudaInvalidDeviceId, nullptr, pointer};
  if (const Array* array = array_holding(reinterpret_cast<uintptr_t>(data), 1)) {
    *attributes = {kTypes[static_cast<int>(array->home)], array->device, pointer,
                   array->home == Home::device ? nullptr : pointer};
  }
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  OPBOOK_REQUEST;
  if (free) *free = model.memory_bytes - devices[here.device].bytes_in_use;
  if (total) *total = model.memory_bytes;
  return cudaSuccess;
}

cudaError_t cudaMemPrefetchAsync(const void* data, size_t bytes, int device, cudaStream_t handle) {
  OPBOOK_REQUEST;
  OPBOOK_STREAM(stream, handle);
  return check_managed(request, data, bytes, device);
}

cudaError_t cudaMemAdvise(const void* data, size_t bytes, cudaMemoryAdvise advice, int device) {
  OPBOOK_REQUEST;
  return check_managed(request, data, bytes, advice <= cudaMemAdviseUnsetReadMostly ? 0 : device);
}

}  // namespace opbook_cudart
