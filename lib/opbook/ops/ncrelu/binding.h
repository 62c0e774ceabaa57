// The entry points. `cpu.cpp` and `cuda.cu` each define `apply` and then include this file.
#pragma once

#include "rules.h"

namespace opbook::ncrelu {

template <template <class> class Rule>
const char* run(const Tensor* tensors, void* stream) {
  return report_failure([&] {
    Operands<Rule> operands(tensors);
    if (operands.elements() == 0) return;
    for (int index = 0; index < operands.kCount; ++index) {
      if (!operands[index].data || operands[index].dtype != operands[0].dtype) {
        throw Failure("the tensors differ in shape or dtype");
      }
    }
    operands.join_axes();
    operands.has_float64 ? apply<Rule, double>(operands, stream)
                         : apply<Rule, float>(operands, stream);
  });
}

OPBOOK_ENTRY forward(const Tensor* tensors, const int64_t*, void* stream) {
  return run<Forward>(tensors, stream);
}

OPBOOK_ENTRY backward(const Tensor* tensors, const int64_t*, void* stream) {
  return run<Backward>(tensors, stream);
}

}  // namespace opbook::ncrelu
