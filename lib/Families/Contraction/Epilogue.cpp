#include "Epilogue.h"

#include "../Workload.h"
#include "MatrixView.h"

using namespace mlir;

namespace kix::contraction {
namespace {

using tile::Basis;
using tile::Layout;

constexpr int64_t kSectorBytes = 32;
constexpr int64_t kRestagedElements = 4096;
/// For addresses, masks and loop counters.
constexpr int64_t kSpareRegisters = 48;

/// Roughly the registers that the epilogue needs for each sum, in quarters.
int64_t quarterRegistersPerSum(const KernelRegion &region) {
  int64_t sums = elementsOf(region.mainOps().back()->getResult(0));
  int64_t outputs = llvm::count_if(region.outputs(), [&](const KernelRegion::Output &output) {
    return elementsOf(output.value) == sums;
  });
  int64_t quarters = 2 + 4 * std::max<int64_t>(outputs - 1, 0) +
                     8 * std::ssize(FoldDemands::of(region.op()).inParts);
  for (MapOp map : region.op().getOps<MapOp>()) {
    if (elementsOf(map) != sums)
      continue;
    quarters += costOf(map.getBody()) > 16 ? 2 : 0;
    for (ReadOp read : map.getBody().getOps<ReadOp>()) {
      Access access = isInternal(read) ? Access() : Access::of(read);
      bool isFull = access.footprint * 64 >= sums * access.elementBytes ||
                    llvm::count(access.strides, 0) + 1 < std::ssize(access.strides);
      quarters += isInternal(read) ? 0 : isFull ? 4 : 2;
    }
  }
  return quarters;
}

} // namespace

OutputOrder OutputOrder::of(const KernelRegion &region, const DimGroup &rows,
                            const DimGroup &columns) {
  ArrayRef<int64_t> space = extentsOf(region.mainOps().back()->getResult(0));
  const auto *first = llvm::find_if(region.outputs(), [&](const KernelRegion::Output &output) {
    return extentsOf(output.value) == space;
  });
  if (first == region.outputs().end())
    return {.wholeSectors = true};
  Access access =
      Access::of(region.op()->getResult(first - region.outputs().begin()), first->map, space);
  std::optional<unsigned> fastest = access.fastestDim();
  OutputOrder order;
  order.alongRows = fastest && !columns.contains(*fastest);
  const DimGroup &along = order.alongRows ? rows : columns;

  // A run of the output covers the group's last dimensions. All other steps decide its alignment.
  int64_t run = 1;
  SmallVector<int64_t> strides = access.strides;
  for (auto [dim, extent] : llvm::zip(llvm::reverse(along.dims), llvm::reverse(along.extents))) {
    if (strides[dim] != run)
      break;
    strides[dim] = 0;
    run *= extent;
  }
  int64_t alignment = run;
  for (auto [stride, extent] : llvm::zip(strides, space))
    alignment = std::gcd(alignment, extent == 1 ? 0 : stride);
  order.vector = std::gcd<int64_t>(alignment, 4);
  order.wholeSectors = alignment * access.elementBytes % kSectorBytes == 0;
  return order;
}

AffineExpr TileOrder::row(AffineExpr coordinate) const {
  if (!gathersRows)
    return coordinate;
  // A thread has rows 8 apart in each of the blocks of 16 rows a warp.
  // Two blocks make the widest vector.
  int64_t blocks = std::min<int64_t>(rows / (16 * warps), 2);
  int64_t span = 16 * warps * blocks;
  AffineExpr warp = coordinate.floorDiv(16) % warps;
  AffineExpr inThread = coordinate.floorDiv(16 * warps) % blocks * 2 + coordinate.floorDiv(8) % 2;
  AffineExpr within = warp * (16 * blocks) + coordinate % 8 * (2 * blocks) + inThread;
  return rows > span ? coordinate.floorDiv(span) * span + within : within;
}

AffineExpr TileOrder::column(AffineExpr coordinate) const {
  return gatherShares(coordinate, 2, columnGroup);
}

int64_t balancedColumns(int64_t columns, int64_t limit) {
  int64_t step = columns > 8 && limit >= 16 ? 16 : 8;
  limit = std::max(limit / step * step, step);
  return ceilDiv(ceilDiv(columns, ceilDiv(columns, limit)), step) * step;
}

Epilogue::Epilogue(const KernelRegion &region, OutputOrder output, TileOrder order, int64_t columns,
                   int64_t registers, bool restage)
    : region(region), output(output), order(order), restage(restage) {
  if (FoldDemands::of(region.op()).whole != 0) {
    restagesResults = std::exchange(this->restage, false) && !output.alongRows;
    pieceColumns = columns;
    return;
  }
  int64_t sumsPerColumn = order.rows * 4 / (order.warps * tile::kWarpSize);
  int64_t free = (registers - kSpareRegisters) * 4 - columns * sumsPerColumn;
  int64_t most = free * 4 / (quarterRegistersPerSum(region) * sumsPerColumn);
  if (restage)
    most = std::min(most, kRestagedElements / (order.rows * order.teams));
  int64_t step = std::max<int64_t>(order.columnGroup, 8);
  pieceColumns = step;
  for (int64_t count = step; count <= most; count += restage ? count : step)
    if (columns % count == 0)
      pieceColumns = count;
}

int64_t Epilogue::sharedBytes() const {
  // The lowering pads by at most a quarter.
  return (restage ? order.teams * order.rows * pieceColumns * 5 : 0) +
         (restagesResults ? stagedRows() * pieceColumns * 4 : 0) +
         EpilogueFolds::sharedBytes(
             region,
             order.ctas > 1 ? pieceColumns : std::max(pieceColumns, restage ? order.rows : 128),
             order.warps, order.ctas);
}

Value Epilogue::restaged(Builder &b, Value piece) const {
  auto type = cast<RankedTensorType>(piece.getType());
  auto with = [&](const Layout &layout) {
    return tile::tileType(type.getShape(), type.getElementType(), layout);
  };
  Layout held = tile::layoutOf(type);
  if (order.gathersRows) {
    for (int64_t step = 16 * order.warps; step < order.rows; step *= 2)
      held.registers.push_back({0, step});
    piece = tile::ConvertOp::create(b, with(held), piece);
    for (Basis &basis : llvm::concat<Basis>(held.registers, held.lanes, held.warps))
      if (basis.dim == 0)
        basis.step =
            cast<AffineConstantExpr>(order.row(b.getAffineConstantExpr(basis.step))).getValue();
    piece = tile::RelabelOp::create(b, with(held), piece);
  }

  // Each warpgroup keeps its rows, so that it need not wait for another. Where the runs lie along
  // the columns, each warp does.
  int warps = output.alongRows ? tile::kWarpgroupWarps : 1;
  int64_t groupRows = held.warps[0].step * warps;
  int64_t run = output.alongRows ? groupRows : pieceColumns;
  Layout runs = Layout::blocked({groupRows, pieceColumns},
                                output.alongRows ? ArrayRef<int>{0, 1} : ArrayRef<int>{1, 0},
                                std::min(output.vector, std::max<int64_t>(run / 8, 1)), warps);
  for (int64_t step = runs.block()[0]; step < groupRows; step *= 2)
    runs.registers.push_back({0, step});
  llvm::append_range(runs.warps, llvm::drop_begin(held.warps, runs.warps.size()));
  return tile::ConvertOp::create(b, with(runs), piece);
}

/// The only output of the sums' shape, if a tile of it is one run in memory.
std::optional<size_t> Epilogue::findDenseOutput(const TilePlace &place) const {
  ArrayRef<KernelRegion::Output> outputs = region.outputs();
  auto isWide = [&](const KernelRegion::Output &one) {
    return extentsOf(one.value) == extentsOf(region.mainOps().back()->getResult(0));
  };
  if (llvm::count_if(outputs, isWide) != 1 || place.columns.size() > pieceColumns)
    return std::nullopt;
  size_t number = llvm::find_if(outputs, isWide) - outputs.begin();
  std::optional<MatrixView> view = MatrixView::of(region, number, place.rows, place.columns);
  Type element = getElementTypeOrSelf(outputs[number].value);
  return view && view->recut(1) && isa<FloatType>(element) && tile::bytesOf(element) <= 4
             ? std::optional(number)
             : std::nullopt;
}

void Epilogue::storeAsRun(TileProgram &program, Value results, size_t output,
                          const TilePlace &place) const {
  Builder &b = program.builder();
  auto type = cast<RankedTensorType>(results.getType());
  MatrixView view = *MatrixView::of(region, output, place.rows, place.columns);
  MatrixView inVectors = *view.recut(16 / tile::bytesOf(type.getElementType()));
  int64_t vector = inVectors.rowsStartAtMultiplesOf(inVectors.columns) ? inVectors.columns : 1;
  int64_t length = stagedRows() * view.columns;
  int64_t block = vector * order.warps * tile::kWarpSize;
  SmallVector<int64_t> shape{ceilDiv(length, block) * block};
  RankedTensorType runType =
      tile::tileType(shape, type.getElementType(),
                     Layout::blocked(shape, {0}, vector, static_cast<int>(order.warps)));

  AffineExpr zero = b.getAffineConstantExpr(0);
  AffineExpr along = b.getAffineDimExpr(0);
  AffineExpr column = order.column(b.getAffineDimExpr(2));
  AffineMap toStage = AffineMap::get(
      3, 0, {zero, order.row(b.getAffineDimExpr(1)) * view.columns + column}, b.getContext());
  auto maskOf = [&](AffineExpr condition, unsigned dims) {
    return IntegerSetAttr::get(toIntegerSet({condition}, dims, 0));
  };
  Value stored = region.op()->getResult(output);
  for (int64_t top = 0; top < order.rows; top += stagedRows()) {
    Value rows = tile::ExtractOp::create(b, type.clone({stagedRows(), type.getDimSize(1)}), results,
                                         ArrayRef<int64_t>{top, 0});
    Value staged = tile::StageOp::create(
        b, tile::SharedType::get(b.getContext(), 1, length, type.getElementType(), 0), rows,
        toStage, maskOf(view.columns - 1 - column, 3));
    Value run = tile::ReadOp::create(b, runType, staged,
                                     AffineMap::get(1, 0, {zero, along}, b.getContext()),
                                     ValueRange(), maskOf(length - 1 - along, 1));
    AffineExpr inMatrix = (place.firstRow + top) * view.columns + along;
    ElementEmitter(program, {runType, {}, place.symbols})
        .store(run, region.outputs()[output].buffer,
               delinearize(view.start.replaceDims(place.point) + inMatrix, extentsOf(stored)),
               {length - 1 - along, view.rows * view.columns - 1 - inMatrix});
  }
}

void Epilogue::emit(TileProgram &program, Value sums, const TilePlace &place, Scale scale,
                    Supply supply) const {
  Builder &b = program.builder();
  int64_t columns = cast<ShapedType>(sums.getType()).getDimSize(1);
  for (int64_t first = 0; first < columns; first += pieceColumns) {
    Value piece = extractColumns(b, sums, first, pieceColumns);
    AffineExpr row = b.getAffineDimExpr(0);
    AffineExpr column = b.getAffineDimExpr(1);
    if (restage)
      piece = restaged(b, piece);
    row = place.firstRow + (restage ? row : order.row(row));
    column = place.firstColumn + first + order.column(column);

    Placement placement{cast<RankedTensorType>(piece.getType()), place.point, place.symbols};
    place.rows.place(placement.indices, row);
    place.columns.place(placement.indices, column);
    placement.indices.truncate(extentsOf(region.mainOps().back()->getResult(0)).size());
    // A group's first index runs past its extent with the tile. An empty group has none to do so.
    if (place.rows.dims.empty())
      placement.mask.push_back(-row);
    if (place.columns.dims.empty())
      placement.mask.push_back(-column);
    ElementEmitter emitter(program, placement);
    piece = multiply(b, piece, scale(emitter, row, column));
    auto prepare = [&](ElementEmitter &wide) {
      if (supply)
        supply(wide, row, column);
    };
    if (region.kind() != RegionKind::ContractFolds) {
      prepare(emitter);
      emitter.finish(region, piece);
      continue;
    }
    if (!folds)
      folds.emplace(region, program);
    auto cutOf = [](const DimGroup &group, AffineExpr start, int64_t step) {
      return Cut{setOf(group.dims), ceilDiv(group.size(), step), start.floorDiv(step)};
    };
    Cut rows = cutOf(place.rows, place.firstRow, order.rows);
    if (order.ctas > 1)
      rows = {rows.dims, order.ctas, rows.number, /*inCluster=*/true};
    std::optional<size_t> dense = restagesResults ? findDenseOutput(place) : std::nullopt;
    Values wide = folds->finish(
        placement, piece, {rows, cutOf(place.columns, place.firstColumn + first, pieceColumns)},
        /*storesWide=*/!dense, prepare);
    if (dense)
      storeAsRun(program, wide[0], *dense, place);
  }
}

} // namespace kix::contraction
