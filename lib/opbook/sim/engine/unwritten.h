// Which bytes of an array nothing has written yet.
#pragma once

#include <cstdint>

#include "code.h"
#include "pages.h"

namespace opbook::sim {

class Unwritten {
 public:
  // New global memory is filled with this, which is NaN as a float. Code without hooks, such as
  // fread, writes unseen, so a byte that has another value counts as written.
  static constexpr char kPoison = static_cast<char>(0xff);

  bool any() const { return count_ > 0; }

  // Nothing of these `bytes` is written.
  void reset(size_t bytes) {
    if (is_written_ && bytes <= bytes_) {
      std::memset(is_written_, 0, bytes / 8 + 1);
    } else {
      is_written_ = Zeros<uint8_t>((bytes_ = bytes) / 8 + 1);
    }
    count_ = is_written_ ? bytes : 0;
  }

  OPBOOK_HOT bool covers(size_t offset, size_t size) const {
    if (!any() || is_written(offset)) return false;
    // One written byte is enough: a struct's padding never is.
    while (--size) {
      if (is_written(++offset)) return false;
    }
    return true;
  }

  OPBOOK_HOT void write(size_t offset, size_t size) {
    for (const size_t end = offset + size; offset < end && any();) {
      const size_t first = offset % 8, count = end - offset < 8 - first ? end - offset : 8 - first;
      uint8_t& bits = is_written_[offset / 8];
      const unsigned all = ((1u << count) - 1) << first, fresh = all & ~bits;
      bits |= fresh, offset += count;
      if (fresh && !(count_ -= fresh == all ? count : __builtin_popcount(fresh))) {
        is_written_.give_back();
      }
    }
  }

  // A copy passes on what its source lacked. `bytes` is the size of this array.
  void copy(size_t bytes, size_t to, const Unwritten* source, size_t from, size_t size) {
    if (!source || !source->any()) return write(to, size);
    if (!any()) {
      if (!is_written_) is_written_ = Zeros<uint8_t>((bytes_ = bytes) / 8 + 1);
      if (!is_written_) return;
      std::memset(is_written_, 0xff, bytes / 8 + 1);
    }
    for (size_t done = 0; done < size; ++done) {
      const size_t offset = to + done;
      if (is_written(offset) == source->is_written(from + done)) continue;
      count_ += is_written(offset) ? 1 : -1;
      is_written_[offset / 8] ^= 1 << offset % 8;
    }
  }

 private:
  bool is_written(size_t offset) const { return is_written_[offset / 8] >> offset % 8 & 1; }

  int64_t count_ = 0;
  Zeros<uint8_t> is_written_;  // a bit for each byte
  size_t bytes_ = 0;
};

}  // namespace opbook::sim
