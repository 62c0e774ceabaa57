// Remembers who last touched each cell, and holds every new access against that.
//
// A cell keeps its last plain write, and two of the reads and atomics since. Two are enough to
// convict almost any later write, if they are the two whose threads lie farthest apart. Once the
// write can race with nothing any more, the second of them takes its place.
#pragma once

#include <optional>

#include "hazards.h"

namespace opbook::sim {

// What the launch has waited for, and the oldest stamp that it has not.
inline Clock& launch_clock = *new Clock;
inline Time oldest_unordered;

inline uint64_t stamp_bits_of(const Line* line) {
  return uint64_t{id_of(line)} << Stamp::kLineShift;
}

inline Stamp stamp_of(Kind kind, uint64_t line_bits) {
  const uint64_t kind_bits = static_cast<uint64_t>(kind) << Stamp::kKindShift;
  return {uint64_t{ordering.now} << 32 | line_bits | kind_bits | here.thread->number};
}

// Older stamps count as empty, so nothing has to be cleared between blocks or launches.
inline Time oldest_stamp(const Array& array) {
  return array.space == Space::shared ? ordering.block_began : oldest_unordered;
}

// A write from before this time matters to no later launch, copy or host code.
inline const Time& oldest_write(const Array& array) {
  if (array.space == Space::shared) return ordering.block_began;
  const bool can_overlap = streams.are_several || array.home != Home::device;
  return can_overlap ? std::min(ordering.launch_began, streams.settled) : ordering.launch_began;
}

// Cells start as large as the first access, and are split when a kernel touches part of one.
OPBOOK_COLD inline void split_history(Array& array, size_t offset, size_t size) {
  History& old = array.history;
  const size_t bits = offset | size | (old.stamps ? old.granule : array.layout.element_bytes | 16);
  const size_t granule = bits & -bits;
  const bool may_grow = &array == here.block->dynamic_shared;
  const size_t cells = (may_grow ? kMaxSharedBytes : array.bytes) / granule + 1;
  History split{Zeros<Stamp>(3 * cells), cells, granule};
  if (!split.stamps) Finding("limit").says("there is not enough memory for the race check").stop();
  if (cells >= 1 << 21) prefer_huge_pages(split.stamps, 3 * cells * sizeof(Stamp));
  for (size_t third = 0; old.stamps && third < 3; ++third) {
    for (size_t cell = 0; cell < cells; ++cell) {
      const Stamp stamp = old.stamps[third * old.cells + cell * granule / old.granule];
      if (stamp.bits) split.stamps[third * cells + cell] = stamp;
    }
  }
  old = std::move(split);
}

// Two writes of the same value are only a warning. A hook comes before its write, so the verdict
// has to wait until the thread's next step.
struct SecondWrite {
  Finding finding;
  const char* address;
  size_t size;
  char before[16];
};
inline std::optional<SecondWrite> second_write;

OPBOOK_COLD inline void judge_second_write() {
  SecondWrite write = *std::exchange(second_write, std::nullopt);
  write.finding.as_warning(!std::memcmp(write.address, write.before, write.size)).report();
}

OPBOOK_COLD inline void report_race(const Use& use, size_t at, Stamp earlier) {
  const Array& array = use.array;
  Finding finding("race");
  finding.at(use.caller)
      .touching(array, array.start() + at, use.size, use.kind)
      .against(lines_by_id[earlier.line_id()], ordering.thread_of(earlier))
      .with("other_access", static_cast<int>(earlier.kind()));
  if (use.kind != Kind::write || earlier.kind() != Kind::write) return finding.report();
  if (second_write) return;  // another cell of the same write
  second_write = {finding, array.data + at, std::min(use.offset + use.size - at, size_t{16}), {}};
  std::memcpy(second_write->before, second_write->address, second_write->size);
  pace.next_check = 0;
}

// 2 for threads of different blocks, 1 for different warps, and 0 for one warp.
inline int distance(Stamp a, Stamp b) {
  if ((a.time() < ordering.block_began) != (b.time() < ordering.block_began)) return 2;
  return a.thread() / kWarp != b.thread() / kWarp;
}

inline void check_races(const Use& use, Stamp stamp) {
  Array& array = use.array;
  History& history = array.history;
  if (!history.stamps || (use.offset | use.size) & (history.granule - 1)) {
    split_history(array, use.offset, use.size);
  }
  const Time oldest = oldest_stamp(array), write_matters = oldest_write(array);
  const int shift = __builtin_ctzl(history.granule);
  bool has_reported = false;
  if (use.kind != Kind::read) array.last_changed = ordering.now;

  for (size_t at = use.offset; at < use.offset + use.size; at += history.granule) {
    auto judge = [&](Stamp earlier) {
      if (earlier.time() < ordering.launch_began) {
        if (!has_reported) has_reported = use.clashes_with(earlier.time(), earlier.kind(), at);
        return false;
      }
      if (ordering.follows(*here.thread, earlier)) return false;
      if (conflict(earlier.kind(), use.kind) && !std::exchange(has_reported, true)) {
        report_race(use, at, earlier);
      }
      return true;
    };
    auto is_concurrent = [&](Stamp earlier) __attribute__((always_inline)) {
      const Time time = earlier.time();
      const bool is_before_barrier = time >= ordering.block_began && time < ordering.barrier;
      return time >= oldest && !is_before_barrier && judge(earlier);
    };
    Stamp* cell = history.stamps + (at >> shift);
    Stamp &write = cell[0], &first = cell[history.cells], &spare = cell[2 * history.cells];
    const bool is_written = write.kind() == Kind::write && write.time() >= write_matters;
    Stamp& second = is_written || array.space == Space::shared ? spare : write;
    const bool is_fresh = std::max(write.time(), first.time()) < ordering.launch_began;
    if (is_fresh && array.space != Space::shared) pace.progress_at = pace.steps;

    // A write that meets a read is an error whatever it writes, so the reads come first for it.
    if (is_written && use.kind != Kind::write) is_concurrent(write);
    const bool first_stays = is_concurrent(first);
    const bool second_stays = first.bits && is_concurrent(second);
    if (use.kind == Kind::write) {
      if (is_written) is_concurrent(write);
      if (first.bits && &second == &spare && spare.bits) spare = {};
      if (first.bits) first = {};
      write = stamp;
    } else if (first.time() < oldest || (!first_stays && first.kind() == use.kind)) {
      first = stamp;
    } else if (!second_stays) {
      second = stamp;
    } else if (!first_stays) {
      first = stamp;
    } else if (distance(first, stamp) > distance(first, second)) {
      second = stamp;
    }
  }
}

// Does the same for the usual read: of one cell, in an array that nothing has changed since it was
// last safe to. There is nothing to check, only to note. Returns false if it takes more than this.
OPBOOK_HOT bool note_usual_read(Stamp& first, Stamp& second, const Array& array,
                                uint64_t line_bits) {
  const uint32_t thread = here.thread->number;
  const Time time = first.time(), barrier = ordering.barrier;
  Stamp* replaced = &first;
  if (time >= barrier) {
    if (ordering.now != barrier) return false;  // a __syncwarp or a fence has come between
    const uint32_t apart = first.thread() ^ thread;
    const bool has_farther = second.time() >= barrier &&
                             (apart < kWarp || (first.thread() ^ second.thread()) >= kWarp) &&
                             second.thread() != first.thread();
    if (has_farther || !apart) return true;
    replaced = &second;
  } else if (array.space != Space::shared && time < ordering.block_began) {
    if (time >= ordering.grid_barrier) replaced = &second;
    if (time < ordering.launch_began) pace.progress_at = pace.steps;
  }
  replaced->bits = uint64_t{ordering.now} << 32 | line_bits | thread;
  return true;
}

}  // namespace opbook::sim
