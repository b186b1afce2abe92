#include "Exponents.h"

#include "BodyBuilder.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace kix {
namespace {

/// Beyond this, an f32 exponential is close to zero or infinity, and takes no correction.
constexpr float kLargestExponent = 87;
/// Maps between a sum and its exponential are computed again in f64, and each may double the work.
constexpr int kMostMapsBetween = 4;

/// Whether the op is as accurate as its operands, given enough bits.
bool passesPrecisionOn(Operation *op) {
  return isa_and_nonnull<arith::AddFOp, arith::SubFOp, arith::NegFOp, arith::MulFOp,
                         arith::SelectOp>(op) &&
         op->getResult(0).getType().isF32();
}

bool isRunningSum(Operation *op) {
  auto prefix = dyn_cast<PrefixOp>(op);
  return prefix && prefix.getCombiner() == Combiner::Sum &&
         prefix.getType().getElementType().isF32();
}

/// What an exponent is made of.
class Sources {
public:
  explicit Sources(math::ExpOp exp) { visit(exp.getOperand(), kMostMapsBetween); }

  /// The running sums whose rounding shows in it.
  llvm::SmallSetVector<Operation *, 4> sums;
  /// As in a softmax, which relies on the greatest exponent cancelling exactly.
  bool hasMaximum = false;

private:
  void visit(Value scalar, int maps) {
    Operation *op = scalar.getDefiningOp();
    if (!seen.insert(scalar).second)
      return;
    if (passesPrecisionOn(op))
      for (Value operand : op->getOperands())
        visit(operand, maps);
    auto read = dyn_cast_or_null<ReadOp>(op);
    Operation *producer = read ? read.getSource().getDefiningOp() : nullptr;
    if (producer && isRunningSum(producer))
      sums.insert(producer);
    if (auto fold = dyn_cast_or_null<FoldOp>(producer))
      hasMaximum |= fold.getCombiner() == Combiner::Max;
    if (producer && (isRunningSum(producer) || isa<MapOp>(producer)) && maps > 0)
      visit(emittedValues(producer->getRegion(0))[0], maps - 1);
  }

  DenseSet<Value> seen;
};

/// Rebuilds one body with the widened sums.
class WideBody {
public:
  /// `narrowed` are the maps that round those sums to f32, and have taken their places.
  WideBody(Region &region, const DenseSet<Operation *> &narrowed)
      : region(region), narrowed(narrowed), body(region.getLoc(), iterationShapeOf(region)),
        f64(body.builder().getF64Type()) {}

  void widenResult() {
    Value term = body.copy(region, body.here())[0];
    body.finish(extended(term, kMostMapsBetween), region);
  }

  void widenExponentials() {
    SmallVector<Value> results = body.copy(region, body.here());
    Block &block = *body.builder().getInsertionBlock();
    IRMapping copies;
    for (Operation *op : llvm::to_vector(llvm::make_pointer_range(block))) {
      Value value;
      if (auto exp = dyn_cast<math::ExpOp>(op); exp && !Sources(exp).hasMaximum)
        if (Value exponent = wide(copies.lookupOrDefault(op->getOperand(0)), kMostMapsBetween))
          value = exponential(exponent);
      if (!value && llvm::any_of(op->getOperands(), [&](Value v) { return copies.contains(v); }))
        value = body.add(body.builder().clone(*op, copies));
      if (value)
        copies.map(op->getResult(0), value);
    }
    for (Value &result : results)
      result = copies.lookupOrDefault(result);
    body.finish(results, region);
  }

private:
  /// The scalar in f64, or null if no widened sum is in it.
  Value wide(Value scalar, int maps) {
    if (auto known = wides.find(scalar); known != wides.end())
      return known->second;
    Value value;
    if (auto read = scalar.getDefiningOp<ReadOp>())
      value = wideRead(read, maps);
    else if (Operation *op = scalar.getDefiningOp(); passesPrecisionOn(op))
      value = wideArithmetic(op, maps);
    return wides[scalar] = value;
  }

  Value extended(Value scalar, int maps) {
    Value value = wide(scalar, maps);
    return value ? value : body.create<arith::ExtFOp>(f64, scalar);
  }

  Value wideRead(ReadOp read, int maps) {
    auto map = read.getSource().getDefiningOp<MapOp>();
    Point point{llvm::to_vector(read.getMap().getResults()), llvm::to_vector(read.getSymbols())};
    if (narrowed.contains(map))
      return body.read((*map.getBody().getOps<ReadOp>().begin()).getSource(), point);
    return map && maps > 0 ? wide(body.readInlined(map, point), maps - 1) : nullptr;
  }

  Value wideArithmetic(Operation *op, int maps) {
    if (llvm::none_of(op->getOperands(), [&](Value operand) { return wide(operand, maps); }))
      return nullptr;
    IRMapping operands;
    for (Value operand : op->getOperands())
      if (operand.getType().isF32())
        operands.map(operand, extended(operand, maps));
    Operation *copy = body.builder().clone(*op, operands);
    copy->getResult(0).setType(f64);
    return body.add(copy);
  }

  /// e^(high + low) is e^high · (1 + low), since low² is far below f32's precision.
  Value exponential(Value exponent) {
    Type f32 = body.builder().getF32Type();
    Value high = body.create<arith::TruncFOp>(f32, exponent);
    Value rest = body.create<arith::SubFOp>(exponent, body.create<arith::ExtFOp>(f64, high));
    Value low = body.create<arith::TruncFOp>(f32, rest);
    Value power = body.create<math::ExpOp>(high);
    Value isOrdinary =
        body.create<arith::CmpFOp>(arith::CmpFPredicate::OLT, body.create<math::AbsFOp>(high),
                                   body.constant(body.builder().getF32FloatAttr(kLargestExponent)));
    return body.create<arith::SelectOp>(isOrdinary, body.create<math::FmaOp>(power, low, power),
                                        power);
  }

  Region &region;
  const DenseSet<Operation *> &narrowed;
  BodyBuilder body;
  Type f64;
  DenseMap<Value, Value> wides;
};

/// Makes the sum f64, and gives the map that stands for it in f32.
MapOp widen(PrefixOp sum, const DenseSet<Operation *> &narrowed) {
  WideBody(sum.getBody(), narrowed).widenResult();
  OpBuilder builder(sum.getContext());
  builder.setInsertionPointAfter(sum);
  auto type = sum.getType();
  sum.getResult().setType(type.clone(builder.getF64Type()));
  MapOp rounded =
      createMap(builder, sum.getLoc(), type, labelOf(sum) + ".rounded", [&](BodyBuilder &body) {
        return body.create<arith::TruncFOp>(builder.getF32Type(), body.read(sum, body.here()));
      });
  sum.getResult().replaceUsesWithIf(
      rounded, [&](OpOperand &use) { return !rounded->isAncestor(use.getOwner()); });
  return rounded;
}

} // namespace

bool widenExponents(ProblemOp problem, GraphChoices &choices) {
  if (llvm::none_of(llvm::make_pointer_range(*problem.getBody()), isRunningSum))
    return false;
  DenseSet<Operation *> exponents;
  llvm::SmallSetVector<Region *, 4> readers;
  problem.walk([&](math::ExpOp exp) {
    if (Sources sources(exp); !sources.sums.empty() && !sources.hasMaximum) {
      exponents.insert_range(sources.sums);
      readers.insert(exp->getParentRegion());
    }
  });

  DenseSet<Operation *> narrowed;
  for (PrefixOp sum : llvm::to_vector(problem.getBody()->getOps<PrefixOp>()))
    if (exponents.contains(sum) && choices.flag(sum, "widen", true, /*isClose=*/false))
      narrowed.insert(widen(sum, narrowed));
  for (Region *reader : readers)
    WideBody(*reader, narrowed).widenExponentials();
  return !narrowed.empty();
}

} // namespace kix
