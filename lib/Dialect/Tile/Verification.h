#pragma once

#include "kix/Dialect/Tile/TileOps.h"

namespace kix::tile {

/// Checks that `map` takes `dims` coordinates and `symbols`, and gives `results` index expressions.
mlir::LogicalResult verifyMap(mlir::Operation *op, mlir::AffineMap map, size_t dims,
                              mlir::ValueRange symbols, size_t results);

mlir::LogicalResult verifySet(mlir::Operation *op, mlir::IntegerSet set, size_t dims,
                              mlir::ValueRange symbols);

/// The buffer that `name` refers to, if its elements are of type `element`.
mlir::FailureOr<BufferOp> verifyBuffer(mlir::Operation *op, mlir::SymbolTableCollection &symbols,
                                       mlir::FlatSymbolRefAttr name, mlir::Type element);

} // namespace kix::tile
