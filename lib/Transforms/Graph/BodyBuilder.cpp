#include "BodyBuilder.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace kix {
namespace {

/// Integer arithmetic becomes an index expression only this far from overflow.
constexpr int64_t kMaxIndexValue = int64_t(1) << 30;

constexpr int64_t kMaxIndexNodes = 160;

bool isConstant(Value value) { return value.getDefiningOp<arith::ConstantOp>() != nullptr; }

bool isZero(Value value) {
  return matchPattern(value, m_PosZeroFloat()) || matchPattern(value, m_Zero());
}

Conditions conditionsOf(Value condition) {
  auto test = condition.getDefiningOp<InsideOp>();
  return test ? kix::conditionsOf(test.getSet()) : Conditions();
}

bool hasSymbols(AffineExpr expr) {
  return expr
      .walk([](AffineExpr part) {
        return isa<AffineSymbolExpr>(part) ? WalkResult::interrupt() : WalkResult::advance();
      })
      .wasInterrupted();
}

SmallVector<AffineExpr> compose(ArrayRef<AffineExpr> exprs, const Point &point,
                                unsigned ownSymbols = 0) {
  return llvm::map_to_vector(exprs, [&](AffineExpr expr) {
    return expr.shiftSymbols(ownSymbols, point.symbols.size()).replaceDims(point.indices);
  });
}

} // namespace

BodyBuilder::BodyBuilder(Location location, ArrayRef<int64_t> space)
    : opBuilder(location, location.getContext()), ranges(Ranges::ofShape(space)) {
  opBuilder.setInsertionPointToEnd(&block);
}

Point BodyBuilder::here() const { return {dimExprs(ranges.dims.size(), opBuilder.getContext())}; }

SmallVector<Value> BodyBuilder::copy(Region &body, const Point &point, ReadHook hook) {
  IRMapping copies = copyOps(body, point, hook);
  return llvm::map_to_vector(emittedValues(body),
                             [&](Value value) { return copies.lookup(value); });
}

Value BodyBuilder::copyScalar(Value scalar, const Point &point) {
  return copyOps(*scalar.getParentRegion(), point, nullptr).lookup(scalar);
}

IRMapping BodyBuilder::copyOps(Region &body, const Point &point, ReadHook hook) {
  IRMapping copies;
  for (BlockArgument argument : body.getArguments())
    copies.map(argument, block.addArgument(argument.getType(), argument.getLoc()));
  auto copyRead = [&](ReadOp original) {
    Point source{compose(original.getMap().getResults(), point, original.getSymbols().size()),
                 point.symbols};
    for (Value symbol : original.getSymbols())
      source.symbols.push_back(copies.lookup(symbol));
    for (AffineExpr &expr : source.indices)
      expr = simplify(expr, ranges);
    Value replaced = hook ? hook(original, source) : nullptr;
    return replaced ? replaced : read(original.getSource(), source);
  };
  for (Operation &op : body.front().without_terminator()) {
    Value value;
    if (auto original = dyn_cast<ReadOp>(op))
      value = copyRead(original);
    else if (auto position = dyn_cast<IndexOp>(op))
      value = index(compose(position.getMap().getResults(), point)[0], point.symbols);
    else if (auto test = dyn_cast<InsideOp>(op))
      value = inside(compose(kix::conditionsOf(test.getSet()), point), point.symbols);
    else
      value = add(opBuilder.clone(op, copies));
    copies.map(op.getResult(0), value);
  }
  return copies;
}

std::optional<Conditions> BodyBuilder::openBounds(Value tensor,
                                                  ArrayRef<AffineExpr> indices) const {
  if (elementsOf(tensor) == 0)
    return std::nullopt;
  return simplifyConditions(insideShape(indices, extentsOf(tensor)), ranges);
}

Value BodyBuilder::read(Value tensor, Point point) {
  // Symbols that are indices after all become expressions, and unused ones go.
  SmallVector<AffineExpr> replacements;
  SmallVector<Value> symbols;
  for (auto [number, symbol] : llvm::enumerate(point.symbols)) {
    AffineExpr known = exprOf(symbol);
    replacements.push_back(known ? known : opBuilder.getAffineSymbolExpr(symbols.size()));
    if (!known && llvm::any_of(point.indices,
                               [&](AffineExpr expr) { return expr.isFunctionOfSymbol(number); }))
      symbols.push_back(symbol);
  }
  for (AffineExpr &expr : point.indices)
    expr = simplify(expr.replaceSymbols(replacements), ranges);
  if (!openBounds(tensor, point.indices))
    return constant(opBuilder.getZeroAttr(getElementTypeOrSelf(tensor)));
  auto map = AffineMap::get(ranges.dims.size(), symbols.size(), point.indices, tensor.getContext());
  return table.unique(
      ReadOp::create(opBuilder, getElementTypeOrSelf(tensor), tensor, map, symbols));
}

Value BodyBuilder::readInlined(MapOp producer, const Point &point) {
  Value zero = constant(opBuilder.getZeroAttr(producer.getType().getElementType()));
  std::optional<Conditions> open = openBounds(producer, point.indices);
  if (!open)
    return zero;
  Value value = copy(producer.getBody(), point)[0];
  return create<arith::SelectOp>(inside(*open, point.symbols), value, zero);
}

Value BodyBuilder::constant(TypedAttr value) {
  return table.unique(arith::ConstantOp::create(opBuilder, value));
}

Value BodyBuilder::index(AffineExpr expr, ValueRange symbols) {
  expr = simplify(expr, ranges);
  if (auto literal = dyn_cast<AffineConstantExpr>(expr))
    return constant(opBuilder.getI64IntegerAttr(literal.getValue()));
  if (!hasSymbols(expr))
    return table.unique(IndexOp::create(opBuilder, opBuilder.getI64Type(),
                                        AffineMap::get(ranges.dims.size(), 0, expr)));
  if (auto symbol = dyn_cast<AffineSymbolExpr>(expr))
    return symbols[symbol.getPosition()];

  auto binary = cast<AffineBinaryOpExpr>(expr);
  Value left = index(binary.getLHS(), symbols);
  Value right = index(binary.getRHS(), symbols);
  if (expr.getKind() == AffineExprKind::Add)
    return create<arith::AddIOp>(left, right);
  if (expr.getKind() == AffineExprKind::Mul)
    return create<arith::MulIOp>(left, right);
  // The divisor is positive, so only a negative remainder needs mending.
  Value rest = create<arith::RemSIOp>(left, right);
  Value isNegative = create<arith::CmpIOp>(arith::CmpIPredicate::slt, rest,
                                           constant(opBuilder.getI64IntegerAttr(0)));
  rest = create<arith::SelectOp>(isNegative, create<arith::AddIOp>(rest, right), rest);
  if (expr.getKind() == AffineExprKind::Mod)
    return rest;
  return create<arith::DivSIOp>(create<arith::SubIOp>(left, rest), right);
}

Value BodyBuilder::inside(ArrayRef<AffineExpr> conditions, ValueRange symbols) {
  std::optional<Conditions> open = simplifyConditions(conditions, ranges);
  if (!open)
    return constant(opBuilder.getBoolAttr(false));
  Conditions affine = llvm::filter_to_vector(*open, std::not_fn(hasSymbols));
  Value holds = affine.empty()
                    ? constant(opBuilder.getBoolAttr(true))
                    : table.unique(InsideOp::create(opBuilder, opBuilder.getI1Type(),
                                                    toIntegerSet(affine, ranges.dims.size(), 0)));
  for (AffineExpr condition : llvm::make_filter_range(*open, hasSymbols)) {
    Value value = index(condition, symbols);
    Value zero = constant(opBuilder.getI64IntegerAttr(0));
    holds =
        create<arith::AndIOp>(holds, create<arith::CmpIOp>(arith::CmpIPredicate::sge, value, zero));
  }
  return holds;
}

AffineExpr BodyBuilder::exprOf(Value integer) const {
  AffineExpr expr;
  if (auto position = integer.getDefiningOp<IndexOp>())
    expr = position.getMap().getResult(0);
  else if (APInt literal;
           integer.getType().isInteger(64) && matchPattern(integer, m_ConstantInt(&literal)))
    expr = getAffineConstantExpr(literal.getSExtValue(), integer.getContext());
  return expr && rangeOf(expr, ranges).within({-kMaxIndexValue, kMaxIndexValue}) ? expr : nullptr;
}

Value BodyBuilder::add(Operation *op) {
  if (isa<arith::ConstantOp>(op))
    return table.unique(op);
  Value simpler = fold(op);
  if (!simpler && isa<arith::SelectOp>(op))
    simpler = simplifySelect(op->getOperand(0), op->getOperand(1), op->getOperand(2));
  if (!simpler)
    simpler = moveIntoSelect(op);
  if (!simpler && op->getNumOperands() == 2)
    simpler = isa<arith::DivFOp>(op) ? simplifyDivision(op->getOperand(0), op->getOperand(1))
                                     : simplifyIndexArithmetic(op);
  if (simpler) {
    op->erase();
    return simpler;
  }
  // Attempts may have added ops behind it, none of which uses it.
  op->moveBefore(&block, block.end());
  return table.unique(op);
}

Value BodyBuilder::fold(Operation *op) {
  // A folder may change the op in place, and then has more to do.
  for (int attempt = 0; attempt < 4; ++attempt) {
    SmallVector<OpFoldResult> results;
    if (failed(op->fold(results)))
      break;
    if (results.empty())
      continue;
    if (auto value = dyn_cast<Value>(results[0]))
      return value;
    auto literal = cast<Attribute>(results[0]);
    return isa<IntegerAttr, FloatAttr>(literal) ? constant(cast<TypedAttr>(literal)) : nullptr;
  }
  return nullptr;
}

/// Brings masks to one form: select(inside, value, constant).
Value BodyBuilder::simplifySelect(Value condition, Value ifTrue, Value ifFalse) {
  if (ifTrue.getType().isInteger(1) && isZero(ifTrue) && matchPattern(ifFalse, m_One()))
    return create<arith::XOrIOp>(condition, ifFalse);
  if (auto flip = condition.getDefiningOp<arith::XOrIOp>();
      flip && matchPattern(flip.getRhs(), m_One()))
    return create<arith::SelectOp>(Value(flip.getLhs()), ifFalse, ifTrue);
  Conditions conditions = conditionsOf(condition);
  if (conditions.empty())
    return nullptr;
  if (conditions.size() == 1 && isConstant(ifTrue) && !isConstant(ifFalse))
    return create<arith::SelectOp>(inside(-1 - conditions[0]), ifFalse, ifTrue);
  if (auto inner = ifTrue.getDefiningOp<arith::SelectOp>();
      inner && inner.getFalseValue() == ifFalse && !conditionsOf(inner.getCondition()).empty()) {
    conditions.append(conditionsOf(inner.getCondition()));
    return create<arith::SelectOp>(inside(conditions), inner.getTrueValue(), ifFalse);
  }
  // A read is zero outside its tensor by itself.
  if (auto loaded = ifTrue.getDefiningOp<ReadOp>(); loaded && isZero(ifFalse)) {
    Conditions bounds = *openBounds(loaded.getSource(), loaded.getMap().getResults());
    if (llvm::all_of(conditions, [&](AffineExpr c) { return llvm::is_contained(bounds, c); }))
      return ifTrue;
  }
  return nullptr;
}

/// f(select(c, x, k)) is select(c, f(x), f(k)), which keeps a mask outermost.
Value BodyBuilder::moveIntoSelect(Operation *op) {
  auto variable = llvm::filter_to_vector(op->getOperands(), std::not_fn(isConstant));
  auto select = variable.size() == 1 ? variable[0].getDefiningOp<arith::SelectOp>() : nullptr;
  if (!select || !isConstant(select.getFalseValue()))
    return nullptr;
  bool isMask = !conditionsOf(select.getCondition()).empty();
  if (!isConstant(select.getTrueValue()) && (!isMask || op->getResult(0).getType().isInteger(1)))
    return nullptr;
  auto applyTo = [&](Value arm) {
    IRMapping operands;
    operands.map(select.getResult(), arm);
    return add(opBuilder.clone(*op, operands));
  };
  Value ifFalse = applyTo(select.getFalseValue());
  if (!isConstant(ifFalse))
    return nullptr;
  Value ifTrue = applyTo(select.getTrueValue());
  if (isConstant(select.getTrueValue()) && !isConstant(ifTrue))
    return nullptr;
  return create<arith::SelectOp>(Value(select.getCondition()), ifTrue, ifFalse);
}

Value BodyBuilder::simplifyIndexArithmetic(Operation *op) {
  if (isa<arith::AndIOp>(op)) {
    Conditions both = conditionsOf(op->getOperand(0));
    Conditions second = conditionsOf(op->getOperand(1));
    if (both.empty() || second.empty())
      return nullptr;
    both.append(second);
    return inside(both);
  }
  AffineExpr a = exprOf(op->getOperand(0));
  AffineExpr b = exprOf(op->getOperand(1));
  if (!a || !b)
    return nullptr;
  if (isa<arith::AddIOp>(op))
    return index(a + b);
  if (isa<arith::SubIOp>(op))
    return index(a - b);
  if (isa<arith::MulIOp>(op) && isa<AffineConstantExpr>(b))
    return index(a * b);
  auto comparison = dyn_cast<arith::CmpIOp>(op);
  if (!comparison)
    return nullptr;
  switch (comparison.getPredicate()) {
  case arith::CmpIPredicate::sge:
    return inside(a - b);
  case arith::CmpIPredicate::sgt:
    return inside(a - b - 1);
  case arith::CmpIPredicate::sle:
    return inside(b - a);
  case arith::CmpIPredicate::slt:
    return inside(b - a - 1);
  case arith::CmpIPredicate::eq:
    return inside({a - b, b - a});
  default:
    return nullptr;
  }
}

Value BodyBuilder::simplifyDivision(Value dividend, Value divisor) {
  APFloat literal(0.0);
  APFloat inverse(0.0);
  if (!matchPattern(divisor, m_ConstantFloat(&literal)) || !literal.getExactInverse(&inverse))
    return nullptr;
  return create<arith::MulFOp>(dividend, constant(FloatAttr::get(divisor.getType(), inverse)));
}

void BodyBuilder::finish(ValueRange values, Region &body) {
  EmitOp::create(opBuilder, values);
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
    if (op.use_empty() && !isa<EmitOp>(op))
      op.erase();
  body.dropAllReferences();
  body.getBlocks().clear();
  Block &target = body.emplaceBlock();
  for (BlockArgument argument : block.getArguments())
    argument.replaceAllUsesWith(target.addArgument(argument.getType(), argument.getLoc()));
  target.getOperations().splice(target.end(), block.getOperations());
}

void rebuildBodies(Operation *op, function_ref<bool(MapOp)> inlines) {
  for (Region &body : op->getRegions()) {
    BodyBuilder builder(op->getLoc(), iterationShapeOf(body));
    auto hook = [&](ReadOp read, const Point &point) -> Value {
      auto producer = read.getSource().getDefiningOp<MapOp>();
      return producer && inlines(producer) ? builder.readInlined(producer, point) : nullptr;
    };
    builder.finish(builder.copy(body, builder.here(), hook), body);
  }
}

MapOp createMap(OpBuilder &builder, Location location, Type tensor, const Twine &label,
                function_ref<Value(BodyBuilder &)> build) {
  auto map = MapOp::create(builder, location, tensor, builder.getStringAttr(label));
  BodyBuilder body(location, extentsOf(map));
  body.finish(build(body), map.getBody());
  return map;
}

bool hasSmallIndices(MapOp map) {
  int64_t most = 0;
  for (ReadOp read : map.getBody().getOps<ReadOp>()) {
    int64_t nodes = 0;
    read.getMap().walkExprs([&](AffineExpr) { ++nodes; });
    most = std::max(most, nodes);
  }
  return most <= kMaxIndexNodes;
}

bool staysInside(ReadOp read) {
  std::optional<Conditions> open =
      simplifyConditions(insideShape(read.getMap().getResults(), extentsOf(read.getSource())),
                         Ranges::ofShape(iterationShapeOf(*read->getParentRegion())));
  return open && open->empty();
}

Operation *consumerOf(Operation *user) { return isa<ReadOp>(user) ? user->getParentOp() : user; }

Region *soleReaderOf(Value tensor) {
  Region *body = nullptr;
  for (Operation *user : tensor.getUsers()) {
    if (!isa<ReadOp>(user) || (body && body != user->getParentRegion()))
      return nullptr;
    body = user->getParentRegion();
  }
  return body;
}

StringRef labelOf(Operation *op) { return cast<CoreOp>(op).getOrigin(); }

} // namespace kix
