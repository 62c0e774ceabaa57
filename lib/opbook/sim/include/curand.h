// cuRAND's functions for the host. Every kind of generator is one stream of XORWOW here, so the
// numbers have a GPU's distribution, and other values.
#pragma once
#define CURAND_H_

#include <opbook/sim/random.h>

enum curandStatus {
  CURAND_STATUS_SUCCESS = 0,
  CURAND_STATUS_VERSION_MISMATCH = 100,
  CURAND_STATUS_NOT_INITIALIZED,
  CURAND_STATUS_ALLOCATION_FAILED,
  CURAND_STATUS_TYPE_ERROR,
  CURAND_STATUS_OUT_OF_RANGE,
  CURAND_STATUS_LENGTH_NOT_MULTIPLE,
  CURAND_STATUS_DOUBLE_PRECISION_REQUIRED,
  CURAND_STATUS_LAUNCH_FAILURE = 201,
  CURAND_STATUS_PREEXISTING_FAILURE,
  CURAND_STATUS_INITIALIZATION_FAILED,
  CURAND_STATUS_ARCH_MISMATCH,
  CURAND_STATUS_INTERNAL_ERROR = 999,
};
enum curandRngType {
  CURAND_RNG_PSEUDO_DEFAULT = 100,
  CURAND_RNG_PSEUDO_XORWOW,
  CURAND_RNG_PSEUDO_MRG32K3A = 121,
  CURAND_RNG_PSEUDO_MTGP32 = 141,
  CURAND_RNG_PSEUDO_MT19937,
  CURAND_RNG_PSEUDO_PHILOX4_32_10 = 161,
};
enum curandOrdering {
  CURAND_ORDERING_PSEUDO_BEST = 100,
  CURAND_ORDERING_PSEUDO_DEFAULT,
  CURAND_ORDERING_PSEUDO_SEEDED,
  CURAND_ORDERING_PSEUDO_LEGACY,
};
using curandStatus_t = curandStatus;
using curandRngType_t = curandRngType;
using curandOrdering_t = curandOrdering;

struct curandGenerator_st {
  bool is_for_host;
  uint64_t seed = 0, offset = 0;
  cudaStream_t stream = nullptr;
  curandState state = {};

  curandStatus_t restart() { return curand_init(seed, 0, offset, &state), CURAND_STATUS_SUCCESS; }

  template <class Value, class Draw>
  curandStatus_t fill(const char* function, Value* to, size_t count, size_t multiple, Draw draw) {
    if (count % multiple) {
      opbook::sim::opbook_refuse(function,
                                 "it makes normal numbers in pairs, and the count is odd");
      return CURAND_STATUS_LENGTH_NOT_MULTIPLE;
    }
    Value* const numbers = is_for_host ? to : new Value[count];
    curandState own = state;
    for (size_t index = 0; index < count; ++index) numbers[index] = draw(&own);
    state = own;
    if (is_for_host) return CURAND_STATUS_SUCCESS;
    const cudaError_t error =
        cudaMemcpyAsync(to, numbers, count * sizeof *to, cudaMemcpyHostToDevice, stream);
    delete[] numbers;
    return error ? CURAND_STATUS_LAUNCH_FAILURE : CURAND_STATUS_SUCCESS;
  }
};
using curandGenerator_t = curandGenerator_st*;

namespace opbook::sim {

inline curandStatus_t operator,(Dropped, curandStatus_t result) {
  return opbook_discard_result(), result;
}

}  // namespace opbook::sim

inline curandStatus_t curandCreateGenerator(curandGenerator_t* generator, curandRngType_t) {
  return (*generator = new curandGenerator_st{false})->restart();
}
inline curandStatus_t curandCreateGeneratorHost(curandGenerator_t* generator, curandRngType_t) {
  return (*generator = new curandGenerator_st{true})->restart();
}
inline curandStatus_t curandDestroyGenerator(curandGenerator_t generator) {
  return delete generator, CURAND_STATUS_SUCCESS;
}
inline curandStatus_t curandSetPseudoRandomGeneratorSeed(curandGenerator_t generator,
                                                         uint64_t seed) {
  return generator->seed = seed, generator->restart();
}
inline curandStatus_t curandSetGeneratorOffset(curandGenerator_t generator, uint64_t offset) {
  return generator->offset = offset, generator->restart();
}
inline curandStatus_t curandSetGeneratorOrdering(curandGenerator_t generator, curandOrdering_t) {
  return generator->restart();
}
inline curandStatus_t curandSetStream(curandGenerator_t generator, cudaStream_t stream) {
  return generator->stream = stream, CURAND_STATUS_SUCCESS;
}

#define OPBOOK_GENERATE(name, Value, multiple, number, ...)                                      \
  inline curandStatus_t name(curandGenerator_t generator, Value* to, size_t count __VA_ARGS__) { \
    return generator->fill(__func__, to, count, multiple,                                        \
                           [=](curandState* state) { return number; });                          \
  }
#define OPBOOK_GENERATE_REALS(Suffix, suffix, Real)                                             \
  OPBOOK_GENERATE(curandGenerateUniform##Suffix, Real, 1, curand_uniform##suffix(state), )      \
  OPBOOK_GENERATE(curandGenerateNormal##Suffix, Real, 2,                                        \
                  mean + deviation * curand_normal##suffix(state), , Real mean, Real deviation) \
  OPBOOK_GENERATE(curandGenerateLogNormal##Suffix, Real, 2,                                     \
                  curand_log_normal##suffix(state, mean, deviation), , Real mean, Real deviation)
OPBOOK_GENERATE(curandGenerate, unsigned, 1, curand(state), )
OPBOOK_GENERATE_REALS(, , float)
OPBOOK_GENERATE_REALS(Double, _double, double)
