// Which earlier accesses a thread can rely on. Threads run one at a time here, but two accesses are
// ordered only if a GPU would have to order them too.
#pragma once

#include "fault.h"

namespace opbook::sim {

// Advances at each synchronization. What was done at an earlier time than `t` is "before t".
using Time = uint32_t;

class Ordering {
 public:
  Time now = 0, launch_began = 0, block_began = 0;

  void begin_call() {
    now = last_fence_ = last_atomic_ = atomic_before_barrier_ = 0;
    std::memset(fenced_in_block_, 0, sizeof fenced_in_block_);
    for (uint32_t number = 0; number < most_threads_used_; ++number) known_[number] = {};
    most_threads_used_ = 0;
  }

  void begin_launch() {
    launch_began = tick();
    fenced_threads_.clear();
    fenced_blocks_.clear();
    if (launch.threads_per_block > most_threads_used_)
      most_threads_used_ = launch.threads_per_block;
  }

  void begin_block() { block_began = barrier_ = tick(); }

  void pass_barrier() {
    barrier_ = tick();
    if (last_atomic_ > block_began) atomic_before_barrier_ = last_atomic_;
  }

  // The lanes pool what they know, so that order carries through a chain of masks.
  void sync_warp(uint32_t first, uint32_t lanes) {
    Knowledge pooled = {};
    for (uint32_t rest = lanes; rest; rest &= rest - 1) {
      const Knowledge& own = known_[first + __builtin_ctz(rest)];
      for (int lane = 0; lane < kWarp; ++lane) raise_to(pooled.lanes[lane], own.lanes[lane]);
      raise_to(pooled.atomic, own.atomic);
    }
    tick();
    for (uint32_t rest = lanes; rest; rest &= rest - 1) pooled.lanes[__builtin_ctz(rest)] = now;
    for (uint32_t rest = lanes; rest; rest &= rest - 1)
      known_[first + __builtin_ctz(rest)] = pooled;
  }

  // A fence publishes all that its thread can rely on, and a later atomic picks that up. Which
  // address the atomic uses is not looked at, which can hide a race but not invent one.
  void fence(const Thread& thread, bool reaches_other_blocks) {
    Knowledge& own = known_[thread.number];
    own.lanes[thread.lane()] = tick();
    const uint32_t first = thread.number - thread.lane();
    if (reaches_other_blocks) {
      fenced_threads_.resize(launch.first_thread + launch.threads_per_block + kWarp);
      fenced_blocks_.resize(launch.first_thread / launch.threads_per_block + 1);
      fenced_blocks_.back() = barrier_;
    }
    for (int lane = 0; lane < kWarp; ++lane) {
      raise_to(fenced_in_block_[first + lane], own.lanes[lane]);
      if (reaches_other_blocks) {
        raise_to(fenced_threads_[launch.first_thread + first + lane], own.lanes[lane]);
      }
    }
    last_fence_ = now;
  }

  void atomic(const Thread& thread) {
    if (last_fence_ > launch_began) known_[thread.number].atomic = last_atomic_ = tick();
  }

  // Whether `thread` can rely on what `other`, counted over the grid, did at `time`. The atomic
  // that announces a fence comes after it, and is published along with it.
  bool follows(const Thread& thread, uint32_t other, Time time, bool was_atomic) const {
    const Knowledge& own = known_[thread.number];
    const uint32_t number = other - launch.first_thread;
    const bool is_in_block = time >= block_began;
    if (is_in_block) {
      if (number == thread.number || time < barrier_) return true;
      if (number / kWarp == thread.number / kWarp && time < own.lanes[number % kWarp]) return true;
    }
    const Time atomic = own.atomic > atomic_before_barrier_ ? own.atomic : atomic_before_barrier_;
    if (atomic <= block_began || time >= atomic) return false;
    if (is_in_block) return (was_atomic ? block_began : time) < fenced_in_block_[number];
    const uint32_t block = other / launch.threads_per_block;
    return block < fenced_blocks_.size() &&
           (time < fenced_blocks_[block] || (was_atomic ? 0 : time) < fenced_threads_[other]);
  }

 private:
  // Times from earlier blocks stay in these tables. They are too old to order anything.
  struct Knowledge {
    Time lanes[kWarp];  // it can rely on what each lane of its warp did before this
    Time atomic;
  };

  static void raise_to(Time& time, Time other) { time = other > time ? other : time; }

  Time tick() {
    if (++now == 0) Fault("limit").says("the call synchronizes more than 2^32 times").raise();
    return now;
  }

  Time barrier_ = 0, last_fence_ = 0, last_atomic_ = 0, atomic_before_barrier_ = 0;
  uint32_t most_threads_used_ = 0;
  Knowledge known_[Gpu::kMostThreads] = {};
  Time fenced_in_block_[Gpu::kMostThreads] = {};
  std::vector<Time> fenced_threads_, fenced_blocks_;
};

inline Ordering& ordering = *new Ordering;

}  // namespace opbook::sim
