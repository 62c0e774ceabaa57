// Once Python listens, the findings of code that it calls directly go to it. listener.py is the
// other side.
//
// Such code runs on Python's own thread, and cannot be unwound from a hook or through ctypes. So an
// error becomes an asynchronous exception, which Python raises as soon as the call returns.
#pragma once

#include <opbook/sim/framework.h>

#include "findings.h"

namespace opbook::sim {

// Mirrored by `_Listener` in listener.py.
struct Listener {
  // Python's objects. The first fills in whether the calling thread collects faults, or traces.
  // The second takes findings and launches as lines of JSON, and returns whether one is to be
  // raised. The third is a class, whose instance is that finding.
  void *ask, *tell, *waiting_fault;
  void *empty_function, *harmless_exception;

  // CPython's own functions.
  void* (*thread_state)();
  unsigned long (*thread_id)();
  int (*take_gil)();
  void (*release_gil)(int);
  int (*set_async_exception)(unsigned long thread, void* exception);
  void* (*call)(void* function, const char* format, ...);
  int (*is_true)(void*);
  void (*release)(void*);
  void* (*exception_class)();
  void (*clear_exception)();
};

inline const Listener* listener = nullptr;
inline const Framework* framework = nullptr;

// What Python is told when the GPU's lock is let go. With it held, to wait for the GIL could hang.
struct News {
  Findings findings;
  bool has_trace = false, was_failure_read = false;
};
inline News news;

inline bool is_for_listener() {
  if (here.block) return launch.is_for_listener;
  return listener && !here.is_call_worker && listener->thread_state();
}

// Returns whether the result is true. A signal's handler may raise in any Python code, and that
// must not be lost: it is raised again when the extension's call returns.
template <class... Values>
bool call_python(void* function, const char* format, Values... values) {
  const int gil = listener->take_gil();
  void* const result = listener->call(function, format, values...);
  const bool is_true = result && listener->is_true(result);
  if (!result) {
    listener->set_async_exception(listener->thread_id(), listener->exception_class());
    listener->clear_exception();
  }
  listener->release(result), listener->release_gil(gil);
  return is_true;
}

inline void set_raising(Raising raising) {
  const int gil = listener->take_gil();
  const bool withdraws = raising == Raising::no;
  listener->set_async_exception(listener->thread_id(),
                                withdraws ? listener->harmless_exception : listener->waiting_fault);
  // One that is just taken back leaves Python 3.11 looking for it, and under a tracer for ever.
  if (withdraws)
    listener->release(listener->call(listener->empty_function, "")), listener->clear_exception();
  listener->release_gil(gil);
  here.raising = raising;
}

// The caller holds the GPU's lock, or works for a launch that does.
inline void add_news(const Finding& finding) {
  if (here.raising == Raising::no) {
    news.findings.add(finding);
    GpuLock::has_news = true;
  } else if (finding.is_error && !finding.is_discarded) {
    here.raising = Raising::yes;  // the first is likely to be the cause
  }
}

// Returns if no fault is waiting, or no library can carry it.
inline void throw_waiting_fault() {
  if (here.raising == Raising::no || !framework) return;
  set_raising(Raising::no);
  here.last_error = cudaSuccess;
  framework->throw_to_python(listener->waiting_fault);
}

}  // namespace opbook::sim
