#pragma once

#include "kix/Support/Json.h"

#include <map>

namespace kix {

/// A name for each integer, boolean or string value.
using Knobs = std::map<std::string, Json>;

/// How to compile a problem. It holds no extents, so it applies under any axes. What it leaves out
/// takes its default; what cannot apply is an error.
struct Schedule {
  /// Rewrites and fusion cuts.
  Knobs graph;
  /// Keyed by the place of the region's main op in the problem as written, such as "3.matmul".
  std::map<std::string, Knobs> regions;

  bool operator==(const Schedule &) const = default;
};

/// Those of `knobs` that `usual` lacks, or gives another value.
Knobs changesFrom(const Knobs &usual, Knobs knobs);

Json toJson(const Schedule &schedule);
/// Throws an InputError that starts with `origin`.
Schedule scheduleFromJson(const Json &document, const std::string &origin);
Schedule readSchedule(const Path &file);

} // namespace kix
