// The CPU's kernels for any shape and layout. A vector takes neighbouring cells of a row, and a
// tile goes down the rows. A band of a plane is first copied to memory that is dense, padded and in
// cache.
#pragma once

#include "stencil.h"
#include "tile.h"

namespace opbook::depthwise::by_rows {

constexpr int64_t kBandCells = 4096;

// One thread's work space, for a band of the stencil's outputs.
template <class Real>
class Band {
  using V = VectorFor<PlainFormat<Real>>;

 public:
  static int64_t height_for(const Tensor& to) {
    return kTile * min(ceil_div(kBandCells, kTile * to.size[3]), ceil_div(to.size[2], kTile));
  }

  // Each output plane adds up this many planes of the input.
  Band(const Stencil& stencil, int64_t planes, int64_t kernel_width, int64_t height)
      : stencil_(stencil), height_(height) {
    for (int64_t plane = 0; plane < planes; ++plane) {
      for (const Run& down : stencil.down.runs) {
        for (const Run& across : stencil.across.runs) {
          const int64_t pitch = vectors_ + ceil_div(across.taps.size() - 1, kLanes<V>);
          const int64_t rows = height_ + down.taps.size() - 1;
          patches_.push_back(
              {plane, down, across, pitch * kLanes<V>, std::vector<V>(rows * pitch)});
          for (int64_t b : across.taps) {
            for (int64_t a : down.taps) taps.push_back({plane, a * kernel_width + b});
          }
        }
      }
    }
  }

  // In the order that `convolve` wants their weights, and that `correlate` gives their sums.
  struct Tap {
    int64_t plane, number;
  };
  std::vector<Tap> taps;

  // Moves to the band that starts at output row `top`, if there is one. The padding at the sides
  // is never written, and stays 0.
  template <class Format>
  bool read_inputs(int64_t first_plane, int64_t top) {
    if (top >= stencil_.to.size[2]) return false;
    rows_ = min(height_, stencil_.to.size[2] - top), top_ = top;
    const Tensor& from = stencil_.from;
    const int64_t inputs = min(rows_ * stencil_.down.step, from.size[2]);
    next_inputs_.aim(
        from, from.plane_offset(first_plane) + (top * stencil_.down.step + inputs) * from.stride[2],
        inputs * from.size[3], tiles());
    for (Patch& patch : patches_) {
      const Run &down = patch.down, &across = patch.across;
      const int64_t begin = std::max(top, down.begin);
      const int64_t end = min(top + rows_ + down.taps.size() - 1, down.end);
      patch.keep_only(min(begin - top, height_ + down.taps.size() - 1), end - begin);
      Tensor part = from.slice(3, across.source, stencil_.across.step);
      part.size[3] = across.end - across.begin;
      const int64_t plane = from.plane_offset(first_plane + patch.plane);
      for (int64_t i = 0; i < patch.rows; ++i) {
        const int64_t row = down.source + (begin - down.begin + i) * stencil_.down.step;
        Line<Format>(part, plane + row * from.stride[2])
            .read(patch.data() + (patch.first + i) * patch.pitch + across.begin);
      }
    }
    return true;
  }

  // Has the output fetched, this many bands from here. Stencils that interleave each take a share.
  void expect_outputs(int64_t plane, int64_t bands, int64_t share = 0) {
    const Tensor& to = stencil_.to;
    const int64_t cells = rows_ * to.size[3];
    next_outputs_.aim(
        to, to.plane_offset(plane) + (top_ + bands * rows_) * to.stride[2] + share * cells, cells,
        tiles());
  }

  // Calls body(row of the stencil's output, its place in the work space).
  template <class Format, class Body>
  OPBOOK_INLINE void for_each_output_row(int64_t plane, const Body& body) {
    const Tensor& to = stencil_.to;
    for (int64_t i = 0, offset = to.plane_offset(plane); i < rows_; ++i) {
      body(Line<Format>(to, offset + (top_ + i) * to.stride[2]),
           reinterpret_cast<Real*>(&outputs_[i * vectors_]));
    }
  }

  __attribute__((noinline)) void convolve(const Real* weights, Real bias) {
    for_each_tile([&](int64_t i, int64_t vector, V* outputs) OPBOOK_FLAT {
      V sums[kTile];
      unrolled<kTile>([&](int j) OPBOOK_FLAT { sums[j] = splat<V>(bias); });
      for_each_strip(i, vector, [&](auto strip, int64_t first, int64_t count) OPBOOK_FLAT {
        strip.add_products(sums, weights + first, count);
      });
      unrolled<kTile>([&](int j) OPBOOK_FLAT { outputs[j * vectors_] = sums[j]; });
    });
  }

  // With the upstream gradient in place of the outputs. Its plain sum goes after the taps'.
  __attribute__((noinline)) void correlate(V* totals) {
    std::fill(outputs_.begin() + rows_ * vectors_, outputs_.end(), V{});
    for_each_tile([&](int64_t i, int64_t vector, V* outputs) OPBOOK_FLAT {
      V gradients[kTile], sum = {};
      unrolled<kTile>([&](int j) OPBOOK_FLAT { sum += gradients[j] = outputs[j * vectors_]; });
      totals[taps.size()] += sum;
      for_each_strip(i, vector, [&](auto strip, int64_t first, int64_t count) OPBOOK_FLAT {
        strip.add_correlations(totals + first, gradients, count);
      });
    });
  }

 private:
  // The inputs of one run down and one run across.
  struct Patch {
    int64_t plane;
    const Run &down, &across;
    int64_t pitch;
    std::vector<V> cells;
    int64_t first = 0, rows = 0;

    Real* data() { return reinterpret_cast<Real*>(cells.data()); }

    // These rows lie inside the image, and will be read. Any others that were become padding.
    void keep_only(int64_t new_first, int64_t new_rows) {
      new_rows = std::max<int64_t>(new_rows, 0);
      for (int64_t i = first; i < first + rows && (first != new_first || rows != new_rows); ++i) {
        if (i < new_first || i >= new_first + new_rows) std::fill_n(data() + i * pitch, pitch, 0);
      }
      first = new_first, rows = new_rows;
    }
  };

  int64_t tiles() const { return ceil_div(rows_, kTile) * vectors_; }

  template <class Body>
  OPBOOK_INLINE void for_each_tile(const Body& body) {
    for (int64_t i = 0; i < rows_; i += kTile) {
      for (int64_t vector = 0; vector < vectors_; ++vector) {
        next_inputs_.fetch(), next_outputs_.fetch();
        body(i, vector, &outputs_[i * vectors_ + vector]);
      }
    }
  }

  // Calls body(strip, first of `taps`, count) for each column of the window.
  template <class Body>
  OPBOOK_INLINE void for_each_strip(int64_t i, int64_t vector, const Body& body) {
    int64_t first = 0;
    for (Patch& patch : patches_) {
      const int64_t count = patch.down.taps.size();
      Strip<PlainFormat<Real>, true> strip{patch.data() + vector * kLanes<V>, patch.pitch, 0, i};
      for (int64_t left = patch.across.taps.size(); left > 0;
           --left, ++strip.data, first += count) {
        body(strip, first, count);
      }
    }
  }

  const Stencil& stencil_;
  const int64_t height_;
  const int64_t vectors_ = ceil_div(stencil_.to.size[3], kLanes<V>);
  int64_t top_ = 0, rows_ = 0;
  Lookahead next_inputs_, next_outputs_;
  std::vector<Patch> patches_;
  std::vector<V> outputs_ = std::vector<V>(height_ * vectors_);
};

// Stencils whose outputs interleave take a band in turn, while it is in the cache. The first must
// be the tallest.
template <class Format>
void apply(const Job& job, const std::vector<Stencil>& stencils) {
  using Real = RealOf<Format>;
  const Tensor &from = stencils[0].from, &to = stencils[0].to;
  const int64_t height = Band<Real>::height_for(to), count = ceil_div(to.size[2], height);
  const int64_t grain = grain_for(height * to.size[3] * job.window.taps());
  const bool owns_gaps = job.x.stride[3] == 1 && job.y.stride[3] == 1;
  parallel_for(to.size[0] * to.size[1] * count, grain, [&](int64_t begin, int64_t end) {
    const int64_t planes = ceil_div(from.size[1], to.size[1]);
    std::vector<Band<Real>> bands;
    for (const Stencil& stencil : stencils)
      bands.emplace_back(stencil, planes, job.window.columns.kernel, height);
    std::vector<Real> weights(planes * job.window.taps());
    for (int64_t item = begin; item < end; ++item) {
      const int64_t plane = item / count, source = plane * from.size[1] / to.size[1];
      const int64_t filter = std::max(plane, source) % job.y.size[1];  // y has the more planes
      const Real bias = job.bias_of<Format>(filter);
      for (Band<Real>& band : bands) {
        if (!band.template read_inputs<Format>(source, item % count * height)) break;
        for (size_t at = 0; at < band.taps.size(); ++at) {
          const auto tap = band.taps[at];
          weights[at] = job.tap<Format>(filter + tap.plane, tap.number);
        }
        band.expect_outputs(plane, stencils.size() > 1, &band - bands.data());
        band.convolve(weights.data(), bias);
        band.template for_each_output_row<Format>(
            plane, [&](Line<Format> line, Real* row) OPBOOK_FLAT { line.write(row, owns_gaps); });
      }
    }
  });
}

template <class Format>
void sum_each_sample(const SumsJob& job) {
  const Stencil stencil = forward_stencil(job);
  using Real = RealOf<Format>;
  const Tensor& y = job.y;
  const int64_t taps = job.window.taps(), height = Band<Real>::height_for(y);
  const int64_t grain = grain_for(y.size[2] * y.size[3] * taps);
  parallel_for(y.size[0] * y.size[1], grain, [&](int64_t begin, int64_t end) {
    Band<Real> band(stencil, 1, job.window.columns.kernel, height);
    std::vector<VectorFor<Format>> totals(band.taps.size() + 1);
    for (int64_t plane = begin; plane < end; ++plane) {
      Real* sums = static_cast<Real*>(job.partials.data) +
                   job.partial_offset(plane / y.size[1], plane % y.size[1]);
      std::fill(sums, sums + taps + 1, 0);
      for (int64_t top = 0; top < y.size[2]; top += height) {
        band.template read_inputs<Format>(plane / filters_per_channel(job), top);
        band.template for_each_output_row<Format>(
            plane, [](Line<Format> line, Real* row) OPBOOK_FLAT { line.read(row); });
        band.expect_outputs(plane, 1);
        band.correlate(totals.data());
        for (size_t at = 0; at < totals.size(); ++at) {
          sums[at < band.taps.size() ? band.taps[at].number : taps] += sum_of_lanes(totals[at]);
          totals[at] = VectorFor<Format>{};
        }
      }
    }
  });
}

}  // namespace opbook::depthwise::by_rows
