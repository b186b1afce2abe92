// Ops that make or move elements.
#include "Call.h"
#include "SplitMix.h"

#include <numbers>

namespace kix::ref {
namespace {

/// Even the truth rounds these to their type: they are data, like the inputs.
Results generated(const Call &call, const std::function<double(int64_t)> &element) {
  Array result(call.resultShape());
  DType type = call.resultType().dtype;
  parallelFor(result.size(), 10, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i)
      result[i] = roundTo(type, element(i));
  });
  return {result};
}

Results fill(const Call &call) {
  return {Array::filled(call.resultShape(), roundTo(call.resultType().dtype, call.real("value")))};
}

Results iota(const Call &call) {
  double start = call.real("start"), step = call.real("step");
  return generated(call, [&](int64_t i) { return start + static_cast<double>(i) * step; });
}

Results literal(const Call &call) {
  std::vector<double> values = call.reals("values");
  return generated(call, [&](int64_t i) { return values[i]; });
}

Results random(const Call &call) {
  bool normal = call.fn() == "normal";
  uint64_t key = splitMix(splitMix(heldInteger(call.operand(0)[0])) + call.integer("stream"));
  return generated(call, [&](int64_t i) {
    uint64_t bits = splitMix(key + (i + 1) * kSplitMixStep);
    double u = static_cast<double>(bits >> 40) * 0x1p-24;
    double v = static_cast<double>(bits & 0xFFFFFF) * 0x1p-24;
    return normal ? std::sqrt(-2 * std::log(1 - u)) * std::cos(2 * std::numbers::pi * v) : u;
  });
}

Results reshape(const Call &call) { return {call.operand(0).reshaped(call.resultShape())}; }
Results broadcast(const Call &call) { return {call.operand(0).broadcastTo(call.resultShape())}; }
Results permute(const Call &call) { return {call.operand(0).permuted(call.integers("order"))}; }

Results slice(const Call &call) {
  Shape strides = denseStrides(call.operand(0).shape());
  int64_t offset = call.integer("start") * strides[call.axis()];
  strides[call.axis()] *= call.integer("step");
  return {call.operand(0).strided(call.resultShape(), strides, offset)};
}

Results unfold(const Call &call) {
  Shape strides = denseStrides(call.operand(0).shape());
  strides.push_back(strides[call.axis()]);
  strides[call.axis()] *= call.integer("step");
  return {call.operand(0).strided(call.resultShape(), strides)};
}

Results flip(const Call &call) {
  const Array &input = call.operand(0);
  Shape strides = denseStrides(input.shape());
  int64_t offset = 0;
  for (int64_t axis : call.integers("axes")) {
    offset += (input.shape().at(axis) - 1) * strides[axis];
    strides[axis] = -strides[axis];
  }
  return {input.strided(input.shape(), strides, offset)};
}

Results cat(const Call &call) {
  int axis = call.axis();
  Shape shape = call.operand(0).shape();
  shape[axis] = 0;
  for (const Array &part : call.operands)
    shape[axis] += part.extent(axis);
  Array result(shape);
  int64_t outer = elementsOf(shape, 0, axis), width = elementsOf(shape, axis, shape.size());
  int64_t column = 0;
  for (const Array &part : call.operands) {
    int64_t run = part.extent(axis) * elementsOf(shape, axis + 1, shape.size());
    parallelFor(outer, run, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row)
        std::copy_n(&part[row * run], run, &result[row * width + column]);
    });
    column += run;
  }
  return {result};
}

/// The slices of `input` at `positions` along `axis`. Position -1 gives `outside`.
Array pick(const Array &input, int axis, const Shape &positions, double outside = 0) {
  Shape shape = input.shape();
  shape[axis] = std::ssize(positions);
  Array result(shape);
  int64_t inner = elementsOf(shape, axis + 1, shape.size());
  parallelFor(elementsOf(shape, 0, axis + 1), inner + 4, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      int64_t position = positions[row % shape[axis]];
      double *to = &result[row * inner];
      if (position < 0)
        std::fill_n(to, inner, outside);
      else
        std::copy_n(&input[(row / shape[axis] * input.extent(axis) + position) * inner], inner, to);
    }
  });
  return result;
}

int64_t paddedPosition(const std::string &fn, int64_t position, int64_t extent) {
  if (position >= 0 && position < extent)
    return position;
  if (fn == "constant")
    return -1;
  if (fn == "replicate")
    return position < 0 ? 0 : extent - 1;
  if (fn == "circular")
    return (position + extent) % extent;
  return position < 0 ? -position : 2 * extent - 2 - position;
}

Results pad(const Call &call) {
  Array result = call.operand(0);
  Shape before = call.integers("before"), after = call.integers("after");
  std::string fn = call.fn();
  for (int axis = 0; axis < result.rank(); ++axis) {
    if (before.at(axis) == 0 && after.at(axis) == 0)
      continue;
    Shape positions;
    for (int64_t p = -before[axis]; p < result.extent(axis) + after.at(axis); ++p)
      positions.push_back(paddedPosition(fn, p, result.extent(axis)));
    result = pick(result, axis, positions, roundTo(call.resultType().dtype, call.real("value")));
  }
  return {result};
}

Results triangle(const Call &call) {
  const Array &input = call.operand(0);
  bool lower = call.fn() == "lower";
  int64_t diagonal = call.integer("diagonal"), rows = input.extent(-2), columns = input.extent(-1);
  Array result(input.shape());
  parallelFor(result.size(), 4, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      int64_t offset = i % columns - i / columns % rows;
      result[i] = (lower ? offset <= diagonal : offset >= diagonal) ? input[i] : 0;
    }
  });
  return {result};
}

int64_t indexedPosition(double index, int64_t extent) {
  int64_t position = heldInteger(index);
  return std::clamp<int64_t>(position < 0 ? position + extent : position, 0, extent - 1);
}

Results take(const Call &call) {
  const Array &input = call.operand(0), &indices = call.operand(1);
  int axis = call.axis();
  Shape positions;
  for (int64_t i = 0; i < indices.size(); ++i)
    positions.push_back(indexedPosition(indices[i], input.extent(axis)));
  return {pick(input, axis, positions).reshaped(call.resultShape())};
}

Results gather(const Call &call) {
  const Array &input = call.operand(0), &indices = call.operand(1);
  int axis = call.axis();
  Shape strides = denseStrides(input.shape());
  int64_t step = std::exchange(strides[axis], 0);
  Array result(indices.shape());
  parallelFor(result.size(), 20, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i)
      result[i] = input[offsetOf(i, indices.shape(), strides) +
                        indexedPosition(indices[i], input.extent(axis)) * step];
  });
  return {result};
}

} // namespace

OpTable sourceOps() {
  return {{"fill", fill}, {"iota", iota}, {"literal", literal}, {"random", random}};
}

OpTable movementOps() {
  return {{"constant", reshape},  {"reshape", reshape}, {"broadcast", broadcast},
          {"permute", permute},   {"slice", slice},     {"unfold", unfold},
          {"flip", flip},         {"cat", cat},         {"pad", pad},
          {"triangle", triangle}, {"take", take},       {"gather", gather}};
}

} // namespace kix::ref
