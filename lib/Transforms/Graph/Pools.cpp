#include "Pools.h"

#include "BodyBuilder.h"

#include "kix/Dialect/Kix/SlidingWindow.h"
#include "kix/Dialect/Kix/Windows.h"

using namespace mlir;

namespace kix {
namespace {

/// What one thread of an epilogue holds of a window.
constexpr int64_t kMostWindowPoints = 64;

/// For each dimension that `read` indexes, the fold's dimension that walks a window along it.
/// Nothing unless the windows tile the tensor from its origin.
std::optional<SmallVector<std::optional<unsigned>>> windowDimsOf(FoldOp fold, ReadOp read) {
  SmallVector<int64_t> space = iterationShapeOf(fold.getBody());
  unsigned rank = read.getMap().getNumResults();
  if (extentsOf(fold.getResult(0)).size() != rank || !read.getSymbols().empty() ||
      !staysInside(read))
    return std::nullopt;
  SmallVector<std::optional<unsigned>> windows(rank);
  int64_t points = 1;
  for (auto [dim, index] : llvm::enumerate(read.getMap().getResults())) {
    AffineExpr expected = getAffineDimExpr(dim, fold.getContext());
    for (unsigned inner = rank; inner < space.size(); ++inner) {
      if (!index.isFunctionOfDim(inner))
        continue;
      if (llvm::is_contained(windows, inner))
        return std::nullopt;
      windows[dim] = inner;
      expected = expected * space[inner] + getAffineDimExpr(inner, fold.getContext());
      points *= space[inner];
    }
    if (simplify(index - expected, Ranges::ofShape(space)) != 0)
      return std::nullopt;
  }
  // The batch and the channels come first.
  if (rank < 3 || windows[0] || windows[1] || points != productOf(fold.getExtents()))
    return std::nullopt;
  return windows;
}

void splitResult(ContractOp old, FoldOp fold, ReadOp read,
                 ArrayRef<std::optional<unsigned>> windows) {
  OpBuilder builder(old);
  SmallVector<int64_t> space = iterationShapeOf(fold.getBody());
  SmallVector<int64_t> shape, windowDims;
  SmallVector<AffineExpr> readAt;
  Point oldPoint;
  for (auto [dim, window] : llvm::enumerate(windows)) {
    oldPoint.indices.push_back(builder.getAffineDimExpr(shape.size()));
    readAt.push_back(builder.getAffineDimExpr(dim));
    shape.push_back(space[dim]);
    if (!window)
      continue;
    oldPoint.indices.back() =
        oldPoint.indices.back() * space[*window] + builder.getAffineDimExpr(shape.size());
    windowDims.push_back(std::ssize(shape));
    readAt.push_back(builder.getAffineDimExpr(*window));
    shape.push_back(space[*window]);
  }
  oldPoint.indices.append(dimExprs(old.getExtents().size(), builder.getContext(), shape.size()));

  old.getResult().setType(old.getType().clone(shape));
  old->setDiscardableAttr(kWindowsAttr, builder.getDenseI64ArrayAttr(windowDims));
  for (Region &body : old->getRegions()) {
    BodyBuilder rebuilt(old.getLoc(), iterationShapeOf(body));
    rebuilt.finish(rebuilt.copy(body, oldPoint), body);
  }
  read.setMap(simplify(AffineMap::get(space.size(), 0, readAt, builder.getContext()),
                       Ranges::ofShape(space)));
}

} // namespace

bool exposeWindows(FoldOp fold, GraphChoices &choices) {
  int64_t points = productOf(fold.getExtents());
  if (fold.getCombiner() > Combiner::Min || points < 2 || points > kMostWindowPoints ||
      elementsOf(fold.getResult(0)) == 0)
    return false;
  for (ReadOp read : fold.getBody().getOps<ReadOp>()) {
    auto contract = read.getSource().getDefiningOp<ContractOp>();
    if (!contract || !contract->hasOneUse() ||
        contract.getProductClass() != ProductClass::Convolution ||
        contract->hasAttr(kWindowsAttr) || reuseOf(contract.getLhs()) == 1 ||
        productOf(contract.getExtents()) == 0)
      continue;
    std::optional<SmallVector<std::optional<unsigned>>> windows = windowDimsOf(fold, read);
    if (!windows)
      continue;
    // Without taps there may be no way to bring several planes into one tile.
    bool hasTaps = productOf(contract.getExtents().drop_front()) > 1;
    bool isSmall = llvm::all_of(fold.getExtents(), [](int64_t extent) { return extent <= 4; });
    bool pays = hasTaps && isSmall && !SlidingWindow::suits(contract);
    if (!choices.flag(fold, "windows", pays, /*isClose=*/isSmall))
      return false;
    splitResult(contract, fold, read, *windows);
    return true;
  }
  return false;
}

} // namespace kix
