// As much of Thrust as c10::complex needs under nvcc.
#pragma once

#include <cfloat>  // Thrust's brings it, so extensions use FLT_MAX without asking
#include <complex>

namespace thrust {

template <class T>
struct complex : std::complex<T> {
  constexpr complex(T real = 0, T imag = 0) : std::complex<T>(real, imag) {}
};

using std::abs, std::polar, std::proj, std::exp, std::log, std::log10, std::sqrt, std::pow;
using std::acos, std::asin, std::atan, std::cos, std::sin, std::tan;
using std::acosh, std::asinh, std::atanh, std::cosh, std::sinh, std::tanh;

}  // namespace thrust
