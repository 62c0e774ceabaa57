// One half of the device's library: all that torch asks of a device but its operators. To load it
// changes nothing. `opbook_start_device` does.
#include <ATen/detail/CUDAHooksInterface.h>

#include "generator.h"
#include "stable_abi.h"

// As in torch/csrc/Exceptions.h, which would need Python's headers. Each of torch's bindings, and
// each module made with pybind11, turns it into an instance of `python_type()`.
namespace torch {
struct __attribute__((visibility("default"))) PyTorchError : std::exception {
  virtual void* python_type() = 0;
  std::string msg;
};
}  // namespace torch

namespace opbook::device {

struct WaitingFault : torch::PyTorchError {
  void* python_class;
  explicit WaitingFault(void* python_class) : python_class(python_class) {}
  void* python_type() override { return python_class; }
  const char* what() const noexcept override { return "the simulated GPU has found a fault"; }
};

struct Hooks : at::CUDAHooksInterface {
  void init() const override {}
  bool hasCUDA() const override { return true; }
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
  bool hasCuSOLVER() const override { return true; }
  long versionCUDART() const override { return CUDART_VERSION; }
  std::string showConfig() const override { return "  - CUDA is simulated by opbook\n"; }

  int getNumGPUs() const override { return deviceCount(); }
  c10::DeviceIndex deviceCount() const override { return c10::cuda::device_count(); }
  c10::DeviceIndex current_device() const override { return c10::cuda::current_device(); }
  c10::DeviceIndex getCurrentDevice() const override { return current_device(); }
  void deviceSynchronize(c10::DeviceIndex device) const override {
    const c10::cuda::CUDAGuard guard(given_or_current(device));
    c10::cuda::device_synchronize();
  }

  c10::Allocator* getCUDADeviceAllocator() const override { return device_allocator(); }
  c10::Allocator* getPinnedMemoryAllocator() const override {
    static auto* const pinned = new PinnedAllocator;
    return pinned;
  }
  bool isPinnedPtr(const void* data) const override {
    return opbook_find_storage(data).home == Home::pinned;
  }
  c10::Device getDeviceFromPtr(void* data) const override {
    const Storage found = opbook_find_storage(data);
    TORCH_CHECK(found.bytes,
                "The specified pointer resides on host memory and is not registered "
                "with any CUDA device.");
    return {c10::kCUDA, c10::DeviceIndex(found.device)};
  }

  const at::Generator& getDefaultGenerator(c10::DeviceIndex device) const override {
    return default_generators[given_or_current(device)];
  }
  at::Generator getNewGenerator(c10::DeviceIndex device) const override {
    return at::make_generator<Generator>(device);
  }
};

// `torchs_allocator` is where a CUDA build of torch keeps its own, or null.
OPBOOK_EXPORT void opbook_start_device(
    decltype(c10::cuda::CUDACachingAllocator::allocator)* torchs_allocator) {
  static const Framework framework{current_stream, [](void* type) { throw WaitingFault(type); }};
  opbook_attach_framework(&framework);

  // torch has made its hooks already, and never makes them again.
  static_assert(sizeof(Hooks) == sizeof(at::CUDAHooksInterface));
  new (const_cast<at::CUDAHooksInterface*>(&at::detail::getCUDAHooks())) Hooks;
  c10::impl::DeviceGuardImplRegistrar(c10::kCUDA, new c10::cuda::impl::CUDAGuardImpl);

  c10::cuda::CUDACachingAllocator::allocator = &the_device_allocator;
  if (torchs_allocator) *torchs_allocator = &the_device_allocator;
  c10::SetAllocator(c10::kCUDA, &the_device_allocator, UINT8_MAX);
  c10::SetCPUAllocator(new CpuAllocator);
  register_operators();
}

OPBOOK_EXPORT void opbook_set_checked(bool checks) { is_checked = checks; }

OPBOOK_EXPORT void opbook_set_default_generator(int device, c10::GeneratorImpl* generator) {
  using Pointer = c10::intrusive_ptr<c10::GeneratorImpl>;
  default_generators[device] = at::Generator(Pointer::reclaim_copy(generator));
}

OPBOOK_EXPORT void opbook_swap_storages(c10::StorageImpl* one, c10::StorageImpl* other) {
  const size_t bytes = one->nbytes();
  std::swap(one->mutable_data_ptr(), other->mutable_data_ptr());
  one->set_nbytes(other->nbytes()), other->set_nbytes(bytes);
}

OPBOOK_EXPORT int opbook_stream_priority(cudaStream_t stream) {
  int priority = 0;
  return cudaStreamGetPriority(stream, &priority), priority;
}

// As JSON, under torch's names.
OPBOOK_EXPORT const char* opbook_device_properties() {
  const cudaDeviceProp& p = *at::cuda::getDeviceProperties(0);
  static char json[1000];
  std::snprintf(json, sizeof json,
                R"({"name": "%s", "major": %d, "minor": %d, "total_memory": %zu,
                    "multi_processor_count": %d, "max_threads_per_multi_processor": %d,
                    "max_threads_per_block": %d, "regs_per_multiprocessor": %d, "warp_size": %d,
                    "shared_memory_per_block": %zu, "shared_memory_per_block_optin": %zu,
                    "shared_memory_per_multiprocessor": %zu, "L2_cache_size": %d,
                    "clock_rate": %d, "memory_clock_rate": %d, "memory_bus_width": %d})",
                p.name, p.major, p.minor, p.totalGlobalMem, p.multiProcessorCount,
                p.maxThreadsPerMultiProcessor, p.maxThreadsPerBlock, p.regsPerMultiprocessor,
                p.warpSize, p.sharedMemPerBlock, p.sharedMemPerBlockOptin,
                p.sharedMemPerMultiprocessor, p.l2CacheSize, p.clockRate, p.memoryClockRate,
                p.memoryBusWidth);
  return json;
}

}  // namespace opbook::device
