#pragma once

#include "kix/Transforms/Graph.h"

namespace kix {

/// An exponential turns its argument's absolute error into a relative one, and a running sum's
/// grows with the sum. Where f32 running sums reach an exponential through sums, products and
/// selections alone, as in the decays of a state-space model, carries them in f64 as far as that.
/// Returns whether it changed anything.
bool widenExponents(ProblemOp problem, GraphChoices &choices);

} // namespace kix
