#include "Call.h"

#include "kix/Support/Limits.h"

#include <algorithm>
#include <cmath>

namespace kix::inference {
namespace {

constexpr int64_t kMostElements = int64_t{1} << 48;

int64_t wholeNumber(const Json &value, const char *name, int64_t least) {
  bool isWhole = value.is_number_integer();
  if (value.is_number_float()) {
    double real = value;
    isWhole = real == std::floor(real) && std::abs(real) < 0x1p62;
  }
  if (!isWhole)
    throw InputError("expects '", name, "' to be whole, got ",
                     value.is_number() ? concat(value.get<double>()) : value.dump());
  auto whole = value.get<int64_t>();
  if (whole < least)
    throw InputError("expects '", name, "' to be ", least, " or more, got ", whole);
  // A bounded attribute is an extent or a step, whose sums must not overflow.
  if (least != INT64_MIN && whole >= kMostElements)
    throw InputError("expects '", name, "' to be under 2^48, got ", whole);
  return whole;
}

int64_t wrapAxis(int64_t axis, const char *name, size_t rank) {
  auto count = static_cast<int64_t>(rank);
  if (axis < -count || axis >= count)
    throw InputError("expects '", name, "' within a rank of ", rank, ", got ", axis);
  return axis < 0 ? axis + count : axis;
}

Json asList(const Json &value) { return value.is_array() ? value : Json::array({value}); }

} // namespace

const GraphTensor *Call::optional(int index) const {
  return index < operandCount() && op.operands[index] != -1 ? &tensors.at(op.operands[index])
                                                            : nullptr;
}

const GraphTensor &Call::operand(int index) const {
  if (!optional(index))
    throw InputError("expects a tensor as operand ", index + 1);
  return *optional(index);
}

const GraphTensor &Call::floats(int index, const char *name, size_t leastRank) const {
  const GraphTensor &tensor = operand(index);
  if (!isFloat(tensor.dtype))
    throw InputError("expects '", name, "' to hold floats, got ", describe(tensor));
  if (tensor.shape.size() < leastRank)
    throw InputError("expects '", name, "' to have a rank of ", leastRank, " or more, got ",
                     describe(tensor));
  return tensor;
}

void Call::expectShape(int index, const char *name, const Shape &shape,
                       std::optional<DType> dtype) const {
  if (!optional(index))
    return;
  const GraphTensor &tensor = floats(index, name);
  GraphTensor expected{dtype.value_or(tensor.dtype), shape};
  if (tensor != expected)
    throw InputError("expects '", name, "' to be ", describe(expected), ", got ", describe(tensor));
}

const Json &Call::attribute(const char *name) const {
  if (!has(name))
    throw InputError("expects the attribute '", name, "'");
  return op.attributes[name];
}

bool Call::flag(const char *name) const {
  if (!attribute(name).is_boolean())
    throw InputError("expects '", name, "' to be true or false, got ", attribute(name).dump());
  return attribute(name);
}

double Call::real(const char *name) const {
  if (!attribute(name).is_number())
    throw InputError("expects '", name, "' to be a number, got ", attribute(name).dump());
  return attribute(name);
}

std::vector<double> Call::reals(const char *name) {
  set(name, asList(attribute(name)));
  for (const Json &value : attribute(name))
    if (!value.is_number())
      throw InputError("expects '", name, "' to hold numbers, got ", value.dump());
  return attribute(name);
}

int64_t Call::integer(const char *name, int64_t least) {
  int64_t value = wholeNumber(attribute(name), name, least);
  set(name, value);
  return value;
}

Shape Call::integers(const char *name, int64_t least) {
  Shape values;
  for (const Json &value : asList(attribute(name)))
    values.push_back(wholeNumber(value, name, least));
  set(name, values);
  return values;
}

Shape Call::perDimension(const char *name, size_t count, int64_t least) {
  Shape values = integers(name, least);
  if (values.size() == 1)
    values = Shape(count, values.front());
  if (values.size() != count)
    throw InputError("expects '", name, "' for ", count, " dimensions, got ",
                     describeShape(values));
  set(name, values);
  return values;
}

int64_t Call::axis(const char *name, size_t rank) {
  int64_t value = wrapAxis(integer(name), name, rank);
  set(name, value);
  return value;
}

Shape Call::axes(const char *name, size_t rank) {
  Shape values = integers(name);
  std::vector<bool> seen(rank);
  for (int64_t &value : values) {
    value = wrapAxis(value, name, rank);
    if (seen[value])
      throw InputError("has ", value, " twice in '", name, "'");
    seen[value] = true;
  }
  set(name, values);
  return values;
}

Shape Call::sortedAxes(const char *name, size_t rank) {
  Shape values = axes(name, rank);
  std::sort(values.begin(), values.end());
  set(name, values);
  return values;
}

DType Call::dtype() const {
  const Json &name = attribute("dtype");
  if (name.is_string())
    if (auto type = parseDType(name.get<std::string>()))
      return *type;
  throw InputError("has the unknown element type ", name.dump());
}

std::string Call::fn(std::initializer_list<std::string_view> choices) const {
  const Json &name = attribute("fn");
  std::string all;
  for (std::string_view choice : choices) {
    if (name.is_string() && name.get<std::string>() == choice)
      return name;
    all += concat(all.empty() ? "" : ", ", choice);
  }
  throw InputError("has no function ", name.dump(), "; it has ", all);
}

std::string describeShape(const Shape &shape) {
  std::string text;
  for (int64_t extent : shape)
    text += concat(text.empty() ? "" : ", ", extent);
  return "[" + text + "]";
}

int64_t boundedProduct(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product) || product >= kMostElements)
    throw InputError("is too large: ", a, " times ", b, " is 2^48 or more");
  return product;
}

int64_t elementCount(const Shape &shape) {
  int64_t count = 1;
  for (int64_t extent : shape)
    count = boundedProduct(count, extent);
  return count;
}

Shape broadcastShapes(const Shape &a, const Shape &b) {
  Shape result = a.size() > b.size() ? a : b;
  for (size_t back = 1; back <= std::min(a.size(), b.size()); ++back) {
    int64_t first = a[a.size() - back], second = b[b.size() - back];
    if (first != second && first != 1 && second != 1)
      throw InputError("cannot broadcast ", describeShape(a), " with ", describeShape(b));
    result[result.size() - back] = first == 1 ? second : first;
  }
  return result;
}

void expectBroadcastsTo(const Shape &shape, const Shape &target) {
  if (broadcastShapes(shape, target) != target)
    throw InputError("cannot broadcast ", describeShape(shape), " to ", describeShape(target));
}

} // namespace kix::inference

namespace kix {

std::string describe(const GraphTensor &tensor) {
  return concat(nameOf(tensor.dtype), inference::describeShape(tensor.shape));
}

void checkExtents(const std::vector<int64_t> &shape) {
  if (shape.size() > limits::kRank)
    throw InputError("has a rank of ", shape.size(), ", and the limit is ", limits::kRank);
  int64_t span = 1;
  for (int64_t extent : shape) {
    if (extent < 0)
      throw InputError("has a negative extent in ", inference::describeShape(shape));
    span = inference::boundedProduct(span, std::max<int64_t>(extent, 1));
  }
}

std::vector<GraphTensor> inferResults(GraphOp &op, const std::vector<GraphTensor> &tensors) {
  using namespace inference;
  if (!op.attributes.is_object())
    throw InputError("expects its attributes to be an object");
  for (const std::vector<Rule> *rules : {&dataRules(), &computeRules()}) {
    auto rule = std::ranges::find(*rules, op.kind, &Rule::kind);
    if (rule == rules->end())
      continue;
    Call call(op, tensors);
    if (rule->operands != -1 && call.operandCount() != rule->operands)
      throw InputError("expects ", rule->operands, " operands, got ", call.operandCount());
    Results results = rule->infer(call);
    for (const GraphTensor &result : results)
      checkExtents(result.shape);
    return results;
  }
  throw InputError("is not a known op");
}

} // namespace kix
