// Concatenation without a copy: each part is stored straight into its place in the whole.
#pragma once

#include "kix/Transforms/Graph.h"

namespace kix {

/// Whether the map concatenates tensors that are stored anyway, so that a join would save a copy.
bool paysToJoin(MapOp map);

class Joins {
public:
  /// Chooses the concatenations to join, apart from the `fixed` ones. Each then reads only whole
  /// results of other ops, and no tensor is wanted in two places.
  Joins(ProblemOp problem, GraphChoices &choices, const llvm::DenseSet<mlir::Operation *> &fixed);

  llvm::ArrayRef<mlir::Operation *> ops() const { return joins.getArrayRef(); }
  bool contains(mlir::Operation *op) const { return joins.contains(op); }
  /// Whether each row of the fold's input will lie in memory as it does now.
  bool keepRunsOf(FoldOp fold) const;

private:
  llvm::SetVector<mlir::Operation *> joins;
  bool areAllAlongChannels = true;
};

/// After fusion, gives each part of a join the shape of the whole, and moves its store and its
/// reads to its place there.
void placeParts(ProblemOp problem);

} // namespace kix
