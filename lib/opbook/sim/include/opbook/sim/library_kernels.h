// The libraries' own shared memory, and their one kernel. A header with CUDA's keywords is
// translated, and its unmarked functions then count as the host's, so these stand alone.
#pragma once

namespace opbook::sim {

template <class Storage>
__device__ Storage& own_shared() {
  __shared__ Storage storage;
  return storage;
}

template <class Function>
__global__ void library_kernel(size_t count, Function function) {
  const size_t index = blockIdx.x * size_t{blockDim.x} + threadIdx.x;
  if (index < count) function(index);
}

template <class Function>
void launch_for_each(cudaStream_t stream, size_t count, Function function) {
  library_kernel<<<(count + kWarp - 1) / kWarp, kWarp, 0, stream>>>(count, function);
}

}  // namespace opbook::sim
