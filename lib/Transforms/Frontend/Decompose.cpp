#include "Decompositions.h"

#include "kix/Transforms/Frontend.h"

using namespace mlir;

namespace kix {
namespace {

using namespace frontend;

Values decomposeOp(Operation *op) {
  CoreBuilder core(op);
  auto isEmpty = [](Value result) { return llvm::is_contained(frontend::shapeOf(result), 0); };
  if (llvm::all_of(op->getResults(), isEmpty))
    return llvm::map_to_vector<3>(op->getResultTypes(), [&](Type type) {
      return core.map(type, [&](Body &body) { return body.constant(wideTypeOf(type), 0.0); });
    });
  for (auto *attempt : {decomposeElementwise, decomposeDataOp, decomposeContraction,
                        decomposeRecurrence, decomposeReduction})
    if (Values values = attempt(op, core); !values.empty())
      return values;
  return {};
}

/// arith has no unsigned types. Every read of a u8 already extends it with zeros.
void storeUnsignedAsSignless(ProblemOp problem) {
  SmallVector<StringRef> names;
  std::vector<ProblemPort> ports = portsOf(problem);
  for (const ProblemPort &port : ports)
    if (port.dtype == DType::U8)
      names.push_back(port.name);
  if (!names.empty())
    problem->setAttr("unsigned", Builder(problem.getContext()).getStrArrayAttr(names));
  for (Operation &op : *problem.getBody())
    for (Value result : op.getResults())
      if (auto tensor = dyn_cast<RankedTensorType>(result.getType()))
        result.setType(tensor.clone(storedTypeOf(tensor)));
}

} // namespace

LogicalResult decompose(ProblemOp problem) {
  for (Operation &op : llvm::make_early_inc_range(*problem.getBody())) {
    if (llvm::any_of(op.getResultTypes(), llvm::IsaPred<PendingType>))
      return op.emitOpError("is not specialised");
    if (!op.hasTrait<Written>())
      continue;
    if (isa<RnnOp>(op) && getElementTypeOrSelf(op.getResult(0)).isF64())
      return op.emitOpError("cannot be compiled for f64");
    Values values = decomposeOp(&op);
    if (values.size() != op.getNumResults())
      return op.emitOpError("has no decomposition");
    op.replaceAllUsesWith(values);
    op.erase();
  }
  storeUnsignedAsSignless(problem);
  return success();
}

} // namespace kix
