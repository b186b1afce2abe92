// What can be proven of a recurrence's cell, and how it is evaluated.
#pragma once

#include "../Contraction/Emission.h"
#include "../Contraction/Operand.h"

namespace kix::contraction {

/// A bound on the magnitude of the first state, which is the one that is multiplied.
enum class StateBound : uint8_t {
  One,          ///< From the first step on.
  OneOrInitial, ///< The greater of 1 and its initial magnitude.
  None,
};

StateBound boundOf(RecurOp op);

/// Whether two cells differ only in what they read.
bool haveOneCell(RecurOp first, RecurOp second);

/// Declares the knob `approximate`, where the arithmetic's own rounding hides its error.
bool chooseApproximation(KnobSet &knobs, tile::Arithmetic arithmetic);

/// The next states. With `approximate`, tanh and sigmoid take one `tanh.approx` each.
Values evaluateCell(Builder &b, ElementEmitter &emitter, RecurOp op, mlir::ValueRange products,
                    mlir::ValueRange states, bool approximate);

} // namespace kix::contraction
