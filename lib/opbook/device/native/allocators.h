// torch's allocators for the device and for pinned memory, and the CPU's while it works for one.
#pragma once

#include <ATen/Context.h>
#include <c10/core/CPUAllocator.h>
#include <c10/cuda/CUDACachingAllocator.h>

#include "c10_cuda.h"

namespace c10::cuda::CUDACachingAllocator {

std::atomic<CUDAAllocator*> allocator;

// This interface changes with each release, and is mostly about caches and graphs. So building.py
// reads it, and makes each of its pure functions an error that names it.
class Lacking : public CUDAAllocator {
 public:
#include "lacking.inc"
};

}  // namespace c10::cuda::CUDACachingAllocator

namespace opbook::device {

// Whether anything looks for reads of unwritten memory.
inline bool is_checked = true;

inline void* allocate_or_throw(Storage storage, bool is_written) {
  if (void* data = opbook_allocate_storage(storage, is_written)) return data;
  constexpr double kGiB = 1 << 30;
  char text[200];
  std::snprintf(text, sizeof text,
                "CUDA out of memory. Tried to allocate %.2f GiB. GPU %d has a total capacity of "
                "%.2f GiB.",
                storage.bytes / kGiB, storage.device,
                at::cuda::getDeviceProperties(storage.device)->totalGlobalMem / kGiB);
  C10_THROW_ERROR(OutOfMemoryError, text);
}

inline void free_uncounted(void* data) { opbook_free_storage(data); }

// Each tensor is an allocation of its exact size, so that one element too far is caught.
class DeviceAllocator final : public c10::cuda::CUDACachingAllocator::Lacking {
 public:
  using Stats = c10::CachingDeviceAllocator::DeviceStats;

  c10::DataPtr allocate(size_t bytes) override {
    const c10::Device device(c10::kCUDA, c10::cuda::current_device());
    if (!bytes) return {nullptr, device};
    // torch's deterministic mode asks for new memory to be filled, too.
    const bool is_poisoned = is_checked || at::globalContext().deterministicAlgorithms();
    return own(allocate_or_throw({bytes, device.index(), Home::device}, !is_poisoned), bytes,
               device);
  }

  static c10::DataPtr own(void* data, size_t bytes, c10::Device device) {
    count(device.index(), bytes, +1);
    return {data, data, release, device};
  }

  c10::DeleterFnPtr raw_deleter() const override { return release; }
  void* raw_alloc(size_t bytes) override { return allocate(bytes).release_context(); }
  void* raw_alloc_with_stream(size_t bytes, cudaStream_t) override { return raw_alloc(bytes); }
  void raw_delete(void* data) override { release(data); }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    C10_CUDA_CHECK(cudaMemcpy(to, from, bytes, cudaMemcpyDeviceToDevice));
  }

  std::string name() override { return "native"; }
  bool initialized() override { return true; }
  void recordStream(const c10::DataPtr&, c10::cuda::CUDAStream) override {}

  Stats getDeviceStats(c10::DeviceIndex device) override {
    const std::lock_guard lock(mutex_);
    Stats stats = stats_[given_or_current(device)];
    // Nothing is cached, so all that is reserved is in use.
    stats.reserved_bytes = stats.active_bytes = stats.allocated_bytes;
    stats.segment = stats.active = stats.allocation;
    return stats;
  }

  void emptyCache(c10::MempoolId_t) override {}
  void resetPeakStats(c10::DeviceIndex device) override { reset(device, &Stat::reset_peak); }
  void resetAccumulatedStats(c10::DeviceIndex device) override {
    reset(device, &Stat::reset_accumulated);
  }

 private:
  using Stat = c10::CachingAllocator::Stat;

  static void release(void* data) {
    if (!data) return;
    const Storage freed = opbook_free_storage(data);
    count(freed.device, freed.bytes, -1);
  }

  // The figures are rounded, and split into pools, as torch's own are.
  static void count(int device, size_t bytes, int sign) {
    constexpr size_t kBlockBytes = 512, kLargestSmallBytes = 1 << 20;
    const auto change = sign > 0 ? &Stat::increase : &Stat::decrease;
    const std::lock_guard lock(mutex_);
    Stats& stats = stats_[device];
    for (const int pool : {0, bytes <= kLargestSmallBytes ? 1 : 2}) {
      (stats.allocation[pool].*change)(1);
      (stats.requested_bytes[pool].*change)(bytes);
      (stats.allocated_bytes[pool].*change)((bytes + kBlockBytes - 1) / kBlockBytes * kBlockBytes);
    }
  }

  static void reset(c10::DeviceIndex device, void (Stat::*how)()) {
    const std::lock_guard lock(mutex_);
    Stats& stats = stats_[given_or_current(device)];
    for (auto* pools : {&stats.allocation, &stats.requested_bytes, &stats.allocated_bytes}) {
      for (Stat& stat : *pools) (stat.*how)();
    }
  }

  static inline std::mutex mutex_;
  static inline Stats* const stats_ = new Stats[kMaxDevices];  // tensors outlive all statics
};

inline DeviceAllocator& the_device_allocator = *new DeviceAllocator;

c10::Allocator* device_allocator() { return &the_device_allocator; }

class PinnedAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    if (!bytes) return {nullptr, c10::kCPU};
    void* data = allocate_or_throw({bytes, 0, Home::pinned}, true);
    return {data, data, free_uncounted, c10::kCPU};
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

inline thread_local int device_of_cpu_kernel = -1;

AllocateOnDevice::AllocateOnDevice(int device)
    : before_(std::exchange(device_of_cpu_kernel, device)) {}
AllocateOnDevice::~AllocateOnDevice() { device_of_cpu_kernel = before_; }

class CpuAllocator final : public c10::Allocator {
 public:
  CpuAllocator() { torchs_ = c10::GetCPUAllocator(); }

  c10::DataPtr allocate(size_t bytes) override {
    if (device_of_cpu_kernel < 0 || !bytes) return torchs_->allocate(bytes);
    void* data = allocate_or_throw({bytes, device_of_cpu_kernel, Home::device}, true);
    return {data, data, free_uncounted, c10::kCPU};
  }

  c10::DeleterFnPtr raw_deleter() const override {
    return [](void* data) {
      opbook_find_storage(data).bytes ? free_uncounted(data) : torchs_->raw_deallocate(data);
    };
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

 private:
  static inline c10::Allocator* torchs_;
};

c10::DataPtr move_to_device(c10::DataPtr& data, size_t bytes, c10::Device device, bool may_take) {
  if (!data || !bytes) return {nullptr, device};
  const Storage found = opbook_find_storage(data.get());
  const bool is_there = found.bytes == bytes && found.home == Home::device;
  if (may_take && is_there && data.get_deleter() == free_uncounted) {
    return DeviceAllocator::own(data.release_context(), bytes, device);
  }
  void* copy = allocate_or_throw({bytes, device.index(), Home::device}, true);
  return DeviceAllocator::own(std::memcpy(copy, data.get(), bytes), bytes, device);
}

}  // namespace opbook::device
