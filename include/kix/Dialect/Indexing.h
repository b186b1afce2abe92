// Affine index maps with known ranges. Every view, broadcast, pad and window is such a map, and its
// ranges decide masks, vector widths and whether an offset fits 32 bits.
#pragma once

#include "mlir/IR/AffineMap.h"
#include "mlir/IR/IntegerSet.h"

#include <optional>

namespace kix {

/// Both ends are included.
struct Interval {
  int64_t low = 0;
  int64_t high = 0;

  static Interval below(int64_t extent) { return {0, std::max<int64_t>(extent - 1, 0)}; }
  /// For an index that comes from data.
  static Interval unknown() { return {-kUnbounded, kUnbounded}; }
  bool within(Interval outer) const { return outer.low <= low && high <= outer.high; }
  bool fits32Bits() const { return within({INT32_MIN, INT32_MAX}); }

  /// Interval arithmetic saturates here.
  static constexpr int64_t kUnbounded = int64_t(1) << 61;
};

/// The range of each dimension and symbol. One that is not listed is unknown.
struct Ranges {
  llvm::SmallVector<Interval> dims;
  llvm::SmallVector<Interval> symbols;

  static Ranges ofShape(llvm::ArrayRef<int64_t> shape);
};

/// constant + Σ coefficient · atom, where an atom is a dimension, a symbol, a floordiv or a mod.
struct LinearForm {
  struct Term {
    mlir::AffineExpr atom;
    int64_t coefficient;
  };
  llvm::SmallVector<Term> terms;
  int64_t constant = 0;

  static LinearForm of(mlir::AffineExpr expr);
  void add(const LinearForm &other, int64_t factor = 1);
  int64_t coefficientOf(mlir::AffineExpr atom) const;
  /// The greatest common divisor of the coefficients; 0 without terms.
  int64_t step() const;
  /// The sum of the terms, in an order that depends only on the terms.
  mlir::AffineExpr variablePart(mlir::MLIRContext *context) const;
  mlir::AffineExpr toExpr(mlir::MLIRContext *context) const;
};

/// Whether products and divisions have a constant on the right, and divisors are positive. The
/// functions below require it.
bool isIndexExpr(mlir::AffineExpr expr);

Interval rangeOf(mlir::AffineExpr expr, const Ranges &ranges);

/// An expression equal to `expr` within `ranges`, with as few divisions as can be found.
mlir::AffineExpr simplify(mlir::AffineExpr expr, const Ranges &ranges);
mlir::AffineMap simplify(mlir::AffineMap map, const Ranges &ranges);

/// The row-major offset of `indices` in `shape`.
mlir::AffineExpr linearize(llvm::ArrayRef<mlir::AffineExpr> indices, llvm::ArrayRef<int64_t> shape,
                           mlir::MLIRContext *context);

/// The inverse of linearize. The first index does not wrap, so an offset past the end gives an
/// index that is out of range.
llvm::SmallVector<mlir::AffineExpr> delinearize(mlir::AffineExpr offset,
                                                llvm::ArrayRef<int64_t> shape);

/// Holds where every expression is at least zero.
using Conditions = llvm::SmallVector<mlir::AffineExpr>;

Conditions conditionsOf(mlir::IntegerSet set);
/// Null for no conditions.
mlir::IntegerSet toIntegerSet(llvm::ArrayRef<mlir::AffineExpr> conditions, unsigned dims,
                              unsigned symbols);

/// 0 <= index < extent in each dimension.
Conditions insideShape(llvm::ArrayRef<mlir::AffineExpr> indices, llvm::ArrayRef<int64_t> shape);

/// Drops the conditions that always hold within `ranges`, and gives the rest one canonical form.
/// Returns nothing if one can never hold.
std::optional<Conditions> simplifyConditions(llvm::ArrayRef<mlir::AffineExpr> conditions,
                                             const Ranges &ranges);

} // namespace kix
