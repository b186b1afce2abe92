// The generated code of the dialect and its ops.

#include "kix/Dialect/Tile/TileOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace {

/// `[%job, %rows : tensor<...>]`: a symbol is an `index` unless it has a type.
ParseResult parseSymbols(OpAsmParser &parser,
                         SmallVectorImpl<OpAsmParser::UnresolvedOperand> &symbols,
                         SmallVectorImpl<Type> &types) {
  return parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, [&]() -> ParseResult {
    types.push_back(parser.getBuilder().getIndexType());
    if (parser.parseOperand(symbols.emplace_back()))
      return failure();
    return succeeded(parser.parseOptionalColon()) ? parser.parseType(types.back())
                                                  : ParseResult::success();
  });
}

void printSymbols(OpAsmPrinter &printer, Operation *, OperandRange symbols, TypeRange) {
  printer << '[';
  llvm::interleaveComma(symbols, printer, [&](Value symbol) {
    printer << symbol;
    if (!symbol.getType().isIndex())
      printer << " : " << symbol.getType();
  });
  printer << ']';
}

} // namespace

#include "kix/Dialect/Tile/TileDialect.cpp.inc"

#define GET_OP_CLASSES
#include "kix/Dialect/Tile/TileOps.cpp.inc"

void kix::tile::TileDialect::initialize() {
  registerTypesAndAttributes();
  addOperations<
#define GET_OP_LIST
#include "kix/Dialect/Tile/TileOps.cpp.inc"
      >();
}
