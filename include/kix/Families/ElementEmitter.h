// Evaluates scalar bodies on whole tiles. It supplies every family's prologues and epilogues.
#pragma once

#include "kix/Families/Family.h"

namespace kix {

/// Where a tile lies in an iteration space.
struct Placement {
  /// The tile's shape and layout. Its element type does not matter.
  mlir::RankedTensorType tile;
  /// Each iteration index, from the tile's coordinates (dimensions) and `symbols`. An index may
  /// leave the iteration space.
  llvm::SmallVector<mlir::AffineExpr> indices;
  llvm::SmallVector<mlir::Value> symbols;
};

/// Emits at the insertion point of `program.builder()`.
class ElementEmitter {
public:
  ElementEmitter(TileProgram &program, Placement placement);

  /// Supplies the tile for a scalar of a body (a block argument, or a `kix.read`'s result), or for
  /// every read of a tensor.
  void bind(mlir::Value scalarOrTensor, mlir::Value tile);

  /// What the body emits, one tile each. Outside the iteration space the values are arbitrary, but
  /// no access is out of bounds.
  llvm::SmallVector<mlir::Value> evaluate(mlir::Region &body);

  /// `tile` where the conditions hold, else zero. They are over the placement's coordinates and
  /// symbols. Emits nothing if ranges show that they always hold.
  mlir::Value zeroUnless(mlir::Value tile, llvm::ArrayRef<mlir::AffineExpr> conditions);

  /// Evaluates the region's epilogue on the last main op's results, and stores its outputs where
  /// the indices, those of that op's result, lie inside it.
  void finish(const KernelRegion &region, mlir::ValueRange results);
};

} // namespace kix
