#pragma once

#include "kix/Transforms/TilePasses.h"

namespace kix::tile {

/// What kernels may read and write of the program's buffers.
struct Footprint {
  /// A range for each dimension of a buffer. An empty box is all of it.
  using Box = llvm::SmallVector<Interval, 4>;

  llvm::DenseSet<mlir::Attribute> loaded;
  llvm::DenseMap<mlir::Attribute, llvm::SmallVector<Box, 1>> stored;

  static Footprint of(KernelOp kernel);

  void add(const Footprint &other);
  size_t buffers() const { return loaded.size() + stored.size(); }
  /// Whether the order of the two can change a result.
  bool conflictsWith(const Footprint &other) const;
};

} // namespace kix::tile
