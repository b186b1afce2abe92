// What a scalar body costs, and how it walks through memory. Fusion and the families' defaults are
// decided from these estimates; no result depends on them.
#pragma once

#include "kix/Dialect/Kix/CoreOps.h"

namespace kix {

llvm::ArrayRef<int64_t> extentsOf(mlir::Value tensor);
int64_t productOf(llvm::ArrayRef<int64_t> extents);
int64_t elementsOf(mlir::Value tensor);
int64_t elementBytesOf(mlir::Value tensor);
inline int64_t tensorBytesOf(mlir::Value tensor) {
  return elementsOf(tensor) * elementBytesOf(tensor);
}

/// d0, d1, ... from `first` on.
llvm::SmallVector<mlir::AffineExpr> dimExprs(size_t count, mlir::MLIRContext *context,
                                             size_t first = 0);

/// Whether a family can compile some ops together, and whether that is likely to be faster.
enum class Fit : uint8_t { None, Poor, Good };

/// Dimensions of a contraction's result, one bit for each.
using DimSet = uint64_t;

/// What the folds in a contraction's epilogue ask of its tiles.
struct FoldDemands {
  /// One tile must hold all of these.
  DimSet whole = 0;
  /// What each fold `in_parts` folds.
  llvm::SmallVector<DimSet, 2> inParts;

  static FoldDemands of(FusedOp region);
};

/// The dimensions whose extent is not 1.
DimSet longDimsOf(llvm::ArrayRef<int64_t> shape);

/// A tensor, indexed from an iteration space.
struct Access {
  mlir::AffineExpr offset; ///< Row-major, in elements.
  int64_t elementBytes = 0;
  /// How many distinct bytes it touches.
  int64_t footprint = 0;
  /// How far a step along each iteration dimension moves; 0 if it does not.
  llvm::SmallVector<int64_t> strides;

  static Access of(mlir::Value tensor, mlir::AffineMap map, llvm::ArrayRef<int64_t> space);
  static Access of(ReadOp read);

  /// The iteration dimension with the least stride.
  std::optional<unsigned> fastestDim() const;
  /// Whether each `width` points in a row, with the space flattened in `order` (slowest first),
  /// touch neighbouring elements or all the same one.
  bool keepsRuns(int64_t width, llvm::ArrayRef<int64_t> space,
                 llvm::ArrayRef<unsigned> order) const;
};

/// The read of the op's bodies with the greatest footprint, among those of tensors in memory.
std::optional<Access> heaviestRead(mlir::Operation *coreOp);

/// Whether a read is of another op of its fused region, and so touches no memory.
bool isInternal(ReadOp read);

/// Roughly the instructions that one evaluation takes.
int64_t costOf(mlir::Region &body);

/// How many points the body has along the dimensions that it uses.
int64_t distinctPointsOf(mlir::Region &body);

/// How many result elements of a contraction share each value of its operand `body`.
int64_t reuseOf(mlir::Region &body);

} // namespace kix
