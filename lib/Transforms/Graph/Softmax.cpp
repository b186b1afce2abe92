// Equal scalars of one body are one value. So with the folds' bodies copied beside the operand's,
// the softmax is exp(logit - max(logit)) / sum(the same exponential), by identity.

#include "Softmax.h"

#include "BodyBuilder.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace kix {
namespace {

/// A softmax has two folds and a few maps.
constexpr size_t kMostOpsBetween = 16;

/// The last contraction that the body reads through folds and maps, with those that lie between.
ContractOp findScores(Region &body, llvm::SetVector<Operation *> &between) {
  ContractOp first;
  llvm::SetVector<Operation *> reached;
  auto follow = [&](Region &from) {
    for (ReadOp read : from.getOps<ReadOp>()) {
      Operation *producer = read.getSource().getDefiningOp();
      if (auto contract = dyn_cast<ContractOp>(producer);
          contract && (!first || first->isBeforeInBlock(contract)))
        first = contract;
      if (isa<MapOp, FoldOp>(producer) && reached.size() < kMostOpsBetween)
        reached.insert(producer);
    }
  };
  follow(body);
  for (size_t next = 0; next < reached.size(); ++next)
    follow(reached[next]->getRegion(0));
  if (!first)
    return nullptr;

  SmallVector<Operation *> inOrder = reached.takeVector();
  llvm::sort(inOrder, [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
  for (Operation *op : inOrder)
    if (llvm::any_of(op->getRegion(0).getOps<ReadOp>(), [&](ReadOp read) {
          Operation *producer = read.getSource().getDefiningOp();
          return producer == first || between.contains(producer);
        }))
      between.insert(op);
  return first;
}

/// `value`, if `guarded` is `value == special ? replacement : value`. Else `guarded`.
Value unguarded(Value guarded, float special, float replacement) {
  auto is = [](Value value, float wanted) {
    APFloat literal(0.0F);
    return matchPattern(value, m_ConstantFloat(&literal)) && literal.isExactlyValue(wanted);
  };
  auto select = guarded.getDefiningOp<arith::SelectOp>();
  auto test = select ? select.getCondition().getDefiningOp<arith::CmpFOp>() : nullptr;
  bool matches = test && test.getPredicate() == arith::CmpFPredicate::OEQ &&
                 test.getLhs() == select.getFalseValue() && is(test.getRhs(), special) &&
                 is(select.getTrueValue(), replacement);
  return matches ? select.getFalseValue() : guarded;
}

class Matcher {
public:
  Matcher(Region &body, const llvm::SetVector<Operation *> &between)
      : body(body), between(between), second(cast<ContractOp>(body.getParentOp())),
        space(iterationShapeOf(body)), builder(second.getLoc(), space) {}

  ContractOp rewrite() {
    Value weight = copyInlined(body, builder.here());
    Type element = weight.getType();
    while (isa_and_present<arith::TruncFOp, arith::ExtFOp>(weight.getDefiningOp()))
      weight = weight.getDefiningOp()->getOperand(0);
    auto quotient = weight.getDefiningOp<arith::DivFOp>();
    auto power = quotient ? quotient.getLhs().getDefiningOp<math::ExpOp>() : nullptr;
    auto shifted = power ? power.getOperand().getDefiningOp<arith::SubFOp>() : nullptr;
    if (!shifted || !weight.getType().isF32())
      return nullptr;
    Value peak = unguarded(shifted.getRhs(), -INFINITY, 0);
    Value mass = unguarded(quotient.getRhs(), 0, 1);
    bool isGuarded = peak != shifted.getRhs();
    if (isGuarded != (mass != quotient.getRhs()) ||
        termOf(peak, Combiner::Max) != shifted.getLhs() || termOf(mass, Combiner::Sum) != power)
      return nullptr;

    // Not simplified, which would move the exponential inside a mask.
    Value unshifted = math::ExpOp::create(builder.builder(), shifted.getLhs());
    if (element != unshifted.getType())
      unshifted = arith::TruncFOp::create(builder.builder(), element, unshifted);
    auto trial = cast<ContractOp>(OpBuilder(second).clone(*second));
    builder.finish(unshifted, trial->getRegion(body.getRegionNumber()));
    trial->setAttr("softmax", StringAttr::get(trial.getContext(), isGuarded ? "zero" : "nan"));
    return trial;
  }

private:
  Value copyInlined(Region &source, const Point &at) {
    return builder.copy(source, at, [&](ReadOp read, const Point &point) -> Value {
      auto map = read.getSource().getDefiningOp<MapOp>();
      return map && between.contains(map) && staysInside(read) ? copyInlined(map.getBody(), point)
                                                               : nullptr;
    })[0];
  }

  /// If `statistic` reads such a fold over the contraction's own summation, this point's term of
  /// it.
  Value termOf(Value statistic, Combiner combiner) {
    auto read = statistic.getDefiningOp<ReadOp>();
    auto fold = read ? read.getSource().getDefiningOp<FoldOp>() : nullptr;
    if (!fold || fold.getCombiner() != combiner || fold.getExtents() != second.getExtents() ||
        !read.getSymbols().empty())
      return nullptr;
    size_t rank = extentsOf(second).size();
    Point point{llvm::to_vector(read.getMap().getResults())};
    std::optional<Conditions> open = simplifyConditions(
        insideShape(point.indices, extentsOf(read.getSource())), Ranges::ofShape(space));
    if (!open || !open->empty() || llvm::any_of(llvm::seq(rank, space.size()), [&](size_t dim) {
          return read.getMap().isFunctionOfDim(dim);
        }))
      return nullptr;
    point.indices.append(dimExprs(space.size() - rank, second.getContext(), rank));
    return copyInlined(fold.getBody(), point);
  }

  Region &body;
  const llvm::SetVector<Operation *> &between;
  ContractOp second;
  SmallVector<int64_t> space;
  BodyBuilder builder;
};

} // namespace

std::optional<SoftmaxChain> matchSoftmaxChain(Region &body) {
  llvm::SetVector<Operation *> between;
  ContractOp first = findScores(body, between);
  auto isPrivate = [&](Operation *op) {
    return llvm::all_of(op->getUsers(), [&](Operation *user) {
      return user->getParentRegion() == &body || between.contains(consumerOf(user));
    });
  };
  if (!first || llvm::count_if(between, llvm::IsaPred<FoldOp>) != 2 || !isPrivate(first) ||
      !llvm::all_of(between, isPrivate))
    return std::nullopt;
  ContractOp second = Matcher(body, between).rewrite();
  if (!second)
    return std::nullopt;
  WalkResult needsMore = second.walk([&](ReadOp read) {
    return WalkResult(success(!between.contains(read.getSource().getDefiningOp())));
  });
  if (needsMore.wasInterrupted()) {
    second.erase();
    return std::nullopt;
  }
  return SoftmaxChain{first, second, llvm::to_vector(llvm::reverse(between))};
}

} // namespace kix
