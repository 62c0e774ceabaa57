#ifndef __CUDA_FP16_H__
#define __CUDA_FP16_H__

using __half = __opbook_narrow<10>;
using __half2 = __opbook_pair<__half>;
using half = __half;
using half2 = __half2;

OPBOOK_CONVERSIONS(half, __half, __half2)

#endif
