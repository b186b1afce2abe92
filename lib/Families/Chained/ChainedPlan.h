// The chained family: two contractions with elementwise work or a softmax between them, as in
// attention. A block of scores stays in registers, becomes the second product's register operand,
// and is never stored.
#pragma once

#include "../Contraction/Epilogue.h"
#include "../Workload.h"
#include "Chain.h"
#include "ChainOperand.h"

namespace kix::contraction {

struct ChainedPlan : KernelPlan {
  ChainedPlan(const KernelRegion &region, const FamilyOptions &options, KnobSet &knobs);
  void emit(TileProgram &program) const override;
  std::optional<SplitFormat> wantsSplit(ReadOp read) const override;

  int64_t tileRows() const { return crew.warpgroups * kWarpgroupRows; }
  int64_t featureStages() const { return ceilDiv(queries.depth.lines(), featureLines); }
  int64_t stageFeatures() const { return featureLines * queries.depth.width; }
  bool keepsQueries() const { return featureStages() == 1; }
  int64_t termCount() const { return queries.depth.terms(); }
  int64_t valueBytes() const { return termCount() * queries.depth.termBytes(); }
  /// Whether values lie as keys do, a row for each key. TF32 operands cannot be read transposed.
  bool valuesByKey() const { return queries.depth.termBytes() == 2; }
  /// Whether each block's products start afresh, and are then added to an f32 total.
  bool promotes() const { return isScaled || termCount() > 1; }

  llvm::SmallVector<mlir::Type> queryParts() const;
  llvm::SmallVector<mlir::Type> keyParts() const;
  llvm::SmallVector<mlir::Type> valueParts() const;

  mlir::MLIRContext *context;
  Gpu gpu;
  Chain chain;
  std::optional<Chain::KeyLimit> keyLimit;
  OperandSource queries;
  OperandSource keys;
  OperandSource values;
  bool isScaled = false;

  Crew crew;
  int64_t blockKeys = 0;
  int64_t tileColumns = 0;
  int64_t featureLines = 0;
  bool queriesInRegisters = false;
  /// Whether a block's scores are multiplied beside the second product of the block before.
  bool overlaps = true;
  int64_t querySlots = 2;
  int64_t ringDepth = 0;
  bool persistent = true;
  std::optional<Epilogue> epilogue;

private:
  void chooseOperands(tile::Arithmetic arithmetic);
  int64_t defaultRows() const;
  void chooseTile(KnobSet &knobs);
  void chooseRings(KnobSet &knobs);
};

} // namespace kix::contraction
