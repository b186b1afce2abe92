// Finds the change of indices under which a consumer reads its producer at its own index.
#pragma once

#include "kix/Dialect/Kix/Access.h"

namespace kix {

using Indices = llvm::SmallVector<mlir::AffineExpr>;

/// A one-to-one correspondence between an op's own indices and those of its region, the frame.
struct Reindexing {
  Indices fromFrame;
  Indices toFrame;
};

/// The points of `space` read `indices`, which stay inside `readShape`. If each element is read
/// once for each point of `restShape`, gives the frame of `readShape` and then `restShape`. That
/// covers any mix of transposes, reshapes, flips and broadcasts whose extents divide each other.
std::optional<Reindexing> invertRead(llvm::ArrayRef<mlir::AffineExpr> indices,
                                     llvm::ArrayRef<int64_t> space,
                                     llvm::ArrayRef<int64_t> readShape,
                                     llvm::ArrayRef<int64_t> restShape, mlir::MLIRContext *context);

/// `outer` with its dimensions replaced by `inner`, which range over `space`.
Indices compose(llvm::ArrayRef<mlir::AffineExpr> outer, llvm::ArrayRef<mlir::AffineExpr> inner,
                llvm::ArrayRef<int64_t> space);

/// Whether `indices` into `shape` go through it in the order in which the dimensions of `frame`
/// from `first` on, and before `end`, do.
bool keepsOrder(llvm::ArrayRef<mlir::AffineExpr> indices, llvm::ArrayRef<int64_t> shape,
                llvm::ArrayRef<int64_t> frame, size_t first, size_t end,
                mlir::MLIRContext *context);

} // namespace kix
