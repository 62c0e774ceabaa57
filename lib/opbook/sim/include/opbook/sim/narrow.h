// half and bfloat16, which differ only in where the point lies. An operation is done in double and
// then rounded, as a GPU rounds it.
#pragma once

#include "arithmetic.h"
#include "cooperation.h"
#include "vectors.h"

namespace opbook::sim {

#define OPBOOK_OPERATOR(Type, op, result)                    \
  friend Type operator op(Type a, Type b) { return result; } \
  friend Type& operator op## = (Type & a, Type b) { return a = a op b; }

template <int fraction_bits>
struct Narrow {
  uint16_t bits;

  Narrow() = default;
  template <class Number>
    requires std::is_arithmetic_v<Number>
  Narrow(Number value) : bits(opbook_narrow(value, fraction_bits)) {}
  template <int other_bits>
  explicit Narrow(Narrow<other_bits> other) : Narrow(float(other)) {}
  operator float() const { return opbook_widen(bits, fraction_bits); }

  OPBOOK_OPERATOR(Narrow, +, double(a) + double(b))
  OPBOOK_OPERATOR(Narrow, -, double(a) - double(b))
  OPBOOK_OPERATOR(Narrow, *, double(a) * double(b))
  OPBOOK_OPERATOR(Narrow, /, double(a) / double(b))
  friend Narrow operator-(Narrow a) { return -float(a); }
  friend Narrow& operator++(Narrow& a) { return a += Narrow(1); }
  friend Narrow& operator--(Narrow& a) { return a -= Narrow(1); }

  friend Narrow __hadd(Narrow a, Narrow b) { return a + b; }
  friend Narrow __hsub(Narrow a, Narrow b) { return a - b; }
  friend Narrow __hmul(Narrow a, Narrow b) { return a * b; }
  friend Narrow __hdiv(Narrow a, Narrow b) { return a / b; }
  friend Narrow __hfma(Narrow a, Narrow b, Narrow c) { return double(a) * double(b) + double(c); }
  friend Narrow __hneg(Narrow a) { return -a; }
  friend Narrow __habs(Narrow a) { return fabsf(a); }
  friend Narrow __hmax(Narrow a, Narrow b) { return fmaxf(a, b); }
  friend Narrow __hmin(Narrow a, Narrow b) { return fminf(a, b); }
  friend Narrow hexp(Narrow a) { return expf(a); }
  friend Narrow hlog(Narrow a) { return logf(a); }
  friend Narrow hsqrt(Narrow a) { return sqrtf(a); }
  friend Narrow hrsqrt(Narrow a) { return rsqrtf(a); }
  friend bool __heq(Narrow a, Narrow b) { return a == b; }
  friend bool __hne(Narrow a, Narrow b) { return a < b || a > b; }
  friend bool __hlt(Narrow a, Narrow b) { return a < b; }
  friend bool __hle(Narrow a, Narrow b) { return a <= b; }
  friend bool __hgt(Narrow a, Narrow b) { return a > b; }
  friend bool __hge(Narrow a, Narrow b) { return a >= b; }
  friend bool __hisnan(Narrow a) { return a != a; }
};

template <class One>
struct alignas(4) Pair {
  One x, y;
  OPBOOK_CHECKED_COPY

  OPBOOK_OPERATOR(Pair, +, (Pair{a.x + b.x, a.y + b.y}))
  OPBOOK_OPERATOR(Pair, -, (Pair{a.x - b.x, a.y - b.y}))
  OPBOOK_OPERATOR(Pair, *, (Pair{a.x * b.x, a.y * b.y}))
  OPBOOK_OPERATOR(Pair, /, (Pair{a.x / b.x, a.y / b.y}))
  friend Pair operator-(Pair a) { return {-a.x, -a.y}; }
  friend bool operator==(Pair a, Pair b) { return a.x == b.x && a.y == b.y; }

  friend Pair __hneg2(Pair a) { return -a; }
  friend Pair __habs2(Pair a) { return {__habs(a.x), __habs(a.y)}; }
  friend Pair __hgt2(Pair a, Pair b) { return {a.x > b.x, a.y > b.y}; }
  friend Pair __hlt2(Pair a, Pair b) { return {a.x < b.x, a.y < b.y}; }
  friend Pair __heq2(Pair a, Pair b) { return {a.x == b.x, a.y == b.y}; }
  friend Pair h2exp(Pair a) { return {hexp(a.x), hexp(a.y)}; }
  friend Pair __hadd2(Pair a, Pair b) { return a + b; }
  friend Pair __hsub2(Pair a, Pair b) { return a - b; }
  friend Pair __hmul2(Pair a, Pair b) { return a * b; }
  friend Pair __h2div(Pair a, Pair b) { return a / b; }
  friend Pair __hmax2(Pair a, Pair b) { return {__hmax(a.x, b.x), __hmax(a.y, b.y)}; }
  friend Pair __hmin2(Pair a, Pair b) { return {__hmin(a.x, b.x), __hmin(a.y, b.y)}; }
  friend Pair __hfma2(Pair a, Pair b, Pair c) {
    return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)};
  }
  friend float __low2float(Pair a) { return a.x; }
  friend float __high2float(Pair a) { return a.y; }
};

template <int fraction_bits>
constexpr bool is_narrow<Narrow<fraction_bits>> = true;
template <class One>
constexpr bool is_narrow<Pair<One>> = true;

}  // namespace opbook::sim

// cuda_fp16.h and cuda_bf16.h may come after the user's macros, so they use only reserved names.
template <int fraction_bits>
using __opbook_narrow = opbook::sim::Narrow<fraction_bits>;
template <class One>
using __opbook_pair = opbook::sim::Pair<One>;
auto __opbook_low(const auto& pair) { return pair.x; }
auto __opbook_high(const auto& pair) { return pair.y; }

// The conversions, whose names hold the type's.
#define OPBOOK_CONVERSIONS(name, One, Two)                                                         \
  inline One __float2##name(float __x) { return __x; }                                             \
  inline One __float2##name##_rn(float __x) { return __x; }                                        \
  inline One __double2##name(double __x) { return __x; }                                           \
  inline One __int2##name##_rn(int __x) { return __x; }                                            \
  inline One __uint2##name##_rn(unsigned __x) { return __x; }                                      \
  inline int __##name##2int_rn(One __x) { return __float2int_rn(__x); }                            \
  inline int __##name##2int_rz(One __x) { return __float2int_rz(__x); }                            \
  inline float __##name##2float(One __x) { return __x; }                                           \
  inline One __ushort_as_##name(unsigned short __x) { return __builtin_bit_cast(One, __x); }       \
  inline One __short_as_##name(short __x) { return __builtin_bit_cast(One, __x); }                 \
  inline unsigned short __##name##_as_ushort(One __x) { return __builtin_bit_cast(short, __x); }   \
  inline short __##name##_as_short(One __x) { return __builtin_bit_cast(short, __x); }             \
  inline Two __float2##name##2_rn(float __x) { return {__x, __x}; }                                \
  inline Two __floats2##name##2_rn(float __x, float __y) { return {__x, __y}; }                    \
  inline Two __float22##name##2_rn(float2 __v) { return {__opbook_low(__v), __opbook_high(__v)}; } \
  inline Two __##name##2##name##2(One __x) { return {__x, __x}; }                                  \
  inline Two __halves2##name##2(One __x, One __y) { return {__x, __y}; }                           \
  inline Two make_##name##2(One __x, One __y) { return {__x, __y}; }                               \
  inline float2 __##name##22float2(Two __v) { return {__opbook_low(__v), __opbook_high(__v)}; }    \
  inline One __low2##name(Two __v) { return __opbook_low(__v); }                                   \
  inline One __high2##name(Two __v) { return __opbook_high(__v); }
