// Asynchronous copies to shared memory. Their data lands when it is waited for, and until then any
// use of its place is a fault. Fast code copies at once.
#pragma once

#include "races.h"

namespace opbook::sim {

struct PendingCopy {
  Array* array;
  size_t offset, size, given;  // bytes past those that are given become 0
  const void* from;
  const void* barrier;  // that it is bound to, or null if it belongs to a group
  uint64_t line_bits;
  int commits;  // since it was issued

  void mark(uint32_t value) const { std::fill_n(array->awaited.begin() + offset, size, value); }
};

class Copies {
 public:
  void issue(const PendingCopy& copy) {
    copy.mark(copy.line_bits | 1);
    of_threads_[here.thread->number].push_back(copy);
    ++count_;
  }

  void commit() {
    for (PendingCopy& copy : of_threads_[here.thread->number]) ++copy.commits;
  }

  void wait_for_all_but(int groups) {
    land_if(here.thread->number,
            [=](const PendingCopy& copy) { return !copy.barrier && copy.commits > groups; });
  }

  void land_all_bound_to(const void* barrier) {
    for (uint32_t thread = 0; count_ && thread < launch.threads_per_block; ++thread) {
      land_if(thread, [=](const PendingCopy& copy) { return copy.barrier == barrier; });
    }
  }

  // For a block that ends, or makes room for another.
  void land_all() {
    for (uint32_t thread = 0; count_ && thread < kMaxThreads; ++thread) {
      land_if(thread, [](const PendingCopy&) { return true; });
    }
  }

  // For a launch that was cut short. Its sources may be gone.
  void drop_all() {
    for (uint32_t thread = 0; count_ && thread < kMaxThreads; ++thread) {
      for (const PendingCopy& copy : std::exchange(of_threads_[thread], {})) copy.mark(0), --count_;
    }
  }

 private:
  template <class Test>
  void land_if(uint32_t thread, const Test& is_due) {
    count_ -= std::erase_if(of_threads_[thread], [&](const PendingCopy& copy) {
      return is_due(copy) && (land(copy), true);
    });
  }

  // To the race check it is a write by the thread that has waited.
  static void land(const PendingCopy& copy) {
    Array& array = *copy.array;
    char* const to = array.data + copy.offset;
    copy.mark(0);
    std::memset(to, 0, copy.size), std::memcpy(to, copy.from, copy.given);
    array.unwritten.write(copy.offset, copy.size);
    carry_unwritten(to, copy.from, copy.given);
    for (size_t byte = 0; here.thread && byte < copy.size; byte += array.history.granule) {
      array.history.stamps[(copy.offset + byte) / array.history.granule] =
          stamp_of(Kind::write, copy.line_bits);
    }
  }

  std::vector<PendingCopy> of_threads_[kMaxThreads];
  size_t count_ = 0;
};

inline Copies& copies = *new Copies;

// Returns whether a copy to these bytes has not been waited for, and reports that.
inline bool meets_pending_copy(const Array& array, size_t offset, size_t size, Kind kind,
                               Caller caller) {
  for (size_t at = offset; at < offset + size; ++at) {
    if (!array.awaited[at]) continue;
    Finding("unsynchronized")
        .at(caller)
        .touching(array, array.start() + at, size, kind)
        .against(lines_by_id[array.awaited[at] >> Stamp::kLineShift])
        .with("other_access", static_cast<int>(Kind::write))
        .with("is_copy", true)
        .report();
    return true;
  }
  return false;
}

}  // namespace opbook::sim
