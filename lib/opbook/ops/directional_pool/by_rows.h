// The CPU's sweep for a few large planes. A lane takes a row of a strip, and runs one column behind
// the lane above it. A vector is then a diagonal, whose cells never wait for each other:
//
//     lane 0    0 1 2 3      the step at which
//     lane 1    1 2 3 4      each cell is done
//     lane 2    2 3 4 5
#pragma once

#include "sweep.h"

namespace opbook::pooling {

// Moves each lane one on, and takes the first from the last lane of the other vector.
constexpr int lane_above(int lane, int lanes) { return lanes + lane - 1; }

template <class Rule, class V>
class RowSweep : public Sweep<V> {
  using State = typename Rule::State;
  using Sweep<V>::job_, Sweep<V>::down_, Sweep<V>::right_, Sweep<V>::patches_, Sweep<V>::checksum_;
  static constexpr int kLead = kLanes<V> - 1;  // of the first lane over the last

 public:
  // A group is a strip, and its patches are of steps: the columns of the first lane.
  RowSweep(const Job& job, Groups groups)
      : Sweep<V>(job, groups, cut(job.direction, 1, job.columns + kLead, false),
                 {0, 0, job.direction.flip_rows ? -kLanes<V> : kLanes<V>, 0}) {
    for (Span& patch : patches_) patch.column -= right_ < 0 ? kLead : 0;
  }

 private:
  void place(Lanes<V>& lanes, int64_t group) const override {
    const int64_t done = group % strips_ * kLanes<V>, top = down_ > 0 ? done : job_.rows - 1 - done;
    lanes.take_rows(group / strips_, top, job_.rows - done, down_, -right_);
  }

  void begin_patch(int64_t group, const Span& patch, V* cells) override {
    cell_ = cells + (right_ < 0 ? patch.count - 1 : 0);
    if (&patch != &patches_.front()) return;
    if (group % strips_ == 0) std::ranges::fill(above_, State{});
    left_ = up_ = State{}, step_ = 0;
  }

  void advance(int64_t steps) override {
    State left = left_, up = up_;  // so that they stay in registers
    V checksum = checksum_;
    for (; steps > 0; --steps, ++step_, cell_ += right_) {
      const State diagonal = up;
      up = combine<V>(above_[step_ + kLead], left, [](V last_strip, V own) OPBOOK_FLAT {
        return rearrange<lane_above>(last_strip, own);
      });
      left = this->template step<Rule>(job_.direction, cell_, left, up, diagonal, checksum);
      if (step_ < kLead) left = choose<V>(lane_numbers<V>() <= splat<V>(step_), left, State{});
      above_[step_] = left;
    }
    left_ = left, up_ = up, checksum_ = checksum;
  }

  const int64_t strips_ = ceil_div(job_.rows, kLanes<V>);
  // By step. The last lane has the last row of the strip above.
  std::vector<State> above_ = std::vector<State>(job_.columns + 2 * kLead);
  State left_, up_;
  V* cell_ = nullptr;
  int64_t step_ = 0;
};

}  // namespace opbook::pooling
