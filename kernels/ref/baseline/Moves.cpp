// Views, which launch nothing, and ops that make or move elements.
#include "Ops.h"

namespace kix::ref {
namespace {

using device::Divisor;

Views planReshape(const Site &site) {
  return {reshape(site.planner, site.operand(0), site.resultShape())};
}
Views permute(const Site &site) { return {site.operand(0).permuted(site.integers("order"))}; }
Views broadcast(const Site &site) { return {site.operand(0).broadcastTo(site.resultShape())}; }

Views slice(const Site &site) {
  return {site.operand(0).narrowed(site.axis(), site.integer("start"),
                                   site.resultShape()[site.axis()], site.integer("step"))};
}

Views unfold(const Site &site) {
  int axis = site.axis();
  View view = site.operand(0).narrowed(axis, 0, site.resultShape()[axis], site.integer("step"));
  view.shape.push_back(site.integer("size"));
  view.strides.push_back(site.operand(0).strides[axis]);
  return {view};
}

Views flip(const Site &site) {
  View backwards = site.operand(0), result = site.allocateResult();
  for (int64_t axis : site.integers("axes"))
    backwards = backwards.narrowed(int(axis), backwards.shape[axis] - 1, backwards.shape[axis], -1);
  copyInto(site.planner, result, backwards);
  return {result};
}

Views cat(const Site &site) {
  View result = site.allocateResult();
  int axis = site.axis();
  int64_t first = 0;
  for (const View &part : site.operands) {
    copyInto(site.planner, result.narrowed(axis, first, part.shape[axis]), part);
    first += part.shape[axis];
  }
  if (site.operands.size() > 2)
    site.planner.caveats.insert("cat takes a launch for each operand, and eager one for all");
  return {result};
}

Views pad(const Site &site) {
  using device::PadMode;
  static const std::map<std::string, PadMode> modes = {{"constant", PadMode::Constant},
                                                       {"reflect", PadMode::Reflect},
                                                       {"replicate", PadMode::Replicate},
                                                       {"circular", PadMode::Circular}};
  const View &input = site.operand(0);
  View result = site.allocateResult();
  device::PadArguments arguments{.count = uint64_t(result.elements()),
                                 .elementBytes = byteSize(result.dtype),
                                 .mode = modes.at(site.fn())};
  Dimensions{result.shape, {input.strides}}.describe(arguments.space);
  std::ranges::reverse_copy(site.integers("before"), arguments.before);
  std::ranges::reverse_copy(input.shape, arguments.inputExtents);
  std::string value = HostTensor::of(result.dtype, {}, std::array{site.real("value")}).bytes;
  std::memcpy(&arguments.valueBits, value.data(), value.size());
  site.planner.launch("move_pad", {result.elements()}, {result.data(), input.data()}, arguments);
  return {result};
}

Views triangle(const Site &site) {
  View input = dense(site.planner, site.operand(0)), result = site.allocateResult();
  bool lower = site.fn() == "lower";
  site.planner.launch(
      "move_triangle", {result.elements()}, {result.data(), input.data()},
      device::TriangleArguments{.rows = Divisor::of(input.shape.end()[-2]),
                                .columns = Divisor::of(input.shape.back()),
                                .count = uint64_t(result.elements()),
                                .lowest = lower ? INT64_MIN : site.integer("diagonal"),
                                .highest = lower ? site.integer("diagonal") : INT64_MAX,
                                .elementBytes = byteSize(result.dtype)});
  return {result};
}

/// The strides are along the result's dimensions.
Views pickByIndex(const Site &site, const Shape &inputStrides, const Shape &indexStrides) {
  const View &input = site.operand(0), &indices = site.operand(1);
  View result = site.allocateResult();
  device::GatherArguments arguments{.count = uint64_t(result.elements()),
                                    .extent = input.shape[site.axis()],
                                    .stride = input.strides[site.axis()],
                                    .elementBytes = byteSize(result.dtype),
                                    .indexType = deviceType(indices.dtype)};
  Dimensions{result.shape, {inputStrides, indexStrides}}.merged().describe(arguments.space);
  site.planner.launch("move_gather", {result.elements()},
                      {result.data(), input.data(), indices.data()}, arguments);
  return {result};
}

Views take(const Site &site) {
  const View &indices = site.operand(1);
  Shape inputStrides = site.operand(0).strides, indexStrides(inputStrides.size() - 1);
  inputStrides.insert(inputStrides.erase(inputStrides.begin() + site.axis()), indices.rank(), 0);
  indexStrides.insert(indexStrides.begin() + site.axis(), indices.strides.begin(),
                      indices.strides.end());
  return pickByIndex(site, inputStrides, indexStrides);
}

Views gather(const Site &site) {
  Shape inputStrides = site.operand(0).strides;
  inputStrides[site.axis()] = 0;
  return pickByIndex(site, inputStrides, site.operand(1).strides);
}

Views planIota(const Site &site) {
  return {iota(site.planner, site.resultType(), site.real("start"), site.real("step"))};
}

Views literal(const Site &site) {
  const GraphTensor &type = site.resultType();
  return {site.planner.constant(HostTensor::of(type.dtype, type.shape, site.reals("values")))};
}

Views random(const Site &site) {
  View result = site.allocateResult();
  site.planner.launch("make_random", {result.elements()}, {result.data(), site.operand(0).data()},
                      device::SequenceArguments{.count = uint64_t(result.elements()),
                                                .stream = site.integer("stream"),
                                                .normal = site.fn() == "normal"});
  site.planner.caveats.insert(
      "random numbers take a pass of their own, which eager's dropout saves");
  return {result};
}

} // namespace

View iota(Planner &planner, GraphTensor type, double start, double step) {
  View result = planner.allocate(type.dtype, type.shape);
  planner.launch("make_iota", {result.elements()}, {result.data()},
                 device::SequenceArguments{.count = uint64_t(result.elements()),
                                           .start = start,
                                           .step = step,
                                           .type = deviceType(type.dtype)});
  return result;
}

PlanTable movePlans() {
  return {{"reshape", planReshape},
          {"constant", planReshape},
          {"permute", permute},
          {"broadcast", broadcast},
          {"slice", slice},
          {"unfold", unfold},
          {"flip", flip},
          {"cat", cat},
          {"pad", pad},
          {"triangle", triangle},
          {"take", take},
          {"gather", gather},
          {"iota", planIota},
          {"literal", literal},
          {"random", random}};
}

} // namespace kix::ref
