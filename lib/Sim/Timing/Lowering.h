// Turns blocks of PTX into segments, scheduled as ptxas would: loads as early as registers allow.
#pragma once

#include "Selection.h"

namespace kix::sim::timing {

/// How much of a stretch of code a cache loses between two passes.
inline double overflowOf(double instructions, double capacity) {
  return std::clamp(instructions / capacity - 1, 0.0, 1.0);
}

class Lowering {
public:
  /// `launch` says what ptxas allotted. `keptRolled` has the lines of `.pragma "nounroll"`, sorted.
  Lowering(const Flow &flow, const Card &card, const Launch &launch,
           std::span<const int> keptRolled);

  /// `trips` runs of the block, one after the other. Its ops number their accesses in PTX's order.
  const Segment &segment(uint32_t block, int trips);
  /// How many runs of the block ptxas schedules as one.
  int unrolling(uint32_t block) const { return unrollings[block]; }
  /// Whether the instruction has an entry in Trace::accesses.
  bool hasAccess(const Instruction &in) const { return accesses[in.index]; }
  const MachineOp &opOf(const Instruction &in) const { return ops[in.index]; }
  double instructionsIn(const Block &block) const;
  /// Of the blocks that have run.
  double instructionsReached() const;

  const Folding folding;

private:
  friend class SegmentBuilder;
  int unrollingOf(const Block &block) const;
  bool countsByConstant(const Block &block) const;
  void findSlowRegisters();
  void findFetchCosts();

  const Flow &flow;
  const Card &card;
  int registers;
  int spilledWords;
  bool serialisesWgmma;
  std::vector<MachineOp> ops;
  std::vector<bool> accesses;
  std::vector<int> unrollings;
  /// By loop: the least cycles an instruction, if the loop overflows the instruction cache.
  std::vector<float> fetchCycles;
  float straightFetchCycles = 1;
  /// The scoreboard slot of each register that a slow op may write, else -1.
  std::vector<int32_t> slotOf;
  int32_t registerSlots = 0;
  static constexpr int kMostTrips = 16;
  std::vector<std::array<std::unique_ptr<Segment>, kMostTrips>> segments;
};

} // namespace kix::sim::timing
