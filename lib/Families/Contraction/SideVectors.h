#pragma once

#include "Epilogue.h"
#include "MatrixView.h"

namespace kix::contraction {

/// Biases, scales and other vectors that an epilogue needs along a tile's rows or columns. They
/// come through a small ring, since a load from global memory would wait behind the main ring's
/// copies.
class SideVectors {
public:
  struct Vector {
    MatrixView view;
    bool alongRows = false;
    /// The epilogue's read, or null for an operand's scales.
    ReadOp read;
    tile::BufferOp buffer;
  };

  /// The epilogue's reads that qualify. Their buffers are still null.
  static llvm::SmallVector<Vector> findReads(const KernelRegion &region, const DimGroup &rows,
                                             const DimGroup &columns);
  /// With room for both operands' scales.
  static int64_t sharedBytes(llvm::ArrayRef<Vector> reads, int64_t rows, int64_t columns);

  SideVectors(int64_t rows, int64_t columns) : rows(rows), columns(columns) {}

  /// Returns false, and adds nothing, if TMA cannot bring it.
  bool add(const Vector &vector);
  void declareRing(Builder &b);
  void send(Builder &b, const TilePlace &place) const;

  void take(Builder &b);
  /// Binds the reads in `emitter`, and returns the product of the scales, or null.
  mlir::Value supply(Builder &b, ElementEmitter &emitter, const TilePlace &place,
                     mlir::AffineExpr row, mlir::AffineExpr column) const;
  void release(Builder &b) const;

private:
  int64_t rows;
  int64_t columns;
  llvm::SmallVector<Vector> vectors;
  mlir::Value ring;
  mlir::Value slot;
};

} // namespace kix::contraction
