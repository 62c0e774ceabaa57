// half and bfloat16, which differ only in where the point lies. An operation is done in double and
// then rounded, as a GPU rounds it.
#pragma once

#include <type_traits>

#include "rounding.h"
#include "vectors.h"

#ifdef __CUDACC__  // plain host files include cuda_fp16.h too
#include "spaces.h"
#endif

// A call with a half among its arguments searches this namespace, so it has no functions but
// CUDA's.
namespace opbook::sim::halves {

template <int fraction_bits>
struct Raw {
  unsigned short x;
};

template <int fraction_bits>
struct alignas(4) RawPair {
  unsigned short x, y;
};

#define OPBOOK_OPERATOR(Type, op, result)                    \
  friend Type operator op(Type a, Type b) { return result; } \
  friend Type& operator op## = (Type & a, Type b) { return a = a op b; }

#define OPBOOK_STEPS(Type, one)                         \
  friend Type& operator++(Type& a) { return a += one; } \
  friend Type& operator--(Type& a) { return a -= one; } \
  friend Type operator++(Type& a, int) {                \
    const Type old = a;                                 \
    a = old + one;                                      \
    return old;                                         \
  }                                                     \
  friend Type operator--(Type& a, int) {                \
    const Type old = a;                                 \
    a = old - one;                                      \
    return old;                                         \
  }

// The tables below give each function for one number, and for a pair.

#define OPBOOK_NARROW_FUNCTIONS(X) \
  X(__hneg, __hneg2, -x)           \
  X(__habs, __habs2, fabs(x))      \
  X(hceil, h2ceil, ceil(x))        \
  X(hfloor, h2floor, floor(x))     \
  X(hrint, h2rint, nearbyint(x))   \
  X(htrunc, h2trunc, trunc(x))     \
  X(hrcp, h2rcp, 1 / x)            \
  X(hsqrt, h2sqrt, sqrt(x))        \
  X(hrsqrt, h2rsqrt, 1 / sqrt(x))  \
  X(hexp, h2exp, exp(x))           \
  X(hexp2, h2exp2, exp2(x))        \
  X(hexp10, h2exp10, pow(10.0, x)) \
  X(hlog, h2log, log(x))           \
  X(hlog2, h2log2, log2(x))        \
  X(hlog10, h2log10, log10(x))     \
  X(hsin, h2sin, sin(x))           \
  X(hcos, h2cos, cos(x))           \
  X(htanh, h2tanh, tanh(x))        \
  X(htanh_approx, h2tanh_approx, tanh(x))

#define OPBOOK_NARROW_ARITHMETIC(X)                                         \
  X(__hadd, __hadd2, a + b)                                                 \
  X(__hsub, __hsub2, a - b)                                                 \
  X(__hmul, __hmul2, (a * b))                                               \
  X(__hdiv, __h2div, a / b)                                                 \
  X(__hadd_rn, __hadd2_rn, a + b)                                           \
  X(__hsub_rn, __hsub2_rn, a - b)                                           \
  X(__hmul_rn, __hmul2_rn, (a * b))                                         \
  X(__hadd_sat, __hadd2_sat, math::saturated(a + b))                        \
  X(__hsub_sat, __hsub2_sat, math::saturated(a - b))                        \
  X(__hmul_sat, __hmul2_sat, math::saturated(a* b))                         \
  X(__hmax, __hmax2, math::larger<float>(a, b))                             \
  X(__hmin, __hmin2, math::smaller<float>(a, b))                            \
  X(__hmax_nan, __hmax2_nan, a != a || b != b ? Narrow(NAN) : __hmax(a, b)) \
  X(__hmin_nan, __hmin2_nan, a != a || b != b ? Narrow(NAN) : __hmin(a, b))

// Those that end in u are unordered: they are true if either side is NaN.
#define OPBOOK_NARROW_COMPARISONS(X) \
  X(eq, a == b)                      \
  X(ne, (a < b) || (a > b))          \
  X(lt, a < b)                       \
  X(le, a <= b)                      \
  X(gt, a > b)                       \
  X(ge, a >= b)                      \
  X(equ, !__hne(a, b))               \
  X(neu, a != b)                     \
  X(ltu, !(a >= b))                  \
  X(leu, !(a > b))                   \
  X(gtu, !(a <= b))                  \
  X(geu, !(a < b))

template <int fraction_bits>
struct Narrow {
  uint16_t bits;

  Narrow() = default;
  template <class Number, std::enable_if_t<std::is_arithmetic_v<Number>, int> = 0>
  Narrow(Number value) {
    constexpr bool fits_double = std::is_floating_point_v<Number> || sizeof(Number) < 8;
    bits = opbook_narrow(fits_double ? double(value) : to_odd(value), fraction_bits);
  }
  template <int other_bits>
  explicit Narrow(Narrow<other_bits> other) : Narrow(float(other)) {}
  operator float() const { return opbook_widen(bits, fraction_bits); }
  template <
      class Integer,
      std::enable_if_t<std::is_integral_v<Integer> && !std::is_same_v<Integer, bool>, int> = 0>
  explicit operator Integer() const {
    return math::to_integer<Integer>(math::Round::rz, float(*this));
  }

  // As under nvcc, a volatile one is read and written by way of its raw form.
  constexpr Narrow(const Raw<fraction_bits>& raw) : bits(raw.x) {}
  operator Raw<fraction_bits>() const volatile { return {bits}; }
  Narrow& operator=(const Raw<fraction_bits>& raw) { return bits = raw.x, *this; }
  void operator=(const Raw<fraction_bits>& raw) volatile { bits = raw.x; }

  static Narrow rounded(math::Round mode, long double exact) {
    Narrow result = to_odd(exact);
    if (mode == math::Round::rn) return result;
    const bool is_outward = mode == (exact < 0 ? math::Round::rd : math::Round::ru);
    const float size = fabsf(result);
    if (is_outward && size < fabsl(exact)) ++result.bits;
    if (!is_outward && size > fabsl(exact)) --result.bits;
    return result;
  }

  OPBOOK_OPERATOR(Narrow, +, double(a) + double(b))
  OPBOOK_OPERATOR(Narrow, -, double(a) - double(b))
  OPBOOK_OPERATOR(Narrow, *, double(a) * double(b))
  OPBOOK_OPERATOR(Narrow, /, double(a) / double(b))
  OPBOOK_STEPS(Narrow, Narrow(1))
  friend Narrow operator+(Narrow a) { return a; }
  friend Narrow operator-(Narrow a) { return __hneg(a); }

#define OPBOOK_FUNCTION(one, two, result) \
  friend Narrow one(Narrow a) {           \
    const double x = a;                   \
    return result;                        \
  }
#define OPBOOK_ARITHMETIC(one, two, result) \
  friend Narrow one(Narrow a, Narrow b) { return result; }
#define OPBOOK_COMPARISON(name, result) \
  friend bool __h##name(Narrow a, Narrow b) { return result; }
  OPBOOK_NARROW_FUNCTIONS(OPBOOK_FUNCTION)
  OPBOOK_NARROW_ARITHMETIC(OPBOOK_ARITHMETIC)
  OPBOOK_NARROW_COMPARISONS(OPBOOK_COMPARISON)
#undef OPBOOK_FUNCTION
#undef OPBOOK_ARITHMETIC
#undef OPBOOK_COMPARISON

  friend Narrow __hfma(Narrow a, Narrow b, Narrow c) {
    const double product = double(a) * double(b), addend = c;
    return to_odd(product + addend, math::error_of_sum(product, addend));
  }
  friend Narrow __hfma_sat(Narrow a, Narrow b, Narrow c) {
    return math::saturated(__hfma(a, b, c));
  }
  friend Narrow __hfma_relu(Narrow a, Narrow b, Narrow c) { return __hmax_nan(__hfma(a, b, c), 0); }
  friend bool __hisnan(Narrow a) { return a != a; }
  friend int __hisinf(Narrow a) { return (float(a) == INFINITY) - (float(a) == -INFINITY); }

 private:
  // An inexact double is made odd, so that the second rounding cannot take it for a tie.
  static double to_odd(double nearest, double error) {
    if (!(fabs(error) > 0) || __builtin_bit_cast(uint64_t, nearest) & 1) return nearest;
    return nextafter(nearest, error > 0 ? HUGE_VAL : -HUGE_VAL);
  }
  static double to_odd(long double exact) { return to_odd(exact, exact - double(exact)); }
};

template <int fraction_bits>
struct alignas(4) Pair {
  using One = Narrow<fraction_bits>;
  One x, y;

  Pair() = default;
  constexpr Pair(const One& low, const One& high) : x(low), y(high) {}
  constexpr Pair(const RawPair<fraction_bits>& raw)
      : x(Raw<fraction_bits>{raw.x}), y(Raw<fraction_bits>{raw.y}) {}
  operator RawPair<fraction_bits>() const { return {x.bits, y.bits}; }
#ifdef __clang__
  // clang checks the alignment of a copy only if it is not trivial. Nor is it under nvcc.
  constexpr Pair(const Pair& other) : x(other.x), y(other.y) {}
  Pair& operator=(const Pair& other) { return x = other.x, y = other.y, *this; }
#endif

  OPBOOK_OPERATOR(Pair, +, __hadd2(a, b))
  OPBOOK_OPERATOR(Pair, -, __hsub2(a, b))
  OPBOOK_OPERATOR(Pair, *, __hmul2(a, b))
  OPBOOK_OPERATOR(Pair, /, __h2div(a, b))
  OPBOOK_STEPS(Pair, Pair(1, 1))
  friend Pair operator+(Pair a) { return a; }
  friend Pair operator-(Pair a) { return __hneg2(a); }

  // Each must hold for both halves, so != is not the opposite of ==.
  friend bool operator==(Pair a, Pair b) { return __hbeq2(a, b); }
  friend bool operator!=(Pair a, Pair b) { return __hbneu2(a, b); }
  friend bool operator<(Pair a, Pair b) { return __hblt2(a, b); }
  friend bool operator<=(Pair a, Pair b) { return __hble2(a, b); }
  friend bool operator>(Pair a, Pair b) { return __hbgt2(a, b); }
  friend bool operator>=(Pair a, Pair b) { return __hbge2(a, b); }

#define OPBOOK_FUNCTION(one, two, result) \
  friend Pair two(Pair a) { return {one(a.x), one(a.y)}; }
#define OPBOOK_ARITHMETIC(one, two, result) \
  friend Pair two(Pair a, Pair b) { return {one(a.x, b.x), one(a.y, b.y)}; }
#define OPBOOK_COMPARISON(name, result)                                                            \
  friend Pair __h##name##2(Pair a, Pair b) { return {__h##name(a.x, b.x), __h##name(a.y, b.y)}; }  \
  friend bool __hb##name##2(Pair a, Pair b) { return __h##name(a.x, b.x) && __h##name(a.y, b.y); } \
  friend unsigned __h##name##2_mask(Pair a, Pair b) {                                              \
    return __h##name(a.x, b.x) * 0xffffu | __h##name(a.y, b.y) * 0xffff0000u;                      \
  }
#define OPBOOK_FUSED(one, two) \
  friend Pair two(Pair a, Pair b, Pair c) { return {one(a.x, b.x, c.x), one(a.y, b.y, c.y)}; }
  OPBOOK_NARROW_FUNCTIONS(OPBOOK_FUNCTION)
  OPBOOK_NARROW_ARITHMETIC(OPBOOK_ARITHMETIC)
  OPBOOK_NARROW_COMPARISONS(OPBOOK_COMPARISON)
  OPBOOK_FUSED(__hfma, __hfma2)
  OPBOOK_FUSED(__hfma_sat, __hfma2_sat)
  OPBOOK_FUSED(__hfma_relu, __hfma2_relu)
#undef OPBOOK_FUNCTION
#undef OPBOOK_ARITHMETIC
#undef OPBOOK_COMPARISON
#undef OPBOOK_FUSED

  friend Pair __hcmadd(Pair a, Pair b, Pair c) {
    return {__hfma(-a.y, b.y, __hfma(a.x, b.x, c.x)), __hfma(a.y, b.x, __hfma(a.x, b.y, c.y))};
  }
  friend Pair __hisnan2(Pair a) { return {__hisnan(a.x), __hisnan(a.y)}; }
  friend Pair __lowhigh2highlow(Pair a) { return {a.y, a.x}; }
  friend float __low2float(Pair a) { return a.x; }
  friend float __high2float(Pair a) { return a.y; }
};

}  // namespace opbook::sim::halves

#ifdef __CUDACC__
// NVIDIA's halves are global types, so a namespace's own `__ldg` does not hide these from them.
namespace opbook::sim::halves {
using ::__ldg, ::__ldcs, ::__stcs, ::atomicAdd;
using ::__shfl_down_sync, ::__shfl_sync, ::__shfl_up_sync, ::__shfl_xor_sync;
}  // namespace opbook::sim::halves

namespace opbook::sim {

template <int fraction_bits>
constexpr bool is_narrow<halves::Narrow<fraction_bits>> = true;
template <int fraction_bits>
constexpr bool is_narrow<halves::Pair<fraction_bits>> = true;
template <int fraction_bits>
constexpr char kNumbers<halves::Narrow<fraction_bits>> = fraction_bits == 7 ? 'b' : 'f';

}  // namespace opbook::sim
#endif

// `::__hadd` does not see the friend above, and would take the halves for integers.
template <int fraction_bits>
auto __hadd(opbook::sim::halves::Narrow<fraction_bits> a,
            opbook::sim::halves::Narrow<fraction_bits> b) {
  return a + b;
}

// cuda_fp16.h and cuda_bf16.h may come after the user's macros, so they use only reserved names.
template <int fraction_bits>
using __opbook_narrow = opbook::sim::halves::Narrow<fraction_bits>;
template <int fraction_bits>
using __opbook_pair = opbook::sim::halves::Pair<fraction_bits>;
template <int fraction_bits>
using __opbook_raw = opbook::sim::halves::Raw<fraction_bits>;
template <int fraction_bits>
using __opbook_raw_pair = opbook::sim::halves::RawPair<fraction_bits>;

template <class Two>
auto __opbook_low(const Two& pair) {
  return pair.x;
}
template <class Two>
auto __opbook_high(const Two& pair) {
  return pair.y;
}

#define OPBOOK_NARROW_ROUNDING(mode)                             \
  template <class To, class From>                                \
  To __opbook_##mode(From value) {                               \
    if constexpr (std::is_integral_v<To>) {                      \
      return OPBOOK_ROUNDED(to_integer<To>, mode, float(value)); \
    } else {                                                     \
      return To::rounded(opbook::sim::math::Round::mode, value); \
    }                                                            \
  }

OPBOOK_NARROW_ROUNDING(rn)
OPBOOK_NARROW_ROUNDING(rz)
OPBOOK_NARROW_ROUNDING(ru)
OPBOOK_NARROW_ROUNDING(rd)
