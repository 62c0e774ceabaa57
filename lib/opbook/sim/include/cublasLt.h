// cuBLASLt's product, with a bias. Choosing an algorithm changes nothing here.
#pragma once

#include <cublas_v2.h>

enum cublasLtOrder_t { CUBLASLT_ORDER_COL, CUBLASLT_ORDER_ROW };
enum cublasLtEpilogue_t {
  CUBLASLT_EPILOGUE_DEFAULT = 1,
  CUBLASLT_EPILOGUE_RELU = 2,
  CUBLASLT_EPILOGUE_BIAS = 4,
  CUBLASLT_EPILOGUE_RELU_BIAS = 6,
  CUBLASLT_EPILOGUE_GELU = 32,
  CUBLASLT_EPILOGUE_GELU_BIAS = 36,
};
enum cublasLtMatrixLayoutAttribute_t {
  CUBLASLT_MATRIX_LAYOUT_ORDER = 1,
  CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT = 5,
  CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET = 6,
};
enum cublasLtMatmulDescAttributes_t {
  CUBLASLT_MATMUL_DESC_TRANSA = 3,
  CUBLASLT_MATMUL_DESC_TRANSB = 4,
  CUBLASLT_MATMUL_DESC_EPILOGUE = 7,
  CUBLASLT_MATMUL_DESC_BIAS_POINTER = 8,
};
enum cublasLtMatmulPreferenceAttributes_t { CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES = 1 };

using cublasLtHandle_t = struct cublasLtContext*;
using cublasLtMatmulPreference_t = struct cublasLtMatmulPreferenceOpaque_t*;
struct cublasLtMatmulAlgo_t {};
struct cublasLtMatmulHeuristicResult_t {
  cublasLtMatmulAlgo_t algo;
  size_t workspaceSize;
  cublasStatus_t state;
};

typedef struct cublasLtMatrixLayoutOpaque_t {
  cudaDataType type;
  int64_t rows, columns, leading, batch_step = 0;
  int is_row_major = 0, batches = 1;

  __opbook_blas::Columns of(const void* data, cublasOperation_t operation = CUBLAS_OP_N) const {
    return {data, type, leading, cublasOperation_t((operation != 0) != is_row_major), batch_step};
  }
}* cublasLtMatrixLayout_t;

typedef struct cublasLtMatmulDescOpaque_t {
  cudaDataType scale;
  cublasOperation_t a_is = CUBLAS_OP_N, b_is = CUBLAS_OP_N;
  cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = nullptr;
}* cublasLtMatmulDesc_t;

#define OPBOOK_NOTHING_TO_DO(name, ...) \
  inline cublasStatus_t name(__VA_ARGS__) { return CUBLAS_STATUS_SUCCESS; }
OPBOOK_NOTHING_TO_DO(cublasLtDestroy, cublasLtHandle_t)
OPBOOK_NOTHING_TO_DO(cublasLtMatmulPreferenceDestroy, cublasLtMatmulPreference_t)
OPBOOK_NOTHING_TO_DO(cublasLtMatmulPreferenceSetAttribute, cublasLtMatmulPreference_t,
                     cublasLtMatmulPreferenceAttributes_t, const void*, size_t)

// These two hold nothing, and need only differ from null.
inline cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  return *handle = cublasLtHandle_t(handle), CUBLAS_STATUS_SUCCESS;
}
inline cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return *preference = cublasLtMatmulPreference_t(preference), CUBLAS_STATUS_SUCCESS;
}

inline cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t,
                                                     cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                                     cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                                     cublasLtMatmulPreference_t, int,
                                                     cublasLtMatmulHeuristicResult_t* results,
                                                     int* count) {
  return *results = {}, *count = 1, CUBLAS_STATUS_SUCCESS;
}

inline cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type,
                                                 int64_t rows, int64_t columns, int64_t leading) {
  return *layout = new cublasLtMatrixLayoutOpaque_t{type, rows, columns, leading},
         CUBLAS_STATUS_SUCCESS;
}
inline cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return delete layout, CUBLAS_STATUS_SUCCESS;
}
inline cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* product, cublasComputeType_t,
                                               cudaDataType scale) {
  return *product = new cublasLtMatmulDescOpaque_t{scale}, CUBLAS_STATUS_SUCCESS;
}
inline cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t product) {
  return delete product, CUBLAS_STATUS_SUCCESS;
}

#define OPBOOK_SET_IF(name, member)                                                \
  if (attribute == name && size == sizeof member) {                                \
    return __builtin_memcpy(&member, value, sizeof member), CUBLAS_STATUS_SUCCESS; \
  }

inline cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout,
                                                       cublasLtMatrixLayoutAttribute_t attribute,
                                                       const void* value, size_t size) {
  OPBOOK_SET_IF(CUBLASLT_MATRIX_LAYOUT_ORDER, layout->is_row_major)
  OPBOOK_SET_IF(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, layout->batches)
  OPBOOK_SET_IF(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, layout->batch_step)
  return __opbook_blas::refuse(__func__, "the size is not the attribute's");
}

inline cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t product,
                                                     cublasLtMatmulDescAttributes_t attribute,
                                                     const void* value, size_t size) {
  OPBOOK_SET_IF(CUBLASLT_MATMUL_DESC_TRANSA, product->a_is)
  OPBOOK_SET_IF(CUBLASLT_MATMUL_DESC_TRANSB, product->b_is)
  OPBOOK_SET_IF(CUBLASLT_MATMUL_DESC_EPILOGUE, product->epilogue)
  OPBOOK_SET_IF(CUBLASLT_MATMUL_DESC_BIAS_POINTER, product->bias)
  return __opbook_blas::refuse(__func__, "the size is not the attribute's");
}

inline cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t product,
                                     const void* alpha, const void* a,
                                     cublasLtMatrixLayout_t a_layout, const void* b,
                                     cublasLtMatrixLayout_t b_layout, const void* beta,
                                     const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                                     cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t*,
                                     void*, size_t, cudaStream_t stream) {
  using namespace opbook::sim;
  cublasContext context = {stream};
  if (product->epilogue != CUBLASLT_EPILOGUE_DEFAULT &&
      product->epilogue != CUBLASLT_EPILOGUE_BIAS) {
    opbook_lacks("an epilogue of cuBLASLt other than a bias");
  }
  if (c != d && blas::scalar(context, beta, product->scale) != 0) {
    opbook_lacks("a cublasLtMatmul that adds a C other than its D");
  }
  const int64_t m = d_layout->rows, n = d_layout->columns,
                k = product->a_is ? a_layout->rows : a_layout->columns;
  if (m * k != a_layout->rows * a_layout->columns || k * n != b_layout->rows * b_layout->columns ||
      k != (product->b_is ? b_layout->columns : b_layout->rows) ||
      (c_layout && c_layout->rows != m)) {
    return blas::refuse(__func__, "the shapes of its matrices do not fit together");
  }
  const blas::Columns result = d_layout->of(d);
  cublasStatus_t status =
      blas::gemm(__func__, &context, m, n, k, alpha, a_layout->of(a, product->a_is),
                 b_layout->of(b, product->b_is), beta, result, product->scale, d_layout->batches);
  const int biased =
      product->epilogue == CUBLASLT_EPILOGUE_BIAS && product->bias ? d_layout->batches : 0;
  for (int batch = 0; batch < biased && !status; ++batch) {
    const Strided bias = {product->bias, d_layout->type, 1, 1};
    status = blas::status_of(
        opbook_gemm(__func__, stream, {m, n, 1, 1, 1, bias, {}, result.at(batch), true}));
  }
  return status;
}
