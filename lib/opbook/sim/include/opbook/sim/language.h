// CUDA's keywords and built-in variables, and what the translator turns its syntax into.
#pragma once

#include <type_traits>
#include <utility>

#include "calls.h"

// These pass through the preprocessor as they are, for the translator to find.
#define __global__ __global__ __OPBOOK_OUT_OF_LINE
#define __device__ __device__
#define __host__ __host__
#define __shared__ __shared__
#define __constant__ __constant__
#define __managed__ __managed__

// A kernel is told apart by its address, so an optimizer must neither inline nor copy it. This
// expands in the user's code, where only reserved names are safe from their macros.
#ifdef __clang__
#define __OPBOOK_OUT_OF_LINE __attribute__((__noinline__))
#else
#define __OPBOOK_OUT_OF_LINE __attribute__((__noipa__))
#endif

// For a function that older GPUs lack. nvcc_rules.py refuses code that uses it on one of those.
#define OPBOOK_NEEDS(capability, name) __asm__ volatile(".set opbook_needs_" #name ", " #capability)

// The engine changes them when another thread runs, so to one thread they are constants.
extern "C" {
#define OPBOOK_BUILTIN __attribute__((visibility("default"), tls_model("initial-exec")))
OPBOOK_BUILTIN extern const __thread uint3 threadIdx, blockIdx;
OPBOOK_BUILTIN extern const __thread dim3 blockDim, gridDim;
}
// As under nvcc it is no constant expression, and so cannot be an array's size.
__attribute__((unused)) static int warpSize = opbook::sim::kWarp;

namespace opbook::sim {

// Variables

inline DynamicView dynamic_view = {"dynamic shared memory", 1};

template <class T>
constexpr char kNumbers = std::is_floating_point_v<T> ? 'f'
                          : !std::is_integral_v<T>    ? 0
                          : std::is_signed_v<T>       ? 'i'
                                                      : 'u';

template <class T>
constexpr Layout layout_of() {
  constexpr char numbers = kNumbers<std::remove_cv_t<std::remove_all_extents_t<T>>>;
  constexpr int rank = std::rank_v<T>;
  constexpr size_t element = sizeof(std::remove_all_extents_t<T>);
  if (rank > 4) return {element, 1, {sizeof(T) / element}, numbers};
  return {element,
          rank,
          {std::extent_v<T, 0>, std::extent_v<T, 1>, std::extent_v<T, 2>, std::extent_v<T, 3>},
          numbers};
}

template <class T>
T& declare_shared(const char* name, void*& at) {
  static_assert(sizeof(T) <= kDefaultSharedBytes,
                "static shared memory is limited to 48 KB, on every GPU");
  return *static_cast<T*>(
      opbook_declare(&at, name, Space::shared, Home::device, sizeof(T), layout_of<T>(), nullptr));
}

template <class T>
bool name_dynamic(const char* name) {
  using Element = std::remove_cv_t<std::remove_all_extents_t<T>>;
  return dynamic_view = {name, sizeof(Element), kNumbers<Element>}, true;
}

template <Space space, Home home, class T>
T& declare_variable(const char* name, void*& at, T& initial) {
  static_assert(space != Space::constant || sizeof(T) <= kMaxConstantBytes,
                "constant memory is limited to 64 KB, on every GPU");
  return *static_cast<T*>(opbook_declare(&at, name, space, home, sizeof(T), layout_of<T>(),
                                         (const void*)__builtin_addressof(initial)));
}

// Launches

constexpr long launch_bound(long max_threads = kMaxThreads, long = 0, long = 0) {
  return max_threads;
}

// Such as torch's packed accessors.
template <class T, class = void>
constexpr bool kIsStridedView = false;
template <class T>
constexpr bool kIsStridedView<T, decltype(void(std::declval<const T&>().stride(0)),
                                          void(static_cast<const volatile void*>(
                                              std::declval<const T&>().data())))> = true;

template <class T>
const volatile void* pointer_in(const T& argument) {
  if constexpr (std::is_pointer_v<std::decay_t<T>> &&
                std::is_convertible_v<const T&, const volatile void*>) {
    return argument;
  } else if constexpr (kIsStridedView<T>) {
    return argument.data();
  } else {
    return nullptr;
  }
}

// A plain value is copied, which takes it out of any memory that the kernel may change. An object
// that owns something stays where it is, and is asked to convert itself.
template <class T, class Plain = std::decay_t<T>>
using Passed = std::conditional_t<std::is_trivially_copyable_v<Plain>, Plain, T&>;

template <class Kernel, class... Arguments, size_t... index>
__attribute__((noinline)) void launch_passed(const Kernel& kernel, const Config& config,
                                             std::index_sequence<index...>,
                                             Arguments... arguments) {
  static_assert((0 + ... + sizeof(Arguments)) <= kMaxParameterBytes,
                "a kernel's arguments are limited to 32,764 bytes");
  const Argument passed[] = {
      {(const void*)__builtin_addressof(arguments), sizeof arguments, pointer_in(arguments)}...,
      {&kernel, std::is_empty_v<Kernel> ? 0 : sizeof kernel, nullptr}};
  const auto body = [](const Argument* all) {
    (*static_cast<const Kernel*>(all[sizeof...(index)].address))(
        *(std::remove_reference_t<Arguments>*)all[index].address...);
  };
  opbook_launch(config, body, passed, sizeof...(Arguments));
}

// The arguments are evaluated once, on the host, and each thread gets copies.
template <class Kernel, class... Arguments>
void launch(const Kernel& kernel, const Config& config, Arguments&&... arguments) {
  launch_passed<Kernel, Passed<Arguments>...>(
      kernel, config, std::index_sequence_for<Arguments...>{}, arguments...);
}

// For cudaLaunchKernel, which has only addresses. A kernel's call of this is removed from the
// assembly, and entered in the table of kernels.
template <class Signature>
struct Unpacker;
template <class... Parameters>
struct Unpacker<void(Parameters...)> {
  template <size_t... index>
  static void spread(void* kernel, const Argument* all, std::index_sequence<index...>) {
    reinterpret_cast<void (*)(Parameters...)>(kernel)(
        *(std::remove_reference_t<Parameters>*)all[index].address...);
  }
  // Without a kernel, it only returns the parameters' sizes, with a 0 behind them.
  __OPBOOK_OUT_OF_LINE static const size_t* opbook_unpack(void* kernel, const Argument* all) {
    static constexpr size_t sizes[] = {sizeof(Parameters)..., 0};
    if (kernel) spread(kernel, all, std::index_sequence_for<Parameters...>{});
    return sizes;
  }
};

// `a << n` becomes `a << Clamp() << n`. A GPU shifts every bit out where a CPU takes n modulo 32.

#define OPBOOK_INLINED __attribute__((always_inline)) constexpr

struct Clamp {};

template <class T>
struct Clamped {
  using Bits = std::make_unsigned_t<T>;
  T value;

  template <class Count>
  OPBOOK_INLINED T operator<<(Count count) const {
    return (Bits(value) << (count & (8 * sizeof(T) - 1))) & -Bits(unsigned(count) < 8 * sizeof(T));
  }
  template <class Count>
  OPBOOK_INLINED T operator>>(Count count) const {
    const bool fits = unsigned(count) < 8 * sizeof(T);
    return value >> ((count | -int(!fits)) & (8 * sizeof(T) - 1)) >> int(!fits);
  }
};

template <class T, class Plain = std::decay_t<T>>
constexpr bool kShifts = sizeof(Plain) <= 8 && std::is_convertible_v<Plain, int> &&
                         (std::is_integral_v<Plain> || std::is_enum_v<Plain>);

#define OPBOOK_CLAMP(shift)                                  \
  template <class T, std::enable_if_t<kShifts<T>, int> = 0>  \
  OPBOOK_INLINED auto operator shift(T value, Clamp) {       \
    return Clamped<decltype(+value)>{+value};                \
  }                                                          \
  template <class T, std::enable_if_t<!kShifts<T>, int> = 0> \
  OPBOOK_INLINED T&& operator shift(T&& value, Clamp) {      \
    return static_cast<T&&>(value);                          \
  }
OPBOOK_CLAMP(<<)
OPBOOK_CLAMP(>>)

// Which half of a `__host__ __device__` function runs, if `__CUDA_ARCH__` gives it two.
extern "C" __attribute__((visibility("default"))) bool opbook_is_on_device();

template <class T, class... Choices>
constexpr bool kIsOneOf = (std::is_same_v<T, Choices> || ...);

}  // namespace opbook::sim
