#include "EvaluatedColumns.h"

#include "Packing.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace kix::contraction {

static const int64_t kAlongDepth[] = {0};

RankedTensorType EvaluatedColumns::typeWith(int64_t depth) const {
  // A warp has whole rows, so that folds along the columns, as in a softmax, need only shuffles.
  tile::Layout layout{2, {{1, 1}}, {{1, 2}, {1, 4}, {1, 8}, {0, 1}, {0, 2}}, {{0, 4}, {0, 8}}};
  return tile::tileType({depth, plan.tileColumns}, b.getF32Type(), layout);
}

Indices EvaluatedColumns::pointOfColumns() const {
  Indices indices = place.point;
  plan.columns.place(indices, place.firstColumn + plan.order.column(b.getAffineDimExpr(1)));
  return indices;
}

EvaluatedColumns::EvaluatedColumns(const ContractionPlan &plan, TileProgram &program,
                                   const TilePlace &place)
    : plan(plan), program(program), b(program.builder()), place(place) {
  const Depth &depth = plan.depth;
  RankedTensorType type = typeWith(plan.stagesPerTile() * plan.linesPerStage * depth.width);
  AffineExpr along = b.getAffineDimExpr(0);
  Indices indices = pointOfColumns();
  AffineExpr exists = depth.place(indices, along.floorDiv(depth.width), along % depth.width);
  ElementEmitter emitter(program, {type, indices, place.symbols});
  Value values = emitter.zeroUnless(emitter.evaluate(*plan.columnOperand)[0], exists);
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
  Value copies =
      ElementEmitter(program, {typeWith(kBlock), pointOfColumns(), place.symbols}).tileOf(read);
  if (auto broadcast = copies.getDefiningOp<tile::BroadcastOp>();
      broadcast &&
      broadcast.getSource().getType() == tile::reducedType(copies.getType(), kAlongDepth))
    return broadcast.getSource();
  return tile::ReduceOp::create(b, tile::Combiner::Max, copies, kAlongDepth);
}

void EvaluatedColumns::writeStage(Value part, int64_t stage) const {
  int64_t width = plan.depth.width;
  int64_t length = plan.linesPerStage * width;
  AffineExpr along = b.getAffineDimExpr(0);
  for (auto [number, term] : llvm::enumerate(terms)) {
    Type type = tile::withElement(typeWith(length), getElementTypeOrSelf(term));
    Value piece = tile::ExtractOp::create(b, type, term, ArrayRef<int64_t>{stage * length, 0});
    AffineExpr column =
        (along.floorDiv(width) * std::ssize(terms) + number) * width + along % width;
    tile::WriteOp::create(b, piece, part,
                          AffineMap::get(2, 0, {b.getAffineDimExpr(1), column}, b.getContext()),
                          ValueRange());
  }
}

} // namespace kix::contraction
