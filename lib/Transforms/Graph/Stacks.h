// Finds the recurrences that can run at once, in one `stack` region.
#pragma once

#include "kix/Transforms/Graph.h"

namespace kix {

using StackOps = llvm::SmallVector<mlir::Operation *>;

/// Each stack's ops, in order. No other op before the last of them uses one. Where only the last
/// step of a result is read, a map that takes it is added, so that the other steps are not stored.
llvm::SmallVector<StackOps> findStacks(ProblemOp problem, GraphChoices &choices,
                                       const FusionTarget &target);

/// The key of a stack's region.
std::string keyOf(const StackOps &stack);

} // namespace kix
