#ifndef __CUDA_BF16_H__
#define __CUDA_BF16_H__

#include <opbook/sim/narrow.h>

using __nv_bfloat16 = opbook::sim::Narrow<7>;
using __nv_bfloat162 = opbook::sim::Pair<__nv_bfloat16>;
using nv_bfloat16 = __nv_bfloat16;
using nv_bfloat162 = __nv_bfloat162;

OPBOOK_CONVERSIONS(bfloat16, __nv_bfloat16, __nv_bfloat162)

#endif
