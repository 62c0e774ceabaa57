// The scan on the CPU. A thread takes whole rows, and a vector takes neighbouring steps.
//
// Several steps make one: h -> gate * h + sum. Joining blocks of 1, 2, 4... lanes, every lane of
// a vector gets the pair for all the steps up to its own. Only the last line waits for the vector
// before, so the row streams through at the speed of memory.
#include <opbook/cpu.h>

#include "job.h"

namespace opbook::scan {

// In blocks of 2 * size lanes, the second half gets the last lane of the first. The first half gets
// its own lane of the other vector.
template <int size>
constexpr int end_of_first_half(int lane, int lanes) {
  return lane & size ? (lane & -size) - 1 : lanes + lane;
}
constexpr int last_lane(int, int lanes) { return lanes - 1; }

template <int size = 1, class V>
OPBOOK_INLINE void join_steps(V& gate, V& sum) {
  if constexpr (size < kLanes<V>) {
    sum += gate * rearrange<end_of_first_half<size>>(sum, V{});
    gate *= rearrange<end_of_first_half<size>>(gate, splat<V>(1));
    join_steps<2 * size>(gate, sum);
  }
}

template <class Format, bool is_backward>
void scan_row(const Job& job, int64_t row) {
  using V = VectorFor<Format>;
  auto line = [&](const Tensor& tensor) { return Line<Format>(tensor, job.offset(tensor, row)); };
  const Line<Format> f = line(job.f), inputs = line(job.inputs), sums = line(job.sums);
  const Line<Format> h = line(job.h), grad_f = line(job.grad_f);
  const RealOf<Format> h0 = job.h0.data ? get<Format>(job.h0, job.offset(job.h0, row)) : 0;

  const bool is_even = f.step() == sums.step() && inputs.step() == sums.step() &&
                       (!is_backward || h.step() == sums.step());
  V state = splat<V>(is_backward ? 0 : h0);
  along_row<V, is_backward>(
      job.length(), is_even * sums.step(), [&]<int known>(int64_t t) OPBOOK_FLAT {
        V gate = f.template get<known>(t - is_backward), sum = inputs.template get<known>(t);
        join_steps(gate, sum);
        sum += gate * state;
        state = rearrange<last_lane>(sum);
        sums.template put<known>(t, sum);
        if (is_backward) grad_f.template put<known>(t, sum * h.template get<known>(t + 1, h0));
      });
}

template <class Format>
void scan(Job job, void* /* stream */) {
  if (job.f.elements() == 0) return;
  job.mirror_if_needed();
  parallel_for(job.rows(), grain_for(job.length()), [&](int64_t begin, int64_t end) {
    for (int64_t done = 0; done < end - begin; ++done) {
      // Rows come in the direction of their steps, so the hardware sees one stream to fetch.
      const int64_t row = job.starts_at_the_end ? end - 1 - done : begin + done;
      job.is_backward ? scan_row<Format, true>(job, row) : scan_row<Format, false>(job, row);
    }
  });
}

OPBOOK_PASS(run, Job, scan)

}  // namespace opbook::scan
