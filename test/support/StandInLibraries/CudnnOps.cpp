// The handle, tensor descriptors, bias and batch norm.
#include "Cudnn.h"

using namespace kix;
using namespace kix::test;

namespace {

bool isOneAndZero(const void *alpha, const void *beta) {
  return *static_cast<const float *>(alpha) == 1 && *static_cast<const float *>(beta) == 0;
}

bool isPerChannelOf(const cudnnTensorStruct &channels, const cudnnTensorStruct &data) {
  return channels.shape.size() == data.shape.size() && channels.shape[1] == data.shape[1] &&
         channels.elements() == data.shape[1];
}

/// The offsets of one channel's elements.
Shape offsetsIn(const cudnnTensorStruct &tensor, int64_t channel) {
  Shape offsets;
  int64_t plane = ref::elementsOf(tensor.shape, 2, tensor.shape.size());
  for (int64_t i = 0; i < tensor.shape[0] * plane; ++i)
    offsets.push_back(tensor.offset((i / plane * tensor.shape[1] + channel) * plane + i % plane));
  return offsets;
}

struct BatchNorm {
  cudnnTensorStruct tensor;
  Elements x, y, weight, bias, runningMean, runningVariance;
  double eps;
  std::optional<double> momentum; ///< Only in training.

  cudnnStatus_t validate(cudnnBatchNormMode_t mode, const cudnnTensorStruct &result,
                         const cudnnTensorStruct &channels) const {
    REQUIRE(mode != CUDNN_BATCHNORM_PER_ACTIVATION && tensor.shape.size() <= 5);
    REQUIRE(result.shape == tensor.shape && result.strides == tensor.strides);
    REQUIRE(tensor.isHeldAt(x.data) && tensor.isHeldAt(y.data) && isPerChannelOf(channels, tensor));
    REQUIRE(channels.isHeldAt(weight.data) && channels.isHeldAt(bias.data));
    if (!momentum || runningMean.data || runningVariance.data)
      REQUIRE(channels.isHeldAt(runningMean.data) && channels.isHeldAt(runningVariance.data));
    return kDone;
  }

  void operator()() const {
    for (int64_t c = 0; c < tensor.shape[1]; ++c) {
      Shape offsets = offsetsIn(tensor, c);
      auto count = static_cast<double>(offsets.size());
      double mean = 0, variance = 0;
      for (int64_t at : offsets)
        mean += x[at] / count;
      for (int64_t at : offsets)
        variance += (x[at] - mean) * (x[at] - mean) / count;
      if (!momentum) {
        mean = runningMean[c];
        variance = runningVariance[c];
      } else if (runningMean.data) {
        runningMean.set(c, std::lerp(runningMean[c], mean, *momentum));
        runningVariance.set(
            c, std::lerp(runningVariance[c], variance * count / (count - 1), *momentum));
      }
      for (int64_t at : offsets)
        y.set(at, (x[at] - mean) / std::sqrt(variance + eps) * weight[c] + bias[c]);
    }
  }
};

} // namespace

extern "C" {

size_t cudnnGetVersion() { return 91900; }

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
  *handle = new cudnnContext;
  return kDone;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  delete handle;
  return kDone;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return kDone;
}

cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t *tensor) {
  *tensor = new cudnnTensorStruct;
  return kDone;
}

cudnnStatus_t cudnnDestroyTensorDescriptor(cudnnTensorDescriptor_t tensor) {
  delete tensor;
  return kDone;
}

cudnnStatus_t cudnnSetTensorNdDescriptor(cudnnTensorDescriptor_t tensor, cudnnDataType_t type,
                                         int rank, const int extents[], const int strides[]) {
  REQUIRE(rank >= 3 && rank <= CUDNN_DIM_MAX);
  *tensor = {typeOf(type), Shape(extents, extents + rank), Shape(strides, strides + rank)};
  REQUIRE(tensor->elements() > 0 && tensor->elements() <= INT32_MAX);
  return kDone;
}

cudnnStatus_t cudnnSetTensor4dDescriptor(cudnnTensorDescriptor_t tensor, cudnnTensorFormat_t format,
                                         cudnnDataType_t type, int n, int c, int h, int w) {
  REQUIRE(format == CUDNN_TENSOR_NHWC);
  return cudnnSetTensorNdDescriptor(tensor, type, 4, std::array{n, c, h, w}.data(),
                                    std::array{h * w * c, 1, w * c, c}.data());
}

cudnnStatus_t cudnnAddTensor(cudnnHandle_t handle, const void *alpha,
                             cudnnTensorDescriptor_t fromTensor, const void *from, const void *beta,
                             cudnnTensorDescriptor_t toTensor, void *to) {
  REQUIRE(isPerChannelOf(*fromTensor, *toTensor) && toTensor->shape.size() >= 4);
  REQUIRE(fromTensor->isHeldAt(from) && toTensor->isHeldAt(to));
  auto add = [tensor = *toTensor, bias = Elements{from, fromTensor->type},
              y = Elements{to, toTensor->type}, a = *static_cast<const float *>(alpha),
              b = *static_cast<const float *>(beta)] {
    for (int64_t c = 0; c < tensor.shape[1]; ++c)
      for (int64_t at : offsetsIn(tensor, c))
        y.set(at, a * bias[c] + b * y[at]);
  };
  REQUIRE(enqueue(handle->stream, nullptr, 0, add));
  return kDone;
}

cudnnStatus_t cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(
    cudnnHandle_t, cudnnBatchNormMode_t, cudnnBatchNormOps_t, cudnnTensorDescriptor_t,
    cudnnTensorDescriptor_t, cudnnTensorDescriptor_t, cudnnTensorDescriptor_t,
    cudnnActivationDescriptor_t, size_t *bytes) {
  *bytes = 2 * kWorkBytes;
  return kDone;
}

cudnnStatus_t cudnnGetBatchNormalizationTrainingExReserveSpaceSize(
    cudnnHandle_t, cudnnBatchNormMode_t, cudnnBatchNormOps_t, cudnnActivationDescriptor_t,
    cudnnTensorDescriptor_t, size_t *bytes) {
  *bytes = kWorkBytes;
  return kDone;
}

cudnnStatus_t cudnnBatchNormalizationForwardTrainingEx(
    cudnnHandle_t handle, cudnnBatchNormMode_t mode, cudnnBatchNormOps_t ops, const void *alpha,
    const void *beta, cudnnTensorDescriptor_t xTensor, const void *x, cudnnTensorDescriptor_t,
    const void *, cudnnTensorDescriptor_t yTensor, void *y, cudnnTensorDescriptor_t channels,
    const void *weight, const void *bias, double momentum, void *mean, void *variance, double eps,
    void *savedMean, void *savedScale, cudnnActivationDescriptor_t, void *workspace,
    size_t workBytes, void *reserve, size_t reserveBytes) {
  BatchNorm norm{*xTensor, {x}, {y}, {weight}, {bias}, {mean}, {variance}, eps, momentum};
  REQUIRE(norm.validate(mode, *yTensor, *channels) == kDone);
  REQUIRE(ops == CUDNN_BATCHNORM_OPS_BN && isOneAndZero(alpha, beta));
  REQUIRE(workBytes >= 2 * kWorkBytes && reserveBytes >= kWorkBytes);
  for (void *saved : {savedMean, savedScale})
    REQUIRE(enqueue(handle->stream, saved, channels->elements() * sizeof(float), [] {}));
  REQUIRE(enqueue(handle->stream, reserve, reserveBytes, [] {}));
  REQUIRE(enqueue(handle->stream, workspace, workBytes, norm));
  return kDone;
}

cudnnStatus_t cudnnBatchNormalizationForwardInference(
    cudnnHandle_t handle, cudnnBatchNormMode_t mode, const void *alpha, const void *beta,
    cudnnTensorDescriptor_t xTensor, const void *x, cudnnTensorDescriptor_t yTensor, void *y,
    cudnnTensorDescriptor_t channels, const void *weight, const void *bias, const void *mean,
    const void *variance, double eps) {
  BatchNorm norm{*xTensor, {x}, {y}, {weight}, {bias}, {mean}, {variance}, eps};
  REQUIRE(norm.validate(mode, *yTensor, *channels) == kDone && isOneAndZero(alpha, beta));
  REQUIRE(enqueue(handle->stream, nullptr, 0, norm));
  return kDone;
}

} // extern "C"
