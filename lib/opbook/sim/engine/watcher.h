// A thread that looks in on a program's launches. It tells how far a long one has come, and has one
// stopped that takes no steps at all.
#pragma once

#include <chrono>

#include "pool.h"

namespace opbook::sim {

class Watcher {
 public:
  void begin_launch() {
    const std::lock_guard lock(mutex_);
    if (std::exchange(process_, getpid()) != getpid()) std::thread([this] { watch(); }).detach();
    runner_ = pthread_self(), is_running_ = true;
    began_ = std::chrono::steady_clock::now(), next_word_ = kFirstWordSeconds;
  }

  void end_launch() {
    const std::lock_guard lock(mutex_);
    is_running_ = false;
  }

 private:
  static constexpr double kFirstWordSeconds = 3;

  void watch() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    for (uint64_t steps = 0;; steps = pace.steps) {
      std::this_thread::sleep_for(std::chrono::milliseconds(200));
      const std::lock_guard lock(mutex_);
      if (!is_running_) continue;
      const std::chrono::duration<double> time = std::chrono::steady_clock::now() - began_;
      if (time.count() >= next_word_) tell(time.count());
      if (!launch.is_fast && pace.steps == steps) pthread_kill(runner_, kNudge);
    }
  }

  void tell(double seconds) {
    const uint64_t done = std::min<uint64_t>(pool.next_block, launch.blocks) - 1;
    char left[50] = "";
    if (done)
      std::snprintf(left, sizeof left, ", about %.0f s to go",
                    seconds * (launch.blocks - done) / done);
    // Not through stderr's buffer, whose lock the kernel may hold.
    dprintf(STDERR_FILENO, "opbook: `%s` has run %llu of %llu blocks in %.0f s%s.%s\n",
            launch.kernel, static_cast<unsigned long long>(done),
            static_cast<unsigned long long>(launch.blocks), seconds, left,
            launch.is_fast || next_word_ > kFirstWordSeconds
                ? ""
                : " `opbook run --fast` is much quicker, and checks nothing.");
    next_word_ = std::min(2 * seconds, seconds + 60);
  }

  std::mutex mutex_;
  pid_t process_ = 0;
  pthread_t runner_ = {};
  bool is_running_ = false;
  std::chrono::steady_clock::time_point began_;
  double next_word_ = 0;
};

inline Watcher& watcher = *new Watcher;

}  // namespace opbook::sim
