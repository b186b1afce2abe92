#include "Verification.h"

using namespace mlir;

namespace kix::tile {
namespace {

LogicalResult verifyReceivedOnce(Operation *op) {
  Operation *user = op->hasOneUse() ? *op->user_begin() : nullptr;
  if (!isa_and_present<ReceiveOp>(user) || user->getBlock() != op->getBlock())
    return op->emitOpError("expects one tile.receive, in its block");
  return success();
}

LogicalResult verifyTravels(Operation *op, Type element) {
  if (element.isF32() || element.isF16() || element.isBF16())
    return success();
  return op->emitOpError() << "moves f32, f16 or bf16, got " << element;
}

template <typename MailboxOp>
LogicalResult verifyMailbox(MailboxOp op, RankedTensorType tile, SymbolTableCollection &table) {
  auto kernel = op->template getParentOfType<KernelOp>();
  if (!kernel || kernel.getCtas())
    return op.emitOpError("expects a kernel around it, with a CTA for each job");
  FailureOr<BufferOp> mailbox = verifyBuffer(op, table, op.getBufferAttr(), tile.getElementType());
  if (failed(mailbox) || failed(verifyTravels(op, tile.getElementType())))
    return failure();
  if (mailbox->getRole() != BufferRole::Scratch)
    return op.emitOpError() << "expects a scratch buffer as its mailbox, got "
                            << op.getBufferAttr();
  return verifyMap(op, op.getMap(), tile.getRank(), op.getSymbols(), mailbox->getShape().size());
}

} // namespace

LogicalResult WriteOp::verify() {
  SharedType target = getTarget().getType();
  RankedTensorType tile = getValue().getType();
  if (target.getElementType() != tile.getElementType())
    return emitOpError("must keep the element type");
  if (!ringOf(getTarget()))
    return emitOpError("expects a matrix of a slot");
  return verifyMap(*this, getMap(), tile.getRank(), getSymbols(), 2);
}

LogicalResult SendOp::verify() {
  auto kernel = (*this)->getParentOfType<KernelOp>();
  RankedTensorType sent = getSource().getType();
  RankedTensorType joined = getType().getTile();
  Type element = sent.getElementType();
  if (!kernel || sent.getRank() != 2 || getRowsAttr().getInt() > sent.getDimSize(0))
    return emitOpError() << "expects a kernel around it, and a matrix of at least " << getRows()
                         << " rows";
  if (failed(verifyTravels(*this, element)))
    return failure();
  Coordinates shape{sent.getDimSize(0),
                    sent.getDimSize(1) * static_cast<int64_t>(kernel.getCluster().value_or(1))};
  if (joined.getShape() != ArrayRef(shape) || joined.getElementType() != element)
    return emitOpError() << "expects a result of " << shape[0] << " x " << shape[1] << " x "
                         << element;
  if (sent.getDimSize(1) * bytesOf(element) % 16 != 0 ||
      (bytesOf(element) == 2 && !llvm::is_contained(layoutOf(sent).registers, Basis{1, 1})))
    return emitOpError("expects rows in multiples of 16 bytes, of which threads hold whole words");
  Layout layout = layoutOf(sent);
  if (llvm::any_of(layout.warps, [](Basis basis) { return basis.step == 0 || basis.dim != 1; }))
    return emitOpError("expects warps along the columns, so that every warp sends");
  return verifyReceivedOnce(*this);
}

LogicalResult PostOp::verifySymbolUses(SymbolTableCollection &table) {
  return verifyMailbox(*this, getValue().getType(), table);
}

LogicalResult RequestOp::verifySymbolUses(SymbolTableCollection &table) {
  return success(succeeded(verifyMailbox(*this, getType().getTile(), table)) &&
                 succeeded(verifyReceivedOnce(*this)));
}

LogicalResult ReceiveOp::verify() {
  if (!isa_and_present<SendOp, RequestOp>(getFuture().getDefiningOp()))
    return emitOpError("expects the future of a tile.send or a tile.request");
  return success();
}

} // namespace kix::tile
