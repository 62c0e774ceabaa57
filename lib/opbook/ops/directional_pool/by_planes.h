// The CPU's usual sweep. Within a plane each cell waits for the one before it, but planes never
// wait for each other. So a SIMD lane takes a plane.
#pragma once

#include "sweep.h"

namespace opbook::pooling {

template <class Rule, class V>
class PlaneSweep : public Sweep<V> {
  using State = typename Rule::State;
  using Sweep<V>::job_, Sweep<V>::down_, Sweep<V>::right_, Sweep<V>::patches_, Sweep<V>::checksum_;

 public:
  PlaneSweep(const Job& job, Groups groups)
      : Sweep<V>(job, groups,
                 cut(job.direction, job.rows, job.columns,
                     std::ranges::all_of(job.tensors, rows_adjoin)),
                 {0, kLanes<V>, 0, 0}) {}

 private:
  void place(Lanes<V>& lanes, int64_t group) const override {
    lanes.take_planes(group * kLanes<V>, job_.planes - group * kLanes<V>);
  }

  void begin_patch(int64_t, const Span& patch, V* cells) override {
    if (&patch == &patches_.front()) std::ranges::fill(row_, State{});
    const int64_t width = min(patch.count, job_.columns);
    cell_ = cells + (down_ < 0 ? patch.count - width : 0) + (right_ < 0 ? width - 1 : 0);
  }

  void advance(int64_t steps) override {  // each pattern has a loop of its own, without tests
    if (job_.direction.first_is_diagonal) return advance(steps, {.first_is_diagonal = true});
    if (job_.direction.second_is_diagonal) return advance(steps, {.second_is_diagonal = true});
    advance(steps, {});
  }

  OPBOOK_INLINE void advance(int64_t steps, Direction pattern) {
    State left = left_, diagonal = diagonal_, *above = above_;  // so that they stay in registers
    V *cell = cell_, checksum = checksum_;
    for (; steps > 0; --steps) {
      const State up = *above;
      *above++ = left = this->template step<Rule>(pattern, cell, left, up, diagonal, checksum);
      diagonal = up, cell += right_;
      if (above == row_.data() + row_.size()) [[unlikely]] {
        left = diagonal = State{}, above = row_.data(), cell += (down_ - right_) * job_.columns;
      }
    }
    left_ = left, diagonal_ = diagonal, above_ = above, cell_ = cell, checksum_ = checksum;
  }

  std::vector<State> row_ = std::vector<State>(job_.columns);  // the last state in each column
  State left_, diagonal_, *above_ = row_.data();
  V* cell_ = nullptr;
};

}  // namespace opbook::pooling
