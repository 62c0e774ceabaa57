// Shuffles, votes and __syncwarp: the lanes in a mask wait for each other, and then trade values.
#pragma once

#include "matrices.h"
#include "scheduler.h"

namespace opbook::sim {

inline const char* name_of(Collective what) {
  constexpr const char* kNames[] = {"__syncwarp",
                                    "__shfl_sync",
                                    "__shfl_up_sync",
                                    "__shfl_down_sync",
                                    "__shfl_xor_sync",
                                    "__ballot_sync",
                                    "__any_sync",
                                    "__all_sync",
                                    "__match_any_sync",
                                    "__match_all_sync",
                                    "__activemask",
                                    "a __reduce function",
                                    "a matrix load or store",
                                    "a matrix load",
                                    "a matrix store",
                                    "a matrix product"};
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
    if (thread.collective >= Collective::meet) return finish(thread.collective, present, 0, false);
    const Thread& other = lanes_[__builtin_ctz(thread.mask & ~gone_ & ~present)];
    char doing[100] = "waits at __syncthreads";
    if (other.state == Thread::State::at_arrivals) std::strcpy(doing, "waits at a barrier");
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
      return other.mask == thread.mask && other.collective == thread.collective &&
             (thread.collective < Collective::meet || other.path == thread.path);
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
    } else if (what >= Collective::meet) {
      finish_as_a_warp(what, present);
    } else if (what == Collective::reduce) {
      const int64_t result = reduce(present);
      for_each(present, [=](Thread& lane) { lane.value = result; });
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
    if (launch.is_counted) traffic.log_collective(what, lanes_->number, present);
    release(present);
  }

  // Each lane is told which lanes have come to it with the same value. A GPU runs such an
  // instruction for the whole warp at once, so one that uses memory orders the lanes' accesses.
  void finish_as_a_warp(Collective what, uint32_t present) {
    const uint64_t first = lanes_[__builtin_ctz(present)].value;
    const uint32_t agreeing = select(present, [=](auto& lane) { return lane.value == first; });
    for_each(present, [=](Thread& lane) { lane.mask = present, lane.value = agreeing; });
    if (~present) return;
    if (what == Collective::multiply) return multiply(lanes_);
    if (what != Collective::meet) move_tiles(lanes_, what == Collective::load_tiles);
    if (!launch.is_fast) ordering.sync_warp(lanes_->number, present);
  }

  int64_t reduce(uint32_t present) const {
    const Thread& first = lanes_[__builtin_ctz(present)];
    int64_t result = first.value;
    for_each(present & (present - 1), [&](const Thread& lane) {
      const int64_t value = lane.value;
      const int64_t by[] = {result + value, std::min(result, value), std::max(result, value),
                            result & value, result | value,          result ^ value};
      result = by[first.source_lane];
    });
    return result;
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

int64_t opbook_reduce(Reduction how, unsigned mask, int64_t value) {
  const Caller caller = OPBOOK_CALLER;
  Thread& thread = lane_in(Collective::reduce, mask, caller);
  thread.value = value, thread.source_lane = static_cast<int>(how);
  Lanes(thread).join(thread, caller);
  return thread.value;
}

inline void join_whole_warp(Collective what, const void* part, uint64_t matrix, Caller caller) {
  Thread& thread = lane_in(what, ~0u, caller);
  thread.given = part, thread.value = matrix, thread.path = launch.is_fast ? 0 : path_to(caller);
  Lanes(thread).join(thread, caller);
  if (~thread.mask) {
    Finding("mask")
        .at(caller)
        .says("comes to %s, which needs all 32 lanes of its warp, and lane %d does not come",
              name_of(what), __builtin_ctz(~thread.mask))
        .stop(cudaErrorIllegalInstruction);
  }
  if (!(thread.value >> thread.lane() & 1)) {
    Finding("mask")
        .at(caller)
        .says(
            "gives wmma another address or stride than lane 0 does. The lanes of a warp share "
            "one matrix")
        .stop(cudaErrorIllegalInstruction);
  }
}

void opbook_as_a_warp(Collective what, const void* part) {
  join_whole_warp(what, part, 0, OPBOOK_CALLER);
}

void opbook_meet_at_matrix(const void* first, size_t stride_bytes) {
  const Caller caller = OPBOOK_CALLER;
  const auto address = reinterpret_cast<uintptr_t>(first);
  join_whole_warp(Collective::meet, nullptr, address ^ stride_bytes << 47, caller);
  // The guide asks for addresses that are multiples of 32, and tuned code gets along with 16.
  if (launch.is_fast || (address | stride_bytes) % 16 == 0) return;
  Finding finding("misaligned");
  if (stride_bytes % 16) {
    finding.says("gives wmma a stride of %zu bytes, which must be a multiple of 16", stride_bytes);
  } else {
    finding.says("gives wmma a matrix that starts %zu bytes past a multiple of 16", address % 16);
  }
  finding.at(caller).stop(cudaErrorMisalignedAddress);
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
