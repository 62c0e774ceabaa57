// The CPU's kernels for the commonest case: a 3×3 window that keeps the image's size. With so few
// taps, copying a band to padded memory would cost as much as the convolution. So these read the
// image where it lies. A vector takes neighbouring cells of a row, and goes down a band.
#pragma once

#include "job.h"
#include "tile.h"

namespace opbook::depthwise::three_by_three {

constexpr int64_t kBandCells = 4096;

template <class Format, class AnyJob>
bool suits(const AnyJob& job) {
  auto is_usual = [](const Axis<int64_t>& axis) {
    return axis.kernel == 3 && axis.stride == 1 && axis.padding == 1 && axis.dilation == 1;
  };
  return is_usual(job.window.rows) && is_usual(job.window.columns) &&
         job.x.size[1] == job.y.size[1] && job.x.stride[3] == 1 && job.y.stride[3] == 1 &&
         job.x.size[3] > kLanes<VectorFor<Format>>;
}

// Both take a zero from the second vector.
constexpr int from_the_left(int lane, int lanes) { return lane == 0 ? lanes : lane - 1; }
constexpr int from_the_right(int lane, int) { return lane + 1; }

// What a vector of outputs reads in one row of the input.
template <class V>
struct Inputs {
  V left = {}, centre = {}, right = {};
};

// Calls body(read, top, bottom, column, lanes that were done before) for each vector of each band.
// read(row) gives the inputs, which are zeros outside the plane.
template <class Format, class Body>
OPBOOK_INLINE void for_each_column(const Tensor& from, const Tensor& to, int64_t plane,
                                   const Body& body) {
  using V = VectorFor<Format>;
  const int64_t height = from.size[2], width = from.size[3], pitch = from.stride[2];
  const int64_t rows = std::max<int64_t>(kBandCells / width, 8),
                vectors = ceil_div(width, kLanes<V>);
  const auto* const start = from.elements<Format>() + from.plane_offset(plane);
  for (int64_t top = 0; top < height; top += rows) {
    const int64_t bottom = min(top + rows, height);
    Lookahead next_inputs, next_outputs;
    next_inputs.aim(from, from.plane_offset(plane) + bottom * pitch, 1, 1);
    next_outputs.aim(to, to.plane_offset(plane) + bottom * to.stride[2], 1, 1);
    auto column = [&]<bool is_first, bool is_last>(int64_t j, int repeated) OPBOOK_FLAT {
      auto read = [&](int64_t i) OPBOOK_FLAT -> Inputs<V> {
        if (uint64_t(i) >= uint64_t(height)) return {};
        if (uint64_t(i) % (kCacheLine / sizeof(typename Format::Bits) / kLanes<V>) == 0) {
          next_inputs.fetch_a_line(), next_outputs.fetch_a_line();
        }
        const auto* const at = start + i * pitch + j;
        const V centre = load<Format, V>(at);
        return {is_first ? rearrange<from_the_left>(centre) : load<Format, V>(at - 1), centre,
                is_last ? rearrange<from_the_right>(centre) : load<Format, V>(at + 1)};
      };
      body(read, top, bottom, j, repeated);
    };
    column.template operator()<true, false>(0, 0);
    for (int64_t at = 1; at < vectors - 1; ++at)
      column.template operator()<false, false>(at * kLanes<V>, 0);
    column.template operator()<false, true>(width - kLanes<V>,
                                            vectors * kLanes<V> - width);  // overlaps, to fit
  }
}

// x's gradient is the convolution of y's, with the filter turned by half a circle.
template <class Format>
void apply(const Job& job, bool is_backward) {
  using V = VectorFor<Format>;
  const Tensor &from = is_backward ? job.y : job.x, &to = is_backward ? job.x : job.y;
  const int64_t grain = grain_for(to.size[2] * to.size[3]);
  parallel_for(to.size[0] * to.size[1], grain, [&](int64_t begin, int64_t end) {
    for (int64_t plane = begin; plane < end; ++plane) {
      const int64_t c = plane % to.size[1], pitch = to.stride[2];
      V taps[9];
      unrolled<9>([&](int tap) OPBOOK_FLAT {
        taps[tap] = splat<V>(job.tap<Format>(c, is_backward ? 8 - tap : tap));
      });
      const V bias = splat<V>(job.bias_of<Format>(c));
      auto plus_row = [&](V sum, int a, Inputs<V> in) OPBOOK_FLAT {
        return sum + taps[3 * a] * in.left + taps[3 * a + 1] * in.centre +
               taps[3 * a + 2] * in.right;
      };
      auto* const out = to.elements<Format>() + to.plane_offset(plane);
      for_each_column<Format>(
          from, to, plane, [&](auto read, int64_t top, int64_t bottom, int64_t j, int) OPBOOK_FLAT {
            // Each row of inputs finishes one output, adds to the next, and starts a third.
            const Inputs<V> first = read(top);
            V own = plus_row(plus_row(bias, 0, read(top - 1)), 1, first),
              next = plus_row(bias, 0, first);
            for (int64_t i = top; i < bottom; ++i) {
              const Inputs<V> below = read(i + 1);
              store<Format>(out + i * pitch + j, plus_row(own, 2, below));
              own = plus_row(next, 1, below), next = plus_row(bias, 0, below);
            }
          });
    }
  });
}

template <class Format>
void sum_each_sample(const SumsJob& job) {
  using V = VectorFor<Format>;
  const Tensor& y = job.y;
  const int64_t grain = grain_for(y.size[2] * y.size[3]);
  parallel_for(y.size[0] * y.size[1], grain, [&](int64_t begin, int64_t end) {
    for (int64_t plane = begin; plane < end; ++plane) {
      const auto* const upstream = y.elements<Format>() + y.plane_offset(plane);
      const int64_t pitch = y.stride[2];
      Vector<double, kLanes<V>> totals[10] = {};
      for_each_column<Format>(
          job.x, y, plane,
          [&](auto read, int64_t top, int64_t bottom, int64_t j, int repeated) OPBOOK_FLAT {
            // Here too a row of inputs meets three rows of outputs.
            V sums[10] = {}, above = {}, own = {};
            for (int64_t i = top - 1; i <= bottom; ++i) {
              const V below =
                  i + 1 < bottom ? load<Format, V>(upstream + (i + 1) * pitch + j) : V{};
              const Inputs<V> in = read(i);
              const V gradients[] = {below, own, above};
              unrolled<3>([&](int a) OPBOOK_FLAT {
                if (uint64_t(i + 1 - a - top) >= uint64_t(bottom - top)) return;
                sums[3 * a] += gradients[a] * in.left;
                sums[3 * a + 1] += gradients[a] * in.centre;
                sums[3 * a + 2] += gradients[a] * in.right;
              });
              sums[9] += below, above = own, own = below;
            }
            const auto is_new = lane_numbers<V>() >= splat<V>(repeated);
            unrolled<10>([&](int at) OPBOOK_FLAT {
              totals[at] += convert<double>(is_new ? sums[at] : V{});
            });
          });
      auto* partial = static_cast<RealOf<Format>*>(job.partials.data) +
                      job.partial_offset(plane / y.size[1], plane % y.size[1]);
      for (int at = 0; at < 10; ++at) partial[at] = sum_of_lanes(totals[at]);
    }
  });
}

}  // namespace opbook::depthwise::three_by_three
