// The chained family's knobs and defaults. Sizes are upper limits.

#include "ChainedPlan.h"

#include "kix/Families/TensorFamilies.h"

using namespace mlir;

namespace kix::contraction {
namespace {

/// A stage holds at most this many bytes of each query or key, which bounds a run of the sum too.
constexpr int64_t kMostFeatureBytes = 512;
/// For addresses, ring positions, loop counters and each row's scales.
constexpr int64_t kSpareRegisters = 32;
/// With fewer registers to spare, ptxas spills an overlapped block that is promoted.
constexpr int64_t kOverlapMargin = 24;
/// Of a query, and of a value, for three teams to be the default.
constexpr int64_t kMostLeanBytes = 256;
constexpr double kTimeWithThreeTeams = 0.93;
/// The scales of a block's keys and values, as a ring rounds them up.
constexpr int64_t kScaleBytes = 1024;

/// Lines in which each term fills a panel of its own. A producer can store scaled terms only in
/// whole lines, so those are narrowed until none is ragged.
Depth linesOf(tile::Arithmetic arithmetic, const DimGroup &inner, bool isScaled = false) {
  bool isWide = Depth{arithmetic}.termBytes() == 4;
  Depth depth = Depth::of(isWide ? tile::Arithmetic::Tf32 : tile::Arithmetic::F16, inner);
  depth.arithmetic = arithmetic;
  if (isScaled && inner.size() % depth.leastWidth() == 0)
    depth.width = std::gcd(depth.width, inner.size());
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

  epilogue.emplace(
      region, output,
      TileOrder{.rows = kWarpgroupRows, .warps = crew.consumerWarps(), .teams = crew.warpgroups},
      tileColumns, crew.consumerRegisters(), knobs.flag("restage", !output.alongRows));
  chooseRings(knobs);
}

void ChainedPlan::chooseOperands(tile::Arithmetic arithmetic) {
  const ProductDims &dims = chain.dims;
  Depth features = linesOf(arithmetic, chain.features, isScaled);
  featureLines = std::min(features.lines(), kMostFeatureBytes / features.lineBytes());
  queries = {chain.queries, chain.inFirst(dims.batch), chain.inFirst(dims.rows), features};
  keys = {chain.keys, chain.inFirst(dims.batch), chain.inFirst(dims.depth), features};
  if (valuesByKey()) {
    values = {chain.values, dims.batch, dims.depth, linesOf(arithmetic, dims.columns, isScaled)};
    values.rowsFanOut = true;
    return;
  }
  values = {chain.values, dims.batch, dims.columns, linesOf(arithmetic, dims.depth)};
  // A thread's two neighbouring scores are positions 4 apart in a TF32 operand.
  values.depth.shareGroup = 8;
}

/// A third team hides more arithmetic behind the products. It leaves few registers, and under a key
/// limit makes the jobs too coarse.
int64_t ChainedPlan::defaultRows() const {
  const ProductDims &dims = chain.dims;
  auto jobs = [&](int64_t rows) { return dims.batch.size() * ceilDiv(dims.rows.size(), rows); };
  if (dims.rows.size() <= 64 || jobs(128) * 2 <= gpu.sms)
    return 64;
  bool isLean = !keyLimit && llvm::hasSingleElement(chain.weights->getOps<ReadOp>()) &&
                keepsQueries() &&
                std::max(dims.columns.size(), stageFeatures()) * valueBytes() <= kMostLeanBytes;
  auto time = [&](int64_t rows) {
    return static_cast<double>(ceilDiv(jobs(rows), gpu.sms) * rows);
  };
  return isLean && time(192) * kTimeWithThreeTeams < time(128) ? 192 : 128;
}

void ChainedPlan::chooseTile(KnobSet &knobs) {
  const ProductDims &dims = chain.dims;
  crew.inTeams = true;
  crew.warpgroups = knobs.integer("tile_rows", defaultRows(), {64, 128, 192}) / kWarpgroupRows;
  crew.occupancy =
      std::min<int64_t>(knobs.integer("occupancy", 2, {1, 2}), crew.warpgroups > 1 ? 1 : 2);

  int64_t step = valuesByKey() ? values.depth.width : 16;
  int64_t most =
      std::max(knobs.integer("tile_columns", 128, {32, 64, 128}, {128}) / step, int64_t(1));
  int64_t steps = ceilDiv(dims.columns.size(), step);
  tileColumns = ceilDiv(steps, ceilDiv(steps, most)) * step;

  auto freeRegisters = [&] {
    int64_t scores = blockKeys / 2;
    int64_t terms = blockKeys * valueBytes() / 8;
    int64_t sums = promotes() ? tileColumns / 2 : 0;
    int64_t scales = isScaled ? scores : 0;
    int64_t early = keepsQueries() ? 0 : scores;
    int64_t block = overlaps ? scores + terms + sums + scales / 4
                             : std::max({scores + scales, scores + terms / 2, terms + sums});
    return crew.consumerRegisters() - kSpareRegisters - tileColumns / 2 - block - early;
  };
  // The softmax takes longer than such narrow products, and gains more from long blocks.
  bool isNarrow = promotes() && chain.exponential && crew.warpgroups == 2 && tileColumns <= 32;
  blockKeys = knobs.integer("keys", promotes() && !isNarrow ? 64 : 128, {32, 64, 128});
  overlaps = knobs.flag("overlap", crew.warpgroups == 3 ? freeRegisters() >= 0
                                   : promotes() ? !isNarrow && freeRegisters() >= kOverlapMargin
                                                : true);
  crew.turns = knobs.flag("turns", overlaps);
  while (blockKeys > 32 && (freeRegisters() < 0 || blockKeys >= 2 * dims.depth.size()))
    blockKeys /= 2;
  if (!valuesByKey())
    values.depth.width = std::min(values.depth.width, blockKeys);
  queriesInRegisters = knobs.flag("queries_in_registers", promotes() && chain.exponential) &&
                       keepsQueries() &&
                       freeRegisters() >= stageFeatures() * valueBytes() / 8 + (overlaps ? 16 : 0);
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
