// An axis accumulates if changing it changes the length of a contraction or of a recurrence.
// Trying it out needs no second, symbolic, set of shape rules.
#include "kix/Dialect/Kix/KixOps.h"
#include "kix/Transforms/Frontend.h"

using namespace mlir;

namespace kix {
namespace {

/// By each op's origin.
using Lengths = std::map<std::string, SmallVector<int64_t>>;

ArrayRef<int64_t> shapeOf(Value tensor) { return cast<ShapedType>(tensor.getType()).getShape(); }

SmallVector<int64_t> accumulatedLengths(Operation *op) {
  if (isa<MatmulOp, LinearOp>(op))
    return {shapeOf(op->getOperand(0)).back()};
  if (auto conv = dyn_cast<ConvOp>(op))
    return SmallVector<int64_t>(shapeOf(conv.getWeight()).drop_front());
  if (auto conv = dyn_cast<ConvTransposeOp>(op)) {
    SmallVector<int64_t> lengths(shapeOf(conv.getWeight()).drop_front(2));
    lengths.push_back(shapeOf(conv.getWeight()).front() / conv.getGroups());
    return lengths;
  }
  if (auto attention = dyn_cast<AttentionOp>(op))
    return SmallVector<int64_t>(shapeOf(attention.getKey()).take_back(2));
  if (auto rnn = dyn_cast<RnnOp>(op)) {
    ArrayRef<int64_t> input = shapeOf(rnn.getInput());
    return {input[rnn.getBatchFirst() ? 1 : 0], input[2], shapeOf(rnn.getHidden())[2]};
  }
  return {};
}

std::optional<Lengths> lengthsAt(ProblemOp problem, const Axes &overrides) {
  OwningOpRef<ProblemOp> copy = problem.clone();
  if (failed(specialize(*copy, overrides)))
    return std::nullopt;
  Lengths lengths;
  for (Operation &op : *copy->getBody())
    if (SmallVector<int64_t> own = accumulatedLengths(&op); !own.empty())
      lengths.try_emplace(op.getAttrOfType<StringAttr>("origin").str(), own);
  return lengths;
}

} // namespace

std::set<std::string> accumulatingAxes(ProblemOp problem) {
  ScopedDiagnosticHandler silence(problem.getContext(), [](Diagnostic &) { return success(); });
  std::optional<Lengths> original = lengthsAt(problem, {});
  std::set<std::string> accumulating;
  for (const auto &[name, value] : axesOf(problem)) {
    std::optional<Lengths> changed;
    for (int64_t other : {std::min(value, INT64_MAX / 2) * 2, value / 2, value - 1, int64_t{1}})
      if (!changed && other != value)
        changed = lengthsAt(problem, {{name, other}});
    // An axis that cannot be changed alone counts too, so that no check shrinks it.
    if (changed != original)
      accumulating.insert(name);
  }
  return accumulating;
}

} // namespace kix
