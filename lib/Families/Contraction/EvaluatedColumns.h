#pragma once

#include "ContractionPlan.h"

namespace kix::contraction {

/// A small column operand that only one job needs. A warpgroup of its own evaluates, scales and
/// splits it, and writes it into the ring, so no packed copy passes through memory.
class EvaluatedColumns {
public:
  /// The most that the operand may have, with its padding.
  static constexpr int64_t kMostValues = 6144;
  /// What the depth of a stage, and a tile's columns, must be multiples of.
  static constexpr int64_t kBlock = 16;

  EvaluatedColumns(const ContractionPlan &plan, TileProgram &program, const TilePlace &place);

  /// The factors that undo the scaling, as one row. Null without scaling.
  mlir::Value scales() const { return inverses; }
  /// Likewise, a read of the epilogue that depends on no row.
  mlir::Value evaluate(ReadOp read) const;
  void writeStage(mlir::Value part, int64_t stage) const;

private:
  mlir::RankedTensorType typeWith(int64_t depth, int64_t columns) const;
  /// The tile's dimensions are the depth and the column.
  Indices pointOfColumns() const;

  const ContractionPlan &plan;
  TileProgram &program;
  Builder &b;
  const TilePlace &place;
  mlir::RankedTensorType wideType;
  Values terms;
  mlir::Value inverses;
};

} // namespace kix::contraction
