#pragma once

#include "Epilogue.h"
#include "MatrixView.h"

namespace kix::contraction {

/// Biases, scales and other vectors that an epilogue needs along a tile's rows or columns. They
/// come through a small ring, since a load from global memory would wait behind the main ring's
/// copies.
/// Where there is room, so does one whole matrix, such as a residual.
class SideVectors {
public:
  struct Vector {
    /// Nothing if the producer computes the vector.
    std::optional<MatrixView> view;
    bool alongRows = false;
    /// The epilogue's read, or null for an operand's scales.
    ReadOp read;
    tile::BufferOp buffer;
    bool isMatrix = false;
    /// If not 0, the matrix's rows have this length, which TMA cannot copy, and the view is recut.
    int64_t pitch = 0;
  };

  /// The epilogue's reads that qualify. Their buffers are still null. With `computes`, inlined
  /// folds along the columns do too.
  static llvm::SmallVector<Vector> findReads(const KernelRegion &region, const DimGroup &rows,
                                             const DimGroup &columns, bool computes);
  /// Likewise the first read of a matrix whose columns are neighbours.
  static std::optional<Vector> findMatrix(const KernelRegion &region, const DimGroup &rows,
                                          const DimGroup &columns, int64_t tileColumns);
  /// With room for both operands' scales.
  static int64_t sharedBytes(llvm::ArrayRef<Vector> reads, int64_t rows, int64_t columns);

  SideVectors(int64_t rows, int64_t columns) : rows(rows), columns(columns) {}

  /// Returns false, and adds nothing, if TMA cannot bring it.
  bool add(const Vector &vector);
  void declareRing(Builder &b);
  /// Has `compute` give each computed vector, as one row.
  void prepare(llvm::function_ref<mlir::Value(const Vector &)> compute);
  void send(Builder &b, const TilePlace &place) const;

  void take(Builder &b);
  /// The product of the scales, or null.
  mlir::Value scale(Builder &b, ElementEmitter &emitter, const TilePlace &place,
                    mlir::AffineExpr row, mlir::AffineExpr column) const;
  void bindReads(Builder &b, ElementEmitter &emitter, const TilePlace &place, mlir::AffineExpr row,
                 mlir::AffineExpr column) const;
  void release(Builder &b) const;

private:
  tile::SharedType partFor(Builder &b, const Vector &vector) const;
  mlir::Value read(Builder &b, size_t index, ElementEmitter &emitter, const TilePlace &place,
                   mlir::AffineExpr row, mlir::AffineExpr column) const;

  int64_t rows;
  int64_t columns;
  llvm::SmallVector<Vector> vectors;
  Values computed;
  mlir::Value ring;
  mlir::Value slot;
};

} // namespace kix::contraction
