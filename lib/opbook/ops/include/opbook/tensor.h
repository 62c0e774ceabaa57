// What a kernel knows of a tensor, and how it reports a failure. No torch header is needed, so the
// same text suits the host compiler and nvcc, and builds in seconds.
#pragma once

#include <cstdint>
#include <cstdio>
#include <exception>
#include <type_traits>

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

// The type to compute in, for a format of `simd.h` or `device.h`.
template <class Format>
using RealOf = std::conditional_t<sizeof(typename Format::Bits) == 8, double, float>;

OPBOOK_INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
OPBOOK_INLINE int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

struct Position {
  int64_t index[4];
};

// Where the element with this number lies, counting along rows.
OPBOOK_INLINE Position position_of(int64_t element, const int64_t* size) {
  Position at;
  for (int axis = 3; axis >= 0; --axis) {
    const int64_t rest = element < size[axis] ? 0 : element / size[axis];
    at.index[axis] = element - rest * size[axis];
    element = rest;
  }
  return at;
}

// Four dimensions, with strides in elements. `data` is null where Python passed None.
struct Tensor {
  void* data;
  Dtype dtype;
  int64_t size[4];
  int64_t stride[4];

  OPBOOK_INLINE int64_t elements() const { return size[0] * size[1] * size[2] * size[3]; }

  OPBOOK_INLINE int64_t offset(const Position& at) const {
    return at.index[0] * stride[0] + at.index[1] * stride[1] + at.index[2] * stride[2] +
           at.index[3] * stride[3];
  }

  // As (N, C, H, W), a tensor is N * C planes of H rows and W columns.
  OPBOOK_INLINE int64_t plane_offset(int64_t plane) const {
    return plane / size[1] * stride[0] + plane % size[1] * stride[1];
  }

  // As `[first::step]` in Python, along one axis.
  Tensor slice(int axis, int64_t first, int64_t step = 1) const {
    Tensor part = *this;
    if (data) part.data = static_cast<char*>(data) + first * stride[axis] * size_of(dtype);
    part.size[axis] = ceil_div(size[axis] - first, step);
    if (part.size[axis] > 1) part.stride[axis] *= step;
    return part;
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
