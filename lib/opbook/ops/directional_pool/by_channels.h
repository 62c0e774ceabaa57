// The CPU's sweep for channels-last memory. A lane takes a plane here too, but a pixel's vectors
// lie together. So the sweep does them all before it moves on, and goes straight through memory.
#pragma once

#include <algorithm>
#include <memory>

#include "patch.h"

namespace opbook::pooling {

// With fewer vectors to a pixel, each step would wait for the one before it.
template <class V, class Job>
bool suits_channels(const Job& job) {
  for (int field = 0; field < job.kCount; ++field) {
    if (job[field].data && job[field].stride[1] > 1) return false;
  }
  return job.size[1] >= 3 * kLanes<V>;
}

// One thread's work space, for some vectors of one sample's channels.
template <template <class> class Rule, class V>
class ChannelSweeper {
  using State = typename Rule<V>::State;

 public:
  static constexpr int64_t kMaxVectors = 64;

  ChannelSweeper(const Job<Rule>& job, int64_t max_vectors)
      : job_(job), above_(new State[(job.columns + 1) * max_vectors]) {}

  void sweep(int64_t sample, int64_t first_vector, int64_t vectors) {
    const Direction direction = job_.direction;
    const int64_t columns = job_.columns;
    const int64_t pixels = ceil_div(columns, ceil_div(columns, kPatchCells / vectors));
    const int64_t to_next_row = direction.flip_rows == direction.flip_columns ? columns : -columns;
    std::fill_n(above_.get(), (columns + 1) * vectors, State{});
    for (int64_t row = 0; row < job_.rows; ++row) {
      const int64_t i = direction.flip_rows ? job_.rows - 1 - row : row;
      move_to({sample, first_vector * kLanes<V>, i, 0}, vectors);
      std::fill_n(diagonal_, vectors, State{});
      for (int64_t column = 0; column < columns; column += pixels) {
        const Patch patch{column, 0, min(pixels, columns - column), vectors, false};
        Patch next = patch;
        next.row = column + pixels < columns ? column + pixels : to_next_row;
        cells_.read(patch, next);
        sweep_patch(patch.rows, vectors, &above_[column * vectors]);
        cells_.write(patch);
      }
    }
  }

 private:
  // Views one row of the image as a table, with a row for each pixel in the order of the sweep, and
  // a column for each vector.
  void move_to(Position row, int64_t vectors) {
    for (int field = 0; field < job_.kCount; ++field) {
      Tensor& view = views_[field] = job_[field];
      for (int axis = 0; axis < 3; ++axis) view = view.slice(axis, row.index[axis]);
      view.size[2] = job_.columns, view.stride[2] = view.stride[3];
      view.size[3] = vectors, view.stride[3] = kLanes<V> * view.stride[1];
      if (job_.direction.flip_columns) view.flip(2), view.flip(3);
      cells_.lanes[field].take_planes(view, 0, min(kLanes<V>, job_.size[1] - row.index[1]));
    }
  }

  // `left` has the states of the pixel before the patch. Those of the row above follow it.
  void sweep_patch(int64_t pixels, int64_t vectors, State* left) {
    const Direction direction = job_.direction;
    for (int64_t cell = 0; cell < pixels * vectors;) {
      for (int64_t at = 0; at < vectors; ++at, ++cell) {
        const State up = left[cell + vectors];
        left[cell + vectors] = cells_.step(direction, cell, cell, left[cell], up, diagonal_[at]);
        diagonal_[at] = up;
      }
    }
  }

  const Job<Rule>& job_;
  Tensor views_[Job<Rule>::kCount];
  std::unique_ptr<State[]> above_;  // for each pixel of a row, and first for one outside the plane
  State diagonal_[kMaxVectors];
  PatchInLanes<Rule, V> cells_;
};

// The items are every sample's vectors. A last one with spare lanes is swept alone.
template <template <class> class Rule, class V>
void sweep_channels(const Job<Rule>& job, int64_t begin, int64_t end) {
  const int64_t vectors = ceil_div(job.size[1], kLanes<V>), full = job.size[1] / kLanes<V>;
  const int64_t max_vectors = min(full, ChannelSweeper<Rule, V>::kMaxVectors);
  const auto sweeper = std::make_unique<ChannelSweeper<Rule, V>>(job, max_vectors);
  for (int64_t item = begin, count; item < end; item += count) {
    count = std::clamp<int64_t>(full - item % vectors, 1, min(max_vectors, end - item));
    sweeper->sweep(item / vectors, item % vectors, count);
  }
}

}  // namespace opbook::pooling
