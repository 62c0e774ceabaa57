// The functions through which runtime.py makes one call at a time: begin, place each tensor, start,
// wait, and end.
//
// A call runs on a system thread of its own, so that Python stays free to notice an interrupt.
#pragma once

#include <sys/time.h>

#include "process.h"

namespace opbook::sim {

using Entry = const char* (*)(void*, void*, void*);

class CallWorker {
 public:
  Entry entry = nullptr;
  void* const* arguments = nullptr;
  std::vector<Array*> tensors;
  Text failure;  // what the entry returned
  bool has_started = false, has_failed = false, has_returned = false;
  Stack stack = {};

  bool start() {
    constexpr size_t kStackBytes = 8 << 20;
    if (!stack.bytes && !stack.create(kStackBytes)) return false;
    catch_signals();
    has_started = true;
    pthread_mutex_lock(&mutex_);
    const bool is_running = is_running_ = pthread_create(&thread_, nullptr, work, this) == 0;
    pthread_mutex_unlock(&mutex_);
    if (is_running) pthread_detach(thread_);
    return is_running;
  }

  // Returns whether the call is over. If it is not after 50 ms, this looks in on it.
  bool wait(bool cancels) {
    timeval now;
    gettimeofday(&now, nullptr);
    const long microseconds = now.tv_usec + 50'000;
    const timespec deadline{now.tv_sec + microseconds / 1'000'000, microseconds % 1'000'000 * 1000};
    pthread_mutex_lock(&mutex_);
    if (cancels && is_running_) call.is_cancelled = true;
    while (is_running_ && pthread_cond_timedwait(&finished_, &mutex_, &deadline) == 0) continue;
    const bool is_over = !is_running_;
    if (!is_over && (call.is_cancelled || call.is_overdue || call.unit->is_cuda)) {
      pthread_kill(thread_, kNudge);
    }
    pthread_mutex_unlock(&mutex_);
    return is_over;
  }

 private:
  static void run_entry();

  static void* work(void* worker) {
    CallWorker& self = *static_cast<CallWorker*>(worker);
    static char signal_stack[256 << 10];
    stack_t alternate = {};
    alternate.ss_sp = signal_stack, alternate.ss_size = sizeof signal_stack;
    sigaltstack(&alternate, nullptr);
    here.is_call_worker = here.has_signal_stack = true;
    here.stack = self.stack;
    opbook_switch(&call.outside, self.stack.prepare(run_entry));
    here.stack = {}, here.thread = nullptr, here.block = nullptr;
    GpuLock::drop();
    delete here.failure;
    alternate.ss_flags = SS_DISABLE;
    sigaltstack(&alternate, nullptr);
    if (!self.has_returned) std::fflush(stdout);

    pthread_mutex_lock(&self.mutex_);
    self.is_running_ = false;
    pthread_cond_signal(&self.finished_);
    pthread_mutex_unlock(&self.mutex_);
    return nullptr;
  }

  pthread_t thread_ = {};
  bool is_running_ = false;
  pthread_mutex_t mutex_ = PTHREAD_MUTEX_INITIALIZER;
  pthread_cond_t finished_ = PTHREAD_COND_INITIALIZER;
};

inline CallWorker& worker = *new CallWorker;

inline void CallWorker::run_entry() {
  const char* message = worker.entry(worker.arguments[0], worker.arguments[1], worker.arguments[2]);
  report_unread_failures();
  // An entry ends by asking for the last error, so that none is lost. This is the story behind it.
  if (message && here.failure && here.failure->is_discarded) {
    if (!here.failure->is_waived()) keep(*here.failure);
  } else if ((worker.has_failed = message)) {
    worker.failure.add("%s", message);
  }
  worker.has_returned = true;
  void* unused;
  opbook_switch(&unused, call.outside);
}

// Mirrored by `Outcome` in runtime.py.
struct Outcome {
  const char *findings, *failure, *printed, *launches;
  const Access* accesses;
  int64_t access_bytes;
};

OPBOOK_EXPORT bool opbook_has_memory() { return has_memory; }

OPBOOK_EXPORT char* opbook_demangle(const char* name) { return abi::__cxa_demangle(name, 0, 0, 0); }

OPBOOK_EXPORT void opbook_begin(Entry entry, const Settings* settings) {
  const Unit* unit = unit_of({reinterpret_cast<uintptr_t>(entry) + 1});
  call = {.number = call.number + 1, .unit = unit, .settings = *settings};
  model = model_of(unit->capability);
  if (settings->multiprocessors) model.multiprocessors = settings->multiprocessors;
  pace.next_check = 0, pace.progress_at = pace.steps;
  runaway.reset();
  worker.entry = entry;
  worker.has_started = worker.has_failed = worker.has_returned = false;
  worker.failure.clear(), printed.clear(), call_findings.clear();
  traffic.begin_call();
}

// The call works on copies, so a fault leaves the tensors as they were.
OPBOOK_EXPORT void* opbook_place(int number, void* original, size_t bytes, size_t skew,
                                 size_t element_bytes) {
  Array* array = memory.allocate(bytes, Origin::tensors, skew % kAlignment);
  if (!array) return nullptr;
  worker.tensors.push_back(array);
  array->tensors = number, array->original = original;
  array->layout.element_bytes = element_bytes;
  array->home = call.unit->is_cuda ? Home::device : Home::pinned;
  call.bytes += bytes / element_bytes * sizeof(float);  // the limit is on elements
  if (bytes) std::memcpy(array->data, original, bytes);
  return array->data;
}

OPBOOK_EXPORT bool opbook_start(void* const* arguments) {
  worker.arguments = arguments;
  return worker.start();
}

OPBOOK_EXPORT bool opbook_wait(bool cancels) { return worker.wait(cancels); }

// A number that changes for as long as the call reaches new memory.
OPBOOK_EXPORT uint64_t opbook_progress() { return pace.progress_at + pace.host_progress; }

// Makes the call end soon, as a runaway.
OPBOOK_EXPORT void opbook_give_up() { call.is_overdue = true; }

OPBOOK_EXPORT void opbook_end(Outcome* outcome) {
  const GpuLock lock;
  if (worker.has_started) restore_signals();
  const bool has_findings = call_findings.begin() != call_findings.end();
  const bool is_kept = worker.has_returned && (call.settings.goes_on || !has_findings);
  // Threads of the user's own may outlive a call that was cut short, and go on using its memory.
  const bool leaves_threads = call.has_own_threads && !worker.has_returned;
  if (leaves_threads) worker.stack = {};
  streams.wait_for_device(-1);
  unread_failures.clear();
  for (Array* array : std::exchange(worker.tensors, {})) {
    // An unchanged tensor may be in memory that cannot be written.
    if (is_kept && array->bytes && std::memcmp(array->original, array->data, array->bytes) != 0) {
      std::memcpy(const_cast<void*>(array->original), array->data, array->bytes);
    }
    memory.release(*array, leaves_threads);
  }
  heap.end_call(!worker.has_returned);
  call.unit = nullptr;
  model = process_model ? *process_model : kModels[0];
  call.is_overdue = false;

  static Text findings;
  findings.clear();
  for (const Finding& finding : call_findings) finding.describe(findings);
  *outcome = {
      findings.data(),         worker.has_failed ? worker.failure.data() : nullptr,
      printed.data(),          traffic.launches.data(),
      traffic.accesses.data(), static_cast<int64_t>(traffic.accesses.size() * sizeof(Access))};
}

}  // namespace opbook::sim
