// The functions whose names hold `half` or `bfloat16`. The user's macros may come before this file,
// so it uses only reserved names.
#pragma once

#include "narrow.h"

#define OPBOOK_IN_EVERY_MODE(name, To, From)                     \
  inline To name##_rn(From __x) { return __opbook_rn<To>(__x); } \
  inline To name##_rz(From __x) { return __opbook_rz<To>(__x); } \
  inline To name##_ru(From __x) { return __opbook_ru<To>(__x); } \
  inline To name##_rd(From __x) { return __opbook_rd<To>(__x); }

#define OPBOOK_BOTH_WAYS(to_integer, from_integer, Integer, One) \
  OPBOOK_IN_EVERY_MODE(to_integer, Integer, One)                 \
  OPBOOK_IN_EVERY_MODE(from_integer, One, Integer)

#define OPBOOK_CONVERSIONS(name, One, Two)                                                         \
  OPBOOK_IN_EVERY_MODE(__float2##name, One, float)                                                 \
  OPBOOK_BOTH_WAYS(__##name##2short, __short2##name, short, One)                                   \
  OPBOOK_BOTH_WAYS(__##name##2ushort, __ushort2##name, unsigned short, One)                        \
  OPBOOK_BOTH_WAYS(__##name##2int, __int2##name, int, One)                                         \
  OPBOOK_BOTH_WAYS(__##name##2uint, __uint2##name, unsigned, One)                                  \
  OPBOOK_BOTH_WAYS(__##name##2ll, __ll2##name, long long, One)                                     \
  OPBOOK_BOTH_WAYS(__##name##2ull, __ull2##name, unsigned long long, One)                          \
  inline signed char __##name##2char_rz(One __x) { return __opbook_rz<signed char>(__x); }         \
  inline unsigned char __##name##2uchar_rz(One __x) { return __opbook_rz<unsigned char>(__x); }    \
  inline One __float2##name(float __x) { return __x; }                                             \
  inline One __double2##name(double __x) { return __x; }                                           \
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
  inline One __high2##name(Two __v) { return __opbook_high(__v); }                                 \
  inline Two __low2##name##2(Two __v) { return {__opbook_low(__v), __opbook_low(__v)}; }           \
  inline Two __high2##name##2(Two __v) { return {__opbook_high(__v), __opbook_high(__v)}; }        \
  inline Two __lows2##name##2(Two __u, Two __v) { return {__opbook_low(__u), __opbook_low(__v)}; } \
  inline Two __highs2##name##2(Two __u, Two __v) {                                                 \
    return {__opbook_high(__u), __opbook_high(__v)};                                               \
  }
