#include "Cell.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace kix::contraction {
namespace {

/// The operands of a commutative op in both orders, or none if another op gives `value`.
template <typename Op>
SmallVector<std::pair<Value, Value>, 2> operandOrders(Value value) {
  auto op = value.getDefiningOp<Op>();
  if (!op)
    return {};
  return {{op.getLhs(), op.getRhs()}, {op.getRhs(), op.getLhs()}};
}

/// The x of 1 / (1 + exp(-x)), or null.
Value sigmoidArgument(Value value) {
  auto division = value.getDefiningOp<arith::DivFOp>();
  if (!division || !matchPattern(division.getLhs(), m_OneFloat()))
    return nullptr;
  for (auto [one, other] : operandOrders<arith::AddFOp>(division.getRhs())) {
    auto power = other.getDefiningOp<math::ExpOp>();
    auto negated = power ? power.getOperand().getDefiningOp<arith::NegFOp>() : nullptr;
    if (negated && matchPattern(one, m_OneFloat()))
      return negated.getOperand();
  }
  return nullptr;
}

StateBound boundOf(Value value, Value state) {
  if (value == state)
    return StateBound::OneOrInitial;
  if (value.getDefiningOp<math::TanhOp>() || sigmoidArgument(value))
    return StateBound::One;
  for (auto [factor, other] : operandOrders<arith::MulFOp>(value))
    if (factor.getDefiningOp<math::TanhOp>() || sigmoidArgument(factor))
      return boundOf(other, state);
  // from + weight * (to - from) lies between its ends.
  for (auto [from, change] : operandOrders<arith::AddFOp>(value))
    for (auto [weight, distance] : operandOrders<arith::MulFOp>(change))
      if (auto ends = distance.getDefiningOp<arith::SubFOp>();
          ends && ends.getRhs() == from && sigmoidArgument(weight))
        return std::max(boundOf(from, state), boundOf(ends.getLhs(), state));
  return StateBound::None;
}

} // namespace

StateBound boundOf(RecurOp op) {
  return boundOf(emittedValues(op.getCell())[0], op.getCell().getArgument(op.getGates()));
}

bool haveOneCell(RecurOp first, RecurOp second) {
  if (first.getGates() != second.getGates() || first.getResultTypes() != second.getResultTypes())
    return false;
  IRMapping twins;
  twins.map(first.getCell().getArguments(), second.getCell().getArguments());
  auto areTwins = [&](Operation &own, Operation &other) {
    twins.map(own.getResults(), other.getResults());
    if (own.getName() != other.getName() || own.getResultTypes() != other.getResultTypes())
      return false;
    return isa<ReadOp>(own) ||
           (own.getAttrDictionary() == other.getAttrDictionary() &&
            llvm::all_of_zip(own.getOperands(), other.getOperands(),
                             [&](Value a, Value b) { return twins.lookupOrNull(a) == b; }));
  };
  return llvm::all_of_zip(first.getCell().front(), second.getCell().front(), areTwins);
}

bool chooseApproximation(KnobSet &knobs, tile::Arithmetic arithmetic) {
  return tile::termCount(arithmetic) == 1 && knobs.flag("approximate", true);
}

Values evaluateCell(Builder &b, ElementEmitter &emitter, RecurOp op, ValueRange products,
                    ValueRange states, bool approximate) {
  for (auto [argument, tile] :
       llvm::zip_equal(op.getCell().getArguments(), llvm::concat<Value>(products, states)))
    emitter.bind(argument, tile);
  if (!approximate)
    return emitter.evaluate(op.getCell());

  auto tanh = [&](Value tile) { return math::TanhOp::create(b, tile, arith::FastMathFlags::afn); };
  for (Operation &scalarOp : op.getCell().front().without_terminator()) {
    Value result = scalarOp.getResult(0);
    if (!result.getType().isF32())
      continue;
    if (isa<math::TanhOp>(scalarOp)) {
      emitter.bind(result, tanh(emitter.tileOf(scalarOp.getOperand(0))));
    } else if (Value argument = sigmoidArgument(result)) {
      Value half = emitter.constant(b.getF32FloatAttr(0.5F));
      Value centred = tanh(multiply(b, emitter.tileOf(argument), half));
      emitter.bind(result, math::FmaOp::create(b, centred, half, half));
    }
  }
  return emitter.evaluate(op.getCell());
}

} // namespace kix::contraction
