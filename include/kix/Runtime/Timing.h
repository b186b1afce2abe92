// How a program is timed, and what comes back.
#pragma once

#include "kix/Program/Program.h"

namespace kix {

/// The defaults are KernelBench's protocol.
struct TimingProtocol {
  int warmups = 3;
  int discarded = 1;
  int trials = 100;
  /// Filled before each trial, to empty L2.
  int64_t flushBytes = int64_t{256} << 20;
};

/// Throws InputError.
void validate(const TimingProtocol &protocol);

/// What NVML reported while the trials ran.
struct Conditions {
  int lowestSmMhz = 0;
  int highestSmMhz = 0;
  int memoryMhz = 0;
  std::vector<std::string> throttleReasons;
  int otherProcesses = 0;
};

struct Timing {
  /// The timing model's figure, as a single sample. It must never be shown as a measurement.
  bool estimated = false;
  /// A program of many launches is replayed from one CUDA graph.
  bool fromGraph = false;
  std::vector<double> microseconds; ///< One for each trial, in order.
  /// What each launch adds. Only an estimate has it.
  std::vector<double> launchMicroseconds;
  std::optional<Conditions> conditions;
  std::vector<std::string> warnings;

  double mean() const;
};

/// Work that a right answer cannot do without.
struct Work {
  double flops = 0;
  double bytes = 0; ///< To and from DRAM.
};

/// Writing each output once.
Work leastWork(const Program &program);

/// No sm_90 card does `work` faster. A shorter time means that the timer missed the work.
double floorMicroseconds(const Work &work);

Json toJson(const TimingProtocol &protocol);
Json toJson(const Timing &timing);
TimingProtocol protocolFromJson(const Json &document);
Timing timingFromJson(const Json &document);

} // namespace kix
