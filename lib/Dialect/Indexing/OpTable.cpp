#include "kix/Dialect/OpTable.h"

using namespace mlir;

namespace kix {

Value OpTable::unique(Operation *op) {
  SmallVector<const void *> key{op->getName().getAsOpaquePointer(),
                                op->getAttrDictionary().getAsOpaquePointer(),
                                op->getResult(0).getType().getAsOpaquePointer()};
  for (Value operand : op->getOperands())
    key.push_back(operand.getAsOpaquePointer());
  Operation *&earlier = seen[key];
  if (earlier && earlier->getBlock()->findAncestorOpInBlock(*op))
    op->erase();
  else
    earlier = op;
  return earlier->getResult(0);
}

} // namespace kix
