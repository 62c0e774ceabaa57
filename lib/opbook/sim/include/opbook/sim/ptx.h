// What inline PTX is translated to call: see compiler/ptx/. Each register is a uint64_t.
#pragma once

#include "matrices.h"
#include "narrow.h"
#include "spaces.h"

namespace opbook::sim::ptx {

using Wide = unsigned __int128;
using Half = halves::Narrow<10>;
using Half2 = halves::Pair<10>;
using Bfloat = halves::Narrow<7>;
using Bfloat2 = halves::Pair<7>;

// What a register holds until an instruction sets it. It is NaN as any float.
constexpr uint64_t kUnset = ~uint64_t{0};

template <class T>
T as(uint64_t bits) {
  if constexpr (std::is_same_v<T, bool> || std::is_pointer_v<T>) {
    return T(std::is_pointer_v<T> ? bits : uint32_t(bits));
  } else if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
    return T(bits);
  } else {
    return *reinterpret_cast<T*>(&bits);
  }
}

template <class T>
uint64_t bits_of(T value) {
  if constexpr (std::is_floating_point_v<T> || is_narrow<T>) {
    return *reinterpret_cast<LaneBits<T>*>(&value);
  } else {
    return uint64_t(value);
  }
}

template <class T>
void assign(T& operand, uint64_t bits) {
  operand = as<std::remove_cv_t<T>>(bits);
}

// As on a GPU, a whole pointer serves as an address in shared memory too.
inline void* shared(uint64_t address, bool is_wide) {
  return is_wide && address >> 32 ? (void*)address : opbook_shared_pointer(address);
}

template <int bytes>
using Word = std::conditional_t<bytes == 16, uint4,
                                std::conditional_t<bytes == 1, uint8_t, LaneBits<char[bytes]>>>;

// A vector of elements moves as one access.
template <class T, int count>
void load(T (&values)[count], const void* address) {
  *reinterpret_cast<Word<sizeof values>*>(values) =
      *static_cast<const Word<sizeof values>*>(address);
}
template <class T, int count>
void store(void* address, const T (&values)[count]) {
  *static_cast<Word<sizeof values>*>(address) =
      *reinterpret_cast<const Word<sizeof values>*>(values);
}

// An atomic load changes nothing, and so races with no read.
template <class T>
T load_atomically(const void* address) {
  return atomically((T*)address, Kind::compare_and_swap, [](T old) { return old; });
}

inline float flushed(float x) { return __builtin_fabsf(x) < 0x1p-126f ? x * 0 : x; }

// To the nearest, and a tie away from zero.
inline float to_tf32(float x) {
  return __builtin_isfinite(x) ? as<float>((bits_of(x) + 0x1000) & 0xffffe000) : x;
}

inline uint32_t look_up_bits(uint32_t a, uint32_t b, uint32_t c, uint32_t table) {
  uint32_t result = 0;
  for (int row = 0; row < 8; ++row) {
    if (table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
  }
  return result;
}

// Unlike __byte_perm, it spreads a byte's sign where the selector's top bit is set.
inline uint32_t permute(uint32_t low, uint32_t high, uint32_t selectors) {
  uint32_t result = 0;
  for (int byte = 0; byte < 4; ++byte, selectors >>= 4) {
    const int8_t chosen = (uint64_t{high} << 32 | low) >> 8 * (selectors & 7);
    result |= uint32_t{uint8_t(selectors & 8 ? chosen >> 7 : chosen)} << 8 * byte;
  }
  return result;
}

template <class T>
T extract_field(T value, uint8_t start, uint8_t length) {
  constexpr int kTop = 8 * sizeof(T) - 1;
  uint64_t result = 0;
  for (int bit = 0; length && bit <= kTop; ++bit) {
    const int from = start + (bit < length ? bit : length - 1);
    if (!std::is_signed_v<T> && (bit >= length || from > kTop)) break;
    result |= uint64_t(value >> (from < kTop ? from : kTop) & 1) << bit;
  }
  return result;
}

inline uint64_t insert_field(uint64_t field, uint64_t into, uint8_t start, uint8_t length) {
  if (start >= 64) return into;
  const uint64_t mask = (length >= 64 ? kUnset : ~(kUnset << length)) << start;
  return (into & ~mask) | (field << start & mask);
}

// The highest bit that differs from the sign, or -1.
template <class T>
int find_top_bit(T value) {
  const uint64_t bits = value < 0 ? ~value : value;
  return bits ? 63 - __builtin_clzll(bits) : -1;
}

template <class T>
T shift_right(T value, uint32_t count) {
  return count < 8 * sizeof(T) ? value >> count : value < 0 ? -1 : 0;
}

// `clamp` holds the last lane of a group, and in its second byte the bits that number the group.
inline uint32_t shuffle(Collective what, uint32_t value, uint32_t by, uint32_t clamp, uint32_t mask,
                        uint64_t& is_inside) {
  const int lane = lane_in_warp(), groups = clamp >> 8 & 31, first = lane & groups;
  const int limit = first | (clamp & 31 & ~groups), step = by & 31;
  const int source = what == Collective::shuffle_up     ? lane - step
                     : what == Collective::shuffle_down ? lane + step
                     : what == Collective::shuffle_xor  ? lane ^ step
                                                        : first | (step & ~groups);
  is_inside = what == Collective::shuffle_up ? source >= limit : source <= limit;
  return sim::shuffle(Collective::shuffle, mask, value, is_inside ? source : lane, kWarp);
}

// Only the first 8 lanes for each tile give the address of a row.
inline bool has_row(int tiles) { return int(lane_in_warp()) < 8 * tiles; }

inline void load_tiles(void* registers, const void* address, int tiles, bool is_transposed) {
  uint4 row;
  if (has_row(tiles)) row = *static_cast<const uint4*>(address);
  const TileMove move = {tiles, is_transposed, &row, registers};
  opbook_as_a_warp(Collective::load_tiles, &move);
}

inline void store_tiles(void* address, void* registers, int tiles, bool is_transposed) {
  uint4 row;
  const TileMove move = {tiles, is_transposed, &row, registers};
  opbook_as_a_warp(Collective::store_tiles, &move);
  if (has_row(tiles)) *static_cast<uint4*>(address) = row;
}

inline void meet() { opbook_as_a_warp(Collective::meet, nullptr); }

inline void multiply(const Product& product) { opbook_as_a_warp(Collective::multiply, &product); }

inline uint32_t transpose_tile(uint32_t held) {
  uint4 row;
  TileMove move = {1, false, &row, &held};
  opbook_as_a_warp(Collective::store_tiles, &move);
  move.is_transposed = true;
  opbook_as_a_warp(Collective::load_tiles, &move);
  return held;
}

}  // namespace opbook::sim::ptx
