// The CPU's usual sweep. Within a plane each cell waits for the one before it, but planes never
// wait for each other. So a SIMD lane takes a plane.
#pragma once

#include <memory>

#include "patch.h"

namespace opbook::pooling {

constexpr int kBand = 2;  // rows that are swept together
constexpr int64_t kWidestPatch = kPatchCells / kBand;

// Cuts a plane into patches, in the order of the sweep: whole bands, or pieces of one long band.
struct Patches {
  int64_t rows, columns;
  Direction direction;
  int64_t across = ceil_div(columns, kWidestPatch);
  int64_t width = ceil_div(columns, across);
  int64_t height = 2 * width < kWidestPatch ? kWidestPatch / (kBand * width) * kBand : kBand;
  int64_t count = ceil_div(rows, height) * across;

  int64_t columns_before(int64_t index) const { return index % across * width; }

  Patch operator[](int64_t index) const {
    const int64_t row = index / across * height, column = columns_before(index);
    Patch patch{row, column, least(height, rows - row), least(width, columns - column),
                direction.flip_rows};
    if (direction.flip_rows) patch.row = rows - row - patch.rows;
    if (direction.flip_columns) patch.column = columns - column - patch.columns;
    return patch;
  }
};

// One thread's work space.
template <template <class> class Rule, class V>
class PlaneSweeper {
  using State = typename Rule<V>::State;

 public:
  explicit PlaneSweeper(const Job<Rule>& job) : job_(job), above_(new State[job.columns]) {}

  void sweep(int64_t group) {
    const int64_t first = group * kLanes<V>;
    for (int field = 0; field < job_.kCount; ++field) {
      cells_.lanes[field].take_planes(job_[field], first, least(kLanes<V>, job_.planes - first));
    }
    for (int64_t column = 0; column < job_.columns; ++column) above_[column] = State{};

    const Patches patches{job_.rows, job_.columns, job_.direction};
    for (int64_t index = 0; index < patches.count; ++index) {
      const Patch patch = patches[index];
      cells_.read(patch, patches[least(index + 1, patches.count - 1)]);
      const int64_t swept = patches.columns_before(index);
      int64_t row = 0;
      for (; row + kBand <= patch.rows; row += kBand) sweep_band<kBand>(patch, row, swept);
      if (row < patch.rows) sweep_band<1>(patch, row, swept);
      cells_.write(patch);
    }
  }

 private:
  // Along one row the processor would wait for each result before it began the next. Down a band of
  // rows, column by column, it has a second cell to work on. `swept` columns were done earlier.
  template <int Rows>
  void sweep_band(Patch patch, int64_t row, int64_t swept) {
    const Direction direction = job_.direction;
    const int64_t right = direction.flip_columns ? -1 : 1;
    const int64_t down = direction.flip_rows ? -patch.columns : patch.columns;
    int64_t top = (direction.flip_rows ? patch.rows - 1 - row : row) * patch.columns +
                  (direction.flip_columns ? patch.columns - 1 : 0);
    int64_t cells_done = row * patch.columns;
    State* const above = above_.get() + swept;

    State left[Rows + 1];  // the last column swept, from the row above the band downwards
    unrolled<Rows + 1>([&](int r) OPBOOK_FLAT { left[r] = swept ? edge_[r] : State{}; });
    for (int64_t column = 0; column < patch.columns; ++column, top += right) {
      State up = above[column];
      unrolled<Rows>([&](int r) OPBOOK_FLAT {
        const State diagonal = left[r];
        left[r] = up;
        up = cells_.step(direction, top + r * down, cells_done++, left[r + 1], up, diagonal);
      });
      above[column] = left[Rows] = up;
    }
    unrolled<Rows + 1>([&](int r) OPBOOK_FLAT { edge_[r] = left[r]; });
  }

  const Job<Rule>& job_;
  std::unique_ptr<State[]> above_;  // the state of the last cell swept in each column
  State edge_[kBand + 1];           // what a piece of a long band leaves for the next piece
  PatchInLanes<Rule, V> cells_;
};

}  // namespace opbook::pooling
