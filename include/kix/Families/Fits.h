// What fusion asks the families before it forms a region.
#pragma once

#include "kix/Dialect/Kix/Access.h"
#include "kix/Program/Gpu.h"
#include "kix/Program/Graph.h"

namespace kix {

/// How well the card holds each row of `fold` on chip until `map` has used it. `mapIndices` are the
/// map's own, from those of the fold's result and one more along the row.
Fit fitResident(FoldOp fold, MapOp map, llvm::ArrayRef<mlir::AffineExpr> mapIndices,
                const Gpu &gpu);

/// How well the tiles of `contract` can meet the demands of folds in its epilogue.
Fit fitFolds(ContractOp contract, const FoldDemands &demands, const Gpu &gpu);

/// Whether the ops have the form of a `stack` region, and their weights fit the card's registers.
bool canStack(llvm::ArrayRef<mlir::Operation *> ops, Precision precision, const Gpu &gpu);

} // namespace kix
