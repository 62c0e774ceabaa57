// Remembers who last touched each cell, and holds every new access against that.
#pragma once

#include "ordering.h"

namespace opbook::sim {

struct Stamp {
  uint32_t thread;  // counted over the grid
  Time time;
  Place place;
  Kind kind;
  bool found_nothing;  // a read of shared memory that nothing had written
};

// The last plain write, and two of the reads and atomics since. Two are enough to convict almost
// any later write, if they are the two whose threads lie farthest apart.
struct History {
  Stamp write, others[2];
};

inline bool conflict(Kind earlier, Kind later) {
  if (earlier == Kind::write || later == Kind::write) return true;
  // A compare-and-swap loop starts from a plain read, and checks that guess itself.
  if (earlier == Kind::compare_and_swap || later == Kind::compare_and_swap) return false;
  return (earlier == Kind::read) != (later == Kind::read);
}

inline int distance(uint32_t a, uint32_t b) {
  const uint32_t size = launch.threads_per_block;
  return a / size != b / size ? 2 : a % size / kWarp != b % size / kWarp;
}

inline std::vector<Array*>& variables_with_history = *new std::vector<Array*>;

// Cells start as large as an element, and are split when a kernel touches part of one.
OPBOOK_COLD inline void split_history(Array& array, size_t offset, size_t size) {
  const size_t bits =
      offset | size | (array.history ? array.granule : array.layout.element_bytes | 8);
  const size_t granule = bits & -bits;
  const size_t bytes = &array == dynamic_shared ? call.settings.gpu.most_shared_bytes : array.bytes;
  auto* history = static_cast<History*>(std::calloc(bytes / granule + 1, sizeof(History)));
  if (!history) Fault("limit").says("there is not enough memory for the race check").raise();
  if (array.history) {
    for (size_t cell = 0; cell < bytes / granule; ++cell) {
      const History& before = array.history[cell * granule / array.granule];
      if (before.write.time || before.others[0].time) history[cell] = before;
    }
    std::free(array.history);
  } else if (array.declared_by.returns_to || &array == dynamic_shared) {
    variables_with_history.push_back(&array);
  }
  array.history = history, array.granule = granule;
}

[[noreturn]] OPBOOK_COLD inline void report_race(const Array& array, const History* cell,
                                                 const Stamp& earlier, Kind kind, Caller caller) {
  const char* address = array.data + (cell - array.history) * array.granule;
  Fault("race")
      .at(caller)
      .touching(array, reinterpret_cast<uintptr_t>(address), array.granule, kind)
      .against(earlier.place, earlier.thread)
      .with("other_access", static_cast<int>(earlier.kind))
      .raise();
}

// Returns false for a read of shared memory that nothing has written.
inline bool check_races(Array& array, size_t offset, size_t size, Kind kind, Caller caller,
                        Place place) {
  if (!array.history || (offset | size) & (array.granule - 1)) split_history(array, offset, size);
  const Thread& thread = *call.thread;
  const bool is_shared = array.space == Space::shared;
  // Older stamps count as empty, so nothing has to be cleared between blocks or launches.
  const Time oldest = is_shared ? ordering.block_began : ordering.launch_began;
  const int shift = __builtin_ctzl(array.granule);
  History* cell = array.history + (offset >> shift);

  const bool is_fresh = cell->write.time < oldest && cell->others[0].time < oldest;
  if (is_fresh && !is_shared) call.progress_at = call.steps;
  // One written cell is enough: a struct's padding never is.
  bool finds_nothing = is_shared && kind != Kind::write && kind != Kind::exchange;
  for (const History* part = cell; finds_nothing && part < cell + (size >> shift); ++part) {
    const Stamp& other = part->others[0];
    finds_nothing = part->write.time < oldest && (other.time < oldest || other.found_nothing);
  }
  const Stamp stamp{launch.first_thread + thread.number, ordering.now, place, kind, finds_nothing};

  for (const History* end = cell + (size >> shift); cell < end; ++cell) {
    auto is_concurrent = [&](const Stamp& earlier) {
      if (earlier.time < oldest) return false;
      if (ordering.follows(thread, earlier.thread, earlier.time, earlier.kind > Kind::write))
        return false;
      if (conflict(earlier.kind, kind)) report_race(array, cell, earlier, kind, caller);
      return true;
    };
    auto& [first, second] = cell->others;
    is_concurrent(cell->write);
    const bool first_stays = is_concurrent(first), second_stays = is_concurrent(second);
    if (kind == Kind::write) {
      cell->write = stamp;
      first.time = second.time = 0;
    } else if (first.time < oldest || (!first_stays && first.kind == kind)) {
      first = stamp;
    } else if (!second_stays) {
      second = stamp;
    } else if (!first_stays) {
      first = stamp;
    } else if (distance(first.thread, stamp.thread) > distance(first.thread, second.thread)) {
      second = stamp;
    }
  }
  return !finds_nothing;
}

}  // namespace opbook::sim
