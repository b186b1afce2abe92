#pragma once

#include "../Contraction/MatrixView.h"
#include "../Contraction/Packing.h"

namespace kix::contraction {

/// The format in which a producer could store the tensor for `source`, if it is a plain read.
std::optional<SplitFormat> splitFormatFor(const OperandSource &source);

/// Where a chain finds an operand's terms: in the tensor itself if the tensor cores can take it, or
/// its producer has split it, and else in a packed copy.
class ChainOperand {
public:
  ChainOperand(TileProgram &program, llvm::StringRef purpose, const OperandSource &source);

  /// The shared matrices, one for each term, of `rows` rows and `columns` of the depth.
  static llvm::SmallVector<mlir::Type> termParts(mlir::MLIRContext *context, const Depth &depth,
                                                 int64_t rows, int64_t columns);
  /// Fills a part for each term, from a row and a multiple of the lines' width on.
  void copyTerms(Builder &b, mlir::Value slot, int64_t firstPart, mlir::AffineExpr batch,
                 mlir::AffineExpr row, mlir::AffineExpr column, mlir::ValueRange symbols) const;

  /// The rest is for an operand that needs scaling. A scale undoes that of one row.
  tile::SharedType scalePart(mlir::MLIRContext *context, int64_t rows) const;
  void copyScales(Builder &b, mlir::Value part, mlir::AffineExpr batch, mlir::AffineExpr row,
                  mlir::ValueRange symbols) const;
  /// The scales in such a part, one for each column of a tile.
  mlir::Value readScales(Builder &b, mlir::Value part, mlir::RankedTensorType tile) const;
  mlir::Value loadScale(ElementEmitter &emitter, mlir::AffineExpr batch,
                        mlir::AffineExpr row) const;

private:
  void takeSplit(TileProgram &program, ReadOp read, const SplitFormat &format);
  void pack(TileProgram &program, llvm::StringRef purpose);
  Indices pointAt(mlir::AffineExpr batch) const;

  OperandSource source;
  tile::BufferOp terms;
  tile::BufferOp scales;
  MatrixView view;
  /// One row, or if the scales are not neighbours, one column.
  std::optional<MatrixView> scaleView;
  CopyMode mode;
};

} // namespace kix::contraction
