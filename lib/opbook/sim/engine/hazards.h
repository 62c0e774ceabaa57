// Uses of memory that no stream, event or synchronize orders after another launch or copy.
#pragma once

#include "streams.h"

namespace opbook::sim {

inline bool conflict(Kind earlier, Kind later) {
  if (earlier == Kind::write || later == Kind::write) return true;
  // A compare-and-swap loop starts from a plain read, and checks that guess itself.
  if (earlier == Kind::compare_and_swap || later == Kind::compare_and_swap) return false;
  return (earlier == Kind::read) != (later == Kind::read);
}

// A use of an array by a kernel, a transfer or host code, and what it has waited for.
struct Use {
  Array& array;
  size_t offset, size;
  Kind kind;
  Caller caller;
  const Clock& clock;
  const char* function = nullptr;  // if it is a transfer

  // Returns whether the work at `time` is unordered, and reports it if so. Not to wait for a tensor
  // library's own operator is the script's mistake, and is only shown.
  OPBOOK_COLD bool clashes_with(Time time, Kind earlier, size_t at) const {
    const Operation* operation = streams.unordered_at(time, clock);
    if (!operation || !conflict(earlier, kind)) return false;
    Finding("unsynchronized")
        .at(caller)
        .touching(array, array.start() + at, function ? 0 : size, kind)
        .against(operation->line)
        .with("other_access", static_cast<int>(earlier))
        .with_text("operation", operation->name)
        .says("%s", function ? function : "")
        .as_warning(!operation->kind)
        .report();
    return true;
  }

  // Returns the offsets around this use between which no transfer can clash, or an empty range.
  std::pair<size_t, size_t> check_transfers() const {
    size_t low = 0, high = array.bytes;
    for (const Transfer& transfer : array.transfers) {
      if (transfer.time <= clock[transfer.stream] || !conflict(transfer.kind, kind)) continue;
      // The first of its rows that ends after this use begins.
      const size_t first_end = transfer.offset + transfer.width;
      const size_t row = offset < first_end ? 0 : (offset - first_end) / transfer.pitch + 1;
      const size_t start = transfer.offset + std::min(row, transfer.rows) * transfer.pitch;
      if (row) low = std::max(low, start - transfer.pitch + transfer.width);
      if (row >= transfer.rows) continue;
      high = std::min(high, start);
      if (start >= offset + size) continue;
      clashes_with(transfer.time, transfer.kind, std::max(start, offset));
      return {};
    }
    return {low, high};
  }

  // For all but a kernel, whose race check comes across the same stamps.
  bool clashes_with_kernels(Time oldest) const {
    const History& history = array.history;
    if (!history.stamps) return false;
    const size_t end = (offset + size + history.granule - 1) / history.granule;
    for (size_t cell = offset / history.granule; cell < end; ++cell) {
      for (size_t third = 0; third < 3; ++third) {
        const Stamp stamp = history.stamps[third * history.cells + cell];
        if (stamp.time() < oldest || !conflict(stamp.kind(), kind)) continue;
        const size_t at = std::max(offset, cell * history.granule);
        if (clashes_with(stamp.time(), stamp.kind(), at)) return true;
      }
    }
    return false;
  }

  void check() const {
    if (array.last_used < streams.settled) return;
    const Time oldest = streams.first_unordered(clock);
    if (array.last_used >= oldest && !clashes_with_kernels(oldest)) check_transfers();
  }
};

inline void remember(Array& array, const Transfer& transfer) {
  constexpr size_t kMaxRemembered = 1024;
  std::erase_if(array.transfers, [&](const Transfer& old) {
    const bool is_repeated = old.stream == transfer.stream && old.kind == transfer.kind &&
                             old.offset == transfer.offset && old.end() == transfer.end();
    return is_repeated || old.time <= streams.host[old.stream];
  });
  if (array.transfers.size() == kMaxRemembered) array.transfers.erase(array.transfers.begin());
  array.transfers.push_back(transfer);
  array.last_used = transfer.time;
}

}  // namespace opbook::sim
