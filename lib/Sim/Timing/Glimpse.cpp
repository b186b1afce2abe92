#include "Glimpse.h"

namespace kix::sim::timing {
namespace {

constexpr int64_t kMostWarps = 3200;
constexpr int kMostSegments = 80;
constexpr int kEnoughLoads = 16;
constexpr int kLoadsInABulkCopy = 4;

/// By buffer: addresses over 64.
using Pieces = std::vector<std::vector<uint64_t>>;

void removeRepeats(std::vector<uint64_t> &list) {
  std::ranges::sort(list);
  list.erase(std::unique(list.begin(), list.end()), list.end());
}

/// Runs a warp a little way, waiting for nothing.
void runWarp(Tracer &tracer, int warp, Pieces &pieces) {
  Trace trace;
  int loads = 0, atomics = 0;
  for (int step = 0; step < kMostSegments && loads < kEnoughLoads && atomics < 2; ++step) {
    const Segment *segment = tracer.next(warp, 0, trace);
    if (!segment)
      return;
    for (const MachineOp &op : segment->ops) {
      if (op.access < 0 || trace.accesses[op.access].requestCount == 0)
        continue;
      atomics += op.action == Action::AtomicGlobal;
      if (op.action != Action::LoadGlobal && op.action != Action::AsyncCopy &&
          op.action != Action::BulkLoad)
        continue;
      loads += op.action == Action::BulkLoad ? kLoadsInABulkCopy : 1;
      const Access &access = trace.accesses[op.access];
      for (const LineRequest &request :
           std::span(trace.requests).subspan(access.firstRequest, access.requestCount))
        for (int half = 0; half < 2; ++half)
          if (request.sectors() >> 2 * half & 3)
            pieces[access.buffer].push_back(request.line * 2 + half);
    }
  }
}

Pieces runCta(Tracer &tracer, int firstWarp, int warps, int stride, size_t buffers) {
  Pieces pieces(buffers);
  for (int warp = 0; warp < warps; warp += stride) {
    try {
      runWarp(tracer, firstWarp + warp, pieces);
    } catch (const Error &) {
      // It ran ahead of what it should have waited for. A real fault shows when it is timed.
    }
  }
  std::ranges::for_each(pieces, removeRepeats);
  return pieces;
}

} // namespace

std::vector<double> distinctReads(const Card &card, KernelPlan &plan, const Grid &grid,
                                  size_t buffers) {
  int warps = grid.warpsPerCta;
  int64_t clusters = std::min(
      {grid.clusterCount, grid.residentClusters, kMostWarps / warps / grid.ctasPerCluster + 1});
  // The rest of a warpgroup shares as its first warp does, unless one of them hands out jobs.
  int stride = plan.slice.drawsJobs ? 1 : 4;
  Tracer tracer(plan, grid, card, 1, 0);
  Pieces all(buffers);
  for (int64_t cluster = 0; cluster < clusters; ++cluster) {
    tracer.start(0, cluster);
    if (plan.slice.readsShared &&
        (plan.slice.drawsJobs || grid.clusterCount <= grid.residentClusters)) {
      // A first run posts the jobs that a second then finds.
      for (int rank = 0; rank < grid.ctasPerCluster; ++rank)
        runCta(tracer, rank * warps, warps, 1, buffers);
      tracer.rewind(0);
    }
    for (int rank = 0; rank < grid.ctasPerCluster; ++rank) {
      Pieces own = runCta(tracer, rank * warps, warps, stride, buffers);
      for (size_t buffer = 0; buffer < buffers; ++buffer)
        all[buffer].insert(all[buffer].end(), own[buffer].begin(), own[buffer].end());
    }
  }
  std::vector<double> fractions;
  for (std::vector<uint64_t> &pieces : all) {
    auto asked = double(pieces.size());
    removeRepeats(pieces);
    fractions.push_back(asked > 0 ? double(pieces.size()) / asked : 1);
  }
  return fractions;
}

} // namespace kix::sim::timing
