// A packed operand is evaluated by a kernel of its own, then scaled, split and stored as lines, in
// the form that TMA and the tensor cores take.
#pragma once

#include "MatrixView.h"

namespace kix::contraction {

/// What to pack: a matrix of `rows` by `depth` for each point of `batch`.
struct OperandSource {
  mlir::Region *body = nullptr;
  DimGroup batch;
  DimGroup rows;
  Depth depth;
  /// If not 0, the rows are permuted by gatherShares, as an accumulator's columns, in such groups.
  int64_t rowGroup = 0;
  /// Whether a row's values go to different outputs, so that an infinity must not set its scale.
  bool rowsFanOut = false;
};

class PackedOperand {
public:
  /// Emits the kernel that packs the body's first value.
  PackedOperand(TileProgram &program, llvm::StringRef purpose, const OperandSource &source);

  /// Indexed by batch, row, and line · terms · width.
  tile::BufferOp buffer() const { return lines; }
  /// Indexed by batch and row. Null if the operand needs no scaling.
  tile::BufferOp scaleBuffer() const { return scales; }
  /// The buffer, from the body's iteration space.
  MatrixView view() const { return matrix; }
  /// The scales, as one row.
  MatrixView scaleView() const {
    return {matrix.start.floorDiv(matrix.columns), 1, 0, matrix.rows,
            matrix.elements / matrix.columns};
  }

  /// Fills `part`, of `Depth::sharedType`, from a row and line on. The expressions take `symbols`.
  void copy(mlir::ImplicitLocOpBuilder &b, mlir::Value part, mlir::AffineExpr batch,
            mlir::AffineExpr row, mlir::AffineExpr line, mlir::ValueRange symbols) const;
  /// The terms of one line of such a part.
  llvm::SmallVector<mlir::Value, 2> termsOf(mlir::ImplicitLocOpBuilder &b, mlir::Value part,
                                            int64_t line) const;
  /// The factor that undoes the scaling of each row, or null. Rows are counted unpermuted.
  mlir::Value loadScale(ElementEmitter &emitter, mlir::AffineExpr batch,
                        mlir::AffineExpr row) const;

private:
  tile::BufferOp lines;
  tile::BufferOp scales;
  MatrixView matrix;
  Depth depth;
};

/// The terms of one line of a matrix of `Depth::sharedType`.
llvm::SmallVector<mlir::Value, 2> termsOfLine(mlir::ImplicitLocOpBuilder &b, const Depth &depth,
                                              mlir::Value part, int64_t line);

/// Splits `values` and stores them at a position of a line.
void storeLines(TileProgram &program, ElementEmitter &emitter, tile::BufferOp buffer,
                const Depth &depth, mlir::Value values, mlir::AffineExpr batch,
                mlir::AffineExpr row, mlir::AffineExpr line, mlir::AffineExpr position);

/// The power of two that brings `largest` into [2^14, 2^15), and its inverse.
std::pair<mlir::Value, mlir::Value> scalesFor(mlir::ImplicitLocOpBuilder &b, mlir::Value largest);

/// With zero for an infinity or a NaN, which then spoils only the outputs that it meets.
mlir::Value finiteMagnitudes(mlir::ImplicitLocOpBuilder &b, mlir::Value tile);

enum class RowBound : uint8_t { SumOfMagnitudes, SumOfFiniteMagnitudes, LargestPositive };

/// Scales each row of a matrix so, by a bound on it. Gives the inverses as a column too.
std::pair<mlir::Value, mlir::Value> scaleRows(mlir::ImplicitLocOpBuilder &b, mlir::Value matrix,
                                              RowBound kind = RowBound::SumOfMagnitudes);

} // namespace kix::contraction
