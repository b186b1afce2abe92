// A problem's identity in the records. It comes from the ops, shapes and initialisers, so a
// renamed problem keeps it and an edited one does not.
#pragma once

#include "kix/Program/Graph.h"
#include "kix/Records/Manifest.h"

namespace kix::records {

/// The name of kix's rule for a right result.
inline constexpr const char *kComparator = "kix_float64_bound";

struct WorkloadManifests {
  Manifest operation;
  Manifest workload;
};

WorkloadManifests workloadOf(const Graph &graph);

} // namespace kix::records
