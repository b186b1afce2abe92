// Convolution through cuDNN's graph API.
#include "Cudnn.h"

namespace kix::ref {
namespace {

using Attribute = cudnnBackendAttributeName_t;
using AttributeType = cudnnBackendAttributeType_t;

/// A descriptor of the graph API. Copies share it, and it keeps alive those that it refers to.
class Descriptor {
public:
  explicit Descriptor(cudnnBackendDescriptorType_t type) {
    KIX_CUDNN(cudnnBackendCreateDescriptor, type, &raw);
    owner.reset(raw, cudnn().cudnnBackendDestroyDescriptor);
  }

  template <typename Value>
  Descriptor &set(Attribute name, AttributeType type, const Value &value) {
    KIX_CUDNN(cudnnBackendSetAttribute, raw, name, type, 1, &value);
    return *this;
  }
  Descriptor &set(Attribute name, const Shape &values) {
    KIX_CUDNN(cudnnBackendSetAttribute, raw, name, CUDNN_TYPE_INT64, std::ssize(values),
              values.data());
    return *this;
  }
  Descriptor &set(Attribute name, const Descriptor &other) {
    referred.push_back(other);
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, other.raw);
  }
  Descriptor &finalize() {
    KIX_CUDNN(cudnnBackendFinalize, raw);
    return *this;
  }
  /// Returns how many values the attribute has.
  int64_t get(Attribute name, AttributeType type, int64_t room, void *values) const {
    int64_t count = 0;
    KIX_CUDNN(cudnnBackendGetAttribute, raw, name, type, room, &count, values);
    return count;
  }

  cudnnBackendDescriptor_t raw = nullptr;

private:
  std::vector<Descriptor> referred;
  std::shared_ptr<void> owner;
};

const Shape kTensorIds = {'x', 'w', 'y'};

Descriptor describeTensor(int64_t id, const View &view) {
  // cuDNN has no 1D convolution: [N, C, L] becomes [N, C, 1, L].
  Shape shape = view.shape;
  if (shape.size() == 3)
    shape.insert(shape.begin() + 2, 1);
  int64_t alignment = 32;
  while (!view.isAligned(alignment))
    alignment /= 2;
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, id)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, cudnnTypeOf(view.dtype))
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, shape)
      .set(CUDNN_ATTR_TENSOR_STRIDES, denseStrides(shape))
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, alignment)
      .finalize();
}

Descriptor describeWindow(const Site &site) {
  auto atLeast2d = [&](const char *name, int64_t neutral) {
    Shape values = site.integers(name);
    if (values.size() == 1)
      values.insert(values.begin(), neutral);
    return values;
  };
  Shape stride = atLeast2d("stride", 1), padding = atLeast2d("padding", 0);
  return Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
      .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
      .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
      .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, int64_t{std::ssize(stride)})
      .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, stride)
      .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, padding)
      .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, padding)
      .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, atLeast2d("dilation", 1))
      .finalize();
}

/// `tensors` are the input, the weight and the result.
Descriptor describeOperation(const Site &site, const Views &tensors) {
  Descriptor x = describeTensor(kTensorIds[0], tensors[0]);
  Descriptor w = describeTensor(kTensorIds[1], tensors[1]);
  Descriptor y = describeTensor(kTensorIds[2], tensors[2]);
  // A transposed convolution is the data gradient of the one that maps its result to its input.
  if (site.op.kind == "conv_transpose")
    return Descriptor(CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR)
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY, x)
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W, w)
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, y)
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC, describeWindow(site))
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA, CUDNN_TYPE_FLOAT, kCudnnOne)
        .set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA, CUDNN_TYPE_FLOAT, kCudnnZero)
        .finalize();
  return Descriptor(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, x)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, w)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, y)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, describeWindow(site))
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_TYPE_FLOAT, kCudnnOne)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, CUDNN_TYPE_FLOAT, kCudnnZero)
      .finalize();
}

/// Best first.
std::vector<Descriptor> proposedEngines(const Descriptor &graph, cudnnBackendHeurMode_t mode) {
  Descriptor heuristic = Descriptor(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
                             .set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
                             .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode)
                             .finalize();
  auto results = [&](int64_t room, void *values) {
    return heuristic.get(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, room,
                         values);
  };
  std::vector<Descriptor> engines;
  std::vector<cudnnBackendDescriptor_t> raw(results(0, nullptr));
  for (cudnnBackendDescriptor_t &slot : raw)
    slot = engines.emplace_back(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).raw;
  if (!raw.empty())
    engines.erase(engines.begin() + results(std::ssize(raw), static_cast<void *>(raw.data())),
                  engines.end());
  return engines;
}

bool isPreciseEnough(const Descriptor &configuration, bool allowsTensorCores) {
  Descriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  configuration.get(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                    static_cast<void *>(&engine.raw));
  std::vector<cudnnBackendNumericalNote_t> notes(CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  notes.resize(engine.get(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                          std::ssize(notes), notes.data()));
  return std::ranges::count(notes, CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS) == 0 &&
         (allowsTensorCores || std::ranges::count(notes, CUDNN_NUMERICAL_NOTE_TENSOR_CORE) == 0);
}

/// Builds the engine's plan and runs it once, since some fail only then.
Enqueue tryEngine(Planner &planner, const Descriptor &graph, const Descriptor &configuration,
                  const Views &tensors) {
  cudnnHandle_t handle = cudnnHandle(planner);
  Descriptor plan = Descriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
                        .set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle)
                        .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration)
                        .finalize();
  int64_t workspaceBytes = 0;
  plan.get(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &workspaceBytes);
  planner.reserveWorkspace(workspaceBytes);
  std::array<void *, 3> pointers{tensors[0].data(), tensors[1].data(), tensors[2].data()};
  Enqueue run = [&planner, handle, keptAlive = graph, plan, pointers] {
    Descriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    pack.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, kTensorIds);
    KIX_CUDNN(cudnnBackendSetAttribute, pack.raw, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS,
              CUDNN_TYPE_VOID_PTR, std::ssize(pointers),
              static_cast<const void *>(pointers.data()));
    pack.set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, planner.workspace())
        .finalize();
    KIX_CUDNN(cudnnBackendExecute, handle, plan.raw, pack.raw);
  };
  run();
  return run;
}

void addConvolution(const Site &site, const Views &tensors) {
  Planner &planner = site.planner;
  Descriptor graph =
      Descriptor(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
          .set(CUDNN_ATTR_OPERATIONGRAPH_OPS, describeOperation(site, tensors))
          .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, cudnnHandle(planner))
          .finalize();
  std::string lastError = "none was proposed";
  for (cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_INSTANT, CUDNN_HEUR_MODE_FALLBACK}) {
    for (const Descriptor &configuration : proposedEngines(graph, mode)) {
      if (!isPreciseEnough(configuration, site.allowsTf32() || tensors[0].dtype != DType::F32))
        continue;
      try {
        return planner.add("cudnnBackendExecute",
                           tryEngine(planner, graph, configuration, tensors));
      } catch (const OutOfMemory &) {
        throw; // An engine that needs less would not be eager's.
      } catch (const DeviceFault &) {
        throw;
      } catch (const Error &error) {
        lastError = error.what();
      }
    }
  }
  throw BaselineUnavailable("has no cuDNN engine: ", lastError);
}

/// Eager too makes a second pass for this, with a kernel of its own.
void addBias(Planner &planner, const View &result, const View &vector) {
  View bias = perChannel(dense(planner, vector), result.rank());
  if (result.dtype != DType::F32 || !fitsPlainDescriptor(result))
    return mapInto(planner, result, "add", {result, bias});
  planner.add("cudnnAddTensor",
              [handle = cudnnHandle(planner), from = bias.data(), to = result.data(),
               fromTensor = describeDense(bias.dtype, bias.shape),
               toTensor = describeDense(result.dtype, result.shape)] {
                KIX_CUDNN(cudnnAddTensor, handle, &kCudnnOne, fromTensor.get(), from, &kCudnnOne,
                          toTensor.get(), to);
              });
}

/// cuDNN has no output padding as large as the stride. This computes every position that any tap
/// reaches, and copies the wanted ones into zeros.
void addByCropping(const Site &site, const Views &tensors) {
  site.planner.caveats.insert("an output padding as large as the stride takes two more passes");
  Shape padding = site.integers("padding"), extra = site.integers("output_padding");
  View to = tensors[2];
  Shape shape = to.shape;
  for (size_t d = 0; d < padding.size(); ++d)
    shape[2 + d] += 2 * padding[d] - extra[d];
  View from = site.planner.allocate(to.dtype, shape);
  GraphOp unpadded = site.op;
  unpadded.attributes["padding"] = Shape(padding.size());
  addConvolution({OpView(site.graph, unpadded), site.planner, site.operands},
                 {tensors[0], tensors[1], from});
  mapInto(site.planner, to, "copy", {0.0});
  for (int d = 2; d < to.rank(); ++d) {
    int64_t count = std::clamp<int64_t>(shape[d] - padding[d - 2], 0, to.shape[d]);
    from = from.narrowed(d, padding[d - 2], count);
    to = to.narrowed(d, 0, count);
  }
  copyInto(site.planner, to, from);
}

Views convolution(const Site &site) {
  if (elementsOf(site.resultShape()) == 0)
    return {site.allocateResult()};
  int64_t groups = site.integer("groups");
  if (site.op.kind == "conv" && groups > 1 && groups == site.operand(0).shape[1])
    return {depthwiseConvolution(site)};
  if (!site.operand(0).isDense())
    site.planner.caveats.insert("a strided input is copied before its convolution, where eager may "
                                "use a channels-last kernel");
  Views tensors{dense(site.planner, site.operand(0)), dense(site.planner, site.operand(1)),
                site.allocateResult()};
  if (site.has("output_padding") &&
      !std::ranges::equal(site.integers("output_padding"), site.integers("stride"), std::less()))
    addByCropping(site, tensors);
  else
    addConvolution(site, tensors);
  if (site.operand(2))
    addBias(site.planner, tensors[2], site.operand(2));
  return {tensors[2]};
}

} // namespace

PlanTable convolutionPlans() { return {{"conv", convolution}, {"conv_transpose", convolution}}; }

} // namespace kix::ref
