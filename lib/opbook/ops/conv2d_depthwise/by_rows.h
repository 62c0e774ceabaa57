// The CPU's kernels for any layout. A thread takes whole planes, and a vector takes neighbouring
// cells of a row. With the plane shifted, a row of the result is a weighted sum of rows.
#pragma once

#include <opbook/cpu.h>
#include <opbook/shifted.h>

#include "job.h"

namespace opbook::depthwise::by_rows {

template <class V>
struct Term {
  const V* row;
  Element<V> weight;
};

template <class V>
OPBOOK_INLINE void weighted_sum(const Term<V>* terms, const Term<V>* end, Element<V> start, V* sums,
                                int64_t vectors) {
  in_groups(vectors, [&](int64_t first, auto count) OPBOOK_FLAT {
    V group[count];
    unrolled<count>([&](int at) OPBOOK_FLAT { group[at] = splat<V>(start); });
    for (const Term<V>* term = terms; term < end; ++term) {
      unrolled<count>([&](int at)
                          OPBOOK_FLAT { group[at] += term->weight * term->row[first + at]; });
    }
    unrolled<count>([&](int at) OPBOOK_FLAT { sums[first + at] = group[at]; });
  });
}

// What one thread works with. The planes of y that belong to a plane of x are `filters` in a row.
template <class Format, class AnyJob>
struct Bench {
  using V = VectorFor<Format>;

  const AnyJob& job;
  const Axis &down = job.window.rows, &across = job.window.columns;
  const int64_t filters = filters_per_channel(job), taps = job.window.taps(), rows = job.y.size[2];
  ShiftedPlane<Format> shifted{job.x, across, job.y.size[3]};
  const int64_t vectors = shifted.vectors;
  std::vector<V> y_rows = std::vector<V>(filters * rows * vectors);
  std::vector<RealOf<Format>> weights = std::vector<RealOf<Format>>(filters * taps);
  std::vector<Term<V>> terms = std::vector<Term<V>>(filters * taps);

  int64_t first_filter(int64_t plane) const { return plane % job.x.size[1] * filters; }
  V* y_row(int64_t filter, int64_t i) { return y_rows.data() + (filter * rows + i) * vectors; }

  void read_weights(int64_t plane) {
    for (int64_t at = 0, first = first_filter(plane); at < filters * taps; ++at) {
      weights[at] = get<Format>(job.weight, job.weight_offset(first + at / taps, at % taps));
    }
  }

  void read_y(int64_t plane) {
    for (int64_t filter = 0; filter < filters; ++filter) {
      const int64_t top = job.y.plane_offset(plane * filters + filter);
      for (int64_t i = 0; i < rows; ++i)
        Line<Format>(job.y, top + i * job.y.stride[2]).read(y_row(filter, i));
    }
  }
};

template <class Format, class AnyJob, class Body>
void for_each_plane(const AnyJob& job, const Body& body) {
  const int64_t planes = job.x.size[0] * job.x.size[1];
  if (planes == 0) return;
  const int64_t work = job.y.elements() / planes * job.window.taps();
  parallel_for(planes, grain_for(work), [&](int64_t begin, int64_t end) {
    Bench<Format, AnyJob> bench{job};
    for (int64_t plane = begin; plane < end; ++plane) body(plane, bench);
  });
}

template <class Format>
void convolve(const Job& job) {
  for_each_plane<Format>(job, [&](int64_t plane, Bench<Format, Job>& b) {
    b.shifted.spread(plane);
    b.read_weights(plane);
    for (int64_t filter = 0; filter < b.filters; ++filter) {
      const int64_t bias_at = (b.first_filter(plane) + filter) * job.bias.stride[3];
      const auto bias = job.bias.data ? get<Format>(job.bias, bias_at) : 0;
      const int64_t top = job.y.plane_offset(plane * b.filters + filter);
      for (int64_t i = 0; i < b.rows; ++i) {
        auto* end = b.terms.data();
        for (int64_t a = 0; a < b.down.kernel; ++a) {
          const int64_t row = b.down.source(i, a, job.x.size[2]);
          const auto* weights = &b.weights[filter * b.taps + a * b.across.kernel];
          for (int64_t tap = 0; row >= 0 && tap < b.across.kernel; ++tap) {
            *end++ = {b.shifted.row(row, tap), weights[tap]};
          }
        }
        weighted_sum(b.terms.data(), end, bias, b.y_rows.data(), b.vectors);
        Line<Format>(job.y, top + i * job.y.stride[2]).write(b.y_rows.data());
      }
    }
  });
}

// Forward's steps in reverse: make the gradient of the shifted plane, and fold that.
template <class Format>
void pass_back(const Job& job) {
  for_each_plane<Format>(job, [&](int64_t plane, Bench<Format, Job>& b) {
    b.read_y(plane);
    b.read_weights(plane);
    for (int64_t row = 0; row < job.x.size[2]; ++row) {
      for (int64_t tap = 0; tap < b.across.kernel; ++tap) {
        auto* end = b.terms.data();
        for (int64_t a = 0; a < b.down.kernel; ++a) {
          const int64_t i = b.down.reader(row, a, b.rows);
          for (int64_t filter = 0; i >= 0 && filter < b.filters; ++filter) {
            *end++ = {b.y_row(filter, i), b.weights[filter * b.taps + a * b.across.kernel + tap]};
          }
        }
        weighted_sum(b.terms.data(), end, 0, b.shifted.row(row, tap), b.vectors);
      }
    }
    b.shifted.fold(plane);
  });
}

template <class Format>
void sum_each_sample(const SumsJob& job) {
  using V = VectorFor<Format>;
  for_each_plane<Format>(job, [&](int64_t plane, Bench<Format, SumsJob>& b) {
    b.shifted.spread(plane);
    b.read_y(plane);
    for (int64_t filter = 0; filter < b.filters; ++filter) {
      auto* sums = static_cast<RealOf<Format>*>(job.partials.data) +
                   job.partial_offset(plane / job.x.size[1], b.first_filter(plane) + filter);
      for (int64_t tap = 0; tap <= b.taps; ++tap) {
        const bool is_bias = tap == b.taps;
        const int64_t a = tap / b.across.kernel, column = tap % b.across.kernel;
        V total = {};
        for (int64_t i = 0; i < b.rows; ++i) {
          const int64_t row = is_bias ? 0 : b.down.source(i, a, job.x.size[2]);
          if (row < 0) continue;
          const V *gradients = b.y_row(filter, i), *inputs = b.shifted.row(row, column);
          V sum = {};  // one for each row: they do not wait for each other, and they lose less
          for (int64_t at = 0; at < b.vectors; ++at) {
            sum += is_bias ? gradients[at] : gradients[at] * inputs[at];
          }
          total += sum;
        }
        sums[tap] = sum_of_lanes(total);
      }
    }
  });
}

}  // namespace opbook::depthwise::by_rows
