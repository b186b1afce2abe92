// Breaks generated programs on purpose, to show that the check can fail.
#pragma once

#include "kix/Target/Compiler.h"

namespace kix::fuzz {

struct MutantCounts {
  int made = 0;
  /// The check passed it, and it gives the original's bytes on other inputs too.
  int equivalent = 0;
  int caught = 0;
  /// The check passed it, and its errors on other inputs are within the policy's limits too.
  int withinPolicy = 0;
  /// On other inputs its error is over a limit, but by less than the limit again.
  int borderline = 0;
  int missed = 0;
};

/// By the kind of mutation.
using MutationReport = std::map<std::string, MutantCounts>;

/// Checks up to `each` mutants of each kind, and prints those that change the result and pass.
void mutate(const Graph &graph, const CompileOptions &options, uint64_t seed, size_t each,
            MutationReport &report);

} // namespace kix::fuzz
