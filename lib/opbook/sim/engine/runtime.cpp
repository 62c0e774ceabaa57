// The simulator's runtime, and the functions through which runtime.py makes one call at a time:
// begin, place each tensor, start, wait, and end.
//
// A call runs on a system thread of its own, so that Python stays free to notice an interrupt.
#include <cxxabi.h>
#include <sys/time.h>

#include "allocation.h"
#include "hooks.h"
#include "launches.h"
#include "narrow_floats.h"
#include "signals.h"

namespace opbook::sim {
namespace {

constexpr size_t kHostStackBytes = 8 << 20, kLargestSharedBytes = 256 << 10;

using Entry = const char* (*)(void*, void*, void*);
Entry entry;
void* const* entry_arguments;
Text failure;  // what the entry returned
bool has_failed, is_running, has_returned;

pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
pthread_cond_t finished = PTHREAD_COND_INITIALIZER;

void host_main() {
  const char* message = entry(entry_arguments[0], entry_arguments[1], entry_arguments[2]);
  if ((has_failed = message)) failure.add("%s", message);
  has_returned = true;
  abandon_call();
}

void* work(void*) {
  static char signal_stack[128 << 10];
  stack_t alternate = {};
  alternate.ss_sp = signal_stack, alternate.ss_size = sizeof signal_stack;
  sigaltstack(&alternate, nullptr);
  worker = pthread_self();
  call.stack = host_stack;
  opbook_switch(&call.outside, host_stack.prepare(host_main));
  call.stack = {}, call.thread = nullptr;
  alternate.ss_flags = SS_DISABLE;
  sigaltstack(&alternate, nullptr);
  if (!has_returned) std::fflush(stdout);

  pthread_mutex_lock(&mutex);
  is_running = false;
  pthread_cond_signal(&finished);
  pthread_mutex_unlock(&mutex);
  return nullptr;
}

// Mirrored by `Outcome` in runtime.py.
struct Outcome {
  const char *fault, *failure, *printed, *launches;
  const Access* accesses;
  int64_t access_bytes;
};

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

bool opbook_create() {
  if (!memory.create() || !host_stack.create(kHostStackBytes)) return false;
  dynamic_shared = memory.add_variable(kLargestSharedBytes);
  if (dynamic_shared) dynamic_shared->space = Space::shared;
  return dynamic_shared;
}

Program* opbook_open(const LineTable* table, bool is_cuda) { return new Program(*table, is_cuda); }

char* opbook_demangle(const char* name) { return abi::__cxa_demangle(name, 0, 0, 0); }

void opbook_begin(Program* program, const Settings* settings) {
  call = {.program = program, .settings = *settings};
  launch = {.number = launch.number};
  runaway = {};
  dynamic_shared->bytes = 0;
  has_failed = has_returned = false;
  fault_json.clear(), failure.clear(), printed.clear();
  ordering.begin_call();
  traffic.begin_call();
}

// The call works on copies, so a fault leaves the tensors as they were.
void* opbook_place(int number, void* original, size_t bytes, size_t skew, size_t element_bytes) {
  Array* array = memory.add_buffer(bytes, skew % kAlignment);
  if (!array) return nullptr;
  array->tensors = number, array->original = original;
  array->layout.element_bytes = element_bytes;
  array->host_may_touch = !call.program->is_cuda;
  call.elements += bytes / element_bytes;
  if (bytes) std::memcpy(array->data, original, bytes);
  return array->data;
}

bool opbook_start(Entry function, void* const* arguments) {
  entry = function, entry_arguments = arguments;
  catch_signals();
  pthread_t thread;
  pthread_mutex_lock(&mutex);
  const bool has_started = is_running = pthread_create(&thread, nullptr, work, nullptr) == 0;
  pthread_mutex_unlock(&mutex);
  if (has_started) pthread_detach(thread);
  return has_started;
}

// Returns whether the call is over. If it is not after 50 ms, this looks in on it.
bool opbook_wait(bool cancels) {
  timeval now;
  gettimeofday(&now, nullptr);
  const long microseconds = now.tv_usec + 50'000;
  const timespec deadline{now.tv_sec + microseconds / 1'000'000, microseconds % 1'000'000 * 1000};
  pthread_mutex_lock(&mutex);
  if (cancels && is_running) call.is_cancelled = true;
  while (is_running && pthread_cond_timedwait(&finished, &mutex, &deadline) == 0) continue;
  const bool is_over = !is_running;
  if (!is_over && call.stack.bytes &&
      (call.is_cancelled || call.is_overdue || call.program->is_cuda)) {
    pthread_kill(worker, kNudge);
  }
  pthread_mutex_unlock(&mutex);
  return is_over;
}

// A number that changes for as long as the call reaches new memory.
uint64_t opbook_progress() { return call.progress_at + call.host_progress; }

// Makes the call end soon, as a runaway.
void opbook_give_up() { call.is_overdue = true; }

void opbook_end(Outcome* outcome) {
  if (entry) restore_signals();
  entry = nullptr;
  // Threads of the user's own may outlive a call that was cut short, and go on using its memory.
  const bool leaves_threads = call.has_own_threads && !has_returned;
  if (leaves_threads) host_stack.create(kHostStackBytes);
  for (int slot = 0; slot < Memory::kMostBuffers; ++slot) {
    const Array* array = memory.buffers[slot];
    if (!array) continue;
    // An unchanged tensor may be in memory that cannot be written.
    if (has_returned && !call.has_fault && array->original &&
        std::memcmp(array->original, array->data, array->bytes) != 0) {
      std::memcpy(array->original, array->data, array->bytes);
    }
    memory.remove_buffer(slot, leaves_threads);
  }
  for (Array* array : variables_with_history) {
    std::free(array->history);
    array->history = nullptr;
  }
  variables_with_history.clear();
  heap.end_call(!has_returned);
  const bool is_at_fault = call.has_fault || (has_failed && fault_json.size());
  *outcome = {is_at_fault ? fault_json.data() : nullptr,
              has_failed ? failure.data() : nullptr,
              printed.data(),
              traffic.launches.data(),
              traffic.accesses.data(),
              static_cast<int64_t>(traffic.accesses.size() * sizeof(Access))};
}
}
#pragma GCC visibility pop

}  // namespace opbook::sim
