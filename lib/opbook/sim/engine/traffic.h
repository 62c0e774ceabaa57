// Groups accesses into the requests that a warp would make, and counts what each would cost.
//
// Threads run one after another, and each logs the code that it passes through. At a barrier the
// logs of a warp are replayed side by side. The lanes that are earliest in the code go next, all
// together, so lanes that part at a branch meet again after it, as they do on a GPU. Lanes that
// have jumped back to a loop's start wait there for those that will follow.
#pragma once

#include "reporting.h"

namespace opbook::sim {

// In the order of `_COLUMNS` in tracing.py. `cost` is its request's sectors, or its bank conflicts.
struct Access {
  int32_t thread, line, array, offset, size, kind, phase, request, cost;
};

class Traffic {
 public:
  std::vector<Access> accesses;
  Text launches;

  void begin_call() {
    accesses = std::vector<Access>();
    launches.clear();
    for (auto& log : logs_) log = std::vector<Event>();
    path_ends_.assign(1, 0);
    paths_.clear();
    known_paths_.assign(1024, {});
    logged_ = touched_ = 0;
  }

  void begin_launch() {
    arrays_.clear();
    sectors_ = conflicts_ = requests_ = 0;
    std::memset(efforts_, 0, sizeof efforts_);
    max_ = {};
  }

  __attribute__((noinline)) void log_step(Caller caller) {
    ++efforts_[here.thread->number].steps;
    log({position_of(caller)});
  }

  // These lanes of the warp that starts at thread `first` have met in a shuffle, vote or sync.
  __attribute__((noinline)) void log_collective(Collective what, uint32_t first, uint32_t lanes) {
    const bool is_shuffle = what >= Collective::shuffle && what <= Collective::shuffle_xor;
    int64_t depth = 0;
    for (uint32_t rest = lanes; rest; rest &= rest - 1)
      raise_to(depth, efforts_[first + __builtin_ctz(rest)].depth);
    for (; lanes; lanes &= lanes - 1) {
      Effort& effort = efforts_[first + __builtin_ctz(lanes)];
      effort.depth = depth;
      ++(is_shuffle ? effort.shuffles : effort.syncs);
    }
  }

  void log_barrier(const Line*) {}

  // A GPU moves 1, 2, 4, 8 or 16 bytes at a time, and any other struct in pieces.
  __attribute__((noinline)) void log_access(Array& array, size_t offset, size_t size, Kind kind,
                                            Caller caller, const Line* line) {
    const size_t bits = size | 16 | reinterpret_cast<uintptr_t>(array.data + offset);
    const uint8_t piece = bits & -bits;
    if (array.number_in_launch == UINT32_MAX) {
      array.number_in_launch = arrays_.size();
      arrays_.push_back(&array);
    }
    for (size_t done = 0; done < size; done += piece) {
      if (++touched_ > launch.settings->max_accesses) refuse();
      ++efforts_[here.thread->number].depth;
      log({position_of(caller), static_cast<uint32_t>(offset + done),
           static_cast<int32_t>(line ? line->number : 0),
           static_cast<uint16_t>(array.number_in_launch), piece, kind});
    }
  }

  // Checked C++ has no warps. `array` is Python's number for a buffer, or -1 for other memory.
  __attribute__((noinline)) void log_host_access(uintptr_t address, size_t size, Kind kind) {
    if (++touched_ > call.settings.max_accesses) refuse();
    const Array* array = memory.beside(address);
    if (array) address -= reinterpret_cast<uintptr_t>(array->data);
    accesses.push_back({.array = array ? array->tensors : -1,
                        .offset = static_cast<int32_t>(address),
                        .size = static_cast<int32_t>(size),
                        .kind = static_cast<int32_t>(kind)});
  }

  __attribute__((noinline)) void end_phase() {
    for (uint32_t first = 0; first < launch.threads_per_block; first += kWarp) replay_warp(first);
    logged_ = 0;
    int64_t depth = 0;
    for (uint32_t t = 0; t < launch.threads_per_block; ++t) raise_to(depth, efforts_[t].depth);
    for (uint32_t t = 0; t < launch.threads_per_block; ++t) efforts_[t].depth = depth;
  }

  __attribute__((noinline)) void end_block() {
    for (Effort* effort = efforts_; effort < efforts_ + launch.threads_per_block; ++effort) {
      raise_to(max_.depth, effort->depth);
      raise_to(max_.steps, effort->steps);
      raise_to(max_.shuffles, effort->shuffles);
      raise_to(max_.syncs, effort->syncs + here.block->barriers_passed);
      *effort = {};
    }
  }

  OPBOOK_COLD void end_launch() {
    launches.add("{");
    launches.member("kernel", launch.kernel);
    launches.member("grid", launch.config.grid);
    launches.member("block", launch.config.block);
    launches.number("sectors", sectors_);
    launches.number("bank_conflicts", conflicts_);
    launches.number("depth", max_.depth);
    launches.number("max_steps", max_.steps);
    launches.number("max_shuffles", max_.shuffles);
    launches.number("max_syncs", max_.syncs);
    launches.number("accesses_so_far", accesses.size());
    launches.add("\"arrays\":[");
    for (const Array* array : arrays_) facts_of(*array).describe(launches);
    launches.close("]}\n");
  }

 private:
  static constexpr size_t kSectorBytes = 32, kBanks = 32, kBankBytes = 4;
  static constexpr int64_t kMaxLogged = 1 << 24;

  struct Event {
    uint32_t position, offset;
    int32_t line;
    uint16_t array;
    uint8_t size;  // 0 for a step
    Kind kind;
  };
  struct KnownPath {
    uint64_t hash;
    uint32_t position;
  };

  // What one thread has done. `depth` counts its accesses, and rises to that of any thread that it
  // waits for.
  struct Effort {
    int64_t depth, steps, shuffles, syncs;
  };

  static int64_t first_thread() { return number_in_grid(here.block->threads[0]); }

  static void raise_to(int64_t& value, int64_t other) { value = other > value ? other : value; }

  [[noreturn]] OPBOOK_COLD static void refuse() {
    Finding("limit").with_text("limit", "accesses").stop();
  }

  void log(const Event& event) {
    if (++logged_ > kMaxLogged) Finding("limit").with_text("limit", "logged").stop();
    logs_[here.thread->number].push_back(event);
  }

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
    const Event *first, *next, *end;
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
            event > lanes[lane].first && is_earlier(event->position, event[-1].position);
      }
      others &= ~going;
      for (int lane = 0; has_jumped_back && lane < kWarp; ++lane) {
        is_followed |= others >> lane & 1 && comes_back_to(lanes[lane], leader->position);
      }
      if (!is_followed) return leader;
    }
  }

  void replay_warp(uint32_t first) {
    std::vector<Event>* logs = logs_ + first;
    Cursor lanes[kWarp];
    for (int lane = 0; lane < kWarp; ++lane) {
      const Event* events = logs[lane].data();
      lanes[lane] = {events, events, events + logs[lane].size()};
    }
    for (;;) {
      uint32_t going = 0;
      for (int lane = 0; lane < kWarp; ++lane)
        going |= uint32_t{lanes[lane].next != lanes[lane].end} << lane;
      if (!going) break;
      const Event* leader = choose(lanes, going);
      const size_t start = accesses.size();
      for (int lane = 0; lane < kWarp; ++lane) {
        if (!(going >> lane & 1)) continue;
        const Event& event = *lanes[lane].next;
        if (event.kind != leader->kind ||
            (event.size && space_of(event.array) != space_of(leader->array))) {
          continue;
        }
        ++lanes[lane].next;
        if (!event.size) continue;
        accesses.push_back({static_cast<int32_t>(first_thread() + first + lane), event.line,
                            event.array, static_cast<int32_t>(event.offset), event.size,
                            static_cast<int32_t>(event.kind),
                            static_cast<int32_t>(here.block->barriers_passed), requests_});
      }
      if (leader->size) price(accesses.data() + start, accesses.data() + accesses.size());
    }
    for (int lane = 0; lane < kWarp; ++lane) logs[lane].clear();
  }

  Space space_of(int array) const { return arrays_[array]->space; }

  uintptr_t unit_of(const Access& access, size_t unit_bytes) const {
    return reinterpret_cast<uintptr_t>(arrays_[access.array]->data + access.offset) / unit_bytes;
  }

  bool is_first_in_unit(const Access* begin, const Access* access, size_t unit_bytes) const {
    for (const Access* earlier = access; earlier-- > begin;) {
      if (unit_of(*earlier, unit_bytes) == unit_of(*access, unit_bytes)) return false;
    }
    return true;
  }

  // A bank serves one word in a pass, to any number of lanes. Accesses of 8 or 16 bytes are served
  // for half or a quarter of the warp at a time, and only a clash inside such a group is extra.
  int conflicts_of(const Access* begin, const Access* end) const {
    const int group_lanes = begin->size <= 4 ? kWarp : kBanks * kBankBytes / begin->size;
    auto group_of = [&](const Access* a) { return (a->thread - first_thread()) / group_lanes; };
    int conflicts = 0;
    while (begin < end) {
      int words[kBanks] = {}, passes = 1;
      const Access* access = begin;
      for (; access < end && group_of(access) == group_of(begin); ++access) {
        if (!is_first_in_unit(begin, access, kBankBytes)) continue;
        const int in_bank = ++words[unit_of(*access, kBankBytes) % kBanks];
        if (in_bank > passes) passes = in_bank;
      }
      conflicts += passes - 1;
      begin = access;
    }
    return conflicts;
  }

  void price(Access* begin, Access* end) {
    int cost = 0;
    if (space_of(begin->array) == Space::global) {
      for (const Access* a = begin; a < end; ++a) cost += is_first_in_unit(begin, a, kSectorBytes);
      sectors_ += cost;
    } else if (space_of(begin->array) == Space::shared) {
      conflicts_ += cost = conflicts_of(begin, end);
    }
    for (Access* access = begin; access < end; ++access) access->cost = cost;
    ++requests_;
  }

  std::vector<Event> logs_[kMaxThreads];
  Effort efforts_[kMaxThreads], max_;
  std::vector<const Array*> arrays_;
  std::vector<uintptr_t> paths_, path_ends_;  // innermost call first
  std::vector<KnownPath> known_paths_;
  int64_t logged_ = 0, touched_ = 0, sectors_ = 0, conflicts_ = 0;
  int32_t requests_ = 0;
};

inline Traffic& traffic = *new Traffic;

}  // namespace opbook::sim
