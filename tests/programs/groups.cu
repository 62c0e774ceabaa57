// Cooperative groups, libcu++'s atomics and barriers, and asynchronous copies. It needs an A100.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda_fp16.h>
#include <cuda_pipeline.h>

#include <cuda/atomic>
#include <cuda/barrier>
#include <cuda/pipeline>
#include <cuda/std/array>
#include <cuda/std/limits>

#include "checking.h"

namespace cg = cooperative_groups;

__device__ int triangle(int n) { return n * (n + 1) / 2; }

template <int kSize>
__device__ void check_tile(const cg::thread_block& block) {
  const auto tile = cg::tiled_partition<kSize>(block);
  const int rank = tile.thread_rank(), first = block.thread_rank() - rank;
  IN_KERNEL(rank == block.thread_rank() % kSize && tile.meta_group_rank() == first / kSize);
  IN_KERNEL(tile.meta_group_size() == 128 / kSize && tile.shfl(first + rank, 3) == first + 3);
  IN_KERNEL(cg::reduce(tile, rank + 1.f, cg::plus<float>()) == triangle(kSize));
  IN_KERNEL(cg::reduce(tile, first + rank, cg::less<int>()) == first);
  IN_KERNEL(cg::inclusive_scan(tile, rank) == triangle(rank));
  IN_KERNEL(cg::exclusive_scan(tile, rank + 1) == triangle(rank));
  IN_KERNEL(tile.any(rank == kSize - 1) && !tile.all(rank) && tile.all(rank < kSize));
  if constexpr (kSize <= 32) {
    IN_KERNEL(tile.ballot(rank < 2) == 3 && tile.shfl_xor(make_int2(rank, 7), 1).x == (rank ^ 1));
    IN_KERNEL(tile.shfl_down(rank, 2) == (rank + 2 < kSize ? rank + 2 : rank));
  }
}

__global__ void tiles() {
  const cg::thread_block block = cg::this_thread_block();
  check_tile<4>(block), check_tile<32>(block), check_tile<64>(block);

  __shared__ int passed[128];
  const int rank = block.thread_rank(), lane = rank % 32;
  const cg::thread_group eight = cg::tiled_partition(block, 8);
  passed[rank] = rank, eight.sync();
  IN_KERNEL(eight.size() == 8 && passed[rank ^ 7] == (rank ^ 7));

  const auto warp = cg::tiled_partition<32>(block);
  const cg::coalesced_group thirds = cg::labeled_partition(warp, lane % 3);
  IN_KERNEL(thirds.size() == (lane % 3 == 2 ? 10 : 11) && thirds.thread_rank() == lane / 3);
  IN_KERNEL(thirds.shfl(lane, 2) == 6 + lane % 3 && thirds.ballot(lane < 6) == 3);
  IN_KERNEL(cg::reduce(thirds, lane, cg::greater<int>()) == (lane % 3 == 2 ? 29 : 30 + lane % 3));
  IN_KERNEL(cg::binary_partition(warp, lane < 5).size() == (lane < 5 ? 5 : 27));

  IN_KERNEL(__reduce_add_sync(~0u, lane) == 496 && __reduce_min_sync(~0u, lane - 4) == -4);
  IN_KERNEL(__reduce_max_sync(~0u, lane - 4u) == ~0u && __reduce_xor_sync(~0u, 1u << lane) == ~0u);
}

// Each block keeps its shared memory and its locals while it waits for the others.
__global__ void rotate(int* cells, int rounds) {
  __shared__ int own[40];
  extern __shared__ int dynamic[];
  const cg::grid_group grid = cg::this_grid();
  const int rank = grid.thread_rank(), count = grid.size();
  own[threadIdx.x] = rank, dynamic[threadIdx.x] = -rank;
  for (int round = 0; round < rounds; ++round) {
    const int next = cells[(rank + 41) % count];
    grid.sync();
    cells[rank] = next;
    cg::sync(grid);
  }
  IN_KERNEL(grid.is_valid() && own[threadIdx.x ^ 1] == (rank ^ 1) && dynamic[threadIdx.x] == -rank);
}

static void grids() {
  const Managed<int> cells(200, [](int index) { return index; });
  int rounds = 3, resident;
  void* arguments[] = {(void*)&cells.data, &rounds};
  OK(cudaLaunchCooperativeKernel((void*)rotate, 5, 40, arguments, 160));
  for (int index = 0; index < 200; ++index) EXPECT(cells[index] == (index + 123) % 200);

  cudaDeviceProp gpu;
  OK(cudaGetDeviceProperties(&gpu, 0));
  OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, rotate, 40, 160));
  FAILS(cudaLaunchCooperativeKernel((void*)rotate, resident * gpu.multiProcessorCount + 1, 40, arguments, 160),
        cudaErrorCooperativeLaunchTooLarge);
}

// The flag publishes a plain write, and the lock guards one.
__global__ void publish(int* cells, float* largest) {
  cuda::atomic_ref<int, cuda::thread_scope_device> flag(cells[0]), lock(cells[2]);
  if (threadIdx.x == 40) cells[1] = 7, flag.store(1, cuda::memory_order_release);
  while (!flag.load(cuda::memory_order_acquire)) continue;
  IN_KERNEL(__ldcv(cells + 1) == 7);
  while (lock.exchange(1, cuda::memory_order_acquire)) continue;
  cells[3] += 1;
  lock.store(0, cuda::memory_order_release);
  cuda::atomic_ref<float>(*largest).fetch_max(threadIdx.x);
  const cuda::std::array<float, 2> limits = {cuda::std::numeric_limits<half>::max(), cuda::std::numeric_limits<half>::epsilon()};
  IN_KERNEL(limits[0] == 65504 && limits[1] == 0x1p-10f);
}

constexpr int kThreads = 64, kRounds = 5;

// Each of these adds up a neighbour's column of `x`, through shared memory.
#define STAGED(name) \
  __global__ void name(const float* x, float* y)
#define STAGES_AND_SUM \
  __shared__ alignas(16) float stages[2][kThreads]; \
  const auto block = cg::this_thread_block(); \
  const int own = block.thread_rank(), other = kThreads - 1 - own; \
  float sum = 0

STAGED(by_primitives) {
  STAGES_AND_SUM;
  for (int round = 0; round <= kRounds; ++round) {
    if (round < kRounds) __pipeline_memcpy_async(&stages[round % 2][own], x + round * kThreads + own, 4);
    __pipeline_commit(), __pipeline_wait_prior(1), block.sync();
    if (round) sum += stages[1 - round % 2][other];
    block.sync();
  }
  __stcs(y + own, sum);
}

STAGED(by_the_group) {
  STAGES_AND_SUM;
  for (int round = 0; round < kRounds; ++round) {
    cg::memcpy_async(block, stages[round % 2], x + round * kThreads, sizeof stages[0]);
    cg::wait(block);
    sum += stages[round % 2][other];
  }
  y[own] = sum;
}

#pragma nv_diag_suppress static_var_with_dynamic_init
STAGED(by_a_barrier) {
  STAGES_AND_SUM;
  __shared__ cuda::barrier<cuda::thread_scope_block> full;
  if (own == 0) init(&full, kThreads);
  block.sync();
  for (int round = 0; round < kRounds; ++round) {
    cuda::memcpy_async(block, stages[round % 2], x + round * kThreads, cuda::aligned_size_t<16>(sizeof stages[0]), full);
    full.wait(full.arrive());
    sum += stages[round % 2][other];
  }
  y[own] = sum;
}

STAGED(by_a_threads_pipeline) {
  STAGES_AND_SUM;
  auto pipe = cuda::make_pipeline();
  for (int round = 0, fetched = 0; round < kRounds; ++round) {
    for (; fetched < kRounds && fetched < round + 2; ++fetched) {
      pipe.producer_acquire();
      cuda::memcpy_async(&stages[fetched % 2][own], x + fetched * kThreads + other, sizeof(float), pipe);
      pipe.producer_commit();
    }
    pipe.consumer_wait();
    sum += stages[round % 2][own];
    pipe.consumer_release();
  }
  y[own] = sum;
}

STAGED(by_a_blocks_pipeline) {
  STAGES_AND_SUM;
  __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
  auto pipe = cuda::make_pipeline(block, &state);
  for (int round = 0, fetched = 0; round < kRounds; ++round) {
    for (; fetched < kRounds && fetched < round + 2; ++fetched) {
      pipe.producer_acquire();
      cuda::memcpy_async(block, stages[fetched % 2], x + fetched * kThreads, sizeof stages[0], pipe);
      pipe.producer_commit();
    }
    pipe.consumer_wait();
    sum += stages[round % 2][other];
    pipe.consumer_release();
  }
  y[own] = sum;
}

int main() {
  tiles<<<2, dim3(16, 8)>>>();
  grids();

  const Managed<int> cells(4);
  const Managed<float> largest(1), x(kRounds * kThreads, [](int index) { return index; });
  publish<<<1, 64>>>(cells.data, largest.data);
  EXPECT(cells[3] == 64 && largest[0] == 63);

  for (auto kernel : {by_primitives, by_the_group, by_a_barrier, by_a_threads_pipeline, by_a_blocks_pipeline}) {
    const Managed<float> y(kThreads);
    kernel<<<1, kThreads>>>(x.data, y.data);
    for (int own = 0; own < kThreads; ++own) EXPECT(y[own] == kRounds * (kThreads - 1 - own) + 640);
  }
  puts("done");
}
