// One problem's way through the compiler, the simulator and the check.
#pragma once

#include "kix/Target/Compiler.h"
#include "test/support/Graphs/RandomGraph.h"

namespace kix::fuzz {

struct TrialOptions {
  unsigned seconds = 60; ///< Of processor time.
  bool nonFinite = false;
  /// One trial in this many goes through ptxas too.
  uint64_t ptxasEvery = 8;
  /// The names of knobs and kinds of graph choices that keep their defaults.
  std::set<std::string> frozen;
};

struct Verdict {
  /// passed, inconclusive, mismatch, fault, error, crash or timeout.
  std::string kind;
  std::string message;
  std::string precision;
  int sms = 0;
  /// Only what was turned.
  Schedule schedule;
  std::set<std::string> families;

  bool failed() const { return kind != "passed" && kind != "inconclusive"; }
};

/// The seed picks the precision and the number of SMs.
CompileOptions randomOptions(uint64_t seed);

/// "inline" for the graph choice "3.conv:inline"; a knob's name is its own kind.
std::string kindOfKnob(const std::string &name);

/// Compiles under a schedule drawn from the seed, and checks. It works in a child process, so that
/// a crash is a verdict.
Verdict runTrial(const Graph &graph, uint64_t seed, const TrialOptions &options);

} // namespace kix::fuzz
