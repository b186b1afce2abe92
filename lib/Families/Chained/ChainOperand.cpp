#include "ChainOperand.h"

#include "../Workload.h"

using namespace mlir;

namespace kix::contraction {
namespace {

std::optional<MatrixView> viewOf(const OperandSource &source) {
  if (source.depth.shareGroup != 0)
    return std::nullopt;
  return MatrixView::of(plainReadOf(*source.body), source.rows, source.depth.inner);
}

} // namespace

std::optional<SplitFormat> splitFormatFor(const OperandSource &source) {
  const Depth &depth = source.depth;
  std::optional<MatrixView> view = viewOf(source);
  if (!view || !needsScaling(depth.arithmetic, emittedValues(*source.body)[0].getType()) ||
      view->columns % depth.width != 0 || !view->rowsStartAtMultiplesOf(view->columns))
    return std::nullopt;
  return SplitFormat{depth.arithmetic, depth.width, view->columns, view->rowStride};
}

ChainOperand::ChainOperand(TileProgram &program, StringRef purpose, const OperandSource &source)
    : source(source) {
  ReadOp read = plainReadOf(*source.body);
  std::optional<MatrixView> plain = viewOf(source);
  mode.round = plain && source.depth.arithmetic == tile::Arithmetic::Tf32;
  if (!plain || (read.getType().isF32() && !mode.round && !SplitFormat::of(read.getSource()))) {
    pack(program, purpose);
    return;
  }
  terms = program.bufferOf(read.getSource());
  view = *plain;
  if (std::optional<SplitFormat> format = SplitFormat::of(read.getSource()))
    takeSplit(program, read, *format);
}

void ChainOperand::takeSplit(TileProgram &program, ReadOp read, const SplitFormat &format) {
  scales = program.scalesOf(read.getSource());
  ArrayRef<int64_t> shape = scales.getShape();
  AffineExpr start = view.start.floorDiv(format.group) % shape[0] * shape[1] +
                     view.start.floorDiv(format.rowLength);
  start = simplify(start, Ranges::ofShape(iterationShapeOf(*source.body)));
  int64_t stride = view.rowStride / format.rowLength;
  scaleView = stride > 1 ? MatrixView{start, view.rows, stride, 1, productOf(shape)}
                         : MatrixView{start, 1, 0, view.rows, productOf(shape)};
  view = view.stretched(source.depth.terms());
}

void ChainOperand::pack(TileProgram &program, StringRef purpose) {
  // Query heads that share their keys share the packed copy.
  OperandSource distinct = source;
  distinct.batch = source.batch.without(llvm::filter_to_vector(
      source.batch.dims, [&](unsigned dim) { return !usesDim(*source.body, dim); }));
  PackedOperand packed(program, purpose, distinct);
  terms = packed.buffer();
  scales = packed.scaleBuffer();
  view = packed.view();
  if (scales)
    scaleView = packed.scaleView();
}

Indices ChainOperand::pointAt(AffineExpr batch) const {
  Indices point = originOf(*source.body);
  source.batch.place(point, batch);
  return point;
}

SmallVector<Type> ChainOperand::termParts(MLIRContext *context, const Depth &depth, int64_t rows,
                                          int64_t columns) {
  return SmallVector<Type>(depth.terms(),
                           tile::SharedType::get(context, rows, columns,
                                                 tile::termType(depth.arithmetic, context),
                                                 depth.width * depth.termBytes()));
}

void ChainOperand::copyTerms(Builder &b, Value slot, int64_t firstPart, AffineExpr batch,
                             AffineExpr row, AffineExpr column, ValueRange symbols) const {
  int64_t count = source.depth.terms();
  for (int64_t term = 0; term < count; ++term)
    view.copy(b, terms, partOf(b, slot, firstPart + term), pointAt(batch), row,
              column * count + term * source.depth.width, symbols, mode, count);
}

tile::SharedType ChainOperand::scalePart(MLIRContext *context, int64_t rows) const {
  bool isColumn = scaleView->rows > 1;
  return tile::SharedType::get(context, isColumn ? rows : 1, isColumn ? 1 : rows,
                               Float32Type::get(context), 0);
}

void ChainOperand::copyScales(Builder &b, Value part, AffineExpr batch, AffineExpr row,
                              ValueRange symbols) const {
  AffineExpr column = b.getAffineConstantExpr(0);
  if (scaleView->rows == 1)
    std::swap(row, column);
  scaleView->copyPanel(b, scales, part, pointAt(batch), row, column, symbols);
}

Value ChainOperand::readScales(Builder &b, Value part, RankedTensorType tile) const {
  Indices place{b.getAffineDimExpr(1), b.getAffineConstantExpr(0)};
  if (scaleView->rows == 1)
    std::swap(place[0], place[1]);
  return tile::ReadOp::create(b, tile, part, AffineMap::get(2, 0, place, b.getContext()),
                              ValueRange());
}

Value ChainOperand::loadScale(ElementEmitter &emitter, AffineExpr batch, AffineExpr row) const {
  if (!scales)
    return nullptr;
  AffineExpr offset = scaleView->start.replaceDims(pointAt(batch)) +
                      row * std::max<int64_t>(scaleView->rowStride, 1);
  tile::BufferOp buffer = scales;
  return emitter.load(buffer, delinearize(offset, buffer.getShape()));
}

} // namespace kix::contraction
