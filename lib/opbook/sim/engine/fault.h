// Describes a fault in JSON, for faults.py to put into words, and ends the call.
#pragma once

#include <unistd.h>

#include "state.h"

namespace opbook::sim {

inline Text fault_json;

#define OPBOOK_COLD __attribute__((cold, noinline))

// Leaves every stack of the call behind. Nothing is unwound.
[[noreturn]] inline void abandon_call() {
  void* unused;
  opbook_switch(&unused, call.outside);
  __builtin_unreachable();
}

class Fault {
 public:
  OPBOOK_COLD explicit Fault(const char* kind, bool is_on_worker = is_simulated())
      : is_on_worker_(is_on_worker) {
    if (__atomic_exchange_n(&call.has_fault, true, __ATOMIC_SEQ_CST)) leave();
    fault_json.clear();
    fault_json.add("{");
    fault_json.member("kind", kind);
    fault_json.member("kernel", launch.kernel);
    fault_json.member("block_size", launch.config.block);
    fault_json.member("grid_size", launch.config.grid);
  }

  // The thread at fault, which is the running one unless it is given.
  OPBOOK_COLD Fault& at(Caller caller, const Thread* thread = call.thread) {
    return at(call.program->place_of(caller, false), call.program->place_of(caller),
              thread ? int64_t{launch.first_thread} + thread->number : -1);
  }
  OPBOOK_COLD Fault& at(Place inner, Place place, int64_t thread) {
    fault_json.number("inner_place", inner);
    return party("culprit", place, thread);
  }

  // The other side of a race or a disagreement. `thread` is counted over the grid.
  OPBOOK_COLD Fault& against(Place place, int64_t thread) { return party("other", place, thread); }

  OPBOOK_COLD Fault& touching(const Array& array, uintptr_t address, size_t size, Kind kind) {
    fault_json.add("\"array\":");
    array.describe(fault_json);
    return with("offset", address - reinterpret_cast<uintptr_t>(array.data))
        .with("size", size)
        .with("access", static_cast<int>(kind));
  }

  OPBOOK_COLD Fault& with(const char* key, long long value) {
    fault_json.number(key, value);
    return *this;
  }

  OPBOOK_COLD Fault& with_text(const char* key, const char* text) {
    fault_json.member(key, text);
    return *this;
  }

  // What the culprit does, as the rest of a sentence that starts with its name.
  OPBOOK_COLD __attribute__((format(printf, 2, 3))) Fault& says(const char* format, ...) {
    char text[500];
    va_list arguments;
    va_start(arguments, format);
    std::vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    return with_text("text", text);
  }

  [[noreturn]] OPBOOK_COLD void raise() {
    fault_json.close("}");
    call.is_cancelled = true;
    leave();
  }

  // For a refused launch, which host code may handle. If it does not, Python raises this.
  OPBOOK_COLD void keep_for_later() {
    fault_json.close("}");
    call.has_fault = false;
  }

 private:
  Fault& party(const char* key, Place place, int64_t thread) {
    fault_json.add("\"%s\":[%d,%lld],", key, place, static_cast<long long>(thread));
    return *this;
  }

  // A thread of the user's own cannot be unwound or killed, so it sleeps for good.
  [[noreturn]] void leave() const {
    if (is_on_worker_) abandon_call();
    for (;;) pause();
  }

  const bool is_on_worker_;
};

}  // namespace opbook::sim
