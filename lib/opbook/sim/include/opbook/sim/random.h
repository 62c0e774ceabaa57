// Two generators, from Marsaglia's "Xorshift RNGs" and Salmon and others' "Parallel random numbers:
// as easy as 1, 2, 3", and cuRAND's distributions on them.
#pragma once

#include <cuda_runtime.h>
#include <math.h>

#include "libraries.h"

namespace opbook::sim {

// Box and Muller's method gives two at a time, and one is kept for the next call.
struct SpareNormals {
  int has_float, has_double;
  float spare_float;
  double spare_double;
};

}  // namespace opbook::sim

struct curandStateXORWOW {
  unsigned d, v[5];
  opbook::sim::SpareNormals normals;
};
struct curandStatePhilox4_32_10 {
  unsigned counter[4], output[4], key[2], used;
  opbook::sim::SpareNormals normals;
};
using curandStateXORWOW_t = curandStateXORWOW;
using curandState = curandStateXORWOW;
using curandState_t = curandStateXORWOW;
using curandStatePhilox4_32_10_t = curandStatePhilox4_32_10;

namespace opbook::sim {

inline void skip(curandState* state, uint64_t numbers, uint64_t stretches) {
  unsigned words[5];  // the engine's accesses are not checked
  for (int word = 0; word < 5; ++word) words[word] = state->v[word];
  opbook_skip_xorwow(words, numbers, stretches);
  for (int word = 0; word < 5; ++word) state->v[word] = words[word];
  state->d += 362437 * unsigned(numbers);
}

inline void skip(curandStatePhilox4_32_10* state, uint64_t numbers, uint64_t stretches) {
  unsigned __int128 counter = 0;
  for (int word = 4; word--;) counter = counter << 32 | state->counter[word];
  const unsigned used = state->used + numbers % 4;
  counter += (static_cast<unsigned __int128>(stretches) << 64) + numbers / 4 + used / 4;
  unsigned x[4], key[] = {state->key[0], state->key[1]};
  for (int word = 0; word < 4; ++word) state->counter[word] = x[word] = counter >> 32 * word;
  for (int round = 0; round < 10; ++round, key[0] += 0x9e3779b9, key[1] += 0xbb67ae85) {
    const uint64_t low = uint64_t{0xd2511f53} * x[0], high = uint64_t{0xcd9e8d57} * x[2];
    x[0] = high >> 32 ^ x[1] ^ key[0], x[1] = high;
    x[2] = low >> 32 ^ x[3] ^ key[1], x[3] = low;
  }
  for (int word = 0; word < 4; ++word) state->output[word] = x[word];
  state->used = used % 4;
}

}  // namespace opbook::sim

inline void curand_init(uint64_t seed, uint64_t sequence, uint64_t offset, curandState* state) {
  const unsigned low = 1099087573 * (unsigned(seed) ^ 0xaad26b49);
  const unsigned high = 2591861531u * (unsigned(seed >> 32) ^ 0xf7dcefdd);
  *state = {6615241 + high + low,
            {123456789 + low, 362436069 ^ low, 521288629 + high, 88675123 ^ high, 5783321 + low}};
  opbook::sim::skip(state, offset, sequence);
}

inline void curand_init(uint64_t seed, uint64_t sequence, uint64_t offset,
                        curandStatePhilox4_32_10* state) {
  *state = {{}, {}, {unsigned(seed), unsigned(seed >> 32)}};
  opbook::sim::skip(state, offset, sequence);
}

inline unsigned curand(curandState* state) {
  unsigned* const v = state->v;
  const unsigned mixed = v[0] ^ v[0] >> 2, last = v[4];
  for (int word = 0; word < 4; ++word) v[word] = v[word + 1];
  v[4] = last ^ last << 4 ^ mixed ^ mixed << 1;
  return v[4] + (state->d += 362437);
}

inline unsigned curand(curandStatePhilox4_32_10* state) {
  const unsigned number = state->output[state->used];
  if (++state->used == 4) opbook::sim::skip(state, 0, 0);
  return number;
}

template <class State>
void skipahead(uint64_t numbers, State* state) {
  opbook::sim::skip(state, numbers, 0);
}
template <class State>
void skipahead_sequence(uint64_t stretches, State* state) {
  opbook::sim::skip(state, 0, stretches);
}

// 1 can come, and 0 cannot.
template <class State>
float curand_uniform(State* state) {
  return curand(state) * 0x1p-32f + 0x1p-33f;
}

namespace opbook::sim {

template <class State>
double uniform_of_two(State* state) {
  const uint64_t low = curand(state), high = curand(state);
  return (low ^ high << 21) * 0x1p-53 + 0x1p-54;
}

}  // namespace opbook::sim

inline double curand_uniform_double(curandState* state) {
  return opbook::sim::uniform_of_two(state);
}
inline double curand_uniform_double(curandStatePhilox4_32_10* state) {
  return (curand(state) + 1.0) * 0x1p-32;
}

template <class State>
float2 curand_normal2(State* state) {
  const float radius = sqrtf(-2 * logf(curand_uniform(state)));
  const float angle = float(2 * M_PI) * curand_uniform(state);
  return {radius * sinf(angle), radius * cosf(angle)};
}
template <class State>
double2 curand_normal2_double(State* state) {
  const double radius = sqrt(-2 * log(opbook::sim::uniform_of_two(state)));
  const double angle = 2 * M_PI * opbook::sim::uniform_of_two(state);
  return {radius * sin(angle), radius * cos(angle)};
}

#define OPBOOK_NORMALS(Real, suffix)                                        \
  template <class State>                                                    \
  Real curand_normal##suffix(State* state) {                                \
    opbook::sim::SpareNormals& kept = state->normals;                       \
    if (!(kept.has_##Real = !kept.has_##Real)) return kept.spare_##Real;    \
    const auto pair = curand_normal2##suffix(state);                        \
    return kept.spare_##Real = pair.y, pair.x;                              \
  }                                                                         \
  template <class State>                                                    \
  Real curand_log_normal##suffix(State* state, Real mean, Real deviation) { \
    return exp(mean + deviation * curand_normal##suffix(state));            \
  }
OPBOOK_NORMALS(float, )
OPBOOK_NORMALS(double, _double)

inline uint4 curand4(curandStatePhilox4_32_10* state) {
  return {curand(state), curand(state), curand(state), curand(state)};
}
inline float4 curand_uniform4(curandStatePhilox4_32_10* state) {
  return {curand_uniform(state), curand_uniform(state), curand_uniform(state),
          curand_uniform(state)};
}
inline float4 curand_normal4(curandStatePhilox4_32_10* state) {
  const float2 first = curand_normal2(state), second = curand_normal2(state);
  return {first.x, first.y, second.x, second.y};
}
