// Batch norm on the GPU. Both passes have the same two stages, and replicas talk in between:
//
//   add up   two sums over each channel: a launch for tiles of the batch, and one to add the tiles
//   apply    a formula to each element, whose coefficients follow from the sums
//
// Elements are computed in float32, since many GPUs run float64 at 1/32 of the speed. Only a tile's
// results are float64. Raw squares would cancel where the mean is large, so every square here is of
// a distance from something near.
#include <opbook/common.h>

using namespace opbook;

constexpr int kBlocksToFillAGpu = 1024;
// Eight packs make up a line of the cache.
template <int kChannels>
constexpr int kMaxLanes = kChannels > 1 ? 8 : kWarp;

// Memory is seen as (outer, groups, inner) packs of N elements. In contiguous memory a group is a
// channel, and `inner` covers its plane. In channels-last memory a group is a pack of kChannels = N
// channels, and `inner` is 1. A block takes some of the items (outer, inner) of `lanes` groups.
template <int N, int kChannels, class Index>
struct Tiles {
  Index groups, inner, items, plane;
  int lanes, across, length;  // a tile's groups, the tiles side by side, and a tile's items

  __device__ Index first_channel() const { return Index(blockIdx.x % across) * lanes * kChannels; }
  __device__ Index group() const {
    return Index(blockIdx.x % across) * lanes + threadIdx.x % lanes;
  }
  __device__ Index start() const { return Index(blockIdx.x / across) * length; }
  __device__ Index end() const { return min(start() + length, items); }

  // Packs are always aligned. So a plane that is no multiple of N shares its first and its last
  // with the planes beside it, and only elements `begin` to `end` of such a pack are its own.
  struct Item {
    Index offset, begin, end;

    __device__ bool has(int k) const { return k >= begin && k < end; }
  };
  __device__ Item operator[](Index item) const {
    if (kChannels > 1) return {(item * groups + group()) * N, 0, N};
    const Index first = (item / inner * groups + group()) * plane;
    const Index offset = (first / N + item % inner) * N;
    return {offset, first - offset, first + plane - offset};
  }

  // Calls body(item) on this thread's packs.
  template <class Body>
  __device__ void for_each(const Body& body) const {
    const Index stop = group() < groups ? end() : 0;
#pragma unroll 2
    for (Index item = start() + threadIdx.x / lanes; item < stop; item += blockDim.x / lanes) {
      if (const Item own = (*this)[item]; own.end > 0) body(own);
    }
  }

  // Whether this thread looks after one of the tile's channels, which is `threadIdx.x` from the
  // first. `slot` is where `block_sums` puts that channel's sum.
  __device__ bool has_a_channel() const {
    return threadIdx.x < lanes * kChannels && first_channel() + threadIdx.x < groups * kChannels;
  }
  __device__ int slot() const { return threadIdx.x % kChannels * lanes + threadIdx.x / kChannels; }
  // `partials` is (tiles down, 3, C).
  __device__ double& partial(double* partials, int which) const {
    return partials[(blockIdx.x / across * Index{3} + which) * groups * kChannels +
                    first_channel() + threadIdx.x];
  }
};

// All but the images. The weight and the bias may be absent. The tables are (2, C).
template <class Real>
struct Layer {
  View<const Real> weight, bias;
  View<double> statistics;  // the mean, and the biased variance
  View<double> sums;        // backward's, which are the gradients of the bias and the weight
  double eps;
  int64_t count;  // of a channel's elements
  bool has_relu;
  bool is_training;  // x's gradient then has a part that goes by way of the statistics
};

template <class Real>
struct Channel {
  Real centre, scale, shift;
  Real slope, offset;  // of the gradient that goes by way of the statistics

  __device__ Real normalized(Real x) const { return (x - centre) * scale + shift; }
  // Lets `value` through where a ReLU is open. So NaN passes, as it does in PyTorch.
  __device__ Real gated(Real value, Real x, bool has_relu) const {
    return has_relu && normalized(x) <= 0 ? 0 : value;
  }
};

// Gives each thread the coefficients of its channels, or of those `kShift` further on. They are
// worked out once for the block.
template <int kShift = 0, class Real, int kChannels, class Tiles>
__device__ void fetch(Channel<Real> (&own)[kChannels], const Layer<Real>& layer, const Tiles& tiles,
                      bool has_sums) {
  __shared__ Channel<Real> all[kMaxLanes<kChannels> * kChannels];
  if (tiles.has_a_channel()) {
    const auto c = (tiles.first_channel() + threadIdx.x + kShift) % (tiles.groups * kChannels);
    const double mean = layer.statistics(0, 0, 0, c);
    const Real inverse = 1 / sqrt(Real(layer.statistics(0, 0, 1, c) + layer.eps));
    const Real scale = (layer.weight.data ? layer.weight(0, 0, 0, c) : 1) * inverse;
    const Real bias = layer.bias.data ? layer.bias(0, 0, 0, c) : 0;
    const Real slope = has_sums ? -scale * inverse * Real(layer.sums(0, 0, 1, c)) / layer.count : 0;
    const Real offset = has_sums ? -scale * Real(layer.sums(0, 0, 0, c)) / layer.count : 0;
    // What the mean loses when it is rounded goes into the constant terms.
    const Real centre = mean, lost = mean - centre;
    all[threadIdx.x] = {centre, scale, bias - lost * scale, slope, offset - lost * slope};
  }
  __syncthreads();
  if (tiles.group() >= tiles.groups) return;
  for (int k = 0; k < kChannels; ++k) own[k] = all[threadIdx.x % tiles.lanes * kChannels + k];
}

// Writes a tile's sum, its squares centred on its mean, and its count.
template <class T, int N, int kChannels, class Index>
__global__ void add_up_forward(const T* x, double* partials, Tiles<N, kChannels, Index> tiles) {
  using Real = acc_t<T>;
  // A thread measures from its own first element, which cannot be far from the mean of so few.
  Real origin[kChannels] = {}, sum[kChannels] = {}, squares[kChannels] = {}, count = 0;
  tiles.for_each([&](auto item) {
    const Pack<T, N> values = load<N>(x + item.offset);
    for (int k = 0; k < N; ++k) {
      if (!item.has(k)) continue;
      if (count == 0) origin[k % kChannels] = values[k];
      const Real d = Real(values[k]) - origin[k % kChannels];
      sum[k % kChannels] += d, squares[k % kChannels] += d * d;
      if (k % kChannels == kChannels - 1) ++count;
    }
  });

  // The block finds the tile's mean, roughly, and every thread moves its sums to that.
  Real shares[2 * kChannels] = {};
  for (int k = 0; k < kChannels; ++k) shares[k] = count * origin[k] + sum[k];
  shares[kChannels] = count;
  const Real* totals = block_sums<kMaxLanes<kChannels>>(shares, tiles.lanes);
  const Real tile_count = totals[kChannels * tiles.lanes];
  const double rough = tiles.has_a_channel() ? totals[tiles.slot()] / tile_count : 0;
  for (int k = 0; k < kChannels; ++k) {
    const Real d = origin[k] - totals[k * tiles.lanes + threadIdx.x % tiles.lanes] / tile_count;
    shares[k] = count * d + sum[k];
    shares[kChannels + k] = count > 0 ? squares[k] + d * (2 * sum[k] + count * d) : 0;
  }
  totals = block_sums<kMaxLanes<kChannels>>(shares, tiles.lanes);
  if (tiles.has_a_channel()) {
    const double rest = totals[tiles.slot()];  // what the rough mean missed
    tiles.partial(partials, 0) = tile_count > 0 ? rough * tile_count + rest : 0;
    tiles.partial(partials, 1) =
        totals[kChannels * tiles.lanes + tiles.slot()] - rest * rest / tile_count;
    tiles.partial(partials, 2) = tile_count;
  }
}

// Writes a tile's sums of grad_y and of grad_y * (x - centre).
template <class T, int N, int kChannels, class Index>
__global__ void add_up_backward(const T* x, const T* grad_y, double* partials,
                                Layer<acc_t<T>> layer, Tiles<N, kChannels, Index> tiles) {
  using Real = acc_t<T>;
  Channel<Real> channels[kChannels];
  fetch(channels, layer, tiles, false);
  Real sums[2 * kChannels] = {};
  tiles.for_each([&](auto item) {
    const Pack<T, N> values = load<N>(x + item.offset), gradients = load<N>(grad_y + item.offset);
    for (int k = 0; k < N; ++k) {
      if (!item.has(k)) continue;
      const Channel<Real>& channel = channels[k % kChannels];
      const Real gradient = channel.gated(gradients[k], values[k], layer.has_relu);
      sums[k % kChannels] += gradient;
      sums[kChannels + k % kChannels] += gradient * (Real(values[k]) - channel.centre);
    }
  });
  const Real* totals = block_sums<kMaxLanes<kChannels>>(sums, tiles.lanes);
  for (int which = 0; which < 2 && tiles.has_a_channel(); ++which) {
    tiles.partial(partials, which) = totals[which * kChannels * tiles.lanes + tiles.slot()];
  }
}

// Adds the tiles, and fills in the statistics or backward's sums. A block takes `lanes` channels.
template <class Real>
__global__ void add_tiles(const double* partials, int64_t tiles, Layer<Real> layer, int lanes) {
  const int64_t channels = layer.statistics.size[3],
                c = int64_t{blockIdx.x} * lanes + threadIdx.x % lanes;
  auto sum_over_tiles = [&](const auto& term) {
    double own[1] = {};
    for (int64_t tile = threadIdx.x / lanes; tile < tiles && c < channels;
         tile += blockDim.x / lanes) {
      own[0] += term(partials + 3 * tile * channels + c);
    }
    return block_sums<kWarp>(own, lanes)[threadIdx.x % lanes];
  };
  const double sum = sum_over_tiles([](const double* tile) { return tile[0]; });
  const double products = sum_over_tiles([&](const double* tile) {
    if (layer.sums.data) return tile[channels];
    // Moving a tile's squares to the mean of all adds the square of the distance.
    const double count = tile[2 * channels], distance = tile[0] / count - sum / layer.count;
    return count > 0 ? tile[channels] + count * distance * distance : 0;
  });
  if (threadIdx.x >= lanes || c >= channels) return;
  double &mean = layer.statistics(0, 0, 0, c), &variance = layer.statistics(0, 0, 1, c);
  if (layer.sums.data) {
    const double lost = mean - Real(mean);
    layer.sums(0, 0, 0, c) = sum;
    layer.sums(0, 0, 1, c) = layer.count ? (products - lost * sum) / sqrt(variance + layer.eps) : 0;
  } else if (layer.count == 0) {
    mean = 0, variance = 0;
  } else {
    mean = sum / layer.count, variance = products < 0 ? 0 : products / layer.count;
  }
}

// A pack is written whole, by the block of the plane in which it begins.
template <class T, int N, int kChannels, class Index>
__global__ void apply_forward(const T* x, T* y, Layer<acc_t<T>> layer,
                              Tiles<N, kChannels, Index> tiles) {
  Channel<acc_t<T>> channels[kChannels], next[kChannels] = {};
  fetch(channels, layer, tiles, false);
  if (kChannels == 1 && tiles.plane % N != 0) fetch<1>(next, layer, tiles, false);
  tiles.for_each([&](auto item) {
    if (item.begin > 0) return;
    Pack<T, N> values = load<N>(x + item.offset);
    for (int k = 0; k < N; ++k) {
      const Channel<acc_t<T>> channel = item.has(k) ? channels[k % kChannels] : next[0];
      values[k] = channel.gated(channel.normalized(values[k]), values[k], layer.has_relu);
    }
    store(y + item.offset, values);
  });
}

template <class T, int N, int kChannels, class Index>
__global__ void apply_backward(const T* x, const T* grad_y, T* grad_x, Layer<acc_t<T>> layer,
                               Tiles<N, kChannels, Index> tiles) {
  using Real = acc_t<T>;
  Channel<Real> channels[kChannels], next[kChannels] = {};
  fetch(channels, layer, tiles, layer.is_training);
  if (kChannels == 1 && tiles.plane % N != 0) fetch<1>(next, layer, tiles, layer.is_training);
  tiles.for_each([&](auto item) {
    if (item.begin > 0) return;
    const Pack<T, N> values = load<N>(x + item.offset);
    Pack<T, N> gradients = load<N>(grad_y + item.offset);
    for (int k = 0; k < N; ++k) {
      const Channel<Real> channel = item.has(k) ? channels[k % kChannels] : next[0];
      const Real direct = channel.gated(gradients[k], values[k], layer.has_relu) * channel.scale;
      const Real indirect = (Real(values[k]) - channel.centre) * channel.slope + channel.offset;
      gradients[k] = layer.is_training ? direct + indirect : direct;
    }
    store(grad_x + item.offset, gradients);
  });
}

// Backward if there is a `grad_y`. It adds up if there are `partials`, and applies if there is an
// `out`.
template <class T, int N, int kChannels, class Index>
void launch(View<const T> x, const T* grad_y, T* out, View<double> partials, Layer<acc_t<T>> layer,
            bool is_channels_last, cudaStream_t stream) {
  const Index groups = x.size[1] / kChannels, plane = is_channels_last ? 1 : x.size[2] * x.size[3];
  const Index inner = is_channels_last ? 1 : ceil_div(plane + (plane % N ? N - 1 : 0), N);
  const Index items = is_channels_last ? layer.count : x.size[0] * inner;
  const int lanes = is_channels_last ? lanes_for(groups, kMaxLanes<kChannels>) : 1;
  const int across = ceil_div(groups, lanes),
            threads = max(threads_for(int64_t{items} * lanes / 4), 2 * kWarp);
  // A thread takes enough packs to be worth its reduction, but few enough to keep the GPU full.
  auto cut = [&](int64_t max_tiles) -> Tiles<N, kChannels, Index> {
    const int64_t down = threads / lanes,
                  wanted = int64_t{items} * across / (down * kBlocksToFillAGpu);
    const int64_t each =
        max(min(max(wanted, int64_t{4}), int64_t{32}), ceil_div(items, down * max_tiles));
    return {groups, inner, items, plane, lanes, across, int(down * each)};
  };
  if (partials.data) {
    const auto tiles = cut(partials.size[1]);
    const int64_t down = ceil_div(items, tiles.length);
    if (down > 0 && grad_y) {
      add_up_backward<<<down * across, threads, 0, stream>>>(x.data, grad_y, partials.data, layer,
                                                             tiles);
    } else if (down > 0) {
      add_up_forward<<<down * across, threads, 0, stream>>>(x.data, partials.data, tiles);
    }
    const int channels = lanes_for(x.size[1]);
    add_tiles<<<ceil_div(x.size[1], channels), threads_for(down * channels), 0, stream>>>(
        partials.data, down, layer, channels);
  }
  if (out && items > 0) {
    const auto tiles = cut(INT32_MAX / across);
    const int blocks = ceil_div(items, tiles.length) * across;
    if (grad_y) {
      apply_backward<<<blocks, threads, 0, stream>>>(x.data, grad_y, out, layer, tiles);
    } else {
      apply_forward<<<blocks, threads, 0, stream>>>(x.data, out, layer, tiles);
    }
  }
  check(cudaGetLastError());
}

// The images are all contiguous or all channels-last, and aligned to 16 bytes.
template <class T>
void normalize(View<const T> x, View<const T> grad_y, View<T> out, View<const acc_t<T>> weight,
               View<const acc_t<T>> bias, View<double> statistics, View<double> sums,
               View<double> partials, double eps, bool is_backward, bool adds_up, bool has_relu,
               bool is_training, cudaStream_t stream) {
  if (x.size[1] == 0) return;
  const Layer<acc_t<T>> layer{weight,   bias,       statistics, sums, eps, x.numel() / x.size[1],
                              has_relu, is_training};
  constexpr int N = kPack<T>;
  const bool is_channels_last = x.size[1] > 1 && x.is_channels_last();
  auto run = launch<T, 1, 1, int>;
  if (!fits_int(x.numel())) {
    run = launch<T, 1, 1, int64_t>;
  } else if (is_channels_last && x.size[1] % N == 0) {
    run = launch<T, N, N, int>;
  } else if (!is_channels_last && x.size[2] * x.size[3] >= N && x.numel() % N == 0) {
    run = launch<T, N, 1, int>;
  }
  run(x, grad_y.data, out.data, partials, layer, is_channels_last, stream);
}
