#include "MatrixView.h"

#include "../Workload.h"

using namespace mlir;

namespace kix::contraction {
namespace {

/// Stands for the stride of an axis of one point. Every alignment divides it.
constexpr int64_t kIdleStride = 1 << 20;
/// TMA's strides are below 2^40 bytes.
constexpr int64_t kLongestStride = int64_t(1) << 36;

/// Takes the group's terms out of `form`, and gives their stride if they make one axis.
std::optional<int64_t> takeAxis(LinearForm &form, const DimGroup &group, MLIRContext *context) {
  std::optional<int64_t> stride;
  int64_t inner = 1;
  for (auto [dim, extent] : llvm::zip(llvm::reverse(group.dims), llvm::reverse(group.extents))) {
    AffineExpr atom = getAffineDimExpr(dim, context);
    int64_t coefficient = form.coefficientOf(atom);
    stride = stride.value_or(coefficient);
    form.add(LinearForm::of(atom), -coefficient);
    if (coefficient < 1 || coefficient != *stride * inner ||
        form.toExpr(context).isFunctionOfDim(dim))
      return std::nullopt;
    inner *= extent;
  }
  return stride.value_or(0);
}

} // namespace

ReadOp plainReadOf(Region &body) {
  auto read = emittedValues(body)[0].getDefiningOp<ReadOp>();
  return read && read.getSymbols().empty() && !isInternal(read) ? read : nullptr;
}

std::optional<MatrixView> MatrixView::of(AffineExpr offset, int64_t elements, const DimGroup &rows,
                                         const DimGroup &columns) {
  MLIRContext *context = offset.getContext();
  LinearForm rest = LinearForm::of(offset);
  std::optional<int64_t> rowStride = takeAxis(rest, rows, context);
  std::optional<int64_t> columnStride = takeAxis(rest, columns, context);
  if (!rowStride || !columnStride || *columnStride > 1 || rows.size() * columns.size() == 0)
    return std::nullopt;
  return MatrixView{rest.toExpr(context), rows.size(), *rowStride, columns.size(), elements};
}

std::optional<MatrixView> MatrixView::of(const KernelRegion &region, size_t output,
                                         const DimGroup &rows, const DimGroup &columns) {
  const KernelRegion::Output &stored = region.outputs()[output];
  Value result = region.op()->getResult(output);
  AffineExpr offset = linearize(stored.map.getResults(), extentsOf(result), result.getContext());
  return of(simplify(offset, Ranges::ofShape(extentsOf(stored.value))), elementsOf(result), rows,
            columns);
}

std::optional<MatrixView> MatrixView::ofAnyAlignment(ReadOp read, const DimGroup &rows,
                                                     const DimGroup &columns) {
  if (!read)
    return std::nullopt;
  Ranges ranges = Ranges::ofShape(iterationShapeOf(*read->getParentRegion()));
  ArrayRef<AffineExpr> indices = read.getMap().getResults();
  ArrayRef<int64_t> shape = extentsOf(read.getSource());
  std::optional<Conditions> open = simplifyConditions(insideShape(indices, shape), ranges);
  if (!open || !open->empty())
    return std::nullopt;
  return of(simplify(linearize(indices, shape, read.getContext()), ranges), productOf(shape), rows,
            columns);
}

std::optional<MatrixView> MatrixView::of(ReadOp read, const DimGroup &rows,
                                         const DimGroup &columns) {
  std::optional<MatrixView> view = ofAnyAlignment(read, rows, columns);
  return view && view->suitsTma(elementBytesOf(read.getSource())) ? view : std::nullopt;
}

int64_t MatrixView::startStep() const {
  LinearForm form = LinearForm::of(start);
  int64_t step = std::gcd(form.step(), form.constant);
  return step == 0 ? kIdleStride : step;
}

bool MatrixView::rowsStartAtMultiplesOf(int64_t count) const {
  LinearForm form = LinearForm::of(start);
  return std::gcd(std::gcd(form.step(), form.constant), rowStride) % count == 0;
}

bool MatrixView::suitsTma(int64_t elementBytes) const {
  return rowsStartAtMultiplesOf(16 / elementBytes) && elements <= kLongestStride &&
         std::max({elements / startStep(), rows, columns}) < INT32_MAX / 2;
}

std::optional<MatrixView> MatrixView::recut(int64_t most) const {
  if (rowStride != columns)
    return std::nullopt;
  int64_t width = std::gcd(rows * columns, most);
  return MatrixView{start, rows * columns / width, width, width, elements};
}

MatrixView MatrixView::stretched(int64_t factor) const {
  return {start * factor, rows, rowStride * factor, columns * factor, elements * factor};
}

void MatrixView::copyPanel(Builder &b, tile::BufferOp buffer, Value panel, const Indices &point,
                           AffineExpr row, AffineExpr column, ValueRange symbols,
                           CopyMode mode) const {
  // One axis, of every start that would fit, serves for any number of other dimensions.
  int64_t step = startStep();
  int64_t starts = (elements - (rows - 1) * rowStride - columns) / step + 1;
  auto type = cast<tile::SharedType>(panel.getType());
  AffineMap map = AffineMap::get(
      0, symbols.size(), {start.replaceDims(point).floorDiv(step), row, column}, b.getContext());
  tile::CopyOp::create(b, buffer.getSymName(), ArrayRef<int64_t>{starts, rows, columns},
                       ArrayRef<int64_t>{step, rowStride == 0 ? kIdleStride : rowStride, 1}, 0,
                       ArrayRef<int64_t>{1, type.getRows(), type.getColumns()},
                       simplify(map, tile::rangesOf({}, symbols)), symbols, panel, mode.round,
                       mode.multicast);
}

void MatrixView::copy(Builder &b, tile::BufferOp buffer, Value target, const Indices &point,
                      AffineExpr row, AffineExpr column, ValueRange symbols, CopyMode mode,
                      int64_t pitch) const {
  constexpr int64_t kMostBoxRows = 256;
  auto whole = cast<tile::SharedType>(target.getType());
  int64_t width = whole.panelColumns();
  int64_t height = whole.getRows() / ceilDiv(whole.getRows(), kMostBoxRows);
  auto panel = tile::SharedType::get(b.getContext(), height, width, whole.getElementType(),
                                     whole.getSwizzle());
  for (int64_t left = 0; left < whole.getColumns(); left += width)
    for (int64_t top = 0; top < whole.getRows(); top += height)
      copyPanel(b, buffer, tile::SliceOp::create(b, panel, target, top, left), point, row + top,
                column + left * pitch, symbols, mode);
}

} // namespace kix::contraction
