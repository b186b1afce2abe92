#include "Scalar.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace kix::frontend {
namespace {

template <typename FloatOp, typename IntegerOp, typename BoolOp>
Scalar combine(Operand first, Operand second) {
  Scalar a = first.beside(second), b = second.beside(first);
  return a.isFloat()  ? a.apply<FloatOp>(b)
         : a.isBool() ? a.apply<BoolOp>(b)
                      : a.apply<IntegerOp>(b);
}

Scalar compare(Operand first, Operand second, arith::CmpFPredicate forFloats,
               arith::CmpIPredicate forIntegers) {
  Scalar a = first.beside(second), b = second.beside(first);
  if (a.isFloat())
    return a.build<arith::CmpFOp>(forFloats, Value(a), Value(b));
  Type type = a.isBool() ? IntegerType::get(a.type().getContext(), 32) : a.type();
  return a.build<arith::CmpIOp>(forIntegers, Value(a.to(type)), Value(b.to(type)));
}

TypedAttr bitsAttr(Type type, uint64_t bits) {
  return IntegerAttr::get(type, APInt(64, bits).zextOrTrunc(type.getIntOrFloatBitWidth()));
}

} // namespace

Scalar Scalar::constant(OpBuilder &builder, Location location, Type type, double number) {
  TypedAttr attribute;
  if (isa<FloatType>(type))
    attribute = FloatAttr::get(type, number);
  else if (type.isInteger(1))
    attribute = bitsAttr(type, number != 0);
  else
    attribute = bitsAttr(type, number >= 0x1p63 ? INT64_MAX : static_cast<int64_t>(number));
  return arith::ConstantOp::create(builder, location, attribute).getResult();
}

OpBuilder Scalar::atEnd() const {
  OpBuilder builder(value.getContext()); // The body may belong to no op yet.
  builder.setInsertionPointToEnd(Value(value).getParentBlock());
  return builder;
}

Scalar Scalar::like(double number) const {
  OpBuilder builder = atEnd();
  return constant(builder, value.getLoc(), type(), number);
}

Scalar Scalar::likeBits(uint64_t bits) const {
  return build<arith::ConstantOp>(bitsAttr(type(), bits));
}

Scalar Scalar::to(Type target) const {
  if (target == type())
    return *this;
  if (target.isInteger(1))
    return differs(*this, 0);
  bool grows = target.getIntOrFloatBitWidth() > type().getIntOrFloatBitWidth();
  if (isa<FloatType>(target)) {
    if (isFloat())
      return grows ? build<arith::ExtFOp>(target, value) : build<arith::TruncFOp>(target, value);
    return isBool() ? build<arith::UIToFPOp>(target, value) : build<arith::SIToFPOp>(target, value);
  }
  if (isFloat()) {
    // Through i32, so that narrow types wrap, and u8 keeps its upper half.
    Type wide = target.isInteger(64) ? target : IntegerType::get(target.getContext(), 32);
    return build<arith::FPToSIOp>(wide, value).to(target);
  }
  if (!grows)
    return build<arith::TruncIOp>(target, value);
  return isBool() ? build<arith::ExtUIOp>(target, value) : build<arith::ExtSIOp>(target, value);
}

Scalar operator+(Operand a, Operand b) {
  return combine<arith::AddFOp, arith::AddIOp, arith::OrIOp>(a, b);
}

Scalar operator-(Operand a, Operand b) {
  return combine<arith::SubFOp, arith::SubIOp, arith::XOrIOp>(a, b);
}

Scalar operator*(Operand a, Operand b) {
  return combine<arith::MulFOp, arith::MulIOp, arith::AndIOp>(a, b);
}

Scalar operator/(Operand a, Operand b) { return a.beside(b).apply<arith::DivFOp>(b.beside(a)); }
Scalar operator-(Scalar a) { return a.isFloat() ? a.apply<arith::NegFOp>() : 0 - a; }
Scalar operator&(Scalar a, Scalar b) { return a.apply<arith::AndIOp>(b); }
Scalar operator|(Scalar a, Scalar b) { return a.apply<arith::OrIOp>(b); }
Scalar operator^(Scalar a, Scalar b) { return a.apply<arith::XOrIOp>(b); }

Scalar equals(Operand a, Operand b) {
  return compare(a, b, arith::CmpFPredicate::OEQ, arith::CmpIPredicate::eq);
}

Scalar differs(Operand a, Operand b) {
  return compare(a, b, arith::CmpFPredicate::UNE, arith::CmpIPredicate::ne);
}

Scalar below(Operand a, Operand b) {
  return compare(a, b, arith::CmpFPredicate::OLT, arith::CmpIPredicate::slt);
}

Scalar atMost(Operand a, Operand b) {
  return compare(a, b, arith::CmpFPredicate::OLE, arith::CmpIPredicate::sle);
}

Scalar select(Scalar condition, Operand a, Operand b) {
  if (APInt known; matchPattern(Value(condition), m_ConstantInt(&known)))
    return known.isZero() ? b.beside(a) : a.beside(b);
  Value chosen = a.beside(b), other = b.beside(a);
  return condition.build<arith::SelectOp>(Value(condition), chosen, other);
}

Scalar maximum(Operand a, Operand b) {
  return combine<arith::MaximumFOp, arith::MaxSIOp, arith::OrIOp>(a, b);
}

Scalar minimum(Operand a, Operand b) {
  return combine<arith::MinimumFOp, arith::MinSIOp, arith::AndIOp>(a, b);
}

Scalar clamp(Scalar x, Operand low, Operand high) { return minimum(maximum(x, low), high); }
Scalar abs(Scalar x) { return x.isFloat() ? x.apply<math::AbsFOp>() : maximum(x, -x); }
Scalar exp(Scalar x) { return x.apply<math::ExpOp>(); }
Scalar log(Scalar x) { return x.apply<math::LogOp>(); }
Scalar sqrt(Scalar x) { return x.apply<math::SqrtOp>(); }
Scalar rsqrt(Scalar x) { return x.apply<math::RsqrtOp>(); }
Scalar tanh(Scalar x) { return x.apply<math::TanhOp>(); }

Scalar approximately(Scalar result) {
  auto op = cast<arith::ArithFastMathInterface>(Value(result).getDefiningOp());
  op->setAttr(op.getFastMathAttrName(),
              arith::FastMathFlagsAttr::get(op.getContext(), arith::FastMathFlags::afn));
  return result;
}

// The division stays exact enough for subnormal results, whose logarithm a loss may take.
Scalar sigmoid(Scalar x) { return 1 / (1 + approximately(exp(-x))); }

Scalar power(Scalar x, double exponent) {
  if (exponent == 0)
    return x.like(1);
  if (exponent == 1)
    return x;
  if (exponent == 2 || exponent == 3 || exponent == 4)
    return power(x, exponent - 1) * x;
  if (exponent == -1 || exponent == -2)
    return 1 / power(x, -exponent);
  if (exponent == 0.5 || exponent == -0.5)
    return exponent > 0 ? sqrt(x) : rsqrt(x);
  return x.apply<math::PowFOp>(x.like(exponent));
}

} // namespace kix::frontend
