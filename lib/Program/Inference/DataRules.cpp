// Result types of the ops in DataOps.td.
#include "Call.h"

#include <algorithm>
#include <cmath>

namespace kix::inference {
namespace {

/// An integer tensor can hold no infinity or NaN.
void expectRepresentable(double value, DType type) {
  if (!isFloat(type) && !(std::abs(value) <= 0x1p63))
    throw InputError("cannot hold ", value, " in ", nameOf(type));
}

Results fill(Call &call) {
  expectRepresentable(call.real("value"), call.dtype());
  return {{call.dtype(), call.integers("shape", 0)}};
}

Results iota(Call &call) {
  if (call.dtype() == DType::Bool)
    throw InputError("cannot count in bool");
  for (const char *name : {"start", "step"}) {
    if (isFloat(call.dtype()))
      call.real(name);
    else
      call.integer(name);
  }
  return {{call.dtype(), {call.integer("length", 0)}}};
}

Results literal(Call &call) {
  Shape shape = call.integers("shape", 0);
  std::vector<double> values = call.reals("values");
  if (std::ssize(values) != elementCount(shape))
    throw InputError("expects ", elementCount(shape), " values, got ", values.size());
  for (double value : values)
    expectRepresentable(value, call.dtype());
  return {{call.dtype(), shape}};
}

Results constant(Call &call) { return {call.operand(0)}; }

Results random(Call &call) {
  call.fn({"uniform", "normal"});
  call.integer("stream", 0);
  if (call.operand(0) != GraphTensor{DType::I64, {}})
    throw InputError("expects 'seed' to be i64[], got ", describe(call.operand(0)));
  return {{DType::F32, call.integers("shape", 0)}};
}

Results reshape(Call &call) {
  const GraphTensor &input = call.operand(0);
  Shape written = call.integers("shape", -1);
  Shape shape = written;
  int64_t elements = elementCount(input.shape);
  if (auto open = std::ranges::find(shape, -1); open != shape.end()) {
    *open = 1;
    if (std::ranges::count(shape, -1) != 0 || elementCount(shape) == 0)
      throw InputError("cannot work out the -1 in ", describeShape(written));
    *open = elements / elementCount(shape);
  }
  if (elementCount(shape) != elements)
    throw InputError("cannot give ", describe(input), " the shape ", describeShape(written));
  call.set("shape", shape);
  return {{input.dtype, shape}};
}

Results permute(Call &call) {
  const GraphTensor &input = call.operand(0);
  Shape shape;
  for (int64_t axis : call.axes("order", input.shape.size()))
    shape.push_back(input.shape[axis]);
  if (shape.size() != input.shape.size())
    throw InputError("expects 'order' to list all ", input.shape.size(), " dimensions, got ",
                     shape.size());
  return {{input.dtype, shape}};
}

Results slice(Call &call) {
  GraphTensor result = call.operand(0);
  int64_t &extent = result.shape[call.axis("axis", result.shape.size())];
  auto bound = [&](const char *name, int64_t least) {
    int64_t value = call.integer(name);
    value = std::clamp(value < 0 ? value + extent : value, least, extent);
    call.set(name, value);
    return value;
  };
  int64_t start = bound("start", 0);
  int64_t end = bound("end", start);
  int64_t step = call.integer("step", 1);
  extent = (end - start + step - 1) / step;
  return {result};
}

Results broadcast(Call &call) {
  Shape shape = call.integers("shape", 0);
  expectBroadcastsTo(call.operand(0).shape, shape);
  return {{call.operand(0).dtype, shape}};
}

Results unfold(Call &call) {
  GraphTensor result = call.operand(0);
  int64_t &extent = result.shape[call.axis("axis", result.shape.size())];
  int64_t size = call.integer("size", 0);
  if (size > extent)
    throw InputError("has a window of ", size, " over an extent of ", extent);
  extent = (extent - size) / call.integer("step", 1) + 1;
  result.shape.push_back(size);
  return {result};
}

Results cat(Call &call) {
  GraphTensor result = call.operand(0);
  int64_t axis = call.axis("axis", result.shape.size());
  for (int i = 1; i < call.operandCount(); ++i) {
    const GraphTensor &part = call.operand(i);
    GraphTensor expected = result;
    if (part.shape.size() == result.shape.size())
      expected.shape[axis] = part.shape[axis];
    if (part != expected)
      throw InputError("cannot join ", describe(part), " to ", describe(call.operand(0)),
                       " along axis ", axis);
    result.shape[axis] += part.shape[axis];
    checkExtents(result.shape);
  }
  return {result};
}

Results pad(Call &call) {
  GraphTensor result = call.operand(0);
  std::string mode = call.fn({"constant", "reflect", "replicate", "circular"});
  expectRepresentable(call.real("value"), result.dtype);
  size_t rank = result.shape.size();
  for (const char *name : {"before", "after"}) {
    Shape amounts = call.integers(name, 0);
    if (amounts.size() > rank)
      throw InputError("has '", name, "' for ", amounts.size(), " dimensions of ", rank);
    amounts.insert(amounts.begin(), rank - amounts.size(), 0);
    call.set(name, amounts);
    for (size_t d = 0; d < rank; ++d) {
      int64_t extent = call.operand(0).shape[d];
      int64_t needed = mode == "reflect" ? amounts[d] + 1 : mode == "circular" ? amounts[d] : 1;
      if (mode != "constant" && amounts[d] > 0 && extent < needed)
        throw InputError("cannot add ", amounts[d], " elements by '", mode, "' to an extent of ",
                         extent);
      result.shape[d] += amounts[d];
    }
  }
  return {result};
}

Results flip(Call &call) {
  call.sortedAxes("axes", call.operand(0).shape.size());
  return {call.operand(0)};
}

Results triangle(Call &call) {
  call.fn({"lower", "upper"});
  call.integer("diagonal", -(int64_t{1} << 48));
  if (call.operand(0).shape.size() < 2)
    throw InputError("expects a rank of 2 or more, got ", describe(call.operand(0)));
  return {call.operand(0)};
}

/// Checks what take and gather share, and gives their axis.
int64_t indexedAxis(Call &call) {
  const GraphTensor &input = call.operand(0), &indices = call.operand(1);
  if (indices.dtype != DType::I64 && indices.dtype != DType::I32)
    throw InputError("expects 'indices' to be i64 or i32, got ", describe(indices));
  int64_t axis = call.axis("axis", input.shape.size());
  if (input.shape[axis] == 0 && elementCount(indices.shape) != 0)
    throw InputError("cannot index the empty axis ", axis, " of ", describe(input));
  return axis;
}

Results take(Call &call) {
  int64_t axis = indexedAxis(call);
  GraphTensor result = call.operand(0);
  const Shape &picked = call.operand(1).shape;
  result.shape.insert(result.shape.erase(result.shape.begin() + axis), picked.begin(),
                      picked.end());
  return {result};
}

Results gather(Call &call) {
  int64_t axis = indexedAxis(call);
  const GraphTensor &input = call.operand(0), &indices = call.operand(1);
  bool fits = indices.shape.size() == input.shape.size();
  for (int64_t d = 0; fits && d < std::ssize(input.shape); ++d)
    fits = d == axis || indices.shape[d] <= input.shape[d];
  if (!fits)
    throw InputError("cannot gather ", describe(indices), " from ", describe(input), " along axis ",
                     axis);
  return {{input.dtype, indices.shape}};
}

Results interpolate(Call &call) {
  bool linear = call.fn({"nearest", "nearest_exact", "linear"}) == "linear";
  if (call.flag("align_corners") && !linear)
    throw InputError("has 'align_corners' only for 'linear'");
  Shape size = call.integers("size", 1);
  if (size.empty() || size.size() > 3)
    throw InputError("expects 'size' for 1 to 3 dimensions, got ", describeShape(size));
  GraphTensor result = call.floats(0, "input", size.size());
  if (std::count(result.shape.end() - std::ssize(size), result.shape.end(), 0) != 0)
    throw InputError("cannot resample the empty ", describe(result));
  if (call.has("scales")) {
    std::vector<double> scales = call.reals("scales");
    if (scales.size() != size.size() ||
        !std::ranges::all_of(scales, [](double scale) { return scale > 1e-9 && scale < 1e9; }))
      throw InputError("expects ", size.size(), " positive 'scales', got ",
                       call.attribute("scales").dump());
  }
  std::ranges::copy(size, result.shape.end() - std::ssize(size));
  return {result};
}

} // namespace

const std::vector<Rule> &dataRules() {
  static const std::vector<Rule> rules{{"fill", 0, fill},
                                       {"iota", 0, iota},
                                       {"literal", 0, literal},
                                       {"constant", 1, constant},
                                       {"random", 1, random},
                                       {"reshape", 1, reshape},
                                       {"permute", 1, permute},
                                       {"slice", 1, slice},
                                       {"broadcast", 1, broadcast},
                                       {"unfold", 1, unfold},
                                       {"cat", -1, cat},
                                       {"pad", 1, pad},
                                       {"flip", 1, flip},
                                       {"take", 2, take},
                                       {"triangle", 1, triangle},
                                       {"gather", 2, gather},
                                       {"interpolate", 1, interpolate}};
  return rules;
}

} // namespace kix::inference
