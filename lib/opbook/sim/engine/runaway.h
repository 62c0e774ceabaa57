// Finds which loop does not end. Of the steps that are watched, it takes the least deep in calls
// and then the first in the source, which is the loop's head and not a line of its body.
#pragma once

#include <tuple>

#include "fault.h"

namespace opbook::sim {

class Runaway {
 public:
  static constexpr uint64_t kWatchedSteps = 1 << 20;

  uint64_t watched_steps = 0;

  OPBOOK_COLD void watch(Caller caller) {
    ++watched_steps;
    uint32_t depth = call.thread ? kDepthOfKernels : 0;
    for (Caller link = caller; call.program->runs(link) && depth <= depth_; link = link.outer()) {
      ++depth;
    }
    if (depth > depth_) return;
    const Place inner = call.program->place_of(caller, false);
    if (!inner || std::tie(depth, inner) >= std::tie(depth_, inner_)) return;
    depth_ = depth, inner_ = inner, place_ = call.program->place_of(caller);
    kernel_ = call.thread ? launch.kernel : "";
    thread_ = call.thread ? int64_t{launch.first_thread} + call.thread->number : -1;
  }

  [[noreturn]] OPBOOK_COLD void report() const {
    launch.kernel = kernel_;
    Fault fault("runaway");
    if (!call.is_overdue) fault.with_text("limit", "steps");
    fault.at(inner_, place_, thread_).raise();
  }

 private:
  static constexpr uint32_t kDepthOfKernels = 1 << 24;  // a host's loop around them comes first

  uint32_t depth_ = UINT32_MAX;
  Place inner_ = 0, place_ = 0;
  const char* kernel_ = launch.kernel;
  int64_t thread_ = -1;
};

inline Runaway runaway;

}  // namespace opbook::sim
