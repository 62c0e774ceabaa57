// Simulated code, and the way from an address in it to a line of its source.
#pragma once

#include <dlfcn.h>

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <span>

#define OPBOOK_COLD __attribute__((cold, noinline))
#define OPBOOK_HOT __attribute__((always_inline)) inline
#define OPBOOK_EXPORT extern "C" __attribute__((visibility("default")))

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

// tables.py writes these three into each object file.

struct Line {
  const char *json, *waived_kinds;
  const Line* loop_head;
  int64_t number, is_blamed;  // a line that is not blamed passes a fault on to its caller
  mutable int64_t id;         // a short name, which `id_of` gives it
};

struct Kernel {
  const void* address;
  uintptr_t begin, end;
  int64_t max_threads, shared_bytes;
  const char* json;  // its symbol, and where it is defined
  const size_t* (*unpack)(const void* kernel, const struct Argument*);  // for cudaLaunchKernel
};

struct Table {
  static constexpr int64_t kEndOfFunction = -2, kSystemLine = -1;
  struct Row {
    uintptr_t address;
    int64_t line;
  };
  int64_t is_cuda, is_fast, is_standalone, has_per_thread_streams, is_extension, capability,
      hooks_see_all_memory;
  const char* origin;  // JSON, from which a profile has nvcc build it
  const Line* lines;
  const Row *rows, *end_of_rows;
  const Kernel *kernels, *end_of_kernels;
};

// One object file.
class Unit : public Table {
 public:
  const Unit* next = nullptr;

  explicit Unit(const Table& table) : Table(table), table_(&table), image_(image_of(&table)) {
    uintptr_t end = 0;
    for (const Row& row : std::span(rows, end_of_rows)) {
      if (row.address < code_) code_ = row.address;
      if (row.address > end) end = row.address;
    }
    line_at_ = static_cast<uint32_t*>(std::calloc(bytes_ = end - code_, sizeof *line_at_));
    for (const Row* row = rows; row + 1 < end_of_rows; ++row) {
      if (row->line == kEndOfFunction) continue;
      for (uintptr_t at = row->address; at < row[1].address; ++at) {
        line_at_[at - code_] = row->line - kEndOfFunction;
      }
    }
  }

  bool runs(Caller caller) const {
    const uintptr_t offset = caller.returns_to - 1 - code_;
    return offset < bytes_ && line_at_[offset];
  }

  // Null in a system header.
  const Line* line_at(Caller caller) const {
    const int64_t line = line_at_[caller.returns_to - 1 - code_] + kEndOfFunction;
    return line == kSystemLine ? nullptr : lines + line;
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
  bool owns_data(uintptr_t address) const {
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

  const void *const table_, *const image_;
  uintptr_t code_ = UINTPTR_MAX, bytes_ = 0;
  mutable uintptr_t data_low_ = UINTPTR_MAX, data_high_ = 0;
  uint32_t* line_at_;  // for each byte of code
};

// Newest first. A library may be loaded while another is being simulated.
inline std::atomic<const Unit*> units;

inline const Unit* unit_of(Caller caller, const Unit* likely = nullptr) {
  if (likely && likely->runs(caller)) return likely;
  const Unit* unit = units;
  while (unit && !unit->runs(caller)) unit = unit->next;
  return unit;
}

inline const Kernel* kernel_at(const void* address) {
  for (const Unit* unit = units; unit; unit = unit->next) {
    for (const Kernel& kernel : std::span(unit->kernels, unit->end_of_kernels)) {
      if (kernel.address == address) return &kernel;
    }
  }
  return nullptr;
}

// Visits the user's lines from `caller` outwards, up to the frame `last`, while `visit` says so.
template <class Visit>
void follow_callers(Caller caller, const uintptr_t* last, const Unit* unit, const Visit& visit) {
  while ((unit = unit_of(caller, unit))) {
    const Line* line = unit->line_at(caller);
    if ((line && !visit(line)) || !caller.frame || caller.frame == last) return;
    const uintptr_t* inner = caller.frame;
    caller = caller.outer();
    if (caller.frame <= inner) caller.frame = nullptr;  // the chain ends, or is broken
  }
}

}  // namespace opbook::sim
