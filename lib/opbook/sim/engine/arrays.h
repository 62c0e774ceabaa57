// An array is any one piece of the GPU's memory: an allocation, a variable, a tensor's storage,
// or the copy of some tensors that a call from Python works on.
#pragma once

#include <opbook/sim/calls.h>

#include <vector>

#include "models.h"
#include "text.h"
#include "unwritten.h"

namespace opbook::sim {

// Advances at each synchronization. What was done at an earlier time than `t` is "before t".
using Time = uint32_t;

// What a finding says of an array. It keeps a copy, since the array may be freed first.
struct ArrayFacts {
  char* data = nullptr;
  size_t bytes = 0;
  const char* name = "";
  Space space = Space::global;
  Home home = Home::device;
  Layout layout = {};
  const Line *allocated_at = nullptr, *freed_at = nullptr;
  int tensors = -1;  // for a copy of tensors, Python's number for them
  bool is_storage = false;

  uintptr_t start() const { return reinterpret_cast<uintptr_t>(data); }

  OPBOOK_COLD void describe(Text& json) const {
    json.add("{");
    json.member("name", name);
    json.number("space", static_cast<int>(space));
    json.number("bytes", bytes);
    json.number("skew", start() % kAlignment);
    json.number("element_bytes", layout.element_bytes);
    json.number("numbers", layout.numbers);
    json.add("\"allocated_at\":%s,", allocated_at ? allocated_at->json : "null");
    json.number("tensors", tensors);
    json.number("is_storage", is_storage);
    json.add("\"shape\":[");
    for (int axis = 0; axis < layout.rank; ++axis) json.add("%zu,", layout.shape[axis]);
    json.close("]},");
  }
};

// Who touched a cell, when, where and how. 0 is nobody.
struct Stamp {
  static constexpr int kLineShift = 13, kKindShift = 10, kMaxLines = 1 << 19;
  static constexpr uint64_t kKindBits = 7 << kKindShift;
  uint64_t bits;

  Time time() const { return bits >> 32; }
  uint32_t line_id() const { return static_cast<uint32_t>(bits) >> kLineShift; }
  Kind kind() const { return static_cast<Kind>(bits >> kKindShift & 7); }
  uint32_t thread() const { return bits % kMaxThreads; }  // in its block, which the time tells
};

// Stamps have no room for a pointer, so lines are numbered as they are met.
inline std::vector<const Line*>& lines_by_id = *new std::vector<const Line*>(1);

inline uint32_t id_of(const Line* line) {
  if (line && !line->id && lines_by_id.size() < Stamp::kMaxLines) {
    line->id = lines_by_id.size();
    lines_by_id.push_back(line);
  }
  return line ? line->id : 0;
}

// Three stamps for each cell of `granule` bytes. races.h says what they are. Each third lies
// apart, so that one which is never used takes no memory.
struct History {
  Zeros<Stamp> stamps;
  size_t cells = 0, granule = 0;
};

// A copy or fill that the host has not waited for. It has `rows` rows of `width` bytes.
struct Transfer {
  size_t offset, width, pitch, rows;
  Kind kind;
  Time time;
  int stream;

  size_t end() const { return offset + (rows - 1) * pitch + width; }
};

enum class Origin : uint8_t { allocation, kernel_heap, registration, variable, tensors, storage };

struct Array : ArrayFacts {
  Origin origin = Origin::allocation;
  bool is_live = false, is_parked = false;  // a parked array is freed, and keeps its pages
  bool has_known_address = false;  // for a variable: whether cudaGetSymbolAddress has given it out
  bool has_host_atomics = false;
  int device = 0;
  cudaMemPool_t pool = nullptr;    // if it was allocated in a stream
  const void* original = nullptr;  // the tensors themselves, or a variable's first value
  uint64_t made_in_call = 0;

  Unwritten unwritten;
  History history;
  std::vector<Transfer> transfers;
  std::vector<uint32_t> awaited;  // for each byte, the line of an asynchronous copy to it
  Time last_used = 0;             // by a kernel or a transfer
  Time last_changed = 0;          // by a kernel
  uint32_t number_in_launch = 0;
  uintptr_t lowest = UINTPTR_MAX, highest = 0;  // of the addresses that the host has touched

  bool holds(uintptr_t address, size_t size) const {
    return is_live && size <= bytes && address - start() <= bytes - size;
  }

  // A __device__ variable's name means nothing on the host.
  bool is_only_a_name() const {
    return origin == Origin::variable && home == Home::device && !has_known_address;
  }

  void poison() {
    std::memset(data, Unwritten::kPoison, bytes);
    unwritten.reset(bytes);
  }

  bool is_unwritten(size_t offset, size_t size) const {
    if (!unwritten.covers(offset, size)) return false;
    for (size_t byte = 0; space != Space::shared && byte < size; ++byte) {
      if (data[offset + byte] != Unwritten::kPoison) return false;
    }
    return true;
  }
};

}  // namespace opbook::sim
