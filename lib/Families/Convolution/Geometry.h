// A contraction seen as a convolution: which dimensions are positions, taps and channels.
#pragma once

#include "../Contraction/Operand.h"

#include "kix/Dialect/Kix/Access.h"

namespace kix::convolution {

using contraction::DimGroup;
using contraction::Indices;

/// A dimension of the result along which the input differs. Output `m · phases + r` takes the input
/// at `m · stride + t · dilation` for each tap `t`, by a weight that depends on `r` and `t` alone.
/// Only a strided transposed convolution has several phases. The batch is an axis with one tap.
struct Axis {
  /// None for an axis that only stands in for a missing one.
  std::optional<unsigned> dim;
  int64_t extent = 1;
  int64_t phases = 1;

  /// If it is over 1, `dim` counts groups of this many outputs, and the next dimension within them.
  int64_t side = 1;
  /// `side` if the epilogue pools those groups, else 1.
  int64_t window = 1;

  std::optional<unsigned> tapDim;
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  /// Whether `t` counts the tap dimension backwards.
  bool reversed = false;

  /// The input is padding outside these places. They are found only for a stride of 1.
  Interval unpadded;
  /// By phase and then tap: whether the weights may differ from zero.
  llvm::SmallVector<bool> hasWeights;

  int64_t lastInput() const;
  /// Whether neighbouring outputs can become phases of one.
  bool canFold() const { return taps > 1 && stride == 1 && dilation == 1; }
  DimSet dims() const { return dim ? DimSet(side > 1 ? 3 : 1) << *dim : 0; }

  /// These set indices, which may leave the iteration space.
  void placeOutput(Indices &indices, mlir::AffineExpr output) const;
  void placeInput(Indices &indices, mlir::AffineExpr m, mlir::AffineExpr t) const;
  void placeWeight(Indices &indices, mlir::AffineExpr r, mlir::AffineExpr t) const;
};

struct Geometry {
  mlir::Region *input = nullptr;
  mlir::Region *weights = nullptr;
  /// Slowest first, and at least two.
  llvm::SmallVector<Axis, 4> axes;
  DimGroup groups;
  DimGroup outputChannels;
  /// The summed dimensions that are no taps.
  DimGroup inputChannels;

  /// What the epilogue folds within a tile: all output channels, or the windows of axes.
  DimSet wholeDims = 0;
  bool holdsAllChannels = false;
  /// How many of the last axes it folds in parts.
  size_t foldedAxes = 0;

  /// Every contraction has one. What it does not recognise becomes groups and input channels.
  static Geometry of(ContractOp op);
  /// Takes on the demands of an epilogue's folds. Returns whether tiles can meet them.
  bool accept(const FoldDemands &demands);

  bool pools() const { return wholeDims != 0 && !holdsAllChannels; }
  /// Whether a tile must not run from one row, or one image, into the next.
  bool needsBoxes() const { return pools() || (foldedAxes != 0 && foldedAxes < axes.size()); }
  bool hasTaps() const;
  bool hasPhases() const;
};

} // namespace kix::convolution
