#include "RowKernel.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace kix {

tile::Combiner toTileCombiner(Combiner combiner) {
  return *tile::symbolizeCombiner(stringifyCombiner(combiner));
}

Value convertFloat(ImplicitLocOpBuilder &builder, Value tile, Type element) {
  Type from = getElementTypeOrSelf(tile);
  Type type = tile::withElement(tile.getType(), element);
  if (from == element)
    return tile;
  if (from.getIntOrFloatBitWidth() < element.getIntOrFloatBitWidth())
    return arith::ExtFOp::create(builder, type, tile);
  return arith::TruncFOp::create(builder, type, tile);
}

Value finiteOrZero(ImplicitLocOpBuilder &builder, ElementEmitter &emitter, Value tile) {
  Type element = getElementTypeOrSelf(tile);
  Value magnitude = math::AbsFOp::create(builder, tile);
  Value isFinite = arith::CmpFOp::create(builder, arith::CmpFPredicate::OLT, magnitude,
                                         emitter.constant(identityOf(Combiner::Min, element)));
  return arith::SelectOp::create(builder, isFinite, tile,
                                 emitter.constant(builder.getZeroAttr(element)));
}

RowKernel::RowKernel(TileProgram &program, StringRef purpose, RowPlan plan)
    : program(program), rowPlan(std::move(plan)) {
  const auto &[space, tiling] = rowPlan;
  tile::KernelOp kernel =
      program.addKernel(purpose, tiling.bands * tiling.splits * tiling.cluster, tiling.warps);
  if (tiling.cluster > 1)
    kernel.setCluster(tiling.cluster);
  job = tile::JobOp::create(builder());
  AffineExpr number = builder().getAffineSymbolExpr(0).floorDiv(tiling.cluster);
  rank = builder().getAffineSymbolExpr(0) % tiling.cluster;
  rowExpr = number % tiling.bands * tiling.band + builder().getAffineDimExpr(0);
  splitExpr = number.floorDiv(tiling.bands);

  SmallVector<AffineExpr> indices = space.indices(rowExpr, builder().getAffineConstantExpr(0));
  indices.truncate(space.keptDims.size());
  rowEmitter.emplace(
      program, Placement{tile::reducedType(tileOfWidth(tiling.chunk, builder().getF32Type()), 1),
                         indices,
                         {job}});
}

RankedTensorType RowKernel::tileOfWidth(int64_t width, Type element) const {
  return tile::tileType({rowPlan.tiling.band, width}, element, rowPlan.tiling.layout);
}

void RowKernel::bindPerRow(Value tensor, Value tile) {
  rowEmitter->bind(tensor, tile);
  Value wide = tile::BroadcastOp::create(
      builder(), tileOfWidth(rowPlan.tiling.chunk, getElementTypeOrSelf(tile)), tile);
  spreadValues.emplace_back(tensor, wide);
  if (firstEmitter)
    firstEmitter->bind(tensor, wide);
}

ElementEmitter RowKernel::emitterAt(AffineExpr column, ArrayRef<Value> symbols) {
  ElementEmitter emitter(program,
                         {tileOfWidth(rowPlan.tiling.chunk, builder().getF32Type()),
                          rowPlan.space.indices(rowExpr, column), llvm::to_vector(symbols)});
  for (auto [tensor, tile] : spreadValues)
    emitter.bind(tensor, tile);
  return emitter;
}

AffineExpr RowKernel::firstColumn() {
  return splitExpr * rowPlan.tiling.span() + rank * rowPlan.tiling.chunk +
         builder().getAffineDimExpr(1);
}

Chunk RowKernel::firstChunk() {
  AffineExpr column = firstColumn();
  if (!firstEmitter || rowPlan.tiling.trips > 1)
    firstEmitter.emplace(emitterAt(column, job));
  return {*firstEmitter, column, rowPlan.space.length() - 1 - column};
}

Tiles RowKernel::forEachChunk(int64_t first, Tiles carried,
                              function_ref<Tiles(Chunk, const Tiles &)> step) {
  const RowTiling &tiling = rowPlan.tiling;
  if (first >= tiling.trips)
    return carried;
  if (tiling.trips == 1)
    return step(firstChunk(), carried);

  Value start = arith::ConstantIndexOp::create(builder(), first);
  Value end = arith::ConstantIndexOp::create(builder(), tiling.trips);
  Value one = arith::ConstantIndexOp::create(builder(), 1);
  auto loop = scf::ForOp::create(builder(), start, end, one, carried,
                                 [](OpBuilder &, Location, Value, ValueRange) {});
  OpBuilder::InsertionGuard guard(builder());
  builder().setInsertionPointToEnd(loop.getBody());
  AffineExpr column = firstColumn() + builder().getAffineSymbolExpr(1) * tiling.stride();
  ElementEmitter emitter = emitterAt(column, {job, loop.getInductionVar()});
  scf::YieldOp::create(builder(), step({emitter, column, rowPlan.space.length() - 1 - column},
                                       Tiles(loop.getRegionIterArgs())));
  return loop.getResults();
}

SmallVector<Value> RowKernel::piecesOf(Value tile) {
  int64_t width = rowPlan.tiling.layout.block()[1];
  if (width == rowPlan.tiling.chunk)
    return {tile};
  SmallVector<Value> pieces;
  for (int64_t start = 0; start < rowPlan.tiling.chunk; start += width)
    pieces.push_back(tile::ExtractOp::create(
        builder(), tileOfWidth(width, getElementTypeOrSelf(tile)), tile, {0, start}));
  return pieces;
}

Value RowKernel::combinePieces(Combiner combiner, Value tile) {
  // A queue pairs them as a tree.
  SmallVector<Value> queue = piecesOf(tile);
  for (size_t next = 0; next + 1 < queue.size(); next += 2)
    queue.push_back(combine(builder(), combiner, queue[next], queue[next + 1]));
  return queue.back();
}

Value RowKernel::constantPiece(TypedAttr value) {
  return tile::SplatOp::create(builder(),
                               tileOfWidth(rowPlan.tiling.layout.block()[1], value.getType()),
                               arith::ConstantOp::create(builder(), value));
}

Value RowKernel::reduceInCluster(Combiner combiner, Value tile) {
  ImplicitLocOpBuilder &b = builder();
  const RowTiling &tiling = rowPlan.tiling;
  auto type = cast<RankedTensorType>(tile.getType());

  // Each warp sends totals of its own: [warp, row, column]. All warps lie along the row.
  tile::Layout perWarp =
      tile::Layout{2, tiling.layout.registers, tiling.layout.lanes}.perWarp(tiling.warps);
  Value own = tile::RelabelOp::create(
      b,
      tile::tileType({tiling.warps, tiling.band, type.getDimSize(1) / tiling.warps},
                     type.getElementType(), perWarp),
      tile);
  own = tile::ReduceOp::create(b, toTileCombiner(combiner), own, ArrayRef<int64_t>{2});

  SmallVector<int64_t> shape{tiling.warps * tiling.cluster, tiling.band, 1};
  tile::Layout inEachWarp = tile::layoutOf(own.getType()).without(ArrayRef<int64_t>{0});
  int64_t shared = 1;
  for (tile::Basis &basis : inEachWarp.lanes)
    if (basis.step == 0 && shared < shape[0])
      basis = {0, std::exchange(shared, shared * 2)};
  Value all = tile::ExchangeOp::create(b, tile::tileType(shape, b.getF32Type(), inEachWarp),
                                       convertFloat(b, own, b.getF32Type()), 0, FlatSymbolRefAttr(),
                                       Value());
  all = tile::ReduceOp::create(b, toTileCombiner(combiner),
                               convertFloat(b, all, type.getElementType()), ArrayRef<int64_t>{0});
  return tile::RelabelOp::create(b, tile::reducedType(type, 1), all);
}

Value RowKernel::reduce(Combiner combiner, Value tile) {
  if (rowPlan.tiling.cluster > 1)
    return reduceInCluster(combiner, tile);
  return tile::ReduceOp::create(builder(), toTileCombiner(combiner), tile, ArrayRef<int64_t>{1});
}

Value RowKernel::spread(Value perRowTile, Value like) {
  return tile::BroadcastOp::create(
      builder(), tile::withElement(like.getType(), getElementTypeOrSelf(perRowTile)), perRowTile);
}

} // namespace kix
