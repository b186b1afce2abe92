#include "Ports.h"

#include "BodyBuilder.h"
#include "Reindexing.h"

#include "kix/Transforms/Graph.h"

using namespace mlir;

namespace kix {
namespace {

void insertCopy(OpOperand &use, const Twine &name) {
  OpBuilder builder(use.getOwner());
  Value source = use.get();
  use.set(createMap(builder, use.getOwner()->getLoc(), source.getType(), kOwnPlace + "." + name,
                    [&](BodyBuilder &body) { return body.read(source, body.here()); }));
}

bool canRunInPlace(UpdateOp update, const DenseSet<Value> &updatedStates) {
  auto map = update.getValue().getDefiningOp<MapOp>();
  if (!map || !map->hasOneUse())
    return false;
  ArrayRef<int64_t> shape = extentsOf(map);
  return llvm::all_of(map.getBody().getOps<ReadOp>(), [&](ReadOp read) {
    return !updatedStates.contains(read.getSource()) ||
           (read.getSource() == update.getState() &&
            keepsOrder(read.getMap().getResults(), shape, shape, 0, shape.size(),
                       map.getContext()));
  });
}

} // namespace

SmallVector<Operation *> separatePorts(ProblemOp problem) {
  DenseSet<Value> taken;
  for (OpOperand &output : problem.getBody()->getTerminator()->getOpOperands())
    if (!output.get().getDefiningOp<CoreOp>() || !taken.insert(output.get()).second)
      insertCopy(output, "output" + Twine(output.getOperandNumber() + 1));

  DenseSet<Value> updatedStates;
  for (UpdateOp update : llvm::to_vector(problem.getBody()->getOps<UpdateOp>())) {
    if (update.getValue() == update.getState() || elementsOf(update.getState()) == 0)
      update.erase();
    else
      updatedStates.insert(update.getState());
  }
  SmallVector<Operation *> maps;
  for (UpdateOp update : problem.getBody()->getOps<UpdateOp>()) {
    // Twice where the value is another state, which is overwritten too.
    while (!canRunInPlace(update, updatedStates))
      insertCopy(update.getValueMutable(), "state" + Twine(maps.size() + 1));
    maps.push_back(update.getValue().getDefiningOp());
  }
  return maps;
}

} // namespace kix
