#include "EvaluatedColumns.h"

#include "../Workload.h"
#include "Packing.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace kix::contraction {

static const int64_t kAlongDepth[] = {0};

/// A fold along the columns may have a few more terms than they do, as after a slice. In a tile of
/// its width, the operand and the fold share their loads and arithmetic.
static int64_t widthWithFolds(const ContractionPlan &plan) {
  int64_t width = plan.tileColumns;
  for (ReadOp read : plan.columnOperand->getOps<ReadOp>()) {
    auto fold = read.getSource().getDefiningOp<FoldOp>();
    bool isAlongColumns = llvm::none_of(
        plan.columns.dims, [&](unsigned dim) { return read.getMap().isFunctionOfDim(dim); });
    if (fold && isAlongColumns && productOf(fold.getExtents()) <= 2 * plan.tileColumns)
      width = std::max(width, productOf(fold.getExtents()));
  }
  return ceilDiv(width, EvaluatedColumns::kBlock) * EvaluatedColumns::kBlock;
}

RankedTensorType EvaluatedColumns::typeWith(int64_t depth, int64_t columns) const {
  // A warp has whole rows, so that folds along the columns, as in a softmax, need only shuffles.
  tile::Layout layout{2, {{1, 1}}, {{1, 2}, {1, 4}, {1, 8}, {0, 1}, {0, 2}}, {{0, 4}, {0, 8}}};
  return tile::tileType({depth, columns}, b.getF32Type(), layout);
}

Indices EvaluatedColumns::pointOfColumns() const {
  Indices indices = place.point;
  plan.columns.place(indices, place.firstColumn + b.getAffineDimExpr(1));
  return indices;
}

EvaluatedColumns::EvaluatedColumns(const ContractionPlan &plan, TileProgram &program,
                                   const TilePlace &place)
    : plan(plan), program(program), b(program.builder()), place(place) {
  const Depth &depth = plan.depth;
  int64_t length = plan.stagesPerTile() * plan.linesPerStage * depth.width;
  RankedTensorType type = typeWith(length, plan.tileColumns);
  wideType = typeWith(length, widthWithFolds(plan));
  AffineExpr along = b.getAffineDimExpr(0);
  Indices indices = pointOfColumns();
  AffineExpr exists = depth.place(indices, along.floorDiv(depth.width), along % depth.width);
  ElementEmitter emitter(program, {wideType, indices, place.symbols});
  Value values = extractColumns(
      b, emitter.zeroUnless(emitter.evaluate(*plan.columnOperand)[0], exists), 0, plan.tileColumns);
  if (needsScaling(depth.arithmetic, getElementTypeOrSelf(values))) {
    Value scale;
    std::tie(scale, inverses) =
        scalesFor(b, tile::ReduceOp::create(b, tile::Combiner::Max, math::AbsFOp::create(b, values),
                                            kAlongDepth));
    values = multiply(b, values, tile::BroadcastOp::create(b, type, scale));
  }
  terms = tile::SplitOp::create(b, depth.arithmetic, values).getResults();
}

Value EvaluatedColumns::evaluate(ReadOp read) const {
  Value copies = ElementEmitter(program, {wideType, pointOfColumns(), place.symbols}).tileOf(read);
  auto broadcast = copies.getDefiningOp<tile::BroadcastOp>();
  bool isRow = broadcast &&
               broadcast.getSource().getType() == tile::reducedType(copies.getType(), kAlongDepth);
  Value row = isRow ? Value(broadcast.getSource())
                    : tile::ReduceOp::create(b, tile::Combiner::Max, copies, kAlongDepth);
  return extractColumns(b, row, 0, plan.tileColumns);
}

void EvaluatedColumns::writeStage(Value part, int64_t stage) const {
  int64_t width = plan.depth.width;
  int64_t length = plan.linesPerStage * width;
  AffineExpr along = b.getAffineDimExpr(0);
  for (auto [number, term] : llvm::enumerate(terms)) {
    Type type = tile::withElement(typeWith(length, plan.tileColumns), getElementTypeOrSelf(term));
    Value piece = tile::ExtractOp::create(b, type, term, ArrayRef<int64_t>{stage * length, 0});
    AffineExpr column =
        (along.floorDiv(width) * std::ssize(terms) + number) * width + along % width;
    AffineExpr row = scatterShares(b.getAffineDimExpr(1), 2, plan.order.columnGroup);
    tile::WriteOp::create(b, piece, part, AffineMap::get(2, 0, {row, column}, b.getContext()),
                          ValueRange());
  }
}

} // namespace kix::contraction
