// Barriers, shuffles, votes, fences and atomics.
#pragma once

#include "language.h"

namespace opbook::sim {

template <class T>
constexpr bool is_narrow = false;  // half and bfloat16, alone or in pairs

template <class T>
using LaneBits = std::conditional_t<sizeof(T) == 8, uint64_t,
                                    std::conditional_t<sizeof(T) == 4, uint32_t, uint16_t>>;

// nvcc has no overloads for small integers, which become int.
template <class T>
using Promoted = std::enable_if_t<std::is_arithmetic_v<T> || std::is_enum_v<T> || is_narrow<T>,
                                  std::conditional_t<sizeof(T) < 4 && !is_narrow<T>, int, T>>;

template <class T>
struct Same {
  using Type = T;
};

// A lane that takes no part gives NaN or an unlikely number, so that using it shows.
template <class T>
T shuffle(Collective what, unsigned mask, T value, int argument, int width) {
  LaneBits<T> received = LaneBits<T>(std::is_integral_v<T> ? 0xbadbad : -1);
  opbook_shuffle(what, mask, &value, &received, sizeof(T), argument, width);
  return __builtin_bit_cast(T, received);
}

// For the libraries, which shuffle any plain type.
template <class T>
T shuffle_object(Collective what, unsigned mask, T value, int argument, int width) {
  T received = value;
  __builtin_memset(static_cast<void*>(&received), 0xff, sizeof(T));
  opbook_shuffle(what, mask, &value, &received, sizeof(T), argument, width);
  return received;
}

inline unsigned thread_in_block() {
  return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
}
inline unsigned lane_in_warp() { return thread_in_block() % kWarp; }

template <class T, class Update>
T atomically(T* address, Kind kind, Update update) {
  T old, updated;
  opbook_begin_atomic(address, sizeof(T), kind, &old);
  do updated = update(old);
  while (!opbook_end_atomic(address, sizeof(T), &old, &updated));
  return old;
}

// An atomic sum wraps around, and that is no overflow.
template <class T>
T wrapping_sum(T a, T b) {
  if constexpr (std::is_same_v<T, int>) {
    return unsigned(a) + unsigned(b);
  } else {
    return a + b;
  }
}

}  // namespace opbook::sim

inline long long clock64() { return opbook::sim::opbook_clock(); }
inline void __nanosleep(unsigned) {}
[[noreturn]] inline void __trap() { opbook::sim::opbook_trap(); }

inline void __syncthreads() { opbook::sim::opbook_sync_threads(); }
inline int __syncthreads_count(int predicate) { return opbook::sim::opbook_barrier(predicate).yes; }
inline int __syncthreads_or(int predicate) { return __syncthreads_count(predicate) > 0; }
inline int __syncthreads_and(int predicate) {
  const opbook::sim::Votes votes = opbook::sim::opbook_barrier(predicate);
  return votes.yes == votes.of;
}

inline void __threadfence_block() { opbook::sim::opbook_fence(false); }
inline void __threadfence() { opbook::sim::opbook_fence(true); }
inline void __threadfence_system() { opbook::sim::opbook_fence(true); }

inline void __syncwarp(unsigned mask = 0xffffffff) {
  opbook_vote(opbook::sim::Collective::syncwarp, mask);
}
inline unsigned __activemask() { return opbook_vote(opbook::sim::Collective::activemask, 0); }
inline unsigned __ballot_sync(unsigned mask, int predicate) {
  return opbook_vote(opbook::sim::Collective::ballot, mask, predicate != 0);
}
inline int __any_sync(unsigned mask, int predicate) {
  return opbook_vote(opbook::sim::Collective::any, mask, predicate != 0);
}
inline int __all_sync(unsigned mask, int predicate) {
  return opbook_vote(opbook::sim::Collective::all, mask, predicate != 0);
}

template <class T, class Wide = opbook::sim::Promoted<T>>
unsigned __match_any_sync(unsigned mask, T value) {
  const uint64_t bits = __builtin_bit_cast(opbook::sim::LaneBits<Wide>, Wide(value));
  return opbook_vote(opbook::sim::Collective::match_any, mask, bits);
}
template <class T, class Wide = opbook::sim::Promoted<T>>
unsigned __match_all_sync(unsigned mask, T value, int* all_match) {
  const uint64_t bits = __builtin_bit_cast(opbook::sim::LaneBits<Wide>, Wide(value));
  const unsigned matching = opbook_vote(opbook::sim::Collective::match_all, mask, bits);
  *all_match = matching != 0;
  return matching;
}

#define OPBOOK_REDUCE(name, how, T)                                 \
  inline T name(unsigned mask, T value) {                           \
    OPBOOK_NEEDS(80, name);                                         \
    return opbook_reduce(opbook::sim::Reduction::how, mask, value); \
  }
OPBOOK_REDUCE(__reduce_add_sync, add, int)
OPBOOK_REDUCE(__reduce_min_sync, min, int)
OPBOOK_REDUCE(__reduce_max_sync, max, int)
OPBOOK_REDUCE(__reduce_add_sync, add, unsigned)
OPBOOK_REDUCE(__reduce_min_sync, min, unsigned)
OPBOOK_REDUCE(__reduce_max_sync, max, unsigned)
OPBOOK_REDUCE(__reduce_and_sync, bit_and, unsigned)
OPBOOK_REDUCE(__reduce_or_sync, bit_or, unsigned)
OPBOOK_REDUCE(__reduce_xor_sync, bit_xor, unsigned)

#define OPBOOK_SHUFFLE(name, what)                                                          \
  template <class T, class Wide = opbook::sim::Promoted<T>>                                 \
  Wide name(unsigned mask, T value, int argument, int width = 32) {                         \
    return opbook::sim::shuffle<Wide>(opbook::sim::Collective::what, mask, value, argument, \
                                      width);                                               \
  }

OPBOOK_SHUFFLE(__shfl_sync, shuffle)
OPBOOK_SHUFFLE(__shfl_up_sync, shuffle_up)
OPBOOK_SHUFFLE(__shfl_down_sync, shuffle_down)
OPBOOK_SHUFFLE(__shfl_xor_sync, shuffle_xor)

// Each takes the types that it takes under nvcc, so that atomicMax on a float is an error here too.
#define OPBOOK_SCOPED_ATOMIC(name, kind, updated, ...)                                        \
  template <class T, std::enable_if_t<__VA_ARGS__, int> = 0>                                  \
  T name(T* address, typename opbook::sim::Same<T>::Type value) {                             \
    return atomically(address, opbook::sim::Kind::kind, [=](T old) -> T { return updated; }); \
  }
#define OPBOOK_ATOMIC(name, ...)                  \
  OPBOOK_SCOPED_ATOMIC(name, __VA_ARGS__)         \
  OPBOOK_SCOPED_ATOMIC(name##_block, __VA_ARGS__) \
  OPBOOK_SCOPED_ATOMIC(name##_system, __VA_ARGS__)
#define OPBOOK_WORDS_AND(...) opbook::sim::kIsOneOf<T, int, unsigned, __VA_ARGS__>

OPBOOK_ATOMIC(atomicAdd, atomic, opbook::sim::wrapping_sum(old, value),
              OPBOOK_WORDS_AND(unsigned long long, float, double) || opbook::sim::is_narrow<T>)
OPBOOK_ATOMIC(atomicSub, atomic, unsigned(old) - value, opbook::sim::kIsOneOf<T, int, unsigned>)
OPBOOK_ATOMIC(atomicExch, exchange, value, OPBOOK_WORDS_AND(unsigned long long, float))
OPBOOK_ATOMIC(atomicMin, atomic, value < old ? value : old,
              OPBOOK_WORDS_AND(unsigned long long, long long))
OPBOOK_ATOMIC(atomicMax, atomic, value > old ? value : old,
              OPBOOK_WORDS_AND(unsigned long long, long long))
OPBOOK_ATOMIC(atomicInc, atomic, old >= value ? 0 : old + 1, std::is_same_v<T, unsigned>)
OPBOOK_ATOMIC(atomicDec, atomic, old == 0 || old > value ? value : old - 1,
              std::is_same_v<T, unsigned>)
OPBOOK_ATOMIC(atomicAnd, atomic, (old & value), OPBOOK_WORDS_AND(unsigned long long, long long))
OPBOOK_ATOMIC(atomicOr, atomic, (old | value), OPBOOK_WORDS_AND(unsigned long long, long long))
OPBOOK_ATOMIC(atomicXor, atomic, (old ^ value), OPBOOK_WORDS_AND(unsigned long long, long long))

#define OPBOOK_COMPARE_AND_SWAP(name)                                                        \
  template <class T,                                                                         \
            std::enable_if_t<OPBOOK_WORDS_AND(unsigned long long, unsigned short), int> = 0> \
  T name(T* address, typename opbook::sim::Same<T>::Type expected,                           \
         typename opbook::sim::Same<T>::Type value) {                                        \
    return atomically(address, opbook::sim::Kind::compare_and_swap,                          \
                      [=](T old) { return old == expected ? value : old; });                 \
  }
OPBOOK_COMPARE_AND_SWAP(atomicCAS)
OPBOOK_COMPARE_AND_SWAP(atomicCAS_block)
OPBOOK_COMPARE_AND_SWAP(atomicCAS_system)
