// Sweeps a rule over planes on the GPU, as a wavefront.
//
// A block takes a plane and a thread takes a column. Each lane runs one row behind the lane to its
// left, so a warp works on an anti-diagonal, and a cell's left neighbour is one shuffle away:
//
//     lane      0 1 2 3
//     row 0     0 1 2 3      the step at which
//     row 1     1 2 3 4      each cell is done
//     row 2     2 3 4 5
//
// Memory wants whole rows, not diagonals. So a warp loads rows into a ring in shared memory, a
// batch at a time. Each lane works down its own column of the ring, and finished rows are stored
// whole.
//
// Each warp runs behind the warp to its left, and gets that warp's last column through shared
// memory. A plane wider than the block is swept in strips, joined by a seam in global memory.
#include <opbook/device.h>

#include "sweep.h"

namespace opbook::pooling {

constexpr int kBatch = 8;                  // rows loaded, and steps taken, between barriers
constexpr int kRingRows = kWarp + kBatch;  // a row stays until the last lane is done with it
constexpr int kLag = kRingRows / kBatch;   // in batches: from a row's load to its store
constexpr int kEdgeRows = 2 * kBatch;      // one batch is written while the other is read
template <class Real>
constexpr int kMostWarps = 64 / sizeof(Real);  // or threads run out of registers

template <class Real, class State>
__device__ __forceinline__ State from_lane_to_left(State state) {
#pragma unroll
  for (int index = 0; index < sizeof(State) / sizeof(Real); ++index) {
    member<Real>(state, index) = __shfl_up_sync(kWholeWarp, member<Real>(state, index), 1);
  }
  return state;
}

// One thread's column of one plane. Only this thread touches its part of the ring.
template <template <class> class Rule, class Real>
class Column {
  using State = typename Rule<Real>::State;
  static constexpr int kInputs = Job<Rule>::kInputs, kOutputs = Job<Rule>::kOutputs;

 public:
  using Ring = Real[Job<Rule>::kFields][kRingRows][kWarp];

  __device__ Column(const Job<Rule>& job, int64_t plane, int64_t column, Ring& ring)
      : job_(job),
        ring_(ring),
        lane_(threadIdx.x % kWarp),
        rows_(column < job.columns ? job.rows : 0) {
#pragma unroll
    for (int field = 0; field < kInputs + kOutputs; ++field) {
      const Tensor& tensor = job[field];
      top_[field] = tensor.data ? tensor.plane_offset(plane) + column * tensor.stride[3] : 0;
    }
  }

  // Starts loading a batch into registers. It arrives while the batch before it is being swept.
  __device__ __forceinline__ void request(int64_t first_row) {
#pragma unroll
    for (int field = 0; field < kInputs; ++field) {
      for_each_row(job_.in[field], field, first_row,
                   [&](auto format, auto* address, int row) { requested_[field][row] = *address; });
    }
  }

  // Stores the finished batch at `slot` of the ring, and puts the requested batch in its place.
  __device__ __forceinline__ void exchange(int64_t first_row, int slot) {
#pragma unroll
    for (int field = 0; field < kOutputs; ++field) {
      for_each_row(job_.out[field], kInputs + field, first_row - kRingRows,
                   [&](auto format, auto* address, int row) {
                     *address = format.encode(ring_[field][slot + row][lane_]);
                   });
    }
    if (first_row >= rows_) return;
#pragma unroll
    for (int field = 0; field < kInputs; ++field) {
      const bool present = job_.in[field].data;
      with_format<Real>(job_.in[field].dtype, [&](auto format) {
#pragma unroll
        for (int row = 0; row < kBatch; ++row) {
          ring_[field][slot + row][lane_] = present ? format.decode(requested_[field][row]) : 1;
        }
      });
    }
  }

  // Takes a batch of steps. Lane 0 starts at `first_row`, which lies at `slot` of the ring.
  // Lanes outside the plane work on leftovers, which is cheaper than stopping them. Below the plane
  // and right of it nobody reads the results, and above it they are dropped.
  __device__ __forceinline__ void advance(int64_t first_row, int slot, const State* edge_in,
                                          State* edge_out) {
    const int steps_above_plane = first_row < kWarp ? lane_ - static_cast<int>(first_row) : 0;
    int cell = slot >= lane_ ? slot - lane_ : slot - lane_ + kRingRows;
    typename Rule<Real>::In next = inputs_at(cell);
#pragma unroll
    for (int step = 0; step < kBatch; ++step) {
      // Read a step ahead, or the read would wait for this step's write.
      const typename Rule<Real>::In in = next;
      const int next_cell = cell + 1 < kRingRows ? cell + 1 : 0;
      if (step + 1 < kBatch) next = inputs_at(next_cell);

      const State diagonal = left_;
      left_ = from_lane_to_left<Real>(up_);
      if (lane_ == 0) left_ = edge_in[step];
      if (lane_ == kWarp - 1) edge_out[step] = up_;

      typename Rule<Real>::Out out;
      const State state =
          Rule<Real>::step(in, out, job_.direction.first_is_diagonal ? diagonal : left_,
                           job_.direction.second_is_diagonal ? diagonal : up_, diagonal);
      if (step >= steps_above_plane) up_ = state;
#pragma unroll
      for (int field = 0; field < kOutputs; ++field)
        ring_[field][cell][lane_] = member<Real>(out, field);
      cell = next_cell;
    }
  }

 private:
  __device__ __forceinline__ typename Rule<Real>::In inputs_at(int cell) const {
    typename Rule<Real>::In in;
#pragma unroll
    for (int field = 0; field < kInputs; ++field)
      member<Real>(in, field) = ring_[field][cell][lane_];
    return in;
  }

  // Visits this column's cell in each row of a batch. The warp's accesses lie side by side.
  template <class Body>
  __device__ __forceinline__ void for_each_row(const Tensor& tensor, int field, int64_t first_row,
                                               const Body& body) const {
    if (!tensor.data || first_row < 0 || first_row >= rows_) return;
    const int count = min(rows_ - first_row, int64_t{kBatch});
    with_format<Real>(tensor.dtype, [&](auto format) {
      auto* address = static_cast<typename decltype(format)::Bits*>(tensor.data) + top_[field] +
                      first_row * tensor.stride[2];
      const int64_t down = tensor.stride[2];
      if (count == kBatch) {  // the usual case, with no test for each row
#pragma unroll
        for (int row = 0; row < kBatch; ++row) body(format, address + row * down, row);
      } else {
#pragma unroll
        for (int row = 0; row < kBatch; ++row) {
          if (row < count) body(format, address + row * down, row);
        }
      }
    });
  }

  const Job<Rule>& job_;
  Ring& ring_;
  const int lane_;
  const int64_t rows_;               // none, for a column past the plane's edge
  int64_t top_[kInputs + kOutputs];  // where the column starts in each tensor
  AnyBits<Real> requested_[kInputs][kBatch] = {};
  State left_, up_;
};

// Unless it is told how many blocks a multiprocessor should hold, ptxas spills registers to fit
// more. That gains nothing where the rings have filled its shared memory first.
#if __CUDA_ARCH__ >= 800
#define BLOCKS_WITH_SMALL_RINGS 2
#else
#define BLOCKS_WITH_SMALL_RINGS 1
#endif
template <template <class> class Rule, class Real>
constexpr bool kHasSmallRings = sizeof(Real) == 4 && Job<Rule>::kFields <= 2;

// Shared memory holds a ring for each warp, then an edge on each side of each warp.
template <template <class> class Rule, class Real>
__global__ void __launch_bounds__(kMostWarps<Real>* kWarp,
                                  (kHasSmallRings<Rule, Real> ? BLOCKS_WITH_SMALL_RINGS : 1))
    wavefront(const __grid_constant__ Job<Rule> job) {
  using State = typename Rule<Real>::State;
  using Ring = typename Column<Rule, Real>::Ring;
  extern __shared__ double shared[];
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp, warps = blockDim.x / kWarp;
  Ring* const rings = reinterpret_cast<Ring*>(shared);
  State* const left_edge = reinterpret_cast<State*>(rings + warps) + warp * kEdgeRows;
  State* const right_edge = left_edge + kEdgeRows;
  for (auto& field : rings[warp]) {
    for (auto& row : field) row[lane] = 0;
  }
  const int64_t batches = ceil_div(job.rows, kBatch);

  for (int64_t plane = blockIdx.x; plane < job.planes; plane += gridDim.x) {
    State* const seam = static_cast<State*>(job.seams.data) + plane * job.rows;
    for (int64_t strip = 0; strip < job.columns; strip += blockDim.x) {
      const bool feeds_edge = warp == 0 && lane < kBatch;
      const bool feeds_seam =
          warp == warps - 1 && lane < kBatch && strip + blockDim.x < job.columns;
      auto from_seam = [&](int64_t row) {
        return feeds_edge && strip > 0 && row < job.rows ? seam[row] : State{};
      };
      Column<Rule, Real> column(job, plane, strip + threadIdx.x, rings[warp]);
      column.request(0);
      State seam_requested = from_seam(lane);

      int slot = 0;
      for (int64_t tick = 0; tick < batches + warps * kLag; ++tick) {
        const int64_t batch = tick - warp * kLag, row = batch * kBatch;
        if (batch >= 0 && batch < batches + kLag) {
          const int written = tick % 2 * kBatch, ready = kBatch - written;
          column.exchange(row, slot);
          column.request(row + kBatch);
          const int64_t finished = row - kRingRows + lane;
          if (feeds_seam && finished >= 0 && finished < job.rows) {
            seam[finished] = right_edge[ready + lane];
          }
          if (feeds_edge) left_edge[ready + lane] = seam_requested;
          seam_requested = from_seam(row + kBatch + lane);
          __syncwarp();
          if (batch < batches + kLag - 1)
            column.advance(row, slot, left_edge + ready, right_edge + written);
          slot = slot + kBatch < kRingRows ? slot + kBatch : 0;
        }
        __syncthreads();
      }
    }
  }
}

// More warps finish a plane sooner, but each idles until the wavefront reaches it. So a plane gets
// only as many as it takes to fill the GPU.
inline int warps_per_plane(int64_t planes, int64_t columns, int most) {
  const int64_t to_fill = 16 * device_attribute(cudaDevAttrMultiProcessorCount);
  const int64_t allowed = max(min(to_fill / planes, int64_t{most}), int64_t{1});
  const int64_t across = ceil_div(columns, kWarp), strips = ceil_div(across, allowed);
  return ceil_div(across, strips);
}

template <template <class> class Rule, class Real>
void sweep(Job<Rule> job, void* stream) {
  using State = typename Rule<Real>::State;
  // With the tensors mirrored, the kernel always starts at the top left.
  for (int field = 0; field < job.kCount; ++field) {
    if (job.direction.flip_rows) job[field].flip(2);
    if (job.direction.flip_columns) job[field].flip(3);
  }

  const int edge_bytes = kEdgeRows * sizeof(State);
  const int warp_bytes = sizeof(typename Column<Rule, Real>::Ring) + edge_bytes;
  const int shared_limit = device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  const int most_warps = min(kMostWarps<Real>, (shared_limit - edge_bytes) / warp_bytes);
  const int warps = warps_per_plane(job.planes, job.columns, most_warps);
  const int64_t seam_bytes =
      job.columns > warps * kWarp ? job.planes * job.rows * sizeof(State) : 0;
  if (job.seams.size[3] * size_of(job.seams.dtype) < seam_bytes)
    throw Failure("seams is too small");

  const int blocks = min(job.planes, int64_t{INT32_MAX});
  const int shared_bytes = warps * warp_bytes + edge_bytes;
  const auto kernel = wavefront<Rule, Real>;
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_limit));
  kernel<<<blocks, warps * kWarp, shared_bytes, static_cast<cudaStream_t>(stream)>>>(job);
  check(cudaGetLastError());
}

}  // namespace opbook::pooling

#include "binding.h"
