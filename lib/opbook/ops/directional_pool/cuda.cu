// Directional pooling on the GPU, as a wavefront. `rules.h` says what happens in a cell, and this
// file only brings each cell its neighbours.
//
// A plane is cut into tiles, and a thread takes a row of one. Each row runs one column behind the
// row above it, so the threads work on an anti-diagonal, whose cells never wait for each other:
//
//     row 0     0 1 2 3      the step at which
//     row 1     1 2 3 4      each cell is done
//     row 2     2 3 4 5
//
// Tiles wait for each other in the same pattern, and hand over their edges through seams in global
// memory. With many planes, a block takes all the tiles of its own. With few, each anti-diagonal of
// tiles is a launch, and each tile a block.
#include <opbook/common.h>

#include "rules.h"

namespace opbook::pooling {

using Stream = cudaStream_t;

constexpr int kMinTile = 16;
constexpr int kUsualSharedBytes = 31 * 1024,
              kMaxSharedBytes = 48 * 1024;  // a T4 has room for two, or one

struct Plan {
  Direction direction;
  int64_t channels, height, width;
  int64_t groups;     // of planes that a block sweeps together
  int lanes;          // threads side by side in a row, for channels-last memory
  int rows, columns;  // of a tile
  int down, across;   // tiles
  int first_diagonal, last_diagonal;
};

struct Tile {
  int64_t top, left;
  int rows, columns;
  bool has_above, has_before, has_below, has_after;  // in the order of the sweep
};

// Calls body(group, tile) on this block's tiles, in an order in which they can be swept.
template <class Body>
__device__ void for_each_tile(const Plan& plan, const Body& body) {
  for (int64_t group = blockIdx.x; group < plan.groups; group += gridDim.x) {
    for (int diagonal = plan.first_diagonal; diagonal <= plan.last_diagonal; ++diagonal) {
      const int first = max(diagonal - (plan.across - 1), 0), last = min(diagonal, plan.down - 1);
      for (int i = first + blockIdx.y; i <= last; i += gridDim.y) {
        const int j = diagonal - i;
        const int64_t top = int64_t{plan.direction.flip_rows ? plan.down - 1 - i : i} * plan.rows;
        const int64_t left =
            int64_t{plan.direction.flip_columns ? plan.across - 1 - j : j} * plan.columns;
        const int rows = min(int64_t{plan.rows}, plan.height - top);
        const int columns = min(int64_t{plan.columns}, plan.width - left);
        body(group,
             Tile{top, left, rows, columns, i > 0, j > 0, i + 1 < plan.down, j + 1 < plan.across});
        __syncthreads();  // the next tile reads this one's seams, and reuses its shared memory
      }
    }
  }
}

// One tensor's element in each of a thread's N planes. `count` of those planes exist.
template <class E>
struct Cell {
  E* at;  // null if the tensor is absent
  int64_t step = 0;
  int count = 1;

  template <int N>
  __device__ bool is_a_pack() const {
    return step == 1 && count == N && reinterpret_cast<uintptr_t>(at) % alignof(Pack<E, N>) == 0;
  }

  template <class Real, int N>
  __device__ void read(Real (&values)[N]) const {
    for (int k = 0; k < N; ++k) values[k] = 1;
    if constexpr (std::is_const_v<E>) {
      if (!at) return;
      Pack<std::remove_const_t<E>, N> pack;
      if (is_a_pack<N>()) {
        pack = load<N>(at);
      } else {
        for (int k = 0; k < N; ++k)
          pack[k] = k == 0 || (step != 0 && k < count) ? at[k * step] : pack[0];
      }
      for (int k = 0; k < N; ++k) values[k] = acc_t<E>(pack[k]);
    }
  }

  template <class Real, int N>
  __device__ void write(const Real (&values)[N]) const {
    if constexpr (!std::is_const_v<E>) {
      if (!at) return;
      Pack<E, N> pack;
      for (int k = 0; k < N; ++k) pack[k] = acc_t<E>(values[k]);
      if (is_a_pack<N>()) return store(at, pack);
      for (int k = 0; k < N; ++k) {
        if (k < count) at[k * step] = pack[k];
      }
    }
  }
};

// Runs the rule on one cell of N planes. `cells` has its inputs, and then its outputs.
template <class Rule, class Real, class State, int N, class... E>
__device__ Pack<State, N> apply(const Pack<State, N>& first, const Pack<State, N>& second,
                                const Pack<State, N>& corner, Cell<E>... cells) {
  constexpr int kInputs = sizeof(typename Rule::In) / sizeof(Real), kFields = sizeof...(E);
  Real values[kFields][N];
  int field = 0;
  (cells.read(values[field++]), ...);
  Pack<State, N> states;
#pragma unroll
  for (int k = 0; k < N; ++k) {
    typename Rule::In in;
    typename Rule::Out out;
    for (int f = 0; f < kInputs; ++f) member<Real>(in, f) = values[f][k];
    states[k] = Rule::step(in, out, first[k], second[k], corner[k]);
    for (int f = kInputs; f < kFields; ++f) values[f][k] = member<Real>(out, f - kInputs);
  }
  field = 0;
  (cells.write(values[field++]), ...);
  return states;
}

// The wavefront, for the thread that takes this row of the sweep.
//
//   above       the states of the row above the tile, `pitch` apart. It gets those of the last row
//   beside      two states that this thread left at the end of the tile before, `pitch` apart
//   pass_down   gives this thread's states to the row below, and returns those of the row above
//   visit       does the cell in a column, given its first, second and corner neighbours
template <class States, class PassDown, class Visit>
__device__ void sweep_row(const Tile& tile, Direction direction, int row, States* above,
                          States* beside, int64_t pitch, const PassDown& pass_down,
                          const Visit& visit) {
  States left, up;  // by default, what lies outside the plane
  if (row < tile.rows && tile.has_before) left = beside[0], up = beside[pitch];
  for (int step = 0; step < tile.rows + tile.columns - 1; ++step) {
    const States passed = pass_down(left, step);
    const int done = step - row;
    if (row >= tile.rows || done < 0 || done >= tile.columns) continue;
    const int column = direction.flip_columns ? tile.columns - 1 - done : done;
    const States corner = up;
    up = passed;
    if (row == 0) up = tile.has_above ? above[column * pitch] : States{};
    States first = left, second = up;
    if (direction.first_is_diagonal) first = corner;
    if (direction.second_is_diagonal) second = corner;
    left = visit(column, first, second, corner);
    if (row == tile.rows - 1 && tile.has_below) above[column * pitch] = left;
  }
  if (row < tile.rows && tile.has_after) beside[0] = left, beside[pitch] = up;
}

// A tile of one tensor, copied to shared memory.
template <class E>
struct Staged {
  using Element = std::remove_const_t<E>;
  Element* shared = nullptr;
  int pitch = 0;
  E* global;
  int64_t row_step, column_step;

  // A diagonal's cells lie a row and a cell apart, which must not bring them all to a few banks.
  static __host__ __device__ int pitch_for(const View<E>& view, int columns) {
    const int pitch = pitch_like<E>(view.stride[2], columns);
    return sizeof(E) >= 4 && (pitch % 16 == 1 || pitch % 16 == 15) ? pitch + kPack<E> : pitch;
  }

  static __host__ __device__ int bytes(const View<E>& view, int rows, int columns) {
    return view.data ? ((rows * pitch_for(view, columns) * sizeof(E) + 15) / 16 + 1) * 16 : 0;
  }

  // Takes its room from `free`. An input is copied in at once.
  __device__ Staged(const View<E>& view, int64_t n, int64_t c, const Tile& tile, const Plan& plan,
                    char*& free)
      : row_step(view.stride[2]), column_step(view.stride[3]) {
    if (!view.data) return;
    global = &view(n, c, tile.top, tile.left), pitch = pitch_for(view, plan.columns);
    shared = reinterpret_cast<Element*>(free) + misalignment(global);
    free += bytes(view, plan.rows, plan.columns);
    if constexpr (std::is_const_v<E>) {
      if (column_step == 1) copy_rows(shared, pitch, global, row_step, tile.rows, tile.columns);
      for (int at = threadIdx.x; column_step != 1 && at < tile.rows * tile.columns;
           at += blockDim.x) {
        const int i = at / tile.columns, j = at % tile.columns;
        shared[i * pitch + j] = global[i * row_step + j * column_step];
      }
    }
  }

  __device__ Cell<E> operator()(int i, int j) const {
    return {shared ? shared + i * pitch + j : nullptr};
  }

  __device__ void copy_out(const Tile& tile) const {
    if constexpr (!std::is_const_v<E>) {
      if (!shared) return;
      if (column_step == 1)
        return copy_rows(global, row_step, shared, pitch, tile.rows, tile.columns);
      for (int at = threadIdx.x; at < tile.rows * tile.columns; at += blockDim.x) {
        const int i = at / tile.columns, j = at % tile.columns;
        global[i * row_step + j * column_step] = shared[i * pitch + j];
      }
    }
  }
};

// For contiguous planes, and for any strides. Memory wants whole rows and not diagonals, so the
// block copies a tile to shared memory. Its first warp sweeps that, and passes states by shuffles.
// Unless it is told how many blocks a multiprocessor should hold, ptxas spills to fit more.
template <class Rule, class Real, class... E>
__global__ void __launch_bounds__(kMaxThreads, (sizeof(Real) == 8  ? 1
                                                : sizeof...(E) > 4 ? 2
                                                                   : 4))
    sweep_planes(const __grid_constant__ Plan plan, void* above_seam, void* beside_seam,
                 const __grid_constant__ View<E>... views) {
  using States = Pack<typename Rule::State, 1>;
  extern __shared__ float4 shared[];
  for_each_tile(plan, [&](int64_t plane, const Tile& tile) {
    States* const seam = static_cast<States*>(above_seam) + plane * plan.width + tile.left;
    States* const above = reinterpret_cast<States*>(shared);
    for (int j = threadIdx.x; tile.has_above && j < tile.columns; j += blockDim.x)
      above[j] = seam[j];

    auto sweep_tile = [&](const Staged<E>&... fields) {
      __syncthreads();
      if (threadIdx.x < kWarp) {
        const int row = threadIdx.x, i = plan.direction.flip_rows ? tile.rows - 1 - row : row;
        auto pass_down = [](States states, int) {
          __syncwarp();  // the first row has read `above` before the last row writes it
          for (int at = 0; at < sizeof states / sizeof(Real); ++at) {
            member<Real>(states, at) = __shfl_up_sync(kAllLanes, member<Real>(states, at), 1);
          }
          return states;
        };
        States* const beside =
            static_cast<States*>(beside_seam) + 2 * (plane * plan.height + tile.top + row);
        sweep_row(tile, plan.direction, row, above, beside, 1, pass_down,
                  [&](int j, const auto&... states) {
                    return apply<Rule, Real>(states..., fields(i, j)...);
                  });
      }
      __syncthreads();
      (fields.copy_out(tile), ...);
    };
    char* free = reinterpret_cast<char*>(shared + (plan.columns * sizeof(States) + 15) / 16);
    const int64_t n = plane / plan.channels, c = plane % plan.channels;
    sweep_tile(Staged<E>(views, n, c, tile, plan, free)...);
    for (int j = threadIdx.x; tile.has_below && j < tile.columns; j += blockDim.x)
      seam[j] = above[j];
  });
}

// For channels-last memory. A pixel's channels lie side by side, so a diagonal is no harder to
// fetch than a row. A thread takes N planes, and states pass through shared memory.
template <class Rule, class Real, int N, class... E>
__global__ void __launch_bounds__(kMaxThreads, sizeof(Real) == 8 ? 1 : 2)
    sweep_pixels(const __grid_constant__ Plan plan, void* above_seam, void* beside_seam,
                 const __grid_constant__ View<E>... views) {
  using States = Pack<typename Rule::State, N>;
  extern __shared__ float4 shared[];
  const int64_t packs = ceil_div(plan.channels, N), groups_a_sample = ceil_div(packs, plan.lanes);
  for_each_tile(plan, [&](int64_t group, const Tile& tile) {
    const int64_t n = group / groups_a_sample,
                  pack = group % groups_a_sample * plan.lanes + threadIdx.x % plan.lanes;
    const int row = pack < packs ? threadIdx.x / plan.lanes : tile.rows;  // a spare lane has no row
    const int count = min(int64_t{N}, plan.channels - pack * N);
    const int64_t i = tile.top + (plan.direction.flip_rows ? tile.rows - 1 - row : row);
    // Steps use the two halves in turn, so one barrier a step is enough.
    auto pass_down = [&](const States& states, int step) {
      States* const half = reinterpret_cast<States*>(shared) + step % 2 * blockDim.x;
      half[threadIdx.x] = states;
      __syncthreads();
      return half[threadIdx.x < plan.lanes ? threadIdx.x : threadIdx.x - plan.lanes];
    };
    States* const above =
        static_cast<States*>(above_seam) + (n * plan.width + tile.left) * packs + pack;
    States* const beside =
        static_cast<States*>(beside_seam) + 2 * (n * plan.height + tile.top + row) * packs + pack;
    auto sweep_from = [&](E*... starts) {
      sweep_row(tile, plan.direction, row, above, beside, packs, pass_down,
                [&](int j, const auto&... states) {
                  return apply<Rule, Real>(states...,
                                           Cell<E>{starts ? starts + j * views.stride[3] : nullptr,
                                                   views.stride[1], count}...);
                });
    };
    sweep_from((views.data ? &views(n, pack * N, i, tile.left) : nullptr)...);
  });
}

// 128 bits of the widest tensor, but no more planes than a thread has registers for.
template <class Real, class... E>
constexpr int planes_a_thread() {
  int planes = 32 / sizeof(Real);
  ((planes = kPack<E> < planes ? kPack<E> : planes), ...);
  return planes;
}

template <template <class> class Rule, class Real, class... E>
void sweep(Direction direction, const int64_t (&size)[4], View<double> seams, Stream stream,
           View<E>... views) {
  using State = typename Rule<Real>::State;
  constexpr int N = planes_a_thread<Real, E...>();
  Plan plan{direction, size[1], size[2], size[3], size[0] * size[1], 1};
  const bool is_channels_last =
      plan.channels >= 4 && ((!std::is_const_v<E> && views.data && views.stride[1] == 1) || ...);
  int64_t planes = plan.groups;
  int threads, shared_bytes;
  if (is_channels_last) {
    // With 32 channels to a block, even their winners fill a sector.
    const int64_t packs = ceil_div(plan.channels, N);
    plan.lanes = lanes_for(packs, 32 / N), plan.groups = size[0] * ceil_div(packs, plan.lanes);
    plan.rows = ceil_div(plan.height, ceil_div(plan.height, kMaxThreads / plan.lanes));
    plan.columns = min(plan.width, int64_t{128});
    planes = size[0] * packs * N, threads = threads_for(plan.rows * plan.lanes);
    shared_bytes = 2 * threads * N * sizeof(State);
  } else {
    auto bytes = [&] {
      return int((plan.columns * sizeof(State) + 15) / 16 * 16) +
             (Staged<E>::bytes(views, plan.rows, plan.columns) + ...);
    };
    auto fits = [&](int64_t rows, int64_t columns, int limit) {
      plan.rows = min(plan.height, rows), plan.columns = min(plan.width, columns);
      return bytes() <= limit;
    };
    // Whole rows lie end to end in memory, so a tile takes them if half a warp of them fits.
    auto fits_whole_rows = [&](int limit) {
      for (int rows = kWarp; rows >= kMinTile && plan.width <= 256; --rows) {
        if (fits(rows, plan.width, limit)) return true;
      }
      return false;
    };
    // Parts of rows straddle sectors, unless the width is a multiple of 32.
    const int limit = plan.width % 32 == 0 ? kUsualSharedBytes : kMaxSharedBytes;
    if (!fits_whole_rows(kUsualSharedBytes) && !fits_whole_rows(limit) &&
        !fits(kWarp, 64, kUsualSharedBytes) && !fits(kWarp, 32, kUsualSharedBytes)) {
      fits(kMinTile, 32, kMaxSharedBytes);
    }
    plan.rows = ceil_div(plan.height, ceil_div(plan.height, plan.rows));  // of equal heights
    threads = threads_for(plan.rows * plan.columns / 4), shared_bytes = bytes();
  }
  plan.down = ceil_div(plan.height, plan.rows), plan.across = ceil_div(plan.width, plan.columns);

  const int64_t above_bytes =
      plan.down > 1 ? ceil_div(planes * plan.width * sizeof(State), 16) * 16 : 0;
  const int64_t beside_bytes = plan.across > 1 ? 2 * planes * plan.height * sizeof(State) : 0;
  if (above_bytes + beside_bytes > seams.numel() * 8)
    throw std::runtime_error("seams is too small");
  void *above = seams.data, *beside = seams.data + above_bytes / 8;

  int device, multiprocessors;
  check(cudaGetDevice(&device));
  check(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device));
  const int diagonals = plan.down + plan.across - 1,
            abreast = min(min(plan.down, plan.across), 65535);
  const bool spreads = plan.groups < multiprocessors && abreast >= 3;
  const dim3 grid(min(plan.groups, int64_t{INT32_MAX}), spreads ? abreast : 1);
  const auto kernel = is_channels_last ? sweep_pixels<Rule<Real>, Real, N, E...>
                                       : sweep_planes<Rule<Real>, Real, E...>;
  for (int first = 0; first < diagonals; first = plan.last_diagonal + 1) {
    plan.first_diagonal = first, plan.last_diagonal = spreads ? first : diagonals - 1;
    kernel<<<grid, threads, shared_bytes, stream>>>(plan, above, beside, views...);
  }
  check(cudaGetLastError());
}

}  // namespace opbook::pooling

#include "binding.h"
