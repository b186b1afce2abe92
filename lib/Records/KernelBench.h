// KernelBench's timing files: {"level1": {"1_Name.py": {"mean": ms, ...}}}.
#pragma once

#include "kix/Records/Run.h"

namespace kix::records {

bool isTimingFile(const Json &document);

/// The file's entries, with what only its path says: the host and the implementation. Throws
/// InputError.
Json readTimings(const Json &document, const Path &file);

/// A timing file names no workload, protocol or environment. So an entry becomes a run only where
/// `published` has a run of its problem, and one from its host.
std::vector<Run> runsFromTimings(const Json &table, const std::vector<Run> &published);

} // namespace kix::records
