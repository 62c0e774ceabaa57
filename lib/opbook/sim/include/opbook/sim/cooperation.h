// Barriers, shuffles, votes, fences and atomics.
#pragma once

#include "language.h"

namespace opbook::sim {

template <class T>
constexpr bool is_narrow = false;  // half and bfloat16, alone or in pairs

template <class T>
concept FitsALane = std::is_arithmetic_v<T> || is_narrow<T>;

template <class T>
using LaneBits = std::conditional_t<sizeof(T) == 8, uint64_t,
                                    std::conditional_t<sizeof(T) == 4, uint32_t, uint16_t>>;

// nvcc has no overloads for small integers, which become int.
template <class T>
using Promoted = std::conditional_t<std::is_integral_v<T> && sizeof(T) < 4, int, T>;

template <class T>
T shuffle(Collective what, unsigned mask, T value, int argument, int width) {
  auto& bits = reinterpret_cast<LaneBits<T>&>(value);
  bits = opbook_collective(what, mask, bits, argument, width);
  return value;
}

template <class T, class Update>
T atomically(T* address, Kind kind, Update update) {
  T old;
  opbook_begin_atomic(address, sizeof(T), kind, &old);
  const T updated = update(old);
  opbook_end_atomic(address, sizeof(T), &updated);
  return old;
}

}  // namespace opbook::sim

inline void __syncthreads() { opbook::sim::opbook_barrier(0); }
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
  opbook_collective(opbook::sim::Collective::syncwarp, mask);
}
inline unsigned __activemask() { return opbook_collective(opbook::sim::Collective::activemask, 0); }
inline unsigned __ballot_sync(unsigned mask, int predicate) {
  return opbook_collective(opbook::sim::Collective::ballot, mask, predicate != 0);
}
inline int __any_sync(unsigned mask, int predicate) {
  return opbook_collective(opbook::sim::Collective::any, mask, predicate != 0);
}
inline int __all_sync(unsigned mask, int predicate) {
  return opbook_collective(opbook::sim::Collective::all, mask, predicate != 0);
}

template <opbook::sim::FitsALane T, class Wide = opbook::sim::Promoted<T>>
unsigned __match_any_sync(unsigned mask, T value) {
  const uint64_t bits = __builtin_bit_cast(opbook::sim::LaneBits<Wide>, Wide(value));
  return opbook_collective(opbook::sim::Collective::match_any, mask, bits);
}
template <opbook::sim::FitsALane T, class Wide = opbook::sim::Promoted<T>>
unsigned __match_all_sync(unsigned mask, T value, int* all_match) {
  const uint64_t bits = __builtin_bit_cast(opbook::sim::LaneBits<Wide>, Wide(value));
  const unsigned matching = opbook_collective(opbook::sim::Collective::match_all, mask, bits);
  *all_match = matching != 0;
  return matching;
}

#define OPBOOK_SHUFFLE(name, what)                                                          \
  template <opbook::sim::FitsALane T, class Wide = opbook::sim::Promoted<T>>                \
  Wide name(unsigned mask, T value, int argument, int width = warpSize) {                   \
    return opbook::sim::shuffle<Wide>(opbook::sim::Collective::what, mask, value, argument, \
                                      width);                                               \
  }

OPBOOK_SHUFFLE(__shfl_sync, shuffle)
OPBOOK_SHUFFLE(__shfl_up_sync, shuffle_up)
OPBOOK_SHUFFLE(__shfl_down_sync, shuffle_down)
OPBOOK_SHUFFLE(__shfl_xor_sync, shuffle_xor)

// Each takes the types that it takes under nvcc, so that atomicMax on a float is an error here too.
#define OPBOOK_ATOMIC(name, kind, updated, ...)                                               \
  template <class T>                                                                          \
    requires(__VA_ARGS__)                                                                     \
  T name(T* address, std::type_identity_t<T> value) {                                         \
    return atomically(address, opbook::sim::Kind::kind, [=](T old) -> T { return updated; }); \
  }
#define OPBOOK_WORDS_AND(...) opbook::sim::OneOf<T, int, unsigned, __VA_ARGS__>

OPBOOK_ATOMIC(atomicAdd, atomic, old + value,
              OPBOOK_WORDS_AND(unsigned long long, float, double) || opbook::sim::is_narrow<T>)
OPBOOK_ATOMIC(atomicSub, atomic, old - value, opbook::sim::OneOf<T, int, unsigned>)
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

template <opbook::sim::OneOf<int, unsigned, unsigned long long, unsigned short> T>
T atomicCAS(T* address, std::type_identity_t<T> expected, std::type_identity_t<T> value) {
  return atomically(address, opbook::sim::Kind::compare_and_swap,
                    [=](T old) { return old == expected ? value : old; });
}
