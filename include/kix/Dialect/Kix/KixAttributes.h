// Numbers that may be expressions of axes, and element types.
#pragma once

#include "kix/Dialect/Kix/KixDialect.h"
#include "kix/Program/Graph.h"

#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/OpImplementation.h"

#define GET_ATTRDEF_CLASSES
#include "kix/Dialect/Kix/KixAttributes.h.inc"
#define GET_TYPEDEF_CLASSES
#include "kix/Dialect/Kix/KixTypes.h.inc"

namespace kix {

/// An i64, an f64 or an expression.
bool isNumber(mlir::Attribute attribute);
/// An array of numbers, or one number.
bool isNumberList(mlir::Attribute attribute);

// These take attributes that hold no expression.
int64_t integerOf(mlir::Attribute number);
double realOf(mlir::Attribute number);
llvm::SmallVector<int64_t> integersOf(mlir::Attribute list);
llvm::SmallVector<double> realsOf(mlir::Attribute list);

/// Parses a number, an expression, or a list of them in brackets.
mlir::ParseResult parseNumbers(mlir::AsmParser &parser, mlir::Attribute &numbers);
/// What parseNumbers reads.
std::string spellNumbers(mlir::Attribute numbers);

/// Replaces each expression in a number or a list by its value. Throws InputError.
mlir::Attribute evaluate(mlir::Attribute numbers, const Axes &axes);

/// Bool is i1, and u8 is ui8. Other integers are signless, and read as signed.
mlir::Type elementTypeOf(DType type, mlir::MLIRContext *context);
std::optional<DType> dtypeOf(mlir::Type elementType);
/// Nothing unless the type is a tensor of static shape and a known element type.
std::optional<GraphTensor> graphTensorOf(mlir::Type type);

} // namespace kix
