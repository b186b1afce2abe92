// Seeded random problems, for hunting wrong code.
#pragma once

#include "GraphBuilder.h"

namespace kix::test {

struct RandomOptions {
  int mostOps = 6; ///< Not counting the ops that shape their operands.
  int64_t mostElements = 6000;
  /// The one float type to use. By default most problems are F32, and the rest F16 or BF16.
  std::optional<DType> floatType;
  /// Draws a network's layers, at sizes that fill a few tiles, in place of ops of every kind.
  bool layers = false;
};

/// A valid graph over all ops, with ragged and degenerate shapes. A function that jumps or has a
/// pole is applied only to values that no rounding has touched, so a right program passes the
/// check.
Graph randomGraph(uint64_t seed, const RandomOptions &options = {});

/// Small values for a problem's axes, for which `fits` holds. Throws InputError
/// if it finds none.
Axes randomAxes(uint64_t seed, const Axes &own, const std::function<bool(const Axes &)> &fits);

/// Signed inputs, with a few elements of each float input replaced by zeros of both signs, ones and
/// ties; and with `nonFinite`, by infinities and NaN.
ref::HostTensors specialInputs(const Graph &graph, uint64_t seed, bool nonFinite);

/// The graph as a problem file.
std::string problemText(const Graph &graph);

/// A smaller graph for which `fails` still holds.
Graph reduceGraph(Graph graph, const std::function<bool(const Graph &)> &fails);

} // namespace kix::test
