#pragma once

#include "kix/Dialect/Kix/KixAttributes.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"

namespace kix {
class ListOp;
class ProblemOp;
} // namespace kix

#define GET_OP_CLASSES
#include "kix/Dialect/Kix/ProblemOps.h.inc"

namespace kix {

/// A tensor that the caller sees.
struct ProblemPort {
  std::string name;
  Role role = Role::Input;
  /// What the problem reads; for an output, what it computes.
  mlir::Value value;
  /// For a state that the problem updates: its value afterwards.
  mlir::Value updated;
  Initializer initializer;
  /// The type of the caller's buffer. Core ops hold a u8 as an i8, so `value` does not tell.
  DType dtype = DType::F32;
};

/// The ports of a specialised problem in the order written, with the outputs last.
std::vector<ProblemPort> portsOf(ProblemOp problem);

Axes axesOf(ProblemOp problem);

} // namespace kix
