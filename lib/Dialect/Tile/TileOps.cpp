#include "Verification.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace kix::tile {
namespace {

constexpr int64_t kMaxRegistersInTile = 1024;

template <typename AccessOp>
LogicalResult verifyAccess(AccessOp op, RankedTensorType tile, SymbolTableCollection &table) {
  FailureOr<BufferOp> buffer = verifyBuffer(op, table, op.getBufferAttr(), tile.getElementType());
  if (failed(buffer))
    return failure();
  for (Type type : op.getSymbols().getTypes())
    if (!type.isIndex() && type != withElement(tile, IntegerType::get(op.getContext(), 64)))
      return op.emitOpError() << "expects symbols that are indices, or i64 tiles like its own, got "
                              << type;
  if (IntegerSetAttr mask = op.getMaskAttr())
    if (failed(verifySet(op, mask.getValue(), tile.getRank(), op.getSymbols())))
      return failure();
  return verifyMap(op, op.getMap(), tile.getRank(), op.getSymbols(), buffer->getShape().size());
}

bool isCombinable(Type type) {
  return type.isF32() || type.isF64() || type.isInteger(32) || type.isInteger(64);
}

LogicalResult verifyRoles(KernelOp kernel) {
  auto roles = llvm::to_vector(kernel.getOps<RoleOp>());
  if (roles.empty())
    return success();
  for (Operation &op : kernel.getOps())
    if (!isa<RoleOp, RingOp>(op) && (!isPure(&op) || llvm::any_of(op.getResultTypes(), isTile)))
      return op.emitOpError("must be in a role: only rings and pure scalars may be outside");

  uint64_t next = 0;
  for (RoleOp role : roles) {
    std::optional<uint64_t> registers = role.getRegisters();
    if (registers.has_value() != roles[0].getRegisters().has_value())
      return role.emitOpError("needs a register budget if any other role has one");
    if (registers && (*registers < 24 || *registers > 256 || *registers % 8 != 0))
      return role.emitOpError() << "expects a multiple of 8 registers in [24, 256], got "
                                << *registers;
    if (role.getWarps() >= kWarpgroupWarps && next % kWarpgroupWarps != 0)
      return role.emitOpError("must start on a multiple of 4 warps");
    next += registers ? llvm::alignTo(role.allWarps(), kWarpgroupWarps) : role.allWarps();
  }
  if (next > kernel.getWarps() || (roles[0].getRegisters() && next != kernel.getWarps()))
    return kernel.emitOpError() << "has " << kernel.getWarps() << " warps, but its roles take "
                                << next;
  return success();
}

LogicalResult verifyTileResults(Operation *op) {
  for (Type type : op->getResultTypes()) {
    if (auto future = dyn_cast<FutureType>(type))
      type = future.getTile();
    if (!isa<ShapedType>(type))
      continue;
    if (!isTile(type))
      return op->emitOpError() << "gives " << type << ", which its layout does not tile";
    Layout layout = layoutOf(type);
    if (layout.warpCount() != warpsRunning(op))
      return op->emitOpError() << "runs on " << warpsRunning(op) << " warps, but its layout has "
                               << layout.warpCount();
    if (layout.registerCount(cast<ShapedType>(type).getShape()) > kMaxRegistersInTile)
      return op->emitOpError() << "gives a tile of over " << kMaxRegistersInTile
                               << " elements a thread";
  }
  return success();
}

Interval rangeOfInduction(scf::ForOp loop) {
  Interval first = rangeOf(loop.getLowerBound());
  int64_t last = rangeOf(loop.getUpperBound()).high - 1;
  Interval step = rangeOf(loop.getStep());
  if (first.low == first.high && step.low == step.high && step.low > 0)
    last -= (last - first.low) % step.low;
  return {first.low, std::max(first.low, last)};
}

} // namespace

LogicalResult verifyMap(Operation *op, AffineMap map, size_t dims, ValueRange symbols,
                        size_t results) {
  if (map.getNumDims() != dims || map.getNumSymbols() != symbols.size() ||
      map.getNumResults() != results)
    return op->emitOpError() << "expects a map of " << dims << " dimensions, " << symbols.size()
                             << " symbols and " << results << " results, got "
                             << AffineMapAttr::get(map);
  if (!llvm::all_of(map.getResults(), isIndexExpr))
    return op->emitOpError("may multiply only by constants, and divide by positive ones");
  return success();
}

LogicalResult verifySet(Operation *op, IntegerSet set, size_t dims, ValueRange symbols) {
  return verifyMap(
      op,
      AffineMap::get(set.getNumDims(), set.getNumSymbols(), set.getConstraints(), op->getContext()),
      dims, symbols, set.getNumConstraints());
}

FailureOr<BufferOp> verifyBuffer(Operation *op, SymbolTableCollection &symbols,
                                 FlatSymbolRefAttr name, Type element) {
  auto buffer = symbols.lookupNearestSymbolFrom<BufferOp>(op, name);
  if (!buffer)
    return op->emitOpError() << "refers to " << name << ", which is no buffer";
  if (buffer.getElementType() != element)
    return op->emitOpError() << "moves " << element << ", but " << name << " holds "
                             << buffer.getElementType();
  return buffer;
}

Interval rangeOf(Value scalar) {
  if (!scalar.getType().isIndex())
    return Interval::unknown();
  if (scf::ForOp loop = scf::getForInductionVarOwner(scalar))
    return rangeOfInduction(loop);
  if (APInt constant; matchPattern(scalar, m_ConstantInt(&constant)))
    return {constant.getSExtValue(), constant.getSExtValue()};
  if (auto apply = scalar.getDefiningOp<ApplyOp>())
    return kix::rangeOf(apply.getMap().getResult(0), rangesOf({}, apply.getSymbols()));
  if (auto job = scalar.getDefiningOp<JobOp>())
    return Interval::below(static_cast<int64_t>(job->getParentOfType<KernelOp>().getJobs()));
  if (auto team = scalar.getDefiningOp<TeamOp>())
    return Interval::below(teamsRunning(team));
  if (auto step = scalar.getDefiningOp<StepOp>())
    return Interval::below(
        static_cast<int64_t>(step->getParentOfType<KernelOp>().getSteps().value_or(1)));
  if (Operation *op = scalar.getDefiningOp(); isa_and_present<arith::MinSIOp, arith::MaxSIOp>(op)) {
    Interval a = rangeOf(op->getOperand(0));
    Interval b = rangeOf(op->getOperand(1));
    if (isa<arith::MinSIOp>(op))
      return {std::min(a.low, b.low), std::min(a.high, b.high)};
    return {std::max(a.low, b.low), std::max(a.high, b.high)};
  }
  return {INT32_MIN, INT32_MAX};
}

int64_t divisorOf(AffineExpr expr, ValueRange symbols) {
  LinearForm form = LinearForm::of(simplify(expr, rangesOf({}, symbols)));
  int64_t divisor = form.constant;
  for (auto [atom, coefficient] : form.terms) {
    auto symbol = dyn_cast<AffineSymbolExpr>(atom);
    divisor =
        std::gcd(divisor, coefficient * (symbol ? divisorOf(symbols[symbol.getPosition()]) : 1));
  }
  return divisor;
}

int64_t divisorOf(Value scalar) {
  if (scf::ForOp loop = scf::getForInductionVarOwner(scalar))
    return std::gcd(divisorOf(loop.getLowerBound()), divisorOf(loop.getStep()));
  if (auto apply = scalar.getDefiningOp<ApplyOp>())
    return divisorOf(apply.getMap().getResult(0), apply.getSymbols());
  return getConstantIntValue(scalar).value_or(1);
}

Ranges rangesOf(ArrayRef<int64_t> shape, ValueRange symbols) {
  Ranges ranges = Ranges::ofShape(shape);
  for (Value symbol : symbols)
    ranges.symbols.push_back(rangeOf(symbol));
  return ranges;
}

int64_t warpsRunning(Operation *op) {
  if (auto role = op->getParentOfType<RoleOp>())
    return static_cast<int64_t>(role.getWarps());
  return static_cast<int64_t>(op->getParentOfType<KernelOp>().getWarps());
}

int64_t teamsRunning(Operation *op) {
  auto role = op->getParentOfType<RoleOp>();
  return role ? static_cast<int64_t>(role.getTeams()) : 1;
}

LogicalResult BufferOp::verify() {
  Type element = getElementType();
  if (element.isF16() || element.isBF16() || element.isF32() || element.isF64() ||
      (element.isInteger() &&
       llvm::is_contained({1U, 8U, 16U, 32U, 64U}, element.getIntOrFloatBitWidth())))
    return success();
  return emitOpError() << "cannot hold " << element;
}

void KernelOp::build(OpBuilder &builder, OperationState &state, StringRef name, int64_t jobs,
                     int64_t warps) {
  build(builder, state, name, jobs, warps, nullptr, nullptr, nullptr, nullptr, nullptr);
  state.regions[0]->emplaceBlock();
}

LogicalResult KernelOp::verify() {
  if (getJobs() > INT32_MAX)
    return emitOpError() << "expects at most " << INT32_MAX << " jobs, got " << getJobs();
  uint64_t cluster = getCluster().value_or(1);
  if (getJobs() % cluster != 0 || getCtas().value_or(cluster) % cluster != 0)
    return emitOpError() << "expects jobs and CTAs in whole clusters of " << cluster;
  if (failed(verifyRoles(*this)))
    return failure();
  WalkResult walk =
      getRegion().walk([](Operation *op) { return WalkResult(verifyTileResults(op)); });
  return failure(walk.wasInterrupted());
}

void RoleOp::build(OpBuilder &builder, OperationState &state, int64_t warps,
                   std::optional<int64_t> registers) {
  build(builder, state, builder.getI64IntegerAttr(warps),
        registers ? builder.getI64IntegerAttr(*registers) : nullptr, UnitAttr(), IntegerAttr());
  state.regions[0]->emplaceBlock();
}

LogicalResult RoleOp::verify() {
  if (getTeams() == 1)
    return success();
  if (getWarps() != kWarpgroupWarps)
    return emitOpError() << "expects teams of " << kWarpgroupWarps << " warps, got " << getWarps();
  WalkResult walk = getRegion().walk([](Operation *op) -> WalkResult {
    if (isa<AcquireOp, ExchangeOp, SendOp, PostOp>(op))
      return op->emitOpError("cannot be in a role with teams");
    return WalkResult::advance();
  });
  return failure(walk.wasInterrupted());
}

LogicalResult TeamOp::verify() {
  return (*this)->getParentOfType<RoleOp>() ? success() : emitOpError("must be in a role");
}

LogicalResult ApplyOp::verify() { return verifyMap(*this, getMap(), 0, getSymbols(), 1); }

LogicalResult IndexOp::verify() {
  if (!getType().getElementType().isInteger(32) && !getType().getElementType().isInteger(64))
    return emitOpError("gives i32 or i64");
  return verifyMap(*this, getMap(), getType().getRank(), getSymbols(), 1);
}

LogicalResult InsideOp::verify() {
  if (!getType().getElementType().isInteger(1))
    return emitOpError("gives i1");
  return verifySet(*this, getSet(), getType().getRank(), getSymbols());
}

LogicalResult LoadOp::verifySymbolUses(SymbolTableCollection &table) {
  return verifyAccess(*this, getType(), table);
}

LogicalResult StoreOp::verifySymbolUses(SymbolTableCollection &table) {
  return verifyAccess(*this, getValue().getType(), table);
}

LogicalResult ReduceOp::inferReturnTypes(MLIRContext *, std::optional<Location> location,
                                         Adaptor adaptor, SmallVectorImpl<Type> &types) {
  Type source = adaptor.getSource().getType();
  if (!isTile(source) || !isCombinable(getElementTypeOrSelf(source)))
    return emitOptionalError(location, "expects a tile of f32, f64, i32 or i64, got ", source);
  for (int64_t dim : adaptor.getDims())
    if (dim < 0 || dim >= cast<ShapedType>(source).getRank())
      return emitOptionalError(location, source, " has no dimension ", dim);
  types.push_back(reducedType(source, adaptor.getDims()));
  return success();
}

LogicalResult ScanOp::verify() {
  if (!isCombinable(getType().getElementType()))
    return emitOpError("expects a tile of f32, f64, i32 or i64");
  Layout layout = layoutOf(getType());
  if (getDim() >= static_cast<uint64_t>(layout.rank))
    return emitOpError() << "has no dimension " << getDim();
  // The thread bits along the dimension must be neighbours, in order.
  int64_t previous = 0;
  for (Basis basis : llvm::concat<const Basis>(layout.lanes, layout.warps)) {
    if (basis.step == 0 || static_cast<uint64_t>(basis.dim) != getDim())
      continue;
    if (previous != 0 && basis.step != previous * 2)
      return emitOpError("expects lanes, then warps, to follow each other along the dimension");
    previous = basis.step;
  }
  return success();
}

LogicalResult BroadcastOp::verify() {
  SmallVector<int64_t> dims;
  for (auto [dim, extent] : llvm::enumerate(getSource().getType().getShape()))
    if (extent == 1 && std::cmp_less(dim, getType().getRank()))
      dims.push_back(static_cast<int64_t>(dim));
  if (reducedType(getType(), dims) != getSource().getType())
    return emitOpError() << "expects a source of " << reducedType(getType(), dims);
  return success();
}

LogicalResult ExchangeOp::verifySymbolUses(SymbolTableCollection &table) {
  auto kernel = (*this)->getParentOfType<KernelOp>();
  Coordinates joined(getSource().getType().getShape());
  if (!kernel || getDim() >= joined.size() || !isCombinable(getType().getElementType()) ||
      (getBuffer() && !getType().getElementType().isF32()))
    return emitOpError(
        "expects a kernel around it, a dimension of its source, and f32 elements, or "
        "in a cluster f64, i32 or i64");
  joined[getDim()] *=
      static_cast<int64_t>(getBuffer() ? kernel.getJobs() : kernel.getCluster().value_or(1));
  if (getType().getShape() != ArrayRef(joined))
    return emitOpError() << "expects a result of shape " << ArrayRef(joined);
  if (!getBuffer()) {
    if (layoutOf(getSource().getType()).copyBits() >= kWarpSize)
      return emitOpError("expects every warp to send, since that shows it has read the last tile");
    return success();
  }
  FailureOr<BufferOp> mailbox =
      verifyBuffer(*this, table, getBufferAttr(), getType().getElementType());
  if (failed(mailbox))
    return failure();
  ArrayRef<int64_t> shape = mailbox->getShape();
  if (kernel.getCtas() || !getRound() || shape.empty() || shape.drop_front() != ArrayRef(joined) ||
      !rangeOf(getRound()).within(Interval::below(shape[0])))
    return emitOpError("expects a CTA for each job, and a mailbox with a result for each round");
  return success();
}

LogicalResult RelabelOp::verify() {
  Layout from = layoutOf(getSource().getType());
  Layout to = layoutOf(getType());
  if (from.registerCount(getSource().getType().getShape()) !=
      to.registerCount(getType().getShape()))
    return emitOpError("must keep the number of registers");
  return success();
}

LogicalResult ExtractOp::verify() {
  RankedTensorType whole = getSource().getType();
  if (whole.getEncoding() != getType().getEncoding() || std::ssize(getOffsets()) != whole.getRank())
    return emitOpError("must keep the layout, and have an offset for each dimension");
  for (auto [offset, extent, wholeExtent, block] :
       llvm::zip(getOffsets(), getType().getShape(), whole.getShape(), layoutOf(whole).block()))
    if (offset < 0 || offset % block != 0 || offset + extent > wholeExtent)
      return emitOpError() << "expects a multiple of " << block << " in [0, "
                           << wholeExtent - extent << "], got " << offset;
  return success();
}

} // namespace kix::tile
