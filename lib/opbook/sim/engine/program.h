// A simulated library, and the way from an address in its code to a line of its source.
#pragma once

#include <dlfcn.h>

#include <cstdint>
#include <utility>
#include <vector>

namespace opbook::sim {

// A call in progress. Simulated code keeps frame pointers, so its callers can be followed.
struct Caller {
  uintptr_t returns_to;
  const uintptr_t* frame;

  Caller outer() const { return {frame[1], reinterpret_cast<const uintptr_t*>(frame[0])}; }
};

#define OPBOOK_CALLER                                               \
  ::opbook::sim::Caller {                                           \
    reinterpret_cast<uintptr_t>(__builtin_return_address(0)),       \
        *static_cast<const uintptr_t**>(__builtin_frame_address(0)) \
  }

// The number of a (file, line). 0 is a system header's line, and the main source's lines come next.
using Place = uint16_t;

// The table that assembly.py puts before all of a library's variables.
struct LineTable {
  static constexpr int64_t kEndOfFunction = -1;
  struct Row {
    uintptr_t address;
    int64_t place;
  };
  int64_t main_places, hooks_see_all_memory, count;
  const Row* rows() const { return reinterpret_cast<const Row*>(this + 1); }
};

class Program {
 public:
  const bool is_cuda, hooks_see_all_memory;

  Program(const LineTable& table, bool is_cuda)
      : is_cuda(is_cuda),
        hooks_see_all_memory(table.hooks_see_all_memory),
        main_places_(table.main_places),
        table_(&table),
        image_(image_of(&table)) {
    const LineTable::Row* rows = table.rows();
    uintptr_t end = 0;
    for (int64_t row = 0; row < table.count; ++row) {
      if (rows[row].address < code_) code_ = rows[row].address;
      if (rows[row].address > end) end = rows[row].address;
    }
    places_.resize(end - code_);
    for (int64_t row = 0; row + 1 < table.count; ++row) {
      if (rows[row].place == LineTable::kEndOfFunction) continue;
      for (uintptr_t at = rows[row].address; at < rows[row + 1].address; ++at) {
        places_[at - code_] = rows[row].place;
      }
    }
  }

  bool runs(Caller caller) const { return caller.returns_to - 1 - code_ < places_.size(); }

  // The main source's line that led here. Failing that, the innermost line of the user's headers.
  Place place_of(Caller caller, bool prefers_main = true) const {
    Place innermost = 0;
    for (; runs(caller); caller = caller.outer()) {
      const Place place = places_[caller.returns_to - 1 - code_];
      if (place && (place <= main_places_ || !prefers_main)) return place;
      if (!innermost) innermost = place;
    }
    return innermost;
  }

  // Equal for two threads that are at one instruction, and came there through the same calls.
  uint64_t path_to(Caller caller) const {
    uint64_t hash = 0;
    for (; runs(caller); caller = caller.outer()) {
      hash = (hash ^ hash >> 29 ^ (caller.returns_to - code_)) * 0x9e3779b97f4a7c15;
    }
    return hash;
  }

  // Where the library's variables start, and their bytes.
  std::pair<uintptr_t, size_t> statics() const {
    constexpr uintptr_t kPage = 4096;
    const auto start = reinterpret_cast<uintptr_t>(table_);
    uintptr_t end = (start / kPage + 1) * kPage;
    while (image_of(reinterpret_cast<void*>(end)) == image_) end += kPage;
    return {start, end - start};
  }

  // Literals and statics. dladdr is slow, so the range that it has confirmed is kept.
  bool owns_data(uintptr_t address) {
    if (address >= data_low_ && address <= data_high_) return true;
    if (image_of(reinterpret_cast<void*>(address)) != image_) return false;
    if (address < data_low_) data_low_ = address;
    if (address > data_high_) data_high_ = address;
    return true;
  }

 private:
  static void* image_of(const void* address) {
    Dl_info info;
    return dladdr(address, &info) ? info.dli_fbase : nullptr;
  }

  const int64_t main_places_;
  const void *const table_, *const image_;
  uintptr_t code_ = UINTPTR_MAX, data_low_ = UINTPTR_MAX, data_high_ = 0;
  std::vector<Place> places_;  // for each byte of code
};

}  // namespace opbook::sim
