#include "kix/Dialect/Tile/TileOps.h"

#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

#include "kix/Dialect/Tile/TileEnums.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "kix/Dialect/Tile/TileAttributes.cpp.inc"

#define GET_TYPEDEF_CLASSES
#include "kix/Dialect/Tile/TileTypes.cpp.inc"

namespace kix::tile {
namespace {

/// Parses `name = [[0, 1], [8, 0]]`.
ParseResult parseBases(AsmParser &parser, StringRef name, int &rank, std::vector<Basis> &bases) {
  auto parseBasis = [&]() -> ParseResult {
    SMLoc place = parser.getCurrentLocation();
    Coordinates steps;
    if (parser.parseCommaSeparatedList(AsmParser::Delimiter::Square,
                                       [&] { return parser.parseInteger(steps.emplace_back()); }))
      return failure();
    if (rank == 0)
      rank = static_cast<int>(steps.size());
    if (std::ssize(steps) != rank || llvm::count(steps, 0) < rank - 1)
      return parser.emitError(place) << "expected " << rank << " steps, all but one of them 0";
    Basis &basis = bases.emplace_back();
    for (auto [dim, step] : llvm::enumerate(steps))
      if (step != 0)
        basis = {static_cast<int>(dim), step};
    return success();
  };
  return failure(parser.parseKeyword(name) || parser.parseEqual() ||
                 parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, parseBasis));
}

void printBases(AsmPrinter &printer, StringRef name, int rank, ArrayRef<Basis> bases) {
  printer << name << " = [";
  llvm::interleaveComma(bases, printer, [&](Basis basis) {
    Coordinates steps(rank, 0);
    steps[basis.dim] = basis.step;
    printer << '[';
    llvm::interleaveComma(steps, printer);
    printer << ']';
  });
  printer << ']';
}

struct LayoutAliases : OpAsmDialectInterface {
  using OpAsmDialectInterface::OpAsmDialectInterface;

  AliasResult getAlias(Attribute attribute, raw_ostream &name) const override {
    if (!isa<LayoutAttr>(attribute))
      return AliasResult::NoAlias;
    name << "layout";
    return AliasResult::OverridableAlias;
  }
};

} // namespace

void TileDialect::registerTypesAndAttributes() {
  addAttributes<LayoutAttr>();
  addTypes<SharedType, RingType, SlotType, FutureType>();
  addInterfaces<LayoutAliases>();
}

Attribute LayoutAttr::parse(AsmParser &parser, Type) {
  SMLoc place = parser.getCurrentLocation();
  Layout layout;
  if (parser.parseLess() || parseBases(parser, "register", layout.rank, layout.registers) ||
      parser.parseComma() || parseBases(parser, "lane", layout.rank, layout.lanes) ||
      parser.parseComma() || parseBases(parser, "warp", layout.rank, layout.warps) ||
      parser.parseGreater())
    return {};
  if (std::optional<std::string> defect = layout.defect()) {
    parser.emitError(place, *defect);
    return {};
  }
  return get(parser.getContext(), layout);
}

void LayoutAttr::print(AsmPrinter &printer) const {
  Layout layout = getValue();
  printBases(printer, "<register", layout.rank, layout.registers);
  printBases(printer, ", lane", layout.rank, layout.lanes);
  printBases(printer, ", warp", layout.rank, layout.warps);
  printer << '>';
}

LogicalResult SharedType::verify(function_ref<InFlightDiagnostic()> emitError, int64_t rows,
                                 int64_t columns, Type element, int64_t swizzle) {
  if (rows < 1 || columns < 1 || rows > (1 << 18) || columns > (1 << 18) || !element.isIntOrFloat())
    return emitError() << "expects a matrix of integers or floats that is neither empty nor huge";
  if (!llvm::is_contained({0, 32, 64, 128}, swizzle))
    return emitError() << "expects a swizzle of 0, 32, 64 or 128, got " << swizzle;
  return success();
}

int64_t SharedType::elementBytes() const { return bytesOf(getElementType()); }

int64_t SharedType::panelColumns() const {
  return getSwizzle() == 0 ? getColumns() : getSwizzle() / elementBytes();
}

bool isTile(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor || !isa_and_present<LayoutAttr>(tensor.getEncoding()) ||
      !tensor.getElementType().isIntOrFloat())
    return false;
  Coordinates block = layoutOf(type).block();
  return std::ssize(block) == tensor.getRank() &&
         llvm::all_of_zip(tensor.getShape(), block, [](int64_t extent, int64_t blockExtent) {
           return extent > 0 && extent % blockExtent == 0;
         });
}

RankedTensorType tileType(ArrayRef<int64_t> shape, Type element, const Layout &layout) {
  return RankedTensorType::get(shape, element, LayoutAttr::get(element.getContext(), layout));
}

Layout layoutOf(Type tile) {
  return cast<LayoutAttr>(cast<RankedTensorType>(tile).getEncoding()).getValue();
}

RankedTensorType withElement(Type tile, Type element) {
  auto tensor = cast<RankedTensorType>(tile);
  return RankedTensorType::get(tensor.getShape(), element, tensor.getEncoding());
}

RankedTensorType reducedType(Type tile, ArrayRef<int64_t> dims) {
  auto tensor = cast<RankedTensorType>(tile);
  Coordinates shape(tensor.getShape());
  for (int64_t dim : dims)
    shape[dim] = 1;
  return tileType(shape, tensor.getElementType(), layoutOf(tile).without(dims));
}

int64_t bytesOf(Type element) { return (element.getIntOrFloatBitWidth() + 7) / 8; }

int termCount(Arithmetic arithmetic) { return arithmetic >= Arithmetic::Tf32x3 ? 2 : 1; }

Type termType(Arithmetic arithmetic, MLIRContext *context) {
  switch (arithmetic) {
  case Arithmetic::F16:
  case Arithmetic::F16x3:
    return Float16Type::get(context);
  case Arithmetic::Bf16:
  case Arithmetic::Bf16x3:
    return BFloat16Type::get(context);
  default:
    return Float32Type::get(context);
  }
}

} // namespace kix::tile
