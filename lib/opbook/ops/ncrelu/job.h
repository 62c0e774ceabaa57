// A tensor for each input and output of a rule, all of one shape and dtype.
#pragma once

#include "rules.h"

namespace opbook::ncrelu {

template <template <class> class Rule>
struct Job {
  static constexpr int kTensors = Operands<Rule>::kCount;
  Tensor tensors[kTensors];

  // With rows that are as long as the layouts allow.
  Operands<Rule> operands() const {
    Operands<Rule> operands(tensors);
    operands.join_axes();
    return operands;
  }
};

}  // namespace opbook::ncrelu
