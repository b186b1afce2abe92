// Matrix products on cuBLAS, and attention made of them.
#include "Libraries.h"
#include "Ops.h"

#include <cublasLt.h>
#include <cublas_v2.h>

// clang-format off
#define KIX_CUBLAS_LT_CALLS(CALL) \
  CALL(cublasLtCreate) CALL(cublasLtDestroy) CALL(cublasLtGetVersion) CALL(cublasLtMatmul) \
  CALL(cublasLtMatmulAlgoGetHeuristic) CALL(cublasLtMatmulDescCreate) \
  CALL(cublasLtMatmulDescDestroy) CALL(cublasLtMatmulDescSetAttribute) \
  CALL(cublasLtMatrixLayoutCreate) CALL(cublasLtMatrixLayoutDestroy) \
  CALL(cublasLtMatmulPreferenceCreate) CALL(cublasLtMatmulPreferenceDestroy) \
  CALL(cublasLtMatmulPreferenceSetAttribute)
#define KIX_CUBLAS_CALLS(CALL) \
  CALL(cublasCreate) CALL(cublasDestroy) CALL(cublasSetStream) CALL(cublasSetWorkspace) \
  CALL(cublasSetMathMode) CALL(cublasSgemm) CALL(cublasSgemmStridedBatched)
// clang-format on

#define KIX_CUBLAS(name, ...)                                                                      \
  checkStatus(cublas().name(__VA_ARGS__), #name, CUBLAS_STATUS_NOT_SUPPORTED,                      \
              CUBLAS_STATUS_ALLOC_FAILED)

namespace kix::ref {
namespace {

constexpr float kOne = 1, kZero = 0;
constexpr size_t kWorkspaceBytes = 32 << 20, kLtWorkspaceBytes = 1 << 20;

struct Cublas {
  KIX_CUBLAS_LT_CALLS(KIX_DECLARE_LIBRARY_CALL)
  KIX_CUBLAS_CALLS(KIX_DECLARE_LIBRARY_CALL)
  // The header overloads this one; the initializer picks the exported form and checks its type.
  using GemmEx = cublasStatus_t (*)(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int,
                                    int, const void *, const void *, cudaDataType, int, long long,
                                    const void *, cudaDataType, int, long long, const void *,
                                    void *, cudaDataType, int, long long, int, cublasComputeType_t,
                                    cublasGemmAlgo_t);
  decltype(GemmEx(&::cublasGemmStridedBatchedEx)) cublasGemmStridedBatchedEx = nullptr;

  Cublas() {
    Library library = openCublasLt();
    KIX_CUBLAS_LT_CALLS(KIX_RESOLVE_LIBRARY_CALL)
    library = Library(concat("libcublas.so.", CUBLAS_VER_MAJOR));
    KIX_CUBLAS_CALLS(KIX_RESOLVE_LIBRARY_CALL)
    KIX_RESOLVE_LIBRARY_CALL(cublasGemmStridedBatchedEx)
  }
};

const Cublas &cublas() {
  static const Cublas calls;
  return calls;
}

} // namespace

class Blas {
public:
  static Blas &of(Planner &planner) {
    if (!planner.blas)
      planner.blas = std::make_shared<Blas>(planner);
    return *planner.blas;
  }

  explicit Blas(Planner &planner) : workspace(planner.device.allocate(kWorkspaceBytes)) {
    cublasLtHandle_t madeLt = nullptr;
    KIX_CUBLAS(cublasLtCreate, &madeLt);
    lt.reset(madeLt, cublas().cublasLtDestroy);
    cublasHandle_t made = nullptr;
    KIX_CUBLAS(cublasCreate, &made);
    handle.reset(made, cublas().cublasDestroy);
    // Setting the stream resets the workspace, so it comes first.
    KIX_CUBLAS(cublasSetStream, made, planner.device.stream());
    KIX_CUBLAS(cublasSetWorkspace, made, workspace.pointer(), kWorkspaceBytes);
    if (planner.precision == Precision::Tf32)
      KIX_CUBLAS(cublasSetMathMode, made, CUBLAS_TF32_TENSOR_OP_MATH);
  }

  DeviceMemory workspace;
  std::shared_ptr<cublasLtContext> lt;
  std::shared_ptr<cublasContext> handle;
};

namespace {

cudaDataType cudaTypeOf(DType type) {
  return type == DType::F32 ? CUDA_R_32F : type == DType::F16 ? CUDA_R_16F : CUDA_R_16BF;
}

/// A batch of matrices as cuBLAS takes it.
struct BlasOperand {
  const void *data;
  cublasOperation_t operation;
  int leading;
  int64_t batchStride;
};

/// For `[batch, rows, columns]`, which is replaced by a copy if neither axis is dense.
BlasOperand prepare(Planner &planner, View &view) {
  for (bool transposed : {false, true}) {
    int major = transposed ? 2 : 1, minor = transposed ? 1 : 2;
    int64_t leading = view.shape[major] == 1 ? view.shape[minor] : view.strides[major];
    if ((view.strides[minor] == 1 || view.shape[minor] == 1) && leading >= view.shape[minor])
      return {view.data(), transposed ? CUBLAS_OP_T : CUBLAS_OP_N, asInt(leading), view.strides[0]};
  }
  view = dense(planner, view);
  return prepare(planner, view);
}

/// cuBLAS is column-major, so it is asked for the transpose: b^T a^T.
View batchedProduct(Planner &planner, View lhs, View rhs) {
  int batch = asInt(lhs.shape[0]), m = asInt(lhs.shape[1]);
  int k = asInt(lhs.shape[2]), n = asInt(rhs.shape[2]);
  View result = planner.allocate(lhs.dtype, {batch, m, n});
  if (result.elements() == 0 || k == 0) {
    mapInto(planner, result, "copy", {0.0});
    return result;
  }
  BlasOperand a = prepare(planner, lhs), b = prepare(planner, rhs);
  cublasHandle_t handle = Blas::of(planner).handle.get();
  auto floats = [](const BlasOperand &operand) { return static_cast<const float *>(operand.data); };
  auto *c = reinterpret_cast<float *>(result.data());
  int64_t resultStride = int64_t{m} * n;
  if (cudaDataType type = cudaTypeOf(result.dtype); type != CUDA_R_32F)
    planner.add("cublasGemmStridedBatchedEx", [=] {
      KIX_CUBLAS(cublasGemmStridedBatchedEx, handle, b.operation, a.operation, n, m, k, &kOne,
                 b.data, type, b.leading, b.batchStride, a.data, type, a.leading, a.batchStride,
                 &kZero, c, type, n, resultStride, batch, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
    });
  else if (batch == 1)
    planner.add("cublasSgemm", [=] {
      KIX_CUBLAS(cublasSgemm, handle, b.operation, a.operation, n, m, k, &kOne, floats(b),
                 b.leading, floats(a), a.leading, &kZero, c, n);
    });
  else
    planner.add("cublasSgemmStridedBatched", [=] {
      KIX_CUBLAS(cublasSgemmStridedBatched, handle, b.operation, a.operation, n, m, k, &kOne,
                 floats(b), b.leading, b.batchStride, floats(a), a.leading, a.batchStride, &kZero,
                 c, n, resultStride, batch);
    });
  return result;
}

/// As torch.matmul: one product if `rhs` is a single matrix, else a batch of them.
View product(Planner &planner, const View &lhs, const View &rhs, const Shape &shape) {
  int64_t k = lhs.shape.back(), n = shape.back();
  if (rhs.rank() == 2) {
    View rows = reshape(planner, lhs, {1, elementsOf(shape, 0, shape.size() - 1), k});
    return *batchedProduct(planner, rows, *rhs.viewedAs({1, k, n})).viewedAs(shape);
  }
  auto batched = [&](const View &operand) {
    Shape full = shape;
    std::copy(operand.shape.end() - 2, operand.shape.end(), full.end() - 2);
    return reshape(planner, operand.broadcastTo(full),
                   {elementsOf(full, 0, full.size() - 2), full.end()[-2], full.back()});
  };
  View left = batched(lhs), right = batched(rhs);
  return *batchedProduct(planner, left, right).viewedAs(shape);
}

Views matmul(const Site &site) {
  return {product(site.planner, site.operand(0), site.operand(1), site.resultShape())};
}

View linearWithBias(const Site &site) {
  Planner &planner = site.planner;
  const View &input = site.operand(0), &weight = site.operand(1);
  int64_t n = weight.shape[0], k = weight.shape[1], m = input.elements() / k;
  View result = site.allocateResult();
  Blas &blas = Blas::of(planner);

  cublasLtMatmulDesc_t description = nullptr;
  KIX_CUBLAS(cublasLtMatmulDescCreate, &description,
             site.allowsTf32() ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F);
  std::shared_ptr<cublasLtMatmulDescOpaque_t> operation(description,
                                                        cublas().cublasLtMatmulDescDestroy);
  auto set = [&](cublasLtMatmulDescAttributes_t name, auto value) {
    KIX_CUBLAS(cublasLtMatmulDescSetAttribute, description, name, &value, sizeof value);
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
  set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
  set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, site.operand(2).data());
  auto layout = [&](int64_t rows, int64_t columns) {
    cublasLtMatrixLayout_t made = nullptr;
    KIX_CUBLAS(cublasLtMatrixLayoutCreate, &made, cudaTypeOf(input.dtype), rows, columns, rows);
    return std::shared_ptr<cublasLtMatrixLayoutOpaque_t>(made,
                                                         cublas().cublasLtMatrixLayoutDestroy);
  };
  auto wLayout = layout(k, n), xLayout = layout(k, m), yLayout = layout(n, m);

  cublasLtMatmulPreference_t preference = nullptr;
  KIX_CUBLAS(cublasLtMatmulPreferenceCreate, &preference);
  std::shared_ptr<void> owner(preference, cublas().cublasLtMatmulPreferenceDestroy);
  KIX_CUBLAS(cublasLtMatmulPreferenceSetAttribute, preference,
             CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &kLtWorkspaceBytes,
             sizeof kLtWorkspaceBytes);
  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  KIX_CUBLAS(cublasLtMatmulAlgoGetHeuristic, blas.lt.get(), description, wLayout.get(),
             xLayout.get(), yLayout.get(), yLayout.get(), preference, 1, &best, &found);
  if (found == 0)
    throw BaselineUnavailable("has no cuBLASLt algorithm");

  planner.add("cublasLtMatmul", [=, &blas, w = weight.data(), x = input.data(), y = result.data(),
                                 stream = planner.device.stream()] {
    KIX_CUBLAS(cublasLtMatmul, blas.lt.get(), operation.get(), &kOne, w, wLayout.get(), x,
               xLayout.get(), &kZero, y, yLayout.get(), y, yLayout.get(), &best.algo,
               blas.workspace.pointer(), kLtWorkspaceBytes, stream);
  });
  return result;
}

Views linear(const Site &site) {
  const View &weight = site.operand(1), &bias = site.operand(2);
  // cuBLASLt's heuristic assumes 256-byte alignment.
  auto suitsLt = [](const View &view) {
    return view && view.elements() > 0 && view.isDense() && view.isAligned(256);
  };
  if (std::ranges::all_of(site.operands, suitsLt) && weight.shape[0] > 1 && weight.shape[1] > 1)
    return {linearWithBias(site)};
  View result = product(site.planner, site.operand(0), weight.transposed(), site.resultShape());
  if (bias)
    mapInto(site.planner, result, "add", {result, bias});
  return {result};
}

/// As PyTorch's `math` backend, in f32.
Views attention(const Site &site) {
  Planner &planner = site.planner;
  planner.caveats.insert("attention runs unfused, and eager has a fused kernel that is faster");
  const Shape &rows = site.operand(0).shape, &keys = site.operand(1).shape;
  int64_t groups = keys[1], shared = rows[1] / groups, length = rows[2];
  auto grouped = [&](size_t index, int64_t heads) {
    View operand = converted(planner, site.operand(index), DType::F32);
    return *operand.viewedAs({rows[0], groups, heads, operand.shape[2], operand.shape[3]});
  };
  Shape shape{rows[0], groups, shared, length, keys[2]}, byHead{rows[0], rows[1], length, keys[2]};
  View query = map(planner, "mul", {grouped(0, shared), site.real("scale")});
  View scores = *product(planner, query, grouped(1, 1).transposed(), shape).viewedAs(byHead);
  if (const View &mask = site.operand(3); mask && mask.dtype == DType::Bool)
    mapInto(planner, scores, "where", {mask, scores, -HUGE_VAL});
  else if (mask)
    mapInto(planner, scores, "add", {scores, mask});
  if (site.flag("causal")) {
    View row = iota(planner, {DType::F32, {length, 1}}),
         column = iota(planner, {DType::F32, {keys[2]}});
    View kept = map(planner, "le", {column.broadcastTo({length, keys[2]}), row}, DType::Bool);
    mapInto(planner, scores, "where", {kept, scores, -HUGE_VAL});
  }
  View weights = *softmax(planner, scores, 3, device::RowResult::SoftmaxOrZero).viewedAs(shape);
  shape.back() = site.resultShape().back();
  View result = product(planner, weights, grouped(2, 1), shape);
  return {converted(planner, *result.viewedAs(site.resultShape()), site.resultType().dtype)};
}

} // namespace

Library openCublasLt() { return Library(concat("libcublasLt.so.", CUBLAS_VER_MAJOR)); }

std::string cublasVersion() {
  size_t version = cublas().cublasLtGetVersion();
  return concat(version / 10000, ".", version / 100 % 100, ".", version % 100);
}

PlanTable productPlans() {
  return {{"matmul", matmul}, {"linear", linear}, {"attention", attention}};
}

} // namespace kix::ref
