#pragma once

#include "kix/Dialect/Kix/KixAttributes.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace kix {

/// Marks the ops in which problems are written.
template <typename Op>
struct Written : mlir::OpTrait::TraitBase<Op, Written> {};

/// An op's operands in the order of its definition, with null for an absent one and, in
/// `kix.elementwise`, for a number.
llvm::SmallVector<mlir::Value> argumentsOf(mlir::Operation *op);

/// The inverse of argumentsOf.
void setArguments(mlir::Operation *op, llvm::ArrayRef<mlir::Value> arguments);

} // namespace kix

#define GET_OP_CLASSES
#include "kix/Dialect/Kix/KixOps.h.inc"
