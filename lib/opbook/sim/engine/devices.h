// The GPUs of this process: their memory in use, and what they may reach of each other's.
#pragma once

#include <map>

#include "reporting.h"

struct CUmemPoolHandle_st {
  int device;
  uint32_t users;  // a bit for each other device whose kernels may use its memory
};

namespace opbook::sim {

constexpr int kMaxDevices = 16;

class Devices {
 public:
  struct Device {
    size_t bytes_in_use = 0;
    uint32_t peers = 0;  // a bit for each device whose memory its kernels may use
    unsigned flags = 0;
    cudaFuncCache cache = cudaFuncCachePreferNone;
    CUmemPoolHandle_st pool = {};
    size_t limits[cudaLimitPersistingL2CacheSize + 1] = {1024, 1 << 20, 8 << 20, 2, 2048, 64, 0};
  };

  int count = 1;
  // Of all allocations, pinned memory included.
  size_t bytes_in_use = 0;

  Device& operator[](int device) { return devices_[device]; }
  bool has(int device) const { return device >= 0 && device < count; }

  bool reaches(int device, const Array& array) const {
    const bool is_allocated = array.origin == Origin::allocation || array.origin == Origin::storage;
    if (!is_allocated || array.home != Home::device) return true;
    if (array.device == device) return true;
    return (array.pool ? array.pool->users >> device : devices_[device].peers >> array.device) & 1;
  }

  // Each device has its own __device__ and __constant__ variables. Code knows only one address for
  // each, so the values of the device in use are swapped in.
  void show_variables_of(int device) {
    if (device == shown_) return;
    for_each_variable([&](Array& array) {
      hidden_[{&array, shown_}].assign(array.data, array.data + array.bytes);
      const auto own = hidden_.find({&array, device});
      std::memcpy(array.data, own == hidden_.end() ? array.original : own->second.data(),
                  array.bytes);
      array.history = {}, array.transfers = {};
    });
    shown_ = device;
  }

  void reset(int device) {
    show_variables_of(device);
    for_each_variable([](Array& array) { std::memcpy(array.data, array.original, array.bytes); });
    devices_[device] = {};
  }

 private:
  template <class Visit>
  static void for_each_variable(const Visit& visit) {
    memory.for_each([&](Array& array) {
      if (array.origin == Origin::variable && array.original && array.home == Home::device) {
        visit(array);
      }
    });
  }

  Device devices_[kMaxDevices];
  int shown_ = 0;
  std::map<std::pair<const Array*, int>, std::vector<char>> hidden_;
};

inline Devices& devices = *new Devices;

}  // namespace opbook::sim
