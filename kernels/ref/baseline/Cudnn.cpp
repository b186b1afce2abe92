#include "Cudnn.h"

namespace kix::ref {

Cudnn::Cudnn() {
  openCublasLt();
  Library library(concat("libcudnn.so.", CUDNN_MAJOR));
  KIX_CUDNN_CALLS(KIX_RESOLVE_LIBRARY_CALL)
}

const Cudnn &cudnn() {
  static const Cudnn calls;
  return calls;
}

std::string cudnnVersion() {
  size_t version = cudnn().cudnnGetVersion();
  return concat(version / 10000, ".", version / 100 % 100, ".", version % 100);
}

void checkCudnn(cudnnStatus_t status, const char *call) {
  if (CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED)
    status = CUDNN_STATUS_NOT_SUPPORTED;
  checkStatus(status, call, CUDNN_STATUS_NOT_SUPPORTED,
              CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED);
}

class Dnn {
public:
  std::shared_ptr<cudnnContext> handle = makeDescriptor(cudnn().cudnnCreate, cudnn().cudnnDestroy);
};

cudnnHandle_t cudnnHandle(Planner &planner) {
  if (!planner.dnn) {
    planner.dnn = std::make_shared<Dnn>();
    KIX_CUDNN(cudnnSetStream, planner.dnn->handle.get(), planner.device.stream());
  }
  return planner.dnn->handle.get();
}

cudnnDataType_t cudnnTypeOf(DType type) {
  if (type == DType::F32)
    return CUDNN_DATA_FLOAT;
  return type == DType::F16 ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16;
}

TensorDescriptor makeTensorDescriptor() {
  return makeDescriptor(cudnn().cudnnCreateTensorDescriptor, cudnn().cudnnDestroyTensorDescriptor);
}

TensorDescriptor describeDense(DType type, Shape shape, size_t leastRank) {
  shape.resize(std::max(shape.size(), leastRank), 1);
  std::vector<int> extents, strides;
  std::ranges::transform(shape, std::back_inserter(extents), asInt);
  std::ranges::transform(denseStrides(shape), std::back_inserter(strides), asInt);
  TensorDescriptor tensor = makeTensorDescriptor();
  KIX_CUDNN(cudnnSetTensorNdDescriptor, tensor.get(), cudnnTypeOf(type), asInt(std::ssize(shape)),
            extents.data(), strides.data());
  return tensor;
}

} // namespace kix::ref
