// Comparison groups and ranks, by KernelIndex's rules.
#pragma once

#include "kix/Records/Run.h"

namespace kix::records {

struct RankedRun {
  Run run;
  /// Dense, from 1. None for a run that did not pass or has no time.
  std::optional<int> rank;
  bool tied = false;
};

/// Runs with one comparison key: the ranked ones in order, then the others.
struct Group {
  std::string key;
  std::vector<RankedRun> runs;

  const Run &first() const { return runs.front().run; }
};

/// Ordered by problem.
std::vector<Group> rankRuns(std::vector<Run> runs);

bool overlap(const Interval &a, const Interval &b);

/// A field of the comparison key in which two runs differ.
struct Difference {
  std::string field; ///< Such as "environment.hardware.product".
  Json left;
  Json right;
};

/// Empty if the two can be compared.
std::vector<Difference> differences(const Run &left, const Run &right);

} // namespace kix::records
