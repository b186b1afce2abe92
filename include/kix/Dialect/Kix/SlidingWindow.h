// A fold or a contraction seen as a window that slides over one tensor, as in pooling and in
// depthwise and grouped convolutions.
#pragma once

#include "kix/Dialect/Kix/Access.h"

namespace kix {

struct SlidingWindow {
  /// Result index `i` and tap `k` meet the tensor at `i * stride + k * dilation`, in units that
  /// leave the two without a common factor. Along a stride of 0, results share their window.
  struct Axis {
    /// Dimensions of the iteration space.
    std::optional<unsigned> result;
    std::optional<unsigned> tap;
    int64_t extent = 1;
    int64_t taps = 1;
    int64_t stride = 0;
    int64_t dilation = 0;

    /// From the first to the last element that `results` neighbours need.
    int64_t reach(int64_t results) const {
      return (results - 1) * stride + (taps - 1) * std::abs(dilation) + 1;
    }
    /// Where the window of result 0 starts.
    int64_t origin() const { return std::min<int64_t>((taps - 1) * dilation, 0); }
  };

  /// Nothing unless the op combines plain values, and its heaviest read is of this form with a
  /// window that is not huge.
  static std::optional<SlidingWindow> of(mlir::Operation *coreOp);

  /// Whether it is one, and pays to stage.
  static bool suits(mlir::Operation *coreOp);

  int64_t taps() const;
  /// Whether windows overlap, and tensor cores would mostly multiply zeros.
  bool paysToStage() const;
  /// The last value of the read's body that is the same for all windows that share an element.
  mlir::Value elementValue() const;

  mutable ReadOp read;
  /// The taps that no result moves, then one axis for each dimension of the result.
  llvm::SmallVector<Axis> axes;
};

} // namespace kix
