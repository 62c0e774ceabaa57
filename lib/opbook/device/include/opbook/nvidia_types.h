// Names from NVIDIA's libraries that torch's headers mention. The simulator lacks their functions.
#pragma once

#include <cuda_runtime.h>

using cublasHandle_t = struct cublasContext*;
using cublasLtHandle_t = struct cublasLtContext*;
using cusparseHandle_t = struct cusparseContext*;
using cusolverDnHandle_t = struct cusolverDnContext*;
enum cublasStatus_t {};
enum cusparseStatus_t {};
enum cusolverStatus_t {};
