#ifndef __CUDA_BF16_H__
#define __CUDA_BF16_H__

using __nv_bfloat16 = __opbook_narrow<7>;
using __nv_bfloat162 = __opbook_pair<__nv_bfloat16>;
using nv_bfloat16 = __nv_bfloat16;
using nv_bfloat162 = __nv_bfloat162;

OPBOOK_CONVERSIONS(bfloat16, __nv_bfloat16, __nv_bfloat162)

#endif
