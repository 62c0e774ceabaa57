// How the lanes of a warp share a matrix, and the engine's part in mma, ldmatrix and wmma.
#pragma once

#include "calls.h"

namespace opbook::sim {

enum class Element : uint8_t { s8, u8, f16, bf16, tf32, f32, s32, f64 };

constexpr int bytes_of(Element type) {
  return type <= Element::u8 ? 1 : type <= Element::bf16 ? 2 : type == Element::f64 ? 8 : 4;
}

// A matrix is cut into tiles of 8 rows, which are counted downwards first. Four lanes share each
// row of a tile, and each holds a `run` of neighbours: one register of a factor, or two sums. The
// second factor is held transposed.
constexpr int kSumRun = 2;
constexpr int run_of(int element_bytes) { return element_bytes < 4 ? 4 / element_bytes : 1; }

struct Cell {
  int row, column;
};

constexpr Cell cell_of(int index, int lane, int rows, int run) {
  const int tile = index / run, tiles_down = rows / 8;
  return {tile % tiles_down * 8 + lane / 4, (tile / tiles_down * 4 + lane % 4) * run + index % run};
}

// One lane's part in d = a b + c.
struct Product {
  int m, n, k;
  Element d_type, a_type, b_type, c_type;
  bool saturates;
  void* d;
  const void *a, *b, *c;
};

// One lane's part in a move of 8 x 8 tiles of 16-bit elements, between rows and registers.
struct TileMove {
  int tiles;
  bool is_transposed;
  void *row, *registers;
};

#pragma GCC visibility push(default)
extern "C" {
// All 32 lanes must come. `part` is a Product, a TileMove, or null if they only meet.
void opbook_as_a_warp(Collective what, const void* part);
// They meet, and must agree on a matrix in memory that obeys wmma's rules.
void opbook_meet_at_matrix(const void* first, size_t stride_bytes);
}
#pragma GCC visibility pop

}  // namespace opbook::sim
