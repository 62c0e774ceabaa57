// Cooperative groups: blocks, tiles, coalesced groups and the grid.
#pragma once
#define _COOPERATIVE_GROUPS_H_

#ifdef __CUDACC__
#include <opbook/sim/library_kernels.h>

namespace cooperative_groups {

namespace details {

using namespace opbook::sim;

inline unsigned threads_in_block() { return blockDim.x * blockDim.y * blockDim.z; }
inline unsigned lanes_below() { return (1u << lane_in_warp()) - 1; }

// The lanes of this thread's tile, as far as the block has them.
inline unsigned tile_mask(unsigned threads) {
  return threads >= kWarp ? ~0u : ((1u << threads) - 1) << (lane_in_warp() & -threads);
}

// Tiles of one size have a barrier each.
inline void sync_large_tile(unsigned threads) {
  const unsigned number = kMaxThreads / threads + thread_in_block() / threads;
  opbook_numbered_barrier(kPtxBarriers + number, threads, true);
}

}  // namespace details

// Any group but the grid.
class thread_group {
 public:
  thread_group(unsigned mask, unsigned threads, unsigned index = 0, unsigned groups = 1)
      : mask_(mask), threads_(threads), index_(index), groups_(groups) {}

  unsigned long long num_threads() const { return threads_; }
  unsigned long long size() const { return threads_; }
  unsigned long long thread_rank() const {
    return mask_ ? __popc(mask_ & details::lanes_below()) : details::thread_in_block() % threads_;
  }
  void sync() const {
    if (mask_) return __syncwarp(mask_);
    threads_ == details::threads_in_block() ? __syncthreads() : details::sync_large_tile(threads_);
  }

  unsigned opbook_mask() const { return mask_; }

 protected:
  unsigned mask_;  // 0 for a group of several warps
  unsigned threads_, index_, groups_;
};

class thread_block : public thread_group {
 public:
  thread_block() : thread_group(0, details::threads_in_block()) {}

  static void sync() { __syncthreads(); }
  static unsigned thread_rank() { return details::thread_in_block(); }
  static unsigned num_threads() { return details::threads_in_block(); }
  static unsigned size() { return num_threads(); }
  static dim3 group_index() { return blockIdx; }
  static dim3 thread_index() { return threadIdx; }
  static dim3 dim_threads() { return blockDim; }
  static dim3 group_dim() { return blockDim; }
};

// Before compute capability 8.0, large tiles need it. Here they have their own.
template <unsigned = 1024>
struct block_tile_memory {};

inline thread_block this_thread_block() { return {}; }
template <unsigned kThreads>
thread_block this_thread_block(block_tile_memory<kThreads>&) {
  return {};
}

class grid_group {
  using Count = unsigned long long;

 public:
  static bool is_valid() { return details::opbook_is_cooperative(); }
  static void sync() { details::opbook_sync_grid(); }
  static Count num_blocks() { return Count{gridDim.x} * gridDim.y * gridDim.z; }
  static Count block_rank() {
    return (Count{blockIdx.z} * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  }
  static Count num_threads() { return num_blocks() * thread_block::size(); }
  static Count size() { return num_threads(); }
  static Count thread_rank() {
    return block_rank() * thread_block::size() + thread_block::thread_rank();
  }
  static dim3 block_index() { return blockIdx; }
  static dim3 dim_blocks() { return gridDim; }
  static dim3 group_dim() { return gridDim; }
  static dim3 dim_threads() {
    return {gridDim.x * blockDim.x, gridDim.y * blockDim.y, gridDim.z * blockDim.z};
  }
  static dim3 thread_index() {
    return {blockIdx.x * blockDim.x + threadIdx.x, blockIdx.y * blockDim.y + threadIdx.y,
            blockIdx.z * blockDim.z + threadIdx.z};
  }
};

inline grid_group this_grid() { return {}; }

// Any lanes of one warp. Ranks and the bits of votes count its own lanes only.
class coalesced_group : public thread_group {
 public:
  explicit coalesced_group(unsigned mask, unsigned index = 0, unsigned groups = 1)
      : thread_group(mask, __popc(mask), index, groups) {}

  unsigned num_threads() const { return threads_; }
  unsigned size() const { return threads_; }
  unsigned thread_rank() const { return thread_group::thread_rank(); }
  unsigned meta_group_rank() const { return index_; }
  unsigned meta_group_size() const { return groups_; }

  template <class Value>
  Value shfl(Value value, unsigned rank) const {
    unsigned lanes = mask_;
    for (rank %= threads_; rank; --rank) lanes &= lanes - 1;
    return shuffle_object(details::Collective::shuffle, mask_, value, __ffs(lanes) - 1, 32);
  }
  template <class Value>
  Value shfl_down(Value value, unsigned delta) const {
    return shfl(value, thread_rank() + (thread_rank() + delta < threads_ ? delta : 0));
  }
  template <class Value>
  Value shfl_up(Value value, unsigned delta) const {
    return shfl(value, thread_rank() - (delta <= thread_rank() ? delta : 0));
  }

  int any(int predicate) const { return __any_sync(mask_, predicate); }
  int all(int predicate) const { return __all_sync(mask_, predicate); }
  unsigned ballot(int predicate) const { return by_rank(__ballot_sync(mask_, predicate)); }
  template <class Value>
  unsigned match_any(Value value) const {
    return by_rank(__match_any_sync(mask_, value));
  }
  template <class Value>
  unsigned match_all(Value value, int& all_match) const {
    return by_rank(__match_all_sync(mask_, value, &all_match));
  }

 private:
  unsigned by_rank(unsigned lanes) const {
    unsigned ranks = 0;
    for (unsigned rest = mask_, rank = 0; rest; rest &= rest - 1, ++rank) {
      ranks |= unsigned((lanes & rest & -rest) != 0) << rank;
    }
    return ranks;
  }
};

inline coalesced_group coalesced_threads() { return coalesced_group(__activemask()); }

namespace details {

template <unsigned kThreads, bool = (kThreads > kWarp)>
class Tile : public coalesced_group {
 public:
  Tile(unsigned index, unsigned tiles) : coalesced_group(tile_mask(kThreads), index, tiles) {}

#define OPBOOK_TILE_SHUFFLE(name, what)                                        \
  template <class Value>                                                       \
  Value name(Value value, int argument) const {                                \
    return shuffle_object(Collective::what, mask_, value, argument, kThreads); \
  }
  OPBOOK_TILE_SHUFFLE(shfl, shuffle)
  OPBOOK_TILE_SHUFFLE(shfl_up, shuffle_up)
  OPBOOK_TILE_SHUFFLE(shfl_down, shuffle_down)
  OPBOOK_TILE_SHUFFLE(shfl_xor, shuffle_xor)
};

template <unsigned kThreads>
class Tile<kThreads, true> : public thread_group {
 public:
  Tile(unsigned index, unsigned tiles) : thread_group(0, kThreads, index, tiles) {}

  unsigned meta_group_rank() const { return index_; }
  unsigned meta_group_size() const { return groups_; }

  // One lane of each warp gives a value. `use` gets those of all the tile's warps.
  template <class Value, class Use>
  auto across_warps(const Value& value, unsigned giver, const Use& use) const {
    Value* const slots = own_shared<Value[kMaxThreads / kWarp]>();
    if (lane_in_warp() == giver) slots[thread_in_block() / kWarp] = value;
    sync();
    const auto result = use(slots + thread_in_block() / kThreads * (kThreads / kWarp));
    sync();
    return result;
  }

  template <class Value>
  Value shfl(Value value, unsigned rank) const {
    return across_warps(value, rank % kWarp,
                        [=](Value* all) { return all[rank % kThreads / kWarp]; });
  }
  int any(int predicate) const {
    return across_warps(__any_sync(~0u, predicate), 0, [](int* all) {
      int found = 0;
      for (unsigned warp = 0; warp < kThreads / kWarp; ++warp) found |= all[warp];
      return found;
    });
  }
  int all(int predicate) const { return !any(!predicate); }
};

}  // namespace details

template <unsigned kThreads, class Parent = void>
class thread_block_tile : public details::Tile<kThreads> {
  static_assert(kThreads && kThreads <= 1024 && !(kThreads & (kThreads - 1)),
                "a tile's size must be a power of two, up to 1,024");

 public:
  using details::Tile<kThreads>::Tile;
  template <class Other>
  thread_block_tile(const thread_block_tile<kThreads, Other>& other)
      : details::Tile<kThreads>(other) {}

  static constexpr unsigned num_threads() { return kThreads; }
  static constexpr unsigned size() { return kThreads; }
  static unsigned thread_rank() { return details::thread_in_block() % kThreads; }
};

template <unsigned kThreads, class Parent>
thread_block_tile<kThreads, Parent> tiled_partition(const Parent& parent) {
  return {unsigned(parent.thread_rank()) / kThreads,
          (unsigned(parent.size()) + kThreads - 1) / kThreads};
}

inline thread_block_tile<1> this_thread() { return {0, 1}; }

inline coalesced_group tiled_partition(const thread_group& parent, unsigned threads) {
  if (!threads || threads > 32 || threads & (threads - 1)) __trap();  // as CUDA's does
  const unsigned index = parent.thread_rank() / threads;
  unsigned mask = parent.opbook_mask() ? 0 : details::tile_mask(threads);
  for (unsigned rest = parent.opbook_mask(), rank = 0; rest; rest &= rest - 1, ++rank) {
    if (rank / threads == index) mask |= rest & -rest;
  }
  return coalesced_group(mask, index, (parent.size() + threads - 1) / threads);
}

template <class Label>
coalesced_group labeled_partition(const coalesced_group& parent, Label label) {
  using Bits = std::conditional_t<std::is_pointer_v<Label>, size_t, Label>;
  const unsigned mask = __match_any_sync(parent.opbook_mask(), Bits(label));
  const unsigned leaders = __ballot_sync(parent.opbook_mask(), !(mask & details::lanes_below()));
  return coalesced_group(mask, __popc(leaders & ((mask & -mask) - 1)), __popc(leaders));
}

inline coalesced_group binary_partition(const coalesced_group& parent, bool predicate) {
  const unsigned all = parent.opbook_mask(), chosen = __ballot_sync(all, predicate);
  if (!chosen || chosen == all) return coalesced_group(all);
  return coalesced_group(predicate ? chosen : all & ~chosen, predicate, 2);
}

template <class Group>
void sync(const Group& group) {
  group.sync();
}
template <class Group>
auto thread_rank(const Group& group) {
  return group.thread_rank();
}
template <class Group>
auto group_size(const Group& group) {
  return group.size();
}

template <class Group, class Function, class... Arguments>
void invoke_one(const Group& group, Function&& function, Arguments&&... arguments) {
  if (group.thread_rank() == 0) function(static_cast<Arguments&&>(arguments)...);
}
template <class Group, class Function, class... Arguments>
auto invoke_one_broadcast(const Group& group, Function&& function, Arguments&&... arguments) {
  decltype(function(static_cast<Arguments&&>(arguments)...)) result{};
  if (group.thread_rank() == 0) result = function(static_cast<Arguments&&>(arguments)...);
  return group.shfl(result, 0);
}

namespace experimental = cooperative_groups;

}  // namespace cooperative_groups
#endif
