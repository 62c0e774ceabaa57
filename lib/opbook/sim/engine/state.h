// What is running: one call from Python, its current launch, and the threads of one block.
#pragma once

#include <opbook/sim/calls.h>

#include "fibers.h"
#include "memory.h"
#include "program.h"
#include "text.h"

extern "C" {
__attribute__((visibility("default"))) opbook::sim::Builtins opbook_builtins;
}

namespace opbook::sim {

constexpr int kWarp = Gpu::kWarp;

// Mirrored by `Settings` in runtime.py, which explains the limits.
struct Settings {
  Gpu gpu;
  int64_t most_threads, most_elements, most_steps, most_printed_bytes;
  int64_t is_traced, most_traced_threads, most_accesses;
};

struct Thread {
  enum class State : uint8_t {
    ready,
    at_barrier,
    in_collective,
    stalled,   // at a read of shared memory that nothing has written
    returned,  // by a `return` in the kernel, which takes it out of later barriers
    finished,  // at the kernel's closing brace
  };

  Stack stack;
  void* saved;      // null until it has started
  uint32_t number;  // in its block
  uint3 index;
  State state;

  // Where it waits, and with what.
  Caller caller;
  uint64_t path;
  Collective collective;
  uint32_t mask;
  int source_lane;
  uint64_t value, result;

  int lane() const { return number % kWarp; }
};

struct Launch {
  const char* kernel = "";
  Config config{{}, {}};
  uint32_t number = 0;
  uint32_t threads_per_block = 0, first_thread = 0;  // the current block's, counted over the grid
  uint32_t barriers_passed = 0;                      // by the current block
  size_t static_shared_bytes = 0, allowed_shared_bytes = 0;
  void (*body)(const void*) = nullptr;
  const void* arguments = nullptr;
  size_t argument_bytes = 0;
  const DynamicView* view = nullptr;
  bool is_accepted = false, is_refused = false;
};

struct Call {
  Program* program = nullptr;
  Settings settings = {};
  Stack stack;               // the one in use, or none between calls
  Thread* thread = nullptr;  // null in host code
  void* host = nullptr;      // where host code waits for its launch
  void* outside = nullptr;   // where the worker waits for the call's end
  int64_t elements = 0;      // in all buffers
  cudaError_t last_error = cudaSuccess;
  bool is_in_atomic = false;

  // A step is one basic block.
  uint64_t steps = 0, next_check = 0, progress_at = 0, resumed_at = 0;
  uint64_t host_progress = 0;  // how often host code has gone farther into an array

  // Other system threads touch these.
  volatile bool is_cancelled = false, is_overdue = false, has_own_threads = false;
  bool has_fault = false;
};

inline Call call;
inline Launch launch;
inline Thread threads[Gpu::kMostThreads];
inline Stack host_stack;
inline Array* dynamic_shared;
inline Text printed;

// False for a library's initializers, and for system threads that checked C++ has started.
inline bool is_simulated() { return call.stack.holds(__builtin_frame_address(0)); }

inline uint3 index_of(uint64_t number, dim3 size) {
  return {static_cast<unsigned>(number % size.x), static_cast<unsigned>(number / size.x % size.y),
          static_cast<unsigned>(number / size.x / size.y)};
}

}  // namespace opbook::sim
