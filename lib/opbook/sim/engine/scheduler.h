// Takes turns between the threads of a block. A thread runs until it must wait, or has run long.
#pragma once

#include <algorithm>

#include "runaway.h"

namespace opbook::sim {

void thread_main();

class Queue {
 public:
  bool is_empty() const { return head_ == tail_; }
  void clear() { head_ = tail_ = 0; }
  Thread* pop() { return is_empty() ? nullptr : ring_[head_++ % Gpu::kMostThreads]; }
  void push(Thread& thread) {
    thread.state = Thread::State::ready;
    ring_[tail_++ % Gpu::kMostThreads] = &thread;
  }

 private:
  Thread* ring_[Gpu::kMostThreads] = {};
  uint32_t head_ = 0, tail_ = 0;
};

inline Queue ready;

// Runs the next ready thread, or the host when there is none. Returns when `from` is resumed.
inline void pass_turn(void** from) {
  Thread* next = call.thread = ready.pop();
  call.resumed_at = call.steps;
  call.stack = next ? next->stack : host_stack;
  if (!next) return opbook_switch(from, call.host);
  opbook_builtins.thread_index = next->index;
  // Stacks whose tops were aligned alike would fight over a few cache sets.
  if (!next->saved) next->saved = next->stack.prepare(thread_main, next->number % 16 * 256);
  opbook_switch(from, next->saved);
}

inline void wait(Thread::State state, Caller caller) {
  Thread& thread = *call.thread;
  thread.state = state, thread.caller = caller;
  pass_turn(&thread.saved);
}

inline Thread& device_thread(const char* what, Caller caller) {
  if (!call.thread) Fault("unsupported").at(caller).says("calls %s outside a kernel", what).raise();
  return *call.thread;
}

__attribute__((noinline)) inline void check_progress(Caller caller) {
  constexpr uint64_t kStepsBetweenChecks = 4096, kStepsInATurn = 16384;
  call.next_check = call.steps + kStepsBetweenChecks;
  if (call.is_cancelled) abandon_call();
  // The last steps before the limit are watched one by one.
  const uint64_t most = call.settings.most_steps;
  const uint64_t watched = std::min(Runaway::kWatchedSteps, most / 2);
  if (call.is_overdue || call.steps - call.progress_at > most - watched) {
    call.next_check = 0;
    runaway.watch(caller);
    if (runaway.watched_steps >= watched) runaway.report();
  } else {
    runaway = {};
  }
  // A thread may be spinning until another one sets a flag.
  if (call.thread && call.steps - call.resumed_at > kStepsInATurn && !ready.is_empty() &&
      !call.is_in_atomic) {
    Thread& thread = *call.thread;
    ready.push(thread);
    pass_turn(&thread.saved);
  }
}

}  // namespace opbook::sim
