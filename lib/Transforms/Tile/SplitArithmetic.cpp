#include "kix/Transforms/TilePasses.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace kix::tile {

#define GEN_PASS_DEF_SPLITARITHMETIC
#include "kix/Dialect/Tile/TilePasses.h.inc"

namespace {

void expand(SplitOp split) {
  ImplicitLocOpBuilder builder(split.getLoc(), split);
  Value value = split.getSource();
  Type term = split.getResult(0).getType();
  bool isTf32 = getElementTypeOrSelf(term).isF32();
  // The conversions to 16 bits can drop negative values themselves, if the high term is rounded
  // towards zero, so that the low one is not negative too.
  bool isPositive = split->hasAttr("positive");
  if (isPositive && (isTf32 || value.getType() == term))
    value = arith::MaximumFOp::create(
        builder, value, arith::ConstantOp::create(builder, builder.getZeroAttr(value.getType())));
  auto round = [&](Value exact) -> Value {
    if (isTf32)
      return RoundOp::create(builder, exact);
    if (exact.getType() == term)
      return exact;
    auto narrow = arith::TruncFOp::create(builder, term, exact);
    if (isPositive)
      narrow->setAttr("tile.positive", builder.getUnitAttr());
    if (isPositive && split.getNumResults() == 2 && exact == value)
      narrow.setRoundingmode(arith::RoundingMode::toward_zero);
    return narrow;
  };
  SmallVector<Value> terms{round(value)};
  if (split.getNumResults() == 2) {
    Value high = isTf32 ? terms[0] : arith::ExtFOp::create(builder, value.getType(), terms[0]);
    terms.push_back(round(arith::SubFOp::create(builder, value, high)));
  }
  split->replaceAllUsesWith(terms);
  split.erase();
}

/// The await of the product's sum, if nothing but this product needs it to be there.
AwaitOp needlessAwait(ProductOp product) {
  auto await = product.getSum() ? product.getSum().getDefiningOp<AwaitOp>() : nullptr;
  if (!await || !await->hasOneUse() || await->getBlock() != product->getBlock())
    return nullptr;
  for (Operation *op = await; op != product; op = op->getNextNode())
    if (isa<ReleaseOp>(op) || op->getNumRegions() != 0)
      return nullptr;
  return await;
}

void expand(ProductOp product, llvm::SetVector<AwaitOp> &awaits) {
  ImplicitLocOpBuilder builder(product.getLoc(), product);
  AwaitOp earlier = needlessAwait(product);
  Value sum = earlier ? Value(earlier.getFuture()) : Value(product.getSum());
  // ptxas would keep one register for all the zeros, and then serialise the products.
  if (sum && matchPattern(sum, m_AnyZeroFloat()))
    sum = nullptr;
  auto type = FutureType::get(builder.getContext(), product.getType());
  auto multiply = [&](int aTerm, int bTerm) {
    sum = DotOp::create(builder, type, product.getA()[aTerm], product.getB()[bTerm], sum);
  };
  if (product.getA().size() == 2) {
    multiply(0, 1);
    multiply(1, 0);
  }
  multiply(0, 0);
  auto await = AwaitOp::create(builder, product.getType(), sum, nullptr);
  product.replaceAllUsesWith(await.getResult());
  product.erase();
  if (earlier) {
    awaits.remove(earlier);
    earlier.erase();
  }
  awaits.insert(await);
}

/// Products side by side start together: the await moves behind the dots that follow it.
void defer(AwaitOp await) {
  for (Operation *op = await->getNextNode();
       isa_and_present<DotOp, AwaitOp, PartOp, SliceOp, TransposeOp>(op) &&
       !llvm::is_contained(op->getOperands(), await.getResult());
       op = op->getNextNode())
    if (isa<DotOp>(op))
      await->moveAfter(op);
}

/// The second of two awaits lets the arithmetic on the first one's result go ahead.
void deferBehindArithmetic(AwaitOp await) {
  if (!isa_and_present<AwaitOp>(await->getPrevNode()))
    return;
  Operation *op = await->getNextNode();
  while (op && (isPure(op) || isa<LoadOp>(op)) && !op->hasTrait<OpTrait::IsTerminator>() &&
         op->getNumRegions() == 0 && !llvm::is_contained(op->getOperands(), await.getResult()))
    op = op->getNextNode();
  if (op)
    await->moveBefore(op);
}

/// A read that products follow, and do not need, goes among them, where the warp waits anyway. A
/// load may land in a register that a product in flight still reads, so it passes only dots whose
/// operand registers stay in use.
void sink(ReadOp read) {
  auto keepsOperand = [](DotOp dot) {
    return !isTile(dot.getA().getType()) || dot.getA().getParentBlock() != dot->getBlock() ||
           llvm::any_of(dot.getA().getUsers(), [&](Operation *user) {
             return isa<DotOp>(user) && user->getBlock() == dot->getBlock() &&
                    dot->isBeforeInBlock(user);
           });
  };
  Operation *lastPassed = nullptr;
  for (Operation *op = read->getNextNode();
       isa_and_present<DotOp, PartOp, SliceOp, TransposeOp, ExtractOp, TakeOp, ReadOp>(op) &&
       !llvm::is_contained(op->getOperands(), read.getResult());
       op = op->getNextNode()) {
    if (auto dot = dyn_cast<DotOp>(op)) {
      if (!keepsOperand(dot))
        break;
      lastPassed = dot;
    }
  }
  if (lastPassed)
    read->moveAfter(lastPassed);
}

struct SplitArithmeticPass : impl::SplitArithmeticBase<SplitArithmeticPass> {
  void runOnOperation() override {
    getOperation().walk([](SplitOp split) { expand(split); });
    llvm::SetVector<AwaitOp> awaits;
    getOperation().walk([&](ProductOp product) { expand(product, awaits); });
    llvm::for_each(llvm::reverse(awaits), defer);
    llvm::for_each(llvm::reverse(awaits), deferBehindArithmetic);
    SmallVector<ReadOp> reads;
    getOperation().walk([&](ReadOp read) { reads.push_back(read); });
    llvm::for_each(llvm::reverse(reads), sink);
  }
};

} // namespace
} // namespace kix::tile
