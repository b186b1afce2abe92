#pragma once

#include "kix/Dialect/Kix/CoreOps.h"
#include "kix/Transforms/Graph.h"

namespace kix {

/// If `fold` pools a convolution that nothing else reads, in windows that neither overlap nor leave
/// gaps, gives the convolution's result a dimension for each side of a window. The pool then folds
/// whole dimensions, which an epilogue can do. Returns whether it did.
bool exposeWindows(FoldOp fold, GraphChoices &choices);

} // namespace kix
