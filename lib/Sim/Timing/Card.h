// A target's rates and latencies.
#pragma once

#include "kix/Program/Gpu.h"

#include <map>

namespace kix::sim::timing {

using Cycles = double;
constexpr Cycles kNever = 1e300;

struct Card {
  Gpu gpu;
  bool calibrated = true;

#define MEASURED(name, value) double name = value;
#define FITTED(name, value) double name = value;
#include "Constants.def"
};

/// Throws InputError for a target without constants, an unknown name or a value out of range.
Card describeCard(const Gpu &gpu, const std::map<std::string, double> &overrides = {});

} // namespace kix::sim::timing
