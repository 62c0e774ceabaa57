// wmma, and PTX's mma and ldmatrix. The layouts are written as the tables of NVIDIA's PTX manual
// give them, and the products are held to plain loops. It needs an A100.
#include <cuda_bf16.h>
#include <mma.h>

#include <cstdint>

#include "checking.h"

using namespace nvcuda;

__host__ __device__ int a_at(int row, int k) { return (row * 7 + k * 3 + row * k) % 11 - 5; }
__host__ __device__ int b_at(int k, int column) { return (k * 5 + column * 2 + k * k * column) % 7 - 3; }
__host__ __device__ int c_at(int row, int column) { return row - 2 * column; }
__host__ __device__ int d_at(int row, int column, int depth) {
  int sum = c_at(row, column);
  for (int k = 0; k < depth; ++k) sum += a_at(row, k) * b_at(k, column);
  return sum;
}

constexpr int kStride = 48;

template <int m, int n, int k, class Factor, class Stored, class Sum, class Left, class Right>
__global__ void by_wmma(wmma::layout_t layout) {
  __shared__ alignas(32) Stored a[32 * kStride], b[32 * kStride];
  __shared__ alignas(32) Sum c[32 * kStride];
  auto place = [](bool by_rows, int row, int column) { return by_rows ? row * kStride + column : column * kStride + row; };
  const bool by_rows = layout == wmma::mem_row_major;
  for (int row = 0, column = threadIdx.x; row < 32; ++row) {
    a[place(std::is_same_v<Left, wmma::row_major>, row, column)] = Stored(float(a_at(row, column)));
    b[place(std::is_same_v<Right, wmma::row_major>, row, column)] = Stored(float(b_at(row, column)));
    c[place(by_rows, row, column)] = Sum(float(c_at(row, column)));
  }
  __syncwarp();
  wmma::fragment<wmma::matrix_a, m, n, k, Factor, Left> left;
  wmma::fragment<wmma::matrix_b, m, n, k, Factor, Right> right;
  wmma::fragment<wmma::accumulator, m, n, k, Sum> sums;
  wmma::load_matrix_sync(left, a, kStride), wmma::load_matrix_sync(right, b, kStride);
  wmma::load_matrix_sync(sums, c, kStride, layout);
  wmma::mma_sync(sums, left, right, sums);
  for (int index = 0; index < sums.num_elements; ++index) sums.x[index] = -sums.x[index];
  wmma::store_matrix_sync(c, sums, kStride, layout);
  __syncwarp();
  for (int cell = threadIdx.x; cell < m * n; cell += 32) {
    IN_KERNEL(float(c[place(by_rows, cell / n, cell % n)]) == -d_at(cell / n, cell % n, k));
  }
}

template <int m, int n, int k, class Factor, class Sum, class Stored = Factor>
void try_wmma() {
  by_wmma<m, n, k, Factor, Stored, Sum, wmma::row_major, wmma::row_major><<<1, 32>>>(wmma::mem_row_major);
  by_wmma<m, n, k, Factor, Stored, Sum, wmma::col_major, wmma::col_major><<<1, 32>>>(wmma::mem_col_major);
}

__device__ uint32_t halves(int low, int high) {
  return __half_as_ushort(float(low)) | __half_as_ushort(float(high)) << 16;
}

__global__ void by_mma() {
  const int group = threadIdx.x / 4, within = threadIdx.x % 4, pair = 2 * within;
  float d[4];
  auto restart = [&] {
    for (int i = 0; i < 4; ++i) d[i] = c_at(group + i / 2 * 8, pair + i % 2);
  };
  auto is_right = [&](int depth) {
    bool holds = true;
    for (int i = 0; i < 4; ++i) holds &= d[i] == d_at(group + i / 2 * 8, pair + i % 2, depth);
    return holds;
  };
  auto a_pair = [](int row, int k) { return halves(a_at(row, k), a_at(row, k + 1)); };
  const uint32_t a[] = {a_pair(group, pair), a_pair(group + 8, pair), a_pair(group, pair + 8), a_pair(group + 8, pair + 8)};
  const uint32_t b[] = {halves(b_at(pair, group), b_at(pair + 1, group)), halves(b_at(pair + 8, group), b_at(pair + 9, group))};
  restart();
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
               : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
  IN_KERNEL(is_right(16));

  uint32_t top = halves(c_at(group, pair), c_at(group, pair + 1)), bottom = 0;
  asm volatile("mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%0,%1}, {%2,%3}, {%4}, {%0,%1};"
               : "+r"(top), "+r"(bottom) : "r"(a[0]), "r"(a[1]), "r"(b[0]));
  IN_KERNEL(top == halves(d_at(group, pair, 8), d_at(group, pair + 1, 8)));

  auto word = [](int value) { return __float_as_uint(value) | 0x1fff * (value != 0); };  // tf32 drops these
  restart();
  asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
               : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
               : "r"(word(a_at(group, within))), "r"(word(a_at(group + 8, within))), "r"(word(a_at(group, within + 4))),
                 "r"(word(a_at(group + 8, within + 4))), "r"(word(b_at(within, group))), "r"(word(b_at(within + 4, group))));
  IN_KERNEL(is_right(8));

  uint32_t a_bytes = 0, b_bytes = 0;
  for (int i = 0; i < 4; ++i) {
    a_bytes |= uint32_t(uint8_t(a_at(group, 4 * within + i))) << 8 * i;
    b_bytes |= uint32_t(uint8_t(b_at(4 * within + i, group))) << 8 * i;
  }
  int sums[] = {c_at(group, pair), c_at(group, pair + 1)};
  asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0,%1}, {%2}, {%3}, {%0,%1};"
               : "+r"(sums[0]), "+r"(sums[1]) : "r"(a_bytes), "r"(b_bytes));
  IN_KERNEL(sums[0] == d_at(group, pair, 16) && sums[1] == d_at(group, pair + 1, 16));
}

// `x` counts from 0. The last row is copied only in part, and the rest of it becomes 0.
__global__ void by_ldmatrix(const uint16_t* x) {
  __shared__ alignas(16) uint16_t rows[32][8];
  const int lane = threadIdx.x, group = lane / 4, pair = lane % 4 * 2;
  const uint32_t row = __cvta_generic_to_shared(rows) + 16 * lane;
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;\n"
               "cp.async.wait_all;" ::"r"(row), "l"(x + 8 * lane), "r"(lane == 31 ? 6 : 16));
  __syncwarp();
  auto cell = [](int row, int column) { return row == 31 && column > 2 ? 0 : 8 * row + column; };
  uint32_t held[4];
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(held[0]), "=r"(held[1]), "=r"(held[2]), "=r"(held[3]) : "r"(row));
  for (int tile = 0; tile < 4; ++tile) {
    IN_KERNEL(held[tile] == (cell(8 * tile + group, pair) | cell(8 * tile + group, pair + 1) << 16));
  }
  uint32_t turned;
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(turned) : "r"(held[1]));
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];" : "=r"(held[0]), "=r"(held[1]) : "r"(row));
  IN_KERNEL(held[1] == (cell(8 + pair, group) | cell(9 + pair, group) << 16) && turned == held[1]);
  IN_KERNEL(wmma::__float_to_tf32(1 + 0x1p-11f) == 1 + 0x1p-10f);
}

int main() {
  try_wmma<16, 16, 16, half, float>(), try_wmma<32, 8, 16, half, half>();
  try_wmma<8, 32, 16, __nv_bfloat16, float>(), try_wmma<16, 16, 16, signed char, int>();
  try_wmma<16, 16, 8, wmma::precision::tf32, float, float>(), try_wmma<8, 8, 4, double, double>();
  by_mma<<<1, 32>>>();
  const Managed<uint16_t> x(256, [](int index) { return index; });
  by_ldmatrix<<<1, 32>>>(x.data);
  OK(cudaDeviceSynchronize());
  puts("done");
}
