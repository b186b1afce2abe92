// Times one launch from a sample of its CTAs.
#pragma once

#include "Reuse.h"
#include "Simulation.h"
#include "Tracer.h"

namespace kix::sim::timing {

struct TimedLaunch {
  /// Without the cost of launching it.
  LaunchEstimate estimate;
  std::vector<BufferTraffic> traffic; ///< Of the whole grid.
};

struct Effort {
  double budget = 0;    ///< About how many ops to simulate.
  bool repeats = false; ///< The program has many launches like this one.
  bool timeline = false;
};

TimedLaunch timeLaunch(const Card &card, KernelPlan &plan, const Grid &grid, Contents &contents,
                       const Reuse &reuse, const Effort &effort);

} // namespace kix::sim::timing
