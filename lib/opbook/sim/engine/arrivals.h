// Barriers that count arrivals: cuda::barrier, PTX's numbered ones, and those of large tiles.
#pragma once

#include "accesses.h"

namespace opbook::sim {

inline void complete_phase(Arrivals& barrier) {
  if (!launch.is_fast) {
    copies.land_all_bound_to(&barrier);
    ordering.fence(*here.thread, false);
    barrier.completed_at = ordering.tick();
  }
  barrier.pending = barrier.expected, barrier.parity = !barrier.parity;
  for (Thread& thread : std::span(here.block->threads, here.block->started)) {
    if (thread.state != Thread::State::at_arrivals || thread.given != &barrier) continue;
    thread.value = barrier.completed_at;
    thread.given = nullptr, --here.block->waits_for_arrivals;
    here.block->ready.push(thread);
  }
}

inline bool arrive(Arrivals& barrier, int count, Caller caller) {
  if (count > static_cast<int>(barrier.pending)) {
    Finding("barrier")
        .at(caller)
        .says("arrives %d times at a barrier that expects %d more", count, barrier.pending)
        .stop();
  }
  const bool parity = barrier.parity;
  if (!launch.is_fast) ordering.fence(*here.thread, false);
  if (!(barrier.pending -= count)) {
    if (launch.is_counted) traffic.log_barrier(line_of(caller));
    complete_phase(barrier);
  }
  return parity;
}

bool opbook_arrive(Arrivals* barrier, int count, bool leaves) {
  const Caller caller = OPBOOK_CALLER;
  device_thread("a barrier's arrive", caller);
  check_access(barrier, sizeof *barrier, Kind::read, caller);  // which must follow its `init`
  barrier->expected -= leaves;
  return arrive(*barrier, count, caller);
}

inline void await(const Arrivals& barrier, bool parity, Caller caller) {
  Thread& thread = *here.thread;
  thread.given = &barrier, thread.value = barrier.completed_at;
  if (barrier.parity == parity) {
    ++here.block->waits_for_arrivals;
    wait(Thread::State::at_arrivals, caller);
    if (thread.given) {
      Finding("barrier")
          .at(caller)
          .says("waits at a barrier that needs %d more arrivals, and no thread is left to come",
                barrier.pending)
          .stop();
    }
  }
  if (!launch.is_fast) ordering.pick_up(thread, thread.value);
}

void opbook_await(const Arrivals* barrier, bool parity) {
  device_thread("a barrier's wait", OPBOOK_CALLER);
  await(*barrier, parity, OPBOOK_CALLER);
}

void opbook_numbered_barrier(unsigned number, int threads, bool waits) {
  const Caller caller = OPBOOK_CALLER;
  device_thread("a barrier", caller);
  Arrivals& barrier = here.block->numbered[number % kNumberedBarriers];
  if (barrier.pending == barrier.expected) barrier.pending = barrier.expected = threads;
  const bool parity = arrive(barrier, 1, caller);
  if (waits) await(barrier, parity, caller);
}

}  // namespace opbook::sim
