// SIMD through the vector types of gcc and clang. Arithmetic, comparisons and `?:` work on them as
// on numbers, lane by lane, and the compiler picks the instructions for x86-64 or Arm.
#pragma once

#include <cstring>
#include <type_traits>
#include <utility>

#include "tensor.h"

// For a lambda that must be inlined.
#define OPBOOK_FLAT __attribute__((always_inline))

namespace opbook {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

constexpr int kCacheLine = 64;

// Asks for a line to be brought to the second-level cache, or to the first if it `is_near`. Any
// address will do.
template <bool is_near = false>
OPBOOK_INLINE void prefetch(const void* address) {
  __builtin_prefetch(address, 0, is_near ? 3 : 2);
}

template <class T, int Lanes>
struct VectorOf {
  typedef T type __attribute__((vector_size(Lanes * sizeof(T))));
};
template <class T, int Lanes>
using Vector = typename VectorOf<T, Lanes>::type;

template <class V>
using Element = std::remove_cvref_t<decltype(std::declval<V>()[0])>;
template <class V>
constexpr int kLanes = sizeof(V) / sizeof(Element<V>);

template <class To, class V>
OPBOOK_INLINE Vector<To, kLanes<V>> convert(V values) {
  using From = Element<V>;
  using Result = Vector<To, kLanes<V>>;
  constexpr bool makes_words = std::is_integral_v<To> && sizeof(To) == 4;
  constexpr bool widens_bytes = std::is_same_v<From, uint8_t> && makes_words;
#if defined(__AVX2__) && !defined(__clang__)
  // gcc widens a vector in halves, with five instructions where one will do.
  if constexpr (Result wide; sizeof values >= 8 && sizeof wide <= kVectorBytes) {
    if constexpr (std::is_same_v<From, float> && std::is_same_v<To, double>) {
      asm("vcvtps2pd %1, %0" : "=v"(wide) : "v"(values));
      return wide;
    } else if constexpr (std::is_same_v<From, uint16_t> && makes_words) {
      asm("vpmovzxwd %1, %0" : "=v"(wide) : "v"(values));
      return wide;
    } else if constexpr (widens_bytes) {
      asm("vpmovzxbd %1, %0" : "=v"(wide) : "v"(values));
      return wide;
    }
  }
#endif
  // Between bytes and words gcc would go lane by lane, except to narrow with AVX-512.
  constexpr bool narrows_words = std::is_same_v<From, int32_t> && std::is_same_v<To, uint8_t>;
  if constexpr (widens_bytes || (narrows_words && kVectorBytes < 64)) {
    return convert<To>(convert<uint16_t>(values));
  } else {
    return __builtin_convertvector(values, Result);
  }
}

// Calls body(0), body(1), ... with compile-time indices, so that small arrays stay in registers.
template <int Count, class Body>
OPBOOK_INLINE void unrolled(const Body& body) {
  [&]<int... index>(std::integer_sequence<int, index...>) OPBOOK_FLAT {
    (body(std::integral_constant<int, index>{}), ...);
  }(std::make_integer_sequence<int, Count>{});
}

// Lane i of the result is lane `index[i]` of a and b laid end to end.
template <int... index, class V>
OPBOOK_INLINE V shuffle(V a, V b) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, index...);
#else
  return __builtin_shuffle(a, b, decltype(a < b){index...});
#endif
}

// Lane i of the result is lane `source(i)` of a and b laid end to end.
template <auto source, class V>
OPBOOK_INLINE V rearrange(V a, V b = V{}) {
  return [&]<int... lane>(std::integer_sequence<int, lane...>) OPBOOK_FLAT {
    return shuffle<source(lane, kLanes<V>)...>(a, b);
  }(std::make_integer_sequence<int, kLanes<V>>{});
}

template <class V>
OPBOOK_INLINE V splat(Element<V> value) {
  return value - V{};  // adding to zero would lose the sign of -0
}

template <class V>
OPBOOK_INLINE V lane_numbers() {
  V numbers = {};
  unrolled<kLanes<V>>([&](int lane) OPBOOK_FLAT { numbers[lane] = lane; });
  return numbers;
}

// b if either is NaN. gcc would compare and then blend, which takes three times as long.
template <class V>
OPBOOK_INLINE V maximum(V a, V b) {
#if defined(__AVX__) && !defined(__clang__)
  V larger;
  if constexpr (sizeof(Element<V>) == 4) asm("vmaxps %2, %1, %0" : "=v"(larger) : "v"(a), "v"(b));
  if constexpr (sizeof(Element<V>) == 8) asm("vmaxpd %2, %1, %0" : "=v"(larger) : "v"(a), "v"(b));
  return larger;
#else
  return a > b ? a : b;
#endif
}

// Interleaves the lower or the upper halves of a's and b's blocks.
template <int block, int half>
constexpr int zipped(int lane, int lanes) {
  return lane % 2 * lanes + lane / block * block + (half * block + lane % block) / 2;
}

// Takes the even or the odd blocks of a and b.
template <int block, int half>
constexpr int unzipped(int lane, int) {
  return (lane / block * 2 + half) * block + lane % block;
}

// Transposes a square of vectors: zips do so within blocks of 16 bytes, and unzips move the blocks.
// Each is one instruction on every CPU.
template <class V, int round = 1>
OPBOOK_INLINE void transpose(V* rows) {
  constexpr int block = 16 / sizeof(Element<V>);
  constexpr bool zips = round < block;
  constexpr int distance = zips ? block / 2 / round : round;
  unrolled<kLanes<V>>([&](int row) OPBOOK_FLAT {
    if (row & distance) return;
    const V a = rows[row], b = rows[row + distance];
    rows[row] = rearrange<zips ? zipped<block, 0> : unzipped<block, 0>>(a, b);
    rows[row + distance] = rearrange<zips ? zipped<block, 1> : unzipped<block, 1>>(a, b);
  });
  if constexpr (2 * round < kLanes<V>) transpose<V, 2 * round>(rows);
}

// A format says how a dtype is stored (`Bits`), and converts it to and from numbers to compute on.
template <class T>
struct PlainFormat {
  using Bits = T;
  template <class V>
  static OPBOOK_INLINE V decode(V bits) {
    return bits;
  }
  template <class V>
  static OPBOOK_INLINE auto encode(V values) {
    return convert<T>(values);
  }
};

// By way of int32, since compilers go between bytes and floats lane by lane.
struct ByteFormat {
  using Bits = uint8_t;
  template <class V>
  static OPBOOK_INLINE auto decode(V bits) {
    return convert<int32_t>(bits);
  }
  template <class V>
  static OPBOOK_INLINE auto encode(V values) {
    return convert<uint8_t>(convert<int32_t>(values));
  }
};

// bfloat16 is the upper half of a float32.
struct BFloat16Format {
  using Bits = uint16_t;
  template <class V>
  static OPBOOK_INLINE auto decode(V bits) {
    return (Vector<float, kLanes<V>>)(convert<uint32_t>(bits) << 16);
  }
  template <class V>
  static OPBOOK_INLINE auto encode(V values) {
    const auto floats = convert<float>(values);
    const auto bits = (Vector<uint32_t, kLanes<V>>)floats;
    const auto rounded = (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;  // to nearest, ties to even
    return convert<uint16_t>(floats == floats ? rounded : 0x7fc0);
  }
};

// float16 has 5 bits of exponent and 10 of fraction, against 8 and 23. Not every compiler has it,
// so where the CPU has no instruction for a vector, it is converted by hand.
struct Float16Format {
  using Bits = uint16_t;
  static constexpr uint32_t kRebias = (127 - 15) << 23;

  template <class V>
  static OPBOOK_INLINE auto decode(V bits) {
    using Floats = Vector<float, kLanes<V>>;
    using Words = Vector<uint32_t, kLanes<V>>;
#ifdef __F16C__
    if constexpr (Floats floats; kLanes<V> >= 8) {
      asm("vcvtph2ps %1, %0" : "=v"(floats) : "v"(bits));
      return floats;
    }
#endif
    const Words words = convert<uint32_t>(bits), magnitude = words & 0x7fff;
    const Words normal = (magnitude << 13) + kRebias;
    const Words subnormal = (Words)(convert<float>(convert<int32_t>(magnitude)) * 0x1p-24f);
    const Words not_finite = normal + kRebias;
    const Words result = magnitude < 0x0400 ? subnormal : magnitude < 0x7c00 ? normal : not_finite;
    return (Floats)(result | (words & 0x8000) << 16);
  }

  template <class V>
  static OPBOOK_INLINE auto encode(V values) {
    using Floats = Vector<float, kLanes<V>>;
    using Words = Vector<uint32_t, kLanes<V>>;
#ifdef __F16C__
    if constexpr (Vector<uint16_t, kLanes<V>> bits; kLanes<V> >= 8) {
      asm("vcvtps2ph $0, %1, %0" : "=v"(bits) : "v"(convert<float>(values)));  // 0: to nearest
      return bits;
    }
#endif
    const Words words = (Words)convert<float>(values), magnitude = words & 0x7fffffff;
    const Floats size = (Floats)magnitude;
    const Words normal = (magnitude - kRebias + 0xfff + ((magnitude >> 13) & 1)) >> 13;
    // Floats just above 0.5 lie 2^-24 apart, as subnormals do, so this addition does the rounding.
    const Words subnormal = (Words)(size + 0.5f) & 0x7ff;
    const Words not_finite = size == size ? Words{} + 0x7c00 : 0x7e00;
    const Words result = size < 0x1p-14f ? subnormal : size < 0x1p16f ? normal : not_finite;
    return convert<uint16_t>(result | ((words >> 16) & 0x8000));
  }
};

template <class T>
using FormatOf = std::conditional_t<
    std::is_same_v<T, Half>, Float16Format,
    std::conditional_t<std::is_same_v<T, BFloat16>, BFloat16Format, PlainFormat<T>>>;

template <class Body>
void with_format(Dtype dtype, const Body& body) {
  switch (dtype) {
    case Dtype::float32:
      return body(PlainFormat<float>{});
    case Dtype::float64:
      return body(PlainFormat<double>{});
    case Dtype::float16:
      return body(Float16Format{});
    case Dtype::bfloat16:
      return body(BFloat16Format{});
    case Dtype::uint8:
      return body(ByteFormat{});
  }
}

// One vector from or to consecutive elements, at any alignment. memcpy would do, but for some CPUs
// gcc copies it in halves through the stack, which stalls the load that follows.
template <class Bits, int Lanes>
struct __attribute__((packed, may_alias)) Unaligned {
  Vector<Bits, Lanes> bits;
};

template <class Format, class V>
OPBOOK_INLINE V load(const typename Format::Bits* from) {
  const auto bits =
      reinterpret_cast<const Unaligned<typename Format::Bits, kLanes<V>>*>(from)->bits;
  return convert<Element<V>>(Format::decode(bits));
}

template <class Format, class V>
OPBOOK_INLINE void store(typename Format::Bits* to, V values) {
  reinterpret_cast<Unaligned<typename Format::Bits, kLanes<V>>*>(to)->bits = Format::encode(values);
}

// One element.
template <class Format>
OPBOOK_INLINE RealOf<Format> get(const typename Format::Bits* from) {
  return load<Format, Vector<RealOf<Format>, 1>>(from)[0];
}

template <class Format>
OPBOOK_INLINE RealOf<Format> get(const Tensor& tensor, const Position& at) {
  return get<Format>(tensor.elements<Format>() + tensor.offset(at));
}

template <class Format, class Real>
OPBOOK_INLINE void put(typename Format::Bits* to, Real value) {
  store<Format>(to, Vector<Real, 1>{value});
}

template <class Format>
OPBOOK_INLINE void put(const Tensor& tensor, const Position& at, RealOf<Format> value) {
  put<Format>(tensor.elements<Format>() + tensor.offset(at), value);
}

}  // namespace opbook
