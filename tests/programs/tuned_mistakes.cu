// Mistakes with groups, tensor cores, asynchronous copies and the libraries. It needs an A100.
#include <cooperative_groups.h>
#include <cuda_pipeline.h>
#include <mma.h>
#include <thrust/device_ptr.h>
#include <thrust/reduce.h>

#include <cub/cub.cuh>
#include <cuda/atomic>
#include <cuda/barrier>

#include "cases.h"

namespace cg = cooperative_groups;
using namespace nvcuda;

// Groups

__global__ void swap_halves(float* y, bool waits_for_block) {
  __shared__ float tile[64];
  const cg::thread_block block = cg::this_thread_block();
  tile[threadIdx.x] = threadIdx.x;  // here: tile_is_too_small
  waits_for_block ? block.sync() : cg::tiled_partition<32>(block).sync();
  y[threadIdx.x] = tile[threadIdx.x | 32];
}
CASE(tile_is_too_small) { swap_halves<<<1, 64>>>(zeros(), is_mended); }

__global__ void swap_blocks(float* y, int waiting_blocks) {
  y[blockIdx.x] = 1;  // here: no_grid_barrier
  if (blockIdx.x < waiting_blocks) cg::this_grid().sync();  // here: plain_launch
  y[2 + blockIdx.x] = y[1 - blockIdx.x];
}
static void launch_together(float* y, int waiting_blocks) {
  void* arguments[] = {&y, &waiting_blocks};
  cudaLaunchCooperativeKernel((void*)swap_blocks, 2, 1, arguments);
}
CASE(no_grid_barrier) { launch_together(zeros(), EITHER(0, 2)); }
CASE(plain_launch) { BUG((swap_blocks<<<2, 1>>>(zeros(), 2)), launch_together(zeros(), 2)); }

__global__ void wait_for_all(int waiting_blocks) {
  if (blockIdx.x < waiting_blocks) cg::this_grid().sync();  // here: block_skips_the_barrier
}
CASE(block_skips_the_barrier) {
  int waiting_blocks = EITHER(2, 3);
  void* arguments[] = {&waiting_blocks};
  cudaLaunchCooperativeKernel((void*)wait_for_all, 3, 1, arguments);
}

__global__ void hand_over(float* y, cuda::memory_order order) {
  cuda::atomic_ref<float, cuda::thread_scope_device> flag(y[0]);
  if (threadIdx.x == 0) y[1] = 5, flag.store(1, order);
  while (!flag.load(cuda::memory_order_acquire)) continue;
  if (threadIdx.x == 32) y[2] = y[1];  // here: relaxed_flag
}
CASE(relaxed_flag) { hand_over<<<1, 33>>>(zeros(), EITHER(cuda::memory_order_relaxed, cuda::memory_order_release)); }

#pragma nv_diag_suppress static_var_with_dynamic_init
__global__ void meet(int expected) {
  __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
  if (threadIdx.x == 0) init(&barrier, expected);
  __syncthreads();
  barrier.arrive_and_wait();  // here: too_few_arrive
}
CASE(too_few_arrive) { meet<<<1, 32>>>(EITHER(64, 32)); }

__global__ void load_past_the_end(const float* x, float* y, int shift) {
  y[threadIdx.x] = __ldcs(x + threadIdx.x + shift);  // here: hinted_load
}
CASE(hinted_load) { load_past_the_end<<<1, kCount>>>(zeros(), zeros(), EITHER(1, 0)); }

// Asynchronous copies

__global__ void stage(const float* x, float* y, bool commits, int groups_left, bool waits_for_block) {
  __shared__ float tile[2][32];
  for (int round = 0; round < 2; ++round) {
    __pipeline_memcpy_async(&tile[round][threadIdx.x], x + threadIdx.x, sizeof(float));
    if (commits) __pipeline_commit();
  }
  if (waits_for_block) groups_left ? __pipeline_wait_prior(1) : __pipeline_wait_prior(0);
  __syncthreads();
  if (!waits_for_block) __pipeline_wait_prior(0);
  y[threadIdx.x] = tile[1][threadIdx.x / 2];  // here: never_committed group_still_in_flight wait_after_the_barrier
}
CASE(never_committed) { stage<<<1, 32>>>(zeros(), zeros(), is_mended, 0, true); }
CASE(group_still_in_flight) { stage<<<1, 32>>>(zeros(), zeros(), true, EITHER(1, 0), true); }
CASE(wait_after_the_barrier) { stage<<<1, 32>>>(zeros(), zeros(), true, 0, is_mended); }

__global__ void copy_sixteen(const float* x) {
  __shared__ float4 tile;
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16; cp.async.wait_all;"  // here: misaligned_copy
               ::"r"(unsigned(__cvta_generic_to_shared(&tile))), "l"(x));
}
CASE(misaligned_copy) { copy_sixteen<<<1, 1>>>(zeros() + EITHER(2, 4)); }

// Tensor cores. 64 floats hold 8 rows of 16 halves.

__global__ void load_fragment(const float* x, int stride, int lanes, int lane_step) {
  wmma::fragment<wmma::matrix_a, 8, 32, 16, half, wmma::row_major> a;
  if (threadIdx.x >= lanes) return;
  const half* first = reinterpret_cast<const half*>(x) + threadIdx.x / 16 * lane_step;
  wmma::load_matrix_sync(a, first, stride);  // here: odd_stride fragment_past_the_end half_a_warp lanes_disagree
}
CASE(odd_stride) { load_fragment<<<1, 32>>>(zeros(), EITHER(12, 16), 32, 0); }
CASE(fragment_past_the_end) { load_fragment<<<1, 32>>>(zeros() + EITHER(8, 0), 16, 32, 0); }
CASE(half_a_warp) { load_fragment<<<1, 32>>>(zeros(), 16, EITHER(16, 32), 0); }
CASE(lanes_disagree) { load_fragment<<<1, 32>>>(zeros(), 8, 32, EITHER(16, 0)); }

__global__ void load_tile(float* y, bool waits) {
  __shared__ uint4 rows[8];
  if (threadIdx.x >= 56) rows[threadIdx.x - 56] = {};
  if (waits) __syncthreads();
  if (threadIdx.x >= 32) return;
  unsigned held, row = __cvta_generic_to_shared(rows + threadIdx.x % 8);
  asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];" : "=r"(held) : "r"(row));  // here: tile_not_waited_for
  y[threadIdx.x] = held;
}
CASE(tile_not_waited_for) { load_tile<<<1, 64>>>(zeros(), is_mended); }

// Libraries

__global__ void reduce_twice(float* y, bool waits) {
  __shared__ cub::BlockReduce<float, 64>::TempStorage storage;
  const float first = cub::BlockReduce<float, 64>(storage).Sum(1.f);
  if (waits) __syncthreads();
  y[threadIdx.x] = first + cub::BlockReduce<float, 64>(storage).Sum(2.f);  // here: storage_reused
}
CASE(storage_reused) { reduce_twice<<<1, 64>>>(zeros(), is_mended); }

CASE(range_too_long) {
  const auto x = zeros();
  const thrust::device_ptr<float> first(x.data);
  thrust::reduce(first, first + kCount + EITHER(1, 0));  // here
}

__global__ void fetch_first(cudaTextureObject_t texture, float* y) {
  *y = tex1Dfetch<float>(texture, 3);  // here: texels_never_written
}
CASE(texels_never_written) {
  Owned<> texels;
  cudaMalloc(&texels.data, kBytes);
  BUG(, cudaMemset(texels, 0, kBytes));
  cudaResourceDesc resource = {cudaResourceTypeLinear};
  resource.res.linear = {texels, cudaCreateChannelDesc<float>(), kBytes};
  const cudaTextureDesc how = {};
  cudaTextureObject_t texture;
  cudaCreateTextureObject(&texture, &resource, &how, nullptr);
  fetch_first<<<1, 1>>>(texture, zeros());
}

__global__ void increase(float* y) { *y += 1; }  // here: nodes_not_ordered
CASE(nodes_not_ordered) {
  const auto y = zeros();
  void* arguments[] = {(void*)&y.data};
  const cudaKernelNodeParams launch = {(void*)increase, 1, 1, 0, arguments};
  cudaGraph_t graph;
  cudaGraphExec_t ready;
  cudaGraphNode_t first, second;
  cudaGraphCreate(&graph, 0);
  cudaGraphAddKernelNode(&first, graph, nullptr, 0, &launch);
  cudaGraphAddKernelNode(&second, graph, &first, EITHER(0, 1), &launch);
  cudaGraphInstantiate(&ready, graph, 0);
  cudaGraphLaunch(ready, nullptr);
}

CASE(default_stream_in_a_capture) {
  const auto y = zeros();
  const cudaStream_t stream = new_stream();
  cudaGraph_t graph;
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  increase<<<1, 1, 0, EITHER(nullptr, stream)>>>(y);  // here
  if (cudaStreamEndCapture(stream, &graph)) puts("no graph");
}

#if __has_include(<cublas_v2.h>)
#include <cublas_v2.h>
#include <curand_kernel.h>

static void multiply(const float* a, float* c, int rows, int leading, float beta) {
  cublasHandle_t handle;
  cublasCreate(&handle);
  const float one = 1;
  cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, rows, 8, 8, &one, a, leading, a, 8, &beta, c, rows);  // here: row_major_leading matrix_too_small unwritten_addend
  cublasDestroy(handle);
}
CASE(row_major_leading) { multiply(zeros(), zeros(), 8, EITHER(4, 8), 0); }
CASE(matrix_too_small) { multiply(zeros(), zeros(), 8, EITHER(9, 8), 0); }
CASE(unwritten_addend) {
  Owned<> c;
  cudaMalloc(&c.data, kBytes);
  multiply(zeros(), c, 8, 8, EITHER(1, 0));
}

__global__ void draw(float* y, bool has_own_state) {
  __shared__ curandState states[2];
  curand_init(1, threadIdx.x, 0, states + threadIdx.x);
  __syncthreads();
  y[threadIdx.x] = curand_uniform(states + threadIdx.x * has_own_state);  // here: one_state_for_all
}
CASE(one_state_for_all) { draw<<<1, 2>>>(zeros(), is_mended); }
#endif

int main(int count, char** arguments) {
  run_cases(count, arguments);
  if (cudaDeviceSynchronize() == cudaSuccess) puts("done");
}
