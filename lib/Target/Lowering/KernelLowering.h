// Distributes one tile kernel over its threads. The result is an llvm.func of scalar nvvm, llvm,
// arith and scf ops.
#pragma once

#include "ThreadBuilder.h"

#include "kix/Dialect/Tile/TileOps.h"
#include "kix/Program/Program.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/BuiltinOps.h"

namespace kix::lowering {

constexpr llvm::StringLiteral kSharedMemorySymbol = "kix_shared";
constexpr int64_t kBarrierBytes = 8;

DType dtypeOf(mlir::Type element);

/// Emitters choose how much to unroll, within a register budget, so LLVM and ptxas must not.
void keepRolled(mlir::scf::ForOp loop);

/// Where one register of a tile lies in memory.
struct ElementAddress {
  mlir::AffineExpr offset; ///< In elements. Null if the element is never accessed.
  Conditions conditions;
};

/// An array in global or shared memory.
struct Array {
  mlir::Value base; ///< An i64 address in global memory, or an i32 in shared memory.
  mlir::Type element;
  int64_t swizzle = 0;
};

/// A rectangle of a matrix in shared memory.
struct SharedMatrix {
  mlir::Value base;
  tile::SharedType whole;
  mlir::Value slot;
  int64_t row = 0;
  int64_t column = 0;
  /// Products see it transposed. The functions below still take the place as it is stored.
  bool transposed = false;

  Array array() const { return {base, whole.getElementType(), whole.getSwizzle()}; }
  /// The offset in elements, before the swizzle, of an element of the rectangle.
  mlir::AffineExpr offsetOf(mlir::AffineExpr inRow, mlir::AffineExpr inColumn) const;
  int64_t byteOffsetOf(int64_t inRow, int64_t inColumn) const;
};

/// One instruction. `registers[i]` lists those whose element is at `offset + i`.
struct VectorAccess {
  mlir::AffineExpr offset;
  Conditions conditions;
  llvm::SmallVector<llvm::SmallVector<size_t, 1>, 4> registers;
};

/// Joins neighbouring elements under one mask into the widest vectors that are known to be aligned.
std::vector<VectorAccess> formVectors(llvm::ArrayRef<ElementAddress> addresses,
                                      int64_t elementBytes);

/// "$0", or "{$0, $1}".
std::string vectorOperand(llvm::ArrayRef<std::string> words);

class KernelLowering {
public:
  /// With `overlap`, the kernel may start before the previous one ends, and waits for it itself.
  KernelLowering(tile::KernelOp kernel, mlir::SymbolTable &buffers, mlir::SymbolTable &target,
                 bool overlap);

  /// Adds the function to the target module. If the kernel has steps, the step is to be appended to
  /// the launch's arguments.
  mlir::FailureOr<Launch> run();

private:
  /// A place in a ring: two i32 variables, of which each thread has its own.
  struct RingCursor {
    mlir::Value slot;
    mlir::Value parity;
  };

  struct Ring {
    int64_t slots = 0; ///< Offsets in shared memory.
    int64_t barriers = 0;
    int64_t slotBytes = 0;
    llvm::SmallVector<int64_t> partOffsets;
    RingCursor cursor;
    std::optional<RingCursor> oldestInFlight;
  };

  /// The warps whose code is being emitted.
  struct ActiveRole {
    int64_t warps = 0;
    mlir::Value thread; ///< Counted within the role.
    mlir::Value warp;   ///< Likewise, and known to be the same across the warp.
    bool isWholeCta = false;
    bool isOneThread = false;
    /// With several, the members above describe one of them.
    int64_t teams = 1;
    mlir::Value team;
    /// If not 0, the first of the barriers, one for each warpgroup, by which they take turns.
    int64_t turnBarriers = 0;
    llvm::DenseMap<std::pair<mlir::Type, mlir::Type>, int64_t> scratch{0};
    llvm::DenseMap<int64_t, int64_t> firstBarrierForWarps{0};
  };

  // KernelLowering.cpp
  void declareFunction();
  mlir::LogicalResult lowerRoles();
  mlir::LogicalResult lowerRole(tile::RoleOp op, int64_t firstWarp);
  mlir::LogicalResult lowerBlock(mlir::Block &block);
  mlir::LogicalResult lowerOp(mlir::Operation *op);
  mlir::LogicalResult lower(mlir::scf::ForOp op);
  mlir::LogicalResult lower(mlir::scf::IfOp op);
  int64_t allocateShared(int64_t bytes, int64_t alignment);
  mlir::Value sharedAddress(int64_t offset);
  /// A tile's or future's registers, or the one value of a scalar or slot.
  Values registersOf(mlir::Value value);
  void define(mlir::Value value, Values lowered);
  Values flatten(mlir::ValueRange values);
  void defineFlattened(mlir::ValueRange values, mlir::ValueRange lowered);
  mlir::AffineExpr threadSymbol();
  /// This thread's team, or without teams its group of `warps` warps.
  mlir::AffineExpr groupOfWarps(int64_t warps);
  int64_t warpgroups() const { return role.teams * role.warps / tile::kWarpgroupWarps; }
  /// An expression over `symbols`, restated over the builder's.
  mlir::AffineExpr restate(mlir::AffineExpr expr, mlir::ValueRange symbols, unsigned rank = 0);

  // LowerElementwise.cpp
  mlir::LogicalResult lowerElementwise(mlir::Operation *op);
  Values lowerScalar(mlir::Operation *op, mlir::ValueRange operands);
  mlir::Value callLibdevice(llvm::StringRef function, mlir::ValueRange operands);

  // LowerMemory.cpp
  std::vector<ElementAddress> locate(mlir::RankedTensorType tile, mlir::AffineExpr offset,
                                     llvm::ArrayRef<mlir::AffineExpr> conditions = {},
                                     mlir::ValueRange symbols = {});
  template <typename AccessOp>
  std::pair<Array, std::vector<ElementAddress>> locateInBuffer(AccessOp op,
                                                               mlir::RankedTensorType tile);
  std::pair<mlir::Value, int64_t> addressOf(const Array &array, mlir::AffineExpr offset);
  mlir::Value hasNoneOf(uint32_t threadBits);
  Values load(const Array &array, llvm::ArrayRef<ElementAddress> addresses);
  void store(const Array &array, llvm::ArrayRef<ElementAddress> addresses,
             llvm::ArrayRef<mlir::Value> elements, uint32_t idleThreadBits);
  void lower(tile::LoadOp op);
  void lower(tile::StoreOp op);
  std::vector<ElementAddress> locateInMatrix(const SharedMatrix &matrix, tile::SharedType part,
                                             mlir::RankedTensorType tile,
                                             llvm::ArrayRef<mlir::AffineExpr> place,
                                             Conditions mask, mlir::ValueRange symbols);
  void lower(tile::ReadOp op);
  void lower(tile::WriteOp op);
  void lower(tile::StageOp op);
  void lower(tile::IndexOp op);
  void lower(tile::InsideOp op);

  // LowerExchange.cpp
  void synchronize(int64_t warps);
  Array scratchFor(mlir::Type from, mlir::Type to, int64_t elements);
  mlir::Value combine(tile::Combiner combiner, mlir::Value a, mlir::Value b);
  mlir::Value shuffleXor(mlir::Value value, int laneMask);
  llvm::SmallVector<Values> gatherAcrossWarps(mlir::RankedTensorType tile,
                                              llvm::ArrayRef<int64_t> dims,
                                              llvm::ArrayRef<mlir::Value> values);
  void pickRegisters(mlir::Value source, mlir::Value result, llvm::ArrayRef<int64_t> offsets);
  void lower(tile::ReduceOp op);
  void lower(tile::ScanOp op);
  void lower(tile::ConvertOp op);

  // LowerCtaExchange.cpp
  void setUpClusterExchanges();
  /// Takes a send or an exchange, and returns the side and the parity to receive by.
  Values sendToCluster(mlir::Operation *op);
  Values receiveFromCluster(mlir::Operation *op, mlir::ValueRange sideAndParity);
  void exchangeInCluster(tile::ExchangeOp op);

  // LowerTransfers.cpp
  void post(const Array &mailbox, llvm::ArrayRef<ElementAddress> addresses, mlir::Value tile);
  Values poll(const Array &mailbox, llvm::ArrayRef<ElementAddress> addresses,
              mlir::ValueRange words);
  Values collect(const Array &mailbox, llvm::ArrayRef<ElementAddress> addresses,
                 mlir::ValueRange firstTry);
  void exchangeInGrid(tile::ExchangeOp op);
  mlir::LogicalResult lowerTransfer(mlir::Operation *op);
  /// Lowers the conversion if `movmatrix` can do it.
  bool transposeInWarps(tile::ConvertOp op);

  // LowerRings.cpp
  void setUpRings();
  void initBarrier(mlir::Value barrier, uint64_t arrivals);
  void expectBytes(mlir::Value barrier, uint64_t bytes);
  RingCursor newCursor(int64_t slot, int64_t parity);
  std::pair<mlir::Value, mlir::Value> advance(const RingCursor &cursor, int64_t depth);
  mlir::Value barrierAddress(tile::RingOp ring, mlir::Value slot, bool full);
  void waitFor(mlir::Value barrier, mlir::Value parity);
  void arriveByWarps(mlir::Value slot, bool full);
  mlir::Value leader();
  TensorMapArgument tensorMapOf(tile::CopyOp op);
  void copyByTma(tile::CopyOp op);
  void copyByThreads(tile::CopyOp op);
  void lower(tile::AcquireOp op);
  void lower(tile::PublishOp op);
  void lower(tile::TakeOp op);
  void lower(tile::ReleaseOp op);
  void lower(tile::PartOp op);
  void lower(tile::SliceOp op);
  void lower(tile::TransposeOp op);
  void drainMulticastRings(tile::RoleOp producer);

  // LowerJobQueue.cpp
  void setUpJobQueue(int64_t readingWarps);
  mlir::Value passJobOn(mlir::Value drawn);
  mlir::LogicalResult lowerJobLoop(mlir::scf::ForOp op);

  // LowerDots.cpp
  void takeTurns(llvm::function_ref<void()> emit);
  mlir::Value turnBarrier(int64_t ahead);
  void passTurnOn();
  void fenceDots(tile::DotOp first);
  mlir::Value descriptorOf(const SharedMatrix &matrix, int64_t row, int64_t column,
                           int64_t rowsPerWarpgroup);
  void lower(tile::DotOp op);
  void lower(tile::AwaitOp op);
  void lower(tile::PassOp op);
  void lower(tile::MmaOp op);

  tile::KernelOp kernel;
  mlir::SymbolTable &buffers;
  mlir::SymbolTable &target;
  ThreadBuilder b;
  Launch launch;
  mlir::LLVM::LLVMFuncOp function;
  mlir::Value sharedBase;
  mlir::Value ctaThread;
  mlir::Value ctaWarp;
  mlir::Value job;
  ActiveRole role;
  int64_t nextBarrier = 1;

  llvm::DenseMap<mlir::Attribute, mlir::Value> bufferAddresses;
  llvm::DenseMap<mlir::Operation *, mlir::Value> tensorMaps;
  /// A cluster exchange has a ring of its own, of two slots.
  llvm::DenseMap<mlir::Operation *, Ring> rings;
  llvm::DenseMap<mlir::Value, Values> registers;
  llvm::DenseMap<mlir::Value, mlir::AffineExpr> indices;
  llvm::DenseMap<mlir::Value, SharedMatrix> matrices;
  /// What the last fence pinned: a register operand's words, and by a dot's result its sum.
  llvm::DenseMap<mlir::Value, Values> fencedOperands;
};

} // namespace kix::lowering
