#include "Verification.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace kix::tile {
namespace {

constexpr int64_t kTmaAlignment = 16;
constexpr int64_t kTmaMaxBox = 256;
constexpr size_t kTmaMaxRank = 5;
/// The bytes of K that one wgmma takes.
constexpr int64_t kStepBytes = 32;

/// Follows a slot from owner to owner. Each must release it, or pass it on through a loop, exactly
/// once and unconditionally.
LogicalResult verifyReleasedOnce(TakeOp take, Value slot, DenseSet<Value> &seen) {
  if (!seen.insert(slot).second)
    return success();
  SmallVector<OpOperand *> handovers;
  for (OpOperand &use : slot.getUses())
    if (!isa<PartOp>(use.getOwner()))
      handovers.push_back(&use);
  if (handovers.size() != 1)
    return take.emitOpError() << "expects one release of its slot, got " << handovers.size();

  OpOperand &use = *handovers[0];
  Operation *owner = use.getOwner();
  if (owner->getBlock() != slot.getParentBlock())
    return take.emitOpError("has its slot released in another block, so not exactly once");
  if (isa<ReleaseOp>(owner))
    return success();
  auto loop = dyn_cast<scf::ForOp>(isa<scf::YieldOp>(owner) ? owner->getParentOp() : owner);
  if (!loop)
    return take.emitOpError() << "has its slot used by " << owner->getName();
  unsigned position = use.getOperandNumber() - (owner == loop ? loop.getNumControlOperands() : 0);
  return success(succeeded(verifyReleasedOnce(take, loop.getRegionIterArg(position), seen)) &&
                 succeeded(verifyReleasedOnce(take, loop.getResult(position), seen)));
}

bool isMultipliable(Type element) { return element.isF32() || element.isF16() || element.isBF16(); }

struct Matrix {
  int64_t rows;
  int64_t columns;
  Type element;
};

FailureOr<Matrix> verifyDotOperand(Operation *op, Type type) {
  if (auto shared = dyn_cast<SharedType>(type)) {
    if (shared.getSwizzle() == 0)
      return op->emitOpError("expects swizzled shared operands");
    return Matrix{shared.getRows(), shared.getColumns(), shared.getElementType()};
  }
  if (!isTile(type) || layoutOf(type) != Layout::operand(static_cast<int>(warpsRunning(op)),
                                                         bytesOf(getElementTypeOrSelf(type))))
    return op->emitOpError() << "expects the layout of a register operand, got " << type;
  auto tile = cast<RankedTensorType>(type);
  return Matrix{tile.getDimSize(0), tile.getDimSize(1), tile.getElementType()};
}

LogicalResult verifyMatmul(Operation *op, Type aType, Type bType, Value sum,
                           RankedTensorType result, bool sideBySide = false) {
  if (!op->getParentOfType<KernelOp>())
    return op->emitOpError("must be in a kernel");
  auto warps = static_cast<int>(warpsRunning(op));
  if (warps % kWarpgroupWarps != 0 || !isTile(result) || !result.getElementType().isF32() ||
      layoutOf(result) != Layout::accumulator(warps))
    return op->emitOpError() << "expects an f32 result in the accumulator layout of whole "
                             << "warpgroups, got " << result;
  if (sum && sum.getType() != result && sum.getType() != FutureType::get(op->getContext(), result))
    return op->emitOpError() << "adds to " << sum.getType() << ", but gives " << result;
  FailureOr<Matrix> a = verifyDotOperand(op, aType);
  FailureOr<Matrix> b = failed(a) ? a : verifyDotOperand(op, bType);
  if (failed(b))
    return failure();
  if (a->element != b->element || !isMultipliable(a->element))
    return op->emitOpError() << "multiplies two f32, f16 or bf16, got " << a->element << " and "
                             << b->element;
  if (sideBySide) {
    int64_t warpgroups = warps / kWarpgroupWarps;
    if (isTile(aType) || a->rows != 64 || b->rows % warpgroups != 0)
      return op->emitOpError("expects 64 shared rows, and equal shares, for products side by side");
    a->rows *= warpgroups;
    b->rows /= warpgroups;
  }
  if (int64_t teams = teamsRunning(op); teams > 1 && !isTile(aType)) {
    if (sideBySide || a->rows != 64 * teams)
      return op->emitOpError() << "expects 64 shared rows for each of " << teams << " teams";
    a->rows = 64;
  }
  if (a->rows != result.getDimSize(0) || b->rows != result.getDimSize(1) ||
      a->columns != b->columns)
    return op->emitOpError() << "cannot get " << result << " from " << a->rows << " x "
                             << a->columns << " and " << b->rows << " x " << b->columns;
  if (b->rows > 256 || a->columns * bytesOf(a->element) % kStepBytes != 0)
    return op->emitOpError() << "expects at most 256 columns, and K in multiples of " << kStepBytes
                             << " bytes";
  return success();
}

} // namespace

RingOp ringOf(Value value) {
  while (true) {
    if (auto ring = value.getDefiningOp<RingOp>())
      return ring;
    Operation *op = value.getDefiningOp();
    if (isa_and_present<SliceOp, TransposeOp, PartOp, TakeOp, AcquireOp>(op)) {
      value = op->getOperand(0);
      continue;
    }
    auto loop = dyn_cast<scf::ForOp>(op ? op : value.getParentBlock()->getParentOp());
    if (!loop)
      return nullptr;
    value = (op ? loop.getTiedLoopInit(cast<OpResult>(value))
                : loop.getTiedLoopInit(cast<BlockArgument>(value)))
                ->get();
  }
}

bool isTmaAligned(ArrayRef<int64_t> strides, int64_t offset, int64_t startDivisor,
                  int64_t elementBytes) {
  auto isAligned = [&](int64_t elements) { return elements * elementBytes % kTmaAlignment == 0; };
  return strides.size() <= kTmaMaxRank && llvm::all_of(strides.drop_back(), isAligned) &&
         isAligned(offset) && isAligned(startDivisor);
}

LogicalResult RingOp::verify() {
  if (getParts().empty() || !llvm::all_of(getParts().getAsValueRange<TypeAttr>(), [](Type type) {
        auto shared = dyn_cast<SharedType>(type);
        return shared && shared.getColumns() % shared.panelColumns() == 0 &&
               (shared.getSwizzle() == 0 || shared.getRows() % 8 == 0);
      }))
    return emitOpError("expects shared matrices of whole panels, in multiples of 8 rows");
  if (getDepth() > 64)
    return emitOpError() << "expects a depth of at most 64, got " << getDepth();
  if (getInFlight() && (*getInFlight() < 1 || *getInFlight() > getDepth()))
    return emitOpError() << "expects 'in_flight' in [1, " << getDepth() << "], got "
                         << *getInFlight();
  return success();
}

LogicalResult TakeOp::verify() {
  DenseSet<Value> seen;
  return verifyReleasedOnce(*this, getSlot(), seen);
}

LogicalResult PartOp::verify() {
  RingOp ring = ringOf(getSlot());
  if (!ring || getIndex() >= ring.getParts().size() ||
      ring.getParts()[getIndex()] != TypeAttr::get(getType()))
    return emitOpError() << "expects a ring whose part " << getIndex() << " is " << getType();
  return success();
}

LogicalResult SliceOp::verify() {
  SharedType whole = getSource().getType();
  SharedType part = getType();
  int64_t row = getRowAttr().getInt();
  int64_t column = getColumnAttr().getInt();
  if (whole.getElementType() != part.getElementType() || whole.getSwizzle() != part.getSwizzle())
    return emitOpError("must keep the element type and the swizzle");
  if (row < 0 || column < 0 || row + part.getRows() > whole.getRows() ||
      column + part.getColumns() > whole.getColumns())
    return emitOpError("leaves its source");
  if (whole.getSwizzle() == 0 ? part.getColumns() != whole.getColumns()
                              : column * whole.elementBytes() % kStepBytes != 0)
    return emitOpError("expects whole rows, or with a swizzle a start at a multiple of 32 bytes");
  if (whole.getSwizzle() != 0 && row % 8 != 0 &&
      !llvm::all_of(getResult().getUsers(), llvm::IsaPred<DotOp, ProductOp>))
    return emitOpError("must start at a multiple of 8 rows, unless it is only multiplied");
  return success();
}

LogicalResult TransposeOp::inferReturnTypes(MLIRContext *context, std::optional<Location> location,
                                            Adaptor adaptor, SmallVectorImpl<Type> &types) {
  auto source = dyn_cast<SharedType>(adaptor.getSource().getType());
  if (!source || source.getSwizzle() == 0 || source.elementBytes() != 2 ||
      source.getColumns() % source.panelColumns() != 0)
    return emitOptionalError(location, "expects whole swizzled panels of 2-byte elements");
  types.push_back(SharedType::get(context, source.getColumns(), source.getRows(),
                                  source.getElementType(), source.getSwizzle()));
  return success();
}

LogicalResult TransposeOp::verify() {
  if (!llvm::all_of((*this)->getUsers(), llvm::IsaPred<DotOp, ProductOp>))
    return emitOpError("can be used only by products");
  int64_t column = 0;
  for (auto slice = getSource().getDefiningOp<SliceOp>(); slice;
       slice = slice.getSource().getDefiningOp<SliceOp>())
    column += slice.getColumnAttr().getInt();
  if (column % getSource().getType().panelColumns() != 0)
    return emitOpError() << "expects to start at a panel, got column " << column;
  return success();
}

size_t CopyOp::sharedDimension() {
  return llvm::find_if(getBox(), [](int64_t extent) { return extent > 1; }) - getBox().begin();
}

bool CopyOp::usesTma() {
  SharedType target = getTarget().getType();
  int64_t start = divisorOf(getMap().getResults().back(), getSymbols());
  return isTmaAligned(getStrides(), getOffsetAttr().getInt(), start, target.elementBytes()) &&
         target.getColumns() * target.elementBytes() % kTmaAlignment == 0 &&
         llvm::all_of(getBox(), [](int64_t extent) { return extent <= kTmaMaxBox; }) &&
         llvm::all_of(getShape(), [](int64_t extent) { return extent <= INT32_MAX; });
}

LogicalResult CopyOp::verifySymbolUses(SymbolTableCollection &table) {
  SharedType target = getTarget().getType();
  FailureOr<BufferOp> buffer = verifyBuffer(*this, table, getBufferAttr(), target.getElementType());
  size_t rank = getShape().size();
  if (failed(buffer) || failed(verifyMap(*this, getMap(), 0, getSymbols(), rank)))
    return failure();
  if (rank == 0 || getStrides().size() != rank || getBox().size() != rank ||
      getStrides().back() != 1)
    return emitOpError("expects a stride and a box extent for each dimension, the last stride 1");

  int64_t last = getOffsetAttr().getInt();
  for (auto [extent, stride, box] : llvm::zip(getShape(), getStrides(), getBox())) {
    if (extent < 1 || stride < 1 || box < 1)
      return emitOpError("expects positive extents and strides");
    last += (extent - 1) * stride;
  }
  if (getOffsetAttr().getInt() < 0 || last >= ShapedType::getNumElements(buffer->getShape()))
    return emitOpError() << "has a view that leaves " << getBufferAttr();
  if (getBox().back() != target.getColumns() || target.getColumns() != target.panelColumns() ||
      ShapedType::getNumElements(getBox().drop_back()) != target.getRows())
    return emitOpError() << "expects a box that fills one panel of " << target;
  if (!usesTma() && target.elementBytes() != 4)
    return emitOpError("can copy only 4-byte elements from a view that TMA cannot read");
  if (getRound() && !(usesTma() && target.getElementType().isF32()))
    return emitOpError("can round only f32 that TMA reads");
  if (!getMulticast())
    return success();
  auto kernel = (*this)->getParentOfType<KernelOp>();
  auto ctas = static_cast<int64_t>(kernel ? kernel.getCluster().value_or(1) : 1);
  if (!usesTma() || ctas < 2 || sharedDimension() + 1 >= rank ||
      getBox()[sharedDimension()] % ctas != 0 || target.bytes() % (ctas * 128) != 0)
    return emitOpError() << "can multicast only a TMA box whose rows a cluster of " << ctas
                         << " divides into multiples of 128 bytes";
  return success();
}

LogicalResult ReadOp::verify() {
  SharedType source = getSource().getType();
  if (source.getElementType() != getType().getElementType())
    return emitOpError("must keep the element type");
  if (failed(verifyMap(*this, getMap(), getType().getRank(), getSymbols(), 2)))
    return failure();
  if (IntegerSetAttr mask = getMaskAttr())
    return verifySet(*this, mask.getValue(), getType().getRank(), getSymbols());
  std::optional<Conditions> open = simplifyConditions(
      insideShape(getMap().getResults(), {source.getRows(), source.getColumns()}),
      rangesOf(getType().getShape(), getSymbols()));
  if (!open || !open->empty())
    return emitOpError() << "may read outside " << source;
  return success();
}

LogicalResult StageOp::verify() {
  if (getValues().empty() || !llvm::all_equal(getValues().getTypes()))
    return emitOpError("expects tiles of one type");
  auto type = cast<RankedTensorType>(getValues()[0].getType());
  if (getType().getElementType() != type.getElementType() || getType().getSwizzle() != 0)
    return emitOpError("must keep the element type, and give a matrix without a swizzle");
  if (IntegerSetAttr mask = getMaskAttr();
      mask && failed(verifySet(*this, mask.getValue(), type.getRank() + 1, {})))
    return failure();
  return verifyMap(*this, getMap(), type.getRank() + 1, {}, 2);
}

LogicalResult RoundOp::verify() {
  return getType().getElementType().isF32() ? success() : emitOpError("expects a tile of f32");
}

LogicalResult SplitOp::inferReturnTypes(MLIRContext *context, std::optional<Location> location,
                                        Adaptor adaptor, SmallVectorImpl<Type> &types) {
  Type source = adaptor.getSource().getType();
  Type term = termType(adaptor.getArithmetic(), context);
  int terms = termCount(adaptor.getArithmetic());
  Type element = getElementTypeOrSelf(source);
  if (!isTile(source) || !(element.isF32() || (element == term && terms == 1)))
    return emitOptionalError(location, "cannot split ", source, " into ", term);
  types.append(terms, withElement(source, term));
  return success();
}

LogicalResult ProductOp::verify() {
  if (getA().size() != getB().size() || getA().empty() || getA().size() > 2 ||
      !llvm::all_equal(getA().getTypes()) || !llvm::all_equal(getB().getTypes()))
    return emitOpError("expects one or two terms of one type for both operands");
  return verifyMatmul(*this, getA()[0].getType(), getB()[0].getType(), getSum(), getType());
}

LogicalResult MmaOp::verify() {
  RankedTensorType a = getA().getType();
  Type element = a.getElementType();
  if (a.getRank() < 2 || getType().getRank() != a.getRank() || !isMultipliable(element) ||
      a.getShape().back() * bytesOf(element) % kStepBytes != 0)
    return emitOpError() << "expects matrices of f32, f16 or bf16, with K in multiples of "
                         << kStepBytes << " bytes";
  ArrayRef<int64_t> leading = a.getShape().drop_back(2);
  int64_t rows = a.getDimSize(leading.size());
  int64_t depth = a.getShape().back();
  int64_t columns = getType().getShape().back();
  auto matrix = [&](int64_t height, int64_t width, Type type, const Layout &layout) {
    Coordinates shape(leading);
    shape.append({height, width});
    return tileType(shape, type, layout.perWarp(leading));
  };
  Type expected[] = {matrix(rows, depth, element, Layout::operand(1, bytesOf(element))),
                     matrix(columns, depth, element, Layout::columnOperand(bytesOf(element))),
                     matrix(rows, columns, Float32Type::get(getContext()), Layout::accumulator(1))};
  for (auto [operand, type] : llvm::zip(getOperandTypes(), expected))
    if (operand != type)
      return emitOpError() << "expects " << type << ", got " << operand;
  return success();
}

LogicalResult DotOp::verify() {
  return verifyMatmul(*this, getA().getType(), getB().getType(), getSum(), getType().getTile(),
                      getSideBySide());
}

} // namespace kix::tile
