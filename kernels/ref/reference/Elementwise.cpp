// Scalar functions, and their application to broadcast arguments.
#include "Call.h"

#include <numbers>

namespace kix::ref {
namespace {

constexpr size_t kMostArguments = 4;

/// A function's arguments, in order.
struct Floats {
  double x, y, z, w;
};
struct Integers {
  int64_t x, y;
};
using FloatFunction = double (*)(Floats);
using IntegerFunction = int64_t (*)(Integers);

double softplus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::fabs(x))); }
double hardSigmoid(double x) { return minimum(maximum(x + 3, 0), 6) / 6; }

double floatRemainder(Floats a) {
  double rest = std::fmod(a.x, a.y);
  return rest != 0 && (rest < 0) != (a.y < 0) ? rest + a.y : rest;
}

/// As Python divides: from the exact remainder, so that rounding cannot cross a whole number.
double floatFloorDivide(Floats a) {
  if (a.y == 0)
    return a.x / a.y;
  double rest = std::fmod(a.x, a.y);
  return std::round((a.x - rest) / a.y) - (rest != 0 && (rest < 0) != (a.y < 0));
}

double geluTanh(Floats a) {
  double inner = std::sqrt(2 / std::numbers::pi) * (a.x + 0.044715 * a.x * a.x * a.x);
  return a.x * sigmoid(2 * inner);
}

#define FUNCTION(name, value) {name, [](Floats a) -> double { return value; }}
const std::map<std::string, FloatFunction> kFloatFunctions = {
    FUNCTION("copy", a.x),
    FUNCTION("neg", -a.x),
    FUNCTION("abs", std::fabs(a.x)),
    FUNCTION("sign", (a.x > 0) - (a.x < 0)),
    FUNCTION("floor", std::floor(a.x)),
    FUNCTION("ceil", std::ceil(a.x)),
    FUNCTION("trunc", std::trunc(a.x)),
    FUNCTION("round", std::nearbyint(a.x)),
    FUNCTION("exp", std::exp(a.x)),
    FUNCTION("exp2", std::exp2(a.x)),
    FUNCTION("expm1", std::expm1(a.x)),
    FUNCTION("log", std::log(a.x)),
    FUNCTION("log2", std::log2(a.x)),
    FUNCTION("log1p", std::log1p(a.x)),
    FUNCTION("sqrt", std::sqrt(a.x)),
    FUNCTION("rsqrt", 1 / std::sqrt(a.x)),
    FUNCTION("reciprocal", 1 / a.x),
    FUNCTION("sin", std::sin(a.x)),
    FUNCTION("cos", std::cos(a.x)),
    FUNCTION("tan", std::tan(a.x)),
    FUNCTION("atan", std::atan(a.x)),
    FUNCTION("tanh", std::tanh(a.x)),
    FUNCTION("erf", std::erf(a.x)),
    FUNCTION("sigmoid", sigmoid(a.x)),
    FUNCTION("relu", maximum(a.x, 0)),
    FUNCTION("gelu", std::erfc(-a.x / std::numbers::sqrt2) * a.x / 2),
    {"gelu_tanh", geluTanh},
    FUNCTION("silu", sigmoid(a.x) * a.x),
    FUNCTION("mish", std::tanh(softplus(a.x)) * a.x),
    FUNCTION("hardsigmoid", hardSigmoid(a.x)),
    FUNCTION("hardswish", hardSigmoid(a.x) * a.x),
    FUNCTION("log_sigmoid", -softplus(-a.x)),
    FUNCTION("add", a.x + a.y),
    FUNCTION("sub", a.x - a.y),
    FUNCTION("mul", (a.x * a.y)),
    FUNCTION("div", a.x / a.y),
    FUNCTION("pow", std::pow(a.x, a.y)),
    FUNCTION("atan2", std::atan2(a.x, a.y)),
    {"floor_div", floatFloorDivide},
    FUNCTION("trunc_div", std::trunc(a.x / a.y)),
    {"remainder", floatRemainder},
    FUNCTION("fmod", std::fmod(a.x, a.y)),
    FUNCTION("maximum", maximum(a.x, a.y)),
    FUNCTION("minimum", minimum(a.x, a.y)),
    FUNCTION("clamp", minimum(maximum(a.x, a.y), a.z)),
    FUNCTION("leaky_relu", a.x > 0 ? a.x : a.x * a.y),
    FUNCTION("elu", (a.x > 0 ? a.x : a.y * std::expm1(a.x * a.w)) * a.z),
    FUNCTION("softplus", (a.x * a.y) > a.z ? a.x : softplus(a.x * a.y) / a.y),
    FUNCTION("eq", a.x == a.y),
    FUNCTION("ne", a.x != a.y),
    FUNCTION("lt", a.x < a.y),
    FUNCTION("le", a.x <= a.y),
    FUNCTION("gt", a.x > a.y),
    FUNCTION("ge", a.x >= a.y),
    FUNCTION("isnan", std::isnan(a.x)),
    FUNCTION("isinf", std::isinf(a.x)),
    FUNCTION("where", a.x != 0 ? a.y : a.z),
};
#undef FUNCTION

int64_t product(int64_t a, int64_t b) { return int64_t(uint64_t(a) * uint64_t(b)); }
int64_t quotient(Integers a) { return a.y == 0 ? 0 : a.y == -1 ? product(a.x, -1) : a.x / a.y; }
int64_t rest(Integers a) { return a.y == 0 || a.y == -1 ? 0 : a.x % a.y; }
bool quotientRoundsUp(Integers a) { return rest(a) != 0 && (rest(a) < 0) != (a.y < 0); }

int64_t power(Integers a) {
  if (a.y < 0)
    return a.x == 1 || a.x == -1 ? (a.y % 2 ? a.x : 1) : 0;
  int64_t result = 1;
  for (; a.y > 0; a.y /= 2, a.x = product(a.x, a.x))
    if (a.y % 2)
      result = product(result, a.x);
  return result;
}

/// Those that wrap or work on bits. The others are exact on integers as kFloatFunctions has them.
#define FUNCTION(name, value) {name, [](Integers a) -> int64_t { return value; }}
const std::map<std::string, IntegerFunction> kIntegerFunctions = {
    FUNCTION("neg", product(a.x, -1)),
    FUNCTION("abs", product(a.x, a.x < 0 ? -1 : 1)),
    FUNCTION("add", int64_t(uint64_t(a.x) + uint64_t(a.y))),
    FUNCTION("sub", int64_t(uint64_t(a.x) - uint64_t(a.y))),
    FUNCTION("mul", product(a.x, a.y)),
    {"pow", power},
    FUNCTION("floor_div", quotient(a) - quotientRoundsUp(a)),
    {"trunc_div", quotient},
    FUNCTION("remainder", rest(a) + (quotientRoundsUp(a) ? a.y : 0)),
    {"fmod", rest},
    FUNCTION("and", (a.x & a.y)),
    FUNCTION("or", a.x | a.y),
    FUNCTION("xor", a.x ^ a.y),
    FUNCTION("not", ~a.x),
};
#undef FUNCTION

Results elementwise(const Call &call) {
  std::string fn = call.elementwiseFn();
  DType type = call.argumentType();
  FloatFunction onFloats = nullptr;
  IntegerFunction onIntegers = nullptr;
  if (type == DType::Bool && fn == "not")
    onFloats = [](Floats a) -> double { return a.x == 0; };
  else if (!isFloat(type) && kIntegerFunctions.contains(fn))
    onIntegers = kIntegerFunctions.at(fn);
  else
    onFloats = kFloatFunctions.at(fn);

  Array result(call.resultShape());
  std::vector<Array> arguments = call.operands;
  std::vector<StridedReader> readers;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!arguments[i])
      arguments[i] = Array::filled({}, call.scalar(i));
    const Shape &shape = arguments[i].shape();
    readers.emplace_back(arguments[i].data(), result.shape(),
                         broadcastStrides(shape, denseStrides(shape), result.shape()));
  }

  parallelFor(result.size(), 8, [&](int64_t begin, int64_t end) {
    constexpr int64_t kChunk = 512;
    std::array<std::array<double, kChunk>, kMostArguments> in{};
    for (; begin < end; begin += kChunk) {
      int64_t count = std::min(kChunk, end - begin);
      for (size_t i = 0; i < readers.size(); ++i) {
        std::span<double> chunk(in[i].data(), count);
        readers[i].read(begin, chunk);
        bool isCondition = i == 0 && fn == "where";
        if (call.hasOperand(i) && call.operandType(i).dtype != type && !isCondition)
          call.store(type, chunk);
      }
      for (int64_t j = 0; j < count; ++j)
        result[begin + j] =
            onFloats
                ? onFloats({in[0][j], in[1][j], in[2][j], in[3][j]})
                : wrapInteger(type, onIntegers({heldInteger(in[0][j]), heldInteger(in[1][j])}));
    }
  });
  return {result};
}

} // namespace

OpTable elementwiseOps() { return {{"elementwise", elementwise}}; }

} // namespace kix::ref
