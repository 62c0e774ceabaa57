// Diagonal products on the GPU. One kernel serves both passes: out = in * d, with d along the rows
// or down the columns. In backward `in` is the upstream gradient, and the same sweep sums in * x
// for d's gradient, so the upstream gradient is read only once.
//
// A block takes a tile. A thread takes N neighbouring columns and goes down them, so a warp's
// accesses lie side by side whichever side the diagonal is on. A complex number is two neighbours.
#include <opbook/common.h>

using namespace opbook;

constexpr int kRowsPerThread = 8;

struct Tiles {
  int64_t rows, columns;  // of the matrix
  int lanes;              // threads across a tile: a power of two, and fewer for a narrow matrix
  int across;
};

// Part k of a * b, or of a * conj(b). `b` may hold one number for all of `a`'s.
template <int kParts, class T, int N, int M>
__device__ acc_t<T> times(const Pack<T, N>& a, const Pack<T, M>& b, int k, bool conjugates) {
  using Real = acc_t<T>;
  if constexpr (kParts == 1) {
    return Real(a[k]) * Real(b[k % M]);
  } else {
    const Real real = b[(k & ~1) % M], imaginary = b[(k | 1) % M];
    const bool adds = (k % 2 == 1) != conjugates;
    return Real(a[k]) * real + Real(a[k ^ 1]) * (adds ? imaginary : -imaginary);
  }
}

// With an `x`, each tile also writes a row of `partials`: the sums of its columns, or of its rows.
template <class T, int N, int kParts, bool kIsLeft>
__global__ void scale_tiles(const T* in, const T* d, T* out, const T* x, acc_t<T>* partials,
                            Tiles tiles, bool is_backward) {
  using Real = acc_t<T>;
  const int lanes = tiles.lanes, lane = threadIdx.x % lanes, down = blockDim.x / lanes;
  const int64_t tile_row = blockIdx.x / tiles.across, tile_column = blockIdx.x % tiles.across;
  const int64_t column = (tile_column * lanes + lane) * N;
  int64_t row = tile_row * down * kRowsPerThread + threadIdx.x / lanes;

  Pack<T, kIsLeft ? kParts : N> factors;
  if constexpr (!kIsLeft) {
    if (column < tiles.columns) factors = load<N>(d + column);
  }
  Real column_sums[N] = {};
#pragma unroll 4
  for (int turn = 0; turn < kRowsPerThread; ++turn, row += down) {
    Real row_sums[kParts] = {};
    if (row < tiles.rows && column < tiles.columns) {
      const int64_t at = row * tiles.columns + column;
      const Pack<T, N> values = load<N>(in + at);
      if constexpr (kIsLeft) factors = load<kParts>(d + row * kParts);
      if (x) {
        const Pack<T, N> others = load<N>(x + at);
        for (int k = 0; k < N; ++k) {
          (kIsLeft ? row_sums[k % kParts] : column_sums[k]) +=
              times<kParts>(values, others, k, true);
        }
      }
      Pack<T, N> products;
      for (int k = 0; k < N; ++k) products[k] = times<kParts>(values, factors, k, is_backward);
      store(out + at, products);
    }
    if (kIsLeft && x) {
      // Threads outside the matrix take part in the shuffles, with zeros.
      Pack<Real, kParts> sums;
      for (int part = 0; part < kParts; ++part) {
        sums[part] = row_sums[part];
        for (int distance = lanes / 2; distance > 0; distance /= 2) {
          sums[part] += __shfl_xor_sync(kAllLanes, sums[part], distance);
        }
      }
      if (lane == 0 && row < tiles.rows)
        store(partials + (tile_column * tiles.rows + row) * kParts, sums);
    }
  }
  if constexpr (!kIsLeft) {
    if (!x) return;
    const Real* sums = block_sums<kWarp>(column_sums, lanes);
    const int64_t first = tile_column * lanes * N;
    for (int k = threadIdx.x; k < lanes * N && first + k < tiles.columns; k += blockDim.x) {
      partials[tile_row * tiles.columns + first + k] = sums[k % N * lanes + k / N];
    }
  }
}

// Returns how many rows of `partials` it writes.
template <class T, int N, int kParts>
int64_t launch(View<const T> in, const T* d, T* out, const T* x, acc_t<T>* partials, bool is_left,
               bool is_backward, cudaStream_t stream) {
  const int64_t rows = in.size[2], columns = in.size[3];
  const int lanes = lanes_for(columns / N), threads = threads_for(rows * lanes);
  const Tiles tiles{rows, columns, lanes, int(ceil_div(columns, lanes * N))};
  const int64_t down = ceil_div(rows, threads / lanes * kRowsPerThread);
  const auto kernel = is_left ? scale_tiles<T, N, kParts, true> : scale_tiles<T, N, kParts, false>;
  kernel<<<tiles.across * down, threads, 0, stream>>>(in.data, d, out, x, partials, tiles,
                                                      is_backward);
  check(cudaGetLastError());
  return is_left ? tiles.across : down;
}

// Every tensor is contiguous, and aligned to 16 bytes.
template <class T>
void scale(View<const T> in, View<const T> d, View<T> out, View<const T> x, View<T> grad_d,
           View<acc_t<T>> partials, int parts, bool is_left, bool is_backward,
           cudaStream_t stream) {
  int64_t pieces = 0;
  if (in.numel() > 0) {
    constexpr int N = kPack<T>;
    auto run = parts == 1 ? launch<T, 1, 1> : launch<T, 2, 2>;
    if constexpr (N == 8) {
      if (in.size[3] % 4 == 0) run = parts == 1 ? launch<T, 4, 1> : launch<T, 4, 2>;
    }
    if (in.size[3] % N == 0) run = parts == 1 ? launch<T, N, 1> : launch<T, N, 2>;
    pieces = run(in, d.data, out.data, x.data, partials.data, is_left, is_backward, stream);
  }
  sum_partials(partials.data, pieces, grad_d, stream);
}
