// Which earlier accesses of its launch a thread can rely on. Threads run one at a time here, but
// two accesses are ordered only if a GPU would have to order them too.
#pragma once

#include "reporting.h"

namespace opbook::sim {

class Ordering {
 public:
  Time now = 0, launch_began = 0, grid_barrier = 0, block_began = 0, barrier = 0;

  Time tick() {
    if (++now == 0) Finding("limit").says("the launch synchronizes more than 2^31 times").stop();
    return now;
  }

  void begin_launch() { pass_grid_barrier(), launch_began = now; }

  // All blocks then begin again, in their order.
  void pass_grid_barrier() {
    grid_barrier = tick();
    blocks_began_.clear();
    fenced_threads_.clear();
    fenced_blocks_.clear();
  }

  void begin_block(size_t number) {
    blocks_began_.resize(number + 1, block_began = barrier = tick());
  }

  // The thread that left this stamp in the current launch, counted over the grid.
  int64_t thread_of(Stamp stamp) const {
    return block_of(stamp) * launch.threads_per_block + stamp.thread();
  }

  void pass_barrier() {
    barrier = tick();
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
    const size_t first_thread = here.block->number * launch.threads_per_block;
    if (reaches_other_blocks) {
      fenced_threads_.resize(first_thread + launch.threads_per_block + kWarp);
      fenced_blocks_.resize(here.block->number + 1);
      fenced_blocks_.back() = barrier;
    }
    for (int lane = 0; lane < kWarp; ++lane) {
      raise_to(fenced_in_block_[first + lane], own.lanes[lane]);
      if (reaches_other_blocks) {
        raise_to(fenced_threads_[first_thread + first + lane], own.lanes[lane]);
      }
    }
    last_fence_ = now;
  }

  void atomic(const Thread& thread) {
    if (last_fence_ > launch_began) known_[thread.number].atomic = last_atomic_ = tick();
  }

  // For a wait at a barrier of arrivals, each of which is a fence.
  void pick_up(const Thread& thread, Time completed_at) {
    raise_to(known_[thread.number].atomic, completed_at);
  }

  // Whether `thread` can rely on an access of this launch. The atomic that announces a fence comes
  // after it, and is published along with it.
  bool follows(const Thread& thread, Stamp earlier) const {
    const Knowledge& own = known_[thread.number];
    const uint32_t number = earlier.thread();
    const Time time = earlier.time();
    const bool was_atomic = earlier.kind() > Kind::write;
    const bool is_in_block = time >= block_began;
    if (time < grid_barrier) return true;
    if (is_in_block) {
      if (number == thread.number || time < barrier) return true;
      if (number / kWarp == thread.number / kWarp && time < own.lanes[number % kWarp]) return true;
    }
    const Time atomic = own.atomic > atomic_before_barrier_ ? own.atomic : atomic_before_barrier_;
    if (atomic <= block_began || time >= atomic) return false;
    if (is_in_block) return (was_atomic ? block_began : time) < fenced_in_block_[number];
    const size_t block = block_of(earlier);
    return block < fenced_blocks_.size() &&
           (time < fenced_blocks_[block] ||
            (was_atomic ? 0 : time) < fenced_threads_[thread_of(earlier)]);
  }

 private:
  // Times from earlier blocks stay in these tables. They are too old to order anything.
  struct Knowledge {
    Time lanes[kWarp];  // it can rely on what each lane of its warp did before this
    Time atomic;
  };

  static void raise_to(Time& time, Time other) { time = other > time ? other : time; }

  size_t block_of(Stamp stamp) const {
    const auto after = std::upper_bound(blocks_began_.begin(), blocks_began_.end(), stamp.time());
    return after - blocks_began_.begin() - 1;
  }

  Time last_fence_ = 0, last_atomic_ = 0, atomic_before_barrier_ = 0;
  Knowledge known_[kMaxThreads] = {};
  Time fenced_in_block_[kMaxThreads] = {};
  std::vector<Time> blocks_began_, fenced_threads_, fenced_blocks_;
};

inline Ordering& ordering = *new Ordering;

}  // namespace opbook::sim
