// What each of CUB's headers stands for here.
#pragma once
#define CUB_VERSION 200700

#ifdef __CUDACC__
#include <cuda_bf16.h>

#include <cfloat>

#include "devices.h"
#endif
