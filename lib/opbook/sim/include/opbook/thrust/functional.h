// Function objects, expressions of placeholders, and random numbers.
#pragma once

#include <cmath>
#include <functional>

#include "iterators.h"

namespace thrust {

using ::cuda::maximum, ::cuda::minimum;
using std::bit_and, std::bit_or, std::bit_xor, std::divides, std::equal_to, std::greater;
using std::greater_equal, std::less, std::less_equal, std::logical_and, std::logical_not;
using std::logical_or, std::minus, std::modulus, std::multiplies, std::negate, std::not_equal_to;
using std::not_fn, std::plus;

template <class Value>
constexpr Value(min)(const Value& a, const Value& b) {
  return b < a ? b : a;
}
template <class Value>
constexpr Value(max)(const Value& a, const Value& b) {
  return a < b ? b : a;
}

template <class Value = void>
struct identity {
  template <class Given>
  constexpr std::conditional_t<std::is_void_v<Value>, Given, Value> operator()(
      const Given& value) const {
    return value;
  }
};
template <class Value>
struct square {
  constexpr Value operator()(const Value& value) const { return value * value; }
};
template <class Argument, class Result>
struct unary_function {
  using argument_type = Argument;
  using result_type = Result;
};
template <class Left, class Right, class Result>
struct binary_function {
  using result_type = Result;
};

template <class Function>
auto make_zip_function(Function function) {
  return [=](auto&& elements) mutable { return std::apply(function, elements); };
}

namespace placeholders {

template <class Function>
struct Expression : Function {};
template <class Function>
Expression(Function) -> Expression<Function>;

template <class Function, class... Arguments>
auto value_of(const Expression<Function>& expression, const Arguments&... arguments) {
  return expression(arguments...);
}
template <class Constant, class... Arguments>
Constant value_of(const Constant& constant, const Arguments&...) {
  return constant;
}

template <size_t number>
struct Argument {
  template <class... Arguments>
  auto operator()(const Arguments&... arguments) const {
    return get<number>(tie(arguments...));
  }
};
inline constexpr Expression<Argument<0>> _1;
inline constexpr Expression<Argument<1>> _2;

template <class>
constexpr bool kIsExpression = false;
template <class Function>
constexpr bool kIsExpression<Expression<Function>> = true;

#define OPBOOK_OF_EXPRESSIONS(op)                                                              \
  template <class Left, class Right,                                                           \
            class = std::enable_if_t<kIsExpression<Left> || kIsExpression<Right>>>             \
  auto operator op(Left a, Right b) {                                                          \
    return Expression{                                                                         \
        [=](const auto&... given) { return value_of(a, given...) op value_of(b, given...); }}; \
  }
// clang-format off
OPBOOK_OF_EXPRESSIONS(+) OPBOOK_OF_EXPRESSIONS(-) OPBOOK_OF_EXPRESSIONS(*) OPBOOK_OF_EXPRESSIONS(/)
OPBOOK_OF_EXPRESSIONS(%) OPBOOK_OF_EXPRESSIONS(<) OPBOOK_OF_EXPRESSIONS(>) OPBOOK_OF_EXPRESSIONS(<=)
OPBOOK_OF_EXPRESSIONS(>=) OPBOOK_OF_EXPRESSIONS(==) OPBOOK_OF_EXPRESSIONS(!=)
OPBOOK_OF_EXPRESSIONS(&&) OPBOOK_OF_EXPRESSIONS(||)
// clang-format on

}  // namespace placeholders

inline namespace random {

// Park and Miller's generator. Kernels skip to their own numbers, so that must be quick.
class minstd_rand {
 public:
  using result_type = uint32_t;
  static constexpr uint32_t min = 1, max = 2147483646, default_seed = 1;

  explicit minstd_rand(uint32_t first = default_seed) { seed(first); }
  void seed(uint32_t first = default_seed) { state_ = first % kModulus ? first % kModulus : 1; }
  uint32_t operator()() { return state_ = state_ * kFactor % kModulus; }
  void discard(unsigned long long count) {
    for (uint64_t power = kFactor; count; count /= 2, power = power * power % kModulus) {
      if (count % 2) state_ = state_ * power % kModulus;
    }
  }

  // From 0, and below 1.
  double opbook_fraction() { return ((*this)() - 1.0) / (kModulus - 1); }

 private:
  static constexpr uint64_t kModulus = 2147483647, kFactor = 48271;
  uint64_t state_;
};
using default_random_engine = minstd_rand;

template <class Real = double>
struct uniform_real_distribution {
  Real low, high;
  explicit uniform_real_distribution(Real low = 0, Real high = 1) : low(low), high(high) {}
  Real operator()(minstd_rand& engine) const {
    return Real(engine.opbook_fraction()) * (high - low) + low;
  }
};

template <class Integer = int>
struct uniform_int_distribution {
  Integer low, high;
  explicit uniform_int_distribution(Integer low = 0,
                                    Integer high = (std::numeric_limits<Integer>::max)())
      : low(low), high(high) {}
  Integer operator()(minstd_rand& engine) const {
    return std::floor(engine.opbook_fraction() * (high + 1.0 - low) + low);
  }
};

template <class Real = double>
struct normal_distribution {
  Real mean, deviation;
  explicit normal_distribution(Real mean = 0, Real deviation = 1)
      : mean(mean), deviation(deviation) {}
  Real operator()(minstd_rand& engine) const {
    const double radius = std::sqrt(-2 * std::log(1 - engine.opbook_fraction()));
    return mean + deviation * radius * std::cos(2 * M_PI * engine.opbook_fraction());
  }
};

}  // namespace random
}  // namespace thrust
