// What happens to one element. `cpu.cpp` and `cuda.cu` apply a rule to all of them.
#pragma once

#include <opbook/rule.h>

namespace opbook::ncrelu {

// Every comparison with NaN is false, so NaN passes to both halves, as it does through torch.relu.
template <class V>
struct Forward {
  struct In {
    V x;
  };
  struct Out {
    V positive, negative;
  };

  static OPBOOK_INLINE Out step(In in) { return {in.x <= 0 ? V{} : in.x, in.x >= 0 ? V{} : in.x}; }
};

// Zero passes to neither half, so its gradient is zero.
template <class V>
struct Backward {
  struct In {
    V x, grad_positive, grad_negative;
  };
  struct Out {
    V grad_x;
  };

  static OPBOOK_INLINE Out step(In in) {
    return {(in.x <= 0 ? V{} : in.grad_positive) + (in.x >= 0 ? V{} : in.grad_negative)};
  }
};

}  // namespace opbook::ncrelu
