// Variables, cudaMalloc's memory, and copies by the host.
#pragma once

#include "accesses.h"

namespace opbook::sim {

void* opbook_declare(void** at, const char* name, Space space, size_t bytes, Layout layout,
                     const volatile void* initial) {
  if (*at) return *at;
  Array* array = memory.add_variable(bytes);
  if (!array) {
    if (is_simulated())
      Fault("limit").says("too many variables were built: restart Python").raise();
    return nullptr;  // which the first use reports
  }
  array->name = name, array->space = space, array->layout = layout;
  array->declared_by = OPBOOK_CALLER;
  if (initial) std::memcpy(array->data, const_cast<const void*>(initial), bytes);
  return *at = array->data;
}

void* opbook_dynamic_shared() { return dynamic_shared->data; }

void* opbook_allocate(size_t bytes, size_t element_bytes, bool is_managed) {
  const Caller caller = OPBOOK_CALLER;
  if (!is_simulated()) return nullptr;
  if (bytes / 4 > static_cast<size_t>(call.settings.most_elements - call.elements)) {
    Fault("limit").at(caller).with_text("limit", "elements").raise();
  }
  Array* array = memory.add_buffer(bytes);
  if (!array) Fault("limit").at(caller).with_text("limit", "buffers").raise();
  call.elements += bytes / 4;
  array->layout.element_bytes = element_bytes;
  array->host_may_touch = is_managed;
  array->allocated_at = call.program->place_of(caller);
  std::memset(array->data, 0xff, bytes);  // NaN, so that a missing cudaMemset shows
  return array->data;
}

bool opbook_release(void* address) {
  for (int slot = 0; slot < Memory::kMostBuffers; ++slot) {
    const Array* array = memory.buffers[slot];
    if (!array || array->data != address || array->tensors >= 0) continue;
    call.elements -= array->bytes / 4;
    memory.remove_buffer(slot);
    return true;
  }
  return false;
}

inline void check_transfer(const void* pointer, size_t bytes, Kind kind, Caller caller) {
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  if (!bytes || !is_simulated()) return;
  if (!memory.spans(address) && address >= kNullBytes)
    return heap.check(address, bytes, kind, caller);
  array_at(address, bytes, kind, caller);
}

void opbook_transfer(void* to, const void* from, size_t bytes) {
  check_transfer(from, bytes, Kind::read, OPBOOK_CALLER);
  check_transfer(to, bytes, Kind::write, OPBOOK_CALLER);
  std::memmove(to, from, bytes);
}

bool opbook_fill(void* to, int byte, size_t bytes) {
  if (bytes && !memory.spans(reinterpret_cast<uintptr_t>(to))) return false;
  check_transfer(to, bytes, Kind::write, OPBOOK_CALLER);
  std::memset(to, byte, bytes);
  return true;
}

// A __device__ variable's name means nothing on the host, and neither does the host's memory to a
// GPU.
void opbook_check_argument(const volatile void* pointer, int number) {
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  if (!pointer || call.thread || !is_simulated()) return;
  const Array* array = memory.spans(address) ? memory.owner(address) : nullptr;
  if (memory.spans(address) && !(array && array->declared_by.returns_to)) return;
  Fault("bad-pointer")
      .at(OPBOOK_CALLER)
      .says("passes a kernel %s as argument %d",
            array ? "the host's address of a GPU's variable" : "a pointer to the host's memory",
            number)
      .raise();
}

}  // namespace opbook::sim
