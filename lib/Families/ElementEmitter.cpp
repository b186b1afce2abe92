#include "kix/Families/ElementEmitter.h"

#include "Reduce/RowKernel.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;

namespace kix {
namespace {

/// What the tile dialect allows in a tile. Most of them are shared, or soon used up.
constexpr int64_t kMaxStencilRegisters = 1024;

/// `tile` with a first dimension of `count` more, along which each thread's registers repeat.
RankedTensorType stackedType(RankedTensorType tile, int64_t count) {
  tile::Layout layout = tile::layoutOf(tile);
  ++layout.rank;
  for (tile::Basis &basis : llvm::concat<tile::Basis>(layout.registers, layout.lanes, layout.warps))
    basis.dim += basis.step == 0 ? 0 : 1;
  SmallVector<int64_t> shape{count};
  llvm::append_range(shape, tile.getShape());
  return tile::tileType(shape, tile.getElementType(), layout);
}

/// That each index lies where some point of the read's body puts it. The body's own indices would
/// not do: a convolution reaches its halo by taking them out of range.
Conditions boxAround(ReadOp read) {
  Ranges points = Ranges::ofShape(iterationShapeOf(*read->getParentRegion()));
  Conditions box;
  for (AffineExpr index : read.getMap().getResults()) {
    auto isUsed = [&](unsigned symbol) { return index.isFunctionOfSymbol(symbol); };
    if (llvm::any_of(llvm::seq(read.getMap().getNumSymbols()), isUsed))
      continue;
    Interval range = rangeOf(index, points);
    box.append({index - range.low, range.high - index});
  }
  return box;
}

} // namespace

ElementEmitter::ElementEmitter(TileProgram &program, Placement placement)
    : program(program), placement(std::move(placement)),
      ranges(tile::rangesOf(this->placement.tile.getShape(), this->placement.symbols)) {}

void ElementEmitter::bind(Value scalarOrTensor, Value tile) {
  bound[scalarOrTensor] = tile;
  known.clear();
}

SmallVector<Value> ElementEmitter::evaluate(Region &body) {
  return llvm::map_to_vector(emittedValues(body), [&](Value scalar) { return tileOf(scalar); });
}

Value ElementEmitter::tileOf(Value scalarOrTensor) {
  if (Value tile = bound.lookup(scalarOrTensor))
    return tile;
  if (auto map = scalarOrTensor.getDefiningOp<MapOp>())
    return tileOf(emittedValues(map.getBody())[0]);
  if (Block *block = program.builder().getInsertionBlock(); block != knownIn) {
    known.clear();
    knownIn = block;
  }
  if (Value tile = known.lookup(scalarOrTensor))
    return tile;
  Value tile = emit(scalarOrTensor.getDefiningOp());
  known[scalarOrTensor] = tile;
  return tile;
}

Value ElementEmitter::emit(Operation *scalarOp) {
  if (auto read = dyn_cast<ReadOp>(scalarOp))
    return emitRead(read);
  if (auto literal = dyn_cast<arith::ConstantOp>(scalarOp))
    return constant(literal.getValue());
  if (auto position = dyn_cast<IndexOp>(scalarOp))
    return index(place(position.getMap().getResults())[0], position.getType());
  if (auto test = dyn_cast<InsideOp>(scalarOp))
    return inside(place(conditionsOf(test.getSet())));

  IRMapping tiles;
  for (Value operand : scalarOp->getOperands())
    tiles.map(operand, tileOf(operand));
  Operation *op = program.builder().clone(*scalarOp, tiles);
  op->getResult(0).setType(typeOf(op->getResult(0).getType()));
  return emitted.unique(op);
}

Value ElementEmitter::emitInlinedFold(ReadOp read, FoldOp fold) {
  ImplicitLocOpBuilder &builder = program.builder();
  TypedAttr identity = identityOf(fold.getCombiner(), read.getType());
  int64_t length = productOf(fold.getExtents());
  Placement terms{placement.tile,
                  llvm::to_vector(mapOf(place(read.getMap().getResults())).getResults()),
                  placement.symbols};

  // The terms lie along a dimension of the tile that the read leaves free, the narrowest one.
  tile::Coordinates block = tile::layoutOf(placement.tile).block();
  std::optional<int64_t> free;
  for (int64_t dim = 0; dim < placement.tile.getRank(); ++dim) {
    auto uses = [&](AffineExpr index) { return index.isFunctionOfDim(dim); };
    if (llvm::none_of(terms.indices, uses) && block[dim] > 1 &&
        (!free || block[dim] < block[*free]))
      free = dim;
  }
  if (free) {
    SmallVector<int64_t> shape(placement.tile.getShape());
    // In a tile of the same shape, what the terms have in common with it is evaluated once.
    if (shape[*free] < length || shape[*free] > 2 * length)
      shape[*free] = ceilDiv(length, block[*free]) * block[*free];
    terms.tile = placement.tile.clone(shape);
    AffineExpr number = builder.getAffineDimExpr(*free);
    terms.indices.append(delinearize(number, fold.getExtents()));
    ElementEmitter emitter(program, terms);
    Value values =
        emitter.valueUnless(emitter.evaluate(fold.getBody())[0], length - 1 - number, identity);
    Value total = tile::ReduceOp::create(builder, toTileCombiner(fold.getCombiner()), values,
                                         ArrayRef<int64_t>(*free));
    return tile::BroadcastOp::create(builder, typeOf(read.getType()), total);
  }

  Value start = constant(identity);
  Value zero = arith::ConstantIndexOp::create(builder, 0);
  Value end = arith::ConstantIndexOp::create(builder, length);
  auto loop = scf::ForOp::create(builder, zero, end, arith::ConstantIndexOp::create(builder, 1),
                                 start, [](OpBuilder &, Location, Value, ValueRange) {});
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToEnd(loop.getBody());
  terms.indices.append(
      delinearize(builder.getAffineSymbolExpr(terms.symbols.size()), fold.getExtents()));
  terms.symbols.push_back(loop.getInductionVar());
  Value term = ElementEmitter(program, terms).evaluate(fold.getBody())[0];
  scf::YieldOp::create(builder,
                       combine(builder, fold.getCombiner(), loop.getRegionIterArg(0), term));
  return loop.getResult(0);
}

Value ElementEmitter::emitRead(ReadOp read) {
  if (auto fold = read.getSource().getDefiningOp<FoldOp>(); fold && fold.getInlined())
    return emitInlinedFold(read, fold);
  if (bound.contains(read.getSource()) || isInternal(read))
    return tileOf(read.getSource());
  tile::BufferOp buffer = program.bufferOf(read.getSource());
  // A tile's spare elements must not stray from one part of a joined buffer into the one that the
  // kernel writes.
  Conditions exists = program.regionWrites(buffer) ? place(boxAround(read)) : Conditions();
  int64_t registers = tile::layoutOf(placement.tile).registerCount(placement.tile.getShape());
  if (std::optional<Stencil> stencil = Stencil::around(read);
      stencil && placement.mask.empty() && exists.empty() &&
      llvm::is_contained(stencil->reads, read) &&
      std::ssize(stencil->reads) * registers <= kMaxStencilRegisters) {
    emitStencil(*stencil);
    return known.at(read);
  }
  auto dataSymbols =
      llvm::map_to_vector(read.getSymbols(), [&](Value symbol) { return tileOf(symbol); });
  return load(buffer, place(read.getMap().getResults(), dataSymbols.size()), dataSymbols, exists);
}

void ElementEmitter::emitStencil(const Stencil &stencil) {
  ImplicitLocOpBuilder &builder = program.builder();
  ReadOp first = stencil.reads[0];
  RankedTensorType type = typeOf(first.getType());
  RankedTensorType stacked = stackedType(type, std::ssize(stencil.reads));
  SmallVector<AffineExpr> indices = place(first.getMap().getResults());
  for (auto [index, tap, step] :
       llvm::zip(indices, delinearize(builder.getAffineDimExpr(0), stencil.taps), stencil.steps))
    index = index.shiftDims(type.getRank(), 1) + tap * step;
  AffineMap map = simplify(
      AffineMap::get(stacked.getRank(), placement.symbols.size(), indices, builder.getContext()),
      tile::rangesOf(stacked.getShape(), placement.symbols));
  Value all = emitted.unique(tile::LoadOp::create(builder, stacked,
                                                  program.bufferOf(first.getSource()).getSymName(),
                                                  map, placement.symbols, nullptr));
  SmallVector<int64_t> offsets(stacked.getRank(), 0);
  for (ReadOp read : stencil.reads) {
    Value tap =
        emitted.unique(tile::ExtractOp::create(builder, stackedType(type, 1), all, offsets));
    known[read] = emitted.unique(tile::RelabelOp::create(builder, type, tap));
    ++offsets[0];
  }
}

Value ElementEmitter::load(tile::BufferOp buffer, ArrayRef<AffineExpr> indices,
                           ValueRange dataSymbols, ArrayRef<AffineExpr> conditions) {
  Conditions all = placement.mask;
  llvm::append_range(all, conditions);
  SmallVector<Value> symbols = placement.symbols;
  llvm::append_range(symbols, dataSymbols);
  return emitted.unique(tile::LoadOp::create(
      program.builder(), typeOf(buffer.getElementType()), buffer.getSymName(),
      mapOf(indices, dataSymbols.size()), symbols, setOf(all, dataSymbols.size())));
}

Value ElementEmitter::constant(TypedAttr value) {
  Value scalar = emitted.unique(arith::ConstantOp::create(program.builder(), value));
  return emitted.unique(tile::SplatOp::create(program.builder(), typeOf(value.getType()), scalar));
}

Value ElementEmitter::index(AffineExpr expr, Type element) {
  return emitted.unique(
      tile::IndexOp::create(program.builder(), typeOf(element), mapOf(expr), placement.symbols));
}

Value ElementEmitter::inside(ArrayRef<AffineExpr> conditions) {
  ImplicitLocOpBuilder &builder = program.builder();
  std::optional<Conditions> open = simplifyConditions(conditions, ranges);
  if (!open || open->empty())
    return constant(builder.getBoolAttr(open.has_value()));
  return emitted.unique(tile::InsideOp::create(builder, typeOf(builder.getI1Type()), setOf(*open),
                                               placement.symbols));
}

Value ElementEmitter::valueUnless(Value tile, ArrayRef<AffineExpr> conditions,
                                  TypedAttr otherwise) {
  if (!setOf(conditions))
    return tile;
  Value holds = inside(conditions);
  Value elsewhere = constant(otherwise);
  return emitted.unique(arith::SelectOp::create(program.builder(), holds, tile, elsewhere));
}

Value ElementEmitter::zeroUnless(Value tile, ArrayRef<AffineExpr> conditions) {
  return valueUnless(tile, conditions, program.builder().getZeroAttr(getElementTypeOrSelf(tile)));
}

void ElementEmitter::finish(const KernelRegion &region, ValueRange results) {
  for (auto [result, tile] : llvm::zip_equal(region.mainOps().back()->getResults(), results))
    bind(result, tile);
  // A load is never moved above a store, so all of them go first.
  for (const KernelRegion::Output &output : region.outputs())
    tileOf(output.value);
  for (const KernelRegion::Output &output : region.outputs())
    store(output);
}

void ElementEmitter::store(const KernelRegion::Output &output, ArrayRef<AffineExpr> conditions) {
  Conditions all = insideShape(placement.indices, extentsOf(output.value));
  llvm::append_range(all, conditions);
  store(tileOf(output.value), output.buffer, place(output.map.getResults()), all);
}

void ElementEmitter::store(Value tile, FlatSymbolRefAttr buffer, ArrayRef<AffineExpr> indices,
                           ArrayRef<AffineExpr> conditions) {
  Conditions all = placement.mask;
  llvm::append_range(all, conditions);
  tile::StoreOp::create(program.builder(), tile, buffer.getValue(), mapOf(indices),
                        placement.symbols, setOf(all));
}

SmallVector<AffineExpr> ElementEmitter::place(ArrayRef<AffineExpr> exprs,
                                              size_t dataSymbols) const {
  return llvm::map_to_vector(exprs, [&](AffineExpr expr) {
    return expr.shiftSymbols(dataSymbols, placement.symbols.size()).replaceDims(placement.indices);
  });
}

AffineMap ElementEmitter::mapOf(ArrayRef<AffineExpr> exprs, size_t dataSymbols) const {
  return simplify(AffineMap::get(placement.tile.getRank(), placement.symbols.size() + dataSymbols,
                                 exprs, placement.tile.getContext()),
                  ranges);
}

IntegerSetAttr ElementEmitter::setOf(ArrayRef<AffineExpr> conditions, size_t dataSymbols) const {
  Conditions never{getAffineConstantExpr(-1, placement.tile.getContext())};
  IntegerSet set = toIntegerSet(simplifyConditions(conditions, ranges).value_or(never),
                                placement.tile.getRank(), placement.symbols.size() + dataSymbols);
  return set ? IntegerSetAttr::get(set) : nullptr;
}

RankedTensorType ElementEmitter::typeOf(Type element) const {
  return tile::withElement(placement.tile, element);
}

} // namespace kix
