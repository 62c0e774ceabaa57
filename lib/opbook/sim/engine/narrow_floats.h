// Conversions for half and bfloat16, in software because not every compiler has these types.
#pragma once

#include <opbook/sim/calls.h>

namespace opbook::sim {

inline double power_of_two(int exponent) {
  return __builtin_bit_cast(double, static_cast<uint64_t>(exponent + 1023) << 52);
}

// Rounds to the nearest, and a tie to even.
uint16_t opbook_narrow(double value, int fraction_bits) {
  const int bias = (1 << (14 - fraction_bits)) - 1;
  const int infinity = (2 * bias + 1) << fraction_bits,
            sign = __builtin_signbit(value) ? 0x8000 : 0;
  if (value != value) return 0x7fff;
  const int own_exponent = (__builtin_bit_cast(uint64_t, value) >> 52 & 0x7ff) - 1023;
  if (own_exponent > bias) return sign | infinity;
  const int exponent = own_exponent < 1 - bias ? 1 - bias : own_exponent;
  // The leading 1 adds to the exponent's field, and so does a fraction that rounds up to 2.
  const int units = __builtin_rint(__builtin_fabs(value) * power_of_two(fraction_bits - exponent));
  return sign | (((exponent + bias - 1) << fraction_bits) + units);
}

float opbook_widen(uint16_t bits, int fraction_bits) {
  const int bias = (1 << (14 - fraction_bits)) - 1, one = 1 << fraction_bits;
  const int field = (bits & 0x7fff) >> fraction_bits, fraction = bits & (one - 1);
  float size = (field ? one + fraction : fraction) *
               power_of_two((field ? field : 1) - bias - fraction_bits);
  if (field == 2 * bias + 1) size = fraction ? __builtin_nanf("") : __builtin_inff();
  return bits & 0x8000 ? -size : size;
}

}  // namespace opbook::sim
