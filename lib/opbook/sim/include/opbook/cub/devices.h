// CUB's algorithms for a whole device. None of them waits for its stream.
#pragma once

#include "blocks.h"

namespace cub {

template <class Value>
struct DoubleBuffer {
  Value* d_buffers[2];
  int selector = 0;

  DoubleBuffer(Value* current = nullptr, Value* alternate = nullptr)
      : d_buffers{current, alternate} {}
  Value* Current() const { return d_buffers[selector]; }
  Value* Alternate() const { return d_buffers[!selector]; }
};

namespace detail {

using thrust::detail::at, thrust::detail::Policy, thrust::detail::ValueOf;

// The first call only asks for the size of its storage. That is written to, so that it is checked.
template <class Work>
cudaError_t with_storage(void* storage, size_t& bytes, cudaStream_t stream, const Work& work) {
  constexpr size_t kBytes = 256;
  if (!storage) return bytes = kBytes, cudaSuccess;
  if (bytes < kBytes) return opbook_refuse("CUB", "its storage is smaller than it has asked for");
  if (const cudaError_t error = cudaMemsetAsync(storage, 0, kBytes, stream)) return error;
  try {
    return work(Policy{true, false, stream}), cudaPeekAtLastError();
  } catch (const thrust::system_error&) {
    return cudaPeekAtLastError();
  }
}

template <class In>
using Limits = cuda::std::numeric_limits<ValueOf<In>>;

// What a sum is kept in: the type of the result, unless that is discarded.
template <class In, class Out>
using SumOf = std::conditional_t<std::is_empty_v<ValueOf<Out>>, ValueOf<In>, ValueOf<Out>>;

template <class Join, class First, class In>
using Joined = std::decay_t<std::invoke_result_t<Join&, First, ValueOf<In>>>;

}  // namespace detail

#define OPBOOK_STORAGE void *storage, size_t &bytes
#define OPBOOK_STREAM_LAST cudaStream_t stream = nullptr
#define OPBOOK_WITH_STORAGE(...) \
  detail::with_storage(storage, bytes, stream, [&](detail::Policy policy) { __VA_ARGS__; })
#define OPBOOK_ELEMENTS_OF(in) [=](size_t index) { return detail::at(in, index); }

struct DeviceReduce {
  template <class In, class Out, class Join, class First>
  static cudaError_t Reduce(OPBOOK_STORAGE, In in, Out out, size_t count, Join join, First first,
                            OPBOOK_STREAM_LAST) {
    using Total = detail::Joined<Join, First, In>;
    return OPBOOK_WITH_STORAGE(
        thrust::detail::fold(policy, count, OPBOOK_ELEMENTS_OF(in), Total(first), join,
                             [=](Total total) { detail::at(out, 0) = total; }));
  }
  template <class In, class Out, class Join, class Function, class First>
  static cudaError_t TransformReduce(OPBOOK_STORAGE, In in, Out out, size_t count, Join join,
                                     Function function, First first, OPBOOK_STREAM_LAST) {
    return Reduce(storage, bytes, thrust::make_transform_iterator(in, function), out, count, join,
                  first, stream);
  }

#define OPBOOK_DEVICE_REDUCE(Name, first)                                                     \
  template <class In, class Out>                                                              \
  static cudaError_t Name(OPBOOK_STORAGE, In in, Out out, size_t count, OPBOOK_STREAM_LAST) { \
    return Reduce(storage, bytes, in, out, count, cub::Name(), first, stream);                \
  }
#define OPBOOK_SUM_MIN_MAX(DEFINE)         \
  DEFINE(Sum, (detail::SumOf<In, Out>{}))  \
  DEFINE(Min, (detail::Limits<In>::max)()) \
  DEFINE(Max, detail::Limits<In>::lowest())
  OPBOOK_SUM_MIN_MAX(OPBOOK_DEVICE_REDUCE)

#define OPBOOK_DEVICE_ARG_EXTREME(Name)                                                           \
  template <class In, class Out>                                                                  \
  static cudaError_t Name(OPBOOK_STORAGE, In in, Out out, size_t count, OPBOOK_STREAM_LAST) {     \
    using Pair = KeyValuePair<int, detail::ValueOf<In>>;                                          \
    const auto pair_at = [=](int index) { return Pair(index, detail::at(in, index)); };           \
    const auto better = [=](int a, int b) { return cub::Name()(pair_at(a), pair_at(b)).key; };    \
    const auto finish = [=](int best) {                                                           \
      detail::at(out, 0) = count ? pair_at(best) : Pair(1, {});                                   \
    };                                                                                            \
    return OPBOOK_WITH_STORAGE(                                                                   \
        thrust::detail::fold(policy, count, [](int index) { return index; }, 0, better, finish)); \
  }
  OPBOOK_DEVICE_ARG_EXTREME(ArgMin)
  OPBOOK_DEVICE_ARG_EXTREME(ArgMax)
};

struct DeviceSegmentedReduce {
  template <class In, class Out, class Begins, class Ends, class Join, class First>
  static cudaError_t Reduce(OPBOOK_STORAGE, In in, Out out, size_t segments, Begins begins,
                            Ends ends, Join join, First first, OPBOOK_STREAM_LAST) {
    return OPBOOK_WITH_STORAGE(thrust::detail::each(policy, segments, [=](size_t segment) mutable {
      detail::Joined<Join, First, In> total = first;
      for (auto index = detail::at(begins, segment); index < detail::at(ends, segment); ++index) {
        total = join(total, detail::at(in, index));
      }
      detail::at(out, segment) = total;
    }));
  }

#define OPBOOK_SEGMENTED_REDUCE(Name, first)                                                    \
  template <class In, class Out, class Begins, class Ends>                                      \
  static cudaError_t Name(OPBOOK_STORAGE, In in, Out out, size_t segments, Begins begins,       \
                          Ends ends, OPBOOK_STREAM_LAST) {                                      \
    return Reduce(storage, bytes, in, out, segments, begins, ends, cub::Name(), first, stream); \
  }
  OPBOOK_SUM_MIN_MAX(OPBOOK_SEGMENTED_REDUCE)
};

struct DeviceScan {
#define OPBOOK_SCAN_AS(Total, ...)                 \
  OPBOOK_WITH_STORAGE(thrust::detail::scan<Total>( \
      policy, count, OPBOOK_ELEMENTS_OF(in), join, \
      [=](size_t index, Total total) { detail::at(out, index) = total; }, __VA_ARGS__))

  template <class In, class Out, class Join>
  static cudaError_t InclusiveScan(OPBOOK_STORAGE, In in, Out out, Join join, size_t count,
                                   OPBOOK_STREAM_LAST) {
    using Total = detail::Joined<Join, detail::ValueOf<In>, In>;
    return OPBOOK_SCAN_AS(Total, thrust::detail::kNeverAnew);
  }
  template <class In, class Out, class Join, class First>
  static cudaError_t ExclusiveScan(OPBOOK_STORAGE, In in, Out out, Join join, First first,
                                   size_t count, OPBOOK_STREAM_LAST) {
    using Total = detail::Joined<Join, First, In>;
    return OPBOOK_SCAN_AS(Total, thrust::detail::kNeverAnew, first);
  }
  template <class In, class Out>
  static cudaError_t InclusiveSum(OPBOOK_STORAGE, In in, Out out, size_t count,
                                  OPBOOK_STREAM_LAST) {
    return InclusiveScan(storage, bytes, in, out, Sum(), count, stream);
  }
  template <class In, class Out>
  static cudaError_t ExclusiveSum(OPBOOK_STORAGE, In in, Out out, size_t count,
                                  OPBOOK_STREAM_LAST) {
    return ExclusiveScan(storage, bytes, in, out, Sum(), detail::ValueOf<In>{}, count, stream);
  }
};

struct DeviceSelect {
  template <class In, class Flags, class Out, class Count>
  static cudaError_t Flagged(OPBOOK_STORAGE, In in, Flags flags, Out out, Count taken, size_t count,
                             OPBOOK_STREAM_LAST) {
    return OPBOOK_WITH_STORAGE(thrust::detail::select(
        policy, count, OPBOOK_ELEMENTS_OF(flags),
        [=](size_t index, size_t number) { detail::at(out, number) = detail::at(in, index); },
        [=](size_t total) { detail::at(taken, 0) = total; }));
  }
  template <class In, class Out, class Count, class Test>
  static cudaError_t If(OPBOOK_STORAGE, In in, Out out, Count taken, size_t count, Test test,
                        OPBOOK_STREAM_LAST) {
    return Flagged(storage, bytes, in, thrust::make_transform_iterator(in, test), out, taken, count,
                   stream);
  }
};

struct DeviceRadixSort {
#define OPBOOK_BITS_AND_STREAM \
  size_t count, int begin = 0, int end = 8 * sizeof(Key), OPBOOK_STREAM_LAST
#define OPBOOK_DEVICE_SORTS(Suffix, is_descending)                                                 \
  template <class Key, class Value>                                                                \
  static cudaError_t SortPairs##Suffix(OPBOOK_STORAGE, const Key* keys, Key* sorted_keys,          \
                                       const Value* values, Value* sorted_values,                  \
                                       OPBOOK_BITS_AND_STREAM) {                                   \
    return OPBOOK_WITH_STORAGE({                                                                   \
      const thrust::detail::Room<uint64_t> room(policy, count);                                    \
      thrust::detail::each(policy, count, [=, radices = room.data](size_t index) {                 \
        radices[index] = detail::radix_of(keys[index], begin, end, is_descending);                 \
      });                                                                                          \
      const thrust::detail::Order order(policy, room.data, count, std::less<>());                  \
      order.arrange(keys, sorted_keys);                                                            \
      if (values) order.arrange(values, sorted_values);                                            \
    });                                                                                            \
  }                                                                                                \
  template <class Key, class Value>                                                                \
  static cudaError_t SortPairs##Suffix(OPBOOK_STORAGE, DoubleBuffer<Key>& keys,                    \
                                       DoubleBuffer<Value>& values, OPBOOK_BITS_AND_STREAM) {      \
    if (storage) keys.selector ^= 1, values.selector ^= 1;                                         \
    return SortPairs##Suffix(storage, bytes, keys.Alternate(), keys.Current(), values.Alternate(), \
                             values.Current(), count, begin, end, stream);                         \
  }                                                                                                \
  template <class Key>                                                                             \
  static cudaError_t SortKeys##Suffix(OPBOOK_STORAGE, const Key* keys, Key* sorted,                \
                                      OPBOOK_BITS_AND_STREAM) {                                    \
    return SortPairs##Suffix<Key, Key>(storage, bytes, keys, sorted, nullptr, nullptr, count,      \
                                       begin, end, stream);                                        \
  }                                                                                                \
  template <class Key>                                                                             \
  static cudaError_t SortKeys##Suffix(OPBOOK_STORAGE, DoubleBuffer<Key>& keys,                     \
                                      OPBOOK_BITS_AND_STREAM) {                                    \
    DoubleBuffer<Key> none;                                                                        \
    return SortPairs##Suffix(storage, bytes, keys, none, count, begin, end, stream);               \
  }
  OPBOOK_DEVICE_SORTS(, false)
  OPBOOK_DEVICE_SORTS(Descending, true)
};

struct DeviceMergeSort {
  template <class Keys, class Before>
  static cudaError_t SortKeys(OPBOOK_STORAGE, Keys keys, size_t count, Before before,
                              OPBOOK_STREAM_LAST) {
    return OPBOOK_WITH_STORAGE(
        thrust::detail::Order(policy, keys, count, before).arrange(keys, keys));
  }
  template <class Keys, class Values, class Before>
  static cudaError_t SortPairs(OPBOOK_STORAGE, Keys keys, Values values, size_t count,
                               Before before, OPBOOK_STREAM_LAST) {
    return OPBOOK_WITH_STORAGE({
      const thrust::detail::Order order(policy, keys, count, before);
      order.arrange(keys, keys), order.arrange(values, values);
    });
  }
};

struct CachingDeviceAllocator {
  explicit CachingDeviceAllocator(bool = false) {}
  cudaError_t DeviceAllocate(void** data, size_t bytes, cudaStream_t = nullptr) {
    return cudaMalloc(data, bytes);
  }
  cudaError_t DeviceFree(void* data) { return cudaFree(data); }
};

}  // namespace cub
