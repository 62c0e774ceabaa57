// A tensor as the CPU's kernels see it. Its dtype is a value, so that one loop can take several.
#pragma once

#include "common.h"

namespace opbook {

// Not every compiler has these types, and `simd.h` converts whole vectors of them.
struct Half {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};

enum class Dtype { float32, float64, float16, bfloat16, uint8 };

template <class T>
constexpr Dtype kDtype = std::is_same_v<T, float>    ? Dtype::float32
                         : std::is_same_v<T, double> ? Dtype::float64
                         : std::is_same_v<T, Half>   ? Dtype::float16
                         : sizeof(T) == 2            ? Dtype::bfloat16
                                                     : Dtype::uint8;

OPBOOK_INLINE int64_t size_of(Dtype dtype) {
  if (dtype == Dtype::float32) return 4;
  if (dtype == Dtype::float64) return 8;
  return dtype == Dtype::uint8 ? 1 : 2;
}

// The type to compute in, for a format of `simd.h`.
template <class Format>
using RealOf = acc_t<typename Format::Bits>;

OPBOOK_INLINE int64_t min(int64_t a, int64_t b) { return a < b ? a : b; }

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

struct Tensor {
  void* data = nullptr;
  Dtype dtype = Dtype::float32;
  int64_t size[4] = {}, stride[4] = {};

  Tensor() = default;
  template <class T>
  Tensor(View<T> view)
      : data(const_cast<std::remove_const_t<T>*>(view.data)),
        dtype(kDtype<std::remove_const_t<T>>) {
    for (int axis = 0; axis < 4; ++axis)
      size[axis] = view.size[axis], stride[axis] = view.stride[axis];
  }

  template <class Format>
  OPBOOK_INLINE auto* elements() const {
    return static_cast<typename Format::Bits*>(data);
  }

  OPBOOK_INLINE int64_t numel() const { return size[0] * size[1] * size[2] * size[3]; }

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

inline bool rows_adjoin(const Tensor& tensor) {
  return tensor.stride[2] == tensor.size[3] * tensor.stride[3];
}

}  // namespace opbook
