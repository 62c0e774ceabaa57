// Shuffles, votes and __syncwarp: the lanes in a mask wait for each other, and then trade values.
#pragma once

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
  return (lane ^ low) <= last ? lane ^ low : lane;
}

// The warp of a thread in the running block.
class Lanes {
 public:
  explicit Lanes(const Thread& thread)
      : lanes_(here.block->threads + thread.number - thread.lane()),
        gone_(here.block->warps[thread.number / kWarp].gone),
        waiting_(here.block->warps[thread.number / kWarp].waiting) {}

  void join(Thread& thread, Caller caller) {
    waiting_ |= 1u << thread.lane();
    thread.caller = caller;
    if (!try_to_finish(thread)) wait(Thread::State::in_collective, caller);
  }

  // A mask may name lanes that have exited, and nobody waits for those.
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
      for_each(active, [=](Thread& lane) { lane.value = active; });
      release(active);
    }
  }

  // For when no thread can run still: a lane in the mask will never come, so do without it.
  OPBOOK_COLD void give_up_waiting() {
    if (!waiting_) return;
    const Thread& thread = lanes_[__builtin_ctz(waiting_)];
    const uint32_t present = partners_of(thread);
    const Thread& other = lanes_[__builtin_ctz(thread.mask & ~gone_ & ~present)];
    char doing[100] = "waits at __syncthreads";
    if (other.state == Thread::State::in_collective) {
      std::snprintf(doing, sizeof doing, "calls %s with mask 0x%08x", name_of(other.collective),
                    other.mask);
    }
    Finding("mask")
        .at(thread.caller, &thread)
        .against(launch.is_fast ? nullptr : line_of(other.caller, &other), number_in_grid(other))
        .says("calls %s with mask 0x%08x, which names lane %d, but that lane %s",
              name_of(thread.collective), thread.mask, other.lane(), doing)
        .report();
    finish(thread.collective, present, present, false);
  }

 private:
  template <class Visit>
  void for_each(uint32_t lanes, const Visit& visit) const {
    for (; lanes; lanes &= lanes - 1) visit(lanes_[__builtin_ctz(lanes)]);
  }

  template <class Test>
  uint32_t select(uint32_t among, const Test& test) const {
    uint32_t chosen = 0;
    for_each(among, [&](const Thread& lane) { chosen |= uint32_t{test(lane)} << lane.lane(); });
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
    finish(thread.collective, present, thread.mask, !launch.is_fast);
    return true;
  }

  void finish(Collective what, uint32_t present, uint32_t mask, bool checks_sources) {
    if (what == Collective::syncwarp) {
      const uint32_t first = lanes_->number, count = launch.threads_per_block - first;
      if (!launch.is_fast) ordering.sync_warp(first, count < kWarp ? mask & ~(~0u << count) : mask);
    } else if (what <= Collective::shuffle_xor) {
      for_each(present, [&](const Thread& lane) {
        if (present >> lane.source_lane & 1) {
          std::memcpy(lane.received, lanes_[lane.source_lane].given, lane.bytes);
        } else if (checks_sources) {
          report_source(lane);
        }
      });
    } else {
      uint32_t results[kWarp];
      for_each(present, [&](const Thread& lane) { results[lane.lane()] = vote(lane, present); });
      for_each(present, [&](Thread& lane) { lane.value = results[lane.lane()]; });
    }
    if (launch.is_traced) traffic.log_collective(what, lanes_->number, present);
    release(present);
  }

  uint32_t vote(const Thread& thread, uint32_t present) const {
    const uint32_t equal =
        select(present, [&](auto& other) { return other.value == thread.value; });
    const uint32_t yes = thread.value ? equal : present & ~equal;
    if (thread.collective == Collective::match_any) return equal;
    if (thread.collective == Collective::match_all) return equal == present ? present : 0;
    if (thread.collective == Collective::any) return yes != 0;
    return thread.collective == Collective::all ? yes == present : yes;
  }

  OPBOOK_COLD void report_source(const Thread& thread) const {
    const int source = thread.source_lane;
    const bool exists = lanes_->number + source < launch.threads_per_block;
    Finding("mask")
        .as_warning()
        .at(thread.caller, &thread)
        .says("calls %s to read lane %d, which %s. A GPU gives it an undefined value",
              name_of(thread.collective), source,
              !(thread.mask >> source & 1) ? "is not in the mask"
              : exists                     ? "has returned"
                                           : "lies past the end of the block")
        .report();
  }

  void release(uint32_t lanes) {
    waiting_ &= ~lanes;
    for_each(lanes, [](Thread& lane) {
      if (&lane != here.thread) here.block->ready.push(lane);
    });
  }

  Thread* const lanes_;
  uint32_t &gone_, &waiting_;
};

inline Thread& lane_in(Collective what, unsigned mask, Caller caller) {
  Thread& thread = device_thread(name_of(what), caller);
  if (what != Collective::activemask && !(mask >> thread.lane() & 1)) {
    Finding("mask")
        .at(caller)
        .says("calls %s with mask 0x%08x, which leaves out its own lane, %d", name_of(what), mask,
              thread.lane())
        .report();
    mask = 1u << thread.lane();
  }
  thread.collective = what, thread.mask = mask;
  return thread;
}

uint64_t opbook_vote(Collective what, unsigned mask, uint64_t value) {
  const Caller caller = OPBOOK_CALLER;
  Thread& thread = lane_in(what, mask, caller);
  if (what == Collective::activemask) thread.path = path_to(caller);
  thread.value = value;
  Lanes(thread).join(thread, caller);
  return thread.value;
}

void opbook_shuffle(Collective what, unsigned mask, const void* given, void* received, size_t bytes,
                    int argument, int width) {
  const Caller caller = OPBOOK_CALLER;
  Thread& thread = lane_in(what, mask, caller);
  if (width < 1 || width > kWarp || width & (width - 1)) {
    Finding("mask")
        .at(caller)
        .says("calls %s with width %d, which must be 1, 2, 4, 8, 16 or 32", name_of(what), width)
        .report();
    width = kWarp;
  }
  thread.given = given, thread.received = received, thread.bytes = bytes;
  thread.source_lane = source_lane(what, thread.lane(), argument, width);
  Lanes(thread).join(thread, caller);
}

}  // namespace opbook::sim
