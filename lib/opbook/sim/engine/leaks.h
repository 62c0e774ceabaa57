// Frees what a call had allocated when it was cut short, since no destructor runs then.
#pragma once

#include <map>
#include <vector>

#include "state.h"

namespace opbook::sim {

// Every live block that simulated code has allocated. The heap's lock guards it.
class Ledger {
 public:
  void add(void* data, size_t bytes, Caller caller) {
    blocks_[reinterpret_cast<uintptr_t>(data)] = {bytes, caller, here.is_call_worker ? call_ : 0};
  }
  void remove(void* data) { blocks_.erase(reinterpret_cast<uintptr_t>(data)); }

  // A block stays if a static variable or an older block leads to it. Any word may be a pointer.
  void free_lost_blocks() {
    std::vector<std::pair<uintptr_t, size_t>> to_search = {call.unit->statics()};
    for (const auto& [start, block] : blocks_) {
      if (block.call != call_ && call.unit->runs(block.caller)) {
        to_search.push_back({start, block.bytes});
      }
    }
    while (!to_search.empty()) {
      const auto [start, bytes] = to_search.back();
      to_search.pop_back();
      keep_targets(reinterpret_cast<const uintptr_t*>(start), bytes, to_search);
    }
    std::erase_if(blocks_, [&](const auto& entry) {
      const bool is_lost = entry.second.call == call_;
      if (is_lost) std::free(reinterpret_cast<void*>(entry.first));
      return is_lost;
    });
  }

  void end_call() { ++call_; }

 private:
  struct Block {
    size_t bytes;
    Caller caller;
    uint64_t call;  // that allocated it, or 0
  };

  void keep_targets(const uintptr_t* words, size_t bytes, auto& to_search) {
    for (const uintptr_t* word = words; word < words + bytes / sizeof *word; ++word) {
      auto after = blocks_.upper_bound(*word);
      if (after == blocks_.begin()) continue;
      auto& [start, block] = *--after;
      if (*word <= start + block.bytes && block.call == call_) {
        block.call = 0;
        to_search.push_back({start, block.bytes});
      }
    }
  }

  std::map<uintptr_t, Block>& blocks_ = *new std::map<uintptr_t, Block>;  // outlives all statics
  uint64_t call_ = 1;
};

}  // namespace opbook::sim
