// Runs a launch's clusters to their end, on several host threads.
#pragma once

#include "kix/Sim/Machine.h"

namespace kix::sim {

class LaunchHistory;

struct LaunchOutcome {
  std::optional<Fault> fault;
  std::vector<uint8_t> executed; ///< For each instruction, whether any lane executed it.
  uint64_t warpInstructions = 0;
};

/// Without a history there are no hazard checks.
LaunchOutcome runGrid(const Grid &grid, LaunchHistory *history, int threads);

} // namespace kix::sim
