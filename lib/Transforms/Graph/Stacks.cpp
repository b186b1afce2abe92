#include "Stacks.h"

#include "BodyBuilder.h"

using namespace mlir;

namespace kix {
namespace {

/// The contraction that the cell alone reads, or null.
Operation *inputOf(RecurOp op) {
  for (ReadOp read : op.getCell().getOps<ReadOp>())
    if (read.getSource().getDefiningOp<ContractOp>() &&
        soleReaderOf(read.getSource()) == &op.getCell())
      return read.getSource().getDefiningOp();
  return nullptr;
}

bool canWaitForLast(const StackOps &ops) {
  return llvm::all_of(ops, [&](Operation *op) {
    return llvm::all_of(op->getUsers(), [&](Operation *user) {
      Operation *consumer = consumerOf(user);
      return ops.back()->isBeforeInBlock(consumer) || llvm::is_contained(ops, consumer);
    });
  });
}

void takeLastStep(Value sequence, StackOps &stack) {
  ArrayRef<int64_t> shape = extentsOf(sequence);
  AffineExpr lastStep = getAffineConstantExpr(shape[0] - 1, sequence.getContext());
  SmallVector<ReadOp> reads;
  for (Operation *user : sequence.getUsers()) {
    if (llvm::is_contained(stack, consumerOf(user)))
      continue;
    auto read = dyn_cast<ReadOp>(user);
    if (!read || read.getMap().getResult(0) != lastStep)
      return;
    reads.push_back(read);
  }
  if (reads.empty())
    return;

  OpBuilder builder(sequence.getContext());
  builder.setInsertionPointAfter(stack.back());
  Type type = cast<ShapedType>(sequence.getType()).clone(shape.drop_front());
  MapOp last = createMap(builder, sequence.getLoc(), type,
                         labelOf(sequence.getDefiningOp()) + ".rest", [&](BodyBuilder &body) {
                           Point point = body.here();
                           point.indices.insert(point.indices.begin(), lastStep);
                           return body.read(sequence, point);
                         });
  stack.push_back(last);
  for (ReadOp read : reads) {
    read.getSourceMutable().assign(last);
    read.setMap(read.getMap().dropResult(0));
  }
}

} // namespace

SmallVector<StackOps> findStacks(ProblemOp problem, GraphChoices &choices,
                                 const FusionTarget &target) {
  SmallVector<StackOps> stacks;
  for (RecurOp op : problem.getBody()->getOps<RecurOp>()) {
    if (elementsOf(op.getResult(0)) == 0)
      continue;
    // Best first: in the last stack, and with its input.
    SmallVector<StackOps> candidates;
    for (const StackOps &earlier : {stacks.empty() ? StackOps() : stacks.back(), StackOps()}) {
      if (Operation *input = inputOf(op))
        candidates.emplace_back(earlier).append({input, op});
      candidates.emplace_back(earlier).push_back(op);
    }
    const StackOps *found = llvm::find_if(candidates, [&](const StackOps &ops) {
      return canWaitForLast(ops) && target.canStack(ops, target.precision, target.gpu);
    });
    if (found == candidates.end() || !choices.flag(op, "stack", true, /*isClose=*/false))
      continue;
    if (!stacks.empty() && found->front() == stacks.back().front())
      stacks.pop_back();
    stacks.push_back(*found);
  }
  for (StackOps &stack : stacks)
    for (Operation *op : StackOps(stack))
      if (isa<RecurOp>(op))
        for (Value sequence : op->getResults())
          takeLastStep(sequence, stack);
  return stacks;
}

std::string keyOf(const StackOps &stack) {
  return (labelOf(*llvm::find_if(stack, llvm::IsaPred<RecurOp>)) + ".stack").str();
}

} // namespace kix
