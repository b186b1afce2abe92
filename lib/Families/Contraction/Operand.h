// How the dimensions of a contraction become the rows, columns and depth of matrix products.
#pragma once

#include "kix/Families/ElementEmitter.h"

namespace kix::contraction {

using Indices = llvm::SmallVector<mlir::AffineExpr>;

/// Iteration dimensions that are walked as one, slowest first.
struct DimGroup {
  llvm::SmallVector<unsigned> dims;
  llvm::SmallVector<int64_t> extents;

  void add(unsigned dim, int64_t extent);
  DimGroup without(llvm::ArrayRef<unsigned> others) const;
  bool contains(unsigned dim) const { return llvm::is_contained(dims, dim); }
  int64_t size() const;
  /// Sets its dimensions in `indices` to the point at `position`.
  void place(Indices &indices, mlir::AffineExpr position) const;
};

/// The dimensions of a contraction by which operands use them. Those of extent 1 are in no group.
struct ProductDims {
  DimGroup batch;
  DimGroup rows;
  DimGroup columns;
  DimGroup depth;

  static ProductDims of(mlir::Region &rowOperand, mlir::Region &columnOperand);
};

/// The origin of a body's iteration space.
Indices originOf(mlir::Region &body);

/// Where the tensor cores' index `position` lies, if each thread's share of every `group` positions
/// is made one run. They give four threads `adjacent` positions in turn.
mlir::AffineExpr gatherShares(mlir::AffineExpr position, int64_t adjacent, int64_t group);
/// Its inverse.
mlir::AffineExpr scatterShares(mlir::AffineExpr position, int64_t adjacent, int64_t group);

/// The summation, cut into *lines*. A line is `width` values of the `inner` dimensions at one point
/// of the `outer` ones. Packed, it holds their high terms and then their low ones, and is one
/// swizzled row of shared memory.
struct Depth {
  tile::Arithmetic arithmetic = tile::Arithmetic::Tf32;
  DimGroup inner;
  DimGroup outer;
  int64_t width = 0;
  /// If not 0, the values of a line are permuted by gatherShares in groups of this size.
  int64_t shareGroup = 0;

  /// With the widest lines that `inner` fills, and no outer dimensions.
  static Depth of(tile::Arithmetic arithmetic, const DimGroup &inner);

  int64_t terms() const { return tile::termCount(arithmetic); }
  int64_t termBytes() const;
  /// The width that one wgmma takes.
  int64_t leastWidth() const { return 32 / termBytes(); }
  int64_t lineBytes() const { return terms() * width * termBytes(); }
  int64_t lines() const;

  /// Sets the summation indices of a position in a line. Returns the condition that they exist.
  mlir::AffineExpr place(Indices &indices, mlir::AffineExpr line, mlir::AffineExpr position) const;
  /// `rows` rows of `lines` lines each.
  tile::SharedType sharedType(mlir::MLIRContext *context, int64_t rows, int64_t lines) const;
};

/// Whether f32 values must be scaled into the range of the arithmetic's terms.
bool needsScaling(tile::Arithmetic arithmetic, mlir::Type operand);

/// Declares the knob `arithmetic`, legal where the policy allows it. `canScale` says whether the
/// kernel finds each row's largest value before it multiplies.
tile::Arithmetic chooseArithmetic(KnobSet &knobs, Precision precision, ProductClass productClass,
                                  mlir::Type operand, bool canScale);

} // namespace kix::contraction
