#pragma once

#include "kix/Transforms/Graph.h"

namespace kix {

/// It keeps a copy from being merged with its original again.
inline constexpr llvm::StringLiteral kCopyAttr = "recomputed";

/// If `fold` gives the statistics that a contraction's result is then normalised by, gives the fold
/// a copy of the contraction. That copy stores nothing but parts of the fold, and the norm becomes
/// the epilogue of the original, so the result never passes through memory. Returns whether it did.
bool recomputeForStatistics(FoldOp fold, GraphChoices &choices, const FusionTarget &target);

} // namespace kix
