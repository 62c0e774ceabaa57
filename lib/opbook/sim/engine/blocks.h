// Runs one block, from barrier to barrier.
#pragma once

#include "warps.h"

namespace opbook::sim {

// A fiber's life. It runs one thread after another, and is tied to a thread only if that one waits.
void run_threads() {
  Block& block = *here.block;
  do {
    Thread& thread = *(block.starting = block.threads + block.started++);
    thread.stack = here.stack, thread.state = Thread::State::ready,
    thread.cycles = thread.alignment = 0;
    threadIdx = thread.index;
    here.thread = nullptr;  // until it enters the kernel, it is copying the host's arguments
    try {
      launch.body(launch.arguments.data());
    } catch (...) {
      Finding("unsupported").says("a kernel throws an exception, which CUDA does not allow").stop();
    }
    if (!launch.is_fast && second_write) judge_second_write();
    if (thread.state != Thread::State::finished) thread.state = Thread::State::returned;
    ++block.exited;
    Lanes(thread).lose(thread);
  } while (block.started < launch.threads_per_block);
  void* unused;
  pass_turn(&unused);
}

// Whole warps that miss a barrier, or wait at another, do no harm on today's GPUs.
OPBOOK_COLD inline void report_barrier(std::span<Thread> threads, const Thread& waiting) {
  auto is_elsewhere = [](const Thread& a, const Thread& b) {
    return b.state == Thread::State::finished ||
           (b.state == Thread::State::at_barrier && b.path != a.path);
  };
  auto finding = [&](const Thread& a, const Thread& b) {
    const Line* line = b.has_exited() ? nullptr : line_of(b.caller, &b);
    return Finding("barrier").at(a.caller, &a).against(line, number_in_grid(b));
  };
  for (size_t first = 0; first < threads.size(); first += kWarp) {
    const auto warp = threads.subspan(first, std::min<size_t>(kWarp, threads.size() - first));
    const auto lane =
        std::find_if(warp.begin(), warp.end(), [](auto& t) { return !t.has_exited(); });
    for (const Thread& other : warp) {
      if (lane != warp.end() && is_elsewhere(*lane, other)) return finding(*lane, other).report();
    }
  }
  for (const Thread& other : threads) {
    if (is_elsewhere(waiting, other)) return finding(waiting, other).as_warning().report();
  }
}

inline void release_barrier(Block& block) {
  block.votes = {std::exchange(block.yes_votes, 0),
                 static_cast<int>(launch.threads_per_block - block.exited)};
  for (Thread& thread : std::span(block.threads, launch.threads_per_block)) {
    if (!thread.has_exited()) block.ready.push(thread);
  }
  ++block.barriers_passed;
}

// No thread can run. Lets some go on, and returns false if the block is done or waits for the grid.
inline bool unblock(Block& block) {
  const std::span threads(block.threads, launch.threads_per_block);
  const bool is_done = block.exited == threads.size();
  if (is_done && launch.is_counted) traffic.end_phase();
  if (is_done) return false;

  for (size_t first = 0; first < threads.size(); first += kWarp) {
    Lanes(threads[first]).answer_activemask();
  }
  if (!block.ready.is_empty()) return true;
  if (std::exchange(block.has_stalled, false)) {
    for (Thread& thread : threads) {
      if (thread.state == Thread::State::stalled) block.ready.push(thread);
    }
    return true;
  }
  for (size_t first = 0; first < threads.size(); first += kWarp) {
    if (block.warps[first / kWarp].waiting) Lanes(threads[first]).give_up_waiting();
  }
  if (!block.ready.is_empty()) return true;

  if (block.waits_for_arrivals) {
    // Nobody is left to arrive. One of those that wait is woken, to report that.
    block.ready.push(*std::find_if(threads.begin(), threads.end(), [](const Thread& thread) {
      return thread.state == Thread::State::at_arrivals;
    }));
    return true;
  }

  if (!launch.is_fast) {
    const Thread* waiting = threads.data();
    while (waiting->has_exited()) ++waiting;
    bool is_met = true;
    for (const Thread& thread : threads) {
      is_met &= thread.state == Thread::State::returned ||
                (thread.state == Thread::State::at_barrier && thread.path == waiting->path);
    }
    if (!is_met) report_barrier(threads, *waiting);
    if (launch.is_counted)
      traffic.log_barrier(line_of(waiting->caller, waiting)), traffic.end_phase();
    ordering.pass_barrier();
  }
  if (!block.waits_for_grid) release_barrier(block);
  return !block.waits_for_grid;
}

// Readies this system thread, and a block's room, for the launch.
inline void join_launch(Block& block) {
  here.block = &block;
  gridDim = launch.config.grid, blockDim = launch.config.block;
  block.dynamic_shared->bytes = launch.config.shared_bytes;
  block.windows.clear();
  uint3 index = {};
  for (uint32_t number = 0; number < launch.threads_per_block; ++number) {
    block.threads[number].number = number, block.threads[number].index = index;
    if (++index.x == blockDim.x) index.x = 0, ++index.y;
    if (index.y == blockDim.y) index.y = 0, ++index.z;
  }
}

inline void continue_block(Block& block) {
  const Stack own = here.stack;
  do {
    pass_turn(&block.scheduler);
    here.stack = own, here.thread = nullptr;
  } while (!launch.is_over && unblock(block));
}

inline void run_block(uint64_t number) {
  Block& block = *here.block;
  static_cast<Progress&>(block) = {number};
  blockIdx = index_of(number, launch.config.grid);
  block.ready.clear();
  for (uint32_t first = 0; first < launch.threads_per_block; first += kWarp) {
    const uint32_t lanes = launch.threads_per_block - first;
    block.warps[first / kWarp] = {lanes < kWarp ? ~0u << lanes : 0, 0};
  }
  continue_block(block);
}

inline Block* new_block() {
  auto* block = new Block;
  block->dynamic_shared = memory.allocate(kMaxSharedBytes, Origin::variable);
  if (!block->dynamic_shared) Finding("limit").says("there is no room for shared memory").stop();
  block->dynamic_shared->space = Space::shared;
  return block;
}

// The one that the launching thread uses, and that all checked launches run in.
inline Block& first_block() {
  static Block* const block = new_block();
  return *block;
}

void* opbook_dynamic_shared() {
  return (here.block ? *here.block : first_block()).dynamic_shared->data;
}

OPBOOK_HOT void wait_at_barrier(Caller caller, bool votes_yes = false) {
  Thread& thread = device_thread("__syncthreads", caller);
  if (!launch.is_fast) thread.path = path_to(caller);
  here.block->yes_votes += votes_yes;
  wait(Thread::State::at_barrier, caller);
}

Votes opbook_barrier(int predicate) {
  wait_at_barrier(OPBOOK_CALLER, predicate);
  return here.block->votes;
}

void opbook_sync_threads() { wait_at_barrier(OPBOOK_CALLER); }

#if defined(__x86_64__) && defined(__linux__)
// Fast code jumps here in place of that call, and is jumped back to. A `ret` would be mispredicted
// every time, since the next thread goes on from the barrier before this one.
asm(R"(.text; .p2align 4; .globl opbook_jump_to_barrier; .type opbook_jump_to_barrier, @function
opbook_jump_to_barrier:
  pushq %rdi; pushq %rbp; pushq %rbx; pushq %r12; pushq %r13; pushq %r14; pushq %r15
  movq %rbp, %rsi; movq %rsp, %rdx; pushq %rax
  call opbook_park_at_barrier
  movq %rax, %rsp
  popq %r15; popq %r14; popq %r13; popq %r12; popq %rbx; popq %rbp; popq %rax
  jmp *%rax
)");

extern "C" __attribute__((used)) void* opbook_park_at_barrier(Caller caller, void* saved) {
  Thread& thread = device_thread("__syncthreads", caller);
  thread.state = Thread::State::at_barrier, thread.saved = saved;
  return next_turn();
}
#endif

void opbook_reach_end_of_kernel() { here.thread->state = Thread::State::finished; }

void opbook_fence(bool reaches_other_blocks) {
  const Thread& thread = device_thread("__threadfence", OPBOOK_CALLER);
  if (launch.is_fast) return __atomic_thread_fence(__ATOMIC_SEQ_CST);
  ordering.fence(thread, reaches_other_blocks);
}

// It speeds up as it is read, so that a loop which waits for a billion cycles soon ends.
long long opbook_clock() {
  Thread& thread = device_thread("clock64", OPBOOK_CALLER);
  say_times_are_simulated();
  return thread.cycles += 100 + std::min<int64_t>(thread.cycles / 64, 1 << 24);
}

unsigned opbook_multiprocessor() { return here.block->number % model.multiprocessors; }

OPBOOK_EXPORT bool opbook_is_on_device() { return here.thread; }

}  // namespace opbook::sim
