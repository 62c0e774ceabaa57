// Sweeps a rule over planes on the CPU, in patches: move a patch into SIMD lanes, run the rule,
// and move it back. A lane is a plane, or a row where there are too few planes.
#include <opbook/threads.h>

#include "by_channels.h"
#include "by_planes.h"
#include "by_rows.h"

namespace opbook {
struct NoStream;
}

namespace opbook::pooling {

using Stream = NoStream*;

template <class Job>
void share_out(const Job& job, int64_t items, void (*sweep)(const Job&, int64_t, int64_t)) {
  constexpr int64_t kCellsWorthAThread = 16384;
  const int64_t grain =
      ceil_div(kCellsWorthAThread, ceil_div(job.planes * job.rows * job.columns, items));
  parallel_for(items, grain, [&](int64_t begin, int64_t end) { sweep(job, begin, end); });
}

template <template <class> class Rule, class Real>
void sweep_job(const Job<Rule>& job) {
  using V = Vector<Real, kVectorBytes / sizeof(Real)>;
  // Count the steps of the busiest thread. Both ways give the same bits. A step down a diagonal
  // takes twice as long, since it cannot overlap the next, and a strip's ragged ends are slow.
  const int64_t groups = ceil_div(job.planes, kLanes<V>), threads = thread_count();
  const double by_planes = 1.0 * ceil_div(groups, threads) * job.rows * job.columns;
  const double by_rows = 2.0 * ceil_div(job.planes, threads) * ceil_div(job.rows, kLanes<V>) *
                         (job.columns + 6 * kLanes<V>);
  if (by_rows < by_planes) return share_out(job, job.planes, sweep_planes<Rule, V>);
  if (!suits_channels<V>(job)) return share_out(job, groups, sweep_groups<Rule, V>);
  share_out(job, job.size[0] * ceil_div(job.size[1], kLanes<V>), sweep_channels<Rule, V>);
}

template <template <class> class Rule, class Real, class... Elements>
void sweep(Direction direction, const int64_t (&size)[4], View<double> /* seams */, Stream,
           View<Elements>... fields) {
  sweep_job<Rule, Real>({direction, {size[0], size[1], size[2], size[3]}, {fields...}});
}

}  // namespace opbook::pooling

#include "binding.h"
