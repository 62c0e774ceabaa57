// For programs with one mistake in each case, written BUG(as planted, as mended). An argument picks
// a planted one, and with none all the twins run. The finding must be on the line marked `here`.
#pragma once

#include <cstdio>
#include <map>
#include <string>

static bool is_mended;
static std::map<std::string, void (*)()> cases;

#define BUG(planted, mended) \
  do {                       \
    if (is_mended) {         \
      mended;                \
    } else {                 \
      planted;               \
    }                        \
  } while (false)
#define EITHER(planted, mended) (is_mended ? (mended) : (planted))
#define CASE(name)                             \
  static void name();                          \
  static auto name##_at = cases[#name] = name; \
  static void name()

constexpr int kCount = 64, kBytes = kCount * sizeof(float);

// Frees itself, so that a twin has no leak either.
template <class T = float>
struct Owned {
  T* data;
  ~Owned() { cudaFree(data); }
  operator T*() const { return data; }
};

static Owned<> zeros() {
  float* data;
  cudaMalloc(&data, kBytes), cudaMemset(data, 0, kBytes), cudaDeviceSynchronize();
  return {data};
}

static cudaStream_t new_stream(unsigned flags = cudaStreamDefault) {
  cudaStream_t stream;
  return cudaStreamCreateWithFlags(&stream, flags), stream;
}

static void run_cases(int count, char** arguments) {
  is_mended = count == 1;
  for (const auto& [name, run] : cases) {
    if (is_mended || name == arguments[1]) run();
  }
  cudaDeviceSynchronize();
}
