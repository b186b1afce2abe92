// Result types of the ops in ComputeOps.td.
#include "Call.h"

#include <algorithm>
#include <cmath>

namespace kix::inference {
namespace {

void expectSameType(const GraphTensor &a, const GraphTensor &b) {
  if (a.dtype != b.dtype)
    throw InputError("expects operands of one element type, got ", describe(a), " and ",
                     describe(b));
}

/// The number of dimensions after N and C.
size_t spatialRank(const GraphTensor &input) {
  if (input.shape.size() < 3 || input.shape.size() > 5)
    throw InputError("expects [N, C] and 1 to 3 spatial dimensions, got ", describe(input));
  if (std::count(input.shape.begin() + 2, input.shape.end(), 0) != 0)
    throw InputError("expects no empty spatial dimension, got ", describe(input));
  return input.shape.size() - 2;
}

Results matmul(Call &call) {
  const GraphTensor &lhs = call.floats(0, "lhs", 2), &rhs = call.floats(1, "rhs", 2);
  expectSameType(lhs, rhs);
  if (lhs.shape.back() != rhs.shape.end()[-2])
    throw InputError("cannot multiply ", describe(lhs), " by ", describe(rhs));
  Shape shape = broadcastShapes({lhs.shape.begin(), lhs.shape.end() - 2},
                                {rhs.shape.begin(), rhs.shape.end() - 2});
  shape.push_back(lhs.shape.end()[-2]);
  shape.push_back(rhs.shape.back());
  return {{lhs.dtype, shape}};
}

Results linear(Call &call) {
  GraphTensor result = call.floats(0, "input", 1);
  int64_t features = call.floats(1, "weight", 2).shape[0];
  call.expectShape(1, "weight", {features, result.shape.back()}, result.dtype);
  call.expectShape(2, "bias", {features}, result.dtype);
  result.shape.back() = features;
  return {result};
}

/// What both convolutions share.
struct Convolution {
  GraphTensor input, weight;
  Shape stride, padding, dilation;
  int64_t groups;

  explicit Convolution(Call &call)
      : input(call.floats(0, "input")), weight(call.floats(1, "weight")),
        groups(call.integer("groups", 1)) {
    size_t rank = spatialRank(input);
    expectSameType(input, weight);
    if (weight.shape.size() != input.shape.size() || elementCount(weight.shape) == 0)
      throw InputError("expects a non-empty 'weight' of rank ", rank + 2, ", got ",
                       describe(weight));
    if (weight.shape[0] % groups != 0)
      throw InputError("cannot split ", describe(weight), " into ", groups, " groups");
    stride = call.perDimension("stride", rank, 1);
    padding = call.perDimension("padding", rank, 0);
    dilation = call.perDimension("dilation", rank, 1);
  }

  void expectChannels(int64_t channels) const {
    if (input.shape[1] != channels)
      throw InputError("expects ", channels, " channels for the weight ", describe(weight),
                       ", got ", describe(input));
  }

  int64_t span(size_t d) const { return boundedProduct(dilation[d], weight.shape[d + 2] - 1) + 1; }
};

Results conv(Call &call) {
  Convolution op(call);
  op.expectChannels(boundedProduct(op.weight.shape[1], op.groups));
  Shape shape{op.input.shape[0], op.weight.shape[0]};
  call.expectShape(2, "bias", {shape[1]}, op.input.dtype);
  for (size_t d = 0; d < op.stride.size(); ++d) {
    int64_t padded = op.input.shape[d + 2] + 2 * op.padding[d];
    if (padded < op.span(d))
      throw InputError("has a window of ", op.span(d), " over a padded extent of ", padded);
    shape.push_back((padded - op.span(d)) / op.stride[d] + 1);
  }
  return {{op.input.dtype, shape}};
}

Results convTranspose(Call &call) {
  Convolution op(call);
  op.expectChannels(op.weight.shape[0]);
  Shape extra = call.perDimension("output_padding", op.stride.size(), 0);
  Shape shape{op.input.shape[0], boundedProduct(op.weight.shape[1], op.groups)};
  call.expectShape(2, "bias", {shape[1]}, op.input.dtype);
  for (size_t d = 0; d < op.stride.size(); ++d) {
    if (extra[d] >= std::max(op.stride[d], op.dilation[d]))
      throw InputError("expects 'output_padding' below the stride or the dilation, got ", extra[d]);
    shape.push_back(boundedProduct(op.input.shape[d + 2] - 1, op.stride[d]) - 2 * op.padding[d] +
                    op.span(d) + extra[d]);
    if (shape.back() < 1)
      throw InputError("has a 'padding' of ", op.padding[d], ", which leaves no output");
  }
  return {{op.input.dtype, shape}};
}

Results attention(Call &call) {
  const GraphTensor &query = call.floats(0, "query", 4);
  const Shape &key = call.floats(1, "key", 4).shape, &value = call.floats(2, "value", 4).shape;
  const Shape &rows = query.shape;
  call.expectShape(0, "query", {rows[0], rows[1], rows[2], rows[3]});
  call.expectShape(1, "key", {rows[0], key[1], key[2], rows[3]}, query.dtype);
  call.expectShape(2, "value", {rows[0], key[1], key[2], value[3]}, query.dtype);
  if (key[1] == 0 || rows[1] % key[1] != 0)
    throw InputError("cannot split ", rows[1], " heads into ", key[1], " groups");
  checkExtents({rows[0], rows[1], rows[2], key[2]});
  if (const GraphTensor *mask = call.optional(3)) {
    if (mask->dtype != DType::Bool)
      call.floats(3, "mask");
    expectBroadcastsTo(mask->shape, {rows[0], rows[1], rows[2], key[2]});
  }
  call.flag("causal");
  if (!call.has("scale"))
    call.set("scale", 1 / std::sqrt(static_cast<double>(std::max<int64_t>(rows[3], 1))));
  call.real("scale");
  return {{query.dtype, {rows[0], rows[1], rows[2], value[3]}}};
}

Results rnn(Call &call) {
  constexpr int kFirstWeight = 3;
  std::string cell = call.fn({"gru", "lstm", "tanh", "relu"});
  const GraphTensor &input = call.floats(0, "input", 3), &hidden = call.floats(1, "hidden", 3);
  int64_t directions = call.flag("bidirectional") ? 2 : 1;
  int64_t perCell = call.flag("bias") ? 4 : 2;
  int64_t cells = hidden.shape[0], width = hidden.shape[2];
  int batchAxis = call.flag("batch_first") ? 0 : 1;
  call.expectShape(0, "input", {input.shape[0], input.shape[1], input.shape[2]});
  call.expectShape(1, "hidden", {cells, input.shape[batchAxis], width}, input.dtype);
  if ((cell == "lstm") != (call.optional(2) != nullptr))
    throw InputError("expects 'cell' for lstm and 'none' in its place otherwise");
  call.expectShape(2, "cell", hidden.shape, input.dtype);
  if (input.shape[1 - batchAxis] == 0 || input.shape[2] == 0 || width == 0 || cells == 0 ||
      cells % directions != 0)
    throw InputError("expects at least one step, feature and whole layer, got ", describe(input),
                     " and ", describe(hidden));
  if (call.operandCount() - kFirstWeight != cells * perCell)
    throw InputError("expects ", cells * perCell, " weights for ", describe(hidden), ", got ",
                     call.operandCount() - kFirstWeight);

  int64_t gates = width * (cell == "lstm" ? 4 : cell == "gru" ? 3 : 1);
  for (int index = kFirstWeight; index < call.operandCount(); ++index) {
    int64_t position = index - kFirstWeight;
    int64_t features = position / perCell < directions ? input.shape[2] : directions * width;
    std::array<Shape, 4> shapes{{{gates, features}, {gates, width}, {gates}, {gates}}};
    std::array names{"weight_ih", "weight_hh", "bias_ih", "bias_hh"};
    call.operand(index);
    call.expectShape(index, names[position % perCell], shapes[position % perCell], input.dtype);
  }
  Results results{{input.dtype, {input.shape[0], input.shape[1], directions * width}}, hidden};
  if (cell == "lstm")
    results.push_back(hidden);
  return results;
}

DType accumulatedType(std::string_view fn, DType input) {
  return (fn == "sum" || fn == "prod") && !isFloat(input) ? DType::I64 : input;
}

Results reduction(Call &call) {
  std::string fn = call.fn(
      {"sum", "prod", "mean", "logsumexp", "max", "min", "argmax", "argmin", "norm", "var", "std"});
  bool selects = fn.ends_with("max") || fn.ends_with("min");
  bool takesIntegers = selects || fn == "sum" || fn == "prod";
  const GraphTensor &input = takesIntegers ? call.operand(0) : call.floats(0, "input");
  Shape axes = call.sortedAxes("axes", input.shape.size());
  if (std::isnan(call.real("p")) || !std::isfinite(call.real("correction")))
    throw InputError("expects numbers as 'p' and 'correction'");
  bool keep = call.flag("keepdim");
  Shape shape;
  for (int64_t d = 0; d < std::ssize(input.shape); ++d) {
    bool reduced = std::ranges::count(axes, d) != 0;
    if (reduced && selects && input.shape[d] == 0)
      throw InputError("has no ", fn, " along the empty axis ", d, " of ", describe(input));
    if (!reduced || keep)
      shape.push_back(reduced ? 1 : input.shape[d]);
  }
  return {{fn.starts_with("arg") ? DType::I64 : accumulatedType(fn, input.dtype), shape}};
}

Results cumulative(Call &call) {
  const GraphTensor &input = call.operand(0);
  call.axis("axis", input.shape.size());
  return {{accumulatedType(call.fn({"sum", "prod", "max", "min"}), input.dtype), input.shape}};
}

Results pool(Call &call) {
  bool averages = call.fn({"max", "avg"}) == "avg";
  GraphTensor result = call.floats(0, "input");
  size_t rank = spatialRank(result);
  Shape window = call.perDimension("window", rank, 1);
  if (!call.has("stride"))
    call.set("stride", window);
  Shape stride = call.perDimension("stride", rank, 1);
  Shape padding = call.perDimension("padding", rank, 0);
  Shape dilation = call.perDimension("dilation", rank, 1);
  bool ceil = call.flag("ceil_mode");
  call.flag("count_include_pad");
  call.integer("divisor");
  checkExtents(window);
  for (size_t d = 0; d < rank; ++d) {
    int64_t extent = result.shape[d + 2];
    int64_t span = boundedProduct(dilation[d], window[d] - 1) + 1;
    if (averages && dilation[d] != 1)
      throw InputError("has no dilation for 'avg'");
    if (padding[d] > span / 2)
      throw InputError("expects 'padding' of at most half the window, got ", padding[d], " for ",
                       span);
    int64_t room = extent + 2 * padding[d] - span + (ceil ? stride[d] - 1 : 0);
    if (room < 0)
      throw InputError("has a window of ", span, " over a padded extent of ",
                       extent + 2 * padding[d]);
    int64_t last = room / stride[d];
    bool startsBeyond = ceil && last * stride[d] >= extent + padding[d];
    result.shape[d + 2] = startsBeyond ? last : last + 1;
  }
  return {result};
}

Results adaptivePool(Call &call) {
  call.fn({"max", "avg"});
  GraphTensor result = call.floats(0, "input");
  Shape size = call.perDimension("size", spatialRank(result), 1);
  for (size_t d = 0; d < size.size(); ++d) {
    boundedProduct(size[d], result.shape[d + 2]);
    result.shape[d + 2] = size[d];
  }
  return {result};
}

Results softmax(Call &call) {
  const GraphTensor &input = call.floats(0, "input");
  call.axis("axis", input.shape.size());
  call.flag("log");
  return {input};
}

/// Checks what the normalisations share, for weights of this shape.
void expectAffine(Call &call, const Shape &shape) {
  call.expectShape(1, "weight", shape);
  call.expectShape(2, "bias", shape);
  if (!(call.real("eps") >= 0))
    throw InputError("expects 'eps' to be 0 or more, got ", call.real("eps"));
}

Results batchNorm(Call &call) {
  const GraphTensor &input = call.floats(0, "input", 2);
  int64_t channels = input.shape[1];
  expectAffine(call, {channels});
  call.expectShape(3, "running_mean", {channels});
  call.expectShape(4, "running_var", {channels});
  call.real("momentum");
  bool training = call.flag("training");
  if (training && channels > 0 && elementCount(input.shape) <= channels)
    throw InputError("expects more than one value for each channel when training, got ",
                     describe(input));
  if (training && !call.optional(3) && !call.optional(4))
    return {input};
  Results all{input, call.operand(3), call.operand(4)};
  return training ? all : Results{input};
}

Results layerNorm(Call &call) {
  const GraphTensor &input = call.floats(0, "input");
  int64_t axis = call.axis("axis", input.shape.size());
  expectAffine(call, {input.shape.begin() + axis, input.shape.end()});
  call.flag("rms");
  return {input};
}

Results groupNorm(Call &call) {
  const GraphTensor &input = call.floats(0, "input", 2);
  expectAffine(call, {input.shape[1]});
  if (int64_t groups = call.integer("groups", 1); input.shape[1] % groups != 0)
    throw InputError("cannot split ", input.shape[1], " channels into ", groups, " groups");
  return {input};
}

} // namespace

const std::vector<Rule> &computeRules() {
  static const std::vector<Rule> rules{{"elementwise", -1, inferElementwise},
                                       {"matmul", 2, matmul},
                                       {"linear", 3, linear},
                                       {"conv", 3, conv},
                                       {"conv_transpose", 3, convTranspose},
                                       {"attention", 4, attention},
                                       {"rnn", -1, rnn},
                                       {"reduction", 1, reduction},
                                       {"cumulative", 1, cumulative},
                                       {"pool", 1, pool},
                                       {"adaptive_pool", 1, adaptivePool},
                                       {"softmax", 1, softmax},
                                       {"batch_norm", 5, batchNorm},
                                       {"layer_norm", 3, layerNorm},
                                       {"group_norm", 3, groupNorm}};
  return rules;
}

} // namespace kix::inference
