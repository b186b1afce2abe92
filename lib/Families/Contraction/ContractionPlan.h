// The contraction family: matmuls and implicit-GEMM convolutions on wgmma, fed through a ring.
//
// An operand that the tensor cores can take as it lies is copied *direct*; any other is *packed*
// first. The row operand may instead be *streamed*: the consumers evaluate it straight into wgmma's
// register operand, from a Window if it has one, else from global memory.
#pragma once

#include "Epilogue.h"
#include "SideVectors.h"
#include "Window.h"

namespace kix::contraction {

/// An operand that needs no packing.
struct DirectOperand {
  MatrixView view;
  /// The view's rows are the depth.
  bool transposed = false;
};

struct ContractionPlan : KernelPlan {
  ContractionPlan(const KernelRegion &region, const Gpu &gpu) : region(region), gpu(gpu) {}
  void emit(TileProgram &program) const override;
  bool storeSplit(SplitFormat &format) override;

  /// For each of the `splits`.
  int64_t stagesPerTile() const;
  mlir::Type columnPart() const;
  /// The rows, if they pass through the ring, and then the columns, if they do.
  llvm::SmallVector<mlir::Type> slotParts() const;

  const KernelRegion &region;
  Gpu gpu;
  mlir::Region *rowOperand = nullptr;
  mlir::Region *columnOperand = nullptr;
  bool streams = false;
  /// Whether each stage of the streamed rows is scaled by its own largest values.
  bool scalesStages = false;
  std::optional<Window> window;
  /// Whether each slot has the next stage's window, which is read before this stage's products.
  bool readsAhead = false;

  /// Whether the columns are EvaluatedColumns.
  bool evaluatesColumns = false;
  std::optional<DirectOperand> directRows;
  std::optional<DirectOperand> directColumns;

  DimGroup batch;
  /// A tile lies along `rows`, at one point of `otherRows`.
  DimGroup otherRows;
  DimGroup rows;
  DimGroup columns;
  Depth depth;

  Crew crew;
  TileOrder order;
  int64_t tileColumns = 0;
  int64_t linesPerStage = 1;
  int64_t ringDepth = 0;
  int64_t inFlight = 0;
  /// In stages; 0 for never.
  int64_t promoteEvery = 0;
  /// Into how many jobs the summation is cut. A second kernel adds their sums up.
  int64_t splits = 1;
  bool persistent = true;
  bool multicasts = false;
  std::optional<Epilogue> epilogue;
  /// Nothing if vectors are loaded from global memory.
  std::optional<llvm::SmallVector<SideVectors::Vector>> sideReads;
  std::optional<SplitFormat> splitOutput;
};

} // namespace kix::contraction
