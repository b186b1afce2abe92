#include "Decompositions.h"

#include <numbers>

using namespace mlir;

namespace kix::frontend {
namespace {

using Arguments = ArrayRef<Scalar>;
using Function = Scalar (*)(Arguments);

template <typename Op>
Scalar unary(Arguments x) {
  return x[0].apply<Op>();
}

/// Integers are whole already.
template <typename Op>
Scalar rounding(Arguments x) {
  return x[0].isFloat() ? x[0].apply<Op>() : x[0];
}

Scalar log1p(Scalar x) { return x.apply<math::Log1pOp>(); }
Scalar hardSigmoid(Scalar x) { return clamp(x + 3, 0, 6) * (1.0 / 6); }

/// Division by 0, and of the least integer by -1, is undefined in arith. Callers mend both.
Scalar safeDivisor(Scalar b) { return select(equals(b, 0) | equals(b, -1), 1, b); }

Scalar truncatedQuotient(Scalar a, Scalar b) {
  if (a.isFloat())
    return (a / b).apply<math::TruncOp>();
  Scalar quotient = a.apply<arith::DivSIOp>(safeDivisor(b));
  return select(equals(b, 0), 0, select(equals(b, -1), -a, quotient));
}

Scalar truncatedRemainder(Scalar a, Scalar b) {
  return a.isFloat() ? a.apply<arith::RemFOp>(b) : a.apply<arith::RemSIOp>(safeDivisor(b));
}

/// Whether flooring and truncating the quotient differ.
Scalar roundsDown(Scalar remainder, Scalar b) {
  return differs(remainder, 0) & (below(remainder, 0) ^ below(b, 0));
}

Scalar flooredRemainder(Arguments x) {
  Scalar remainder = truncatedRemainder(x[0], x[1]);
  return select(roundsDown(remainder, x[1]), remainder + x[1], remainder);
}

Scalar flooredQuotient(Arguments x) {
  Scalar a = x[0], b = x[1];
  Scalar remainder = truncatedRemainder(a, b);
  // Flooring a / b itself would be one too high where that quotient rounds up to a whole number.
  Scalar quotient =
      a.isFloat() ? ((a - remainder) / b).apply<math::RoundEvenOp>() : truncatedQuotient(a, b);
  quotient = select(roundsDown(remainder, b), quotient - 1, quotient);
  return a.isFloat() ? select(equals(b, 0), a / b, quotient) : quotient;
}

/// By squaring. A negative exponent gives 0 unless the base is 1 or -1.
Scalar integerPower(Scalar base, Scalar exponent) {
  Scalar result = base.like(1), square = base;
  for (unsigned bit = 0; bit + 1 < base.type().getIntOrFloatBitWidth(); ++bit) {
    Scalar isSet = differs(exponent & exponent.likeBits(uint64_t{1} << bit), 0);
    result = select(isSet, result * square, result);
    square = square * square;
  }
  return select(below(exponent, 0) & differs(abs(base), 1), 0, result);
}

std::optional<double> constantOf(Scalar x) {
  Attribute number;
  if (!matchPattern(Value(x), m_Constant(&number)))
    return std::nullopt;
  return realOf(number);
}

Scalar raise(Arguments x) {
  std::optional<double> exponent = constantOf(x[1]);
  if (exponent && (x[0].isFloat() || (*exponent >= 0 && *exponent <= 4)))
    return power(x[0], *exponent);
  return x[0].isFloat() ? x[0].apply<math::PowFOp>(x[1]) : integerPower(x[0], x[1]);
}

/// Like eager, it multiplies by a constant's reciprocal.
Scalar divide(Arguments x) {
  std::optional<double> divisor = constantOf(x[1]);
  bool inverts = divisor && std::abs(*divisor) > 1e-30 && std::abs(*divisor) < 1e30;
  return inverts ? x[0] * (1 / *divisor) : x[0] / x[1];
}

/// x * sigmoid(logit).
Scalar gated(Scalar x, Scalar logit) {
  return x * approximately(1 / (1 + approximately(exp(-logit))));
}

/// (1 + tanh(u)) / 2 is sigmoid(2u).
Scalar geluTanh(Arguments arguments) {
  Scalar x = arguments[0];
  double slope = 2 * std::sqrt(2 / std::numbers::pi);
  return gated(x, x * (x * x * (0.044715 * slope) + slope));
}

Scalar gelu(Arguments x) {
  return x[0] * 0.5 * approximately((x[0] * (-1 / std::numbers::sqrt2)).apply<math::ErfcOp>());
}

/// tanh(log(1 + e)) is n / (n + 2) for n = e (e + 2), and is 1 in every type from e = exp(20) on.
Scalar mish(Arguments x) {
  Scalar e = approximately(exp(minimum(x[0], 20)));
  Scalar n = e * (e + 2);
  return x[0] * approximately(n / (n + 2));
}

Scalar elu(Arguments x) {
  return x[2] * select(below(0, x[0]), x[0], x[1] * (x[0] * x[3]).apply<math::ExpM1Op>());
}

Scalar softplus(Arguments x) {
  Scalar scaled = x[0] * x[1];
  return select(below(x[2], scaled), x[0], divide({log1p(exp(scaled)), x[1]}));
}

Scalar isInfinite(Arguments x) {
  return x[0].isFloat() ? equals(abs(x[0]), INFINITY) : differs(x[0], x[0]);
}

Function functionNamed(StringRef name) {
  static const llvm::StringMap<Function> functions{
      {"copy", [](Arguments x) { return x[0]; }},
      {"neg", [](Arguments x) { return -x[0]; }},
      {"abs", [](Arguments x) { return abs(x[0]); }},
      {"sign",
       [](Arguments x) { return below(0, x[0]).to(x[0].type()) - below(x[0], 0).to(x[0].type()); }},
      {"floor", rounding<math::FloorOp>},
      {"ceil", rounding<math::CeilOp>},
      {"trunc", rounding<math::TruncOp>},
      {"round", rounding<math::RoundEvenOp>},
      {"exp", unary<math::ExpOp>},
      {"exp2", unary<math::Exp2Op>},
      {"expm1", unary<math::ExpM1Op>},
      {"log", unary<math::LogOp>},
      {"log2", unary<math::Log2Op>},
      {"log1p", unary<math::Log1pOp>},
      {"sqrt", unary<math::SqrtOp>},
      {"rsqrt", unary<math::RsqrtOp>},
      {"reciprocal", [](Arguments x) { return 1 / x[0]; }},
      {"sin", unary<math::SinOp>},
      {"cos", unary<math::CosOp>},
      {"tan", unary<math::TanOp>},
      {"atan", unary<math::AtanOp>},
      {"tanh", unary<math::TanhOp>},
      {"erf", unary<math::ErfOp>},
      {"sigmoid", [](Arguments x) { return sigmoid(x[0]); }},
      {"relu", [](Arguments x) { return maximum(x[0], 0); }},
      {"gelu", gelu},
      {"gelu_tanh", geluTanh},
      {"silu", [](Arguments x) { return gated(x[0], x[0]); }},
      {"mish", mish},
      {"hardsigmoid", [](Arguments x) { return hardSigmoid(x[0]); }},
      {"hardswish", [](Arguments x) { return x[0] * hardSigmoid(x[0]); }},
      {"log_sigmoid", [](Arguments x) { return minimum(x[0], 0) - log1p(exp(-abs(x[0]))); }},
      {"add", [](Arguments x) { return x[0] + x[1]; }},
      {"sub", [](Arguments x) { return x[0] - x[1]; }},
      {"mul", [](Arguments x) { return x[0] * x[1]; }},
      {"div", divide},
      {"pow", raise},
      {"atan2", [](Arguments x) { return x[0].apply<math::Atan2Op>(x[1]); }},
      {"floor_div", flooredQuotient},
      {"trunc_div", [](Arguments x) { return truncatedQuotient(x[0], x[1]); }},
      {"remainder", flooredRemainder},
      {"fmod", [](Arguments x) { return truncatedRemainder(x[0], x[1]); }},
      {"maximum", [](Arguments x) { return maximum(x[0], x[1]); }},
      {"minimum", [](Arguments x) { return minimum(x[0], x[1]); }},
      {"clamp", [](Arguments x) { return clamp(x[0], x[1], x[2]); }},
      {"leaky_relu", [](Arguments x) { return select(below(0, x[0]), x[0], x[0] * x[1]); }},
      {"elu", elu},
      {"softplus", softplus},
      {"eq", [](Arguments x) { return equals(x[0], x[1]); }},
      {"ne", [](Arguments x) { return differs(x[0], x[1]); }},
      {"lt", [](Arguments x) { return below(x[0], x[1]); }},
      {"le", [](Arguments x) { return atMost(x[0], x[1]); }},
      {"gt", [](Arguments x) { return below(x[1], x[0]); }},
      {"ge", [](Arguments x) { return atMost(x[1], x[0]); }},
      {"isnan", [](Arguments x) { return differs(x[0], x[0]); }},
      {"isinf", isInfinite},
      {"and", [](Arguments x) { return x[0] & x[1]; }},
      {"or", [](Arguments x) { return x[0] | x[1]; }},
      {"xor", [](Arguments x) { return x[0] ^ x[1]; }},
      {"not", [](Arguments x) { return x[0] ^ x[0].like(-1); }},
      {"where", [](Arguments x) { return select(x[0], x[1], x[2]); }}};
  return functions.lookup(name);
}

/// A narrow integer is computed in i32, but must first wrap to its own range.
Scalar convertArgument(Scalar value, Type type) {
  Type wide = wideTypeOf(type);
  if (isa<FloatType>(type) || type == wide)
    return value.to(wide);
  Scalar wrapped = value.to(storedTypeOf(type));
  return type.isUnsignedInteger() ? wrapped.build<arith::ExtUIOp>(wide, Value(wrapped))
                                  : wrapped.to(wide);
}

} // namespace

Values decomposeElementwise(Operation *op, CoreBuilder &core) {
  auto elementwise = dyn_cast<ElementwiseOp>(op);
  Function function = elementwise ? functionNamed(elementwise.getFn()) : nullptr;
  if (!function)
    return {};
  Type type = elementTypeOf(*parseDType(*elementwise.getDtype()), op->getContext());
  Type wide = wideTypeOf(type);
  return {core.map(elementwise.getType(), [&](Body &body) {
    SmallVector<Scalar> arguments;
    for (auto [tensor, number] : llvm::zip(argumentsOf(op), elementwise.getScalars())) {
      Scalar value = tensor ? body.load(tensor, body.broadcast(tensor, body.outer))
                            : body.constant(wide, number);
      bool isCondition = arguments.empty() && elementwise.getFn() == "where";
      arguments.push_back(isCondition ? value : convertArgument(value, type));
    }
    return function(arguments);
  })};
}

} // namespace kix::frontend
