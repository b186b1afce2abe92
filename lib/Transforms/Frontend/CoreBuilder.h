// Builds core ops from functions that say what their bodies compute.
#pragma once

#include "Scalar.h"

#include "kix/Dialect/Kix/CoreOps.h"

namespace kix::frontend {

using Shape = llvm::SmallVector<int64_t>;
using Indices = llvm::SmallVector<mlir::AffineExpr>;

Shape shapeOf(mlir::Value tensor);
/// The type in which elements of this type, or of this tensor type, are computed.
mlir::Type wideTypeOf(mlir::Type type);
/// The type in which core ops hold them: i8 for u8, and otherwise their own.
mlir::Type storedTypeOf(mlir::Type type);

/// A scalar body under construction.
class Body {
public:
  Body(mlir::Region &region, mlir::Location location, llvm::ArrayRef<int64_t> shape,
       llvm::ArrayRef<int64_t> extents = {});

  /// The indices of the result, and those that are reduced over.
  Indices outer, inner;

  mlir::AffineExpr fixed(int64_t index) const;
  mlir::AffineExpr symbol(mlir::Value index);
  /// The indices into `tensor` when it is broadcast against `indices`.
  Indices broadcast(mlir::Value tensor, llvm::ArrayRef<mlir::AffineExpr> indices) const;

  /// An element as it is stored, or zero outside the tensor.
  Scalar read(mlir::Value tensor, llvm::ArrayRef<mlir::AffineExpr> indices);
  /// The same in its wide type.
  Scalar load(mlir::Value tensor, llvm::ArrayRef<mlir::AffineExpr> indices);
  Scalar index(mlir::AffineExpr expr);
  Scalar inside(llvm::ArrayRef<mlir::AffineExpr> conditions);
  Scalar constant(mlir::Type type, double number);
  /// Exact for any i64.
  Scalar constant(mlir::Type type, mlir::Attribute number);
  Scalar argument(mlir::Type type);

  /// Ends the body, and drops what it does not use.
  void emit(llvm::ArrayRef<Scalar> values);

private:
  mlir::OpBuilder builder;
  mlir::Location location;
  Ranges ranges;
  llvm::SmallVector<mlir::Value> symbols;
};

using BodyFn = llvm::function_ref<Scalar(Body &)>;

/// Inserts core ops before one written op, with its location and its origin.
class CoreBuilder {
public:
  explicit CoreBuilder(mlir::Operation *op);

  /// The result has the body's type.
  mlir::Value map(llvm::ArrayRef<int64_t> shape, BodyFn fn);
  /// The body's value is converted to the element type.
  mlir::Value map(mlir::Type tensorType, BodyFn fn);
  /// `tensor` with the element type of `tensorType`, whose shape it has.
  mlir::Value convert(mlir::Value tensor, mlir::Type tensorType);

  llvm::SmallVector<mlir::Value, 2> foldAll(Combiner combiner, llvm::ArrayRef<int64_t> shape,
                                            llvm::ArrayRef<int64_t> extents, BodyFn fn);
  mlir::Value fold(Combiner combiner, llvm::ArrayRef<int64_t> shape,
                   llvm::ArrayRef<int64_t> extents, BodyFn fn) {
    return foldAll(combiner, shape, extents, fn).front();
  }
  mlir::Value prefix(Combiner combiner, llvm::ArrayRef<int64_t> shape, int64_t axis, BodyFn fn);

  /// Sums products of stored elements of `type`. The result has the wide type. Without a class, and
  /// for f64, it is a fold, which keeps off the tensor cores.
  mlir::Value products(std::optional<ProductClass> kind, mlir::Type type,
                       llvm::ArrayRef<int64_t> shape, llvm::ArrayRef<int64_t> extents, BodyFn lhs,
                       BodyFn rhs);

  /// A `kix.recur` whose regions are still empty.
  RecurOp recur(int64_t gates, int states, llvm::ArrayRef<int64_t> shape);

private:
  mlir::OpBuilder builder;
  mlir::Location location;
  mlir::StringAttr origin;
};

} // namespace kix::frontend
