// The contraction family: matmuls and implicit-GEMM convolutions on wgmma, fed through a ring.
//
// The column operand is always packed. The row operand is packed too, or *streamed*: the consumers
// evaluate it straight into wgmma's register operand, from a Window if it has one, else from global
// memory.
#pragma once

#include "Epilogue.h"
#include "Window.h"

namespace kix::contraction {

struct ContractionPlan : KernelPlan {
  ContractionPlan(const KernelRegion &region, const Gpu &gpu) : region(region), gpu(gpu) {}
  void emit(TileProgram &program) const override;

  int64_t stagesPerTile() const;
  llvm::SmallVector<mlir::Type> slotParts() const;

  const KernelRegion &region;
  Gpu gpu;
  mlir::Region *rowOperand = nullptr;
  mlir::Region *columnOperand = nullptr;
  bool streams = false;
  std::optional<Window> window;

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
  /// In stages; 0 for never.
  int64_t promoteEvery = 0;
  bool persistent = true;
  std::optional<Epilogue> epilogue;
};

} // namespace kix::contraction
