// Memory from the system, which costs nothing until it is touched.
#pragma once

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <utility>

namespace opbook::sim {

// Address space that cannot be used yet. At a given address, it replaces what was there.
inline char* reserve(size_t bytes, void* at = nullptr) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at ? MAP_FIXED : 0);
  void* address = mmap(at, bytes, PROT_NONE, flags, -1, 0);
  return address == MAP_FAILED ? nullptr : static_cast<char*>(address);
}

inline bool make_usable(char* address, size_t bytes) {
  return bytes == 0 || mprotect(address, bytes, PROT_READ | PROT_WRITE) == 0;  // qemu refuses 0
}

// A large array then takes far fewer page faults.
inline void prefer_huge_pages([[maybe_unused]] void* address, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  if (bytes >= 4 << 20) madvise(address, bytes, MADV_HUGEPAGE);
#endif
}

// An array that starts as zeros. It is null if there is no room.
template <class T>
class Zeros {
 public:
  Zeros() = default;
  explicit Zeros(size_t count) : bytes_(count * sizeof(T)) {
    void* data = is_small() ? std::calloc(bytes_, 1) : reserve(bytes_);
    if (is_small() || (data && make_usable(static_cast<char*>(data), bytes_))) {
      data_ = static_cast<T*>(data);
    }
  }
  Zeros(Zeros&& other) { *this = std::move(other); }
  Zeros& operator=(Zeros&& other) {
    std::swap(data_, other.data_), std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Zeros() {
    if (is_small()) {
      std::free(data_);
    } else if (data_) {
      munmap(data_, bytes_);
    }
  }

  operator T*() const { return data_; }

  // Its contents are then unknown. Unlike freeing, this cannot hurt a thread that still uses it.
  void give_back() {
    if (!is_small()) madvise(data_, bytes_, MADV_DONTNEED);
  }

 private:
  bool is_small() const { return bytes_ < 128 << 10; }

  T* data_ = nullptr;
  size_t bytes_ = 0;
};

}  // namespace opbook::sim
