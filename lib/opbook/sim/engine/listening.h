// The calls between the engine and a Python that listens: see listener.h.
#pragma once

#include <signal.h>

#include "allocation.h"

namespace opbook::sim {

void GpuLock::unlock_and_tell() {
  static Text json;
  json.clear();
  bool is_certain = false;
  for (const Finding& finding : news.findings) {
    finding.describe(json);
    is_certain |= finding.is_error && !finding.is_discarded;
  }
  const std::string findings = json.data(),
                    launches = news.has_trace ? traffic.launches.data() : "";
  std::vector<Access> accesses;
  if (news.has_trace) accesses.swap(traffic.accesses);
  const bool was_failure_read = news.was_failure_read;
  news.findings.clear();
  has_news = news.has_trace = news.was_failure_read = false;
  pthread_mutex_unlock(&mutex_);

  if (!listener) return;
  if (was_failure_read) return set_raising(Raising::no);
  if (call_python(listener->tell, "yyKK", findings.c_str(), launches.c_str(), accesses.data(),
                  accesses.size() * sizeof(Access))) {
    set_raising(is_certain ? Raising::yes : Raising::unless_read);
  }
}

// This calls Python, so it must come before the GPU's lock is taken.
inline Settings settings_of_launch(Caller caller) {
  Settings settings = settings_for(caller);
  if (here.block || is_in_call(caller) || !is_for_listener()) return settings;
  settings.goes_on = false;
  if (here.raising == Raising::no) call_python(listener->ask, "K", &settings);
  return settings;
}

// Python's handler only sets a flag, which it would not look at until the launch was over.
class Interruptible {
 public:
  explicit Interruptible(bool is_wanted) {
    if (!is_wanted || sigaction(SIGINT, nullptr, &pythons_)) return;
    if (pythons_.sa_handler == SIG_IGN || pythons_.sa_flags & SA_SIGINFO) return;
    struct sigaction ours = pythons_;
    ours.sa_handler = [](int number) { launch.is_over = true, pythons_.sa_handler(number); };
    is_installed_ = pythons_.sa_handler != SIG_DFL && !sigaction(SIGINT, &ours, nullptr);
  }
  ~Interruptible() {
    if (is_installed_) sigaction(SIGINT, &pythons_, nullptr);
  }

 private:
  static inline struct sigaction pythons_;
  bool is_installed_ = false;
};

// Null ends it.
OPBOOK_EXPORT void opbook_listen(const Listener* wanted) { listener = wanted; }

// Python has raised the fault that was waiting.
OPBOOK_EXPORT void opbook_fault_was_raised() {
  here.raising = Raising::no, here.last_error = cudaSuccess;
  delete std::exchange(here.failure, nullptr);
}

}  // namespace opbook::sim
