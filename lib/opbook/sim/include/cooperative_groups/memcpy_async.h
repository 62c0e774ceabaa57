// Asynchronous copies that a group shares out among its threads.
#pragma once

#include <cooperative_groups.h>

#include <cuda/barrier>

#ifdef __CUDACC__
namespace cooperative_groups {

template <class Group, class Value, class Size>
void memcpy_async(const Group& group, Value* to, const Value* from, const Size& bytes) {
  cuda::detail::copy(group, to, from, bytes, nullptr);
  details::opbook_commit_copies();
}

// These two sizes count elements.
template <class Group, class Value, class ToSize, class FromSize>
void memcpy_async(const Group& group, Value* to, const ToSize& room, const Value* from,
                  const FromSize& given) {
  const size_t count = size_t(room) < size_t(given) ? size_t(room) : size_t(given);
  memcpy_async(group, to, from, count * sizeof(Value));
}

template <unsigned kGroupsLeft, class Group>
void wait_prior(const Group& group) {
  details::opbook_wait_for_copies(kGroupsLeft);
  group.sync();
}

template <class Group>
void wait(const Group& group) {
  wait_prior<0>(group);
}

}  // namespace cooperative_groups
#endif
