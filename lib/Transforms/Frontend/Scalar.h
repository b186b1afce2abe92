// Arithmetic on the values of a scalar body, written as C++ expressions.
#pragma once

#include "mlir/IR/Builders.h"

namespace kix::frontend {

/// A value in a body under construction. Operations append to that body, and treat integers as
/// signed. Arithmetic is done in wide types: f32, f64, i32, i64 and, for bool, i1.
class Scalar {
public:
  Scalar() = default;
  Scalar(mlir::Value value) : value(value) {}
  operator mlir::Value() const { return value; }

  static Scalar constant(mlir::OpBuilder &builder, mlir::Location location, mlir::Type type,
                         double number);

  mlir::Type type() const { return value.getType(); }
  bool isFloat() const { return mlir::isa<mlir::FloatType>(type()); }
  bool isBool() const { return type().isInteger(1); }

  /// A constant of this value's type.
  Scalar like(double number) const;
  /// An integer constant of this value's type, exact in all 64 bits.
  Scalar likeBits(uint64_t bits) const;
  /// Converts as C does. A bool is 0 or 1.
  Scalar to(mlir::Type target) const;

  template <typename Op, typename... Arguments>
  Scalar build(Arguments... arguments) const {
    mlir::OpBuilder builder = atEnd();
    return Op::create(builder, value.getLoc(), arguments...).getResult();
  }
  /// A unary op on this value.
  template <typename Op>
  Scalar apply() const {
    return build<Op>(value);
  }
  template <typename Op>
  Scalar apply(Scalar other) const {
    return build<Op>(value, other.value);
  }

private:
  mlir::OpBuilder atEnd() const;

  mlir::Value value;
};

/// A scalar, or a number that takes the type of the scalar that it meets.
class Operand {
public:
  Operand(Scalar scalar) : scalar(scalar) {}
  Operand(double number) : number(number) {}

  Scalar beside(const Operand &other) const { return number ? other.scalar.like(*number) : scalar; }

private:
  Scalar scalar;
  std::optional<double> number;
};

Scalar operator+(Operand a, Operand b);
Scalar operator-(Operand a, Operand b);
Scalar operator*(Operand a, Operand b);
/// Floats only.
Scalar operator/(Operand a, Operand b);
Scalar operator-(Scalar a);
Scalar operator&(Scalar a, Scalar b);
Scalar operator|(Scalar a, Scalar b);
Scalar operator^(Scalar a, Scalar b);

// Only `differs` holds for NaN.
Scalar equals(Operand a, Operand b);
Scalar differs(Operand a, Operand b);
Scalar below(Operand a, Operand b);
Scalar atMost(Operand a, Operand b);

/// `a` or `b` itself if the condition is a constant.
Scalar select(Scalar condition, Operand a, Operand b);

// These propagate NaN.
Scalar maximum(Operand a, Operand b);
Scalar minimum(Operand a, Operand b);
Scalar clamp(Scalar x, Operand low, Operand high);

Scalar abs(Scalar x);
Scalar exp(Scalar x);
Scalar log(Scalar x);
Scalar sqrt(Scalar x);
Scalar rsqrt(Scalar x);
Scalar tanh(Scalar x);
/// A float op that the card may approximate, as docs/precision.md says.
Scalar approximately(Scalar result);
Scalar sigmoid(Scalar x);
/// By multiplications and roots where the exponent allows.
Scalar power(Scalar x, double exponent);

} // namespace kix::frontend
