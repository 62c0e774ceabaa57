// What CUDA adds to <math.h>. The fast intrinsics, such as __expf, are as exact as the host's.
// Not for plain host files, which define some of these names themselves, as helper_math.h does.
#pragma once

#include <math.h>

#include "integers.h"
#include "rounding.h"
#include "special.h"

// Macros, because glibc declares these names.
#define __expf expf
#define __exp10f opbook_fast_exp10f
#define __logf logf
#define __log2f log2f
#define __log10f log10f
#define __powf opbook_fast_powf
#define __sinf opbook_fast_sinf
#define __cosf cosf
#define __tanf opbook_fast_tanf
#define __tanhf tanhf
#define __sincosf opbook_fast_sincosf

inline float __exp10f(float x) { return powf(10, x); }
// Not powf: a negative x gives NaN, whatever y is.
inline float __powf(float x, float y) { return exp2(y * log2(double{x})); }
// These flush a subnormal result to 0, and only a subnormal angle has one.
inline float __sinf(float x) { return fabsf(x) < 0x1p-126f ? x * 0 : sinf(x); }
inline float __tanf(float x) { return fabsf(x) < 0x1p-126f ? x * 0 : tanf(x); }
inline void __sincosf(float x, float* sine, float* cosine) { *sine = __sinf(x), *cosine = cosf(x); }
// A GPU multiplies by 1 / b, which it flushes to 0 if that is subnormal.
inline float __fdividef(float a, float b) {
  return fabsf(b) > 0x1p126f ? a * copysignf(0, b) : a / b;
}
inline float __saturatef(float x) { return opbook::sim::math::saturated(x); }

inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
inline int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
inline int __double2loint(double x) { return __double_as_longlong(x); }
inline double __hiloint2double(int high, int low) {
  return __longlong_as_double(opbook::sim::math::joined(low, high));
}

#define OPBOOK_MIN_MAX(lesser, greater, T)            \
  inline T lesser(T a, T b) { return b < a ? b : a; } \
  inline T greater(T a, T b) { return b > a ? b : a; }

OPBOOK_MIN_MAX(min, max, int)
OPBOOK_MIN_MAX(min, max, unsigned)
OPBOOK_MIN_MAX(min, max, long)
OPBOOK_MIN_MAX(min, max, unsigned long)
OPBOOK_MIN_MAX(min, max, long long)
OPBOOK_MIN_MAX(min, max, unsigned long long)
OPBOOK_MIN_MAX(umin, umax, unsigned)
OPBOOK_MIN_MAX(llmin, llmax, long long)
OPBOOK_MIN_MAX(ullmin, ullmax, unsigned long long)
inline float min(float a, float b) { return opbook::sim::math::smaller(a, b); }
inline float max(float a, float b) { return opbook::sim::math::larger(a, b); }
inline double min(double a, double b) { return opbook::sim::math::smaller(a, b); }
inline double max(double a, double b) { return opbook::sim::math::larger(a, b); }

// The only mixtures that nvcc takes. min(int, long) is ambiguous there, and so it is here.
#define OPBOOK_MIXED_MIN_MAX(Narrow, Wide)                                   \
  inline Wide min(Narrow a, Wide b) { return min(static_cast<Wide>(a), b); } \
  inline Wide min(Wide a, Narrow b) { return min(a, static_cast<Wide>(b)); } \
  inline Wide max(Narrow a, Wide b) { return max(static_cast<Wide>(a), b); } \
  inline Wide max(Wide a, Narrow b) { return max(a, static_cast<Wide>(b)); }

OPBOOK_MIXED_MIN_MAX(int, unsigned)
OPBOOK_MIXED_MIN_MAX(long, unsigned long)
OPBOOK_MIXED_MIN_MAX(long long, unsigned long long)
OPBOOK_MIXED_MIN_MAX(float, double)

inline float fdividef(float a, float b) { return a / b; }
inline double fdivide(double a, double b) { return a / b; }
