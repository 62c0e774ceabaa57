// A finding is a record of one mistake. faults.py puts it into words, and reporting.h decides what
// happens next.
#pragma once

#include "state.h"

namespace opbook::sim {

// One side of a finding. `thread` is counted over the grid, and is -1 for host code.
struct Party {
  const Line* line = nullptr;
  int64_t thread = -1;
};

struct Finding {
  static constexpr int kTrail = 6, kNumbers = 8;

  const char *kind, *kernel = "";
  bool is_error = true, is_in_call = here.is_call_worker, has_culprit = false;
  bool is_discarded = false;  // for a runtime call's failure: whether its result was dropped
  uint64_t count = 1;
  dim3 grid, block;
  Party culprit, other;
  const Line *trail[kTrail] = {}, *launched_at = nullptr;  // the trail starts at the innermost
  ArrayFacts array;
  struct {
    const char* key;
    int64_t value;
  } numbers[kNumbers] = {};
  const char *note_key = nullptr, *note = nullptr;
  cudaError_t error = cudaSuccess;
  char text[300] = "";

  OPBOOK_COLD explicit Finding(const char* kind) : kind(kind) {
    if (!here.block) return;
    kernel = launch.kernel, grid = launch.config.grid, block = launch.config.block;
    launched_at = launch.line;
  }

  // The thread at fault, which is the running one unless it is given.
  OPBOOK_COLD Finding& at(Caller caller, const Thread* thread = here.thread) {
    has_culprit = true, is_in_call = sim::is_in_call(caller);
    culprit = {line_of(caller, thread), thread ? number_in_grid(*thread) : -1};
    if (thread && !culprit.line) culprit.line = launch.line;  // in a kernel of a library
    int depth = 0, frames = 0;
    follow_callers(caller, last_frame(thread), launch.unit, [&](const Line* line) {
      if (!depth || trail[depth - 1] != line) trail[depth++] = line;
      return depth < kTrail && ++frames < 100;
    });
    return *this;
  }

  // The other side of a race or a disagreement.
  Finding& against(const Line* line, int64_t thread = -1) { return other = {line, thread}, *this; }

  OPBOOK_COLD Finding& touching(const Array& touched, uintptr_t address, size_t size, Kind access) {
    array = facts_of(touched);
    return with("offset", address - touched.start())
        .with("size", size)
        .with("access", static_cast<int>(access));
  }

  OPBOOK_COLD Finding& with(const char* key, int64_t value) {
    auto* free = numbers;
    while (free->key) ++free;
    return *free = {key, value}, *this;
  }

  // `text` must last.
  Finding& with_text(const char* key, const char* text) {
    return note_key = key, note = text, *this;
  }

  // What the culprit does, as the rest of a sentence that starts with its name.
  OPBOOK_COLD __attribute__((format(printf, 2, 3))) Finding& says(const char* format, ...) {
    va_list arguments;
    va_start(arguments, format);
    std::vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    return *this;
  }

  Finding& as_warning(bool is_warning = true) { return is_error = !is_warning, *this; }

  // Returns if the code may go on.
  void report();
  // For what no code can go on past. A program's later runtime calls return `error`.
  [[noreturn]] void stop(cudaError_t error = cudaErrorLaunchFailure);

  bool repeats(const Finding& earlier) const {
    const bool is_swapped =
        culprit.line == earlier.other.line && other.line == earlier.culprit.line;
    const bool is_same = culprit.line == earlier.culprit.line && other.line == earlier.other.line;
    return (is_same || is_swapped) && is_error == earlier.is_error && error == earlier.error &&
           !std::strcmp(kind, earlier.kind) && !std::strcmp(kernel, earlier.kernel);
  }

  bool is_waived() const {
    for (const Line* line : {culprit.line, trail[0], other.line}) {
      if (line && std::strstr(line->waived_kinds, kind)) return true;
    }
    return false;
  }

  OPBOOK_COLD void describe(Text& json) const {
    auto text_of = [](const Line* line) { return line ? line->json : "null"; };
    auto add_party = [&](const char* key, Party party) {
      json.add("\"%s\":[%s,%lld],", key, text_of(party.line), static_cast<long long>(party.thread));
    };
    json.add("{");
    json.member("kind", kind);
    json.member("severity", is_error ? "error" : "warning");
    json.member("kernel", kernel);
    json.number("count", count);
    json.number("is_discarded", is_discarded);
    json.member("grid_size", grid);
    json.member("block_size", block);
    if (has_culprit) add_party("culprit", culprit);
    add_party("other", other);
    if (array.data) json.add("\"array\":"), array.describe(json);
    for (const auto* number = numbers; number->key; ++number)
      json.number(number->key, number->value);
    if (note) json.member(note_key, note);
    if (*text) json.member("text", text);
    json.add("\"launched_at\":%s,\"trail\":[", text_of(launched_at));
    for (const Line* line : trail) {
      if (line) json.add("%s,", line->json);
    }
    json.close("]}\n");
  }
};

// Each finding once, with a count. Its room is fixed, so that a signal handler need not allocate.
class Findings {
 public:
  const Finding* begin() const { return kept_; }
  const Finding* end() const { return kept_ + size_; }
  void clear() { size_ = 0; }

  // Returns whether it is new.
  bool add(const Finding& finding) {
    for (size_t index = size_; index--;) {
      if (finding.repeats(kept_[index])) return kept_[index].count += finding.count, false;
    }
    // Warnings must not crowd out the errors.
    if (size_ >= (finding.is_error ? kMax : kMax / 2)) return false;
    return kept_[size_++] = finding, true;
  }

  template <class Test>
  void remove_if(const Test& test) {
    size_ = std::remove_if(kept_, kept_ + size_, test) - kept_;
  }

 private:
  static constexpr size_t kMax = 256;
  Finding* const kept_ = static_cast<Finding*>(std::calloc(kMax, sizeof(Finding)));
  size_t size_ = 0;
};

}  // namespace opbook::sim
