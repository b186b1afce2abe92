#include "WindowTiling.h"

#include "../Workload.h"

using namespace mlir;

namespace kix::window {
namespace {

using Axis = SlidingWindow::Axis;

constexpr int64_t kVectorElements = 4;
constexpr int64_t kMostSharingResults = 8;
constexpr int64_t kMostStagedRegisters = 48;
/// Weights that a thread holds at once, and terms in its straight code.
constexpr int64_t kMostWeights = 64;
constexpr int64_t kMostTerms = 1024;
constexpr double kL2BytesPerCycle = 25;
/// What the two sectors cost that a row of a job shares with its neighbours. It is counted at
/// three times its cycles, since it holds up DRAM while instructions mostly hide behind that.
constexpr int64_t kSplitRowCycles = 72;

/// How many threads lie along each dimension of `shape`, and the layout that says so.
std::pair<Extents, tile::Layout> spread(ArrayRef<int64_t> shape, int64_t warps) {
  auto last = static_cast<int>(shape.size()) - 1;
  Extents threads(shape.size(), 1);
  tile::Layout layout{last + 1};
  auto kept = [&](int dim) {
    return static_cast<double>(ceilDiv(shape[dim], 2 * threads[dim])) /
           static_cast<double>(ceilDiv(shape[dim], threads[dim]));
  };
  for (int64_t count = 1; count < warps * tile::kWarpSize; count *= 2) {
    bool isLane = count < tile::kWarpSize;
    int best = last;
    for (int dim = last - 1; dim >= 0 && !(isLane && threads[last] < shape[last]); --dim)
      if (kept(dim) < kept(best))
        best = dim;
    (isLane ? layout.lanes : layout.warps).push_back({best, threads[best]});
    threads[best] *= 2;
  }
  return {threads, layout};
}

int64_t registersToCover(ArrayRef<int64_t> shape, int64_t warps) {
  int64_t registers = 1;
  for (auto [extent, threads] : llvm::zip(shape, spread(shape, warps).first))
    registers *= ceilDiv(extent, threads);
  return registers;
}

class Chooser {
public:
  Chooser(const SlidingWindow &window, int64_t warps, int64_t mostResults, int64_t resultBytes,
          const Gpu &gpu)
      : window(window), axes(window.axes), warps(warps), mostResults(mostResults),
        resultBytes(resultBytes), gpu(gpu),
        hasWeights(isa<ContractOp>(window.read->getParentOp()) ||
                   window.elementValue() != emittedValues(*window.read->getParentRegion())[0]) {}

  Tiling run() {
    best = arrange(Extents(axes.size(), 1), 1, 1);
    // Results that share a window are always one thread's. The last three other axes are searched.
    Extents block(axes.size(), 1);
    SmallVector<size_t> searched;
    int64_t sharing = std::min(kMostSharingResults, mostResults);
    for (size_t index = axes.size(); index-- > 0;) {
      int64_t extent = axes[index].extent;
      if (axes[index].stride == 0) {
        block[index] = ceilDiv(extent, ceilDiv(extent, sharing));
        sharing /= block[index];
      } else if (searched.size() < 3) {
        searched.push_back(index);
      }
    }
    search(block, searched);
    return best;
  }

private:
  void search(Extents block, ArrayRef<size_t> searched) {
    if (searched.empty()) {
      for (int64_t budget = warps * tile::kWarpSize; budget >= 4; budget /= 2)
        for (int64_t widest = budget; widest >= std::min<int64_t>(budget, 16); widest /= 2)
          consider(arrange(block, budget, widest));
      return;
    }
    size_t index = searched[0];
    bool isLast = index + 1 == axes.size();
    int64_t most = isLast ? std::max<int64_t>(kVectorElements / axes[index].stride, 1) : 8;
    for (int64_t &count = block[index];
         count <= most && count < 2 * axes[index].extent && productOf(block) <= mostResults;
         count = isLast ? 2 * count : count + 1)
      search(block, searched.drop_front());
  }

  /// Hands out `budget` threads from the last axis on, which gets at most `widest`.
  Tiling arrange(const Extents &block, int64_t budget, int64_t widest) const {
    Tiling tiling{block, block, block, block, block, warps};
    for (size_t index = axes.size(); index-- > 0;) {
      bool isLast = index + 1 == axes.size();
      int64_t blocks = ceilDiv(axes[index].extent, block[index]);
      int64_t jobs = ceilDiv(blocks, isLast ? widest : budget);
      int64_t threads = isLast && jobs > 1 ? widest : ceilDiv(blocks, jobs);
      budget /= threads;
      tiling.jobs[index] = jobs;
      tiling.threads[index] = threads;
      tiling.box[index] = threads * block[index];
      tiling.staged[index] = axes[index].reach(tiling.box[index]);
    }
    while (tiling.loopedAxes + 1 < axes.size() &&
           (weightsOf(tiling, tiling.loopedAxes) > kMostWeights || termsOf(tiling) > kMostTerms))
      ++tiling.loopedAxes;
    int64_t width = axes.back().extent;
    tiling.realigns =
        width * resultBytes % kSectorBytes != 0 ||
        (tiling.box.back() < width && tiling.box.back() * resultBytes % kSectorBytes != 0);
    return tiling;
  }

  int64_t tapsFrom(size_t first) const {
    int64_t taps = 1;
    for (const Axis &axis : axes.drop_front(first))
      taps *= axis.taps;
    return taps;
  }

  int64_t termsOf(const Tiling &tiling) const {
    return tapsFrom(tiling.loopedAxes) * productOf(tiling.block);
  }

  /// A thread's distinct weights, if they differ along every axis that the window does not slide
  /// on.
  int64_t weightsOf(const Tiling &tiling, size_t firstAxis) const {
    int64_t weights = hasWeights ? tapsFrom(firstAxis) : 0;
    for (auto [axis, count] : llvm::zip(axes, tiling.block))
      weights *= axis.taps > axis.stride && axis.stride != 0 ? 1 : count;
    return weights;
  }

  void consider(const Tiling &tiling) {
    int64_t stagedRegisters = registersToCover(tiling.staged, warps);
    if (stagedRegisters > kMostStagedRegisters || termsOf(tiling) > kMostTerms)
      return;
    int64_t reads = 1;
    int64_t separateTaps = 0;
    for (auto [index, axis] : llvm::enumerate(axes)) {
      int64_t count = axis.stride == 0 ? 1 : tiling.block[index];
      reads *=
          std::min(count * axis.taps, index < tiling.loopedAxes ? INT64_MAX : axis.reach(count));
      separateTaps += 2 * (axis.taps - 1);
    }
    int64_t results = productOf(tiling.block);
    int64_t weights = weightsOf(tiling, 0);
    int64_t apart = tiling.block.back() * axes.back().stride;
    int64_t vector = std::gcd(apart, kVectorElements);
    int64_t conflicts = std::gcd<int64_t>(apart / vector, tile::kWarpSize);
    int64_t instructions = 80 + 4 * stagedRegisters + reads / vector + weights +
                           results * (hasWeights ? window.taps() : separateTaps) +
                           results * (tiling.realigns ? 8 : 2);
    int64_t passes =
        2 * stagedRegisters + reads * conflicts + weights + results * (tiling.realigns ? 3 : 1);
    int64_t issueCycles = warps * (instructions / 4 + passes);
    double cycles = static_cast<double>(issueCycles) +
                    static_cast<double>(productOf(tiling.staged) * 4) / kL2BytesPerCycle;
    if (tiling.realigns && tiling.jobs.back() > 1)
      cycles += static_cast<double>(productOf(ArrayRef(tiling.box).drop_back()) * kSplitRowCycles);
    // The first jobs overlap nothing, which favours small ones where there are few.
    cycles *= static_cast<double>(productOf(tiling.jobs)) / gpu.sms + 2;
    if (cycles < leastCycles) {
      leastCycles = cycles;
      best = tiling;
    }
  }

  const SlidingWindow &window;
  ArrayRef<Axis> axes;
  int64_t warps;
  int64_t mostResults;
  int64_t resultBytes;
  const Gpu &gpu;
  bool hasWeights;
  Tiling best;
  double leastCycles = INFINITY;
};

} // namespace

RankedTensorType coveringTile(ArrayRef<int64_t> shape, int64_t warps, Type element) {
  auto [extents, layout] = spread(shape, warps);
  for (auto [extent, wanted] : llvm::zip(extents, shape))
    extent *= ceilDiv(wanted, extent);
  return tile::tileType(extents, element, layout);
}

Tiling Tiling::choose(const SlidingWindow &window, int64_t warps, int64_t mostResults,
                      int64_t resultBytes, const Gpu &gpu) {
  return Chooser(window, warps, mostResults, resultBytes, gpu).run();
}

} // namespace kix::window
