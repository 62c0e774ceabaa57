// What the compiler's instrumentation calls. assembly.py sends each call of `__name` to
// `opbook_hook_name`.
#pragma once

#include "accesses.h"

namespace opbook::sim {

__attribute__((noinline)) inline void unusual_step(uintptr_t room, Caller caller) {
  if (room < Stack::kSpareBytes) Finding("stack-overflow").at(caller).stop(cudaErrorIllegalAddress);
  if (here.thread && launch.is_counted) traffic.log_step(caller);
  if (pace.steps >= pace.next_check) check_progress(caller);
}

// Once in each basic block. A program's host code is on no stack of ours, and takes no steps.
OPBOOK_EXPORT void opbook_hook_sanitizer_cov_trace_pc() {
  const uintptr_t room = reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) - here.stack.low;
  if (room >= here.stack.bytes) return;
  const bool is_usual = (++pace.steps < pace.next_check) & (room >= Stack::kSpareBytes);
  if (!is_usual) unusual_step(room, OPBOOK_CALLER);
}

// For a step that the code has counted itself, and found to be due for a check.
OPBOOK_EXPORT void opbook_hook_counted_step() {
  if (here.stack.bytes) unusual_step(here.stack.bytes, OPBOOK_CALLER);
}

// Before each volatile access the other lanes catch up, as they would on a GPU that runs them in
// step. Old code relies on that, and so gives its usual answer beside its race.
OPBOOK_HOT void take_turn(const void* address, Caller caller) {
  if (!here.thread || here.stack.holds(address)) return;
  if (!launch.is_fast) note_poll(address, caller);
  let_others_run();
}
OPBOOK_EXPORT void opbook_hook_take_turn(const void* address) { take_turn(address, OPBOOK_CALLER); }
void opbook_take_turn(const void* address) { take_turn(address, OPBOOK_CALLER); }

#define OPBOOK_SIZED_HOOKS(size)                                                       \
  OPBOOK_EXPORT void opbook_hook_read##size(const void* address) {                     \
    const auto returns_to = reinterpret_cast<uintptr_t>(__builtin_return_address(0));  \
    if (is_usual_read<size>(address, returns_to) || here.stack.holds(address)) return; \
    check_read(address, size, OPBOOK_CALLER);                                          \
  }                                                                                    \
  OPBOOK_EXPORT void opbook_hook_write##size(const void* address) {                    \
    check_access(address, size, Kind::write, OPBOOK_CALLER);                           \
  }                                                                                    \
  OPBOOK_EXPORT void opbook_hook_volatile_read##size(const void* address) {            \
    take_turn(address, OPBOOK_CALLER);                                                 \
    check_read(address, size, OPBOOK_CALLER);                                          \
  }                                                                                    \
  OPBOOK_EXPORT void opbook_hook_volatile_write##size(const void* address) {           \
    take_turn(address, OPBOOK_CALLER);                                                 \
    check_access(address, size, Kind::write, OPBOOK_CALLER);                           \
  }

OPBOOK_SIZED_HOOKS(1)
OPBOOK_SIZED_HOOKS(2)
OPBOOK_SIZED_HOOKS(4)
OPBOOK_SIZED_HOOKS(8)
OPBOOK_SIZED_HOOKS(16)

OPBOOK_EXPORT void opbook_hook_read_range(const void* address, size_t size) {
  check_access(address, size, Kind::read, OPBOOK_CALLER);
}
OPBOOK_EXPORT void opbook_hook_write_range(const void* address, size_t size) {
  check_access(address, size, Kind::write, OPBOOK_CALLER);
}

// For a struct whose alignment is less than its size. widths.py chooses them.
__attribute__((noinline)) inline void check_in_pieces(const void* address, size_t size,
                                                      size_t alignment, Kind kind, Caller caller,
                                                      Purpose purpose = Purpose::use) {
  if (here.thread) here.thread->alignment = alignment;
  check_access(address, size, kind, caller, purpose);
  if (here.thread) here.thread->alignment = 0;
}

#define OPBOOK_PIECE_HOOK(kind, alignment)                                                        \
  OPBOOK_EXPORT void opbook_hook_##kind##_range_by##alignment(const void* address, size_t size) { \
    check_in_pieces(address, size, alignment, Kind::kind, OPBOOK_CALLER);                         \
  }
#define OPBOOK_PIECE_HOOKS(kind)                                       \
  OPBOOK_PIECE_HOOK(kind, 1)                                           \
  OPBOOK_PIECE_HOOK(kind, 2)                                           \
  OPBOOK_PIECE_HOOK(kind, 4)                                           \
  OPBOOK_PIECE_HOOK(kind, 8)                                           \
  OPBOOK_EXPORT void opbook_hook_##kind##16_by8(const void* address) { \
    check_in_pieces(address, 16, 8, Kind::kind, OPBOOK_CALLER);        \
  }
OPBOOK_PIECE_HOOKS(read)
OPBOOK_PIECE_HOOKS(write)

OPBOOK_EXPORT void opbook_hook_nothing() {}

// The instrumentation replaces std::atomic's operations by calls, which must do the work.
#define OPBOOK_ATOMIC_HOOK(bits, name, builtin)                                                \
  OPBOOK_EXPORT uint##bits##_t opbook_hook_tsan_atomic##bits##_##name(uint##bits##_t* address, \
                                                                      uint##bits##_t value) {  \
    check_host_atomic(address, bits / 8, OPBOOK_CALLER);                                       \
    return builtin(address, value, __ATOMIC_SEQ_CST);                                          \
  }

#define OPBOOK_ATOMIC_HOOKS(bits, T)                                                            \
  OPBOOK_ATOMIC_HOOK(bits, store, __atomic_exchange_n)                                          \
  OPBOOK_ATOMIC_HOOK(bits, exchange, __atomic_exchange_n)                                       \
  OPBOOK_ATOMIC_HOOK(bits, fetch_add, __atomic_fetch_add)                                       \
  OPBOOK_ATOMIC_HOOK(bits, fetch_sub, __atomic_fetch_sub)                                       \
  OPBOOK_ATOMIC_HOOK(bits, fetch_and, __atomic_fetch_and)                                       \
  OPBOOK_ATOMIC_HOOK(bits, fetch_or, __atomic_fetch_or)                                         \
  OPBOOK_ATOMIC_HOOK(bits, fetch_xor, __atomic_fetch_xor)                                       \
  OPBOOK_EXPORT T opbook_hook_tsan_atomic##bits##_load(const T* address) {                      \
    check_host_atomic(address, sizeof(T), OPBOOK_CALLER);                                       \
    return __atomic_load_n(address, __ATOMIC_SEQ_CST);                                          \
  }                                                                                             \
  OPBOOK_EXPORT T opbook_hook_tsan_atomic##bits##_compare_exchange_val(T* address, T old,       \
                                                                       T value) {               \
    check_host_atomic(address, sizeof(T), OPBOOK_CALLER);                                       \
    return __sync_val_compare_and_swap(address, old, value);                                    \
  }                                                                                             \
  OPBOOK_EXPORT int opbook_hook_tsan_atomic##bits##_compare_exchange_strong(T* address, T* old, \
                                                                            T value) {          \
    check_host_atomic(address, sizeof(T), OPBOOK_CALLER);                                       \
    return __atomic_compare_exchange_n(address, old, value, false, __ATOMIC_SEQ_CST,            \
                                       __ATOMIC_SEQ_CST);                                       \
  }

__attribute__((noinline)) inline void check_host_atomic(const void* address, size_t size,
                                                        Caller caller) {
  check_access(address, size, Kind::atomic, caller);
}

OPBOOK_ATOMIC_HOOKS(8, uint8_t)
OPBOOK_ATOMIC_HOOKS(16, uint16_t)
OPBOOK_ATOMIC_HOOKS(32, uint32_t)
OPBOOK_ATOMIC_HOOKS(64, uint64_t)
OPBOOK_EXPORT void opbook_hook_tsan_atomic_thread_fence() {
  __atomic_thread_fence(__ATOMIC_SEQ_CST);
}

// The records that gcc and clang pass to UndefinedBehaviorSanitizer's handlers.
struct SourceLocation {
  const char* file;
  uint32_t line, column;
};
struct TypeDescriptor {
  uint16_t kind, width_and_sign;

  const char* name() const { return reinterpret_cast<const char*>(this + 1); }
  int bits() const { return 1 << (width_and_sign >> 1); }
  long long value(int64_t passed) const {
    const int unused = 64 - bits();
    return width_and_sign & 1 && unused > 0 ? passed << unused >> unused : passed;
  }
};
struct BadSubscript {
  SourceLocation location;
  const TypeDescriptor *array, *index;
};
struct BadArithmetic {
  SourceLocation location;
  const TypeDescriptor* type;
};
struct BadAlignment {
  SourceLocation location;
  const TypeDescriptor* type;
  uint8_t log_alignment;
};

// A program's host code is ordinary code, and C++ is left to judge it.
inline bool is_checked(Caller caller) { return here.thread || is_in_call(caller); }

// Local arrays get no other hook, and the rows of tile[32][32] have no gaps between them.
OPBOOK_EXPORT void opbook_hook_ubsan_handle_out_of_bounds(const BadSubscript& bad, int64_t index) {
  if (!is_checked(OPBOOK_CALLER)) return;
  Finding("out-of-bounds")
      .at(OPBOOK_CALLER)
      .with("subscript", bad.index->value(index))
      .with("column", bad.location.column)
      .with_text("type", bad.array->name())
      .report();
  strays_count_from = pace.steps + 3;
}

// Local arrays are exempt: on a GPU they are mostly registers, which have no alignment.
OPBOOK_EXPORT void opbook_hook_ubsan_handle_type_mismatch_v1(const BadAlignment& bad,
                                                             uintptr_t address) {
  if (here.thread) report_misaligned(address, size_t{1} << bad.log_alignment, OPBOOK_CALLER);
}

OPBOOK_EXPORT void opbook_hook_ubsan_handle_divrem_overflow(const BadArithmetic&, int64_t,
                                                            int64_t by) {
  if (!is_checked(OPBOOK_CALLER)) return;
  Finding(by ? "overflow" : "division-by-zero")
      .at(OPBOOK_CALLER)
      .says(by ? "divides the lowest integer by -1, and the result does not fit"
               : "divides an integer by zero")
      .stop();
}

OPBOOK_COLD inline void report_overflow(const TypeDescriptor& type, int64_t a, char sign, int64_t b,
                                        Caller caller) {
  if (!here.thread || type.bits() > 64) return;
  Finding("overflow")
      .at(caller)
      .says("computes %lld %c %lld, which does not fit in a signed integer of %d bits. %s",
            type.value(a), sign, type.value(b), type.bits(),
            type.bits() < 64 ? "Use size_t or int64_t, or unsigned if it is meant to wrap"
                             : "Use unsigned if it is meant to wrap")
      .report();
}

#define OPBOOK_OVERFLOW_HOOK(name, sign)                                                  \
  OPBOOK_EXPORT void opbook_hook_ubsan_handle_##name##_overflow(const BadArithmetic& bad, \
                                                                int64_t a, int64_t b) {   \
    report_overflow(*bad.type, a, sign, b, OPBOOK_CALLER);                                \
  }
OPBOOK_OVERFLOW_HOOK(add, '+')
OPBOOK_OVERFLOW_HOOK(sub, '-')
OPBOOK_OVERFLOW_HOOK(mul, '*')

OPBOOK_EXPORT void opbook_hook_ubsan_handle_builtin_unreachable() {
  Finding("assert").at(OPBOOK_CALLER).says("reaches code that is marked as unreachable").stop();
}

OPBOOK_EXPORT void opbook_hook_ubsan_handle_negate_overflow(const BadArithmetic& bad,
                                                            int64_t value) {
  report_overflow(*bad.type, 0, '-', value, OPBOOK_CALLER);
}

}  // namespace opbook::sim
