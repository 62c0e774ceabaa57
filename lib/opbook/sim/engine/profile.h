// The sums of a profile, for each line of one launch. profiling.py reads them.
#pragma once

#include <array>
#include <set>

#include "requests.h"

namespace opbook::sim {

class Profile {
 public:
  // In the order of `Counts` in profiling.py.
  struct Counts {
    int64_t requests, sectors, fewest_sectors, bytes;
    int64_t shared_requests, shared_passes, bank_conflicts;
    int64_t warp_steps, lane_steps, barriers, atomics, shuffles, products, copies;
  };

  // `opbook run --profile` names a file, to which each launch of each process adds a line.
  bool is_always_on() const { return file_ >= 0; }

  void begin_launch() {
    for (const uint32_t line : used_) counts_[line] = {};
    used_.clear();
  }

  const std::vector<uint32_t>& lines() const { return used_; }

  Counts& of(uint32_t line) {
    if (line >= counts_.size()) counts_.resize(line + 1);
    if (!counts_[line]) counts_[line].emplace(), used_.push_back(line);
    return *counts_[line];
  }

  void add(std::span<const Event> together, Price price) {
    const Event& first = together[0];
    Counts& counts = of(first.line);
    ++counts.warp_steps, counts.lane_steps += together.size();
    if (first.kind > Kind::write) counts.atomics += together.size();
    if (first.size && first.space == Space::global) {
      ++counts.requests, counts.bytes += price.bytes;
      counts.sectors += price.units, counts.fewest_sectors += price.fewest;
    } else if (first.size && first.space == Space::shared) {
      ++counts.shared_requests, counts.shared_passes += price.units;
      counts.bank_conflicts += price.units - price.fewest;
    }
  }

  void describe(Text& json, bool with_origin = true) const {
    const size_t shared_bytes = launch.entry->shared_bytes + launch.config.shared_bytes;
    json.add("{\"unit\":\"%d:%p\",", getpid(), static_cast<const void*>(launch.unit));
    if (with_origin) json.add("\"origin\":%s,", launch.unit->origin);
    json.add("\"definition\":%s,", launch.entry->json);
    json.member("kernel", launch.kernel), json.member("gpu", model.short_name);
    json.member("grid", launch.config.grid), json.member("block", launch.config.block);
    json.number("shared_bytes", shared_bytes);
    json.number("multiprocessors", model.multiprocessors);
    json.number("max_warps", model.threads_per_sm / kWarp);
    json.add("\"limits\":{");
    json.number("threads", model.blocks_by_threads(launch.threads_per_block));
    json.number("blocks", model.blocks_per_sm);
    json.number("shared memory", model.blocks_by_shared_memory(shared_bytes));
    json.close("},\"lines\":[");
    for (const uint32_t line : used_) {
      json.add("[%s,", line ? lines_by_id[line]->json : "null");
      for (const int64_t count : __builtin_bit_cast(Numbers, *counts_[line])) {
        json.add("%lld,", static_cast<long long>(count));
      }
      json.close("],");
    }
    json.close("]}\n");
  }

  void add_to_file() {
    static Text json;
    json.clear();
    describe(json, told_.insert({getpid(), launch.unit}).second);
    // One write, which other processes cannot split.
    if (write(file_, json.data(), json.size()) < 0) std::perror("opbook: the profile");
  }

 private:
  using Numbers = std::array<int64_t, sizeof(Counts) / sizeof(int64_t)>;

  std::vector<std::optional<Counts>> counts_;
  std::vector<uint32_t> used_;
  std::set<std::pair<pid_t, const Unit*>> told_;
  const char* const path_ = std::getenv("OPBOOK_PROFILE");
  const int file_ = path_ ? open(path_, O_WRONLY | O_APPEND | O_CLOEXEC) : -1;
};

inline Profile& profile = *new Profile;

}  // namespace opbook::sim
