// The chained family: two contractions with elementwise work between them, as in attention. A block
// of scores stays in registers, becomes the second product's register operand, and is never stored.

#include "../Contraction/Epilogue.h"
#include "../Contraction/Packing.h"
#include "../Workload.h"
#include "Chain.h"

#include "kix/Families/TensorFamilies.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace kix::contraction {
namespace {

/// A query or key tile holds at most this many bytes of each row, which bounds a run of the sum too.
constexpr int64_t kMostFeatureBytes = 512;

struct ChainedPlan : KernelPlan {
  ChainedPlan(const KernelRegion &region, const FamilyOptions &options, KnobSet &knobs);
  void emit(TileProgram &program) const override;

  int64_t tileRows() const { return crew.warpgroups * kWarpgroupRows; }
  int64_t featureStages() const { return ceilDiv(features.lines(), featureLines); }
  Type queryPart() const { return features.sharedType(context, tileRows(), featureLines); }
  Type keyPart() const { return features.sharedType(context, blockKeys, featureLines); }
  Type valuePart() const { return keyDepth.sharedType(context, tileColumns, blockKeys / keyDepth.width); }

  MLIRContext *context;
  Gpu gpu;
  Chain chain;
  std::optional<Chain::KeyLimit> keyLimit;
  Depth features;
  Depth keyDepth;
  Crew crew;
  TileOrder order;
  int64_t blockKeys = 0;
  int64_t tileColumns = 0;
  int64_t featureLines = 0;
  int64_t querySlots = 2;
  int64_t ringDepth = 0;
  bool persistent = true;
  std::optional<Epilogue> epilogue;
};

ChainedPlan::ChainedPlan(const KernelRegion &region, const FamilyOptions &options, KnobSet &knobs)
    : context(region.op().getContext()), gpu(options.gpu),
      chain(*Chain::match(cast<ContractOp>(region.mainOps()[0]), cast<ContractOp>(region.mainOps()[1]))),
      keyLimit(chain.findKeyLimit()) {
  tile::Arithmetic arithmetic =
      chooseArithmetic(knobs, options.precision, cast<ContractOp>(region.mainOps()[1]).getProductClass(),
                       emittedValues(*chain.weights)[0].getType(), /*canScale=*/true);
  features = Depth::of(arithmetic, chain.features);
  featureLines = std::min(features.lines(), kMostFeatureBytes / features.lineBytes());
  keyDepth = Depth::of(arithmetic, chain.dims.depth);
  // A thread's two neighbouring scores are positions 4 apart in a TF32 operand.
  keyDepth.shareGroup = 8;

  const ProductDims &dims = chain.dims;
  crew.warpgroups = knobs.integer("tile_rows", dims.rows.size() > 64 ? 128 : 64, {64, 128}) / kWarpgroupRows;
  crew.occupancy = std::min(knobs.integer("occupancy", 1, {1, 2}), 2 / crew.warpgroups);
  blockKeys = knobs.integer("keys", 64, {32, 64, 128});
  tileColumns = balancedColumns(dims.columns.size(), knobs.integer("tile_columns", 128, {32, 64, 128}, {128}));
  // The weights' terms, and two sets of sums, must fit the registers beside the scores.
  while (blockKeys > 32 && blockKeys * keyDepth.terms() * keyDepth.termBytes() / 8 + blockKeys / 4 + tileColumns > 176)
    blockKeys /= 2;
  keyDepth.width = std::min(keyDepth.width, blockKeys);

  OutputOrder output = OutputOrder::of(region, dims.rows, dims.columns);
  order = {tileRows(), crew.consumerWarps()};
  if (!output.alongRows && output.vector == 4 && tileColumns % 16 == 0)
    order.columnGroup = 16;
  epilogue.emplace(region, output, order, tileColumns, crew.consumerRegisters(), /*restage=*/false);

  auto slotsThatFit = [&] {
    return (crew.sharedBytes(gpu) - querySlots * slotBytes(queryPart())) / slotBytes({keyPart(), valuePart()});
  };
  if (slotsThatFit() < 2)
    querySlots = 1;
  if (slotsThatFit() < 1)
    crew.occupancy = 1;
  ringDepth = std::min(knobs.integer("stages", 4, {1, 2, 3, 4, 6}, {2, 3}), slotsThatFit());
  persistent = knobs.flag("persistent", true);
}

class Emitter {
public:
  Emitter(const ChainedPlan &plan, TileProgram &program)
      : plan(plan), chain(plan.chain), dims(chain.dims), program(program), b(program.builder()),
        queries(program, "queries", {chain.queries, chain.inFirst(dims.batch), chain.inFirst(dims.rows), plan.features}),
        keys(program, "keys", {chain.keys, chain.inFirst(dims.batch), chain.inFirst(dims.depth), plan.features}),
        values(program, "values", {chain.values, dims.batch, dims.columns, plan.keyDepth, plan.order.columnGroup}),
        rowTiles(ceilDiv(dims.rows.size(), plan.tileRows())) {}

  void emit() {
    SmallVector<int64_t> jobs{dims.batch.size(), plan.keyLimit ? ceilDiv(rowTiles, 2) : rowTiles,
                              ceilDiv(dims.columns.size(), plan.tileColumns)};
    plan.crew.addKernel(program, "chain", productOf(jobs), plan.gpu, plan.persistent);
    queryRing = addRing(b, plan.querySlots, plan.queryPart());
    keyRing = addRing(b, plan.ringDepth, plan.keyPart());
    valueRing = addRing(b, plan.ringDepth, plan.valuePart());
    job = tile::JobOp::create(b);
    Indices place = delinearize(b.getAffineSymbolExpr(0), jobs);
    batch = place[0];
    jobTile = place[1];
    firstColumn = place[2] * plan.tileColumns;
    plan.crew.emitRoles(b, [&] { forEachTile([&] { consume(); }); }, [&] { forEachTile([&] { produce(); }); });
  }

private:
  // The symbols are the job, the row tile, the key block and the stage of features.
  AffineExpr firstRow() { return b.getAffineSymbolExpr(1) * plan.tileRows(); }
  AffineExpr firstKey() { return b.getAffineSymbolExpr(2) * plan.blockKeys; }
  AffineExpr firstLine() { return b.getAffineSymbolExpr(3) * plan.featureLines; }
  bool keepsQueries() const { return plan.featureStages() == 1; }

  /// Under a key limit later rows have more work, so a job pairs an early tile with a late one.
  void forEachTile(function_ref<void()> body) {
    rowTile = applyExpr(b, jobTile, job);
    if (!plan.keyLimit)
      return body();
    Value end = applyExpr(b, rowTiles - jobTile, job);
    Value distance = applyExpr(b, rowTiles - 1 - jobTile * 2, job);
    Value step = arith::MaxSIOp::create(b, distance, indexConstant(b, 1));
    emitLoop(b, rowTile, end, step, {}, [&](Value counter, ValueRange) {
      rowTile = counter;
      body();
      return Values();
    });
  }

  /// The blocks with a key that some row of the tile sees or, if `whollySeen`, that all rows see whole.
  Value keyBlocks(bool whollySeen = false) {
    Value all = indexConstant(b, ceilDiv(dims.depth.size(), plan.blockKeys));
    if (!plan.keyLimit)
      return all;
    auto [mask, perRow, perKey, constant] = *plan.keyLimit;
    AffineExpr row = firstRow() + (whollySeen ? 0 : plan.tileRows() - 1);
    AffineExpr seen = (row * perRow + constant).floorDiv(-perKey) + 1;
    AffineExpr blocks = (seen + (whollySeen ? 0 : plan.blockKeys - 1)).floorDiv(plan.blockKeys);
    Value some = arith::MaxSIOp::create(b, applyExpr(b, blocks, {job, rowTile}), indexConstant(b, 0));
    return arith::MinSIOp::create(b, some, all);
  }

  void send(Value ring, const PackedOperand &operand, AffineExpr row, AffineExpr line, ValueRange symbols) {
    Value slot = tile::AcquireOp::create(b, ring, nullptr);
    operand.copy(b, partOf(b, slot, 0), batch, row, line, symbols);
    tile::PublishOp::create(b, slot);
  }

  void produce() {
    if (keepsQueries())
      send(queryRing, queries, firstRow(), b.getAffineConstantExpr(0), {job, rowTile});
    Value zero = indexConstant(b, 0);
    Value end = keyBlocks();
    emitLoop(b, zero, end, indexConstant(b, 1), {}, [&](Value block, ValueRange) {
      emitLoop(b, plan.featureStages(), {}, [&](Value stage, ValueRange) {
        if (!keepsQueries())
          send(queryRing, queries, firstRow(), firstLine(), {job, rowTile, block, stage});
        send(keyRing, keys, firstKey(), firstLine(), {job, rowTile, block, stage});
        return Values();
      });
      send(valueRing, values, firstColumn, firstKey().floorDiv(plan.keyDepth.width), {job, rowTile, block});
      return Values();
    });
  }

  RankedTensorType tileOf(int64_t columns) {
    return accumulatorType(b, plan.tileRows(), columns, plan.crew.consumerWarps());
  }

  Value multiplyStage(Value querySlot) {
    Value keySlot = tile::TakeOp::create(b, keyRing);
    Value scores;
    for (int64_t line = 0; line < plan.featureLines; ++line) {
      auto queryTerms = queries.termsOf(b, partOf(b, querySlot, 0), line);
      scores = tile::ProductOp::create(b, tileOf(plan.blockKeys), queryTerms,
                                       keys.termsOf(b, partOf(b, keySlot, 0), line), scores);
    }
    tile::ReleaseOp::create(b, keySlot);
    return scores;
  }

  Value multiplyScores(Value keptQueries) {
    if (keptQueries)
      return multiplyStage(keptQueries);
    Value zero = zeroTile(b, tileOf(plan.blockKeys));
    return emitLoop(b, plan.featureStages(), zero, [&](Value, ValueRange carried) {
      Value querySlot = tile::TakeOp::create(b, queryRing);
      Value scores = multiplyStage(querySlot);
      tile::ReleaseOp::create(b, querySlot);
      return Values{arith::AddFOp::create(b, carried[0], scores)};
    }).getResult(0);
  }

  /// The accumulator as a register operand. The packed values' lines undo its order.
  Value asOperand(Value weights) {
    if (plan.keyDepth.termBytes() == 2)
      return weights;
    auto type = cast<RankedTensorType>(weights.getType());
    tile::Layout swapped = tile::layoutOf(type);
    std::swap(swapped.registers[0], swapped.registers[1]);
    weights = tile::ConvertOp::create(b, tile::tileType(type.getShape(), b.getF32Type(), swapped), weights);
    return tile::RelabelOp::create(
        b, operandType(b, plan.tileRows(), plan.blockKeys, plan.crew.consumerWarps(), 4), weights);
  }

  Value addBlock(Value block, Value total, Value keptQueries, Value rowScale, bool whollySeen) {
    AffineExpr key = firstKey() + b.getAffineDimExpr(1);
    Indices indices = originOf(*chain.weights);
    dims.batch.place(indices, batch);
    dims.rows.place(indices, firstRow() + b.getAffineDimExpr(0));
    dims.depth.place(indices, key);
    ElementEmitter emitter(program, {tileOf(plan.blockKeys), indices, {job, rowTile, block}});
    if (whollySeen)
      emitter.bind(InsideOp(plan.keyLimit->mask), emitter.constant(b.getBoolAttr(true)));

    Value keyScale = keys.loadScale(emitter, batch, key);
    Value scores = multiplyScores(keptQueries);
    emitter.bind(ReadOp(chain.scores), multiply(b, scores, multiply(b, rowScale, keyScale)));
    Value weights = emitter.zeroUnless(emitter.evaluate(*chain.weights)[0], dims.depth.size() - 1 - key);

    Value weightScale;
    if (rowScale) {
      Value largest = tile::ReduceOp::create(b, tile::Combiner::Max, math::AbsFOp::create(b, weights), ArrayRef<int64_t>{1});
      auto [scale, inverse] = scalesFor(b, largest);
      weights = multiply(b, weights, tile::BroadcastOp::create(b, weights.getType(), scale));
      weightScale = tile::BroadcastOp::create(b, total.getType(), inverse);
    }
    auto split = tile::SplitOp::create(b, plan.keyDepth.arithmetic, asOperand(weights));

    int64_t width = plan.keyDepth.width;
    SmallVector<Values> terms(plan.blockKeys / width);
    for (int64_t line = 0; line < std::ssize(terms); ++line)
      for (Value term : split.getResults())
        terms[line].push_back(extractColumns(b, term, line * width, width));
    Value slot = tile::TakeOp::create(b, valueRing);
    Value sums;
    for (int64_t line = 0; line < std::ssize(terms); ++line)
      sums = tile::ProductOp::create(b, total.getType(), terms[line], values.termsOf(b, partOf(b, slot, 0), line), sums);
    tile::ReleaseOp::create(b, slot);
    return arith::AddFOp::create(b, total, multiply(b, sums, weightScale));
  }

  void consume() {
    ElementEmitter rows(program, {tileOf(plan.blockKeys), {}, {job, rowTile}});
    Value rowScale = queries.loadScale(rows, batch, firstRow() + b.getAffineDimExpr(0));
    Value keptQueries = keepsQueries() ? tile::TakeOp::create(b, queryRing) : Value();

    Value total = zeroTile(b, tileOf(plan.tileColumns));
    Value begin = indexConstant(b, 0);
    for (bool whollySeen : {true, false}) {
      if (whollySeen && !plan.keyLimit)
        continue;
      Value end = keyBlocks(whollySeen);
      total = emitLoop(b, begin, end, indexConstant(b, 1), total, [&](Value block, ValueRange carried) {
        return Values{addBlock(block, carried[0], keptQueries, rowScale, whollySeen)};
      }).getResult(0);
      begin = end;
    }
    if (keptQueries)
      tile::ReleaseOp::create(b, keptQueries);

    TilePlace place{originOf(*chain.weights), dims.rows, dims.columns, firstRow(), firstColumn, {job, rowTile}};
    dims.batch.place(place.point, batch);
    plan.epilogue->emit(program, total, place, [&](ElementEmitter &emitter, AffineExpr, AffineExpr column) {
      return values.loadScale(emitter, batch, column);
    });
  }

  const ChainedPlan &plan;
  const Chain &chain;
  const ProductDims &dims;
  TileProgram &program;
  Builder &b;
  PackedOperand queries;
  PackedOperand keys;
  PackedOperand values;
  int64_t rowTiles;
  Value queryRing;
  Value keyRing;
  Value valueRing;
  Value job;
  Value rowTile;
  AffineExpr batch;
  AffineExpr jobTile;
  AffineExpr firstColumn;
};

void ChainedPlan::emit(TileProgram &program) const { Emitter(*this, program).emit(); }

} // namespace
} // namespace kix::contraction

const kix::Family kix::chainedFamily{
    "chained", [](const KernelRegion &region) { return region.kind() == RegionKind::Chain; },
    [](const KernelRegion &region, const FamilyOptions &options, KnobSet &knobs) -> std::unique_ptr<KernelPlan> {
      return std::make_unique<contraction::ChainedPlan>(region, options, knobs);
    }};
