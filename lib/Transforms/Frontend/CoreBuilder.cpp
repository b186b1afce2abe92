#include "CoreBuilder.h"

#include "kix/Dialect/Kix/KixAttributes.h"

using namespace mlir;

namespace kix::frontend {
namespace {

/// Reduced dimensions of extent 1 are left out of an op, unless it has no other.
Shape keptExtents(ArrayRef<int64_t> extents) {
  Shape kept = llvm::filter_to_vector(extents, [](int64_t extent) { return extent != 1; });
  return kept.empty() ? Shape{1} : kept;
}

double identityOf(Combiner combiner) {
  switch (combiner) {
  case Combiner::Sum:
    return 0;
  case Combiner::Product:
    return 1;
  case Combiner::Max:
    return -INFINITY;
  case Combiner::Min:
    return INFINITY;
  default:
    return NAN;
  }
}

/// Fills `region` and gives the type that it emits.
Type fill(Region &region, Location location, ArrayRef<int64_t> shape, ArrayRef<int64_t> extents,
          BodyFn fn) {
  Body body(region, location, shape, extents);
  Scalar value = fn(body);
  body.emit(value);
  return value.type();
}

} // namespace

Shape shapeOf(Value tensor) { return Shape(cast<ShapedType>(tensor.getType()).getShape()); }

Type wideTypeOf(Type type) {
  Type element = getElementTypeOrSelf(type);
  if (element.isInteger(1) || element.getIntOrFloatBitWidth() >= 32)
    return element;
  Builder builder(type.getContext());
  return isa<FloatType>(element) ? Type(builder.getF32Type()) : builder.getI32Type();
}

Type storedTypeOf(Type type) {
  Type element = getElementTypeOrSelf(type);
  return element.isUnsignedInteger() ? IntegerType::get(type.getContext(), 8) : element;
}

Body::Body(Region &region, Location location, ArrayRef<int64_t> shape, ArrayRef<int64_t> extents)
    : builder(location.getContext()), location(location), ranges(Ranges::ofShape(shape)) {
  builder.setInsertionPointToEnd(&region.emplaceBlock());
  for (unsigned d = 0; d < shape.size(); ++d)
    outer.push_back(builder.getAffineDimExpr(d));
  for (int64_t extent : extents) {
    inner.push_back(extent == 1 ? fixed(0) : builder.getAffineDimExpr(ranges.dims.size()));
    if (extent != 1)
      ranges.dims.push_back(Interval::below(extent));
  }
  if (!extents.empty() && ranges.dims.size() == shape.size())
    ranges.dims.push_back(Interval::below(1));
}

AffineExpr Body::fixed(int64_t index) const {
  return getAffineConstantExpr(index, location.getContext());
}

AffineExpr Body::symbol(Value index) {
  symbols.push_back(index);
  return builder.getAffineSymbolExpr(symbols.size() - 1);
}

Indices Body::broadcast(Value tensor, ArrayRef<AffineExpr> indices) const {
  Shape shape = shapeOf(tensor);
  Indices result(indices.take_back(shape.size()));
  for (auto [index, extent] : llvm::zip(result, shape))
    if (extent == 1)
      index = fixed(0);
  return result;
}

Scalar Body::read(Value tensor, ArrayRef<AffineExpr> indices) {
  Type type = storedTypeOf(tensor.getType());
  if (llvm::is_contained(shapeOf(tensor), 0))
    return constant(type, 0.0);
  SmallVector<Value> used;
  Indices renumbered;
  for (auto [position, value] : llvm::enumerate(symbols)) {
    renumbered.push_back(builder.getAffineSymbolExpr(used.size()));
    if (llvm::any_of(indices, [&](AffineExpr e) { return e.isFunctionOfSymbol(position); }))
      used.push_back(value);
  }
  Indices results = llvm::map_to_vector(
      indices, [&](AffineExpr e) { return simplify(e.replaceSymbols(renumbered), ranges); });
  auto map = AffineMap::get(ranges.dims.size(), used.size(), results, builder.getContext());
  return ReadOp::create(builder, location, type, tensor, map, used).getResult();
}

Scalar Body::load(Value tensor, ArrayRef<AffineExpr> indices) {
  Scalar element = read(tensor, indices);
  Type wide = wideTypeOf(tensor.getType());
  if (getElementTypeOrSelf(tensor).isUnsignedInteger())
    return element.build<arith::ExtUIOp>(wide, Value(element));
  return element.to(wide);
}

Scalar Body::index(AffineExpr expr) {
  auto map = AffineMap::get(ranges.dims.size(), 0, simplify(expr, ranges));
  return IndexOp::create(builder, location, builder.getI64Type(), map).getResult();
}

Scalar Body::inside(ArrayRef<AffineExpr> conditions) {
  std::optional<Conditions> open = simplifyConditions(conditions, ranges);
  if (!open || open->empty())
    return constant(builder.getI1Type(), open ? 1.0 : 0.0);
  IntegerSet set = toIntegerSet(*open, ranges.dims.size(), 0);
  return InsideOp::create(builder, location, builder.getI1Type(), set).getResult();
}

Scalar Body::constant(Type type, double number) {
  return Scalar::constant(builder, location, type, number);
}

Scalar Body::constant(Type type, Attribute number) {
  Scalar rounded = constant(type, realOf(number));
  bool isExact = rounded.isFloat() || rounded.isBool();
  return isExact ? rounded : rounded.likeBits(integerOf(number));
}

Scalar Body::argument(Type type) { return builder.getBlock()->addArgument(type, location); }

void Body::emit(ArrayRef<Scalar> values) {
  Operation *end = EmitOp::create(builder, location, llvm::to_vector_of<Value>(values));
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(*builder.getBlock())))
    if (&op != end && op.use_empty())
      op.erase();
}

CoreBuilder::CoreBuilder(Operation *op)
    : builder(op), location(op->getLoc()), origin(op->getAttrOfType<StringAttr>("origin")) {}

Value CoreBuilder::map(ArrayRef<int64_t> shape, BodyFn fn) {
  Region body;
  Type element = fill(body, location, shape, {}, fn);
  auto op = MapOp::create(builder, location, RankedTensorType::get(shape, element), origin);
  op.getBody().takeBody(body);
  return op;
}

Value CoreBuilder::map(Type tensorType, BodyFn fn) {
  Value result = map(cast<ShapedType>(tensorType).getShape(),
                     [&](Body &body) { return fn(body).to(storedTypeOf(tensorType)); });
  result.setType(tensorType); // Later readers must still see that a u8 is one.
  return result;
}

Value CoreBuilder::convert(Value tensor, Type tensorType) {
  if (tensor.getType() == tensorType)
    return tensor;
  return map(tensorType, [&](Body &body) { return body.load(tensor, body.outer); });
}

SmallVector<Value, 2> CoreBuilder::foldAll(Combiner combiner, ArrayRef<int64_t> shape,
                                           ArrayRef<int64_t> extents, BodyFn fn) {
  Region body;
  Type element = fill(body, location, shape, extents.empty() ? Shape{1} : Shape(extents), fn);
  size_t count = combiner == Combiner::Moments ? 2 : 1;
  if (llvm::is_contained(extents, 0)) {
    auto identity = [&](Body &empty) { return empty.constant(element, identityOf(combiner)); };
    return SmallVector<Value, 2>(count, map(shape, identity));
  }
  if (combiner == Combiner::ArgMax || combiner == Combiner::ArgMin)
    element = builder.getI64Type();
  SmallVector<Type> types(count, RankedTensorType::get(shape, element));
  auto op = FoldOp::create(builder, location, types, combiner, keptExtents(extents), origin);
  op.getBody().takeBody(body);
  return SmallVector<Value, 2>(op->getResults());
}

Value CoreBuilder::prefix(Combiner combiner, ArrayRef<int64_t> shape, int64_t axis, BodyFn fn) {
  Region body;
  Type type = RankedTensorType::get(shape, fill(body, location, shape, {}, fn));
  auto op = PrefixOp::create(builder, location, type, combiner, axis, origin);
  op.getBody().takeBody(body);
  return op;
}

Value CoreBuilder::products(std::optional<ProductClass> kind, Type type, ArrayRef<int64_t> shape,
                            ArrayRef<int64_t> extents, BodyFn lhs, BodyFn rhs) {
  Type wide = wideTypeOf(type);
  if (!kind || !wide.isF32() || llvm::is_contained(extents, 0))
    return fold(Combiner::Sum, shape, extents, [&](Body &body) {
      Scalar left = lhs(body).to(wide);
      return left * rhs(body).to(wide);
    });
  auto op = ContractOp::create(builder, location, RankedTensorType::get(shape, wide), *kind,
                               keptExtents(extents), origin);
  fill(op.getLhs(), location, shape, extents, lhs);
  fill(op.getRhs(), location, shape, extents, rhs);
  return op;
}

RecurOp CoreBuilder::recur(int64_t gates, int states, ArrayRef<int64_t> shape) {
  SmallVector<Type> types(states, RankedTensorType::get(shape, builder.getF32Type()));
  return RecurOp::create(builder, location, types, gates, origin);
}

} // namespace kix::frontend
