// Moves cells between a tensor and SIMD vectors that hold a plane, or a row, in each lane.
//
// A kernel on such vectors is the scalar kernel, run many times at once. Dtypes and strides are
// dealt with here, so the kernel sees neither.
#pragma once

#include <algorithm>

#include "simd.h"

namespace opbook {

// Cells of a row. They may go on into the rows below, if those adjoin in memory.
struct Span {
  int64_t row, column, count;
};

constexpr int64_t kBurst = 16;  // cells that move at a time

// Where the lanes lie in one tensor. Spare lanes repeat the last real one, so that no loop has to
// know that they are spare. Lanes are stored from the last to the first, and so the real one wins.
template <class V>
class Lanes {
  static constexpr int kWidth = kLanes<V>;

 public:
  Lanes(const Tensor& tensor, bool writes) : tensor_(tensor) {
    with_format(tensor.dtype, [&]<class Format>(Format) {
      by_squares_ = writes ? move_squares<Format, true> : move_squares<Format, false>;
      by_cells_ = writes ? move_cells<Format, true> : move_cells<Format, false>;
    });
  }

  void take_planes(int64_t first, int64_t count) {
    int64_t n = first / tensor_.size[1], c = first % tensor_.size[1];
    place(count, [&](int) {
      if (c == tensor_.size[1]) ++n, c = 0;
      return tensor_.offset({n, c++, 0, 0});
    });
  }

  // Each lane lies `down` rows and `lean` columns from the one before it.
  void take_rows(int64_t plane, int64_t top, int64_t count, int down, int lean) {
    const int64_t first = tensor_.plane_offset(plane) + top * tensor_.stride[2];
    place(count, [&](int lane) { return first + lane * tensor_.offset({0, 0, down, lean}); });
    lean_ = lean;
  }

  // Reads or writes a span in bursts, and calls `between` after each. The hardware cannot follow
  // this many streams, so a burst also asks for the cells that lie `ahead` elements on.
  template <class Between>
  OPBOOK_INLINE void move(const Span& span, V* cells, int64_t ahead, const Between& between) {
    first_ =
        static_cast<char*>(tensor_.data) + tensor_.offset({0, 0, span.row, span.column}) * bytes_;
    next_ = first_ + ahead * bytes_;
    column_ = span.column, burst_ = min(span.count, kBurst);
    const auto mover = has_squares_ && burst_ == kBurst ? by_squares_ : by_cells_;
    for (int64_t done = 0, last = span.count - burst_; done < span.count; done += kBurst) {
      // The last burst overlaps its neighbour, to fit. Memory is visited in one direction.
      const int64_t cell = ahead < 0 ? last - min(done, last) : min(done, last);
      mover(*this, cell, cells + cell);
      between();
    }
  }

 private:
  template <class Offset>
  void place(int64_t count, const Offset& offset_of) {
    count_ = min(count, kWidth), is_interleaved_ = is_shared_ = true;
    for (int lane = 0; lane < kWidth; ++lane) {
      offset_[lane] = lane < count ? offset_of(lane) * bytes_ : offset_[lane - 1];
      is_interleaved_ &= offset_[lane] == offset_[0] + lane * bytes_;
      is_shared_ &= offset_[lane] == offset_[0];
    }
    has_squares_ = tensor_.stride[3] == 1 && (count == 1 || !is_shared_);
  }

  // Leaning lanes stick out of the plane at the ends of their rows.
  OPBOOK_INLINE bool is_ragged(int64_t cell) const {
    if (!lean_) return false;
    const int64_t first = column_ + cell, last = first + lean_ * (count_ - 1);
    return min(first, last) < 0 || std::max(first, last) + burst_ > tensor_.size[3];
  }

  // Neighbouring cells are transposed, in squares of as many as there are lanes.
  template <class Format, bool writes>
  static void move_squares(const Lanes& lanes, int64_t cell, V* cells) {
    using Bits = typename Format::Bits;
    if (lanes.is_ragged(cell)) return move_cells<Format, writes>(lanes, cell, cells);
    char *first = lanes.first_ + cell * sizeof(Bits), *next = lanes.next_ + cell * sizeof(Bits);
    const int64_t* offsets = lanes.offset_;
    unrolled<kBurst / kWidth>([&](int number) OPBOOK_FLAT {
      asm("" : "+r"(first), "+r"(next), "+r"(offsets));  // or gcc works out all addresses ahead
      auto start_of = [&](int lane) OPBOOK_FLAT {
        if (number == 0) prefetch(next + offsets[lane]);
        return reinterpret_cast<Bits*>(first + offsets[lane]);
      };
      V square[kWidth];
      unrolled<kWidth>([&](int lane) OPBOOK_FLAT {
        square[lane] = writes ? cells[lane] : load<Format, V>(start_of(lane));
      });
      transpose(square);
      unrolled<kWidth>([&](int index) OPBOOK_FLAT {
        const int lane = kWidth - 1 - index;
        writes ? store<Format>(start_of(lane), square[lane]) : void(cells[lane] = square[lane]);
      });
      first += kWidth * sizeof(Bits), cells += kWidth;
    });
  }

  template <class Format, bool writes>
  __attribute__((noinline)) static void move_cells(const Lanes& lanes, int64_t cell, V* cells) {
    const int64_t step = lanes.tensor_.stride[3], count = lanes.burst_;
    auto start_of = [&](char* span, int lane) {
      return reinterpret_cast<typename Format::Bits*>(span + lanes.offset_[lane]) + cell * step;
    };
    const bool is_ragged = lanes.is_ragged(cell);
    if (!is_ragged && lanes.is_interleaved_) {
      auto *at = start_of(lanes.first_, 0), *next = start_of(lanes.next_, 0);
      for (V* own = cells; own < cells + count; ++own, at += step, next += step) {
        prefetch(next);
        writes ? store<Format>(at, *own) : void(*own = load<Format, V>(at));
      }
    } else if (!is_ragged && lanes.is_shared_ && !writes) {
      const auto* const first = start_of(lanes.first_, 0);
      for (int64_t at = 0; at < count; ++at) cells[at] = splat<V>(get<Format>(first + at * step));
    } else {
      if (!writes) std::fill_n(cells, count, V{});
      for (int lane = 0; lane < lanes.count_; ++lane) {
        auto* const first = start_of(lanes.first_, lane);
        const int64_t column = lanes.column_ + cell + lanes.lean_ * lane;
        const int64_t end = is_ragged ? min(count, lanes.tensor_.size[3] - column) : count;
        for (int64_t at = is_ragged ? -min(column, 0) : 0; at < end; ++at) {
          writes ? put<Format>(first + at * step, cells[at][lane])
                 : void(cells[at][lane] = get<Format>(first + at * step));
        }
      }
    }
  }

  const Tensor& tensor_;
  const int64_t bytes_ = size_of(tensor_.dtype);
  void (*by_squares_)(const Lanes&, int64_t, V*), (*by_cells_)(const Lanes&, int64_t, V*);

  int64_t offset_[kWidth];  // in bytes
  int64_t count_, lean_ = 0;
  bool has_squares_;
  bool is_interleaved_;  // as channels-last memory is: in lane order already
  bool is_shared_;       // as a broadcast tensor is

  // Of the span that is being moved.
  char *first_, *next_;
  int64_t column_, burst_;
};

}  // namespace opbook
