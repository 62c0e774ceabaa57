// Takes turns between the threads of a block. A thread runs until it must wait, or has run long.
#pragma once

#include "races.h"
#include "runaway.h"
#include "traffic.h"

namespace opbook::sim {

// A GPU allows a thread 512 KB of local memory. An odd number of pages spreads the stacks over the
// processor's table of translated addresses.
constexpr size_t kThreadStackBytes = (516 << 10) + 2 * Stack::kSpareBytes;

void run_threads();

inline bool can_run_another(const Block& block) {
  return block.started < launch.threads_per_block || !block.ready.is_empty();
}

__attribute__((noinline)) inline void* new_fiber() {
  Block& block = *here.block;
  const uint32_t number = block.stacks_in_use++;
  Stack& stack = block.stacks[number];
  if (!stack.bytes && !stack.create(kThreadStackBytes)) {
    Finding("limit").says("there is not enough memory for the threads' stacks").stop();
  }
  here.stack = stack;
  // Stacks whose tops were aligned alike would fight over a few cache sets.
  return stack.prepare(run_threads, number % 21 * 192);
}

// Returns what to switch to: the next thread, or the scheduler when there is none.
OPBOOK_HOT void* next_turn() {
  Block& block = *here.block;
  if (block.started < launch.threads_per_block) return new_fiber();
  Thread* next = block.ready.pop();
  if (!next) return block.scheduler;
  // A block's stacks do not fit in the cache together. A stale entry of the queue does no harm.
  __builtin_prefetch(block.ready.peek(5));
  if (const Thread* soon = block.ready.peek(1)) {
    for (int line = 0; line < 3; ++line) {
      __builtin_prefetch(static_cast<char*>(soon->saved) + 64 * line);
    }
  }
  here.thread = next, here.stack = next->stack;
  threadIdx = next->index;
  return next->saved;
}

// Returns when `from` is resumed.
OPBOOK_HOT void pass_turn(void** from) {
  if (!launch.is_fast) {
    if (second_write) judge_second_write();
    if (launch.is_traced) traffic.settle_values();
    pace.resumed_at = pace.steps;
  }
  opbook_switch(from, next_turn());
}

OPBOOK_HOT void wait(Thread::State state, Caller caller) {
  Thread& thread = *here.thread;
  thread.state = state;
  if (!launch.is_fast) thread.caller = caller;
  pass_turn(&thread.saved);
}

inline void let_others_run() {
  if (launch.is_over) abandon_launch();
  if (!can_run_another(*here.block)) return;
  Thread& thread = *here.thread;
  here.block->ready.push(thread);
  pass_turn(&thread.saved);
}

// Volatile and atomic accesses that find one global cell unchanged for this long are a wait.
inline void note_poll(const void* address, Caller caller) {
  constexpr uint32_t kMaxPolls = 1 << 24;
  static struct {
    const void* address;
    char value;
    uint64_t progress_at;
    uint32_t count;
  } last;
  const Array* array = array_holding(reinterpret_cast<uintptr_t>(address), 1);
  if (!array || array->space != Space::global) return;
  const char value = *static_cast<const char*>(address);
  if (address != last.address || value != last.value || pace.progress_at != last.progress_at) {
    last = {address, value, pace.progress_at};
  } else if (++last.count > kMaxPolls && here.block->number + 1 < launch.blocks) {
    Finding("runaway")
        .at(caller)
        .says(
            "keeps waiting for memory to change. If a later block is to do that, it cannot: blocks "
            "run one after another here, and a GPU need not run them together either")
        .stop(cudaErrorLaunchTimeout);
  }
}

[[noreturn]] OPBOOK_COLD inline void report_outside_kernel(const char* what, Caller caller) {
  Finding("unsupported").at(caller).says("calls %s outside a kernel", what).stop();
}

OPBOOK_HOT Thread& device_thread(const char* what, Caller caller) {
  if (!here.thread) report_outside_kernel(what, caller);
  return *here.thread;
}

__attribute__((noinline)) inline void check_progress(Caller caller) {
  constexpr uint64_t kStepsBetweenChecks = 4096, kStepsInATurn = 16384;
  const Settings& settings = here.block ? *launch.settings : call.settings;
  const bool logs_steps = here.block ? launch.is_counted : settings.is_traced;
  pace.next_check = logs_steps ? 0 : pace.steps + kStepsBetweenChecks;
  if (second_write && here.block) judge_second_write();
  if (call.is_cancelled && is_in_call(caller)) abandon_call();
  // The last steps before the limit are watched one by one.
  const uint64_t limit = settings.max_steps;
  const uint64_t watched = std::min(Runaway::kWatchedSteps, limit / 2);
  if (call.is_overdue || pace.steps - pace.progress_at > limit - watched) {
    pace.next_check = 0;
    runaway.watch(caller);
    if (runaway.watched_steps >= watched) runaway.report(caller);
  } else if (runaway.watched_steps) {
    runaway.reset();
  }
  // A thread may be spinning until another one sets a flag.
  if (here.thread && pace.steps - pace.resumed_at > kStepsInATurn) let_others_run();
}

}  // namespace opbook::sim
