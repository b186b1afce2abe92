// The schedule that a compile uses when it is given none.
#pragma once

#include "kix/Program/Graph.h"
#include "kix/Program/Schedule.h"
#include "kix/Records/Store.h"

namespace kix::records {

struct Winner {
  Schedule schedule;
  Path file; ///< The schedule's.
  std::string runDigest;
  bool estimated = false;
  Json check; ///< The report of its check.
};

/// The best checked schedule recorded for this problem at these axes. A measurement goes before an
/// estimate. Times of different groups or compiler builds are not compared: the latest decide.
std::optional<Winner> findWinner(const Store &store, const Graph &graph, Precision precision,
                                 const std::string &target);

} // namespace kix::records
