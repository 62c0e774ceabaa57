// The start and the end of a program.
#pragma once

#include "launches.h"
#include "libc.h"

namespace opbook::sim {

inline int64_t from_environment(const char* name, int64_t otherwise) {
  const char* text = std::getenv(name);
  const int64_t value = text ? std::atoll(text) : 0;
  return value > 0 ? value : otherwise;
}

inline void report_leaks() {
  Findings leaks;
  memory.for_each([&](const Array& array) {
    if (array.origin != Origin::allocation || array.made_in_call) return;
    Finding leak("leak");
    leak.has_culprit = true, leak.culprit.line = array.allocated_at;
    leaks.add(leak.as_warning().touching(array, array.start(), 0, Kind::read));
  });
  for (Finding leak : leaks) leak.report();
}

inline void end_program() {
  if (call.unit) return;
  report_unread_failures();
  // The program has seen this error, but only CUDA's few words for it.
  if (is_leaving_early && here.failure && !here.failure->is_discarded)
    publish(*here.failure, "cause");
  if (has_checked_code && !is_leaving_early && !sticky_error) report_leaks();
  publish_counts();
}

inline const bool has_memory = [] {
  // The checks keep 16 bytes for each float, so this much takes up to five times as much.
  const int64_t ram = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  program_settings = {.max_threads = 1 << 28,
                      .max_bytes = std::min(int64_t{2} << 30, ram / 5),
                      .max_steps = from_environment("OPBOOK_MOST_STEPS", int64_t{1} << 31),
                      .goes_on = true};
  devices.count = std::min<int64_t>(from_environment("OPBOOK_GPUS", 1), kMaxDevices);
  const char* wanted = std::getenv("OPBOOK_GPU");
  for (const Model& known : kModels) {
    if (wanted && !std::strcmp(wanted, known.short_name)) model = *(process_model = &known);
  }
  std::atexit(end_program);
  return memory.create();
}();

inline void start_program() {
  if (!has_memory) {
    std::fputs("opbook: the simulator needs 64 GB of address space: raise `ulimit -v`.\n", stderr);
    _exit(1);
  }
  // So that what was printed comes before a finding, and is not lost in a crash.
  std::setvbuf(stdout, nullptr, _IOLBF, BUFSIZ);
  give_signal_stack();
  catch_signals();
  for (const int number : {SIGINT, SIGTERM}) {
    struct sigaction action;
    sigaction(number, nullptr, &action);
    if (action.sa_handler == SIG_DFL) std::signal(number, die_of);
  }
}

// Each object file calls this before any of its own code runs.
OPBOOK_EXPORT void opbook_register(const Table& table) {
  auto* unit = new Unit(table);
  unit->next = units;
  units = unit;
  has_checked_code |= !table.is_fast;
  static bool has_started = false;
  if (!table.is_standalone) return;
  if (!process_model && table.capability > model.capability) model = model_of(table.capability);
  if (!std::exchange(has_started, true)) start_program();

  static bool has_said = false;
  if (const char* wanted = std::getenv("OPBOOK_FAST");
      wanted && (*wanted == '1') != table.is_fast) {
    remark_once(
        has_said,
        table.is_fast
            ? "this program was built with --fast, so nothing is checked. Build it again."
            : "this program was built with checks, and keeps them. Build it again for --fast.");
  }
}

}  // namespace opbook::sim
