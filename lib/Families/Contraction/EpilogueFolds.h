// The epilogue of a contraction whose region has folds, for tiles of any shape and layout.
//
// A fold reduces a tile along each dimension on which no index of its result depends. Where that
// covers all its terms, the epilogue goes on with the result. Else the tile leaves a part, and a
// kernel that follows merges the parts and evaluates the maps that need them.
#pragma once

#include "kix/Dialect/Kix/Access.h"
#include "kix/Families/ElementEmitter.h"

namespace kix::contraction {

DimSet setOf(llvm::ArrayRef<unsigned> dims);

/// Dimensions of the result that are walked as one, and cut into `count` tiles. A tile has one
/// point of each dimension that is in no cut.
struct Cut {
  DimSet dims = 0;
  int64_t count = 1;
  /// Which of them this tile is, from the placement's symbols and kept coordinates.
  mlir::AffineExpr number;
  /// Whether they are the CTAs of a cluster, which finish folds together. Only the first dimension
  /// of a tile can be cut so, and the warps must lie along it.
  bool inCluster = false;
};

/// The fewest CTAs whose registers hold all of a matrix.
int64_t ctasForWhole(int64_t rows, int64_t columns);

/// One for each kernel.
class EpilogueFolds {
public:
  EpilogueFolds(const KernelRegion &region, TileProgram &program)
      : region(region), program(program) {}

  /// Takes a tile of the contraction's result through the epilogue. Every point of the result must
  /// be in one tile, and every cut must have the same count in each call. Without `storesWide`, the
  /// outputs of the contraction's own shape are left to the caller, and their tiles are given.
  /// `prepare` sees the emitter of that shape first.
  llvm::SmallVector<mlir::Value>
  finish(const Placement &placement, mlir::Value sums, llvm::ArrayRef<Cut> cuts,
         bool storesWide = true, llvm::function_ref<void(ElementEmitter &)> prepare = nullptr);

  /// A bound on what the folds of the region, inlined ones too, exchange between `warps` warps of
  /// `ctas` CTAs, if that many values of a tile are kept.
  static int64_t sharedBytes(const KernelRegion &region, int64_t kept, int64_t warps,
                             int64_t ctas = 1);

private:
  /// Adds the buffers of parts, and after the current kernel those that merge them.
  void addMerges(llvm::ArrayRef<Cut> cuts);

  const KernelRegion &region;
  TileProgram &program;
  bool hasMerges = false;
  /// For each fold that leaves parts: totals, or means, sums of squared deviations and counts.
  llvm::DenseMap<mlir::Operation *, llvm::SmallVector<tile::BufferOp, 3>> parts;
  /// The ops that the merging kernels evaluate.
  llvm::DenseSet<mlir::Operation *> late;
};

} // namespace kix::contraction
