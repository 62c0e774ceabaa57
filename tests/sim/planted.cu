// Kernels with one fault each, written BUG(as planted, as mended). MENDED picks the twins.
// The fault must be found on the line marked `here`, and a race's other access on `there`.
#include <assert.h>
#include <cuda_fp16.h>

#ifdef MENDED
#define BUG(planted, mended) mended
#else
#define BUG(planted, mended) planted
#endif

#define KERNEL(name) __global__ void name(const float* x, float* y, int n)

constexpr unsigned kAll = 0xffffffff;
struct Affine {
  float scale, shift;
};

__device__ int global_index() { return blockIdx.x * blockDim.x + threadIdx.x; }
__device__ Affine compose(Affine a, Affine b) { return {a.scale * b.scale, a.shift + b.shift}; }

// Out of bounds

KERNEL(no_guard) {
  const int i = global_index();
  if (BUG(true, i < n)) y[i] = 1;  // here
}

KERNEL(guard_off_by_one) {
  const int i = global_index();
  if (BUG(i <= n, i < n)) atomicAdd(y, x[i] > 0);  // here
}

KERNEL(left_neighbour) {
  const int i = global_index();
  if (i < n) y[i] = BUG(true, i > 0) ? x[i - 1] : 0;  // here
}

KERNEL(unsigned_index) {
  if (BUG(threadIdx.x - 1 != 5, threadIdx.x > 0)) y[threadIdx.x] = x[threadIdx.x - 1];  // here
}

KERNEL(far_stride) {
  y[threadIdx.x] = x[threadIdx.x * BUG(n * n * n, 1)];  // here
}

KERNEL(shared_into_the_next) {
  __shared__ float first[32], second[32];
  second[threadIdx.x] = 1;
  first[threadIdx.x + BUG(1, 0)] = 2;  // here
  __syncthreads();
  y[threadIdx.x] = second[0] + first[1];
}

KERNEL(shared_into_the_next_by_pointer) {
  __shared__ float first[32];
  __shared__ float second[32];
  float* row = first + BUG(1, 0);
  second[threadIdx.x] = 1;
  row[threadIdx.x] = 2;  // here
  __syncthreads();
  y[threadIdx.x] = second[0] + first[1];
}

KERNEL(row_into_the_next) {
  __shared__ float tile[4][8];
  const int columns[2] = {0, BUG(8, 7)};
  tile[threadIdx.x][columns[1]] = x[columns[0]];  // here
  y[threadIdx.x] = tile[threadIdx.x][columns[1]];
}

KERNEL(dynamic_shared_too_small) {
  extern __shared__ BUG(double, float) stage[];
  stage[threadIdx.x] = x[threadIdx.x];  // here
  __syncthreads();
  y[threadIdx.x] = stage[31 - threadIdx.x];
}

KERNEL(local_array) {
  float window[3] = {};
  for (int k = 0; BUG(k <= 3, k < 3); ++k) window[k] = x[k];  // here
  y[0] = window[0] + window[2];
}

__constant__ float weights[3] = {1, 2, 3};
KERNEL(constant_array) {
  const float* weight = weights;
  for (int k = 0; k < BUG(4, 3); ++k) y[0] += weight[k];  // here
}

KERNEL(vector_past_the_end) {
  const float4* quads = reinterpret_cast<const float4*>(x);
  const int i = threadIdx.x;
  if (BUG(4 * i < n, 4 * i + 3 < n)) {
    const float4 quad = quads[i];  // here
    y[i] = quad.x + quad.w;
  }
}

struct Packed {
  float parts[4];
  __device__ float& operator[](int i) { return parts[i]; }
};
KERNEL(last_member_of_a_struct) {
  Packed packed = {};
  y[0] = packed[n / BUG(20, 33)];
}

KERNEL(memset_in_bytes) {
  memset(y + 1, 0, BUG(n, n - 1) * sizeof(float));  // here
}

KERNEL(struct_passed_by_value) {
  const Affine* maps = reinterpret_cast<const Affine*>(x);
  y[0] = compose(maps[0], maps[n / 2 - BUG(0, 1)]).shift;  // here
}

// Misaligned

KERNEL(misaligned_load) {
  const float4 quad = *reinterpret_cast<const float4*>(x + BUG(n / 49, 4));  // here
  y[0] = quad.x + quad.y + quad.z + quad.w;
}

KERNEL(misaligned_store) {
  *reinterpret_cast<float2*>(y + BUG(n / 33, 2)) = make_float2(x[0], x[1]);  // here
}

KERNEL(misaligned_half_pair) {
  const half* halves = reinterpret_cast<const half*>(y);
  y[1] = __low2float(*reinterpret_cast<const half2*>(halves + BUG(n / 100, 0)));  // here
}

KERNEL(misaligned_double_in_shared) {
  extern __shared__ float pool[];
  double* wide = reinterpret_cast<double*>(pool + BUG(n / 33, 4));
  wide[threadIdx.x] = x[threadIdx.x];  // here
  __syncthreads();
  y[threadIdx.x] = wide[0];
}

// Races

KERNEL(read_before_the_barrier) {
  __shared__ float tile[64];
  const int t = threadIdx.x;
  tile[t] = x[t];  // here
  BUG(, __syncthreads();)
  y[t] = tile[63 - t];  // there
}

KERNEL(write_before_everyone_has_read) {
  __shared__ float tile[64];
  const int t = threadIdx.x;
  for (int round = 0; round < 2; ++round) {
    tile[t] = x[t] + round;  // there
    __syncthreads();
    y[t] += tile[63 - t];  // here
    BUG(, __syncthreads();)
  }
}

KERNEL(warp_taken_to_be_in_step) {
  __shared__ volatile float sums[32];
  const int t = threadIdx.x;
  sums[t] = x[t];
  __syncwarp();
  for (int half = 16; half > 0; half /= 2) {
    if (t < half) sums[t] = sums[t] + sums[t + half];  // here there
    BUG(, __syncwarp();)
  }
  if (t == 0) y[0] = sums[0];
}

KERNEL(sum_without_atomics) {
  BUG(*y += 1, atomicAdd(y, 1));  // here there
}

KERNEL(stencil_in_place_between_blocks) {
  const int i = global_index();
  const float left = i > 0 ? BUG(y, x)[i - 1] : 0;  // here
  __syncthreads();
  y[i] = left + 1;  // there
}

KERNEL(everyone_writes_the_same_value) {
  if (BUG(true, global_index() == 0)) y[7] = 1;  // here there
}

KERNEL(atomic_meets_plain_write) {
  __shared__ int count;
  if (threadIdx.x == 63) count = 0;  // here
  BUG(, __syncthreads();)
  atomicAdd(&count, 1);  // there
  __syncthreads();
  y[threadIdx.x] = count;
}

KERNEL(atomic_meets_plain_read) {
  atomicAdd(y, 1);  // here
  BUG(, __syncthreads();)
  y[1 + threadIdx.x] = y[0];  // there
}

KERNEL(syncwarp_across_warps) {
  __shared__ float tile[64];
  tile[threadIdx.x] = x[threadIdx.x];  // here
  BUG(__syncwarp(), __syncthreads());
  y[threadIdx.x] = tile[threadIdx.x ^ 32];  // there
}

KERNEL(syncwarp_of_half_a_warp) {
  __shared__ float tile[32];
  const int t = threadIdx.x;
  tile[t] = x[t];  // here
  __syncwarp(t < 16 ? 0x0000ffff : 0xffff0000);
  y[t] = tile[t ^ BUG(16, 8)];  // there
}

KERNEL(shuffle_taken_for_a_barrier) {
  __shared__ float tile[32];
  const int t = threadIdx.x;
  tile[t] = x[t];  // there
  const float next = __shfl_xor_sync(kAll, x[t], 1);
  BUG(, __syncwarp();)
  y[t] = next + tile[31 - t];  // here
}

__device__ unsigned blocks_done;
KERNEL(last_block_without_a_fence) {
  __shared__ bool is_last;
  if (threadIdx.x == 0) {
    y[1 + blockIdx.x] = x[blockIdx.x];  // there
    BUG(, __threadfence();)
    is_last = atomicInc(&blocks_done, gridDim.x - 1) == gridDim.x - 1;
  }
  __syncthreads();
  if (is_last && threadIdx.x == 1) {
    for (int block = 0; block < gridDim.x; ++block) y[0] += y[1 + block];  // here
    blocks_done = 0;
  }
}

KERNEL(scan_of_structs) {
  __shared__ Affine maps[2][32];
  const int t = threadIdx.x;
  maps[0][t] = {x[t], 1};
  __syncthreads();
  maps[BUG(0, 1)][t] = compose(maps[0][max(t - 1, 0)], maps[0][t]);  // here there
  y[t] = maps[BUG(0, 1)][t].scale;
}

KERNEL(bits_of_one_word) {
  __shared__ unsigned flags;
  if (threadIdx.x == 0) flags = 0;
  __syncthreads();
  BUG(flags |= 1 << 8 * threadIdx.x, reinterpret_cast<char*>(&flags)[threadIdx.x] = 1);  // here there
  __syncthreads();
  y[threadIdx.x] = flags;
}

__device__ int tickets;
KERNEL(device_variable) {
  y[blockIdx.x] = BUG(tickets++, atomicAdd(&tickets, 1)) >= 0;  // here there
}

__device__ const float* latest;
KERNEL(device_pointer_variable) {
  if (BUG(true, threadIdx.x == 0)) latest = x;  // here there
}

KERNEL(reader_in_another_warp) {
  y[1 + threadIdx.x] = y[0];  // there
  BUG(__syncwarp(), __syncthreads());
  if (threadIdx.x == 33) y[0] = 1;  // here
}

// Shared memory that nothing wrote

KERNEL(histogram_not_cleared) {
  __shared__ int bins[2];
  BUG(, if (threadIdx.x < 2) bins[threadIdx.x] = 0;)
  __syncthreads();
  atomicAdd(&bins[threadIdx.x % 2], 1);  // here
  __syncthreads();
  y[threadIdx.x] = bins[0];
}

KERNEL(tail_not_padded) {
  __shared__ float tile[128];
  const int t = threadIdx.x;
  if (BUG(t < n, true)) tile[t] = t < n ? x[t] : 0;
  __syncthreads();
  if (t < 64) y[t] = tile[t] + tile[t + 64];  // here
}

KERNEL(left_by_another_block) {
  __shared__ float scale;
  if (BUG(global_index(), threadIdx.x) == 0) scale = x[0];
  __syncthreads();
  y[global_index()] = scale;  // here
}

// Barriers

KERNEL(barrier_in_a_branch) {
  if (BUG(threadIdx.x < 16, n > 0)) __syncthreads();  // here
  y[threadIdx.x] = 1;
}

KERNEL(a_barrier_in_each_branch) {
  if (BUG(threadIdx.x, blockIdx.x) % 2 == 0) {
    __syncthreads();  // here
    y[threadIdx.x] = x[0];
  } else {
    y[threadIdx.x] = x[1];
    __syncthreads();
  }
}

KERNEL(barrier_in_an_uneven_loop) {
  for (int i = threadIdx.x; BUG(i, i - threadIdx.x) < n; i += blockDim.x) {
    if (i < n) y[i] = x[i];
    __syncthreads();  // here
  }
}

KERNEL(one_barrier_through_two_calls) {
  auto meet = [] { __syncthreads(); };  // here
  if (BUG(threadIdx.x < 32, n > 0)) {
    meet();
  } else {
    meet();
  }
}

// Masks

KERNEL(mask_without_its_own_lane) {
  y[threadIdx.x] = __shfl_sync(BUG(0xffff, kAll), x[threadIdx.x], 0);  // here
}

KERNEL(full_mask_in_a_branch) {
  float value = x[threadIdx.x];
  if (threadIdx.x < 16) value += __shfl_xor_sync(BUG(kAll, 0xffff), value, 1);  // here
  __syncthreads();
  y[threadIdx.x] = value;
}

KERNEL(vote_that_half_the_warp_skips) {
  if (threadIdx.x < 16) y[threadIdx.x] = __ballot_sync(BUG(kAll, 0xffff), threadIdx.x % 2);  // here
  __syncthreads();
}

KERNEL(source_outside_the_mask) {
  const int t = threadIdx.x;
  if (t < 16) y[t] = __shfl_down_sync(0xffff, x[t], 4, BUG(32, 16));  // here
}

KERNEL(source_has_returned) {
  const int t = threadIdx.x;
  if (t >= 20) return;
  y[t] = BUG(__shfl_down_sync, __shfl_up_sync)(kAll, x[t], 1);  // here
}

KERNEL(masks_that_differ) {
  __syncwarp(threadIdx.x < 16 ? kAll : BUG(0xffffff00, kAll));  // here
}

KERNEL(width_of_three) {
  y[threadIdx.x] = __shfl_sync(kAll, x[threadIdx.x], 0, BUG(3, 4));  // here
}

// Endless loops

KERNEL(counter_that_wraps) {
  for (BUG(unsigned char, int) i = 0; i < 3 * n; ++i) y[threadIdx.x] += 1;  // here
}

KERNEL(empty_loop) {
  while (BUG(true, false)) continue;  // here
}

KERNEL(loop_with_nothing_to_hook) {
  BUG(for (;;);, )  // here
}

KERNEL(stride_stuck_at_zero) {
  for (int half = 16; BUG(half >= 0, half > 0); half /= 2) __syncthreads();  // here
}

KERNEL(waits_for_a_later_block) {
  int* flag = reinterpret_cast<int*>(y);
  if (BUG(blockIdx.x, threadIdx.x) == 1) atomicExch(flag, 1);
  for (;;) if (atomicOr(flag, 0)) break;  // here
}

// Crashes on a CPU

KERNEL(null_pointer) {
  const float* bias = n > 0 ? nullptr : x;
  y[0] = BUG(true, bias) ? bias[2] : 0;  // here
}

KERNEL(division_by_zero) {
  y[threadIdx.x] = n / BUG(threadIdx.x, (threadIdx.x + 1));  // here
}

KERNEL(remainder_of_zero) {
  y[0] = n % (n - BUG(100ll, 93ll));  // here
}

__device__ float depth(int n) { return n == 0 ? 0 : 1 + depth(n - BUG(3, 25)); }
KERNEL(endless_recursion) { y[0] = depth(n); }

KERNEL(huge_local_array) {
  float all[BUG(1 << 22, 100)];
  for (int i = 0; i < n; ++i) all[i] = x[i];
  y[0] = all[n / 2];
}

KERNEL(failed_assertion) {
  assert(BUG(threadIdx.x != 5, n > 0));  // here
}
