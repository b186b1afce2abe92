// The timing model: how long a program would take on a card. An estimate is never a measurement.
#pragma once

#include "kix/Program/Gpu.h"
#include "kix/Program/Program.h"

namespace kix::sim {

struct LaunchEstimate {
  std::string kernel;
  double microseconds = 0; ///< What this launch adds to the total.
};

struct Estimate {
  /// Between two events around all launches, from a cold L2.
  double microseconds = 0;
  std::vector<LaunchEstimate> launches;
};

struct EstimateOptions {
  Gpu gpu = findGpu("h100-sxm");
};

/// Needs no buffer contents. Throws InputError for PTX that it cannot read or follow.
Estimate estimate(const Program &program, const EstimateOptions &options = {});

} // namespace kix::sim
