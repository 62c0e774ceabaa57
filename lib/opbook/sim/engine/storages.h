// The memory of a tensor library, which allocates for every operator. To map and unmap pages each
// time would cost more than most operators do, so freed arrays stay mapped, and are used again.
#pragma once

#include <deque>
#include <unordered_map>

#include "memory.h"

namespace opbook::sim {

class Storages {
 public:
  Array* allocate(size_t bytes) {
    auto& fitting = spare_[Memory::size_class(bytes)];
    // Arrays that all began alike in their pages would fight over a few cache sets.
    if (fitting.empty()) return memory.allocate(bytes, Origin::storage, ++made_ % 61 * 512);
    Array& array = *fitting.back();
    fitting.pop_back();
    --spare_count_, spare_bytes_ -= array.bytes;
    return memory.revive(array, bytes), &array;
  }

  // The latest few rest for a while, so that a pointer which outlives its tensor is caught.
  void release(Array& array) {
    memory.park(array);
    resting_.push_back(&array), resting_bytes_ += array.bytes;
    while (resting_.size() > kMaxResting ||
           (resting_.size() > 1 && resting_bytes_ > kMaxRestingBytes)) {
      Array& rested = *resting_.front();
      resting_.pop_front(), resting_bytes_ -= rested.bytes;
      if (spare_count_ >= kMaxSpare || spare_bytes_ + rested.bytes > kMaxSpareBytes) drop_spare();
      if (rested.bytes > kMaxSpareBytes) {
        memory.release(rested);
      } else {
        spare_[Memory::size_class(rested.bytes)].push_back(&rested);
        ++spare_count_, spare_bytes_ += rested.bytes;
      }
    }
  }

 private:
  static constexpr size_t kMaxResting = 16, kMaxRestingBytes = 1 << 20;
  static constexpr size_t kMaxSpare = 2048, kMaxSpareBytes = 512 << 20;

  void drop_spare() {
    for (const auto& [size_class, arrays] : spare_) {
      for (Array* array : arrays) memory.release(*array);
    }
    spare_.clear();
    spare_count_ = spare_bytes_ = 0;
  }

  std::deque<Array*> resting_;
  std::unordered_map<size_t, std::vector<Array*>> spare_;
  size_t made_ = 0, resting_bytes_ = 0, spare_count_ = 0, spare_bytes_ = 0;
};

inline Storages& storages = *new Storages;

}  // namespace opbook::sim
