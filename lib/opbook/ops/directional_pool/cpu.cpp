// Sweeps a rule over planes on the CPU.
//
// Within a plane each cell waits for the one before it, but planes never wait for each other. So a
// SIMD lane takes a plane, and a thread takes a group of planes. The group is swept in patches that
// fit the first-level cache: transpose a patch into lanes, run the rule, and transpose it back.
#include <opbook/lanes.h>
#include <opbook/threads.h>

#include <memory>

#include "sweep.h"

namespace opbook::pooling {

constexpr int kBand = 2;  // rows that are swept together
constexpr int64_t kWidestPatch = 128, kPatchCells = kBand * kWidestPatch;
constexpr int64_t kCellsWorthAThread = 16384;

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
class Sweeper {
  using State = typename Rule<V>::State;
  using Prefetcher = typename PlaneGroup<V>::Prefetcher;
  static constexpr int kInputs = Job<Rule>::kInputs, kOutputs = Job<Rule>::kOutputs;

 public:
  explicit Sweeper(const Job<Rule>& job) : job_(job), above_(new State[job.columns]) {}

  void sweep_group(int64_t first_plane, int64_t planes) {
    PlaneGroup<V> in[kInputs], out[kOutputs];
    for (int field = 0; field < kInputs; ++field) in[field] = {job_.in[field], first_plane, planes};
    for (int field = 0; field < kOutputs; ++field)
      out[field] = {job_.out[field], first_plane, planes};
    for (int64_t column = 0; column < job_.columns; ++column) above_[column] = State{};

    const Patches patches{job_.rows, job_.columns, job_.direction};
    for (int64_t index = 0; index < patches.count; ++index) {
      const Patch patch = patches[index], next = patches[least(index + 1, patches.count - 1)];
      for (int field = 0; field < kInputs; ++field) {
        in[field].read(patch, cells_[field]);
        prefetchers_[field].aim(in[field], next);
      }
      for (int field = 0; field < kOutputs; ++field) {
        prefetchers_[kInputs + field].aim(out[field], next);
      }
      const int64_t swept = patches.columns_before(index);
      int64_t row = 0;
      for (; row + kBand <= patch.rows; row += kBand) sweep_band<kBand>(patch, row, swept);
      if (row < patch.rows) sweep_band<1>(patch, row, swept);
      for (int field = 0; field < kOutputs; ++field) out[field].write(patch, cells_[field]);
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
        const int64_t cell = top + r * down;
        unrolled<kInputs + kOutputs>([&](int field)
                                         OPBOOK_FLAT { prefetchers_[field](cells_done); });
        ++cells_done;
        const State diagonal = left[r];
        left[r] = up;
        up = apply_rule(cell, either(direction.first_is_diagonal, diagonal, left[r + 1]),
                        either(direction.second_is_diagonal, diagonal, up), diagonal);
      });
      above[column] = left[Rows] = up;
    }
    unrolled<Rows + 1>([&](int r) OPBOOK_FLAT { edge_[r] = left[r]; });
  }

  OPBOOK_INLINE State apply_rule(int64_t cell, State first, State second, State corner) {
    typename Rule<V>::In in;
    typename Rule<V>::Out out;
    unrolled<kInputs>([&](int field) OPBOOK_FLAT { member<V>(in, field) = cells_[field][cell]; });
    const State state = Rule<V>::step(in, out, first, second, corner);
    unrolled<kOutputs>([&](int field) OPBOOK_FLAT { cells_[field][cell] = member<V>(out, field); });
    return state;
  }

  // A member at a time, because gcc takes `?:` on whole structs through memory.
  static OPBOOK_INLINE State either(bool condition, State a, State b) {
    unrolled<sizeof(State) / sizeof(V)>([&](int index) OPBOOK_FLAT {
      if (condition) member<V>(b, index) = member<V>(a, index);
    });
    return b;
  }

  const Job<Rule>& job_;
  std::unique_ptr<State[]> above_;  // the state of the last cell swept in each column
  State edge_[kBand + 1];           // what a piece of a long band leaves for the next piece
  Prefetcher prefetchers_[kInputs + kOutputs];
  V cells_[Job<Rule>::kFields][kPatchCells];  // a cell's outputs replace its inputs
};

template <template <class> class Rule, class V>
void sweep_in_lanes(const Job<Rule>& job) {
  const int64_t grain = ceil_div(kCellsWorthAThread, job.rows * job.columns * kLanes<V>);
  parallel_for(ceil_div(job.planes, kLanes<V>), grain, [&](int64_t begin, int64_t end) {
    const auto sweeper = std::make_unique<Sweeper<Rule, V>>(job);
    for (int64_t plane = begin * kLanes<V>; plane < end * kLanes<V>; plane += kLanes<V>) {
      sweeper->sweep_group(plane, least(kLanes<V>, job.planes - plane));
    }
  });
}

template <template <class> class Rule, class Real>
void sweep(const Job<Rule>& job, void* /* stream */) {
  using Wide = Vector<Real, kVectorBytes / sizeof(Real)>;
  using Narrow = Vector<Real, 16 / sizeof(Real)>;
  // With few planes, wide vectors would leave lanes and threads idle.
  const bool few_planes = job.planes <= thread_count() * kLanes<Narrow>;
  few_planes ? sweep_in_lanes<Rule, Narrow>(job) : sweep_in_lanes<Rule, Wide>(job);
}

}  // namespace opbook::pooling

#include "binding.h"
