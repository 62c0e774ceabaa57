// The other cores, which share out the blocks of a fast launch.
#pragma once

#include <condition_variable>
#include <thread>

#include "signals.h"

namespace opbook::sim {

class Pool {
 public:
  // Blocks before this one have been handed out.
  std::atomic<uint64_t> next_block;

  // For the launching thread, once it knows that the launch is fast. It has taken block 0 itself.
  void open() {
    if (launch.blocks == 1) return;
    const std::lock_guard lock(mutex_);
    if (process_ != getpid()) start_workers();
    is_open_ = true, ++round_;
    has_work_.notify_all();
  }

  // Blocks are taken in order, so one that waits for an earlier block does not wait for ever.
  void work() {
    const uint64_t batch = std::clamp<uint64_t>(launch.blocks / 1024, 1, 64);
    for (uint64_t first; (first = next_block.fetch_add(batch)) < launch.blocks;) {
      for (uint64_t block = first; block < std::min(first + batch, launch.blocks); ++block) {
        if (launch.is_over) return;
        run_block(block);
      }
    }
  }

  void close() {
    std::unique_lock lock(mutex_);
    is_open_ = false;
    is_idle_.wait(lock, [&] { return !busy_; });
  }

 private:
  // Each may need 1,024 stacks of two mappings, and a process may have only 65,530 mappings.
  static constexpr int kMaxCores = 20;

  static int cores() {
#ifdef __linux__
    if (cpu_set_t allowed; !sched_getaffinity(0, sizeof allowed, &allowed))
      return CPU_COUNT(&allowed);
#endif
    return std::thread::hardware_concurrency();
  }

  void start_workers() {
    process_ = getpid();  // a fork leaves them behind
    for (int worker = 1; worker < std::min(cores(), kMaxCores); ++worker) {
      std::thread([this] { serve(); }).detach();
    }
  }

  void serve() {
    give_signal_stack();
    Block& block = *new_block();
    std::unique_lock lock(mutex_);
    for (uint64_t served = 0;; served = round_) {
      has_work_.wait(lock, [&] { return is_open_ && round_ != served; });
      ++busy_;
      lock.unlock();
      join_launch(block);
      work();
      lock.lock();
      if (!--busy_) is_idle_.notify_one();
    }
  }

  std::mutex mutex_;
  std::condition_variable has_work_, is_idle_;
  uint64_t round_ = 0;
  int busy_ = 0;
  bool is_open_ = false;
  pid_t process_ = 0;
};

inline Pool& pool = *new Pool;

}  // namespace opbook::sim
