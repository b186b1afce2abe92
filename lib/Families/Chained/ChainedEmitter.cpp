// A chain's consumers. Each step starts a block's scores together with the previous block's second
// product, and then does the arithmetic between them while other teams have the tensor cores. With
// too few registers for that, a step finishes its own block.

#include "ChainFeed.h"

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
  bool hasStarted = false;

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
        operands(plan, program), walk(plan, program), feed(plan, operands, walk, b) {
    if (plan.isScaled || chain.exponential)
      gain = chain.findGain();
  }

  void emit() {
    plan.crew.emitRoles(
        b, [&] { walk.forEachOwnStrip([&](Value member) { consume(member); }); },
        [&] { walk.forEachTile([&] { feed.produceTile(); }); });
  }

private:
  bool rectifies() const { return gain && gain->rectifier; }

  Value difference(Value first, Value second) {
    return applyExpr(b, b.getAffineSymbolExpr(0) - b.getAffineSymbolExpr(1), {first, second});
  }

  RankedTensorType tileOf(int64_t columns) {
    return accumulatorType(b, kWarpgroupRows, columns, plan.crew.consumerWarps());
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

  Values termsIn(Value slot, int64_t firstPart = 0, bool transposed = false) {
    Values terms;
    for (int64_t term = 0; term < plan.termCount(); ++term) {
      Value part = partOf(b, slot, firstPart + term);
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
                                   termsIn(slot, feed.firstValuePart, plan.valuesByKey()),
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
                      Value querySlot = tile::TakeOp::create(b, feed.queryRing);
                      Value keySlot = tile::TakeOp::create(b, feed.keyRing);
                      Value scores = multiplyScores(termsIn(querySlot), keySlot);
                      tile::ReleaseOp::create(b, querySlot);
                      tile::ReleaseOp::create(b, keySlot);
                      return Values{arith::AddFOp::create(b, carried[0], scores)};
                    })
        .getResult(0);
  }

  void step(Running &running, Value block, Masking masking) {
    Value early = plan.keepsQueries() ? nullptr : earlyScores();
    Value querySlot = plan.keepsQueries() ? Value() : tile::TakeOp::create(b, feed.queryRing);
    Value keySlot = tile::TakeOp::create(b, feed.keyRing);
    Value keyScale, valueScale;
    if (plan.isScaled) {
      keyScale =
          operands.keys.readScales(b, partOf(b, keySlot, plan.termCount()), tileOf(plan.blockKeys));
      valueScale = operands.values.readScales(b, partOf(b, keySlot, plan.termCount() + 1),
                                              tileOf(plan.blockKeys));
    }
    bool multipliesBoth = running.high != nullptr;
    Value valueSlot = plan.keepsQueries() ? keySlot
                      : multipliesBoth    ? tile::TakeOp::create(b, feed.valueRing)
                                          : Value();
    Value scores = multiplyScores(querySlot ? termsIn(querySlot) : keptQueries, keySlot);
    Value sums = multipliesBoth ? multiplyValues(running, valueSlot) : nullptr;

    // This much runs beside the end of the second product.
    if (early)
      scores = arith::AddFOp::create(b, early, scores);
    // Positive factors commute with a body that has a gain, and so can wait for others.
    if (gain && !chain.exponential)
      valueScale = multiply(b, valueScale, std::exchange(keyScale, nullptr));
    if (!gain && keyScale)
      keyScale = timesRows(keyScale, rowScale);
    Value weights = evaluate(multiply(b, scores, keyScale), block, masking);
    Value decay;
    if (chain.exponential)
      std::tie(weights, decay) = exponentiate(running, weights);
    weights = multiply(b, weights, valueScale);

    bool holdsValues = plan.keepsQueries() && !plan.overlaps;
    if (!plan.keepsQueries())
      release({querySlot, keySlot});
    if (!holdsValues)
      release(valueSlot);
    if (sums)
      addSums(running, sums);
    running.total = timesRows(running.total, decay);
    split(running, weights);
    running.hasStarted = true;
    if (!plan.overlaps)
      finishBlock(running, holdsValues ? valueSlot : tile::TakeOp::create(b, feed.valueRing));
  }

  void release(ArrayRef<Value> slots) {
    for (Value slot : slots)
      if (slot)
        tile::ReleaseOp::create(b, slot);
  }

  void finishBlock(Running &running, Value valueSlot) {
    Value sums = multiplyValues(running, valueSlot);
    release(valueSlot);
    addSums(running, sums);
    running.high = running.low = running.factor = nullptr;
  }

  /// The weights, or for a softmax its logits.
  Value evaluate(Value scores, Value block, Masking masking) {
    AffineExpr key = walk.firstKey() + b.getAffineDimExpr(1);
    Indices indices = originOf(*chain.weights);
    dims.batch.place(indices, walk.batch);
    dims.rows.place(indices, walk.firstRow() + b.getAffineDimExpr(0));
    dims.depth.place(indices, key);
    ElementEmitter emitter(program, {tileOf(plan.blockKeys), indices, {walk.job, strip, block}});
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

  /// The online softmax. Also gives the factor by which the earlier sums shrink, as peaks grow.
  std::pair<Value, Value> exponentiate(Running &running, Value logits) {
    // A rate of zero would turn masked logits into NaN.
    if (!running.hasStarted)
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
    Value decay = running.hasStarted ? below(running.peak) : nullptr;
    running.mass = timesRows(running.mass, decay);
    running.peak = peak;
    Value weights = below(logits);
    for (int64_t first = 0; first < plan.blockKeys; first += kQuadColumns)
      running.mass =
          arith::AddFOp::create(b, running.mass, extractColumns(b, weights, first, kQuadColumns));
    return {weights, decay};
  }

  void split(Running &running, Value weights) {
    if (plan.isScaled)
      std::tie(weights, running.factor) = scaleRows(
          b, weights, rectifies() ? RowBound::LargestPositive : RowBound::SumOfMagnitudes);
    auto terms = tile::SplitOp::create(b, plan.queries.depth.arithmetic, asOperand(weights));
    if (rectifies())
      terms->setAttr("positive", b.getUnitAttr());
    running.high = terms.getResult(0);
    running.low = plan.termCount() > 1 ? terms.getResult(1) : Value();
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
        b, operandType(b, kWarpgroupRows, plan.blockKeys, plan.crew.consumerWarps(), 4), weights);
  }

  /// Gives the slot if the queries stay in it.
  Value takeQueries(Value member) {
    if (!plan.keepsQueries())
      return nullptr;
    Value slot = tile::TakeOp::create(b, feed.queryRing);
    keptQueries = termsIn(slot);
    if (!plan.queriesInRegisters)
      return slot;
    const Depth &depth = plan.queries.depth;
    Type type = tile::withElement(operandType(b, kWarpgroupRows, plan.stageFeatures(),
                                              plan.crew.consumerWarps(), depth.termBytes()),
                                  tile::termType(depth.arithmetic, b.getContext()));
    AffineExpr row = b.getAffineSymbolExpr(0) * kWarpgroupRows + b.getAffineDimExpr(0);
    AffineMap ownRows = AffineMap::get(2, 1, {row, b.getAffineDimExpr(1)}, b.getContext());
    for (Value &term : keptQueries)
      term = tile::ReadOp::create(b, type, term, ownRows, member);
    tile::ReleaseOp::create(b, slot);
    return nullptr;
  }

  void runSteps(Running &running, Value begin, Value end, Value blocks, Masking masking) {
    scf::ForOp loop = emitLoop(b, begin, end, indexConstant(b, 1), running.flatten(),
                               [&](Value counter, ValueRange carried) {
                                 running.assign(carried);
                                 step(running, walk.blockAt(blocks, counter), masking);
                                 return running.flatten();
                               });
    running.assign(loop.getResults());
  }

  Running start() {
    ElementEmitter rows(program, {rowVector(), {}, {walk.job, strip}});
    rowScale =
        operands.queries.loadScale(rows, walk.batch, walk.firstRow() + b.getAffineDimExpr(0));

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

  void consume(Value member) {
    strip = walk.stripOf(member);
    Running running = start();
    Value querySlot = takeQueries(member);
    Value blocks = walk.blocksOf(strip);
    if (plan.keyLimit && plan.crew.warpgroups > 1)
      feed.skipBlocks(difference(walk.blocksOfTile(), blocks));
    step(running, walk.blockAt(blocks, indexConstant(b, 0)), Masking::EdgeAndLimit);
    Value begin = indexConstant(b, 1);
    if (walk.masksSeveralBlocks()) {
      Value masked = difference(blocks, walk.blocksOf(strip, /*whollySeen=*/true));
      Value end = arith::MaxSIOp::create(b, masked, begin);
      runSteps(running, begin, end, blocks, Masking::Limit);
      begin = end;
    }
    if (walk.allBlocks > 1)
      runSteps(running, begin, blocks, blocks, Masking::None);
    if (querySlot)
      tile::ReleaseOp::create(b, querySlot);
    if (plan.overlaps)
      finishBlock(running, tile::TakeOp::create(b, feed.valueRing));

    TilePlace place{originOf(*chain.weights), dims.rows,        dims.columns,
                    walk.firstRow(),          walk.firstColumn, {walk.job, strip}};
    dims.batch.place(place.point, walk.batch);
    plan.epilogue->emit(program, timesRows(running.total, lastFactor(running)), place,
                        [](ElementEmitter &, AffineExpr, AffineExpr) { return Value(); });
  }

  const ChainedPlan &plan;
  const Chain &chain;
  const ProductDims &dims;
  TileProgram &program;
  Builder &b;
  ChainOperands operands;
  ChainWalk walk;
  ChainFeed feed;
  std::optional<Chain::Gain> gain;
  Value strip;
  Values keptQueries;
  Value rowScale;
  /// For a softmax: what turns a logit as it is computed into a power of two.
  Value rate;
};

} // namespace

void ChainedPlan::emit(TileProgram &program) const { Emitter(*this, program).emit(); }

} // namespace kix::contraction
