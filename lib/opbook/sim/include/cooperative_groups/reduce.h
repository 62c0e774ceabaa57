// Reductions and scans over a tile or a coalesced group.
#pragma once

#include <cooperative_groups.h>

#ifdef __CUDACC__
namespace cooperative_groups {

#define OPBOOK_GROUP_OPERATOR(name, result)                     \
  template <class Value>                                        \
  struct name {                                                 \
    Value operator()(Value a, Value b) const { return result; } \
  };
// Sums of integers wrap on a GPU, and this is no line of the user's to blame.
OPBOOK_GROUP_OPERATOR(plus, details::wrapping_sum(a, b))
OPBOOK_GROUP_OPERATOR(less, b < a ? b : a)
OPBOOK_GROUP_OPERATOR(greater, a < b ? b : a)
OPBOOK_GROUP_OPERATOR(bit_and, (a & b))
OPBOOK_GROUP_OPERATOR(bit_or, a | b)
OPBOOK_GROUP_OPERATOR(bit_xor, a ^ b)

namespace details {

template <class Join, class Value>
using Joined = std::decay_t<std::invoke_result_t<Join, Value, Value>>;

template <class Value, class Join>
Value scan(const coalesced_group& group, Value value, Join& join) {
  for (unsigned delta = 1; delta < group.size(); delta *= 2) {
    const Value earlier = group.shfl_up(value, delta);
    if (delta <= group.thread_rank()) value = join(earlier, value);
  }
  return value;
}

template <unsigned kThreads, class Value, class Join>
Value scan(const Tile<kThreads, true>& tile, Value value, Join& join) {
  value = scan(coalesced_group(~0u), value, join);
  return tile.across_warps(value, kWarp - 1, [&](Value* totals) {
    for (int warp = tile.thread_rank() / kWarp; warp--;) value = join(totals[warp], value);
    return value;
  });
}

template <class Value>
Value from_previous(const coalesced_group& group, Value value) {
  return group.shfl_up(value, 1);
}

template <unsigned kThreads, class Value>
Value from_previous(const Tile<kThreads, true>& tile, Value value) {
  const Value previous = coalesced_group(~0u).shfl_up(value, 1);
  return tile.across_warps(value, kWarp - 1, [&](Value* lasts) {
    const unsigned rank = tile.thread_rank();
    return rank && rank % kWarp == 0 ? lasts[rank / kWarp - 1] : previous;
  });
}

}  // namespace details

template <class Group, class Value, class Join = plus<Value>>
auto inclusive_scan(const Group& group, Value value, Join join = {}) {
  return details::scan(group, details::Joined<Join, Value>(value), join);
}

template <class Group, class Value, class Join = plus<Value>>
auto exclusive_scan(const Group& group, Value value, Join join = {}) {
  const auto previous = details::from_previous(group, inclusive_scan(group, value, join));
  return group.thread_rank() ? previous : decltype(previous){};
}

template <class Value, class Join>
auto reduce(const coalesced_group& group, Value value, Join join) {
  return group.shfl(inclusive_scan(group, value, join), group.size() - 1);
}

template <unsigned kThreads, class Parent, class Value, class Join>
auto reduce(const thread_block_tile<kThreads, Parent>& tile, Value value, Join join) {
  if constexpr (kThreads > 32) {
    return tile.shfl(inclusive_scan(tile, value, join), kThreads - 1);
  } else {
    details::Joined<Join, Value> total = value;
    for (unsigned apart = kThreads / 2; apart; apart /= 2) {
      total = join(total, tile.shfl_xor(total, apart));
    }
    return total;
  }
}

}  // namespace cooperative_groups
#endif
