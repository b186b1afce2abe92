// A normalised tensor that only TF32 products read loses nothing as scaled f16: both have eleven
// bits. The scale comes from a bound that holds for any data, |x - mean| <= sqrt(count · variance).
#pragma once

#include "Reindexing.h"

#include "kix/Program/Graph.h"

namespace kix {

/// `map` reads the moments `fold` at its own row; `frame` gives the row's indices and a position.
struct Normalization {
  FoldOp fold;
  MapOp map;
  Reindexing frame;

  /// Whether all readers round the map's result to TF32, and its magnitude has such a bound.
  bool fitsHalf(Precision precision) const;

  /// Makes the map give scaled f16, which its readers scale back. Gives the new maps, of one value
  /// for each row, in order.
  llvm::SmallVector<MapOp> storeAsHalf() const;
};

} // namespace kix
