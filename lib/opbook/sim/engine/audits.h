// What `opbook check` asks about a stretch of launches, and how it meddles with them to learn more.
// audits.py is the other side.
#pragma once

#include <set>

#include "api/streams.h"

namespace opbook::sim {

// A skipped launch is accepted or refused as usual, but no thread runs. After a spoiled one, each
// array that it wrote to holds nothing but NaN.
enum class Meddling { none, skip, spoil };

class Audit {
 public:
  void begin(Meddling meddling) {
    is_on_ = true, meddling_ = meddling, seen_.clear(), log_.clear();
  }

  const char* end() {
    is_on_ = false, meddling_ = Meddling::none;
    return log_.data();
  }

  bool skips() const { return meddling_ == Meddling::skip; }

  // Instances of a template share a name, and so are told apart by `entry`.
  void note_kernel(uintptr_t entry) {
    if (!is_on_ || !seen_.insert(entry).second) return;
    log_.add("{");
    log_.member("launched", launch.kernel);
    log_.number("entry", entry), log_.number("threads", launch.threads_per_block);
    log_.close("}\n");
  }

  // It counts even if the host's code reads the failure, and goes on.
  void note_refusal(const Finding& finding) {
    if (is_on_ && seen_.insert(launch.caller.returns_to).second) finding.describe(log_);
  }

  void end_launch() const {
    if (meddling_ != Meddling::spoil) return;
    memory.for_each([](Array& array) {
      if (array.last_changed < ordering.launch_began || array.origin != Origin::storage) return;
      std::memset(array.data, 0xff, array.bytes);
      array.unwritten = {};
    });
  }

 private:
  bool is_on_ = false;
  Meddling meddling_ = Meddling::none;
  std::set<uintptr_t> seen_;
  Text log_;
};

inline Audit& audit = *new Audit;

OPBOOK_EXPORT void opbook_begin_audit(Meddling meddling) {
  const GpuLock lock;
  audit.begin(meddling);
}

// Returns a line of JSON for each kernel that was launched, and for each launch that was refused.
OPBOOK_EXPORT const char* opbook_end_audit() {
  const GpuLock lock;
  return audit.end();
}

// Returns null if the default stream's next work waits for all that has been issued. Otherwise it
// returns the name of some work that it does not wait for, which is empty for an operator.
OPBOOK_EXPORT const char* opbook_unawaited_work() {
  const GpuLock lock;
  const Clock& clock = streams.catch_up(streams.legacy(here.device));
  const Operation* work = streams.first_unordered_work(clock);
  return work ? work->name : nullptr;
}

}  // namespace opbook::sim
