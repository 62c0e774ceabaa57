#ifndef __CUDA_FP16_H__
#define __CUDA_FP16_H__

#include <opbook/sim/narrow_conversions.h>

using __half = __opbook_narrow<10>;
using __half2 = __opbook_pair<10>;
using __half_raw = __opbook_raw<10>;
using __half2_raw = __opbook_raw_pair<10>;
using half = __half;
using half2 = __half2;
using nv_half = __half;
using nv_half2 = __half2;
using __nv_half = __half;
using __nv_half2 = __half2;
using __nv_half_raw = __half_raw;
using __nv_half2_raw = __half2_raw;

OPBOOK_CONVERSIONS(half, __half, __half2)

#define CUDART_ZERO_FP16 __ushort_as_half(0)
#define CUDART_NEG_ZERO_FP16 __ushort_as_half(0x8000)
#define CUDART_MIN_DENORM_FP16 __ushort_as_half(1)
#define CUDART_ONE_FP16 __ushort_as_half(0x3c00)
#define CUDART_MAX_NORMAL_FP16 __ushort_as_half(0x7bff)
#define CUDART_INF_FP16 __ushort_as_half(0x7c00)
#define CUDART_NAN_FP16 __ushort_as_half(0x7fff)

#endif
