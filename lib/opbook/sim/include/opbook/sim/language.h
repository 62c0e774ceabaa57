// CUDA's keywords and built-in variables, and what translate.py turns its syntax into.
#pragma once

#include <type_traits>

#include "calls.h"

#define OPBOOK_SIMULATED 1
#define __CUDACC__ 1
#define __CUDA_ARCH__ 750

// These pass through the preprocessor as they are, for translate.py to find.
#define __global__ __global__
#define __device__ __device__
#define __host__ __host__
#define __shared__ __shared__
#define __constant__ __constant__

#define __forceinline__ inline
#define __grid_constant__
#define __align__(bytes) __attribute__((__aligned__(bytes)))

// The runtime changes it whenever another thread runs. Unoptimized code reads it afresh each time.
extern "C" __attribute__((visibility("default"))) const opbook::sim::Builtins opbook_builtins;

inline const uint3 &threadIdx = opbook_builtins.thread_index,
                   &blockIdx = opbook_builtins.block_index;
inline const dim3 &blockDim = opbook_builtins.block_size, &gridDim = opbook_builtins.grid_size;
constexpr int warpSize = opbook::sim::Gpu::kWarp;

namespace opbook::sim {

inline DynamicView dynamic_view = {"dynamic shared memory", 1};

template <class T>
constexpr Layout layout_of() {
  constexpr int rank = std::rank_v<T>;
  constexpr size_t element = sizeof(std::remove_all_extents_t<T>);
  if (rank > 4) return {element, 1, {sizeof(T) / element}};
  return {element,
          rank,
          {std::extent_v<T, 0>, std::extent_v<T, 1>, std::extent_v<T, 2>, std::extent_v<T, 3>}};
}

template <class T>
T& declare_shared(const char* name, void*& at) {
  static_assert(sizeof(T) <= Gpu::kDefaultSharedBytes,
                "static shared memory is limited to 48 KB, on every GPU");
  return *static_cast<T*>(
      opbook_declare(&at, name, Space::shared, sizeof(T), layout_of<T>(), nullptr));
}

template <class T>
bool name_dynamic(const char* name) {
  return dynamic_view = {name, sizeof(std::remove_all_extents_t<T>)}, true;
}

template <Space space, class T>
T& declare_variable(const char* name, void*& at, T& initial) {
  static_assert(space != Space::constant || sizeof(T) <= Gpu::kMostConstantBytes,
                "constant memory is limited to 64 KB, on every GPU");
  return *static_cast<T*>(opbook_declare(&at, name, space, sizeof(T), layout_of<T>(), &initial));
}

template <class T>
void check_argument(const T& argument, int number) {
  if constexpr (std::is_convertible_v<T, const volatile void*> && std::is_pointer_v<T>) {
    opbook_check_argument(argument, number);
  }
}

// The arguments are evaluated once, on the host, and each thread gets copies.
template <class Kernel, class... Arguments>
void launch(Kernel kernel, Config config, Arguments... arguments) {
  static_assert((0 + ... + sizeof(Arguments)) <= Gpu::kMostParameterBytes,
                "a kernel's arguments are limited to 32,764 bytes");
  [[maybe_unused]] int number = 0;
  (check_argument(arguments, ++number), ...);
  const auto call = [=] { kernel(arguments...); };
  const auto thread = [](const void* erased) { (*static_cast<decltype(call)*>(erased))(); };
  opbook_launch(config, thread, &call, sizeof call, &dynamic_view);
}

template <class T, class... Choices>
concept OneOf = (std::is_same_v<T, Choices> || ...);

}  // namespace opbook::sim
