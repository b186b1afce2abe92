#include "Means.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace kix {
namespace {

/// A sum of whole numbers is exact, and would not stay so as a mean times the count.
bool isOnlyAveraged(FoldOp sum) {
  auto element = dyn_cast<FloatType>(getElementTypeOrSelf(sum.getResult(0)));
  auto count = static_cast<double>(productOf(sum.getExtents()));
  return element && llvm::all_of(sum->getUsers(), [&](Operation *user) {
           auto product = isa<ReadOp>(user) && user->hasOneUse()
                              ? dyn_cast<arith::MulFOp>(*user->user_begin())
                              : nullptr;
           Attribute factor;
           return product && matchPattern(product.getRhs(), m_Constant(&factor)) &&
                  factor == FloatAttr::get(element, 1 / count);
         });
}

FoldOp momentsBeside(FoldOp sum) {
  auto reads = sum.getBody().getOps<ReadOp>();
  if (reads.empty())
    return nullptr;
  for (Operation *user : (*reads.begin()).getSource().getUsers())
    if (auto fold = dyn_cast<FoldOp>(user->getParentOp());
        fold && fold.getCombiner() == Combiner::Moments && fold.getExtents() == sum.getExtents() &&
        fold.getResult(0).getType() == sum.getResult(0).getType() &&
        OperationEquivalence::isRegionEquivalentTo(&fold.getBody(), &sum.getBody(),
                                                   OperationEquivalence::IgnoreLocations))
      return fold;
  return nullptr;
}

} // namespace

bool takeMeanFromMoments(FoldOp sum, GraphChoices &choices) {
  FoldOp moments =
      sum.getCombiner() == Combiner::Sum && isOnlyAveraged(sum) ? momentsBeside(sum) : nullptr;
  if (!moments || !choices.flag(sum, "moments", true, /*isClose=*/false))
    return false;
  if (sum->isBeforeInBlock(moments))
    moments->moveBefore(sum);
  for (Operation *read : sum->getUsers()) {
    Operation *product = *read->user_begin();
    product->replaceAllUsesWith(read);
    product->erase();
  }
  sum.getResult(0).replaceAllUsesWith(moments.getResult(0));
  sum.erase();
  return true;
}

} // namespace kix
