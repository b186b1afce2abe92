// The part of a kernel that decides its branches and addresses. Nothing else needs to run.
#pragma once

#include "Flow.h"

namespace kix::sim::timing {

struct Slice {
  explicit Slice(const Flow &flow);

  /// By instruction: whether its results, or the bytes that it stores, are needed.
  std::vector<bool> runs;
  /// By instruction: for a comparison of a value polled from global memory, which source that is;
  /// else -1.
  std::vector<int8_t> polledSource;
  /// By instruction: for a comparison that helps to end its loop, its place in `exitTests`; else
  /// -1.
  std::vector<int> exitTestOf;
  /// The loop of each such comparison.
  std::vector<int> exitTests;
  /// A register that gains the same amount on every trip.
  struct Counter {
    Operand value;
    Operand step;
  };
  /// By loop: its counters, if they end it and no other warp keeps count of its trips.
  std::vector<std::optional<std::vector<Counter>>> counted;
  /// Whether a loop draws from an atomic counter.
  bool drawsJobs = false;
  /// Whether a branch or an address depends on shared memory.
  bool readsShared = false;
};

/// A load that may see another CTA's write.
bool polls(const Instruction &in);

} // namespace kix::sim::timing
