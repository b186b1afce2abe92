// Evaluates scalar bodies on whole tiles. It supplies every family's prologues and epilogues.
#pragma once

#include "kix/Dialect/OpTable.h"
#include "kix/Families/Family.h"
#include "kix/Families/Stencil.h"

namespace kix {

/// Where a tile lies in an iteration space.
struct Placement {
  /// The tile's shape and layout. Its element type does not matter.
  mlir::RankedTensorType tile;
  /// Each iteration index, from the tile's coordinates (dimensions) and `symbols`. An index may
  /// leave the iteration space.
  llvm::SmallVector<mlir::AffineExpr> indices;
  llvm::SmallVector<mlir::Value> symbols;
  /// If any are given, nothing is loaded or stored where they do not hold.
  Conditions mask;
};

/// Emits at the insertion point of `program.builder()`. What it has emitted it uses again, in the
/// same block and in those nested there, so bodies share equal loads and arithmetic.
class ElementEmitter {
public:
  ElementEmitter(TileProgram &program, Placement placement);

  /// Supplies the tile for a scalar of a body (a block argument, or a `kix.read`'s result), or for
  /// every read of a tensor.
  void bind(mlir::Value scalarOrTensor, mlir::Value tile);

  /// What the body emits, one tile each. Outside the iteration space the values are arbitrary, but
  /// no access is out of bounds.
  llvm::SmallVector<mlir::Value> evaluate(mlir::Region &body);
  /// The tile of one scalar of a body, or of a tensor that is bound or is a map of the region.
  mlir::Value tileOf(mlir::Value scalarOrTensor);

  /// `tile` where the conditions hold, else zero. They are over the placement's coordinates and
  /// symbols. Emits nothing if ranges show that they always hold.
  mlir::Value zeroUnless(mlir::Value tile, llvm::ArrayRef<mlir::AffineExpr> conditions);

  /// Evaluates the region's epilogue on the last main op's results, and stores its outputs where
  /// the indices, those of that op's result, lie inside it.
  void finish(const KernelRegion &region, mlir::ValueRange results);
  /// Evaluates and stores one output, where the indices lie inside its value's shape.
  void store(const KernelRegion::Output &output, llvm::ArrayRef<mlir::AffineExpr> conditions = {});

  /// `tile` where the conditions hold, else the constant `otherwise`.
  mlir::Value valueUnless(mlir::Value tile, llvm::ArrayRef<mlir::AffineExpr> conditions,
                          mlir::TypedAttr otherwise);
  mlir::Value constant(mlir::TypedAttr value);
  mlir::Value inside(llvm::ArrayRef<mlir::AffineExpr> conditions);
  /// An integer tile of an expression of the placement's coordinates and symbols.
  mlir::Value index(mlir::AffineExpr expr, mlir::Type element);
  /// Accesses a buffer at expressions of the placement's coordinates and symbols.
  mlir::Value load(tile::BufferOp buffer, llvm::ArrayRef<mlir::AffineExpr> indices,
                   mlir::ValueRange dataSymbols = {},
                   llvm::ArrayRef<mlir::AffineExpr> conditions = {});
  void store(mlir::Value tile, mlir::FlatSymbolRefAttr buffer,
             llvm::ArrayRef<mlir::AffineExpr> indices,
             llvm::ArrayRef<mlir::AffineExpr> conditions = {});

private:
  mlir::Value emit(mlir::Operation *scalarOp);
  mlir::Value emitRead(ReadOp read);
  mlir::Value emitInlinedFold(ReadOp read, FoldOp fold);
  /// Makes the tile of each of its reads known.
  void emitStencil(const Stencil &stencil);

  /// Expressions of a body's indices and its own symbols, as expressions of the placement's.
  llvm::SmallVector<mlir::AffineExpr> place(llvm::ArrayRef<mlir::AffineExpr> exprs,
                                            size_t dataSymbols = 0) const;
  mlir::AffineMap mapOf(llvm::ArrayRef<mlir::AffineExpr> exprs, size_t dataSymbols = 0) const;
  mlir::IntegerSetAttr setOf(llvm::ArrayRef<mlir::AffineExpr> conditions,
                             size_t dataSymbols = 0) const;
  mlir::RankedTensorType typeOf(mlir::Type element) const;

  TileProgram &program;
  Placement placement;
  Ranges ranges;
  llvm::DenseMap<mlir::Value, mlir::Value> bound;
  /// Tiles of scalars, valid in `knownIn` until something is bound.
  llvm::DenseMap<mlir::Value, mlir::Value> known;
  mlir::Block *knownIn = nullptr;
  OpTable emitted;
};

} // namespace kix
