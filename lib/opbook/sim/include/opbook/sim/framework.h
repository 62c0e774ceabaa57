// What a tensor library needs of the engine, beyond CUDA's API. Both sides include this file.
#pragma once

#include "calls.h"

namespace opbook::sim {

struct Framework {
  // The stream in which it would now run an operator on this device.
  cudaStream_t (*current_stream)(int device);
  // Throws what reaches Python as an instance of `python_class`.
  void (*throw_to_python)(void* python_class);
};

struct Storage {
  size_t bytes;
  int device;
  Home home;
};

// The bytes from a tensor's first element to its last.
struct Touch {
  const void* data;
  size_t bytes;
  bool is_written, has_gaps;
};

#pragma GCC visibility push(default)
extern "C" {
void opbook_attach_framework(const Framework* framework);

// Null if there is no room. A kernel may not read it until it is written, unless `is_written`.
void* opbook_allocate_storage(Storage storage, bool is_written);
Storage opbook_free_storage(void* data);
// Its bytes are 0 if `data` lies in none.
Storage opbook_find_storage(const void* data);
// For the words of a fault.
void opbook_describe_storage(const void* data, const Layout& layout);

// Orders one of its own operators, which has run on the host, among the work of the streams.
void opbook_note_operator(const char* name, int device, const Touch* touches, size_t count);

// If a fault is waiting for Python to run again, this throws it now.
void opbook_throw_waiting_fault();
// The same for the last failure of CUDA's runtime, if simulated code has caused it.
void opbook_throw_last_failure();
}
#pragma GCC visibility pop

}  // namespace opbook::sim
