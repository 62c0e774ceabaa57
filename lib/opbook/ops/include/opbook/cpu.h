// What an operator's `cpu.cpp` includes: rows, threads, and the last step of a sum.
#pragma once

#include "line.h"
#include "threads.h"

namespace opbook {

// How many items make it worth waking a thread, if each has this many elements.
inline int64_t grain_for(int64_t elements) { return ceil_div(32768, elements > 0 ? elements : 1); }

// A long sum is cut into pieces that do not depend on the number of threads. This adds the first
// `count` rows of `partials` in order, so that runs repeat bit for bit.
template <class Format>
void sum_partials(const Tensor& partials, int64_t count, const Tensor& sums) {
  using V = VectorFor<Format>;
  using Row = Line<PlainFormat<RealOf<Format>>>;
  const int64_t vectors = ceil_div(sums.size[3], kLanes<V>);
  parallel_for(vectors, grain_for(count * kLanes<V>), [&](int64_t begin, int64_t end) {
    std::vector<Vector<double, kLanes<V>>> totals(end - begin);
    for (int64_t piece = 0; piece < count; ++piece) {
      const Row row(partials, piece * partials.stride[2]);
      for (int64_t at = begin; at < end; ++at) {
        totals[at - begin] += convert<double>(row.get(at * kLanes<V>));
      }
    }
    for (int64_t at = begin; at < end; ++at) {
      Line<Format>(sums, 0).put(at * kLanes<V>, convert<RealOf<Format>>(totals[at - begin]));
    }
  });
}

}  // namespace opbook
