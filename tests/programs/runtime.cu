// What CUDA's runtime and language do, as NVIDIA's guide describes it. It needs two devices.
#include <atomic>
#include <cstdio>
#include <iostream>
#include <thread>
#include <vector>

#include "checking.h"

__managed__ unsigned seen[32];

static unsigned result(int index = 0) {
  OK(cudaDeviceSynchronize());
  return seen[index];
}

// Launches

struct Pair {
  int first, second;
};
__global__ void takes(const int* maybe, Pair pair, long zero, int last = 4) {
  seen[0] = !maybe + pair.first + pair.second + zero + last;
}

template <class T, int kScale>
__global__ void __launch_bounds__(64) scaled(T value, Pair pair = {}) {
  __shared__ T stage[kScale];
  stage[0] = value;
  seen[0] = stage[0] * kScale + pair.second;
}

template <class Function>
__global__ void apply(Function function) {
  function(threadIdx.x);
}

// Nobody uses the value that it fails to return.
static int set_both(int* pair) {
  for (int i = 0; i < 2; ++i) pair[i] = i;
}

static void launches() {
  int both[2];
  set_both(both);
  EXPECT(both[1] == 1);

  takes<<<1, 1>>>(0, {10, 20}, 0);
  EXPECT(result() == 35);
  int calls = 0;
  takes<<<1, 1, 0, 0>>>(NULL, Pair{++calls, 0}, 0, 0);
  EXPECT(result() == 2 && calls == 1);

  double value = 2.5;
  Pair pair = {0, 1};
  void* arguments[] = {&value, &pair};
  OK(cudaLaunchKernel((const void*)scaled<double, 4>, 1, 1, arguments));
  EXPECT(result() == 11);
  FAILS(cudaLaunchKernel((const void*)launches, 1, 1, arguments), cudaErrorInvalidDeviceFunction);

  apply<<<1, 8>>>([=] __device__(int i) { seen[i] = i * calls; });
  EXPECT(result(7) == 7);

  takes<<<0, 1>>>(0, {}, 0);
  EXPECT(cudaPeekAtLastError() != cudaSuccess && cudaGetLastError() != cudaSuccess);
  OK(cudaGetLastError());
}

static void resources() {
  cudaFuncAttributes attributes;
  OK(cudaFuncGetAttributes(&attributes, scaled<float, 5000>));
  EXPECT(attributes.sharedSizeBytes == 20000 && attributes.maxThreadsPerBlock == 64);
  cudaDeviceProp device;
  OK(cudaGetDeviceProperties(&device, 0));
  const int most = device.sharedMemPerBlockOptin;
  constexpr auto kDynamic = cudaFuncAttributeMaxDynamicSharedMemorySize;
  FAILS(cudaFuncSetAttribute(scaled<float, 5000>, kDynamic, most), cudaErrorInvalidValue);
  OK(cudaFuncSetAttribute(scaled<float, 5000>, kDynamic, most - 20000));
  scaled<float, 5000><<<1, 1, most - 20000>>>(1);
  EXPECT(result() == 5000);

  if (device.major * 10 + device.minor != 75) return;
  int blocks, threads;
  OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, scaled<float, 5000>, 64, 0));
  EXPECT(blocks == 3);  // by its shared memory
  OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, takes, 200, 0));
  EXPECT(blocks == 4);  // by its 7 warps
  OK(cudaOccupancyMaxPotentialBlockSize(&blocks, &threads, takes));
  EXPECT(blocks == device.multiProcessorCount && threads == 1024);
}

// The language

__host__ __device__ int side() {
#ifdef __CUDA_ARCH__
  return __CUDA_ARCH__;
#else
  return 0;
#endif
}

#if __CUDA_ARCH__ >= 600
__device__ int modern() { return 1; }
#elif defined(__CUDA_ARCH__)
__device__ int modern() { return 0; }
#endif

__global__ void language(int n) {
  const int t = threadIdx.x;
#ifdef __CUDA_ARCH__
  if (t == 0) seen[16] = side() * modern();
#endif
  if (t == 0) seen[17] = (1u << n) - 1, seen[18] = ~0u >> n, seen[19] = -8 >> n >> (n - 31);
  if (t == 0) seen[20] = (1ull << n) >> (n - 3);
  for (const long long start = clock64(); clock64() - start < 100000000;) continue;
  if (t < 16) seen[t] = __shfl_xor_sync(~0u, t, 1);
}

__global__ void use_heap() {
  int* own = static_cast<int*>(malloc(4 * sizeof(int)));
  own[3] = threadIdx.x;
  seen[threadIdx.x] = own[3] + 1;
  free(own);
}

__global__ void reverse_and_count(int* values, int* total) {
  extern __shared__ int stage[];
  __shared__ int (*rows)[2];
  int* own = values + blockIdx.x * blockDim.x;
  if (threadIdx.x == 0) rows = reinterpret_cast<int (*)[2]>(stage);
  stage[threadIdx.x] = own[threadIdx.x];
  const int odd = __syncthreads_count(own[threadIdx.x] % 2);
  const int other = blockDim.x - 1 - threadIdx.x;
  own[threadIdx.x] = rows[other / 2][other % 2];
  atomicAdd(total, odd);
}

static void kernels() {
#ifdef __CUDA_ARCH__
  EXPECT(false);
#endif
  language<<<1, 32>>>(32);
  EXPECT(result(16) >= 750 && side() == 0);
  EXPECT(result(17) == ~0u && result(18) == 0 && result(19) == ~0u && result(20) == 8);
  EXPECT(result(14) == 15);
  use_heap<<<1, 8>>>();
  EXPECT(result(7) == 8);

  constexpr int kBlocks = 500, kThreads = 96, kAll = kBlocks * kThreads;
  int* values;
  OK(cudaMallocManaged(&values, (kAll + 1) * sizeof(int)));
  for (int i = 0; i <= kAll; ++i) values[i] = i % kAll;
  reverse_and_count<<<kBlocks, kThreads, kThreads * sizeof(int)>>>(values, values + kAll);
  OK(cudaDeviceSynchronize());
  for (int i = 0; i < kAll; ++i) EXPECT(values[i] == i - 2 * (i % kThreads) + kThreads - 1);
  EXPECT(values[kAll] == kAll * kThreads / 2);
  OK(cudaFree(values));
}

// Memory

__global__ void number(char* rows, size_t pitch) {
  reinterpret_cast<int*>(rows + threadIdx.y * pitch)[threadIdx.x] = 10 * threadIdx.y + threadIdx.x;
}

static void memory() {
  char* rows;
  size_t pitch, before, after, total;
  OK(cudaMemGetInfo(&before, &total));
  OK(cudaMallocPitch(&rows, &pitch, 5 * sizeof(int), 10000));
  OK(cudaMemGetInfo(&after, &total));
  EXPECT(pitch == 512 && after < before);
  number<<<1, dim3(5, 3)>>>(rows, pitch);
  int host[3][5];
  OK(cudaMemcpy2D(host, sizeof *host, rows, pitch, sizeof *host, 3, cudaMemcpyDeviceToHost));
  EXPECT(host[2][4] == 24);
  FAILS(cudaMemcpy2D(host, 4, rows, pitch, 8, 3, cudaMemcpyDefault), cudaErrorInvalidPitchValue);
  FAILS(cudaFree(rows + 256), cudaErrorInvalidValue);
  OK(cudaFree(rows));
  FAILS(cudaMalloc(&rows, size_t{1} << 50), cudaErrorMemoryAllocation);

  std::vector<int> own(4096);
  cudaPointerAttributes attributes;
  OK(cudaHostRegister(own.data(), 4096 * sizeof(int), cudaHostRegisterMapped));
  OK(cudaPointerGetAttributes(&attributes, &own[9]));
  EXPECT(attributes.type == cudaMemoryTypeHost);
  OK(cudaHostGetDevicePointer(&rows, own.data(), 0));
  number<<<1, 4>>>(rows, 0);
  OK(cudaDeviceSynchronize());
  EXPECT(own[3] == 3);
  OK(cudaHostUnregister(own.data()));

  // More than have room for the widest gaps.
  std::vector<char*> many(7000);
  for (char*& one : many) OK(cudaMalloc(&one, 16));
  number<<<1, 4>>>(many.back(), 0);
  for (char* one : many) OK(cudaFree(one));
}

__device__ int own_to_each = 5;
__global__ void double_it() { own_to_each *= 2; }

static void devices() {
  int count, value;
  OK(cudaGetDeviceCount(&count));
  FAILS(cudaSetDevice(count), cudaErrorInvalidDevice);
  for (const int device : {0, 1, 0}) {
    OK(cudaSetDevice(device % count));
    double_it<<<1, 1>>>();
  }
  OK(cudaMemcpyFromSymbol(&value, own_to_each, sizeof value));
  EXPECT(value == (count > 1 ? 20 : 40));

  // A pool says which other devices may use its memory.
  cudaMemPool_t pool;
  cudaMemPoolProps properties = {};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location = {cudaMemLocationTypeDevice, count - 1};
  const cudaMemAccessDesc first = {{cudaMemLocationTypeDevice, 0}, cudaMemAccessFlagsProtReadWrite};
  char* rows;
  cudaPointerAttributes attributes;
  OK(cudaMemPoolCreate(&pool, &properties));
  OK(cudaMemPoolSetAccess(pool, &first, 1));
  OK(cudaMallocFromPoolAsync((void**)&rows, 16, pool, 0));
  OK(cudaMemset3DAsync(make_cudaPitchedPtr(rows, 8, 8, 1), 1, make_cudaExtent(8, 1, 2)));
  number<<<1, 3>>>(rows, 0);
  OK(cudaPointerGetAttributes(&attributes, rows));
  OK(cudaMemcpy(&value, rows + 12, sizeof value, cudaMemcpyDefault));
  EXPECT(attributes.device == count - 1 && value == 0x01010101);
  OK(cudaFreeAsync(rows, 0));

  OK(cudaDeviceReset());
  OK(cudaMemcpyFromSymbol(&value, own_to_each, sizeof value));
  EXPECT(value == 5);
}

// Streams

static void streams() {
  constexpr int kThreads = 4, kCount = 8;
  int* all;
  OK(cudaMallocManaged(&all, kThreads * kCount * sizeof(int)));
  std::atomic<int> total{0};
  std::vector<std::thread> threads;
  for (int index = 0; index < kThreads; ++index) {
    threads.emplace_back([&, own = all + index * kCount] {
      for (int round = 0; round < 50; ++round) {
        number<<<1, kCount, 0, cudaStreamPerThread>>>(reinterpret_cast<char*>(own), 0);
        OK(cudaStreamSynchronize(cudaStreamPerThread));
        total += own[kCount - 1];
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT(total == kThreads * 50 * (kCount - 1));
  OK(cudaFree(all));

  cudaStream_t stream;
  cudaEvent_t start, end;
  float milliseconds = -1;
  OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  OK(cudaEventCreate(&start));
  OK(cudaEventCreate(&end));
  FAILS(cudaEventElapsedTime(&milliseconds, start, end), cudaErrorInvalidResourceHandle);
  OK(cudaEventRecord(start, stream));
  OK(cudaLaunchHostFunc(stream, [](void* sum) { *static_cast<std::atomic<int>*>(sum) = 1; }, &total));
  OK(cudaEventRecord(end, stream));
  while (cudaEventQuery(end) == cudaErrorNotReady) continue;
  OK(cudaEventElapsedTime(&milliseconds, start, end));
  EXPECT(milliseconds >= 0 && total == 1);
  OK(cudaStreamDestroy(stream));
}

int main() {
  launches(), resources(), kernels(), memory(), streams(), devices();
  std::cout << cudaGetErrorName(cudaErrorNotReady) << ": " << cudaGetErrorString(cudaErrorNotReady)
            << "\n";
}
