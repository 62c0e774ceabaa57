// What a tensor library calls: see opbook/sim/framework.h.
#pragma once

#include "../process.h"
#include "../storages.h"

namespace opbook::sim {

void opbook_attach_framework(const Framework* attached) {
  framework = attached;
  // A data loader forks while another thread may be allocating.
  static GpuLock* held;
  const auto release = [] { delete held; };
  pthread_atfork([] { held = new GpuLock; }, release, release);
}

OPBOOK_EXPORT void opbook_set_devices(int count, int capability) {
  devices.count = count;
  model = *(process_model = &model_of(capability));
}

void* opbook_allocate_storage(Storage storage, bool is_written) {
  const GpuLock lock;
  const bool is_on_device = storage.home == Home::device;
  size_t& in_use = devices[storage.device].bytes_in_use;
  if (is_on_device && storage.bytes > model.memory_bytes - in_use) return nullptr;
  Array* array = storages.allocate(storage.bytes);
  if (!array) return nullptr;
  array->home = storage.home, array->device = storage.device;
  if (is_on_device) in_use += storage.bytes;
  const bool can_be_checked = storage.bytes <= static_cast<size_t>(program_settings.max_bytes);
  if (!is_written && can_be_checked) array->poison();
  return array->data;
}

Storage opbook_free_storage(void* data) {
  const GpuLock lock;
  Array& array = *memory.beside(reinterpret_cast<uintptr_t>(data));
  const Storage freed{array.bytes, array.device, array.home};
  if (array.home == Home::device) devices[array.device].bytes_in_use -= array.bytes;
  storages.release(array);
  return freed;
}

Storage opbook_find_storage(const void* data) {
  const Array* array = array_holding(reinterpret_cast<uintptr_t>(data), 1);
  return array ? Storage{array->bytes, array->device, array->home} : Storage{};
}

void opbook_describe_storage(const void* data, const Layout& layout) {
  if (Array* array = memory.beside(reinterpret_cast<uintptr_t>(data))) array->layout = layout;
}

void opbook_note_operator(const char* name, int device, const Touch* touches, size_t count) {
  const GpuLock lock;
  if (ordering.now >= 1u << 31) restart_time();
  const cudaStream_t current = framework->current_stream(device);
  Stream& stream = streams.has(current) ? *current : streams.legacy(device);
  const Clock& clock = streams.catch_up(stream);
  const Time oldest = streams.first_unordered(clock), time = ordering.tick();
  for (const Touch& touch : std::span(touches, count)) {
    const auto address = reinterpret_cast<uintptr_t>(touch.data);
    Array* array = array_holding(address, touch.bytes);
    if (!array || array->home != Home::device) continue;
    const size_t offset = address - array->start();
    const Kind kind = touch.is_written ? Kind::write : Kind::read;
    // What lies in the gaps may be another stream's.
    if (!touch.has_gaps && array->last_used >= oldest) {
      Use{*array, offset, touch.bytes, kind, {}, clock, name}.clashes_with_kernels(oldest);
    }
    if (!touch.is_written) continue;
    if (touch.bytes == array->bytes) array->unwritten = {};
    array->unwritten.write(offset, touch.bytes);
    if (touch.has_gaps) continue;
    remember(*array, {offset, touch.bytes, touch.bytes, 1, kind, time, stream.number});
  }
  streams.add_operator(stream, time);
}

void opbook_throw_waiting_fault() { throw_waiting_fault(); }

void opbook_throw_last_failure() {
  if (is_for_listener()) report_last_failure(), throw_waiting_fault();
}

}  // namespace opbook::sim
