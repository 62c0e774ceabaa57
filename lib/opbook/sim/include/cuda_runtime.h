// Included before every simulated source, as nvcc includes NVIDIA's. Plain C++ may include it too.
#pragma once
#pragma GCC system_header

#ifndef __cplusplus
#error "The simulator lacks CUDA's API for C: compile this file as C++."
#endif

// Programs test for NVIDIA's include guards.
#define __CUDA_RUNTIME_H__
#define __CUDA_RUNTIME_API_H__
#define __DRIVER_TYPES_H__
#define __VECTOR_TYPES_H__
#define CUDART_VERSION 12080
#define OPBOOK_SIMULATED 1

#define __forceinline__ inline
#define __grid_constant__
#define __align__(bytes) __attribute__((__aligned__(bytes)))
#define __builtin_align__(bytes) __align__(bytes)

extern "C++" {
#include <opbook/sim/graphs.h>
#include <opbook/sim/overloads.h>
#include <opbook/sim/textures.h>
#include <opbook/sim/vectors.h>
#if __has_include(<opbook/more_runtime.h>)
#include <opbook/more_runtime.h>
#endif

#ifdef __CUDACC__
#include <assert.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <new>

#include <opbook/sim/arithmetic.h>
#include <opbook/sim/cooperation.h>
#include <opbook/sim/narrow.h>  // before the user's macros can reach it
#include <opbook/sim/ptx.h>
#include <opbook/sim/spaces.h>
#else
#define __global__
#define __device__
#define __host__
#define __shared__
#define __constant__
#define __managed__
#define __launch_bounds__(...)
#endif
}
