#pragma once

#include "kix/Dialect/Kix/CoreOps.h"
#include "kix/Dialect/Kix/ProblemOps.h"

namespace kix {

/// Adds copies until each output is an op's result of its own, and each update is a map that
/// nothing else uses and that reads no updated state but its own, at its own index. Gives those
/// maps, which may overwrite their states once all else has run.
llvm::SmallVector<mlir::Operation *> separatePorts(ProblemOp problem);

} // namespace kix
