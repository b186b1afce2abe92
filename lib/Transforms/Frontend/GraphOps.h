// Conversions between a written op and its form in a Graph.
#pragma once

#include "kix/Dialect/Kix/KixOps.h"

namespace kix {

/// The kind and the attributes of an op that holds no expression.
GraphOp toGraphOp(mlir::Operation *op);

/// Stores a GraphOp's attributes in the op that it came from.
void storeAttributes(const GraphOp &source, mlir::Operation *op);

} // namespace kix
