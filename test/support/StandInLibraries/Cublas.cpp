#include "Common.h"

#include <cublasLt.h>
#include <cublas_v2.h>

using namespace kix;
using namespace kix::test;

struct cublasContext {
  CUstream stream = nullptr;
  bool hasWorkspace = false;
  bool tf32 = false;
};
struct cublasLtContext {};

namespace {

constexpr cublasStatus_t kRefused = CUBLAS_STATUS_INVALID_VALUE, kDone = CUBLAS_STATUS_SUCCESS;

DType typeOf(cudaDataType type) {
  return type == CUDA_R_32F ? DType::F32 : type == CUDA_R_16F ? DType::F16 : DType::BF16;
}

/// Column-major, as it is stored.
struct Matrices {
  Elements elements;
  int64_t rows, columns, leading;
  int64_t batchStride = 0;
  bool transposed = false;

  static Matrices as(cublasOperation_t operation, Elements elements, int64_t rows, int64_t columns,
                     int64_t leading, int64_t batchStride) {
    if (operation == CUBLAS_OP_T)
      std::swap(rows, columns);
    return {elements, rows, columns, leading, batchStride, operation == CUBLAS_OP_T};
  }
  bool valid(int64_t batch) const {
    return rows > 0 && columns > 0 && leading >= rows && batchStride >= 0 &&
           elements.hold((batch - 1) * batchStride + (columns - 1) * leading + rows);
  }
  int64_t offset(int64_t batch, int64_t i, int64_t j) const {
    return batch * batchStride + (transposed ? i * leading + j : j * leading + i);
  }
};

struct Product {
  Matrices a, b, c;
  int64_t batch;
  bool tf32;
  Elements bias;

  void operator()() const {
    for (int64_t p = 0; p < batch; ++p)
      for (int64_t i = 0; i < c.rows; ++i)
        for (int64_t j = 0; j < c.columns; ++j) {
          double sum = bias.data ? bias[i] : 0;
          for (int64_t k = 0; k < (a.transposed ? a.rows : a.columns); ++k)
            sum += asOperand(a.elements[a.offset(p, i, k)], tf32) *
                   asOperand(b.elements[b.offset(p, k, j)], tf32);
          c.elements.set(c.offset(p, i, j), sum);
        }
  }
};

cublasStatus_t multiply(CUstream stream, const void *alpha, const void *beta,
                        const Product &product, void *workspace = nullptr, size_t bytes = 0) {
  REQUIRE(*static_cast<const float *>(alpha) == 1 && *static_cast<const float *>(beta) == 0);
  REQUIRE(product.a.valid(product.batch) && product.b.valid(product.batch));
  REQUIRE(product.c.valid(product.batch));
  REQUIRE(enqueue(stream, workspace, bytes, product));
  return kDone;
}

struct LtOperation {
  bool tf32 = false;
  int32_t transposeA = CUBLAS_OP_N;
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void *bias = nullptr;
};

template <typename Value>
cublasStatus_t assign(Value &to, const void *from, size_t bytes) {
  REQUIRE(bytes == sizeof to);
  to = *static_cast<const Value *>(from);
  return kDone;
}

template <typename Object, typename Handle>
cublasStatus_t create(Handle *handle, Object object) {
  *handle = reinterpret_cast<Handle>(new Object(object));
  return kDone;
}

template <typename Object>
cublasStatus_t destroy(void *handle) {
  delete static_cast<Object *>(handle);
  return kDone;
}

Matrices placed(cublasLtMatrixLayout_t layout, const void *data) {
  Matrices matrices = *reinterpret_cast<Matrices *>(layout);
  matrices.elements.data = data;
  return matrices;
}

} // namespace

extern "C" {

cublasStatus_t cublasCreate(cublasHandle_t *handle) { return create(handle, cublasContext()); }
cublasStatus_t cublasDestroy(cublasHandle_t handle) { return destroy<cublasContext>(handle); }

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  handle->hasWorkspace = false;
  return kDone;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void *workspace, size_t bytes) {
  REQUIRE(kixStandInHolds(workspace, bytes));
  handle->hasWorkspace = true;
  return kDone;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  handle->tf32 = mode == CUBLAS_TF32_TENSOR_OP_MATH;
  return kDone;
}

cublasStatus_t cublasGemmStridedBatchedEx(
    cublasHandle_t handle, cublasOperation_t opA, cublasOperation_t opB, int m, int n, int k,
    const void *alpha, const void *a, cudaDataType aType, int lda, long long strideA, const void *b,
    cudaDataType bType, int ldb, long long strideB, const void *beta, void *c, cudaDataType cType,
    int ldc, long long strideC, int batch, cublasComputeType_t compute, cublasGemmAlgo_t) {
  // Without one, cuBLAS would allocate, which a graph's capture does not allow.
  REQUIRE(handle->hasWorkspace);
  REQUIRE(aType == bType && bType == cType && compute == CUBLAS_COMPUTE_32F);
  return multiply(handle->stream, alpha, beta,
                  {Matrices::as(opA, {a, typeOf(aType)}, m, k, lda, strideA),
                   Matrices::as(opB, {b, typeOf(bType)}, k, n, ldb, strideB),
                   Matrices::as(CUBLAS_OP_N, {c, typeOf(cType)}, m, n, ldc, strideC), batch,
                   handle->tf32});
}

cublasStatus_t cublasSgemmStridedBatched(cublasHandle_t handle, cublasOperation_t opA,
                                         cublasOperation_t opB, int m, int n, int k,
                                         const float *alpha, const float *a, int lda,
                                         long long strideA, const float *b, int ldb,
                                         long long strideB, const float *beta, float *c, int ldc,
                                         long long strideC, int batch) {
  return cublasGemmStridedBatchedEx(handle, opA, opB, m, n, k, alpha, a, CUDA_R_32F, lda, strideA,
                                    b, CUDA_R_32F, ldb, strideB, beta, c, CUDA_R_32F, ldc, strideC,
                                    batch, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
}

cublasStatus_t cublasSgemm(cublasHandle_t handle, cublasOperation_t opA, cublasOperation_t opB,
                           int m, int n, int k, const float *alpha, const float *a, int lda,
                           const float *b, int ldb, const float *beta, float *c, int ldc) {
  return cublasSgemmStridedBatched(handle, opA, opB, m, n, k, alpha, a, lda, 0, b, ldb, 0, beta, c,
                                   ldc, 0, 1);
}

size_t cublasLtGetVersion() { return 130100; }
cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle) {
  return create(handle, cublasLtContext());
}
cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return destroy<cublasLtContext>(handle); }

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *operation,
                                        cublasComputeType_t compute, cudaDataType_t scale) {
  REQUIRE(scale == CUDA_R_32F);
  return create(operation, LtOperation{compute == CUBLAS_COMPUTE_32F_FAST_TF32});
}
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) {
  return destroy<LtOperation>(operation);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle,
                                              cublasLtMatmulDescAttributes_t name,
                                              const void *value, size_t bytes) {
  auto &operation = *reinterpret_cast<LtOperation *>(handle);
  if (name == CUBLASLT_MATMUL_DESC_TRANSA)
    return assign(operation.transposeA, value, bytes);
  if (name == CUBLASLT_MATMUL_DESC_EPILOGUE)
    return assign(operation.epilogue, value, bytes);
  REQUIRE(name == CUBLASLT_MATMUL_DESC_BIAS_POINTER);
  return assign(operation.bias, value, bytes);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *layout, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t leading) {
  return create(layout,
                Matrices{{nullptr, typeOf(type)}, int64_t(rows), int64_t(columns), leading});
}
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return destroy<Matrices>(layout);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *preference) {
  return create(preference, uint64_t{0});
}
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return destroy<uint64_t>(preference);
}
cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t name,
                                                    const void *value, size_t bytes) {
  REQUIRE(name == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES);
  return assign(*reinterpret_cast<uint64_t *>(preference), value, bytes);
}

/// The algorithm takes all the workspace that it is allowed.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatmulPreference_t preference, int room,
                                              cublasLtMatmulHeuristicResult_t results[],
                                              int *found) {
  REQUIRE(room >= 1);
  results[0].algo.data[0] = results[0].workspaceSize = *reinterpret_cast<uint64_t *>(preference);
  *found = 1;
  return kDone;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t handle, const void *alpha,
                              const void *a, cublasLtMatrixLayout_t aLayout, const void *b,
                              cublasLtMatrixLayout_t bLayout, const void *beta, const void *,
                              cublasLtMatrixLayout_t, void *d, cublasLtMatrixLayout_t dLayout,
                              const cublasLtMatmulAlgo_t *algorithm, void *workspace, size_t bytes,
                              cudaStream_t stream) {
  const auto &operation = *reinterpret_cast<LtOperation *>(handle);
  Product product{placed(aLayout, a), placed(bLayout, b), placed(dLayout, d), 1, operation.tf32};
  product.a.transposed = operation.transposeA == CUBLAS_OP_T;
  product.bias = {operation.bias, product.c.elements.type};
  REQUIRE(product.a.transposed && product.a.rows == product.b.rows);
  REQUIRE(product.a.columns == product.c.rows && product.b.columns == product.c.columns);
  REQUIRE(operation.epilogue == CUBLASLT_EPILOGUE_BIAS && product.bias.hold(product.c.rows));
  REQUIRE((uintptr_t(a) | uintptr_t(b) | uintptr_t(d)) % 256 == 0);
  REQUIRE(bytes >= algorithm->data[0]);
  return multiply(stream, alpha, beta, product, workspace, bytes);
}

} // extern "C"
