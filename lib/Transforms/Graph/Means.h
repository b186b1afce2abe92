#pragma once

#include "kix/Transforms/Graph.h"

namespace kix {

/// If `sum` serves only as a mean, and another fold takes the moments of the same terms, reads the
/// mean from that one, which spares a pass over the terms. Returns whether it did.
bool takeMeanFromMoments(FoldOp sum, GraphChoices &choices);

} // namespace kix
