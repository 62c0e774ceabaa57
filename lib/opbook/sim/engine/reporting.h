// What becomes of a finding. A call from Python hands its findings back, and ends at the first
// unless they are being collected. A program prints each at once, and goes on if it can. Code that
// a listening Python calls directly has them raised there, and an error ends its launch.
#pragma once

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <optional>
#include <string>

#include "listener.h"

extern "C" char** environ;

namespace opbook::sim {

inline Findings call_findings, program_findings;
// Failures of runtime calls whose results were dropped. cudaGetLastError may yet read them.
inline Findings unread_failures;
// As on a GPU, a kernel's crash fails all later calls until cudaDeviceReset.
inline cudaError_t sticky_error = cudaSuccess;
// What a call's kernels print.
inline Text printed;

// Has `opbook report` print the finding, and log it for `opbook run`. The words are in Python, so
// that they are written once. Its script lies beside this library.
OPBOOK_COLD inline void publish(const Finding& finding, const char* occasion) {
  static Text json;
  static char script[4096];
  Dl_info self;
  dladdr(reinterpret_cast<void*>(&publish), &self);
  const int folder = std::strrchr(self.dli_fname, '/') - self.dli_fname;
  std::snprintf(script, sizeof script, "%.*s/bin/report", folder, self.dli_fname);
  json.clear();
  finding.describe(json);
  std::fflush(stdout);
  const char* arguments[] = {script, occasion, json.data(), nullptr};
  pid_t child;
  int status = -1;
  if (!posix_spawn(&child, script, nullptr, nullptr, const_cast<char**>(arguments), environ)) {
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  } else {
    std::fprintf(stderr, "opbook: %s cannot be run to put this into words: %s", script,
                 json.data());
  }
}

// Made at the start: a signal may come while malloc holds its lock.
inline Text counts_json;

// Adds to the log how often each finding came after its first time.
inline void publish_counts() {
  const char* log = std::getenv("OPBOOK_LOG");
  const int file = log ? open(log, O_WRONLY | O_APPEND) : -1;
  if (file < 0) return;
  Text& json = counts_json;
  for (Finding finding : program_findings) {
    if (!--finding.count) continue;
    json.clear();
    finding.describe(json);
    if (write(file, json.data(), json.size()) < 0) break;
  }
  close(file);
  program_findings.clear();
}

inline void keep(const Finding& finding) {
  const bool is_news = !finding.is_in_call && is_for_listener();
  std::optional<GpuLock> gpu;
  if (is_news && !here.block) gpu.emplace();
  static std::recursive_mutex mutex;
  const std::lock_guard lock(mutex);
  if (is_news) return add_news(finding);
  if (finding.is_in_call) {
    if (!call.is_cancelled) call_findings.add(finding);
    return;
  }
  Finding first = finding;
  first.count = 1;
  if (program_findings.add(finding)) publish(first, "finding");
}

inline void report_unread_failures() {
  for (const Finding& failure : unread_failures) {
    if (!failure.is_waived()) keep(failure);
  }
  unread_failures.clear();
}

// For code that has read the last failure, and gives up on it. Returns whether there is one.
inline bool report_last_failure() {
  if (!here.failure || !here.failure->culprit.line) return false;
  here.failure->is_discarded = false;
  keep(*here.failure);
  delete std::exchange(here.failure, nullptr);
  return true;
}

// Leaves every stack of the call behind. Nothing is unwound.
[[noreturn]] inline void abandon_call() {
  call.is_cancelled = true;
  void* unused;
  if (here.is_call_worker) opbook_switch(&unused, call.outside);
  // A thread of the user's own cannot be unwound or killed, so it sleeps for good.
  GpuLock::drop();
  for (;;) pause();
}

// Leaves the kernel's thread behind, and with it the launch.
[[noreturn]] inline void abandon_launch() {
  launch.is_over = true;
  void* unused;
  opbook_switch(&unused, here.block->scheduler);
  __builtin_unreachable();
}

[[noreturn]] inline void die_of(int signal_number) {
#ifdef __linux__
  fflush_unlocked(stdout);  // an interrupt may have come while printf had half taken the lock
#else
  std::fflush(stdout);
#endif
  publish_counts();
  std::signal(signal_number, SIG_DFL);
  std::raise(signal_number);
  _exit(128 + signal_number);
}

OPBOOK_COLD inline void Finding::report() {
  if (is_waived()) return;
  if (is_error) report_unread_failures();  // which are likely to be the cause
  keep(*this);
  if (is_in_call && !call.settings.goes_on) abandon_call();
  if (is_error && here.thread && launch.is_for_listener && !launch.settings->goes_on) {
    abandon_launch();
  }
}

OPBOOK_COLD inline void Finding::stop(cudaError_t error) {
  // Host code that cannot go on takes Python with it, which will never hear of this.
  if (!here.block && !is_in_call) listener = nullptr;
  // Other cores may run into the same fault before they hear of it.
  if (!here.block || !launch.is_over) report_unread_failures(), keep(*this);
  if (is_in_call) abandon_call();
  if (here.block && launch.is_for_listener) abandon_launch();
  if (!std::strcmp(kind, "limit")) publish_counts(), _exit(1);
  if (!here.block) die_of(error == cudaErrorIllegalAddress ? SIGSEGV : SIGABRT);
  sticky_error = error;
  if (here.stack.bytes) abandon_launch();
  die_of(SIGABRT);
}

// Says something once, beside the code's own output.
OPBOOK_COLD inline void remark_once(bool& has_said, const char* text) {
  if (std::exchange(has_said, true)) return;
  if (here.is_call_worker) return printed.add("opbook: %s\n", text);
  std::fflush(stdout);
  std::fprintf(stderr, "opbook: %s\n", text);
}

inline void say_times_are_simulated() {
  static bool has_said = false;
  remark_once(has_said, "times are the simulator's own, and say nothing about a GPU's.");
}

}  // namespace opbook::sim
