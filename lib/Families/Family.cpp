#include "kix/Families/Family.h"

#include "kix/Support/Error.h"

using namespace mlir;

namespace kix {
namespace {

std::vector<Json> toJsonList(ArrayRef<StringRef> names) {
  std::vector<Json> list;
  for (StringRef name : names)
    list.emplace_back(name.str());
  return list;
}

/// As PTX allows it in a name.
std::string identifierOf(const Twine &text) {
  std::string identifier = text.str();
  std::ranges::replace_if(identifier, [](char c) { return !llvm::isAlnum(c); }, '_');
  return identifier;
}

} // namespace

KernelRegion::KernelRegion(FusedOp fused, const BufferTable &buffers) : fused(fused) {
  Block &block = fused.getBody().front();
  for (Operation &op : block.without_terminator()) {
    auto fold = dyn_cast<FoldOp>(op);
    if (fold ? !fold.getInlined() && kind() != RegionKind::ContractFolds : !isa<MapOp>(op))
      mains.push_back(&op);
  }
  auto store = cast<StoreOp>(block.getTerminator());
  for (auto [value, map, result] : llvm::zip(
           store.getValues(), store.getMaps().getAsValueRange<AffineMapAttr>(), fused.getResults()))
    stored.push_back({FlatSymbolRefAttr::get(buffers.lookup(result).getSymNameAttr()), map, value});
}

Json KnobSet::declare(StringRef name, const Json &fallback, const std::vector<Json> &legal,
                      std::vector<Json> worthTrying) {
  Json value = fallback;
  if (auto found = scheduled.find(name.str()); found != scheduled.end()) {
    if (llvm::is_contained(legal, found->second))
      value = found->second;
    else
      (void)reject(concat("knob '", name.str(), "' is ", found->second.dump(),
                          ", but must be one of ", Json(legal).dump()));
  }
  if (worthTrying.empty())
    worthTrying = legal;
  if (!llvm::is_contained(worthTrying, value))
    worthTrying.push_back(value);
  knobs.push_back({name.str(), value, std::move(worthTrying)});
  return value;
}

int64_t KnobSet::integer(StringRef name, int64_t fallback, ArrayRef<int64_t> legal,
                         ArrayRef<int64_t> worthTrying) {
  return declare(name, fallback, {legal.begin(), legal.end()},
                 {worthTrying.begin(), worthTrying.end()});
}

std::string KnobSet::choice(StringRef name, StringRef fallback, ArrayRef<StringRef> legal,
                            ArrayRef<StringRef> worthTrying) {
  return declare(name, fallback.str(), toJsonList(legal), toJsonList(worthTrying));
}

bool KnobSet::flag(StringRef name, bool fallback) {
  return declare(name, fallback, {Json(false), Json(true)}, {});
}

LogicalResult KnobSet::reject(const Twine &reason) {
  if (!firstDefect)
    firstDefect = reason.str();
  return failure();
}

std::optional<std::string> KnobSet::defect() const {
  if (firstDefect)
    return firstDefect;
  auto names = llvm::map_to_vector(knobs, [](const Declared &knob) { return knob.name; });
  for (const auto &[name, value] : scheduled)
    if (!llvm::is_contained(names, name))
      return concat("there is no knob '", name, "'; the knobs are ", llvm::join(names, ", "));
  return std::nullopt;
}

TileProgram::TileProgram(Location location)
    : module(ModuleOp::create(location)), kernelBuilder(location, location.getContext()) {}

std::string TileProgram::freeName(const std::string &wanted) {
  int earlier = timesNamed[wanted]++;
  return earlier == 0 ? wanted : freeName(concat(wanted, "_", earlier + 1));
}

tile::BufferOp TileProgram::addBuffer(tile::BufferRole role, StringRef name, Type tensor) {
  OpBuilder builder = OpBuilder::atBlockBegin(module->getBody());
  if (lastBuffer)
    builder.setInsertionPointAfter(lastBuffer);
  lastBuffer = tile::BufferOp::create(builder, module->getLoc(), role, freeName(name.str()),
                                      cast<RankedTensorType>(tensor));
  return lastBuffer;
}

tile::BufferOp TileProgram::bufferOf(Value tensor) { return homes.at(tensor); }

std::optional<SplitFormat> SplitFormat::of(Value tensor) {
  auto fields =
      dyn_cast_or_null<DenseI64ArrayAttr>(cast<RankedTensorType>(tensor.getType()).getEncoding());
  if (!fields)
    return std::nullopt;
  return SplitFormat{static_cast<tile::Arithmetic>(fields[0]), fields[1], fields[2], fields[3]};
}

Attribute SplitFormat::encoding(MLIRContext *context) const {
  return DenseI64ArrayAttr::get(context,
                                {static_cast<int64_t>(arithmetic), width, group, rowLength});
}

void TileProgram::setFormat(Value tensor, const SplitFormat &format) {
  MLIRContext *context = tensor.getContext();
  auto type = cast<RankedTensorType>(tensor.getType());
  tensor.setType(type.cloneWithEncoding(format.encoding(context)));
  tile::BufferOp terms = bufferOf(tensor);
  terms.setType(RankedTensorType::get(type.getNumElements() * tile::termCount(format.arithmetic),
                                      tile::termType(format.arithmetic, context)));
  scales[tensor] = addBuffer(
      tile::BufferRole::Scratch, (terms.getSymName() + "_scales").str(),
      type.clone({format.rowLength / format.group, type.getNumElements() / format.rowLength}));
}

tile::BufferOp TileProgram::addScratch(StringRef purpose, ArrayRef<int64_t> shape, Type element) {
  return addIntermediate(regionKey + "_" + purpose, RankedTensorType::get(shape, element));
}

tile::BufferOp TileProgram::addIntermediate(const Twine &name, Type tensor) {
  return addBuffer(tile::BufferRole::Scratch, identifierOf("t" + name), tensor);
}

void TileProgram::beginRegion(const KernelRegion &region) {
  regionKey = region.key();
  regionOutputs = region.outputs();
  kernelBuilder.setLoc(region.op().getLoc());
}

bool TileProgram::regionWrites(tile::BufferOp buffer) const {
  return llvm::any_of(regionOutputs, [&](const KernelRegion::Output &output) {
    return output.buffer.getValue() == buffer.getSymName();
  });
}

tile::KernelOp TileProgram::addKernel(StringRef purpose, int64_t jobs, int64_t warps) {
  kernelBuilder.setInsertionPointToEnd(module->getBody());
  std::string name = identifierOf("k" + regionKey + (purpose.empty() ? "" : "_") + purpose);
  auto kernel = tile::KernelOp::create(kernelBuilder, freeName(name), jobs, warps);
  kernel.setRegionKey(regionKey);
  kernelBuilder.setInsertionPointToEnd(kernel.getBody());
  return kernel;
}

} // namespace kix
