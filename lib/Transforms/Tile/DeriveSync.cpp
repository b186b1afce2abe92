#include "kix/Transforms/TilePasses.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace kix::tile {

#define GEN_PASS_DEF_DERIVESYNC
#include "kix/Dialect/Tile/TilePasses.h.inc"

namespace {

constexpr int64_t kNever = INT32_MAX;

/// The `tile.part` that a matrix is a slice of.
PartOp partOf(Value matrix) {
  while (isa_and_present<SliceOp, TransposeOp>(matrix.getDefiningOp()))
    matrix = matrix.getDefiningOp()->getOperand(0);
  return matrix.getDefiningOp<PartOp>();
}

Value slotOf(Value matrix) {
  PartOp part = partOf(matrix);
  return part ? Value(part.getSlot()) : Value();
}

/// A dot ends a commit group unless only the next dot of its chain needs it.
void deriveCommit(DotOp dot) {
  Operation *user = dot->hasOneUse() ? *dot->user_begin() : nullptr;
  dot.setCommit(!isa_and_present<DotOp>(user) || user->getBlock() != dot->getBlock());
}

/// Commit groups in [first, end) of one block. Those in nested regions may not run, so do not
/// count.
int64_t commitsIn(Operation *first, Operation *end) {
  int64_t count = 0;
  for (Operation *op = first; op != end; op = op->getNextNode())
    if (auto dot = dyn_cast<DotOp>(op))
      count += dot.getCommit() ? 1 : 0;
  return count;
}

/// The fewest groups that can have been committed after the future's own, when `place` is reached.
int64_t commitsSince(Value future, Operation *place, DenseSet<Value> &visiting) {
  Block *home = future.getParentBlock();
  int64_t count = 0;
  for (; place->getBlock() != home; place = place->getParentOp())
    count += commitsIn(&place->getBlock()->front(), place);
  Operation *definition = future.getDefiningOp();
  count += commitsIn(definition ? definition->getNextNode() : &home->front(), place);

  auto loop = dyn_cast<scf::ForOp>(definition ? definition : home->getParentOp());
  if (!loop)
    return count;
  if (!visiting.insert(future).second)
    return kNever;
  unsigned position = definition ? cast<OpResult>(future).getResultNumber()
                                 : cast<BlockArgument>(future).getArgNumber() - 1;
  int64_t before = std::min(
      commitsSince(loop.getInitArgs()[position], loop, visiting),
      commitsSince(loop.getYieldedValues()[position], loop.getBody()->getTerminator(), visiting));
  visiting.erase(future);
  return count + before;
}

LogicalResult derivePending(AwaitOp await) {
  bool continued = llvm::any_of(await.getFuture().getUsers(), llvm::IsaPred<DotOp>);
  if (continued && !await->use_empty())
    return await.emitOpError("has its result used, but a later dot adds to it");
  DenseSet<Value> visiting;
  await.setPending(commitsSince(await.getFuture(), await, visiting));
  // ptxas forgets a wait that a laxer one follows at once.
  if (auto previous = dyn_cast_or_null<AwaitOp>(await->getPrevNode()))
    await.setPending(std::min(*await.getPending(), *previous.getPending()));
  return success();
}

/// Within a block, every dot of the slot needs an await of it, or of a later dot, before the
/// release.
LogicalResult verifyAwaited(ReleaseOp release) {
  Value slot = release.getSlot();
  auto readsSlot = [&](DotOp dot) {
    return slotOf(dot.getB()) == slot ||
           (isa<SharedType>(dot.getA().getType()) && slotOf(dot.getA()) == slot);
  };
  DenseSet<Operation *> awaitedDots;
  for (Operation *op = release; op && op != slot.getDefiningOp(); op = op->getPrevNode()) {
    if (auto await = dyn_cast<AwaitOp>(op))
      awaitedDots.insert(await.getFuture().getDefiningOp());
    if (awaitedDots.contains(op))
      return success();
    if (auto dot = dyn_cast<DotOp>(op); dot && readsSlot(dot))
      return release.emitOpError("frees a slot that a dot may still be reading");
  }
  return success();
}

/// Whether a store or a dot before `release` needs all of `tile`, whose loads have then landed.
bool isUsedBefore(Value tile, ReleaseOp release, DenseSet<Value> &unused) {
  if (unused.contains(tile))
    return false;
  int64_t extracted = 0;
  DenseSet<Attribute> parts;
  for (Operation *user : tile.getUsers()) {
    if (user->getBlock() != release->getBlock() || !user->isBeforeInBlock(release))
      continue;
    // A masked store leaves some elements unused.
    if (auto store = dyn_cast<StoreOp>(user); isa<DotOp>(user) || (store && !store.getMaskAttr()))
      return true;
    // A select may fold away the loads of one side.
    if (!isPure(user) || user->getNumResults() != 1 || isa<arith::SelectOp>(user) ||
        !isUsedBefore(user->getResult(0), release, unused))
      continue;
    auto part = dyn_cast<ExtractOp>(user);
    if (!part)
      return true;
    if (parts.insert(part.getOffsetsAttr()).second)
      extracted += part.getType().getNumElements();
  }
  if (extracted == cast<ShapedType>(tile.getType()).getNumElements())
    return true;
  unused.insert(tile);
  return false;
}

class RingSync {
public:
  explicit RingSync(RingOp ring) : ring(ring) {}

  LogicalResult derive() {
    RoleOp producer = onlyRoleWith<AcquireOp>();
    RoleOp consumer = onlyRoleWith<TakeOp>();
    if (!producer || !consumer || producer == consumer)
      return ring.emitOpError("must be acquired by one role and taken by one other");
    ring.removeFillersAttr();
    for (Operation *user : ring->getUsers())
      if (auto acquire = dyn_cast<AcquireOp>(user); acquire && failed(deriveFill(acquire)))
        return failure();
    uint64_t ctas = ring->getParentOfType<KernelOp>().getCluster().value_or(1);
    ring.setTakers(consumer.allWarps() * (ring.getMulticast() ? ctas : 1));
    return deriveReleases(consumer);
  }

private:
  template <typename Op>
  RoleOp onlyRoleWith() {
    llvm::SmallPtrSet<Operation *, 2> roles;
    for (Operation *user : ring->getUsers())
      if (isa<Op>(user))
        roles.insert(user->getParentOfType<RoleOp>());
    return roles.size() == 1 ? cast_or_null<RoleOp>(*roles.begin()) : nullptr;
  }

  LogicalResult deriveFill(AcquireOp acquire) {
    int64_t bytes = 0;
    bool threadCopies = false;
    bool written = false;
    PublishOp publish;
    for (Operation *op = acquire; op && !publish; op = op->getNextNode()) {
      if (auto copy = dyn_cast<CopyOp>(op); copy && slotOf(copy.getTarget()) == acquire.getSlot()) {
        filled.insert(copy);
        if (copy.getMulticast())
          ring.setMulticast(true);
        if (copy.usesTma()) {
          bytes += copy.getTarget().getType().bytes();
        } else {
          threadCopies = true;
          threadFilledParts.insert(partOf(copy.getTarget()).getIndex());
        }
      }
      if (auto write = dyn_cast<WriteOp>(op);
          write && slotOf(write.getTarget()) == acquire.getSlot()) {
        filled.insert(write);
        written = true;
      }
      if (isa<PublishOp>(op) && op->getOperand(0) == acquire.getSlot())
        publish = cast<PublishOp>(op);
    }
    if (!publish || (written ? threadCopies : bytes == 0 && !threadCopies))
      return acquire.emitOpError(
          "expects copies to its slot and then a publish, in its block, or writes and no cp.async");
    acquire.setBytes(bytes);
    publish.setThreadCopies(threadCopies);
    publish.setWritten(written);
    if (written)
      writers.push_back(publish);
    usesTma |= bytes != 0;

    uint64_t arrivals =
        (bytes != 0 ? 1 : 0) + (threadCopies ? warpsRunning(acquire) * kWarpSize : 0);
    if (written)
      arrivals += warpsRunning(acquire);
    if (ring.getFillers().value_or(arrivals) != arrivals)
      return acquire.emitOpError("must fill its slot by the same mechanisms as the ring's others");
    ring.setFillers(arrivals);
    return success();
  }

  LogicalResult deriveReleases(RoleOp consumer) {
    SmallVector<ReadOp> reads;
    bool isMultiplied = false;
    WalkResult walk = ring->getParentOp()->walk([&](Operation *op) -> WalkResult {
      for (Value operand : op->getOperands()) {
        if (!isa<SharedType>(operand.getType()) || ringOf(operand) != ring)
          continue;
        if (auto read = dyn_cast<ReadOp>(op))
          reads.push_back(read);
        isMultiplied |= isa<DotOp>(op);
        if (isa<CopyOp, WriteOp>(op) && !filled.contains(op))
          return op->emitOpError("must be between its slot's acquire and publish, in their block");
        if (isa<DotOp>(op) && threadFilledParts.contains(partOf(operand).getIndex()))
          return op->emitOpError("cannot read a matrix that cp.async wrote");
      }
      return WalkResult::advance();
    });
    if (walk.wasInterrupted())
      return failure();
    for (PublishOp publish : writers)
      publish.setFence(isMultiplied);
    // An arrive overtakes the warp's earlier shared loads, and TMA would refill the slot under
    // them.
    walk = consumer.walk([&](ReleaseOp release) -> WalkResult {
      if (ringOf(release.getSlot()) != ring)
        return WalkResult::advance();
      DenseSet<Value> unused;
      bool isLocal = release.getSlot().getDefiningOp<TakeOp>() != nullptr;
      release.setFence(usesTma && llvm::any_of(reads, [&](ReadOp read) {
                         Value slot = slotOf(read.getSource());
                         return !isLocal ||
                                (slot == release.getSlot() && !isUsedBefore(read, release, unused));
                       }));
      return verifyAwaited(release);
    });
    return failure(walk.wasInterrupted());
  }

  RingOp ring;
  DenseSet<Operation *> filled;
  SmallVector<PublishOp> writers;
  DenseSet<uint64_t> threadFilledParts;
  bool usesTma = false;
};

struct DeriveSyncPass : impl::DeriveSyncBase<DeriveSyncPass> {
  void runOnOperation() override {
    getOperation().walk(deriveCommit);
    WalkResult walk = getOperation().walk([](Operation *op) -> WalkResult {
      if (auto await = dyn_cast<AwaitOp>(op))
        return derivePending(await);
      if (auto ring = dyn_cast<RingOp>(op))
        return RingSync(ring).derive();
      return WalkResult::advance();
    });
    if (walk.wasInterrupted())
      signalPassFailure();
  }
};

} // namespace
} // namespace kix::tile
