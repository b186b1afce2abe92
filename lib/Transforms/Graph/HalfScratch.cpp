#include "HalfScratch.h"

#include "BodyBuilder.h"

using namespace mlir;

namespace kix {
namespace {

/// The bound is scaled into [2^14, 2^15), which leaves a factor of two for rounding.
constexpr int kScaledExponent = 14;
constexpr int kExponentBias = 127;
constexpr int kMantissaBits = 23;

/// The tensor that a moments fold takes as it is, or null.
Value inputOf(FoldOp fold) {
  auto read = emittedValues(fold.getBody())[0].getDefiningOp<ReadOp>();
  return read && fold.getCombiner() == Combiner::Moments ? read.getSource() : nullptr;
}

bool isReadOf(Value value, Value tensor) {
  auto read = value.getDefiningOp<ReadOp>();
  return read && read.getSource() == tensor;
}

bool isDeviation(Operation *op, FoldOp fold) {
  return isa<arith::SubFOp>(op) && isReadOf(op->getOperand(0), inputOf(fold)) &&
         isReadOf(op->getOperand(1), fold.getResult(0));
}

/// Bounds the magnitude of each value of `block` that depends on a deviation, by `bound`, which
/// takes the op and those of its operands. False if the input is used in another way.
bool propagateBounds(Block &block, FoldOp fold, function_ref<void(Operation *)> bound) {
  DenseSet<Value> varying;
  for (Operation &op : block) {
    if (isa<EmitOp>(op))
      break;
    auto usesInput = [&](Value operand) { return isReadOf(operand, inputOf(fold)); };
    bool varies =
        llvm::any_of(op.getOperands(), [&](Value operand) { return varying.contains(operand); });
    if (!isDeviation(&op, fold)) {
      if (llvm::any_of(op.getOperands(), usesInput) ||
          (varies &&
           !isa<arith::AddFOp, arith::SubFOp, arith::MulFOp, arith::NegFOp, arith::MaximumFOp>(op)))
        return false;
      if (!varies)
        continue;
    }
    varying.insert(op.getResult(0));
    bound(&op);
  }
  return varying.contains(block.back().getOperand(0));
}

Value boundOf(BodyBuilder &body, Normalization norm) {
  ImplicitLocOpBuilder &builder = body.builder();
  auto number = [&](double value) {
    return body.constant(builder.getF32FloatAttr(static_cast<float>(value)));
  };
  auto magnitude = [&](Value value) { return body.create<math::AbsFOp>(value); };
  // The terms beside the root cover a variance that underflows, and the rounding of the mean.
  Value variance = body.create<arith::AddFOp>(body.read(norm.fold.getResult(1), body.here()),
                                              number(std::numeric_limits<float>::min()));
  Value deviation = body.create<math::FmaOp>(
      body.create<math::SqrtOp>(variance), number(std::sqrt(productOf(norm.fold.getExtents()))),
      body.create<arith::MulFOp>(magnitude(body.read(norm.fold.getResult(0), body.here())),
                                 number(0x1p-20)));

  // All else that the map uses is the same along the row, so its first position stands for all.
  Indices first = body.here().indices;
  first.push_back(builder.getAffineConstantExpr(0));
  Point point{compose(norm.frame.fromFrame, first, extentsOf(norm.fold.getResult(0)))};
  DenseMap<Value, Value> bounds;
  auto of = [&](Value value) {
    Value known = bounds.lookup(value);
    return known ? known : magnitude(body.copyScalar(value, point));
  };
  propagateBounds(norm.map.getBody().front(), norm.fold, [&](Operation *op) {
    Value bound = deviation;
    if (isa<arith::NegFOp>(op))
      bound = of(op->getOperand(0));
    else if (!isDeviation(op, norm.fold)) {
      Value a = of(op->getOperand(0));
      Value b = of(op->getOperand(1));
      bound = isa<arith::MulFOp>(op)       ? body.create<arith::MulFOp>(a, b)
              : isa<arith::MaximumFOp>(op) ? body.create<arith::MaximumFOp>(a, b)
                                           : body.create<arith::AddFOp>(a, b);
    }
    bounds[op->getResult(0)] = bound;
  });
  return bounds.at(emittedValues(norm.map.getBody())[0]);
}

/// The power of two that undoes the scaling of `bound`.
Value unitFor(BodyBuilder &body, Value bound) {
  ImplicitLocOpBuilder &builder = body.builder();
  auto integer = [&](int value) { return body.constant(builder.getI32IntegerAttr(value)); };
  Value bits =
      body.create<arith::BitcastOp>(builder.getI32Type(), body.create<math::AbsFOp>(bound));
  Value exponent = body.create<arith::ShRUIOp>(bits, integer(kMantissaBits));
  exponent = body.create<arith::MaxSIOp>(
      body.create<arith::SubIOp>(exponent, integer(kScaledExponent)), integer(1));
  return body.create<arith::BitcastOp>(
      builder.getF32Type(), body.create<arith::ShLIOp>(exponent, integer(kMantissaBits)));
}

Value invertPowerOfTwo(BodyBuilder &body, Value power) {
  ImplicitLocOpBuilder &builder = body.builder();
  Value twiceBias = body.constant(builder.getI32IntegerAttr(2 * kExponentBias << kMantissaBits));
  Value bits = body.create<arith::BitcastOp>(builder.getI32Type(), power);
  return body.create<arith::BitcastOp>(builder.getF32Type(),
                                       body.create<arith::SubIOp>(twiceBias, bits));
}

} // namespace

bool Normalization::fitsHalf(Precision precision) const {
  Normalization norm = *this;
  auto roundsToTf32 = [&](Operation *user) {
    auto contract = isa<ReadOp>(user) ? dyn_cast<ContractOp>(user->getParentOp()) : nullptr;
    return contract && emittedValues(*user->getParentRegion())[0] == user->getResult(0) &&
           (precision == Precision::Tf32 ||
            (precision == Precision::Eager &&
             contract.getProductClass() == ProductClass::Convolution));
  };
  if (!inputOf(fold) || !norm.map.getType().getElementType().isF32() ||
      !llvm::all_of(norm.map->getUsers(), roundsToTf32))
    return false;

  SmallVector<int64_t> space(extentsOf(norm.fold.getResult(0)));
  space.push_back(elementsOf(norm.map) / productOf(space));
  auto isSameAlongRow = [&](Operation &op) {
    auto read = dyn_cast<ReadOp>(op);
    if (!read)
      return !isa<IndexOp, InsideOp>(op);
    return read.getSource() == inputOf(fold) ||
           llvm::none_of(compose(read.getMap().getResults(), frame.fromFrame, space),
                         [&](AffineExpr index) { return index.isFunctionOfDim(space.size() - 1); });
  };
  Block &block = norm.map.getBody().front();
  return llvm::all_of(block, isSameAlongRow) && propagateBounds(block, fold, [](Operation *) {});
}

SmallVector<MapOp> Normalization::storeAsHalf() const {
  MapOp stored = map;
  Value mean = FoldOp(fold).getResult(0);
  Location location = stored.getLoc();
  OpBuilder builder(stored);
  MapOp unit = createMap(builder, location, mean.getType(), labelOf(stored) + ".unit",
                         [&](BodyBuilder &body) { return unitFor(body, boundOf(body, *this)); });
  MapOp scale = createMap(
      builder, location, mean.getType(), labelOf(stored) + ".scale",
      [&](BodyBuilder &body) { return invertPowerOfTwo(body, body.read(unit, body.here())); });

  Point row{Indices(ArrayRef(frame.toFrame).drop_back())};
  SmallVector<Operation *> readers = llvm::map_to_vector(stored->getUsers(), consumerOf);
  builder.setInsertionPointAfter(stored);
  MapOp restored = createMap(builder, location, stored.getType(), labelOf(stored),
                             [&](BodyBuilder &body) { return body.read(stored, body.here()); });
  stored.getResult().replaceUsesWithIf(
      restored, [&](OpOperand &use) { return use.getOwner()->getParentOp() != restored; });

  BodyBuilder narrow(location, extentsOf(stored));
  Value scaled = narrow.create<arith::MulFOp>(narrow.copy(stored.getBody(), narrow.here())[0],
                                              narrow.read(scale, row));
  narrow.finish(narrow.create<arith::TruncFOp>(builder.getF16Type(), scaled), stored.getBody());
  stored.getResult().setType(stored.getType().clone(builder.getF16Type()));

  BodyBuilder widen(location, extentsOf(stored));
  Value wide = widen.create<arith::ExtFOp>(builder.getF32Type(), widen.read(stored, widen.here()));
  widen.finish(widen.create<arith::MulFOp>(wide, widen.read(unit, row)), restored.getBody());
  for (Operation *reader : readers)
    rebuildBodies(reader, [&](MapOp other) { return other == restored; });
  restored.erase();
  return {unit, scale};
}

} // namespace kix
