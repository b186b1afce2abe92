// cuDNN's calls, its handle and its plain tensor descriptors.
#pragma once

#include "Libraries.h"
#include "Ops.h"

#include <cudnn.h>

// clang-format off
#define KIX_CUDNN_CALLS(CALL) \
  CALL(cudnnCreate) CALL(cudnnDestroy) CALL(cudnnSetStream) CALL(cudnnGetVersion) \
  CALL(cudnnBackendCreateDescriptor) CALL(cudnnBackendDestroyDescriptor) \
  CALL(cudnnBackendSetAttribute) CALL(cudnnBackendGetAttribute) CALL(cudnnBackendFinalize) \
  CALL(cudnnBackendExecute) CALL(cudnnCreateTensorDescriptor) CALL(cudnnDestroyTensorDescriptor) \
  CALL(cudnnSetTensorNdDescriptor) CALL(cudnnSetTensor4dDescriptor) CALL(cudnnAddTensor) \
  CALL(cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize) \
  CALL(cudnnGetBatchNormalizationTrainingExReserveSpaceSize) \
  CALL(cudnnBatchNormalizationForwardTrainingEx) CALL(cudnnBatchNormalizationForwardInference) \
  CALL(cudnnCreateDropoutDescriptor) CALL(cudnnDestroyDropoutDescriptor) \
  CALL(cudnnSetDropoutDescriptor) CALL(cudnnCreateRNNDescriptor) CALL(cudnnDestroyRNNDescriptor) \
  CALL(cudnnSetRNNDescriptor_v8) CALL(cudnnCreateRNNDataDescriptor) \
  CALL(cudnnDestroyRNNDataDescriptor) CALL(cudnnSetRNNDataDescriptor) \
  CALL(cudnnGetRNNWeightSpaceSize) CALL(cudnnGetRNNWeightParams) CALL(cudnnGetRNNTempSpaceSizes) \
  CALL(cudnnRNNForward)
// clang-format on

#define KIX_CUDNN(name, ...) checkCudnn(cudnn().name(__VA_ARGS__), #name)

namespace kix::ref {

struct Cudnn {
  KIX_CUDNN_CALLS(KIX_DECLARE_LIBRARY_CALL)
  Cudnn();
};

const Cudnn &cudnn();
void checkCudnn(cudnnStatus_t status, const char *call);
cudnnHandle_t cudnnHandle(Planner &planner);
cudnnDataType_t cudnnTypeOf(DType type);

/// A descriptor that is destroyed with its last owner.
template <typename Object>
std::shared_ptr<Object> makeDescriptor(cudnnStatus_t (*create)(Object **),
                                       cudnnStatus_t (*destroy)(Object *)) {
  Object *object = nullptr;
  checkCudnn(create(&object), "creating a cuDNN descriptor");
  return {object, destroy};
}

using TensorDescriptor = std::shared_ptr<cudnnTensorStruct>;

TensorDescriptor makeTensorDescriptor();
/// Dense, with trailing extents of 1 up to `leastRank`.
TensorDescriptor describeDense(DType type, Shape shape, size_t leastRank = 4);
/// Calls outside the graph API refuse larger tensors.
inline bool fitsPlainDescriptor(const View &view) { return view.elements() <= INT32_MAX; }

inline constexpr float kCudnnOne = 1, kCudnnZero = 0;

} // namespace kix::ref
