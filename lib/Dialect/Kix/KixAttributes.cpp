#include "kix/Dialect/Kix/KixAttributes.h"

#include "kix/Support/Error.h"

#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

#include <charconv>
#include <cmath>

using namespace mlir;

#define GET_ATTRDEF_CLASSES
#include "kix/Dialect/Kix/KixAttributes.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "kix/Dialect/Kix/KixTypes.cpp.inc"

namespace kix {
namespace {

Attribute integerAttr(MLIRContext *context, int64_t value) {
  return Builder(context).getI64IntegerAttr(value);
}

Attribute realAttr(MLIRContext *context, double value) {
  return Builder(context).getF64FloatAttr(value);
}

/// 0 for a name that is no function.
size_t arityOf(StringRef function) {
  return llvm::StringSwitch<size_t>(function)
      .Cases({"sqrt", "floor", "ceil"}, 1)
      .Cases({"min", "max"}, 2)
      .Case("if", 3)
      .Default(0);
}

class ExpressionParser {
public:
  explicit ExpressionParser(AsmParser &parser) : parser(parser), context(parser.getContext()) {}

  /// Null after an error.
  Attribute parseSum() {
    Attribute sum = parseProduct();
    while (sum) {
      bool adds = succeeded(parser.parseOptionalPlus());
      if (!adds && failed(parser.parseOptionalMinus()))
        break;
      sum = combine(adds ? "+" : "-", {sum, parseProduct()});
    }
    return sum;
  }

private:
  static constexpr int kMostFactors = 256; // Bounds the depth of every later recursion.

  Attribute combine(StringRef head, ArrayRef<Attribute> arguments) {
    if (llvm::is_contained(arguments, Attribute()))
      return {};
    return ExpressionAttr::get(context, head, arguments);
  }

  Attribute fail(SMLoc place, const Twine &message) {
    parser.emitError(place, message);
    return {};
  }

  Attribute parseProduct() {
    Attribute product = parseFactor();
    while (product) {
      bool multiplies = succeeded(parser.parseOptionalStar());
      if (!multiplies && failed(parser.parseOptionalSlash()))
        break;
      product = combine(multiplies ? "*" : "/", {product, parseFactor()});
    }
    return product;
  }

  Attribute parseFactor() {
    SMLoc place = parser.getCurrentLocation();
    if (++factors > kMostFactors)
      return fail(place, "the expression is too long");
    if (succeeded(parser.parseOptionalMinus()))
      return negate(parseFactor());
    if (succeeded(parser.parseOptionalLParen())) {
      Attribute inner = parseSum();
      return inner && succeeded(parser.parseRParen()) ? inner : Attribute();
    }
    if (llvm::isDigit(*place.getPointer()))
      return parseLiteral();
    StringRef name;
    if (failed(parser.parseOptionalKeyword(&name)))
      return fail(place, "expected a number or an axis");
    if (name == "inf" || name == "nan")
      return realAttr(context, name == "inf" ? INFINITY : NAN);
    SmallVector<Attribute> arguments;
    auto parseArgument = [&] { return success(bool(arguments.emplace_back(parseSum()))); };
    if (parser.parseCommaSeparatedList(AsmParser::Delimiter::OptionalParen, parseArgument))
      return {};
    if (!arguments.empty() && arityOf(name) != arguments.size())
      return fail(place,
                  "expected sqrt(a), floor(a), ceil(a), min(a, b), max(a, b) or if(c, a, b)");
    return combine(name, arguments);
  }

  Attribute negate(Attribute operand) {
    if (auto integer = dyn_cast_or_null<IntegerAttr>(operand))
      return integerAttr(context, -integer.getInt());
    if (auto real = dyn_cast_or_null<FloatAttr>(operand))
      return realAttr(context, -real.getValueAsDouble());
    return combine("-", operand);
  }

  Attribute parseLiteral() {
    SMLoc place = parser.getCurrentLocation();
    const char *begin = place.getPointer();
    StringRef text(begin, std::strspn(begin, "0123456789.eE+-"));
    double real = 0;
    auto [end, error] = std::from_chars(text.begin(), text.end(), real);
    text = text.take_front(end - begin);
    if (error != std::errc())
      return fail(place, "the number is out of range");
    if (text.contains('.'))
      return parser.parseFloat(real) ? Attribute() : realAttr(context, real);
    int64_t integer = 0;
    if (parser.parseInteger(integer))
      return {};
    if (llvm::all_of(text, llvm::isDigit))
      return integer < 0 ? fail(place, "the number is out of range")
                         : integerAttr(context, integer);
    // MLIR's lexer splits 1e-5 into four tokens, and 1e5 into two.
    StringRef exponent;
    if (parser.parseKeyword(&exponent))
      return {};
    if (exponent.size() == 1) {
      (void)parser.parseOptionalPlus();
      if (parser.parseInteger(integer))
        return {};
    }
    return realAttr(context, real);
  }

  AsmParser &parser;
  MLIRContext *context;
  int factors = 0;
};

std::string spellReal(double value) {
  if (std::isnan(value))
    return "nan";
  std::array<char, 32> buffer;
  std::string text(buffer.data(), std::to_chars(buffer.begin(), buffer.end(), value).ptr);
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

/// `binding` is how tightly the surroundings bind: 1 for a sum, 2 for a product, 3 for a sign.
std::string spell(Attribute number, int binding) {
  if (auto integer = dyn_cast<IntegerAttr>(number))
    return std::to_string(integer.getInt());
  if (auto real = dyn_cast<FloatAttr>(number))
    return spellReal(real.getValueAsDouble());
  auto expression = cast<ExpressionAttr>(number);
  std::string head = expression.getHead().str();
  ArrayRef<Attribute> arguments = expression.getArguments();
  if (arguments.empty())
    return head;
  if (arityOf(head) != 0)
    return head + "(" +
           llvm::join(llvm::map_range(arguments, [](Attribute a) { return spell(a, 0); }), ", ") +
           ")";
  if (arguments.size() == 1)
    return "-" + spell(arguments[0], 3);
  int own = head == "+" || head == "-" ? 1 : 2;
  std::string text = spell(arguments[0], own) + " " + head + " " + spell(arguments[1], own + 1);
  return own < binding ? "(" + text + ")" : text;
}

/// Nothing if the result is not an integer that fits.
std::optional<int64_t> applyExactly(StringRef head, int64_t a, int64_t b) {
  int64_t result = 0;
  if (head == "min" || head == "max")
    return head == "min" ? std::min(a, b) : std::max(a, b);
  if (head == "/")
    return a != INT64_MIN && a % b == 0 ? std::optional(a / b) : std::nullopt;
  bool overflows = head == "+"   ? __builtin_add_overflow(a, b, &result)
                   : head == "-" ? __builtin_sub_overflow(a, b, &result)
                                 : __builtin_mul_overflow(a, b, &result);
  return overflows ? std::nullopt : std::optional(result);
}

double applyRounded(StringRef head, double a, double b) {
  if (head == "min" || head == "max")
    return head == "min" ? std::min(a, b) : std::max(a, b);
  return head == "+" ? a + b : head == "-" ? a - b : head == "*" ? a * b : a / b;
}

Attribute evaluateExpression(ExpressionAttr expression, const Axes &axes) {
  MLIRContext *context = expression.getContext();
  StringRef head = expression.getHead();
  ArrayRef<Attribute> arguments = expression.getArguments();
  if (arguments.empty()) {
    auto axis = axes.find(head.str());
    if (axis == axes.end())
      throw InputError("uses the unknown axis '", head.str(), "'");
    return integerAttr(context, axis->second);
  }
  Attribute first = evaluate(arguments[0], axes);
  if (head == "if")
    return evaluate(arguments[realOf(first) != 0 ? 1 : 2], axes);
  if (head == "sqrt") {
    if (realOf(first) < 0)
      throw InputError("has a negative root in ", spell(expression, 0));
    return realAttr(context, std::sqrt(realOf(first)));
  }
  if (head == "floor" || head == "ceil") {
    double whole = head == "floor" ? std::floor(realOf(first)) : std::ceil(realOf(first));
    bool converts = isa<FloatAttr>(first) && std::abs(whole) < 0x1p62;
    return converts ? integerAttr(context, static_cast<int64_t>(whole)) : first;
  }
  Attribute a = arguments.size() == 2 ? first : integerAttr(context, 0);
  Attribute b = arguments.size() == 2 ? evaluate(arguments[1], axes) : first;
  if (head == "/" && realOf(b) == 0)
    throw InputError("divides by zero in ", spell(expression, 0));
  if (isa<IntegerAttr>(a) && isa<IntegerAttr>(b))
    if (auto exact = applyExactly(head, integerOf(a), integerOf(b)))
      return integerAttr(context, *exact);
  return realAttr(context, applyRounded(head, realOf(a), realOf(b)));
}

SmallVector<Attribute> elementsOf(Attribute list) {
  if (auto array = dyn_cast<ArrayAttr>(list))
    return llvm::to_vector(array.getValue());
  return {list};
}

} // namespace

void KixDialect::registerAttributesAndTypes() {
  addAttributes<ExpressionAttr>();
  addTypes<PendingType>();
}

Attribute ExpressionAttr::parse(AsmParser &parser, Type) {
  if (parser.parseLess())
    return {};
  Attribute number = ExpressionParser(parser).parseSum();
  return number && succeeded(parser.parseGreater()) ? number : Attribute();
}

void ExpressionAttr::print(AsmPrinter &printer) const { printer << '<' << spell(*this, 0) << '>'; }

bool isNumber(Attribute attribute) {
  if (auto integer = dyn_cast<IntegerAttr>(attribute))
    return integer.getType().isSignlessInteger(64);
  if (auto real = dyn_cast<FloatAttr>(attribute))
    return real.getType().isF64();
  return isa<ExpressionAttr>(attribute);
}

bool isNumberList(Attribute attribute) { return llvm::all_of(elementsOf(attribute), isNumber); }

int64_t integerOf(Attribute number) {
  if (auto integer = dyn_cast<IntegerAttr>(number))
    return integer.getInt();
  double real = realOf(number);
  return real >= 0x1p63 ? INT64_MAX : real > -0x1p63 ? static_cast<int64_t>(real) : INT64_MIN;
}

double realOf(Attribute number) {
  if (auto integer = dyn_cast<IntegerAttr>(number))
    return static_cast<double>(integer.getInt());
  return cast<FloatAttr>(number).getValueAsDouble();
}

SmallVector<int64_t> integersOf(Attribute list) {
  return llvm::map_to_vector(elementsOf(list), integerOf);
}

SmallVector<double> realsOf(Attribute list) {
  return llvm::map_to_vector(elementsOf(list), realOf);
}

ParseResult parseNumbers(AsmParser &parser, Attribute &numbers) {
  SmallVector<Attribute> elements;
  auto parseElement = [&] {
    return success(bool(elements.emplace_back(ExpressionParser(parser).parseSum())));
  };
  bool isList = *parser.getCurrentLocation().getPointer() == '[';
  if (failed(isList ? parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, parseElement)
                    : parseElement()))
    return failure();
  numbers = isList ? ArrayAttr::get(parser.getContext(), elements) : elements.front();
  return success();
}

std::string spellNumbers(Attribute numbers) {
  if (auto list = dyn_cast<ArrayAttr>(numbers))
    return "[" + llvm::join(llvm::map_range(list, spellNumbers), ", ") + "]";
  return spell(numbers, 0);
}

Attribute evaluate(Attribute numbers, const Axes &axes) {
  if (auto expression = dyn_cast<ExpressionAttr>(numbers))
    return evaluateExpression(expression, axes);
  if (auto list = dyn_cast<ArrayAttr>(numbers))
    return ArrayAttr::get(list.getContext(), llvm::map_to_vector(list, [&](Attribute element) {
                            return evaluate(element, axes);
                          }));
  return numbers;
}

Type elementTypeOf(DType type, MLIRContext *context) {
  Builder builder(context);
  switch (type) {
  case DType::F32:
    return builder.getF32Type();
  case DType::F16:
    return builder.getF16Type();
  case DType::BF16:
    return builder.getBF16Type();
  case DType::F64:
    return builder.getF64Type();
  case DType::Bool:
    return builder.getI1Type();
  case DType::U8:
    return builder.getIntegerType(8, /*isSigned=*/false);
  default:
    return builder.getIntegerType(8 * byteSize(type));
  }
}

std::optional<DType> dtypeOf(Type elementType) {
  for (int i = 0; i <= static_cast<int>(DType::I64); ++i)
    if (elementTypeOf(static_cast<DType>(i), elementType.getContext()) == elementType)
      return static_cast<DType>(i);
  return std::nullopt;
}

std::optional<GraphTensor> graphTensorOf(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor || !tensor.hasStaticShape() || !dtypeOf(tensor.getElementType()))
    return std::nullopt;
  return GraphTensor{*dtypeOf(tensor.getElementType()), tensor.getShape().vec()};
}

} // namespace kix
