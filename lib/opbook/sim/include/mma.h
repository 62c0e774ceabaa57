// The wmma functions. A fragment's layout is that of mma's registers: see opbook/sim/matrices.h.
#pragma once

#include <cuda_bf16.h>

#ifdef __CUDACC__
namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum layout_t { mem_row_major, mem_col_major };
namespace precision {
struct tf32;
}

namespace detail {

using namespace opbook::sim;

template <class Value>
constexpr Element kElementOf = std::is_same_v<Value, half>              ? Element::f16
                               : std::is_same_v<Value, __nv_bfloat16>   ? Element::bf16
                               : std::is_same_v<Value, precision::tf32> ? Element::tf32
                               : std::is_same_v<Value, float>           ? Element::f32
                               : std::is_same_v<Value, double>          ? Element::f64
                               : std::is_same_v<Value, signed char>     ? Element::s8
                               : std::is_same_v<Value, unsigned char>   ? Element::u8
                                                                        : Element::s32;

template <class Value, bool is_sum>
constexpr bool fits(int m, int n, int k) {
  if (m == 8 && n == 8 && k == 4) return std::is_same_v<Value, double>;
  if (m == 16 && n == 16 && k == 8) {
    return std::is_same_v<Value, std::conditional_t<is_sum, float, precision::tf32>>;
  }
  return k == 16 && m * n == 256 && m >= 8 && n >= 8 &&
         (is_sum ? kIsOneOf<Value, half, float, int>
                 : kIsOneOf<Value, half, __nv_bfloat16, signed char, unsigned char>);
}

template <class Value>
void need_hardware() {
  if constexpr (std::is_same_v<Value, __nv_bfloat16>) OPBOOK_NEEDS(80, wmma_for_bfloat16);
  if constexpr (std::is_same_v<Value, precision::tf32>) OPBOOK_NEEDS(80, wmma_for_tf32);
  if constexpr (std::is_same_v<Value, double>) OPBOOK_NEEDS(80, wmma_for_double);
}

// Each lane moves its own elements, as many at a time as are neighbours in memory.
template <int rows, int count, int run, class Stored, class Move>
void for_each_run(Stored* matrix, size_t stride, bool is_transposed, const Move& move) {
  using Run = ptx::Word<run * sizeof(Stored)>;
  using One = ptx::Word<sizeof(Stored)>;
  for (int index = 0; index < count; index += is_transposed ? 1 : run) {
    const Cell cell = cell_of(index, lane_in_warp(), rows, run);
    if (is_transposed) {
      move(index, (One*)(matrix + cell.column * stride + cell.row));
    } else {
      move(index, (Run*)(matrix + cell.row * stride + cell.column));
    }
  }
  ptx::meet();
}

template <class Fragment, class Stored>
void load(Fragment& fragment, const Stored* matrix, size_t stride, bool is_transposed) {
  constexpr int rows = Fragment::kRows, held = Fragment::kHeld;
  opbook_meet_at_matrix(matrix, stride * sizeof(Stored));
  if constexpr (sizeof(Stored) == 2) {  // as nvcc does, by ldmatrix
    for (int first = 0; first < held / 2; first += 4) {
      const int lane = lane_in_warp(), tile = first + lane / 8;
      const size_t down = tile % (rows / 8) * 8, across = tile / (rows / 8) * 8;
      const size_t row = (is_transposed ? across : down) + lane % 8;
      ptx::load_tiles(fragment.x + 2 * first,
                      matrix + row * stride + (is_transposed ? down : across),
                      held < 8 ? held / 2 : 4, is_transposed);
    }
  } else {
    for_each_run<rows, held, Fragment::kRun>(
        matrix, stride, is_transposed,
        [&](int index, auto* at) { *decltype(at)(fragment.x + index) = *at; });
  }
  for (int index = held; index < Fragment::num_elements; ++index) {
    fragment.x[index] = fragment.x[index - held];
  }
}

}  // namespace detail

template <class Use, int kM, int kN, int kK, class Value, class Layout = void>
struct fragment {
  static constexpr bool kIsSum = std::is_same_v<Use, accumulator>;
  static_assert(detail::fits<Value, kIsSum>(kM, kN, kK) && kIsSum == std::is_void_v<Layout>,
                "wmma has no fragment of this shape, type and layout");

  using element_type = Value;
  using storage_element_type =
      std::conditional_t<std::is_same_v<Value, precision::tf32>, float, Value>;
  static constexpr int kRows = std::is_same_v<Use, matrix_b> ? kN : kM;
  static constexpr int kHeld = kRows * (kIsSum ? kN : kK) / 32;
  static constexpr int kRun =
      kIsSum ? detail::kSumRun : detail::run_of(sizeof(storage_element_type));
  // A factor of halves has 16 on every GPU, since the first tensor cores held each one twice.
  static constexpr int num_elements = !kIsSum && std::is_same_v<Value, half> ? 16 : kHeld;
  static constexpr int num_storage_elements = num_elements;

  alignas(16) storage_element_type x[num_elements];
};

#define OPBOOK_FRAGMENT(Use, ...) fragment<Use, kM, kN, kK, __VA_ARGS__>
#define OPBOOK_STORED(Use, ...) typename OPBOOK_FRAGMENT(Use, __VA_ARGS__)::storage_element_type

template <class Use, int kM, int kN, int kK, class Value, class Layout>
void fill_fragment(OPBOOK_FRAGMENT(Use, Value, Layout) & filled,
                   const OPBOOK_STORED(Use, Value, Layout) & value) {
  for (auto& element : filled.x) element = value;
}

template <class Use, int kM, int kN, int kK, class Value, class Layout>
void load_matrix_sync(OPBOOK_FRAGMENT(Use, Value, Layout) & factor,
                      const OPBOOK_STORED(Use, Value, Layout) * matrix, unsigned stride) {
  static_assert(!std::is_void_v<Layout>, "an accumulator's load needs its layout");
  detail::need_hardware<Value>();
  constexpr bool is_transposed = std::is_same_v<Use, matrix_a> != std::is_same_v<Layout, row_major>;
  detail::load(factor, matrix, stride, is_transposed);
}

template <int kM, int kN, int kK, class Value>
void load_matrix_sync(OPBOOK_FRAGMENT(accumulator, Value) & sums, const Value* matrix,
                      unsigned stride, layout_t layout) {
  detail::load(sums, matrix, stride, layout == mem_col_major);
}

template <int kM, int kN, int kK, class Value>
void store_matrix_sync(Value* matrix, const OPBOOK_FRAGMENT(accumulator, Value) & sums,
                       unsigned stride, layout_t layout) {
  detail::opbook_meet_at_matrix(matrix, stride * sizeof(Value));
  detail::for_each_run<kM, kM * kN / 32, detail::kSumRun>(
      matrix, stride, layout == mem_col_major,
      [&](int index, auto* at) { *at = *decltype(at)(sums.x + index); });
}

template <int kM, int kN, int kK, class Result, class Factor, class Addend, class Left, class Right>
void mma_sync(OPBOOK_FRAGMENT(accumulator, Result) & d,
              const OPBOOK_FRAGMENT(matrix_a, Factor, Left) & a,
              const OPBOOK_FRAGMENT(matrix_b, Factor, Right) & b,
              const OPBOOK_FRAGMENT(accumulator, Addend) & c, bool saturates = false) {
  using namespace detail;
  constexpr bool has_half_sums = kIsOneOf<half, Result, Addend>;
  static_assert(std::is_integral_v<Factor> == std::is_integral_v<Result> &&
                    (!has_half_sums || std::is_same_v<Factor, half>),
                "wmma cannot add products of this type to such an accumulator");
  need_hardware<Factor>();
  ptx::multiply({kM, kN, kK, kElementOf<Result>, kElementOf<Factor>, kElementOf<Factor>,
                 kElementOf<Addend>, saturates, d.x, a.x, b.x, c.x});
}

inline float __float_to_tf32(float value) { return detail::ptx::to_tf32(value); }

}  // namespace nvcuda::wmma

using nvcuda::wmma::__float_to_tf32;
#endif
