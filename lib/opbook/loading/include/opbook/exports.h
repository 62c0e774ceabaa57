// Appended to a cell's source, or an operator's. For each function it exports two C functions: one
// describes the types, and one makes the call and keeps a C++ exception from reaching Python.
#pragma once
#pragma GCC system_header  // so that no fault is given a line in here

#include <cstdint>
#include <cstdio>
#include <exception>
#include <type_traits>
#include <utility>

namespace opbook {  // what the operators' functions take besides numbers and pointers
template <class T>
struct View;
struct Half;
struct BFloat16;
struct NoStream;
}  // namespace opbook

namespace opbook::exports {

// One letter for a kind of value. With a size in bytes it names a type: "f4" is float.
template <class T>
constexpr char kind() {
  if (std::is_void_v<T>) return 'v';
  if (std::is_same_v<T, bool>) return 'b';
  if (std::is_same_v<T, float> || std::is_same_v<T, double>) return 'f';
  if (std::is_integral_v<T>) return std::is_signed_v<T> ? 'i' : 'u';
  if (std::is_same_v<T, Half>) return 'h';
  if (std::is_same_v<T, BFloat16>) return 'g';
  if (std::is_same_v<T, NoStream>) return 's';
#ifdef __CUDACC__
  if (std::is_same_v<T, std::remove_pointer_t<cudaStream_t>>) return 's';
#endif
#ifdef __CUDA_FP16_H__
  if (std::is_same_v<T, __half>) return 'h';
#endif
#ifdef __CUDA_BF16_H__
  if (std::is_same_v<T, __nv_bfloat16>) return 'g';
#endif
  return '?';
}

// A pointer to float4 takes a tensor of floats.
template <class T>
struct Element {
  using Type = T;
};

#define OPBOOK_ELEMENT(Vector)        \
  template <>                         \
  struct Element<Vector> {            \
    using Type = decltype(Vector::x); \
  };
#define OPBOOK_ELEMENTS(name) \
  OPBOOK_ELEMENT(name##2) OPBOOK_ELEMENT(name##3) OPBOOK_ELEMENT(name##4)

#ifdef __CUDACC__
OPBOOK_ELEMENTS(float)
OPBOOK_ELEMENTS(int)
OPBOOK_ELEMENTS(uint)
OPBOOK_ELEMENTS(short)
OPBOOK_ELEMENTS(char)
OPBOOK_ELEMENTS(uchar)
OPBOOK_ELEMENT(double2)
OPBOOK_ELEMENT(long2)
OPBOOK_ELEMENT(longlong2)
#endif
#ifdef __CUDA_FP16_H__
OPBOOK_ELEMENT(__half2)
#endif
#ifdef __CUDA_BF16_H__
OPBOOK_ELEMENT(__nv_bfloat162)
#endif

// A struct of nothing but `int64_t` may say so, with `static constexpr int kOpbookIntegers`.
template <class T>
constexpr bool is_integers = requires { T::kOpbookIntegers; };

template <class T>
struct Viewed {
  using Pointer = void;
};
template <class T>
struct Viewed<View<T>> {
  using Pointer = T*;
};
template <class T>
constexpr bool is_view = !std::is_void_v<typename Viewed<T>::Pointer>;

// Writes three characters: passing, kind and size. Passing is by 'v'alue, 'r'ead pointer, 'w'rite
// pointer or 's'trided view. For a struct of integers it is 'n', and the size is their number.
template <class T>
  requires is_integers<T>
char* describe_type(char* text) {
  static_assert(sizeof(T) == T::kOpbookIntegers * sizeof(int64_t) && T::kOpbookIntegers < 10);
  text[0] = 'n', text[1] = 'i', text[2] = '0' + T::kOpbookIntegers;
  return text + 3;
}

template <class T>
char* describe_type(char* text) {
  if constexpr (is_view<T>) {
    describe_type<typename Viewed<T>::Pointer>(text);
    text[0] = 's';
    return text + 3;
  }
  using Target = std::remove_pointer_t<T>;
  using Bare = std::remove_cv_t<Target>;
  using Value = std::conditional_t<std::is_pointer_v<T>, typename Element<Bare>::Type, Bare>;
  constexpr char letter = kind<Value>();
  *text++ = !std::is_pointer_v<T> ? 'v' : std::is_const_v<Target> ? 'r' : 'w';
  *text++ = letter;
  *text = '0';
  if constexpr (letter != 'v' && letter != 's' && letter != '?') {
    *text += sizeof(Value) <= 8 ? sizeof(Value) : 0;
  }
  return text + 1;
}

template <class T>
constexpr bool is_passable =
    kind<std::remove_cv_t<T>>() != '?' || std::is_pointer_v<T> || is_view<T> || is_integers<T>;

// Python packs the arguments one after another, each in whole words of 64 bits.
template <class... Parameters>
struct Arguments {
  const void* at[sizeof...(Parameters) + 1];

  explicit Arguments(const uint64_t* words) {
    const std::size_t sizes[] = {sizeof(Parameters)..., 0};
    const void** next = at;
    for (std::size_t size : sizes) *next++ = words, words += (size + 7) / 8;
  }
};

template <class Result, class... Parameters>
const char* describe(Result (*)(Parameters...)) {
  static char text[3 * (1 + sizeof...(Parameters)) + 1];
  [[maybe_unused]] char* end = describe_type<Result>(text);
  ((end = describe_type<Parameters>(end)), ...);
  return text;
}

// A launch's error stays until someone asks for it, so that one is never lost.
inline const char* unchecked_error() {
#ifdef __CUDACC__
  if (const cudaError_t error = cudaGetLastError()) return cudaGetErrorString(error);
#endif
  return nullptr;
}

// `words` has room for the result, and then the arguments. Returns an exception's text, or null.
template <class Result, class... Parameters>
const char* call(Result (*function)(Parameters...), uint64_t* words) {
  static thread_local char message[1024];
  const char* failure = nullptr;
  if constexpr (is_passable<Result> && (is_passable<Parameters> && ...)) {
    [[maybe_unused]] const Arguments<Parameters...> arguments(words + 1);
    auto invoke = [&]<std::size_t... index>(std::index_sequence<index...>) {
      return function(*static_cast<const Parameters*>(arguments.at[index])...);
    };
    try {
      if constexpr (std::is_void_v<Result>) {
        invoke(std::index_sequence_for<Parameters...>{});
      } else {
        *reinterpret_cast<std::remove_cv_t<Result>*>(words) =
            invoke(std::index_sequence_for<Parameters...>{});
      }
    } catch (const std::exception& error) {
      __builtin_strncpy(message, error.what(), sizeof message - 1);
      failure = message;
    } catch (const char* text) {
      __builtin_strncpy(message, text, sizeof message - 1);
      failure = message;
    } catch (...) {
      failure = "a C++ exception that is not a std::exception";
    }
    std::fflush(stdout);  // so that printf appears under the cell that made the call
  }
  const char* error = unchecked_error();
  return failure ? failure : error;
}

#ifdef __CUDACC__
template <class... Parameters, std::size_t... index>
void launch_with(void (*kernel)(Parameters...), const uint64_t* shape,
                 std::index_sequence<index...>) {
  [[maybe_unused]] const Arguments<Parameters...> arguments(shape + 8);
  const dim3 grid(shape[0], shape[1], shape[2]), block(shape[3], shape[4], shape[5]);
  const auto stream = reinterpret_cast<cudaStream_t>(shape[7]);
#ifdef OPBOOK_SIMULATED
  sim::launch(kernel, sim::Config(grid, block, shape[6], stream),
              *static_cast<const Parameters*>(arguments.at[index])...);
#else
  kernel<<<grid, block, shape[6], stream>>>(
      *static_cast<const Parameters*>(arguments.at[index])...);
#endif
}

// `words` has the grid, block, shared bytes and stream, and then the arguments.
template <class... Parameters>
const char* launch(void (*kernel)(Parameters...), uint64_t* words) {
  if constexpr ((is_passable<Parameters> && ...)) {
    launch_with(kernel, words, std::index_sequence_for<Parameters...>{});
  }
  return unchecked_error();
}
#endif

// Anything else, such as a function with `...`, is described as a type that Python refuses.
inline const char* describe(...) { return "v?0"; }
inline const char* call(...) { return nullptr; }

}  // namespace opbook::exports

#define OPBOOK_EXPORT(name, how, function)                                                 \
  extern "C" __attribute__((visibility("default"))) const char* opbook_describe_##name() { \
    return opbook::exports::describe(&::function);                                         \
  }                                                                                        \
  extern "C" __attribute__((visibility("default"))) const char* opbook_call_##name(        \
      uint64_t* words) {                                                                   \
    return opbook::exports::how(&::function, words);                                       \
  }
