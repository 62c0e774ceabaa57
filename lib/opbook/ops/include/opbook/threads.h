// Loops on torch's own thread pool, so `torch.set_num_threads` applies and OpenMP is not needed.
#pragma once

#include <torch/csrc/stable/c/shim.h>

#include "tensor.h"

namespace opbook {

inline int64_t thread_count() {
  uint32_t count = 1;
  torch_get_num_threads(&count);
  return count;
}

// Calls body(begin, end) on pieces of [0, count). Up to `grain` items stay on the calling thread.
template <class Body>
void parallel_for(int64_t count, int64_t grain, const Body& body) {
  auto call = [](int64_t begin, int64_t end, void* context) {
    (*static_cast<const Body*>(context))(begin, end);
  };
  // torch drops an exception's text on the way out. Bodies throw only when an allocation fails.
  if (torch_parallel_for(0, count, grain, call, const_cast<Body*>(&body)) != 0) {
    throw std::runtime_error("out of memory in a worker thread");
  }
}

}  // namespace opbook
