// The call syntax that all written ops share. Their rules of shape are in lib/Program/Inference.
#include "kix/Dialect/Kix/KixOps.h"

using namespace mlir;

namespace kix {
namespace {

constexpr llvm::StringLiteral kSegments = "operandSegmentSizes";
constexpr size_t kMostResults = 16;

/// For an op with `slots` named operands, of which only the last may be variadic.
DenseI32ArrayAttr segmentSizes(MLIRContext *context, ArrayRef<bool> present, size_t slots) {
  SmallVector<int32_t> sizes(slots);
  for (auto [index, isPresent] : llvm::enumerate(present))
    sizes[std::min(index, slots - 1)] += isPresent;
  return DenseI32ArrayAttr::get(context, sizes);
}

class CallParser {
public:
  CallParser(OpAsmParser &parser, OperationState &state)
      : parser(parser), builder(parser.getBuilder()), state(state),
        takesNumbers(state.name.getStringRef() == ElementwiseOp::getOperationName()) {}

  ParseResult parse(size_t slots) {
    SMLoc start = parser.getCurrentLocation();
    if (StringRef fn; succeeded(parser.parseOptionalKeyword(&fn)) &&
                      addAttribute(start, "fn", builder.getStringAttr(fn)))
      return failure();
    if (parser.parseCommaSeparatedList(AsmParser::Delimiter::Paren,
                                       [&] { return parseArgument(); }))
      return failure();
    if (takesNumbers)
      state.addAttribute("scalars", builder.getArrayAttr(scalars));
    else if (slots != 0)
      state.addAttribute(kSegments, segmentSizes(builder.getContext(), present, slots));
    else if (!llvm::is_sorted(present, std::greater<>()))
      return parser.emitError(start, "expected a tensor in place of 'none'");
    auto complain = [&] { return parser.emitError(start); };
    return failure(parser.parseOptionalAttrDict(state.attributes) ||
                   failed(state.name.verifyInherentAttrs(state.attributes, complain)) ||
                   parseTypes());
  }

private:
  /// Whether `name =` comes next. The parser looks only one token ahead, so this reads the text.
  bool atNamedArgument() {
    const char *text = parser.getCurrentLocation().getPointer();
    while (llvm::isAlnum(*text) || *text == '_')
      ++text;
    return text[std::strspn(text, " \t\r\n")] == '=';
  }

  ParseResult parseArgument() {
    if (atNamedArgument())
      return parseNamedArgument();
    if (!takesNumbers && succeeded(parser.parseOptionalKeyword("none"))) {
      present.push_back(false);
      return success();
    }
    if (takesNumbers && *parser.getCurrentLocation().getPointer() != '%')
      return parseNumbers(parser, scalars.emplace_back());
    present.push_back(true);
    scalars.push_back(builder.getUnitAttr());
    return parser.parseOperand(operands.emplace_back());
  }

  ParseResult parseNamedArgument() {
    SMLoc place = parser.getCurrentLocation();
    StringRef name, word;
    if (parser.parseKeyword(&name) || parser.parseEqual())
      return failure();
    Attribute value;
    if (std::string text; succeeded(parser.parseOptionalString(&text)))
      value = builder.getStringAttr(text);
    else if (succeeded(parser.parseOptionalKeyword(&word, {"true", "false"})))
      value = builder.getBoolAttr(word == "true");
    else if (name == "dtype" && succeeded(parser.parseOptionalKeyword(&word)))
      value = builder.getStringAttr(word);
    else if (parseNumbers(parser, value))
      return failure();
    return addAttribute(place, name, value);
  }

  ParseResult addAttribute(SMLoc place, StringRef name, Attribute value) {
    SmallVector<StringRef> known;
    for (StringAttr attribute : state.name.getAttributeNames())
      if (attribute != kSegments && attribute != "scalars")
        known.push_back(attribute);
    if (!llvm::is_contained(known, name))
      return parser.emitError(place) << "has no attribute '" << name << "'; it has "
                                     << (known.empty() ? "none" : llvm::join(known, ", "));
    if (state.attributes.set(name, value))
      return parser.emitError(place) << "has '" << name << "' twice";
    return success();
  }

  ParseResult parseTypes() {
    SMLoc place = parser.getCurrentLocation();
    if (failed(parser.parseOptionalColon())) {
      if (parser.getNumResults() > kMostResults)
        return parser.emitError(parser.getNameLoc())
               << "cannot have " << parser.getNumResults() << " results";
      Type pending = PendingType::get(builder.getContext());
      state.types.assign(std::max<size_t>(parser.getNumResults(), 1), pending);
      return parser.resolveOperands(operands, pending, state.operands);
    }
    FunctionType type;
    if (parser.parseType(type))
      return failure();
    state.addTypes(type.getResults());
    return parser.resolveOperands(operands, type.getInputs(), place, state.operands);
  }

  OpAsmParser &parser;
  Builder &builder;
  OperationState &state;
  bool takesNumbers;
  SmallVector<OpAsmParser::UnresolvedOperand> operands;
  SmallVector<bool> present;
  SmallVector<Attribute> scalars;
};

ParseResult parseCall(OpAsmParser &parser, OperationState &state, size_t slots) {
  return CallParser(parser, state).parse(slots);
}

void printCall(OpAsmPrinter &printer, Operation *op) {
  if (auto fn = op->getAttrOfType<StringAttr>("fn"))
    printer << ' ' << fn.getValue();
  printer << '(';
  llvm::ListSeparator comma;
  auto scalars = op->getAttrOfType<ArrayAttr>("scalars");
  SmallVector<Value> arguments = argumentsOf(op);
  while (!scalars && !arguments.empty() && !arguments.back())
    arguments.pop_back();
  for (auto [index, argument] : llvm::enumerate(arguments)) {
    printer << StringRef(comma);
    if (argument)
      printer << argument;
    else
      printer << (scalars && isNumber(scalars[index]) ? spellNumbers(scalars[index]) : "none");
  }
  for (StringAttr name : op->getName().getAttributeNames()) {
    Attribute value = op->getAttr(name);
    if (!value || name == "fn" || name == "scalars" || name == kSegments)
      continue;
    printer << StringRef(comma) << name.getValue() << " = ";
    if (name == "dtype")
      printer << cast<StringAttr>(value).getValue();
    else if (isNumberList(value))
      printer << spellNumbers(value);
    else
      printer << value;
  }
  printer << ')';
  printer.printOptionalAttrDict(op->getDiscardableAttrDictionary().getValue());
  if (!llvm::all_of(op->getOperandTypes(), llvm::IsaPred<PendingType>) ||
      !llvm::all_of(op->getResultTypes(), llvm::IsaPred<PendingType>)) {
    printer << " : ";
    printer.printFunctionalType(op);
  }
}

} // namespace

SmallVector<Value> argumentsOf(Operation *op) {
  SmallVector<Value> arguments(op->getOperands());
  auto insertAbsent = [&](size_t index) {
    arguments.insert(arguments.begin() + std::min(index, arguments.size()), Value());
  };
  if (auto segments = op->getAttrOfType<DenseI32ArrayAttr>(kSegments)) {
    for (auto [index, size] : llvm::enumerate(segments.asArrayRef()))
      if (size == 0)
        insertAbsent(index);
  } else if (auto elementwise = dyn_cast<ElementwiseOp>(op)) {
    for (auto [index, scalar] : llvm::enumerate(elementwise.getScalars()))
      if (!isa<UnitAttr>(scalar))
        insertAbsent(index);
  } else if (isa<LinearOp, ConvOp, ConvTransposeOp>(op)) {
    arguments.resize(std::max<size_t>(arguments.size(), 3));
  } else if (isa<AttentionOp>(op)) {
    arguments.resize(std::max<size_t>(arguments.size(), 4));
  }
  return arguments;
}

void setArguments(Operation *op, ArrayRef<Value> arguments) {
  auto isPresent = [](Value argument) { return bool(argument); };
  op->setOperands(llvm::filter_to_vector(arguments, isPresent));
  if (auto segments = op->getAttrOfType<DenseI32ArrayAttr>(kSegments))
    op->setAttr(kSegments, segmentSizes(op->getContext(), llvm::map_to_vector(arguments, isPresent),
                                        segments.size()));
}

} // namespace kix

#define GET_OP_CLASSES
#include "kix/Dialect/Kix/KixOps.cpp.inc"

void kix::KixDialect::registerWrittenOps() {
  addOperations<
#define GET_OP_LIST
#include "kix/Dialect/Kix/KixOps.cpp.inc"
      >();
}
