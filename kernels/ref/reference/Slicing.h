// Finds an axis along which a whole problem is independent, so that it can run a part at a time.
#pragma once

#include "kix/Program/Graph.h"

namespace kix::ref {

struct Slicing {
  int64_t extent = 0;
  /// For each tensor, the dimension whose slowest factor is the axis; -1 if it has none.
  std::vector<int> dimensions;

  /// The graph for `count` positions of the axis.
  Graph narrow(const Graph &graph, int64_t count) const;
};

std::optional<Slicing> findSlicing(const Graph &graph);

} // namespace kix::ref
