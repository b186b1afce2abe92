#include "Workload.h"

using namespace mlir;

namespace kix {
namespace {

constexpr int64_t kRegistersPerSm = 65536;
constexpr int64_t kMaxRegistersPerThread = 248;
/// Longer straight code is fetched more slowly than it runs.
constexpr int64_t kMaxInstructions = 2048;
/// An access is heavy if it touches at least one point in this many of the heaviest's.
constexpr int64_t kHeavyRatio = 8;

int64_t pointsOf(const Access &access) { return access.footprint / access.elementBytes; }

} // namespace

Workload::Workload(const KernelRegion &region, ArrayRef<int64_t> space) : extents(space) {
  DenseSet<std::pair<Value, AffineMap>> seen;
  int64_t widestScalar = 4;
  for (Operation &op : region.op().getBody().front().without_terminator()) {
    for (Region &body : op.getRegions()) {
      if (iterationShapeOf(body) != extents)
        continue;
      cost += costOf(body);
      for (Operation &scalar : body.front().without_terminator())
        widestScalar = std::max(widestScalar, elementBytesOf(scalar.getResult(0)));
      for (ReadOp read : body.getOps<ReadOp>())
        if (!isInternal(read) && seen.insert({read.getSource(), read.getMap()}).second)
          heavy.push_back(Access::of(read));
    }
    // Positions are kept beside the values, and moments have two sums.
    if (auto fold = dyn_cast<FoldOp>(op); fold && fold.getCombiner() > Combiner::Min)
      registersPerPoint = 1;
  }
  size_t reads = heavy.size();
  for (auto [output, result] : llvm::zip(region.outputs(), region.op().getResults()))
    if (extentsOf(output.value) == space)
      heavy.push_back(Access::of(result, output.map, space));

  for (const Access &access : heavy)
    mostPoints = std::max(mostPoints, pointsOf(access));
  for (const Access &read : ArrayRef(heavy).take_front(reads))
    if (isHeavy(read))
      registersPerPoint += ceilDiv(read.elementBytes, 4);
  registersPerPoint += 2 * ceilDiv(widestScalar, 4);
  llvm::erase_if(heavy, [&](const Access &access) { return !isHeavy(access); });
  if (!heavy.empty())
    std::swap(heavy[0], *std::ranges::max_element(heavy, {}, &Access::footprint));
  for (const Access &access : heavy)
    widest = std::max(widest, access.elementBytes);
}

bool Workload::isHeavy(const Access &access) const {
  return pointsOf(access) * kHeavyRatio >= mostPoints;
}

int64_t Workload::vectorWidth(ArrayRef<unsigned> order, int64_t limitBytes) const {
  int64_t innermost = 1;
  for (unsigned dim : order)
    if (extents[dim] != 1)
      innermost = extents[dim];
  for (int64_t width = limitBytes / widest; width > 1; width /= 2) {
    auto keepsRuns = [&](const Access &access) { return access.keepsRuns(width, extents, order); };
    if (innermost % width == 0 || (!heavy.empty() && llvm::all_of(heavy, keepsRuns)))
      return width;
  }
  return 1;
}

int64_t Workload::pointsThatFit(int64_t warps) const {
  int64_t registers = std::min(kRegistersPerSm / (warps * tile::kWarpSize), kMaxRegistersPerThread);
  return std::max<int64_t>(1, std::min(registers / registersPerPoint, kMaxInstructions / cost));
}

ThreadKnobs ThreadKnobs::declare(KnobSet &knobs, ThreadKnobs fallback) {
  return {knobs.integer("warps", fallback.warps, {1, 2, 4, 8, 16, 32}, {4, 8, 16}),
          knobs.integer("elements", fallback.elements, {1, 2, 4, 8, 16, 32, 64}, {4, 8, 16, 32}),
          knobs.integer("vector_bytes", fallback.vectorBytes, {4, 8, 16}, {4, 16})};
}

} // namespace kix
