// Sweeps a rule over planes on the CPU. A SIMD lane is a plane, or a row where planes are too few.
#include <opbook/cpu.h>

#include "by_planes.h"
#include "by_rows.h"

namespace opbook {
struct NoStream;
}

namespace opbook::pooling {

using Stream = NoStream*;

template <class V>
using MakeSweep = Sweep<V>* (*)(const Job&, Groups);

// Returns whether it went well, which only a shortcut may not. The groups' `step` is the number of
// sweeps, which take turns.
template <class V>
bool sweep_groups(const Job& job, Groups groups, MakeSweep<V> make) {
  std::vector<std::unique_ptr<Sweep<V>>> sweeps;
  for (int64_t first = groups.begin; first < min(groups.begin + groups.step, groups.end); ++first) {
    sweeps.emplace_back(make(job, {first, groups.end, groups.step}));
  }
  while (!sweeps[0]->is_done()) {  // the first has the most to do
    for (const auto& sweep : sweeps) sweep->take_a_turn();
  }
  return std::ranges::none_of(sweeps, &Sweep<V>::has_failed);
}

template <class AnySweep, class V>
Sweep<V>* make(const Job& job, Groups groups) {
  return new AnySweep(job, groups);
}

// Shares out items that do not depend on each other. Each has this many groups.
template <template <class, class> class AnySweep, class Rule, class V>
void share_out(const Job& job, int64_t items, int64_t groups, int64_t sweeps) {
  const int64_t grain = grain_for(2 * job.planes * job.rows * job.columns / items);
  parallel_for(items, grain, [&](int64_t begin, int64_t end) {
    const Groups own{begin * groups, end * groups, sweeps};
    if constexpr (requires { sizeof(Shortcut<Rule>); }) {
      if (sweep_groups<V>(job, own, make<AnySweep<Shortcut<Rule>, V>, V>)) return;
    }
    sweep_groups<V>(job, own, make<AnySweep<Rule, V>, V>);
  });
}

template <template <class> class Rule, class Real, class... Elements>
void sweep(Direction direction, const int64_t (&size)[4], View<double> /* seams */, Stream,
           View<Elements>... fields) {
  using V = VectorFor<PlainFormat<Real>>;
  const Tensor tensors[] = {fields...};
  const Job job{direction, size[0] * size[1], size[2],
                size[3],   tensors,           sizeof(typename Rule<V>::In) / sizeof(V)};
  // Count the steps of the busiest thread. Both ways give the same bits. A step down a diagonal
  // takes longer, and a strip's ragged ends are slow.
  const int64_t groups = ceil_div(job.planes, kLanes<V>), strips = ceil_div(job.rows, kLanes<V>);
  const double by_planes = 1.0 * ceil_div(groups, thread_count()) * job.rows * job.columns;
  const double by_rows =
      1.1 * ceil_div(job.planes, thread_count()) * strips * (job.columns + 8 * kLanes<V>);
  if (by_rows < by_planes) return share_out<RowSweep, Rule<V>, V>(job, job.planes, strips, 1);
  // In channels-last memory, neighbouring groups share cache lines.
  const bool is_channels_last = tensors[0].stride[1] == 1;
  const int64_t sharing =
      min(size[1] / kLanes<V>, kCacheLine / kLanes<V> / size_of(tensors[0].dtype));
  share_out<PlaneSweep, Rule<V>, V>(job, groups, 1, is_channels_last && sharing ? sharing : 1);
}

}  // namespace opbook::pooling

#include "binding.h"
