// Which earlier launches and copies some work can rely on. All work is done when it is issued, but
// it counts as done only for those whom a stream, an event or a synchronize makes wait for it.
#pragma once

#include <deque>

#include "captures.h"
#include "ordering.h"

namespace opbook::sim {

// For each stream, the time up to which its work is known to be done.
class Clock {
 public:
  Time operator[](size_t stream) const { return stream < times_.size() ? times_[stream] : 0; }

  void raise(size_t stream, Time time) {
    if (stream >= times_.size()) times_.resize(stream + 1);
    times_[stream] = std::max(times_[stream], time);
  }

  void merge(const Clock& other) {
    for (size_t stream = other.times_.size(); stream--;) raise(stream, other[stream]);
  }

  bool covers(const Clock& other) const {
    for (size_t stream = other.times_.size(); stream--;) {
      if ((*this)[stream] < other[stream]) return false;
    }
    return true;
  }

 private:
  std::vector<Time> times_;
};

// A launch, a copy or a fill.
struct Operation {
  Time began, ended;
  const Line* line;
  const char* name;  // of the kernel, or of the runtime's function
  const char* kind;  // as `Work` in timeline.py has it, or null for a tensor library's operators
};

}  // namespace opbook::sim

struct CUstream_st : opbook::sim::Capturing {
  int number, device = 0, priority = 0;
  unsigned flags = 0;
  bool is_live = false, is_legacy = false;
  opbook::sim::Clock clock = {};
  std::deque<opbook::sim::Operation> pending = {};  // what the host has not waited for
};

namespace opbook::sim {

using Stream = CUstream_st;

class Streams {
 public:
  // One clock serves all the host's threads, which can hide a mistake but not invent one.
  Clock host;
  // Work from before this time is done for everyone.
  Time settled = UINT32_MAX;
  // Whether work can overlap at all, other than with the host's own.
  bool are_several = false;

  Stream& create(int device, unsigned flags, int priority = 0) {
    auto is_free = [](const Stream* stream) { return !stream->is_live && stream->pending.empty(); };
    auto slot = std::find_if(all_.begin(), all_.end(), is_free);
    if (slot == all_.end()) slot = all_.insert(slot, new Stream{{}, static_cast<int>(all_.size())});
    **slot = {{}, (*slot)->number, device, priority, flags, true};
    are_several = all_.size() > 1;
    return **slot;
  }

  Stream& legacy(int device) {
    for (Stream* stream : all_) {
      if (stream->is_live && stream->is_legacy && stream->device == device) return *stream;
    }
    Stream& stream = create(device, cudaStreamDefault);
    return stream.is_legacy = true, stream;
  }

  bool has(const Stream* stream) const {
    return std::find(all_.begin(), all_.end(), stream) != all_.end() && stream->is_live;
  }

  // What the stream's next work waits for. The legacy stream and the others of its device wait for
  // each other, except those that are non-blocking.
  Clock& catch_up(Stream& stream) {
    stream.clock.merge(host);
    if (stream.flags & cudaStreamNonBlocking) return stream.clock;
    for (const Stream* other : all_) {
      const bool blocks = other->device == stream.device && !(other->flags & cudaStreamNonBlocking);
      if (blocks && (stream.is_legacy || other->is_legacy)) stream.clock.merge(other->clock);
    }
    return stream.clock;
  }

  void add(Stream& stream, const Operation& operation) {
    if (timeline_) log(operation, stream);
    stream.pending.push_back(operation);
    stream.clock.raise(stream.number, operation.ended);
    settled = std::min(settled, operation.began);
  }

  // Operators that follow each other count as one, since a script may never wait for them.
  void add_operator(Stream& stream, Time time) {
    auto& pending = stream.pending;
    if (pending.empty() || pending.back().kind || pending.back().ended + 1 != time) {
      pending.push_back({time, time, nullptr, "", nullptr});
    }
    stream.clock.raise(stream.number, pending.back().ended = time);
    settled = std::min(settled, time);
  }

  void wait_for(const Clock& clock) {
    host.merge(clock);
    for (Stream* stream : all_) {
      auto& pending = stream->pending;
      while (!pending.empty() && pending.front().ended <= host[stream->number]) pending.pop_front();
    }
    settled = first_unordered(host);
  }

  // A device of -1 is all of them.
  void wait_for_device(int device) {
    Clock all;
    for (const Stream* stream : all_) {
      if (device < 0 || stream->device == device) all.merge(stream->clock);
    }
    wait_for(all);
  }

  // The earliest work that `clock` does not know to be done.
  const Operation* first_unordered_work(const Clock& clock) const {
    const Operation* first = nullptr;
    for (const Stream* stream : all_) {
      const Operation* next = first_ending_after(*stream, clock[stream->number]);
      if (next && (!first || next->began < first->began)) first = next;
    }
    return first;
  }

  // When that began.
  Time first_unordered(const Clock& clock) const {
    const Operation* first = first_unordered_work(clock);
    return first ? first->began : UINT32_MAX;
  }

  // The work that was running at `time`, if `clock` does not know it to be done.
  const Operation* unordered_at(Time time, const Clock& clock) const {
    for (const Stream* stream : all_) {
      if (time <= clock[stream->number]) continue;
      const Operation* operation = first_ending_after(*stream, time - 1);
      if (operation && operation->began <= time) return operation;
    }
    return nullptr;
  }

  template <class Visit>
  void for_each(const Visit& visit) {
    for (Stream* stream : all_) visit(*stream);
  }

  void destroy_all_of(int device) {
    for (Stream* stream : all_) stream->is_live &= stream->device != device;
  }

  // For when time starts again. All work must have been waited for.
  void forget_times() {
    host = {};
    for (Stream* stream : all_) stream->clock = {};
  }

 private:
  static const Operation* first_ending_after(const Stream& stream, Time time) {
    const auto& pending = stream.pending;
    const auto found = std::partition_point(pending.begin(), pending.end(),
                                            [=](const Operation& o) { return o.ended <= time; });
    return found == pending.end() ? nullptr : &*found;
  }

  // A line of JSON for timeline.py: some work, and what it comes after.
  OPBOOK_COLD void log(const Operation& work, const Stream& stream) const {
    static Text json;
    json.clear();
    json.add("{");
    json.member("name", work.name), json.member("kind", work.kind);
    json.number("line", work.line ? work.line->number : 0), json.number("time", work.ended);
    json.number("stream", stream.number), json.number("is_default", stream.is_legacy);
    json.add("\"after\":[");
    for (size_t other = 0; other < all_.size(); ++other) json.add("%u,", stream.clock[other]);
    json.close("]}\n");
    std::fputs(json.data(), timeline_), std::fflush(timeline_);
  }

  std::vector<Stream*> all_;
  const char* const timeline_path_ = std::getenv("OPBOOK_TIMELINE");
  std::FILE* const timeline_ = timeline_path_ ? std::fopen(timeline_path_, "a") : nullptr;
};

inline Streams& streams = *new Streams;

}  // namespace opbook::sim
