// Host code's own heap. A block gets a margin of marked bytes behind it, so that a loop which runs
// over its end is caught before it damages the allocator.
#pragma once

#include "leaks.h"
#include "reporting.h"

namespace opbook::sim {

// Blocks stay malloc's own, because a library that is not instrumented may free one. So only the
// latest are remembered, and a margin counts only while its marks are intact.
class Heap {
 public:
  void* allocate(size_t bytes, bool is_cleared, Caller caller) {
    if (bytes > SIZE_MAX / 2) return nullptr;
    const Unit* unit = unit_of(caller, call.unit);
    // An extension's objects are mostly freed by its host, where no hook sees it.
    if (unit && unit->is_extension) return is_cleared ? std::calloc(bytes, 1) : std::malloc(bytes);
    auto* data = static_cast<char*>(is_cleared ? std::calloc(bytes + kMargin, 1)
                                               : std::malloc(bytes + kMargin));
    if (!data) return nullptr;
    const bool is_for_python = unit && !unit->is_standalone;
    // NaN, so that a missing initialization shows. A program's host code is left as it is.
    if (is_for_python && !is_cleared) std::memset(data, Unwritten::kPoison, bytes);
    const Lock lock(is_locked_);
    if (is_for_python) ledger_.add(data, bytes, caller);
    if (is_for_python && !here.is_call_worker) return data;
    std::memset(data + bytes, kMark, kMargin);
    for (Block& stale : blocks_) {
      if (stale.data < data + bytes + kMargin && data < stale.data + stale.bytes + kMargin)
        stale = {};
    }
    Block& block = blocks_[next_++ % kRemembered];
    forget(block);
    block = {data, bytes, line_of(caller)};
    return data;
  }

  // A small block is kept for a while, so that a second free is seen here and not inside malloc.
  void release(void* data, Caller caller) {
    Block before = {};
    {
      const Lock lock(is_locked_);
      ledger_.remove(data);
      if (Block* block = find(data)) {
        before = *block;
        block->is_freed = true;
        if (block->bytes > kLargestKept) *block = {};
      }
    }
    if (!before.data || before.bytes > kLargestKept) return std::free(data);
    if (before.is_freed) {
      Finding("bad-pointer").at(caller).against(before.line).says("frees memory twice").report();
    }
  }

  void* resize(void* data, size_t bytes, Caller caller) {
    const Lock lock(is_locked_);
    if (Block* block = find(data)) *block = {};
    ledger_.remove(data);
    void* moved = std::realloc(data, bytes);
    if (moved && is_in_call(caller)) ledger_.add(moved, bytes, caller);
    return moved;
  }

  OPBOOK_HOT void check(uintptr_t address, size_t size, Kind kind, Caller caller) {
    if (!next_ || (size <= kMargin && reinterpret_cast<const char*>(address)[size - 1] != kMark))
      return;
    // A write would go on to damage the allocator.
    if (is_overrun(address, size, kind, caller) && kind != Kind::read) {
      if (is_in_call(caller)) abandon_call();
      std::fflush(stdout), publish_counts(), _exit(1);
    }
  }

  __attribute__((noinline)) bool is_overrun(uintptr_t address, size_t size, Kind kind,
                                            Caller caller) {
    const auto* start = reinterpret_cast<const char*>(address);
    Block overrun = {};
    {
      const Lock lock(is_locked_);
      for (const Block& block : blocks_) {
        const char* end = block.data + block.bytes;
        const bool crosses = start >= block.data && start < end + kMargin && start + size > end;
        if (block.data && crosses && end[0] == kMark && end[kMargin - 1] == kMark) overrun = block;
      }
    }
    if (!overrun.data) return false;
    Finding("out-of-bounds")
        .at(caller)
        .against(overrun.line)
        .says("%s past the end of %zu bytes from malloc or new",
              kind == Kind::read ? "reads" : "writes", overrun.bytes)
        .report();
    return true;
  }

  void end_call(bool was_cut_short) {
    if (was_cut_short) is_locked_ = false;  // perhaps while it held the lock
    const Lock lock(is_locked_);
    if (was_cut_short && !call.has_own_threads && call.unit->hooks_see_all_memory) {
      ledger_.free_lost_blocks();
    }
    ledger_.end_call();
    for (Block& block : blocks_) forget(block);
    next_ = 0;
  }

 private:
  static constexpr size_t kMargin = 64, kRemembered = 256, kLargestKept = 1 << 20;
  static constexpr char kMark = static_cast<char>(0xcb);

  struct Block {
    char* data;
    size_t bytes;
    const Line* line;
    bool is_freed;
  };

  struct Lock {
    bool& is_locked;
    explicit Lock(bool& flag) : is_locked(flag) {
      while (__atomic_exchange_n(&is_locked, true, __ATOMIC_ACQUIRE)) continue;
    }
    ~Lock() { __atomic_store_n(&is_locked, false, __ATOMIC_RELEASE); }
  };

  Block* find(void* data) {
    for (Block& block : blocks_) {
      if (data && block.data == data) return &block;
    }
    return nullptr;
  }

  static void forget(Block& block) {
    if (block.is_freed) std::free(block.data);
    block = {};
  }

  Block blocks_[kRemembered] = {};
  Ledger ledger_;
  size_t next_ = 0;
  bool is_locked_ = false;
};

inline Heap heap;

}  // namespace opbook::sim
