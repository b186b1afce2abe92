// Checks and times a whole pack within a time limit.
#pragma once

#include "kix/Runtime/Pack.h"

#include <iosfwd>

namespace kix {

struct PackRunOptions {
  WorkerOptions worker;
  double seconds = 20 * 60;
  TimingProtocol protocol;
  /// This run takes every `shards`-th candidate of each problem. `shard` counts from 0.
  int shard = 0;
  int shards = 1;
  /// So many of the fastest are timed again, in turns with the baselines.
  int finalists = 3;
  /// Rewritten after each candidate, so an interrupted run keeps what it has done.
  Path resultsFile;
  /// Each timed candidate is saved here as a case, with its time.
  Path casesFolder;
};

/// Prints a line for each trial to `progress`. Throws InputError.
PackResults runPack(const std::vector<PackProblem> &problems, const PackRunOptions &options,
                    std::ostream &progress);

/// The fastest finalist, else the fastest candidate that passed; null if none did.
const CandidateResult *bestOf(const ProblemResults &problem);

/// One line: the best candidate, the baselines, and how many candidates came to what.
std::string summarise(const ProblemResults &problem);

/// "1234.5 us", "1234.5 us (estimated)", or the status and its reason.
std::string describe(const TrialResult &trial);

/// The device's name, and for the simulator why it was chosen and that its times are estimates.
std::string describe(const DeviceFacts &facts);

} // namespace kix
