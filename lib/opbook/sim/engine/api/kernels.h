// The runtime's functions that take a kernel by its address.
#pragma once

#include "../launches.h"

namespace opbook::sim {

#define OPBOOK_KERNEL(name, address)             \
  const Kernel* const name = kernel_at(address); \
  if (!name) return request.fail(cudaErrorInvalidDeviceFunction, "its function is no kernel")

}  // namespace opbook::sim

inline namespace opbook_cudart {

cudaError_t cudaLaunchKernel(const void* address, dim3 grid, dim3 block, void** arguments,
                             size_t shared_bytes, cudaStream_t stream) {
  const Settings settings = settings_of_launch(OPBOOK_CALLER);
  OPBOOK_REQUEST;
  OPBOOK_KERNEL(kernel, address);
  if (!kernel->unpack) {
    Finding("unsupported")
        .at(request.caller)
        .says("calls cudaLaunchKernel, and the simulator lacks the parameters of that kernel")
        .stop();
  }
  const auto call = [&] { kernel->unpack(address, arguments); };
  const auto body = [](const void* erased) { (*static_cast<decltype(call)*>(erased))(); };
  return run_launch(request, settings, {grid, block, shared_bytes, stream}, body, &call, {});
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* address) {
  OPBOOK_REQUEST;
  OPBOOK_TRY(request.check_result(attributes));
  OPBOOK_KERNEL(kernel, address);
  const auto allowance = allowances.find(address);
  *attributes = {};
  attributes->sharedSizeBytes = kernel->shared_bytes;
  attributes->maxThreadsPerBlock = kernel->max_threads;
  attributes->numRegs = 32;  // only nvcc knows, and this many limit nothing
  attributes->ptxVersion = attributes->binaryVersion = model.capability;
  attributes->maxDynamicSharedSizeBytes = allowance == allowances.end()
                                              ? kDefaultSharedBytes - kernel->shared_bytes
                                              : allowance->second;
  attributes->preferredShmemCarveout = cudaSharedmemCarveoutDefault;
  return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void* address, cudaFuncAttribute attribute, int value) {
  OPBOOK_REQUEST;
  OPBOOK_KERNEL(kernel, address);
  if (attribute == cudaFuncAttributePreferredSharedMemoryCarveout) {
    if (value >= -1 && value <= 100) return cudaSuccess;
    return request.fail(cudaErrorInvalidValue, "the carveout is a percentage, and is %d", value);
  }
  if (value < 0 || value + kernel->shared_bytes > model.max_shared_bytes) {
    return request.fail(cudaErrorInvalidValue,
                        "%d bytes of dynamic shared memory and %d of static are more than %d",
                        value, static_cast<int>(kernel->shared_bytes), model.max_shared_bytes);
  }
  return allowances[address] = value, cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* address,
                                                          int threads, size_t shared_bytes) {
  OPBOOK_REQUEST;
  OPBOOK_TRY(request.check_result(blocks));
  OPBOOK_KERNEL(kernel, address);
  if (threads <= 0) return request.fail(cudaErrorInvalidValue, "the block has %d threads", threads);
  auto rounded_up = [](size_t value, size_t unit) { return (value + unit - 1) / unit * unit; };
  const size_t bytes = rounded_up(kernel->shared_bytes + shared_bytes, 256);
  const size_t by_threads = model.threads_per_sm / rounded_up(threads, kWarp);
  const size_t by_bytes = model.shared_bytes_per_sm / std::max<size_t>(bytes, 1);
  *blocks = std::min<size_t>({by_threads, by_bytes, static_cast<size_t>(model.blocks_per_sm)});
  if (threads > kernel->max_threads) *blocks = 0;
  return cudaSuccess;
}

}  // namespace opbook_cudart
