// The CPU's usual sweep. Within a plane each cell waits for the one before it, but planes never
// wait for each other. So a SIMD lane takes a plane.
#pragma once

#include <memory>
#include <vector>

#include "patch.h"

namespace opbook::pooling {

constexpr int kBand = 4;  // rows that are swept together
constexpr int64_t kWidestPatch = kPatchCells / kBand;

// Cuts a plane into patches, in the order of the sweep: whole bands, or pieces of one long band.
struct Patches {
  int64_t rows, columns;
  Direction direction;
  int64_t across = ceil_div(columns, kWidestPatch);
  int64_t width = ceil_div(columns, across);
  int64_t height = across == 1 ? kWidestPatch / width * kBand : kBand;
  int64_t count = ceil_div(rows, height) * across;

  int64_t columns_before(int64_t index) const { return index % across * width; }

  Patch operator[](int64_t index) const {
    const int64_t row = index / across * height, column = columns_before(index);
    Patch patch{row, column, min(height, rows - row), min(width, columns - column),
                direction.flip_rows};
    if (direction.flip_rows) patch.row = rows - row - patch.rows;
    if (direction.flip_columns) patch.column = columns - column - patch.columns;
    return patch;
  }

  // What to fetch for this patch's sake. Where the rows of a band adjoin in memory, its pieces can
  // each take one stretch of it.
  Patch stretch_for(int64_t index) const {
    const Patch patch = (*this)[index];
    if (across == 1) return patch;
    return {patch.row, patch.rows * patch.column, 1, patch.cells(), patch.backwards};
  }
};

// One thread's work space.
template <template <class> class Rule, class V>
class PlaneSweeper {
  using State = typename Rule<V>::State;

 public:
  explicit PlaneSweeper(const Job<Rule>& job) : job_(job), above_(new State[job.columns]) {}

  void begin(int64_t group) {
    const int64_t first = group * kLanes<V>;
    for (int field = 0; field < job_.kCount; ++field) {
      cells_.lanes[field].take_planes(job_[field], first, min(kLanes<V>, job_.planes - first));
    }
    for (int64_t column = 0; column < job_.columns; ++column) above_[column] = State{};
  }

  // After its last patch, this sweeper will begin `groups_on` groups further on.
  void sweep_patch(const Patches& patches, int64_t index, int64_t groups_on) {
    const Patch patch = patches[index];
    const int64_t ahead = index + patches.across;  // in the next band, or the next group
    const bool is_last = ahead >= patches.count;
    cells_.read(patch, patches.stretch_for(ahead - is_last * patches.count),
                is_last * groups_on * kLanes<V>);
    const int64_t swept = patches.columns_before(index);
    for (int64_t row = 0; row < patch.rows; row += kBand) sweep_band(patch, row, swept);
    cells_.write(patch);
  }

 private:
  // Along one row the processor would wait for each result before it began the next. So each row of
  // a band runs a column behind the one above it, and their cells can overlap. `swept` columns of
  // the band were done earlier.
  void sweep_band(Patch patch, int64_t row, int64_t swept) {
    const Direction direction = job_.direction;
    const int64_t right = direction.flip_columns ? -1 : 1, rows = min(kBand, patch.rows - row);
    const int64_t down = direction.flip_rows ? -patch.columns : patch.columns;
    int64_t top = (direction.flip_rows ? patch.rows - 1 - row : row) * patch.columns +
                  (direction.flip_columns ? patch.columns - 1 : 0);
    int64_t cells_done = row * patch.columns;
    State* const above = above_.get() + swept;

    State left[kBand], diagonal[kBand];
    unrolled<kBand>([&](int r) OPBOOK_FLAT {
      if (swept) left[r] = edge_[r + 1], diagonal[r] = edge_[r];
    });
    auto take_step = [&](int64_t step, Direction way, bool is_inside) OPBOOK_FLAT {
      unrolled<kBand>([&](int index) OPBOOK_FLAT {
        const int r = kBand - 1 - index;  // from the bottom, before the row above moves on
        if (!is_inside && (r >= rows || uint64_t(step - r) >= uint64_t(patch.columns))) return;
        const State up = r ? left[r ? r - 1 : 0] : above[step];
        left[r] =
            cells_.step(way, top + r * (down - right), cells_done++, left[r], up, diagonal[r]);
        diagonal[r] = up;
        if (r == kBand - 1) above[step - r] = left[r];  // a shorter band is the last
      });
      top += right;
    };
    // A quadrant's cell waits longest, for its left neighbour. So that gets a loop without tests,
    // for the middle of a band, where every row has a cell.
    const bool is_quadrant = !direction.first_is_diagonal && !direction.second_is_diagonal;
    for (int64_t step = 0; step < patch.columns + rows - 1; ++step) {
      if (sizeof(State) == sizeof(V) && is_quadrant && step == kBand - 1 && rows == kBand) {
        for (; step < patch.columns; ++step) take_step(step, Direction{}, true);
      }
      take_step(step, direction, false);
    }
    edge_[0] = diagonal[0];
    unrolled<kBand>([&](int r) OPBOOK_FLAT { edge_[r + 1] = left[r]; });
  }

  const Job<Rule>& job_;
  std::unique_ptr<State[]> above_;  // the state of the last cell swept in each column
  State edge_[kBand + 1];           // what a piece of a long band leaves for the next piece
  PatchInLanes<Rule, V> cells_;
};

// Where x is channels-last but `by_channels.h` does not suit, neighbouring groups of planes share
// cache lines. They take each patch in turn, while it is in the cache.
template <template <class> class Rule, class V>
void sweep_groups(const Job<Rule>& job, int64_t begin, int64_t end) {
  const int64_t together = job[0].stride[1] == 1 ? 2 * Lanes<V>::kVectorsALine : 1;
  std::vector<std::unique_ptr<PlaneSweeper<Rule, V>>> sweepers(min(together, end - begin));
  for (auto& sweeper : sweepers) sweeper = std::make_unique<PlaneSweeper<Rule, V>>(job);
  const Patches patches{job.rows, job.columns, job.direction};
  for (int64_t first = begin; first < end; first += together) {
    const int64_t count = min(together, end - first);
    for (int64_t at = 0; at < count; ++at) sweepers[at]->begin(first + at);
    for (int64_t index = 0; index < patches.count; ++index) {
      for (int64_t at = 0; at < count; ++at) sweepers[at]->sweep_patch(patches, index, together);
    }
  }
}

}  // namespace opbook::pooling
