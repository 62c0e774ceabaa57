// Appended to a `load_cpp` source. For each function it exports two C functions: one describes the
// types, and one makes the call and keeps a C++ exception from reaching Python, which would abort.
#pragma once

#include <cstdio>
#include <exception>
#include <type_traits>
#include <utility>

namespace opbook::exports {

// One letter for a kind of value. With a size in bytes it names a type: "f4" is float.
template <class T>
constexpr char kind() {
  if (std::is_void_v<T>) return 'v';
  if (std::is_same_v<T, bool>) return 'b';
  if (std::is_same_v<T, float> || std::is_same_v<T, double>) return 'f';
  if (std::is_integral_v<T>) return std::is_signed_v<T> ? 'i' : 'u';
  return '?';
}

// Writes three characters: passing ('v'alue, 'r'ead pointer or 'w'rite pointer), kind and size.
template <class T>
char* describe_type(char* text) {
  using Target = std::remove_pointer_t<T>;
  using Value = std::remove_cv_t<Target>;
  *text++ = !std::is_pointer_v<T> ? 'v' : std::is_const_v<Target> ? 'r' : 'w';
  *text++ = kind<Value>();
  *text = '0';
  if constexpr (std::is_arithmetic_v<Value>) *text = sizeof(Value) <= 8 ? '0' + sizeof(Value) : '0';
  return text + 1;
}

template <class T>
constexpr bool is_passable = std::is_arithmetic_v<T> || std::is_pointer_v<T> || std::is_void_v<T>;

template <class Result, class... Parameters>
const char* describe(Result (*)(Parameters...)) {
  static char text[3 * (1 + sizeof...(Parameters)) + 1];
  [[maybe_unused]] char* end = describe_type<Result>(text);
  ((end = describe_type<Parameters>(end)), ...);
  return text;
}

// `slots` points at the result and then at each argument. Returns an exception's text, or null.
template <class Result, class... Parameters>
const char* call(Result (*function)(Parameters...), void** slots) {
  static thread_local char message[1024];
  const char* failure = nullptr;
  if constexpr (is_passable<Result> && (is_passable<Parameters> && ...)) {
    auto invoke = [&]<std::size_t... index>(std::index_sequence<index...>) {
      return function(*static_cast<Parameters*>(slots[index + 1])...);
    };
    try {
      if constexpr (std::is_void_v<Result>) {
        invoke(std::index_sequence_for<Parameters...>{});
      } else {
        *static_cast<std::remove_cv_t<Result>*>(slots[0]) =
            invoke(std::index_sequence_for<Parameters...>{});
      }
    } catch (const std::exception& error) {
      std::snprintf(message, sizeof message, "%s", error.what());
      failure = message;
    } catch (const char* text) {
      std::snprintf(message, sizeof message, "%s", text);
      failure = message;
    } catch (...) {
      failure = "a C++ exception that is not a std::exception";
    }
    std::fflush(stdout);  // so that printf appears under the cell that made the call
  }
  return failure;
}

// Anything else, such as a function with `...`, is described as a type that Python refuses.
inline const char* describe(...) { return "v?0"; }
inline const char* call(...) { return nullptr; }

}  // namespace opbook::exports

#define OPBOOK_EXPORT(name)                                                                        \
  extern "C" __attribute__((visibility("default"))) const char* opbook_describe_##name() {         \
    return opbook::exports::describe(&::name);                                                     \
  }                                                                                                \
  extern "C" __attribute__((visibility("default"))) const char* opbook_call_##name(void** slots) { \
    return opbook::exports::call(&::name, slots);                                                  \
  }
