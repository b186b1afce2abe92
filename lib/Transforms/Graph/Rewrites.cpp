// Exact rewrites that a schedule may choose.
#include "BodyBuilder.h"

#include "kix/Dialect/Kix/Combine.h"
#include "kix/Transforms/Graph.h"

using namespace mlir;

namespace kix {
namespace {

constexpr int64_t kMaxUnrolledCost = 2048;

ArrayRef<int64_t> termsOf(Operation *op) {
  auto fold = dyn_cast<FoldOp>(op);
  return fold ? fold.getExtents() : cast<ContractOp>(op).getExtents();
}

bool usesDimFrom(AffineExpr expr, size_t first, size_t end) {
  return llvm::any_of(llvm::seq(first, end), [&](size_t dim) { return expr.isFunctionOfDim(dim); });
}

//===----------------------------------------------------------------------===//
// Σ_r (a · contract(lhs, rhs)[r] + b) is a · contract(Σ_r lhs, rhs) + R · b, if only lhs depends on
// r
//===----------------------------------------------------------------------===//

struct Hoist {
  FoldOp sum;
  ReadOp read;
  ContractOp contract;
  /// Which operand is summed.
  unsigned operand = 0;
  bool hasOffset = false;
  /// The iteration space of the new contraction, and the dimensions of it that the sum keeps.
  SmallVector<int64_t> space;
  SmallVector<unsigned> keptDims;
};

/// Whether the fold's body is a · read + b, where a and b are the same for all terms.
bool isAffineInRead(Hoist &hoist) {
  Region &body = hoist.sum.getBody();
  size_t rank = extentsOf(hoist.sum.getResult(0)).size();
  DenseSet<Value> varying{hoist.read};
  for (Operation &op : body.front().without_terminator()) {
    if (&op == hoist.read)
      continue;
    bool usesTerm = false;
    op.getAttrDictionary().walk([&](Attribute attribute) {
      if (auto map = dyn_cast<AffineMapAttr>(attribute))
        for (AffineExpr expr : map.getValue().getResults())
          usesTerm |= usesDimFrom(expr, rank, map.getValue().getNumDims());
    });
    if (usesTerm || isa<InsideOp>(op))
      return false;
    auto count = llvm::count_if(op.getOperands(), [&](Value v) { return varying.contains(v); });
    if (count == 0)
      continue;
    bool scales = isa<arith::MulFOp, arith::NegFOp>(op) ||
                  (isa<arith::DivFOp>(op) && varying.contains(op.getOperand(0)));
    if (isa<arith::AddFOp, arith::SubFOp>(op))
      hoist.hasOffset |= count == 1;
    else if (!scales || count > 1)
      return false;
    varying.insert(op.getResult(0));
  }
  return varying.contains(emittedValues(body)[0]);
}

std::optional<Hoist> matchHoist(FoldOp sum, ReadOp read) {
  Hoist hoist{sum, read, read.getSource().getDefiningOp<ContractOp>()};
  if (!hoist.contract || !hoist.contract->hasOneUse() || !staysInside(read) ||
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

void applyHoist(Hoist &hoist) {
  FoldOp sum = hoist.sum;
  ContractOp old = hoist.contract;
  OpBuilder builder(sum);
  FoldOp operandSum = createOperandSum(builder, hoist);
  SmallVector<AffineExpr> anyTerm(sum.getExtents().size(), builder.getAffineConstantExpr(0));

  auto contract = ContractOp::create(builder, old.getLoc(), sum.getResult(0).getType(),
                                     old.getProductClass(), old.getExtents(), old.getOriginAttr());
  BodyBuilder summed(old.getLoc(), hoist.space);
  Point kept{llvm::map_to_vector(hoist.keptDims,
                                 [&](unsigned dim) { return builder.getAffineDimExpr(dim); })};
  summed.finish(summed.read(operandSum.getResult(0), kept), contract->getRegion(hoist.operand));
  BodyBuilder other(old.getLoc(), hoist.space);
  other.finish(other.copy(old->getRegion(1 - hoist.operand),
                          oldPointAt(hoist, other.here().indices, anyTerm)),
               contract->getRegion(1 - hoist.operand));

  // An affine function sums to R times its value at the mean.
  auto rest = createMap(
      builder, sum.getLoc(), contract.getType(), labelOf(sum) + ".rest", [&](BodyBuilder &body) {
        double terms = hoist.hasOffset ? static_cast<double>(productOf(sum.getExtents())) : 1;
        Value count = body.constant(builder.getF32FloatAttr(static_cast<float>(terms)));
        Value mean = body.create<arith::DivFOp>(body.read(contract, body.here()), count);
        Point point = body.here();
        point.indices.append(anyTerm);
        Value value = body.copy(sum.getBody(), point, [&](ReadOp read, const Point &) {
          return read == hoist.read ? mean : nullptr;
        })[0];
        return body.create<arith::MulFOp>(value, count);
      });
  sum.getResult(0).replaceAllUsesWith(rest);
  sum.erase();
  old.erase();
}

bool hoistSum(FoldOp sum, GraphChoices &choices) {
  if (sum.getCombiner() != Combiner::Sum || productOf(sum.getExtents()) < 2)
    return false;
  for (ReadOp read : sum.getBody().getOps<ReadOp>()) {
    std::optional<Hoist> hoist = matchHoist(sum, read);
    if (!hoist)
      continue;
    // Under a wide convolution, the summed operand has an element for every tap.
    bool shrinks = productOf(summedShapeOf(*hoist)) <= elementsOf(hoist->contract);
    if (!choices.flag(sum, "hoist", shrinks, /*isClose=*/true))
      return false;
    applyHoist(*hoist);
    return true;
  }
  return false;
}

//===----------------------------------------------------------------------===//
// A fold or a contraction of few terms is a map
//===----------------------------------------------------------------------===//

/// Whether the result is spread over rows again, as in a norm. Such folds fuse better whole.
bool isSpreadAgain(Value tensor, int64_t rowPoints, int depth = 3) {
  return llvm::any_of(tensor.getUsers(), [&](Operation *user) {
    if (!isa<ReadOp>(user))
      return false;
    int64_t points = productOf(iterationShapeOf(*user->getParentRegion()));
    auto map = dyn_cast<MapOp>(user->getParentOp());
    return points == rowPoints || (map && depth > 0 && points == elementsOf(tensor) &&
                                   isSpreadAgain(map, rowPoints, depth - 1));
  });
}

bool paysToUnroll(Operation *op, int64_t terms) {
  Value result = op->getResult(0);
  int64_t points = productOf(iterationShapeOf(op->getRegion(0)));
  if (isa<FoldOp>(op) && isSpreadAgain(result, points))
    return false;
  std::optional<Access> access = heaviestRead(op);
  if (terms <= 4 || !access)
    return terms <= 32;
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
  if (auto fold = dyn_cast<FoldOp>(op)) {
    if (terms == 1 || fold.getCombiner() > Combiner::Min)
      return terms == 1;
  } else if (std::min(reuseOf(op->getRegion(0)), reuseOf(op->getRegion(1))) > 1) {
    // Only where tensor cores would idle, as in a depthwise convolution.
    return false;
  }
  int64_t cost = 0;
  for (Region &body : op->getRegions())
    cost += costOf(body) + 1;
  bool fits = terms <= kMaxUnrolledCost / cost;
  return choices.unrolls(op, terms, fits && paysToUnroll(op, terms)) && fits;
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

} // namespace

void rewriteGraph(ProblemOp problem, GraphChoices &choices) {
  labelOps(problem);
  bool changed = false;
  for (FoldOp fold : llvm::to_vector(problem.getBody()->getOps<FoldOp>()))
    changed |= hoistSum(fold, choices);
  if (std::exchange(changed, false))
    simplifyGraph(problem);

  for (Operation &op : llvm::make_early_inc_range(*problem.getBody())) {
    if (isa<FoldOp, ContractOp>(op) && shouldUnroll(&op, choices)) {
      unroll(&op);
      changed = true;
    }
  }
  if (changed)
    simplifyGraph(problem);
}

} // namespace kix
