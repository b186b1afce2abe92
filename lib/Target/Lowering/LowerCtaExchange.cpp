// Moving tiles between the CTAs of a cluster, by st.async.

#include "KernelLowering.h"

#include "kix/Support/Error.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;

namespace kix::lowering {
namespace {

constexpr int64_t kSides = 2;
constexpr int64_t kPieceBytes = 16;

/// How the tile that a `tile.send` or a `tile.exchange` joins lies in shared memory.
struct Joining {
  RankedTensorType sent;
  RankedTensorType joined;
  unsigned dim = 0;
  /// How much of the first dimension travels.
  int64_t rows = 0;
  /// Over the joined tile's coordinates, in elements.
  AffineExpr offset;
  int64_t bytes = 0;
  int64_t bytesFromPeer = 0;

  explicit Joining(Operation *op) : sent(cast<RankedTensorType>(op->getOperand(0).getType())) {
    int64_t elementBytes = tile::bytesOf(sent.getElementType());
    if (auto exchange = dyn_cast<tile::ExchangeOp>(op)) {
      joined = exchange.getType();
      dim = exchange.getDim();
      rows = joined.getDimSize(0);
      offset = linearize(
          AffineMap::getMultiDimIdentityMap(joined.getRank(), op->getContext()).getResults(),
          joined.getShape(), op->getContext());
      bytes = joined.getNumElements() * elementBytes;
      bytesFromPeer = sent.getNumElements() * elementBytes;
      return;
    }
    auto send = cast<tile::SendOp>(op);
    joined = send.getType().getTile();
    dim = 1;
    rows = send.getRowsAttr().getInt();
    // Strips of 16 bytes a row make what a warp sends contiguous. They lie an odd multiple of 32
    // bytes apart, so that two rows of four strips, as an mma operand takes them, use all banks.
    int64_t width = kPieceBytes / elementBytes;
    int64_t pitch = (llvm::divideCeilSigned(rows, 2) | 1) * 2 * width;
    AffineExpr row, column;
    bindDims(op->getContext(), row, column);
    offset = column.floorDiv(width) * pitch + row * width + column % width;
    bytes = joined.getDimSize(1) / width * pitch * elementBytes;
    bytesFromPeer = rows * sent.getDimSize(1) * elementBytes;
  }
};

Value inPeer(ThreadBuilder &b, Value address, Value peer) {
  InlinePtx ptx;
  std::string text = "mapa.shared::cluster.u32 " + ptx.result(b.getI32Type());
  text += ", " + ptx.input(address);
  return ptx.emitPure(b, text + ", " + ptx.input(peer) + ";");
}

Value plus(ThreadBuilder &b, Value base, Value count, int64_t bytes) {
  return LLVM::AddOp::create(b, base, LLVM::MulOp::create(b, count, b.integer(bytes)));
}

/// Which of the lanes that hold one element this is, and how many there are.
std::pair<AffineExpr, int64_t> copyNumber(const tile::Layout &layout, AffineExpr thread) {
  AffineExpr copy = getAffineConstantExpr(0, thread.getContext());
  int64_t copies = 1;
  for (auto [bit, basis] : llvm::enumerate(layout.lanes)) {
    if (basis.step == 0) {
      copy = copy + thread.floorDiv(1 << bit) % 2 * copies;
      copies *= 2;
    }
  }
  return {copy, copies};
}

} // namespace

void KernelLowering::setUpClusterExchanges() {
  bool exchanges = false;
  kernel.walk([&](Operation *op) {
    auto exchange = dyn_cast<tile::ExchangeOp>(op);
    if (exchange ? exchange.getBuffer().has_value() : !isa<tile::SendOp>(op))
      return;
    exchanges = true;
    Ring &ring = rings[op];
    ring.slotBytes = static_cast<int64_t>(llvm::alignTo(Joining(op).bytes, kPieceBytes));
    ring.slots = allocateShared(kSides * ring.slotBytes, 128);
    ring.barriers = allocateShared(kSides * kBarrierBytes, kBarrierBytes);
    ring.cursor = newCursor(0, 0);
    b.when(leader(), [&] {
      for (int64_t side = 0; side < kSides; ++side)
        initBarrier(sharedAddress(ring.barriers + side * kBarrierBytes), tile::warpsRunning(op));
      InlinePtx().emit(b, "fence.mbarrier_init.release.cluster;");
    });
  });
  if (!exchanges)
    return;
  NVVM::Barrier0Op::create(b);
  if (launch.cluster[0] > 1)
    InlinePtx().emit(b, "barrier.cluster.arrive.relaxed.aligned;\n\tbarrier.cluster.wait.aligned;");
}

/// A peer writes to a side again only after this CTA's next tile has reached it, and each warp
/// sends that only after reading the side. So two sides need no further barrier.
Values KernelLowering::sendToCluster(Operation *op) {
  const Ring &ring = rings.at(op);
  Joining joining(op);
  tile::Layout layout = tile::layoutOf(joining.sent);
  Type element = joining.sent.getElementType();
  int64_t peers = launch.cluster[0];
  auto [side, parity] = advance(ring.cursor, kSides);

  AffineExpr rank = b.symbol(job, Interval::below(launch.grid[0])) % peers;
  AffineExpr along = b.getAffineDimExpr(joining.dim);
  AffineExpr offset =
      joining.offset.replace(along, along + rank * joining.sent.getDimSize(joining.dim));
  std::vector<ElementAddress> addresses =
      locate(joining.sent, offset, {joining.rows - 1 - b.getAffineDimExpr(0)});
  Values elements = registersOf(op->getOperand(0));
  Array joined{plus(b, sharedAddress(ring.slots), side, ring.slotBytes), element};
  Value barrier = plus(b, sharedAddress(ring.barriers), side, kBarrierBytes);
  auto [copy, copies] = copyNumber(layout, threadSymbol());
  synchronize(1);

  for (const VectorAccess &access : formVectors(addresses, tile::bytesOf(element))) {
    Values words = b.packWords(llvm::map_to_vector(
        access.registers, [&](ArrayRef<size_t> holders) { return elements[holders[0]]; }));
    auto [address, immediate] = addressOf(joined, access.offset);
    // ptxas would branch around each predicated st.async.
    b.when(b.test(access.conditions), [&] {
      // Lanes that hold copies send to different peers, and each CTA starts with its neighbour.
      for (int64_t first = 1; first < peers; first += copies) {
        Value peer = b.evaluate(simplify((rank + copy + first) % peers, b.ranges()));
        Value exists = b.test(*simplifyConditions({peers - 1 - copy - first}, b.ranges()));
        Value target = inPeer(b, address, peer);
        Value peerBarrier = inPeer(b, barrier, peer);
        InlinePtx ptx;
        std::string text =
            ptx.guard(exists) + "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes";
        auto names = llvm::map_to_vector(words, [&](Value word) { return ptx.input(word); });
        text += concat(names.size() == 1 ? "" : concat(".v", names.size()), ".b32 [",
                       ptx.input(target), "+", immediate, "], ", vectorOperand(names));
        ptx.emit(b, text + ", [" + ptx.input(peerBarrier) + "];");
      }
    });
  }

  // The CTA's own part is a plain store, which each warp's arrival covers.
  store(joined, addresses, elements, layout.copyBits());
  synchronize(1);
  Value expected =
      LLVM::SelectOp::create(b, b.test({tile::kWarpSize - 1 - threadSymbol()}),
                             b.integer((peers - 1) * joining.bytesFromPeer), b.integer(0));
  InlinePtx ptx;
  std::string text = ptx.guard(b.test({-(threadSymbol() % tile::kWarpSize)}));
  text += "mbarrier.arrive.expect_tx.shared::cta.b64 _, [";
  text += ptx.input(barrier);
  ptx.emit(b, text + "], " + ptx.input(expected) + ";");
  return {side, parity};
}

Values KernelLowering::receiveFromCluster(Operation *op, ValueRange sideAndParity) {
  const Ring &ring = rings.at(op);
  Joining joining(op);
  tile::Layout layout = tile::layoutOf(joining.joined);
  SmallVector<AffineExpr> thread = layout.threadOffsets(threadSymbol());
  auto travelled = [&](AffineExpr row) {
    if (rangeOf(row, b.ranges()).high < joining.rows)
      return row;
    Value least = b.reuse(row.getAsOpaquePointer(), op, [&]() -> Value {
      return arith::MinUIOp::create(b, b.evaluate(row), b.integer(joining.rows - 1));
    });
    return b.symbol(least, Interval::below(joining.rows));
  };
  std::vector<ElementAddress> addresses;
  for (const tile::Coordinates &ofRegister : layout.registerOffsets(joining.joined.getShape())) {
    SmallVector<AffineExpr> place;
    for (auto [start, step] : llvm::zip(thread, ofRegister))
      place.push_back(start + step);
    place[0] = travelled(simplify(place[0], b.ranges()));
    addresses.push_back({simplify(joining.offset.replaceDims(place), b.ranges())});
  }

  Value side = sideAndParity[0];
  Array joined{plus(b, sharedAddress(ring.slots), side, ring.slotBytes),
               joining.joined.getElementType()};
  // The addresses are ready before the wait ends.
  for (const VectorAccess &access : formVectors(addresses, tile::bytesOf(joined.element)))
    addressOf(joined, access.offset);
  waitFor(plus(b, sharedAddress(ring.barriers), side, kBarrierBytes), sideAndParity[1]);
  return load(joined, addresses);
}

void KernelLowering::exchangeInCluster(tile::ExchangeOp op) {
  define(op, receiveFromCluster(op, sendToCluster(op)));
}

} // namespace kix::lowering
