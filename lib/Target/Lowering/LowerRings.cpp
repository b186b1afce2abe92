// Rings: their mbarriers, and the copies that fill them.

#include "KernelLowering.h"

#include "kix/Support/Error.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;

namespace kix::lowering {
namespace {

int64_t depthOf(tile::RingOp ring) { return static_cast<int64_t>(ring.getDepth()); }

std::vector<int64_t> innermostFirst(ArrayRef<int64_t> values) {
  return {values.rbegin(), values.rend()};
}

} // namespace

void KernelLowering::setUpRings() {
  auto declared = llvm::to_vector(kernel.getOps<tile::RingOp>());
  if (declared.empty())
    return;
  for (tile::RingOp op : declared) {
    Ring &ring = rings[op];
    int64_t alignment = 1;
    for (Type type : op.getParts().getAsValueRange<TypeAttr>()) {
      auto part = cast<tile::SharedType>(type);
      alignment = std::max(alignment, part.alignment());
      ring.partOffsets.push_back(
          static_cast<int64_t>(llvm::alignTo(ring.slotBytes, part.alignment())));
      ring.slotBytes = ring.partOffsets.back() + part.bytes();
    }
    ring.slotBytes = static_cast<int64_t>(llvm::alignTo(ring.slotBytes, alignment));
    ring.slots = allocateShared(ring.slotBytes * depthOf(op), alignment);
  }
  for (tile::RingOp op : declared) {
    Ring &ring = rings[op];
    ring.barriers = allocateShared(2 * depthOf(op) * kBarrierBytes, kBarrierBytes);
    ring.cursor = newCursor(0, 0);
    // It starts in the lap before the first, whose waits pass at once.
    if (op.getInFlight() && *op.getInFlight() < op.getDepth())
      ring.oldestInFlight = newCursor(depthOf(op) - op.getInFlightAttr().getInt(), 1);
    b.when(leader(), [&] {
      for (int64_t slot = 0; slot < depthOf(op); ++slot) {
        initBarrier(barrierAddress(op, b.integer(slot), /*full=*/true), *op.getFillers());
        initBarrier(barrierAddress(op, b.integer(slot), /*full=*/false), *op.getTakers());
      }
      InlinePtx().emit(b, "fence.mbarrier_init.release.cluster;");
    });
  }
  NVVM::Barrier0Op::create(b);
  if (llvm::any_of(declared, [](tile::RingOp op) { return op.getMulticast(); }))
    InlinePtx().emit(b, "barrier.cluster.arrive.relaxed.aligned;\n\tbarrier.cluster.wait.aligned;");
}

/// A CTA must outlive the other CTAs' releases, which arrive on its barriers.
void KernelLowering::drainMulticastRings(tile::RoleOp producer) {
  for (tile::RingOp ring : kernel.getOps<tile::RingOp>()) {
    bool fills = llvm::any_of(ring->getUsers(), [&](Operation *user) {
      return isa<tile::AcquireOp>(user) && producer->isAncestor(user);
    });
    for (int64_t left = fills && ring.getMulticast() ? depthOf(ring) : 0; left > 0; --left) {
      auto [slot, parity] = advance(rings.at(ring).cursor, depthOf(ring));
      waitFor(barrierAddress(ring, slot, /*full=*/false),
              LLVM::XOrOp::create(b, parity, b.integer(1)));
    }
  }
}

void KernelLowering::initBarrier(Value barrier, uint64_t arrivals) {
  InlinePtx ptx;
  ptx.emit(b, concat("mbarrier.init.shared::cta.b64 [", ptx.input(barrier), "], ", arrivals, ";"));
}

void KernelLowering::expectBytes(Value barrier, uint64_t bytes) {
  InlinePtx ptx;
  std::string guard = ptx.guard(leader());
  ptx.emit(b, concat(guard, "mbarrier.arrive.expect_tx.shared::cta.b64 _, [", ptx.input(barrier),
                     "], ", bytes, ";"));
}

KernelLowering::RingCursor KernelLowering::newCursor(int64_t slot, int64_t parity) {
  // LLVM turns variables into registers only if they are declared on entry.
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(&function.front());
  auto constant = [&](int64_t value) {
    return LLVM::ConstantOp::create(b, b.getI32Type(), value).getResult();
  };
  auto variable = [&](int64_t initial) {
    Value address = LLVM::AllocaOp::create(b, LLVM::LLVMPointerType::get(b.getContext()),
                                           b.getI32Type(), constant(1));
    LLVM::StoreOp::create(b, constant(initial), address);
    return address;
  };
  return {variable(slot), variable(parity)};
}

/// Returns the cursor's slot and parity, and moves it on.
std::pair<Value, Value> KernelLowering::advance(const RingCursor &cursor, int64_t depth) {
  Value slot = LLVM::LoadOp::create(b, b.getI32Type(), cursor.slot);
  Value parity = LLVM::LoadOp::create(b, b.getI32Type(), cursor.parity);
  Value next = LLVM::AddOp::create(b, slot, b.integer(1));
  Value wraps = LLVM::ICmpOp::create(b, LLVM::ICmpPredicate::eq, next, b.integer(depth));
  Value flip = LLVM::ZExtOp::create(b, b.getI32Type(), wraps);
  LLVM::StoreOp::create(b, LLVM::SelectOp::create(b, wraps, b.integer(0), next), cursor.slot);
  LLVM::StoreOp::create(b, LLVM::XOrOp::create(b, parity, flip), cursor.parity);
  return {slot, parity};
}

Value KernelLowering::barrierAddress(tile::RingOp ring, Value slot, bool full) {
  Value first = sharedAddress(rings.at(ring).barriers + (full ? 0 : depthOf(ring) * kBarrierBytes));
  return LLVM::AddOp::create(b, first, LLVM::MulOp::create(b, slot, b.integer(kBarrierBytes)));
}

void KernelLowering::waitFor(Value barrier, Value parity) {
  InlinePtx ptx;
  std::string address = ptx.input(barrier);
  std::string phase = ptx.input(parity);
  ptx.emit(b, "{\n\t.reg .pred done;\nwait:\n\tmbarrier.try_wait.parity.shared::cta.b64 done, [" +
                  address + "], " + phase + ";\n\t@!done bra wait;\n\t}");
}

/// Whether this thread acts for its role. Null if it is alone.
Value KernelLowering::leader() { return role.isOneThread ? nullptr : b.test({-threadSymbol()}); }

void KernelLowering::lower(tile::AcquireOp op) {
  tile::RingOp ring = tile::ringOf(op.getSlot());
  if (std::optional<RingCursor> oldest = rings.at(ring).oldestInFlight) {
    auto [slot, parity] = advance(*oldest, depthOf(ring));
    waitFor(barrierAddress(ring, slot, /*full=*/true), parity);
  }
  auto [slot, parity] = advance(rings.at(ring).cursor, depthOf(ring));
  waitFor(barrierAddress(ring, slot, /*full=*/false), LLVM::XOrOp::create(b, parity, b.integer(1)));
  if (*op.getBytes() != 0)
    expectBytes(barrierAddress(ring, slot, /*full=*/true), *op.getBytes());
  define(op, {slot});
}

void KernelLowering::lower(tile::PublishOp op) {
  if (op.getFence())
    InlinePtx().emit(b, "fence.proxy.async.shared::cta;");
  if (op.getWritten())
    return arriveByWarps(op.getSlot(), /*full=*/true);
  if (!op.getThreadCopies())
    return;
  InlinePtx ptx;
  std::string barrier = ptx.input(
      barrierAddress(tile::ringOf(op.getSlot()), registersOf(op.getSlot())[0], /*full=*/true));
  ptx.emit(b, "cp.async.mbarrier.arrive.noinc.shared::cta.b64 [" + barrier + "];");
}

void KernelLowering::lower(tile::TakeOp op) {
  tile::RingOp ring = tile::ringOf(op.getSlot());
  auto [slot, parity] = advance(rings.at(ring).cursor, depthOf(ring));
  waitFor(barrierAddress(ring, slot, /*full=*/true), parity);
  define(op, {slot});
}

void KernelLowering::lower(tile::ReleaseOp op) {
  if (op.getFence())
    InlinePtx().emit(b, "fence.proxy.async.shared::cta;");
  tile::RingOp ring = tile::ringOf(op.getSlot());
  if (!ring.getMulticast())
    return arriveByWarps(op.getSlot(), /*full=*/false);
  // A lane for each CTA of the cluster.
  synchronize(1);
  AffineExpr lane = threadSymbol() % tile::kWarpSize;
  InlinePtx ptx;
  std::string guard = ptx.guard(b.test({launch.cluster[0] - 1 - lane}));
  std::string own = ptx.input(barrierAddress(ring, registersOf(op.getSlot())[0], /*full=*/false));
  std::string rank = ptx.input(b.evaluate(simplify(lane % launch.cluster[0], b.ranges())));
  ptx.emit(b, concat("{\n\t.reg .b32 remote;\n\tmapa.shared::cluster.u32 remote, ", own, ", ", rank,
                     ";\n\t", guard, "mbarrier.arrive.shared::cluster.b64 _, [remote];\n\t}"));
}

void KernelLowering::arriveByWarps(Value slot, bool full) {
  synchronize(1);
  InlinePtx ptx;
  std::string guard = ptx.guard(b.test({-(threadSymbol() % tile::kWarpSize)}));
  std::string barrier = ptx.input(barrierAddress(tile::ringOf(slot), registersOf(slot)[0], full));
  ptx.emit(b, guard + "mbarrier.arrive.shared::cta.b64 _, [" + barrier + "];");
}

void KernelLowering::lower(tile::PartOp op) {
  const Ring &ring = rings.at(tile::ringOf(op.getSlot()));
  Value slot = registersOf(op.getSlot())[0];
  Value base = LLVM::AddOp::create(b, sharedAddress(ring.slots + ring.partOffsets[op.getIndex()]),
                                   LLVM::MulOp::create(b, slot, b.integer(ring.slotBytes)));
  matrices[op] = {base, op.getType(), slot};
}

void KernelLowering::lower(tile::SliceOp op) {
  SharedMatrix matrix = matrices.at(op.getSource());
  matrix.row += op.getRowAttr().getInt();
  matrix.column += op.getColumnAttr().getInt();
  matrices[op] = matrix;
}

void KernelLowering::lower(tile::TransposeOp op) {
  SharedMatrix matrix = matrices.at(op.getSource());
  matrix.transposed = true;
  matrices[op] = matrix;
}

TensorMapArgument KernelLowering::tensorMapOf(tile::CopyOp op) {
  tile::SharedType type = op.getTarget().getType();
  TensorMapArgument map{op.getBuffer().str(), op.getOffsetAttr().getInt() * type.elementBytes()};
  map.dtype = op.getRound() ? "tf32" : nameOf(dtypeOf(type.getElementType()));
  map.dims = innermostFirst(op.getShape());
  map.strides = innermostFirst(op.getStrides().drop_back());
  for (int64_t &stride : map.strides)
    stride *= type.elementBytes();
  map.box = innermostFirst(op.getBox());
  if (op.getMulticast())
    map.box.rbegin()[static_cast<int64_t>(op.sharedDimension())] /= launch.cluster[0];
  map.elementStrides.assign(map.dims.size(), 1);
  map.swizzle = static_cast<int>(type.getSwizzle());
  map.l2Promotion = 128;
  return map;
}

void KernelLowering::copyByTma(tile::CopyOp op) {
  SharedMatrix matrix = matrices.at(op.getTarget());
  auto starts = llvm::map_to_vector(
      op.getMap().getResults(), [&](AffineExpr start) { return restate(start, op.getSymbols()); });
  Value base = matrix.base;
  int64_t ctas = launch.cluster[0];
  if (op.getMulticast()) {
    AffineExpr rank = b.symbol(job, Interval::below(launch.grid[0])) % ctas;
    size_t dim = op.sharedDimension();
    starts[dim] = starts[dim] + rank * (op.getBox()[dim] / ctas);
    base =
        LLVM::AddOp::create(b, base, b.evaluate(rank * (op.getTarget().getType().bytes() / ctas)));
  }

  InlinePtx ptx;
  std::string guard = ptx.guard(leader());
  std::string destination = ptx.input(base);
  std::string map = ptx.input(tensorMaps.at(op));
  SmallVector<std::string> coordinates;
  for (AffineExpr start : llvm::reverse(starts))
    coordinates.push_back(ptx.input(b.evaluate(simplify(start, b.ranges()))));
  std::string barrier =
      ptx.input(barrierAddress(tile::ringOf(op.getTarget()), matrix.slot, /*full=*/true));
  std::string targets = op.getMulticast() ? ", " + ptx.input(b.integer((1 << ctas) - 1, 16)) : "";
  ptx.emit(b, concat(guard, "cp.async.bulk.tensor.", coordinates.size(),
                     "d.shared::cluster.global.mbarrier::complete_tx::bytes",
                     op.getMulticast() ? ".multicast::cluster [" : " [", destination, "+",
                     matrix.byteOffsetOf(0, 0), "], [", map, ", {", llvm::join(coordinates, ", "),
                     "}], [", barrier, "]", targets, ";"));
}

void KernelLowering::copyByThreads(tile::CopyOp op) {
  SharedMatrix matrix = matrices.at(op.getTarget());
  tile::SharedType type = op.getTarget().getType();
  Array from{bufferAddresses.at(op.getBufferAttr()), type.getElementType()};
  Array to{matrix.base, type.getElementType(), type.getSwizzle()};

  auto copyElement = [&](AffineExpr row, AffineExpr column, AffineExpr isInBox) {
    std::optional<Conditions> wanted = simplifyConditions({isInBox}, b.ranges());
    SmallVector<AffineExpr> place = delinearize(row, op.getBox().drop_back());
    place.push_back(column);
    AffineExpr offset = b.getAffineConstantExpr(op.getOffsetAttr().getInt());
    for (auto [index, start, stride] :
         llvm::zip(place, op.getMap().getResults(), op.getStrides())) {
      index = index + restate(start, op.getSymbols());
      offset = offset + index * stride;
    }
    // Outside the view no bytes are read, and the element is filled with zeros.
    std::optional<Conditions> inside =
        simplifyConditions(insideShape(place, op.getShape()), b.ranges());
    Value size = b.integer(inside ? 4 : 0);
    if (inside && !inside->empty())
      size = LLVM::SelectOp::create(b, b.test(*inside), size, b.integer(0));
    auto [source, sourceImmediate] = addressOf(from, simplify(offset, b.ranges()));
    auto [target, targetImmediate] =
        addressOf(to, simplify(matrix.offsetOf(row, column), b.ranges()));

    InlinePtx ptx;
    std::string text = ptx.guard(b.test(*wanted));
    text += concat("cp.async.ca.shared.global [", ptx.input(target), "+", targetImmediate, "], [");
    text += concat(ptx.input(source), "+", sourceImmediate, "], 4, ");
    ptx.emit(b, text + ptx.input(size) + ";");
  };

  // The warps take rows in turn, and the lanes go along them. Short rows share a warp.
  int64_t lanesAlong = std::min<int64_t>(tile::kWarpSize, llvm::PowerOf2Ceil(type.getColumns()));
  int64_t rowsAtOnce = role.warps * tile::kWarpSize / lanesAlong;
  int64_t trips = llvm::divideCeilSigned(type.getRows(), rowsAtOnce);
  auto loop = scf::ForOp::create(b, b.integer(0), b.integer(trips), b.integer(1));
  keepRolled(loop);
  b.within(loop.getBody(), [&] {
    AffineExpr trip = b.symbol(loop.getInductionVar(), Interval::below(trips));
    AffineExpr row = trip * rowsAtOnce + threadSymbol().floorDiv(lanesAlong);
    b.when(b.test(*simplifyConditions({type.getRows() - 1 - row}, b.ranges())), [&] {
      for (int64_t first = 0; first < type.getColumns(); first += lanesAlong) {
        AffineExpr column = threadSymbol() % lanesAlong + first;
        copyElement(row, column, type.getColumns() - 1 - column);
      }
    });
  });
}

} // namespace kix::lowering
