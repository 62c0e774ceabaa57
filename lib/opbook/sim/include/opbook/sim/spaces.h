// Loads and stores with cache hints, addresses in shared memory, and asynchronous copies to it.
#pragma once

#include "cooperation.h"

// A hint changes a GPU's speed, and no result.
#define OPBOOK_HINTED_LOAD(name)     \
  template <class Value>             \
  Value name(const Value* address) { \
    return *address;                 \
  }
#define OPBOOK_HINTED_STORE(name)                                            \
  template <class Value>                                                     \
  void name(Value* address, typename opbook::sim::Same<Value>::Type value) { \
    *address = value;                                                        \
  }
OPBOOK_HINTED_LOAD(__ldg)
OPBOOK_HINTED_LOAD(__ldca)
OPBOOK_HINTED_LOAD(__ldcg)
OPBOOK_HINTED_LOAD(__ldcs)
OPBOOK_HINTED_LOAD(__ldcv)
OPBOOK_HINTED_LOAD(__ldlu)
OPBOOK_HINTED_STORE(__stcg)
OPBOOK_HINTED_STORE(__stcs)
OPBOOK_HINTED_STORE(__stwb)
OPBOOK_HINTED_STORE(__stwt)

inline size_t __cvta_generic_to_shared(const void* pointer) {
  return opbook::sim::opbook_shared_address(pointer);
}
inline void* __cvta_shared_to_generic(size_t address) {
  return opbook::sim::opbook_shared_pointer(address);
}
inline size_t __cvta_generic_to_global(const void* pointer) { return size_t(pointer); }
inline void* __cvta_global_to_generic(size_t address) { return (void*)address; }

namespace opbook::sim {

inline void copy_async(void* to, const void* from, size_t size, size_t given,
                       const void* barrier = nullptr) {
  opbook_begin_copy(from, given, size);
  opbook_end_copy(to, from, size, given, barrier);
}

// One thread's share of a longer copy. Its pieces are as wide as `alignment` promises, or else as
// wide as the addresses allow.
inline void share_copy(size_t rank, size_t threads, void* to, const void* from, size_t bytes,
                       size_t alignment, const void* barrier) {
  const size_t bits = 16 | (alignment >= 4 ? alignment : size_t(to) | size_t(from) | bytes);
  const size_t piece = bits & -bits;
  for (size_t at = rank * piece; at < bytes; at += threads * piece) {
    copy_async((char*)to + at, (const char*)from + at, piece, piece, barrier);
  }
}

}  // namespace opbook::sim
