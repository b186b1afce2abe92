#include "kix/Dialect/Kix/Combine.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace kix {
namespace {

template <typename FloatOp, typename IntegerOp>
Value createForType(ImplicitLocOpBuilder &builder, Value a, Value b) {
  if (isa<FloatType>(getElementTypeOrSelf(a)))
    return FloatOp::create(builder, a, b);
  return IntegerOp::create(builder, a, b);
}

} // namespace

TypedAttr identityOf(Combiner combiner, Type element) {
  if (combiner == Combiner::Sum || combiner == Combiner::Product) {
    int value = combiner == Combiner::Product ? 1 : 0;
    if (isa<FloatType>(element))
      return FloatAttr::get(element, value);
    return IntegerAttr::get(element, value);
  }
  bool lowest = combiner == Combiner::Max;
  if (auto type = dyn_cast<FloatType>(element))
    return FloatAttr::get(type, APFloat::getInf(type.getFloatSemantics(), lowest));
  unsigned bits = element.getIntOrFloatBitWidth();
  return IntegerAttr::get(element,
                          lowest ? APInt::getSignedMinValue(bits) : APInt::getSignedMaxValue(bits));
}

Value combine(ImplicitLocOpBuilder &builder, Combiner combiner, Value a, Value b) {
  switch (combiner) {
  case Combiner::Sum:
    return createForType<arith::AddFOp, arith::AddIOp>(builder, a, b);
  case Combiner::Product:
    return createForType<arith::MulFOp, arith::MulIOp>(builder, a, b);
  case Combiner::Max:
    return createForType<arith::MaximumFOp, arith::MaxSIOp>(builder, a, b);
  default:
    return createForType<arith::MinimumFOp, arith::MinSIOp>(builder, a, b);
  }
}

} // namespace kix
