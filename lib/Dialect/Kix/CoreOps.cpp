#include "kix/Dialect/Kix/CoreOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

#include "kix/Dialect/Kix/CoreEnums.cpp.inc"
#include "kix/Dialect/Kix/CoreInterfaces.cpp.inc"

#define GET_OP_CLASSES
#include "kix/Dialect/Kix/CoreOps.cpp.inc"

namespace kix {
namespace {

ArrayRef<int64_t> shapeOf(Value tensor) { return cast<ShapedType>(tensor.getType()).getShape(); }

SmallVector<int64_t> joined(ArrayRef<int64_t> first, ArrayRef<int64_t> second) {
  return llvm::to_vector(llvm::concat<const int64_t>(first, second));
}

/// The expressions of a read, an index or an inside, with how many dimensions they take.
std::optional<std::pair<ArrayRef<AffineExpr>, unsigned>> indexingOf(Operation &op) {
  if (auto read = dyn_cast<ReadOp>(op))
    return {{read.getMap().getResults(), read.getMap().getNumDims()}};
  if (auto index = dyn_cast<IndexOp>(op))
    return {{index.getMap().getResults(), index.getMap().getNumDims()}};
  if (auto inside = dyn_cast<InsideOp>(op))
    return {{inside.getSet().getConstraints(), inside.getSet().getNumDims()}};
  return std::nullopt;
}

LogicalResult verifyScalarOp(Operation &op, size_t rank) {
  if (!isa<ReadOp, IndexOp, InsideOp, EmitOp>(op) &&
      !isa_and_present<arith::ArithDialect, math::MathDialect>(op.getDialect()))
    return op.emitOpError("cannot be in a scalar body");
  if (op.getNumResults() > 1 ||
      llvm::any_of(op.getResultTypes(), [](Type type) { return !type.isIntOrFloat(); }))
    return op.emitOpError("must give one integer or float in a scalar body");
  for (Value operand : op.getOperands().drop_front(isa<ReadOp>(op) ? 1 : 0))
    if (operand.getParentBlock() != op.getBlock())
      return op.emitOpError("uses a scalar from outside its body");
  if (auto indexing = indexingOf(op)) {
    if (indexing->second != rank)
      return op.emitOpError() << "expects " << rank << " dimensions, got " << indexing->second;
    if (!llvm::all_of(indexing->first, isIndexExpr))
      return op.emitOpError("may multiply only by constants, and divide by positive ones");
  }
  return success();
}

LogicalResult verifyBody(Region &body, size_t values, size_t arguments = 0) {
  Operation *owner = body.getParentOp();
  if (body.getNumArguments() != arguments)
    return owner->emitOpError() << "expects " << arguments << " block arguments, got "
                                << body.getNumArguments();
  auto emit = dyn_cast<EmitOp>(body.front().back());
  if (!emit || emit.getValues().size() != values)
    return owner->emitOpError() << "expects a body that emits " << values << " values";
  size_t rank = iterationShapeOf(body).size();
  for (Operation &op : body.front())
    if (failed(verifyScalarOp(op, rank)))
      return failure();
  return success();
}

LogicalResult verifyElementType(Value result, Type expected) {
  if (getElementTypeOrSelf(result) == expected)
    return success();
  return result.getDefiningOp()->emitOpError()
         << "expects a result of " << expected << ", got " << result.getType();
}

LogicalResult verifyExtents(Operation *op, ArrayRef<int64_t> extents) {
  if (llvm::any_of(extents, [](int64_t extent) { return extent < 0; }))
    return op->emitOpError() << "expects extents of at least 0, got " << extents;
  return success();
}

LogicalResult verifyCombinable(Operation *op, Type type) {
  if (type.isF32() || type.isF64() || type.isInteger(32) || type.isInteger(64))
    return success();
  return op->emitOpError() << "combines f32, f64, i32 or i64, got " << type;
}

} // namespace

void KixDialect::registerCoreOps() {
  addOperations<
#define GET_OP_LIST
#include "kix/Dialect/Kix/CoreOps.cpp.inc"
      >();
}

SmallVector<int64_t> iterationShapeOf(Region &body) {
  return cast<CoreOp>(body.getParentOp()).getIterationShape(body);
}

ValueRange emittedValues(Region &body) { return body.front().back().getOperands(); }

bool usesDim(Region &body, unsigned dim) {
  return llvm::any_of(body.front(), [&](Operation &op) {
    auto indexing = indexingOf(op);
    return indexing && llvm::any_of(indexing->first,
                                    [&](AffineExpr expr) { return expr.isFunctionOfDim(dim); });
  });
}

SmallVector<int64_t> MapOp::getIterationShape(Region &) {
  return llvm::to_vector(shapeOf(getResult()));
}

LogicalResult MapOp::verifyRegions() {
  if (failed(verifyBody(getBody(), 1)))
    return failure();
  return verifyElementType(getResult(), emittedValues(getBody())[0].getType());
}

SmallVector<int64_t> FoldOp::getIterationShape(Region &) {
  return joined(shapeOf(getResult(0)), getExtents());
}

LogicalResult FoldOp::verifyRegions() {
  size_t results = getCombiner() == Combiner::Moments ? 2 : 1;
  if (getNumResults() != results || !llvm::all_equal(getResultTypes()))
    return emitOpError() << "expects " << results << " results of one type";
  if (failed(verifyExtents(*this, getExtents())) || failed(verifyBody(getBody(), 1)))
    return failure();
  Type element = emittedValues(getBody())[0].getType();
  if (failed(verifyCombinable(*this, element)))
    return failure();
  if (getCombiner() == Combiner::Moments && !isa<FloatType>(element))
    return emitOpError() << "takes moments of floats, got " << element;
  bool givesPosition = getCombiner() == Combiner::ArgMax || getCombiner() == Combiner::ArgMin;
  return verifyElementType(getResult(0),
                           givesPosition ? IntegerType::get(getContext(), 64) : element);
}

SmallVector<int64_t> PrefixOp::getIterationShape(Region &) {
  return llvm::to_vector(shapeOf(getResult()));
}

LogicalResult PrefixOp::verifyRegions() {
  if (getCombiner() > Combiner::Min)
    return emitOpError("scans with sum, product, max or min");
  if (getAxis() >= shapeOf(getResult()).size())
    return emitOpError() << "expects an axis below " << shapeOf(getResult()).size() << ", got "
                         << getAxis();
  if (failed(verifyBody(getBody(), 1)))
    return failure();
  Type element = emittedValues(getBody())[0].getType();
  return success(succeeded(verifyCombinable(*this, element)) &&
                 succeeded(verifyElementType(getResult(), element)));
}

SmallVector<int64_t> ContractOp::getIterationShape(Region &) {
  return joined(shapeOf(getResult()), getExtents());
}

LogicalResult ContractOp::verifyRegions() {
  if (failed(verifyExtents(*this, getExtents())) || failed(verifyBody(getLhs(), 1)) ||
      failed(verifyBody(getRhs(), 1)))
    return failure();
  Type lhs = emittedValues(getLhs())[0].getType();
  Type rhs = emittedValues(getRhs())[0].getType();
  if (lhs != rhs || !(lhs.isF32() || lhs.isF16() || lhs.isBF16()))
    return emitOpError() << "multiplies two f32, f16 or bf16, got " << lhs << " and " << rhs;
  return success();
}

SmallVector<int64_t> RecurOp::getIterationShape(Region &body) {
  ArrayRef<int64_t> shape = shapeOf(getResult(0));
  if (&body == &getWeights())
    return {static_cast<int64_t>(getGates()), shape[2], shape[2]};
  return llvm::to_vector(&body == &getInitial() ? shape.drop_front() : shape);
}

LogicalResult RecurOp::verifyRegions() {
  size_t states = getNumResults();
  if (states == 0 || !llvm::all_equal(getResultTypes()) || shapeOf(getResult(0)).size() != 3)
    return emitOpError("expects results of one shape [steps, batch, units]");
  if (getGatesAttr().getInt() < 1)
    return emitOpError("expects at least one gate");
  if (failed(verifyBody(getWeights(), 1)) || failed(verifyBody(getInitial(), states)) ||
      failed(verifyBody(getCell(), states, getGates() + states)))
    return failure();
  auto isF32 = [](Type type) { return type.isF32(); };
  for (Region *body : getRegions())
    if (!llvm::all_of(emittedValues(*body).getTypes(), isF32) ||
        !llvm::all_of(body->getArgumentTypes(), isF32))
      return emitOpError("expects bodies that take and give f32");
  return success();
}

LogicalResult FusedOp::verifyRegions() {
  Block &block = getBody().front();
  auto store = block.empty() ? nullptr : dyn_cast<StoreOp>(block.back());
  if (!store || store.getValues().size() != getNumResults() ||
      store.getMaps().size() != getNumResults())
    return emitOpError("expects to end by storing a value, with a map, for each result");
  if (!llvm::all_of(block.without_terminator(), llvm::IsaPred<CoreOp>))
    return emitOpError("may hold only core ops");
  for (auto [value, map, result] :
       llvm::zip(store.getValues(), store.getMaps().getAsValueRange<AffineMapAttr>(), getResults()))
    if (value.getParentBlock() != &block ||
        getElementTypeOrSelf(value) != getElementTypeOrSelf(result) ||
        map.getNumDims() != shapeOf(value).size() || map.getNumResults() != shapeOf(result).size())
      return emitOpError() << "cannot store " << value.getType() << " to " << result.getType()
                           << " by " << AffineMapAttr::get(map);
  return success();
}

LogicalResult ReadOp::verify() {
  if (getMap().getNumResults() != shapeOf(getSource()).size())
    return emitOpError() << "expects " << shapeOf(getSource()).size() << " indices, got "
                         << getMap().getNumResults();
  if (getMap().getNumSymbols() != getSymbols().size())
    return emitOpError() << "expects " << getMap().getNumSymbols() << " symbols, got "
                         << getSymbols().size();
  return success();
}

LogicalResult IndexOp::verify() {
  if (getMap().getNumResults() != 1 || getMap().getNumSymbols() != 0)
    return emitOpError("expects one expression without symbols");
  return success();
}

LogicalResult InsideOp::verify() {
  if (getSet().getNumSymbols() != 0)
    return emitOpError("expects a set without symbols");
  return success();
}

} // namespace kix
