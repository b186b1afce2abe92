// A kernel family turns one kind of fused region into tile kernels. It owns its knobs, their
// legality and their defaults. Families emit tile, arith, math and scf ops only.
#pragma once

#include "kix/Dialect/Kix/CoreOps.h"
#include "kix/Dialect/Tile/TileOps.h"
#include "kix/Program/Gpu.h"
#include "kix/Program/Graph.h"

namespace kix {

/// Fused core ops. Prologues are already inlined into the main ops' bodies, so each of their reads
/// is of a tensor in a buffer, or of the previous main op of a chain.
class KernelRegion {
public:
  /// A tensor that the region stores.
  struct Output {
    mlir::FlatSymbolRefAttr buffer;
    /// From the indices of the last main op's result to the buffer's.
    mlir::AffineMap map;
  };

  /// One op, or for a chained contraction the two in order.
  llvm::ArrayRef<mlir::Operation *> mainOps() const;
  llvm::ArrayRef<Output> outputs() const;
};

/// Where a family declares its knobs. Each call returns the schedule's value, or else `fallback`.
/// A scheduled value that is not among `legal` is an error, so `legal` must not depend on extents:
/// a schedule applies under any axes. `worthTrying`, if given, narrows what the tuner searches.
class KnobSet {
public:
  int64_t integer(llvm::StringRef name, int64_t fallback, llvm::ArrayRef<int64_t> legal,
                  llvm::ArrayRef<int64_t> worthTrying = {});
  std::string choice(llvm::StringRef name, llvm::StringRef fallback,
                     llvm::ArrayRef<llvm::StringRef> legal,
                     llvm::ArrayRef<llvm::StringRef> worthTrying = {});
  bool flag(llvm::StringRef name, bool fallback);

  /// Reports that the knobs cannot apply, and why. Returns failure.
  mlir::LogicalResult reject(const llvm::Twine &reason);
};

/// The tile module that regions are emitted into, in order.
class TileProgram {
public:
  /// Its insertion point is the end of the kernel added last.
  mlir::ImplicitLocOpBuilder &builder();

  /// The buffer that holds a tensor which the region reads. It has the tensor's shape.
  tile::BufferOp bufferOf(mlir::Value tensor);
  /// A new buffer that lives until the end of this region.
  tile::BufferOp addScratch(llvm::StringRef purpose, llvm::ArrayRef<int64_t> shape,
                            mlir::Type element);
  /// A new kernel of the current region, with a unique name.
  tile::KernelOp addKernel(llvm::StringRef purpose, int64_t jobs, int64_t warps);
};

struct FamilyOptions {
  Precision precision = Precision::Eager;
  Gpu gpu;
};

/// A region with its knobs resolved.
class KernelPlan {
public:
  virtual ~KernelPlan() = default;
  virtual void emit(TileProgram &program) const = 0;
};

struct Family {
  llvm::StringRef name;
  bool (*accepts)(const KernelRegion &region);
  /// Declares every knob, and returns null after `knobs.reject`. The region outlives the plan.
  std::unique_ptr<KernelPlan> (*plan)(const KernelRegion &region, const FamilyOptions &options,
                                      KnobSet &knobs);
};

} // namespace kix
