// Applies a rule to every element on the CPU. Each thread takes a stretch of the elements, and goes
// through it row by row, a vector at a time.
#include <opbook/rule.h>
#include <opbook/simd.h>
#include <opbook/threads.h>

namespace opbook::ncrelu {

constexpr int64_t kElementsWorthAThread = 32768;

// `count` elements of one row, from those at `row` in each tensor.
template <template <class> class Rule, class V, class Format>
void apply_to_row(const Operands<Rule>& operands, typename Format::Bits* const* row,
                  int64_t count) {
  constexpr int kInputs = Operands<Rule>::kInputs, kOutputs = Operands<Rule>::kOutputs;
  constexpr int kWidth = kLanes<V>;
  auto one_vector = [&](int64_t start, int lanes) OPBOOK_FLAT {
    typename Format::Bits loose[kWidth] = {};  // for elements that are not a whole, dense vector
    typename Rule<V>::In in;
    unrolled<kInputs>([&](int field) OPBOOK_FLAT {
      const int64_t step = operands.in[field].stride[3];
      const auto* from = row[field] + start * step;
      if (step != 1 || lanes < kWidth) {
        for (int lane = 0; lane < lanes; ++lane) loose[lane] = from[lane * step];
        from = loose;
      }
      member<V>(in, field) = load<Format, V>(from);
    });
    typename Rule<V>::Out out = Rule<V>::step(in);
    unrolled<kOutputs>([&](int field) OPBOOK_FLAT {
      const int64_t step = operands.out[field].stride[3];
      auto* to = row[kInputs + field] + start * step;
      if (step == 1 && lanes == kWidth) return store<Format>(to, member<V>(out, field));
      store<Format>(loose, member<V>(out, field));
      for (int lane = 0; lane < lanes; ++lane) to[lane * step] = loose[lane];
    });
  };
  int64_t start = 0;
  for (; start + kWidth <= count; start += kWidth) one_vector(start, kWidth);
  if (start < count) one_vector(start, count - start);
}

template <template <class> class Rule, class Real>
void apply(const Operands<Rule>& operands, void* /* stream */) {
  using V = Vector<Real, kVectorBytes / sizeof(Real)>;
  const int64_t* size = operands.size;
  with_format(operands.in[0].dtype, [&]<class Format>(Format) {
    using Bits = typename Format::Bits;
    if constexpr ((sizeof(Bits) == 8) == (sizeof(Real) == 8)) {  // no other pair can come
      parallel_for(operands.elements(), kElementsWorthAThread, [&](int64_t begin, int64_t end) {
        while (begin < end) {
          const Position at = position_of(begin, size);
          const int64_t count = least(size[3] - at.index[3], end - begin);
          Bits* row[Operands<Rule>::kCount];
          for (int field = 0; field < operands.kCount; ++field) {
            row[field] = static_cast<Bits*>(operands[field].data) + operands[field].offset(at);
          }
          apply_to_row<Rule, V, Format>(operands, row, count);
          begin += count;
        }
      });
    }
  });
}

}  // namespace opbook::ncrelu

#include "binding.h"
