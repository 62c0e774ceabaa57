// The check that comes before every read and write.
#pragma once

#include <bit>

#include "blocks.h"
#include "copies.h"
#include "devices.h"
#include "heap.h"

namespace opbook::sim {

constexpr uintptr_t kNullBytes = 64 << 10;  // no system maps anything this low

inline const char* verb(Kind kind) { return kind == Kind::read ? "reads" : "writes"; }

// An address in no array.
OPBOOK_COLD inline Finding stray(uintptr_t address, size_t size, Kind kind, Caller caller) {
  const Array* array = memory.meant_by(address);
  if (array && array->is_live) {
    return Finding("out-of-bounds").at(caller).touching(*array, address, size, kind);
  }
  if (array && array->origin != Origin::tensors) {
    return Finding("bad-pointer")
        .at(caller)
        .touching(*array, address, size, kind)
        .against(array->freed_at)
        .with("is_freed", true);
  }
  // An index of a null pointer can go some way up, or just below zero.
  if (address + kNullBytes < 1 << 22) {
    return Finding("null-pointer").at(caller).says("%s through a null pointer", verb(kind));
  }
  return Finding("bad-pointer")
      .at(caller)
      .says("%s at an address that lies in no tensor or array%s", verb(kind),
            here.thread && !memory.spans(address) ? ", and may be the host's" : "");
}

// The access of a subscript that was reported need not be reported too. It comes before this step.
inline uint64_t strays_count_from = 0;

OPBOOK_COLD inline void report_stray(uintptr_t address, size_t size, Kind kind, Caller caller) {
  if (memory.open_stray(address, size)) {
    if (pace.steps >= strays_count_from) stray(address, size, kind, caller).report();
    return;
  }
  if (here.thread && launch.has_host_pointer && !is_in_call(caller)) {  // said at the launch
    if (!launch.is_for_listener) sticky_error = cudaErrorIllegalAddress;
    abandon_launch();
  }
  stray(address, size, kind, caller).stop(cudaErrorIllegalAddress);
}

OPBOOK_COLD inline void report_misaligned(uintptr_t address, size_t alignment, Caller caller) {
  const Array* array = array_holding(address, 1);
  if (!array) return;  // the access itself is reported
  Finding("misaligned")
      .at(caller)
      .touching(*array, address, 0, Kind::read)
      .with("alignment", alignment)
      .stop(cudaErrorMisalignedAddress);
}

// To go on, the bytes become 0, which is what a GPU's new memory mostly holds.
OPBOOK_COLD inline void report_unwritten(Array& array, size_t offset, size_t size, Kind kind,
                                         Caller caller, const char* library_function = "") {
  Finding("uninitialized")
      .at(caller)
      .touching(array, array.start() + offset, size, kind)
      .with_text("reader", library_function)
      .report();
  std::memset(array.data + offset, 0, size);
  array.unwritten.write(offset, size);
}

// A copy reads and writes like any access, but moving unwritten bytes is no fault.
enum class Purpose : bool { use, copy };

inline bool needs_a_value(Kind kind, Purpose purpose) {
  return purpose == Purpose::use && kind != Kind::write && kind != Kind::exchange;
}

// Host code

__attribute__((noinline)) inline void check_host_use(uintptr_t address, size_t size, Kind kind,
                                                     Caller caller, Purpose purpose) {
  Array* array = array_holding(address, size);
  if (!array) return report_stray(address, size, kind, caller);
  const size_t offset = address - array->start();
  if (array->home == Home::device) {
    Finding("bad-pointer").at(caller).touching(*array, address, size, kind).report();
  } else if (array->last_used >= streams.settled) {
    const GpuLock lock;
    // Host code that shares an array with a kernel by atomics has plain reads in its CAS loops.
    array->has_host_atomics |= kind == Kind::atomic;
    const bool is_atomic = array->has_host_atomics && kind == Kind::read;
    Use{*array, offset, size, is_atomic ? Kind::atomic : kind, caller, streams.host}.check();
  } else if (needs_a_value(kind, purpose) && array->is_unwritten(offset, size)) {
    report_unwritten(*array, offset, size, kind, caller);
  }
  if (kind != Kind::read && purpose == Purpose::use) array->unwritten.write(offset, size);
  if (!here.is_call_worker) return;
  if (address < array->lowest) array->lowest = address, ++pace.host_progress;
  if (address > array->highest) array->highest = address, ++pace.host_progress;
}

__attribute__((noinline)) inline void note_access_in_call(uintptr_t address, size_t size, Kind kind,
                                                          Caller caller) {
  if (!here.is_call_worker) {
    if (is_in_call(caller)) call.has_own_threads = true;
  } else if (call.settings.is_traced && !call.unit->is_cuda && line_of(caller)) {
    traffic.log_host_access(address, size, kind);
  }
}

// Host code may use any memory but a GPU's, so only arrays' and the heap's borders are checked.
OPBOOK_HOT void check_host_access(uintptr_t address, size_t size, Kind kind, Caller caller,
                                  Purpose purpose) {
  if (call.unit) note_access_in_call(address, size, kind, caller);
  if (memory.spans(address) || address < kNullBytes) {
    check_host_use(address, size, kind, caller, purpose);
  } else {
    heap.check(address, size, kind, caller);
  }
}

// Kernels

// What one instruction has touched last in this launch, so that it need not be looked up again.
struct Site {
  uintptr_t returns_to;
  uintptr_t low, span;  // the addresses from `low` to `low + span` need no other check than races
  Array* array;         // null for literals and statics
  uint64_t line_bits;   // of its stamps, or 0 if its callers decide the line
};

// The same for the usual read, of one whole cell. All that it needs lies in one cache line.
struct alignas(64) UsualRead {
  uintptr_t returns_to, low, cells;
  uint64_t line_bits;
  Stamp *first, *second;  // of the cell at `low`
  const Array* array;
  const Time* changed_before;  // when the array must have changed last
};

class Sites {
 public:
  Site& operator[](Caller caller) { return sites_[slot_of(caller)]; }
  UsualRead& usual_read(Caller caller) { return usual_reads_[slot_of(caller)]; }

  void set(Caller caller, const Site& site) {
    const size_t slot = slot_of(caller);
    if (!sites_[slot].returns_to) in_use_[count_++] = slot;
    sites_[slot] = site, usual_reads_[slot].returns_to = 0;
  }

  void clear() {
    while (count_) {
      const size_t slot = in_use_[--count_];
      sites_[slot].returns_to = usual_reads_[slot].returns_to = 0;
    }
  }

 private:
  static constexpr size_t kSlots = 2048;
  static size_t slot_of(Caller caller) { return caller.returns_to / 4 % kSlots; }

  UsualRead usual_reads_[kSlots] = {};
  Site sites_[kSlots] = {};
  uint16_t in_use_[kSlots] = {};
  size_t count_ = 0;
};
inline Sites sites;

inline std::vector<Array*>& shared_in_launch = *new std::vector<Array*>;

// Shared arrays that the kernel's table does not count are met here one by one.
OPBOOK_COLD inline void note_first_use(Array& array, Caller caller) {
  array.last_used = ordering.launch_began;
  array.number_in_launch = UINT32_MAX;
  if (array.origin == Origin::storage) {
    const size_t most = launch.settings->max_bytes;
    if ((launch.storage_bytes += array.bytes) <= most) return;
    Finding("limit")
        .at(caller)
        .says(
            "the launch uses more than the %zu MB of tensors that can be checked. Use a smaller "
            "size, or `opbook run --fast`, which has no checks",
            most >> 20)
        .stop();
  }
  if (array.space != Space::shared) return;
  array.unwritten.reset(array.bytes);
  array.awaited.clear();
  shared_in_launch.push_back(&array);
  if (&array == here.block->dynamic_shared) return;
  const size_t fixed = launch.static_shared_bytes += array.bytes;
  const size_t total = fixed + launch.config.shared_bytes;
  const size_t allowed =
      fixed > kDefaultSharedBytes ? kDefaultSharedBytes : launch.allowed_shared_bytes;
  if (total > allowed) {
    Finding("launch")
        .at(caller)
        .says("with `%s` the block needs %zu bytes of shared memory, and may have %zu", array.name,
              total, allowed)
        .stop(cudaErrorInvalidValue);
  }
}

inline bool is_private(uintptr_t address, Caller caller) {
  for (const void* builtin :
       {(void*)&threadIdx, (void*)&blockIdx, (void*)&blockDim, (void*)&gridDim}) {
    if (address - reinterpret_cast<uintptr_t>(builtin) < sizeof(uint3)) return true;
  }
  const Unit* unit = unit_of(caller, launch.unit);
  if (unit && unit->owns_data(address)) return true;
  // Libraries that each define an inline variable may be given one copy of it.
  for (const Unit* other = units; unit && other; other = other->next) {
    if (other->owns_data(address)) return true;
  }
  return false;
}

// Finds the array, and checks all that is the same for many accesses. Null means nothing to check.
__attribute__((noinline)) inline Array* look_up(uintptr_t address, size_t size, Kind kind,
                                                Caller caller) {
  Array* array = array_holding(address, size);
  if (!array) {
    if (!memory.spans(address) && is_private(address, caller)) {
      sites.set(caller, {caller.returns_to, address, size});
    } else {
      report_stray(address, size, kind, caller);
    }
    return nullptr;
  }
  if (array->last_used != ordering.launch_began) note_first_use(*array, caller);
  const bool is_forbidden = array->space == Space::constant && kind != Kind::read;
  if (is_forbidden || !devices.reaches(launch.device, *array)) {
    Finding finding("bad-pointer");
    finding.at(caller).touching(*array, address, size, kind);
    (is_forbidden ? finding : finding.with("device", array->device)).report();
    return array;
  }
  const auto [low, high] =
      Use{*array, address - array->start(), size, kind, caller, launch_clock}.check_transfers();
  const Unit* unit = unit_of(caller, launch.unit);
  const Line* line = unit ? unit->line_at(caller) : nullptr;
  const uint64_t line_bits = line && line->is_blamed ? stamp_bits_of(line) : 0;
  sites.set(caller, {caller.returns_to, array->start() + low, high - low, array, line_bits});
  return array;
}

inline UsualRead usual_read_at(const Site& site) {
  const Array& array = *site.array;
  const History& history = array.history;
  const size_t offset = site.low - array.start();
  const bool is_shared = array.space == Space::shared;
  Stamp* const first = history.stamps + history.cells + offset / history.granule;
  return {.returns_to = site.returns_to,
          .low = site.low,
          .cells = offset % history.granule ? 0 : site.span / history.granule,
          .line_bits = site.line_bits,
          .first = first,
          .second = is_shared ? first + history.cells : first - history.cells,
          .array = &array,
          .changed_before = is_shared ? &ordering.barrier : &oldest_write(array)};
}

__attribute__((noinline)) inline void check_device_access(uintptr_t address, size_t size, Kind kind,
                                                          Caller caller, Purpose purpose) {
  if (launch.is_fast) return;
  if (second_write) judge_second_write();
  Site& site = sites[caller];
  const bool is_known = site.returns_to == caller.returns_to && size <= site.span &&
                        address - site.low <= site.span - size;
  Array* const found = is_known ? site.array : look_up(address, size, kind, caller);
  if (!found) return;
  Array& array = *found;
  const size_t offset = address - array.start();
  const bool is_own_site = site.returns_to == caller.returns_to && site.array == found;
  const uint64_t line_bits =
      is_own_site && site.line_bits ? site.line_bits : stamp_bits_of(line_of(caller));
  if (launch.is_counted) {
    traffic.log_access(array, offset, size, kind, caller, line_bits >> Stamp::kLineShift);
  }

  const bool takes_copies = !array.awaited.empty();
  if (takes_copies && meets_pending_copy(array, offset, size, kind, caller)) return;

  const size_t granule = array.history.granule;
  check_races({array, offset, size, kind, caller, launch_clock}, stamp_of(kind, line_bits));
  if (array.history.granule != granule) {
    sites.clear();
  } else if (kind == Kind::read && is_own_site && site.line_bits && size == granule) {
    UsualRead& usual = sites.usual_read(caller);
    if (!usual.returns_to && !launch.is_counted && !takes_copies) usual = usual_read_at(site);
  }

  if (needs_a_value(kind, purpose) && array.is_unwritten(offset, size)) {
    // The others run first, because if one of them writes the cell, the fault is a race.
    if (array.space == Space::shared) {
      here.block->has_stalled = true;
      wait(Thread::State::stalled, caller);
    }
    if (array.is_unwritten(offset, size)) report_unwritten(array, offset, size, kind, caller);
  }
  if (kind != Kind::read && purpose == Purpose::use) array.unwritten.write(offset, size);
}

OPBOOK_HOT void check_access(const volatile void* pointer, size_t size, Kind kind, Caller caller,
                             Purpose purpose = Purpose::use) {
  if (here.stack.holds(pointer) || size == 0) return;
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  if (here.thread) {
    check_device_access(address, size, kind, caller, purpose);
  } else {
    check_host_access(address, size, kind, caller, purpose);
  }
}

// Most accesses are reads of the kind that this instruction has made before. Returns whether this
// is one, and has been dealt with.
template <size_t size>
OPBOOK_HOT bool is_usual_read(const void* pointer, uintptr_t returns_to) {
  const UsualRead& usual = sites.usual_read({returns_to});
  if (usual.returns_to != returns_to) return false;
  // The rotation makes an address that is not a cell's start look far too large.
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  const size_t cell = std::rotr(address - usual.low, std::countr_zero(size));
  const Array& array = *usual.array;
  if (cell >= usual.cells || array.last_changed >= *usual.changed_before ||
      array.unwritten.covers(address - array.start(), 1) || !here.thread) {
    return false;
  }
  return note_usual_read(usual.first[cell], usual.second[cell], array, usual.line_bits);
}

// Out of line, so that the usual read needs few registers.
__attribute__((noinline)) inline void check_read(const void* pointer, size_t size, Caller caller) {
  check_access(pointer, size, Kind::read, caller);
}

// Atomics

template <class Word>
bool swap_if_unchanged(void* address, void* old, const void* updated) {
  return __atomic_compare_exchange(static_cast<Word*>(address), static_cast<Word*>(old),
                                   static_cast<Word*>(const_cast<void*>(updated)), false,
                                   __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}

void opbook_begin_atomic(const void* address, size_t bytes, Kind kind, void* old) {
  const Caller caller = OPBOOK_CALLER;
  const Thread& thread = device_thread("an atomic function", caller);
  if (launch.is_fast) {
    // Fast code takes no steps, and may be spinning on a lock.
    if (++here.atomics % 256 == 0) let_others_run();
  } else {
    if (here.stack.holds(address)) {
      Finding("bad-pointer")
          .at(caller)
          .says("calls an atomic function on a local variable, which a GPU cannot do")
          .stop(cudaErrorInvalidAddressSpace);
    }
    if (const auto at = reinterpret_cast<uintptr_t>(address); at % bytes) {
      report_misaligned(at, bytes, caller);
    }
    ordering.atomic(thread);
    check_access(address, bytes, kind, caller);
    note_poll(address, caller);
  }
  bytes == 4 ? std::memcpy(old, address, 4) : std::memcpy(old, address, bytes);
}

bool opbook_end_atomic(void* address, size_t bytes, void* old, const void* updated) {
  const bool is_done = bytes == 4   ? swap_if_unchanged<uint32_t>(address, old, updated)
                       : bytes == 8 ? swap_if_unchanged<uint64_t>(address, old, updated)
                       : bytes == 2 ? swap_if_unchanged<uint16_t>(address, old, updated)
                                    : swap_if_unchanged<uint8_t>(address, old, updated);
  if (!is_done && !launch.is_fast) ordering.atomic(*here.thread);  // it has read anew
  return is_done;
}

}  // namespace opbook::sim
