#pragma once

#include "Common.h"
#include "kernels/ref/reference/Array.h"

#include <cudnn.h>

struct cudnnContext {
  CUstream stream = nullptr;
};

struct cudnnTensorStruct {
  kix::DType type = kix::DType::F32;
  kix::ref::Shape shape, strides;

  int64_t elements() const { return kix::ref::elementsOf(shape); }
  /// Of the element at this row-major position.
  int64_t offset(int64_t flat) const { return kix::ref::offsetOf(flat, shape, strides); }
  bool isHeldAt(const void *data) const {
    return elements() > 0 && kix::test::Elements{data, type}.hold(offset(elements() - 1) + 1);
  }
};

namespace kix::test {

constexpr cudnnStatus_t kRefused = CUDNN_STATUS_BAD_PARAM, kDone = CUDNN_STATUS_SUCCESS;
/// What every call that may need a workspace or a reserve asks for.
constexpr size_t kWorkBytes = 1000;

inline DType typeOf(int64_t type) {
  return type == CUDNN_DATA_FLOAT ? DType::F32 : type == CUDNN_DATA_HALF ? DType::F16 : DType::BF16;
}

} // namespace kix::test
