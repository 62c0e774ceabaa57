// Complex numbers, with the real part in x and the imaginary part in y.
#pragma once

#include <math.h>

#include <opbook/sim/vectors.h>

using cuFloatComplex = float2;
using cuDoubleComplex = double2;
using cuComplex = cuFloatComplex;

// The quotient is scaled by the divisor's larger part, so that its square cannot overflow.
#define OPBOOK_COMPLEX(Complex, Real, f)                                                        \
  inline Complex make_##Complex(Real __x, Real __y) { return {__x, __y}; }                      \
  inline Real cuCreal##f(Complex __a) { return __a.x; }                                         \
  inline Real cuCimag##f(Complex __a) { return __a.y; }                                         \
  inline Real cuCabs##f(Complex __a) { return hypot(__a.x, __a.y); }                            \
  inline Complex cuConj##f(Complex __a) { return {__a.x, -__a.y}; }                             \
  inline Complex cuCadd##f(Complex __a, Complex __b) { return {__a.x + __b.x, __a.y + __b.y}; } \
  inline Complex cuCsub##f(Complex __a, Complex __b) { return {__a.x - __b.x, __a.y - __b.y}; } \
  inline Complex cuCmul##f(Complex __a, Complex __b) {                                          \
    return {__a.x * __b.x - __a.y * __b.y, __a.x * __b.y + __a.y * __b.x};                      \
  }                                                                                             \
  inline Complex cuCfma##f(Complex __a, Complex __b, Complex __c) {                             \
    return cuCadd##f(cuCmul##f(__a, __b), __c);                                                 \
  }                                                                                             \
  inline Complex cuCdiv##f(Complex __a, Complex __b) {                                          \
    const Real __scale = fmax(fabs(__b.x), fabs(__b.y));                                        \
    const Complex __unit = {__b.x / __scale, -__b.y / __scale};                                 \
    const Complex __top = cuCmul##f({__a.x / __scale, __a.y / __scale}, __unit);                \
    const Real __bottom = __unit.x * __unit.x + __unit.y * __unit.y;                            \
    return {__top.x / __bottom, __top.y / __bottom};                                            \
  }

OPBOOK_COMPLEX(cuFloatComplex, float, f)
OPBOOK_COMPLEX(cuDoubleComplex, double, )

inline cuComplex make_cuComplex(float __x, float __y) { return {__x, __y}; }
inline cuDoubleComplex cuComplexFloatToDouble(cuFloatComplex __a) { return {__a.x, __a.y}; }
inline cuFloatComplex cuComplexDoubleToFloat(cuDoubleComplex __a) {
  return make_cuFloatComplex(__a.x, __a.y);
}
