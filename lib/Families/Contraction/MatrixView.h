#pragma once

#include "Emission.h"
#include "Operand.h"

namespace kix::contraction {

/// The read that is all of a body, or null.
ReadOp plainReadOf(mlir::Region &body);

/// How a copy is made.
struct CopyMode {
  bool round = false;
  bool multicast = false;
};

/// A strided matrix in a buffer for each point of the other dimensions, which a ring can copy as it
/// lies. Its columns are neighbours in memory. Sizes are in elements.
struct MatrixView {
  /// `offset` is an expression of the iteration indices, within a buffer of `elements`.
  static std::optional<MatrixView> of(mlir::AffineExpr offset, int64_t elements,
                                      const DimGroup &rows, const DimGroup &columns);
  /// Where a region's output lies.
  static std::optional<MatrixView> of(const KernelRegion &region, size_t output,
                                      const DimGroup &rows, const DimGroup &columns);
  /// Nothing if the read may leave its tensor.
  static std::optional<MatrixView> ofAnyAlignment(ReadOp read, const DimGroup &rows,
                                                  const DimGroup &columns);
  /// Nothing if the read may leave its tensor, or if TMA cannot copy the matrix.
  static std::optional<MatrixView> of(ReadOp read, const DimGroup &rows, const DimGroup &columns);

  bool rowsStartAtMultiplesOf(int64_t count) const;
  bool suitsTma(int64_t elementBytes) const;
  /// If its rows lie end to end, the same elements in rows of up to `most`, a power of two.
  std::optional<MatrixView> recut(int64_t most) const;
  /// The same matrix, once each element takes the room of `factor`.
  MatrixView stretched(int64_t factor) const;

  /// Fills one panel. The expressions take `symbols`, and `point` gives the other dimensions.
  void copyPanel(Builder &b, tile::BufferOp buffer, mlir::Value panel, const Indices &point,
                 mlir::AffineExpr row, mlir::AffineExpr column, mlir::ValueRange symbols,
                 CopyMode mode = {}) const;
  /// Fills a whole shared matrix. Each of its panels starts `pitch` panels after the last in
  /// memory.
  void copy(Builder &b, tile::BufferOp buffer, mlir::Value target, const Indices &point,
            mlir::AffineExpr row, mlir::AffineExpr column, mlir::ValueRange symbols,
            CopyMode mode = {}, int64_t pitch = 1) const;

  mlir::AffineExpr start;
  int64_t rows = 1;
  int64_t rowStride = 0;
  int64_t columns = 1;
  int64_t elements = 0;

private:
  /// What divides every start.
  int64_t startStep() const;
};

} // namespace kix::contraction
