// What CUDA adds to <math.h>. The fast intrinsics, such as __expf, are as exact as the host's.
#pragma once

#include <math.h>

#include "language.h"

#define OPBOOK_MIN_MAX(T)                          \
  inline T min(T a, T b) { return b < a ? b : a; } \
  inline T max(T a, T b) { return b > a ? b : a; }

OPBOOK_MIN_MAX(int)
OPBOOK_MIN_MAX(unsigned)
OPBOOK_MIN_MAX(long)
OPBOOK_MIN_MAX(unsigned long)
OPBOOK_MIN_MAX(long long)
OPBOOK_MIN_MAX(unsigned long long)
inline float min(float a, float b) { return fminf(a, b); }
inline float max(float a, float b) { return fmaxf(a, b); }
inline double min(double a, double b) { return fmin(a, b); }
inline double max(double a, double b) { return fmax(a, b); }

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

// Renamed, because some C libraries declare these names and others do not.
#define rsqrt opbook_rsqrt
#define rsqrtf opbook_rsqrtf
#define exp10 opbook_exp10
#define exp10f opbook_exp10f
#define sincos opbook_sincos
#define sincosf opbook_sincosf
#define __expf expf
#define __exp10f exp10f
#define __logf logf
#define __log2f log2f
#define __log10f log10f
#define __powf powf
#define __sinf sinf
#define __cosf cosf
#define __tanf tanf
#define __sincosf sincosf

inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float rsqrt(float x) { return rsqrt(double{x}); }
inline float rsqrtf(float x) { return rsqrt(x); }
inline double exp10(double x) { return pow(10.0, x); }
inline float exp10(float x) { return exp10(double{x}); }
inline float exp10f(float x) { return exp10(x); }
inline void sincos(double x, double* sine, double* cosine) { *sine = sin(x), *cosine = cos(x); }
inline void sincos(float x, float* sine, float* cosine) { *sine = sinf(x), *cosine = cosf(x); }
inline void sincosf(float x, float* sine, float* cosine) { sincos(x, sine, cosine); }
inline double normcdf(double x) { return erfc(-x * M_SQRT1_2) / 2; }
inline float normcdff(float x) { return normcdf(x); }
inline float fdividef(float a, float b) { return a / b; }
inline float __fdividef(float a, float b) { return a / b; }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }

#define OPBOOK_ROUNDED(letter, T)                         \
  inline T __##letter##add_rn(T a, T b) { return a + b; } \
  inline T __##letter##sub_rn(T a, T b) { return a - b; } \
  inline T __##letter##mul_rn(T a, T b) { return a * b; } \
  inline T __##letter##div_rn(T a, T b) { return a / b; } \
  inline T __##letter##rcp_rn(T x) { return 1 / x; }      \
  inline T __##letter##sqrt_rn(T x) { return sqrt(x); }

OPBOOK_ROUNDED(f, float)
OPBOOK_ROUNDED(d, double)
inline float __frsqrt_rn(float x) { return rsqrtf(x); }
inline float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
inline double __fma_rn(double a, double b, double c) { return fma(a, b, c); }

// A GPU's conversions clamp, and turn NaN into 0.
namespace opbook::sim {
inline int to_int(double x) { return x != x ? 0 : int(fmin(fmax(x, INT32_MIN), INT32_MAX)); }
inline unsigned to_unsigned(double x) { return unsigned(fmin(fmax(x, 0), UINT32_MAX)); }
}  // namespace opbook::sim

#define OPBOOK_TO_INTEGER(mode, rounded)                                               \
  inline int __float2int_##mode(float x) { return opbook::sim::to_int(rounded(x)); }   \
  inline int __double2int_##mode(double x) { return opbook::sim::to_int(rounded(x)); } \
  inline unsigned __float2uint_##mode(float x) { return opbook::sim::to_unsigned(rounded(x)); }

OPBOOK_TO_INTEGER(rn, nearbyint)
OPBOOK_TO_INTEGER(rz, trunc)
OPBOOK_TO_INTEGER(rd, floor)
OPBOOK_TO_INTEGER(ru, ceil)
inline float __int2float_rn(int x) { return x; }
inline float __uint2float_rn(unsigned x) { return x; }
inline float __double2float_rn(double x) { return x; }

inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __mulhi(int a, int b) { return int64_t{a} * b >> 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t{a} * b >> 32; }
inline unsigned __brev(unsigned x) {
  unsigned reversed = 0;
  for (int bit = 0; bit < 32; ++bit) reversed = reversed << 1 | (x >> bit & 1);
  return reversed;
}

template <class T>
T __ldg(const T* address) {
  return *address;
}
