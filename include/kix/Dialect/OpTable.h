// Removes common subexpressions while ops are being built.
#pragma once

#include "mlir/IR/Operation.h"

#include <map>

namespace kix {

class OpTable {
public:
  /// Takes a new op with one result and no side effect but reading. If an equal one was seen in
  /// its block or an enclosing one, erases it and gives that one's result.
  mlir::Value unique(mlir::Operation *op);

private:
  std::map<llvm::SmallVector<const void *>, mlir::Operation *> seen;
};

} // namespace kix
