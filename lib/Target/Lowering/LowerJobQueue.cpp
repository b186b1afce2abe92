// Persistent CTAs that draw their jobs from a counter. The card then works through memory in order,
// however far single CTAs fall behind, which DRAM repays with up to 8%.
//
// One thread of the last role draws a job ahead, and passes it through a small ring to every warp.

#include "KernelLowering.h"

#include "kix/Support/Error.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;

namespace kix::lowering {
namespace {

constexpr int64_t kQueueDepth = 4;
/// A full and an empty barrier, then the job.
constexpr int64_t kEntryBytes = 3 * kBarrierBytes;

} // namespace

void KernelLowering::setUpJobQueue(int64_t readingWarps) {
  Ring &queue = rings[kernel];
  queue.slots = allocateShared(kQueueDepth * kEntryBytes, kBarrierBytes);
  queue.cursor = newCursor(0, 0);
  b.when(leader(), [&] {
    for (int64_t entry = 0; entry < kQueueDepth; ++entry) {
      initBarrier(sharedAddress(queue.slots + entry * kEntryBytes), 1);
      initBarrier(sharedAddress(queue.slots + entry * kEntryBytes + kBarrierBytes), readingWarps);
    }
  });
}

/// `drawn` is null in a role that only reads.
Value KernelLowering::passJobOn(Value drawn) {
  const Ring &queue = rings.at(kernel);
  auto [slot, parity] = advance(queue.cursor, kQueueDepth);
  Value entry = LLVM::AddOp::create(b, sharedAddress(queue.slots),
                                    LLVM::MulOp::create(b, slot, b.integer(kEntryBytes)));
  Value empty = LLVM::AddOp::create(b, entry, b.integer(kBarrierBytes));
  if (drawn)
    b.when(leader(), [&] {
      waitFor(empty, LLVM::XOrOp::create(b, parity, b.integer(1)));
      InlinePtx ptx;
      std::string address = ptx.input(entry);
      std::string next = ptx.input(LLVM::AddOp::create(b, drawn, b.integer(launch.grid[0])));
      ptx.emit(b, concat("st.shared.b32 [", address, "+", 2 * kBarrierBytes, "], ", next,
                         ";\n\tmbarrier.arrive.shared::cta.b64 _, [", address, "];"));
    });

  waitFor(entry, parity);
  InlinePtx load;
  std::string word = load.result(b.getI32Type());
  Value next = load.emit(
      b, concat("ld.shared.b32 ", word, ", [", load.input(entry), "+", 2 * kBarrierBytes, "];"))[0];
  Value isFirstLane;
  if (!role.isOneThread) {
    // The shuffle tells ptxas that the job is the same across the warp.
    next = NVVM::ShflOp::create(b, b.getI32Type(), b.integer(-1), next, b.integer(0), b.integer(31),
                                NVVM::ShflKind::idx, nullptr);
    synchronize(1);
    isFirstLane = b.test({-(threadSymbol() % tile::kWarpSize)});
  }
  InlinePtx ptx;
  std::string guard = ptx.guard(isFirstLane);
  ptx.emit(b, guard + "mbarrier.arrive.shared::cta.b64 _, [" + ptx.input(empty) + "];");
  return next;
}

LogicalResult KernelLowering::lowerJobLoop(scf::ForOp op) {
  auto owner = cast<tile::RoleOp>(op->getParentOp());
  bool draws = owner == llvm::to_vector(kernel.getOps<tile::RoleOp>()).back();
  Value end = registersOf(op.getUpperBound())[0];
  auto loop = scf::WhileOp::create(b, b.getI32Type(), job);
  OpBuilder::InsertionGuard guard(b);
  Block *body = b.createBlock(&loop.getBefore(), {}, b.getI32Type(), b.getLoc());
  LogicalResult result = success();
  b.within(body, [&] {
    Value drawn;
    if (draws) {
      InlinePtx ptx;
      std::string count = ptx.update(b.integer(0));
      std::string text = ptx.guard(leader());
      text += "atom.relaxed.gpu.global.add.u32 " + count;
      drawn = ptx.emit(
          b, concat(text, ", [", ptx.input(bufferAddresses.at(op->getAttr("buffer"))), "], 1;"))[0];
    }
    define(op.getInductionVar(), {body->getArgument(0)});
    result = lowerBlock(*op.getBody());
    Value next = passJobOn(drawn);
    scf::ConditionOp::create(b, LLVM::ICmpOp::create(b, LLVM::ICmpPredicate::ult, next, end), next);
  });
  Block *again = b.createBlock(&loop.getAfter(), {}, b.getI32Type(), b.getLoc());
  scf::YieldOp::create(b, again->getArguments());
  return result;
}

} // namespace kix::lowering
