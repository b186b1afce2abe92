// A kernel's control flow and data flow, as the timing model needs them.
#pragma once

#include "kix/Sim/Module.h"

namespace kix::sim::timing {

/// Straight-line code. A wait ends a block, as a branch does.
struct Block {
  uint32_t first = 0;
  uint32_t last = 0;
  int loop = -1; ///< The innermost.
  std::vector<uint32_t> successors;
  std::vector<uint32_t> predecessors;
  std::vector<uint32_t> liveIn; ///< Registers, sorted.
  std::vector<uint32_t> liveOut;
};

struct Loop {
  uint32_t header = 0;
  int parent = -1;
  std::vector<uint32_t> blocks; ///< With those of inner loops.
};

class Flow {
public:
  explicit Flow(const Kernel &kernel);

  const Kernel &kernel;
  std::vector<Block> blocks;
  std::vector<Loop> loops; ///< Outer ones first.
  std::vector<uint32_t> blockOf;
  /// The instructions that write and read each register.
  std::vector<std::vector<uint32_t>> writers;
  std::vector<std::vector<uint32_t>> readers;

  int loopOf(const Instruction &in) const { return blocks[blockOf[in.index]].loop; }
  bool contains(int outer, int inner) const;
  /// Null unless one unguarded instruction writes the register.
  const Instruction *soleWriter(uint32_t id) const;
  const Instruction *soleWriter(const Operand &operand) const {
    return operand.isVariable() ? soleWriter(operand.id) : nullptr;
  }

  /// Marks what every instruction that `passes` computes from a marked register.
  void spreadForward(std::vector<bool> &marked,
                     const std::function<bool(const Instruction &)> &passes) const;

private:
  void findBlocks();
  void findLoops();
  void findLiveRegisters();
};

bool isBranch(const Instruction &in);
/// Has no effect but its results, which depend on its sources alone.
bool isPure(const Instruction &in);
inline bool isShared(Space space) {
  return space == Space::Shared || space == Space::SharedCluster;
}
inline bool mayBeGlobal(Space space) { return space == Space::Global || space == Space::Generic; }
inline bool isGuarded(const Instruction &in) { return in.guard.kind != Operand::None; }

} // namespace kix::sim::timing
