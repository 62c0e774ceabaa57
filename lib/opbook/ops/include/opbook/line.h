// A row of a tensor on the CPU, read and written a vector at a time, whatever its dtype and stride.
#pragma once

#include <algorithm>
#include <vector>

#include "simd.h"

namespace opbook {

template <class Format>
using VectorFor = Vector<RealOf<Format>, kVectorBytes / sizeof(RealOf<Format>)>;

template <int distance>
constexpr int partner(int lane, int) {
  return lane ^ distance;
}

template <class V, int distance = kLanes<V> / 2>
OPBOOK_INLINE Element<V> sum_of_lanes(V values) {
  if constexpr (distance == 0) {
    return values[0];
  } else {
    return sum_of_lanes<V, distance / 2>(values + rearrange<partner<distance>>(values));
  }
}

// Calls body(first, count) on [0, items), with a compile-time count of up to 4.
template <class Body>
OPBOOK_INLINE void in_groups(int64_t items, const Body& body) {
  int64_t first = 0;
  for (; first + 4 <= items; first += 4) body(first, std::integral_constant<int, 4>{});
  if (items - first == 3) return body(first, std::integral_constant<int, 3>{});
  if (items - first == 2) return body(first, std::integral_constant<int, 2>{});
  if (items - first == 1) return body(first, std::integral_constant<int, 1>{});
}

// Calls body<known>(start) for each vector of a row. If all the lines that it uses have a `step` of
// 1 or -1, that is `known` wherever the vector and a `margin` around it lie inside the row. The
// main loop then calls no function, and its values stay in registers.
template <class V, int margin = 0, class Body>
OPBOOK_INLINE void along_row(int64_t length, int64_t step, const Body& body) {
  int64_t start = 0;
  if (margin && length) body.template operator()<0>(start), start += kLanes<V>;
  const int64_t last = length - margin - kLanes<V>;
  for (; step == 1 && start <= last; start += kLanes<V>) body.template operator()<1>(start);
  for (; step == -1 && start <= last; start += kLanes<V>) body.template operator()<-1>(start);
  for (; start < length; start += kLanes<V>) body.template operator()<0>(start);
}

constexpr int mirrored(int lane, int lanes) { return lanes - 1 - lane; }
// Every other element of two vectors that overlap by one. AVX2 is slow to cross its halves, so the
// first step stays within 16 bytes, and the second moves 8 at a time.
template <int block>
constexpr int pick_within(int lane, int lanes) {
  const int is_second = lane % block >= block / 2;
  return is_second * (lanes + 1) + lane / block * block + lane % (block / 2) * 2;
}
template <int half_block>
constexpr int put_in_order(int lane, int lanes) {
  const int piece = lane / half_block, pieces = lanes / half_block;
  return (piece * 2 % pieces + piece * 2 / pieces) * half_block + lane % half_block;
}
template <class V, int block = 16 / sizeof(Element<V>)>
OPBOOK_INLINE V every_other(V a, V b) {
  return rearrange<put_in_order<block / 2>>(rearrange<pick_within<block>>(a, b));
}
// The reverse, for one of the two. The gaps keep the lanes of the other vector.
template <int half>
constexpr int spread(int lane, int lanes) {
  return lane % 2 == half ? (half * lanes + lane) / 2 : lanes + lane;
}

template <class Format, class V = VectorFor<Format>>
class Line {
  using Bits = typename Format::Bits;
  using Real = RealOf<Format>;

 public:
  static constexpr int kWidth = kLanes<V>;

  // The last axis of `tensor`, from the element at `offset`.
  OPBOOK_INLINE Line(const Tensor& tensor, int64_t offset) : Line(tensor, offset, tensor.size[3]) {}
  OPBOOK_INLINE Line(const Tensor& tensor, int64_t offset, int64_t length)
      : data_(tensor.elements<Format>() + offset), step_(tensor.stride[3]), length_(length) {}
  Line() = default;

  int64_t step() const { return step_; }

  OPBOOK_INLINE Line moved_by(int64_t offset) const {
    Line moved = *this;
    moved.data_ += offset;
    return moved;
  }

  // Lanes that lie outside the row get `fill`. A `known` step, from `along_row`, saves all checks.
  template <int known = 0>
  OPBOOK_INLINE V get(int64_t start, Real fill = 0) const {
    if constexpr (known == 1) return load<Format, V>(data_ + start);
    if constexpr (known == -1)
      return rearrange<mirrored>(load<Format, V>(data_ - start - (kWidth - 1)));
    const bool is_plain = step_ == 1 && start >= 0 && start + kWidth <= length_;
    return is_plain ? load<Format, V>(data_ + start) : gather(data_, step_, length_, start, fill);
  }

  template <int known = 0>
  OPBOOK_INLINE void put(int64_t start, V values) const {
    if constexpr (known == -1)
      return store<Format>(data_ - start - (kWidth - 1), rearrange<mirrored>(values));
    if (known == 1 || (step_ == 1 && start + kWidth <= length_))
      return store<Format>(data_ + start, values);
    scatter(data_ + start * step_, step_, min(length_ - start, kWidth), values);
  }

  // The whole row, to or from dense memory.
  OPBOOK_INLINE void read(Real* to) const {
    auto fill = [&](auto next) OPBOOK_FLAT {
      cover([&](int64_t at) OPBOOK_FLAT { store<PlainFormat<Real>>(to + at, next(at)); });
    };
    if (step_ == 1 && length_ >= kWidth) {
      fill([&](int64_t at) OPBOOK_FLAT { return load<Format, V>(data_ + at); });
    } else if (step_ == 2 && length_ >= kWidth) {
      fill([&](int64_t at) OPBOOK_FLAT {
        return every_other(load<Format, V>(data_ + 2 * at),
                           load<Format, V>(data_ + 2 * at + kWidth - 1));
      });
    } else {
      for (int64_t at = 0; at < length_; ++at) to[at] = opbook::get<Format>(data_ + at * step_);
    }
  }

  // With `owns_gaps`, no other thread uses what lies between the elements.
  OPBOOK_INLINE void write(const Real* from, bool owns_gaps = false) const {
    if (step_ == 1 && length_ >= kWidth) {
      cover([&](int64_t at)
                OPBOOK_FLAT { store<Format>(data_ + at, load<PlainFormat<Real>, V>(from + at)); });
    } else if (step_ == 2 && length_ >= kWidth && owns_gaps) {
      cover([&](int64_t at) OPBOOK_FLAT {
        Bits *const low = data_ + 2 * at, *const high = low + kWidth - 1;
        const V values = load<PlainFormat<Real>, V>(from + at);
        const V old_low = load<Format, V>(low), old_high = load<Format, V>(high);
        store<Format>(low, rearrange<spread<0>>(values, old_low));
        store<Format>(high, rearrange<spread<1>>(values, old_high));
      });
    } else {
      for (int64_t at = 0; at < length_; ++at) opbook::put<Format>(data_ + at * step_, from[at]);
    }
  }

 private:
  // Whole vectors only: the last one overlaps the one before it.
  template <class Body>
  OPBOOK_INLINE void cover(const Body& body) const {
    const int64_t last = length_ - kWidth;
    for (int64_t at = 0; at < last; at += kWidth) body(at);
    body(last);
  }

  __attribute__((noinline)) static V gather(const Bits* data, int64_t step, int64_t length,
                                            int64_t start, Real fill) {
    if ((step == 1 || step == -1) &&
        length >= kWidth) {  // take the nearest whole one, and shift it
      const int64_t near = std::clamp<int64_t>(start, 0, length - kWidth);
      const V whole = load<Format, V>(step == 1 ? data + near : data - near - (kWidth - 1));
      const V padded[] = {splat<V>(fill), step == 1 ? whole : rearrange<mirrored>(whole),
                          splat<V>(fill)};
      const int64_t shift = std::clamp<int64_t>(start - near, -kWidth, kWidth);
      return load<PlainFormat<Real>, V>(reinterpret_cast<const Real*>(padded) + kWidth + shift);
    }
    Bits loose[kWidth] = {};
    const V numbers = lane_numbers<V>();
    const int first = start < 0 ? min(-start, kWidth) : 0;
    const int end = length < start ? 0 : min(length - start, kWidth);
    for (int lane = first; lane < end; ++lane) loose[lane] = data[(start + lane) * step];
    const auto is_inside = (numbers >= splat<V>(first)) & (numbers < splat<V>(end));
    return is_inside ? load<Format, V>(loose) : splat<V>(fill);
  }

  __attribute__((noinline)) static void scatter(Bits* to, int64_t step, int count, V values) {
    if (step == -1 && count == kWidth)
      return store<Format>(to - (kWidth - 1), rearrange<mirrored>(values));
    Bits loose[kWidth];
    store<Format>(loose, values);
    for (int lane = 0; lane < count; ++lane) to[lane * step] = loose[lane];
  }

  Bits* data_;
  int64_t step_, length_;
};

}  // namespace opbook
