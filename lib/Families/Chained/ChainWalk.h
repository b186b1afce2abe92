#pragma once

#include "ChainedPlan.h"

namespace kix::contraction {

/// Which rows and keys a chain's job takes, and in which order. A job has one or two *tiles* of
/// rows, and each team a *strip* of 64 rows of a tile. Blocks of keys go from the last to the
/// first, so that only the first step can meet the ragged edge.
///
/// Expressions take these symbols: the job, the strip, the block and the stage of features.
class ChainWalk {
public:
  /// Adds the kernel.
  ChainWalk(const ChainedPlan &plan, TileProgram &program);

  mlir::AffineExpr firstRow() const { return b.getAffineSymbolExpr(1) * kWarpgroupRows; }
  mlir::AffineExpr firstKey() const { return b.getAffineSymbolExpr(2) * plan.blockKeys; }
  mlir::AffineExpr firstFeature() const { return b.getAffineSymbolExpr(3) * plan.stageFeatures(); }

  /// Whether two teams swap their strips in a job's second tile, so that each skips as much.
  bool swapsTeams() const;
  /// Whether a strip can have more than one block that the key limit crosses.
  bool masksSeveralBlocks() const;

  void forEachTile(llvm::function_ref<void()> body);
  /// The same for a team. `body` is told which of the tile's strips is the team's.
  void forEachOwnStrip(llvm::function_ref<void(mlir::Value member)> body);

  mlir::Value stripOf(mlir::Value member) const;
  /// The blocks with a key that some row of the strip sees, but at least one; or if `whollySeen`,
  /// those that all rows see whole.
  mlir::Value blocksOf(mlir::Value strip, bool whollySeen = false) const;
  mlir::Value blocksOfTile() const;
  mlir::Value blockAt(mlir::Value blocks, mlir::Value step) const;

  const int64_t allBlocks;
  mlir::Value job;
  mlir::AffineExpr batch;
  mlir::AffineExpr firstColumn;

private:
  bool pairsTiles() const;
  Values loopOverTiles(mlir::ValueRange initial, llvm::function_ref<Values(mlir::ValueRange)> body);

  const ChainedPlan &plan;
  Builder &b;
  int64_t rowTiles;
  mlir::AffineExpr jobTile;
  mlir::Value rowTile;
};

} // namespace kix::contraction
