#ifndef __CUDA_FP16_H__
#define __CUDA_FP16_H__

#include <opbook/sim/narrow.h>

using __half = opbook::sim::Narrow<10>;
using __half2 = opbook::sim::Pair<__half>;
using half = __half;
using half2 = __half2;

OPBOOK_CONVERSIONS(half, __half, __half2)

#endif
