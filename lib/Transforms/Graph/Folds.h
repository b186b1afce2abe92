// Moving folds to where their terms come from, or to where their results go.
#pragma once

#include "Groups.h"

#include "kix/Transforms/Graph.h"

namespace kix {

/// Where a fold's results go: to a pool of its terms, or to each of them again, as in a norm.
enum class Spread : uint8_t { None, OverWindows, OverRows };
Spread spreadOf(FoldOp fold);

/// Whether a fold that covers more than whole dimensions of a contraction, as a group norm's does,
/// can be split in two: a fold of those dimensions, and a small one of the rest.
bool canFoldInStages(FoldOp fold, const Membership &place);
/// Replaces the fold. Gives the first stage, and adds the ops that follow it to `later`.
FoldOp foldInStages(FoldOp fold, const Membership &place,
                    llvm::SmallVectorImpl<mlir::Operation *> &later);

/// Whether the group's folds could move into a contraction, if `map` along their rows were not
/// stored.
bool keepsFoldsFromReader(MapOp map, const Group &group);
/// Moves each region of folds into the batched contraction that alone reads it, if a job can
/// compute what it needs of them in registers.
void inlineShortFolds(ProblemOp problem, GraphChoices &choices);

} // namespace kix
