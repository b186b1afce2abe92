// One kernel over the matrix of RowTiling.h.
#pragma once

#include "RowTiling.h"

#include "kix/Dialect/Kix/Combine.h"
#include "kix/Families/ElementEmitter.h"

namespace kix {

using Tiles = llvm::SmallVector<mlir::Value, 2>;

/// The part of a band that a job holds at one time.
struct Chunk {
  ElementEmitter &emitter;
  /// The position in its row of each coordinate, and the condition that the row is that long.
  mlir::AffineExpr column;
  mlir::AffineExpr isInRow;
};

/// For sum, product, max and min.
tile::Combiner toTileCombiner(Combiner combiner);
mlir::Value convertFloat(mlir::ImplicitLocOpBuilder &builder, mlir::Value tile, mlir::Type element);
/// For a pivot, which if infinite would turn an infinite mean into NaN.
mlir::Value finiteOrZero(mlir::ImplicitLocOpBuilder &builder, ElementEmitter &emitter,
                         mlir::Value tile);

class RowKernel {
public:
  /// Adds the kernel to the program.
  RowKernel(TileProgram &program, llvm::StringRef purpose, RowPlan plan);

  mlir::ImplicitLocOpBuilder &builder() { return program.builder(); }
  const RowPlan &plan() const { return rowPlan; }

  /// For values that a row has one of. Its indices are those of a fold's result.
  ElementEmitter &perRow() { return *rowEmitter; }
  mlir::AffineExpr row() const { return rowExpr; }
  mlir::AffineExpr split() const { return splitExpr; }
  mlir::AffineExpr isRow() const { return rowPlan.space.rows() - 1 - rowExpr; }
  /// Holds in the one CTA that stores what a row has one of.
  Conditions storesRow() const { return {isRow(), -rank}; }

  /// Makes a per-row tile the value of `tensor`, for rows and for all later chunks.
  void bindPerRow(mlir::Value tensor, mlir::Value tile);

  /// Where it is the only one, it is the same every time, and so is read once.
  Chunk firstChunk();
  /// Calls `step` for the job's chunks from number `first`, and threads its values through.
  Tiles forEachChunk(int64_t first, Tiles carried,
                     llvm::function_ref<Tiles(Chunk, const Tiles &)> step);

  /// A chunk's tile cut where its layout repeats along the row. The pieces can be combined without
  /// moving data between threads.
  llvm::SmallVector<mlir::Value> piecesOf(mlir::Value tile);
  mlir::Value combinePieces(Combiner combiner, mlir::Value tile);
  mlir::Value constantPiece(mlir::TypedAttr value);

  /// From a chunk or a piece to one value for each row, and back to the shape of `like`.
  mlir::Value reduce(Combiner combiner, mlir::Value tile);
  mlir::Value spread(mlir::Value perRowTile, mlir::Value like);

private:
  mlir::Value reduceInCluster(Combiner combiner, mlir::Value tile);
  mlir::AffineExpr firstColumn();
  mlir::RankedTensorType tileOfWidth(int64_t width, mlir::Type element) const;
  ElementEmitter emitterAt(mlir::AffineExpr column, llvm::ArrayRef<mlir::Value> symbols);

  TileProgram &program;
  RowPlan rowPlan;
  mlir::Value job;
  mlir::AffineExpr rowExpr;
  mlir::AffineExpr splitExpr;
  /// In the cluster.
  mlir::AffineExpr rank;
  std::optional<ElementEmitter> rowEmitter;
  std::optional<ElementEmitter> firstEmitter;
  llvm::SmallVector<std::pair<mlir::Value, mlir::Value>> spreadValues;
};

} // namespace kix
