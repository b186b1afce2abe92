// Builds scalar bodies, simplifying each op as it is added. Inlining, unrolling and reindexing are
// all copies of one body into another at other indices.
#pragma once

#include "kix/Dialect/Kix/Access.h"
#include "kix/Dialect/OpTable.h"

#include "mlir/IR/IRMapping.h"

namespace kix {

/// A point of an index space, as expressions of the new body's indices and of `symbols`.
struct Point {
  llvm::SmallVector<mlir::AffineExpr> indices;
  llvm::SmallVector<mlir::Value> symbols;
};

class BodyBuilder {
public:
  /// Gives the value for a read of the copied body, which falls at `point`, or null to keep it.
  using ReadHook = llvm::function_ref<mlir::Value(ReadOp read, const Point &point)>;

  BodyBuilder(mlir::Location location, llvm::ArrayRef<int64_t> space);
  ~BodyBuilder() { block.dropAllReferences(); }

  /// The point that the new body is evaluated at.
  Point here() const;

  /// What `body` emits at `point`. Its block arguments become the new body's.
  llvm::SmallVector<mlir::Value> copy(mlir::Region &body, const Point &point,
                                      ReadHook hook = nullptr);
  /// One scalar of `body`, at `point`.
  mlir::Value copyScalar(mlir::Value scalar, const Point &point);
  mlir::Value read(mlir::Value tensor, Point point);
  /// What a read of `producer` would give, computed on the spot.
  mlir::Value readInlined(MapOp producer, const Point &point);
  mlir::Value constant(mlir::TypedAttr value);
  mlir::Value inside(llvm::ArrayRef<mlir::AffineExpr> conditions, mlir::ValueRange symbols = {});

  template <typename Op, typename... Arguments>
  mlir::Value create(Arguments... arguments) {
    return add(Op::create(opBuilder, arguments...));
  }
  /// Takes the op last made with `builder()`, and gives its simplest value.
  mlir::Value add(mlir::Operation *op);
  mlir::ImplicitLocOpBuilder &builder() { return opBuilder; }

  /// Replaces `body` by the ops that `values` need.
  void finish(mlir::ValueRange values, mlir::Region &body);

private:
  mlir::IRMapping copyOps(mlir::Region &body, const Point &point, ReadHook hook);
  mlir::Value index(mlir::AffineExpr expr, mlir::ValueRange symbols = {});
  std::optional<Conditions> openBounds(mlir::Value tensor,
                                       llvm::ArrayRef<mlir::AffineExpr> indices) const;
  mlir::AffineExpr exprOf(mlir::Value integer) const;

  mlir::Value fold(mlir::Operation *op);
  mlir::Value simplifySelect(mlir::Value condition, mlir::Value ifTrue, mlir::Value ifFalse);
  mlir::Value moveIntoSelect(mlir::Operation *op);
  mlir::Value simplifyIndexArithmetic(mlir::Operation *op);
  mlir::Value simplifyDivision(mlir::Value dividend, mlir::Value divisor);

  mlir::Block block;
  mlir::ImplicitLocOpBuilder opBuilder;
  Ranges ranges;
  OpTable table;
};

/// Rebuilds each body of a core op, with the maps that `inlines` accepts computed on the spot.
void rebuildBodies(mlir::Operation *op, llvm::function_ref<bool(MapOp)> inlines);

/// A map with the body that `build` gives the value of.
MapOp createMap(mlir::OpBuilder &builder, mlir::Location location, mlir::Type tensor,
                const llvm::Twine &label, llvm::function_ref<mlir::Value(BodyBuilder &)> build);

/// Index expressions multiply in size when reshapes and transposes alternate, so inlining stops
/// here.
bool hasSmallIndices(MapOp map);

/// Whether the read can never fall outside its tensor.
bool staysInside(ReadOp read);

/// The core op that a use of a tensor belongs to, or the `kix.update` or `kix.output`.
mlir::Operation *consumerOf(mlir::Operation *user);

/// The one body that reads a tensor, if nothing else uses it.
mlir::Region *soleReaderOf(mlir::Value tensor);

llvm::StringRef labelOf(mlir::Operation *op);

} // namespace kix
