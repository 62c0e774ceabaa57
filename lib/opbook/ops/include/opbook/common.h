// All that an operator's `cuda.cu` needs besides CUDA itself. `cpu.cpp` shares the first half.
//
// Python calls the templates on T that end each file, such as `forward<float>`, and checks every
// argument against its parameter. No torch header is needed, so a file builds in seconds.
#pragma once

#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <type_traits>

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#define OPBOOK_INLINE __host__ __device__ __forceinline__
#else
#define OPBOOK_INLINE inline __attribute__((always_inline))
#endif

namespace opbook {

// The type to compute in: half precision is only for storing.
template <class T>
using acc_t = std::conditional_t<sizeof(T) == 8, double, float>;

OPBOOK_INLINE int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

// A tensor as (N, C, H, W), with strides in elements. One of lower rank has leading axes of 1.
// `data` is null where Python passed None.
template <class T>
struct View {
  T* data;
  int64_t size[4], stride[4];

  OPBOOK_INLINE T& operator()(int64_t n, int64_t c, int64_t i, int64_t j) const {
    return data[n * stride[0] + c * stride[1] + i * stride[2] + j * stride[3]];
  }
  OPBOOK_INLINE int64_t numel() const { return size[0] * size[1] * size[2] * size[3]; }
  bool is_contiguous() const { return is_dense({3, 2, 1, 0}); }
  bool is_channels_last() const { return is_dense({1, 3, 2, 0}); }

  bool is_dense(const int (&innermost_first)[4]) const {
    int64_t expected = 1;
    for (int axis : innermost_first) {
      if (size[axis] != 1 && stride[axis] != expected) return false;
      expected *= size[axis];
    }
    return true;
  }
};

// One axis of a window that slides over a plane, as in a convolution. A tap is one of its cells.
template <class Index>
struct Axis {
  Index kernel, stride, padding, dilation;

  // The input that this output reads through this tap, or -1 if that is padding.
  OPBOOK_INLINE Index source(Index output, Index tap, Index inputs) const {
    const Index input = output * stride - padding + tap * dilation;
    return input >= 0 && input < inputs ? input : -1;
  }

  // The output that reads this input through this tap, or -1 if none does.
  OPBOOK_INLINE Index reader(Index input, Index tap, Index outputs) const {
    const Index reach = input + padding - tap * dilation;
    const Index output = stride == 1 ? reach : reach / stride;  // division is slow
    return reach >= 0 && output * stride == reach && output < outputs ? output : -1;
  }

  // The first output whose tap lies at or past `input`.
  OPBOOK_INLINE Index first_to_reach(Index input, Index tap, Index outputs) const {
    const Index reach = input + padding - tap * dilation, first = (reach + stride - 1) / stride;
    return reach <= 0 ? 0 : first < outputs ? first : outputs;
  }
};

struct Window {
  static constexpr int kOpbookIntegers = 8;  // so Python passes it as a list
  Axis<int64_t> rows, columns;

  OPBOOK_INLINE int64_t taps() const { return rows.kernel * columns.kernel; }
};

#ifdef __CUDACC__

constexpr int kWarp = 32, kMaxThreads = 256;
constexpr unsigned kAllLanes = 0xffffffff;

inline void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

// A GPU's arithmetic on `int` is several times as fast as on `int64_t`. The margin is for the
// threads past the end.
inline bool fits_int(int64_t count) { return count < INT32_MAX - (1 << 24); }

// The smallest power of two that holds `count`, up to `limit`.
inline int lanes_for(int64_t count, int limit = kWarp) {
  int lanes = 1;
  while (lanes < count && lanes < limit) lanes *= 2;
  return lanes;
}

// Enough whole warps for `count` threads, up to a full block.
inline int threads_for(int64_t count) {
  return count >= kMaxThreads ? kMaxThreads
         : count <= kWarp     ? kWarp
                              : ceil_div(count, kWarp) * kWarp;
}

// For a kernel with a grid-stride loop.
inline int blocks_for(int64_t count) {
  return fits_int(count / kMaxThreads) ? ceil_div(count, kMaxThreads) : 1 << 30;
}

// The cell with this number, in a tensor of `image`'s shape. They count along rows, or along
// channels if `is_channels_last`. So neighbouring threads can take neighbours in memory.
struct Place {
  int64_t n, c, i, j;

  template <class T>
  __device__ Place(int64_t at, const View<T>& image, bool is_channels_last) {
    const int64_t channels = image.size[1], height = image.size[2], width = image.size[3];
    const int64_t pixel = is_channels_last ? at / channels : at;
    n = at / (channels * height * width), i = pixel / width % height, j = pixel % width;
    c = (is_channels_last ? at : at / (height * width)) % channels;
  }
};

// N neighbouring elements. With `kPack<T>` of them it is aligned as a `float4` is, and moves in one
// instruction of 128 bits.
template <class T>
constexpr int kPack = 16 / sizeof(T);

template <class T, int N>
struct alignas(sizeof(T) * N % 16 == 0 ? 16 : sizeof(T) * N & -(sizeof(T) * N)) Pack {
  T values[N];

  __device__ T& operator[](int index) { return values[index]; }
  __device__ const T& operator[](int index) const { return values[index]; }
};

template <int N, class T>
__device__ Pack<T, N> load(const T* from) {
  return *reinterpret_cast<const Pack<T, N>*>(from);
}

// To global memory.
template <class T, int N>
__device__ void store(T* to, const Pack<T, N>& pack) {
  if constexpr (sizeof pack == 16) {  // in some loops nvcc would split an assignment into pieces
    uint4 bits;
    memcpy(&bits, &pack, sizeof bits);
    __stwb(reinterpret_cast<uint4*>(to), bits);
  } else {
    *reinterpret_cast<Pack<T, N>*>(to) = pack;
  }
}

// How many elements lie between the last multiple of 16 bytes and this one.
template <class T>
OPBOOK_INLINE int misalignment(const T* pointer) {
  return reinterpret_cast<uintptr_t>(pointer) % 16 / sizeof(T);
}

// The whole block copies rows between global and shared memory, in packs wherever the rows start.
// For that a row must be equally misaligned on both sides: see `misalignment` and `pitch_like`.
template <class T>
__device__ void copy_rows(T* to, int64_t to_pitch, const T* from, int64_t from_pitch, int rows,
                          int count) {
  constexpr int N = kPack<T>;
  if (to_pitch == count && from_pitch == count) count *= rows, rows = 1;
  auto head_of = [&](int row) {
    return min((N - misalignment(from + row * from_pitch)) % N, count);
  };
  const int packs = count / N;
  for (int item = threadIdx.x; item < rows * packs; item += blockDim.x) {
    const int row = item / packs, at = head_of(row) + item % packs * N;
    if (at + N > count) continue;
    *reinterpret_cast<Pack<T, N>*>(to + row * to_pitch + at) =
        load<N>(from + row * from_pitch + at);
  }
  if (misalignment(from) == 0 && from_pitch % N == 0 && count % N == 0) return;
  // What is left lies before a row's first pack, or after its last.
  for (int item = threadIdx.x; item < rows * 2 * N; item += blockDim.x) {
    const int row = item / (2 * N), head = head_of(row), k = item % (2 * N);
    const int at = k < head ? k : k + (count - head) / N * N;
    if (at < count) to[row * to_pitch + at] = from[row * from_pitch + at];
  }
}

// A pitch in shared memory for rows of `count`, which lie `pitch` apart in global memory.
template <class T>
OPBOOK_INLINE int pitch_like(int64_t pitch, int count) {
  return count + ((pitch - count) & (kPack<T> - 1));
}

// Sums here are trees of a fixed shape, and use no atomics, so that runs repeat bit for bit.
//
// Adds each of M values over the block's threads that share `threadIdx.x % lanes`. `lanes` is a
// power of two. Returns the sums in shared memory: the one of value m is at `[m * lanes + lane]`.
template <int kMaxLanes, class Real, int M>
__device__ const Real* block_sums(const Real (&values)[M], int lanes) {
  __shared__ Real of_warp[kMaxThreads / kWarp][M * kMaxLanes];
  __syncthreads();  // the last call's sums have been read
#pragma unroll
  for (int m = 0; m < M; ++m) {
    Real sum = values[m];
    for (int distance = kWarp / 2; distance >= lanes; distance /= 2) {
      sum += __shfl_xor_sync(kAllLanes, sum, distance);
    }
    if (threadIdx.x % kWarp < lanes)
      of_warp[threadIdx.x / kWarp][m * lanes + threadIdx.x % kWarp] = sum;
  }
  __syncthreads();
  for (int at = threadIdx.x; at < M * lanes; at += blockDim.x) {
    Real sum = 0;
    for (int warp = 0; warp < blockDim.x / kWarp; ++warp) sum += of_warp[warp][at];
    of_warp[0][at] = sum;
  }
  __syncthreads();
  return of_warp[0];
}

// A sum across blocks takes two launches. Each block of the first writes a row of partial sums,
// and this adds up the rows. Column k becomes element k of the matrix `sums`.
template <class T>
__global__ void add_partials(const acc_t<T>* partials, int64_t rows, View<T> sums, int lanes) {
  const int64_t column = int64_t{blockIdx.x} * lanes + threadIdx.x % lanes, columns = sums.numel();
  double sum[1] = {};
  for (int64_t row = threadIdx.x / lanes; row < rows && column < columns;
       row += blockDim.x / lanes) {
    sum[0] += partials[row * columns + column];
  }
  const double* totals = block_sums<kWarp>(sum, lanes);
  if (threadIdx.x < lanes && column < columns) {
    sums(0, 0, column / sums.size[3], column % sums.size[3]) = acc_t<T>(totals[threadIdx.x]);
  }
}

template <class T>
void sum_partials(const acc_t<T>* partials, int64_t rows, View<T> sums, cudaStream_t stream) {
  if (sums.numel() == 0) return;
  // With many rows, a block takes only a sector's worth of columns, so that there are more blocks.
  const int lanes = lanes_for(sums.numel(), rows > kMaxThreads ? 8 : kWarp),
            threads = threads_for(rows * lanes);
  add_partials<<<ceil_div(sums.numel(), lanes), threads, 0, stream>>>(partials, rows, sums, lanes);
  check(cudaGetLastError());
}

#endif

}  // namespace opbook
