// What fusion asks the families before it forms a region.
#pragma once

#include "kix/Dialect/Kix/Access.h"
#include "kix/Program/Gpu.h"

namespace kix {

/// How well the card holds each row of `fold` on chip until `map` has used it. `mapIndices` are the
/// map's own, from those of the fold's result and one more along the row.
Fit fitResident(FoldOp fold, MapOp map, llvm::ArrayRef<mlir::AffineExpr> mapIndices,
                const Gpu &gpu);

/// How well the tiles of `contract` can meet the demands of folds in its epilogue.
Fit fitFolds(ContractOp contract, const FoldDemands &demands, const Gpu &gpu);

} // namespace kix
