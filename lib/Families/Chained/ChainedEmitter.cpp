// Each step starts a block's scores together with the previous block's second product, and then
// does the arithmetic between them while the other warpgroup has the tensor cores. Blocks go from
// the last to the first, so that only the first step can meet the ragged edge.

#include "ChainedPlan.h"

#include "mlir/Dialect/Math/IR/Math.h"

#include <numbers>

using namespace mlir;

namespace kix::contraction {
namespace {

const int64_t kAlongKeys[] = {1};
/// The columns in which each thread of a quad holds two sums of a row.
constexpr int64_t kQuadColumns = 8;

/// What one step leaves for the next. What the kernel does not need is null.
struct Running {
  Value total;
  /// The last block's weights, and the factor that undoes their scaling.
  Value high, low, factor;
  /// For a softmax: each row's largest logit, and its exponentials' sum in each thread's parts.
  Value peak, mass;

  SmallVector<Value *> present() {
    return llvm::filter_to_vector(SmallVector<Value *>{&total, &high, &low, &factor, &peak, &mass},
                                  [](Value *value) { return *value != nullptr; });
  }
  Values flatten() {
    return llvm::map_to_vector<6>(present(), [](Value *value) { return *value; });
  }
  void assign(ValueRange values) {
    for (auto [field, value] : llvm::zip_equal(present(), values))
      *field = value;
  }
};

enum class Masking : uint8_t { EdgeAndLimit, Limit, None };

class Emitter {
public:
  Emitter(const ChainedPlan &plan, TileProgram &program)
      : plan(plan), chain(plan.chain), dims(chain.dims), program(program), b(program.builder()),
        queries(program, "queries", plan.queries), keys(program, "keys", plan.keys),
        values(program, "values", plan.values),
        rowTiles(ceilDiv(dims.rows.size(), plan.tileRows())),
        allBlocks(ceilDiv(dims.depth.size(), plan.blockKeys)) {
    if (plan.isScaled || chain.exponential)
      gain = chain.findGain();
  }

  void emit() {
    SmallVector<int64_t> jobs{dims.batch.size(), pairsTiles() ? ceilDiv(rowTiles, 2) : rowTiles,
                              ceilDiv(dims.columns.size(), plan.tileColumns)};
    plan.crew.addKernel(program, "chain", productOf(jobs), plan.gpu, plan.persistent);
    SmallVector<Type> keyParts = plan.keyParts();
    if (plan.isScaled)
      keyParts.append({keys.scalePart(b.getContext(), plan.blockKeys),
                       values.scalePart(b.getContext(), plan.blockKeys)});
    queryRing = addRing(b, plan.querySlots, plan.queryParts());
    keyRing = addRing(b, plan.ringDepth, keyParts);
    valueRing = addRing(b, plan.ringDepth, plan.valueParts());
    job = tile::JobOp::create(b);
    Indices place = delinearize(b.getAffineSymbolExpr(0), jobs);
    batch = place[0];
    jobTile = place[1];
    firstColumn = place[2] * plan.tileColumns;
    plan.crew.emitRoles(
        b, [&] { forEachTile([&] { consume(); }); }, [&] { forEachTile([&] { produce(); }); });
  }

private:
  // The symbols are the job, the row tile, the key block and the stage of features.
  AffineExpr firstRow() { return b.getAffineSymbolExpr(1) * plan.tileRows(); }
  AffineExpr firstKey() { return b.getAffineSymbolExpr(2) * plan.blockKeys; }
  bool keepsQueries() const { return plan.featureStages() == 1; }
  bool rectifies() const { return gain && gain->rectifier; }
  int64_t termCount() const { return plan.queries.depth.terms(); }

  /// Under a key limit later rows have more work, so a job pairs an early tile with a late one.
  bool pairsTiles() const { return plan.keyLimit && dims.batch.size() * rowTiles > plan.gpu.sms; }

  void forEachTile(function_ref<void()> body) {
    rowTile = applyExpr(b, jobTile, job);
    if (!pairsTiles())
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

  /// The blocks with a key that some row of the tile sees, but at least one; or if `whollySeen`,
  /// those that all rows see whole.
  Value keyBlocks(bool whollySeen = false) {
    Value all = indexConstant(b, allBlocks);
    if (!plan.keyLimit)
      return all;
    auto [mask, perRow, perKey, constant] = *plan.keyLimit;
    AffineExpr row = firstRow() + (whollySeen ? 0 : plan.tileRows() - 1);
    AffineExpr seen = (row * perRow + constant).floorDiv(-perKey) + 1;
    AffineExpr blocks = (seen + (whollySeen ? 0 : plan.blockKeys - 1)).floorDiv(plan.blockKeys);
    Value some = arith::MaxSIOp::create(b, applyExpr(b, blocks, {job, rowTile}),
                                        indexConstant(b, whollySeen ? 0 : 1));
    return arith::MinSIOp::create(b, some, all);
  }

  Value blockAt(Value blocks, Value step) {
    return applyExpr(b, b.getAffineSymbolExpr(0) - 1 - b.getAffineSymbolExpr(1), {blocks, step});
  }

  void send(Value ring, function_ref<void(Value slot)> fill) {
    Value slot = tile::AcquireOp::create(b, ring, nullptr);
    fill(slot);
    tile::PublishOp::create(b, slot);
  }

  void sendKeys(ValueRange symbols) {
    AffineExpr feature = b.getAffineSymbolExpr(3) * plan.stageFeatures();
    if (!keepsQueries())
      send(queryRing,
           [&](Value slot) { queries.copyTerms(b, slot, batch, firstRow(), feature, symbols); });
    send(keyRing, [&](Value slot) {
      keys.copyTerms(b, slot, batch, firstKey(), feature, symbols);
      if (!plan.isScaled)
        return;
      keys.copyScales(b, partOf(b, slot, termCount()), batch, firstKey(), symbols);
      values.copyScales(b, partOf(b, slot, termCount() + 1), batch, firstKey(), symbols);
    });
  }

  void produce() {
    if (keepsQueries())
      send(queryRing, [&](Value slot) {
        queries.copyTerms(b, slot, batch, firstRow(), b.getAffineConstantExpr(0), {job, rowTile});
      });
    Value zero = indexConstant(b, 0);
    Value blocks = keyBlocks();
    emitLoop(b, zero, blocks, indexConstant(b, 1), {}, [&](Value step, ValueRange) {
      Value block = blockAt(blocks, step);
      emitLoop(b, plan.featureStages(), {}, [&](Value stage, ValueRange) {
        sendKeys({job, rowTile, block, stage});
        return Values();
      });
      send(valueRing, [&](Value slot) {
        bool byKey = plan.valuesByKey();
        values.copyTerms(b, slot, batch, byKey ? firstKey() : firstColumn,
                         byKey ? firstColumn : firstKey(), {job, rowTile, block});
      });
      return Values();
    });
  }

  RankedTensorType tileOf(int64_t columns) {
    return accumulatorType(b, plan.tileRows(), columns, plan.crew.consumerWarps());
  }
  RankedTensorType rowVector() { return tile::reducedType(tileOf(kQuadColumns), kAlongKeys); }
  Value perRow(float value) {
    return arith::ConstantOp::create(b, DenseElementsAttr::get(rowVector(), value));
  }
  /// Null stands for 1.
  Value timesRows(Value tile, Value factors) {
    return factors ? multiply(b, tile, tile::BroadcastOp::create(b, tile.getType(), factors))
                   : tile;
  }

  Values termsIn(Value slot, bool transposed = false) {
    Values terms;
    for (int64_t term = 0; term < termCount(); ++term) {
      Value part = partOf(b, slot, term);
      terms.push_back(transposed ? Value(tile::TransposeOp::create(b, part)) : part);
    }
    return terms;
  }

  Value multiplyScores(ValueRange queryTerms, Value keySlot) {
    return tile::ProductOp::create(b, tileOf(plan.blockKeys), queryTerms, termsIn(keySlot),
                                   nullptr);
  }

  Value multiplyValues(const Running &running, Value slot) {
    Values terms{running.high};
    if (running.low)
      terms.push_back(running.low);
    return tile::ProductOp::create(b, running.total.getType(), terms,
                                   termsIn(slot, plan.valuesByKey()),
                                   plan.promotes() ? nullptr : running.total);
  }

  void addSums(Running &running, Value sums) {
    running.total = plan.promotes()
                        ? arith::AddFOp::create(b, running.total, timesRows(sums, running.factor))
                        : sums;
  }

  /// The scores over all stages of features but the last.
  Value earlyScores() {
    Value zero = zeroTile(b, tileOf(plan.blockKeys));
    return emitLoop(b, plan.featureStages() - 1, zero,
                    [&](Value, ValueRange carried) {
                      Value querySlot = tile::TakeOp::create(b, queryRing);
                      Value keySlot = tile::TakeOp::create(b, keyRing);
                      Value scores = multiplyScores(termsIn(querySlot), keySlot);
                      tile::ReleaseOp::create(b, querySlot);
                      tile::ReleaseOp::create(b, keySlot);
                      return Values{arith::AddFOp::create(b, carried[0], scores)};
                    })
        .getResult(0);
  }

  void step(Running &running, Value block, Masking masking) {
    Value early = keepsQueries() ? nullptr : earlyScores();
    Value querySlot = keepsQueries() ? Value() : tile::TakeOp::create(b, queryRing);
    Value keySlot = tile::TakeOp::create(b, keyRing);
    Value keyScale, valueScale;
    if (plan.isScaled) {
      keyScale = keys.readScales(b, partOf(b, keySlot, termCount()), tileOf(plan.blockKeys));
      valueScale =
          values.readScales(b, partOf(b, keySlot, termCount() + 1), tileOf(plan.blockKeys));
    }
    Value valueSlot = running.high ? tile::TakeOp::create(b, valueRing) : Value();
    Value scores = multiplyScores(querySlot ? termsIn(querySlot) : keptQueries, keySlot);
    Value sums = valueSlot ? multiplyValues(running, valueSlot) : nullptr;
    for (Value slot : {valueSlot, querySlot, keySlot})
      if (slot)
        tile::ReleaseOp::create(b, slot);
    if (sums)
      addSums(running, sums);
    if (early)
      scores = arith::AddFOp::create(b, early, scores);

    // Positive factors commute with a body that has a gain, and so can wait for others.
    if (gain && !chain.exponential)
      valueScale = multiply(b, valueScale, std::exchange(keyScale, nullptr));
    if (!gain && keyScale)
      keyScale = timesRows(keyScale, rowScale);
    Value weights = evaluate(multiply(b, scores, keyScale), block, masking);
    if (chain.exponential)
      weights = exponentiate(running, weights);
    split(running, multiply(b, weights, valueScale));
  }

  /// The weights, or for a softmax its logits.
  Value evaluate(Value scores, Value block, Masking masking) {
    AffineExpr key = firstKey() + b.getAffineDimExpr(1);
    Indices indices = originOf(*chain.weights);
    dims.batch.place(indices, batch);
    dims.rows.place(indices, firstRow() + b.getAffineDimExpr(0));
    dims.depth.place(indices, key);
    ElementEmitter emitter(program, {tileOf(plan.blockKeys), indices, {job, rowTile, block}});
    if (masking == Masking::None && plan.keyLimit)
      emitter.bind(InsideOp(plan.keyLimit->mask), emitter.constant(b.getBoolAttr(true)));
    emitter.bind(gain ? gain->scaled : Value(ReadOp(chain.scores)), scores);
    if (rectifies())
      emitter.bind(gain->rectifier->getResult(0), emitter.tileOf(gain->rectifier->getOperand(0)));
    Value tile = emitter.tileOf(chain.activation());
    if (masking != Masking::EdgeAndLimit)
      return tile;
    Conditions exists{dims.depth.size() - 1 - key};
    return chain.exponential ? emitter.valueUnless(tile, exists, b.getF32FloatAttr(-INFINITY))
                             : emitter.zeroUnless(tile, exists);
  }

  /// The online softmax: what has been summed so far shrinks when a row's peak grows.
  Value exponentiate(Running &running, Value logits) {
    // A rate of zero would turn masked logits into NaN.
    if (!running.high)
      rate = arith::MaximumFOp::create(
          b, multiply(b, deferredFactor(), perRow(std::numbers::log2e_v<float>)),
          perRow(std::numeric_limits<float>::min()));
    Value peak = arith::MaximumFOp::create(
        b, running.peak, tile::ReduceOp::create(b, tile::Combiner::Max, logits, kAlongKeys));
    auto below = [&](Value tile) -> Value {
      bool isVector = tile.getType() == peak.getType();
      Value distance = arith::SubFOp::create(
          b, tile, isVector ? peak : tile::BroadcastOp::create(b, tile.getType(), peak));
      return math::Exp2Op::create(
          b, isVector ? multiply(b, distance, rate) : timesRows(distance, rate),
          arith::FastMathFlags::afn);
    };
    if (running.high) {
      Value decay = below(running.peak);
      running.total = timesRows(running.total, decay);
      running.mass = timesRows(running.mass, decay);
    }
    running.peak = peak;
    Value weights = below(logits);
    for (int64_t first = 0; first < plan.blockKeys; first += kQuadColumns)
      running.mass =
          arith::AddFOp::create(b, running.mass, extractColumns(b, weights, first, kQuadColumns));
    return weights;
  }

  void split(Running &running, Value weights) {
    if (plan.isScaled)
      std::tie(weights, running.factor) = scaleRows(b, weights, rectifies());
    auto terms = tile::SplitOp::create(b, plan.queries.depth.arithmetic, asOperand(weights));
    if (rectifies())
      terms->setAttr("positive", b.getUnitAttr());
    running.high = terms.getResult(0);
    running.low = termCount() > 1 ? terms.getResult(1) : Value();
  }

  /// The accumulator as a register operand. The packed values' lines undo its order.
  Value asOperand(Value weights) {
    if (plan.valuesByKey())
      return weights;
    auto type = cast<RankedTensorType>(weights.getType());
    tile::Layout swapped = tile::layoutOf(type);
    std::swap(swapped.registers[0], swapped.registers[1]);
    weights = tile::ConvertOp::create(b, tile::tileType(type.getShape(), b.getF32Type(), swapped),
                                      weights);
    return tile::RelabelOp::create(
        b, operandType(b, plan.tileRows(), plan.blockKeys, plan.crew.consumerWarps(), 4), weights);
  }

  /// Gives the slot if the queries stay in it.
  Value takeQueries() {
    if (!keepsQueries())
      return nullptr;
    Value slot = tile::TakeOp::create(b, queryRing);
    keptQueries = termsIn(slot);
    if (!plan.queriesInRegisters)
      return slot;
    const Depth &depth = plan.queries.depth;
    Type type = tile::withElement(operandType(b, plan.tileRows(), plan.stageFeatures(),
                                              plan.crew.consumerWarps(), depth.termBytes()),
                                  tile::termType(depth.arithmetic, b.getContext()));
    for (Value &term : keptQueries)
      term = tile::ReadOp::create(b, type, term, b.getMultiDimIdentityMap(2), ValueRange());
    tile::ReleaseOp::create(b, slot);
    return nullptr;
  }

  void runSteps(Running &running, Value begin, Value end, Value blocks, Masking masking) {
    scf::ForOp loop = emitLoop(b, begin, end, indexConstant(b, 1), running.flatten(),
                               [&](Value counter, ValueRange carried) {
                                 running.assign(carried);
                                 step(running, blockAt(blocks, counter), masking);
                                 return running.flatten();
                               });
    running.assign(loop.getResults());
  }

  Running start() {
    ElementEmitter rows(program, {rowVector(), {}, {job, rowTile}});
    rowScale = queries.loadScale(rows, batch, firstRow() + b.getAffineDimExpr(0));

    Running running{zeroTile(b, tileOf(plan.tileColumns))};
    if (!chain.exponential)
      return running;
    // A peak of -inf would turn masked logits into NaN.
    running.peak = perRow(std::numeric_limits<float>::lowest());
    running.mass = zeroTile(b, tileOf(kQuadColumns));
    return running;
  }

  /// What the scores of each row have not been multiplied by. Null stands for 1.
  Value deferredFactor() { return gain ? multiply(b, rowScale, perRow(gain->factor)) : nullptr; }

  Value lastFactor(const Running &running) {
    if (!chain.exponential)
      return deferredFactor();
    Value mass = tile::ReduceOp::create(b, tile::Combiner::Sum, running.mass, kAlongKeys);
    // Unless it is zero, a row's mass is at least its peak's 1.
    if (chain.emptyRowsGiveZero)
      mass = arith::MaximumFOp::create(b, mass, perRow(1));
    return arith::DivFOp::create(b, perRow(1), mass);
  }

  void consume() {
    Running running = start();
    Value querySlot = takeQueries();
    Value blocks = keyBlocks();
    step(running, blockAt(blocks, indexConstant(b, 0)), Masking::EdgeAndLimit);
    Value begin = indexConstant(b, 1);
    if (allBlocks > 1 && plan.keyLimit) {
      Value whole = keyBlocks(/*whollySeen=*/true);
      Value masked =
          applyExpr(b, b.getAffineSymbolExpr(0) - b.getAffineSymbolExpr(1), {blocks, whole});
      Value end = arith::MaxSIOp::create(b, masked, begin);
      runSteps(running, begin, end, blocks, Masking::Limit);
      begin = end;
    }
    if (allBlocks > 1)
      runSteps(running, begin, blocks, blocks, Masking::None);
    if (querySlot)
      tile::ReleaseOp::create(b, querySlot);
    Value valueSlot = tile::TakeOp::create(b, valueRing);
    Value sums = multiplyValues(running, valueSlot);
    tile::ReleaseOp::create(b, valueSlot);
    addSums(running, sums);

    TilePlace place{
        originOf(*chain.weights), dims.rows, dims.columns, firstRow(), firstColumn, {job, rowTile}};
    dims.batch.place(place.point, batch);
    plan.epilogue->emit(program, timesRows(running.total, lastFactor(running)), place,
                        [](ElementEmitter &, AffineExpr, AffineExpr) { return Value(); });
  }

  const ChainedPlan &plan;
  const Chain &chain;
  const ProductDims &dims;
  TileProgram &program;
  Builder &b;
  ChainOperand queries;
  ChainOperand keys;
  ChainOperand values;
  int64_t rowTiles;
  int64_t allBlocks;
  std::optional<Chain::Gain> gain;
  Value queryRing;
  Value keyRing;
  Value valueRing;
  Value job;
  Value rowTile;
  Values keptQueries;
  Value rowScale;
  /// For a softmax: what turns a logit as it is computed into a power of two.
  Value rate;
  AffineExpr batch;
  AffineExpr jobTile;
  AffineExpr firstColumn;
};

} // namespace

void ChainedPlan::emit(TileProgram &program) const { Emitter(*this, program).emit(); }

} // namespace kix::contraction
