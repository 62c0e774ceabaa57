// The scan h[t] = f[t] * h[t - 1] + z[t] on the GPU.
//
// Several steps make one: h -> gate * h + sum. A thread joins N neighbouring steps, and a warp
// joins its threads' by shuffles. That tells each thread the state before its steps, which it then
// takes in order. Nothing is divided and no logarithm is taken, so gates may be 0, tiny or
// negative.
//
// A warp goes along a row, or several short ones. If there are too few rows to fill the GPU, each
// is cut into segments, and a first launch joins every segment's steps.
#include <opbook/common.h>

using namespace opbook;

constexpr int kThreads = 128, kMinSegment = 1024, kMaxSegments = 1024;

template <class Real>
struct alignas(2 * sizeof(Real)) Steps {
  Real gate = 1, sum = 0;

  // A product of many gates may overflow, and zero times that must still be zero.
  static __device__ Real times(Real a, Real b) {
    return (a == 0 && isinf(b)) || (b == 0 && isinf(a)) ? 0 : a * b;
  }
  __device__ Real applied_to(Real h) const { return times(gate, h) + sum; }
  __device__ Steps then(Steps next) const { return {times(gate, next.gate), next.applied_to(sum)}; }
};

struct Plan {
  int64_t rows, length;
  int lanes;  // the threads that share a segment: a power of two
  int segments, segment_length;
  bool reverse;
};

// This thread's segment. Steps count from its start, in the order in which they are taken.
template <class T, int N>
struct Segment {
  using Values = Pack<acc_t<T>, N>;
  int64_t number, row, start;  // `start` is its first step's element
  int index, lane, length, direction;

  __device__ explicit Segment(const Plan& plan) {
    number = int64_t{blockIdx.x} * (kThreads / plan.lanes) + threadIdx.x / plan.lanes;
    row = plan.segments == 1 ? number : int(number) / plan.segments;
    index = number - row * plan.segments, lane = threadIdx.x % plan.lanes;
    const int64_t before = int64_t{index} * plan.segment_length;
    length = row < plan.rows ? min(int64_t{plan.segment_length}, plan.length - before) : 0;
    start = row * plan.length + (plan.reverse ? plan.length - 1 - before : before);
    direction = plan.reverse ? -1 : 1;
  }

  // Steps t to t + N - 1. Past the end they are all `outside`.
  __device__ Values read(const T* tensor, int t, float outside) const {
    Values values;
    for (int k = 0; k < N; ++k) values[k] = outside;
    if (t >= length) return values;
    const Pack<T, N> pack = load<N>(tensor + start + (direction > 0 ? t : 1 - N - t));
    for (int k = 0; k < N; ++k) values[k] = direction > 0 ? pack[k] : pack[N - 1 - k];
    return values;
  }

  __device__ void write(T* tensor, int t, const Values& values) const {
    if (t >= length) return;
    Pack<T, N> pack;
    for (int k = 0; k < N; ++k) pack[k] = direction > 0 ? values[k] : values[N - 1 - k];
    store(tensor + start + (direction > 0 ? t : 1 - N - t), pack);
  }
};

// Backward is the same scan, run the other way. Its state is the gradient of h[t - 1] through h[t],
// so a step takes c to f[t] * (c + grad_h[t]).
template <class Real, int N>
__device__ Steps<Real> join(const Pack<Real, N>& f, const Pack<Real, N>& inputs, bool is_backward) {
  Steps<Real> steps;
  for (int k = 0; k < N; ++k)
    steps = steps.then({f[k], is_backward ? f[k] * inputs[k] : inputs[k]});
  return steps;
}

// Returns the steps of lanes 0 to this one, as one.
template <class Real>
__device__ Steps<Real> join_lanes(Steps<Real> own, int lane, int lanes) {
  for (int distance = 1; distance < lanes; distance *= 2) {
    const Steps<Real> before = {__shfl_up_sync(kAllLanes, own.gate, distance, lanes),
                                __shfl_up_sync(kAllLanes, own.sum, distance, lanes)};
    if (lane >= distance) own = before.then(own);
  }
  return own;
}

// Takes `state` through every lane's steps, and returns what it was before this lane's.
template <class Real>
__device__ Real advance(Real& state, Steps<Real> own, int lane, int lanes) {
  const Real after = join_lanes(own, lane, lanes).applied_to(state), first = state;
  const Real before = __shfl_up_sync(kAllLanes, after, 1, lanes);
  state = __shfl_sync(kAllLanes, after, lanes - 1, lanes);
  return lane == 0 ? first : before;
}

template <class T, int N>
__global__ void join_segments(const T* f, const T* inputs, Steps<acc_t<T>>* totals, Plan plan,
                              bool is_backward) {
  const Segment<T, N> own(plan);
  Steps<acc_t<T>> total;
  for (int t = own.lane * N; t < plan.segment_length; t += kWarp * N) {
    const auto steps = join(own.read(f, t, 1), own.read(inputs, t, 0), is_backward);
    const auto all = join_lanes(steps, own.lane, kWarp);
    total = total.then(all);  // only the last lane has them all
  }
  if (own.lane == kWarp - 1 && own.length > 0) totals[own.number] = total;
}

// Takes `state` through the segments before this thread's.
template <class T, int N>
__device__ void catch_up(acc_t<T>& state, const Steps<acc_t<T>>* totals, const Segment<T, N>& own) {
  for (int first = 0; first < own.index && own.length > 0; first += kWarp) {
    Steps<acc_t<T>> steps;
    if (first + own.lane < own.index) steps = totals[own.number - own.index + first + own.lane];
    advance(state, steps, own.lane, kWarp);
  }
}

template <class T, int N>
__global__ void scan_forward(const T* f, const T* z, const T* h0, T* h,
                             const Steps<acc_t<T>>* totals, Plan plan) {
  using Real = acc_t<T>;
  const Segment<T, N> own(plan);
  Real state = h0 && own.length > 0 ? Real(h0[own.row]) : 0;
  catch_up(state, totals, own);
  // Threads past the end take part in the shuffles, with steps that change nothing.
  for (int t = own.lane * N; t < plan.segment_length; t += plan.lanes * N) {
    const Pack<Real, N> gates = own.read(f, t, 1);
    Pack<Real, N> values = own.read(z, t, 0);
    Real before = advance(state, join(gates, values, false), own.lane, plan.lanes);
    for (int k = 0; k < N; ++k) before = values[k] += gates[k] * before;
    own.write(h, t, values);
  }
}

template <class T, int N>
__global__ void scan_backward(const T* f, const T* grad_h, const T* h0, const T* h, T* grad_f,
                              T* grad_z, T* grad_h0, const Steps<acc_t<T>>* totals, Plan plan) {
  using Real = acc_t<T>;
  const Segment<T, N> own(plan);
  Real state = 0;
  catch_up(state, totals, own);
  for (int t = own.lane * N; t < plan.segment_length; t += plan.lanes * N) {
    const Pack<Real, N> gates = own.read(f, t, 1), states = own.read(h, t, 0);
    Pack<Real, N> for_z = own.read(grad_h, t, 0), for_f;
    Real passed = advance(state, join(gates, for_z, true), own.lane, plan.lanes);

    // A gate was applied to the state one step on, which for the last of them is another lane's.
    Real next = __shfl_down_sync(kAllLanes, states[0], 1, plan.lanes);
    const bool ends_row = own.index == plan.segments - 1 && t + N == own.length;
    if (ends_row) {
      next = h0 ? Real(h0[own.row]) : 0;
    } else if (own.lane == plan.lanes - 1 && t < own.length) {
      next = h[own.start + own.direction * (t + N)];
    }
    for (int k = 0; k < N; ++k) {
      for_z[k] += passed;
      for_f[k] = for_z[k] * (k + 1 < N ? states[(k + 1) % N] : next);
      passed = gates[k] * for_z[k];
    }
    own.write(grad_z, t, for_z);
    own.write(grad_f, t, for_f);
    if (ends_row && h0) grad_h0[own.row] = passed;
  }
}

// Segments cost a second read of the inputs, so there are only as many as `room` has totals for.
inline Plan plan_for(int64_t rows, int64_t length, int pack, bool reverse, int64_t room) {
  const int lanes = lanes_for(length / pack), chunk = lanes * pack;
  const int64_t wanted = min(min(room / rows, length / kMinSegment), int64_t{kMaxSegments});
  const int segment_length = ceil_div(length, max(wanted, int64_t{1}) * chunk) * chunk;
  return {rows, length, lanes, int(ceil_div(length, segment_length)), segment_length, reverse};
}

// Forward if there is no `grad_f`. Every tensor is contiguous, and aligned to 16 bytes.
template <class T, int N>
void scan(View<const T> f, const T* inputs, const T* h0, const T* h, T* out, T* grad_f, T* grad_h0,
          View<acc_t<T>> workspace, bool reverse, cudaStream_t stream) {
  auto* totals = reinterpret_cast<Steps<acc_t<T>>*>(workspace.data);
  const Plan plan = plan_for(f.size[1] * f.size[2], f.size[3], N, reverse, workspace.numel() / 2);
  const int blocks = ceil_div(plan.rows * plan.segments * plan.lanes, kThreads);
  if (plan.segments > 1) {
    join_segments<T, N>
        <<<blocks, kThreads, 0, stream>>>(f.data, inputs, totals, plan, grad_f != nullptr);
  }
  if (grad_f) {
    scan_backward<T, N><<<blocks, kThreads, 0, stream>>>(f.data, inputs, h0, h, grad_f, out,
                                                         grad_h0, totals, plan);
  } else {
    scan_forward<T, N><<<blocks, kThreads, 0, stream>>>(f.data, inputs, h0, out, totals, plan);
  }
  check(cudaGetLastError());
}

// The one with the widest packs that a row is a multiple of.
template <class T, int N = kPack<T>>
auto scan_for(int64_t length) {
  if constexpr (N > 4) {
    if (length % N != 0) return scan_for<T, 4>(length);
  }
  return length % N == 0 ? &scan<T, N> : &scan<T, 1>;
}

template <class T>
void forward(View<const T> f, View<const T> z, View<const T> h0, View<T> h,
             View<acc_t<T>> workspace, bool reverse, cudaStream_t stream) {
  if (f.numel() == 0) return;
  const auto run = scan_for<T>(f.size[3]);
  run(f, z.data, h0.data, nullptr, h.data, nullptr, nullptr, workspace, reverse, stream);
}

template <class T>
void backward(View<const T> f, View<const T> grad_h, View<const T> h0, View<const T> h,
              View<T> grad_f, View<T> grad_z, View<T> grad_h0, View<acc_t<T>> workspace,
              bool reverse, cudaStream_t stream) {
  if (f.numel() == 0) return;
  const auto run = scan_for<T>(f.size[3]);
  run(f, grad_h.data, h0.data, h.data, grad_z.data, grad_f.data, grad_h0.data, workspace, !reverse,
      stream);
}
