// One layer over all its steps, where it fits no stack.
#pragma once

#include "Cell.h"

namespace kix::contraction {

struct Recurrence {
  Recurrence(const KernelRegion &region, const FamilyOptions &options, KnobSet &knobs);

  /// Runs the cell on a tile of products and previous states, stores the next states and returns
  /// them. The emitter's indices are (step, sample, unit).
  Values advance(TileProgram &program, ElementEmitter &emitter, mlir::ValueRange products,
                 mlir::ValueRange states) const;

  const KernelRegion &region;
  mutable RecurOp op;
  Gpu gpu;
  int64_t steps;
  int64_t samples;
  int64_t units;
  int64_t gates;
  tile::Arithmetic arithmetic;
  bool approximates = false;
};

/// A launch for each step, at any size.
std::unique_ptr<KernelPlan> planStepwise(const Recurrence &recurrence);

/// One launch, with the weights held in a cluster's registers. Null if they do not fit there, or if
/// so many samples would take turns that launching steps is faster.
std::unique_ptr<KernelPlan> planResident(const Recurrence &recurrence, int64_t leastSamples);

} // namespace kix::contraction
