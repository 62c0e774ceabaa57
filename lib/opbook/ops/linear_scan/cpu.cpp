// The scan on the CPU. A thread takes whole rows, and a vector takes neighbouring steps.
//
// Several steps make one: h -> gate * h + sum. Doubling the distance each round, every lane of a
// vector gets the pair for all the steps up to its own. Only the last line waits for the vector
// before, so the row streams through at the speed of memory.
#include <opbook/cpu.h>

#include "job.h"

namespace opbook::scan {

template <int distance>
constexpr int behind(int lane, int lanes) {
  return lane < distance ? lanes + lane : lane - distance;
}
constexpr int last_lane(int, int lanes) { return lanes - 1; }

template <int distance = 1, class V>
OPBOOK_INLINE void join_steps(V& gate, V& sum) {
  if constexpr (distance < kLanes<V>) {
    sum += gate * rearrange<behind<distance>>(sum, V{});
    gate *= rearrange<behind<distance>>(gate, splat<V>(1));
    join_steps<2 * distance>(gate, sum);
  }
}

template <class Format, bool is_backward>
void scan_row(const Job& job, int64_t row) {
  using V = VectorFor<Format>;
  auto line = [&](const Tensor& tensor) { return Line<Format>(tensor, job.offset(tensor, row)); };
  const Line<Format> f = line(job.f), inputs = line(job.inputs), sums = line(job.sums);
  const Line<Format> h = line(job.h), grad_f = line(job.grad_f);
  const RealOf<Format> h0 = job.h0.data ? get<Format>(job.h0, job.offset(job.h0, row)) : 0;

  V state = splat<V>(is_backward ? 0 : h0);
  for (int64_t t = 0, length = job.length(); t < length; t += kLanes<V>) {
    V gate = f.get(t - is_backward), sum = inputs.get(t);
    join_steps(gate, sum);
    sum += gate * state;
    state = rearrange<last_lane>(sum);
    sums.put(t, sum);
    if (is_backward) grad_f.put(t, sum * h.get(t + 1, h0));
  }
}

template <class Format>
void scan(Job job, void* /* stream */) {
  if (job.f.elements() == 0) return;
  job.mirror_if_needed();
  parallel_for(job.rows(), grain_for(job.length()), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      job.is_backward ? scan_row<Format, true>(job, row) : scan_row<Format, false>(job, row);
    }
  });
}

OPBOOK_PASS(run, Job, scan)

}  // namespace opbook::scan
