// The math API, for test_math.py. Each thread takes one row of the inputs and fills one of `out`.
#include <cuComplex.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <math_constants.h>
#include <stdint.h>

#define ROW (blockIdx.x * blockDim.x + threadIdx.x)
#define MODES(name, ...) \
  name##_rn(__VA_ARGS__), name##_rz(__VA_ARGS__), name##_ru(__VA_ARGS__), name##_rd(__VA_ARGS__)

template <class T, class... Values>
__device__ void put(T* out, Values... values) {
  out += ROW * sizeof...(values);
  ((*out++ = T(values)), ...);
}

__global__ void rounded_floats(const float3* in, float* out) {
  const float a = in[ROW].x, b = in[ROW].y, c = in[ROW].z;
  put(out, MODES(__fadd, a, b), MODES(__fsub, a, b), MODES(__fmul, a, b), MODES(__fdiv, a, b),
      MODES(__frcp, b), MODES(__fmaf, a, b, c), MODES(__fsqrt, fabsf(a)));
}

__global__ void rounded_doubles(const double* in, double* out) {
  const double a = in[3 * ROW], b = in[3 * ROW + 1], c = in[3 * ROW + 2];
  put(out, MODES(__dadd, a, b), MODES(__dsub, a, b), MODES(__dmul, a, b), MODES(__ddiv, a, b),
      MODES(__drcp, b), MODES(__fma, a, b, c), MODES(__dsqrt, fabs(a)));
}

__global__ void to_integers(const double* in, int64_t* out) {
  const double d = in[ROW];
  const float f = d;
  const half h = f;
  const nv_bfloat16 b = f;
  put(out, MODES(__double2int, d), MODES(__double2uint, d), MODES(__double2ll, d),
      MODES(__double2ull, d), MODES(__float2int, f), MODES(__float2uint, f), MODES(__float2ll, f),
      MODES(__float2ull, f), MODES(__half2int, h), MODES(__half2uint, h), MODES(__half2ll, h),
      MODES(__half2ull, h), MODES(__bfloat162int, b), MODES(__bfloat162uint, b),
      MODES(__bfloat162ll, b), MODES(__bfloat162ull, b));
}

__global__ void from_integers(const int64_t* in, double* out) {
  const long long n = in[ROW];
  put(out, MODES(__int2float, n), MODES(__uint2float, n), MODES(__ll2float, n),
      MODES(__ull2float, n), MODES(__ll2double, n), MODES(__ull2double, n), MODES(__short2half, n),
      MODES(__int2half, n), MODES(__ll2bfloat16, n), MODES(__ull2bfloat16, n));
}

__global__ void narrowed(const double* in, double* out) {
  const double d = in[ROW];
  put(out, MODES(__double2float, d), MODES(__float2half, d), MODES(__float2bfloat16, d));
}

__global__ void integers(const uint3* in, int64_t* out) {
  const unsigned a = in[ROW].x, b = in[ROW].y, c = in[ROW].z;
  const int i = a, j = b, k = c;
  const unsigned long long ab = uint64_t{a} << 32 | b, bc = uint64_t{b} << 32 | c;
  put(out, __mul24(i, j), __umul24(a, b), __mulhi(i, j), __umulhi(a, b), __mul64hi(ab, bc),
      __umul64hi(ab, bc), __sad(i, j, c), __usad(a, b, c), __hadd(i, j), __rhadd(i, j),
      __uhadd(a, b), __urhadd(a, b), __brevll(ab), __byte_perm(a, b, c), __funnelshift_l(b, a, c),
      __funnelshift_r(b, a, c), __funnelshift_lc(b, a, c), __funnelshift_rc(b, a, c),
      __dp4a(i, j, k), __dp4a(a, b, c), __dp2a_lo(i, j, k), __dp2a_hi(a, b, c), __fns(a, c % 32, 2),
      __fns(a, c % 32, -1));
}

#define BOTH_SIGNS(name, n) name##s##n(a, b), name##u##n(a, b)
#define SIMD(n)                                                                              \
  __vadd##n(a, b), __vsub##n(a, b), __vaddss##n(a, b), __vaddus##n(a, b), __vsubss##n(a, b), \
      __vsubus##n(a, b), __vneg##n(a), __vnegss##n(a), __vabs##n(a), __vabsss##n(a),         \
      __vhaddu##n(a, b), __vcmpeq##n(a, b), __vsetne##n(a, b), BOTH_SIGNS(__vmax, n),        \
      BOTH_SIGNS(__vmin, n), BOTH_SIGNS(__vavg, n), BOTH_SIGNS(__vabsdiff, n),               \
      BOTH_SIGNS(__vcmplt, n), BOTH_SIGNS(__vcmpge, n), BOTH_SIGNS(__vsetle, n),             \
      BOTH_SIGNS(__vsetgt, n), BOTH_SIGNS(__vsad, n)

__global__ void simd(const uint3* in, int lanes, int64_t* out) {
  const unsigned a = in[ROW].x, b = in[ROW].y;
  lanes == 2 ? put(out, SIMD(2)) : put(out, SIMD(4));
}

#define SPECIAL(f)                                                                                \
  erfinv##f(x), erfcinv##f(x), erfcx##f(x), normcdf##f(x), normcdfinv##f(x), cyl_bessel_i0##f(x), \
      cyl_bessel_i1##f(x), rcbrt##f(x), exp10##f(x), sinpi##f(x), cospi##f(x), rhypot##f(x, 2),   \
      norm3d##f(x, 2, 3), rnorm4d##f(x, 2, 3, 4), norm##f(1, &x)

__global__ void special_floats(const float* in, float* out) {
  const float x = in[ROW];
  put(out, SPECIAL(f));
}

__global__ void special_doubles(const double* in, double* out) {
  const double x = in[ROW];
  put(out, SPECIAL());
}

// The inputs are arguments, or nvcc would work the results out with the host's arithmetic.
__global__ void edge_cases(float zero, float two, float tiny, float huge, float* out) {
  const float inf = CUDART_INF_F, nan = CUDART_NAN_F;
  put(out, __powf(-two, two), __powf(zero, zero), __powf(two / 2, inf), __powf(two, 3),
      __fdividef(huge, huge), __fdividef(inf, huge), fdividef(huge, huge), __sinf(-tiny),
      __tanf(tiny), __logf(-two), __log2f(zero), __saturatef(nan), __saturatef(-zero),
      max(-zero, zero), min(zero, -zero), max(nan, two), sinpif(-two), cospif(two / 4),
      __fadd_rd(two, -two), __fadd_ru(two, -two), __fmul_rz(inf, two));
}

#define COMPARISONS(start, end)                                                                 \
  start##eq##end(a, b), start##ne##end(a, b), start##lt##end(a, b), start##le##end(a, b),       \
      start##gt##end(a, b), start##ge##end(a, b), start##equ##end(a, b), start##neu##end(a, b), \
      start##ltu##end(a, b), start##leu##end(a, b), start##gtu##end(a, b), start##geu##end(a, b)

template <class Pair>
__device__ void compare(Pair a, Pair b, int64_t* out) {
  put(out, COMPARISONS(__h, 2_mask), COMPARISONS(__hb, 2), a == b, a != b, a<b, a <= b, a> b,
      a >= b);
}

__global__ void compare_pairs(const float4* in, bool is_half, int64_t* out) {
  const float4 v = in[ROW];
  if (is_half) {
    compare(half2(v.x, v.y), half2(v.z, v.w), out);
  } else {
    compare(nv_bfloat162(v.x, v.y), nv_bfloat162(v.z, v.w), out);
  }
}

__global__ void half_arithmetic(const half* in, double* out) {
  const half a = in[3 * ROW], b = in[3 * ROW + 1], c = in[3 * ROW + 2];
  half2 pair(a, b);
  pair++;
  put(out, ::__hadd(a, b), __hadd_sat(a, b), __hdiv(a, b), hfloor(a), hrint(a), __hmax_nan(a, b),
      __hmin(a, b), __hlt2(half2(a, b), half2(b, a)).y, __lowhigh2highlow(pair).x, __hfma(a, b, c));
}

__global__ void complex_numbers(const cuDoubleComplex* in, cuDoubleComplex* out) {
  const cuDoubleComplex a = in[2 * ROW], b = in[2 * ROW + 1];
  put(out, cuCadd(a, b), cuCsub(a, b), cuCmul(a, b), cuCdiv(a, b), cuCfma(a, b, a), cuConj(a),
      make_cuDoubleComplex(cuCabs(a), cuCimag(b)));
}
