// Stand-ins for parts of the C and C++ libraries. assembly.py sends each call of `name` to
// `opbook_hook_name`. Outside kernels and calls from Python, most just pass it on.
#pragma once

#include <cxxabi.h>

#include <ctime>
#include <new>

#include "allocation.h"
#include "hooks.h"

namespace opbook::sim {

inline void* move_bytes(void* to, const void* from, size_t size, size_t alignment, Caller caller) {
  check_in_pieces(from, size, alignment, Kind::read, caller, Purpose::copy);
  // One instruction has one site, and this one has two kinds of access.
  if (here.thread) sites[caller].span = 0;
  check_in_pieces(to, size, alignment, Kind::write, caller, Purpose::copy);
  std::memmove(to, from, size);
  carry_unwritten(to, from, size);
  return to;
}

// clang copies a struct by memcpy.
#define OPBOOK_MOVE_HOOK(name, alignment)                                           \
  OPBOOK_EXPORT void* opbook_hook_##name(void* to, const void* from, size_t size) { \
    return move_bytes(to, from, size, alignment, OPBOOK_CALLER);                    \
  }
OPBOOK_MOVE_HOOK(memmove, 0)
OPBOOK_MOVE_HOOK(memmove_by1, 1)
OPBOOK_MOVE_HOOK(memmove_by2, 2)
OPBOOK_MOVE_HOOK(memmove_by4, 4)
OPBOOK_MOVE_HOOK(memmove_by8, 8)

OPBOOK_EXPORT void* opbook_hook_memset(void* to, int byte, size_t size) {
  check_access(to, size, Kind::write, OPBOOK_CALLER);
  return std::memset(to, byte, size);
}

// Ways to end

inline bool is_leaving_early = false;  // so that what it had no time to free is no leak

inline void stop_if_checked(Caller caller, const char* action, const char* object = "",
                            cudaError_t error = cudaErrorLaunchFailure) {
  Finding finding("assert");
  finding.at(caller).says("%s%s", action, object);
  if (is_checked(caller)) finding.stop(error);
  // In an extension these calls may throw, so Python can live on. Most follow a failure of CUDA's.
  const Unit* unit = unit_of(caller);
  if (!unit || !unit->is_extension || !framework || !is_for_listener()) return;
  if (!report_last_failure()) keep(finding);
  throw_waiting_fault();
  framework->throw_to_python(listener->waiting_fault);  // it was collected, and still cannot go on
}

void opbook_trap() {
  stop_if_checked(OPBOOK_CALLER, "calls __trap");
  std::abort();
}

void opbook_lacks(const char* feature) {
  Finding("unsupported")
      .at(OPBOOK_CALLER)
      .says("uses %s, which the simulator lacks", feature)
      .stop();
}

OPBOOK_EXPORT void opbook_hook_abort() {
  stop_if_checked(OPBOOK_CALLER, "calls abort");
  std::abort();
}

OPBOOK_EXPORT void opbook_hook_exit(int status) {
  stop_if_checked(OPBOOK_CALLER, "calls exit");
  is_leaving_early = status != 0;
  std::exit(status);
}

inline void fail_assertion(const char* condition, Caller caller) {
  stop_if_checked(caller, "fails the assertion ", condition, cudaErrorAssert);
  Finding("assert").at(caller).says("fails the assertion %s", condition).stop();
}

OPBOOK_EXPORT void opbook_hook_assert_fail(const char* condition) {
  fail_assertion(condition, OPBOOK_CALLER);
}
OPBOOK_EXPORT void opbook_hook_assert_rtn(const char*, const char*, int, const char* condition) {
  fail_assertion(condition, OPBOOK_CALLER);
}

OPBOOK_EXPORT void opbook_hook_glibcxx_assert_fail(const char*, int, const char*,
                                                   const char* rule) {
  Finding(std::strstr(rule, "size()") ? "out-of-bounds" : "assert")
      .at(OPBOOK_CALLER)
      .says("breaks the standard library's rule %s", rule)
      .stop();
}

// The heap

inline void* allocate_on_heap(size_t bytes, bool is_cleared, Caller caller) {
  if (!here.thread) return heap.allocate(bytes, is_cleared, caller);
  const Array* array = allocate(bytes, Home::device, Origin::kernel_heap, caller);
  return array ? array->data : nullptr;
}

OPBOOK_EXPORT void* opbook_hook_malloc(size_t bytes) {
  return allocate_on_heap(bytes, false, OPBOOK_CALLER);
}

OPBOOK_EXPORT void* opbook_hook_calloc(size_t count, size_t size) {
  size_t bytes;
  if (__builtin_mul_overflow(count, size, &bytes)) return nullptr;
  return allocate_on_heap(bytes, true, OPBOOK_CALLER);
}

OPBOOK_EXPORT void* opbook_hook_new(size_t bytes) {
  if (void* data = allocate_on_heap(bytes, false, OPBOOK_CALLER)) return data;
  throw std::bad_alloc();
}

OPBOOK_EXPORT void* opbook_hook_realloc(void* data, size_t bytes) {
  return heap.resize(data, bytes, OPBOOK_CALLER);
}

OPBOOK_EXPORT void opbook_hook_free(void* data) {
  const Caller caller = OPBOOK_CALLER;
  Array* array = memory.beside(reinterpret_cast<uintptr_t>(data));
  if (!data || (!array && !here.thread)) return heap.release(data, caller);
  if (here.thread && array && array->origin == Origin::kernel_heap && array->is_live &&
      array->data == data) {
    if (second_write) judge_second_write();
    return sites.clear(), release(*array, line_of(caller));
  }
  Finding("bad-pointer")
      .at(caller)
      .says(here.thread                   ? "frees memory that no kernel's malloc or new holds"
            : array->home == Home::pinned ? "frees pinned memory, which needs cudaFreeHost"
                                          : "frees a GPU's memory, which needs cudaFree")
      .report();
}

// The threads of a kernel share a system thread, so one that waited for a static's lock would wait
// for ever.
OPBOOK_EXPORT int opbook_hook_guard_acquire(__cxxabiv1::__guard* guard) {
  return here.thread ? !*reinterpret_cast<char*>(guard) : __cxxabiv1::__cxa_guard_acquire(guard);
}

OPBOOK_EXPORT void opbook_hook_guard_release(__cxxabiv1::__guard* guard) {
  if (!here.thread) return __cxxabiv1::__cxa_guard_release(guard);
  *reinterpret_cast<char*>(guard) = 1;
}

OPBOOK_EXPORT clock_t opbook_hook_clock() { return here.thread ? opbook_clock() : std::clock(); }

// For CUDA that Python calls, and that has no other way to print.
OPBOOK_EXPORT int opbook_hook_printf(const char* format, ...) {
  const bool is_kept = here.is_call_worker;
  if (is_kept && printed.size() > static_cast<size_t>(call.settings.max_printed_bytes)) return 0;
  va_list arguments;
  va_start(arguments, format);
  const int length =
      is_kept ? printed.add_list(format, arguments) : std::vprintf(format, arguments);
  va_end(arguments);
  return length;
}

}  // namespace opbook::sim
