#include "Joins.h"

#include "BodyBuilder.h"
#include "Concatenation.h"
#include "Reindexing.h"

using namespace mlir;

namespace kix {
namespace {

/// Parts that alternate more often would share sectors of memory.
constexpr int64_t kLeastRunBytes = 64;
/// How many maps may lie between a contraction and a part that it is the source of.
constexpr int kMostMapsBetween = 4;

using Offset = SmallVector<int64_t>;

bool comesFromContraction(Value tensor, int maps = kMostMapsBetween) {
  auto map = tensor.getDefiningOp<MapOp>();
  if (!map)
    return tensor.getDefiningOp<ContractOp>() != nullptr;
  return Concatenation::of(map) ||
         (maps > 0 && llvm::any_of(map.getBody().getOps<ReadOp>(), [&](ReadOp read) {
            // A larger contraction holds the parts of a split summation.
            Value source = read.getSource();
            return source.getDefiningOp<ContractOp>() ? elementsOf(source) >= elementsOf(tensor)
                                                      : elementsOf(source) == elementsOf(tensor) &&
                                                            comesFromContraction(source, maps - 1);
          }));
}

bool isOutput(Value tensor) {
  return llvm::any_of(tensor.getUsers(), [](Operation *user) { return !isa<ReadOp>(user); });
}

/// Where a tensor lies in the buffer of an outermost concatenation.
struct Home {
  Value whole;
  Offset offset;

  Home movedBy(ArrayRef<int64_t> distance, int64_t sign = 1) const {
    Home moved = *this;
    for (auto [own, more] : llvm::zip(moved.offset, distance))
      own += sign * more;
    return moved;
  }
  bool operator==(const Home &) const = default;
};

struct Part {
  Value tensor;
  /// In its concatenation.
  Offset offset;
};

using Homes = llvm::MapVector<Value, Home>;

/// Later concatenations come first. One that is a part of such a one has its place there, and so
/// has one whose parts lie side by side there already, as each layer's input in a dense block does.
Home homeOf(Value joined, ArrayRef<Part> parts, const Homes &homes) {
  if (homes.contains(joined))
    return homes.lookup(joined);
  Home first = homes.lookup(parts[0].tensor).movedBy(parts[0].offset, -1);
  bool liesThere = first.whole && !isOutput(joined) && llvm::all_of(parts, [&](const Part &part) {
                     return homes.lookup(part.tensor) == first.movedBy(part.offset);
                   });
  return liesThere ? first : Home{joined, Offset(extentsOf(joined).size())};
}

/// Takes the copies that a later concatenation has made of the parts, if this one then lies in it.
void shareCopies(MapOp map, SmallVectorImpl<Part> &parts, const DenseMap<Value, Value> &copies,
                 const Homes &homes) {
  SmallVector<Part> shared(parts.begin(), parts.end());
  for (Part &part : shared)
    if (!homes.contains(part.tensor))
      part.tensor = copies.lookup_or(part.tensor, part.tensor);
  if (homes.contains(map) || homeOf(map, shared, homes).whole == map)
    return;
  for (auto [part, copy] : llvm::zip(parts, shared))
    if (std::exchange(part.tensor, copy.tensor) != copy.tensor)
      copy.tensor.getDefiningOp()->moveBefore(map);
}

Point movedPoint(Point point, ArrayRef<int64_t> distance, int64_t sign) {
  for (auto [index, more] : llvm::zip(point.indices, distance))
    index = index + sign * more;
  return point;
}

/// A tensor for each part: the one that it copies, or else a new map.
SmallVector<Part> cutIntoParts(MapOp map, const Concatenation &concatenation) {
  OpBuilder builder(map);
  SmallVector<Part> parts;
  for (auto [start, end] :
       llvm::zip(concatenation.bounds, llvm::drop_begin(concatenation.bounds))) {
    SmallVector<int64_t> shape(extentsOf(map));
    Offset offset(shape.size());
    shape[concatenation.axis] = end - start;
    offset[concatenation.axis] = start;
    MapOp piece =
        createMap(builder, map.getLoc(), map.getType().clone(shape),
                  labelOf(map) + ".part" + Twine(parts.size() + 1), [&](BodyBuilder &body) {
                    return body.copy(map.getBody(), movedPoint(body.here(), offset, 1))[0];
                  });
    parts.push_back({piece, offset});
    auto read = emittedValues(piece.getBody())[0].getDefiningOp<ReadOp>();
    if (read && read.getSource().getType() == piece.getType() && staysInside(read) &&
        keepsOrder(read.getMap().getResults(), shape, shape, 0, shape.size(), map.getContext())) {
      parts.back().tensor = read.getSource();
      piece.erase();
    }
  }
  return parts;
}

void rebuildFromParts(MapOp map, ArrayRef<Part> parts, unsigned axis) {
  BodyBuilder body(map.getLoc(), extentsOf(map));
  Value value;
  for (const Part &part : parts) {
    Point point = movedPoint(body.here(), part.offset, -1);
    Value own = body.read(part.tensor, point);
    value =
        value ? body.create<arith::SelectOp>(body.inside(point.indices[axis]), own, value) : own;
  }
  body.finish(value, map.getBody());
}

SmallVector<Part> partsOf(FusedOp join) {
  SmallVector<Part> parts;
  join.walk([&](ReadOp read) {
    parts.push_back(
        {read.getSource(), llvm::map_to_vector(read.getMap().getResults(), [](AffineExpr index) {
           return -LinearForm::of(index).constant;
         })});
  });
  return parts;
}

} // namespace

bool paysToJoin(MapOp map) {
  std::optional<Concatenation> concatenation = Concatenation::of(map);
  if (!concatenation)
    return false;
  int64_t step =
      productOf(extentsOf(map).drop_front(concatenation->axis + 1)) * elementBytesOf(map);
  if (step * extentsOf(map)[concatenation->axis] <
      kLeastRunBytes * (std::ssize(concatenation->bounds) - 1))
    return false;
  DenseSet<Value> seen;
  int64_t stored = 0;
  for (ReadOp read : map.getBody().getOps<ReadOp>())
    if (Value source = read.getSource(); elementsOf(source) < elementsOf(map) &&
                                         seen.insert(source).second && comesFromContraction(source))
      stored += elementsOf(source);
  return stored * 4 >= elementsOf(map);
}

Joins::Joins(ProblemOp problem, GraphChoices &choices, const DenseSet<Operation *> &fixed) {
  Homes homes;
  DenseMap<Value, Value> copies;
  auto maps = llvm::to_vector(problem.getBody()->getOps<MapOp>());
  for (MapOp map : llvm::reverse(maps)) {
    std::optional<Concatenation> concatenation = Concatenation::of(map);
    if (!concatenation || fixed.contains(map) || elementsOf(map) == 0)
      continue;
    if (bool pays = paysToJoin(map); !choices.flag(map, "join", pays, /*isClose=*/pays))
      continue;
    SmallVector<Part> parts = cutIntoParts(map, *concatenation);
    shareCopies(map, parts, copies, homes);
    Home home = homeOf(map, parts, homes);
    homes[map] = home;
    OpBuilder builder(map);
    for (auto [number, part] : llvm::enumerate(parts)) {
      Value tensor = part.tensor;
      Operation *producer = tensor.getDefiningOp();
      if (!isa<CoreOp>(producer) || isa<RecurOp>(producer) || isOutput(tensor) ||
          (homes.contains(tensor) && homes.lookup(tensor) != home.movedBy(part.offset))) {
        part.tensor = createMap(builder, map.getLoc(), tensor.getType(),
                                labelOf(map) + ".part" + Twine(number + 1),
                                [&](BodyBuilder &body) { return body.read(tensor, body.here()); });
        copies[tensor] = part.tensor;
      }
      homes[part.tensor] = home.movedBy(part.offset);
    }
    rebuildFromParts(map, parts, concatenation->axis);
    joins.insert(map);
    areAllAlongChannels &= concatenation->axis == 1;
  }
}

bool Joins::keepRunsOf(FoldOp fold) const {
  size_t rank = extentsOf(fold.getResult(0)).size();
  return llvm::all_of(fold.getBody().getOps<ReadOp>(), [&](ReadOp read) {
    Value source = read.getSource();
    if (!contains(source.getDefiningOp()) && llvm::none_of(source.getUsers(), [&](Operation *user) {
          return contains(consumerOf(user));
        }))
      return true;
    return areAllAlongChannels && extentsOf(source)[1] > 1 &&
           llvm::none_of(llvm::seq<size_t>(rank, read.getMap().getNumDims()), [&](size_t dim) {
             return read.getMap().getResult(1).isFunctionOfDim(dim);
           });
  });
}

void placeParts(ProblemOp problem) {
  Homes homes;
  auto regions = llvm::to_vector(problem.getBody()->getOps<FusedOp>());
  for (FusedOp join : llvm::reverse(regions)) {
    if (join.getKind() != RegionKind::Join)
      continue;
    SmallVector<Part> parts = partsOf(join);
    Home home = homeOf(join.getResult(0), parts, homes);
    homes[join.getResult(0)] = home;
    for (const Part &part : parts)
      homes[part.tensor] = home.movedBy(part.offset);
  }

  // Readers take a view of the part, which is then inlined, and so still is zero outside the part.
  llvm::SetVector<Operation *> views;
  llvm::SetVector<Operation *> readers;
  for (auto &[tensor, home] : homes) {
    if (tensor == home.whole)
      continue;
    Value part = tensor;
    auto region = part.getDefiningOp<FusedOp>();
    auto store = cast<StoreOp>(region.getBody().front().getTerminator());
    auto maps = llvm::to_vector(store.getMaps().getAsValueRange<AffineMapAttr>());
    AffineMap &map = maps[cast<OpResult>(part).getResultNumber()];
    map = AffineMap::get(map.getNumDims(), 0,
                         movedPoint({Indices(map.getResults())}, home.offset, 1).indices,
                         map.getContext());
    OpBuilder builder(problem.getBody()->getTerminator());
    store.setMapsAttr(builder.getAffineMapArrayAttr(maps));

    auto reads = llvm::to_vector(part.getUsers());
    Type own = part.getType();
    part.setType(home.whole.getType());
    MapOp view = createMap(builder, region.getLoc(), own, region.getKey(), [&](BodyBuilder &body) {
      return body.read(part, movedPoint(body.here(), home.offset, 1));
    });
    views.insert(view);
    for (Operation *read : reads) {
      read->setOperand(0, view);
      readers.insert(read->getParentOp());
    }
  }
  for (Operation *reader : readers)
    rebuildBodies(reader, [&](MapOp map) { return views.contains(map); });
  for (Operation *view : views)
    view->erase();
}

} // namespace kix
