// What happens in one cell. `cpu.cpp` and `cuda.cu` sweep a rule over planes, and know no pooling.
//
// A rule reads the cell's inputs (`In`) and the `State` that its neighbours left. It fills in the
// cell's outputs (`Out`) and returns its own state. `corner` is the cell between the neighbours.
// V is a number on the GPU and a SIMD vector on the CPU: hence `?:` for `if`, and `&` for `&&`.
#pragma once

#include <math.h>

#include <opbook/common.h>

namespace opbook::pooling {

// Mirrored so that it looks up and left, each of the 12 directions is one of three patterns:
//
//     . 2        2 .        1 2
//     1 c        1 c        . c
//
// So the first neighbour is left or diagonal, and the second is up or diagonal.
struct Direction {
  bool flip_rows, flip_columns, first_is_diagonal, second_is_diagonal;
};

// A rule's structs hold nothing but V, so a sweep can treat them as arrays.
template <class V, class Members>
OPBOOK_INLINE V& member(Members& members, int index) {
  return reinterpret_cast<V*>(&members)[index];
}

// Who won a cell. These are the bytes that forward keeps for backward.
constexpr float kSelf = 0, kFirst = 1, kSecond = 2;

template <class V>
OPBOOK_INLINE V all(float value) {
  return V{} + value;
}

template <class V>
struct Contest {
  V best, winner;

  // A tie stays with the holder. NaN beats every number, as it does in torch.cummax.
  OPBOOK_INLINE void challenge(V value, float who) {
    const auto wins = !(value <= best) & (best == best);
    const V larger = value > best ? value : best;  // sooner known than `wins`
    best = value != value ? value : larger;
    winner = wins ? all<V>(who) : winner;
  }
};

template <class V>
OPBOOK_INLINE Contest<V> contest(V x, V first, V second) {
  Contest<V> result{x, all<V>(kSelf)};
  result.challenge(first, kFirst);
  result.challenge(second, kSecond);
  return result;
}

// g * m + (1 - g) * x, but exactly x or m where that is the answer: rounding would break ties.
template <class V>
OPBOOK_INLINE V blend(V x, V g, Contest<V> m) {
  const V mixed = g * m.best + (1 - g) * x;
  const V exact = g == 0 ? x : m.best;
  const auto is_partly_open = g * (1 - g) != 0, neighbour_won = m.best != x;
  return is_partly_open & neighbour_won ? mixed : exact;
}

template <class V>
struct Max {
  struct In {
    V x;
  };
  struct Out {
    V y, winner;
  };
  struct State {
    V y = all<V>(-INFINITY);
  };  // the default is a cell outside the plane

  static OPBOOK_INLINE State step(In in, Out& out, State first, State second, State) {
    const Contest<V> m = contest(in.x, first.y, second.y);
    out = {m.best, m.winner};
    return {out.y};
  }
};

template <class V>
struct GuidedMax {
  struct In {
    V x, guide;
  };
  struct Out {
    V y, winner;
  };
  struct State {
    V y = all<V>(-INFINITY);
  };

  static OPBOOK_INLINE State step(In in, Out& out, State first, State second, State) {
    const Contest<V> m = contest(in.x, first.y, second.y);
    out = {blend(in.x, in.guide, m), m.winner};
    return {out.y};
  }
};

// The slope of y in the guide. A guide of 0 or 1 is a mask, and the infinities and NaN that it
// masks stay out of its gradient.
template <class V>
OPBOOK_INLINE V slope_of(V x, V g, V best) {
  const V gap = best - x;
  const auto masks = ((g == 0) | (g == 1)) & (gap - gap != 0);
  return (best == x) | (x != x) | masks ? V{} : gap;
}

// Replays forward to find that slope. That costs a sweep, but keeps nothing in memory, and is exact
// where a saved y would have been rounded to half precision.
template <class V>
struct MaxSlope {
  using In = typename GuidedMax<V>::In;
  struct Out {
    V slope;
  };
  using State = typename GuidedMax<V>::State;

  static OPBOOK_INLINE State step(In in, Out& out, State first, State second, State) {
    const Contest<V> m = contest(in.x, first.y, second.y);
    out.slope = slope_of(in.x, in.guide, m.best);
    return {blend(in.x, in.guide, m)};
  }
};

// Backward sweeps the other way, so its neighbours are the cells that read this one. Each cell
// gathers what they pass back. Nothing is scattered, so no atomics are needed and runs repeat.
template <class V>
struct PassedBack {
  V to_first{}, to_second{};
};

template <class V>
OPBOOK_INLINE PassedBack<V> pass_to(V winner, V gradient) {
  return {winner == kFirst ? gradient : V{}, winner == kSecond ? gradient : V{}};
}

// For max with no guide, and for select: the winner takes all.
template <class V>
struct WinnerBackward {
  struct In {
    V grad_y, winner;
  };
  struct Out {
    V grad_x;
  };
  using State = PassedBack<V>;

  static OPBOOK_INLINE State step(In in, Out& out, State first, State second, State) {
    const V total = in.grad_y + second.to_second + first.to_first;
    out.grad_x = in.winner == kSelf ? total : V{};
    return pass_to(in.winner, total);
  }
};

template <class V>
struct GuidedMaxBackward {
  struct In {
    V grad_y, winner, guide, slope;
  };
  struct Out {
    V grad_x, grad_guide;
  };
  using State = PassedBack<V>;

  static OPBOOK_INLINE State step(In in, Out& out, State first, State second, State) {
    const V total = in.grad_y + second.to_second + first.to_first;
    out = {in.winner == kSelf ? total : (1 - in.guide) * total, in.slope * total};
    return pass_to(in.winner, in.guide * total);
  }
};

template <class V>
struct Select {
  struct In {
    V x, key;
  };
  struct Out {
    V y, winner;
  };
  struct State {
    V key = all<V>(-INFINITY), y{};
  };

  static OPBOOK_INLINE State step(In in, Out& out, State first, State second, State) {
    const auto first_wins = first.key > in.key;
    const V key = first_wins ? first.key : in.key;
    const auto second_wins = second.key > key;
    out.y = second_wins ? second.y : first_wins ? first.y : in.x;
    out.winner = second_wins ? all<V>(kSecond) : first_wins ? all<V>(kFirst) : all<V>(kSelf);
    return {second_wins ? second.key : key, out.y};
  }
};

// The mean is sum / count, and both follow this recurrence. It subtracts sums that are nearly
// equal, which in float32 loses most of x on a large plane, so mean mode always runs in float64.
template <class V>
OPBOOK_INLINE V accumulate(V own, V g, V first, V second, V corner) {
  return own + g * (first + second) - g * g * corner;
}

template <class V>
struct Mean {
  struct In {
    V x, guide;
  };
  struct Out {
    V y;
  };
  struct State {
    V sum{}, count{};
  };

  static OPBOOK_INLINE State step(In in, Out& out, State first, State second, State corner) {
    const V sum = accumulate(in.x, in.guide, first.sum, second.sum, corner.sum);
    const V count = accumulate(all<V>(1), in.guide, first.count, second.count, corner.count);
    out.y = sum / count;
    return {sum, count};
  }
};

// Replays forward, and takes grad_y back through the division.
template <class V>
struct MeanSlopes {
  struct In {
    V x, guide, grad_y;
  };
  struct Out {
    V grad_sum, grad_count, sum_slope, count_slope;
  };
  using State = typename Mean<V>::State;

  static OPBOOK_INLINE State step(In in, Out& out, State first, State second, State corner) {
    typename Mean<V>::Out forward;
    const State own = Mean<V>::step({in.x, in.guide}, forward, first, second, corner);
    out.grad_sum = in.grad_y / own.count;
    out.grad_count = -out.grad_sum * forward.y;
    out.sum_slope = first.sum + second.sum - 2 * in.guide * corner.sum;
    out.count_slope = first.count + second.count - 2 * in.guide * corner.count;
    return own;
  }
};

template <class V>
struct MeanBackward {
  struct In {
    V grad_sum, guide, grad_count, sum_slope, count_slope;
  };
  struct Out {
    V grad_x, grad_guide;
  };
  struct State {
    V guide{}, sum{}, count{};
  };  // the two gradients, each times the cell's guide

  static OPBOOK_INLINE State step(In in, Out& out, State first, State second, State corner) {
    const V sum = in.grad_sum + (first.sum + second.sum) - corner.guide * corner.sum;
    const V count = in.grad_count + (first.count + second.count) - corner.guide * corner.count;
    out = {sum, sum * in.sum_slope + count * in.count_slope};
    return {in.guide, in.guide * sum, in.guide * count};
  }
};

}  // namespace opbook::pooling
