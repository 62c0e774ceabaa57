// Batch norm on the GPU. A block takes a tile: a piece of the batch, in one channel or, for
// channels-last memory, in 32. Either way a warp's accesses lie side by side.
//
// A tile's sums go to `partials`, and a second kernel adds those in order, so runs repeat.
#include <opbook/cuda.h>

#include "job.h"

namespace opbook::batch_norm {

constexpr int kElementsPerThread = 16;  // at least, so that a tile is worth its reduction

struct Tiles {
  int width;  // in channels
  int64_t across, pieces, piece_size;

  __host__ __device__ int64_t count() const { return across * pieces; }
  __device__ int64_t channel(int64_t tile) const {
    return tile % across * width + threadIdx.x % width;
  }

  // Calls body(position) on this thread's elements.
  template <class Body>
  __device__ __forceinline__ void for_each(const Job& job, int64_t tile, const Body& body) const {
    const int64_t c = channel(tile), start = tile / across * piece_size;
    const int64_t size[] = {job.x.size[0], 1, job.x.size[2], job.x.size[3]};
    const int64_t end = c < job.channels() ? least(start + piece_size, job.count()) : 0;
    const int step = blockDim.x / width;
    Position at = {0, 0, 0, size[3]};
    for (int64_t element = start + threadIdx.x / width; element < end; element += step) {
      // Division is slow, and along a row there is no need for it.
      if ((at.index[3] += step) >= size[3]) at = position_of(element, size), at.index[1] = c;
      body(at);
    }
  }
};

template <class Format>
__device__ __forceinline__ double centre_of(const Job& job, int64_t c) {
  if (job.is_backward) return job.mean(c);
  return job.count() ? get<Format>(job.x, c * job.x.stride[1]) : 0;
}

// `partials` is (pieces, 2, C).
__device__ __forceinline__ double& partial(const Job& job, int64_t piece, int which, int64_t c) {
  return static_cast<double*>(job.partials.data)[(2 * piece + which) * job.channels() + c];
}

template <class Format, bool is_backward>
__global__ void __launch_bounds__(kBlockThreads)
    add_up(const __grid_constant__ Job job, const Tiles tiles) {
  using Real = RealOf<Format>;
  __shared__ double sums[kBlockThreads], products[kBlockThreads];
  const Formulas<is_backward> formulas(job);
  const int own = threadIdx.x;

  for (int64_t tile = blockIdx.x; tile < tiles.count(); tile += gridDim.x) {
    const int64_t c = least(tiles.channel(tile), job.channels() - 1);
    const double centre = centre_of<Format>(job, c);
    Channel<Real> channel = {};
    if (is_backward && job.has_relu) channel = job.channel<Real>(c, false);
    double sum = 0, product = 0;
    tiles.for_each(job, tile, [&](const Position& at) {
      const Real x = get<Format>(job.x, job.x.offset(at));
      double a = x - centre;
      if (is_backward) {
        a = formulas.through_relu(channel, x, get<Format>(job.grad_y, job.grad_y.offset(at)));
      }
      sum += a, product += a * (x - centre);
    });

    // Threads that lie a multiple of the width apart share a channel.
    for (int half = blockDim.x / 2; half >= tiles.width; half /= 2) {
      if (own >= half && own < 2 * half) sums[own] = sum, products[own] = product;
      __syncthreads();
      if (own < half) sum += sums[own + half], product += products[own + half];
    }
    if (own < tiles.width && tiles.channel(tile) < job.channels()) {
      partial(job, tile / tiles.across, 0, c) = sum;
      partial(job, tile / tiles.across, 1, c) = product;
    }
    __syncthreads();  // before the next tile writes over them
  }
}

template <class Format>
__global__ void record(const __grid_constant__ Job job, int64_t pieces) {
  for (int64_t c = own_index(); c < job.channels(); c += grid_threads()) {
    double sum = 0, products = 0;
    for (int64_t piece = 0; piece < pieces; ++piece) {
      sum += partial(job, piece, 0, c), products += partial(job, piece, 1, c);
    }
    job.record(c, centre_of<Format>(job, c), sum, products);
  }
}

template <class Format, bool is_backward>
__global__ void __launch_bounds__(kBlockThreads)
    apply(const __grid_constant__ Job job, const Tiles tiles) {
  using Real = RealOf<Format>;
  const Formulas<is_backward> formulas(job);
  for (int64_t tile = blockIdx.x; tile < tiles.count(); tile += gridDim.x) {
    if (tiles.channel(tile) >= job.channels()) continue;
    const Channel<Real> channel = job.channel<Real>(tiles.channel(tile), true);
    tiles.for_each(job, tile, [&](const Position& at) {
      const Real x = get<Format>(job.x, job.x.offset(at));
      const Real grad_y = is_backward ? get<Format>(job.grad_y, job.grad_y.offset(at)) : 0;
      put<Format>(job.out, job.out.offset(at), formulas.out(channel, x, grad_y));
    });
  }
}

template <class Format>
void normalize(Job job, void* stream) {
  job.join_rows();
  const int width = job.is_channels_last() ? kWarp : 1;
  int threads = kWarp;  // a power of two, for the reduction
  while (threads < kBlockThreads && threads < job.count() * width) threads *= 2;
  auto cut_into_at_most = [&](int64_t pieces) -> Tiles {
    const int64_t unit = threads / width * kElementsPerThread;
    const int64_t size = unit * (job.count() ? ceil_div(ceil_div(job.count(), unit), pieces) : 1);
    return {width, ceil_div(job.channels(), width), ceil_div(job.count(), size), size};
  };
  if (job.adds_up) {
    const Tiles tiles = cut_into_at_most(job.partials.size[1]);
    launch(job.is_backward ? add_up<Format, true> : add_up<Format, false>, tiles.count(), threads,
           stream, job, tiles);
    launch_a_thread_each(record<Format>, job.channels(), stream, job, tiles.pieces);
  }
  if (job.out.data) {
    const Tiles tiles = cut_into_at_most(INT32_MAX);
    launch(job.is_backward ? apply<Format, true> : apply<Format, false>, tiles.count(), threads,
           stream, job, tiles);
  }
}

OPBOOK_PASS(run, Job, normalize)

}  // namespace opbook::batch_norm
