// A growing buffer, for printf's output and for the JSON that Python reads.
#pragma once

#include <opbook/sim/calls.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>

namespace opbook::sim {

class Text {
 public:
  // With room for any finding, so that a signal handler need not allocate.
  Text() : capacity_(64 << 10), data_(static_cast<char*>(std::calloc(capacity_, 1))) {}

  const char* data() const { return data_; }
  size_t size() const { return size_; }
  void clear() { data_[size_ = 0] = 0; }

  __attribute__((noinline)) int add_list(const char* format, va_list arguments) {
    va_list again;
    va_copy(again, arguments);
    const int length = std::vsnprintf(data_ + size_, capacity_ - size_, format, arguments);
    if (length > 0 && size_ + length >= capacity_) {
      data_ = static_cast<char*>(std::realloc(data_, capacity_ = 2 * (size_ + length)));
      std::vsnprintf(data_ + size_, capacity_ - size_, format, again);
    }
    va_end(again);
    if (length > 0) size_ += length;
    return length;
  }

  __attribute__((format(printf, 2, 3))) void add(const char* format, ...) {
    va_list arguments;
    va_start(arguments, format);
    add_list(format, arguments);
    va_end(arguments);
  }

  // These add one member of a JSON object, and a comma. `close` ends the object.
  __attribute__((noinline)) void member(const char* key, const char* value) {
    constexpr int kLongest = 500;
    add("\"%s\":\"", key);
    for (int at = 0; value[at] && at < kLongest; ++at) {
      const unsigned char letter = value[at];
      add(letter < ' ' || letter == '"' || letter == '\\' ? "\\u%04x" : "%c", letter);
    }
    add("\",");
  }
  void number(const char* key, long long value) { add("\"%s\":%lld,", key, value); }
  void member(const char* key, uint3 v) { add("\"%s\":[%u,%u,%u],", key, v.x, v.y, v.z); }
  void close(const char* ending) {
    if (data_[size_ - 1] == ',') --size_;
    add("%s", ending);
  }

 private:
  size_t size_ = 0, capacity_;
  char* data_;
};

}  // namespace opbook::sim
