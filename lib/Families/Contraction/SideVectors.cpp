#include "SideVectors.h"

#include "../Workload.h"

using namespace mlir;

namespace kix::contraction {
namespace {

constexpr int64_t kSlots = 2;
constexpr int64_t kLongestBox = 256;
constexpr size_t kMostReads = 6;

} // namespace

SmallVector<SideVectors::Vector> SideVectors::findReads(const KernelRegion &region,
                                                        const DimGroup &rows,
                                                        const DimGroup &columns, bool computes) {
  SmallVector<Vector> found;
  for (MapOp map : region.op().getOps<MapOp>()) {
    if (extentsOf(map) != extentsOf(region.mainOps().back()->getResult(0)))
      continue;
    for (ReadOp read : map.getBody().getOps<ReadOp>()) {
      auto follows = [&](const DimGroup &group) {
        return llvm::any_of(group.dims,
                            [&](unsigned dim) { return read.getMap().isFunctionOfDim(dim); });
      };
      if (!read.getType().isF32() || !read.getSymbols().empty() ||
          follows(rows) == follows(columns) || found.size() == kMostReads)
        continue;
      auto fold = read.getSource().getDefiningOp<FoldOp>();
      if (computes && fold && fold.getInlined() && follows(columns))
        found.push_back({std::nullopt, false, read});
      if (isInternal(read))
        continue;
      if (std::optional<MatrixView> view = MatrixView::of(read, {}, follows(rows) ? rows : columns))
        found.push_back({*view, follows(rows), read});
    }
  }
  return found;
}

int64_t SideVectors::sharedBytes(ArrayRef<Vector> reads, int64_t rows, int64_t columns) {
  columns = ceilDiv(columns, 32) * 32;
  int64_t values = rows + columns;
  for (const Vector &vector : reads)
    values += vector.alongRows ? rows : columns;
  return kSlots * values * 4;
}

bool SideVectors::add(const Vector &vector) {
  if ((vector.view && !vector.view->suitsTma(4)) || (vector.alongRows && rows > kLongestBox))
    return false;
  vectors.push_back(vector);
  return true;
}

void SideVectors::declareRing(Builder &b) {
  if (vectors.empty())
    return;
  ring = addRing(b, kSlots, llvm::map_to_vector(vectors, [&](const Vector &vector) -> Type {
                   return tile::SharedType::get(
                       b.getContext(), 1, vector.alongRows ? rows : columns, b.getF32Type(), 0);
                 }));
}

void SideVectors::prepare(function_ref<Value(const Vector &)> compute) {
  computed = llvm::map_to_vector(
      vectors, [&](const Vector &vector) { return vector.view ? Value() : compute(vector); });
}

void SideVectors::send(Builder &b, const TilePlace &place, const TileOrder &order) const {
  if (!ring)
    return;
  Value free = tile::AcquireOp::create(b, ring, nullptr);
  AffineExpr zero = b.getAffineConstantExpr(0);
  for (auto [index, vector] : llvm::enumerate(vectors)) {
    Value part = partOf(b, free, static_cast<int64_t>(index));
    if (vector.view)
      vector.view->copyPanel(b, vector.buffer, part, place.point, zero,
                             vector.alongRows ? place.firstRow : place.firstColumn, place.symbols);
    else
      tile::WriteOp::create(
          b, computed[index], part,
          AffineMap::get(2, 0, {zero, order.column(b.getAffineDimExpr(1))}, b.getContext()),
          ValueRange());
  }
  tile::PublishOp::create(b, free);
}

void SideVectors::take(Builder &b) {
  if (ring)
    slot = tile::TakeOp::create(b, ring);
}

Value SideVectors::read(Builder &b, size_t index, ElementEmitter &emitter, const TilePlace &place,
                        AffineExpr row, AffineExpr column) const {
  auto type = cast<RankedTensorType>(emitter.constant(b.getF32FloatAttr(0)).getType());
  AffineExpr along = vectors[index].alongRows ? row - place.firstRow : column - place.firstColumn;
  AffineMap map =
      AffineMap::get(2, place.symbols.size(), {b.getAffineConstantExpr(0), along}, b.getContext());
  return tile::ReadOp::create(b, type, partOf(b, slot, static_cast<int64_t>(index)),
                              simplify(map, tile::rangesOf(type.getShape(), place.symbols)),
                              place.symbols);
}

Value SideVectors::scale(Builder &b, ElementEmitter &emitter, const TilePlace &place,
                         AffineExpr row, AffineExpr column) const {
  Value product;
  for (auto [index, vector] : llvm::enumerate(vectors))
    if (!vector.read)
      product = multiply(b, product, read(b, index, emitter, place, row, column));
  return product;
}

void SideVectors::bindReads(Builder &b, ElementEmitter &emitter, const TilePlace &place,
                            AffineExpr row, AffineExpr column) const {
  for (auto [index, vector] : llvm::enumerate(vectors))
    if (vector.read)
      emitter.bind(ReadOp(vector.read), read(b, index, emitter, place, row, column));
}

void SideVectors::release(Builder &b) const {
  if (ring)
    tile::ReleaseOp::create(b, slot);
}

} // namespace kix::contraction
