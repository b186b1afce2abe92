#pragma once

#include "kix/Dialect/Kix/CoreOps.h"

namespace kix {

/// The reads of one tensor in one body that differ only by constants, as the taps of an unrolled
/// pool do. Loaded as one tile, they share elements and form wide accesses.
struct Stencil {
  /// In row-major order of `taps`.
  llvm::SmallVector<ReadOp> reads;
  /// For each dimension of the tensor, how many taps there are and how far apart.
  llvm::SmallVector<int64_t> taps;
  llvm::SmallVector<int64_t> steps;

  /// Nothing if `read` has no such siblings, or they are not evenly spaced.
  static std::optional<Stencil> around(ReadOp read);

  /// Whether the windows at neighbouring indices of iteration dimension `dim` overlap.
  bool slidesAlong(unsigned dim) const;
};

} // namespace kix
