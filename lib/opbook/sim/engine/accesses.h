// The check that comes before every read and write.
#pragma once

#include "blocks.h"
#include "heap.h"
#include "races.h"

namespace opbook::sim {

constexpr uintptr_t kNullBytes = 64 << 10;  // no system maps anything this low

inline void name_dynamic_shared() {
  if (!launch.view || !call.thread) return;
  dynamic_shared->name = launch.view->name;
  dynamic_shared->layout.element_bytes = launch.view->element_bytes;
}

inline const char* verb(Kind kind) { return kind == Kind::read ? "reads" : "writes"; }

[[noreturn]] OPBOOK_COLD inline void report_stray(uintptr_t address, size_t size, Kind kind,
                                                  Caller caller, bool is_on_worker) {
  name_dynamic_shared();
  if (const Array* array = memory.nearest(address, *call.program, dynamic_shared)) {
    Fault("out-of-bounds", is_on_worker).at(caller).touching(*array, address, size, kind).raise();
  }
  // An index of a null pointer can go some way up, or just below zero.
  if (address + kNullBytes < 1 << 22) {
    Fault("null-pointer", is_on_worker)
        .at(caller)
        .says("%s through a null pointer", verb(kind))
        .raise();
  }
  Fault("bad-pointer", is_on_worker)
      .at(caller)
      .says("%s at an address that lies in no tensor or array", verb(kind))
      .raise();
}

inline Array& array_at(uintptr_t address, size_t size, Kind kind, Caller caller) {
  Array* array = memory.spans(address) ? memory.owner(address) : nullptr;
  if (!array || !array->holds(address, size)) {
    report_stray(address, size, kind, caller, is_simulated());
  }
  return *array;
}

[[noreturn]] OPBOOK_COLD inline void report_misaligned(uintptr_t address, size_t alignment,
                                                       Caller caller) {
  name_dynamic_shared();
  const Array& array = array_at(address, 1, Kind::read, caller);
  Fault("misaligned").at(caller).touching(array, address, alignment, Kind::read).raise();
}

// Host code may use any memory but a GPU's, so only arrays' and the heap's borders are checked.
__attribute__((noinline)) inline void check_host_access(uintptr_t address, size_t size, Kind kind,
                                                        Caller caller) {
  if (!is_simulated()) {
    if (!call.program || !call.program->runs(caller)) return;
    call.has_own_threads = true;
  } else if (call.settings.is_traced && !call.program->is_cuda && call.program->place_of(caller)) {
    traffic.log_host_access(address, size, kind);
  }
  if (!memory.spans(address) && address >= kNullBytes)
    return heap.check(address, size, kind, caller);
  Array& array = array_at(address, size, kind, caller);
  if (!array.host_may_touch) {
    Fault("bad-pointer").at(caller).touching(array, address, size, kind).raise();
  }
  if (address < array.lowest) array.lowest = address, ++call.host_progress;
  if (address > array.highest) array.highest = address, ++call.host_progress;
}

// nvcc adds up a kernel's shared arrays when it compiles. Here they are met one by one.
OPBOOK_COLD inline void note_first_use(Array& array, Caller caller) {
  array.used_in_launch = launch.number;
  array.number_in_launch = traffic.arrays_seen();
  if (&array == dynamic_shared) return name_dynamic_shared();
  if (array.space != Space::shared) return;
  const size_t fixed = launch.static_shared_bytes += array.bytes;
  const size_t total = fixed + launch.config.shared_bytes;
  const bool is_fixed_too_much = fixed > Gpu::kDefaultSharedBytes;
  if (is_fixed_too_much || total > launch.allowed_shared_bytes) {
    Fault("launch")
        .at(caller, nullptr)
        .says("with `%s` the block needs %zu bytes of shared memory, and may have %zu", array.name,
              total, is_fixed_too_much ? Gpu::kDefaultSharedBytes : launch.allowed_shared_bytes)
        .raise();
  }
}

inline bool is_private(uintptr_t address) {
  return address - reinterpret_cast<uintptr_t>(launch.arguments) < launch.argument_bytes ||
         address - reinterpret_cast<uintptr_t>(&opbook_builtins) < sizeof opbook_builtins ||
         call.program->owns_data(address);
}

__attribute__((noinline)) inline void check_device_access(uintptr_t address, size_t size, Kind kind,
                                                          Caller caller) {
  if (!memory.spans(address) && is_private(address)) return;
  Array& array = array_at(address, size, kind, caller);
  if (array.used_in_launch != launch.number) note_first_use(array, caller);
  const size_t offset = address - reinterpret_cast<uintptr_t>(array.data);
  const Place place = call.program->place_of(caller);
  if (call.settings.is_traced) traffic.log_access(array, offset, size, kind, caller, place);
  if (array.space == Space::constant) {
    if (kind == Kind::read) return;
    Fault("bad-pointer").at(caller).touching(array, address, size, kind).raise();
  }
  if (!check_races(array, offset, size, kind, caller, place)) {
    if (!empty_read.thread) empty_read = {call.thread, &array, address, size, kind};
    wait(Thread::State::stalled, caller);
  }
}

__attribute__((always_inline)) inline void check_access(const volatile void* pointer, size_t size,
                                                        Kind kind, Caller caller) {
  if (call.stack.holds(pointer) || size == 0) return;
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  if (call.thread && is_simulated()) {
    check_device_access(address, size, kind, caller);
  } else {
    check_host_access(address, size, kind, caller);
  }
}

void opbook_begin_atomic(const void* address, size_t bytes, Kind kind, void* old) {
  const Caller caller = OPBOOK_CALLER;
  const Thread& thread = device_thread("an atomic function", caller);
  if (call.stack.holds(address)) {
    Fault("bad-pointer")
        .at(caller)
        .says("calls an atomic function on a local variable, which a GPU cannot do")
        .raise();
  }
  if (const auto at = reinterpret_cast<uintptr_t>(address); at % bytes) {
    report_misaligned(at, bytes, caller);
  }
  ordering.atomic(thread);
  check_access(address, bytes, kind, caller);
  std::memcpy(old, address, bytes);
  call.is_in_atomic = true;
}

void opbook_end_atomic(void* address, size_t bytes, const void* updated) {
  std::memcpy(address, updated, bytes);
  call.is_in_atomic = false;
}

}  // namespace opbook::sim
