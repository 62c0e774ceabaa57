// Follows a launch that is traced or profiled. A trace keeps each access, and a profile only sums.
#pragma once

#include "profile.h"

namespace opbook::sim {

using Value = std::array<int32_t, 4>;

// In the order of `_COLUMNS` in tracing.py. `cost` is its request's sectors, or its bank conflicts.
struct Access {
  int32_t thread, line, array, offset, size, kind, phase, request, cost;
  Value value;
};

class Traffic {
 public:
  std::vector<Access> accesses;
  Text launches;

  void begin_call() {
    accesses = std::vector<Access>();
    launches.clear();
    touched_ = 0;
  }

  void begin_launch() {
    lockstep_.reset(), profile.begin_launch();
    arrays_.clear(), values_ = {}, unsettled_.clear();
    sectors_ = conflicts_ = requests_ = 0;
    next_replay_ = kLoggedBeforeReplay;
    std::memset(efforts_, 0, sizeof efforts_);
    max_ = {};
  }

  // A branch in one of our headers is no branch on a GPU, and so gets no line.
  __attribute__((noinline)) void log_step(Caller caller) {
    ++efforts_[here.thread->number].steps;
    const Unit* unit = unit_of(caller, launch.unit);
    const Line* line = unit ? unit->line_at(caller) : nullptr;
    log({.line = id_of(line && !line->is_blamed ? line_of(caller) : line)}, caller);
  }

  // These lanes of the warp that starts at thread `first` have met in a shuffle, vote or sync.
  __attribute__((noinline)) void log_collective(Collective what, uint32_t first, uint32_t lanes) {
    const bool is_shuffle = (what >= Collective::shuffle && what <= Collective::shuffle_xor) ||
                            what == Collective::reduce;
    const Thread& leader = here.block->threads[first + __builtin_ctz(lanes)];
    Profile::Counts& counts = profile.of(id_of(line_of(leader.caller, &leader)));
    counts.shuffles += is_shuffle, counts.products += what == Collective::multiply;
    int64_t depth = 0;
    for (uint32_t rest = lanes; rest; rest &= rest - 1)
      raise_to(depth, efforts_[first + __builtin_ctz(rest)].depth);
    for (; lanes; lanes &= lanes - 1) {
      Effort& effort = efforts_[first + __builtin_ctz(lanes)];
      effort.depth = depth;
      ++(is_shuffle ? effort.shuffles : effort.syncs);
    }
  }

  void log_barrier(const Line* line) { ++profile.of(id_of(line)).barriers; }

  // A GPU moves 1, 2, 4, 8 or 16 bytes at a time, as far as the type's alignment allows.
  __attribute__((noinline)) void log_access(Array& array, size_t offset, size_t size, Kind kind,
                                            Caller caller, uint32_t line) {
    const size_t bits =
        size | 16 | here.thread->alignment | reinterpret_cast<uintptr_t>(array.data + offset);
    const uint8_t piece = bits & -bits;
    if (array.number_in_launch == UINT32_MAX) {
      array.number_in_launch = arrays_.size();
      arrays_.push_back(&array);
    }
    if (kind != Kind::read) settle_values();
    for (size_t at = offset; at < offset + size; at += piece) {
      ++efforts_[here.thread->number].depth;
      log({0, line, static_cast<uint32_t>(at),
           launch.is_traced ? keep_value(array.data + at, piece, kind) : 0,
           static_cast<uint16_t>(array.number_in_launch), piece, kind, array.space},
          caller);
    }
  }

  // A hook comes before its write, so the value is taken at the next write or turn.
  void settle_values() {
    for (const auto& [number, bytes] : unsettled_)
      std::memcpy(&values_[number], bytes.data(), bytes.size());
    unsettled_.clear();
  }

  // For an asynchronous copy, whose data is not in its place yet.
  void set_last_value(const void* from, size_t bytes) {
    if (unsettled_.empty()) return;
    std::memcpy(&(values_.back() = {}), from, bytes);
    unsettled_.clear();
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
    replay(false);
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
    if (profile.is_always_on()) profile.add_to_file();
    if (launch.settings->is_profiled) profile.describe(launches);
    if (!launch.is_traced) return;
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
    launches.add("\"source\":[");
    for (const uint32_t line : profile.lines()) {
      if (line) launches.add("%s,", lines_by_id[line]->json);
    }
    launches.close("],\"arrays\":[");
    for (const Array* array : arrays_) facts_of(*array).describe(launches);
    launches.close("]}\n");
  }

 private:
  static constexpr int64_t kLoggedBeforeReplay = 1 << 20, kMaxLogged = 1 << 24;

  // What one thread has done. `depth` counts its accesses, and rises to that of any thread that it
  // waits for.
  struct Effort {
    int64_t depth, steps, shuffles, syncs;
  };

  static void raise_to(int64_t& value, int64_t other) { value = other > value ? other : value; }

  [[noreturn]] OPBOOK_COLD static void refuse() {
    Finding("limit").with_text("limit", "accesses").stop();
  }

  uint32_t keep_value(const char* address, size_t size, Kind kind) {
    if (++touched_ > launch.settings->max_accesses) refuse();
    std::memcpy(&values_.emplace_back(), address, size);
    if (kind != Kind::read) unsettled_.emplace_back(values_.size() - 1, std::span(address, size));
    return values_.size() - 1;
  }

  // A profile has no limit, so a long stretch between barriers is replayed as it grows. Only where
  // lanes have drifted far apart is the rest replayed regardless, which can split a request in two.
  void log(const Event& event, Caller caller) {
    lockstep_.log(event, caller);
    if (launch.is_traced) {
      if (lockstep_.logged > kMaxLogged) Finding("limit").with_text("limit", "logged").stop();
    } else if (lockstep_.logged > next_replay_) {
      replay(true);
      if (lockstep_.logged > kMaxLogged) replay(false);
      next_replay_ = lockstep_.logged + kLoggedBeforeReplay;
    }
  }

  __attribute__((noinline)) void replay(bool has_running_threads) {
    const Block& block = *here.block;
    for (uint32_t first = 0; first < launch.threads_per_block; first += kWarp) {
      uint32_t running = 0;
      for (uint32_t number = first;
           has_running_threads && number < std::min(first + kWarp, launch.threads_per_block);
           ++number) {
        const bool runs =
            number >= block.started || block.threads[number].state == Thread::State::ready;
        running |= uint32_t{runs} << number % kWarp;
      }
      lockstep_.replay_warp(first, running, [&](std::span<const Event> together) {
        const Price price = together[0].size ? price_of(together, arrays_) : Price{};
        if (together[0].line || together[0].size) profile.add(together, price);
        if (together[0].size && launch.is_traced) keep(together, price, first);
      });
    }
  }

  void keep(std::span<const Event> request, Price price, uint32_t first) {
    const bool is_shared = request[0].space == Space::shared;
    const int cost = price.units - price.fewest * is_shared;
    (is_shared ? conflicts_ : sectors_) += cost;
    for (const Event& event : request) {
      accesses.push_back(
          {static_cast<int32_t>(number_in_grid(here.block->threads[first + event.lane])),
           static_cast<int32_t>(event.line ? lines_by_id[event.line]->number : 0), event.array,
           static_cast<int32_t>(event.offset), event.size, static_cast<int32_t>(event.kind),
           static_cast<int32_t>(here.block->barriers_passed), requests_, cost,
           values_[event.value]});
    }
    ++requests_;
  }

  Lockstep lockstep_;
  Effort efforts_[kMaxThreads], max_;
  std::vector<const Array*> arrays_;
  std::vector<Value> values_;
  std::vector<std::pair<size_t, std::span<const char>>> unsettled_;
  int64_t next_replay_ = 0, touched_ = 0, sectors_ = 0, conflicts_ = 0;
  int32_t requests_ = 0;
};

inline Traffic& traffic = *new Traffic;

}  // namespace opbook::sim
