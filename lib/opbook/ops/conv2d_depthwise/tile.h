// The CPU's innermost loops. A tile is 8 neighbouring outputs, each a vector that stays in a
// register. An input is loaded once and serves up to 4 of them, so the arithmetic sets the pace.
#pragma once

#include <opbook/cpu.h>

namespace opbook::depthwise {

constexpr int kTile = 8;

// While a kernel computes, memory would stand idle. So each tile asks for its share of what comes
// next. That assumes dense memory, and does no harm where it is wrong.
class Lookahead {
 public:
  void aim(const Tensor& tensor, int64_t offset, int64_t elements, int64_t tiles) {
    next_ = reinterpret_cast<uintptr_t>(tensor.data) + offset * size_of(tensor.dtype);
    lines_ = min(ceil_div(elements * size_of(tensor.dtype), tiles * kCacheLine), 4 * kTile);
  }

  OPBOOK_INLINE void fetch() {
    for (int64_t line = 0; line < lines_; ++line) fetch_a_line();
  }

  OPBOOK_INLINE void fetch_a_line() {
    prefetch(reinterpret_cast<void*>(next_));
    next_ += kCacheLine;
  }

 private:
  uintptr_t next_ = 0;
  int64_t lines_ = 0;
};

// `count` vectors that lie `step` apart. The tile's first input is number `first` of them, which
// is negative over the padding. Where that is in memory too, no input needs a check.
template <class Format, bool is_padded = false>
struct Strip {
  using V = VectorFor<Format>;

  const typename Format::Bits* data;
  int64_t step, count, first;

  // sums[j] += weights[k] * input[j + k]
  template <class Weight>
  OPBOOK_INLINE void add_products(V* sums, const Weight* weights, int64_t taps) const {
    in_groups(taps, [&](int64_t tap, auto group) OPBOOK_FLAT {
      V factors[group];
      unrolled<group>([&](int k) OPBOOK_FLAT { factors[k] = weights[tap + k] - V{}; });
      slide<group>(tap, [&](int j, int k, V input) OPBOOK_FLAT { sums[j] += factors[k] * input; });
    });
  }

  // totals[k] += gradients[j] * input[j + k]
  OPBOOK_INLINE void add_correlations(V* totals, const V* gradients, int64_t taps) const {
    in_groups(taps, [&](int64_t tap, auto group) OPBOOK_FLAT {
      V sums[group] = {};
      slide<group>(tap,
                   [&](int j, int k, V input) OPBOOK_FLAT { sums[k] += gradients[j] * input; });
      unrolled<group>([&](int k) OPBOOK_FLAT { totals[tap + k] += sums[k]; });
    });
  }

 private:
  template <int kTaps, class Body>
  OPBOOK_INLINE void slide(int64_t tap, const Body& body) const {
    int64_t number = first + tap, offset = number * step;
    unrolled<kTile + kTaps - 1>([&](int input) OPBOOK_FLAT {
      if (is_padded || __builtin_expect(uint64_t(number) < uint64_t(count), true)) {
        V value = load<Format, V>(data + offset);
#ifdef __x86_64__
        asm("" : "+v"(value));  // or gcc loads it again for each product
#endif
        unrolled<kTaps>([&](int k) OPBOOK_FLAT {
          if (input >= k && input - k < kTile) body(input - k, k, value);
        });
      }
      ++number, offset += step;
    });
  }
};

}  // namespace opbook::depthwise
