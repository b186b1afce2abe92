#include "kix/Transforms/TilePasses.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace kix::tile {

#define GEN_PASS_DEF_MERGEPREPARATIONS
#include "kix/Dialect/Tile/TilePasses.h.inc"

namespace {

/// Pointers for this many stay within a launch's 4 KiB of arguments, and their shared memory, which
/// adds up, small.
constexpr size_t kMostBuffers = 256;
constexpr int64_t kMostExchangedBytes = int64_t(40) * 1024;
/// A larger result is better made just before its reader, which then finds it in L2.
constexpr int64_t kMostStoredBytes = int64_t(24) << 20;

struct Preparation {
  KernelOp kernel;
  DenseSet<Attribute> buffers;
  /// What it passes through shared memory. Exchanges of one kind share it.
  DenseMap<std::pair<Type, Type>, int64_t> exchanges;
};

std::optional<Preparation> matchPreparation(KernelOp kernel, const SymbolTable &symbols,
                                            const DenseSet<Attribute> &touched) {
  if (kernel.getCtas() || kernel.getCluster() || kernel.getSteps() || kernel.getOccupancy())
    return std::nullopt;
  Preparation preparation;
  preparation.kernel = kernel;
  int64_t storedBytes = 0;
  WalkResult walk = kernel.walk([&](Operation *op) {
    if (isa<ConvertOp>(op)) {
      auto type = cast<RankedTensorType>(op->getResult(0).getType());
      preparation.exchanges[{op->getOperand(0).getType(), type}] =
          type.getNumElements() * bytesOf(type.getElementType());
    }
    auto name = op->getAttrOfType<FlatSymbolRefAttr>("buffer");
    if (!name)
      return isa<RoleOp, RingOp, ExchangeOp, SendOp>(op) ? WalkResult::interrupt()
                                                         : WalkResult::advance();
    auto buffer = symbols.lookup<BufferOp>(name.getAttr());
    if (preparation.buffers.insert(name).second && isa<StoreOp>(op))
      storedBytes +=
          ShapedType::getNumElements(buffer.getShape()) * bytesOf(buffer.getElementType());
    bool isFree = isa<LoadOp>(op) ? buffer.getRole() == BufferRole::Parameter
                                  : isa<StoreOp>(op) && buffer.getRole() == BufferRole::Scratch &&
                                        !touched.contains(name);
    return isFree ? WalkResult::advance() : WalkResult::interrupt();
  });
  if (walk.wasInterrupted() || storedBytes > kMostStoredBytes)
    return std::nullopt;
  return preparation;
}

/// Finds the job's kernel by halving.
void emitBranches(ImplicitLocOpBuilder &builder, ArrayRef<KernelOp> kernels, Value job,
                  int64_t firstJob) {
  if (kernels.size() == 1) {
    KernelOp kernel = kernels[0];
    // The remainder changes nothing, but gives the job its range again.
    AffineExpr own = (builder.getAffineSymbolExpr(0) - firstJob) % kernel.getJobs();
    Value ownJob = ApplyOp::create(builder, AffineMap::get(0, 1, own), job);
    kernel.walk([&](JobOp old) {
      old.replaceAllUsesWith(ownJob);
      old.erase();
    });
    builder.getBlock()->getOperations().splice(builder.getInsertionPoint(),
                                               kernel.getBody()->getOperations());
    return;
  }
  ArrayRef<KernelOp> early = kernels.take_front(kernels.size() / 2);
  int64_t middle = firstJob;
  for (KernelOp kernel : early)
    middle += static_cast<int64_t>(kernel.getJobs());
  Value isEarly = arith::CmpIOp::create(builder, arith::CmpIPredicate::slt, job,
                                        arith::ConstantIndexOp::create(builder, middle));
  auto branch = scf::IfOp::create(builder, isEarly, /*withElseRegion=*/true);
  builder.setInsertionPointToStart(branch.thenBlock());
  emitBranches(builder, early, job, firstJob);
  builder.setInsertionPointToStart(branch.elseBlock());
  emitBranches(builder, kernels.drop_front(early.size()), job, middle);
}

/// Kernels that will be one.
struct Merger {
  SmallVector<KernelOp> kernels;
  size_t buffers = 0;
  uint64_t jobs = 0;
  DenseMap<std::pair<Type, Type>, int64_t> exchanges;

  bool add(Preparation &next) {
    int64_t exchanged = 0;
    auto all = exchanges;
    all.insert_range(next.exchanges);
    for (const auto &[kind, bytes] : all)
      exchanged += bytes;
    if (!kernels.empty() &&
        (kernels[0].getWarps() != next.kernel.getWarps() || exchanged > kMostExchangedBytes ||
         buffers + next.buffers.size() > kMostBuffers || jobs + next.kernel.getJobs() > INT32_MAX))
      return false;
    kernels.push_back(next.kernel);
    buffers += next.buffers.size();
    jobs += next.kernel.getJobs();
    exchanges = std::move(all);
    return true;
  }

  void emitBefore(Operation *place) {
    KernelOp first = kernels[0];
    ImplicitLocOpBuilder builder(first.getLoc(), place);
    auto merged = KernelOp::create(builder, first.getSymName(), static_cast<int64_t>(jobs),
                                   static_cast<int64_t>(first.getWarps()));
    merged.setRegionKeyAttr(first.getRegionKeyAttr());
    builder.setInsertionPointToStart(merged.getBody());
    emitBranches(builder, kernels, JobOp::create(builder), 0);
  }
};

struct MergePreparationsPass : impl::MergePreparationsBase<MergePreparationsPass> {
  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    auto kernels = llvm::to_vector(getOperation().getOps<KernelOp>());
    DenseSet<Attribute> touched;
    std::vector<Merger> mergers;
    for (KernelOp kernel : kernels) {
      if (std::optional<Preparation> next = matchPreparation(kernel, symbols, touched))
        if (llvm::none_of(mergers, [&](Merger &merger) { return merger.add(*next); }))
          mergers.emplace_back().add(*next);
      kernel.walk([&](Operation *op) {
        if (auto name = op->getAttrOfType<FlatSymbolRefAttr>("buffer"))
          touched.insert(name);
      });
    }
    std::erase_if(mergers, [](const Merger &merger) { return merger.kernels.size() < 2; });
    for (Merger &merger : mergers)
      merger.emitBefore(kernels[0]);
    for (Merger &merger : mergers)
      for (KernelOp kernel : merger.kernels)
        kernel.erase();
  }
};

} // namespace
} // namespace kix::tile
