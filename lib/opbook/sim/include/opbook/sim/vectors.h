// float4 and its kin, with the sizes and alignments that they have on a GPU.
#pragma once

#include "calls.h"

#ifdef __clang__
// clang checks the alignment of a struct's copy only if that copy is not trivial.
namespace opbook::sim {
struct CheckedCopy {
  CheckedCopy() = default;
  constexpr CheckedCopy(const CheckedCopy&) {}
  constexpr CheckedCopy& operator=(const CheckedCopy&) { return *this; }
};
}  // namespace opbook::sim
#define OPBOOK_CHECKED_COPY [[no_unique_address]] opbook::sim::CheckedCopy checked_copy;
#else
#define OPBOOK_CHECKED_COPY
#endif

#define OPBOOK_VECTOR3(name, T) \
  struct name##3 { T x, y, z; };

#define OPBOOK_VECTOR4(name, T, alignment) \
  struct alignas(alignment) name {         \
    T x, y, z, w;                          \
    OPBOOK_CHECKED_COPY                    \
  };                                       \
  inline name make_##name(T x, T y, T z, T w) { return {x, y, z, w}; }

#define OPBOOK_VECTORS(name, T)                                      \
  struct name##1 { T x; };                                           \
  struct alignas(2 * sizeof(T)) name##2 {                            \
    T x, y;                                                          \
    OPBOOK_CHECKED_COPY                                              \
  };                                                                 \
  inline name##1 make_##name##1(T x) { return {x}; }                 \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }         \
  inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; } \
  OPBOOK_VECTOR4(name##4, T, sizeof(T) < 8 ? 4 * sizeof(T) : 16)

#define OPBOOK_ALL_VECTORS(name, T) OPBOOK_VECTOR3(name, T) OPBOOK_VECTORS(name, T)

// Since CUDA 13, four elements of 8 bytes come in two alignments.
#define OPBOOK_WIDE_VECTORS(name, T) \
  OPBOOK_ALL_VECTORS(name, T)        \
  OPBOOK_VECTOR4(name##4_16a, T, 16) \
  OPBOOK_VECTOR4(name##4_32a, T, 32)

OPBOOK_VECTORS(uint, unsigned)  // uint3 is in types.h
OPBOOK_ALL_VECTORS(char, signed char)
OPBOOK_ALL_VECTORS(uchar, unsigned char)
OPBOOK_ALL_VECTORS(short, short)
OPBOOK_ALL_VECTORS(ushort, unsigned short)
OPBOOK_ALL_VECTORS(int, int)
OPBOOK_ALL_VECTORS(float, float)
OPBOOK_WIDE_VECTORS(long, long)
OPBOOK_WIDE_VECTORS(ulong, unsigned long)
OPBOOK_WIDE_VECTORS(longlong, long long)
OPBOOK_WIDE_VECTORS(ulonglong, unsigned long long)
OPBOOK_WIDE_VECTORS(double, double)
