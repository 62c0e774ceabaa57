// A rule says what happens to one element: it has structs `In` and `Out`, and a function `step`.
// It is a template on V, which is a number on the GPU and a SIMD vector on the CPU.
#pragma once

#include <utility>

#include "tensor.h"

namespace opbook {

// A rule's structs hold nothing but V, so a kernel can treat them as arrays.
template <class V, class Members>
OPBOOK_INLINE V& member(Members& members, int index) {
  return reinterpret_cast<V*>(&members)[index];
}

// A tensor for each member of the rule's `In` and `Out`, in their order and all of one shape.
template <template <class> class Rule>
struct Operands {
  static constexpr int kInputs = sizeof(typename Rule<float>::In) / sizeof(float);
  static constexpr int kOutputs = sizeof(typename Rule<float>::Out) / sizeof(float);
  static constexpr int kCount = kInputs + kOutputs;

  Tensor in[kInputs], out[kOutputs];
  int64_t size[4] = {};
  bool has_float64 = false;

  explicit Operands(const Tensor* tensors) {
    const Tensor* first = nullptr;
    for (int index = 0; index < kCount; ++index) {
      const Tensor& tensor = (*this)[index] = tensors[index];
      if (!tensor.data) continue;
      if (!first) first = &tensor;
      for (int axis = 0; axis < 4; ++axis) {
        size[axis] = first->size[axis];
        if (tensor.size[axis] != size[axis]) throw Failure("the tensors differ in shape");
      }
      has_float64 |= tensor.dtype == Dtype::float64;
    }
  }

  OPBOOK_INLINE Tensor& operator[](int index) {
    return index < kInputs ? in[index] : out[index - kInputs];
  }
  OPBOOK_INLINE const Tensor& operator[](int index) const {
    return index < kInputs ? in[index] : out[index - kInputs];
  }
  OPBOOK_INLINE int64_t elements() const { return size[0] * size[1] * size[2] * size[3]; }

  // For rules that do not care where an element lies: orders the axes as the first output has them
  // in memory, and joins those that every tensor steps through evenly. Rows become long.
  void join_axes() {
    auto sorts_before = [&](int a, int b) {
      return size[b] != 1 && (size[a] == 1 || out[0].stride[a] > out[0].stride[b]);
    };
    for (int pass = 0; pass < 3; ++pass) {
      for (int axis = 0; axis < 3; ++axis) {
        if (sorts_before(axis + 1, axis)) swap_axes(axis, axis + 1);
      }
    }
    for (int outer = 2, inner = 3; outer >= 0; --outer) {
      bool joins = true;
      for (int index = 0; index < kCount; ++index) {
        joins &= (*this)[index].stride[outer] == (*this)[index].stride[inner] * size[inner];
      }
      if (joins) {
        size[inner] *= size[outer], size[outer] = 1;
      } else {
        swap_axes(outer, --inner);
      }
    }
  }

 private:
  void swap_axes(int a, int b) {
    std::swap(size[a], size[b]);
    for (int index = 0; index < kCount; ++index) {
      std::swap((*this)[index].stride[a], (*this)[index].stride[b]);
    }
  }
};

}  // namespace opbook
