// Makes and frees variables and allocations, within the simulator's limits.
#pragma once

#include "accesses.h"

namespace opbook::sim {

// For code that no call from Python has started. process.h fills them in.
inline Settings program_settings;
// Until checked code is loaded, there is nobody to keep books for.
inline bool has_checked_code = false;

inline const Settings& settings_for(Caller caller) {
  return is_in_call(caller) ? call.settings : program_settings;
}

inline void release(Array& array, const Line* line = nullptr) {
  devices.bytes_in_use -= array.bytes;
  if (array.home != Home::pinned) devices[array.device].bytes_in_use -= array.bytes;
  if (call.unit && array.made_in_call == call.number) call.bytes -= array.bytes;
  array.freed_at = line;
  memory.release(array);
}

// Python lives long, and nothing tells it that a function has leaked. So when memory runs out, what
// the earliest calls left behind makes room.
inline void evict_leaks_for(size_t bytes) {
  while (devices.bytes_in_use + bytes > static_cast<size_t>(program_settings.max_bytes)) {
    Array* oldest = nullptr;
    memory.for_each([&](Array& array) {
      if (!array.made_in_call || array.made_in_call == call.number) return;
      if (!oldest || array.made_in_call < oldest->made_in_call) oldest = &array;
    });
    if (!oldest) return;
    release(*oldest);
  }
}

// Null if a GPU would have no room either.
inline Array* allocate(size_t bytes, Home home, Origin origin, Caller caller) {
  const int device = here.block ? launch.device : here.device;
  const bool is_for_call = is_in_call(caller);
  if (is_for_call) {
    if (bytes > call.settings.max_bytes - call.bytes) {
      Finding("limit").at(caller).with_text("limit", "elements").stop();
    }
    evict_leaks_for(bytes);
  } else if (bytes > model.memory_bytes - devices[device].bytes_in_use) {
    return nullptr;
  } else if (has_checked_code &&
             devices.bytes_in_use + bytes > static_cast<size_t>(program_settings.max_bytes)) {
    Finding limit("limit");
    limit.at(caller).says(
        "with these %zu bytes the program holds more than the %lld MB that can be checked. "
        "Use a smaller size, or `opbook run --fast`, which has no checks",
        bytes, static_cast<long long>(program_settings.max_bytes >> 20));
    if (here.block || !is_for_listener()) limit.stop();
    return limit.report(), nullptr;
  }
  Array* array = memory.allocate(bytes, origin);
  if (!array) return nullptr;
  array->home = home, array->device = device, array->allocated_at = line_of(caller);
  devices.bytes_in_use += bytes;
  if (home != Home::pinned) devices[device].bytes_in_use += bytes;
  if (is_for_call) array->made_in_call = call.number, call.bytes += bytes;
  if (has_checked_code && home != Home::pinned) array->poison();
  return array;
}

void* opbook_declare(void** at, const char* name, Space space, Home home, size_t bytes,
                     Layout layout, const volatile void* initial) {
  if (*at) return *at;
  Array* array = memory.allocate(bytes, Origin::variable);
  if (!array) Finding("limit").says("too many variables were built: restart Python").stop();
  array->name = name, array->space = space, array->home = home, array->layout = layout;
  array->original = const_cast<const void*>(initial);
  if (initial) std::memcpy(array->data, array->original, bytes);
  return *at = array->data;
}

}  // namespace opbook::sim
