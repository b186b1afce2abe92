#pragma once

#include "kix/Dialect/Indexing.h"
#include "kix/Dialect/Tile/Layout.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "kix/Dialect/Tile/TileDialect.h.inc"
#include "kix/Dialect/Tile/TileEnums.h.inc"

#define GET_ATTRDEF_CLASSES
#include "kix/Dialect/Tile/TileAttributes.h.inc"

#define GET_TYPEDEF_CLASSES
#include "kix/Dialect/Tile/TileTypes.h.inc"

namespace kix::tile {

bool isTile(mlir::Type type);
mlir::RankedTensorType tileType(llvm::ArrayRef<int64_t> shape, mlir::Type element,
                                const Layout &layout);
Layout layoutOf(mlir::Type tile);
/// The same shape and layout with other elements.
mlir::RankedTensorType withElement(mlir::Type tile, mlir::Type element);
/// What `tile.reduce` along `dims` gives.
mlir::RankedTensorType reducedType(mlir::Type tile, llvm::ArrayRef<int64_t> dims);

/// The bytes that an element takes in memory.
int64_t bytesOf(mlir::Type element);

/// How many terms a value is split into, and of which type.
int termCount(Arithmetic arithmetic);
mlir::Type termType(Arithmetic arithmetic, mlir::MLIRContext *context);

} // namespace kix::tile

#define GET_OP_CLASSES
#include "kix/Dialect/Tile/TileOps.h.inc"

namespace kix::tile {

/// Attributes of an `scf.for` that ask -tile-pipeline-dots to rewrite it.
constexpr llvm::StringLiteral kOverlapAttr = "tile.overlap";
constexpr llvm::StringLiteral kPromoteAttr = "tile.promote";

/// The values that an `index` scalar can take, from the ops that define it.
Interval rangeOf(mlir::Value scalar);
/// A number that divides every value of `expr`, whose symbols are `index` scalars.
int64_t divisorOf(mlir::AffineExpr expr, mlir::ValueRange symbols);
int64_t divisorOf(mlir::Value scalar);
/// The ranges of a map over the coordinates of a tile of `shape`.
Ranges rangesOf(llvm::ArrayRef<int64_t> shape, mlir::ValueRange symbols);

/// The warps of the role, or else of the kernel, that runs `op`.
int64_t warpsRunning(mlir::Operation *op);
int64_t teamsRunning(mlir::Operation *op);

/// The ring that a slot, or a matrix in one, comes from, through slices and loops. May be null.
RingOp ringOf(mlir::Value slotOrMatrix);

/// Whether TMA can copy, from this view, boxes whose first column is a multiple of `startDivisor`.
/// Sizes are in elements.
bool isTmaAligned(llvm::ArrayRef<int64_t> strides, int64_t offset, int64_t startDivisor,
                  int64_t elementBytes);

} // namespace kix::tile
