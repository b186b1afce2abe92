// Short forms for the tile IR that all tensor-core families emit.
#pragma once

#include "kix/Families/Family.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace kix::contraction {

using Builder = mlir::ImplicitLocOpBuilder;
using Values = llvm::SmallVector<mlir::Value>;

constexpr int64_t kWarpgroupRows = 64;

mlir::Value indexConstant(Builder &b, int64_t value);
mlir::Value applyExpr(Builder &b, mlir::AffineExpr expr, mlir::ValueRange symbols);
mlir::Value zeroTile(Builder &b, mlir::Type tile);
/// Null stands for 1.
mlir::Value multiply(Builder &b, mlir::Value first, mlir::Value second);

mlir::RankedTensorType accumulatorType(Builder &b, int64_t rows, int64_t columns, int64_t warps);
mlir::RankedTensorType operandType(Builder &b, int64_t rows, int64_t columns, int64_t warps,
                                   int64_t termBytes);
mlir::Value extractColumns(Builder &b, mlir::Value tile, int64_t first, int64_t count);
mlir::Value partOf(Builder &b, mlir::Value slot, int64_t index);
tile::RingOp addRing(Builder &b, int64_t depth, llvm::ArrayRef<mlir::Type> parts);
int64_t slotBytes(llvm::ArrayRef<mlir::Type> parts);

using LoopBody = llvm::function_ref<Values(mlir::Value counter, mlir::ValueRange carried)>;
mlir::scf::ForOp emitLoop(Builder &b, mlir::Value begin, mlir::Value end, mlir::Value step,
                          mlir::ValueRange initial, LoopBody body);
mlir::scf::ForOp emitLoop(Builder &b, int64_t trips, mlir::ValueRange initial, LoopBody body);
/// A loop that carries nothing.
void repeat(Builder &b, mlir::Value begin, mlir::Value end,
            llvm::function_ref<void(mlir::Value counter)> body);

/// A kernel of consumer warpgroups, fed by a producer.
struct Crew {
  int64_t warpgroups = 2;
  /// Whether each of them is a team, with tiles of its own.
  bool inTeams = false;
  /// How many CTAs share an SM.
  int64_t occupancy = 1;
  /// One warp starts TMA copies. Copying by threads takes four.
  int64_t producerWarps = 1;
  /// Whether a further warpgroup evaluates an operand, beside two consumers.
  bool evaluates = false;
  /// Whether the warpgroups take turns at the tensor cores.
  bool turns = false;
  int64_t cluster = 1;
  /// Whether persistent CTAs with many jobs each draw them from a counter, in order.
  bool queues = false;

  /// The warps that hold one tile.
  int64_t consumerWarps() const { return (inTeams ? 1 : warpgroups) * tile::kWarpgroupWarps; }
  int64_t consumerRegisters() const;
  /// The widest wgmma: ptxas wants its sums to fit the registers that the kernel starts with.
  int64_t mostColumns() const;
  /// What is left for rings and exchanges.
  int64_t sharedBytes(const Gpu &gpu) const;

  /// With `persistent`, as many CTAs as fit the card share the jobs.
  tile::KernelOp addKernel(TileProgram &program, llvm::StringRef purpose, int64_t jobs,
                           const Gpu &gpu, bool persistent) const;
  void emitRoles(Builder &b, llvm::function_ref<void()> consume, llvm::function_ref<void()> produce,
                 llvm::function_ref<void()> evaluate = nullptr) const;

private:
  /// Whether the producer's registers are handed to the consumers.
  bool reallocates() const { return warpgroups * occupancy == 2 || (inTeams && warpgroups > 1); }
  int64_t producerRegisters() const;
  int64_t warps() const;
  int64_t entryRegisters() const;
};

} // namespace kix::contraction
