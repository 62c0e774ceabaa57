// Turns a kernel's launcher into an entry point: unpacks its job, and picks its dtype's format.
// Include it after `simd.h` or `device.h`, which each define the formats.
#pragma once

#include <cstring>

#include "tensor.h"

namespace opbook {

// A job is a struct of `kTensors` tensors and then 64-bit options, in the order that Python sends.
template <class Job>
Job unpack(const Tensor* tensors, const int64_t* options) {
  constexpr size_t kTensorBytes = Job::kTensors * sizeof(Tensor);
  Job job;
  auto* bytes = reinterpret_cast<char*>(&job);
  std::memcpy(bytes, tensors, kTensorBytes);
  if (sizeof job > kTensorBytes)
    std::memcpy(bytes + kTensorBytes, options, sizeof job - kTensorBytes);
  return job;
}

template <class Body>
void with_floating_format(Dtype dtype, const Body& body) {
  if (dtype == Dtype::float32) return body(Float32Format{});
  if (dtype == Dtype::float64) return body(Float64Format{});
  if (dtype == Dtype::float16) return body(Float16Format{});
  if (dtype == Dtype::bfloat16) return body(BFloat16Format{});
  throw Failure("the tensors must hold floating-point numbers");
}

}  // namespace opbook

// Exports `name`, which calls `launcher<Format>(job, stream)` for the first tensor's dtype.
#define OPBOOK_PASS(name, Job, launcher)                                           \
  OPBOOK_ENTRY name(const Tensor* tensors, const int64_t* options, void* stream) { \
    return report_failure([&] {                                                    \
      with_floating_format(tensors[0].dtype, [&](auto format) {                    \
        launcher<decltype(format)>(unpack<Job>(tensors, options), stream);         \
      });                                                                          \
    });                                                                            \
  }
