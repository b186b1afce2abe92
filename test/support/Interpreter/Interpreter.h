// Runs core ops one element at a time, to test graph passes without compiling a kernel.
#pragma once

#include "kix/Dialect/Kix/ProblemOps.h"
#include "kix/Ref/HostTensor.h"

namespace kix::test {

/// Each output and each updated state of a decomposed problem, in its port's type. Scalar ops round
/// to their types; folds and contractions accumulate in float64.
ref::HostTensors interpret(ProblemOp problem, const ref::HostTensors &inputs);

} // namespace kix::test
