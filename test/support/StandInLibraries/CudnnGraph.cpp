// The graph API, for one convolution.
#include "Cudnn.h"

using namespace kix;
using namespace kix::test;

namespace {

using Attribute = cudnnBackendAttributeName_t;

/// Proposed in this order. Only the last two are of any use.
enum Engine : int64_t { kDownConverts, kNeverBuilds, kTensorCores, kExact, kEngines };

struct Descriptor {
  cudnnBackendDescriptorType_t type;
  bool finalized = false;
  /// Each value widened to 64 bits.
  std::map<Attribute, Shape> values;
  /// Copies, so a descriptor may be destroyed once another has taken it.
  std::map<Attribute, std::shared_ptr<const Descriptor>> parts;
  int64_t engine = 0;

  const Descriptor &operator[](Attribute name) const { return *parts.at(name); }
  int64_t value(Attribute name) const { return values.at(name).at(0); }
};

/// The type that cuDNN's reference gives each attribute.
cudnnBackendAttributeType_t attributeType(Attribute name) {
  switch (name) {
  case CUDNN_ATTR_TENSOR_DATA_TYPE:
  case CUDNN_ATTR_CONVOLUTION_COMP_TYPE:
    return CUDNN_TYPE_DATA_TYPE;
  case CUDNN_ATTR_CONVOLUTION_CONV_MODE:
    return CUDNN_TYPE_CONVOLUTION_MODE;
  case CUDNN_ATTR_ENGINEHEUR_MODE:
    return CUDNN_TYPE_HEUR_MODE;
  case CUDNN_ATTR_OPERATIONGRAPH_HANDLE:
  case CUDNN_ATTR_EXECUTION_PLAN_HANDLE:
    return CUDNN_TYPE_HANDLE;
  case CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS:
  case CUDNN_ATTR_VARIANT_PACK_WORKSPACE:
    return CUDNN_TYPE_VOID_PTR;
  case CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA:
  case CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA:
  case CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA:
  case CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA:
    return CUDNN_TYPE_FLOAT;
  default:
    return CUDNN_TYPE_INT64;
  }
}

/// Named as in the forward convolution, whose x the backward one computes.
struct Convolution {
  bool backward;
  std::array<cudnnTensorStruct, 3> tensors; ///< x, w and y.
  std::array<int64_t, 3> ids, alignments;
  Shape stride, padding, dilation;
  float alpha, beta;
  bool settingsAreEagers;

  /// Throws std::out_of_range if an attribute is missing.
  explicit Convolution(const Descriptor &operation)
      : backward(operation.type == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR) {
#define ROLE(forwardName, backwardName)                                                            \
  (backward ? CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_##backwardName                             \
            : CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_##forwardName)
    std::array roles{ROLE(X, DX), ROLE(W, W), ROLE(Y, DY)};
    const Descriptor &window = operation[ROLE(CONV_DESC, CONV_DESC)];
    alpha = std::bit_cast<float>(static_cast<int32_t>(operation.value(ROLE(ALPHA, ALPHA))));
    beta = std::bit_cast<float>(static_cast<int32_t>(operation.value(ROLE(BETA, BETA))));
#undef ROLE
    for (size_t i = 0; i < roles.size(); ++i) {
      const Descriptor &tensor = operation[roles[i]];
      tensors[i] = {typeOf(tensor.value(CUDNN_ATTR_TENSOR_DATA_TYPE)),
                    tensor.values.at(CUDNN_ATTR_TENSOR_DIMENSIONS),
                    tensor.values.at(CUDNN_ATTR_TENSOR_STRIDES)};
      ids[i] = tensor.value(CUDNN_ATTR_TENSOR_UNIQUE_ID);
      alignments[i] = tensor.value(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT);
    }
    stride = window.values.at(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES);
    padding = window.values.at(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS);
    dilation = window.values.at(CUDNN_ATTR_CONVOLUTION_DILATIONS);
    settingsAreEagers = padding == window.values.at(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS) &&
                        window.value(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS) == std::ssize(stride) &&
                        window.value(CUDNN_ATTR_CONVOLUTION_COMP_TYPE) == CUDNN_DATA_FLOAT &&
                        window.value(CUDNN_ATTR_CONVOLUTION_CONV_MODE) == CUDNN_CROSS_CORRELATION;
  }

  cudnnStatus_t validate() const {
    const Shape &x = tensors[0].shape, &w = tensors[1].shape, &y = tensors[2].shape;
    REQUIRE(settingsAreEagers && alpha == 1 && beta == 0);
    REQUIRE((x.size() == 4 || x.size() == 5) && w.size() == x.size() && y.size() == x.size());
    REQUIRE(stride.size() + 2 == x.size() && x[0] == y[0] && w[0] == y[1]);
    REQUIRE(x[1] % w[1] == 0 && y[1] % (x[1] / w[1]) == 0);
    for (size_t d = 0; d < stride.size(); ++d)
      if (y[d + 2] !=
          (x[d + 2] + 2 * padding[d] - dilation[d] * (w[d + 2] - 1) - 1) / stride[d] + 1)
        return CUDNN_STATUS_BAD_PARAM_SHAPE_MISMATCH;
    return kDone;
  }

  /// The row-major position in x that a position in y meets under one of a filter; -1 in padding.
  int64_t reach(int64_t output, int64_t tap) const {
    const Shape &x = tensors[0].shape, &w = tensors[1].shape, &y = tensors[2].shape;
    int64_t flat = 0, unit = 1;
    for (size_t d = x.size(); d-- > 2; output /= y[d], tap /= w[d], unit *= x[d]) {
      int64_t at = output % y[d] * stride[d - 2] + tap % w[d] * dilation[d - 2] - padding[d - 2];
      if (at < 0 || at >= x[d])
        return -1;
      flat += at * unit;
    }
    int64_t group = output % y[1] / (y[1] / (x[1] / w[1]));
    return flat + (output / y[1] * x[1] + group * w[1] + tap) * unit;
  }

  void run(const std::array<Elements, 3> &data, int64_t engine) const {
    auto operand = [&](int tensor, int64_t flat) {
      double value = data[tensor][tensors[tensor].offset(flat)];
      return engine == kDownConverts ? ref::roundTo(DType::BF16, value)
                                     : asOperand(value, engine == kTensorCores);
    };
    const Shape &y = tensors[2].shape;
    int written = backward ? 0 : 2;
    std::vector<double> sums(tensors[written].elements());
    int64_t filter = tensors[1].elements() / y[1], plane = ref::elementsOf(y, 2, y.size());
    for (int64_t output = 0; output < tensors[2].elements(); ++output)
      for (int64_t tap = 0; tap < filter; ++tap)
        if (int64_t input = reach(output, tap); input >= 0)
          sums[backward ? input : output] += operand(1, output / plane % y[1] * filter + tap) *
                                             (backward ? operand(2, output) : operand(0, input));
    for (int64_t i = 0; i < std::ssize(sums); ++i)
      data[written].set(tensors[written].offset(i), sums[i]);
  }
};

Descriptor &unwrap(cudnnBackendDescriptor_t handle) { return *static_cast<Descriptor *>(handle); }

std::vector<cudnnBackendNumericalNote_t> notesOf(int64_t engine) {
  if (engine == kExact)
    return {};
  if (engine == kDownConverts)
    return {CUDNN_NUMERICAL_NOTE_TENSOR_CORE, CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS};
  return {CUDNN_NUMERICAL_NOTE_TENSOR_CORE};
}

} // namespace

extern "C" {

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                           cudnnBackendDescriptor_t *handle) {
  *handle = new Descriptor{type};
  return kDone;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t handle) {
  delete &unwrap(handle);
  return kDone;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t handle, Attribute name,
                                       cudnnBackendAttributeType_t type, int64_t count,
                                       const void *values) {
  Descriptor &descriptor = unwrap(handle);
  REQUIRE(!descriptor.finalized && count >= 1);
  if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
    const Descriptor &part = unwrap(*static_cast<const cudnnBackendDescriptor_t *>(values));
    REQUIRE(count == 1 && part.finalized);
    descriptor.parts[name] = std::make_shared<Descriptor>(part);
    return kDone;
  }
  REQUIRE(type == attributeType(name));
  bool wide = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_HANDLE || type == CUDNN_TYPE_VOID_PTR;
  Shape &stored = descriptor.values[name] = Shape(count);
  for (int64_t i = 0, bytes = wide ? 8 : 4; i < count; ++i)
    std::memcpy(&stored[i], static_cast<const char *>(values) + i * bytes, bytes);
  return kDone;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t handle) try {
  Descriptor &descriptor = unwrap(handle);
  REQUIRE(!descriptor.finalized);
  descriptor.finalized = true;
  if (descriptor.type == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR) {
    REQUIRE(descriptor.value(CUDNN_ATTR_OPERATIONGRAPH_HANDLE) != 0);
    return Convolution(descriptor[CUDNN_ATTR_OPERATIONGRAPH_OPS]).validate();
  }
  if (descriptor.type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR &&
      descriptor[CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG].engine == kNeverBuilds)
    return CUDNN_STATUS_NOT_SUPPORTED_SHAPE;
  return kDone;
} catch (const std::out_of_range &) {
  return kRefused;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t handle, Attribute name,
                                       cudnnBackendAttributeType_t type, int64_t room,
                                       int64_t *count, void *values) {
  const Descriptor &descriptor = unwrap(handle);
  auto *descriptors = static_cast<cudnnBackendDescriptor_t *>(values);
  REQUIRE(descriptor.finalized);
  *count = 1;
  if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS) {
    *count = kEngines;
    for (int64_t i = 0; i < std::min(room, *count); ++i) {
      REQUIRE(unwrap(descriptors[i]).type == CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
      unwrap(descriptors[i]) = {CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, true, {}, descriptor.parts, i};
    }
  } else if (name == CUDNN_ATTR_ENGINECFG_ENGINE) {
    REQUIRE(room == 1 && unwrap(descriptors[0]).type == CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    unwrap(descriptors[0]) = {CUDNN_BACKEND_ENGINE_DESCRIPTOR, true, {}, {}, descriptor.engine};
  } else if (name == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE) {
    auto notes = notesOf(descriptor.engine);
    *count = std::ssize(notes);
    REQUIRE(type == CUDNN_TYPE_NUMERICAL_NOTE && room >= *count);
    std::ranges::copy(notes, static_cast<cudnnBackendNumericalNote_t *>(values));
  } else {
    REQUIRE(name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE && type == CUDNN_TYPE_INT64);
    *static_cast<int64_t *>(values) = kWorkBytes;
  }
  return kDone;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                                  cudnnBackendDescriptor_t variants) try {
  const Descriptor &engine = unwrap(plan)[CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG],
                   &pack = unwrap(variants);
  REQUIRE(unwrap(plan).finalized && pack.finalized);
  Convolution convolution(
      engine[CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH][CUDNN_ATTR_OPERATIONGRAPH_OPS]);
  const Shape &ids = pack.values.at(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  std::array<Elements, 3> data;
  for (size_t i = 0; i < data.size(); ++i) {
    int64_t address = pack.values.at(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS)
                          .at(std::ranges::find(ids, convolution.ids[i]) - ids.begin());
    data[i] = {std::bit_cast<void *>(address), convolution.tensors[i].type};
    REQUIRE(convolution.tensors[i].isHeldAt(data[i].data) &&
            address % convolution.alignments[i] == 0);
  }
  auto *workspace = std::bit_cast<void *>(pack.value(CUDNN_ATTR_VARIANT_PACK_WORKSPACE));
  REQUIRE(enqueue(handle->stream, workspace, kWorkBytes,
                  [=, chosen = engine.engine] { convolution.run(data, chosen); }));
  return kDone;
} catch (const std::out_of_range &) {
  return kRefused;
}

} // extern "C"
