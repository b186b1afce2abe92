#pragma once

#include "kix/Dialect/Indexing.h"
#include "kix/Dialect/Kix/KixDialect.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "kix/Dialect/Kix/CoreEnums.h.inc"
#include "kix/Dialect/Kix/CoreInterfaces.h.inc"

#define GET_OP_CLASSES
#include "kix/Dialect/Kix/CoreOps.h.inc"

namespace kix {

/// The extents of the iteration space of a core op's body.
llvm::SmallVector<int64_t> iterationShapeOf(mlir::Region &body);

/// What the body's `kix.emit` gives.
mlir::ValueRange emittedValues(mlir::Region &body);

/// Whether any map or set in the body depends on iteration dimension `dim`.
bool usesDim(mlir::Region &body, unsigned dim);

} // namespace kix
