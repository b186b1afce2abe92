// The chained family's knobs and defaults. Sizes are upper limits.

#include "ChainedPlan.h"

#include "kix/Families/TensorFamilies.h"

using namespace mlir;

namespace kix::contraction {
namespace {

/// A stage holds at most this many bytes of each query or key, which bounds a run of the sum too.
constexpr int64_t kMostFeatureBytes = 512;
/// For addresses, ring positions, loop counters and each row's scales.
constexpr int64_t kSpareRegisters = 56;
/// The scales of a block's keys and values, as a ring rounds them up.
constexpr int64_t kScaleBytes = 1024;

/// Lines in which each term fills a panel of its own.
Depth linesOf(tile::Arithmetic arithmetic, const DimGroup &inner) {
  bool isWide = Depth{arithmetic}.termBytes() == 4;
  Depth depth = Depth::of(isWide ? tile::Arithmetic::Tf32 : tile::Arithmetic::F16, inner);
  depth.arithmetic = arithmetic;
  return depth;
}

} // namespace

ChainedPlan::ChainedPlan(const KernelRegion &region, const FamilyOptions &options, KnobSet &knobs)
    : context(region.op().getContext()), gpu(options.gpu),
      chain(*Chain::match(cast<ContractOp>(region.mainOps()[0]),
                          cast<ContractOp>(region.mainOps()[1]))),
      keyLimit(chain.findKeyLimit()) {
  Type element = emittedValues(*chain.weights)[0].getType();
  tile::Arithmetic arithmetic = chooseArithmetic(
      knobs, options.precision, cast<ContractOp>(region.mainOps()[1]).getProductClass(), element,
      /*canScale=*/true);
  isScaled = needsScaling(arithmetic, element);
  chooseOperands(arithmetic);
  chooseTile(knobs);
  OutputOrder output = OutputOrder::of(region, chain.dims.rows, chain.dims.columns);

  epilogue.emplace(region, output, TileOrder{tileRows(), crew.consumerWarps()}, tileColumns,
                   crew.consumerRegisters(), knobs.flag("restage", !output.alongRows));
  chooseRings(knobs);
}

void ChainedPlan::chooseOperands(tile::Arithmetic arithmetic) {
  const ProductDims &dims = chain.dims;
  Depth features = linesOf(arithmetic, chain.features);
  featureLines = std::min(features.lines(), kMostFeatureBytes / features.lineBytes());
  queries = {chain.queries, chain.inFirst(dims.batch), chain.inFirst(dims.rows), features};
  keys = {chain.keys, chain.inFirst(dims.batch), chain.inFirst(dims.depth), features};
  if (valuesByKey()) {
    values = {chain.values, dims.batch, dims.depth, linesOf(arithmetic, dims.columns)};
    return;
  }
  values = {chain.values, dims.batch, dims.columns, linesOf(arithmetic, dims.depth)};
  // A thread's two neighbouring scores are positions 4 apart in a TF32 operand.
  values.depth.shareGroup = 8;
}

void ChainedPlan::chooseTile(KnobSet &knobs) {
  const ProductDims &dims = chain.dims;
  const Depth &depth = queries.depth;
  bool fillsCard = dims.batch.size() * ceilDiv(dims.rows.size(), 128) * 2 > gpu.sms;
  int64_t rows = dims.rows.size() > 64 && fillsCard ? 128 : 64;
  crew.warpgroups = knobs.integer("tile_rows", rows, {64, 128}) / kWarpgroupRows;
  crew.occupancy = std::min(knobs.integer("occupancy", 2, {1, 2}), 2 / crew.warpgroups);
  crew.turns = knobs.flag("turns", promotes());
  crew.copiesScales = isScaled;

  int64_t step = valuesByKey() ? values.depth.width : 16;
  int64_t most =
      std::max(knobs.integer("tile_columns", 128, {32, 64, 128}, {128}) / step, int64_t(1));
  int64_t steps = ceilDiv(dims.columns.size(), step);
  tileColumns = ceilDiv(steps, ceilDiv(steps, most)) * step;

  // One block's scores are held beside the terms of the block before.
  int64_t valueBytes = depth.terms() * depth.termBytes();
  auto freeRegisters = [&] {
    return crew.consumerRegisters() - kSpareRegisters - blockKeys / 2 - blockKeys * valueBytes / 8 -
           tileColumns / (promotes() ? 1 : 2) - (featureStages() > 1 ? blockKeys / 2 : 0);
  };
  blockKeys = knobs.integer("keys", promotes() ? 64 : 128, {32, 64, 128});
  while (blockKeys > 32 && (freeRegisters() < -16 || blockKeys >= 2 * dims.depth.size()))
    blockKeys /= 2;
  if (!valuesByKey())
    values.depth.width = std::min(values.depth.width, blockKeys);
  queriesInRegisters = knobs.flag("queries_in_registers", promotes()) && featureStages() == 1 &&
                       freeRegisters() >= stageFeatures() * valueBytes / 8;
}

void ChainedPlan::chooseRings(KnobSet &knobs) {
  auto slotsThatFit = [&] {
    return (crew.sharedBytes(gpu) - epilogue->sharedBytes() -
            querySlots * slotBytes(queryParts())) /
           (slotBytes(keyParts()) + slotBytes(valueParts()) + (isScaled ? kScaleBytes : 0));
  };
  if (queriesInRegisters || slotsThatFit() < 2)
    querySlots = 1;
  if (slotsThatFit() < 2)
    crew.occupancy = 1;
  ringDepth = std::min(knobs.integer("stages", 4, {1, 2, 3, 4, 6}, {2, 3}), slotsThatFit());
  persistent = knobs.flag("persistent", true);
  if (ringDepth < 1)
    (void)knobs.reject("its rings do not fit shared memory; lower keys or tile_columns");
}

SmallVector<Type> ChainedPlan::queryParts() const {
  return ChainOperand::termParts(context, queries.depth, tileRows(), stageFeatures());
}

SmallVector<Type> ChainedPlan::keyParts() const {
  return ChainOperand::termParts(context, keys.depth, blockKeys, stageFeatures());
}

SmallVector<Type> ChainedPlan::valueParts() const {
  return valuesByKey() ? ChainOperand::termParts(context, values.depth, blockKeys, tileColumns)
                       : ChainOperand::termParts(context, values.depth, tileColumns, blockKeys);
}

std::optional<SplitFormat> ChainedPlan::wantsSplit(ReadOp read) const {
  for (const OperandSource *source : {&queries, &keys, &values})
    if (read == plainReadOf(*source->body))
      return splitFormatFor(*source);
  return std::nullopt;
}

} // namespace kix::contraction

const kix::Family kix::chainedFamily{
    "chained", [](const KernelRegion &region) { return region.kind() == RegionKind::Chain; },
    [](const KernelRegion &region, const FamilyOptions &options,
       KnobSet &knobs) -> std::unique_ptr<KernelPlan> {
      return std::make_unique<contraction::ChainedPlan>(region, options, knobs);
    }};
