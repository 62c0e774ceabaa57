// The CPU's shortcuts for max mode, whose rules spend half of their instructions on NaN. A shortcut
// gives the values of its rule, or else leaves a NaN in its state. The sweep looks out for that,
// and then does those planes again by the rule.
#pragma once

#include <opbook/simd.h>

#include "rules.h"

namespace opbook::pooling {

template <class V>
OPBOOK_INLINE Contest<V> quick_contest(V x, V first, V second) {
  const V neighbour = second > first ? all<V>(kSecond) : all<V>(kFirst);
  const V best = maximum(second, first);
  return {maximum(best, x), best > x ? neighbour : all<V>(kSelf)};
}

// The first neighbour comes last, since it is the cell that the sweep has only just done.
template <class V>
OPBOOK_INLINE V quick_blend(V x, V g, V first, V second) {
  const V own = (1 - g) * x, bar = g == 0 ? all<V>(INFINITY) : x;
  const V without_first = second > bar ? g * second + own : x;
  return first > maximum(second, bar) ? g * first + own : without_first;
}

template <class Rule>
struct Shortcut;

template <class V>
struct Shortcut<Max<V>> : Max<V> {
  static OPBOOK_INLINE V quick_step(auto in, auto& out, V first, V second) {
    const Contest<V> m = quick_contest(in.x, first, second);
    out = {m.best, m.winner};
    return out.y;
  }
};

template <class V>
struct Shortcut<GuidedMax<V>> : GuidedMax<V> {
  static OPBOOK_INLINE V quick_step(auto in, auto& out, V first, V second) {
    out = {quick_blend(in.x, in.guide, first, second), quick_contest(in.x, first, second).winner};
    return out.y;
  }
};

template <class V>
struct Shortcut<MaxSlope<V>> : MaxSlope<V> {
  static OPBOOK_INLINE V quick_step(auto in, auto& out, V first, V second) {
    out.slope = slope_of(in.x, in.guide, quick_contest(in.x, first, second).best);
    return quick_blend(in.x, in.guide, first, second);
  }
};

template <class Rule>
constexpr bool kIsShortcut = false;
template <class Rule>
constexpr bool kIsShortcut<Shortcut<Rule>> = true;

}  // namespace opbook::pooling
