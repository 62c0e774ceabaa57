// Moves cells between a tensor and SIMD vectors that hold a plane, or a row, in each lane.
//
// A kernel on such vectors is the scalar kernel, run many times at once. Dtypes and strides are
// dealt with here, so the kernel sees neither.
#pragma once

#include "simd.h"

namespace opbook {

// A rectangle of cells. In a buffer they lie row after row.
struct Patch {
  int64_t row, column, rows, columns;
  // Visit memory from the end. When patches come in that order, the hardware then sees one stream.
  bool backwards;

  int64_t cells() const { return rows * columns; }
};

// Where the lanes lie in one tensor. Spare lanes repeat the last real one, so that no loop has to
// know that they are spare. Lanes are stored from the last to the first, and so the real one wins.
template <class V>
class Lanes {
  static constexpr int kWidth = kLanes<V>;

 public:
  static constexpr int kVectorsALine = kCacheLine / sizeof(V);

  void take_planes(const Tensor& tensor, int64_t first, int64_t count) {
    place(tensor, count, 0, [&](int64_t lane) { return tensor.plane_offset(first + lane); });
  }

  // Each lane lies `down` rows and `lean` columns from the one before it.
  void take_rows(const Tensor& tensor, int64_t plane, int64_t top, int64_t count, int down,
                 int lean) {
    const int64_t first = (tensor.data ? tensor.plane_offset(plane) : 0) + top * tensor.stride[2];
    const int64_t step = down * tensor.stride[2] + lean * tensor.stride[3];
    place(tensor, count, lean, [&](int64_t lane) { return first + lane * step; });
  }

  bool present() const { return tensor_->data; }

  // An absent tensor reads as ones.
  __attribute__((noinline)) void read(Patch patch, V* cells) const {
    if (!present()) {
      for (int64_t cell = 0; cell < patch.cells(); ++cell) cells[cell] = V{} + 1;
      return;
    }
    with_format(tensor_->dtype, [&]<class Format>(Format) {
      if (is_ragged(patch)) {
        for (int64_t cell = 0; cell < patch.cells(); ++cell) cells[cell] = V{};
        return for_each_inside<Format>(patch, [&](auto* element, int64_t cell, int lane) {
          cells[cell][lane] = load<Format, Vector<Element<V>, 1>>(element)[0];
        });
      }
      for_each_run<Format>(patch, [&](auto* run, int64_t done, int64_t count) {
        read_run<Format>(run, count, patch.backwards, cells + done);
      });
    });
  }

  __attribute__((noinline)) void write(Patch patch, const V* cells) const {
    if (!present()) return;
    with_format(tensor_->dtype, [&]<class Format>(Format) {
      if (is_ragged(patch)) {
        return for_each_inside<Format>(patch, [&](auto* element, int64_t cell, int lane) {
          store<Format>(element, Vector<Element<V>, 1>{cells[cell][lane]});
        });
      }
      for_each_run<Format>(patch, [&](auto* run, int64_t done, int64_t count) {
        write_run<Format>(run, count, patch.backwards, cells + done);
      });
    });
  }

  // The hardware cannot follow this many streams, so a kernel asks for its next patch while it
  // works, one cache line a call. A call for every `kVectorsALine` cells covers it.
  class Prefetcher {
   public:
    void aim(const Lanes& group, Patch patch, int64_t planes_on) {
      const Tensor& tensor = *group.tensor_;
      // With nothing to fetch it asks for its own memory, which is cheaper than a test in the loop.
      const bool is_wanted = tensor.data && group.is_one_run(patch) && !group.shared_;
      const int64_t bytes = is_wanted ? size_of(tensor.dtype) : 0, step = tensor.stride[3];
      const int64_t first = group.start_of(patch) + planes_on * tensor.stride[1] +
                            (patch.backwards ? (patch.cells() - kRound) * step : 0);
      const uintptr_t start =
          reinterpret_cast<uintptr_t>(is_wanted ? tensor.data : this) + first * bytes;
      for (int lane = 0; lane < kWidth; ++lane)
        next_[lane] = start + (is_wanted ? group.lines_[lane] : 0);
      advance_ = (patch.backwards ? -kRound : kRound) * step * bytes;
    }

    OPBOOK_INLINE void operator()(uint64_t call) {
      __builtin_prefetch(reinterpret_cast<void*>(next_[call % kWidth]), 0, 2);
      next_[call % kWidth] += advance_;
    }

   private:
    static constexpr int kRound = kWidth * kVectorsALine;  // the cells that kWidth calls cover
    uintptr_t next_[kWidth];
    int64_t advance_;
  };

 private:
  template <class Offset>
  void place(const Tensor& tensor, int64_t count, int lean, const Offset& offset_of) {
    tensor_ = &tensor, count_ = count, lean_ = lean, interleaved_ = shared_ = true;
    for (int lane = 0; lane < kWidth; ++lane) {
      offset_[lane] = tensor.data ? offset_of(min(lane, count - 1)) : 0;
      interleaved_ &= offset_[lane] == offset_[0] + lane;
      shared_ &= offset_[lane] == offset_[0];
    }
    // In channels-last memory a cache line holds one cell of several groups, which share the work.
    const int64_t share = offset_[0] / kWidth % kVectorsALine;
    for (int lane = 0; lane < kWidth; ++lane) {
      const int64_t cell = lane * kVectorsALine + share;
      const int64_t offset = interleaved_ ? offset_[0] + cell * tensor.stride[3] : offset_[lane];
      lines_[lane] = offset * size_of(tensor.dtype);
    }
  }

  // Leaning lanes stick out of the plane at the ends of their rows.
  bool is_ragged(Patch patch) const {
    const int64_t reach = lean_ * (count_ - 1);
    return patch.column + min(reach, 0) < 0 ||
           patch.column + patch.columns - min(-reach, 0) > tensor_->size[3];
  }

  template <class Format, class Body>
  void for_each_inside(Patch patch, const Body& body) const {
    for (int lane = 0; lane < count_; ++lane) {
      const int64_t first = patch.column + lean_ * lane;
      for (int64_t cell = -min(first, 0); cell < min(patch.columns, tensor_->size[3] - first);
           ++cell) {
        const int64_t offset = offset_[lane] + (patch.column + cell) * tensor_->stride[3];
        body(static_cast<typename Format::Bits*>(tensor_->data) + offset, cell, lane);
      }
    }
  }

  int64_t start_of(Patch patch) const {
    return patch.row * tensor_->stride[2] + patch.column * tensor_->stride[3];
  }

  bool is_one_run(Patch patch) const {
    return patch.rows == 1 || tensor_->stride[2] == patch.columns * tensor_->stride[3];
  }

  // A run is evenly spaced cells: the whole patch where its rows adjoin, else a row of it.
  template <class Format, class Body>
  void for_each_run(Patch patch, const Body& body) const {
    auto* start = static_cast<typename Format::Bits*>(tensor_->data) + start_of(patch);
    const int64_t runs = is_one_run(patch) ? 1 : patch.rows;
    const int64_t count = patch.cells() / runs;
    for (int64_t run = 0; run < runs; ++run) {
      body(start + run * tensor_->stride[2], run * count, count);
    }
  }

  // Squares of kWidth cells by kWidth planes. The last one overlaps its neighbour to fit.
  template <class Body>
  static OPBOOK_INLINE void for_each_square(int64_t count, bool backwards, const Body& body) {
    for (int64_t cell = 0; cell < count; cell += kWidth) {
      const int64_t last = count - kWidth, first = cell < last ? cell : last;
      body(backwards ? last - first : first);
    }
  }

  template <class Format>
  void read_run(const typename Format::Bits* run, int64_t count, bool backwards, V* cells) const {
    const int64_t step = tensor_->stride[3];
    if (step == 1 && count >= kWidth && !shared_) {
      for_each_square(count, backwards, [&](int64_t cell) OPBOOK_FLAT {
        V square[kWidth];
        unrolled<kWidth>([&](int lane) OPBOOK_FLAT {
          square[lane] = load<Format, V>(run + offset_[lane] + cell);
        });
        transpose(square);
        unrolled<kWidth>([&](int index) OPBOOK_FLAT { cells[cell + index] = square[index]; });
      });
    } else if (interleaved_) {  // channels-last memory is in lane order already
      for (int64_t cell = 0; cell < count; ++cell) {
        cells[cell] = load<Format, V>(run + offset_[0] + cell * step);
      }
    } else if (shared_) {  // a broadcast tensor
      for (int64_t cell = 0; cell < count; ++cell) {
        typename Format::Bits copies[kWidth];
        for (auto& copy : copies) copy = run[offset_[0] + cell * step];
        cells[cell] = load<Format, V>(copies);
      }
    } else {
      for (int64_t cell = 0; cell < count; ++cell) {
        typename Format::Bits gathered[kWidth];
        for (int lane = 0; lane < kWidth; ++lane) gathered[lane] = run[offset_[lane] + cell * step];
        cells[cell] = load<Format, V>(gathered);
      }
    }
  }

  template <class Format>
  void write_run(typename Format::Bits* run, int64_t count, bool backwards, const V* cells) const {
    const int64_t step = tensor_->stride[3];
    if (step == 1 && count >= kWidth) {
      for_each_square(count, backwards, [&](int64_t cell) OPBOOK_FLAT {
        V square[kWidth];
        unrolled<kWidth>([&](int index) OPBOOK_FLAT { square[index] = cells[cell + index]; });
        transpose(square);
        unrolled<kWidth>([&](int index) OPBOOK_FLAT {
          const int lane = kWidth - 1 - index;
          store<Format>(run + offset_[lane] + cell, square[lane]);
        });
      });
    } else if (interleaved_) {
      for (int64_t cell = 0; cell < count; ++cell) {
        store<Format>(run + offset_[0] + cell * step, cells[cell]);
      }
    } else {
      for (int64_t cell = 0; cell < count; ++cell) {
        typename Format::Bits encoded[kWidth];
        store<Format>(encoded, cells[cell]);
        for (int lane = 0; lane < count_; ++lane) run[offset_[lane] + cell * step] = encoded[lane];
      }
    }
  }

  const Tensor* tensor_;
  int64_t offset_[kWidth], count_, lean_;
  int64_t lines_[kWidth];  // in bytes: the first cache lines to fetch
  bool interleaved_, shared_;
};

}  // namespace opbook
