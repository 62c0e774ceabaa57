// What a kernel knows of a tensor, and how it reports a failure. No torch header is needed, so the
// same text suits the host compiler and nvcc, and builds in seconds.
#pragma once

#include <cstdint>
#include <cstdio>
#include <exception>

// For code that serves both a CPU and a GPU.
#ifdef __CUDACC__
#define OPBOOK_INLINE __host__ __device__ __forceinline__
#else
#define OPBOOK_INLINE inline __attribute__((always_inline))
#endif

// An entry point, which `_native.py` calls. It returns null, or a message for Python to raise.
#define OPBOOK_ENTRY extern "C" __attribute__((visibility("default"))) const char*

namespace opbook {

// In the order of `_DTYPES` in `_native.py`.
enum class Dtype : int64_t { float32, float64, float16, bfloat16, uint8 };

OPBOOK_INLINE int64_t size_of(Dtype dtype) {
  if (dtype == Dtype::float32) return 4;
  if (dtype == Dtype::float64) return 8;
  return dtype == Dtype::uint8 ? 1 : 2;
}

// Four dimensions, with strides in elements. `data` is null where Python passed None.
struct Tensor {
  void* data;
  Dtype dtype;
  int64_t size[4];
  int64_t stride[4];

  bool same_shape(const Tensor& other) const {
    for (int axis = 0; axis < 4; ++axis) {
      if (size[axis] != other.size[axis]) return false;
    }
    return true;
  }

  // As (N, C, H, W), a tensor is N * C planes of H rows and W columns.
  OPBOOK_INLINE int64_t planes() const { return size[0] * size[1]; }
  OPBOOK_INLINE int64_t plane_offset(int64_t plane) const {
    return plane / size[1] * stride[0] + plane % size[1] * stride[1];
  }

  // The same memory, read from the other end of an axis.
  void flip(int axis) {
    if (!data) return;
    data = static_cast<char*>(data) + (size[axis] - 1) * stride[axis] * size_of(dtype);
    stride[axis] = -stride[axis];
  }
};

struct Failure : std::exception {
  const char* text;
  explicit Failure(const char* text) : text(text) {}
  const char* what() const noexcept override { return text; }
};

// An exception that crossed into Python would end the process, so every entry point goes via this.
template <class Body>
const char* report_failure(const Body& body) {
  static thread_local char message[256];
  try {
    body();
    return nullptr;
  } catch (const std::exception& error) {
    std::snprintf(message, sizeof message, "%s", error.what());
    return message;
  }
}

}  // namespace opbook
