// Arithmetic and conversions that name their rounding: _rn, _rz, _ru and _rd.
//
// Each takes the nearest result, finds on which side the exact one lies, and steps over if it must.
// The processor's rounding mode is left alone: optimizers ignore it, and a fault would leave it
// set.
#pragma once

#include <math.h>
#include <stdint.h>

#include <type_traits>

namespace opbook::sim::math {

// Unlike the host's fmax and fmin, a GPU's always put -0 below +0.
template <class Real>
Real larger(Real a, Real b) {
  return a > b || b != b || (a == b && __builtin_signbit(b)) ? a : b;
}
template <class Real>
Real smaller(Real a, Real b) {
  return a < b || b != b || (a == b && __builtin_signbit(a)) ? a : b;
}

inline float saturated(float x) { return x > 1 ? 1 : x > 0 ? x : 0; }

enum class Round { rn, rz, ru, rd };

// Only the sign of `error`, the exact result less `nearest`, counts. NaN counts as 0.
template <class Real>
Real directed(Round mode, Real nearest, long double error) {
  if (mode == Round::rz && nearest != 0) mode = nearest < 0 ? Round::ru : Round::rd;
  if (mode == Round::ru && error > 0) return nextafter(nearest, Real(INFINITY));
  if (mode == Round::rd && error < 0) return nextafter(nearest, Real(-INFINITY));
  return nearest;
}

// Keeps the compiler from fusing a product with a sum.
template <class Real>
Real unfused(Real x) {
  const volatile Real kept = x;
  return kept;
}

template <class Real>
Real error_of_sum(Real a, Real b) {
  const Real sum = a + b;
  return fabs(a) > fabs(b) ? b - (sum - a) : a - (sum - b);
}

// The errors are in long double, where they cannot underflow.
template <class Real>
Real multiply_add(Round mode, Real a, Real b, Real c) {
  const Real nearest = fma(a, b, c);
  if (mode == Round::rn) return nearest;
  const long double product = static_cast<long double>(a) * b;
  const long double error =
      (product + c - nearest) + error_of_sum<long double>(product, c) + fmal(a, b, -product);
  // Terms that cancel give -0 when rounding down.
  if (mode == Round::rd && nearest == 0 && error == 0) return -unfused(fma(-a, b, -c));
  return directed(mode, nearest, error);
}

template <class Real>
Real add(Round mode, Real a, Real b) {
  return mode == Round::rn ? unfused(a) + unfused(b) : multiply_add<Real>(mode, a, 1, b);
}

template <class Real>
Real multiply(Round mode, Real a, Real b) {
  const Real nearest = unfused(a * b);
  return mode == Round::rn ? nearest : directed(mode, nearest, fmal(a, b, -nearest));
}

template <class Real>
Real divide(Round mode, Real a, Real b) {
  const Real nearest = a / b;
  return mode == Round::rn ? nearest : directed(mode, nearest, fmal(-nearest, b, a) / b);
}

template <class Real>
Real square_root(Round mode, Real x) {
  const Real nearest = sqrt(x);
  return mode == Round::rn ? nearest : directed(mode, nearest, fmal(-nearest, nearest, x));
}

template <class Real>
Real to_real(Round mode, long double exact) {
  const Real nearest = exact;
  return directed(mode, nearest, exact - nearest);
}

// A GPU clamps. NaN becomes 0, or the top bit alone if either type has 64 bits.
template <class Integer>
Integer to_integer(Round mode, double x, bool is_from_double = false) {
  constexpr uint64_t top_bit = uint64_t{1} << (8 * sizeof(Integer) - 1);
  constexpr Integer least = std::is_signed_v<Integer> ? Integer(top_bit) : 0, most = ~least;
  if (x != x) return is_from_double || sizeof(Integer) == 8 ? Integer(top_bit) : 0;
  const double whole = mode == Round::rn   ? nearbyint(x)
                       : mode == Round::rz ? trunc(x)
                       : mode == Round::ru ? ceil(x)
                                           : floor(x);
  return whole <= double(least) ? least : whole >= double(most) ? most : Integer(whole);
}

}  // namespace opbook::sim::math

#define OPBOOK_ROUNDED(function, mode, ...) \
  opbook::sim::math::function(opbook::sim::math::Round::mode, __VA_ARGS__)

#define OPBOOK_ROUNDED_ARITHMETIC(f, T, mode)                                           \
  inline T __##f##add_##mode(T a, T b) { return OPBOOK_ROUNDED(add, mode, a, b); }      \
  inline T __##f##sub_##mode(T a, T b) { return OPBOOK_ROUNDED(add, mode, a, -b); }     \
  inline T __##f##mul_##mode(T a, T b) { return OPBOOK_ROUNDED(multiply, mode, a, b); } \
  inline T __##f##div_##mode(T a, T b) { return OPBOOK_ROUNDED(divide, mode, a, b); }   \
  inline T __##f##rcp_##mode(T x) { return __##f##div_##mode(1, x); }                   \
  inline T __##f##sqrt_##mode(T x) { return OPBOOK_ROUNDED(square_root, mode, x); }

#define OPBOOK_ROUNDED_CONVERSIONS(name, T, mode)                                              \
  inline T __float2##name##_##mode(float x) { return OPBOOK_ROUNDED(to_integer<T>, mode, x); } \
  inline T __double2##name##_##mode(double x) {                                                \
    return OPBOOK_ROUNDED(to_integer<T>, mode, x, true);                                       \
  }                                                                                            \
  inline float __##name##2float_##mode(T x) { return OPBOOK_ROUNDED(to_real<float>, mode, x); }

#define OPBOOK_ROUNDING(mode)                                                                      \
  OPBOOK_ROUNDED_ARITHMETIC(f, float, mode)                                                        \
  OPBOOK_ROUNDED_ARITHMETIC(d, double, mode)                                                       \
  OPBOOK_ROUNDED_CONVERSIONS(int, int, mode)                                                       \
  OPBOOK_ROUNDED_CONVERSIONS(uint, unsigned, mode)                                                 \
  OPBOOK_ROUNDED_CONVERSIONS(ll, long long, mode)                                                  \
  OPBOOK_ROUNDED_CONVERSIONS(ull, unsigned long long, mode)                                        \
  inline float __fmaf_##mode(float a, float b, float c) {                                          \
    return OPBOOK_ROUNDED(multiply_add, mode, a, b, c);                                            \
  }                                                                                                \
  inline double __fma_##mode(double a, double b, double c) {                                       \
    return OPBOOK_ROUNDED(multiply_add, mode, a, b, c);                                            \
  }                                                                                                \
  inline float __fmaf_ieee_##mode(float a, float b, float c) { return __fmaf_##mode(a, b, c); }    \
  inline float __double2float_##mode(double x) { return OPBOOK_ROUNDED(to_real<float>, mode, x); } \
  inline double __ll2double_##mode(long long x) {                                                  \
    return OPBOOK_ROUNDED(to_real<double>, mode, x);                                               \
  }                                                                                                \
  inline double __ull2double_##mode(unsigned long long x) {                                        \
    return OPBOOK_ROUNDED(to_real<double>, mode, x);                                               \
  }

OPBOOK_ROUNDING(rn)
OPBOOK_ROUNDING(rz)
OPBOOK_ROUNDING(ru)
OPBOOK_ROUNDING(rd)
inline float __frsqrt_rn(float x) { return 1 / sqrt(double{x}); }
inline double __int2double_rn(int x) { return x; }
inline double __uint2double_rn(unsigned x) { return x; }
