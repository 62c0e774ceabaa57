// The functions that nvcc has and <math.h> lacks. Each works in double, also for a float.
#pragma once

#include <math.h>

// Renamed, because some C libraries declare these names and others do not.
#define rsqrtf opbook_rsqrtf
#define exp10 opbook_exp10
#define exp10f opbook_exp10f
#define sincos opbook_sincos
#define sincosf opbook_sincosf
#define sinpi opbook_sinpi
#define sinpif opbook_sinpif
#define cospi opbook_cospi
#define cospif opbook_cospif

// torch has this name too, so it cannot be renamed. A template gives way to a C library's function.
template <class = void>
double rsqrt(double x) {
  return 1 / sqrt(x);
}
inline double rcbrt(double x) { return 1 / cbrt(x); }
inline double exp10(double x) { return pow(10.0, x); }

// The angle is reduced before it is multiplied by pi, so that the zeros are exact.
inline double sinpi(double x) {
  double angle = remainder(x, 2.0);
  if (fabs(angle) > 0.5) angle = copysign(1.0, angle) - angle;
  return angle == 0 ? copysign(0.0, x) : sin(M_PI * angle);
}
inline double cospi(double x) {
  const double angle = fabs(remainder(x, 2.0));
  return angle < 0.25 ? cos(M_PI * angle) : sin(M_PI * (0.5 - angle));
}

inline double erfcx(double x) {
  if (x < -27) return INFINITY;
  if (x < 25) {
    // exp would magnify the square's rounding error, so that is put back.
    const double square = x * x;
    return exp(square) * erfc(x) * (1 + fma(x, x, -square));
  }
  // erfc underflows out here, where its continued fraction needs few terms.
  double fraction = x;
  for (int term = 8; term > 0; --term) fraction = x + term / (2 * fraction);
  return M_2_SQRTPI / 2 / fraction;
}

namespace opbook::sim::math {

// Newton's method on erf, for |y| <= 1/2.
inline double erfinv_near_zero(double y) {
  double x = y / M_2_SQRTPI;
  for (int step = 0; step < 4; ++step) x -= (erf(x) - y) * exp(x * x) / M_2_SQRTPI;
  return x;
}

// Newton's method on log(erfc), for y <= 1/2.
inline double erfcinv_in_tail(double y) {
  if (y == 0) return INFINITY;
  const double goal = log(y);
  double x = sqrt(-goal);
  for (int step = 0; step < 6; ++step) {
    const double scaled = erfcx(x);
    x += (log(scaled) - x * x - goal) * scaled / M_2_SQRTPI;
  }
  return x;
}

// The power series, for order 0 or 1. Its terms have one sign, so nothing cancels.
inline double bessel_i(int order, double x) {
  double term = order ? x / 2 : 1, sum = term;
  for (int k = 1; fabs(term) > fabs(sum) * 0x1p-54; ++k) {
    term *= x / (2 * k) * x / (2 * (k + order));
    sum += term;
  }
  return sum;
}

template <class Real>
double length(int count, const Real* coordinates) {
  double total = 0;
  for (int i = 0; i < count; ++i) total = hypot(total, double{coordinates[i]});
  return total;
}

}  // namespace opbook::sim::math

inline double erfinv(double y) {
  if (fabs(y) <= 0.5) return opbook::sim::math::erfinv_near_zero(y);
  return copysign(opbook::sim::math::erfcinv_in_tail(1 - fabs(y)), y);
}
inline double erfcinv(double y) {
  return y < 0.5 ? opbook::sim::math::erfcinv_in_tail(y) : erfinv(1 - y);
}
inline double normcdf(double x) { return erfcl(-x / sqrtl(2)) / 2; }
inline double normcdfinv(double p) { return 0 - M_SQRT2 * erfcinv(2 * p); }  // +0 at one half
inline double cyl_bessel_i0(double x) { return opbook::sim::math::bessel_i(0, x); }
inline double cyl_bessel_i1(double x) { return opbook::sim::math::bessel_i(1, x); }

#define OPBOOK_FOR_FLOAT(name)                           \
  inline float name(float x) { return name(double{x}); } \
  inline float name##f(float x) { return name(double{x}); }

OPBOOK_FOR_FLOAT(rsqrt)
OPBOOK_FOR_FLOAT(rcbrt)
OPBOOK_FOR_FLOAT(exp10)
OPBOOK_FOR_FLOAT(sinpi)
OPBOOK_FOR_FLOAT(cospi)
OPBOOK_FOR_FLOAT(erfcx)
OPBOOK_FOR_FLOAT(erfinv)
OPBOOK_FOR_FLOAT(erfcinv)
OPBOOK_FOR_FLOAT(normcdf)
OPBOOK_FOR_FLOAT(normcdfinv)
OPBOOK_FOR_FLOAT(cyl_bessel_i0)
OPBOOK_FOR_FLOAT(cyl_bessel_i1)

#define OPBOOK_SINE_AND_COSINE(name, T, sine_of, cosine_of) \
  inline void name(T x, T* sine, T* cosine) { *sine = sine_of(x), *cosine = cosine_of(x); }

OPBOOK_SINE_AND_COSINE(sincos, double, sin, cos)
OPBOOK_SINE_AND_COSINE(sincos, float, sinf, cosf)
OPBOOK_SINE_AND_COSINE(sincosf, float, sinf, cosf)
OPBOOK_SINE_AND_COSINE(sincospi, double, sinpi, cospi)
OPBOOK_SINE_AND_COSINE(sincospi, float, sinpif, cospif)
OPBOOK_SINE_AND_COSINE(sincospif, float, sinpif, cospif)

// nvcc does not overload these for float, so a program may.
inline double rhypot(double a, double b) { return 1 / hypot(a, b); }
inline double norm3d(double a, double b, double c) { return hypot(hypot(a, b), c); }
inline double rnorm3d(double a, double b, double c) { return 1 / norm3d(a, b, c); }
inline double norm4d(double a, double b, double c, double d) { return hypot(norm3d(a, b, c), d); }
inline double rnorm4d(double a, double b, double c, double d) { return 1 / norm4d(a, b, c, d); }
inline double norm(int count, const double* p) { return opbook::sim::math::length(count, p); }
inline double rnorm(int count, const double* p) { return 1 / norm(count, p); }
inline float rhypotf(float a, float b) { return rhypot(a, b); }
inline float norm3df(float a, float b, float c) { return norm3d(a, b, c); }
inline float rnorm3df(float a, float b, float c) { return rnorm3d(a, b, c); }
inline float norm4df(float a, float b, float c, float d) { return norm4d(a, b, c, d); }
inline float rnorm4df(float a, float b, float c, float d) { return rnorm4d(a, b, c, d); }
inline float normf(int count, const float* p) { return opbook::sim::math::length(count, p); }
inline float rnormf(int count, const float* p) { return 1 / opbook::sim::math::length(count, p); }
