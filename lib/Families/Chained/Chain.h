#pragma once

#include "../Contraction/Operand.h"

namespace kix::contraction {

/// Two contractions in the roles that attention names: scores = queries · keys, then
/// result = weights(scores) · values. Dimensions are those of the second.
struct Chain {
  static std::optional<Chain> match(ContractOp first, ContractOp second);

  /// The same dimensions, as the first contraction numbers them.
  DimGroup inFirst(const DimGroup &group) const;

  /// A mask of the weights that holds for the keys up to some point that depends on the query.
  struct KeyLimit {
    InsideOp mask;
    /// The mask is `Σ coefficient · index + constant >= 0` over one row and one key dimension.
    int64_t perRow;
    int64_t perKey;
    int64_t constant;
  };
  /// Such a mask, if the weights are exactly zero beyond it, so that those keys can be skipped.
  std::optional<KeyLimit> findKeyLimit() const;

  /// The scalar that the weights are, or that a softmax takes the exponential of.
  mlir::Value activation() const;

  /// `scaled` is `factor` times the score.
  struct Gain {
    mlir::Value scaled;
    float factor;
    /// A `max(x, 0)` that only masks follow, if there is one. The split can do its work.
    mlir::Operation *rectifier = nullptr;
  };
  /// If multiplying `scaled` by a positive number only multiplies the activation by it, as for a
  /// masked ReLU. Scales can then be applied later, to whole rows.
  std::optional<Gain> findGain() const;

  /// For a softmax.
  mlir::Operation *exponential = nullptr;
  bool emptyRowsGiveZero = false;
  mlir::Region *queries = nullptr;
  mlir::Region *keys = nullptr;
  mlir::Region *weights = nullptr;
  mlir::Region *values = nullptr;
  ReadOp scores;
  ProductDims dims;
  /// The first contraction's summation.
  DimGroup features;
};

} // namespace kix::contraction
