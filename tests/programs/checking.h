// For the programs that check themselves. A kernel's check names its line in the same way.
#pragma once

#include <cstdio>
#include <cstdlib>

#define EXPECT(condition) \
  if (!(condition)) printf("line %d: not so: %s\n", __LINE__, #condition), exit(3)
#define OK(call) EXPECT((call) == cudaSuccess)
#define FAILS(call, error) EXPECT((call) == (error) && cudaGetLastError() == (error))
#define IN_KERNEL(...) \
  if (!(__VA_ARGS__)) printf("line %d, thread %d: not so: %s\n", __LINE__, threadIdx.x, #__VA_ARGS__)

// Managed memory that frees itself. `make` gives each element from its index.
template <class T>
struct Managed {
  T* data;

  template <class Make>
  Managed(int count, Make make) {
    OK(cudaMallocManaged(&data, count * sizeof(T)));
    for (int index = 0; index < count; ++index) data[index] = T(make(index));
  }
  explicit Managed(int count) : Managed(count, [](int) { return 0; }) {}
  Managed(const Managed&) = delete;
  ~Managed() { cudaFree(data); }

  T& operator[](int index) const {
    OK(cudaDeviceSynchronize());
    return data[index];
  }
};
