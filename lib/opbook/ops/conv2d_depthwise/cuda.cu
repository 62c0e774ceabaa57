// Depthwise convolution on the GPU. x is (N, C, H, W), y is (N, C * m, Ho, Wo), and the weight is
// (C * m, 1, kh, kw): a channel's m filters lie together.
//
// The fast kernels take the usual windows: square, of 3, 5 or 7 cells, with a stride of 1 or 2 and
// one filter a channel. Both numbers are known at compile time, so their loops unroll. A thread
// takes a strip of 4 outputs down a column, and each input that it loads serves several of them.
//
// x's gradient is a convolution too: of y's gradient, with the filter turned by half a circle. For
// a stride of 2 that gradient is first spread out, with zeros between its cells.
#include <opbook/common.h>

using namespace opbook;

constexpr int kStrip = 4, kUsualSharedBytes = 16 * 1024, kMaxSharedBytes = 40 * 1024;
constexpr int kChannelLanes = 8;  // their packs make up a line of the cache

struct Shape {
  int samples, channels, height, width, out_height, out_width, top_padding, left_padding;
  int spread;     // 1 if the input's cells lie two apart, else 0
  int band_rows;  // for the kernels on planes

  // The input's row or column at this place of the spread-out image, or -1 if there is none.
  __device__ int source(int place, int inputs) const {
    return place >= 0 && (place & spread) == 0 && place >> spread < inputs ? place >> spread : -1;
  }
};

// Contiguous memory. A block takes a band of whole rows of one plane, which lie end to end. So it
// moves them to and from shared memory in packs, whatever the width.
template <class T, int K, int kStride>
struct Band {
  int top, rows, first_input;
  T *outputs, *inputs;  // in shared memory

  // Fetches the inputs. `y` is where the band's outputs lie in global memory.
  __device__ Band(const T* plane, const T* y, int top, const Shape& s)
      : top(top), rows(min(s.band_rows, s.out_height - top)) {
    extern __shared__ float4 shared[];
    const int highest = top * kStride - s.top_padding,
              lowest = highest + (rows - 1) * kStride + K - 1;
    first_input = min(max(highest + s.spread, 0) >> s.spread, s.height);
    const int count = max(min((lowest >> s.spread) + 1, s.height) - first_input, 0);
    const T* from = plane + first_input * s.width;
    outputs = reinterpret_cast<T*>(shared) + misalignment(y);
    inputs = reinterpret_cast<T*>(shared + s.band_rows * s.out_width / kPack<T> + 2) +
             misalignment(from);
    copy_rows(inputs, s.width, from, s.width, count, s.width);
  }

  // Calls body(output of the strip, tap, input), for the strip that starts at the band's (i, j).
  template <class Body>
  __device__ void slide(int i, int j, const Shape& s, const Body& body) const {
    const int reach = (min(kStrip, rows - i) - 1) * kStride + K;
#pragma unroll
    for (int down = 0; down < (kStrip - 1) * kStride + K; ++down) {
      const int row =
          down < reach ? s.source((top + i) * kStride - s.top_padding + down, s.height) : -1;
#pragma unroll
      for (int b = 0; b < K; ++b) {
        const int column = s.source(j * kStride - s.left_padding + b, s.width);
        const acc_t<T> input =
            row < 0 || column < 0 ? 0 : acc_t<T>(inputs[(row - first_input) * s.width + column]);
#pragma unroll
        for (int k = 0; k < kStrip; ++k) {
          const int a = down - k * kStride;
          if (a >= 0 && a < K) body(k, a * K + b, input);
        }
      }
    }
  }
};

template <class T, int K, int kStride>
__global__ void convolve_planes(const T* x, const T* weight, const T* bias, T* y, Shape s,
                                bool turns) {
  using Real = acc_t<T>;
  __shared__ Real taps[K * K];
  const int bands = (s.out_height + s.band_rows - 1) / s.band_rows;
  const int plane = blockIdx.x / bands, top = blockIdx.x % bands * s.band_rows,
            c = plane % s.channels;
  y += (plane * s.out_height + top) * s.out_width;
  const Band<T, K, kStride> band(x + plane * s.height * s.width, y, top, s);
  for (int tap = threadIdx.x; tap < K * K; tap += blockDim.x) {
    taps[turns ? K * K - 1 - tap : tap] = weight[c * K * K + tap];
  }
  const Real start = bias ? Real(bias[c]) : 0;
  __syncthreads();

  const int strips = (band.rows + kStrip - 1) / kStrip * s.out_width;
  for (int strip = threadIdx.x; strip < strips; strip += blockDim.x) {
    const int i = strip / s.out_width * kStrip, j = strip % s.out_width;
    Real sums[kStrip];
    for (int k = 0; k < kStrip; ++k) sums[k] = start;
    band.slide(i, j, s, [&](int k, int tap, Real input) { sums[k] += taps[tap] * input; });
    for (int k = 0; k < kStrip; ++k) {
      if (i + k < band.rows) band.outputs[(i + k) * s.out_width + j] = sums[k];
    }
  }
  __syncthreads();
  copy_rows(y, s.out_width, band.outputs, s.out_width, band.rows, s.out_width);
}

// The weight's gradient. Block (c, piece) takes its share of channel c's bands, and writes its sums
// to `partials`, which is (pieces, C, taps + 1). The last tap is the bias, whose input is 1.
template <class T, int K, int kStride>
__global__ void correlate_planes(const T* x, const T* grad_y, acc_t<T>* partials, Shape s) {
  using Real = acc_t<T>;
  const int bands = (s.out_height + s.band_rows - 1) / s.band_rows, c = blockIdx.x;
  Real sums[K * K + 1] = {};
  for (int item = blockIdx.y; item < s.samples * bands; item += gridDim.y) {
    const int plane = item / bands * s.channels + c, top = item % bands * s.band_rows;
    const T* from = grad_y + (plane * s.out_height + top) * s.out_width;
    const Band<T, K, kStride> band(x + plane * s.height * s.width, from, top, s);
    copy_rows(band.outputs, s.out_width, from, s.out_width, band.rows, s.out_width);
    __syncthreads();
    const int strips = (band.rows + kStrip - 1) / kStrip * s.out_width;
    for (int strip = threadIdx.x; strip < strips; strip += blockDim.x) {
      const int i = strip / s.out_width * kStrip, j = strip % s.out_width;
      Real gradients[kStrip];
      for (int k = 0; k < kStrip; ++k) {
        gradients[k] = i + k < band.rows ? Real(band.outputs[(i + k) * s.out_width + j]) : 0;
        sums[K * K] += gradients[k];
      }
      band.slide(i, j, s, [&](int k, int tap, Real input) {
        if (i + k < band.rows) sums[tap] += gradients[k] * input;
      });
    }
    __syncthreads();  // before the next band writes over this one
  }
  const Real* totals = block_sums<1>(sums, 1);
  for (int tap = threadIdx.x; tap <= K * K; tap += blockDim.x) {
    partials[(blockIdx.y * s.channels + c) * (K * K + 1) + tap] = totals[tap];
  }
}

// Channels-last memory. A thread takes a pack of channels, so every access is aligned as it is.
// Neighbouring threads read much the same pixels, and the cache serves those.
template <class T, int K, int kStride>
struct Strip {
  static constexpr int N = kPack<T>;
  int sample, i, j;

  __device__ Strip(int number, const Shape& s) {
    const int down = (s.out_height + kStrip - 1) / kStrip;
    sample = number / (down * s.out_width), i = number / s.out_width % down * kStrip,
    j = number % s.out_width;
  }
  static __host__ __device__ int count(const Shape& s) {
    return s.samples * ((s.out_height + kStrip - 1) / kStrip) * s.out_width;
  }
  __device__ int output(int k, const Shape& s) const {
    return ((sample * s.out_height + i + k) * s.out_width + j) * s.channels;
  }

  // Calls body(output of the strip, row of the window, inputs), for column b of the window.
  template <class Body>
  __device__ void slide(const T* x, int b, const Shape& s, const Body& body) const {
    const int column = s.source(j * kStride - s.left_padding + b, s.width);
#pragma unroll
    for (int down = 0; down < (kStrip - 1) * kStride + K; ++down) {
      const int row = s.source(i * kStride - s.top_padding + down, s.height);
      Pack<T, N> inputs = {};
      if (row >= 0 && column >= 0)
        inputs = load<N>(x + ((sample * s.height + row) * s.width + column) * s.channels);
#pragma unroll
      for (int k = 0; k < kStrip; ++k) {
        const int a = down - k * kStride;
        if (a >= 0 && a < K) body(k, a, inputs);
      }
    }
  }
};

// Here `weight` is (taps, C).
template <class T, int K, int kStride>
__global__ void convolve_pixels(const T* x, const T* weight, const T* bias, T* y, Shape s,
                                bool turns) {
  using Real = acc_t<T>;
  constexpr int N = kPack<T>;
  const int thread = blockIdx.x * blockDim.x + threadIdx.x, packs = s.channels / N,
            c = thread % packs * N;
  if (thread / packs >= Strip<T, K, kStride>::count(s)) return;
  const Strip<T, K, kStride> strip(thread / packs, s);
  Pack<T, N> start = {};
  if (bias) start = load<N>(bias + c);
  Real sums[kStrip][N];
  for (int k = 0; k < kStrip; ++k) {
    for (int v = 0; v < N; ++v) sums[k][v] = start[v];
  }
#pragma unroll 1
  for (int b = 0; b < K; ++b) {
    Pack<T, N> taps[K];
    for (int a = 0; a < K; ++a) {
      taps[a] = load<N>(weight + (turns ? K * K - 1 - (a * K + b) : a * K + b) * s.channels + c);
    }
    strip.slide(x + c, b, s, [&](int k, int a, const Pack<T, N>& inputs) {
      for (int v = 0; v < N; ++v) sums[k][v] += Real(taps[a][v]) * Real(inputs[v]);
    });
  }
  for (int k = 0; k < kStrip; ++k) {
    Pack<T, N> outputs;
    for (int v = 0; v < N; ++v) outputs[v] = sums[k][v];
    if (strip.i + k < s.out_height) store(y + strip.output(k, s) + c, outputs);
  }
}

// Block (channels, piece, b) takes column b of the window, so that the sums fit in registers.
// Here `partials` is (pieces, taps + 1, C).
template <class T, int K, int kStride>
__global__ void correlate_pixels(const T* x, const T* grad_y, acc_t<T>* partials, Shape s,
                                 int lanes) {
  using Real = acc_t<T>;
  constexpr int N = kPack<T>;
  const int b = blockIdx.z, first = blockIdx.x * lanes * N, c = first + threadIdx.x % lanes * N;
  const int down = blockDim.x / lanes, count = c < s.channels ? Strip<T, K, kStride>::count(s) : 0;
  Real sums[(K + 1) * N] = {};
  for (int number = blockIdx.y * down + threadIdx.x / lanes; number < count;
       number += gridDim.y * down) {
    const Strip<T, K, kStride> strip(number, s);
    Pack<T, N> gradients[kStrip] = {};
    for (int k = 0; k < kStrip; ++k) {
      if (strip.i + k < s.out_height) gradients[k] = load<N>(grad_y + strip.output(k, s) + c);
      for (int v = 0; v < N; ++v) sums[K * N + v] += Real(gradients[k][v]);
    }
    strip.slide(x + c, b, s, [&](int k, int a, const Pack<T, N>& inputs) {
      if (strip.i + k >= s.out_height) return;
      for (int v = 0; v < N; ++v) sums[a * N + v] += Real(gradients[k][v]) * Real(inputs[v]);
    });
  }
  const Real* totals = block_sums<kChannelLanes>(sums, lanes);
  for (int at = threadIdx.x; at < (K + (b == 0)) * lanes * N; at += blockDim.x) {
    const int a = at / (lanes * N), own = at % (lanes * N), tap = a < K ? a * K + b : K * K;
    if (first + own >= s.channels) continue;
    partials[(blockIdx.y * (K * K + 1) + tap) * s.channels + first + own] =
        totals[(a * N + own % N) * lanes + own / N];
  }
}

// Any window and any strides. A thread takes a cell that it writes, in the order of memory.
template <class T>
__global__ void convolve_strided(View<const T> x, View<const T> weight, View<const T> bias,
                                 View<T> y, Window window) {
  using Real = acc_t<T>;
  const int64_t first = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  for (int64_t at = first; at < y.numel(); at += int64_t{gridDim.x} * blockDim.x) {
    const auto [n, filter, i, j] = Place(at, y, y.stride[1] == 1);
    const int64_t c = filter / (y.size[1] / x.size[1]);
    Real sum = bias.data ? Real(bias(0, 0, 0, filter)) : 0;
    for (int64_t a = 0; a < window.rows.kernel; ++a) {
      const int64_t row = window.rows.source(i, a, x.size[2]);
      for (int64_t b = 0; row >= 0 && b < window.columns.kernel; ++b) {
        const int64_t column = window.columns.source(j, b, x.size[3]);
        if (column >= 0) sum += Real(weight(filter, 0, a, b)) * Real(x(n, c, row, column));
      }
    }
    y(n, filter, i, j) = sum;
  }
}

// Each input gathers from the outputs that read it, so no atomics are needed.
template <class T>
__global__ void gather_strided(View<T> grad_x, View<const T> weight, View<const T> grad_y,
                               Window window) {
  using Real = acc_t<T>;
  const int64_t first = int64_t{blockIdx.x} * blockDim.x + threadIdx.x,
                m = grad_y.size[1] / grad_x.size[1];
  for (int64_t at = first; at < grad_x.numel(); at += int64_t{gridDim.x} * blockDim.x) {
    const auto [n, c, row, column] = Place(at, grad_x, grad_x.stride[1] == 1);
    Real sum = 0;
    for (int64_t a = 0; a < window.rows.kernel; ++a) {
      const int64_t i = window.rows.reader(row, a, grad_y.size[2]);
      for (int64_t b = 0; i >= 0 && b < window.columns.kernel; ++b) {
        const int64_t j = window.columns.reader(column, b, grad_y.size[3]);
        for (int64_t filter = c * m; j >= 0 && filter < (c + 1) * m; ++filter) {
          sum += Real(weight(filter, 0, a, b)) * Real(grad_y(n, filter, i, j));
        }
      }
    }
    grad_x(n, c, row, column) = sum;
  }
}

// Block (filters, piece) sums each tap in turn. In channels-last memory its lanes take neighbouring
// filters, and otherwise it has one.
template <class T>
__global__ void correlate_strided(View<const T> x, View<const T> grad_y, acc_t<T>* partials,
                                  Window window, int lanes) {
  using Real = acc_t<T>;
  const int64_t filters = grad_y.size[1], height = grad_y.size[2], width = grad_y.size[3],
                taps = window.taps();
  const int64_t filter = int64_t{blockIdx.x} * lanes + threadIdx.x % lanes,
                c = filter / (filters / x.size[1]);
  const int64_t pixels = filter < filters ? grad_y.numel() / filters : 0, down = blockDim.x / lanes;
  for (int64_t tap = 0; tap <= taps; ++tap) {
    const int64_t a = tap / window.columns.kernel, b = tap % window.columns.kernel;
    Real sum[1] = {};
    for (int64_t at = blockIdx.y * down + threadIdx.x / lanes; at < pixels;
         at += gridDim.y * down) {
      const int64_t n = at / (height * width), i = at / width % height, j = at % width;
      const int64_t row = window.rows.source(i, a, x.size[2]),
                    column = window.columns.source(j, b, x.size[3]);
      if (tap < taps && (row < 0 || column < 0)) continue;
      sum[0] += Real(grad_y(n, filter, i, j)) * (tap < taps ? Real(x(n, c, row, column)) : 1);
    }
    const Real* totals = block_sums<kWarp>(sum, lanes);
    if (threadIdx.x < lanes && filter < filters) {
      partials[(blockIdx.y * (taps + 1) + tap) * filters + filter] = totals[threadIdx.x];
    }
  }
}

// The fast kernels for one window, and how to launch them.
template <class T>
struct Plan {
  decltype(&convolve_planes<T, 3, 1>) convolve = nullptr;  // null if none suits
  decltype(&correlate_planes<T, 3, 1>) correlate_in_planes = nullptr;
  decltype(&correlate_pixels<T, 3, 1>) correlate_in_pixels = nullptr;
  Shape shape;
  int blocks, threads, shared_bytes = 0;
  bool is_channels_last;

  template <int K, int kStride>
  void choose(int kernel, int stride) {
    if (kernel != K || stride != kStride) return;
    convolve = is_channels_last ? convolve_pixels<T, K, kStride> : convolve_planes<T, K, kStride>;
    correlate_in_planes = correlate_planes<T, K, kStride>;
    correlate_in_pixels = correlate_pixels<T, K, kStride>;
  }
};

// For a convolution from `in` to `out`. If it `turns`, it is the one that gives x's gradient.
template <class T, class Out>
Plan<T> plan_for(View<const T> in, View<Out> out, Window window, bool turns) {
  const Axis<int64_t> down = window.rows, across = window.columns;
  Plan<T> plan;
  const bool is_usual =
      down.kernel == across.kernel && down.stride == across.stride && down.stride <= 2 &&
      down.dilation == 1 && across.dilation == 1 && in.size[1] == out.size[1] &&
      max(down.padding, across.padding) < down.kernel && down.kernel <= 7 && in.size[1] < (1 << 20);
  if (!is_usual || in.numel() == 0 || !fits_int(in.numel()) || !fits_int(out.numel())) return plan;
  plan.is_channels_last = !in.is_contiguous() || !out.is_contiguous();
  const int kernel = down.kernel, stride = turns ? 1 : down.stride;
  auto padding = [&](int64_t given) { return int(turns ? kernel - 1 - given : given); };
  Shape& s = plan.shape = {int(in.size[0]),           int(in.size[1]),
                           int(in.size[2]),           int(in.size[3]),
                           int(out.size[2]),          int(out.size[3]),
                           padding(down.padding),     padding(across.padding),
                           turns && down.stride == 2, 0};
  if (plan.is_channels_last) {
    if (!in.is_channels_last() || !out.is_channels_last() || s.channels % kPack<T> != 0)
      return plan;
    if (misalignment(in.data) || misalignment(out.data)) return plan;
    plan.threads = 128;
    plan.blocks = ceil_div(Strip<T, 3, 1>::count(s) * (s.channels / kPack<T>), plan.threads);
  } else {
    auto bytes = [&](int64_t rows) -> int64_t {
      const int64_t inputs = min(((rows - 1) * stride + kernel + s.spread) >> s.spread, in.size[2]);
      return (rows * s.out_width + inputs * s.width) * sizeof(T) + 48;  // with room to align both
    };
    int64_t strips = min(ceil_div(s.out_height, kStrip), int64_t{64});
    while (strips > 1 && bytes(strips * kStrip) > kUsualSharedBytes) --strips;
    const int64_t bands = ceil_div(s.out_height, strips * kStrip);
    s.band_rows =
        min(ceil_div(s.out_height, bands * kStrip) * kStrip, out.size[2]);  // of equal heights
    while (s.band_rows > 1 && bytes(s.band_rows) > kMaxSharedBytes) --s.band_rows;
    if (bytes(s.band_rows) > kMaxSharedBytes) return plan;
    plan.shared_bytes = bytes(s.band_rows);
    plan.threads =
        threads_for(max(ceil_div(s.band_rows, kStrip) * s.out_width, int64_t{2 * kWarp}));
    plan.blocks = s.samples * s.channels * ceil_div(s.out_height, s.band_rows);
  }
  plan.template choose<3, 1>(kernel, stride), plan.template choose<3, 2>(kernel, stride);
  plan.template choose<5, 1>(kernel, stride), plan.template choose<5, 2>(kernel, stride);
  plan.template choose<7, 1>(kernel, stride), plan.template choose<7, 2>(kernel, stride);
  return plan;
}

// Returns false if no fast kernel suits. The bias is contiguous, and aligned to 16 bytes.
template <class T>
bool convolve_fast(View<const T> in, View<const T> weight, const T* bias, View<T> out,
                   Window window, bool turns, cudaStream_t stream) {
  const Plan<T> plan = plan_for(in, out, window, turns);
  if (!plan.convolve) return false;
  if (plan.is_channels_last ? !weight.is_dense({0, 3, 2, 1}) || misalignment(weight.data)
                            : !weight.is_contiguous())
    return false;
  const auto kernel = plan.convolve;
  kernel<<<plan.blocks, plan.threads, plan.shared_bytes, stream>>>(in.data, weight.data, bias,
                                                                   out.data, plan.shape, turns);
  return true;
}

template <class T>
void forward(View<const T> x, View<const T> weight, View<const T> bias, View<T> y, Window window,
             cudaStream_t stream) {
  if (y.numel() > 0 && !convolve_fast(x, weight, bias.data, y, window, false, stream)) {
    convolve_strided<<<blocks_for(y.numel()), kMaxThreads, 0, stream>>>(x, weight, bias, y, window);
  }
  check(cudaGetLastError());
}

template <class T>
void input_gradient(View<T> grad_x, View<const T> weight, View<const T> grad_y, Window window,
                    cudaStream_t stream) {
  if (grad_x.numel() > 0 &&
      !convolve_fast<T>(grad_y, weight, nullptr, grad_x, window, true, stream)) {
    gather_strided<<<blocks_for(grad_x.numel()), kMaxThreads, 0, stream>>>(grad_x, weight, grad_y,
                                                                           window);
  }
  check(cudaGetLastError());
}

// `sums` gets each filter's taps and then its bias. `partials` has room for some such tables.
template <class T>
void weight_gradient(View<const T> x, View<const T> grad_y, View<T> sums, View<acc_t<T>> partials,
                     Window window, cudaStream_t stream) {
  const int64_t filters = grad_y.size[1];
  // A kernel whose lanes take neighbouring filters writes its tables transposed.
  View<T> table{sums.data, {1, 1, sums.size[3], filters}, {0, 0, 1, sums.size[3]}};
  int64_t pieces = grad_y.numel() > 0 ? partials.size[2] : 0;
  if (pieces > 0) {
    const Plan<T> plan = plan_for(x, grad_y, window, false);
    if (!plan.convolve) {
      const int lanes = grad_y.stride[1] == 1 ? lanes_for(filters) : 1;
      const int threads = threads_for(grad_y.numel() / filters * lanes / 4);
      correlate_strided<<<dim3(ceil_div(filters, lanes), pieces), threads, 0, stream>>>(
          x, grad_y, partials.data, window, lanes);
    } else if (plan.is_channels_last) {
      const int lanes = lanes_for(filters / kPack<T>, kChannelLanes);
      const dim3 grid(ceil_div(filters, lanes * kPack<T>), pieces, window.columns.kernel);
      const auto kernel = plan.correlate_in_pixels;
      kernel<<<grid, plan.threads, 0, stream>>>(x.data, grad_y.data, partials.data, plan.shape,
                                                lanes);
    } else {
      table = sums, pieces = min(pieces, plan.blocks / filters);
      const auto kernel = plan.correlate_in_planes;
      kernel<<<dim3(filters, pieces), plan.threads, plan.shared_bytes, stream>>>(
          x.data, grad_y.data, partials.data, plan.shape);
    }
    check(cudaGetLastError());
  }
  sum_partials(partials.data, pieces, table, stream);
}
