// What the CPU's sweeps share: a patch of cells that fits the first-level cache, held in lanes.
#pragma once

#include <opbook/lanes.h>

#include "sweep.h"

namespace opbook::pooling {

constexpr int64_t kPatchCells = 256;

template <template <class> class Rule, class V>
class PatchInLanes {
  using State = typename Rule<V>::State;
  static constexpr int kInputs = Job<Rule>::kInputs, kOutputs = Job<Rule>::kOutputs;

 public:
  Lanes<V> lanes[kInputs + kOutputs];  // where each tensor's lanes lie

  // The `next` patch is fetched meanwhile. It may lie some planes further on.
  void read(Patch patch, Patch next, int64_t planes_on = 0) {
    for (int field = 0; field < kInputs; ++field) lanes[field].read(patch, cells_[field]);
    for (int field = 0; field < kInputs + kOutputs; ++field)
      prefetchers_[field].aim(lanes[field], next, planes_on);
    for (int field = 0; field < kOutputs; ++field)
      is_wanted_[field] = lanes[kInputs + field].present();
  }

  void write(Patch patch) {
    for (int field = 0; field < kOutputs; ++field)
      lanes[kInputs + field].write(patch, cells_[field]);
  }

  // Runs the rule on one cell, after `done` others.
  OPBOOK_INLINE State step(Direction direction, int64_t cell, int64_t done, State left, State up,
                           State diagonal) {
    if (uint64_t(done) % Lanes<V>::kVectorsALine == 0) {
      unrolled<kInputs + kOutputs>([&](int field) OPBOOK_FLAT {
        if (field > kInputs && !is_wanted_[field > kInputs ? field - kInputs : 0]) return;
        prefetchers_[field](uint64_t(done) / Lanes<V>::kVectorsALine);
      });
    }
    typename Rule<V>::In in;
    typename Rule<V>::Out out;
    unrolled<kInputs>([&](int field) OPBOOK_FLAT { member<V>(in, field) = cells_[field][cell]; });
    const State first = choose(direction.first_is_diagonal, diagonal, left);
    const State second = choose(direction.second_is_diagonal, diagonal, up);
    const State state = Rule<V>::step(in, out, first, second, diagonal);
    unrolled<kOutputs>([&](int field) OPBOOK_FLAT {
      // With the test here, the compiler also skips the work for an output that is absent.
      if (field > 0 && !is_wanted_[field]) return;
      cells_[field][cell] = member<V>(out, field);
    });
    return state;
  }

  // A member at a time, because gcc takes `?:` on whole structs through memory.
  template <class Body>
  static OPBOOK_INLINE State combine(State a, State b, const Body& body) {
    unrolled<sizeof(State) / sizeof(V)>([&](int index) OPBOOK_FLAT {
      member<V>(b, index) = body(member<V>(a, index), member<V>(b, index));
    });
    return b;
  }

  template <class Condition>
  static OPBOOK_INLINE State choose(Condition condition, State a, State b) {
    return combine(a, b, [&](V yes, V no) OPBOOK_FLAT { return condition ? yes : no; });
  }

 private:
  bool is_wanted_[kOutputs];
  typename Lanes<V>::Prefetcher prefetchers_[kInputs + kOutputs];
  V cells_[Job<Rule>::kFields][kPatchCells];  // a cell's outputs replace its inputs
};

}  // namespace opbook::pooling
