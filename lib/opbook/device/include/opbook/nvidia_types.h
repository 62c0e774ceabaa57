// Names from NVIDIA's libraries that torch's headers mention. The simulator lacks their functions.
#pragma once

#include <cuda_runtime.h>

using cusparseHandle_t = struct cusparseContext*;
using cusolverDnHandle_t = struct cusolverDnContext*;
enum cusparseStatus_t {};
enum cusolverStatus_t {};
