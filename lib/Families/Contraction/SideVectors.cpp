#include "SideVectors.h"

#include "../Workload.h"

using namespace mlir;

namespace kix::contraction {
namespace {

constexpr int64_t kPanelColumns = 32;
constexpr int64_t kLongestBox = 256;
constexpr size_t kMostReads = 6;

SmallVector<ReadOp> readsOfEpilogue(const KernelRegion &region) {
  SmallVector<ReadOp> reads;
  for (MapOp map : region.op().getOps<MapOp>())
    if (extentsOf(map) == extentsOf(region.mainOps().back()->getResult(0)))
      for (ReadOp read : map.getBody().getOps<ReadOp>())
        if (read.getType().isF32() && read.getSymbols().empty())
          reads.push_back(read);
  return reads;
}

bool follows(ReadOp read, const DimGroup &group) {
  return llvm::any_of(group.dims, [&](unsigned dim) { return read.getMap().isFunctionOfDim(dim); });
}

int64_t slotsFor(ArrayRef<SideVectors::Vector> vectors) {
  return llvm::any_of(vectors, [](const SideVectors::Vector &one) { return one.isMatrix; }) ? 1 : 2;
}

} // namespace

SmallVector<SideVectors::Vector> SideVectors::findReads(const KernelRegion &region,
                                                        const DimGroup &rows,
                                                        const DimGroup &columns, bool computes) {
  SmallVector<Vector> found;
  for (ReadOp read : readsOfEpilogue(region)) {
    bool alongRows = follows(read, rows);
    if (alongRows == follows(read, columns) || found.size() == kMostReads)
      continue;
    auto fold = read.getSource().getDefiningOp<FoldOp>();
    if (computes && fold && fold.getInlined() && !alongRows)
      found.push_back({std::nullopt, false, read});
    if (isInternal(read))
      continue;
    if (std::optional<MatrixView> view = MatrixView::of(read, {}, alongRows ? rows : columns))
      found.push_back({*view, alongRows, read});
  }
  return found;
}

std::optional<SideVectors::Vector> SideVectors::findMatrix(const KernelRegion &region,
                                                           const DimGroup &rows,
                                                           const DimGroup &columns,
                                                           int64_t tileColumns) {
  for (ReadOp read : readsOfEpilogue(region)) {
    if (isInternal(read) || !follows(read, rows) || !follows(read, columns))
      continue;
    std::optional<MatrixView> view = MatrixView::ofAnyAlignment(read, rows, columns);
    if (view && view->suitsTma(4))
      return Vector{.view = view, .read = read, .isMatrix = true};
    // Every tile starts on a multiple of its height.
    view = view && columns.size() <= tileColumns ? view->recut(kWarpgroupRows) : std::nullopt;
    if (view && view->columns >= kPanelColumns && view->suitsTma(4))
      return Vector{.view = view, .read = read, .isMatrix = true, .pitch = columns.size()};
  }
  return std::nullopt;
}

int64_t SideVectors::sharedBytes(ArrayRef<Vector> reads, int64_t rows, int64_t columns) {
  columns = ceilDiv(columns, kPanelColumns) * kPanelColumns;
  int64_t values = rows + columns;
  // A matrix starts on 1 KiB, and so does what follows its ring.
  for (const Vector &vector : reads)
    values += vector.isMatrix ? rows * columns + 512 : vector.alongRows ? rows : columns;
  return slotsFor(reads) * values * 4;
}

bool SideVectors::add(const Vector &vector) {
  if ((vector.view && !vector.view->suitsTma(4)) || (vector.alongRows && rows > kLongestBox))
    return false;
  vectors.push_back(vector);
  return true;
}

tile::SharedType SideVectors::partFor(Builder &b, const Vector &vector) const {
  auto matrix = [&](int64_t height, int64_t width, int64_t swizzle) {
    return tile::SharedType::get(b.getContext(), height, width, b.getF32Type(), swizzle);
  };
  if (!vector.isMatrix)
    return matrix(1, vector.alongRows ? rows : columns, 0);
  if (vector.pitch == 0)
    return matrix(rows, ceilDiv(columns, kPanelColumns) * kPanelColumns, kPanelColumns * 4);
  // The last row's spare columns are read too, and the boxes are equal.
  int64_t height = ceilDiv((rows - 1) * vector.pitch + columns, vector.view->columns);
  int64_t boxes = ceilDiv(height, kLongestBox);
  return matrix(ceilDiv(height, boxes) * boxes, vector.view->columns, 0);
}

void SideVectors::declareRing(Builder &b) {
  if (!vectors.empty())
    ring = addRing(b, slotsFor(vectors), llvm::map_to_vector(vectors, [&](const Vector &vector) {
                     return Type(partFor(b, vector));
                   }));
}

void SideVectors::prepare(function_ref<Value(const Vector &)> compute) {
  computed = llvm::map_to_vector(
      vectors, [&](const Vector &vector) { return vector.view ? Value() : compute(vector); });
}

void SideVectors::send(Builder &b, const TilePlace &place) const {
  if (!ring)
    return;
  Value free = tile::AcquireOp::create(b, ring, nullptr);
  AffineExpr zero = b.getAffineConstantExpr(0);
  for (auto [index, vector] : llvm::enumerate(vectors)) {
    Value part = partOf(b, free, static_cast<int64_t>(index));
    if (vector.pitch != 0)
      vector.view->copy(b, vector.buffer, part, place.point,
                        (place.firstRow * vector.pitch).floorDiv(vector.view->columns), zero,
                        place.symbols);
    else if (vector.isMatrix)
      vector.view->copy(b, vector.buffer, part, place.point, place.firstRow, place.firstColumn,
                        place.symbols);
    else if (vector.view)
      vector.view->copyPanel(b, vector.buffer, part, place.point, zero,
                             vector.alongRows ? place.firstRow : place.firstColumn, place.symbols);
    else
      tile::WriteOp::create(b, computed[index], part,
                            AffineMap::get(2, 0, {zero, b.getAffineDimExpr(1)}, b.getContext()),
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
  Indices within{row - place.firstRow, column - place.firstColumn};
  const Vector &vector = vectors[index];
  if (!vector.isMatrix)
    within = {b.getAffineConstantExpr(0), within[vector.alongRows ? 0 : 1]};
  if (AffineExpr flat = within[0] * vector.pitch + within[1]; vector.pitch != 0)
    within = {flat.floorDiv(vector.view->columns), flat % vector.view->columns};
  AffineMap map = AffineMap::get(2, place.symbols.size(), within, b.getContext());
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
