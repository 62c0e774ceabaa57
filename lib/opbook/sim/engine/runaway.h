// Finds which loop does not end. Of the steps that are watched, it takes the least deep in calls
// and then the first in the source, which is the loop's head and not a line of its body.
#pragma once

#include <optional>
#include <tuple>

#include "reporting.h"

namespace opbook::sim {

inline Finding& at_loop_head(Finding& finding) {
  const Line*& inner = finding.trail[0];
  if (inner && finding.culprit.line == inner) finding.culprit.line = inner->loop_head;
  if (inner) inner = inner->loop_head;
  return finding;
}

class Runaway {
 public:
  static constexpr uint64_t kWatchedSteps = 1 << 20;

  uint64_t watched_steps = 0;

  void reset() { watched_steps = 0, depth_ = UINT32_MAX, suspect_.reset(); }

  OPBOOK_COLD void watch(Caller caller) {
    ++watched_steps;
    uint32_t depth = here.thread ? kDepthOfKernels : 0;
    const Line* inner = nullptr;
    const Unit* unit = launch.unit;
    for (Caller link = caller; depth <= depth_ && (unit = unit_of(link, unit));
         link = link.outer()) {
      ++depth;
      if (!inner) inner = unit->line_at(link);
      if (link.frame == last_frame(here.thread)) break;
    }
    if (!inner || std::tie(depth, inner) >= std::tie(depth_, inner_)) return;
    depth_ = depth, inner_ = inner;
    suspect_ = Finding("runaway").at(caller);
  }

  [[noreturn]] OPBOOK_COLD void report(Caller caller) {
    Finding finding = suspect_ ? *suspect_ : Finding("runaway").at(caller);
    if (!call.is_overdue) finding.with_text("limit", "steps");
    if (here.block) finding.with("steps", launch.settings->max_steps);
    reset();
    at_loop_head(finding).stop(cudaErrorLaunchTimeout);
  }

 private:
  static constexpr uint32_t kDepthOfKernels = 1 << 24;  // a host's loop around them comes first

  uint32_t depth_ = UINT32_MAX;
  const Line* inner_ = nullptr;
  std::optional<Finding> suspect_;
};

inline Runaway runaway;

}  // namespace opbook::sim
