#pragma once

#include "kix/Records/Run.h"

namespace kix::records {

/// What a file holds.
struct Imported {
  std::string format; ///< For people: "run file", "submission", ...
  std::vector<Run> runs;
  /// A KernelBench timing file, as Store::addTimings takes it.
  std::optional<Json> timings;
};

/// Reads a format that the records do not know, or declines.
using OtherFormat = std::function<std::optional<Imported>(const Json &document)>;

/// Reads a run file, a submission (JSON or YAML), a run page saved as text, or a KernelBench timing
/// file. Throws InputError.
Imported readImport(const Path &file, const OtherFormat &other = {});

} // namespace kix::records
