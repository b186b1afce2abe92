#include "Recompute.h"

#include "BodyBuilder.h"
#include "Folds.h"

using namespace mlir;

namespace kix {
namespace {

/// The tensor cores add this many TF32 products while one f32 is stored and loaded again, with a
/// margin for idle tiles. Products that are split take three passes.
constexpr int64_t kMostDepth = 256;
constexpr int64_t kMostSplitDepth = 64;
/// Of the maps between the contraction and the fold, which run twice as well.
constexpr int64_t kMostCost = 80;
constexpr size_t kMostMaps = 2;

/// The one read of the body that has an element for each of its points.
ReadOp soleFullReadOf(Region &body) {
  int64_t points = productOf(iterationShapeOf(body));
  auto reads = llvm::filter_to_vector(
      body.getOps<ReadOp>(), [&](ReadOp read) { return elementsOf(read.getSource()) == points; });
  return reads.size() == 1 && staysInside(reads[0]) ? reads[0] : nullptr;
}

/// A contraction and the elementwise maps that lead from it to `tensor`, last first, or nothing.
SmallVector<Operation *> sourcesOf(Value tensor) {
  SmallVector<Operation *> ops{tensor.getDefiningOp()};
  while (auto map = dyn_cast<MapOp>(ops.back())) {
    ReadOp read = soleFullReadOf(map.getBody());
    ArrayRef<int64_t> shape = extentsOf(map);
    if (ops.size() > kMostMaps || !read || extentsOf(read.getSource()) != shape ||
        !read.getSource().hasOneUse() ||
        !keepsOrder(read.getMap().getResults(), shape, shape, 0, shape.size(), map.getContext()))
      return {};
    ops.push_back(read.getSource().getDefiningOp());
  }
  return isa<ContractOp>(ops.back()) ? ops : SmallVector<Operation *>();
}

/// Whether `op` reads the fold's results, or small maps of them.
bool waitsFor(Operation *op, FoldOp fold, int maps = 2) {
  return isa<MapOp, FoldOp>(op) &&
         llvm::any_of(op->getRegion(0).getOps<ReadOp>(), [&](ReadOp read) {
           Operation *producer = read.getSource().getDefiningOp();
           return producer == fold ||
                  (maps > 0 && isa<MapOp>(producer) && waitsFor(producer, fold, maps - 1));
         });
}

/// The dimensions of the read's tensor along which the fold keeps nothing.
DimSet foldedDimsOf(FoldOp fold, ReadOp read) {
  DimSet dims = 0;
  for (auto [dim, index] : llvm::enumerate(read.getMap().getResults()))
    if (llvm::none_of(llvm::seq(extentsOf(fold.getResult(0)).size()),
                      [&](size_t kept) { return index.isFunctionOfDim(kept); }))
      dims |= DimSet(1) << dim;
  return dims & longDimsOf(extentsOf(read.getSource()));
}

bool isCheap(ArrayRef<Operation *> sources, const FusionTarget &target) {
  auto contract = cast<ContractOp>(sources.back());
  bool isOnePass = !emittedValues(contract.getLhs())[0].getType().isF32() ||
                   target.precision == Precision::Tf32 ||
                   (target.precision == Precision::Eager &&
                    contract.getProductClass() == ProductClass::Convolution);
  int64_t cost = 0;
  for (Operation *map : sources.drop_back())
    cost += costOf(map->getRegion(0));
  std::optional<Access> input = heaviestRead(contract);
  int64_t bytes = tensorBytesOf(contract);
  return productOf(contract.getExtents()) <= (isOnePass ? kMostDepth : kMostSplitDepth) &&
         cost <= kMostCost && bytes > target.gpu.l2Bytes &&
         (!input || input->footprint <= bytes / 2);
}

} // namespace

bool recomputeForStatistics(FoldOp fold, GraphChoices &choices, const FusionTarget &target) {
  ReadOp read = soleFullReadOf(fold.getBody());
  if (!read || (fold.getCombiner() != Combiner::Moments && fold.getCombiner() != Combiner::Sum) ||
      elementsOf(read.getSource()) == 0 || read.getSource().hasOneUse() ||
      read.getMap().getNumResults() > std::numeric_limits<DimSet>::digits)
    return false;
  SmallVector<Operation *> sources = sourcesOf(read.getSource());
  if (sources.empty() || !llvm::all_of(read.getSource().getUsers(), [&](Operation *user) {
        return user == read || waitsFor(consumerOf(user), fold);
      }))
    return false;

  auto contract = cast<ContractOp>(sources.back());
  DimSet dims = foldedDimsOf(fold, read);
  // A fold that a tile holds whole needs no second pass.
  bool pays = dims != 0 && isCheap(sources, target) &&
              target.fitFolds(contract, {.inParts = {dims}}, target.gpu) == Fit::Good &&
              target.fitFolds(contract, {.whole = dims}, target.gpu) != Fit::Good;
  if (!choices.flag(fold, "recompute", pays, /*isClose=*/pays))
    return false;

  OpBuilder builder(fold);
  IRMapping copies;
  for (Operation *op : llvm::reverse(sources)) {
    Operation *copy = builder.clone(*op, copies);
    copy->setAttr("origin", builder.getStringAttr(labelOf(op) + ".again"));
    copy->setAttr(kCopyAttr, builder.getUnitAttr());
  }
  read.getSourceMutable().set(copies.lookup(read.getSource()));
  return true;
}

} // namespace kix
