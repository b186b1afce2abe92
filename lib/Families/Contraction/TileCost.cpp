#include "TileCost.h"

#include "../Workload.h"
#include "Epilogue.h"

namespace kix::contraction {
namespace {

/// Times are in cycles, for this much of the summation.
constexpr double kUnitDepth = 64;
/// Bytes a cycle: what one SM can load and store, and what L2 and DRAM give the whole card.
constexpr double kSmLoads = 80;
constexpr double kSmStores = 32;
constexpr double kL2Loads = 5600;
constexpr double kDramLoads = 1600;
/// Filling and draining the pipeline for a tile.
constexpr double kTileCycles = 1200;
/// The kernel that adds up split sums, before its traffic.
constexpr double kSecondLaunchCycles = 4500;

} // namespace

double TileCost::cyclesWith(TileShape tile) const {
  auto real = [](int64_t count) { return static_cast<double>(count); };
  int64_t jobs = matrices * ceilDiv(rows, tile.rows) * ceilDiv(columns, tile.columns) * tile.splits;
  double blocks = real(tile.rows / kWarpgroupRows);
  double width = real(tile.columns);
  double valueBytes = real(depth.terms() * depth.termBytes());
  double rowBytes = streams ? 4 : valueBytes;

  double instructions = (depth.terms() == 2 ? 3 : 1) * kUnitDepth * real(depth.termBytes()) / 32;
  double tensor = instructions * std::max(width / 2, streams ? 13 : 16 + width / 4);
  double arithmetic =
      !streams ? 0 : (depth.terms() == 2 ? 450 : 300) + (scalesStages ? 150 + width : 0);
  // A warpgroup's arithmetic hides only behind another's products.
  double computing = std::max(blocks * tensor, std::max(blocks / 2, 1.0) * (tensor + arithmetic));
  double loading = (real(tile.rows) * rowBytes + width * valueBytes) * kUnitDepth /
                   std::min(kSmLoads, kL2Loads / real(std::min(jobs, sms)));
  double units = real(ceilDiv(depth.lines(), tile.splits) * depth.width) / kUnitDepth;
  double perTile = units * (std::max(computing, loading) + std::min(computing, loading) / 16) +
                   kTileCycles + real(tile.rows) * width * 4 / kSmStores;

  // Two blocks a warpgroup leave few registers, so their epilogue goes in many small pieces.
  if (tile.rows > 2 * kWarpgroupRows && tile.columns > 128)
    return INFINITY;
  double onChip = real(ceilDiv(jobs, sms)) * perTile;
  double operands = real(matrices) * (real(rows) * rowBytes + real(columns) * valueBytes) *
                    real(depth.lines() * depth.width) / kDramLoads;
  double sums = real(matrices) * real(rows) * real(columns) * real(tile.splits) * 4;
  // Where DRAM is the limit, it idles during half of the last tiles.
  return std::max(onChip, operands) + std::min(onChip, operands) / 8 +
         perTile / 2 * (onChip < operands ? 1 : 0) +
         (tile.splits > 1 ? kSecondLaunchCycles + sums / kDramLoads : 0);
}

TileShape TileCost::fastest(llvm::function_ref<int64_t(int64_t)> mostColumns, bool maySplit) const {
  TileShape best{kWarpgroupRows, kTileColumns[0]};
  double least = INFINITY;
  for (int64_t height : {64, 128, 256}) {
    for (int64_t limit : kTileColumns) {
      int64_t width = balancedColumns(columns, limit);
      for (int64_t splits : llvm::ArrayRef(kSplits).take_front(maySplit ? SIZE_MAX : 1)) {
        double cycles = cyclesWith({height, width, splits});
        if (width <= mostColumns(height) && splits <= depth.lines() && cycles < least) {
          least = cycles;
          best = {height, limit, splits};
        }
      }
    }
  }
  return best;
}

} // namespace kix::contraction
