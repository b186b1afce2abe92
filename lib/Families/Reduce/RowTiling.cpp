#include "RowTiling.h"

#include "kix/Dialect/Kix/Combine.h"

using namespace mlir;

namespace kix {
namespace {

/// The least that neighbouring threads should touch together: along a row, and across rows.
constexpr int64_t kRowPieceBytes = 64;
constexpr int64_t kColumnPieceBytes = 128;
/// What one job of the second stage can hold.
constexpr int64_t kMaxSplits = 2048;
/// With fewer jobs for each SM, the tail of the launch or the latency of loads shows.
constexpr int64_t kJobsPerSm = 4;
/// The largest cluster that every card of the kind can run.
constexpr int64_t kMostCtas = 8;
constexpr int64_t kFewTrips = 4;
constexpr int64_t kWidestVectorBytes = 16;
constexpr int64_t kBytesQuicklyReadAgain = int64_t(2) << 20;

int64_t productAlong(ArrayRef<int64_t> shape, ArrayRef<unsigned> dims) {
  return productOf(llvm::map_to_vector(dims, [&](unsigned dim) { return shape[dim]; }));
}

/// Dimensions that the access ignores go first.
void sortByStride(SmallVector<unsigned> &dims, const Access &access) {
  std::ranges::sort(dims, {}, [&](unsigned dim) {
    return std::pair(access.strides[dim] == 0 ? INT64_MIN : -access.strides[dim], dim);
  });
}

bool runsAlongRows(const RowSpace &space, const Workload &work) {
  if (work.heavyAccesses().empty())
    return true;
  std::optional<unsigned> fastest = work.heavyAccesses()[0].fastestDim();
  if (!fastest)
    return true;
  if (!llvm::is_contained(space.combinedDims, *fastest))
    return false;
  // In a narrow window, the next row is nearer than the window's next line.
  const Access &access = work.heavyAccesses()[0];
  auto next = llvm::find_if(llvm::reverse(space.keptDims),
                            [&](unsigned dim) { return access.strides[dim] != 0; });
  return next == space.keptDims.rend() ||
         std::max(space.shape[*fastest], access.strides[*next]) * access.elementBytes >=
             kRowPieceBytes ||
         access.strides[*next] >= std::max<int64_t>(space.length(), space.shape[*fastest]);
}

RowTiling tilingOf(const RowSpace &space, const Workload &work, RowKnobs knobs, const Gpu &gpu) {
  ThreadKnobs &threads = knobs.threads;
  threads.elements = std::min(threads.elements, work.pointsThatFit(threads.warps));
  int64_t vector =
      work.vectorWidth(knobs.alongRows ? space.combinedDims : space.keptDims, threads.vectorBytes);
  return RowTiling::of(space.rows(), space.length(), knobs,
                       std::min(vector, ceilToPowerOfTwo(threads.elements)), work.elementBytes(),
                       gpu.sms);
}

/// The smallest job that holds whole rows in registers, so that they are read once. Else one that
/// leaves few rows unfinished at a time, so that L2 may hold them.
RowKnobs knobsToHoldRows(const RowSpace &space, const Workload &work, bool alongRows,
                         int64_t mostCtas, const Gpu &gpu) {
  // Where a band starts inside a sector, wide bands leave fewer sectors written in part.
  if (!alongRows && work.vectorWidth(space.keptDims, kWidestVectorBytes) == 1) {
    for (auto [threads, band] : {std::pair(ThreadKnobs{16, 16}, 256), {ThreadKnobs{16, 32}, 64}}) {
      RowTiling tiling = tilingOf(space, work, {threads, alongRows}, gpu);
      if (tiling.trips == 1 && tiling.band >= band && tiling.bands >= kJobsPerSm * gpu.sms)
        return {threads, alongRows};
    }
  }
  constexpr std::pair<ThreadKnobs, int64_t> kJobs[] = {{{4, 16}, 1}, {{8, 16}, 1},  {{8, 32}, 1},
                                                       {{8, 32}, 2}, {{16, 32}, 1}, {{8, 32}, 4},
                                                       {{8, 32}, 8}, {{16, 32}, 8}};
  for (auto [threads, ctas] : kJobs)
    if (RowKnobs knobs{threads, alongRows, 0, ctas};
        ctas <= mostCtas && tilingOf(space, work, knobs, gpu).trips == 1)
      return knobs;
  return {{16, 16}, alongRows, 0, mostCtas};
}

/// 64 bytes of one tensor keep the memory pipeline full, and more registers only cost warps.
int64_t defaultElements(const KernelRegion &region, const Workload &work, bool alongRows) {
  if (region.kind() == RegionKind::Prefix && !alongRows)
    return 32;
  int64_t elements = std::max<int64_t>(64 / work.elementBytes(), 8);
  return std::max<int64_t>(
      elements / ceilToPowerOfTwo(ceilDiv(std::ssize(work.heavyAccesses()), 2)), 2);
}

/// What CTAs exchange is f32.
bool canShareRows(const KernelRegion &region) {
  return llvm::all_of(region.mainOps(), [](Operation *op) {
    return !isa<PrefixOp>(op) && getElementTypeOrSelf(op->getResult(0)).isF32();
  });
}

/// A second launch pays only where a few jobs would each make many trips.
int64_t defaultSplit(const RowTiling &whole, bool isScan, const Gpu &gpu) {
  // A split scan reads its input twice.
  if (whole.bands >= (isScan ? gpu.sms / 2 : kJobsPerSm * gpu.sms) || whole.trips < 8)
    return 0;
  int64_t jobsOfFourTrips = whole.bands * whole.trips / 4;
  return std::clamp<int64_t>(ceilToPowerOfTwo(jobsOfFourTrips / gpu.sms), 1, 32);
}

} // namespace

RowSpace RowSpace::of(const KernelRegion &region, const Workload &work) {
  Operation *main = region.mainOps()[0];
  auto prefix = dyn_cast<PrefixOp>(main);
  RowSpace space{llvm::to_vector(work.space())};
  for (unsigned dim = 0; dim < space.shape.size(); ++dim) {
    bool combined = prefix ? dim == prefix.getAxis() : dim >= extentsOf(main->getResult(0)).size();
    (combined ? space.combinedDims : space.keptDims).push_back(dim);
  }
  if (work.heavyAccesses().empty())
    return space;
  const Access &heaviest = work.heavyAccesses()[0];
  sortByStride(space.keptDims, heaviest);
  // Rows that share a large operand lie side by side, so that one job reads it for all.
  if (isa<ContractOp>(main) && heaviest.footprint > kBytesQuicklyReadAgain &&
      llvm::is_contained(space.combinedDims, heaviest.fastestDim()))
    std::ranges::sort(space.keptDims, {},
                      [&](unsigned dim) { return std::pair(-heaviest.strides[dim], dim); });
  // A position within a row is the result of argmax, so there the order must stay.
  if (llvm::none_of(region.mainOps(), [](Operation *op) {
        auto fold = dyn_cast<FoldOp>(op);
        return fold && givesPosition(fold.getCombiner());
      }))
    sortByStride(space.combinedDims, work.heavyAccesses()[0]);
  return space;
}

int64_t RowSpace::rows() const { return productAlong(shape, keptDims); }

int64_t RowSpace::length() const { return productAlong(shape, combinedDims); }

SmallVector<AffineExpr> RowSpace::indices(AffineExpr row, AffineExpr column) const {
  SmallVector<AffineExpr> all(shape.size());
  for (auto [position, dims] : {std::pair(row, ArrayRef(keptDims)), {column, combinedDims}}) {
    auto extents = llvm::map_to_vector(dims, [&](unsigned dim) { return shape[dim]; });
    for (auto [dim, index] : llvm::zip(dims, delinearize(position, extents)))
      all[dim] = index;
  }
  return all;
}

RowTiling RowTiling::of(int64_t rows, int64_t length, const RowKnobs &knobs, int64_t vector,
                        int64_t elementBytes, int sms) {
  int64_t threads = knobs.threads.warps * tile::kWarpSize;
  int64_t maxRepeats = std::max<int64_t>(knobs.threads.elements / vector, 1);
  int64_t rowVector = knobs.alongRows ? vector : 1;
  int64_t columnVector = knobs.alongRows ? 1 : vector;
  int64_t pieces = ceilDiv(length, rowVector);
  auto lanesFor = [&](int64_t bytes) {
    return std::clamp<int64_t>(bytes / (vector * elementBytes), 1, tile::kWarpSize);
  };

  // As few threads share a row as can hold it, while accesses stay wide.
  int64_t alongRow = ceilToPowerOfTwo(ceilDiv(pieces, maxRepeats));
  if (knobs.alongRows) {
    alongRow = std::max(alongRow, std::min(ceilToPowerOfTwo(pieces), lanesFor(kRowPieceBytes)));
    alongRow = std::min(alongRow, threads);
  } else {
    int64_t vectors = ceilDiv(rows, vector);
    int64_t across = std::min(ceilToPowerOfTwo(vectors), lanesFor(kColumnPieceBytes));
    if (across > 1 && vectors % across == across / 2)
      across /= 2;
    alongRow = std::min(alongRow, threads / across);
  }

  RowTiling tiling;
  tiling.warps = knobs.threads.warps;
  tiling.band = threads / alongRow * columnVector;
  tiling.layout = tile::Layout::blocked({tiling.band, alongRow * rowVector},
                                        {knobs.alongRows ? 1 : 0, knobs.alongRows ? 0 : 1}, vector,
                                        static_cast<int>(tiling.warps));
  int64_t chunks = ceilDiv(pieces, alongRow * maxRepeats);
  if (knobs.split == 0)
    tiling.cluster = std::min(knobs.cluster, ceilToPowerOfTwo(chunks));
  chunks = ceilDiv(chunks, tiling.cluster);
  int64_t repeats = ceilDiv(pieces, alongRow * chunks * tiling.cluster);
  tiling.chunk = alongRow * rowVector * repeats;
  // Short rows leave room for more of them.
  tiling.band *=
      std::clamp<int64_t>(rows / (tiling.band * kJobsPerSm * sms), 1, maxRepeats / repeats);
  tiling.bands = ceilDiv(rows, tiling.band);

  int64_t splits = 1;
  if (knobs.split > 0)
    splits = std::clamp<int64_t>(ceilDiv(knobs.split * sms, tiling.bands), 2, kMaxSplits);
  tiling.trips = std::max<int64_t>(ceilDiv(chunks, splits), chunks > 2 ? 2 : 1);
  tiling.splits = ceilDiv(length, tiling.span());
  return tiling;
}

RowPlan RowPlan::declare(const KernelRegion &region, const Gpu &gpu, KnobSet &knobs) {
  Workload work(region, iterationShapeOf(region.mainOps()[0]->getRegion(0)));
  RowSpace space = RowSpace::of(region, work);
  StringRef natural = runsAlongRows(space, work) ? "along" : "across";
  RowKnobs chosen;
  chosen.alongRows = knobs.choice("threads", natural, {"along", "across"}, natural) == "along";

  int64_t mostCtas = canShareRows(region) ? kMostCtas : 1;
  if (region.kind() == RegionKind::Rows) {
    RowKnobs fallback = knobsToHoldRows(space, work, chosen.alongRows, mostCtas, gpu);
    chosen.threads = ThreadKnobs::declare(knobs, fallback.threads);
    chosen.cluster = fallback.cluster;
  } else {
    chosen.threads =
        ThreadKnobs::declare(knobs, {8, defaultElements(region, work, chosen.alongRows)});
    RowTiling whole = tilingOf(space, work, chosen, gpu);
    int64_t fallback = defaultSplit(whole, region.kind() == RegionKind::Prefix, gpu);
    // Where each of its CTAs has few trips, a cluster spares the second launch.
    int64_t ctas = std::min(ceilToPowerOfTwo(ceilDiv(kJobsPerSm * gpu.sms, whole.bands)), mostCtas);
    if (fallback != 0 && ctas > 1 && whole.trips <= kFewTrips * ctas) {
      fallback = 0;
      chosen.cluster = ctas;
    }
    chosen.split = knobs.integer("split", fallback, {0, 1, 2, 4, 8, 16, 32, 64},
                                 fallback == 0 ? ArrayRef<int64_t>(fallback) : ArrayRef<int64_t>());
  }
  if (canShareRows(region))
    chosen.cluster =
        knobs.integer("cluster", chosen.cluster, {1, 2, 4, 8},
                      chosen.cluster == 1 ? ArrayRef(chosen.cluster) : ArrayRef<int64_t>());
  return {space, tilingOf(space, work, chosen, gpu)};
}

} // namespace kix
