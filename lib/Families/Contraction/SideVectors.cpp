#include "SideVectors.h"

#include "../Workload.h"

using namespace mlir;

namespace kix::contraction {
namespace {

constexpr int64_t kSlots = 2;
constexpr int64_t kLongestBox = 256;
constexpr size_t kMostReads = 6;

} // namespace

SmallVector<SideVectors::Vector>
SideVectors::findReads(const KernelRegion &region, const DimGroup &rows, const DimGroup &columns) {
  SmallVector<Vector> found;
  for (MapOp map : region.op().getOps<MapOp>()) {
    if (region.kind() != RegionKind::Contract ||
        extentsOf(map) != extentsOf(region.mainOps().back()->getResult(0)))
      continue;
    for (ReadOp read : map.getBody().getOps<ReadOp>()) {
      auto follows = [&](const DimGroup &group) {
        return llvm::any_of(group.dims,
                            [&](unsigned dim) { return read.getMap().isFunctionOfDim(dim); });
      };
      if (isInternal(read) || !read.getType().isF32() || !read.getSymbols().empty() ||
          follows(rows) == follows(columns) || found.size() == kMostReads)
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
  if (!vector.view.suitsTma(4) || (vector.alongRows && rows > kLongestBox))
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

void SideVectors::send(Builder &b, const TilePlace &place) const {
  if (!ring)
    return;
  Value free = tile::AcquireOp::create(b, ring, nullptr);
  for (auto [index, vector] : llvm::enumerate(vectors))
    vector.view.copyPanel(b, vector.buffer, partOf(b, free, static_cast<int64_t>(index)),
                          place.point, b.getAffineConstantExpr(0),
                          vector.alongRows ? place.firstRow : place.firstColumn, place.symbols);
  tile::PublishOp::create(b, free);
}

void SideVectors::take(Builder &b) {
  if (ring)
    slot = tile::TakeOp::create(b, ring);
}

Value SideVectors::supply(Builder &b, ElementEmitter &emitter, const TilePlace &place,
                          AffineExpr row, AffineExpr column) const {
  Value scale;
  for (auto [index, vector] : llvm::enumerate(vectors)) {
    auto type = cast<RankedTensorType>(emitter.constant(b.getF32FloatAttr(0)).getType());
    AffineExpr along = vector.alongRows ? row - place.firstRow : column - place.firstColumn;
    AffineMap map = AffineMap::get(2, place.symbols.size(), {b.getAffineConstantExpr(0), along},
                                   b.getContext());
    Value values = tile::ReadOp::create(
        b, type, partOf(b, slot, static_cast<int64_t>(index)),
        simplify(map, tile::rangesOf(type.getShape(), place.symbols)), place.symbols);
    if (vector.read)
      emitter.bind(ReadOp(vector.read), values);
    else
      scale = multiply(b, scale, values);
  }
  return scale;
}

void SideVectors::release(Builder &b) const {
  if (ring)
    tile::ReleaseOp::create(b, slot);
}

} // namespace kix::contraction
