#include "ChainFeed.h"

using namespace mlir;

namespace kix::contraction {

ChainFeed::ChainFeed(const ChainedPlan &plan, const ChainOperands &operands, const ChainWalk &walk,
                     Builder &b)
    : plan(plan), operands(operands), walk(walk), b(b) {
  SmallVector<Type> keyParts = plan.keyParts();
  if (plan.isScaled)
    keyParts.append({operands.keys.scalePart(b.getContext(), plan.blockKeys),
                     operands.values.scalePart(b.getContext(), plan.blockKeys)});
  if (plan.keepsQueries()) {
    firstValuePart = std::ssize(keyParts);
    keyParts.append(plan.valueParts());
  }
  queryRing = addRing(b, plan.querySlots, plan.queryParts());
  keyRing = addRing(b, plan.ringDepth, keyParts);
  valueRing = plan.keepsQueries() ? keyRing : addRing(b, plan.ringDepth, plan.valueParts());
}

void ChainFeed::send(Value ring, function_ref<void(Value)> fill) {
  Value slot = tile::AcquireOp::create(b, ring, nullptr);
  fill(slot);
  tile::PublishOp::create(b, slot);
}

void ChainFeed::sendQueries(Value stage) {
  Value anyBlock = indexConstant(b, 0);
  send(queryRing, [&](Value slot) {
    operands.queries.copyTerms(b, slot, 0, walk.batch, walk.firstRow(), walk.firstFeature(),
                               {walk.job, firstStrip, anyBlock, stage});
  });
}

void ChainFeed::copyKeys(Value slot, Value block, Value stage) {
  operands.keys.copyTerms(b, slot, 0, walk.batch, walk.firstKey(), walk.firstFeature(),
                          {walk.job, firstStrip, block, stage});
  copyScales(slot, block);
}

void ChainFeed::copyScales(Value slot, Value block) {
  if (!plan.isScaled)
    return;
  int64_t part = plan.termCount();
  for (const ChainOperand *operand : {&operands.keys, &operands.values})
    operand->copyScales(b, partOf(b, slot, part++), walk.batch, walk.firstKey(),
                        {walk.job, firstStrip, block});
}

void ChainFeed::copyValues(Value slot, Value block) {
  AffineExpr row = walk.firstKey();
  AffineExpr column = walk.firstColumn;
  if (!plan.valuesByKey())
    std::swap(row, column);
  operands.values.copyTerms(b, slot, firstValuePart, walk.batch, row, column,
                            {walk.job, firstStrip, block});
}

void ChainFeed::produceTile() {
  Value zero = indexConstant(b, 0);
  Value blocks = walk.blocksOfTile();
  firstStrip = walk.stripOf(zero);
  if (!plan.keepsQueries())
    return repeat(b, zero, blocks, [&](Value step) {
      Value block = walk.blockAt(blocks, step);
      repeat(b, zero, indexConstant(b, plan.featureStages()), [&](Value stage) {
        sendQueries(stage);
        send(keyRing, [&](Value slot) { copyKeys(slot, block, stage); });
      });
      send(valueRing, [&](Value slot) { copyValues(slot, block); });
    });

  sendQueries(zero);
  // Where steps overlap, the values are those of the step before.
  int64_t lag = plan.overlaps ? 1 : 0;
  if (plan.overlaps)
    send(keyRing, [&](Value slot) { copyKeys(slot, walk.blockAt(blocks, zero), zero); });
  repeat(b, indexConstant(b, lag), blocks, [&](Value step) {
    Value block = walk.blockAt(blocks, step);
    send(keyRing, [&](Value slot) {
      copyKeys(slot, block, zero);
      copyValues(slot, applyExpr(b, b.getAffineSymbolExpr(0) + lag, block));
    });
  });
  if (plan.overlaps)
    send(keyRing, [&](Value slot) {
      // Threads may copy the scales, and every slot must expect the same arrivals.
      copyScales(slot, zero);
      copyValues(slot, zero);
    });
}

void ChainFeed::skipBlocks(Value count) {
  auto drop = [&](Value ring) { tile::ReleaseOp::create(b, tile::TakeOp::create(b, ring)); };
  repeat(b, indexConstant(b, 0), count, [&](Value) {
    for (int64_t stage = 0; stage < plan.featureStages(); ++stage) {
      if (!plan.keepsQueries())
        drop(queryRing);
      drop(keyRing);
      if (!walk.swapsTeams())
        tile::PassOp::create(b);
    }
    if (!plan.keepsQueries())
      drop(valueRing);
    if (!plan.overlaps)
      tile::PassOp::create(b);
  });
}

} // namespace kix::contraction
