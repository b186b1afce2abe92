#include "Folds.h"

#include "BodyBuilder.h"

using namespace mlir;

namespace kix {
namespace {

/// What the threads of a job hold beside their sums: in all, and along one row.
constexpr int64_t kMostInlinedPoints = 16384;
constexpr int64_t kMostInlinedTerms = 256;
/// An operand that more results share is evaluated by several jobs.
constexpr int64_t kMostOperandReuse = 1024;
/// An operand of up to this many values can be evaluated beside the products. Any other repays the
/// inlining only while a launch costs more than its terms.
constexpr int64_t kMostEvaluatedValues = 6144;
constexpr int64_t kTermsOfALaunch = 1 << 20;

Spread spreadOver(Value tensor, int64_t points, int depth) {
  Spread most = Spread::None;
  for (Operation *user : llvm::make_filter_range(tensor.getUsers(), llvm::IsaPred<ReadOp>)) {
    int64_t own = productOf(iterationShapeOf(*user->getParentRegion()));
    auto map = dyn_cast<MapOp>(user->getParentOp());
    if (own == points)
      return Spread::OverRows;
    if (own > 4 * elementsOf(tensor) && own < points)
      most = std::max(most, Spread::OverWindows);
    else if (map && depth > 0 && own == elementsOf(tensor))
      most = std::max(most, spreadOver(map, points, depth - 1));
  }
  return most;
}

/// The extents that are left to a second stage. Nothing if one lies partly in each stage.
std::optional<SmallVector<int64_t>> laterExtentsOf(FoldOp fold, const Membership &place) {
  SmallVector<int64_t> extents(fold.getExtents());
  auto combined = ArrayRef(place.reindexing->fromFrame).take_back(extents.size());
  for (auto [extent, index] : llvm::zip(extents, combined)) {
    DimSet uses = 0;
    for (size_t dim = 0; dim < place.group->shape.size(); ++dim)
      uses |= DimSet(index.isFunctionOfDim(dim)) << dim;
    if ((uses & place.folds) != 0 && (uses & ~place.folds) != 0)
      return std::nullopt;
    if ((uses & place.folds) != 0)
      extent = 1;
  }
  return extents;
}

FoldOp createFold(OpBuilder &builder, FoldOp like, Combiner combiner, TypeRange types,
                  ArrayRef<int64_t> extents, const Twine &suffix,
                  function_ref<Value(BodyBuilder &)> build) {
  auto fold = FoldOp::create(builder, like.getLoc(), types, combiner, extents,
                             builder.getStringAttr(labelOf(like) + suffix));
  BodyBuilder body(like.getLoc(), iterationShapeOf(fold.getBody()));
  body.finish(build(body), fold.getBody());
  return fold;
}

/// The one region that reads `folds`, if that is a contraction's and reads only what exists.
FusedOp soleContractionReading(FusedOp folds) {
  FusedOp reader;
  for (Operation *user : folds->getUsers()) {
    auto read = dyn_cast<ReadOp>(user);
    if (!read || !read.getSymbols().empty() || !staysInside(read) ||
        (reader && reader != user->getParentOfType<FusedOp>()))
      return nullptr;
    reader = user->getParentOfType<FusedOp>();
  }
  return reader && llvm::is_contained({RegionKind::Contract, RegionKind::ContractFolds},
                                      reader.getKind())
             ? reader
             : nullptr;
}

bool isShortAndPlain(FoldOp fold) {
  return fold.getCombiner() <= Combiner::Min && productOf(fold.getExtents()) <= kMostInlinedTerms;
}

/// Whether the region stores only one value for each row, as it is, of folds that tiles can reduce.
bool givesPlainRows(FusedOp folds) {
  auto first = cast<FoldOp>(folds.getBody().front().front());
  auto store = cast<StoreOp>(folds.getBody().front().getTerminator());
  for (auto [value, map, result] :
       llvm::zip(store.getValues(), store.getMaps().getAsValueRange<AffineMapAttr>(),
                 folds.getResults())) {
    ArrayRef<int64_t> shape = extentsOf(value);
    if (shape != extentsOf(first.getResult(0)) || shape != extentsOf(result) ||
        !keepsOrder(map.getResults(), shape, shape, 0, shape.size(), folds.getContext()))
      return false;
  }
  return llvm::all_of(folds.getOps<FoldOp>(), isShortAndPlain);
}

/// Whether each element of the contraction's batch has few terms of the fold, and its own.
bool paysToInline(FoldOp fold, ContractOp contract) {
  auto [least, most] = std::minmax({reuseOf(contract.getLhs()), reuseOf(contract.getRhs())});
  int64_t batch = elementsOf(contract) / (least * most);
  int64_t terms = productOf(iterationShapeOf(fold.getBody()));
  uint64_t values = llvm::alignTo(least, 16) * llvm::alignTo(productOf(contract.getExtents()), 32);
  return !contract.getOnCudaCores() && batch > 1 && least > 1 && most <= kMostOperandReuse &&
         elementsOf(fold.getResult(0)) % batch == 0 && terms / batch <= kMostInlinedPoints &&
         (values <= kMostEvaluatedValues || terms <= kTermsOfALaunch);
}

void inlineInto(FusedOp folds, FusedOp reader) {
  Block &source = folds.getBody().front();
  Block &target = reader.getBody().front();
  folds->replaceAllUsesWith(cast<StoreOp>(source.getTerminator()).getValues());
  source.getTerminator()->erase();
  SmallVector<Operation *> maps;
  for (Operation &op : source) {
    if (auto fold = dyn_cast<FoldOp>(op))
      fold.setInlined(true);
    else
      maps.push_back(&op);
  }
  target.getOperations().splice(target.begin(), source.getOperations());
  folds.erase();
  // A region's maps are read only at their own index.
  if (!maps.empty())
    for (Operation &op : target.without_terminator())
      rebuildBodies(&op, [&](MapOp map) { return llvm::is_contained(maps, map.getOperation()); });
  for (Operation *map : llvm::reverse(maps))
    map->erase();
}

} // namespace

Spread spreadOf(FoldOp fold) {
  int64_t points = productOf(iterationShapeOf(fold.getBody()));
  Spread most = Spread::None;
  for (Value result : fold.getResults())
    most = std::max(most, spreadOver(result, points, /*depth=*/3));
  return most;
}

bool canFoldInStages(FoldOp fold, const Membership &place) {
  return laterExtentsOf(fold, place).has_value();
}

FoldOp foldInStages(FoldOp fold, const Membership &place, SmallVectorImpl<Operation *> &later) {
  OpBuilder builder(fold);
  const Group &group = *place.group;
  auto type = cast<ShapedType>(fold.getResult(0).getType());
  SmallVector<Type> types(fold.getNumResults(), type.clone(group.shapeWithout(place.lacks)));
  FoldOp first = createFold(builder, fold, fold.getCombiner(), types,
                            group.shapeWithout(~place.folds), ".fold", [&](BodyBuilder &body) {
                              // One of the two indices has extent 1.
                              Indices both = body.here().indices;
                              Indices inFrame;
                              for (size_t dim = 0; dim < group.shape.size(); ++dim)
                                inFrame.push_back(both[dim] + both[dim + group.shape.size()]);
                              Point point;
                              for (AffineExpr index : place.reindexing->fromFrame)
                                point.indices.push_back(index.replaceDims(inFrame));
                              return body.copy(fold.getBody(), point)[0];
                            });

  SmallVector<int64_t> extents = *laterExtentsOf(fold, place);
  auto part = [&](BodyBuilder &body, unsigned number) {
    return body.read(first.getResult(number), {place.reindexing->toFrame});
  };
  auto secondStage = [&](Combiner combiner, StringRef suffix,
                         function_ref<Value(BodyBuilder &)> term) {
    later.push_back(createFold(builder, fold, combiner, TypeRange(type), extents, suffix, term));
    return later.back()->getResult(0);
  };
  SmallVector<Value> results;
  if (fold.getCombiner() != Combiner::Moments) {
    results = {
        secondStage(fold.getCombiner(), "", [&](BodyBuilder &body) { return part(body, 0); })};
  } else {
    auto share = [&](BodyBuilder &body, Value value) {
      auto count = FloatAttr::get(type.getElementType(), static_cast<double>(productOf(extents)));
      return body.create<arith::DivFOp>(value, body.constant(count));
    };
    Value mean = secondStage(Combiner::Sum, ".mean",
                             [&](BodyBuilder &body) { return share(body, part(body, 0)); });
    Value variance = secondStage(Combiner::Sum, ".spread", [&](BodyBuilder &body) {
      Value distance = body.create<arith::SubFOp>(
          part(body, 0), body.read(mean, {dimExprs(type.getRank(), builder.getContext())}));
      return share(body, body.create<math::FmaOp>(distance, distance, part(body, 1)));
    });
    results = {mean, variance};
  }
  fold->replaceAllUsesWith(results);
  fold.erase();
  return first;
}

bool keepsFoldsFromReader(MapOp map, const Group &group) {
  auto readers = llvm::map_to_vector(map->getUsers(), consumerOf);
  auto *contract = llvm::find_if(readers, llvm::IsaPred<ContractOp>);
  auto canFollow = [&](Operation *op) {
    auto fold = dyn_cast<FoldOp>(op);
    return op == *contract ||
           (fold && isShortAndPlain(fold) && paysToInline(fold, cast<ContractOp>(*contract)));
  };
  return contract != readers.end() && llvm::all_of(readers, canFollow) &&
         llvm::all_of(group.ops, [&](Operation *op) { return isa<MapOp>(op) || canFollow(op); });
}

void inlineShortFolds(ProblemOp problem, GraphChoices &choices) {
  // Last first, so that a fold follows the folds that read it.
  auto regions = llvm::to_vector(problem.getBody()->getOps<FusedOp>());
  for (FusedOp folds : llvm::reverse(regions)) {
    if (folds.getKind() != RegionKind::Fold && folds.getKind() != RegionKind::Rows)
      continue;
    FusedOp reader = soleContractionReading(folds);
    if (!reader || !givesPlainRows(folds))
      continue;
    // The one family that folds a convolution's result takes no folds in its operands.
    if (reader.getKind() == RegionKind::ContractFolds &&
        (*reader.getOps<ContractOp>().begin()).getProductClass() == ProductClass::Convolution)
      continue;
    auto first = cast<FoldOp>(folds.getBody().front().front());
    bool pays = paysToInline(first, *reader.getOps<ContractOp>().begin());
    if (choices.flag(first, "inline", pays, /*isClose=*/pays))
      inlineInto(folds, reader);
  }
}

} // namespace kix
