// Mistakes with memory, streams and the runtime.
#include <thread>

#include "cases.h"

__global__ void fill(float* y, float value) { y[threadIdx.x] = value; }
__global__ void copy(const float* x, float* y) { y[threadIdx.x] = x[threadIdx.x]; }

// Memory that nothing wrote

__global__ void add_three(int* total) { atomicAdd(total, 3); }  // here: never_cleared
CASE(never_cleared) {
  Owned<int> total;
  cudaMalloc(&total.data, sizeof(int));
  BUG(, cudaMemset(total, 0, sizeof(int)));
  add_three<<<1, 1>>>(total);
  int result;
  cudaMemcpy(&result, total, sizeof result, cudaMemcpyDeviceToHost);
  printf("total %d\n", result);
}

__global__ void twice(float* y) { y[threadIdx.x] *= 2; }  // here: copied_from_unwritten
CASE(copied_from_unwritten) {
  Owned<> half_written, y = zeros();
  cudaMalloc(&half_written.data, kBytes);
  fill<<<1, kCount / 2>>>(half_written, 1);
  cudaMemcpy(y, half_written, kBytes, cudaMemcpyDeviceToDevice);
  twice<<<1, EITHER(kCount, kCount / 2)>>>(y);
}

CASE(host_reads_unwritten) {
  Owned<> x;
  cudaMallocManaged(&x.data, kBytes);
  BUG(, sscanf("2", "%f", x.data));
  x[0] += 1;  // here
}

// Work that nothing orders

CASE(managed_without_a_synchronize) {
  Owned<> y;
  cudaMallocManaged(&y.data, kBytes);
  fill<<<1, kCount>>>(y, 1);
  BUG(, cudaDeviceSynchronize());
  printf("%g\n", y[3]);  // here
}

CASE(pinned_source_reused) {
  float* host;
  cudaMallocHost(&host, kBytes);
  const auto y = zeros();
  const cudaStream_t stream = new_stream();
  cudaMemcpyAsync(y, host, kBytes, cudaMemcpyHostToDevice, stream);
  BUG(, cudaStreamSynchronize(stream));
  host[1] = 2;  // here
  cudaFreeHost(host);
}

CASE(result_read_by_another_thread) {
  float* host;
  cudaMallocHost(&host, kBytes);
  const auto y = zeros();
  cudaEvent_t done;
  cudaEventCreate(&done);
  cudaMemcpyAsync(host, y, kBytes, cudaMemcpyDeviceToHost, cudaStreamPerThread);
  cudaEventRecord(done, cudaStreamPerThread);
  std::thread([&] {
    BUG(cudaStreamSynchronize(cudaStreamPerThread), cudaEventSynchronize(done));
    printf("%g\n", host[0]);  // here
  }).join();
  cudaFreeHost(host);
}

__global__ void consume(const float* x, float* y) { *y = x[5]; }  // here: two_streams
CASE(two_streams) {
  const auto x = zeros(), y = zeros();
  const cudaStream_t first = new_stream(), second = new_stream();
  cudaEvent_t filled;
  cudaEventCreate(&filled);
  fill<<<1, kCount, 0, first>>>(x, 1);
  copy<<<1, 2, 0, first>>>(x, x + 8);
  cudaEventRecord(filled, first);
  BUG(, cudaStreamWaitEvent(second, filled));
  consume<<<1, 1, 0, second>>>(x, y);
}

CASE(non_blocking_stream) {
  const auto y = zeros();
  float host[kCount];
  fill<<<1, kCount, 0, new_stream(EITHER(cudaStreamNonBlocking, cudaStreamDefault))>>>(y, 1);
  cudaMemcpy(host, y, kBytes, cudaMemcpyDeviceToHost);  // here
}

__global__ void add_one(float* y, int step) { y[threadIdx.x * step] += 1; }  // here: wrong_columns
CASE(wrong_columns) {
  const auto y = zeros();
  const cudaStream_t first = new_stream(), second = new_stream();
  cudaMemset2DAsync(y, 8 * sizeof(float), 0, 4 * sizeof(float), 8, first);
  add_one<<<1, 8, 0, second>>>(y + EITHER(3, 4), 8);
}

CASE(time_asked_too_soon) {
  const auto y = zeros();
  cudaEvent_t start, end;
  cudaEventCreate(&start), cudaEventCreate(&end), cudaEventRecord(start);
  fill<<<1, kCount>>>(y, 1);
  cudaEventRecord(end);
  BUG(, cudaEventSynchronize(end));
  float milliseconds;
  cudaEventElapsedTime(&milliseconds, start, end);  // here
}

CASE(freed_in_another_stream) {
  float* y;
  const cudaStream_t first = new_stream(), second = new_stream();
  cudaMallocAsync(&y, kBytes, first);
  fill<<<1, kCount, 0, first>>>(y, 1);
  cudaFreeAsync(y, EITHER(second, first));  // here
}

// Errors that nobody reads

CASE(wrong_direction) {
  const auto y = zeros();
  float host[kCount];
  cudaMemcpy(host, y, kBytes, EITHER(cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost));  // here
}

CASE(error_kept_but_not_read) {
  cudaError_t status = cudaSetDevice(EITHER(99, 0));  // here
  status = cudaDeviceSynchronize();
}

CASE(error_read_later) {
  cudaFree(&is_mended);  // here
  BUG(, printf("%s\n", cudaGetErrorName(cudaGetLastError())));
}

CASE(block_too_large) {
  fill<<<1, EITHER(2048, kCount)>>>(zeros(), 1);  // here
  cudaDeviceSynchronize();
}

CASE(copy_too_long) {
  float host[2 * kCount] = {};
  cudaMemcpy(zeros(), host, EITHER(sizeof host, kBytes), cudaMemcpyHostToDevice);  // here
}

CASE(copy_past_a_local_array) {
  float host[2];
  cudaMemcpy(host, zeros(), EITHER(kBytes, sizeof host), cudaMemcpyDeviceToHost);  // here
}

__global__ void wait_for_all(float* arrived) {
  atomicAdd(arrived, 1);
  while (atomicAdd(arrived, 0) < gridDim.x) continue;  // here: waits_for_a_later_block
}
CASE(waits_for_a_later_block) { wait_for_all<<<EITHER(2, 1), 1>>>(zeros()); }

__global__ void set_through(float& y) { y = 1; }  // here: reference_parameter
CASE(reference_parameter) {
  float y;
  BUG((set_through<<<1, 1>>>(y)), );
}

__constant__ float taps[2];
CASE(symbol_taken_for_a_pointer) {
  const float host[2] = {1, 2};
  BUG(cudaMemcpy(taps, host, 8, cudaMemcpyDefault), cudaMemcpyToSymbol(taps, host, 8));  // here
}

// Kernels

template <class Index>
__global__ void start_of_row(int row, int width, float* y) {
  const Index start = Index(row) * width;  // here: index_overflows
  *y = start;
}
CASE(index_overflows) {
  EITHER(start_of_row<int>, start_of_row<long long>)<<<1, 1>>>(250000, 9000, zeros());
}

__device__ void put(double* y, int i) { y[i] = 1; }  // here: in_a_helper
__global__ void put_all(double* y) {
  put(y, threadIdx.x);  // caller
}
CASE(in_a_helper) {
  double* ten;
  cudaMalloc((void**)&ten, 10 * sizeof(double));
  put_all<<<1, EITHER(13, 10)>>>(ten);
  cudaFree(ten);
}

__global__ void touch(float* y) { *y = 1; }  // here: used_after_free other_devices_memory
CASE(used_after_free) {
  const float* kept = zeros();
  const auto y = zeros();
  touch<<<1, 1>>>(EITHER(const_cast<float*>(kept), y.data));
}

CASE(other_devices_memory) {
  const auto y = zeros();
  cudaSetDevice(1);
  BUG(, cudaDeviceEnablePeerAccess(0, 0));
  touch<<<1, 1>>>(y);
  cudaDeviceSynchronize(), cudaSetDevice(0);
}

CASE(host_pointer) {
  float host[kCount];
  const auto y = zeros();
  fill<<<1, kCount>>>(EITHER(host, y.data), 1);  // here
  printf("%s\n", cudaGetErrorName(cudaDeviceSynchronize()));
}

__global__ void old_reduction(float* y, bool is_mended) {
  __shared__ volatile float sums[64];
  const int t = threadIdx.x;
  sums[t] = t, sums[t + 32] = t + 32;
  __syncwarp();
  for (int half = 32; half > 0; half /= 2) {
    const float sum = sums[t] + sums[t + half];  // here: warp_in_step
    if (is_mended) __syncwarp();
    sums[t] = sum;
    if (is_mended) __syncwarp();
  }
  if (t == 0) printf("sum %g\n", sums[0]);
}
CASE(warp_in_step) { old_reduction<<<1, 32>>>(0, is_mended); }

__global__ void name_a_winner(float* y, int count) {
  if (threadIdx.x < count) *y = threadIdx.x;  // here: different_values
}
CASE(different_values) { name_a_winner<<<1, 4>>>(zeros(), EITHER(4, 1)); }

__global__ void name_a_pair(float2* y, int count) {
  if (threadIdx.x < count) *y = make_float2(1, threadIdx.x);  // here: different_structs
}
CASE(different_structs) { name_a_pair<<<1, 4>>>((float2*)zeros().data, EITHER(4, 1)); }

// Warnings

__global__ void raise_flag(float* y, int count) {
  if (threadIdx.x < count) *y = 1;  // here: same_value
}
CASE(same_value) { raise_flag<<<1, 4>>>(zeros(), EITHER(4, 1)); }

__global__ void first_warp_waits(int count) {
  if (threadIdx.x < count) __syncthreads();  // here: whole_warp_skips_a_barrier
}
CASE(whole_warp_skips_a_barrier) { first_warp_waits<<<1, 64>>>(EITHER(32, 64)); }

__global__ void read_next_lane(int count) {
  if (threadIdx.x < count) {
    const float next = __shfl_down_sync(~0u, 1.0f, 1);  // here: lane_has_exited
    if (threadIdx.x == 15) printf("next %g\n", fabsf(next));
  }
}
CASE(lane_has_exited) { read_next_lane<<<1, 32>>>(EITHER(16, 32)); }

CASE(never_freed) {
  for (int round = 0; round < 3; ++round) {
    float* scratch;
    cudaMalloc(&scratch, kBytes);  // here
    BUG(, cudaFree(scratch));
  }
}

// Waived, and so the same in both

__global__ void any_winner(float* y) { *y = threadIdx.x; }  // opbook: allow overflow, race
static auto waived = cases["waived"] = [] { any_winner<<<1, 4>>>(zeros()); };

int main(int count, char** arguments) { run_cases(count, arguments); }
