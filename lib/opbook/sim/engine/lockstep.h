// Puts the threads of a warp back in step.
//
// Threads run one after another, and each logs the code that it passes through. Later the logs of a
// warp are replayed side by side. The lanes that are earliest in the code go next, all together, so
// lanes that part at a branch meet again after it, as they do on a GPU. Lanes that have jumped back
// to a loop's start wait there for those that will follow.
#pragma once

#include "reporting.h"

namespace opbook::sim {

// A step or an access.
struct Event {
  uint32_t position;
  uint32_t line;  // its place in `lines_by_id`, or 0
  uint32_t offset;
  uint32_t value;  // its place among a trace's values
  uint16_t array;
  uint8_t size;  // 0 for a step
  Kind kind;
  Space space;
  uint8_t lane;
};

class Lockstep {
 public:
  int64_t logged = 0;

  void reset() {
    for (Log& log : logs_) log = {};
    path_ends_.assign(1, 0);
    paths_.clear();
    known_paths_.assign(1024, {});
    logged = 0;
  }

  void log(Event event, Caller caller) {
    event.position = position_of(caller), event.lane = here.thread->lane();
    logs_[here.thread->number].events.push_back(event);
    ++logged;
  }

  // Gives `visit` each set of events that lanes make together. It stops short of the end of the log
  // of any lane in `running`, since what that lane does next may belong with what others have done.
  template <class Visit>
  void replay_warp(uint32_t first, uint32_t running, const Visit& visit) {
    constexpr ptrdiff_t kLookahead = 256;
    Log* const logs = logs_ + first;
    Cursor lanes[kWarp];
    for (int lane = 0; lane < kWarp; ++lane) {
      const std::vector<Event>& events = logs[lane].events;
      lanes[lane] = {events.data(), events.data() + events.size(), logs[lane].previous};
    }
    for (;;) {
      uint32_t going = 0, short_of_events = 0, apart = 0;
      const Event* leader = nullptr;
      for (int lane = 0; lane < kWarp; ++lane) {
        const ptrdiff_t left = lanes[lane].end - lanes[lane].next;
        short_of_events |= uint32_t{left < kLookahead} << lane;
        if (!left) continue;
        if (!going) leader = lanes[lane].next;
        going |= 1u << lane, apart |= lanes[lane].next->position ^ leader->position;
      }
      if (!going || running & short_of_events) break;
      if (apart) leader = choose(lanes, going);
      Event together[kWarp];
      int count = 0;
      for (; going; going &= going - 1) {
        Cursor& lane = lanes[__builtin_ctz(going)];
        const Event& event = *lane.next;
        if (event.kind != leader->kind || event.space != leader->space) continue;
        together[count++] = event, lane.previous = event.position, ++lane.next;
      }
      visit(std::span<const Event>(together, count));
    }
    for (int lane = 0; lane < kWarp; ++lane) {
      std::vector<Event>& events = logs[lane].events;
      const ptrdiff_t done = lanes[lane].next - events.data();
      events.erase(events.begin(), events.begin() + done), logged -= done;
      logs[lane].previous = running ? lanes[lane].previous : 0;
    }
  }

 private:
  struct Log {
    std::vector<Event> events;
    uint32_t previous = 0;
  };
  struct KnownPath {
    uint64_t hash;
    uint32_t position;
  };

  // A number for the chain of calls that leads to `caller`.
  __attribute__((noinline)) uint32_t position_of(Caller caller) {
    const uint64_t hash = path_to(caller);
    KnownPath& known = slot_for(hash);
    if (known.position) return known.position;
    for (;; caller = caller.outer()) {
      paths_.push_back(caller.returns_to);
      if (is_outermost(caller)) break;
    }
    path_ends_.push_back(paths_.size());
    const uint32_t position = path_ends_.size() - 1;
    known = {hash, position};
    if (2 * position > known_paths_.size()) {
      std::vector<KnownPath> before(2 * known_paths_.size());
      before.swap(known_paths_);
      for (const KnownPath& path : before) {
        if (path.position) slot_for(path.hash) = path;
      }
    }
    return position;
  }

  KnownPath& slot_for(uint64_t hash) {
    for (size_t slot = hash >> 32;; ++slot) {
      KnownPath& known = known_paths_[slot & (known_paths_.size() - 1)];
      if (!known.position || known.hash == hash) return known;
    }
  }

  // Compares from the outermost call inwards. Unoptimized code lies in the order of its source.
  bool is_earlier(uint32_t a, uint32_t b) const {
    size_t i = path_ends_[a], j = path_ends_[b];
    while (a != b && i > path_ends_[a - 1] && j > path_ends_[b - 1]) {
      if (paths_[--i] != paths_[--j]) return paths_[i] < paths_[j];
    }
    return false;
  }

  // A lane's place in its log, and the answer to its last `comes_back_to`.
  struct Cursor {
    const Event *next, *end;
    uint32_t previous;  // the position of its last event, if any
    uint32_t asked = 0;
    const Event* found = nullptr;
  };

  // Whether the lane reaches `position` before it goes back to anything earlier.
  bool comes_back_to(Cursor& lane, uint32_t position) const {
    if (lane.asked != position || lane.found < lane.next) {
      lane.asked = position, lane.found = lane.next;
      while (lane.found < lane.end && is_earlier(position, lane.found->position)) ++lane.found;
    }
    return lane.found < lane.end && lane.found->position == position;
  }

  // Returns the event to replay next, and narrows `going` to the lanes that are at it.
  __attribute__((noinline)) const Event* choose(Cursor* lanes, uint32_t& going) const {
    for (uint32_t others = going;;) {
      const Event* leader = nullptr;
      bool has_jumped_back = false, is_followed = false;
      for (int lane = 0; lane < kWarp; ++lane) {
        const Event* event = lanes[lane].next;
        if (!(others >> lane & 1)) continue;
        if (!leader || is_earlier(event->position, leader->position)) {
          leader = event, going = 0, has_jumped_back = false;
        }
        if (event->position != leader->position) continue;
        going |= 1u << lane;
        has_jumped_back |=
            lanes[lane].previous && is_earlier(event->position, lanes[lane].previous);
      }
      others &= ~going;
      for (int lane = 0; has_jumped_back && lane < kWarp; ++lane) {
        is_followed |= others >> lane & 1 && comes_back_to(lanes[lane], leader->position);
      }
      if (!is_followed) return leader;
    }
  }

  Log logs_[kMaxThreads];
  std::vector<uintptr_t> paths_, path_ends_;  // innermost call first
  std::vector<KnownPath> known_paths_;
};

}  // namespace opbook::sim
