// A kernel family turns one kind of fused region into tile kernels. It owns its knobs, their
// legality and their defaults. Families emit tile, arith, math and scf ops only.
#pragma once

#include "kix/Dialect/Kix/CoreOps.h"
#include "kix/Dialect/Tile/TileOps.h"
#include "kix/Program/Gpu.h"
#include "kix/Program/Graph.h"
#include "kix/Program/Schedule.h"

#include "mlir/IR/BuiltinOps.h"

namespace kix {

/// The buffer of each tensor that is in memory.
using BufferTable = llvm::DenseMap<mlir::Value, tile::BufferOp>;

/// Fused core ops. Prologues are already inlined into the main ops' bodies, so each of their reads
/// is of a tensor in a buffer, or of the previous main op of a chain.
class KernelRegion {
public:
  /// A tensor that the region stores.
  struct Output {
    mlir::FlatSymbolRefAttr buffer;
    /// From the indices of the last main op's result to the buffer's.
    mlir::AffineMap map;
    /// A result of a main op or of a map in the region.
    mlir::Value value;
  };

  KernelRegion(FusedOp fused, const BufferTable &buffers);

  RegionKind kind() const { return op().getKind(); }
  llvm::StringRef key() const { return op().getKey(); }
  FusedOp op() const { return fused; }

  /// In order: none, one, the folds of rows, or the two of a chain. Maps, inlined folds and the
  /// folds of a contraction's epilogue are not among them.
  llvm::ArrayRef<mlir::Operation *> mainOps() const { return mains; }
  llvm::ArrayRef<Output> outputs() const { return stored; }

private:
  FusedOp fused;
  llvm::SmallVector<mlir::Operation *, 2> mains;
  llvm::SmallVector<Output, 2> stored;
};

/// Where a family declares its knobs. Each call returns the schedule's value, or else `fallback`.
/// A scheduled value that is not among `legal` is an error, so `legal` must not depend on extents:
/// a schedule applies under any axes. `worthTrying`, if given, narrows what the tuner searches.
class KnobSet {
public:
  struct Declared {
    std::string name;
    Json value;
    std::vector<Json> worthTrying; ///< It includes `value`.
  };

  explicit KnobSet(Knobs scheduled) : scheduled(std::move(scheduled)) {}

  int64_t integer(llvm::StringRef name, int64_t fallback, llvm::ArrayRef<int64_t> legal,
                  llvm::ArrayRef<int64_t> worthTrying = {});
  std::string choice(llvm::StringRef name, llvm::StringRef fallback,
                     llvm::ArrayRef<llvm::StringRef> legal,
                     llvm::ArrayRef<llvm::StringRef> worthTrying = {});
  bool flag(llvm::StringRef name, bool fallback);

  /// Reports that the knobs cannot apply, and why. Returns failure.
  mlir::LogicalResult reject(const llvm::Twine &reason);

  const std::vector<Declared> &declared() const { return knobs; }
  /// The first illegal value or rejection, else a scheduled knob that was never declared.
  std::optional<std::string> defect() const;

private:
  Json declare(llvm::StringRef name, const Json &fallback, const std::vector<Json> &legal,
               std::vector<Json> worthTrying);

  Knobs scheduled;
  std::vector<Declared> knobs;
  std::optional<std::string> firstDefect;
};

/// An f32 tensor stored as the terms that the tensor cores multiply. In row-major order, each
/// `width` values become their high terms and then their low ones, and each `group` values share a
/// scale. The scales lie as [group in the row, row], for rows of `rowLength` values.
struct SplitFormat {
  tile::Arithmetic arithmetic = tile::Arithmetic::F16x3;
  int64_t width = 0;
  int64_t group = 0;
  /// Chosen by the producer.
  int64_t rowLength = 0;

  bool operator==(const SplitFormat &) const = default;

  /// The format that a tensor's type carries as its encoding.
  static std::optional<SplitFormat> of(mlir::Value tensor);
  mlir::Attribute encoding(mlir::MLIRContext *context) const;
};

/// The tile module that regions are emitted into, in order.
class TileProgram {
public:
  explicit TileProgram(mlir::Location location);

  /// Its insertion point is the end of the kernel added last.
  mlir::ImplicitLocOpBuilder &builder() { return kernelBuilder; }

  /// The buffer that holds a tensor which the region reads. It has the tensor's shape.
  tile::BufferOp bufferOf(mlir::Value tensor);
  /// The scales of a tensor that has a SplitFormat. Its buffer is then a flat run of terms.
  tile::BufferOp scalesOf(mlir::Value tensor) { return scales.at(tensor); }
  bool regionWrites(tile::BufferOp buffer) const;
  /// A new buffer that lives until the end of this region.
  tile::BufferOp addScratch(llvm::StringRef purpose, llvm::ArrayRef<int64_t> shape,
                            mlir::Type element);
  /// A new kernel of the current region, with a unique name.
  tile::KernelOp addKernel(llvm::StringRef purpose, int64_t jobs, int64_t warps);

  // The rest is for the driver.

  /// The name is changed if it is taken.
  tile::BufferOp addBuffer(tile::BufferRole role, llvm::StringRef name, mlir::Type tensor);
  tile::BufferOp addIntermediate(const llvm::Twine &name, mlir::Type tensor);
  void setFormat(mlir::Value tensor, const SplitFormat &format);
  BufferTable &buffers() { return homes; }
  void beginRegion(const KernelRegion &region);
  mlir::OwningOpRef<mlir::ModuleOp> takeModule() { return std::move(module); }

private:
  std::string freeName(const std::string &wanted);

  mlir::OwningOpRef<mlir::ModuleOp> module;
  mlir::ImplicitLocOpBuilder kernelBuilder;
  BufferTable homes;
  BufferTable scales;
  llvm::StringMap<int> timesNamed;
  tile::BufferOp lastBuffer;
  std::string regionKey;
  llvm::ArrayRef<KernelRegion::Output> regionOutputs;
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

  /// The format in which the plan could take this read with no kernel to pack it.
  virtual std::optional<SplitFormat> wantsSplit(ReadOp read) const { return std::nullopt; }
  /// If the plan can store its one result so, it completes the format and from now on does.
  virtual bool storeSplit(SplitFormat &format) { return false; }
};

struct Family {
  llvm::StringRef name;
  bool (*accepts)(const KernelRegion &region);
  /// Declares every knob, and returns null after `knobs.reject`. The region outlives the plan.
  std::unique_ptr<KernelPlan> (*plan)(const KernelRegion &region, const FamilyOptions &options,
                                      KnobSet &knobs);
  /// If given, the family is the default only for the accepted regions where this holds.
  bool (*prefers)(const KernelRegion &region) = nullptr;
};

/// Resolves the knob `family`, then that family's knobs. Returns null if `knobs` has a defect.
std::unique_ptr<KernelPlan> planRegion(const KernelRegion &region, const FamilyOptions &options,
                                       KnobSet &knobs);

} // namespace kix
