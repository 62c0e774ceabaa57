// The integer intrinsics. What wraps on a GPU is done in unsigned types, to report no overflow.
#pragma once

#include <stdint.h>

#include "vectors.h"

namespace opbook::sim::math {

inline uint64_t joined(unsigned low, unsigned high) { return uint64_t{high} << 32 | low; }
inline int low_24_bits(int x) { return int(unsigned(x) << 8) >> 8; }

template <class Vector>
Vector unpacked(unsigned word) {
  using Lane = decltype(Vector::x);
  if constexpr (sizeof(Lane) == 2) {
    return {Lane(word), Lane(word >> 16)};
  } else {
    return {Lane(word), Lane(word >> 8), Lane(word >> 16), Lane(word >> 24)};
  }
}

template <class Lane>
int clamped(int x) {
  constexpr int count = 1 << 8 * sizeof(Lane), least = Lane(-1) < 0 ? -count / 2 : 0;
  return x < least ? least : x < least + count ? x : least + count - 1;
}

inline unsigned sum_of_lanes(unsigned word, int width) {
  unsigned sum = 0;
  for (; word; word >>= width) sum += word % (1u << width);
  return sum;
}

}  // namespace opbook::sim::math

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }

inline unsigned __brev(unsigned x) {
  unsigned reversed = 0;
  for (int bit = 0; bit < 32; ++bit) reversed = reversed << 1 | (x >> bit & 1);
  return reversed;
}
inline unsigned long long __brevll(unsigned long long x) {
  return opbook::sim::math::joined(__brev(x >> 32), __brev(x));
}

// The set bit number |offset|, counting from `base` up or, for a negative offset, down.
inline unsigned __fns(unsigned mask, unsigned base, int offset) {
  if (offset == 0) return base < 32 && (mask >> base & 1) ? base : ~0u;
  const int step = offset > 0 ? 1 : -1;
  for (unsigned bit = base; bit < 32; bit += step) {
    if (mask >> bit & 1) offset -= step;
    if (offset == 0) return bit;
  }
  return ~0u;
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
  const uint64_t bytes = opbook::sim::math::joined(low, high);
  unsigned chosen = 0;
  for (int i = 0; i < 4; ++i) chosen |= (bytes >> 8 * (selectors >> 4 * i & 7) & 0xff) << 8 * i;
  return chosen;
}

inline unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned shift) {
  return shift < 32 ? opbook::sim::math::joined(low, high) << shift >> 32 : low;
}
inline unsigned __funnelshift_rc(unsigned low, unsigned high, unsigned shift) {
  return shift < 32 ? opbook::sim::math::joined(low, high) >> shift : high;
}
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
  return __funnelshift_lc(low, high, shift % 32);
}
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return __funnelshift_rc(low, high, shift % 32);
}

inline int __mul24(int a, int b) {
  return unsigned(opbook::sim::math::low_24_bits(a)) * opbook::sim::math::low_24_bits(b);
}
inline unsigned __umul24(unsigned a, unsigned b) { return (a & 0xffffff) * (b & 0xffffff); }
inline int __mulhi(int a, int b) { return int64_t{a} * b >> 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t{a} * b >> 32; }
inline long long __mul64hi(long long a, long long b) {
  return __uint128_t(a) * __uint128_t(b) >> 64;
}
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return __uint128_t{a} * b >> 64;
}

inline unsigned __sad(int a, int b, unsigned c) {
  return c + (a < b ? unsigned(b) - a : unsigned(a) - b);
}
inline unsigned __usad(unsigned a, unsigned b, unsigned c) { return c + (a < b ? b - a : a - b); }

inline int __hadd(int a, int b) { return (int64_t{a} + b) >> 1; }
inline int __rhadd(int a, int b) { return (int64_t{a} + b + 1) >> 1; }
inline unsigned __uhadd(unsigned a, unsigned b) { return (uint64_t{a} + b) >> 1; }
inline unsigned __urhadd(unsigned a, unsigned b) { return (uint64_t{a} + b + 1) >> 1; }

// Each takes vectors, or the same bytes packed in a word.
#define OPBOOK_DOT_PRODUCT(name, Word, Left, Right, products)                                    \
  inline Word name(Left a, Right b, Word c) { return unsigned(c) + (products); }                 \
  inline Word name(Word a, Word b, Word c) {                                                     \
    return name(opbook::sim::math::unpacked<Left>(a), opbook::sim::math::unpacked<Right>(b), c); \
  }
#define OPBOOK_DOT_PRODUCTS(Word, Shorts, Bytes)                                                  \
  OPBOOK_DOT_PRODUCT(__dp4a, Word, Bytes, Bytes, (a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w)) \
  OPBOOK_DOT_PRODUCT(__dp2a_lo, Word, Shorts, Bytes, (a.x * b.x + a.y * b.y))                     \
  OPBOOK_DOT_PRODUCT(__dp2a_hi, Word, Shorts, Bytes, (a.x * b.z + a.y * b.w))

OPBOOK_DOT_PRODUCTS(int, short2, char4)
OPBOOK_DOT_PRODUCTS(unsigned, ushort2, uchar4)

// The SIMD intrinsics, on 2 halfwords or 4 bytes. `result` is one lane's, of which the low bits are
// kept.
#define OPBOOK_LANES(name, Lane, result)                    \
  inline unsigned name(unsigned x, unsigned y) {            \
    constexpr int width = 8 * sizeof(Lane);                 \
    unsigned word = 0;                                      \
    for (int shift = 0; shift < 32; shift += width) {       \
      const int a = Lane(x >> shift), b = Lane(y >> shift); \
      word |= ((result) & ((1u << width) - 1)) << shift;    \
    }                                                       \
    return word;                                            \
  }

// A __vset gives 1 in each lane where it holds, and a __vcmp gives all ones.
#define OPBOOK_SIMD_COMPARISON(name, Lane, op)                  \
  OPBOOK_LANES(__vset##name, Lane, a op b)                      \
  inline unsigned __vcmp##name(unsigned x, unsigned y) {        \
    return __vset##name(x, y) * ((1u << 8 * sizeof(Lane)) - 1); \
  }

// `sign` is s or u.
#define OPBOOK_SIMD_WITH_SIGN(sign, n, Lane)                                      \
  OPBOOK_LANES(__vadd##sign##s##n, Lane, opbook::sim::math::clamped<Lane>(a + b)) \
  OPBOOK_LANES(__vsub##sign##s##n, Lane, opbook::sim::math::clamped<Lane>(a - b)) \
  OPBOOK_LANES(__vmax##sign##n, Lane, a > b ? a : b)                              \
  OPBOOK_LANES(__vmin##sign##n, Lane, a < b ? a : b)                              \
  OPBOOK_LANES(__vavg##sign##n, Lane, (a + b + (a + b >= 0)) >> 1)                \
  OPBOOK_LANES(__vabsdiff##sign##n, Lane, a > b ? a - b : b - a)                  \
  OPBOOK_SIMD_COMPARISON(lt##sign##n, Lane, <)                                    \
  OPBOOK_SIMD_COMPARISON(le##sign##n, Lane, <=)                                   \
  OPBOOK_SIMD_COMPARISON(gt##sign##n, Lane, >)                                    \
  OPBOOK_SIMD_COMPARISON(ge##sign##n, Lane, >=)                                   \
  inline unsigned __vsad##sign##n(unsigned x, unsigned y) {                       \
    return opbook::sim::math::sum_of_lanes(__vabsdiff##sign##n(x, y), 32 / n);    \
  }

#define OPBOOK_SIMD(n, Signed, Unsigned)                                 \
  OPBOOK_SIMD_WITH_SIGN(s, n, Signed)                                    \
  OPBOOK_SIMD_WITH_SIGN(u, n, Unsigned)                                  \
  OPBOOK_SIMD_COMPARISON(eq##n, Unsigned, ==)                            \
  OPBOOK_SIMD_COMPARISON(ne##n, Unsigned, !=)                            \
  OPBOOK_LANES(__vadd##n, Unsigned, a + b)                               \
  OPBOOK_LANES(__vsub##n, Unsigned, a - b)                               \
  OPBOOK_LANES(__vhaddu##n, Unsigned, (a + b) >> 1)                      \
  inline unsigned __vneg##n(unsigned x) { return __vsub##n(0, x); }      \
  inline unsigned __vnegss##n(unsigned x) { return __vsubss##n(0, x); }  \
  inline unsigned __vabs##n(unsigned x) { return __vabsdiffs##n(0, x); } \
  inline unsigned __vabsss##n(unsigned x) { return __vmaxs##n(x, __vnegss##n(x)); }

OPBOOK_SIMD(2, int16_t, uint16_t)
OPBOOK_SIMD(4, int8_t, uint8_t)
