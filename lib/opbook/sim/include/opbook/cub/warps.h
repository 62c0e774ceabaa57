// CUB's operators, and its collectives for a warp. As in CUB, only the first lane gets a reduction.
#pragma once

#include <opbook/thrust/iterators.h>

#include <functional>

namespace cub {

struct NullType {};

template <class Key, class Value>
struct KeyValuePair {
  Key key;
  Value value;
  KeyValuePair() = default;
  KeyValuePair(const Key& key, const Value& value) : key(key), value(value) {}
};

struct Sum {
  template <class Left, class Right>
  auto operator()(const Left& a, const Right& b) const {
    return opbook::sim::wrapping_sum<decltype(a + b)>(a, b);
  }
};
using Min = cuda::minimum<>;
using Max = cuda::maximum<>;
using Equality = std::equal_to<>;

// Of equal values, the lower key wins.
#define OPBOOK_ARG_EXTREME(Name, op)                                              \
  struct Name {                                                                   \
    template <class Pair>                                                         \
    Pair operator()(const Pair& a, const Pair& b) const {                         \
      return b.value op a.value || (b.value == a.value && b.key < a.key) ? b : a; \
    }                                                                             \
  };
OPBOOK_ARG_EXTREME(ArgMin, <)
OPBOOK_ARG_EXTREME(ArgMax, >)

inline unsigned LaneId() { return opbook::sim::lane_in_warp(); }

namespace detail {

using namespace opbook::sim;

// `count` neighbouring lanes, among which this one has `rank`.
struct Lanes {
  int rank, count;

  template <class Value>
  Value from(int source, const Value& value) const {
    const int first = lane_in_warp() - rank;
    const unsigned mask = (count == kWarp ? ~0u : (1u << count) - 1) << first;
    return shuffle_object(Collective::shuffle, mask, value, first + source, kWarp);
  }

  template <class Value>
  Value previous(const Value& value) const {
    return from(rank ? rank - 1 : 0, value);
  }

  template <class Value, class Join>
  Value reduce(Value value, Join join, int valid) const {
    for (int apart = 1; apart < count; apart *= 2) {
      const bool has_partner = rank + apart < count && rank + apart < valid;
      const Value later = from(has_partner ? rank + apart : rank, value);
      if (has_partner) value = join(value, later);
    }
    return value;
  }

  template <class Value, class Join>
  Value scan(Value value, Join join) const {
    for (int apart = 1; apart < count; apart *= 2) {
      const Value earlier = from(rank >= apart ? rank - apart : rank, value);
      if (rank >= apart) value = join(earlier, value);
    }
    return value;
  }
};

template <int kLanes>
struct Warp {
  struct TempStorage {};
  explicit Warp(TempStorage&) {}

  const Lanes lanes = {int(lane_in_warp() % kLanes), kLanes};
};

}  // namespace detail

template <class Value, int kLanes = 32>
struct WarpReduce : detail::Warp<kLanes> {
  using detail::Warp<kLanes>::Warp;

  template <class Join>
  Value Reduce(Value value, Join join, int valid = kLanes) {
    return this->lanes.reduce(value, join, valid);
  }
  Value Sum(Value value, int valid = kLanes) { return Reduce(value, cub::Sum(), valid); }
  Value Min(Value value, int valid = kLanes) { return Reduce(value, cub::Min(), valid); }
  Value Max(Value value, int valid = kLanes) { return Reduce(value, cub::Max(), valid); }
};

// Each takes one more argument, for the total of all lanes.
template <class Value, int kLanes = 32>
struct WarpScan : detail::Warp<kLanes> {
  using detail::Warp<kLanes>::Warp;

  Value Broadcast(Value value, unsigned source) { return this->lanes.from(source, value); }

  template <class Join, class... Total>
  void InclusiveScan(Value value, Value& result, Join join, Total&... total) {
    result = this->lanes.scan(value, join);
    ((total = Broadcast(result, kLanes - 1)), ...);
  }
  template <class Join, class... Total>
  void ExclusiveScan(Value value, Value& result, Value first, Join join, Total&... total) {
    InclusiveScan(value, value, join, total...);
    value = this->lanes.previous(value);
    result = this->lanes.rank ? Value(join(first, value)) : first;
  }
  template <class... Total>
  void InclusiveSum(Value value, Value& result, Total&... total) {
    InclusiveScan(value, result, Sum(), total...);
  }
  template <class... Total>
  void ExclusiveSum(Value value, Value& result, Total&... total) {
    ExclusiveScan(value, result, Value{}, Sum(), total...);
  }
};

}  // namespace cub
