// What tensor cores do with the registers of a whole warp.
#pragma once

#include <opbook/sim/matrices.h>

#include <cstring>

#include "narrow_floats.h"
#include "state.h"

namespace opbook::sim {

inline double read_element(Element type, const void* values, int index) {
  auto as = [=](auto zero) { return static_cast<const decltype(zero)*>(values)[index]; };
  switch (type) {
    case Element::f16:
      return opbook_widen(as(uint16_t{}), 10);
    case Element::bf16:
      return opbook_widen(as(uint16_t{}), 7);
    case Element::tf32:
      return __builtin_bit_cast(float, as(uint32_t{}) & 0xffffe000);
    case Element::f32:
      return as(float{});
    case Element::f64:
      return as(double{});
    case Element::s8:
      return as(int8_t{});
    case Element::u8:
      return as(uint8_t{});
    default:
      return as(int32_t{});
  }
}

inline void write_element(Element type, void* values, int index, double value) {
  auto put = [=](auto rounded) { static_cast<decltype(rounded)*>(values)[index] = rounded; };
  switch (type) {
    case Element::f16:
      return put(opbook_narrow(value, 10));
    case Element::bf16:
      return put(opbook_narrow(value, 7));
    case Element::f64:
      return put(value);
    case Element::s32:
      return put(static_cast<int32_t>(static_cast<int64_t>(value)));
    default:
      return put(static_cast<float>(value));
  }
}

// Visits each element that a lane holds of a matrix with so many rows and columns.
template <class Visit>
void for_each_held(int rows, int columns, int run, const Visit& visit) {
  for (int index = 0; index < rows * columns / kWarp; ++index) {
    const Cell first = cell_of(index, 0, rows, run);
    for (int lane = 0; lane < kWarp; ++lane) {
      visit(lane, index, first.row + lane / 4, first.column + lane % 4 * run);
    }
  }
}

// Each sum is rounded once. A GPU's may differ in its last bits, since it drops some on the way.
inline void multiply(const Thread* lanes) {
  auto of = [=](int lane) -> const Product& {
    return *static_cast<const Product*>(lanes[lane].given);
  };
  const Product& shape = of(0);
  const int run = run_of(bytes_of(shape.a_type));
  double a[32][32], b[32][32], sums[32][32];
  for_each_held(shape.m, shape.k, run, [&](int lane, int index, int row, int k) {
    a[row][k] = read_element(shape.a_type, of(lane).a, index);
  });
  for_each_held(shape.n, shape.k, run, [&](int lane, int index, int column, int k) {
    b[column][k] = read_element(shape.b_type, of(lane).b, index);
  });
  for_each_held(shape.m, shape.n, kSumRun, [&](int lane, int index, int row, int column) {
    double sum = read_element(shape.c_type, of(lane).c, index);
    for (int k = 0; k < shape.k; ++k) sum += a[row][k] * b[column][k];
    const bool clamps = shape.saturates && shape.d_type == Element::s32;
    sums[row][column] = clamps ? std::clamp<double>(sum, INT32_MIN, INT32_MAX) : sum;
  });
  for_each_held(shape.m, shape.n, kSumRun, [&](int lane, int index, int row, int column) {
    write_element(shape.d_type, of(lane).d, index, sums[row][column]);
  });
}

// Lane 8 i + r has row r of tile i. In a register, each lane has two elements of a tile.
inline void move_tiles(const Thread* lanes, bool loads) {
  auto of = [=](int lane) -> const TileMove& {
    return *static_cast<const TileMove*>(lanes[lane].given);
  };
  for_each_held(8, 8 * of(0).tiles, 2, [&](int lane, int index, int row, int column) {
    const int tile = column / 8;
    column %= 8;
    if (of(0).is_transposed) std::swap(row, column);
    uint16_t& in_row = static_cast<uint16_t*>(of(8 * tile + row).row)[column];
    uint16_t& in_register = static_cast<uint16_t*>(of(lane).registers)[index];
    loads ? in_register = in_row : in_row = in_register;
  });
}

}  // namespace opbook::sim
