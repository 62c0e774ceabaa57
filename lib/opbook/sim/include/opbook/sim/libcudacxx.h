// What all of libcu++'s headers start with. Most of cuda::std is the host's own library, which runs
// in a simulated kernel as it is. compiler/unsupported.py makes the headers that only say so.
#pragma once

#include <cuda_runtime.h>
#include <opbook/sim/narrow.h>

#include <limits>
#include <utility>

namespace cuda {

enum thread_scope {
  thread_scope_system,
  thread_scope_device,
  thread_scope_block,
  thread_scope_thread = 10,
};

namespace std {

using namespace ::std;

template <class Value>
struct numeric_limits : ::std::numeric_limits<Value> {};

template <int fraction_bits>
struct numeric_limits<__opbook_narrow<fraction_bits>> {
  using Narrow = __opbook_narrow<fraction_bits>;
  using Raw = __opbook_raw<fraction_bits>;
  static constexpr unsigned short kInfinity = 0x7fff >> fraction_bits << fraction_bits;
  static constexpr unsigned short kOne = 0x3fff >> fraction_bits << fraction_bits;

  static constexpr bool is_specialized = true, is_signed = true, is_integer = false;
  static constexpr bool has_infinity = true, has_quiet_NaN = true;
  static constexpr int digits = fraction_bits + 1;
  static constexpr Narrow(min)() { return Raw{1 << fraction_bits}; }
  static constexpr Narrow(max)() { return Raw{kInfinity - 1}; }
  static constexpr Narrow lowest() { return Raw{0x8000 | (kInfinity - 1)}; }
  static constexpr Narrow epsilon() { return Raw{kOne - (fraction_bits << fraction_bits)}; }
  static constexpr Narrow infinity() { return Raw{kInfinity}; }
  static constexpr Narrow quiet_NaN() { return Raw{0x7fff}; }
};

#if __cplusplus < 202002L  // libcu++ has them in C++17 too
struct identity {
  template <class Value>
  constexpr Value&& operator()(Value&& value) const {
    return static_cast<Value&&>(value);
  }
};

template <class To, class From>
constexpr To bit_cast(const From& value) {
  return __builtin_bit_cast(To, value);
}
#endif

}  // namespace std

#define OPBOOK_EXTREME(name, takes_second)                                         \
  template <class Value = void>                                                    \
  struct name {                                                                    \
    template <class Left, class Right>                                             \
    constexpr auto operator()(const Left& a, const Right& b) const {               \
      using Either = ::std::common_type_t<Left, Right>;                            \
      using Result = ::std::conditional_t<::std::is_void_v<Value>, Either, Value>; \
      return takes_second ? Result(b) : Result(a);                                 \
    }                                                                              \
  };
OPBOOK_EXTREME(minimum, b < a)
OPBOOK_EXTREME(maximum, a < b)

template <class Result, class Function>
constexpr Function proclaim_return_type(Function function) {
  return function;
}

template <class Left, class Right>
constexpr auto ceil_div(Left a, Right b) {
  return a / b + (a % b != 0);
}

}  // namespace cuda
