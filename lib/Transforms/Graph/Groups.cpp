#include "Groups.h"

#include "BodyBuilder.h"

#include "kix/Dialect/Kix/Combine.h"

#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;

namespace kix {
namespace {

/// Bounds that keep a kernel's registers and code, and the search for cycles, small.
constexpr int64_t kMaxGroupCost = 1500;
constexpr size_t kMaxGroupOps = 24;
constexpr size_t kMaxGroupsSearched = 256;

SmallVector<ReadOp> readsOf(Operation *op) {
  SmallVector<ReadOp> reads;
  op->walk([&](ReadOp read) { reads.push_back(read); });
  return reads;
}

bool usesOnlyFirstDims(ArrayRef<AffineExpr> exprs, size_t count, size_t rank) {
  return llvm::none_of(llvm::seq(count, rank), [&](size_t dim) {
    return llvm::any_of(exprs, [&](AffineExpr expr) { return expr.isFunctionOfDim(dim); });
  });
}

/// Whether a fold keeps what the frame keeps, and goes through the rest in the frame's order.
bool foldsTheFrame(FoldOp fold, const Reindexing &reindexing, const Group &group) {
  size_t rank = extentsOf(fold.getResult(0)).size();
  SmallVector<int64_t> frame = group.frame(/*isWide=*/true);
  ArrayRef<AffineExpr> own = reindexing.fromFrame;
  return productOf(fold.getExtents()) == productOf(group.extents) &&
         usesOnlyFirstDims(own.take_front(rank), group.shape.size(), frame.size()) &&
         usesOnlyFirstDims(ArrayRef(reindexing.toFrame).take_front(group.shape.size()), rank,
                           own.size()) &&
         keepsOrder(own.drop_front(rank), fold.getExtents(), frame, group.shape.size(),
                    frame.size(), fold.getContext());
}

bool hasRoomFor(const Group &group, Operation *op) {
  return group.ops.size() < kMaxGroupOps && group.cost + costOf(op->getRegion(0)) <= kMaxGroupCost;
}

/// `indices`, with 0 where `shape` has extent 1.
Indices project(ArrayRef<AffineExpr> indices, ArrayRef<int64_t> shape) {
  Indices projected(indices);
  for (auto [index, extent] : llvm::zip(projected, shape))
    if (extent == 1)
      index = getAffineConstantExpr(0, index.getContext());
  return projected;
}

} // namespace

SmallVector<int64_t> Group::shapeWithout(DimSet dims) const {
  SmallVector<int64_t> rest = shape;
  for (auto [dim, extent] : llvm::enumerate(rest))
    if (dims >> dim & 1)
      extent = 1;
  return rest;
}

SmallVector<int64_t> Group::frame(bool isWide) const {
  SmallVector<int64_t> frame = shape;
  if (isWide)
    frame.append(extents);
  return frame;
}

void Groups::start(RegionKind kind, const Twine &key, ArrayRef<Operation *> ops) {
  Group &group = groups.emplace_back(kind, key.str());
  group.shape = llvm::to_vector(extentsOf(ops.back()->getResult(0)));
  if (auto fold = dyn_cast<FoldOp>(ops.back()))
    group.extents = llvm::to_vector(fold.getExtents());
  for (Operation *op : ops)
    join(op, {&group});
}

void Groups::join(Operation *op, Membership membership) {
  Group *group = membership.group;
  group->ops.push_back(op);
  for (Region &body : op->getRegions())
    group->cost += costOf(body);
  members[op] = std::move(membership);
  for (ReadOp read : readsOf(op)) {
    Group *producer = groupOf(read.getSource().getDefiningOp());
    if (producer && producer != group) {
      group->producers.insert(producer);
      producer->consumers.insert(group);
    }
  }
}

bool Groups::isWideValue(Value tensor) const {
  return tensor.getDefiningOp<MapOp>() && members.at(tensor.getDefiningOp()).isWide;
}

Indices Groups::frameIndicesOf(ReadOp read) const {
  const Membership &producer = members.at(read.getSource().getDefiningOp());
  if (!producer.reindexing)
    return Indices(read.getMap().getResults());
  size_t rank = producer.group->frame(isWideValue(read.getSource())).size();
  return compose(ArrayRef(producer.reindexing->toFrame).take_front(rank),
                 read.getMap().getResults(), iterationShapeOf(*read->getParentRegion()));
}

std::optional<Membership> Groups::fitAmongFolds(Operation *op, ReadOp anchor) const {
  const Membership &source = members.at(anchor.getSource().getDefiningOp());
  Group *group = source.group;
  MLIRContext *context = op->getContext();
  SmallVector<int64_t> points = group->shapeWithout(source.lacks);
  auto inner = llvm::filter_to_vector(
      readsOf(op), [&](ReadOp read) { return groupOf(read.getSource().getDefiningOp()) == group; });
  auto isPlain = [](ReadOp read) { return read.getSymbols().empty() && staysInside(read); };
  if (!hasRoomFor(*group, op) || !llvm::all_of(inner, isPlain))
    return std::nullopt;
  std::optional<Reindexing> reindexing =
      invertRead(frameIndicesOf(anchor), iterationShapeOf(op->getRegion(0)), points, {}, context);
  if (!reindexing)
    return std::nullopt;

  for (ReadOp read : inner) {
    const Membership &other = members.at(read.getSource().getDefiningOp());
    if ((source.lacks & ~other.lacks) != 0 || other.isLate != source.isLate ||
        (other.isLate && other.lacks != source.lacks))
      return std::nullopt;
    SmallVector<int64_t> shape = group->shapeWithout(other.lacks);
    auto offsetOf = [&](ArrayRef<AffineExpr> indices) {
      return simplify(linearize(project(indices, shape), shape, context), Ranges::ofShape(points));
    };
    if (offsetOf(compose(frameIndicesOf(read), reindexing->fromFrame, points)) !=
        offsetOf(dimExprs(points.size(), context)))
      return std::nullopt;
  }
  return Membership{group, std::move(reindexing), false, source.lacks, 0, source.isLate};
}

std::optional<Membership> Groups::findContractionOf(FoldOp fold) const {
  for (ReadOp read : readsOf(fold)) {
    Group *group = groupOf(read.getSource().getDefiningOp());
    if (!group || group->shape.size() > std::numeric_limits<DimSet>::digits ||
        (group->kind != RegionKind::Contract && group->kind != RegionKind::ContractFolds))
      continue;
    std::optional<Membership> member = fitAmongFolds(fold, read);
    if (!member || member->isLate || wouldCloseCycle(fold, group))
      continue;
    auto kept =
        ArrayRef(member->reindexing->fromFrame).take_front(extentsOf(fold.getResult(0)).size());
    for (auto [dim, extent] : llvm::enumerate(group->shapeWithout(member->lacks)))
      if (extent != 1 &&
          llvm::none_of(kept, [&, dim = dim](AffineExpr own) { return own.isFunctionOfDim(dim); }))
        member->folds |= DimSet(1) << dim;
    member->lacks |= member->folds;
    Indices &toFrame = member->reindexing->toFrame;
    toFrame = project(toFrame, group->shapeWithout(member->lacks));
    if (member->folds != 0)
      return member;
  }
  return std::nullopt;
}

std::optional<Membership> Groups::fit(Operation *op, ReadOp anchor) const {
  Group *group = groupOf(anchor.getSource().getDefiningOp());
  if (group->kind == RegionKind::ContractFolds)
    return isa<MapOp>(op) ? fitAmongFolds(op, anchor) : std::nullopt;
  MLIRContext *context = op->getContext();
  SmallVector<int64_t> space = iterationShapeOf(op->getRegion(0));
  bool isWide = productOf(space) != productOf(group->shape);
  auto fold = dyn_cast<FoldOp>(op);
  auto inner = llvm::filter_to_vector(
      readsOf(op), [&](ReadOp read) { return groupOf(read.getSource().getDefiningOp()) == group; });
  if (group->kind == RegionKind::Recur || group->kind == RegionKind::Stack ||
      group->kind == RegionKind::Join ||
      (fold && (!isWide || group->kind == RegionKind::Resident)) ||
      !llvm::all_of(inner, staysInside) || !hasRoomFor(*group, op))
    return std::nullopt;

  SmallVector<int64_t> frame = group->frame(isWide);
  size_t readRank = group->frame(isWideValue(anchor.getSource())).size();
  if (readRank > frame.size() || !anchor.getSymbols().empty())
    return std::nullopt;
  std::optional<Reindexing> reindexing =
      invertRead(frameIndicesOf(anchor), space, ArrayRef(frame).take_front(readRank),
                 ArrayRef(frame).drop_front(readRank), context);
  if (!reindexing || (fold && !foldsTheFrame(fold, *reindexing, *group)))
    return std::nullopt;
  // A loop cannot store in two orders and keep both coalesced.
  if (group->kind == RegionKind::Map &&
      !keepsOrder(reindexing->fromFrame, space, frame, 0, frame.size(), context))
    return std::nullopt;

  for (ReadOp read : inner) {
    SmallVector<int64_t> shape = group->frame(isWideValue(read.getSource()));
    if (shape.size() > frame.size() || !read.getSymbols().empty())
      return std::nullopt;
    if (read != anchor && !keepsOrder(compose(frameIndicesOf(read), reindexing->fromFrame, frame),
                                      shape, frame, 0, shape.size(), context))
      return std::nullopt;
  }
  return Membership{group, std::move(reindexing), isWide};
}

bool Groups::wouldCloseCycle(Operation *op, Group *host) const {
  SmallPtrSet<Group *, 4> others;
  for (ReadOp read : readsOf(op))
    if (Group *group = groupOf(read.getSource().getDefiningOp()); group && group != host)
      others.insert(group);
  if (others.empty())
    return false;
  llvm::SetVector<Group *> later;
  later.insert(host);
  for (size_t next = 0; next < later.size(); ++next) {
    if (others.contains(later[next]) || next > kMaxGroupsSearched)
      return true;
    later.insert_range(later[next]->consumers);
  }
  return false;
}

std::optional<Membership> Groups::findHost(Operation *op) const {
  // An epilogue goes before rows, and a later producer before an earlier one.
  std::optional<Membership> best;
  auto isBetter = [&](const Membership &other) {
    return !best || (other.isWide != best->isWide
                         ? best->isWide
                         : best->group->ops[0]->isBeforeInBlock(other.group->ops[0]));
  };
  DenseMap<Group *, int> attempts;
  for (ReadOp read : readsOf(op)) {
    Group *group = groupOf(read.getSource().getDefiningOp());
    if (!group || ++attempts[group] > 6)
      continue;
    std::optional<Membership> membership = fit(op, read);
    if (membership && isBetter(*membership) && !wouldCloseCycle(op, group))
      best = std::move(membership);
  }
  return best;
}

bool Groups::foldsOneInput(const Group &group) const {
  auto first = cast<FoldOp>(group.ops[0]);
  SmallVector<ReadOp> inputs = readsOf(first);
  auto isInputOrPerRow = [&](ReadOp read) {
    return groupOf(read.getSource().getDefiningOp()) == &group ||
           (read.getSource() == inputs[0].getSource() && read.getMap() == inputs[0].getMap());
  };
  return inputs.size() == 1 && llvm::all_of(llvm::drop_begin(group.ops), [&](Operation *op) {
           auto fold = dyn_cast<FoldOp>(op);
           if (!fold)
             return !members.at(op).isWide;
           return fold.getExtents() == first.getExtents() &&
                  fold.getResult(0).getType() == first.getResult(0).getType() &&
                  !givesPosition(fold.getCombiner()) &&
                  llvm::all_of(readsOf(op), isInputOrPerRow) &&
                  llvm::none_of(fold.getBody().front(), llvm::IsaPred<IndexOp, InsideOp>);
         });
}

std::optional<Membership> Groups::findRowsOf(MapOp map) {
  SmallPtrSet<Group *, 4> tried;
  for (ReadOp read : readsOf(map)) {
    Group *group = groupOf(read.getSource().getDefiningOp());
    if (!group || (group->kind != RegionKind::Fold && group->kind != RegionKind::Rows) ||
        !tried.insert(group).second || !foldsOneInput(*group))
      continue;
    llvm::SaveAndRestore extents(group->extents, {elementsOf(map) / productOf(group->shape)});
    if (auto membership = fit(map, read);
        membership && membership->isWide && !wouldCloseCycle(map, group))
      return membership;
  }
  return std::nullopt;
}

void Groups::moveAmongFolds(Operation *op) {
  const Membership &member = members.at(op);
  const Group &group = *member.group;
  size_t rank = group.shape.size();
  for (Value result : op->getResults())
    result.setType(cast<ShapedType>(result.getType()).clone(group.shapeWithout(member.lacks)));
  Indices inFrame = dimExprs(rank, op->getContext());
  if (auto fold = dyn_cast<FoldOp>(op)) {
    fold.setExtents(group.shapeWithout(~member.folds));
    fold.setInParts(member.isLate);
    for (auto [dim, index] : llvm::enumerate(inFrame))
      if (member.folds >> dim & 1)
        index = getAffineDimExpr(rank + dim, op->getContext());
  }
  Region &body = op->getRegion(0);
  SmallVector<int64_t> space = iterationShapeOf(body);
  BodyBuilder builder(op->getLoc(), space);
  auto atOwnIndex = [&](ReadOp read, const Point &) -> Value {
    Value source = read.getSource();
    if (groupOf(source.getDefiningOp()) != &group)
      return nullptr;
    return builder.read(source, {project(inFrame, extentsOf(source))});
  };
  Point point{compose(member.reindexing->fromFrame, inFrame, space)};
  builder.finish(builder.copy(body, point, atOwnIndex), body);
}

void Groups::moveToFrame(Operation *op) {
  const Membership &member = members.at(op);
  const Group &group = *member.group;
  if (group.kind == RegionKind::ContractFolds)
    return moveAmongFolds(op);
  for (Value result : op->getResults())
    result.setType(cast<ShapedType>(result.getType()).clone(group.frame(isWideValue(result))));
  // The folds of a resident region have the first one's extents, and its maps have others.
  if (auto fold = dyn_cast<FoldOp>(op))
    fold.setExtents(cast<FoldOp>(group.ops[0]).getExtents());
  BodyBuilder builder(op->getLoc(), iterationShapeOf(op->getRegion(0)));
  auto atOwnIndex = [&](ReadOp read, const Point &) -> Value {
    Value source = read.getSource();
    if (groupOf(source.getDefiningOp()) != &group)
      return nullptr;
    return builder.read(source, {dimExprs(extentsOf(source).size(), op->getContext())});
  };
  Region &body = op->getRegion(0);
  builder.finish(builder.copy(body, {member.reindexing->fromFrame}, atOwnIndex), body);
}

void Groups::createFused(OpBuilder &builder, Group &group) {
  auto isOutside = [&](OpOperand &use) { return groupOf(consumerOf(use.getOwner())) != &group; };
  SmallVector<Value> stored;
  SmallVector<AffineMap> maps;
  for (Operation *op : group.ops) {
    for (Value result : op->getResults()) {
      if (group.kind != RegionKind::Recur && llvm::none_of(result.getUses(), isOutside))
        continue;
      size_t rank = extentsOf(result).size();
      const std::optional<Reindexing> &reindexing = members.at(op).reindexing;
      stored.push_back(result);
      maps.push_back(reindexing ? AffineMap::get(group.frame(isWideValue(result)).size(), 0,
                                                 ArrayRef(reindexing->fromFrame).take_front(rank),
                                                 builder.getContext())
                                : builder.getMultiDimIdentityMap(rank));
    }
  }
  Location location = group.ops[0]->getLoc();
  auto fused =
      FusedOp::create(builder, location, ValueRange(stored).getTypes(), group.kind, group.key);
  for (auto [value, result] : llvm::zip(stored, fused.getResults()))
    value.replaceUsesWithIf(result, isOutside);

  Block &block = fused.getBody().emplaceBlock();
  for (Operation *op : group.ops) {
    op->moveBefore(&block, block.end());
    if (members.at(op).reindexing)
      moveToFrame(op);
  }
  OpBuilder inside = OpBuilder::atBlockEnd(&block);
  StoreOp::create(inside, location, stored, builder.getAffineMapArrayAttr(maps));
}

void Groups::materialize(ProblemOp problem) {
  OpBuilder builder(problem.getBody()->getTerminator());
  DenseSet<Group *> done;
  for (Group &next : groups) {
    SmallVector<Group *> waiting{&next};
    while (!waiting.empty()) {
      Group *group = waiting.back();
      const auto *missing = llvm::find_if(
          group->producers, [&](Group *producer) { return !done.contains(producer); });
      if (missing != group->producers.end())
        waiting.push_back(*missing);
      else if (waiting.pop_back(); done.insert(group).second)
        createFused(builder, *group);
    }
  }
  for (UpdateOp update : llvm::to_vector(problem.getBody()->getOps<UpdateOp>()))
    update->moveBefore(problem.getBody()->getTerminator());
}

} // namespace kix
