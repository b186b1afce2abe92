#include "Interpreter.h"

#include "kix/Dialect/Kix/CoreOps.h"
#include "kix/Support/Error.h"

#include <cmath>

using namespace mlir;

namespace kix::test {
namespace {

/// A long double holds every double and every i64 exactly. An i1 is 0 or 1.
using Number = long double;
using Numbers = std::vector<Number>;
using Point = SmallVector<int64_t>;

ArrayRef<int64_t> shapeOf(Value tensor) { return cast<ShapedType>(tensor.getType()).getShape(); }

int64_t signedOf(Number x) { return static_cast<int64_t>(x); }
uint64_t bitsOf(Number x) { return static_cast<uint64_t>(signedOf(x)); }
Number fromBits(uint64_t bits) { return static_cast<Number>(static_cast<int64_t>(bits)); }
uint64_t unsignedOf(Number x, Type type) {
  return bitsOf(x) & llvm::maxUIntN(type.getIntOrFloatBitWidth());
}

Number roundTo(Type type, Number x) {
  if (isa<FloatType>(type))
    return ref::roundTo(*dtypeOf(type), static_cast<double>(x));
  unsigned width = type.getIntOrFloatBitWidth();
  return width == 1 ? bitsOf(x) & 1 : fromBits(llvm::SignExtend64(bitsOf(x), width));
}

Number maximum(Number a, Number b) { return std::isnan(a) || a > b ? a : b; }
Number minimum(Number a, Number b) { return std::isnan(a) || a < b ? a : b; }

int64_t evaluate(AffineExpr expr, ArrayRef<int64_t> dims, ArrayRef<int64_t> symbols = {}) {
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return constant.getValue();
  if (auto dim = dyn_cast<AffineDimExpr>(expr))
    return dims[dim.getPosition()];
  if (auto symbol = dyn_cast<AffineSymbolExpr>(expr))
    return symbols[symbol.getPosition()];
  auto binary = cast<AffineBinaryOpExpr>(expr);
  int64_t a = evaluate(binary.getLHS(), dims, symbols),
          b = evaluate(binary.getRHS(), dims, symbols);
  switch (expr.getKind()) {
  case AffineExprKind::Add:
    return a + b;
  case AffineExprKind::Mul:
    return a * b;
  case AffineExprKind::Mod:
    return llvm::mod(a, b);
  case AffineExprKind::FloorDiv:
    return llvm::divideFloorSigned(a, b);
  default:
    return llvm::divideCeilSigned(a, b);
  }
}

using Binary = Number (*)(Number, Number);

#define KIX_OP(name, value) {name, [](Number a, Number b) -> Number { return value; }}
const llvm::StringMap<Binary> kScalarOps{KIX_OP("addf", a + b),
                                         KIX_OP("subf", a - b),
                                         KIX_OP("mulf", (a * b)),
                                         KIX_OP("divf", a / b),
                                         KIX_OP("remf", std::fmod(a, b)),
                                         KIX_OP("negf", -a),
                                         KIX_OP("addi", fromBits(bitsOf(a) + bitsOf(b))),
                                         KIX_OP("subi", fromBits(bitsOf(a) - bitsOf(b))),
                                         KIX_OP("muli", fromBits(bitsOf(a) * bitsOf(b))),
                                         KIX_OP("divsi", std::div(signedOf(a), signedOf(b)).quot),
                                         KIX_OP("remsi", signedOf(a) % signedOf(b)),
                                         KIX_OP("andi", signedOf(a) & signedOf(b)),
                                         KIX_OP("ori", signedOf(a) | signedOf(b)),
                                         KIX_OP("xori", signedOf(a) ^ signedOf(b)),
                                         KIX_OP("maximumf", maximum(a, b)),
                                         KIX_OP("minimumf", minimum(a, b)),
                                         KIX_OP("maxsi", maximum(a, b)),
                                         KIX_OP("minsi", minimum(a, b)),
                                         KIX_OP("extf", a),
                                         KIX_OP("truncf", a),
                                         KIX_OP("extsi", a),
                                         KIX_OP("trunci", a),
                                         KIX_OP("sitofp", a),
                                         KIX_OP("fptosi", std::trunc(a)),
                                         KIX_OP("absf", std::abs(a)),
                                         KIX_OP("floor", std::floor(a)),
                                         KIX_OP("ceil", std::ceil(a)),
                                         KIX_OP("trunc", std::trunc(a)),
                                         KIX_OP("roundeven", std::nearbyint(a)),
                                         KIX_OP("exp", std::exp(a)),
                                         KIX_OP("exp2", std::exp2(a)),
                                         KIX_OP("expm1", std::expm1(a)),
                                         KIX_OP("log", std::log(a)),
                                         KIX_OP("log2", std::log2(a)),
                                         KIX_OP("log1p", std::log1p(a)),
                                         KIX_OP("sqrt", std::sqrt(a)),
                                         KIX_OP("rsqrt", 1 / std::sqrt(a)),
                                         KIX_OP("powf", std::pow(a, b)),
                                         KIX_OP("sin", std::sin(a)),
                                         KIX_OP("cos", std::cos(a)),
                                         KIX_OP("tan", std::tan(a)),
                                         KIX_OP("atan", std::atan(a)),
                                         KIX_OP("atan2", std::atan2(a, b)),
                                         KIX_OP("tanh", std::tanh(a)),
                                         KIX_OP("erf", std::erf(a)),
                                         KIX_OP("erfc", std::erfc(a))};
#undef KIX_OP

void forEachPoint(ArrayRef<int64_t> shape, Point point, function_ref<void(const Point &)> visit) {
  if (shape.empty())
    return visit(point);
  for (point.push_back(0); point.back() < shape.front(); ++point.back())
    forEachPoint(shape.drop_front(), point, visit);
}

Numbers combine(Combiner combiner, const Numbers &terms) {
  if (combiner == Combiner::Moments) {
    Number mean = combine(Combiner::Sum, terms)[0] / terms.size(), squares = 0;
    for (Number term : terms)
      squares += (term - mean) * (term - mean);
    return {mean, squares / terms.size()};
  }
  if (combiner == Combiner::ArgMax || combiner == Combiner::ArgMin) {
    Number best = combine(combiner == Combiner::ArgMax ? Combiner::Max : Combiner::Min, terms)[0];
    auto first = llvm::find_if(terms, [&](Number x) { return x == best || std::isnan(x); });
    return {static_cast<Number>(first - terms.begin())};
  }
  std::array<Number, 4> all{0, 1, -INFINITY, INFINITY};
  for (Number x : terms)
    all = {all[0] + x, all[1] * x, maximum(all[2], x), minimum(all[3], x)};
  return {all.at(static_cast<size_t>(combiner))};
}

class Interpreter {
public:
  std::map<void *, Numbers> tensors;
  Numbers &tensor(Value value) { return tensors[value.getAsOpaquePointer()]; }

  void run(Operation *op) {
    if (auto recur = dyn_cast<RecurOp>(op))
      return runRecurrence(recur);
    forEachPoint(shapeOf(op->getResult(0)), {}, [&](const Point &point) {
      Numbers values = element(op, point);
      for (auto [result, value] : llvm::zip(op->getResults(), values))
        tensor(result).push_back(roundTo(getElementTypeOrSelf(result), value));
    });
  }

private:
  Numbers element(Operation *op, const Point &point) {
    Region &body = op->getRegion(0);
    Numbers terms;
    if (auto fold = dyn_cast<FoldOp>(op)) {
      forEachPoint(fold.getExtents(), point, [&](auto &at) { terms.push_back(emit(body, at)[0]); });
      return combine(fold.getCombiner(), terms);
    }
    if (auto contract = dyn_cast<ContractOp>(op)) {
      forEachPoint(contract.getExtents(), point, [&](const Point &at) {
        terms.push_back(emit(body, at)[0] * emit(contract.getRhs(), at)[0]);
      });
      return combine(Combiner::Sum, terms);
    }
    if (auto prefix = dyn_cast<PrefixOp>(op)) {
      for (Point at = point; at[prefix.getAxis()] >= 0; --at[prefix.getAxis()])
        terms.push_back(emit(body, at)[0]);
      return combine(prefix.getCombiner(), terms);
    }
    return emit(body, point);
  }

  void runRecurrence(RecurOp op) {
    ArrayRef<int64_t> shape = shapeOf(op.getResult(0));
    int64_t width = shape[2];
    std::vector<Numbers> states;
    forEachPoint(shape.drop_front(), {},
                 [&](auto &at) { states.push_back(emit(op.getInitial(), at)); });
    for (int64_t step = 0; step < shape[0]; ++step) {
      std::vector<Numbers> next;
      forEachPoint(shape.drop_front(), {step}, [&](const Point &at) {
        Numbers arguments(op.getGates());
        forEachPoint({std::ssize(arguments), width}, {}, [&](const Point &term) {
          arguments[term[0]] += states[at[1] * width + term[1]][0] *
                                emit(op.getWeights(), {term[0], at[2], term[1]})[0];
        });
        llvm::append_range(arguments, states[at[1] * width + at[2]]);
        next.push_back(emit(op.getCell(), at, arguments));
        for (auto [result, value] : llvm::zip(op.getResults(), next.back()))
          tensor(result).push_back(value);
      });
      states = next;
    }
  }

  Numbers emit(Region &body, ArrayRef<int64_t> point, const Numbers &arguments = {}) {
    for (auto [argument, value] : llvm::zip(body.getArguments(), arguments))
      scalars[argument] = value;
    for (Operation &op : body.front().without_terminator()) {
      Number value = roundTo(op.getResult(0).getType(), compute(&op, point));
      scalars[op.getResult(0)] = value;
    }
    Numbers values;
    for (Value value : emittedValues(body))
      values.push_back(scalars[value]);
    return values;
  }

  Number read(ReadOp op, ArrayRef<int64_t> point) {
    Point symbols =
        llvm::map_to_vector(op.getSymbols(), [&](Value v) { return signedOf(scalars[v]); });
    int64_t offset = 0;
    for (auto [expr, extent] : llvm::zip(op.getMap().getResults(), shapeOf(op.getSource()))) {
      int64_t index = evaluate(expr, point, symbols);
      if (index < 0 || index >= extent)
        return 0;
      offset = offset * extent + index;
    }
    return tensor(op.getSource()).at(offset);
  }

  Number compute(Operation *op, ArrayRef<int64_t> point) {
    if (auto reader = dyn_cast<ReadOp>(op))
      return read(reader, point);
    if (auto index = dyn_cast<IndexOp>(op))
      return evaluate(index.getMap().getResult(0), point);
    if (auto inside = dyn_cast<InsideOp>(op))
      return llvm::all_of(conditionsOf(inside.getSet()),
                          [&](AffineExpr expr) { return evaluate(expr, point) >= 0; });
    if (auto constant = dyn_cast<arith::ConstantOp>(op)) {
      if (auto real = dyn_cast<FloatAttr>(constant.getValue()))
        return real.getValueAsDouble();
      return cast<IntegerAttr>(constant.getValue()).getValue().getSExtValue();
    }
    Number a = scalars[op->getOperands().front()], b = scalars[op->getOperands().back()];
    Type type = op->getOperand(0).getType();
    if (auto choice = dyn_cast<arith::SelectOp>(op))
      return a != 0 ? scalars[choice.getTrueValue()] : b;
    if (auto compare = dyn_cast<arith::CmpFOp>(op))
      return arith::applyCmpPredicate(compare.getPredicate(), APFloat(static_cast<double>(a)),
                                      APFloat(static_cast<double>(b)));
    if (auto compare = dyn_cast<arith::CmpIOp>(op))
      return arith::applyCmpPredicate(compare.getPredicate(), APInt(64, bitsOf(a)),
                                      APInt(64, bitsOf(b)));
    if (isa<arith::ExtUIOp, arith::UIToFPOp>(op))
      return unsignedOf(a, type);
    if (isa<arith::ShRUIOp>(op))
      return fromBits(unsignedOf(a, type) >> bitsOf(b));
    if (Binary function = kScalarOps.lookup(op->getName().stripDialect()))
      return function(a, b);
    throw Error("the interpreter has no ", op->getName().getStringRef().str());
  }

  DenseMap<Value, Number> scalars;
};

} // namespace

ref::HostTensors interpret(ProblemOp problem, const ref::HostTensors &inputs) {
  Interpreter interpreter;
  std::vector<ProblemPort> ports = portsOf(problem);
  for (const ProblemPort &port : ports)
    if (port.role != Role::Output)
      for (double value : inputs.at(port.name).values())
        interpreter.tensor(port.value).push_back(roundTo(getElementTypeOrSelf(port.value), value));
  for (CoreOp op : problem.getOps<CoreOp>())
    interpreter.run(op);

  ref::HostTensors results;
  for (const ProblemPort &port : ports) {
    Value value = port.role == Role::Output ? port.value : port.updated;
    if (!value)
      continue;
    std::vector<double> values(interpreter.tensor(value).begin(), interpreter.tensor(value).end());
    results[port.name] = ref::HostTensor::of(port.dtype, shapeOf(value).vec(), values);
  }
  return results;
}

} // namespace kix::test
