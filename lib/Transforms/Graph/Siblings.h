#pragma once

#include "kix/Transforms/Graph.h"

namespace kix {

/// Makes contractions that multiply one input by different weights, as an inception module's do,
/// slices of one, which reads the input once. Returns whether it found any.
bool mergeSiblings(ProblemOp problem, GraphChoices &choices);

} // namespace kix
