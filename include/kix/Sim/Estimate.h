// The timing model: how long a program would take on a card. An estimate is never a measurement.
#pragma once

#include "kix/Program/Gpu.h"
#include "kix/Program/Program.h"
#include "kix/Sim/Machine.h"

namespace kix::sim {

/// A named fraction, in [0, 1].
struct Share {
  std::string name;
  double fraction = 0;
};

/// A place where warps wait, with its fraction of their time.
struct WaitSite {
  int line = 0; ///< In the PTX.
  std::string reason;
  double fraction = 0;
};

/// Warps of a CTA that run the same code.
struct WarpRole {
  std::vector<int> warps;
  std::vector<Share> waits;    ///< Largest first.
  std::vector<WaitSite> sites; ///< The largest few.
};

/// For the whole card, scaled up from the sample.
struct Counters {
  double dramBytesRead = 0;
  double dramBytesWritten = 0; ///< With those that are still in L2 when the launch ends.
  double l2Sectors = 0;        ///< Asked for by the SMs.
  double partialSectors = 0;   ///< Written in part, and so read first.
  double sharedWavefronts = 0;
  double sharedBankConflicts = 0;
  double warpInstructions = 0;
};

/// A stretch of time on one row of an SM's timeline.
struct TimelineSpan {
  std::string row;
  std::string name;
  int line = 0;
  double startMicroseconds = 0;
  double microseconds = 0;
};

struct LaunchEstimate {
  std::string kernel;
  double microseconds = 0; ///< What this launch adds to the total.
  /// The fields below are empty if this is false: the time comes from launches like this one.
  bool simulated = false;
  /// The resource that is nearly full, else "latency" or "launch".
  std::string bound;
  double megahertz = 0;
  int ctasPerSm = 0;
  double waves = 0;
  /// How much of an SM's work was simulated; the rest is extrapolated.
  double sampledFraction = 0;
  std::vector<Share> use; ///< How busy each resource is, largest first.
  std::vector<WarpRole> roles;
  /// The accesses, shared or global, whose bank conflicts take most of the launch's time.
  std::vector<WaitSite> conflicts;
  Counters counters;
  std::vector<TimelineSpan> timeline;
};

struct Estimate {
  /// Between two events around all launches, from a cold L2.
  double microseconds = 0;
  std::string target;
  /// False if the target's constants come from a data sheet alone.
  bool calibrated = true;
  std::vector<LaunchEstimate> launches;
};

struct EstimateOptions {
  Gpu gpu = findGpu("h100-sxm");
  /// Record the start of one SM's timeline for each simulated launch.
  bool timeline = false;
  /// Values for constants of the target, by name, in place of its own.
  std::map<std::string, double> constants;
};

/// Needs no buffer contents. Throws FaultError if the sample goes out of bounds, traps or
/// deadlocks, and InputError for PTX that it cannot read or follow.
Estimate estimate(const Program &program, const EstimateOptions &options = {});

/// For each simulated launch: what bounds it, how busy each resource is, and where warps wait.
std::string explain(const Estimate &estimate);
Json toJson(const Estimate &estimate);
/// The timelines, for chrome://tracing or Perfetto.
Json toChromeTrace(const Estimate &estimate);

} // namespace kix::sim
