// What is running: a launch, the block on each system thread, and perhaps a call from Python.
#pragma once

#include <pthread.h>

#include "fibers.h"
#include "memory.h"

// builtins.cpp defines these.
extern "C" {
#define OPBOOK_THREAD_LOCAL __attribute__((tls_model("initial-exec"))) __thread
extern OPBOOK_THREAD_LOCAL uint3 threadIdx, blockIdx;
extern OPBOOK_THREAD_LOCAL dim3 blockDim, gridDim;
}

namespace opbook::sim {

// One thread of a kernel.
struct alignas(64) Thread {
  enum class State : uint8_t {
    ready,
    at_barrier,
    at_arrivals,
    in_collective,
    stalled,   // at a read of shared memory that nothing has written
    returned,  // by a `return` in the kernel, which takes it out of later barriers
    finished,  // at the kernel's closing brace
  };

  void* saved;  // its stack pointer, while another thread runs
  Stack stack;
  uint3 index;
  uint32_t number;  // in its block
  State state;
  uint8_t alignment;  // of the struct that it is accessing, if that is less than its size
  const uintptr_t* kernel_frame;

  // Where it waits, and with what.
  Caller caller;
  uint64_t path, value;
  Collective collective;
  uint32_t mask;
  int source_lane;
  const void* given;
  void* received;
  size_t bytes;

  int64_t cycles;

  int lane() const { return number % kWarp; }
  bool has_exited() const { return state >= State::returned; }
};

class Queue {
 public:
  bool is_empty() const { return head_ == tail_; }
  void clear() { head_ = tail_ = 0; }
  Thread* pop() { return is_empty() ? nullptr : ring_[head_++ % kMaxThreads]; }
  const Thread* peek(uint32_t ahead) const { return ring_[(head_ + ahead) % kMaxThreads]; }
  void push(Thread& thread) {
    thread.state = Thread::State::ready;
    ring_[tail_++ % kMaxThreads] = &thread;
  }

 private:
  uint32_t head_ = 0, tail_ = 0;
  Thread* ring_[kMaxThreads] = {};
};

struct Warp {
  uint32_t gone, waiting;  // masks of lanes
};

// How far one block has come.
struct Progress {
  uint64_t number = 0;  // in the grid
  uint32_t started = 0, exited = 0, stacks_in_use = 0, barriers_passed = 0;
  int yes_votes = 0, waits_for_arrivals = 0;
  bool has_stalled = false, waits_for_grid = false;
  Warp warps[kMaxThreads / kWarp] = {};
  Arrivals numbered[kNumberedBarriers] = {};
};

// The room to run one block at a time.
struct Block : Progress {
  void* scheduler = nullptr;  // where the system thread waits while no thread can run
  Thread* starting = nullptr;
  Votes votes = {};  // of the barrier that was passed last
  Array* dynamic_shared = nullptr;
  std::vector<uintptr_t> windows;  // see shared_memory.h
  Queue ready;
  Thread threads[kMaxThreads] = {};
  Stack stacks[kMaxThreads] = {};
};

struct Finding;

// Whether an error is waiting for Python to run again. A failure of CUDA's runtime is no error, if
// the code goes on to read it.
enum class Raising : uint8_t { no, unless_read, yes };

// What each system thread has of its own.
struct Here {
  Stack stack;     // the engine's stack that is in use, if any
  Thread* thread;  // null in host code
  Block* block;    // null outside a launch
  Finding* failure;
  cudaError_t last_error;
  int device, lock_depth, signal_depth;
  uint32_t atomics;
  Raising raising;
  bool has_just_failed, is_call_worker, has_signal_stack;
};
inline OPBOOK_THREAD_LOCAL Here here;

// Mirrored by `Settings` in runtime.py. limits.py explains them.
struct Settings {
  int64_t max_threads, max_bytes, max_steps, max_printed_bytes;
  int64_t goes_on, is_traced, is_profiled, max_traced_threads, max_accesses;
  int64_t multiprocessors;
};

struct Launch {
  const char* kernel = "";
  Config config{{}, {}};
  uint64_t blocks = 0;
  uint32_t threads_per_block = 0;
  void (*body)(const Argument*) = nullptr;
  std::span<const Argument> arguments = {};
  Caller caller = {};
  const Line* line = nullptr;
  const Settings* settings = nullptr;
  int device = 0;
  // Its requests are counted if it is traced or profiled.
  bool is_traced = false, is_counted = false;
  bool has_host_pointer = false, is_for_listener = false;

  // Known once the first thread has entered the kernel.
  const Unit* unit = nullptr;
  const Kernel* entry = nullptr;
  const DynamicView* view = nullptr;
  const char* parameters = "";  // their names, each with a 0 behind it
  size_t static_shared_bytes = 0, allowed_shared_bytes = 0, storage_bytes = 0;
  bool is_fast = false;
  uint64_t blocks_at_barrier = 0;  // of the grid's latest
  cudaError_t refusal = cudaSuccess;
  volatile bool is_over = false;  // refused, or ended by a fault
};
inline Launch launch;

// A call from Python runs its host code on a worker, so that a fault can leave it at any point.
struct Call {
  uint64_t number = 0;
  const Unit* unit = nullptr;  // null between calls
  Settings settings = {};
  void* outside = nullptr;  // where the worker waits for the call's end
  size_t bytes = 0;         // of its tensors and allocations
  // Other system threads touch these.
  volatile bool is_cancelled = false, is_overdue = false, has_own_threads = false;
};
inline Call call;

// Checked code takes a step in each basic block. One system thread at a time counts them.
struct Pace {
  uint64_t steps, next_check;  // assembly.py knows that these two come first
  uint64_t progress_at, resumed_at;
  uint64_t host_progress;  // how often host code has gone farther into an array
};
extern "C" {
__attribute__((visibility("default"))) Pace opbook_pace;
}
inline Pace& pace = opbook_pace;

// Whether this code runs for a call from Python, on its worker or on a thread that it has started.
inline bool is_in_call(Caller caller) {
  return here.is_call_worker || (call.unit && call.unit->runs(caller));
}

// One runtime call or launch runs at a time.
class GpuLock {
 public:
  GpuLock() {
    if (!here.lock_depth++) pthread_mutex_lock(&mutex_);
  }
  ~GpuLock() {
    if (--here.lock_depth) return;
    if (has_news) {
      unlock_and_tell();
    } else {
      pthread_mutex_unlock(&mutex_);
    }
  }
  // For a thread that leaves its stack without unwinding it.
  static void drop() {
    if (std::exchange(here.lock_depth, 0)) pthread_mutex_unlock(&mutex_);
  }

  static inline bool has_news = false;  // for a Python that listens

 private:
  static void unlock_and_tell();

  static inline pthread_mutex_t mutex_ = PTHREAD_MUTEX_INITIALIZER;
};

inline const uintptr_t* last_frame(const Thread* thread) {
  return thread ? thread->kernel_frame : nullptr;
}

// The line that a fault here is given: the first that takes blame, or else the innermost.
inline const Line* line_of(Caller caller, const Thread* thread = here.thread) {
  const Line* found = nullptr;
  follow_callers(caller, last_frame(thread), launch.unit, [&](const Line* line) {
    if (line->is_blamed || !found) found = line;
    return !line->is_blamed;
  });
  return found;
}

inline bool is_outermost(Caller caller) {
  return caller.frame == here.thread->kernel_frame || !here.stack.holds(caller.frame);
}

// Equal for two threads that are at one instruction, and came there through the same calls.
inline uint64_t path_to(Caller caller) {
  for (uint64_t hash = 0;; caller = caller.outer()) {
    hash = (hash ^ hash >> 29 ^ caller.returns_to) * 0x9e3779b97f4a7c15;
    if (is_outermost(caller)) return hash;
  }
}

// A tensor goes by the name of the first parameter that points into it.
inline const char* name_of_storage(const Array& array) {
  const char* name = launch.parameters;
  for (size_t index = 0; here.block && *name && index < launch.arguments.size(); ++index) {
    if (memory.beside(reinterpret_cast<uintptr_t>(launch.arguments[index].pointer)) == &array)
      return name;
    name += std::strlen(name) + 1;
  }
  return "tensor";
}

// Dynamic shared memory has the name and the type of its latest declaration.
inline ArrayFacts facts_of(const Array& array) {
  ArrayFacts facts = array;
  if (array.origin == Origin::storage) facts.name = name_of_storage(array), facts.is_storage = true;
  if (here.block && &array == here.block->dynamic_shared && launch.view) {
    facts.name = launch.view->name, facts.layout.element_bytes = launch.view->element_bytes;
    facts.layout.numbers = launch.view->numbers;
  }
  return facts;
}

inline int64_t number_in_grid(const Thread& thread) {
  return here.block->number * launch.threads_per_block + thread.number;
}

inline uint3 index_of(uint64_t number, dim3 size) {
  return {static_cast<unsigned>(number % size.x), static_cast<unsigned>(number / size.x % size.y),
          static_cast<unsigned>(number / size.x / size.y)};
}

}  // namespace opbook::sim
