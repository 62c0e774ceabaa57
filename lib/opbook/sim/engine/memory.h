// The simulated GPU's memory. Each array lies alone in a slot of one huge reservation, so a stray
// index lands in empty space beside its own array, and never in the next one.
#pragma once

#include <algorithm>
#include <mutex>

#include "arrays.h"

namespace opbook::sim {

class Memory {
 public:
  // 16 TiB where the system allows it. In less, a far index may be blamed on the wrong array.
  bool create() {
    int less = 0;
    while (less <= 8 && !(start_ = reserve(kBytes >> less))) ++less;
    if (!start_) return false;
    bytes_ = kBytes >> less;
    // The more arrays there are, the smaller the slots that they must share out.
    tiers_[0] = {start_, 37 - less, 96};
    tiers_[1] = {tiers_[0].end(), 28 - less / 2, size_t{12288} >> (less - less / 2)};
    tiers_[2] = {tiers_[1].end(), 18, size_t{1} << (22 - less)};
    for (Tier& tier : tiers_) tier.arrays = Zeros<Array*>(tier.slots);
    return true;
  }

  bool spans(uintptr_t address) const {
    return address - reinterpret_cast<uintptr_t>(start_) < bytes_;
  }

  // The array in this address's slot, which may have been freed.
  Array* beside(uintptr_t address) const {
    if (!spans(address)) return nullptr;
    const auto* at = reinterpret_cast<const char*>(address);
    const Tier& tier = tiers_[(at >= tiers_[1].start) + (at >= tiers_[2].start)];
    return tier.arrays[(at - tier.start) >> tier.shift];
  }

  // The array that a stray address was meant to be in. An unsigned index of -1 lands 2^32 elements
  // away, which may be in another slot.
  Array* meant_by(uintptr_t address) const {
    Array* const nearest = beside(address);
    if (nearest && address - nearest->start() < nearest->bytes) return nearest;  // it may be freed
    for (const uintptr_t element : {1, 2, 4, 8, 16}) {
      const uintptr_t unwrapped = address - (element << 32);
      Array* array = beside(unwrapped);
      if (array && array->is_live && array->start() - unwrapped - 1 < 1 << 20) return array;
    }
    return nearest;
  }

  // It starts as zeros, `skew` bytes past an aligned address. Slots are used in turn, so that a
  // pointer that outlives its array finds that array's remains.
  Array* allocate(size_t bytes, Origin origin, size_t skew = 0) {
    const std::lock_guard lock(mutex_);
    Tier* tier = choose_tier(bytes + skew, origin);
    if (!tier) return nullptr;
    const size_t in_use = std::min(tier->slots, std::max<size_t>(4096, 2 * tier->live));
    auto is_taken = [](const Array* array) {
      return array && (array->is_live || array->is_parked);
    };
    do tier->latest = (tier->latest + 1) % in_use;
    while (is_taken(tier->arrays[tier->latest]));

    char* data = tier->start + (tier->latest << tier->shift) + tier->margin() + skew;
    const auto [first, size] = pages_around(data, bytes);
    if (!make_usable(first, size)) return nullptr;
    prefer_huge_pages(first, size);
    // An Array is never deleted, so a stale pointer to one is safe to look through.
    Array*& array = tier->arrays[tier->latest];
    if (!array) array = new Array;
    *array = {};
    array->data = data, array->bytes = bytes, array->origin = origin, array->is_live = true;
    ++tier->live, tier->used = std::max(tier->used, tier->latest + 1);
    return array;
  }

  void release(Array& array, bool stays_mapped = false) {
    const std::lock_guard lock(mutex_);
    array.is_live = array.is_parked = false;
    array.history = {}, array.unwritten = {}, array.transfers = {};
    --tiers_[(array.data >= tiers_[1].start) + (array.data >= tiers_[2].start)].live;
    const auto [first, size] = pages_around(array.data, array.bytes);
    if (!stays_mapped) reserve(size, first);
  }

  // Frees an array, and keeps its slot and pages for one of the same size class.
  static void park(Array& array) {
    array.is_live = false, array.is_parked = true;
    array.history = {}, array.unwritten = {}, array.transfers.clear();
  }

  static size_t size_class(size_t bytes) { return bytes / kPage; }

  static void revive(Array& array, size_t bytes) {
    array.bytes = bytes, array.layout = {}, array.is_live = true, array.is_parked = false;
    array.last_used = array.last_changed = 0, array.has_host_atomics = false;
  }

  // Lets a stray access go through harmlessly, unless there have been too many.
  bool open_stray(uintptr_t address, size_t size) {
    constexpr size_t kMaxStrayBytes = size_t{1} << 30;
    const uintptr_t first = address / kPage * kPage;
    if (!spans(address) || size > kMaxStrayBytes || !spans(address + size + kPage)) return false;
    if (first == latest_stray_ && address + size <= first + kPage) return true;
    const size_t bytes = (address + size - first + kPage - 1) / kPage * kPage;
    if (!make_usable(reinterpret_cast<char*>(first), bytes)) return false;
    latest_stray_ = first;
    return true;
  }

  template <class Visit>
  void for_each(const Visit& visit) const {
    for (const Tier& tier : tiers_) {
      for (size_t slot = 0; slot < tier.used; ++slot) {
        if (Array* array = tier.arrays[slot]; array && array->is_live) visit(*array);
      }
    }
  }

 private:
  static constexpr size_t kBytes = size_t{1} << 44, kPage = 64 << 10;

  struct Tier {
    char* start;
    int shift;
    size_t slots, live = 0, used = 0, latest = 0;
    Zeros<Array*> arrays = {};

    char* end() const { return start + (slots << shift); }
    size_t margin() const { return size_t{1} << (shift - 2); }  // below the array, and above it
  };

  Tier* choose_tier(size_t bytes, Origin origin) {
    // Half of each tier is kept for arrays that fit no smaller slot. Variables are never freed.
    const bool is_modest = origin == Origin::variable || origin == Origin::kernel_heap;
    Tier* chosen = nullptr;
    for (Tier& tier : tiers_) {
      if (bytes > 2 * tier.margin() || tier.live == tier.slots) continue;
      chosen = &tier;
      if (tier.live < tier.slots / 2 && !(is_modest && &tier == tiers_)) break;
    }
    return chosen;
  }

  // With some room on each side, as a GPU has. The smallest slots are opened whole, so that their
  // mappings join up: a process may have only so many.
  std::pair<char*, size_t> pages_around(char* data, size_t bytes) {
    latest_stray_ = 0;
    char* first = start_ + (data - start_) / kPage * kPage - kPage;
    if (data >= tiers_[2].start) return {first, size_t{1} << tiers_[2].shift};
    return {first, (size_class(bytes) + 4) * kPage};
  }

  char* start_ = nullptr;
  size_t bytes_ = 0;
  uintptr_t latest_stray_ = 0;
  Tier tiers_[3] = {};
  std::mutex mutex_;
};

// The engine's globals are never destroyed, since a program's threads may outlive `main`.
inline Memory& memory = *new Memory;

// The host's own memory that cudaHostRegister has opened to kernels.
inline std::vector<Array*>& registered = *new std::vector<Array*>;

inline Array* array_holding(uintptr_t address, size_t size) {
  if (Array* array = memory.beside(address)) return array->holds(address, size) ? array : nullptr;
  for (Array* array : registered) {
    if (array->holds(address, size)) return array;
  }
  return nullptr;
}

// After a copy's bytes have moved.
inline void carry_unwritten(const void* to, const void* from, size_t size) {
  const auto target = reinterpret_cast<uintptr_t>(to), source = reinterpret_cast<uintptr_t>(from);
  Array* written = memory.spans(target) ? array_holding(target, size) : nullptr;
  if (!written) return;
  const Array* read = memory.spans(source) ? array_holding(source, size) : nullptr;
  written->unwritten.copy(written->bytes, target - written->start(),
                          read ? &read->unwritten : nullptr, read ? source - read->start() : 0,
                          size);
}

}  // namespace opbook::sim
