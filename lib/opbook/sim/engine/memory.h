// The simulated GPU's memory. Arrays lie far apart in one huge reservation, so a stray index lands
// in empty space beside its own array, and never in the next one.
#pragma once

#include <cstring>

#include "fibers.h"
#include "program.h"
#include "text.h"

namespace opbook::sim {

constexpr size_t kAlignment = 256;  // of cudaMalloc's addresses

struct History;

struct Array {
  char* data = nullptr;
  size_t bytes = 0;
  const char* name = "";
  Space space = Space::global;
  Layout layout = {};
  bool host_may_touch = false;
  uintptr_t lowest = UINTPTR_MAX, highest = 0;  // of the addresses that the host has touched
  Caller declared_by = {};                      // for a variable of a program
  Place allocated_at = 0;                       // for cudaMalloc's memory
  void* original = nullptr;                     // for a copy of tensors: where they are,
  int tensors = -1;                             // and Python's number for them

  // What the race check remembers of each `granule` bytes, once a kernel has used the array.
  History* history = nullptr;
  size_t granule = 0;
  uint32_t used_in_launch = 0, number_in_launch = 0;

  bool holds(uintptr_t address, size_t size) const {
    return size <= bytes && address - reinterpret_cast<uintptr_t>(data) <= bytes - size;
  }

  __attribute__((noinline)) void describe(Text& json) const {
    json.add("{");
    json.member("name", name);
    json.number("space", static_cast<int>(space));
    json.number("bytes", bytes);
    json.number("skew", reinterpret_cast<uintptr_t>(data) % kAlignment);
    json.number("element_bytes", layout.element_bytes);
    json.number("allocated_at", allocated_at);
    json.number("tensors", tensors);
    json.add("\"shape\":[");
    for (int axis = 0; axis < layout.rank; ++axis) json.add("%zu,", layout.shape[axis]);
    json.close("]},");
  }
};

// The first quarter is for variables, which live as long as the process and take a zone each. The
// rest is for the buffers of one call: tensors, and cudaMalloc's memory.
class Memory {
 public:
  static constexpr int kMostBuffers = 120;

  // 16 TiB where the system allows it. In less, a far index may be blamed on the wrong array.
  bool create() {
    for (zone_shift_ = 26; zone_shift_ >= 18; --zone_shift_) {
      if ((start_ = reserve(bytes_ = kZones << zone_shift_))) return true;
    }
    bytes_ = 0;
    return false;
  }

  bool spans(uintptr_t address) const { return offset_of(address) < bytes_; }
  Array* owner(uintptr_t address) const { return owners_[offset_of(address) >> zone_shift_]; }

  // A library's initializers may call this while another library is being simulated.
  Array* add_variable(size_t bytes) {
    const size_t zones = zones_for(bytes) + 1;
    const size_t zone = __atomic_fetch_add(&next_variable_, zones, __ATOMIC_RELAXED);
    return zone + zones < kZones / 4 ? open(zone, 0, bytes) : nullptr;
  }

  // `skew` is how far past an aligned address the buffer starts. Slots are used in turn, so that a
  // pointer that outlives its buffer finds nothing.
  Array* add_buffer(size_t bytes, size_t skew = 0) {
    if (zones_for(skew + bytes) >= kBufferZones) return nullptr;
    for (int tries = 0; tries < kMostBuffers; ++tries) {
      const int slot = next_buffer_++ % kMostBuffers;
      if (!buffers[slot]) {
        return buffers[slot] = open(kZones / 4 + (slot + 1) * kBufferZones, skew, bytes);
      }
    }
    return nullptr;
  }

  void remove_buffer(int slot, bool stays_mapped = false) {
    Array* array = buffers[slot];
    const size_t zone = offset_of(reinterpret_cast<uintptr_t>(array->data)) >> zone_shift_;
    const size_t zones = zones_for(kAlignment + array->bytes);
    for (size_t index = 0; index < zones; ++index) owners_[zone + index] = nullptr;
    std::free(array->history);
    buffers[slot] = nullptr;
    if (stays_mapped) return;
    reserve(zones << zone_shift_, start_ + (zone << zone_shift_));
    delete array;
  }

  // The array that a stray address was meant to be in, or null. An unsigned index of -1 lands 2^32
  // elements away, so that distance counts as none.
  const Array* nearest(uintptr_t address, const Program& program, const Array* dynamic) const {
    if (!spans(address)) return nullptr;
    const Array* best = nullptr;
    uint64_t least = kBufferZones << zone_shift_ >> 1;
    auto consider = [&](const Array* array) {
      const int64_t offset = address - reinterpret_cast<uintptr_t>(array->data);
      for (const int64_t element : {0, 1, 2, 4, 8, 16}) {
        const int64_t from_start = offset - (element << 32);
        const int64_t past_end = from_start - static_cast<int64_t>(array->bytes);
        const uint64_t distance = from_start < 0 ? -from_start : past_end < 0 ? 0 : past_end;
        const bool could_wrap = element == 0 || (from_start < 0 && distance < 1 << 20);
        if (could_wrap && distance < least) least = distance, best = array;
      }
    };
    for (const Array* array : buffers) {
      if (array) consider(array);
    }
    for (size_t zone = 0; zone < next_variable_ && zone < kZones / 4; ++zone) {
      const Array* array = owners_[zone];
      if (array && (array == dynamic || program.runs(array->declared_by))) consider(array);
    }
    return best;
  }

  Array* buffers[kMostBuffers] = {};

 private:
  static constexpr size_t kZones = 1 << 18, kBufferZones = 1536;

  size_t offset_of(uintptr_t address) const {
    return address - reinterpret_cast<uintptr_t>(start_);
  }
  size_t zones_for(size_t bytes) const { return (bytes >> zone_shift_) + 1; }

  Array* open(size_t zone, size_t skew, size_t bytes) {
    char* address = start_ + (zone << zone_shift_);
    if (!make_usable(address, skew + bytes)) return nullptr;
    auto* array = new Array{address + skew, bytes};
    for (size_t index = 0; index < zones_for(skew + bytes); ++index) owners_[zone + index] = array;
    return array;
  }

  char* start_ = nullptr;
  size_t bytes_ = 0, next_variable_ = kBufferZones;  // with room below for a negative index
  unsigned zone_shift_ = 0, next_buffer_ = 0;
  Array* owners_[kZones] = {};
};

inline Memory memory;

}  // namespace opbook::sim
