// The CPU's sweep for a few large planes. A lane takes a row of a strip, and runs one column behind
// the lane above it. A vector is then a diagonal, whose cells never wait for each other:
//
//     lane 0    0 1 2 3      the step at which
//     lane 1    1 2 3 4      each cell is done
//     lane 2    2 3 4 5
#pragma once

#include <memory>

#include "patch.h"

namespace opbook::pooling {

// Moves each lane one on, and takes the first from the last lane of the other vector.
constexpr int lane_above(int lane, int lanes) { return lanes + lane - 1; }

// One thread's work space.
template <template <class> class Rule, class V>
class RowSweeper {
  using State = typename Rule<V>::State;
  using Cells = PatchInLanes<Rule, V>;
  static constexpr int kLead = kLanes<V> - 1;  // of the first lane over the last

 public:
  explicit RowSweeper(const Job<Rule>& job)
      : job_(job), above_(new State[job.columns + 2 * kLead]) {}

  void sweep(int64_t plane) {
    const Direction direction = job_.direction;
    for (int64_t column = 0; column < job_.columns + 2 * kLead; ++column) above_[column] = State{};
    for (int64_t row = 0; row < job_.rows; row += kLanes<V>) {
      const int64_t top = direction.flip_rows ? job_.rows - 1 - row : row;
      for (int field = 0; field < job_.kCount; ++field) {
        cells_.lanes[field].take_rows(job_[field], plane, top, min(kLanes<V>, job_.rows - row),
                                      direction.flip_rows ? -1 : 1,
                                      direction.flip_columns ? 1 : -1);
      }
      sweep_strip();
    }
  }

 private:
  // At both ends of a strip some lanes are outside the plane. Those steps get patches of their own.
  Patch patch_from(int64_t step) const {
    const int64_t columns = job_.columns;
    const int64_t end = step < kLead ? kLead : step < columns ? columns : columns + kLead;
    const int64_t count = ceil_div(end - step, ceil_div(end - step, kPatchCells / 2));
    const bool backwards = job_.direction.flip_columns;
    return {0, backwards ? columns - step - count : step, 1, count, backwards};
  }

  void sweep_strip() {
    const Direction direction = job_.direction;
    const int64_t steps = job_.columns + kLead;
    State* const above = above_.get();
    State left, up;
    for (int64_t step = 0; step < steps;) {
      const Patch patch = patch_from(step);
      cells_.read(patch, step + patch.columns < steps ? patch_from(step + patch.columns) : patch);
      for (int64_t done = 0; done < patch.columns; ++done, ++step) {
        const State diagonal = up;
        up = Cells::combine(above[step + kLead], left, [](V last_strip, V own) OPBOOK_FLAT {
          return rearrange<lane_above>(last_strip, own);
        });
        const int64_t cell = patch.backwards ? patch.columns - 1 - done : done;
        left = cells_.step(direction, cell, done, left, up, diagonal);
        if (step < kLead) left = Cells::choose(lane_numbers<V>() <= splat<V>(step), left, State{});
        above[step] = left;
      }
      cells_.write(patch);
    }
  }

  const Job<Rule>& job_;
  std::unique_ptr<State[]> above_;  // by step. The last lane has the last row of the strip above
  Cells cells_;
};

template <template <class> class Rule, class V>
void sweep_planes(const Job<Rule>& job, int64_t begin, int64_t end) {
  const auto sweeper = std::make_unique<RowSweeper<Rule, V>>(job);
  for (int64_t plane = begin; plane < end; ++plane) sweeper->sweep(plane);
}

}  // namespace opbook::pooling
