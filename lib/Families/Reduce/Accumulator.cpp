#include "Accumulator.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace kix {
namespace {

/// Sum, product, max and min.
class PlainAccumulator : public Accumulator {
public:
  PlainAccumulator(Operation *op, Combiner combiner)
      : op(op), combiner(combiner),
        identity(identityOf(combiner, getElementTypeOrSelf(op->getResult(0)))),
        partIdentity(identity) {
    // Chunks are added up in f64, at no cost beside the loads, so error does not grow with length.
    if (combiner == Combiner::Sum && identity.getType().isF32() && !isa<PrefixOp>(op))
      partIdentity = identityOf(combiner, Float64Type::get(op->getContext()));
  }

  Tiles fold(RowKernel &kernel) const override {
    if (kernel.plan().tiling.trips == 1)
      return {kernel.reduce(combiner, pieceOf(kernel, kernel.firstChunk()))};
    return {convertFloat(kernel.builder(), foldPart(kernel)[0], identity.getType())};
  }

  Tiles foldPart(RowKernel &kernel) const override {
    ImplicitLocOpBuilder &builder = kernel.builder();
    Tiles total = kernel.forEachChunk(
        0, {kernel.constantPiece(partIdentity)}, [&](Chunk chunk, const Tiles &sofar) -> Tiles {
          Value piece = convertFloat(builder, pieceOf(kernel, chunk), partIdentity.getType());
          return {combine(builder, combiner, sofar[0], piece)};
        });
    return {kernel.reduce(combiner, total[0])};
  }

  Tiles merge(RowKernel &kernel, const Tiles &parts, const RowPlan &) const override {
    Chunk chunk = kernel.firstChunk();
    Value total =
        kernel.reduce(combiner, chunk.emitter.valueUnless(parts[0], chunk.isInRow, partIdentity));
    return {convertFloat(kernel.builder(), total, identity.getType())};
  }

private:
  Value pieceOf(RowKernel &kernel, Chunk chunk) const {
    Value terms = termsOf(kernel.builder(), chunk.emitter);
    return kernel.combinePieces(combiner,
                                chunk.emitter.valueUnless(terms, chunk.isInRow, identity));
  }

  Value termsOf(ImplicitLocOpBuilder &builder, ElementEmitter &emitter) const {
    Value first = emitter.evaluate(op->getRegion(0))[0];
    if (!isa<ContractOp>(op))
      return first;
    Value lhs = convertFloat(builder, first, identity.getType());
    Value rhs = convertFloat(builder, emitter.evaluate(op->getRegion(1))[0], identity.getType());
    return arith::MulFOp::create(builder, lhs, rhs);
  }

  Operation *op;
  Combiner combiner;
  TypedAttr identity;
  TypedAttr partIdentity;
};

/// Argmax and argmin. Each register keeps its first extreme and where that was.
class PositionAccumulator : public Accumulator {
public:
  explicit PositionAccumulator(FoldOp op)
      : body(op.getBody()),
        extreme(op.getCombiner() == Combiner::ArgMax ? Combiner::Max : Combiner::Min),
        identity(identityOf(extreme, emittedValues(body)[0].getType())),
        positionType(
            IntegerType::get(op.getContext(), productOf(op.getExtents()) <= INT32_MAX ? 32 : 64)) {}

  Tiles fold(RowKernel &kernel) const override { return {widen(kernel, foldPart(kernel)[1])}; }

  Tiles foldPart(RowKernel &kernel) const override {
    ImplicitLocOpBuilder &builder = kernel.builder();
    // Position 0 is right if nothing beats the identity, and loses otherwise.
    Tiles start{kernel.constantPiece(identity),
                kernel.constantPiece(builder.getZeroAttr(positionType))};
    Tiles best = kernel.forEachChunk(0, start, [&](Chunk chunk, Tiles sofar) {
      Value values =
          chunk.emitter.valueUnless(chunk.emitter.evaluate(body)[0], chunk.isInRow, identity);
      SmallVector<Value> positions =
          kernel.piecesOf(chunk.emitter.index(chunk.column, positionType));
      for (auto [value, position] : llvm::zip(kernel.piecesOf(values), positions)) {
        Value wins = beats(builder, value, sofar[0]);
        sofar = {arith::SelectOp::create(builder, wins, value, sofar[0]),
                 arith::SelectOp::create(builder, wins, position, sofar[1])};
      }
      return sofar;
    });
    return pickFirst(kernel, best[0], best[1]);
  }

  Tiles merge(RowKernel &kernel, const Tiles &parts, const RowPlan &) const override {
    Chunk chunk = kernel.firstChunk();
    Value values = chunk.emitter.valueUnless(parts[0], chunk.isInRow, identity);
    return {widen(kernel, pickFirst(kernel, values, parts[1])[1])};
  }

private:
  Value beats(ImplicitLocOpBuilder &builder, Value value, Value best) const {
    bool isMax = extreme == Combiner::Max;
    if (!isa<FloatType>(identity.getType()))
      return arith::CmpIOp::create(
          builder, isMax ? arith::CmpIPredicate::sgt : arith::CmpIPredicate::slt, value, best);
    Value isBeyond = arith::CmpFOp::create(
        builder, isMax ? arith::CmpFPredicate::UGT : arith::CmpFPredicate::ULT, value, best);
    Value isNumber = arith::CmpFOp::create(builder, arith::CmpFPredicate::ORD, best, best);
    return arith::AndIOp::create(builder, isBeyond, isNumber);
  }

  /// The extreme of each row, and the least position that has it.
  Tiles pickFirst(RowKernel &kernel, Value values, Value positions) const {
    ImplicitLocOpBuilder &builder = kernel.builder();
    Value best = kernel.reduce(extreme, values);
    Value loses = beats(builder, kernel.spread(best, values), values);
    Value last =
        kernel.spread(kernel.perRow().constant(identityOf(Combiner::Min, positionType)), positions);
    return {best,
            kernel.reduce(Combiner::Min, arith::SelectOp::create(builder, loses, last, positions))};
  }

  Value widen(RowKernel &kernel, Value position) const {
    if (positionType.isInteger(64))
      return position;
    return arith::ExtSIOp::create(
        kernel.builder(), tile::withElement(position.getType(), kernel.builder().getI64Type()),
        position);
  }

  Region &body;
  Combiner extreme;
  TypedAttr identity;
  Type positionType;
};

/// Mean and variance. A job sums about the mean of its first chunk, which one outlier cannot pull
/// far, and jobs are merged by their means in f64.
class MomentsAccumulator : public Accumulator {
public:
  explicit MomentsAccumulator(FoldOp op)
      : body(op.getBody()), element(getElementTypeOrSelf(op.getResult(0))) {}

  Tiles fold(RowKernel &kernel) const override { return momentsIn(element, kernel); }

  Tiles foldPart(RowKernel &kernel) const override {
    return momentsIn(kernel.builder().getF64Type(), kernel);
  }

  Tiles merge(RowKernel &kernel, const Tiles &parts, const RowPlan &first) const override {
    ImplicitLocOpBuilder &builder = kernel.builder();
    Chunk chunk = kernel.firstChunk();
    int64_t length = first.space.length();
    Value counts = chunk.emitter.zeroUnless(countFrom(builder, chunk.emitter,
                                                      length - chunk.column * first.tiling.span(),
                                                      first.tiling.span(), builder.getF64Type()),
                                            chunk.isInRow);
    Value total = kernel.perRow().constant(builder.getF64FloatAttr(static_cast<double>(length)));
    auto average = [&](Value values) -> Value {
      Value sum = kernel.reduce(Combiner::Sum, arith::MulFOp::create(builder, counts, values));
      return arith::DivFOp::create(builder, sum, total);
    };
    Value mean = average(parts[0]);
    Value distance = arith::SubFOp::create(builder, parts[0], kernel.spread(mean, parts[0]));
    Value variance = average(math::FmaOp::create(builder, distance, distance, parts[1]));
    return {convertFloat(builder, mean, element), convertFloat(builder, variance, element)};
  }

private:
  /// min(left, limit), as floats.
  static Value countFrom(ImplicitLocOpBuilder &builder, ElementEmitter &emitter, AffineExpr left,
                         int64_t limit, Type type) {
    Value remaining = emitter.index(left, builder.getI64Type());
    Value count = arith::MinSIOp::create(builder, remaining,
                                         emitter.constant(builder.getI64IntegerAttr(limit)));
    return arith::SIToFPOp::create(builder, tile::withElement(count.getType(), type), count);
  }

  /// Divides by how many of the job's first `limit` columns are in the row.
  static Value divideByCount(RowKernel &kernel, Value sum, int64_t limit) {
    const auto &[space, tiling] = kernel.plan();
    Type type = getElementTypeOrSelf(sum);
    Value count;
    if (tiling.splits == 1 || space.length() % tiling.span() == 0)
      count = kernel.perRow().constant(
          FloatAttr::get(type, static_cast<double>(std::min(limit, space.length()))));
    else
      count = countFrom(kernel.builder(), kernel.perRow(),
                        space.length() - kernel.split() * tiling.span(), limit, type);
    return arith::DivFOp::create(kernel.builder(), sum, count);
  }

  Value pivotOf(RowKernel &kernel, Chunk chunk) const {
    ImplicitLocOpBuilder &builder = kernel.builder();
    Value values = chunk.emitter.zeroUnless(chunk.emitter.evaluate(body)[0], chunk.isInRow);
    Value mean =
        divideByCount(kernel, kernel.reduce(Combiner::Sum, values), kernel.plan().tiling.stride());
    return finiteOrZero(builder, kernel.perRow(), mean);
  }

  Tiles momentsIn(Type type, RowKernel &kernel) const {
    ImplicitLocOpBuilder &builder = kernel.builder();
    Chunk first = kernel.firstChunk();
    Value pivot = pivotOf(kernel, first);
    auto add = [&](Chunk chunk, Tiles sums) {
      Value values = chunk.emitter.evaluate(body)[0];
      Value distances = chunk.emitter.zeroUnless(
          arith::SubFOp::create(builder, values, kernel.spread(pivot, values)), chunk.isInRow);
      sums[0] =
          arith::AddFOp::create(builder, sums[0], kernel.combinePieces(Combiner::Sum, distances));
      for (Value distance : kernel.piecesOf(distances))
        sums[1] = math::FmaOp::create(builder, distance, distance, sums[1]);
      return sums;
    };
    Value zero = kernel.constantPiece(builder.getZeroAttr(element));
    Tiles sums = kernel.forEachChunk(1, add(first, {zero, zero}), add);

    auto average = [&](Value sum) {
      return divideByCount(kernel, convertFloat(builder, kernel.reduce(Combiner::Sum, sum), type),
                           kernel.plan().tiling.span());
    };
    Value shift = average(sums[0]);
    Value square = average(sums[1]);
    Value variance =
        arith::SubFOp::create(builder, square, arith::MulFOp::create(builder, shift, shift));
    Value mean = arith::AddFOp::create(builder, convertFloat(builder, pivot, type), shift);
    return {mean, arith::MaximumFOp::create(builder, variance,
                                            kernel.perRow().constant(builder.getZeroAttr(type)))};
  }

  Region &body;
  Type element;
};

} // namespace

std::unique_ptr<Accumulator> Accumulator::of(Operation *op) {
  if (auto prefix = dyn_cast<PrefixOp>(op))
    return std::make_unique<PlainAccumulator>(op, prefix.getCombiner());
  auto fold = dyn_cast<FoldOp>(op);
  if (!fold)
    return std::make_unique<PlainAccumulator>(op, Combiner::Sum);
  if (fold.getCombiner() == Combiner::Moments)
    return std::make_unique<MomentsAccumulator>(fold);
  if (givesPosition(fold.getCombiner()))
    return std::make_unique<PositionAccumulator>(fold);
  return std::make_unique<PlainAccumulator>(op, fold.getCombiner());
}

SmallVector<tile::BufferOp> emitParts(TileProgram &program, const RowPlan &plan,
                                      const Accumulator &accumulator) {
  RowKernel kernel(program, "parts", plan);
  SmallVector<tile::BufferOp> buffers;
  for (Value part : accumulator.foldPart(kernel)) {
    buffers.push_back(program.addScratch("parts", {plan.space.rows(), plan.tiling.splits},
                                         getElementTypeOrSelf(part)));
    kernel.perRow().store(part, FlatSymbolRefAttr::get(buffers.back().getSymNameAttr()),
                          {kernel.row(), kernel.split()});
  }
  return buffers;
}

} // namespace kix
