// Runs one block, from barrier to barrier.
#pragma once

#include "traffic.h"
#include "warps.h"

namespace opbook::sim {

inline Votes barrier_votes;

// The first read of shared memory that found nothing. Its thread stops there and the others go on,
// because if one of them then writes the cell, the fault is a race.
struct EmptyRead {
  const Thread* thread;
  const Array* array;
  uintptr_t address;
  size_t size;
  Kind kind;
};
inline EmptyRead empty_read;

void thread_main() {
  try {
    launch.body(launch.arguments);
  } catch (...) {
    Fault("unsupported").says("a kernel throws an exception, which CUDA does not allow").raise();
  }
  Thread& thread = *call.thread;
  if (thread.state != Thread::State::finished) {
    thread.state = Thread::State::returned;
    warps[thread.number / kWarp].lose(thread);
  }
  pass_turn(&thread.saved);
}

[[noreturn]] OPBOOK_COLD inline void report_barrier(const Thread& waiting, const Thread& other) {
  const bool is_done = other.state == Thread::State::finished;
  Fault("barrier")
      .at(waiting.caller, &waiting)
      .against(is_done ? 0 : call.program->place_of(other.caller),
               launch.first_thread + other.number)
      .raise();
}

// No thread can run. Lets those at a barrier pass, and returns false if the block is done.
inline bool unblock() {
  const uint32_t count = launch.threads_per_block;
  for (uint32_t first = 0; first < count; first += kWarp) warps[first / kWarp].answer_activemask();
  if (!ready.is_empty()) return true;
  if (const EmptyRead& read = empty_read; read.thread) {
    Fault("uninitialized")
        .at(read.thread->caller, read.thread)
        .touching(*read.array, read.address, read.size, read.kind)
        .raise();
  }

  const Thread* waiting = nullptr;
  for (const Thread* thread = threads; thread < threads + count; ++thread) {
    if (thread->state == Thread::State::in_collective) {
      warps[thread->number / kWarp].report_wait(*thread);
    }
    if (!waiting && thread->state == Thread::State::at_barrier) waiting = thread;
  }
  if (call.settings.is_traced) traffic.end_phase();
  if (!waiting) return false;

  barrier_votes = {};
  for (Thread* thread = threads; thread < threads + count; ++thread) {
    if (thread->state == Thread::State::returned) continue;
    if (thread->state == Thread::State::finished || thread->path != waiting->path) {
      report_barrier(*waiting, *thread);
    }
    barrier_votes.yes += thread->value, ++barrier_votes.of;
    ready.push(*thread);
  }
  ordering.pass_barrier();
  ++launch.barriers_passed;
  return true;
}

inline void run_block(uint32_t block) {
  opbook_builtins.block_index = index_of(block, launch.config.grid);
  launch.first_thread = block * launch.threads_per_block;
  launch.barriers_passed = 0;
  call.progress_at = call.steps;
  empty_read = {};
  ordering.begin_block();
  ready.clear();
  for (uint32_t number = 0; number < launch.threads_per_block; ++number) {
    if (number % kWarp == 0) warps[number / kWarp].begin_block(number);
    threads[number].saved = nullptr;
    ready.push(threads[number]);
  }
  do {
    pass_turn(&call.host);
  } while (!launch.is_refused && unblock());
  if (call.settings.is_traced) traffic.end_block();
}

Votes opbook_barrier(int predicate) {
  const Caller caller = OPBOOK_CALLER;
  Thread& thread = device_thread("__syncthreads", caller);
  thread.path = call.program->path_to(caller);
  thread.value = predicate != 0;
  wait(Thread::State::at_barrier, caller);
  return barrier_votes;
}

void opbook_reach_end_of_kernel() { call.thread->state = Thread::State::finished; }

void opbook_fence(bool reaches_other_blocks) {
  ordering.fence(device_thread("__threadfence", OPBOOK_CALLER), reaches_other_blocks);
}

}  // namespace opbook::sim
