// Passes that make small kernels branches of one, which spares their launches.
#include "Footprint.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

#include <deque>

using namespace mlir;

namespace kix::tile {

#define GEN_PASS_DEF_MERGEINDEPENDENT
#define GEN_PASS_DEF_MERGEPREPARATIONS
#include "kix/Dialect/Tile/TilePasses.h.inc"

namespace {

/// Pointers for this many stay within a launch's 4 KiB of arguments, and their shared memory, which
/// adds up, small.
constexpr size_t kMostBuffers = 256;
constexpr int64_t kMostExchangedBytes = int64_t(40) * 1024;
/// A larger result is better made just before its reader, which then finds it in L2.
constexpr int64_t kMostStoredBytes = int64_t(24) << 20;
/// A larger kernel fills the card, and would lose more by the other's registers than by a launch.
constexpr uint64_t kMostWarpsOfASmallKernel = 4096;
constexpr int64_t kMostBytesKeptWaiting = int64_t(256) * 1024;
constexpr size_t kMostWaiting = 8;

BufferOp bufferOf(Attribute name, const SymbolTable &symbols) {
  return symbols.lookup<BufferOp>(cast<FlatSymbolRefAttr>(name).getAttr());
}

int64_t sizeOf(BufferOp buffer) {
  return ShapedType::getNumElements(buffer.getShape()) * bytesOf(buffer.getElementType());
}

/// A kernel that any CTA can run, as a branch of another.
struct Branch {
  KernelOp kernel;
  Footprint footprint;
  /// What it passes through shared memory. Exchanges of one kind share it.
  DenseMap<std::pair<Type, Type>, int64_t> exchanges;

  static std::optional<Branch> of(KernelOp kernel) {
    if (kernel.getCtas() || kernel.getCluster() || kernel.getSteps() || kernel.getOccupancy())
      return std::nullopt;
    Branch branch;
    branch.kernel = kernel;
    branch.footprint = Footprint::of(kernel);
    WalkResult walk = kernel.walk([&](Operation *op) {
      if (isa<ConvertOp>(op)) {
        auto type = cast<RankedTensorType>(op->getResult(0).getType());
        branch.exchanges[{op->getOperand(0).getType(), type}] =
            type.getNumElements() * bytesOf(type.getElementType());
      }
      auto name = op->getAttrOfType<FlatSymbolRefAttr>("buffer");
      if (isa<RoleOp, RingOp, ExchangeOp, SendOp>(op) || (name && !isa<LoadOp, StoreOp>(op)))
        return WalkResult::interrupt();
      return WalkResult::advance();
    });
    return walk.wasInterrupted() ? std::nullopt : std::optional(branch);
  }

  bool isPreparation(const SymbolTable &symbols, const DenseSet<Attribute> &touched) const {
    int64_t storedBytes = 0;
    for (Attribute name : llvm::make_first_range(footprint.stored)) {
      BufferOp buffer = bufferOf(name, symbols);
      if (buffer.getRole() != BufferRole::Scratch || touched.contains(name))
        return false;
      storedBytes += sizeOf(buffer);
    }
    return storedBytes <= kMostStoredBytes && llvm::all_of(footprint.loaded, [&](Attribute name) {
             return bufferOf(name, symbols).getRole() == BufferRole::Parameter;
           });
  }

  /// Whether it can be put off at no cost in memory.
  bool readsLittleScratch(const SymbolTable &symbols) const {
    return llvm::all_of(footprint.loaded, [&](Attribute name) {
      BufferOp buffer = bufferOf(name, symbols);
      return buffer.getRole() != BufferRole::Scratch || sizeOf(buffer) <= kMostBytesKeptWaiting;
    });
  }
};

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
  Footprint footprint;
  uint64_t jobs = 0;
  DenseMap<std::pair<Type, Type>, int64_t> exchanges;

  bool add(Branch &next) {
    size_t buffers = footprint.buffers() + next.footprint.buffers();
    int64_t exchanged = 0;
    auto all = exchanges;
    all.insert_range(next.exchanges);
    for (const auto &[kind, bytes] : all)
      exchanged += bytes;
    if (!kernels.empty() &&
        (kernels[0].getWarps() != next.kernel.getWarps() || exchanged > kMostExchangedBytes ||
         buffers > kMostBuffers || jobs + next.kernel.getJobs() > INT32_MAX))
      return false;
    kernels.push_back(next.kernel);
    footprint.add(next.footprint);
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
      if (std::optional<Branch> next = Branch::of(kernel);
          next && next->isPreparation(symbols, touched))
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

struct MergeIndependentPass : impl::MergeIndependentBase<MergeIndependentPass> {
  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    std::deque<Merger> mergers;
    // Those that no later kernel has needed yet, oldest first.
    SmallVector<Merger *> open;
    // One that holds on to a large buffer takes only the very next kernel.
    Merger *impatient = nullptr;
    for (KernelOp kernel : getOperation().getOps<KernelOp>()) {
      std::optional<Branch> next = Branch::of(kernel);
      Footprint footprint = next ? next->footprint : Footprint::of(kernel);
      llvm::erase_if(open,
                     [&](Merger *merger) { return merger->footprint.conflictsWith(footprint); });
      Merger *joined = nullptr;
      if (next && kernel.getJobs() * kernel.getWarps() <= kMostWarpsOfASmallKernel) {
        auto found =
            llvm::find_if(llvm::reverse(open), [&](Merger *merger) { return merger->add(*next); });
        joined = found != open.rend() ? *found : open.emplace_back(&mergers.emplace_back());
        if (joined->kernels.empty())
          joined->add(*next);
      }
      if (impatient != joined)
        llvm::erase(open, std::exchange(impatient, nullptr));
      if (joined && !next->readsLittleScratch(symbols))
        impatient = joined;
      if (open.size() > kMostWaiting)
        open.erase(open.begin());
    }
    for (Merger &merger : mergers) {
      if (merger.kernels.size() < 2)
        continue;
      merger.emitBefore(merger.kernels.back());
      for (KernelOp kernel : merger.kernels)
        kernel.erase();
    }
  }
};

} // namespace
} // namespace kix::tile
