// Shared memory for the libraries' own use. A header with CUDA's keywords is translated, and its
// unmarked functions then count as the host's, so this stands alone.
#pragma once

namespace opbook::sim {

template <class Value>
__device__ Value* slots_of_warps() {
  __shared__ Value slots[kMaxThreads / kWarp];
  return slots;
}

}  // namespace opbook::sim
