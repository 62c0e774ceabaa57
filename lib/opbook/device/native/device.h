// What the two halves of the device's library share.
#pragma once

#include <ATen/core/Generator.h>
#include <c10/core/Allocator.h>
#include <cuda_runtime.h>
#include <opbook/sim/framework.h>

#define OPBOOK_EXPORT extern "C" __attribute__((visibility("default")))

namespace opbook::device {

using namespace opbook::sim;

cudaStream_t current_stream(int device);

// It allocates on the current device.
c10::Allocator* device_allocator();

// While one lives, what this thread allocates for the CPU lies in this device's memory, so that a
// CPU kernel's results need no copy.
class AllocateOnDevice {
 public:
  explicit AllocateOnDevice(int device);
  ~AllocateOnDevice();

 private:
  int before_;
};

// Returns the device's own pointer to a CPU storage's bytes. If it `may_take` them, it may leave
// `data` empty.
c10::DataPtr move_to_device(c10::DataPtr& data, size_t bytes, c10::Device device, bool may_take);

// Advances a CUDA generator, or the device's default one, and returns a CPU's for one operator.
at::Generator draw_cpu_generator(const std::optional<at::Generator>& given, int device);

void register_operators();

[[noreturn]] inline void lacks(const std::string& what) {
  C10_THROW_ERROR(NotImplementedError, "The simulated GPU lacks " + what + ".");
}

}  // namespace opbook::device
