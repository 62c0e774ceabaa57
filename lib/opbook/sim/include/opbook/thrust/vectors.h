// host_vector and device_vector.
#pragma once

#include <vector>

#include "algorithms.h"

namespace thrust {

template <class Value>
class device_vector {
 public:
  using value_type = Value;
  using size_type = size_t;
  using iterator = device_ptr<Value>;
  using const_iterator = device_ptr<const Value>;
  using pointer = iterator;
  using reference = device_reference<Value>;

  device_vector() = default;
  explicit device_vector(size_t count, const Value& value = {}) { resize(count, value); }
  template <class In, class = detail::ValueOf<In>>
  device_vector(In first, In last) {
    assign(first, last);
  }
  device_vector(std::initializer_list<Value> values) { assign(values.begin(), values.end()); }
  template <class Other, class Allocator>
  device_vector(const std::vector<Other, Allocator>& other) {
    assign(other.begin(), other.end());
  }
  template <class Other>
  device_vector(const device_vector<Other>& other) {
    assign(other.begin(), other.end());
  }
  device_vector(const device_vector& other) { assign(other.begin(), other.end()); }
  device_vector(device_vector&& other) noexcept { swap(other); }
  ~device_vector() { cudaFree(data_.get()); }

  // A pointer to its elements stays good, as long as they fit.
  device_vector& operator=(const device_vector& other) {
    return assign(other.begin(), other.end()), *this;
  }
  device_vector& operator=(device_vector&& other) noexcept { return swap(other), *this; }
  template <class Other, class Allocator>
  device_vector& operator=(const std::vector<Other, Allocator>& other) {
    return assign(other.begin(), other.end()), *this;
  }

  size_t size() const { return size_; }
  size_t capacity() const { return capacity_; }
  bool empty() const { return !size_; }

#define OPBOOK_VECTOR_ACCESS(Iterator, ...)                               \
  Iterator data() __VA_ARGS__ { return data_; }                           \
  Iterator begin() __VA_ARGS__ { return data_; }                          \
  Iterator end() __VA_ARGS__ { return data_ + size_; }                    \
  auto rbegin() __VA_ARGS__ { return reverse_iterator<Iterator>(end()); } \
  auto rend() __VA_ARGS__ { return reverse_iterator<Iterator>(begin()); } \
  auto operator[](size_t index) __VA_ARGS__ { return begin()[index]; }    \
  auto front() __VA_ARGS__ { return *begin(); }                           \
  auto back() __VA_ARGS__ { return end()[-1]; }
  OPBOOK_VECTOR_ACCESS(iterator, )
  OPBOOK_VECTOR_ACCESS(const_iterator, const)
  const_iterator cbegin() const { return begin(); }
  const_iterator cend() const { return end(); }

  void reserve(size_t count) {
    if (count > capacity_) move_to_room_for(count);
  }
  void shrink_to_fit() { move_to_room_for(size_); }
  void resize(size_t count, const Value& value = {}) {
    reserve(count);
    if (count > size_) thrust::fill(end(), begin() + count, value);
    size_ = count;
  }
  template <class In, class = detail::ValueOf<In>>
  void assign(In first, In last) {
    clear(), reserve(std::distance(first, last));
    size_ = thrust::copy(first, last, begin()) - begin();
  }
  void assign(size_t count, const Value& value) { clear(), resize(count, value); }
  void push_back(const Value& value) {
    if (size_ == capacity_) reserve(2 * size_ + 1);
    data_[size_++] = value;
  }
  void pop_back() { --size_; }
  void clear() { size_ = 0; }
  iterator erase(iterator first, iterator last) {
    const device_vector rest(last, end());
    return size_ = thrust::copy(rest.begin(), rest.end(), first) - begin(), first;
  }
  void swap(device_vector& other) {
    std::swap(data_, other.data_), std::swap(size_, other.size_),
        std::swap(capacity_, other.capacity_);
  }

  friend bool operator==(const device_vector& a, const device_vector& b) {
    return a.size() == b.size() && thrust::equal(a.begin(), a.end(), b.begin());
  }
  friend bool operator!=(const device_vector& a, const device_vector& b) { return !(a == b); }

 private:
  void move_to_room_for(size_t count) {
    const iterator room = device_malloc<Value>(count);
    detail::check(
        cudaMemcpy(room.get(), data_.get(), size_ * sizeof(Value), cudaMemcpyDeviceToDevice));
    device_free(std::exchange(data_, room)), capacity_ = count;
  }

  iterator data_;
  size_t size_ = 0, capacity_ = 0;
};

template <class Value>
class host_vector : public std::vector<Value> {
 public:
  using std::vector<Value>::vector;
  host_vector(const std::vector<Value>& other) : std::vector<Value>(other) {}
  template <class Other>
  host_vector(const device_vector<Other>& other) : host_vector(other.begin(), other.end()) {}
  template <class Other>
  host_vector(device_ptr<Other> first, device_ptr<Other> last) : std::vector<Value>(last - first) {
    thrust::copy(first, last, this->begin());
  }
};

}  // namespace thrust
