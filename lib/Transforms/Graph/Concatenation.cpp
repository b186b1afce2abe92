#include "Concatenation.h"

#include "BodyBuilder.h"

using namespace mlir;

namespace kix {
namespace {

/// Whether a tensor in the concatenation is in another too, or has moments of its own.
bool sharesParts(MapOp whole) {
  return llvm::any_of(whole.getBody().getOps<ReadOp>(), [&](ReadOp read) {
    return llvm::any_of(read.getSource().getUsers(), [&](Operation *user) {
      auto fold = dyn_cast<FoldOp>(consumerOf(user));
      auto map = dyn_cast<MapOp>(consumerOf(user));
      return fold ? fold.getCombiner() == Combiner::Moments
                  : map && map != whole && Concatenation::of(map);
    });
  });
}

/// The fold's results from `start` to `end` along `dim`.
FoldOp foldOfPart(FoldOp fold, MapOp whole, unsigned dim, int64_t start, int64_t end,
                  size_t number) {
  OpBuilder builder(fold);
  auto part = cast<FoldOp>(builder.clone(*fold));
  part.setOrigin((labelOf(fold) + ".part" + Twine(number)).str());
  SmallVector<int64_t> shape(extentsOf(fold.getResult(0)));
  shape[dim] = end - start;
  for (Value result : part.getResults())
    result.setType(cast<ShapedType>(result.getType()).clone(shape));
  BodyBuilder body(fold.getLoc(), iterationShapeOf(part.getBody()));
  Point point = body.here();
  point.indices[dim] = point.indices[dim] + start;
  body.finish(body.copy(fold.getBody(), point,
                        [&](ReadOp, const Point &at) { return body.readInlined(whole, at); }),
              part.getBody());
  return part;
}

} // namespace

std::optional<Concatenation> Concatenation::of(MapOp map) {
  Concatenation found;
  Value value = emittedValues(map.getBody())[0];
  while (auto select = value.getDefiningOp<arith::SelectOp>()) {
    auto test = select.getCondition().getDefiningOp<InsideOp>();
    Conditions conditions = test ? conditionsOf(test.getSet()) : Conditions();
    LinearForm form = conditions.size() == 1 ? LinearForm::of(conditions[0]) : LinearForm();
    auto dim = form.terms.size() == 1 && form.terms[0].coefficient == 1
                   ? dyn_cast<AffineDimExpr>(form.terms[0].atom)
                   : nullptr;
    if (!dim || (!found.bounds.empty() && dim.getPosition() != found.axis))
      break;
    if (found.bounds.empty())
      found = {dim.getPosition(), {extentsOf(map)[dim.getPosition()]}};
    if (-form.constant <= 0 || -form.constant >= found.bounds.back())
      break;
    found.bounds.push_back(-form.constant);
    value = select.getFalseValue();
  }
  if (found.bounds.size() < 2 || value.getDefiningOp<arith::ConstantOp>())
    return std::nullopt;
  found.bounds.push_back(0);
  std::ranges::reverse(found.bounds);
  return found;
}

bool takeMomentsByParts(FoldOp fold, GraphChoices &choices, const Gpu &gpu) {
  auto reads = llvm::to_vector(fold.getBody().getOps<ReadOp>());
  auto whole = reads.size() == 1 ? reads[0].getSource().getDefiningOp<MapOp>() : nullptr;
  std::optional<Concatenation> cut = whole ? Concatenation::of(whole) : std::nullopt;
  if (!cut || fold.getCombiner() != Combiner::Moments)
    return false;
  ArrayRef<int64_t> shape = extentsOf(fold.getResult(0));
  auto along = dyn_cast<AffineDimExpr>(reads[0].getMap().getResult(cut->axis));
  if (!along || along.getPosition() >= shape.size() ||
      shape[along.getPosition()] != cut->bounds.back())
    return false;
  // A small tensor is read again from L2 in less time than gathering the results takes.
  bool pays = sharesParts(whole) && tensorBytesOf(whole) > gpu.l2Bytes / 8;
  if (!choices.flag(fold, "by_parts", pays, /*isClose=*/pays))
    return false;

  unsigned dim = along.getPosition();
  SmallVector<FoldOp> parts;
  for (auto [start, end] : llvm::zip(cut->bounds, llvm::drop_begin(cut->bounds)))
    parts.push_back(foldOfPart(fold, whole, dim, start, end, parts.size() + 1));
  OpBuilder builder(fold);
  for (OpResult result : fold->getResults()) {
    unsigned number = result.getResultNumber();
    auto gather = [&](BodyBuilder &body) {
      Value value;
      for (auto [part, start] : llvm::zip(parts, cut->bounds)) {
        Point point = body.here();
        point.indices[dim] = point.indices[dim] - start;
        Value own = body.read(part.getResult(number), point);
        value =
            value ? body.create<arith::SelectOp>(body.inside(point.indices[dim]), own, value) : own;
      }
      return value;
    };
    result.replaceAllUsesWith(createMap(builder, fold.getLoc(), result.getType(),
                                        labelOf(fold) + (number == 0 ? ".mean" : ".spread"),
                                        gather));
  }
  fold.erase();
  // A part may be a concatenation itself.
  for (FoldOp part : parts)
    takeMomentsByParts(part, choices, gpu);
  return true;
}

} // namespace kix
