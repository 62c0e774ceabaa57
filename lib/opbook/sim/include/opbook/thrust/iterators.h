// device_ptr, and the iterators that make their values up or pass them on.
#pragma once

#include <tuple>

#include "systems.h"

namespace thrust {

using std::advance, std::distance, std::get, std::make_pair, std::make_tuple, std::next, std::pair;
using std::iterator_traits, std::prev, std::swap, std::tie, std::tuple, std::tuple_element;

namespace detail {

// Bits for the memories that an iterator needs. One that needs neither serves on both sides.
constexpr int kHost = 1, kDevice = 2;

template <class Iterator>
constexpr auto memory_of(int) -> decltype(Iterator::kMemory) {
  return Iterator::kMemory;
}
template <class Iterator, class = typename std::iterator_traits<Iterator>::iterator_category>
constexpr int memory_of(long) {
  return kHost;
}
template <class>
constexpr int memory_of(...) {
  return 0;
}

template <class... Iterators>
constexpr int kMemoryOf = (0 | ... | memory_of<Iterators>(0));

template <class... Arguments>
constexpr Policy policy_for() {
  static_assert(kMemoryOf<Arguments...> != (kHost | kDevice),
                "Thrust takes a plain pointer for the host's. Wrap one to a GPU's memory in "
                "thrust::device_ptr, or give the algorithm thrust::device");
  return {kMemoryOf<Arguments...> != kHost};
}

// `Derived` has `opbook_at`, which counts from `position`.
template <class Derived, class Value, int memory, class Position = ptrdiff_t>
class Iterator {
 public:
  using value_type = Value;
  using reference = Value;
  using pointer = void;
  using difference_type = ptrdiff_t;
  using iterator_category = std::random_access_iterator_tag;
  static constexpr int kMemory = memory;

  Position position = {};

  Value operator*() const {
    const auto read = [copy = self()]() -> Value { return copy.opbook_at(0); };
    return once({memory == kDevice}, read);
  }
  auto operator[](ptrdiff_t index) const { return *(self() + index); }

  Derived& operator+=(ptrdiff_t step) { return position += step, static_cast<Derived&>(*this); }
  Derived& operator-=(ptrdiff_t step) { return *this += -step; }
  Derived& operator++() { return *this += 1; }
  Derived& operator--() { return *this -= 1; }
  Derived operator++(int) { return (*this += 1) - 1; }
  Derived operator--(int) { return (*this -= 1) + 1; }
  friend Derived operator+(Derived iterator, ptrdiff_t step) { return iterator += step; }
  friend Derived operator+(ptrdiff_t step, Derived iterator) { return iterator += step; }
  friend Derived operator-(Derived iterator, ptrdiff_t step) { return iterator -= step; }

#define OPBOOK_BY_POSITION(Result, op) \
  friend Result operator op(const Derived& a, const Derived& b) { return a.position op b.position; }
  OPBOOK_BY_POSITION(ptrdiff_t, -)
  OPBOOK_BY_POSITION(bool, ==)
  OPBOOK_BY_POSITION(bool, !=)
  OPBOOK_BY_POSITION(bool, <)
  OPBOOK_BY_POSITION(bool, <=)
  OPBOOK_BY_POSITION(bool, >)
  OPBOOK_BY_POSITION(bool, >=)

 private:
  const Derived& self() const { return static_cast<const Derived&>(*this); }
};

}  // namespace detail

template <class Value>
class device_ptr;

// From the host, each use of it is a copy.
template <class Value>
class device_reference {
  using Plain = std::remove_const_t<Value>;

 public:
  explicit device_reference(Value* address) : address_(address) {}
  device_reference(const device_reference&) = default;

  operator Plain() const { return detail::fetch(device, address_); }
  device_ptr<Value> operator&() const { return device_ptr<Value>(address_); }

  const device_reference& operator=(const Plain& value) const {
    if (detail::is_in_kernel()) return *address_ = value, *this;
    return detail::check(cudaMemcpy(address_, &value, sizeof value, cudaMemcpyHostToDevice)), *this;
  }
  const device_reference& operator=(const device_reference& other) const {
    return *this = Plain(other);
  }

#define OPBOOK_CHANGE_BY(op)                                           \
  const device_reference& operator op## = (const Plain& value) const { \
    return *this = Plain(*this) op value;                              \
  }
  OPBOOK_CHANGE_BY(+)
  OPBOOK_CHANGE_BY(-)
  OPBOOK_CHANGE_BY(*)
  OPBOOK_CHANGE_BY(/)
  const device_reference& operator++() const { return *this += 1; }
  Plain operator++(int) const { return Plain(*this += 1) - 1; }

 private:
  Value* const address_;
};

template <class Value>
class device_ptr : public detail::Iterator<device_ptr<Value>, std::remove_const_t<Value>,
                                           detail::kDevice, Value*> {
 public:
  using reference = device_reference<Value>;

  device_ptr(decltype(nullptr) = nullptr) {}
  explicit device_ptr(Value* address) { this->position = address; }
  template <class Other, class = std::enable_if_t<std::is_convertible_v<Other*, Value*>>>
  device_ptr(const device_ptr<Other>& other) : device_ptr(other.get()) {}

  Value* get() const { return this->position; }
  device_ptr base() const { return *this; }
  explicit operator bool() const { return get(); }
  reference operator*() const { return reference(get()); }
  auto& opbook_at(ptrdiff_t index) const { return get()[index]; }
};

template <class Value>
device_ptr<Value> device_pointer_cast(Value* address) {
  return device_ptr<Value>(address);
}
template <class Value>
Value* raw_pointer_cast(const device_ptr<Value>& pointer) {
  return pointer.get();
}
template <class Value>
Value* raw_pointer_cast(Value* address) {
  return address;
}
template <class Value = void>
device_ptr<Value> device_malloc(size_t count) {
  Value* address;
  const size_t bytes = count * sizeof(std::conditional_t<std::is_void_v<Value>, char, Value>);
  return detail::check(cudaMalloc(&address, bytes)), device_ptr<Value>(address);
}
template <class Value>
void device_free(device_ptr<Value> pointer) {
  detail::check(cudaFree(pointer.get()));
}

template <class Value>
struct counting_iterator : detail::Iterator<counting_iterator<Value>, Value, 0> {
  explicit counting_iterator(Value first = {}) { this->position = first; }
  Value opbook_at(ptrdiff_t index) const { return this->position + index; }
};

template <class Value>
struct constant_iterator : detail::Iterator<constant_iterator<Value>, Value, 0> {
  Value value;
  explicit constant_iterator(Value value) : value(value) {}
  Value opbook_at(ptrdiff_t) const { return value; }
};

namespace detail {

struct Discarded {
  template <class Value>
  void operator=(const Value&) const {}
};

template <class Iterator>
using Element = decltype(at(std::declval<const Iterator&>(), 0));
template <class Function, class Iterator>
using Transformed = std::decay_t<std::invoke_result_t<Function&, Element<Iterator>>>;

}  // namespace detail

template <class = void>
struct discard_iterator : detail::Iterator<discard_iterator<>, detail::Discarded, 0> {
  detail::Discarded opbook_at(ptrdiff_t) const { return {}; }
};

template <class Function, class Base>
struct transform_iterator
    : detail::Iterator<transform_iterator<Function, Base>, detail::Transformed<Function, Base>,
                       detail::kMemoryOf<Base>, Base> {
  mutable Function function;
  transform_iterator(Base base, Function function)
      : transform_iterator::Iterator{base}, function(function) {}
  auto opbook_at(ptrdiff_t index) const { return function(detail::at(this->position, index)); }
};

template <class Elements, class Indices>
struct permutation_iterator
    : detail::Iterator<permutation_iterator<Elements, Indices>, detail::ValueOf<Elements>,
                       detail::kMemoryOf<Elements, Indices>, Indices> {
  Elements elements;
  permutation_iterator(Elements elements, Indices indices)
      : permutation_iterator::Iterator{indices}, elements(elements) {}
  decltype(auto) opbook_at(ptrdiff_t index) const {
    return detail::at(elements, detail::at(this->position, index));
  }
};

namespace detail {

// A position that runs the other way.
template <class Base>
struct Backwards {
  Base base;
  void operator+=(ptrdiff_t step) { base -= step; }
  ptrdiff_t operator-(const Backwards& other) const { return other.base - base; }
  bool operator==(const Backwards& other) const { return base == other.base; }
  bool operator!=(const Backwards& other) const { return base != other.base; }
};

// The position of several iterators, which move together.
template <class... Bases>
struct Together {
  tuple<Bases...> bases;
  void operator+=(ptrdiff_t step) {
    std::apply([=](auto&... base) { ((base += step), ...); }, bases);
  }
  ptrdiff_t operator-(const Together& other) const { return get<0>(bases) - get<0>(other.bases); }
  bool operator==(const Together& other) const { return *this - other == 0; }
  bool operator!=(const Together& other) const { return *this - other != 0; }
};

}  // namespace detail

template <class Base>
struct reverse_iterator : detail::Iterator<reverse_iterator<Base>, detail::ValueOf<Base>,
                                           detail::kMemoryOf<Base>, detail::Backwards<Base>> {
  explicit reverse_iterator(Base base) : reverse_iterator::Iterator{{base}} {}
  Base base() const { return this->position.base; }
  decltype(auto) opbook_at(ptrdiff_t index) const { return detail::at(base(), -1 - index); }
};

template <class Tuple>
struct zip_iterator;
template <class... Bases>
struct zip_iterator<tuple<Bases...>>
    : detail::Iterator<zip_iterator<tuple<Bases...>>, tuple<detail::ValueOf<Bases>...>,
                       detail::kMemoryOf<Bases...>, detail::Together<Bases...>> {
  zip_iterator(tuple<Bases...> bases) : zip_iterator::Iterator{{bases}} {}
  tuple<Bases...> get_iterator_tuple() const { return this->position.bases; }
  auto opbook_at(ptrdiff_t index) const {
    const auto elements = [=](const Bases&... bases) {
      return tuple<detail::Element<Bases>...>(detail::at(bases, index)...);
    };
    return std::apply(elements, this->position.bases);
  }
};

template <class Value>
auto make_counting_iterator(Value first) {
  return counting_iterator<Value>(first);
}
template <class Value>
auto make_constant_iterator(Value value) {
  return constant_iterator<Value>(value);
}
inline discard_iterator<> make_discard_iterator() { return {}; }
template <class Base, class Function>
auto make_transform_iterator(Base base, Function function) {
  return transform_iterator<Function, Base>(base, function);
}
template <class Elements, class Indices>
auto make_permutation_iterator(Elements elements, Indices indices) {
  return permutation_iterator<Elements, Indices>(elements, indices);
}
template <class Base>
auto make_reverse_iterator(Base base) {
  return reverse_iterator<Base>(base);
}
template <class... Bases>
auto make_zip_iterator(tuple<Bases...> bases) {
  return zip_iterator<tuple<Bases...>>(bases);
}
template <class... Bases>
auto make_zip_iterator(Bases... bases) {
  return zip_iterator<tuple<Bases...>>({bases...});
}

}  // namespace thrust
