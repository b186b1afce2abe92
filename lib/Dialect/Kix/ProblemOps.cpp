#include "kix/Dialect/Kix/ProblemOps.h"

#include "kix/Support/Error.h"

using namespace mlir;

namespace kix {
namespace {

constexpr int64_t kFormatVersion = 1;

/// Operands without types, as written by hand, or with them, once specialised.
ParseResult resolveValues(OpAsmParser &parser, ArrayRef<OpAsmParser::UnresolvedOperand> operands,
                          OperationState &state) {
  SMLoc place = parser.getCurrentLocation();
  SmallVector<Type> types;
  if (parser.parseOptionalColonTypeList(types))
    return failure();
  if (types.empty())
    types.assign(operands.size(), PendingType::get(parser.getContext()));
  return parser.resolveOperands(operands, types, place, state.operands);
}

ParseResult parseValues(OpAsmParser &parser, OperationState &state) {
  SmallVector<OpAsmParser::UnresolvedOperand> operands;
  return failure(parser.parseOperandList(operands) || resolveValues(parser, operands, state));
}

void printTypes(OpAsmPrinter &printer, Operation *op) {
  if (!llvm::all_of(op->getOperandTypes(), llvm::IsaPred<PendingType>))
    printer << " : " << op->getOperandTypes();
}

ParseResult parseInitializer(OpAsmParser &parser, OperationState &state) {
  Builder &builder = parser.getBuilder();
  StringRef kind = "uniform";
  SmallVector<Attribute> bounds;
  auto parseBound = [&] { return parseNumbers(parser, bounds.emplace_back()); };
  if (failed(parser.parseOptionalKeyword(&kind, {"constant", "uniform", "normal"})))
    bounds = {builder.getI64IntegerAttr(0), builder.getI64IntegerAttr(1)};
  else if (parser.parseCommaSeparatedList(AsmParser::Delimiter::Paren, parseBound))
    return failure();
  state.addAttribute("initializer", builder.getStringAttr(kind));
  state.addAttribute("bounds", builder.getArrayAttr(bounds));
  return success();
}

ParseResult parsePort(OpAsmParser &parser, OperationState &state) {
  Builder &builder = parser.getBuilder();
  if (std::string key; succeeded(parser.parseOptionalString(&key)))
    state.addAttribute("key", builder.getStringAttr(key));

  SMLoc place = parser.getCurrentLocation();
  StringRef dtype;
  if (succeeded(parser.parseOptionalKeyword(
          &dtype, {"f32", "f16", "bf16", "f64", "bool", "i8", "u8", "i16", "i32", "i64"}))) {
    Attribute shape;
    if (*parser.getCurrentLocation().getPointer() != '[')
      return parser.emitError(place, "expected a shape after the element type, as in f32[n, 3]");
    if (parseNumbers(parser, shape))
      return failure();
    state.addAttribute("dtype", builder.getStringAttr(dtype));
    state.addAttribute("shape", shape);
    state.addTypes(PendingType::get(parser.getContext()));
    return parseInitializer(parser, state);
  }
  if (parseInitializer(parser, state))
    return failure();
  if (failed(parser.parseOptionalColon()))
    return parser.emitError(place, "expected an element type and a shape, as in f32[n, 3]");
  return parser.parseType(state.types.emplace_back());
}

template <typename PortOp>
void printPort(OpAsmPrinter &printer, PortOp port) {
  if (port.getKeyAttr())
    printer << ' ' << port.getKeyAttr();
  if (port.getShapeAttr())
    printer << ' ' << *port.getDtype() << spellNumbers(port.getShapeAttr());
  std::string bounds = spellNumbers(port.getBoundsAttr());
  printer << ' ' << port.getInitializer() << '(' << StringRef(bounds).trim("[]") << ')';
  if (!port.getShapeAttr())
    printer << " : " << port.getType();
}

template <typename PortOp>
LogicalResult verifyPort(PortOp port) {
  if (std::is_same_v<PortOp, InputOp> == port.getKey().has_value())
    return port.emitOpError(port.getKey() ? "takes no key" : "expects a key, such as \"fc.bias\"");
  auto kind = parseInitializerKind(port.getInitializer());
  auto bounds = dyn_cast<ArrayAttr>(port.getBoundsAttr());
  if (!kind || !bounds || bounds.size() != (kind == Initializer::Kind::Constant ? 1 : 2))
    return port.emitOpError(
        "expects constant(value), uniform(low, high) or normal(mean, deviation)");
  bool isWritten = isa<PendingType>(port.getType()) &&
                   isa_and_present<ArrayAttr>(port.getShapeAttr()) &&
                   parseDType(port.getDtype().value_or(""));
  bool isSpecialised = graphTensorOf(port.getType()) && !port.getShapeAttr();
  if (!isWritten && !isSpecialised)
    return port.emitOpError("expects a static tensor of a known element type, got ")
           << port.getType();
  return success();
}

template <typename PortOp>
ProblemPort describePort(PortOp port, std::string name, Role role) {
  SmallVector<double> bounds = port.getBounds();
  bounds.resize(2);
  return {std::move(name), role, port.getResult(), Value(),
          Initializer{*parseInitializerKind(port.getInitializer()), bounds[0], bounds[1]}};
}

} // namespace
} // namespace kix

#define GET_OP_CLASSES
#include "kix/Dialect/Kix/ProblemOps.cpp.inc"

namespace kix {

void KixDialect::registerProblemOps() {
  addOperations<
#define GET_OP_LIST
#include "kix/Dialect/Kix/ProblemOps.cpp.inc"
      >();
}

ParseResult ProblemOp::parse(OpAsmParser &parser, OperationState &state) {
  Builder &builder = parser.getBuilder();
  StringAttr name;
  int64_t version = 0;
  if (parser.parseSymbolName(name) || parser.parseKeyword("version"))
    return failure();
  SMLoc place = parser.getCurrentLocation();
  if (parser.parseInteger(version))
    return failure();
  // Checked before the body, which another version may spell differently.
  if (version != kFormatVersion)
    return parser.emitError(place) << "the problem has format version " << version
                                   << ", but this kix reads version " << kFormatVersion;

  NamedAttrList axes;
  auto parseAxis = [&]() -> ParseResult {
    SMLoc start = parser.getCurrentLocation();
    StringRef axis;
    int64_t value = 0;
    if (parser.parseKeyword(&axis) || parser.parseEqual() || parser.parseInteger(value))
      return failure();
    if (axes.set(axis, builder.getI64IntegerAttr(value)))
      return parser.emitError(start) << "the axis '" << axis << "' is declared twice";
    return success();
  };
  if (succeeded(parser.parseOptionalKeyword("axes")) &&
      parser.parseCommaSeparatedList(AsmParser::Delimiter::Paren, parseAxis))
    return failure();
  state.addAttribute("problem_name", name);
  state.addAttribute("version", builder.getI64IntegerAttr(version));
  state.addAttribute("axes", axes.getDictionary(parser.getContext()));
  return failure(parser.parseOptionalAttrDictWithKeyword(state.attributes) ||
                 parser.parseRegion(*state.addRegion()));
}

void ProblemOp::print(OpAsmPrinter &printer) {
  printer << ' ';
  printer.printSymbolName(getProblemName());
  printer << " version " << getVersion();
  if (!getAxes().empty()) {
    printer << " axes(";
    llvm::interleaveComma(getAxes(), printer, [&](NamedAttribute axis) {
      printer << axis.getName().getValue() << " = " << integerOf(axis.getValue());
    });
    printer << ')';
  }
  printer.printOptionalAttrDictWithKeyword((*this)->getDiscardableAttrDictionary().getValue());
  printer << ' ';
  printer.printRegion(getRegion());
}

LogicalResult ProblemOp::verify() {
  if (getVersionAttr().getInt() != kFormatVersion)
    return emitOpError("expects format version ") << kFormatVersion << ", got " << getVersion();
  for (NamedAttribute axis : getAxes()) {
    auto value = dyn_cast<IntegerAttr>(axis.getValue());
    if (!value || !isNumber(value) || value.getInt() < 0)
      return emitOpError("expects the axis ") << axis.getName() << " to be 0 or more";
    if (llvm::is_contained({"inf", "nan", "none", "true", "false"}, axis.getName().getValue()))
      return emitOpError("cannot name an axis ") << axis.getName();
  }
  if (getBody()->empty() || !isa<OutputOp>(getBody()->back()))
    return emitOpError("expects to end with kix.output");
  return success();
}

ParseResult UpdateOp::parse(OpAsmParser &parser, OperationState &state) {
  std::array<OpAsmParser::UnresolvedOperand, 2> operands;
  return failure(parser.parseOperand(operands[0]) || parser.parseKeyword("to") ||
                 parser.parseOperand(operands[1]) || resolveValues(parser, operands, state));
}

void UpdateOp::print(OpAsmPrinter &printer) {
  printer << ' ' << getState() << " to " << getValue();
  printTypes(printer, *this);
}

LogicalResult UpdateOp::verify() {
  if (!getState().getDefiningOp<StateOp>())
    return emitOpError("can update only a kix.state");
  auto state = graphTensorOf(getState().getType()), value = graphTensorOf(getValue().getType());
  if (state && value && state != value)
    return emitOpError("cannot update ") << describe(*state) << " to " << describe(*value);
  for (Operation *user : getState().getUsers())
    if (auto other = dyn_cast<UpdateOp>(user);
        other && other.getState() == getState() && other->isBeforeInBlock(*this))
      return emitOpError("updates a state for the second time");
  return success();
}

ParseResult OutputOp::parse(OpAsmParser &parser, OperationState &state) {
  return parseValues(parser, state);
}

void OutputOp::print(OpAsmPrinter &printer) {
  printer << ' ' << getValues();
  printTypes(printer, *this);
}

ParseResult CollectOp::parse(OpAsmParser &parser, OperationState &state) {
  return parseValues(parser, state);
}

void CollectOp::print(OpAsmPrinter &printer) {
  printer << ' ' << getValues();
  printTypes(printer, *this);
}

ParseResult ListOp::parse(OpAsmParser &parser, OperationState &state) {
  StringRef counter;
  Attribute count;
  if (parser.parseKeyword(&counter) || parser.parseKeyword("in") || parseNumbers(parser, count))
    return failure();
  state.addAttribute("counter", parser.getBuilder().getStringAttr(counter));
  state.addAttribute("count", count);
  state.addTypes(PendingType::get(parser.getContext()));
  return parser.parseRegion(*state.addRegion());
}

void ListOp::print(OpAsmPrinter &printer) {
  printer << ' ' << getCounter() << " in " << spellNumbers(getCountAttr()) << ' ';
  printer.printRegion(getRegion());
}

LogicalResult ListOp::verify() {
  if (getRegion().front().empty() || !isa<CollectOp>(getRegion().front().back()))
    return emitOpError("expects to end with kix.collect");
  return success();
}

std::vector<ProblemPort> portsOf(ProblemOp problem) {
  std::vector<ProblemPort> ports;
  int inputs = 0;
  for (Operation &op : *problem.getBody()) {
    if (auto input = dyn_cast<InputOp>(op)) {
      ports.push_back(describePort(input, concat("input_", ++inputs), Role::Input));
    } else if (auto parameter = dyn_cast<ParameterOp>(op)) {
      ports.push_back(describePort(parameter, parameter.getKey()->str(), Role::Parameter));
    } else if (auto state = dyn_cast<StateOp>(op)) {
      ports.push_back(describePort(state, state.getKey()->str(), Role::State));
    } else if (auto update = dyn_cast<UpdateOp>(op)) {
      std::ranges::find(ports, update.getState(), &ProblemPort::value)->updated = update.getValue();
    } else if (isa<OutputOp>(op)) {
      for (auto [index, value] : llvm::enumerate(op.getOperands()))
        ports.push_back(
            {op.getNumOperands() == 1 ? "out" : concat("out_", index + 1), Role::Output, value});
    }
  }
  auto unsignedPorts = problem->getAttrOfType<ArrayAttr>("unsigned");
  for (ProblemPort &port : ports) {
    port.dtype = dtypeOf(getElementTypeOrSelf(port.value)).value_or(DType::F32);
    if (unsignedPorts &&
        llvm::is_contained(unsignedPorts, StringAttr::get(problem.getContext(), port.name)))
      port.dtype = DType::U8;
  }
  return ports;
}

Axes axesOf(ProblemOp problem) {
  Axes axes;
  for (NamedAttribute axis : problem.getAxes())
    axes[axis.getName().str()] = integerOf(axis.getValue());
  return axes;
}

} // namespace kix
