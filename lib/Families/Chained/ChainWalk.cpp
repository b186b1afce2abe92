#include "ChainWalk.h"

using namespace mlir;

namespace kix::contraction {

ChainWalk::ChainWalk(const ChainedPlan &plan, TileProgram &program)
    : allBlocks(ceilDiv(plan.chain.dims.depth.size(), plan.blockKeys)), plan(plan),
      b(program.builder()), rowTiles(ceilDiv(plan.chain.dims.rows.size(), plan.tileRows())) {
  const ProductDims &dims = plan.chain.dims;
  SmallVector<int64_t> jobs{dims.batch.size(), pairsTiles() ? ceilDiv(rowTiles, 2) : rowTiles,
                            ceilDiv(dims.columns.size(), plan.tileColumns)};
  plan.crew.addKernel(program, "chain", productOf(jobs), plan.gpu, plan.persistent);
  job = tile::JobOp::create(b);
  Indices place = delinearize(b.getAffineSymbolExpr(0), jobs);
  batch = place[0];
  jobTile = place[1];
  firstColumn = place[2] * plan.tileColumns;
}

/// Under a key limit later rows have more work, so a job pairs an early tile with a late one.
bool ChainWalk::pairsTiles() const {
  return plan.keyLimit && plan.chain.dims.batch.size() * rowTiles > plan.gpu.sms;
}

/// One team then runs up to a block ahead. With more, or if it had to wait for the other to free
/// the queries, each could wait for the other for ever.
bool ChainWalk::swapsTeams() const {
  return pairsTiles() && plan.crew.warpgroups == 2 && plan.overlaps && plan.queriesInRegisters &&
         plan.ringDepth > 1 &&
         plan.keyLimit->perRow * kWarpgroupRows <= -plan.keyLimit->perKey * plan.blockKeys;
}

bool ChainWalk::masksSeveralBlocks() const {
  if (!plan.keyLimit || allBlocks == 1)
    return false;
  auto [mask, perRow, perKey, constant] = *plan.keyLimit;
  int64_t block = -perKey * plan.blockKeys;
  int64_t step = std::gcd(perRow * kWarpgroupRows, block);
  // How far into a block the limit can be at a strip's first row.
  int64_t furthest = block - step + llvm::mod(constant - perKey, step);
  return furthest + perRow * (kWarpgroupRows - 1) >= block - perKey;
}

Values ChainWalk::loopOverTiles(ValueRange initial, function_ref<Values(ValueRange)> body) {
  rowTile = applyExpr(b, jobTile, job);
  if (!pairsTiles())
    return body(initial);
  Value end = applyExpr(b, rowTiles - jobTile, job);
  Value distance = applyExpr(b, rowTiles - 1 - jobTile * 2, job);
  Value step = arith::MaxSIOp::create(b, distance, indexConstant(b, 1));
  auto trip = [&](Value counter, ValueRange carried) {
    rowTile = counter;
    return body(carried);
  };
  return emitLoop(b, rowTile, end, step, initial, trip).getResults();
}

void ChainWalk::forEachTile(function_ref<void()> body) {
  loopOverTiles({}, [&](ValueRange) {
    body();
    return Values();
  });
}

void ChainWalk::forEachOwnStrip(function_ref<void(Value)> body) {
  Value team = tile::TeamOp::create(b);
  if (!swapsTeams())
    return forEachTile([&] { body(team); });
  AffineExpr first, second, third;
  bindSymbols(b.getContext(), first, second, third);
  Value owed = loopOverTiles(indexConstant(b, 0), [&](ValueRange carried) {
    Value isLate = applyExpr(b, (first * 2 + 1).floorDiv(rowTiles + 1), rowTile);
    Value member = applyExpr(b, (first + second) % 2, {team, isLate});
    body(member);
    Value own = blocksOf(stripOf(member));
    Value others = blocksOf(stripOf(applyExpr(b, 1 - first, member)));
    return Values{applyExpr(b, first + second - third, {carried[0], others, own})};
  })[0];
  // Both must have taken equally many turns.
  repeat(b, indexConstant(b, 0), owed, [&](Value) { tile::PassOp::create(b); });
}

/// Under a key limit the first tile has the least work, so that is the one with idle teams.
Value ChainWalk::stripOf(Value member) const {
  int64_t teams = plan.crew.warpgroups;
  int64_t strips = ceilDiv(plan.chain.dims.rows.size(), kWarpgroupRows);
  int64_t idle = plan.keyLimit ? rowTiles * teams - strips : 0;
  return applyExpr(b, b.getAffineSymbolExpr(0) * teams + b.getAffineSymbolExpr(1) - idle,
                   {rowTile, member});
}

Value ChainWalk::blocksOf(Value strip, bool whollySeen) const {
  Value all = indexConstant(b, allBlocks);
  if (!plan.keyLimit)
    return all;
  auto [mask, perRow, perKey, constant] = *plan.keyLimit;
  AffineExpr row = firstRow() + (whollySeen ? 0 : kWarpgroupRows - 1);
  AffineExpr seen = (row * perRow + constant).floorDiv(-perKey) + 1;
  AffineExpr blocks = (seen + (whollySeen ? 0 : plan.blockKeys - 1)).floorDiv(plan.blockKeys);
  Value some = arith::MaxSIOp::create(b, applyExpr(b, blocks, {job, strip}),
                                      indexConstant(b, whollySeen ? 0 : 1));
  return arith::MinSIOp::create(b, some, all);
}

Value ChainWalk::blocksOfTile() const {
  return blocksOf(stripOf(indexConstant(b, plan.crew.warpgroups - 1)));
}

Value ChainWalk::blockAt(Value blocks, Value step) const {
  return applyExpr(b, b.getAffineSymbolExpr(0) - 1 - b.getAffineSymbolExpr(1), {blocks, step});
}

} // namespace kix::contraction
