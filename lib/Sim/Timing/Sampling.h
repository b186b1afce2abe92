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

/// `budget` is about how many ops to simulate.
TimedLaunch timeLaunch(const Card &card, KernelPlan &plan, const Grid &grid, Contents &contents,
                       const Reuse &reuse, double budget, bool timeline);

} // namespace kix::sim::timing
