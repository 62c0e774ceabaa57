// A plane on the CPU, copied once for each column of a window, and shifted so that element j of a
// row is what output j reads there. Stride, padding, dtype and layout are then all dealt with, and
// a kernel only copies or adds whole, aligned vectors.
#pragma once

#include <opbook/line.h>

#include <algorithm>

namespace opbook {

template <class Format>
class ShiftedPlane {
  using V = VectorFor<Format>;
  using Real = RealOf<Format>;

 public:
  // For planes of `image`, and rows of `outputs` elements.
  ShiftedPlane(const Tensor& image, const Axis<int64_t>& axis, int64_t outputs)
      : vectors(ceil_div(outputs, kLanes<V>)),
        image_(image),
        axis_(axis),
        rows_(axis.kernel * image.size[2] * vectors),
        whole_row_(image.size[3]) {
    for (int64_t tap = 0; tap < axis.kernel; ++tap) {
      const int64_t first = axis.first_to_reach(0, tap, outputs);
      const int64_t count = axis.first_to_reach(image.size[3], tap, outputs) - first;
      spans_.push_back({first, count, count ? axis.source(first, tap, image.size[3]) : 0});
    }
  }

  const int64_t vectors;  // in a row

  V* row(int64_t row, int64_t tap) { return rows_.data() + (row * axis_.kernel + tap) * vectors; }
  void clear() { std::fill(rows_.begin(), rows_.end(), V{}); }

  // Copies a plane in. What lies over the padding is never written, and stays zero.
  void spread(int64_t plane) {
    for (int64_t i = 0, top = image_.plane_offset(plane); i < image_.size[2]; ++i) {
      Line<Format>(image_, top + i * image_.stride[2]).read(whole_row_.data());
      for_each_pair(i, [](const Real& pixel, Real& shifted) { shifted = pixel; });
    }
  }

  // The adjoint: writes a plane, in which each cell is the sum of its copies.
  void fold(int64_t plane) {
    for (int64_t i = 0, top = image_.plane_offset(plane); i < image_.size[2]; ++i) {
      std::fill(whole_row_.begin(), whole_row_.end(), 0);
      for_each_pair(i, [](Real& pixel, const Real& shifted) { pixel += shifted; });
      Line<Format>(image_, top + i * image_.stride[2]).write(whole_row_.data());
    }
  }

 private:
  // The outputs whose tap lies inside the image, and the first one's input.
  struct Span {
    int64_t first, count, source;
  };

  template <class Body>
  OPBOOK_INLINE void for_each_pair(int64_t i, const Body& body) {
    const int64_t stride = axis_.stride;
    for (int64_t tap = 0; tap < axis_.kernel; ++tap) {
      const Span span = spans_[tap];
      Real* __restrict pixels = whole_row_.data() + span.source;
      Real* __restrict shifted = reinterpret_cast<Real*>(row(i, tap)) + span.first;
      if (stride == 1) {  // written apart, so that the compiler uses vectors
        for (int64_t j = 0; j < span.count; ++j) body(pixels[j], shifted[j]);
      } else {
        for (int64_t j = 0; j < span.count; ++j) body(pixels[j * stride], shifted[j]);
      }
    }
  }

  const Tensor& image_;
  const Axis<int64_t>& axis_;
  std::vector<V> rows_;
  std::vector<Real> whole_row_;
  std::vector<Span> spans_;
};

}  // namespace opbook
