// Batch norm and recurrent layers on cuDNN.
#include "Cudnn.h"

namespace kix::ref {
namespace {

View constantVector(Planner &planner, int64_t count, double value) {
  return planner.constant(HostTensor::of(DType::F32, {count}, std::vector<double>(count, value)));
}

/// The tensor in which a running statistic is updated: the state itself if it can be.
View updatable(const Site &site, size_t operand, size_t result) {
  if (site.updates[result] && site.updates[result].memory == site.operand(operand).memory)
    return site.updates[result];
  View copy = site.allocateResult(result);
  copyInto(site.planner, copy, site.operand(operand));
  return copy;
}

/// For what cuDNN's calls were not tried on, or refuse.
Views batchNormFromPlainKernels(const Site &site) {
  Planner &planner = site.planner;
  planner.caveats.insert("this batch norm is put together from plain kernels, in more passes "
                         "than eager's");
  const View &input = site.operand(0);
  auto channels = [&](size_t operand) { return perChannel(site.operand(operand), input.rank()); };
  Shape axes = axesLast(input.rank(), {1});
  axes.pop_back();
  bool training = site.flag("training");
  View mean = training ? meanOf(planner, input, axes) : channels(3);
  View variance = training ? biasedVarianceOf(planner, input, axes) : channels(4);
  View scale = map(planner, "rsqrt", {map(planner, "add", {variance, site.real("eps")})});
  if (site.operand(1))
    mapInto(planner, scale, "mul", {scale, channels(1)});
  View scaled = map(planner, "sub", {input, mean});
  mapInto(planner, scaled, "mul", {scaled, scale});
  MapArgument shift = site.operand(2) ? MapArgument(channels(2)) : 0.0;
  Views results{map(planner, "add", {scaled, shift}, input.dtype)};

  double momentum = site.real("momentum");
  auto count = static_cast<double>(input.shape[0] * elementsOf(input.shape, 2, input.rank()));
  for (size_t i = 1; i < site.op.results.size(); ++i) {
    View kept = map(planner, "mul", {channels(2 + i), 1 - momentum});
    View added = i == 1 ? map(planner, "mul", {mean, momentum})
                        : map(planner, "mul", {variance, momentum * count / (count - 1)});
    View next = map(planner, "add", {kept, added}, site.resultType(i).dtype);
    results.push_back(*next.viewedAs(site.resultShape(i)));
  }
  return results;
}

struct BatchNormTensors {
  cudnnBatchNormMode_t mode;
  TensorDescriptor data, channels;
  char *x, *y, *weight, *bias, *mean, *variance;
};

void addBatchNormTraining(const Site &site, const BatchNormTensors &t) {
  Planner &planner = site.planner;
  cudnnHandle_t handle = cudnnHandle(planner);
  constexpr cudnnBatchNormOps_t kOps = CUDNN_BATCHNORM_OPS_BN;
  size_t workBytes = 0, reserveBytes = 0;
  KIX_CUDNN(cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize, handle, t.mode, kOps,
            t.data.get(), nullptr, t.data.get(), t.channels.get(), nullptr, &workBytes);
  KIX_CUDNN(cudnnGetBatchNormalizationTrainingExReserveSpaceSize, handle, t.mode, kOps, nullptr,
            t.data.get(), &reserveBytes);
  planner.reserveWorkspace(workBytes);
  Shape channels{site.resultShape()[1]};
  View savedMean = planner.allocate(DType::F32, channels);
  View savedScale = planner.allocate(DType::F32, channels);
  View reserve = planner.allocate(DType::U8, {static_cast<int64_t>(reserveBytes)});
  planner.add(
      "cudnnBatchNormalizationForwardTrainingEx",
      [=, &planner, momentum = site.real("momentum"), eps = site.real("eps"),
       savedMean = savedMean.data(), savedScale = savedScale.data(), reserve = reserve.data()] {
        KIX_CUDNN(cudnnBatchNormalizationForwardTrainingEx, handle, t.mode, kOps, &kCudnnOne,
                  &kCudnnZero, t.data.get(), t.x, nullptr, nullptr, t.data.get(), t.y,
                  t.channels.get(), t.weight, t.bias, momentum, t.mean, t.variance, eps, savedMean,
                  savedScale, nullptr, planner.workspace(), workBytes, reserve, reserveBytes);
      });
}

Views batchNorm(const Site &site) {
  Planner &planner = site.planner;
  const Shape &shape = site.resultShape();
  bool training = site.flag("training"), flat = shape.size() == 2;
  bool allF32 =
      std::ranges::all_of(site.operands, [](const View &v) { return v.dtype == DType::F32; });
  if (!allF32 || shape.size() > 5 || elementsOf(shape) == 0 ||
      !fitsPlainDescriptor(site.operand(0)))
    return batchNormFromPlainKernels(site);

  View input = dense(planner, site.operand(0));
  View weight =
      site.operand(1) ? dense(planner, site.operand(1)) : constantVector(planner, shape[1], 1);
  View bias =
      site.operand(2) ? dense(planner, site.operand(2)) : constantVector(planner, shape[1], 0);
  Views results{site.allocateResult()};
  View mean, variance;
  if (!training) {
    mean = dense(planner, site.operand(3));
    variance = dense(planner, site.operand(4));
  } else if (site.operand(3)) {
    mean = results.emplace_back(updatable(site, 3, 1));
    variance = results.emplace_back(updatable(site, 4, 2));
  }
  BatchNormTensors t{flat && training ? CUDNN_BATCHNORM_SPATIAL_PERSISTENT
                                      : CUDNN_BATCHNORM_SPATIAL,
                     describeDense(DType::F32, shape),
                     describeDense(DType::F32, perChannel(weight, input.rank()).shape),
                     input.data(),
                     results[0].data(),
                     weight.data(),
                     bias.data(),
                     mean.data(),
                     variance.data()};
  // Eager has kernels of its own for [N, C]. The nearest call sees one channels-last image.
  if (flat)
    KIX_CUDNN(cudnnSetTensor4dDescriptor, t.data.get(), CUDNN_TENSOR_NHWC, CUDNN_DATA_FLOAT, 1,
              asInt(shape[1]), asInt(shape[0]), 1);
  if (training)
    addBatchNormTraining(site, t);
  else
    planner.add("cudnnBatchNormalizationForwardInference",
                [t, handle = cudnnHandle(planner), eps = site.real("eps")] {
                  KIX_CUDNN(cudnnBatchNormalizationForwardInference, handle, t.mode, &kCudnnOne,
                            &kCudnnZero, t.data.get(), t.x, t.data.get(), t.y, t.channels.get(),
                            t.weight, t.bias, t.mean, t.variance, eps);
                });
  return results;
}

struct CellKind {
  cudnnRNNMode_t mode;
  int gates;
  /// Up to this width, eager asks for the algorithm that keeps the weights on chip.
  int smallWidth;
};

const std::map<std::string, CellKind> kCellKinds = {{"gru", {CUDNN_GRU, 3, 192}},
                                                    {"lstm", {CUDNN_LSTM, 4, 192}},
                                                    {"tanh", {CUDNN_RNN_TANH, 1, 384}},
                                                    {"relu", {CUDNN_RNN_RELU, 1, 384}}};

std::shared_ptr<cudnnRNNDataStruct> describeSequence(const View &sequence) {
  auto data =
      makeDescriptor(cudnn().cudnnCreateRNNDataDescriptor, cudnn().cudnnDestroyRNNDataDescriptor);
  int steps = asInt(sequence.shape[0]), batch = asInt(sequence.shape[1]);
  std::vector<int> lengths(batch, steps);
  KIX_CUDNN(cudnnSetRNNDataDescriptor, data.get(), cudnnTypeOf(sequence.dtype),
            CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_UNPACKED, steps, batch, asInt(sequence.shape[2]),
            lengths.data(), nullptr);
  return data;
}

/// Copies the weights into cuDNN's space, which has the gates in PyTorch's order: first those of
/// the input, then those of the state. A module's weights are views of that space, so packing them
/// is not timed; but weights that the problem computes are packed in each run.
View packWeights(const Site &site, cudnnRNNDescriptor_t rnn, int gates) {
  constexpr size_t kFirstWeight = 3;
  Planner &planner = site.planner;
  cudnnHandle_t handle = cudnnHandle(planner);
  size_t bytes = 0;
  KIX_CUDNN(cudnnGetRNNWeightSpaceSize, handle, rnn, &bytes);
  View space = planner.allocateForGood(DType::U8, {static_cast<int64_t>(bytes)});
  space.memory->fill(0);
  TensorDescriptor matrixTensor = makeTensorDescriptor(), biasTensor = makeTensorDescriptor();
  size_t perPass = site.flag("bias") ? 4 : 2;
  for (size_t i = 0; i + kFirstWeight < site.operands.size(); ++i) {
    View weight = dense(planner, site.operand(kFirstWeight + i));
    auto &list = planner.given.contains(weight.memory.get()) ? planner.packing : planner.steps;
    int64_t gateBytes = weight.bytes() / gates;
    for (int gate = 0; gate < gates; ++gate) {
      void *matrix = nullptr, *bias = nullptr;
      KIX_CUDNN(cudnnGetRNNWeightParams, handle, rnn, static_cast<int>(i / perPass), bytes,
                space.data(), static_cast<int>(i % 2) * gates + gate, matrixTensor.get(), &matrix,
                biasTensor.get(), &bias);
      list.push_back(planner.copyStep(i % perPass < 2 ? matrix : bias,
                                      weight.data() + gate * gateBytes, gateBytes));
    }
  }
  return space;
}

Views rnn(const Site &site) {
  Planner &planner = site.planner;
  const CellKind &kind = kCellKinds.at(site.fn());
  Shape order = site.flag("batch_first") ? Shape{1, 0, 2} : Shape{0, 1, 2};
  View input = dense(planner, site.operand(0).permuted(order));
  View hidden = dense(planner, site.operand(1)), cell = dense(planner, site.operand(2));
  int directions = site.flag("bidirectional") ? 2 : 1, width = asInt(hidden.shape[2]);
  View output =
      planner.allocate(input.dtype, {input.shape[0], input.shape[1], directions * hidden.shape[2]});
  Views results{output.permuted(order), site.allocateResult(1)};
  if (cell)
    results.push_back(site.allocateResult(2));
  if (output.elements() == 0)
    return results;

  cudnnHandle_t handle = cudnnHandle(planner);
  auto dropout =
      makeDescriptor(cudnn().cudnnCreateDropoutDescriptor, cudnn().cudnnDestroyDropoutDescriptor);
  KIX_CUDNN(cudnnSetDropoutDescriptor, dropout.get(), handle, 0, nullptr, 0, 0);
  auto network =
      makeDescriptor(cudnn().cudnnCreateRNNDescriptor, cudnn().cudnnDestroyRNNDescriptor);
  cudnnMathType_t math = input.dtype != DType::F32 ? CUDNN_TENSOR_OP_MATH
                         : site.allowsTf32()       ? CUDNN_DEFAULT_MATH
                                                   : CUDNN_FMA_MATH;
  KIX_CUDNN(cudnnSetRNNDescriptor_v8, network.get(),
            width <= kind.smallWidth ? CUDNN_RNN_ALGO_PERSIST_STATIC_SMALL_H
                                     : CUDNN_RNN_ALGO_STANDARD,
            kind.mode, CUDNN_RNN_DOUBLE_BIAS,
            directions == 2 ? CUDNN_BIDIRECTIONAL : CUDNN_UNIDIRECTIONAL, CUDNN_LINEAR_INPUT,
            cudnnTypeOf(input.dtype), CUDNN_DATA_FLOAT, math, asInt(input.shape[2]), width, width,
            asInt(hidden.shape[0]) / directions, dropout.get(), CUDNN_RNN_PADDED_IO_ENABLED);
  View weights = packWeights(site, network.get(), kind.gates);

  auto inputData = describeSequence(input), outputData = describeSequence(output);
  TensorDescriptor state = describeDense(hidden.dtype, hidden.shape, 3);
  size_t workBytes = 0, reserveBytes = 0;
  KIX_CUDNN(cudnnGetRNNTempSpaceSizes, handle, network.get(), CUDNN_FWD_MODE_TRAINING,
            inputData.get(), &workBytes, &reserveBytes);
  planner.reserveWorkspace(workBytes);
  View reserve = planner.allocate(DType::U8, {static_cast<int64_t>(reserveBytes)});
  planner.add("cudnnRNNForward",
              [=, &planner, keptAlive = dropout, x = input.data(), y = output.data(),
               h0 = hidden.data(), c0 = cell.data(), hn = results[1].data(),
               cn = cell ? results[2].data() : nullptr, reserve = reserve.data()] {
                KIX_CUDNN(cudnnRNNForward, handle, network.get(), CUDNN_FWD_MODE_TRAINING, nullptr,
                          inputData.get(), x, outputData.get(), y, state.get(), h0, hn, state.get(),
                          c0, cn, weights.bytes(), weights.data(), workBytes, planner.workspace(),
                          reserveBytes, reserve);
              });
  return results;
}

} // namespace

PlanTable layerPlans() { return {{"batch_norm", batchNorm}, {"rnn", rnn}}; }

} // namespace kix::ref
