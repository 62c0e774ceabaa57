// A use of everything that the simulator supports. nvcc compiles this file as it stands.
#include <assert.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <math_constants.h>
#include <stdint.h>
#include <stdio.h>

#define ALL 0xffffffffu
#define LAUNCH(kernel, threads, ...) kernel<<<1, threads>>>(__VA_ARGS__)

__device__ __forceinline__ int flat(uint3 index, dim3 size) {
  return (index.z * size.y + index.y) * size.x + index.x;
}

extern "C" __global__ void coordinates(int* out) {
  const int threads = blockDim.x * blockDim.y * blockDim.z;
  int* own = out + 7 * (flat(blockIdx, gridDim) * threads + flat(threadIdx, blockDim));
  own[0] = blockIdx.z, own[1] = blockIdx.y, own[2] = blockIdx.x;
  own[3] = threadIdx.z, own[4] = threadIdx.y, own[5] = threadIdx.x;
  own[6] = __shfl_sync(__activemask(), flat(threadIdx, blockDim), 0) / warpSize;
}

// Templates, and launches from host code

namespace library {
template <class T, int kSize>
__device__ __noinline__ T block_sum(T value) {
  static __shared__ __align__(16) T partial[kSize];
  partial[threadIdx.x] = value;
  for (int half = kSize / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
  }
  __syncthreads();
  return partial[0];
}

template <class T, int kSize = (2 > 1) * 64>
__global__ void __launch_bounds__(kSize, 1) sum_and_count(const T* x, T* out, const T* bias) {
  const T sum = block_sum<T, kSize>(x[threadIdx.x]);
  const int count = block_sum<int, kSize>(x[threadIdx.x] > 0);
  if (threadIdx.x == 0) out[0] = sum + (bias ? *bias : 0), out[1] = count;
}
}  // namespace library

template <class Body>
__global__ void each(int n, Body body) {
  for (int i = threadIdx.x; i < n; i += blockDim.x) body(i);
}

static __global__ void increment(float* x) { x[threadIdx.x] += 1; }

int launch_in_every_way(const float* x, float* out) {
  int evaluated = 0;
  library::sum_and_count<float><<<1, 64>>>(x, out, NULL);
  ::library::sum_and_count<float, (128 >> 2)> <<<dim3(1), dim3(32), 0, 0>>> (x, out + 2, x);
  if (x) increment<<<1 << 0, 8 >> 2>>>(out + 4 + evaluated++);
  void (*kernels[])(float*) = {increment};
  kernels[0]<<<1, 1>>>(out + 4);
  (*kernels)<<<1, 1>>>(out + 4);
  LAUNCH(increment, 1, out + 5);
  each<<<1, 2>>>(3, [=] __device__(int i) { out[6 + i] = 10 * i; });
  return evaluated;
}

int launch_bounded(const float* x, float* out, int threads) {
  library::sum_and_count<float><<<1, threads>>>(x, out, nullptr);
  return cudaGetLastError() != cudaSuccess;
}

// Shared, constant and device memory

__shared__ float at_file_scope;

__global__ void reverse(float* x, int n) {
  extern __shared__ __align__(sizeof(float)) unsigned char raw[];
  extern __shared__ float tile[];
  [[maybe_unused]] __shared__ struct {
    int last;
  } facts;
  const int t = threadIdx.x;
  if (t >= n) return;
  if (t == 0) at_file_scope = 100, facts.last = n - 1;
  auto put = [=](float value) { tile[t] = value; };  // must not capture a copy
  put(x[t]);
  __syncthreads();
  x[t] = reinterpret_cast<float*>(raw)[facts.last - t] + at_file_scope;
}

__global__ void use_much_shared(float* y, int n) {
  extern __shared__ float much[];
  much[n - 1] = 7;
  y[0] = much[n - 1];
}

int launch_with_much_shared(float* y, int bytes, bool asks_first) {
  if (asks_first) {
    cudaFuncSetAttribute(use_much_shared, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
  }
  use_much_shared<<<1, 1, bytes>>>(y, bytes / 4);
  return cudaGetLastError() != cudaSuccess;
}

__constant__ float taps[2][2] = {{1, 2}, {3, 4}}, gain;
__device__ __constant__ int shift = 5;
__device__ int calls{0};
__device__ constexpr int kTaps = 4;

__global__ void filter(const float* x, float* y) {
  float values[kTaps];
  for (int k = 0; k < kTaps; ++k) values[k] = x[k] * taps[k / 2][k % 2];
  *y = gain * (values[0] + values[1] + values[2] + values[3]) + shift;
  ++calls;
}

int filter_through_own_memory(float* y, float by) {
  const float on_host[4] = {1, 1, 1, 2};
  float* on_device;
  int before, after;
  cudaMalloc((void**)&on_device, sizeof on_host);
  cudaMemcpy(on_device, on_host, sizeof on_host, cudaMemcpyHostToDevice);
  cudaMemcpyToSymbol(gain, &by, sizeof by);
  cudaMemcpyFromSymbol(&before, calls, sizeof before);
  filter<<<1, 1>>>(on_device, y);
  cudaMemset(on_device, 0, 3 * sizeof(float));
  filter<<<1, 1>>>(on_device, y + 1);
  cudaDeviceSynchronize();
  cudaMemcpyFromSymbol(&after, calls, sizeof after);
  cudaFree(on_device);
  return after - before;
}

// Barriers and warps

__global__ void count_votes(int* out, int n) {
  const int t = threadIdx.x;
  if (t >= n) return;
  const int count = __syncthreads_count(t % 3 == 0);
  const int every = __syncthreads_and(t < 1000), not_every = __syncthreads_and(t > 0);
  const int some = __syncthreads_or(t == 5), none = __syncthreads_or(t < 0);
  if (t == 0) out[0] = count, out[1] = every, out[2] = not_every, out[3] = some, out[4] = none;
}

__global__ void shuffles(const double* x, double* out, int argument, int width) {
  const int t = threadIdx.x;
  out[t] = __shfl_sync(ALL, x[t], argument, width);
  out[64 + t] = __shfl_up_sync(ALL, float(x[t]), argument, width);
  out[128 + t] = __shfl_down_sync(ALL, short(x[t]), argument, width);
  out[192 + t] = __half2float(__shfl_xor_sync(ALL, __double2half(x[t]), argument, width));
}

__global__ void votes(const int* x, int64_t* out) {
  const int t = threadIdx.x;
  const unsigned odd = __ballot_sync(ALL, t % 2), mask = t % 2 ? odd : ~odd;
  int all_match;
  out[t] = __ballot_sync(mask, x[t]);
  out[32 + t] = __any_sync(mask, x[t]) + 2 * __all_sync(mask, x[t]);
  out[64 + t] = __match_any_sync(ALL, x[t]);
  out[96 + t] = __match_all_sync(mask, x[t], &all_match);
  out[96 + t] += all_match;
  if (t < 16) {  // the same call from two places is one call
    out[128 + t] = __shfl_sync(ALL, t, 31);
  } else {
    out[128 + t] = __shfl_sync(ALL, -t, 3);
  }
}

// Atomics

__device__ float atomic_max(float* address, float value) {
  int* word = reinterpret_cast<int*>(address);
  int old = *word, assumed;
  do {
    assumed = old;
    old = atomicCAS(word, assumed, __float_as_int(fmaxf(value, __int_as_float(assumed))));
  } while (old != assumed);
  return __int_as_float(old);
}

__global__ void atomics(int* ints, float* floats, double* wide, half* narrow) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  unsigned* naturals = reinterpret_cast<unsigned*>(ints);
  atomicAdd(ints, i), atomicSub(ints + 1, 2), atomicMin(ints + 2, -i), atomicMax(ints + 3, i);
  atomicOr(ints + 4, 1 << i % 5), atomicXor(ints + 5, i + 1), atomicAnd(ints + 6, 0);
  atomicInc(naturals + 7, 9), atomicDec(naturals + 8, 9), atomicExch(ints + 9, 4);
  atomicAdd(floats, 0.5f), atomic_max(floats + 1, i % 17);
  atomicAdd(wide, 1.0 + 1.0 / (1ll << 40)), atomicAdd(narrow + i % 2, __float2half(1));
}

__global__ void under_a_lock(int* lock, int* total) {
  for (bool is_done = false; !is_done;) {
    if (atomicCAS(lock, 0, 1) == 0) {
      __threadfence();
      *static_cast<volatile int*>(total) = *static_cast<volatile int*>(total) + 1;
      __threadfence();
      atomicExch(lock, 0);
      is_done = true;
    }
  }
}

// Numbers

__global__ void vectors(const float4* x, float2* y, uchar4* bytes, int* layout) {
  union {
    float4 vector;
    float parts[4];
  } quad;
  quad.vector = __ldg(x + threadIdx.x);
  float2 sums = {quad.parts[0] + quad.parts[1]};
  sums.y = x[threadIdx.x].z + quad.vector.w;
  y[threadIdx.x] = sums;
  bytes[threadIdx.x] = make_uchar4(1, 2, 3, threadIdx.x);
  const int sizes[] = {sizeof(float3), alignof(float3), sizeof(int4),   alignof(int4),
                       alignof(char2), sizeof(double2), alignof(short4), sizeof(half2)};
  if (threadIdx.x == 0) memcpy(layout, sizes, sizeof sizes);
}

__global__ void narrow(const float* x, half* halves, __nv_bfloat16* brains, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) halves[i] = __float2half(x[i]), brains[i] = x[i];
}

__global__ void widen(const half* halves, const nv_bfloat16* brains, float* y, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = halves[i], y[n + i] = __bfloat162float(brains[i]);
}

__global__ void narrow_arithmetic(const half2* a, const half2* b, half2* out, half by) {
  const int t = threadIdx.x;
  out[t] = __hadd2(a[t], __hneg2(-b[t]));
  out[32 + t] = __halves2half2(a[t].x * by, __hmax(__high2half(a[t]), b[t].y));
  const float2 wide = __half22float2(a[t]);
  out[64 + t] = __floats2half2_rn(wide.y, a[t].x < b[t].x);
}

__global__ void functions(const float* x, float* y) {
  const float v = x[threadIdx.x];
  float sine, cosine;
  sincosf(v, &sine, &cosine);
  const float results[] = {expf(v),   __expf(v), logf(v),        __logf(v),    sqrt(v),
                           rsqrtf(v), tanhf(v),  erff(v),        powf(v, 1.5), sine,
                           cosine,    exp10f(v), normcdff(v),    floorf(min(v, CUDART_INF_F)),    __fdividef(1, v),
                           min(v, 1.0f), float(max(v, 1.0)), fmaf(v, v, v), __saturatef(v), abs(-v)};
  for (int k = 0; k < 20; ++k) y[k * blockDim.x + threadIdx.x] = results[k];
}

__global__ void integers(int64_t* y, float huge) {
  const int64_t results[] = {
      __popc(0xf0f0),       __ffs(8),           __clz(1),
      __clz(0),             __brev(3),          __umulhi(1u << 31, 6),
      min(-1, 1u),          __float2int_rn(2.5), __float2int_rd(-0.5),
      __float2int_rz(huge), __float2uint_rn(-huge), __float_as_uint(1)};
  memcpy(y, results, sizeof results);
}

__global__ void greet(const float* x) {
  assert(x != nullptr);
  printf("thread %d of block %u: %.1f %s\n", threadIdx.x, blockIdx.x, x[threadIdx.x], "<<<ok>>>");
}

struct Tripling {
  __device__ Tripling() {}
  __device__ virtual float of(float x) const { return 3 * x; }
};

__global__ void call_virtual(float* out) {
  __shared__ __align__(8) char place[sizeof(Tripling)];
  if (threadIdx.x == 0) new (place) Tripling;
  __syncthreads();
  out[threadIdx.x] = reinterpret_cast<Tripling*>(place)->of(threadIdx.x);
}
