// Moving tiles between CTAs: within a cluster by st.async, and across the grid through a mailbox.

#include "KernelLowering.h"

#include "kix/Support/Error.h"

using namespace mlir;

namespace kix::lowering {
namespace {

constexpr int64_t kSides = 2;
constexpr int64_t kWordBytes = 4;

/// The row-major offset in the exchange's result of a coordinate that is `shift` further along.
AffineExpr joinedOffset(tile::ExchangeOp op, AffineExpr shift) {
  SmallVector<AffineExpr> place(
      AffineMap::getMultiDimIdentityMap(op.getType().getRank(), op.getContext()).getResults());
  place[op.getDim()] = place[op.getDim()] + shift;
  return linearize(place, op.getType().getShape(), op.getContext());
}

int64_t ownExtent(tile::ExchangeOp op) { return op.getSource().getType().getDimSize(op.getDim()); }

} // namespace

void KernelLowering::setUpClusterExchanges() {
  bool exchanges = false;
  kernel.walk([&](tile::ExchangeOp op) {
    if (op.getBuffer())
      return;
    exchanges = true;
    Ring &ring = rings[op];
    ring.slotBytes =
        static_cast<int64_t>(llvm::alignTo(op.getType().getNumElements() * kWordBytes, 16));
    ring.slots = allocateShared(kSides * ring.slotBytes, 16);
    ring.barriers = allocateShared(kSides * kBarrierBytes, kBarrierBytes);
    ring.cursor = newCursor(0, 0);
    b.when(leader(), [&] {
      for (int64_t side = 0; side < kSides; ++side)
        initBarrier(sharedAddress(ring.barriers + side * kBarrierBytes), 1);
    });
  });
  if (exchanges)
    InlinePtx().emit(b, "barrier.cluster.arrive.aligned;\n\tbarrier.cluster.wait.aligned;");
}

/// A peer writes to a side again only after this CTA's next tile has reached it, and each warp
/// sends that only after reading the side. So two sides need no further barrier.
void KernelLowering::exchangeInCluster(tile::ExchangeOp op) {
  const Ring &ring = rings.at(op);
  RankedTensorType sent = op.getSource().getType();
  int64_t peers = launch.cluster[0];
  auto [side, parity] = advance(ring.cursor, kSides);
  auto ofSide = [&](int64_t first, int64_t bytes) -> Value {
    return LLVM::AddOp::create(b, sharedAddress(first),
                               LLVM::MulOp::create(b, side, b.integer(bytes)));
  };
  Value barrier = ofSide(ring.barriers, kBarrierBytes);
  Array joined{ofSide(ring.slots, ring.slotBytes), sent.getElementType()};
  expectBytes(barrier, op.getType().getNumElements() * kWordBytes);
  synchronize(1);

  // Lanes that hold copies send to different peers.
  AffineExpr copy = b.getAffineConstantExpr(0);
  int64_t copies = 1;
  for (auto [bit, basis] : llvm::enumerate(tile::layoutOf(sent).lanes)) {
    if (basis.step == 0) {
      copy = copy + threadSymbol().floorDiv(1 << bit) % 2 * copies;
      copies *= 2;
    }
  }
  AffineExpr rank = b.symbol(job, Interval::below(launch.grid[0])) % peers;
  auto accesses = formVectors(locate(sent, joinedOffset(op, rank * ownExtent(op))), kWordBytes);
  Values elements = registersOf(op.getSource());
  for (int64_t first = 0; first < peers; first += copies) {
    AffineExpr peer = simplify(copy + first, b.ranges());
    auto inPeer = [&](Value address) {
      InlinePtx ptx;
      std::string text = "mapa.shared::cluster.u32 " + ptx.result(b.getI32Type());
      text += ", " + ptx.input(address);
      return ptx.emitPure(b, text + ", " + ptx.input(b.evaluate(peer % peers)) + ";");
    };
    Value exists = b.test(*simplifyConditions({peers - 1 - peer}, b.ranges()));
    for (const VectorAccess &access : accesses) {
      auto [address, immediate] = addressOf(joined, access.offset);
      InlinePtx ptx;
      std::string text =
          ptx.guard(exists) + "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes";
      SmallVector<std::string> words;
      for (ArrayRef<size_t> holders : access.registers)
        words.push_back(ptx.input(b.packWords(elements[holders[0]])[0]));
      text += concat(words.size() == 1 ? "" : concat(".v", words.size()), ".b32 [",
                     ptx.input(inPeer(address)), "+", immediate, "], ", vectorOperand(words));
      ptx.emit(b, text + ", [" + ptx.input(inPeer(barrier)) + "];");
    }
  }
  waitFor(barrier, parity);
  define(op, load(joined, locate(op.getType(), joinedOffset(op, b.getAffineConstantExpr(0)))));
}

void KernelLowering::exchangeInGrid(tile::ExchangeOp op) {
  launch.cooperative = true;
  RankedTensorType sent = op.getSource().getType();
  Array mailbox{bufferAddresses.at(op.getBufferAttr()), sent.getElementType()};
  AffineExpr round = indices.at(op.getRound()) * op.getType().getNumElements();
  AffineExpr mine = b.symbol(job, Interval::below(launch.grid[0])) * ownExtent(op);

  Value sends = hasNoneOf(tile::layoutOf(sent).copyBits());
  for (auto [place, element] :
       llvm::zip(locate(sent, round + joinedOffset(op, mine)), registersOf(op.getSource()))) {
    Value word = b.packWords(element)[0];
    Value looksEmpty = LLVM::ICmpOp::create(b, LLVM::ICmpPredicate::eq, word, b.integer(-1));
    word = LLVM::SelectOp::create(b, looksEmpty, b.integer(INT32_MAX), word);
    auto [address, immediate] = addressOf(mailbox, place.offset);
    InlinePtx ptx;
    std::string text = ptx.guard(sends) + "st.relaxed.gpu.global.b32 [";
    text += concat(ptx.input(address), "+", immediate, "], ");
    ptx.emit(b, text + ptx.input(word) + ";");
  }

  Values received;
  for (const ElementAddress &place :
       locate(op.getType(), round + joinedOffset(op, b.getAffineConstantExpr(0)))) {
    auto [address, immediate] = addressOf(mailbox, place.offset);
    InlinePtx ptx;
    std::string word = ptx.result(b.getI32Type());
    Values polled =
        ptx.emit(b, concat("{\n\t.reg .pred empty;\npoll:\n\tld.relaxed.gpu.global.b32 ", word,
                           ", [", ptx.input(address), "+", immediate, "];\n\tsetp.eq.s32 empty, ",
                           word, ", -1;\n\t@empty bra poll;\n\t}"));
    received.append(b.unpackWords(polled, mailbox.element, 1));
  }
  synchronize(1);
  define(op, received);
}

} // namespace kix::lowering
