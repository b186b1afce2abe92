// From a problem as written to core ops. Failures are reported as diagnostics.
#pragma once

#include "kix/Dialect/Kix/ProblemOps.h"

#include "mlir/IR/BuiltinOps.h"

#include <set>

namespace kix {

/// The module's one problem.
mlir::FailureOr<ProblemOp> findProblem(mlir::ModuleOp module);

/// Fixes the axes, with `overrides` in place of the problem's own values: writes lists out,
/// evaluates expressions, gives every value a static tensor type and every written op its `origin`.
/// Core ops are left as they are. After a failure the problem is unchanged.
mlir::LogicalResult specialize(ProblemOp problem, const Axes &overrides);

/// The specialised problem, which must hold no core op, as the reference runs it.
mlir::FailureOr<Graph> exportGraph(ProblemOp problem);

/// Replaces each written op of a specialised problem by core ops. Ports, `kix.update` and
/// `kix.output` stay. Views become `kix.map`s too, and nothing is fused or simplified away.
mlir::LogicalResult decompose(ProblemOp problem);

/// The axes on which the length of a contraction or of a recurrence depends. The problem must not
/// be specialised yet, and is left as it is.
std::set<std::string> accumulatingAxes(ProblemOp problem);

/// Registers `kix-specialize` (option `set=AXIS=VALUE,...`) and `kix-decompose`, passes on a
/// module.
void registerFrontendPasses();

} // namespace kix
