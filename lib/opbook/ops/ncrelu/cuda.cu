// NCReLU on the GPU. Seen as rows, each row of x becomes two rows of y, side by side. A row is a
// sample, or in channels-last memory a pixel.
#include <opbook/common.h>

using namespace opbook;

// Every comparison with NaN is false, so NaN passes to both halves, as it does through torch.relu.
// Zero passes to neither, so its gradient is zero.
template <class T>
__device__ T if_positive(T x, T value) {
  return acc_t<T>(x) <= 0 ? T(0.0f) : value;
}

template <class T>
__device__ T if_negative(T x, T value) {
  return acc_t<T>(x) >= 0 ? T(0.0f) : value;
}

template <class T>
__device__ T gradient(T x, T grad_positive, T grad_negative) {
  return acc_t<T>(if_positive(x, grad_positive)) + acc_t<T>(if_negative(x, grad_negative));
}

// For dense tensors. A thread takes N neighbours, which must not straddle two rows.
template <class T, int N>
__global__ void ncrelu_dense(const T* x, T* y, int count, int width) {
  const int i = (blockIdx.x * blockDim.x + threadIdx.x) * N;
  if (i >= count) return;
  const Pack<T, N> values = load<N>(x + i);
  Pack<T, N> positive, negative;
  for (int k = 0; k < N; ++k) {
    positive[k] = if_positive(values[k], values[k]);
    negative[k] = if_negative(values[k], values[k]);
  }
  const int out = i + i / width * width;
  store(y + out, positive);
  store(y + out + width, negative);
}

template <class T, int N>
__global__ void ncrelu_dense_backward(const T* x, const T* grad_y, T* grad_x, int count,
                                      int width) {
  const int i = (blockIdx.x * blockDim.x + threadIdx.x) * N;
  if (i >= count) return;
  const int out = i + i / width * width;
  const Pack<T, N> positive = load<N>(grad_y + out), negative = load<N>(grad_y + out + width);
  Pack<T, N> values = load<N>(x + i);
  for (int k = 0; k < N; ++k) values[k] = gradient(values[k], positive[k], negative[k]);
  store(grad_x + i, values);
}

// For any strides and any size. With a `grad_y` it is backward, and `out` is x's gradient.
template <class T>
__global__ void ncrelu_strided(View<const T> x, View<const T> grad_y, View<T> out) {
  const int64_t channels = x.size[1];
  const int64_t first = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  for (int64_t at = first; at < x.numel(); at += int64_t{gridDim.x} * blockDim.x) {
    const auto [n, c, i, j] = Place(at, x, out.stride[1] == 1);
    const T value = x(n, c, i, j);
    if (grad_y.data) {
      out(n, c, i, j) = gradient(value, grad_y(n, c, i, j), grad_y(n, channels + c, i, j));
    } else {
      out(n, c, i, j) = if_positive(value, value);
      out(n, channels + c, i, j) = if_negative(value, value);
    }
  }
}

// Returns the width of x's rows, or 0 if the two tensors do not suit the dense kernels.
template <class T, class U>
int dense_width(View<T> x, View<U> y) {
  if (!fits_int(y.numel())) return 0;
  if (x.is_contiguous() && y.is_contiguous()) return x.numel() / x.size[0];
  return x.is_channels_last() && y.is_channels_last() ? x.size[1] : 0;
}

template <class T>
void forward(View<const T> x, View<T> y, cudaStream_t stream) {
  const int64_t count = x.numel();
  if (count == 0) return;
  constexpr int N = kPack<T>;
  const int width = dense_width(x, y);
  if (width == 0) {
    ncrelu_strided<T><<<blocks_for(count), kMaxThreads, 0, stream>>>(x, View<const T>{}, y);
  } else if (width % N != 0 || misalignment(x.data)) {
    ncrelu_dense<T, 1><<<blocks_for(count), kMaxThreads, 0, stream>>>(x.data, y.data, count, width);
  } else {
    ncrelu_dense<T, N>
        <<<blocks_for(count / N), kMaxThreads, 0, stream>>>(x.data, y.data, count, width);
  }
  check(cudaGetLastError());
}

template <class T>
void backward(View<const T> x, View<const T> grad_y, View<T> grad_x, cudaStream_t stream) {
  const int64_t count = x.numel();
  if (count == 0) return;
  constexpr int N = kPack<T>;
  const int width = dense_width(x, grad_y);
  if (width == 0 || width != dense_width(grad_x, grad_y)) {
    ncrelu_strided<T><<<blocks_for(count), kMaxThreads, 0, stream>>>(x, grad_y, grad_x);
  } else if (width % N != 0 || misalignment(x.data) || misalignment(grad_y.data)) {
    ncrelu_dense_backward<T, 1><<<blocks_for(count), kMaxThreads, 0, stream>>>(
        x.data, grad_y.data, grad_x.data, count, width);
  } else {
    ncrelu_dense_backward<T, N><<<blocks_for(count / N), kMaxThreads, 0, stream>>>(
        x.data, grad_y.data, grad_x.data, count, width);
  }
  check(cudaGetLastError());
}
