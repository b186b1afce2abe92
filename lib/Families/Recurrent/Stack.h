// Recurrences that run at once, each on clusters of its own. A *run* is one direction of one layer.
// The *heads* depend on no other run. Each *follower* multiplies the states of the run before it,
// a few steps behind. A cluster takes one run for one or two *groups* of samples.
#pragma once

#include "Cell.h"

#include "kix/Dialect/Kix/Access.h"

namespace kix::contraction {

/// A warp owns this many units with all their gates, and a CTA has `kRoleWarps` such warps.
constexpr int64_t kWarpUnits = 8;
constexpr int64_t kRoleWarps = 4;
constexpr int64_t kCtaUnits = kWarpUnits * kRoleWarps;
/// The columns of an mma, and so the most samples in a group.
constexpr int64_t kMmaColumns = 8;

struct Stack {
  struct Run {
    mutable RecurOp op;
    /// Null if the cell reads the products of its input from memory.
    mutable ContractOp input;
    llvm::SmallVector<ReadOp> reads;
  };

  /// A read of the cell that changes from step to step.
  struct Stream {
    size_t read = 0;
    /// Which of the input's gates it reads, in runs that have an input.
    int64_t gate = 0;
  };

  /// Nothing unless the ops have the form of a `stack` region.
  static std::optional<Stack> of(llvm::ArrayRef<mlir::Operation *> ops);

  /// The arithmetics that the policy and the cell allow, fastest first.
  llvm::SmallVector<llvm::StringRef> arithmetics(Precision precision) const;
  /// Spreads the samples over the card. Returns why the stack does not fit it, or nothing.
  std::optional<std::string> arrange(const Gpu &gpu, int64_t leastSamples);

  int64_t runCount() const { return std::ssize(runs); }
  bool hasFollowers() const { return runCount() > heads; }
  /// The runs from this one on have an input, and a mailbox that it comes through.
  int64_t firstWithInput() const { return runs[0].input ? 0 : heads; }
  int64_t mailboxCount() const { return runCount() - firstWithInput(); }
  bool isScaled() const { return arithmetic == tile::Arithmetic::F16; }

  /// The units, padded to whole CTAs.
  int64_t width() const { return static_cast<int64_t>(llvm::alignTo(units, kCtaUnits)); }
  int64_t cluster() const { return width() / kCtaUnits; }
  /// The terms in 16 bytes.
  int64_t piece() const { return isScaled() ? 8 : 4; }
  /// Two steps of an mma, of which each of four lanes holds one piece.
  int64_t chunk() const { return 4 * piece(); }
  int64_t chunks() const { return width() / chunk(); }
  /// What one matrix takes of each thread's registers.
  int64_t weightRegisters() const { return 4 * gates * chunks() * tile::termCount(arithmetic); }

  llvm::SmallVector<Run> runs;
  llvm::SmallVector<Stream> streams;
  int64_t heads = 0;
  int64_t steps = 0;
  int64_t samples = 0;
  int64_t units = 0;
  int64_t gates = 0;
  StateBound bound = StateBound::None;

  tile::Arithmetic arithmetic = tile::Arithmetic::Tf32;
  bool approximates = false;
  /// The groups that a cluster takes in turn at each step.
  int64_t clusterGroups = 1;
  int64_t groupSamples = 0;
  int64_t groups = 0;
  int64_t launches = 0;
};

/// What the kernel before the wavefront leaves in scratch. Scales are null unless terms are f16.
struct PackedStack {
  /// Emits that kernel.
  static PackedStack emit(TileProgram &program, const Stack &stack);

  /// (matrix, term, CTA, chunk, block, thread, piece): a piece is a thread's first operand of one
  /// mma. The runs' recurrent matrices come first, then those of their inputs.
  tile::BufferOp weights;
  /// (matrix, gate, unit): what undoes each row's scale.
  tile::BufferOp weightScales;
  /// (mailbox, step, group, piece of the units, sample, unit in the piece). The heads' are full.
  tile::BufferOp mailboxes;
  /// (head, step, sample): what undoes the scale of a head's input.
  tile::BufferOp inputScales;
  /// (run, sample): the greatest initial magnitude.
  tile::BufferOp largestStates;
};

/// Emits `emit(index)` under a branch for each index below `count`, and gives its results.
Values selectBy(Builder &b, mlir::Value index, int64_t count,
                llvm::function_ref<Values(int64_t)> emit);

/// Turns values, already scaled, into what travels between CTAs.
mlir::Value encode(Builder &b, const Stack &stack, mlir::Value values);

/// Where a unit of one sample of a group lies in `PackedStack::mailboxes`.
Indices mailboxPlace(const Stack &stack, mlir::AffineExpr mailbox, mlir::AffineExpr step,
                     mlir::AffineExpr group, mlir::AffineExpr sample, mlir::AffineExpr unit);

std::unique_ptr<KernelPlan> planWavefront(const KernelRegion &region, const FamilyOptions &options,
                                          KnobSet &knobs);

} // namespace kix::contraction
