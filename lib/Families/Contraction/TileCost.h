#pragma once

#include "Operand.h"

namespace kix::contraction {

struct TileShape {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t splits = 1;
};

/// A rough model of the contraction kernel, from which its default tile is chosen.
struct TileCost {
  double cyclesWith(TileShape tile) const;
  /// `mostColumns` gives the widest tile that fits the registers, for a number of rows.
  TileShape fastest(llvm::function_ref<int64_t(int64_t rows)> mostColumns, bool maySplit) const;

  int64_t matrices = 1;
  int64_t rows = 0;
  int64_t columns = 0;
  Depth depth;
  bool streams = false;
  bool scalesStages = false;
  int64_t sms = 0;
};

/// The legal values of the knobs `tile_columns` and `splits`.
inline constexpr int64_t kTileColumns[] = {8, 16, 32, 48, 64, 96, 128, 192, 256};
inline constexpr int64_t kSplits[] = {1, 2, 3, 4, 6, 8, 11, 16, 22, 32, 44, 64, 128};

} // namespace kix::contraction
