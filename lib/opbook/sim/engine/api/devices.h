// The runtime's functions for choosing, describing and resetting devices.
#pragma once

#include <cuda.h>

#include "request.h"

inline namespace opbook_cudart {

cudaError_t cudaDriverGetVersion(int* version) { return *version = CUDA_VERSION, cudaSuccess; }
cudaError_t cudaRuntimeGetVersion(int* version) { return cudaDriverGetVersion(version); }

cudaError_t cudaGetDeviceCount(int* count) {
  const Request request(__func__, OPBOOK_CALLER);
  OPBOOK_TRY(request.check_result(count));
  return *count = devices.count, cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  const Request request(__func__, OPBOOK_CALLER);
  OPBOOK_TRY(request.check_result(device));
  return *device = here.device, cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  const Request request(__func__, OPBOOK_CALLER);
  OPBOOK_TRY(request.check_device(device));
  return here.device = device, cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  const Request request(__func__, OPBOOK_CALLER);
  OPBOOK_TRY(request.check_result(properties));
  OPBOOK_TRY(request.check_device(device));
  *properties = {};
  std::strcpy(properties->name, model.name);
  properties->uuid.bytes[0] = device + 1;
  properties->totalGlobalMem = model.memory_bytes;
  properties->maxTexture1D = properties->maxTexture2D[0] = 1 << 17;
  properties->maxTexture2D[1] = 1 << 16, properties->maxTexture1DLinear = 1 << 28;
#define OPBOOK_FILL(attribute, number, member, value) properties->member = value;
  OPBOOK_PROPERTIES(OPBOOK_FILL)
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* result, cudaDeviceAttr wanted, int device) {
  const Request request(__func__, OPBOOK_CALLER);
  OPBOOK_TRY(request.check_result(result));
  OPBOOK_TRY(request.check_device(device));
#define OPBOOK_ANSWER(attribute, number, member, value) \
  if (wanted == attribute) return *result = value, cudaSuccess;
  OPBOOK_PROPERTIES(OPBOOK_ANSWER)
  return request.fail(cudaErrorInvalidValue, "there is no attribute %d", wanted);
}

cudaError_t cudaDeviceGetLimit(size_t* value, cudaLimit limit) {
  OPBOOK_REQUEST;
  OPBOOK_TRY(request.check_result(value));
  if (unsigned(limit) > cudaLimitPersistingL2CacheSize) {
    return request.fail(cudaErrorUnsupportedLimit, "there is no limit %d", limit);
  }
  return *value = devices[here.device].limits[limit], cudaSuccess;
}

cudaError_t cudaDeviceSetLimit(cudaLimit limit, size_t value) {
  OPBOOK_REQUEST;
  if (unsigned(limit) > cudaLimitPersistingL2CacheSize) {
    return request.fail(cudaErrorUnsupportedLimit, "there is no limit %d", limit);
  }
  return devices[here.device].limits[limit] = value, cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int* can, int device, int peer) {
  OPBOOK_REQUEST;
  OPBOOK_TRY(request.check_result(can));
  OPBOOK_TRY(request.check_device(device));
  OPBOOK_TRY(request.check_device(peer));
  return *can = device != peer, cudaSuccess;
}

cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned flags) {
  OPBOOK_REQUEST;
  OPBOOK_TRY(request.check_device(peer));
  if (peer == here.device) return request.fail(cudaErrorInvalidDevice, "no device is its own peer");
  if (flags) return request.fail(cudaErrorInvalidValue, "its flags must be 0");
  uint32_t& peers = devices[here.device].peers;
  // Programs rightly ignore this one, so it is no finding.
  if (peers >> peer & 1) return here.last_error = cudaErrorPeerAccessAlreadyEnabled;
  return peers |= 1u << peer, cudaSuccess;
}

cudaError_t cudaDeviceDisablePeerAccess(int peer) {
  OPBOOK_REQUEST;
  OPBOOK_TRY(request.check_device(peer));
  uint32_t& peers = devices[here.device].peers;
  if (!(peers >> peer & 1))
    return request.fail(cudaErrorPeerAccessNotEnabled, "it was not enabled");
  return peers &= ~(1u << peer), cudaSuccess;
}

cudaError_t cudaDeviceGetP2PAttribute(int* value, cudaDeviceP2PAttr wanted, int device, int peer) {
  OPBOOK_REQUEST;
  OPBOOK_TRY(request.check_result(value));
  OPBOOK_TRY(request.check_device(device));
  OPBOOK_TRY(request.check_device(peer));
  if (peer == device) return request.fail(cudaErrorInvalidDevice, "no device is its own peer");
  return *value = wanted == cudaDevP2PAttrAccessSupported, cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char* text, int length, int device) {
  OPBOOK_REQUEST;
  OPBOOK_TRY(request.check_result(text));
  OPBOOK_TRY(request.check_device(device));
  return std::snprintf(text, std::max(length, 0), "0000:%02X:00.0", device + 1), cudaSuccess;
}

// Hints, which are only kept for those who ask.
cudaError_t cudaSetDeviceFlags(unsigned flags) {
  return devices[here.device].flags = flags, cudaSuccess;
}
cudaError_t cudaGetDeviceFlags(unsigned* flags) {
  return *flags = devices[here.device].flags | cudaDeviceMapHost, cudaSuccess;
}
cudaError_t cudaDeviceSetCacheConfig(cudaFuncCache cache) {
  return devices[here.device].cache = cache, cudaSuccess;
}
cudaError_t cudaDeviceGetCacheConfig(cudaFuncCache* cache) {
  return *cache = devices[here.device].cache, cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  const Request request(__func__, OPBOOK_CALLER);
  OPBOOK_TRY(request.check_no_capture(true));
  streams.wait_for_device(here.device);
  return sticky_error;
}

cudaError_t cudaDeviceReset() {
  const Request request(__func__, OPBOOK_CALLER);
  streams.wait_for_device(here.device);
  streams.destroy_all_of(here.device);
  memory.for_each([&](Array& array) {
    const bool is_allocated = array.origin <= Origin::kernel_heap;
    if (is_allocated && array.device == here.device) release(array, line_of(request.caller));
  });
  devices.reset(here.device);
  return sticky_error = here.last_error = cudaSuccess;
}

}  // namespace opbook_cudart
