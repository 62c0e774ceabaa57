// What the compiler's instrumentation calls, and stand-ins for parts of the C library. assembly.py
// sends each call of `__name` or `name` to `opbook_hook_name`.
#pragma once

#include <new>

#include "accesses.h"

#define OPBOOK_HOOK extern "C" __attribute__((visibility("default")))

namespace opbook::sim {

__attribute__((noinline)) inline void unusual_step(uintptr_t room, Caller caller) {
  if (room < Stack::kSpareBytes) Fault("stack-overflow").at(caller).raise();
  if (call.settings.is_traced && call.thread) traffic.log_step(caller);
  if (call.steps >= call.next_check) check_progress(caller);
}

// Once in each basic block.
OPBOOK_HOOK void opbook_hook_sanitizer_cov_trace_pc() {
  const uintptr_t room = reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) - call.stack.low;
  if (room >= call.stack.bytes) return;
  const bool is_usual = (++call.steps < call.next_check) & (room >= Stack::kSpareBytes);
  if (!is_usual | call.settings.is_traced) unusual_step(room, OPBOOK_CALLER);
}

#define OPBOOK_SIZED_HOOKS(size)                                  \
  OPBOOK_HOOK void opbook_hook_read##size(const void* address) {  \
    check_access(address, size, Kind::read, OPBOOK_CALLER);       \
  }                                                               \
  OPBOOK_HOOK void opbook_hook_write##size(const void* address) { \
    check_access(address, size, Kind::write, OPBOOK_CALLER);      \
  }

OPBOOK_SIZED_HOOKS(1)
OPBOOK_SIZED_HOOKS(2)
OPBOOK_SIZED_HOOKS(4)
OPBOOK_SIZED_HOOKS(8)
OPBOOK_SIZED_HOOKS(16)

OPBOOK_HOOK void opbook_hook_read_range(const void* address, size_t size) {
  check_access(address, size, Kind::read, OPBOOK_CALLER);
}
OPBOOK_HOOK void opbook_hook_write_range(const void* address, size_t size) {
  check_access(address, size, Kind::write, OPBOOK_CALLER);
}
OPBOOK_HOOK void opbook_hook_nothing() {}

OPBOOK_HOOK void* opbook_hook_memmove(void* to, const void* from, size_t size) {
  check_access(from, size, Kind::read, OPBOOK_CALLER);
  check_access(to, size, Kind::write, OPBOOK_CALLER);
  return std::memmove(to, from, size);
}
OPBOOK_HOOK void* opbook_hook_memset(void* to, int byte, size_t size) {
  check_access(to, size, Kind::write, OPBOOK_CALLER);
  return std::memset(to, byte, size);
}

// The instrumentation replaces std::atomic's operations by calls, which must do the work.
#define OPBOOK_ATOMIC_HOOK(bits, name, builtin)                                              \
  OPBOOK_HOOK uint##bits##_t opbook_hook_tsan_atomic##bits##_##name(uint##bits##_t* address, \
                                                                    uint##bits##_t value) {  \
    check_host_atomic(address, bits / 8, OPBOOK_CALLER);                                     \
    return builtin(address, value, __ATOMIC_SEQ_CST);                                        \
  }

#define OPBOOK_ATOMIC_HOOKS(bits, T)                                                               \
  OPBOOK_ATOMIC_HOOK(bits, store, __atomic_exchange_n)                                             \
  OPBOOK_ATOMIC_HOOK(bits, exchange, __atomic_exchange_n)                                          \
  OPBOOK_ATOMIC_HOOK(bits, fetch_add, __atomic_fetch_add)                                          \
  OPBOOK_ATOMIC_HOOK(bits, fetch_sub, __atomic_fetch_sub)                                          \
  OPBOOK_ATOMIC_HOOK(bits, fetch_and, __atomic_fetch_and)                                          \
  OPBOOK_ATOMIC_HOOK(bits, fetch_or, __atomic_fetch_or)                                            \
  OPBOOK_ATOMIC_HOOK(bits, fetch_xor, __atomic_fetch_xor)                                          \
  OPBOOK_HOOK T opbook_hook_tsan_atomic##bits##_load(const T* address) {                           \
    check_host_atomic(address, sizeof(T), OPBOOK_CALLER);                                          \
    return __atomic_load_n(address, __ATOMIC_SEQ_CST);                                             \
  }                                                                                                \
  OPBOOK_HOOK T opbook_hook_tsan_atomic##bits##_compare_exchange_val(T* address, T old, T value) { \
    check_host_atomic(address, sizeof(T), OPBOOK_CALLER);                                          \
    return __sync_val_compare_and_swap(address, old, value);                                       \
  }                                                                                                \
  OPBOOK_HOOK int opbook_hook_tsan_atomic##bits##_compare_exchange_strong(T* address, T* old,      \
                                                                          T value) {               \
    check_host_atomic(address, sizeof(T), OPBOOK_CALLER);                                          \
    return __atomic_compare_exchange_n(address, old, value, false, __ATOMIC_SEQ_CST,               \
                                       __ATOMIC_SEQ_CST);                                          \
  }

__attribute__((noinline)) inline void check_host_atomic(const void* address, size_t size,
                                                        Caller caller) {
  check_access(address, size, Kind::atomic, caller);
}

OPBOOK_ATOMIC_HOOKS(8, uint8_t)
OPBOOK_ATOMIC_HOOKS(16, uint16_t)
OPBOOK_ATOMIC_HOOKS(32, uint32_t)
OPBOOK_ATOMIC_HOOKS(64, uint64_t)
OPBOOK_HOOK void opbook_hook_tsan_atomic_thread_fence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }

// Whether a fault here belongs to the call in progress, and not to a library's initializer.
inline bool is_in_call(Caller caller) { return call.program && call.program->runs(caller); }

// The records that gcc and clang pass to UndefinedBehaviorSanitizer's handlers.
struct SourceLocation {
  const char* file;
  uint32_t line, column;
};
struct TypeDescriptor {
  uint16_t kind, width_and_sign;
  const char* name() const { return reinterpret_cast<const char*>(this + 1); }
};
struct BadSubscript {
  SourceLocation location;
  const TypeDescriptor *array, *index;
};
struct BadAlignment {
  SourceLocation location;
  const TypeDescriptor* type;
  uint8_t log_alignment;
};

// Local arrays get no other hook, and the rows of tile[32][32] have no gaps between them.
OPBOOK_HOOK void opbook_hook_ubsan_handle_out_of_bounds(const BadSubscript& bad, int64_t index) {
  if (!is_in_call(OPBOOK_CALLER)) return;
  const int unused_bits = 64 - (1 << (bad.index->width_and_sign >> 1));
  if (bad.index->width_and_sign & 1 && unused_bits > 0) index = index << unused_bits >> unused_bits;
  Fault("out-of-bounds")
      .at(OPBOOK_CALLER)
      .with("subscript", index)
      .with("column", bad.location.column)
      .with_text("type", bad.array->name())
      .raise();
}

// Local arrays are exempt: on a GPU they are mostly registers, which have no alignment.
OPBOOK_HOOK void opbook_hook_ubsan_handle_type_mismatch_v1(const BadAlignment& bad,
                                                           uintptr_t address) {
  if (!call.thread || !is_simulated() || !memory.spans(address)) return;
  report_misaligned(address, size_t{1} << bad.log_alignment, OPBOOK_CALLER);
}

OPBOOK_HOOK void opbook_hook_ubsan_handle_divrem_overflow() {
  if (!is_in_call(OPBOOK_CALLER)) return;
  Fault("division-by-zero").at(OPBOOK_CALLER).says("divides an integer by zero").raise();
}

[[noreturn]] OPBOOK_COLD inline void stop(const char* kind, Caller caller, const char* action,
                                          const char* object = "") {
  if (!is_in_call(caller)) std::abort();
  Fault(kind).at(caller).says("%s%s", action, object).raise();
}

void opbook_trap() { stop("assert", OPBOOK_CALLER, "calls __trap"); }
OPBOOK_HOOK void opbook_hook_abort() { stop("assert", OPBOOK_CALLER, "calls abort"); }
OPBOOK_HOOK void opbook_hook_exit() { stop("assert", OPBOOK_CALLER, "calls exit"); }
OPBOOK_HOOK void opbook_hook_assert_fail(const char* condition) {
  stop("assert", OPBOOK_CALLER, "fails the assertion ", condition);
}
OPBOOK_HOOK void opbook_hook_assert_rtn(const char*, const char*, int, const char* condition) {
  stop("assert", OPBOOK_CALLER, "fails the assertion ", condition);
}
OPBOOK_HOOK void opbook_hook_glibcxx_assert_fail(const char*, int, const char*, const char* rule) {
  stop(std::strstr(rule, "size()") ? "out-of-bounds" : "assert", OPBOOK_CALLER,
       "breaks the standard library's rule ", rule);
}

// New memory starts as NaN, so that a missing initialization shows.
inline void* allocate(const char* what, size_t bytes, Caller caller, int fill = 0xff) {
  if (call.thread && is_simulated()) stop("unsupported", caller, "allocates memory with ", what);
  return heap.allocate(bytes, fill, caller);
}
OPBOOK_HOOK void* opbook_hook_malloc(size_t bytes) {
  return allocate("malloc", bytes, OPBOOK_CALLER);
}
OPBOOK_HOOK void* opbook_hook_calloc(size_t count, size_t size) {
  size_t bytes;
  return __builtin_mul_overflow(count, size, &bytes) ? nullptr
                                                     : allocate("calloc", bytes, OPBOOK_CALLER, 0);
}
OPBOOK_HOOK void* opbook_hook_new(size_t bytes) {
  if (void* data = allocate("new", bytes, OPBOOK_CALLER)) return data;
  throw std::bad_alloc();
}
OPBOOK_HOOK void* opbook_hook_realloc(void* data, size_t bytes) {
  return heap.resize(data, bytes, OPBOOK_CALLER);
}
OPBOOK_HOOK void opbook_hook_free(void* data) { heap.release(data, OPBOOK_CALLER); }

// For CUDA only.
OPBOOK_HOOK int opbook_hook_printf(const char* format, ...) {
  const bool is_kept = is_simulated();
  if (is_kept && printed.size() > static_cast<size_t>(call.settings.most_printed_bytes)) return 0;
  va_list arguments;
  va_start(arguments, format);
  const int length =
      is_kept ? printed.add_list(format, arguments) : std::vprintf(format, arguments);
  va_end(arguments);
  return length;
}

}  // namespace opbook::sim
