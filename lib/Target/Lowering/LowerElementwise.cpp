// arith and math ops, register by register.

#include "KernelLowering.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"

#include <numbers>

using namespace mlir;

namespace kix::lowering {
namespace {

/// The libdevice function for a float op, without its prefix and suffix; empty if LLVM has it.
StringRef libdeviceName(Operation *op) {
  if (isa<arith::RemFOp>(op))
    return "fmod";
  if (!isa<math::MathDialect>(op->getDialect()) ||
      !isa<FloatType>(getElementTypeOrSelf(op->getResult(0))) ||
      isa<math::AbsFOp, math::CopySignOp, math::FmaOp, math::FloorOp, math::CeilOp, math::TruncOp,
          math::RoundEvenOp>(op))
    return "";
  if (isa<math::PowFOp>(op))
    return "pow";
  return isa<math::FPowIOp>(op) ? "powi" : op->getName().stripDialect();
}

Value instruction(ThreadBuilder &b, StringRef opcode, ValueRange operands) {
  InlinePtx ptx;
  std::string text = opcode.str() + " " + ptx.result(b.getF32Type());
  for (Value operand : operands)
    text += ", " + ptx.input(operand);
  return ptx.emitPure(b, text + ";");
}

Value times(ThreadBuilder &b, Value value, float factor) {
  return arith::MulFOp::create(b, value, arith::ConstantOp::create(b, b.getF32FloatAttr(factor)),
                               arith::FastMathFlags::contract);
}

/// Within about 2e-7 of the true value, and not relatively so in the tail.
Value approximateErfc(ThreadBuilder &b, Value z) {
  // log2(erfc(t)) / t, from the highest power down: a minimax fit of erfc's absolute error, 3.5e-8.
  // It falls for every t > 0, so no clamp is needed.
  constexpr std::array kCoefficients{-3.00085721e-05F, 3.31830495e-04F, -1.16029172e-03F,
                                     -1.25031767e-03F, 2.86165755e-02F, -1.48623407e-01F,
                                     -9.18391347e-01F, -1.62791002F};
  auto constant = [&](float value) -> Value {
    return arith::ConstantOp::create(b, b.getF32FloatAttr(value));
  };
  Value magnitude = math::AbsFOp::create(b, z);
  Value sum = constant(kCoefficients[0]);
  for (float coefficient : llvm::drop_begin(kCoefficients))
    sum = math::FmaOp::create(b, sum, magnitude, constant(coefficient));
  Value exponent = arith::MulFOp::create(b, sum, magnitude);
  Value tail = instruction(b, "ex2.approx.ftz.f32", exponent);
  Value isNegative = arith::CmpFOp::create(b, arith::CmpFPredicate::OLT, z, constant(0));
  return arith::SelectOp::create(b, isNegative, arith::SubFOp::create(b, constant(2), tail), tail);
}

/// The f32 ops that need no function of libdevice, or null.
Value lowerToInstruction(ThreadBuilder &b, Operation *op, ValueRange operands) {
  if (operands.empty() || !operands[0].getType().isF32())
    return nullptr;
  if (isa<tile::RoundOp>(op)) {
    InlinePtx ptx;
    std::string rounded = ptx.result(b.getI32Type());
    std::string text = "cvt.rn.tf32.f32 " + rounded + ", " + ptx.input(operands[0]) + ";";
    return LLVM::BitcastOp::create(b, b.getF32Type(), ptx.emitPure(b, text));
  }
  auto flagged = dyn_cast<arith::ArithFastMathInterface>(op);
  arith::FastMathFlagsAttr flags = flagged ? flagged.getFastMathFlagsAttr() : nullptr;
  bool approximate = flags && bitEnumContainsAll(flags.getValue(), arith::FastMathFlags::afn);
  if (isa<arith::DivFOp>(op)) {
    APFloat divisor(0.0F);
    APFloat inverse(0.0F);
    if (matchPattern(operands[1], m_ConstantFloat(&divisor)) && divisor.getExactInverse(&inverse))
      return times(b, operands[0], inverse.convertToFloat());
    // div.full is within 2 ulp at half the cost of div.rn, and has no slow path.
    return instruction(b, approximate ? "div.approx.ftz.f32" : "div.full.f32", operands);
  }
  if (approximate && isa<math::TanhOp>(op))
    return instruction(b, "tanh.approx.f32", operands);
  if (approximate && isa<math::ErfcOp>(op))
    return approximateErfc(b, operands[0]);
  if (approximate && isa<math::Exp2Op>(op))
    return instruction(b, "ex2.approx.ftz.f32", operands);
  if (approximate && isa<math::ExpOp>(op))
    return instruction(b, "ex2.approx.ftz.f32",
                       times(b, operands[0], std::numbers::log2e_v<float>));
  return nullptr;
}

/// Rounds two values at a time to 16 bits, and negative ones to zero.
Values roundPositiveParts(ThreadBuilder &b, arith::TruncFOp op, ArrayRef<Value> values) {
  Type element = getElementTypeOrSelf(op.getType());
  bool truncates = op.getRoundingmode() == arith::RoundingMode::toward_zero;
  Values words;
  for (size_t first = 0; first < values.size(); first += 2) {
    InlinePtx ptx;
    std::string text = truncates ? "cvt.rz.relu." : "cvt.rn.relu.";
    text += (element.isF16() ? "f16x2.f32 " : "bf16x2.f32 ") + ptx.result(b.getI32Type());
    text += ", " + ptx.input(values[std::min(first + 1, values.size() - 1)]);
    words.push_back(ptx.emitPure(b, text + ", " + ptx.input(values[first]) + ";"));
  }
  Values rounded = b.unpackWords(words, element, 2);
  rounded.truncate(values.size());
  return rounded;
}

} // namespace

Value KernelLowering::callLibdevice(StringRef name, ValueRange operands) {
  Type type = operands[0].getType();
  Type wide = type.isF64() ? type : b.getF32Type();
  Values arguments;
  for (Value operand : operands)
    arguments.push_back(operand.getType() == type && type != wide
                            ? arith::ExtFOp::create(b, wide, operand)
                            : operand);
  std::string symbol = ("__nv_" + name + (type.isF64() ? "" : "f")).str();
  auto callee = target.lookup<LLVM::LLVMFuncOp>(symbol);
  if (!callee) {
    OpBuilder detached(b.getContext());
    auto signature =
        LLVM::LLVMFunctionType::get(wide, llvm::to_vector(ValueRange(arguments).getTypes()));
    callee = LLVM::LLVMFuncOp::create(detached, b.getLoc(), symbol, signature);
    target.insert(callee);
  }
  Value result = LLVM::CallOp::create(b, callee, arguments).getResult();
  return type == wide ? result : arith::TruncFOp::create(b, type, result);
}

Values KernelLowering::lowerScalar(Operation *op, ValueRange operands) {
  if (Value result = lowerToInstruction(b, op, operands))
    return {result};
  if (StringRef name = libdeviceName(op); !name.empty())
    return {callLibdevice(name, operands)};

  auto scalarType = [&](Type type) {
    return type.isIndex() ? b.getI32Type() : getElementTypeOrSelf(type);
  };
  if (isa<arith::IndexCastOp, arith::IndexCastUIOp>(op))
    return {convertScalarToDtype(b, b.getLoc(), operands[0], scalarType(op->getResultTypes()[0]),
                                 isa<arith::IndexCastUIOp>(op))};
  Operation *scalar = b.insert(op->cloneWithoutRegions());
  scalar->setOperands(operands);
  for (Value result : scalar->getResults())
    result.setType(scalarType(result.getType()));
  // Not a subtraction: fused with a product, x - x and x - max(x) would be its rounding error.
  if (isa<arith::AddFOp, arith::MulFOp>(scalar))
    scalar->setAttr("fastmath",
                    arith::FastMathFlagsAttr::get(b.getContext(), arith::FastMathFlags::contract));
  return scalar->getResults();
}

LogicalResult KernelLowering::lowerElementwise(Operation *op) {
  Type type = op->getResult(0).getType();
  int64_t count = tile::isTile(type)
                      ? tile::layoutOf(type).registerCount(cast<ShapedType>(type).getShape())
                      : 1;
  if (auto constant = dyn_cast<arith::ConstantOp>(op)) {
    TypedAttr value = constant.getValue();
    if (type.isIndex()) {
      indices[constant] = b.getAffineConstantExpr(cast<IntegerAttr>(value).getInt());
      return success();
    }
    if (auto splat = dyn_cast<SplatElementsAttr>(value))
      value = splat.getSplatValue<TypedAttr>();
    else if (isa<ShapedType>(type))
      return op->emitOpError("must fill a tile with one value");
    define(constant, Values(count, arith::ConstantOp::create(b, value)));
    return success();
  }

  if (auto narrow = dyn_cast<arith::TruncFOp>(op); narrow && op->hasAttr("tile.positive")) {
    define(narrow, roundPositiveParts(b, narrow, registersOf(narrow.getIn())));
    return success();
  }

  auto operands = llvm::map_to_vector(op->getOperands(), [&](Value v) { return registersOf(v); });
  SmallVector<Values> results(op->getNumResults());
  // Registers with equal inputs, as after a broadcast, share one result.
  std::map<std::vector<void *>, Values> computed;
  for (int64_t index = 0; index < count; ++index) {
    Values inputs;
    std::vector<void *> key;
    for (const Values &operand : operands) {
      inputs.push_back(operand[operand.size() == 1 ? 0 : index]);
      key.push_back(inputs.back().getAsOpaquePointer());
    }
    Values &outputs = computed[key];
    if (outputs.empty())
      outputs = lowerScalar(op, inputs);
    for (auto [result, output] : llvm::zip(results, outputs))
      result.push_back(output);
  }
  for (auto [value, lowered] : llvm::zip(op->getResults(), results))
    define(value, lowered);
  return success();
}

} // namespace kix::lowering
