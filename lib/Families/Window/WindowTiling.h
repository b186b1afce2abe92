// How the results of a sliding window are shared among jobs and threads.
#pragma once

#include "kix/Dialect/Kix/SlidingWindow.h"
#include "kix/Families/Family.h"

namespace kix::window {

using Extents = llvm::SmallVector<int64_t>;

constexpr int64_t kSectorBytes = 32;

/// A tile of at least `shape`, with lanes along its last dimension, in as few registers as may be.
mlir::RankedTensorType coveringTile(llvm::ArrayRef<int64_t> shape, int64_t warps,
                                    mlir::Type element);

/// Each member has one extent for each of the window's axes.
struct Tiling {
  /// The tiling that a rough count of instructions and bytes makes fastest.
  static Tiling choose(const SlidingWindow &window, int64_t warps, int64_t mostResults,
                       int64_t resultBytes, const Gpu &gpu);

  /// A job's results.
  Extents box;
  /// The elements that they need.
  Extents staged;
  Extents jobs;
  /// The threads of a job, each with a `block` of neighbouring results.
  Extents threads;
  Extents block;
  int64_t warps = 0;
  /// The taps of this many first axes are a loop, and the others are written out.
  size_t loopedAxes = 0;
  /// Whether blocks would split sectors, so that results go through shared memory to be stored.
  bool realigns = false;
};

} // namespace kix::window
