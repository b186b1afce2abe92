// Rewrites that never cost time, and so are no choices.
#include "BodyBuilder.h"
#include "Joins.h"

#include "kix/Transforms/Graph.h"

using namespace mlir;

namespace kix {
namespace {

/// A bound on what inlining may grow, which keeps compile time linear in the number of ops.
constexpr int64_t kMaxMergedCost = 600;
/// A map without reads that costs no more than this is cheaper than a load of its result.
constexpr int64_t kMaxFormulaCost = 8;

SmallVector<Operation *> coreOpsOf(ProblemOp problem) {
  return llvm::map_to_vector(problem.getBody()->getOps<CoreOp>(),
                             [](CoreOp op) { return op.getOperation(); });
}

void eraseDeadOps(ProblemOp problem) {
  SmallVector<Operation *> ops = coreOpsOf(problem);
  for (Operation *op : llvm::reverse(ops))
    if (op->use_empty())
      op->erase();
}

/// A view, padded or not, or a cheap formula of the indices.
bool isFree(MapOp map) {
  auto reads = llvm::to_vector(map.getBody().getOps<ReadOp>());
  if (reads.empty())
    return costOf(map.getBody()) <= kMaxFormulaCost;
  return reads.size() == 1 && reads[0].getSymbols().empty() && hasSmallIndices(map) &&
         costOf(map.getBody()) <= kMaxFormulaCost &&
         llvm::all_of(map.getBody().front(),
                      llvm::IsaPred<ReadOp, InsideOp, arith::SelectOp, arith::ConstantOp, EmitOp>);
}

/// Whether inlining would evaluate no element of the map twice.
bool isNeededOnce(MapOp map) {
  Region *reader = soleReaderOf(map);
  if (!reader || isa<ContractOp, RecurOp>(reader->getParentOp()) || !hasSmallIndices(map) ||
      paysToJoin(map))
    return false;
  auto reads = static_cast<int64_t>(map.getResult().getNumUses());
  int64_t points = productOf(iterationShapeOf(*reader));
  if (points > elementsOf(map) / reads ||
      costOf(*reader) + reads * costOf(map.getBody()) > kMaxMergedCost)
    return false;
  // A map that narrows its elements saves traffic as an epilogue, which fusion weighs.
  bool narrows = llvm::any_of(map.getBody().getOps<ReadOp>(), [&](ReadOp read) {
    return elementBytesOf(read.getSource()) > elementBytesOf(map);
  });
  return !narrows || (isa<MapOp>(reader->getParentOp()) && points == elementsOf(map));
}

void inlineNeededOnce(Operation *op) {
  while (true) {
    llvm::SmallSetVector<Operation *, 4> producers;
    int64_t cost = 0;
    op->walk([&](ReadOp read) {
      auto map = read.getSource().getDefiningOp<MapOp>();
      if (map && cost <= kMaxMergedCost && isNeededOnce(map) && producers.insert(map))
        cost += costOf(map.getBody());
    });
    if (producers.empty())
      return;
    rebuildBodies(op, [&](MapOp map) { return producers.contains(map); });
    for (Operation *producer : producers)
      producer->erase();
  }
}

/// Equal for ops that compute the same.
std::vector<const void *> structureOf(Operation *op) {
  std::vector<const void *> key;
  DenseMap<Value, size_t> places;
  op->walk<WalkOrder::PreOrder>([&](Operation *part) {
    NamedAttrList attributes(part->getAttrDictionary());
    attributes.erase("origin");
    key.push_back(part->getName().getAsOpaquePointer());
    key.push_back(attributes.getDictionary(op->getContext()).getAsOpaquePointer());
    for (Value operand : part->getOperands()) {
      auto inner = places.find(operand);
      key.push_back(inner == places.end() ? operand.getAsOpaquePointer()
                                          : reinterpret_cast<const void *>(inner->second));
    }
    for (Value result : part->getResults()) {
      places[result] = key.size();
      key.push_back(result.getType().getAsOpaquePointer());
    }
  });
  return key;
}

/// The least box that holds every element that is read.
std::optional<SmallVector<Interval>> neededBoxOf(Value tensor) {
  SmallVector<Interval> box(extentsOf(tensor).size(), {INT64_MAX, 0});
  for (Operation *user : tensor.getUsers()) {
    auto read = dyn_cast<ReadOp>(user);
    if (!read)
      return std::nullopt;
    Ranges ranges = Ranges::ofShape(iterationShapeOf(*read->getParentRegion()));
    for (auto [side, index, extent] :
         llvm::zip(box, read.getMap().getResults(), extentsOf(tensor))) {
      Interval range = rangeOf(index, ranges);
      side = {std::min(side.low, std::clamp<int64_t>(range.low, 0, extent - 1)),
              std::max(side.high, std::clamp<int64_t>(range.high, 0, extent - 1))};
    }
  }
  return box;
}

/// Computes only the part of a contraction or a fold that is read, if that is at most half.
void narrow(Operation *op) {
  if (!isa<ContractOp, FoldOp>(op) || op->getNumResults() != 1 || op->use_empty())
    return;
  Value result = op->getResult(0);
  std::optional<SmallVector<Interval>> box =
      elementsOf(result) > 1 ? neededBoxOf(result) : std::nullopt;
  if (!box)
    return;
  auto shape = llvm::map_to_vector(*box, [](Interval side) { return side.high - side.low + 1; });
  if (productOf(shape) > elementsOf(result) / 2)
    return;

  result.setType(cast<ShapedType>(result.getType()).clone(shape));
  for (Region &body : op->getRegions()) {
    BodyBuilder builder(op->getLoc(), iterationShapeOf(body));
    Point point = builder.here();
    for (auto [index, side] : llvm::zip(point.indices, *box))
      index = index + side.low;
    builder.finish(builder.copy(body, point), body);
  }
  for (Operation *user : result.getUsers()) {
    AffineMap map = cast<ReadOp>(user).getMap();
    SmallVector<AffineExpr> indices(map.getResults());
    for (auto [index, side] : llvm::zip(indices, *box))
      index = index - side.low;
    cast<ReadOp>(user).setMap(
        AffineMap::get(map.getNumDims(), map.getNumSymbols(), indices, op->getContext()));
  }
}

} // namespace

void simplifyGraph(ProblemOp problem) {
  labelOps(problem);
  eraseDeadOps(problem);
  std::map<std::vector<const void *>, Operation *> seen;
  DenseSet<Operation *> free;
  for (Operation *op : coreOpsOf(problem)) {
    rebuildBodies(op, [&](MapOp map) { return free.contains(map); });
    if (auto map = dyn_cast<MapOp>(op); map && isFree(map))
      free.insert(op);
    else if (auto [earlier, isNew] = seen.try_emplace(structureOf(op), op); !isNew)
      op->replaceAllUsesWith(earlier->second);
  }
  eraseDeadOps(problem);
  for (Operation *op : coreOpsOf(problem))
    inlineNeededOnce(op);
  eraseDeadOps(problem);
  SmallVector<Operation *> ops = coreOpsOf(problem);
  llvm::for_each(llvm::reverse(ops), narrow);
  eraseDeadOps(problem);
}

} // namespace kix
