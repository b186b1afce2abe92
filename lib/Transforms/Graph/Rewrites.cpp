// Exact rewrites that a schedule may choose.
#include "BodyBuilder.h"
#include "Concatenation.h"
#include "Exponents.h"
#include "Folds.h"
#include "Means.h"
#include "Pools.h"
#include "Recompute.h"
#include "Siblings.h"
#include "SmallProducts.h"

#include "kix/Dialect/Kix/Combine.h"
#include "kix/Dialect/Kix/SlidingWindow.h"
#include "kix/Transforms/Graph.h"

using namespace mlir;

namespace kix {
namespace {

constexpr int64_t kMaxUnrolledCost = 2048;
constexpr int64_t kFewTerms = 4;
constexpr int64_t kMostTermsRoundedOnce = 16;
/// A sum of four that is rounded once errs at most twice as much as its rounded terms do. A longer
/// one hides behind the weights' rounding, which only for few weights can be small by luck.
constexpr int64_t kTermsAlwaysSafe = 4;
constexpr int64_t kLeastRoundedWeights = 256;

ArrayRef<int64_t> termsOf(Operation *op) {
  auto fold = dyn_cast<FoldOp>(op);
  return fold ? fold.getExtents() : cast<ContractOp>(op).getExtents();
}

bool usesDimFrom(AffineExpr expr, size_t first, size_t end) {
  return llvm::any_of(llvm::seq(first, end), [&](size_t dim) { return expr.isFunctionOfDim(dim); });
}

//===----------------------------------------------------------------------===//
// Σ_r (a · contract(lhs[r], rhs) + b[r]) is a · contract(Σ_r lhs[r], rhs) + Σ_r b[r]
//===----------------------------------------------------------------------===//

struct Hoist {
  FoldOp sum;
  ReadOp read;
  ContractOp contract;
  /// Which operand is summed.
  unsigned operand = 0;
  bool hasOffset = false;
  bool offsetVaries = false;
  /// The iteration space of the new contraction, and the dimensions of it that the sum keeps.
  SmallVector<int64_t> space;
  SmallVector<unsigned> keptDims;
};

/// Whether the fold's body is a · read + b, where a is the same for all terms.
bool isAffineInRead(Hoist &hoist) {
  Region &body = hoist.sum.getBody();
  size_t rank = extentsOf(hoist.sum.getResult(0)).size();
  DenseSet<Value> linear{hoist.read};
  DenseSet<Value> varying;
  for (Operation &op : body.front().without_terminator()) {
    if (&op == hoist.read)
      continue;
    bool varies = isa<InsideOp>(op) ||
                  llvm::any_of(op.getOperands(), [&](Value v) { return varying.contains(v); });
    if (auto map = op.getAttrOfType<AffineMapAttr>("map"))
      for (AffineExpr expr : map.getValue().getResults())
        varies |= usesDimFrom(expr, rank, map.getValue().getNumDims());
    auto count = llvm::count_if(op.getOperands(), [&](Value v) { return linear.contains(v); });
    if (count == 0) {
      if (varies)
        varying.insert(op.getResult(0));
      continue;
    }
    bool scales = isa<arith::MulFOp, arith::NegFOp>(op) ||
                  (isa<arith::DivFOp>(op) && linear.contains(op.getOperand(0)));
    if (isa<arith::AddFOp, arith::SubFOp>(op)) {
      hoist.hasOffset |= count == 1;
      hoist.offsetVaries |= varies;
    } else if (!scales || count > 1 || varies) {
      return false;
    }
    linear.insert(op.getResult(0));
  }
  return linear.contains(emittedValues(body)[0]);
}

std::optional<Hoist> matchHoist(FoldOp sum, ReadOp read) {
  Hoist hoist{sum, read, read.getSource().getDefiningOp<ContractOp>()};
  if (!hoist.contract || !hoist.contract->hasOneUse() || !staysInside(read) ||
      !getElementTypeOrSelf(sum.getResult(0)).isF32() ||
      !emittedValues(hoist.contract.getLhs())[0].getType().isF32() || !isAffineInRead(hoist))
    return std::nullopt;

  size_t rank = extentsOf(sum.getResult(0)).size();
  ArrayRef<AffineExpr> indices = read.getMap().getResults();
  auto dependsOnTerm = [&](Region &body) {
    return llvm::any_of(llvm::seq(indices.size()), [&](size_t dim) {
      return usesDim(body, dim) && usesDimFrom(indices[dim], rank, read.getMap().getNumDims());
    });
  };
  hoist.operand = dependsOnTerm(hoist.contract.getRhs()) ? 1 : 0;
  if (hoist.operand == 1 && dependsOnTerm(hoist.contract.getLhs()))
    return std::nullopt;

  hoist.space = llvm::to_vector(extentsOf(sum.getResult(0)));
  llvm::append_range(hoist.space, hoist.contract.getExtents());
  Region &summed = hoist.contract->getRegion(hoist.operand);
  for (unsigned dim = 0; dim < rank; ++dim)
    if (llvm::any_of(llvm::seq(indices.size()), [&](size_t old) {
          return usesDim(summed, old) && indices[old].isFunctionOfDim(dim);
        }))
      hoist.keptDims.push_back(dim);
  // The summed operand takes the place of the result in memory: [batch, channel, row, column].
  auto *place =
      llvm::find_if(hoist.keptDims, [next = 0U](unsigned dim) mutable { return dim != next++; });
  for (unsigned dim = rank; dim < hoist.space.size(); ++dim)
    if (usesDim(summed, dim - rank + indices.size()))
      place = hoist.keptDims.insert(place, dim) + 1;
  return hoist;
}

SmallVector<int64_t> summedShapeOf(const Hoist &hoist) {
  return llvm::map_to_vector(hoist.keptDims, [&](unsigned dim) { return hoist.space[dim]; });
}

/// The old contraction's indices, from those of the new one and of a term of the sum.
Point oldPointAt(Hoist &hoist, ArrayRef<AffineExpr> newIndices, ArrayRef<AffineExpr> term) {
  size_t rank = extentsOf(hoist.sum.getResult(0)).size();
  SmallVector<AffineExpr> inSum(newIndices.take_front(rank));
  llvm::append_range(inSum, term);
  Point point;
  for (AffineExpr index : hoist.read.getMap().getResults())
    point.indices.push_back(index.replaceDims(inSum));
  llvm::append_range(point.indices, newIndices.drop_front(rank));
  return point;
}

FoldOp createOperandSum(OpBuilder &builder, Hoist &hoist) {
  FoldOp sum = hoist.sum;
  auto type = RankedTensorType::get(summedShapeOf(hoist), builder.getF32Type());
  auto fold = FoldOp::create(builder, sum.getLoc(), TypeRange(type), Combiner::Sum,
                             sum.getExtents(), sum.getOriginAttr());
  SmallVector<AffineExpr> indices(hoist.space.size(), builder.getAffineConstantExpr(0));
  for (auto [own, dim] : llvm::enumerate(hoist.keptDims))
    indices[dim] = builder.getAffineDimExpr(own);
  SmallVector<AffineExpr> term =
      dimExprs(sum.getExtents().size(), builder.getContext(), hoist.keptDims.size());
  BodyBuilder body(sum.getLoc(), iterationShapeOf(fold.getBody()));
  body.finish(body.copy(hoist.contract->getRegion(hoist.operand), oldPointAt(hoist, indices, term)),
              fold.getBody());
  return fold;
}

/// The term of the sum at `point`, if the contraction gave zero.
Value offsetAt(BodyBuilder &body, Hoist &hoist, const Point &point) {
  return body.copy(hoist.sum.getBody(), point, [&](ReadOp read, const Point &) {
    return read == hoist.read ? body.constant(body.builder().getF32FloatAttr(0)) : nullptr;
  })[0];
}

/// The sum's body with `total` for the contraction, and with no offset.
Value scaledAt(BodyBuilder &body, Hoist &hoist, Value total, const Point &point) {
  DenseMap<Value, Value> linear{{hoist.read, total}};
  for (Operation &op : hoist.sum.getBody().front().without_terminator()) {
    auto count = llvm::count_if(op.getOperands(), [&](Value v) { return linear.contains(v); });
    if (count == 0)
      continue;
    Value value;
    if (count == 1 && isa<arith::AddFOp, arith::SubFOp>(op)) {
      Value second = linear.lookup(op.getOperand(1));
      value = !second                  ? linear.at(op.getOperand(0))
              : isa<arith::AddFOp>(op) ? second
                                       : body.create<arith::NegFOp>(second);
    } else {
      IRMapping operands;
      for (Value operand : op.getOperands())
        operands.map(operand, linear.contains(operand) ? linear.at(operand)
                                                       : body.copyScalar(operand, point));
      value = body.add(body.builder().clone(op, operands));
    }
    linear[op.getResult(0)] = value;
  }
  return linear.at(emittedValues(hoist.sum.getBody())[0]);
}

/// It has extent 1 along what the offset does not depend on.
FoldOp createOffsetSum(OpBuilder &builder, Hoist &hoist) {
  auto fold = cast<FoldOp>(builder.clone(*hoist.sum));
  fold.setOrigin((labelOf(fold) + ".offset").str());
  BodyBuilder body(fold.getLoc(), iterationShapeOf(fold.getBody()));
  body.finish(offsetAt(body, hoist, body.here()), fold.getBody());
  SmallVector<int64_t> shape(extentsOf(fold.getResult(0)));
  for (auto [dim, extent] : llvm::enumerate(shape))
    if (!usesDim(fold.getBody(), dim))
      extent = 1;
  fold.getResult(0).setType(RankedTensorType::get(shape, builder.getF32Type()));
  return fold;
}

void applyHoist(Hoist &hoist) {
  FoldOp sum = hoist.sum;
  ContractOp old = hoist.contract;
  OpBuilder builder(sum);
  FoldOp operandSum = createOperandSum(builder, hoist);
  SmallVector<AffineExpr> anyTerm(sum.getExtents().size(), builder.getAffineConstantExpr(0));

  // Rounded one by one, many terms would err less than their sum does when it is rounded once.
  ProductClass productClass = productOf(sum.getExtents()) > kMostTermsRoundedOnce
                                  ? ProductClass::Matmul
                                  : old.getProductClass();
  auto contract = ContractOp::create(builder, old.getLoc(), sum.getResult(0).getType(),
                                     productClass, old.getExtents(), old.getOriginAttr());
  BodyBuilder summed(old.getLoc(), hoist.space);
  Point kept{llvm::map_to_vector(hoist.keptDims,
                                 [&](unsigned dim) { return builder.getAffineDimExpr(dim); })};
  summed.finish(summed.read(operandSum.getResult(0), kept), contract->getRegion(hoist.operand));
  BodyBuilder other(old.getLoc(), hoist.space);
  other.finish(other.copy(old->getRegion(1 - hoist.operand),
                          oldPointAt(hoist, other.here().indices, anyTerm)),
               contract->getRegion(1 - hoist.operand));

  Value offsets = hoist.offsetVaries ? createOffsetSum(builder, hoist).getResult(0) : Value();
  auto rest = createMap(
      builder, sum.getLoc(), contract.getType(), labelOf(sum) + ".rest", [&](BodyBuilder &body) {
        Point point = body.here();
        point.indices.append(anyTerm);
        Value scaled = scaledAt(body, hoist, body.read(contract, body.here()), point);
        if (offsets) {
          Point own = body.here();
          for (auto [index, extent] : llvm::zip(own.indices, extentsOf(offsets)))
            index = index % extent;
          return body.create<arith::AddFOp>(scaled, body.read(offsets, own));
        }
        if (!hoist.hasOffset)
          return scaled;
        Value count =
            body.constant(builder.getF32FloatAttr(static_cast<float>(productOf(sum.getExtents()))));
        return body.create<math::FmaOp>(offsetAt(body, hoist, point), count, scaled);
      });
  sum.getResult(0).replaceAllUsesWith(rest);
  sum.erase();
  old.erase();
}

bool hoistSum(FoldOp sum, GraphChoices &choices, Precision precision) {
  if (sum.getCombiner() != Combiner::Sum || productOf(sum.getExtents()) < 2)
    return false;
  for (ReadOp read : sum.getBody().getOps<ReadOp>()) {
    std::optional<Hoist> hoist = matchHoist(sum, read);
    if (!hoist)
      continue;
    // Under a wide convolution, the summed operand has an element for every tap.
    bool shrinks = productOf(summedShapeOf(*hoist)) <= elementsOf(hoist->contract);
    bool isShort = productOf(sum.getExtents()) <= kMostTermsRoundedOnce;
    bool isRounded =
        precision == Precision::Tf32 || (precision == Precision::Eager && isShort &&
                                         hoist->contract.getProductClass() != ProductClass::Matmul);
    int64_t weights = distinctPointsOf(hoist->contract->getRegion(1 - hoist->operand));
    bool staysAccurate = !isRounded || productOf(sum.getExtents()) <= kTermsAlwaysSafe ||
                         (isShort && weights >= kLeastRoundedWeights);
    if (!choices.flag(sum, "hoist", shrinks && staysAccurate, /*isClose=*/true))
      return false;
    applyHoist(*hoist);
    return true;
  }
  return false;
}

//===----------------------------------------------------------------------===//
// A fold or a contraction of few terms is a map
//===----------------------------------------------------------------------===//

/// Whether the fold takes a contraction's values along all that one of its operands adds, such as
/// the channels of a convolution. The contraction's epilogue can do that.
bool foldsASide(Region &body, int64_t points, int64_t terms, int depth = 2) {
  return llvm::any_of(body.getOps<ReadOp>(), [&](ReadOp read) {
    Operation *producer = read.getSource().getDefiningOp();
    if (elementsOf(read.getSource()) != points)
      return false;
    if (auto map = dyn_cast<MapOp>(producer))
      return depth > 0 && foldsASide(map.getBody(), points, terms, depth - 1);
    auto contract = dyn_cast<ContractOp>(producer);
    if (!contract)
      return false;
    return reuseOf(contract.getLhs()) == terms || reuseOf(contract.getRhs()) == terms;
  });
}

bool paysToUnroll(Operation *op, int64_t terms) {
  Value result = op->getResult(0);
  int64_t points = productOf(iterationShapeOf(op->getRegion(0)));
  // Such folds fuse better whole.
  if (auto fold = dyn_cast<FoldOp>(op);
      fold && (spreadOf(fold) != Spread::None || (llvm::is_contained(fold.getExtents(), terms) &&
                                                  foldsASide(fold.getBody(), points, terms))))
    return false;
  std::optional<Access> access = heaviestRead(op);
  if (terms <= kFewTerms || !access)
    return terms <= 32;
  if (SlidingWindow::suits(op))
    return false;
  // Neighbouring results must read neighbouring elements. Windows that overlap share their loads.
  int64_t stride = 0;
  for (auto [step, extent] : llvm::zip(access->strides, extentsOf(result)))
    if (extent > 1)
      stride = step;
  bool overlaps = access->footprint / access->elementBytes <= points / 2;
  return stride <= 4 && (terms <= 32 || overlaps);
}

Value unrolledValue(BodyBuilder &body, Operation *op, unsigned resultNumber) {
  Type element = getElementTypeOrSelf(op->getResult(resultNumber));
  auto fold = dyn_cast<FoldOp>(op);
  Combiner combiner = fold ? fold.getCombiner() : Combiner::Sum;
  int64_t terms = productOf(termsOf(op));
  auto termOf = [&](Region &source, int64_t number) {
    Point point = body.here();
    point.indices.append(delinearize(body.builder().getAffineConstantExpr(number), termsOf(op)));
    Value value = body.copy(source, point)[0];
    return value.getType() == element ? value : body.create<arith::ExtFOp>(element, value);
  };

  // These two are unrolled only over no term or one.
  if (givesPosition(combiner))
    return body.constant(body.builder().getZeroAttr(element));
  if (combiner == Combiner::Moments) {
    if (terms == 0)
      return body.constant(FloatAttr::get(element, std::nan("")));
    Value only = termOf(fold.getBody(), 0);
    return resultNumber == 0 ? only : body.create<arith::SubFOp>(only, only);
  }

  Value total = body.constant(identityOf(combiner, element));
  for (int64_t number = 0; number < terms; ++number) {
    Value term = termOf(op->getRegion(0), number);
    if (!fold)
      total = body.create<math::FmaOp>(term, termOf(op->getRegion(1), number), total);
    else if (number == 0)
      total = term;
    else
      total = body.add(combine(body.builder(), combiner, total, term).getDefiningOp());
  }
  return total;
}

bool shouldUnroll(Operation *op, GraphChoices &choices) {
  int64_t terms = productOf(termsOf(op));
  if (terms == 0 || elementsOf(op->getResult(0)) == 0)
    return terms == 0;
  bool isWanted = true;
  if (auto fold = dyn_cast<FoldOp>(op)) {
    if (terms == 1 || fold.getCombiner() > Combiner::Min)
      return terms == 1;
  } else if (int64_t reuse = std::min(reuseOf(op->getRegion(0)), reuseOf(op->getRegion(1)));
             reuse > 1) {
    // Only where tensor cores would idle, as in a depthwise convolution or a tiny matrix.
    if (std::max(terms, reuse) > kFewTerms)
      return false;
    isWanted = choices.scheduledFor(op, "tensor_cores") != Json(true);
  }
  int64_t cost = 0;
  for (Region &body : op->getRegions())
    cost += costOf(body) + 1;
  bool fits = terms <= kMaxUnrolledCost / cost;
  return choices.unrolls(op, terms, fits && isWanted && paysToUnroll(op, terms)) && fits;
}

void unroll(Operation *op) {
  OpBuilder builder(op);
  for (OpResult result : op->getResults()) {
    unsigned number = result.getResultNumber();
    result.replaceAllUsesWith(createMap(
        builder, op->getLoc(), result.getType(), labelOf(op) + ".unrolled" + (number ? "2" : ""),
        [&](BodyBuilder &body) { return unrolledValue(body, op, number); }));
  }
  op->erase();
}

//===----------------------------------------------------------------------===//
// A summation index that a read divides, as where heads are joined, is two indices
//===----------------------------------------------------------------------===//

/// Each read is then a strided view, which a ring can bring.
void separateTerms(ContractOp old) {
  constexpr int64_t kShortestRun = 32;
  size_t rank = extentsOf(old).size();
  if (old.getExtents().size() != 1 || !emittedValues(old.getLhs())[0].getType().isF32())
    return;
  int64_t length = old.getExtents()[0];
  int64_t run = 0;
  old.walk([&](ReadOp read) {
    Access::of(read).offset.walk([&](AffineExpr part) {
      auto quotient = dyn_cast<AffineBinaryOpExpr>(part);
      if (part.getKind() == AffineExprKind::FloorDiv &&
          quotient.getLHS() == getAffineDimExpr(rank, old.getContext()))
        run = cast<AffineConstantExpr>(quotient.getRHS()).getValue();
    });
  });
  if (run < kShortestRun || length % run != 0)
    return;
  OpBuilder builder(old);
  auto contract = ContractOp::create(builder, old.getLoc(), old.getType(), old.getProductClass(),
                                     ArrayRef<int64_t>{length / run, run}, old.getOriginAttr());
  for (auto [from, to] : llvm::zip(old->getRegions(), contract->getRegions())) {
    BodyBuilder body(old.getLoc(), iterationShapeOf(to));
    Point point = body.here();
    AffineExpr within = point.indices.pop_back_val();
    point.indices.back() = point.indices.back() * run + within;
    body.finish(body.copy(from, point), to);
  }
  old.replaceAllUsesWith(contract.getResult());
  old.erase();
}

} // namespace

void rewriteGraph(ProblemOp problem, GraphChoices &choices, const FusionTarget &target) {
  labelOps(problem);
  bool changed = widenExponents(problem, choices);
  for (FoldOp fold : llvm::to_vector(problem.getBody()->getOps<FoldOp>()))
    changed |= takeMeanFromMoments(fold, choices);
  for (FoldOp fold : llvm::to_vector(problem.getBody()->getOps<FoldOp>()))
    changed |= takeMomentsByParts(fold, choices, target.gpu);
  if (std::exchange(changed, false))
    simplifyGraph(problem);

  for (FoldOp fold : llvm::to_vector(problem.getBody()->getOps<FoldOp>()))
    changed |= recomputeForStatistics(fold, choices, target);
  if (std::exchange(changed, false))
    simplifyGraph(problem);

  for (FoldOp fold : llvm::to_vector(problem.getBody()->getOps<FoldOp>()))
    changed |= hoistSum(fold, choices, target.precision);
  changed |= mergeSiblings(problem, choices);
  for (ContractOp contract : llvm::to_vector(problem.getBody()->getOps<ContractOp>()))
    changed |= splitChannels(contract, choices, target.gpu);
  if (std::exchange(changed, false))
    simplifyGraph(problem);

  for (Operation &op : llvm::make_early_inc_range(*problem.getBody())) {
    if (auto fold = dyn_cast<FoldOp>(op); fold && exposeWindows(fold, choices))
      continue;
    if (isa<FoldOp, ContractOp>(op) && shouldUnroll(&op, choices)) {
      unroll(&op);
      changed = true;
    }
  }
  if (changed)
    simplifyGraph(problem);
  for (ContractOp contract : llvm::to_vector(problem.getBody()->getOps<ContractOp>()))
    separateTerms(contract);
}

} // namespace kix
