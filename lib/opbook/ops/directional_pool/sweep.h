// The CPU's pipeline. Planes are cut into patches, and a patch is read into SIMD lanes, swept, and
// written back. Each cell of a sweep waits for the one before it, and each move waits for memory.
// So they take turns in short bursts, which the processor overlaps: while one patch is swept, the
// last is written and the next is read.
#pragma once

#include <memory>
#include <span>

#include <opbook/lanes.h>

#include "shortcuts.h"

namespace opbook::pooling {

struct Job {
  Direction direction;
  int64_t planes, rows, columns;
  std::span<const Tensor> tensors;  // one for each member of the rule's `In`, and then of its `Out`
  int inputs;
};

// Two patches fit the first-level cache.
constexpr int64_t kPatchCells = 8192 / kVectorBytes;

// Cuts a plane into patches, in the order of the sweep: a few whole rows, or pieces of one.
inline std::vector<Span> cut(Direction direction, int64_t rows, int64_t columns, bool joins_rows) {
  auto bursts_a_row = [&](int64_t count) {
    return 1.0 * ceil_div(count * columns, kBurst) / count;
  };
  int64_t height = 1;  // small patches are the quicker, unless much of their last burst overlaps
  for (int64_t taller = 2; joins_rows && taller * columns <= kPatchCells; ++taller) {
    const bool saves = 1.05 * bursts_a_row(taller) < bursts_a_row(height);
    if (saves || height * columns < 3 * kPatchCells / 8) height = taller;
  }
  std::vector<Span> patches;
  for (int64_t row = 0; row < rows; row += height) {
    for (int64_t column = 0, width; column < columns; column += width) {
      const int64_t rest = columns - column, tall = min(height, rows - row);
      width = rest <= kPatchCells ? rest : min(kPatchCells, rest - kBurst) / kBurst * kBurst;
      patches.push_back({direction.flip_rows ? rows - row - tall : row,
                         direction.flip_columns ? rest - width : column, tall * width});
    }
  }
  return patches;
}

// A member at a time, because gcc takes `?:` on whole structs through memory.
template <class V, class State, class Body>
OPBOOK_INLINE State combine(State a, State b, const Body& body) {
  unrolled<sizeof(State) / sizeof(V)>([&](int index) OPBOOK_FLAT {
    member<V>(b, index) = body(member<V>(a, index), member<V>(b, index));
  });
  return b;
}

template <class V, class Condition, class State>
OPBOOK_INLINE State choose(Condition condition, State a, State b) {
  return combine<V>(a, b, [&](V yes, V no) OPBOOK_FLAT { return condition ? yes : no; });
}

// A group is what the lanes hold at a time. `by_planes.h` and `by_rows.h` say what that is.
struct Groups {
  int64_t begin, end, step;
};

template <class V>
class Sweep {
 public:
  virtual ~Sweep() = default;

  bool is_done() const {
    return !written_.span->count && !swept_.span->count && !read_.span->count;
  }
  bool has_failed() const { return std::isnan(sum_of_lanes(checksum_)); }

  void take_a_turn() {
    const Patch next = after(read_);
    const uint32_t bursts = writes_ * ceil_div(written_.span->count, kBurst) +
                            reads_ * ceil_div(read_.span->count, kBurst);
    steps_left_ = swept_.span->count;
    steps_a_burst_ = uint32_t(steps_left_ + bursts - 1) / std::max(bursts, 1u);
    if (steps_left_) begin_patch(swept_.group, *swept_.span, at_rest_.get());
    for (int at = 0; at < outputs_; ++at)
      move(job_.inputs + at, written_, swept_, &in_motion_[at * kPatchCells]);
    for (int at = 0; at < job_.inputs; ++at) move(at, read_, next, &in_motion_[at * kPatchCells]);
    if (steps_left_) advance(steps_left_);
    written_ = swept_, swept_ = read_, read_ = next;
    std::swap(in_motion_, at_rest_);
  }

 protected:
  // A group lies `to_next_group` planes or rows from the one before it.
  Sweep(const Job& job, Groups groups, std::vector<Span> patches, Position to_next_group)
      : job_(job), patches_(std::move(patches)), groups_(groups), to_next_group_(to_next_group) {
    for (const Tensor& tensor : job.tensors) {
      const int output = lanes_.size() - job.inputs;
      lanes_.emplace_back(tensor, output >= 0);
      if (tensor.data) ++(output >= 0 ? writes_ : reads_);
      if (tensor.data && output >= 0) wanted_ |= 1 << output;
    }
  }

  virtual void place(Lanes<V>& lanes, int64_t group) const = 0;
  virtual void begin_patch(int64_t group, const Span& patch, V* cells) = 0;
  virtual void advance(int64_t steps) = 0;

  // Runs the rule on one cell of a patch. Its outputs replace its inputs.
  template <class Rule, class State>
  OPBOOK_INLINE State step(Direction direction, V* cell, State left, State up, State diagonal,
                           V& checksum) const {
    typename Rule::In in;
    typename Rule::Out out;
    unrolled<sizeof in / sizeof(V)>(
        [&](int at) OPBOOK_FLAT { member<V>(in, at) = cell[at * kPatchCells]; });
    const State first = choose<V>(direction.first_is_diagonal, diagonal, left);
    const State second = choose<V>(direction.second_is_diagonal, diagonal, up);
    State own;
    if constexpr (kIsShortcut<Rule>) {
      checksum += own.y = Rule::quick_step(in, out, first.y, second.y);
    } else {
      own = Rule::step(in, out, first, second, diagonal);
    }
    unrolled<sizeof out / sizeof(V)>([&](int at) OPBOOK_FLAT {
      // With the test here, the compiler also skips the work for an output that is absent.
      if (at == 0 || wanted_ >> at & 1) cell[at * kPatchCells] = member<V>(out, at);
    });
    return own;
  }

  const Job job_;
  const int64_t down_ = job_.direction.flip_rows ? -1 : 1;
  const int64_t right_ = job_.direction.flip_columns ? -1 : 1;
  std::vector<Span> patches_;
  V checksum_ = {};  // of a shortcut's states

 private:
  struct Patch {
    int64_t group;
    const Span* span;
  };
  static constexpr Span kNone = {};

  Patch after(Patch patch) const {
    if (patch.span != &patches_.back()) return {patch.group, patch.span + (patch.span != &kNone)};
    const int64_t group = patch.group + groups_.step;
    return {group, group < groups_.end ? &patches_.front() : &kNone};
  }

  // Moves one tensor's part of a patch, and sweeps a few cells after each burst.
  OPBOOK_INLINE void move(int field, Patch patch, Patch next, V* cells) {
    const Tensor& tensor = job_.tensors[field];
    const Span& span = *patch.span;
    if (!tensor.data && field < job_.inputs) std::fill_n(cells, span.count, V{} + 1);
    if (!tensor.data || span.count == 0) return;
    Lanes<V>& lanes = lanes_[field];
    if (&span == &patches_.front()) place(lanes, patch.group);
    int64_t ahead =
        tensor.offset({0, 0, next.span->row - span.row, next.span->column - span.column});
    if (next.group != patch.group) ahead += groups_.step * tensor.offset(to_next_group_);
    lanes.move(span, cells, ahead, [&]() OPBOOK_FLAT {
      const int64_t steps = min(steps_a_burst_, steps_left_);
      steps_left_ -= steps, advance(steps);
    });
  }

  const Groups groups_;
  const Position to_next_group_;
  const int outputs_ = job_.tensors.size() - job_.inputs;
  Patch written_{0, &kNone}, swept_{0, &kNone}, read_{groups_.begin, &patches_.front()};
  const int64_t size_ = std::max(job_.inputs, outputs_) * kPatchCells;
  std::unique_ptr<V[]> in_motion_{new V[size_]}, at_rest_{new V[size_]};
  std::vector<Lanes<V>> lanes_;
  unsigned reads_ = 0, writes_ = 0, wanted_ = 0;  // the last has a bit for each output
  int64_t steps_left_, steps_a_burst_;
};

}  // namespace opbook::pooling
