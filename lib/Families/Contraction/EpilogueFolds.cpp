#include "EpilogueFolds.h"

#include "../Convolution/Convolution.h"
#include "../Reduce/RowKernel.h"
#include "Operand.h"

#include "kix/Families/Fits.h"
#include "kix/Support/Error.h"

#include "mlir/Dialect/Math/IR/Math.h"

#include <map>

using namespace mlir;

namespace kix::contraction {
namespace {

/// The columns of a tile whose epilogue still has registers to spare.
constexpr int64_t kRoomyColumns = 128;
/// A whole matrix in the registers of two warpgroups.
constexpr int64_t kMostWholeRows = 512;
constexpr int64_t kMostWholeColumns = 64;
constexpr int64_t kMostWholeSums = 16384;
constexpr int64_t kMostWholeCtas = 8;
/// Beside a longer sum, a pass over the result costs little, and the free choice of tiles counts.
constexpr int64_t kLongDepth = 1024;
constexpr int64_t kShortDepth = 256;

ArrayRef<int64_t> frameOf(const KernelRegion &region) {
  return extentsOf(region.mainOps()[0]->getResult(0));
}

DimSet lackedBy(const KernelRegion &region, Value tensor) {
  return longDimsOf(frameOf(region)) & ~longDimsOf(extentsOf(tensor));
}

/// The ops of the epilogue, in order.
SmallVector<Operation *> epilogueOf(const KernelRegion &region) {
  SmallVector<Operation *> ops;
  for (Operation *op = region.mainOps()[0]->getNextNode(); !isa<StoreOp>(op);
       op = op->getNextNode())
    ops.push_back(op);
  return ops;
}

/// The cuts that tell apart the tiles which share a result that lacks `dims`.
SmallVector<Cut> cutsAlong(DimSet dims, ArrayRef<Cut> cuts, ArrayRef<int64_t> frame,
                           ArrayRef<AffineExpr> indices) {
  SmallVector<Cut> along;
  for (const Cut &cut : cuts) {
    if ((cut.dims & dims) != 0 && !cut.inCluster)
      along.push_back(cut);
    dims &= ~cut.dims;
  }
  for (auto [dim, extent] : llvm::enumerate(frame))
    if (dims >> dim & 1)
      along.push_back({DimSet(1) << dim, extent, indices.empty() ? AffineExpr() : indices[dim]});
  return along;
}

SmallVector<int64_t> countsOf(ArrayRef<Cut> cuts) {
  return llvm::map_to_vector(cuts, [](const Cut &cut) { return cut.count; });
}

/// A tile as the values that lack some dimensions see it.
struct View {
  Placement placement;
  /// The tile's dimensions that have been reduced.
  SmallVector<int64_t> reduced;
  /// Where an element of it is a point of the result.
  Conditions exists;
  ElementEmitter emitter;

  static View of(TileProgram &program, const Placement &whole, ArrayRef<int64_t> frame,
                 DimSet lacks) {
    Placement own = whole;
    Ranges ranges = tile::rangesOf(whole.tile.getShape(), whole.symbols);
    for (auto [dim, index] : llvm::enumerate(own.indices))
      index =
          lacks >> dim & 1 ? getAffineConstantExpr(0, index.getContext()) : simplify(index, ranges);
    SmallVector<int64_t> reduced;
    for (int64_t dim = 0; lacks != 0 && dim < whole.tile.getRank(); ++dim) {
      auto uses = [&](AffineExpr expr) { return expr.isFunctionOfDim(dim); };
      if (llvm::none_of(own.indices, uses)) {
        reduced.push_back(dim);
        llvm::erase_if(own.mask, uses);
      }
    }
    if (!reduced.empty())
      own.tile = tile::reducedType(whole.tile, reduced);
    Conditions exists = insideShape(own.indices, frame);
    exists.append(own.mask);
    // A fold's body has each index twice, as one that it keeps and as one that it folds.
    Placement twice = own;
    twice.indices.append(own.indices);
    return {own, reduced, exists, ElementEmitter(program, twice)};
  }
};

/// Reduces along the first dimension, through the tiles of all the cluster's CTAs.
Value reduceInCluster(ImplicitLocOpBuilder &b, tile::Combiner combiner, Value terms, int64_t ctas) {
  auto type = cast<RankedTensorType>(terms.getType());
  const int64_t first[] = {0};
  // A relabelled tile has a row for each warp, and in front of that the warp's own rows.
  tile::Layout layout = tile::layoutOf(type);
  int64_t warps = layout.warpCount();
  tile::Layout byWarp{3, layout.registers, layout.lanes};
  int64_t ownRows = 1;
  for (tile::Basis &basis : llvm::concat<tile::Basis>(byWarp.registers, byWarp.lanes))
    if (basis.step != 0)
      basis = basis.dim == 0 ? tile::Basis{0, std::exchange(ownRows, ownRows * 2)}
                             : tile::Basis{2, basis.step};
  for (int64_t step = 1; step < warps; step *= 2)
    byWarp.warps.push_back({1, step});
  SmallVector<int64_t> shape{type.getDimSize(0) / warps, warps, type.getDimSize(1)};
  Value own =
      tile::RelabelOp::create(b, tile::tileType(shape, type.getElementType(), byWarp), terms);
  own = tile::ReduceOp::create(b, combiner, own, first);

  // The lanes that hold copies share the work of combining.
  tile::Layout inEachWarp = tile::layoutOf(own.getType()).without({1});
  int64_t shared = 1;
  for (tile::Basis &basis : inEachWarp.lanes)
    if (basis.step == 0 && shared < warps)
      basis = {1, std::exchange(shared, shared * 2)};
  Type joined = tile::tileType({1, warps * ctas, shape[2]}, type.getElementType(), inEachWarp);
  Value all = tile::ExchangeOp::create(b, joined, own, 1, FlatSymbolRefAttr(), Value());
  all = tile::ReduceOp::create(b, combiner, all, ArrayRef<int64_t>{1});
  return tile::RelabelOp::create(b, tile::reducedType(type, first), all);
}

/// Folds the terms of one tile, or of one in each of `ctas`. Moments give the mean, the squared
/// deviations' sum and the count.
Tiles foldTile(ImplicitLocOpBuilder &b, FoldOp fold, View &from, View &to, int64_t ctas) {
  auto dims = llvm::filter_to_vector(
      to.reduced, [&](int64_t dim) { return !llvm::is_contained(from.reduced, dim); });
  Value terms = from.emitter.evaluate(fold.getBody())[0];
  Type element = getElementTypeOrSelf(terms);
  auto reduce = [&](Combiner combiner, Value tile) -> Value {
    tile = from.emitter.valueUnless(tile, from.exists, identityOf(combiner, element));
    bool crossesCtas = ctas > 1 && llvm::is_contained(dims, 0);
    if (ArrayRef<int64_t> own = ArrayRef(dims).drop_front(crossesCtas ? 1 : 0); !own.empty())
      tile = tile::ReduceOp::create(b, toTileCombiner(combiner), tile, own);
    return crossesCtas ? reduceInCluster(b, toTileCombiner(combiner), tile, ctas) : tile;
  };
  if (fold.getCombiner() != Combiner::Moments)
    return {reduce(fold.getCombiner(), terms)};

  Value count = reduce(Combiner::Sum, from.emitter.constant(FloatAttr::get(element, 1)));
  Value divisor =
      arith::MaximumFOp::create(b, count, to.emitter.constant(FloatAttr::get(element, 1)));
  Value mean = arith::DivFOp::create(b, reduce(Combiner::Sum, terms), divisor);
  Value spread = dims.empty() ? mean : tile::BroadcastOp::create(b, terms.getType(), mean);
  Value distance = arith::SubFOp::create(b, terms, spread);
  return {mean, reduce(Combiner::Sum, arith::MulFOp::create(b, distance, distance)), count};
}

/// A fold's results from its parts. Sums are taken in f64.
Tiles mergeParts(RowKernel &kernel, FoldOp fold, ArrayRef<tile::BufferOp> buffers) {
  ImplicitLocOpBuilder &b = kernel.builder();
  Type element = getElementTypeOrSelf(fold.getResult(0));
  bool isMoments = fold.getCombiner() == Combiner::Moments;
  Combiner combiner = isMoments ? Combiner::Sum : fold.getCombiner();
  Type wide = combiner == Combiner::Sum && element.isF32() ? b.getF64Type() : element;
  TypedAttr identity = identityOf(combiner, wide);
  auto load = [&](Chunk chunk, size_t number) {
    return convertFloat(b, chunk.emitter.load(buffers[number], {kernel.row(), chunk.column}), wide);
  };
  auto total = [&](function_ref<Value(Chunk)> termsOf) {
    Tiles pieces = kernel.forEachChunk(
        0, {kernel.constantPiece(identity)}, [&](Chunk chunk, const Tiles &sofar) -> Tiles {
          Value terms = chunk.emitter.valueUnless(termsOf(chunk), chunk.isInRow, identity);
          return {combine(b, combiner, sofar[0], kernel.combinePieces(combiner, terms))};
        });
    return kernel.reduce(combiner, pieces[0]);
  };
  if (!isMoments)
    return {convertFloat(b, total([&](Chunk chunk) { return load(chunk, 0); }), element)};

  Value share = kernel.perRow().constant(
      FloatAttr::get(wide, 1 / static_cast<double>(productOf(fold.getExtents()))));
  Value mean = arith::MulFOp::create(b, share, total([&](Chunk chunk) -> Value {
                                       Value means = load(chunk, 0);
                                       return arith::MulFOp::create(b, means, load(chunk, 2));
                                     }));
  Value squares = total([&](Chunk chunk) -> Value {
    Value means = load(chunk, 0);
    Value distance = arith::SubFOp::create(b, means, kernel.spread(mean, means));
    Value weighted = arith::MulFOp::create(b, distance, load(chunk, 2));
    return math::FmaOp::create(b, weighted, distance, load(chunk, 1));
  });
  return {convertFloat(b, mean, element),
          convertFloat(b, arith::MulFOp::create(b, share, squares), element)};
}

/// A row for each element of `shape`, along its parts.
RowPlan planMerge(ArrayRef<int64_t> shape, int64_t parts) {
  RowSpace space{llvm::to_vector(shape),
                 llvm::to_vector(llvm::seq<unsigned>(shape.size())),
                 {static_cast<unsigned>(shape.size())}};
  space.shape.push_back(parts);
  RowKnobs knobs{{.warps = parts > 2048 ? 16 : 8, .elements = 8}};
  return {space, RowTiling::of(space.rows(), parts, knobs, /*vector=*/1, /*elementBytes=*/4,
                               /*sms=*/INT16_MAX)};
}

} // namespace

DimSet setOf(ArrayRef<unsigned> dims) {
  DimSet set = 0;
  for (unsigned dim : dims)
    set |= DimSet(1) << dim;
  return set;
}

int64_t ctasForWhole(int64_t rows, int64_t columns) {
  auto fitting =
      static_cast<int64_t>(std::bit_floor<uint64_t>(kMostWholeSums / (ceilDiv(columns, 16) * 16)));
  return ceilDiv(rows, std::min(fitting, kMostWholeRows));
}

int64_t EpilogueFolds::sharedBytes(const KernelRegion &region, int64_t kept, int64_t warps,
                                   int64_t ctas) {
  int64_t bytes = 0;
  for (FoldOp fold : region.op().getOps<FoldOp>()) {
    // Each exchange has two sides of its own, and moments take three.
    int64_t exchanges = fold.getCombiner() == Combiner::Moments ? 3 : 1;
    int64_t copies = ctas > 1 && !fold.getInlined() ? 2 * ctas * exchanges : 1;
    bytes += kept * warps * copies * elementBytesOf(fold.getResult(0));
  }
  return bytes;
}

void EpilogueFolds::addMerges(ArrayRef<Cut> cuts) {
  std::map<DimSet, SmallVector<FoldOp>> byResult;
  for (Operation *op : epilogueOf(region)) {
    auto fold = dyn_cast<FoldOp>(op);
    if (!fold) {
      for (ReadOp read : op->getRegion(0).getOps<ReadOp>())
        if (late.contains(read.getSource().getDefiningOp()))
          late.insert(op);
      continue;
    }
    Value result = fold.getResult(0);
    DimSet lacks = lackedBy(region, result);
    int64_t count = productOf(countsOf(cutsAlong(lacks, cuts, frameOf(region), {})));
    if (count == 1)
      continue;
    if (!fold.getInParts())
      throw Error("the tiles of region '", region.key().str(), "' cut a fold that must be whole");
    late.insert(fold);
    byResult[lacks].push_back(fold);
    for (int number = fold.getCombiner() == Combiner::Moments ? 3 : 1; number > 0; --number)
      parts[fold].push_back(
          program.addScratch("parts", {elementsOf(result), count}, getElementTypeOrSelf(result)));
  }

  OpBuilder::InsertionGuard guard(program.builder());
  for (auto &[lacks, folds] : byResult) {
    RowKernel kernel(
        program, "merge",
        planMerge(extentsOf(folds[0].getResult(0)), parts[folds[0]][0].getShape().back()));
    for (FoldOp fold : folds)
      for (auto [result, tile] :
           llvm::zip(fold.getResults(), mergeParts(kernel, fold, parts[fold])))
        kernel.perRow().bind(result, tile);
    for (const KernelRegion::Output &output : region.outputs())
      if (late.contains(output.value.getDefiningOp()) && lackedBy(region, output.value) == lacks)
        kernel.perRow().store(output, kernel.isRow());
  }
}

SmallVector<Value> EpilogueFolds::finish(const Placement &placement, Value sums, ArrayRef<Cut> cuts,
                                         bool storesWide,
                                         function_ref<void(ElementEmitter &)> prepare) {
  if (!std::exchange(hasMerges, true))
    addMerges(cuts);
  ImplicitLocOpBuilder &b = program.builder();
  ArrayRef<int64_t> frame = frameOf(region);
  SmallVector<Operation *> ops = epilogueOf(region);
  std::map<DimSet, View> views;
  views.emplace(0, View::of(program, placement, frame, 0));
  for (Operation *op : ops)
    if (DimSet lacks = lackedBy(region, op->getResult(0)); !views.contains(lacks))
      views.emplace(lacks, View::of(program, placement, frame, lacks));
  auto define = [&](Value tensor, Value tile) {
    for (auto &[lacks, view] : views) {
      if ((lacks & ~lackedBy(region, tensor)) != 0)
        continue;
      Type type = tile::withElement(view.placement.tile, getElementTypeOrSelf(tile));
      view.emitter.bind(tensor,
                        type == tile.getType() ? tile : tile::BroadcastOp::create(b, type, tile));
    }
  };
  define(region.mainOps()[0]->getResult(0), sums);
  if (prepare)
    prepare(views.at(0).emitter);

  const Cut *shared = llvm::find_if(cuts, [](const Cut &cut) { return cut.inCluster; });
  int64_t ctas = shared == cuts.end() ? 1 : shared->count;
  // What the cluster has folded, all its CTAs know, and the first stores.
  auto storesIf = [&](DimSet lacks) {
    return ctas > 1 && (shared->dims & lacks) != 0 ? Conditions{-shared->number} : Conditions();
  };

  SmallVector<std::pair<FoldOp, Tiles>> unfinished;
  for (Operation *op : ops) {
    DimSet lacks = lackedBy(region, op->getResult(0));
    View &view = views.at(lacks);
    auto fold = dyn_cast<FoldOp>(op);
    if (!fold) {
      if (!late.contains(op))
        define(op->getResult(0), view.emitter.tileOf(op->getResult(0)));
      continue;
    }
    Tiles folded = foldTile(b, fold, views.at(lacks & ~longDimsOf(fold.getExtents())), view, ctas);
    if (late.contains(fold)) {
      unfinished.emplace_back(fold, folded);
      continue;
    }
    if (fold.getCombiner() == Combiner::Moments)
      folded[1] = arith::DivFOp::create(b, folded[1], folded[2]);
    for (auto [result, tile] : llvm::zip(fold.getResults(), folded))
      define(result, tile);
  }

  // A load is never moved above a store, so the stores come last.
  for (auto &[fold, folded] : unfinished) {
    DimSet lacks = lackedBy(region, fold.getResult(0));
    View &view = views.at(lacks);
    SmallVector<Cut> along = cutsAlong(lacks, cuts, frame, placement.indices);
    auto numbers = llvm::map_to_vector(along, [](const Cut &cut) { return cut.number; });
    AffineExpr row =
        linearize(view.placement.indices, extentsOf(fold.getResult(0)), b.getContext());
    Conditions exists = insideShape(numbers, countsOf(along));
    exists.append(view.exists);
    exists.append(storesIf(lacks));
    for (auto [tile, buffer] : llvm::zip(folded, parts[fold]))
      view.emitter.store(tile, FlatSymbolRefAttr::get(buffer.getSymNameAttr()),
                         {row, linearize(numbers, countsOf(along), b.getContext())}, exists);
  }
  SmallVector<Value> wide;
  for (const KernelRegion::Output &output : region.outputs()) {
    DimSet lacks = lackedBy(region, output.value);
    if (lacks == 0 && !storesWide)
      wide.push_back(views.at(0).emitter.tileOf(output.value));
    else if (!late.contains(output.value.getDefiningOp()))
      views.at(lacks).emitter.store(output, storesIf(lacks));
  }
  return wide;
}

} // namespace kix::contraction

kix::Fit kix::fitFolds(ContractOp contract, const FoldDemands &demands, const Gpu &gpu) {
  using namespace contraction;
  if (contract.getProductClass() == ProductClass::Convolution)
    return fitConvolutionFolds(contract, demands, gpu);

  ProductDims dims = ProductDims::of(contract.getLhs(), contract.getRhs());
  auto [narrow, wide] = std::minmax(
      dims.rows, dims.columns, [](const auto &a, const auto &b) { return a.size() < b.size(); });
  DimSet narrowSet = setOf(narrow.dims);
  DimSet wideSet = setOf(wide.dims);
  // A tile's rows, and its columns, are all folded or all kept.
  auto takesSides = [&](DimSet set) {
    return llvm::is_contained({narrowSet, wideSet, narrowSet | wideSet},
                              set & (narrowSet | wideSet));
  };
  if (narrow.size() < 2 || !llvm::all_of(demands.inParts, takesSides))
    return Fit::None;
  Fit fit = dims.depth.size() <= kLongDepth ? Fit::Good : Fit::Poor;
  if (demands.whole == 0)
    return fit;
  if (!takesSides(demands.whole) || (demands.whole & setOf(dims.batch.dims)) != 0)
    return Fit::None;

  int64_t jobs = dims.batch.size();
  if (demands.whole == narrowSet && narrow.size() <= kRoomyColumns)
    jobs *= ceilDiv(wide.size(), 64);
  else if (demands.whole == wideSet && wide.size() <= kRoomyColumns)
    jobs *= ceilDiv(narrow.size(), 64);
  else if (narrow.size() > kMostWholeColumns)
    return Fit::None;
  else if (int64_t ctas = ctasForWhole(wide.size(), narrow.size());
           ctas > kMostWholeCtas || gpu.residentClusters(static_cast<int>(ctas), 1) == 0)
    return Fit::None;
  return jobs * 2 >= gpu.sms || dims.depth.size() <= kShortDepth ? fit : Fit::Poor;
}
