// Thrust's algorithms. Each is written for a policy, and a macro adds the form that has none.
#pragma once

#include <functional>
#include <memory>

#include "iterators.h"

#define OPBOOK_BY_ITERATORS(name)                                              \
  template <class First, class... Rest,                                        \
            class = std::enable_if_t<!std::is_same_v<First, detail::Policy>>>  \
  auto name(First first, Rest... rest) {                                       \
    return thrust::name(detail::policy_for<First, Rest...>(), first, rest...); \
  }
#define OPBOOK_RANGE detail::Policy policy, In first, In last
// The body of a function of `index`, for each element of the range.
#define OPBOOK_EACH(...) \
  detail::each(policy, last - first, [=](size_t index) mutable { __VA_ARGS__; })
#define OPBOOK_READ(...) [=](size_t index) mutable { return __VA_ARGS__; }

namespace thrust {

// Element by element

template <class In, class Function>
In for_each(OPBOOK_RANGE, Function function) {
  return OPBOOK_EACH(function(detail::at(first, index))), last;
}
template <class In, class Function>
In for_each_n(detail::Policy policy, In first, size_t count, Function function) {
  return thrust::for_each(policy, first, first + count, function);
}
template <class In, class Out, class Function>
Out transform(OPBOOK_RANGE, Out out, Function function) {
  return OPBOOK_EACH(detail::at(out, index) = function(detail::at(first, index))),
         out + (last - first);
}
template <class In, class Other, class Out, class Function>
Out transform(OPBOOK_RANGE, Other other, Out out, Function function) {
  return OPBOOK_EACH(detail::at(out, index) =
                         function(detail::at(first, index), detail::at(other, index))),
         out + (last - first);
}
template <class In, class Out, class Function, class Test>
Out transform_if(OPBOOK_RANGE, Out out, Function function, Test test) {
  OPBOOK_EACH(if (test(detail::at(first, index))) detail::at(out, index) =
                  function(detail::at(first, index)));
  return out + (last - first);
}
template <class In, class Function>
void tabulate(OPBOOK_RANGE, Function function) {
  OPBOOK_EACH(detail::at(first, index) = function(ptrdiff_t(index)));
}
template <class In, class Function>
void generate(OPBOOK_RANGE, Function function) {
  OPBOOK_EACH(detail::at(first, index) = function());
}
template <class In, class Value>
void fill(OPBOOK_RANGE, Value value) {
  OPBOOK_EACH(detail::at(first, index) = value);
}
template <class In, class Value>
In fill_n(detail::Policy policy, In first, size_t count, Value value) {
  return thrust::fill(policy, first, first + count, value), first + count;
}
template <class In, class Value = detail::ValueOf<In>, class Step = Value>
void sequence(OPBOOK_RANGE, Value start = 0, Step step = 1) {
  OPBOOK_EACH(detail::at(first, index) = start + step * Value(index));
}
template <class In, class Test, class Value>
void replace_if(OPBOOK_RANGE, Test test, Value value) {
  OPBOOK_EACH(if (test(detail::at(first, index))) detail::at(first, index) = value);
}
template <class In, class Value>
void replace(OPBOOK_RANGE, Value old, Value value) {
  OPBOOK_EACH(if (detail::at(first, index) == old) detail::at(first, index) = value);
}
template <class In, class Values, class Out>
Out gather(OPBOOK_RANGE, Values values, Out out) {
  return OPBOOK_EACH(detail::at(out, index) = detail::at(values, detail::at(first, index))),
         out + (last - first);
}
template <class In, class Indices, class Out>
void scatter(OPBOOK_RANGE, Indices indices, Out out) {
  OPBOOK_EACH(detail::at(out, detail::at(indices, index)) = detail::at(first, index));
}
template <class In>
void reverse(OPBOOK_RANGE) {
  detail::each(policy, (last - first) / 2, [=](ptrdiff_t index) {
    const detail::ValueOf<In> kept = detail::at(first, index);
    detail::at(first, index) = detail::at(last, -1 - index), detail::at(last, -1 - index) = kept;
  });
}

// Copies, which alone may go from one memory to the other

template <class In, class Out>
Out copy(OPBOOK_RANGE, Out out) {
  return OPBOOK_EACH(detail::at(out, index) = detail::at(first, index)), out + (last - first);
}

template <class In, class Out>
Out copy(In first, In last, Out out) {
  using Value = detail::ValueOf<In>;
  constexpr int from = detail::kMemoryOf<In>, to = detail::kMemoryOf<Out>;
  if constexpr (from != detail::kDevice && to == detail::kHost) {
    for (; first != last; ++first, ++out) *out = *first;
    return out;
  } else if constexpr ((from | to) != (detail::kHost | detail::kDevice)) {
    return thrust::copy(device, first, last, out);
  } else {
    // It passes through a plain array on each side.
    const size_t count = std::distance(first, last), bytes = count * sizeof(Value);
    const detail::Room<Value> here(host, count), there(device, count);
    if constexpr (from == detail::kHost) {
      std::uninitialized_copy(first, last, here.data);
      detail::check(cudaMemcpy(there.data, here.data, bytes, cudaMemcpyHostToDevice));
      return thrust::copy(device, there.data, there.data + count, out);
    } else {
      thrust::copy(device, first, last, there.data);
      detail::check(cudaMemcpy(here.data, there.data, bytes, cudaMemcpyDeviceToHost));
      return thrust::copy(here.data, here.data + count, out);
    }
  }
}

template <class In, class Out>
Out copy_n(In first, size_t count, Out out) {
  return thrust::copy(first, first + count, out);
}
template <class In, class Out>
Out copy_n(detail::Policy policy, In first, size_t count, Out out) {
  return thrust::copy(policy, first, first + count, out);
}

// Reductions

template <class In, class Function, class Total, class Join>
Total transform_reduce(OPBOOK_RANGE, Function function, Total start, Join join) {
  return detail::fold(policy, last - first, OPBOOK_READ(function(detail::at(first, index))), start,
                      join);
}
template <class In, class Total = detail::ValueOf<In>, class Join = std::plus<Total>>
Total reduce(OPBOOK_RANGE, Total start = {}, Join join = {}) {
  return detail::fold(policy, last - first, OPBOOK_READ(detail::at(first, index)), start, join);
}
template <class In, class Other, class Total, class Join = std::plus<Total>,
          class Times = std::multiplies<Total>>
Total inner_product(OPBOOK_RANGE, Other other, Total start, Join join = {}, Times times = {}) {
  return detail::fold(policy, last - first,
                      OPBOOK_READ(times(detail::at(first, index), detail::at(other, index))), start,
                      join);
}
template <class In, class Test>
ptrdiff_t count_if(OPBOOK_RANGE, Test test) {
  return detail::fold(policy, last - first, OPBOOK_READ(bool(test(detail::at(first, index)))),
                      ptrdiff_t{0}, std::plus<>());
}
template <class In, class Value>
ptrdiff_t count(OPBOOK_RANGE, Value value) {
  return thrust::count_if(policy, first, last,
                          [=](const auto& element) { return element == value; });
}

namespace detail {

// The first index that passes, or else `count`.
template <class Test>
size_t first_where(Policy policy, size_t count, Test test) {
  return fold(policy, count, OPBOOK_READ(test(index) ? index : count), count, ::cuda::minimum<>());
}

}  // namespace detail

template <class In, class Test>
In find_if(OPBOOK_RANGE, Test test) {
  return first +
         detail::first_where(policy, last - first, OPBOOK_READ(test(detail::at(first, index))));
}
template <class In, class Value>
In find(OPBOOK_RANGE, Value value) {
  return first +
         detail::first_where(policy, last - first, OPBOOK_READ(detail::at(first, index) == value));
}
template <class In, class Test>
bool any_of(OPBOOK_RANGE, Test test) {
  return thrust::count_if(policy, first, last, test) > 0;
}
template <class In, class Test>
bool none_of(OPBOOK_RANGE, Test test) {
  return !thrust::any_of(policy, first, last, test);
}
template <class In, class Test>
bool all_of(OPBOOK_RANGE, Test test) {
  return thrust::count_if(policy, first, last, test) == last - first;
}
template <class In, class Other, class Same = std::equal_to<>>
bool equal(OPBOOK_RANGE, Other other, Same same = {}) {
  const size_t count = last - first;
  return detail::first_where(
             policy, count,
             OPBOOK_READ(!same(detail::at(first, index), detail::at(other, index)))) == count;
}
template <class In, class Before = std::less<>>
bool is_sorted(OPBOOK_RANGE, Before before = {}) {
  const size_t count = last - first;
  return detail::first_where(policy, count,
                             OPBOOK_READ(index && before(detail::at(first, index),
                                                         detail::at(first, index - 1)))) == count;
}
template <class In, class Before = std::less<>>
In min_element(OPBOOK_RANGE, Before before = {}) {
  const auto lesser = [=](size_t a, size_t b) mutable {
    return before(detail::at(first, b), detail::at(first, a)) ? b : a;
  };
  return first + detail::fold(policy, last - first, OPBOOK_READ(index), size_t{0}, lesser);
}
template <class In, class Before = std::less<>>
In max_element(OPBOOK_RANGE, Before before = {}) {
  return thrust::min_element(policy, first, last,
                             [=](const auto& a, const auto& b) mutable { return before(b, a); });
}
template <class In, class Before = std::less<>>
pair<In, In> minmax_element(OPBOOK_RANGE, Before before = {}) {
  return {thrust::min_element(policy, first, last, before),
          thrust::max_element(policy, first, last, before)};
}

// Scans

#define OPBOOK_WRITE_TO(out) \
  [=](size_t index, const auto& total) { detail::at(out, index) = total; }

template <class In, class Out, class Join = std::plus<>>
Out inclusive_scan(OPBOOK_RANGE, Out out, Join join = {}) {
  detail::scan<detail::ValueOf<In>>(policy, last - first, OPBOOK_READ(detail::at(first, index)),
                                    join, OPBOOK_WRITE_TO(out), detail::kNeverAnew);
  return out + (last - first);
}
template <class In, class Out, class Total = detail::ValueOf<In>, class Join = std::plus<>>
Out exclusive_scan(OPBOOK_RANGE, Out out, Total start = {}, Join join = {}) {
  detail::scan<Total>(policy, last - first, OPBOOK_READ(detail::at(first, index)), join,
                      OPBOOK_WRITE_TO(out), detail::kNeverAnew, start);
  return out + (last - first);
}
template <class In, class Out, class Function, class Join>
Out transform_inclusive_scan(OPBOOK_RANGE, Out out, Function function, Join join) {
  const auto values = thrust::make_transform_iterator(first, function);
  return thrust::inclusive_scan(policy, values, values + (last - first), out, join);
}
template <class In, class Out, class Function, class Total, class Join>
Out transform_exclusive_scan(OPBOOK_RANGE, Out out, Function function, Total start, Join join) {
  const auto values = thrust::make_transform_iterator(first, function);
  return thrust::exclusive_scan(policy, values, values + (last - first), out, start, join);
}

namespace detail {

// Which elements differ from the one before. It is settled first, since a result may replace them.
class Starts {
 public:
  template <class In, class Same>
  Starts(OPBOOK_RANGE, Same same) : room_(policy, last - first) {
    bool* const flags = room_.data;
    OPBOOK_EACH(flags[index] =
                    !index || !same(detail::at(first, index - 1), detail::at(first, index)));
  }
  auto test() const {
    return [flags = room_.data](size_t index) { return flags[index]; };
  }

 private:
  Room<bool> room_;
};

}  // namespace detail

template <class In, class Values, class Out, class Same = std::equal_to<>, class Join = std::plus<>>
Out inclusive_scan_by_key(OPBOOK_RANGE, Values values, Out out, Same same = {}, Join join = {}) {
  detail::scan<detail::ValueOf<Values>>(
      policy, last - first, OPBOOK_READ(detail::at(values, index)), join, OPBOOK_WRITE_TO(out),
      detail::Starts(policy, first, last, same).test());
  return out + (last - first);
}
template <class In, class Values, class Out, class Total = detail::ValueOf<Values>,
          class Same = std::equal_to<>, class Join = std::plus<>>
Out exclusive_scan_by_key(OPBOOK_RANGE, Values values, Out out, Total start = {}, Same same = {},
                          Join join = {}) {
  detail::scan<Total>(policy, last - first, OPBOOK_READ(detail::at(values, index)), join,
                      OPBOOK_WRITE_TO(out), detail::Starts(policy, first, last, same).test(),
                      start);
  return out + (last - first);
}
template <class In, class Out, class Minus = std::minus<>>
Out adjacent_difference(OPBOOK_RANGE, Out out, Minus minus = {}) {
  detail::each(policy, first != last, [=](size_t) mutable {
    for (size_t index = last - first; --index;)
      detail::at(out, index) = minus(detail::at(first, index), detail::at(first, index - 1));
    detail::at(out, 0) = detail::at(first, 0);
  });
  return out + (last - first);
}

// Selections

#define OPBOOK_TAKE(...) [=](size_t index, size_t number) mutable { __VA_ARGS__; }

template <class In, class Stencil, class Out, class Test>
Out copy_if(OPBOOK_RANGE, Stencil stencil, Out out, Test test) {
  return out + detail::select(policy, last - first, OPBOOK_READ(test(detail::at(stencil, index))),
                              OPBOOK_TAKE(detail::at(out, number) = detail::at(first, index)));
}
template <class In, class Out, class Test>
Out copy_if(OPBOOK_RANGE, Out out, Test test) {
  return thrust::copy_if(policy, first, last, first, out, test);
}
template <class In, class Out, class Test>
Out remove_copy_if(OPBOOK_RANGE, Out out, Test test) {
  return thrust::copy_if(policy, first, last, out, std::not_fn(test));
}
template <class In, class Stencil, class Test>
In remove_if(OPBOOK_RANGE, Stencil stencil, Test test) {
  return thrust::copy_if(policy, first, last, stencil, first, std::not_fn(test));
}
template <class In, class Test>
In remove_if(OPBOOK_RANGE, Test test) {
  return thrust::remove_copy_if(policy, first, last, first, test);
}
template <class In, class Value>
In remove(OPBOOK_RANGE, Value value) {
  return thrust::remove_if(policy, first, last,
                           [=](const auto& element) { return element == value; });
}
template <class In, class Values, class Keys, class Out, class Same = std::equal_to<>>
pair<Keys, Out> unique_by_key_copy(OPBOOK_RANGE, Values values, Keys keys, Out out,
                                   Same same = {}) {
  const size_t count =
      detail::select(policy, last - first, detail::Starts(policy, first, last, same).test(),
                     OPBOOK_TAKE(detail::at(keys, number) = detail::at(first, index),
                                 detail::at(out, number) = detail::at(values, index)));
  return {keys + count, out + count};
}
template <class In, class Values, class Same = std::equal_to<>>
pair<In, Values> unique_by_key(OPBOOK_RANGE, Values values, Same same = {}) {
  return thrust::unique_by_key_copy(policy, first, last, values, first, values, same);
}
template <class In, class Out, class Same = std::equal_to<>>
Out unique_copy(OPBOOK_RANGE, Out out, Same same = {}) {
  return thrust::unique_by_key_copy(policy, first, last, first, out, discard_iterator<>(), same)
      .first;
}
template <class In, class Same = std::equal_to<>>
In unique(OPBOOK_RANGE, Same same = {}) {
  return thrust::unique_copy(policy, first, last, first, same);
}
template <class In, class Values, class Keys, class Out, class Same = std::equal_to<>,
          class Join = std::plus<>>
pair<Keys, Out> reduce_by_key(OPBOOK_RANGE, Values values, Keys keys, Out out, Same same = {},
                              Join join = {}) {
  const detail::Starts flags(policy, first, last, same);
  const size_t count = last - first;
  const auto starts = flags.test();
  const size_t runs = detail::select(policy, count, starts, OPBOOK_TAKE({
                                       detail::ValueOf<Values> total = detail::at(values, index);
                                       detail::at(keys, number) = detail::at(first, index);
                                       while (++index < count && !starts(index))
                                         total = join(total, detail::at(values, index));
                                       detail::at(out, number) = total;
                                     }));
  return {keys + runs, out + runs};
}

// Order

template <class In, class Before = std::less<>>
void stable_sort(OPBOOK_RANGE, Before before = {}) {
  detail::Order(policy, first, last - first, before).arrange(first, first);
}
template <class In, class Values, class Before = std::less<>>
void stable_sort_by_key(OPBOOK_RANGE, Values values, Before before = {}) {
  const detail::Order order(policy, first, last - first, before);
  order.arrange(first, first), order.arrange(values, values);
}
template <class In, class... Rest>
void sort(OPBOOK_RANGE, Rest... rest) {
  thrust::stable_sort(policy, first, last, rest...);
}
template <class In, class... Rest>
void sort_by_key(OPBOOK_RANGE, Rest... rest) {
  thrust::stable_sort_by_key(policy, first, last, rest...);
}
template <class In, class Test>
In stable_partition(OPBOOK_RANGE, Test test) {
  const ptrdiff_t passing = thrust::count_if(policy, first, last, test);
  detail::Order(policy, thrust::make_transform_iterator(first, std::not_fn(test)), last - first,
                std::less<>())
      .arrange(first, first);
  return first + passing;
}
template <class In, class Test>
In partition(OPBOOK_RANGE, Test test) {
  return thrust::stable_partition(policy, first, last, test);
}
template <class In, class Other, class Out, class Before = std::less<>>
Out merge(OPBOOK_RANGE, Other other, Other other_last, Out out, Before before = {}) {
  const Out end = thrust::copy(policy, other, other_last, thrust::copy(policy, first, last, out));
  return thrust::stable_sort(policy, out, end, before), end;
}

namespace detail {

// The first index at which `goes_on` fails.
template <class Test>
size_t bisect(size_t end, Test goes_on) {
  size_t start = 0;
  while (start < end) {
    const size_t middle = start + (end - start) / 2;
    goes_on(middle) ? start = middle + 1 : end = middle;
  }
  return start;
}

}  // namespace detail

#define OPBOOK_BOUND(name, goes_on)                                                          \
  template <class In, class Value, class Before = std::less<>>                               \
  In name(OPBOOK_RANGE, Value value, Before before = {}) {                                   \
    return first + detail::once(policy, [=] {                                                \
             return detail::bisect(last - first, OPBOOK_READ(goes_on));                      \
           });                                                                               \
  }                                                                                          \
  template <class In, class Values, class Out, class Before = std::less<>>                   \
  Out name(OPBOOK_RANGE, Values values, Values values_last, Out out, Before before = {}) {   \
    return thrust::transform(policy, values, values_last, out,                               \
                             [=](detail::ValueOf<Values> value) {                            \
                               return thrust::name(seq, first, last, value, before) - first; \
                             });                                                             \
  }
OPBOOK_BOUND(lower_bound, before(detail::at(first, index), value))
OPBOOK_BOUND(upper_bound, !before(value, detail::at(first, index)))

template <class In, class Value, class Before = std::less<>>
bool binary_search(OPBOOK_RANGE, Value value, Before before = {}) {
  return thrust::lower_bound(policy, first, last, value, before) !=
         thrust::upper_bound(policy, first, last, value, before);
}

// clang-format off
#define OPBOOK_ALGORITHMS(ADD) \
  ADD(for_each) ADD(for_each_n) ADD(transform) ADD(transform_if) ADD(tabulate) ADD(generate) \
  ADD(fill) ADD(fill_n) ADD(sequence) ADD(replace_if) ADD(replace) ADD(gather) ADD(scatter) \
  ADD(reverse) ADD(transform_reduce) ADD(reduce) ADD(inner_product) ADD(count_if) ADD(count) \
  ADD(find_if) ADD(find) ADD(any_of) ADD(none_of) ADD(all_of) ADD(equal) ADD(is_sorted) \
  ADD(min_element) ADD(max_element) ADD(minmax_element) ADD(inclusive_scan) ADD(exclusive_scan) \
  ADD(transform_inclusive_scan) ADD(transform_exclusive_scan) ADD(inclusive_scan_by_key) \
  ADD(exclusive_scan_by_key) ADD(adjacent_difference) ADD(copy_if) ADD(remove_copy_if) \
  ADD(remove_if) ADD(remove) ADD(unique_by_key_copy) ADD(unique_by_key) ADD(unique_copy) \
  ADD(unique) ADD(reduce_by_key) ADD(stable_sort) ADD(stable_sort_by_key) ADD(sort) \
  ADD(sort_by_key) ADD(stable_partition) ADD(partition) ADD(merge) ADD(lower_bound) \
  ADD(upper_bound) ADD(binary_search)
// clang-format on
OPBOOK_ALGORITHMS(OPBOOK_BY_ITERATORS)

}  // namespace thrust
