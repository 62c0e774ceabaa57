// On a T4 these copy at once. Here they wait on every model, since the code may meet a later one.
#pragma once

inline void __pipeline_memcpy_async(void* __to, const void* __from, size_t __size,
                                    size_t __zeros = 0) {
  opbook::sim::copy_async(__to, __from, __size, __size - __zeros);
}
inline void __pipeline_commit() { opbook::sim::opbook_commit_copies(); }
inline void __pipeline_wait_prior(size_t __groups) {
  opbook::sim::opbook_wait_for_copies(__groups);
}
