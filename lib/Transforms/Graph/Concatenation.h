#pragma once

#include "kix/Transforms/Graph.h"

namespace kix {

/// A map whose body chooses by one index alone.
struct Concatenation {
  unsigned axis = 0;
  /// Where each part starts, and at last the extent.
  llvm::SmallVector<int64_t> bounds;

  static std::optional<Concatenation> of(MapOp map);
};

/// Takes the moments of a concatenation part by part, where each row lies in one part. The layers
/// of a dense block then share those of their common parts. Returns whether it did.
bool takeMomentsByParts(FoldOp fold, GraphChoices &choices, const Gpu &gpu);

} // namespace kix
