// The decompositions of the written ops, by kind. Each gives the values that replace the op's
// results, or none if the op is of another kind. At least one of the results is not empty.
#pragma once

#include "CoreBuilder.h"

#include "kix/Dialect/Kix/KixOps.h"

namespace kix::frontend {

using Values = llvm::SmallVector<mlir::Value, 3>;

Values decomposeDataOp(mlir::Operation *op, CoreBuilder &core);
Values decomposeElementwise(mlir::Operation *op, CoreBuilder &core);
Values decomposeContraction(mlir::Operation *op, CoreBuilder &core);
Values decomposeRecurrence(mlir::Operation *op, CoreBuilder &core);
Values decomposeReduction(mlir::Operation *op, CoreBuilder &core);

/// `list` with the element at `position` replaced.
inline Indices with(Indices list, int64_t position, mlir::AffineExpr index) {
  list[position] = index;
  return list;
}

/// Joins indices and lists of them.
template <typename... Parts>
Indices join(const Parts &...parts) {
  Indices all;
  (llvm::append_range(all, llvm::ArrayRef<mlir::AffineExpr>(parts)), ...);
  return all;
}

} // namespace kix::frontend
