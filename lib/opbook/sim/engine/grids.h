// The barrier of a whole grid. There is room to run one block at a time, so a block that waits is
// put aside, with its stacks and its shared memory, and later put back at the same addresses.
#pragma once

#include "accesses.h"

namespace opbook::sim {

// Fast code's shared arrays are thread-local variables, which tell of themselves.
inline std::vector<std::span<char>>& fast_shared_arrays() {
  static thread_local std::vector<std::span<char>> arrays;
  return arrays;
}

bool opbook_note_shared(const volatile void* array, size_t bytes) {
  fast_shared_arrays().emplace_back(static_cast<char*>(const_cast<void*>(array)), bytes);
  return true;
}

class WaitingBlock {
 public:
  explicit WaitingBlock(Block& block)
      : progress_(block), threads_(block.threads, block.threads + launch.threads_per_block) {
    copies.land_all();
    for (const Thread& thread : threads_) {
      char* const top = reinterpret_cast<char*>(thread.stack.low + thread.stack.bytes);
      if (!thread.has_exited()) keep({static_cast<char*>(thread.saved), top});
    }
    if (launch.is_fast) {
      keep({block.dynamic_shared->data, block.dynamic_shared->bytes});
      for (const std::span<char> array : fast_shared_arrays()) keep(array);
    }
    for (Array* array : shared_in_launch) {
      keep({array->data, array->bytes});
      unwritten_.emplace_back(array, std::exchange(array->unwritten, {}));
    }
  }

  uint64_t number() const { return progress_.number; }

  void put_back(Block& block) {
    static_cast<Progress&>(block) = progress_;
    block.waits_for_grid = false;
    blockIdx = index_of(block.number, launch.config.grid);
    const char* kept = bytes_.data();
    for (const std::span<char> place : places_) {
      std::memcpy(place.data(), kept, place.size()), kept += place.size();
    }
    for (auto& [array, unwritten] : unwritten_) array->unwritten = std::move(unwritten);
    std::copy(threads_.begin(), threads_.end(), block.threads);
    release_barrier(block);
  }

 private:
  void keep(std::span<char> place) {
    places_.push_back(place), bytes_.append(place.data(), place.size());
  }

  Progress progress_;
  std::vector<Thread> threads_;
  std::vector<std::span<char>> places_;
  std::string bytes_;
  std::vector<std::pair<Array*, Unwritten>> unwritten_;
};

// In their order.
inline auto& waiting_blocks = *new std::vector<WaitingBlock>;

bool opbook_is_cooperative() { return here.thread && launch.config.is_cooperative; }

void opbook_sync_grid() {
  const Caller caller = OPBOOK_CALLER;
  device_thread("grid.sync()", caller);
  if (!launch.config.is_cooperative) {
    Finding("barrier")
        .at(caller)
        .says("calls grid.sync(), which needs a launch by cudaLaunchCooperativeKernel")
        .stop();
  }
  here.block->waits_for_grid = true;
  wait_at_barrier(caller);
  if (launch.blocks_at_barrier < launch.blocks) {
    Finding("barrier")
        .at(caller)
        .says("waits at grid.sync(), but %llu of the %llu blocks end without it",
              static_cast<unsigned long long>(launch.blocks - launch.blocks_at_barrier),
              static_cast<unsigned long long>(launch.blocks))
        .stop();
  }
}

}  // namespace opbook::sim
