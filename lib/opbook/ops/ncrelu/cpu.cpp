// Applies a rule to every element on the CPU. Each thread takes a stretch of the elements, and goes
// through it row by row, a vector at a time.
#include <opbook/cpu.h>

#include "job.h"

namespace opbook::ncrelu {

// `count` elements of one row.
template <class Format, template <class> class Rule>
void apply_to_row(const Operands<Rule>& operands, Position first, int64_t count) {
  using V = VectorFor<Format>;
  constexpr int kInputs = Operands<Rule>::kInputs, kOutputs = Operands<Rule>::kOutputs;
  Line<Format> lines[kInputs + kOutputs];
  bool is_dense = true;
  unrolled<kInputs + kOutputs>([&](int field) OPBOOK_FLAT {
    lines[field] = {operands[field], operands[field].offset(first), count};
    is_dense &= lines[field].step() == 1;
  });
  along_row<V>(count, is_dense, [&]<int known>(int64_t at) OPBOOK_FLAT {
    typename Rule<V>::In in;
    unrolled<kInputs>([&](int field) OPBOOK_FLAT {
      member<V>(in, field) = lines[field].template get<known>(at);
    });
    typename Rule<V>::Out out = Rule<V>::step(in);
    unrolled<kOutputs>([&](int field) OPBOOK_FLAT {
      lines[kInputs + field].template put<known>(at, member<V>(out, field));
    });
  });
}

template <class Format, template <class> class Rule>
void apply(const Job<Rule>& job, void* /* stream */) {
  const Operands<Rule> operands = job.operands();
  parallel_for(operands.elements(), grain_for(1), [&](int64_t begin, int64_t end) {
    while (begin < end) {
      const Position first = position_of(begin, operands.size);
      const int64_t count = least(operands.size[3] - first.index[3], end - begin);
      apply_to_row<Format>(operands, first, count);
      begin += count;
    }
  });
}

OPBOOK_PASS(forward, Job<Forward>, apply)
OPBOOK_PASS(backward, Job<Backward>, apply)

}  // namespace opbook::ncrelu
