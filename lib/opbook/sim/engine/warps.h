// Shuffles, votes and __syncwarp: the lanes in a mask wait for each other, and then trade values.
#pragma once

#include "ordering.h"
#include "scheduler.h"
#include "traffic.h"

namespace opbook::sim {

inline const char* name_of(Collective what) {
  constexpr const char* kNames[] = {"__syncwarp",       "__shfl_sync",     "__shfl_up_sync",
                                    "__shfl_down_sync", "__shfl_xor_sync", "__ballot_sync",
                                    "__any_sync",       "__all_sync",      "__match_any_sync",
                                    "__match_all_sync", "__activemask"};
  return kNames[static_cast<int>(what)];
}

// A lane whose source would lie outside its group of `width` lanes reads its own value.
inline int source_lane(Collective what, int lane, int argument, int width) {
  const int first = lane & -width, last = first + width - 1, low = argument & (kWarp - 1);
  if (what == Collective::shuffle) return first + (argument & (width - 1));
  if (what == Collective::shuffle_up) return lane - low >= first ? lane - low : lane;
  if (what == Collective::shuffle_down) return lane + low <= last ? lane + low : lane;
  if (what == Collective::shuffle_xor) return (lane ^ low) <= last ? lane ^ low : lane;
  return lane;
}

class Warp {
 public:
  void begin_block(uint32_t first) {
    lanes_ = threads + first;
    const uint32_t count = launch.threads_per_block - first;
    gone_ = count < kWarp ? ~0u << count : 0;
    waiting_ = 0;
  }

  uint64_t join(Thread& thread, Caller caller) {
    waiting_ |= 1u << thread.lane();
    thread.caller = caller;
    if (!try_to_finish(thread)) wait(Thread::State::in_collective, caller);
    return thread.result;
  }

  // A mask may name lanes that have returned, and nobody waits for those.
  void lose(const Thread& thread) {
    gone_ |= 1u << thread.lane();
    for (int lane = 0; lane < kWarp && waiting_; ++lane) {
      if (waiting_ >> lane & 1) try_to_finish(lanes_[lane]);
    }
  }

  // For when no thread can run: lanes at one __activemask are taken to be there together.
  void answer_activemask() {
    for (int lane = 0; lane < kWarp && waiting_; ++lane) {
      const Thread& asker = lanes_[lane];
      if (!(waiting_ >> lane & 1) || asker.collective != Collective::activemask) continue;
      const uint32_t active = select(waiting_, [&](const Thread& other) {
        return other.collective == Collective::activemask && other.path == asker.path;
      });
      for (uint32_t rest = active; rest; rest &= rest - 1)
        lanes_[__builtin_ctz(rest)].result = active;
      release(active);
    }
  }

  [[noreturn]] OPBOOK_COLD void report_wait(const Thread& thread) const {
    const uint32_t absent = thread.mask & ~gone_ & ~partners_of(thread);
    const Thread& other = lanes_[__builtin_ctz(absent)];
    char doing[100] = "reaches the kernel's end without that call";
    if (other.state == Thread::State::at_barrier) std::strcpy(doing, "waits at __syncthreads");
    if (other.state == Thread::State::in_collective) {
      std::snprintf(doing, sizeof doing, "calls %s with mask 0x%08x", name_of(other.collective),
                    other.mask);
    }
    Fault("mask")
        .at(thread.caller, &thread)
        .against(other.state == Thread::State::finished ? 0 : call.program->place_of(other.caller),
                 launch.first_thread + other.number)
        .says("calls %s with mask 0x%08x, which names lane %d, but that lane %s",
              name_of(thread.collective), thread.mask, other.lane(), doing)
        .raise();
  }

 private:
  template <class Test>
  uint32_t select(uint32_t among, const Test& test) const {
    uint32_t chosen = 0;
    for (; among; among &= among - 1) {
      if (test(lanes_[__builtin_ctz(among)])) chosen |= among & -among;
    }
    return chosen;
  }

  uint32_t partners_of(const Thread& thread) const {
    return select(thread.mask & waiting_, [&](const Thread& other) {
      return other.mask == thread.mask && other.collective == thread.collective;
    });
  }

  bool try_to_finish(const Thread& thread) {
    const uint32_t present = thread.mask & ~gone_;
    if (thread.collective == Collective::activemask || present & ~waiting_) return false;
    if (partners_of(thread) != present) return false;
    if (thread.collective == Collective::syncwarp) {
      const uint32_t first = lanes_->number, count = launch.threads_per_block - first;
      ordering.sync_warp(first, count < kWarp ? thread.mask & ~(~0u << count) : thread.mask);
    }
    for (uint32_t rest = present; rest; rest &= rest - 1) {
      Thread& lane = lanes_[__builtin_ctz(rest)];
      lane.result = result_for(lane, present);
    }
    if (call.settings.is_traced) traffic.log_collective(thread.collective, lanes_->number, present);
    release(present);
    return true;
  }

  uint64_t result_for(const Thread& thread, uint32_t present) const {
    if (thread.collective <= Collective::shuffle_xor) {
      if (!(present >> thread.source_lane & 1)) report_source(thread);
      return lanes_[thread.source_lane].value;
    }
    const uint32_t equal =
        select(present, [&](auto& other) { return other.value == thread.value; });
    const uint32_t yes = thread.value ? equal : present & ~equal;
    if (thread.collective == Collective::match_any) return equal;
    if (thread.collective == Collective::match_all) return equal == present ? present : 0;
    if (thread.collective == Collective::any) return yes != 0;
    return thread.collective == Collective::all ? yes == present : yes;
  }

  [[noreturn]] OPBOOK_COLD void report_source(const Thread& thread) const {
    const int source = thread.source_lane;
    const bool exists = lanes_->number + source < launch.threads_per_block;
    Fault("mask")
        .at(thread.caller, &thread)
        .says("calls %s to read lane %d, which %s. A GPU gives it an undefined value",
              name_of(thread.collective), source,
              !(thread.mask >> source & 1) ? "is not in the mask"
              : exists                     ? "has returned"
                                           : "lies past the end of the block")
        .raise();
  }

  void release(uint32_t lanes) {
    waiting_ &= ~lanes;
    for (; lanes; lanes &= lanes - 1) {
      Thread& thread = lanes_[__builtin_ctz(lanes)];
      if (&thread != call.thread) ready.push(thread);
    }
  }

  Thread* lanes_ = nullptr;
  uint32_t gone_ = 0, waiting_ = 0;
};

inline Warp warps[Gpu::kMostThreads / kWarp];

uint64_t opbook_collective(Collective what, unsigned mask, uint64_t value, int argument,
                           int width) {
  const Caller caller = OPBOOK_CALLER;
  Thread& thread = device_thread(name_of(what), caller);
  if (what == Collective::activemask) {
    thread.path = call.program->path_to(caller);
  } else if (!(mask >> thread.lane() & 1)) {
    Fault("mask")
        .at(caller)
        .says("calls %s with mask 0x%08x, which leaves out its own lane, %d", name_of(what), mask,
              thread.lane())
        .raise();
  }
  if (width < 1 || width > kWarp || width & (width - 1)) {
    Fault("mask")
        .at(caller)
        .says("calls %s with width %d, which must be 1, 2, 4, 8, 16 or 32", name_of(what), width)
        .raise();
  }
  thread.collective = what, thread.mask = mask, thread.value = value;
  thread.source_lane = source_lane(what, thread.lane(), argument, width);
  return warps[thread.number / kWarp].join(thread, caller);
}

}  // namespace opbook::sim
