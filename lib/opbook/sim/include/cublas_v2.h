// The part of cuBLAS that programs check their kernels against. Each function is some products of
// matrices, which the engine works out in double precision.
#pragma once
#define CUBLAS_V2_H_
#define CUBLAS_API_H_
#define CUBLAS_VERSION 120800

#include <cuComplex.h>
#include <cuda_bf16.h>
#include <cuda_runtime.h>
#include <opbook/sim/libraries.h>

// clang-format off
#define OPBOOK_CUBLAS_STATUSES(ROW) \
  ROW(CUBLAS_STATUS_SUCCESS, 0) ROW(CUBLAS_STATUS_NOT_INITIALIZED, 1) \
  ROW(CUBLAS_STATUS_ALLOC_FAILED, 3) ROW(CUBLAS_STATUS_INVALID_VALUE, 7) \
  ROW(CUBLAS_STATUS_ARCH_MISMATCH, 8) ROW(CUBLAS_STATUS_MAPPING_ERROR, 11) \
  ROW(CUBLAS_STATUS_EXECUTION_FAILED, 13) ROW(CUBLAS_STATUS_INTERNAL_ERROR, 14) \
  ROW(CUBLAS_STATUS_NOT_SUPPORTED, 15) ROW(CUBLAS_STATUS_LICENSE_ERROR, 16)
// clang-format on
enum cublasStatus_t { OPBOOK_CUBLAS_STATUSES(OPBOOK_NUMBERED) };
enum cublasOperation_t { CUBLAS_OP_N, CUBLAS_OP_T, CUBLAS_OP_C };
enum cublasPointerMode_t { CUBLAS_POINTER_MODE_HOST, CUBLAS_POINTER_MODE_DEVICE };

// These three choose a GPU's kernel and its rounding, and change nothing here.
enum cublasMath_t {
  CUBLAS_DEFAULT_MATH,
  CUBLAS_TENSOR_OP_MATH,
  CUBLAS_PEDANTIC_MATH,
  CUBLAS_TF32_TENSOR_OP_MATH,
  CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION = 16,
};
enum cublasGemmAlgo_t {
  CUBLAS_GEMM_DFALT = -1,
  CUBLAS_GEMM_DEFAULT = -1,
  CUBLAS_GEMM_ALGO0 = 0,
  CUBLAS_GEMM_DFALT_TENSOR_OP = 99,
  CUBLAS_GEMM_DEFAULT_TENSOR_OP = 99,
  CUBLAS_GEMM_ALGO0_TENSOR_OP = 100,
};
enum cublasComputeType_t {
  CUBLAS_COMPUTE_16F = 64,
  CUBLAS_COMPUTE_16F_PEDANTIC,
  CUBLAS_COMPUTE_32F = 68,
  CUBLAS_COMPUTE_32F_PEDANTIC,
  CUBLAS_COMPUTE_64F,
  CUBLAS_COMPUTE_64F_PEDANTIC,
  CUBLAS_COMPUTE_32I,
  CUBLAS_COMPUTE_32I_PEDANTIC,
  CUBLAS_COMPUTE_32F_FAST_16F,
  CUBLAS_COMPUTE_32F_FAST_16BF,
  CUBLAS_COMPUTE_32F_FAST_TF32 = 77,
};

struct cublasContext {
  cudaStream_t stream;
  cublasPointerMode_t pointers;
  cublasMath_t math;
};
using cublasHandle_t = cublasContext*;

namespace opbook::sim {

inline cublasStatus_t operator,(Dropped, cublasStatus_t result) {
  return opbook_discard_result(), result;
}

namespace blas {

template <class Value>
constexpr cudaDataType kType = sizeof(Value) == 2   ? CUDA_R_16F
                               : sizeof(Value) == 4 ? CUDA_R_32F
                                                    : CUDA_R_64F;

constexpr int bytes_of(cudaDataType type) {
  if (type == CUDA_R_8I || type == CUDA_R_8U) return 1;
  return type == CUDA_R_64F ? 8 : type == CUDA_R_16F || type == CUDA_R_16BF ? 2 : 4;
}

// The type of alpha and beta. Older programs give it in place of a compute type.
constexpr cudaDataType scale_type(cudaDataType type) { return type; }
constexpr cudaDataType scale_type(cublasComputeType_t type) {
  if (type <= CUBLAS_COMPUTE_16F_PEDANTIC) return CUDA_R_16F;
  return (type & ~1) == CUBLAS_COMPUTE_64F   ? CUDA_R_64F
         : (type & ~1) == CUBLAS_COMPUTE_32I ? CUDA_R_32I
                                             : CUDA_R_32F;
}

inline cublasStatus_t status_of(cudaError_t error) {
  return error ? CUBLAS_STATUS_EXECUTION_FAILED : CUBLAS_STATUS_SUCCESS;
}

inline cublasStatus_t refuse(const char* function, const char* reason,
                             cublasStatus_t status = CUBLAS_STATUS_INVALID_VALUE) {
  return opbook_refuse(function, reason), status;
}

#define OPBOOK_NEED_HANDLE(function) \
  if (!handle) return refuse(function, "its handle is null", CUBLAS_STATUS_NOT_INITIALIZED)

inline double scalar(const cublasContext& context, const void* value, cudaDataType type) {
  double copy;
  if (context.pointers == CUBLAS_POINTER_MODE_DEVICE) {
    cudaMemcpyAsync(&copy, value, bytes_of(type), cudaMemcpyDeviceToHost, context.stream);
    value = &copy;
  }
  if (type == CUDA_R_16F) return *static_cast<const __half*>(value);
  if (type == CUDA_R_32I) return *static_cast<const int*>(value);
  return type == CUDA_R_64F ? *static_cast<const double*>(value)
                            : *static_cast<const float*>(value);
}

// A matrix as cuBLAS takes it: column by column, and perhaps to be transposed.
struct Columns {
  const void* data;
  cudaDataType type;
  int64_t leading;
  cublasOperation_t operation = CUBLAS_OP_N;
  int64_t batch_step = 0;

  bool fits(int64_t rows, int64_t columns) const {
    return leading >= (operation ? columns : rows) && leading > 0;
  }
  Strided at(int64_t batch = 0) const {
    const char* first = static_cast<const char*>(data) + batch * batch_step * bytes_of(type);
    return {first, type, operation ? leading : 1, operation ? 1 : leading};
  }
};

template <class Value>
Strided column(const Value* data, int64_t count, int64_t step) {
  return {data + (step < 0 ? (1 - count) * step : 0), kType<Value>, step, 1};
}

inline cublasStatus_t gemm(const char* function, cublasHandle_t handle, int64_t m, int64_t n,
                           int64_t k, const void* alpha, const Columns& a, const Columns& b,
                           const void* beta, const Columns& c, cudaDataType scale,
                           int batches = 1) {
  OPBOOK_NEED_HANDLE(function);
  if (m < 0 || n < 0 || k < 0 || batches < 0) return refuse(function, "a size is negative");
  if (!a.fits(m, k)) return refuse(function, "lda is less than A's rows. cuBLAS is column-major");
  if (!b.fits(k, n)) return refuse(function, "ldb is less than B's rows. cuBLAS is column-major");
  if (!c.fits(m, n)) return refuse(function, "ldc is less than C's rows. cuBLAS is column-major");
  Gemm one = {m, n, k, scalar(*handle, alpha, scale), scalar(*handle, beta, scale)};
  cudaError_t error = cudaSuccess;
  for (int batch = 0; batch < batches && !error; ++batch) {
    one.a = a.at(batch), one.b = b.at(batch), one.c = c.at(batch);
    error = opbook_gemm(function, handle->stream, one);
  }
  return status_of(error);
}

// The three arrays of pointers are in a GPU's memory.
inline cublasStatus_t gemm_of_lists(const char* function, cublasHandle_t handle, int m, int n,
                                    int k, const void* alpha, Columns a, Columns b,
                                    const void* beta, Columns c, cudaDataType scale, int batches) {
  OPBOOK_NEED_HANDLE(function);
  cublasStatus_t status = CUBLAS_STATUS_SUCCESS;
  for (int batch = 0; batch < batches && !status; ++batch) {
    Columns each[] = {a, b, c};
    for (Columns& one : each) {
      const void* entry = static_cast<void* const*>(one.data) + batch;
      if (cudaMemcpyAsync(&one.data, entry, sizeof entry, cudaMemcpyDeviceToHost, handle->stream)) {
        return refuse(function, "its arrays of pointers must be in a GPU's memory");
      }
    }
    status = gemm(function, handle, m, n, k, alpha, each[0], each[1], beta, each[2], scale);
  }
  return status;
}

// to = alpha from + beta to, for one column.
inline cudaError_t add_column(const char* function, cudaStream_t stream, int64_t count,
                              double alpha, const Strided& from, double beta, const Strided& to) {
  return opbook_gemm(function, stream, {count, 1, 1, alpha, beta, from, {}, to, true});
}

// `finish` turns the sum of products into the result.
template <class Value>
cublasStatus_t dot(const char* function, cublasHandle_t handle, int n, const Value* x, int x_step,
                   const Value* y, int y_step, Value* result, double (*finish)(double)) {
  OPBOOK_NEED_HANDLE(function);
  double *sum, on_host = 0;
  if (cudaMalloc(&sum, sizeof *sum)) return CUBLAS_STATUS_ALLOC_FAILED;
  const Strided row = {column(x, n, x_step).data, kType<Value>, 1, x_step};
  cudaError_t error =
      opbook_gemm(function, handle->stream,
                  {1, 1, n < 0 ? 0 : n, 1, 0, row, column(y, n, y_step), column(sum, 1, 1)});
  if (!error) cudaMemcpyAsync(&on_host, sum, sizeof *sum, cudaMemcpyDeviceToHost, handle->stream);
  cudaFreeAsync(sum, handle->stream);
  const Value value = finish(on_host);
  if (handle->pointers == CUBLAS_POINTER_MODE_HOST) return *result = value, status_of(error);
  return status_of(error ? error
                         : cudaMemcpyAsync(result, &value, sizeof value, cudaMemcpyHostToDevice,
                                           handle->stream));
}

template <class Value>
cublasStatus_t gemv(const char* function, cublasHandle_t handle, cublasOperation_t operation, int m,
                    int n, const Value* alpha, const Value* a, int leading, const Value* x,
                    int x_step, const Value* beta, Value* y, int y_step) {
  OPBOOK_NEED_HANDLE(function);
  if (m < 0 || n < 0 || !x_step || !y_step)
    return refuse(function, "a size is negative, or a step 0");
  if (leading < m) return refuse(function, "lda is less than A's rows. cuBLAS is column-major");
  const int rows = operation ? n : m, columns = operation ? m : n;
  return status_of(opbook_gemm(
      function, handle->stream,
      {rows, 1, columns, scalar(*handle, alpha, kType<Value>), scalar(*handle, beta, kType<Value>),
       Columns{a, kType<Value>, leading, operation}.at(), column(x, columns, x_step),
       column(y, rows, y_step)}));
}

// to = alpha from + beta to. Without `alpha` it is a copy.
template <class Value>
cublasStatus_t axpby(const char* function, cublasHandle_t handle, int n, const Value* alpha,
                     const Value* from, int from_step, double beta, Value* to, int to_step) {
  OPBOOK_NEED_HANDLE(function);
  const double scale = alpha ? scalar(*handle, alpha, kType<Value>) : 1;
  return status_of(add_column(function, handle->stream, n, scale, column(from, n, from_step), beta,
                              column(to, n, to_step)));
}

template <class Value>
cublasStatus_t geam(const char* function, cublasHandle_t handle, int m, int n, const Value* alpha,
                    Columns a, const Value* beta, Columns b, Columns c) {
  OPBOOK_NEED_HANDLE(function);
  double scales[] = {scalar(*handle, alpha, c.type), scalar(*handle, beta, c.type)};
  if (!a.fits(m, n) || !b.fits(m, n) || !c.fits(m, n)) {
    return refuse(function, "a leading dimension is less than its matrix's rows");
  }
  const bool b_is_result = b.data == c.data;  // and so must be read before it is written
  Columns terms[] = {a, b};
  for (Columns& each : terms) each.batch_step = each.operation ? 1 : each.leading;
  c.batch_step = c.leading;
  cudaError_t error = cudaSuccess;
  for (int column = 0; column < n; ++column) {
    for (int done = 0; done < 2 && !error; ++done) {
      const int term = done ^ b_is_result;
      error = add_column(function, handle->stream, m, scales[term], terms[term].at(column), done,
                         c.at(column));
    }
  }
  return status_of(error);
}

}  // namespace blas
}  // namespace opbook::sim

namespace __opbook_blas = opbook::sim::blas;

inline cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  return *handle = new cublasContext{}, CUBLAS_STATUS_SUCCESS;
}
inline cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  return delete handle, CUBLAS_STATUS_SUCCESS;
}
inline cublasStatus_t cublasGetVersion(cublasHandle_t, int* version) {
  return *version = CUBLAS_VERSION, CUBLAS_STATUS_SUCCESS;
}
inline cublasStatus_t cublasSetWorkspace(cublasHandle_t, void*, size_t) {
  return CUBLAS_STATUS_SUCCESS;
}

#define OPBOOK_CUBLAS_SETTING(Name, Type, member)                             \
  inline cublasStatus_t cublasSet##Name(cublasHandle_t handle, Type value) {  \
    return handle ? (handle->member = value, CUBLAS_STATUS_SUCCESS)           \
                  : CUBLAS_STATUS_NOT_INITIALIZED;                            \
  }                                                                           \
  inline cublasStatus_t cublasGet##Name(cublasHandle_t handle, Type* value) { \
    return handle ? (*value = handle->member, CUBLAS_STATUS_SUCCESS)          \
                  : CUBLAS_STATUS_NOT_INITIALIZED;                            \
  }
OPBOOK_CUBLAS_SETTING(Stream, cudaStream_t, stream)
OPBOOK_CUBLAS_SETTING(PointerMode, cublasPointerMode_t, pointers)
OPBOOK_CUBLAS_SETTING(MathMode, cublasMath_t, math)

#define OPBOOK_CUBLAS_NAME(name, number) \
  if (status == name) return #name;
inline const char* cublasGetStatusName(cublasStatus_t status) {
  OPBOOK_CUBLAS_STATUSES(OPBOOK_CUBLAS_NAME)
  return "unknown status";
}
inline const char* cublasGetStatusString(cublasStatus_t status) {
  return cublasGetStatusName(status);
}

#define OPBOOK_CUBLAS_COPIES(Way, kind)                                                           \
  inline cublasStatus_t cublas##Way##Matrix(int rows, int columns, size_t size, const void* from, \
                                            int from_leading, void* to, int to_leading) {         \
    return cudaMemcpy2D(to, to_leading * size, from, from_leading * size, rows * size, columns,   \
                        kind)                                                                     \
               ? CUBLAS_STATUS_MAPPING_ERROR                                                      \
               : CUBLAS_STATUS_SUCCESS;                                                           \
  }                                                                                               \
  inline cublasStatus_t cublas##Way##Vector(int n, size_t size, const void* from, int from_step,  \
                                            void* to, int to_step) {                              \
    if (from_step == 1 && to_step == 1) return cublas##Way##Matrix(n, 1, size, from, n, to, n);   \
    return cublas##Way##Matrix(1, n, size, from, from_step, to, to_step);                         \
  }
OPBOOK_CUBLAS_COPIES(Set, cudaMemcpyHostToDevice)
OPBOOK_CUBLAS_COPIES(Get, cudaMemcpyDeviceToHost)

#define OPBOOK_GEMM_SHAPE \
  cublasHandle_t handle, cublasOperation_t a_is, cublasOperation_t b_is, int m, int n, int k

#define OPBOOK_CUBLAS_GEMMS(name, Value, type)                                                    \
  inline cublasStatus_t name(OPBOOK_GEMM_SHAPE, const Value* alpha, const Value* a, int lda,      \
                             const Value* b, int ldb, const Value* beta, Value* c, int ldc) {     \
    return __opbook_blas::gemm(__func__, handle, m, n, k, alpha, {a, type, lda, a_is},            \
                               {b, type, ldb, b_is}, beta, {c, type, ldc}, type);                 \
  }                                                                                               \
  inline cublasStatus_t name##StridedBatched(                                                     \
      OPBOOK_GEMM_SHAPE, const Value* alpha, const Value* a, int lda, long long a_step,           \
      const Value* b, int ldb, long long b_step, const Value* beta, Value* c, int ldc,            \
      long long c_step, int batches) {                                                            \
    return __opbook_blas::gemm(__func__, handle, m, n, k, alpha, {a, type, lda, a_is, a_step},    \
                               {b, type, ldb, b_is, b_step}, beta,                                \
                               {c, type, ldc, CUBLAS_OP_N, c_step}, type, batches);               \
  }                                                                                               \
  inline cublasStatus_t name##Batched(                                                            \
      OPBOOK_GEMM_SHAPE, const Value* alpha, const Value* const* a, int lda,                      \
      const Value* const* b, int ldb, const Value* beta, Value* const* c, int ldc, int batches) { \
    return __opbook_blas::gemm_of_lists(__func__, handle, m, n, k, alpha, {a, type, lda, a_is},   \
                                        {b, type, ldb, b_is}, beta, {c, type, ldc}, type,         \
                                        batches);                                                 \
  }
OPBOOK_CUBLAS_GEMMS(cublasHgemm, __half, CUDA_R_16F)
OPBOOK_CUBLAS_GEMMS(cublasSgemm, float, CUDA_R_32F)
OPBOOK_CUBLAS_GEMMS(cublasDgemm, double, CUDA_R_64F)

template <class Compute>
cublasStatus_t cublasGemmEx(OPBOOK_GEMM_SHAPE, const void* alpha, const void* a,
                            cudaDataType a_type, int lda, const void* b, cudaDataType b_type,
                            int ldb, const void* beta, void* c, cudaDataType c_type, int ldc,
                            Compute compute, cublasGemmAlgo_t) {
  return __opbook_blas::gemm(__func__, handle, m, n, k, alpha, {a, a_type, lda, a_is},
                             {b, b_type, ldb, b_is}, beta, {c, c_type, ldc},
                             __opbook_blas::scale_type(compute));
}
inline cublasStatus_t cublasSgemmEx(OPBOOK_GEMM_SHAPE, const float* alpha, const void* a,
                                    cudaDataType a_type, int lda, const void* b,
                                    cudaDataType b_type, int ldb, const float* beta, void* c,
                                    cudaDataType c_type, int ldc) {
  return __opbook_blas::gemm(__func__, handle, m, n, k, alpha, {a, a_type, lda, a_is},
                             {b, b_type, ldb, b_is}, beta, {c, c_type, ldc}, CUDA_R_32F);
}
template <class Compute>
cublasStatus_t cublasGemmStridedBatchedEx(OPBOOK_GEMM_SHAPE, const void* alpha, const void* a,
                                          cudaDataType a_type, int lda, long long a_step,
                                          const void* b, cudaDataType b_type, int ldb,
                                          long long b_step, const void* beta, void* c,
                                          cudaDataType c_type, int ldc, long long c_step,
                                          int batches, Compute compute, cublasGemmAlgo_t) {
  return __opbook_blas::gemm(__func__, handle, m, n, k, alpha, {a, a_type, lda, a_is, a_step},
                             {b, b_type, ldb, b_is, b_step}, beta,
                             {c, c_type, ldc, CUBLAS_OP_N, c_step},
                             __opbook_blas::scale_type(compute), batches);
}
template <class Compute>
cublasStatus_t cublasGemmBatchedEx(OPBOOK_GEMM_SHAPE, const void* alpha, const void* const* a,
                                   cudaDataType a_type, int lda, const void* const* b,
                                   cudaDataType b_type, int ldb, const void* beta, void* const* c,
                                   cudaDataType c_type, int ldc, int batches, Compute compute,
                                   cublasGemmAlgo_t) {
  return __opbook_blas::gemm_of_lists(__func__, handle, m, n, k, alpha, {a, a_type, lda, a_is},
                                      {b, b_type, ldb, b_is}, beta, {c, c_type, ldc},
                                      __opbook_blas::scale_type(compute), batches);
}

#define OPBOOK_CUBLAS_REALS(prefix, Value, type)                                                  \
  inline cublasStatus_t prefix##gemv(cublasHandle_t handle, cublasOperation_t a_is, int m, int n, \
                                     const Value* alpha, const Value* a, int lda, const Value* x, \
                                     int x_step, const Value* beta, Value* y, int y_step) {       \
    return __opbook_blas::gemv(__func__, handle, a_is, m, n, alpha, a, lda, x, x_step, beta, y,   \
                               y_step);                                                           \
  }                                                                                               \
  inline cublasStatus_t prefix##geam(cublasHandle_t handle, cublasOperation_t a_is,               \
                                     cublasOperation_t b_is, int m, int n, const Value* alpha,    \
                                     const Value* a, int lda, const Value* beta, const Value* b,  \
                                     int ldb, Value* c, int ldc) {                                \
    return __opbook_blas::geam(__func__, handle, m, n, alpha, {a, type, lda, a_is}, beta,         \
                               {b, type, ldb, b_is}, {c, type, ldc});                             \
  }                                                                                               \
  inline cublasStatus_t prefix##axpy(cublasHandle_t handle, int n, const Value* alpha,            \
                                     const Value* x, int x_step, Value* y, int y_step) {          \
    return __opbook_blas::axpby(__func__, handle, n, alpha, x, x_step, 1, y, y_step);             \
  }                                                                                               \
  inline cublasStatus_t prefix##scal(cublasHandle_t handle, int n, const Value* alpha, Value* x,  \
                                     int step) {                                                  \
    return __opbook_blas::axpby(__func__, handle, n, alpha, x, step, 0, x, step);                 \
  }                                                                                               \
  inline cublasStatus_t prefix##copy(cublasHandle_t handle, int n, const Value* x, int x_step,    \
                                     Value* y, int y_step) {                                      \
    return __opbook_blas::axpby<Value>(__func__, handle, n, nullptr, x, x_step, 0, y, y_step);    \
  }                                                                                               \
  inline cublasStatus_t prefix##dot(cublasHandle_t handle, int n, const Value* x, int x_step,     \
                                    const Value* y, int y_step, Value* result) {                  \
    return __opbook_blas::dot(__func__, handle, n, x, x_step, y, y_step, result,                  \
                              [](double sum) { return sum; });                                    \
  }                                                                                               \
  inline cublasStatus_t prefix##nrm2(cublasHandle_t handle, int n, const Value* x, int step,      \
                                     Value* result) {                                             \
    return __opbook_blas::dot(__func__, handle, n, x, step, x, step, result, ::sqrt);             \
  }
OPBOOK_CUBLAS_REALS(cublasS, float, CUDA_R_32F)
OPBOOK_CUBLAS_REALS(cublasD, double, CUDA_R_64F)
