// The runtime's functions that take a kernel by its address.
#pragma once

#include "../launches.h"

namespace opbook::sim {

#define OPBOOK_KERNEL(name, address)             \
  const Kernel* const name = kernel_at(address); \
  if (!name) return request.fail(cudaErrorInvalidDeviceFunction, "its function is no kernel")

inline cudaError_t launch_by_address(const char* function, Caller caller, const void* address,
                                     const Config& config, void** arguments) {
  const Settings settings = settings_of_launch(caller);
  const Request request(function, caller);
  OPBOOK_TRY(sticky_error);
  OPBOOK_KERNEL(kernel, address);
  if (!kernel->unpack) {
    Finding("unsupported")
        .at(caller)
        .says("calls %s, and the simulator lacks the parameters of that kernel", function)
        .stop();
  }
  static auto& passed = *new std::vector<Argument>;
  passed.clear();
  for (const size_t* bytes = kernel->unpack(nullptr, nullptr); *bytes; ++bytes) {
    passed.push_back({arguments[passed.size()], *bytes});
  }
  passed.push_back({kernel, 0});
  const auto body = [](const Argument* all) {
    const auto* called = static_cast<const Kernel*>(launch.arguments.back().address);
    called->unpack(called->address, all);
  };
  return run_launch(request, settings, config, body, passed);
}

}  // namespace opbook::sim

inline namespace opbook_cudart {

cudaError_t cudaLaunchKernel(const void* address, dim3 grid, dim3 block, void** arguments,
                             size_t shared_bytes, cudaStream_t stream) {
  const Config config(grid, block, shared_bytes, stream);
  return launch_by_address(__func__, OPBOOK_CALLER, address, config, arguments);
}

cudaError_t cudaLaunchCooperativeKernel(const void* address, dim3 grid, dim3 block,
                                        void** arguments, size_t shared_bytes,
                                        cudaStream_t stream) {
  Config config(grid, block, shared_bytes, stream);
  config.is_cooperative = true;
  return launch_by_address(__func__, OPBOOK_CALLER, address, config, arguments);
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
  *blocks = model.resident_blocks(threads, kernel->shared_bytes + shared_bytes);
  if (threads > kernel->max_threads) *blocks = 0;
  return cudaSuccess;
}

}  // namespace opbook_cudart
