// For CUDA kernels: reading and writing any dtype, and checking calls to the runtime.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <type_traits>

#include "tensor.h"

namespace opbook {

constexpr int kWarp = 32;
constexpr unsigned kWholeWarp = 0xffffffff;

inline void check(cudaError_t status) {
  if (status != cudaSuccess) throw Failure(cudaGetErrorString(status));
}

inline int device_attribute(cudaDeviceAttr attribute) {
  int device, value;
  check(cudaGetDevice(&device));
  check(cudaDeviceGetAttribute(&value, attribute, device));
  return value;
}

// A format says how a dtype is stored (`Bits`), and converts it to and from numbers to compute on.
// Loading and decoding are separate steps: a load costs no waiting until its value is first used.
struct Float32Format {
  using Bits = uint32_t;
  static __device__ float decode(Bits bits) { return __uint_as_float(bits); }
  static __device__ Bits encode(float value) { return __float_as_uint(value); }
};

struct Float64Format {
  using Bits = uint64_t;
  static __device__ double decode(Bits bits) { return __longlong_as_double(bits); }
  static __device__ Bits encode(double value) { return __double_as_longlong(value); }
};

struct Float16Format {
  using Bits = uint16_t;
  static __device__ float decode(Bits bits) { return __half2float(__ushort_as_half(bits)); }
  static __device__ Bits encode(float value) { return __half_as_ushort(__float2half(value)); }
};

struct BFloat16Format {
  using Bits = uint16_t;
  static __device__ float decode(Bits bits) { return __bfloat162float(__ushort_as_bfloat16(bits)); }
  static __device__ Bits encode(float value) {
    return __bfloat16_as_ushort(__float2bfloat16(value));
  }
};

struct ByteFormat {
  using Bits = uint8_t;
  static __device__ float decode(Bits bits) { return bits; }
  static __device__ Bits encode(float value) { return static_cast<int>(value); }
};

// Room for the bits of any dtype that a kernel computing in Real can meet.
template <class Real>
using AnyBits = std::conditional_t<sizeof(Real) == 8, uint64_t, uint32_t>;

// Every thread takes the same branch, so one kernel serves all dtypes at little cost.
template <class Real, class Body>
__device__ __forceinline__ void with_format(Dtype dtype, const Body& body) {
  if (dtype == Dtype::float32) {
    body(Float32Format{});
  } else if (dtype == Dtype::uint8) {
    body(ByteFormat{});
  } else if (dtype == Dtype::bfloat16) {
    body(BFloat16Format{});
  } else if (dtype == Dtype::float16) {
    body(Float16Format{});
  } else if constexpr (sizeof(Real) == 8) {
    body(Float64Format{});
  }
}

}  // namespace opbook
