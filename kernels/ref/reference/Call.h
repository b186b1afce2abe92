// What the reference's implementation of an op is given, and the tables that list them.
#pragma once

#include "Array.h"
#include "Evaluate.h"
#include "OpView.h"
#include "Parallel.h"

namespace kix::ref {

class Call : public OpView {
public:
  Call(OpView view, std::vector<Array> operands, const Semantics &semantics)
      : OpView(view), operands(std::move(operands)), semantics(semantics) {}

  std::vector<Array> operands;
  const Semantics &semantics;

  /// Empty if it is absent.
  const Array &operand(size_t index) const { return operands.at(index); }

  /// For the type of the first operand.
  Arithmetic arithmetic() const;
  /// Rounds as storing to a tensor of `type` does. The truth leaves floats as they are.
  void store(DType type, std::span<double> values) const;
};

using Results = std::vector<Array>;
/// Results need not be rounded to their types; the evaluator does that.
using OpTable = std::map<std::string, Results (*)(const Call &)>;

OpTable sourceOps();
/// These only move elements, so their results need no rounding.
OpTable movementOps();
OpTable elementwiseOps();
OpTable contractionOps();
OpTable convolutionOps();
OpTable reductionOps();
OpTable windowOps();

/// The double that holds an I64. Throws InputError if there is none.
double holdInteger(int64_t value);
/// Wraps to `type`; any value but zero is a true Bool.
double wrapInteger(DType type, int64_t value);

/// These propagate NaN.
inline double maximum(double a, double b) { return a > b || std::isnan(a) ? a : b; }
inline double minimum(double a, double b) { return a < b || std::isnan(a) ? a : b; }
inline double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

/// In place. A row that is -inf throughout becomes NaN.
void softmaxRow(const Arithmetic &arithmetic, std::span<double> row);

} // namespace kix::ref
