#include "kix/Dialect/Kix/SlidingWindow.h"

using namespace mlir;

namespace kix {
namespace {

/// One window must fit a CTA's registers on its way to shared memory, and one row of it a thread's.
constexpr int64_t kLargestWindow = 1024;
constexpr int64_t kMostTapsInRow = 256;
/// Past these, a grouped convolution is faster on the tensor cores.
constexpr int64_t kMostSharingResults = 8;
constexpr int64_t kMostGroupTaps = 128;
/// The same for a convolution of one channel, as of a grey image.
constexpr int64_t kMostPlainTaps = 32;
/// A fold along one row is as fast from L1 up to this many taps.
constexpr int64_t kMostCachedTaps = 32;
/// Dilation may stage this many rows for each one that a window reads.
constexpr int64_t kMostRowsPerTap = 4;

/// The factor of a dimension in `expr`, or nothing if it is also under a division.
std::optional<int64_t> factorOf(AffineExpr expr, std::optional<unsigned> dim) {
  int64_t factor = 0;
  for (auto [atom, coefficient] : LinearForm::of(expr).terms) {
    if (!dim || !atom.isFunctionOfDim(*dim))
      continue;
    if (!isa<AffineDimExpr>(atom))
      return std::nullopt;
    factor = coefficient;
  }
  return factor;
}

/// Whether `expr` depends on each axis only through the element that result and tap meet.
bool followsElements(AffineExpr expr, ArrayRef<SlidingWindow::Axis> axes) {
  return llvm::all_of(axes, [&](const SlidingWindow::Axis &axis) {
    if (!axis.tap)
      return axis.stride != 0 || !expr.isFunctionOfDim(*axis.result);
    std::optional<int64_t> ofResult = factorOf(expr, axis.result);
    std::optional<int64_t> ofTap = factorOf(expr, axis.tap);
    return ofResult && ofTap && *ofResult * axis.dilation == *ofTap * axis.stride;
  });
}

ArrayRef<AffineExpr> indexingOf(Operation &scalarOp) {
  if (auto test = dyn_cast<InsideOp>(scalarOp))
    return test.getSet().getConstraints();
  if (auto index = dyn_cast<IndexOp>(scalarOp))
    return index.getMap().getResults();
  auto read = dyn_cast<ReadOp>(scalarOp);
  return read ? read.getMap().getResults() : ArrayRef<AffineExpr>();
}

/// The read of floats that touches most, among those that move with the taps and with the result.
ReadOp findWindowRead(Operation *op, unsigned rank) {
  ReadOp heaviest;
  op->walk([&](ReadOp read) {
    AffineMap map = read.getMap();
    auto uses = [&](unsigned dim) { return map.isFunctionOfDim(dim); };
    if (isa<FloatType>(read.getType()) && read.getSymbols().empty() && uses(rank - 1) &&
        llvm::any_of(llvm::seq(rank, map.getNumDims()), uses) &&
        (!heaviest || Access::of(read).footprint > Access::of(heaviest).footprint))
      heaviest = read;
  });
  return heaviest;
}

} // namespace

std::optional<SlidingWindow> SlidingWindow::of(Operation *op) {
  auto fold = dyn_cast<FoldOp>(op);
  auto rank = static_cast<unsigned>(extentsOf(op->getResult(0)).size());
  if (rank == 0 || (fold ? fold.getCombiner() > Combiner::Min : !isa<ContractOp>(op)))
    return std::nullopt;
  SlidingWindow window{findWindowRead(op, rank)};
  if (!window.read)
    return std::nullopt;
  AffineMap map = window.read.getMap();
  SmallVector<int64_t> space = iterationShapeOf(op->getRegion(0));

  SmallVector<Axis> moving;
  for (unsigned dim = 0; dim < rank; ++dim)
    moving.push_back({dim, {}, space[dim], 1, map.isFunctionOfDim(dim) ? 1 : 0});
  for (unsigned tap = rank; tap < space.size(); ++tap) {
    if (space[tap] == 1)
      continue;
    const AffineExpr *index =
        llvm::find_if(map.getResults(), [&](AffineExpr expr) { return expr.isFunctionOfDim(tap); });
    if (index == map.getResults().end() || space[tap] == 0)
      return std::nullopt;
    Axis *axis = llvm::find_if(
        moving, [&](const Axis &other) { return index->isFunctionOfDim(*other.result); });
    if (axis == moving.end()) {
      window.axes.push_back({{}, tap, 1, space[tap], 0, 1});
      continue;
    }
    int64_t stride = factorOf(*index, axis->result).value_or(0);
    int64_t dilation = factorOf(*index, tap).value_or(0);
    if (axis->tap || stride <= 0 || dilation == 0)
      return std::nullopt;
    int64_t common = std::gcd(stride, dilation);
    *axis = {axis->result, tap, axis->extent, space[tap], stride / common, dilation / common};
  }
  window.axes.append(moving);

  auto reaches = llvm::map_to_vector(window.axes, [](const Axis &axis) { return axis.reach(1); });
  if (productOf(reaches) > kLargestWindow || window.axes.back().taps > kMostTapsInRow ||
      !llvm::all_of(map.getResults(),
                    [&](AffineExpr index) { return followsElements(index, window.axes); }))
    return std::nullopt;
  return window;
}

int64_t SlidingWindow::taps() const {
  return productOf(llvm::map_to_vector(axes, [](const Axis &axis) { return axis.taps; }));
}

bool SlidingWindow::paysToStage() const {
  auto overlaps = [](const Axis &axis) {
    return axis.stride != 0 && axis.extent > 1 && axis.taps > axis.stride;
  };
  int64_t sharing = 1;
  int64_t rows = 1;
  bool hasGroups = false;
  for (const Axis &axis : ArrayRef(axes).drop_back()) {
    sharing *= axis.stride == 0 ? axis.extent : 1;
    rows *= axis.reach(1);
    hasGroups |= axis.result && llvm::all_of(read->getParentOp()->getRegions(), [&](Region &body) {
                   return usesDim(body, *axis.result);
                 });
  }
  const Axis &last = axes.back();
  std::optional<unsigned> fastest = Access::of(read).fastestDim();
  if (llvm::none_of(axes, overlaps) || (fastest != last.result && fastest != last.tap) ||
      rows * last.taps > kMostRowsPerTap * taps())
    return false;
  if (isa<FoldOp>(read->getParentOp()))
    return rows > 1 || last.taps > kMostCachedTaps;
  bool hasOneChannel = axes.front().result.has_value();
  return sharing <= kMostSharingResults && taps() <= (hasGroups       ? kMostGroupTaps
                                                      : hasOneChannel ? kMostPlainTaps
                                                                      : 0);
}

bool SlidingWindow::suits(Operation *coreOp) {
  std::optional<SlidingWindow> window = of(coreOp);
  return window && window->paysToStage();
}

Value SlidingWindow::elementValue() const {
  DenseSet<Value> ofElement;
  DenseSet<Value> ofRead{read};
  Value last = read;
  for (Operation &op : read->getBlock()->without_terminator()) {
    ValueRange scalars = op.getOperands().drop_front(isa<ReadOp>(op) ? 1 : 0);
    if (!llvm::all_of(scalars, [&](Value value) { return ofElement.contains(value); }) ||
        !llvm::all_of(indexingOf(op), [&](AffineExpr expr) { return followsElements(expr, axes); }))
      continue;
    Value result = op.getResult(0);
    ofElement.insert(result);
    if (llvm::none_of(scalars, [&](Value value) { return ofRead.contains(value); }))
      continue;
    ofRead.insert(result);
    if (isa<FloatType>(result.getType()))
      last = result;
  }
  return last;
}

} // namespace kix
