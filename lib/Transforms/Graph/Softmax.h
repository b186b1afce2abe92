#pragma once

#include "kix/Dialect/Kix/CoreOps.h"

namespace kix {

/// A contraction that takes the place of another and of the softmax before it.
struct SoftmaxChain {
  /// Gives the scores.
  ContractOp first;
  /// Not yet in use. It has the attribute `softmax`, and its operand is the exponential of a logit.
  ContractOp second;
  /// The maps and folds between the two, users first, which nothing else needs.
  llvm::SmallVector<mlir::Operation *> replaced;
};

/// Matches if `body`, an operand of a contraction, is a softmax along the summation of elementwise
/// work on another contraction's result.
std::optional<SoftmaxChain> matchSoftmaxChain(mlir::Region &body);

} // namespace kix
