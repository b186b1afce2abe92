// Syntax to kernels: resolves names, inlines calls and checks operands.
#pragma once

#include "Syntax.h"

#include <deque>
#include <unordered_map>

namespace kix::sim::ptx {

inline uint64_t roundUp(uint64_t value, uint64_t unit) { return (value + unit - 1) / unit * unit; }

struct Symbol {
  enum Kind : uint8_t { Register, Variable, Label, BranchTargets };
  Kind kind = Register;
  const Declaration *declaration = nullptr;
  Space space = Space::Generic;
  uint64_t value = 0; ///< An address, a register's id or a label's number.
  const Statement *statement = nullptr;
};

using Symbols = std::unordered_map<std::string_view, Symbol>;

/// What all kernels of a module see.
struct Surroundings {
  Symbols variables;
  std::map<std::string_view, const Function *> functions;
  /// Where %envreg1 and %envreg2 point: the driver's workspace for a cooperative grid's barrier.
  uint64_t workspace = 0;
  /// The text and the syntax of expanded instructions, into which names point.
  std::deque<std::pair<std::string, File>> expansions;
  size_t statements = 0;
  /// A module has few distinct opcodes, and decoding one is slow.
  std::unordered_map<std::string_view, std::pair<Instruction, std::string>> opcodes;
};

Kernel decodeKernel(Surroundings &module, const Function &entry);

} // namespace kix::sim::ptx
