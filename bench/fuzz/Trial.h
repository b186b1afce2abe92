#pragma once

#include "kix/Support/Error.h"
#include "test/support/Graphs/RandomGraph.h"

namespace kix::fuzz {

struct TrialOptions {
  unsigned seconds = 60;
  bool nonFinite = false;
};

struct Verdict {
  /// passed, mismatch, fault, error, crash or timeout.
  std::string kind;
  std::string message;
  std::string precision;
  Json schedule;

  bool failed() const { return kind != "passed"; }
};

/// Compiles and checks in a child process, so that a crash is a verdict. The seed picks the
/// precision, the number of SMs and the schedule.
Verdict runTrial(const Graph &graph, uint64_t seed, const TrialOptions &options);

} // namespace kix::fuzz
