// Where an algorithm runs, and the few loops that those of Thrust and CUB are made from. On the
// device they are kernels, and so are checked like any other.
#pragma once

#include <opbook/sim/libcudacxx.h>

#include <iterator>
#include <stdexcept>

#ifdef __CUDACC__
#include <opbook/sim/library_kernels.h>
#endif

namespace thrust {

struct system_error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

namespace detail {

struct Policy {
  bool is_on_device = false, waits = true;
  cudaStream_t stream = nullptr;

  constexpr Policy on(cudaStream_t chosen) const { return {is_on_device, waits, chosen}; }
  template <class Allocator>
  constexpr Policy operator()(Allocator&&) const {
    return *this;
  }
};

inline bool is_in_kernel() {
#ifdef __CUDACC__
  return opbook::sim::opbook_is_on_device();
#else
  return false;
#endif
}

// In a kernel, each thread runs the whole algorithm by itself.
inline bool launches(Policy policy) { return policy.is_on_device && !is_in_kernel(); }

inline void check(cudaError_t error) {
  if (error) throw system_error(cudaGetErrorString(error));
}

template <class Function>
void each(Policy policy, size_t count, Function function) {
  if (!launches(policy)) {
    for (size_t index = 0; index < count; ++index) function(index);
  } else if (count) {
#ifdef __CUDACC__
    opbook::sim::launch_for_each(policy.stream, count, function);
    if (policy.waits) check(cudaStreamSynchronize(policy.stream));
#else
    throw system_error("Thrust's device algorithms need a file that nvcc compiles");
#endif
  }
}

// Room for values that are not constructed yet, where the algorithm runs.
template <class Value>
class Room {
 public:
  Room(Policy policy, size_t count) : policy_(policy) {
    if (!launches(policy)) data = static_cast<Value*>(malloc(count * sizeof(Value)));
    if (launches(policy)) check(cudaMallocAsync(&data, count * sizeof(Value), policy.stream));
  }
  Room(const Room&) = delete;
  ~Room() { launches(policy_) ? void(cudaFreeAsync(data, policy_.stream)) : free(data); }

  Value* data = nullptr;

 private:
  Policy policy_;
};

template <class Value>
Value fetch(Policy policy, const Value* address) {
  if (!launches(policy)) return *address;
  alignas(Value) char bytes[sizeof(Value)];
  check(cudaMemcpyAsync(bytes, address, sizeof bytes, cudaMemcpyDeviceToHost, policy.stream));
  return *reinterpret_cast<Value*>(bytes);
}

// Runs it in one thread, and returns its result.
template <class Function>
auto once(Policy policy, Function function) {
  if (!launches(policy)) return function();
  const Room<decltype(function())> room(policy, 1);
  each(policy, 1, [=, result = room.data](size_t) mutable { new (result) auto(function()); });
  return fetch(policy, room.data);
}

// An iterator's element, for code that runs where it lies.
template <class Iterator>
auto at(const Iterator& iterator, ptrdiff_t index) -> decltype(iterator.opbook_at(index)) {
  return iterator.opbook_at(index);
}
template <class Iterator, class... Fallback>
decltype(auto) at(const Iterator& iterator, ptrdiff_t index, Fallback...) {
  return *(iterator + index);
}

template <class Iterator>
using ValueOf = std::remove_cv_t<typename std::iterator_traits<Iterator>::value_type>;

// Joins `count` values in a tree, so that floats lose as little as on a GPU. `finish` runs on that
// side too, and gets the total with `first` before it.
template <class Total, class Read, class Join, class Finish>
void fold(Policy policy, size_t count, Read read, Total first, Join join, Finish finish) {
  constexpr size_t kFan = 32;
  if (!launches(policy)) {
    for (size_t index = 0; index < count; ++index) first = join(first, read(index));
    return finish(first);
  }
  size_t parts = (count + kFan - 1) / kFan;
  const Room<Total> room(policy, parts);
  Total* const totals = room.data;
  each(policy, parts, [=](size_t part) mutable {
    Total total = read(part * kFan);
    for (size_t index = part * kFan + 1; index < count && index % kFan; ++index) {
      total = join(total, read(index));
    }
    new (totals + part) Total(total);
  });
  for (size_t apart = 1; apart < parts; apart *= 2) {
    each(policy, (parts + apart - 1) / (2 * apart), [=](size_t pair) mutable {
      Total& left = totals[2 * apart * pair];
      left = join(left, totals[2 * apart * pair + apart]);
    });
  }
  each(policy, 1, [=](size_t) mutable { finish(count ? Total(join(first, *totals)) : first); });
}

template <class Total, class Read, class Join>
Total fold(Policy policy, size_t count, Read read, Total first, Join join) {
  const Room<Total> room(policy, 1);
  fold(policy, count, read, first, join,
       [result = room.data](Total total) { new (result) Total(total); });
  return fetch(policy, room.data);
}

// `write` gets each index and the join of the values up to it, starting anew where `starts` says.
// With a `first`, a value is left out of its own total, and `first` comes before the others.
template <class Total, class Read, class Join, class Write, class Starts, class... First>
void scan(Policy policy, size_t count, Read read, Join join, Write write, Starts starts,
          First... first) {
  each(policy, count > 0, [=](size_t) mutable {
    Total total = read(0);
    for (size_t index = 0; index < count; ++index) {
      const Total value = index ? Total(read(index)) : total;
      const bool is_start = !index || starts(index);
      if constexpr (sizeof...(First)) {
        if (is_start) total = Total(first...);
        write(index, total), total = join(total, value);
      } else {
        write(index, total = is_start ? value : Total(join(total, value)));
      }
    }
  });
}

inline constexpr auto kNeverAnew = [](size_t) { return false; };

// Calls `take(index, number)` for each index that is `chosen`, in order, and `finish(how many)`.
template <class Chosen, class Take, class Finish>
void select(Policy policy, size_t count, Chosen chosen, Take take, Finish finish) {
  each(policy, 1, [=](size_t) mutable {
    size_t taken = 0;
    for (size_t index = 0; index < count; ++index) {
      if (chosen(index)) take(index, taken++);
    }
    finish(taken);
  });
}

template <class Chosen, class Take>
size_t select(Policy policy, size_t count, Chosen chosen, Take take) {
  const Room<size_t> room(policy, 1);
  select(policy, count, chosen, take, [result = room.data](size_t taken) { *result = taken; });
  return fetch(policy, room.data);
}

// The indices of some keys, in the keys' order. Equal keys keep theirs.
class Order {
 public:
  template <class Keys, class Before>
  Order(Policy policy, Keys keys, size_t count, Before before)
      : policy_(policy), count_(count), room_(policy, 2 * count), indices_(room_.data) {
    size_t* spare = indices_ + count;
    each(policy, count, [to = indices_](size_t index) { to[index] = index; });
    for (size_t run = 1; run < count; run *= 2, std::swap(indices_, spare)) {
      each(policy, (count + 2 * run - 1) / (2 * run),
           [=, from = indices_, to = spare](size_t pair) mutable {
             size_t left = 2 * run * pair, next = left;
             const size_t middle = count - left < run ? count : left + run;
             const size_t end = count - middle < run ? count : middle + run;
             for (size_t right = middle; next < end; ++next) {
               const bool takes_right =
                   left == middle || (right < end && before(detail::at(keys, from[right]),
                                                            detail::at(keys, from[left])));
               to[next] = from[takes_right ? right++ : left++];
             }
           });
    }
  }

  // The two may be the same.
  template <class From, class To>
  void arrange(From from, To to) const {
    const Room<ValueOf<From>> room(policy_, count_);
    each(policy_, count_, [=, kept = room.data, indices = indices_](size_t index) {
      new (kept + index) ValueOf<From>(detail::at(from, indices[index]));
    });
    each(policy_, count_,
         [=, kept = room.data](size_t index) { detail::at(to, index) = kept[index]; });
  }

 private:
  Policy policy_;
  size_t count_;
  Room<size_t> room_;
  size_t* indices_;
};

}  // namespace detail

inline constexpr detail::Policy host, seq, device = {true};

namespace cuda {
inline constexpr detail::Policy par = {true}, par_nosync = {true, false};
}

namespace system {
using thrust::system_error;
namespace cuda = thrust::cuda;
}  // namespace system

}  // namespace thrust
