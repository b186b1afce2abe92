#include "Packing.h"

#include "../Workload.h"
#include "Emission.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace kix::contraction {
namespace {

/// The tile's dimensions are (row, line, position in the line).
const int64_t kAlongRow[] = {1, 2};
constexpr int64_t kSectorValues = 8;

/// Whether the body's heaviest read moves least with a step along the rows.
bool runsAlongRows(const OperandSource &source) {
  std::optional<Access> heaviest;
  for (ReadOp read : source.body->getOps<ReadOp>())
    if (Access access = Access::of(read); !heaviest || access.footprint > heaviest->footprint)
      heaviest = access;
  std::optional<unsigned> fastest = heaviest ? heaviest->fastestDim() : std::nullopt;
  return fastest && source.rows.contains(*fastest);
}

class Packer {
public:
  Packer(TileProgram &program, const OperandSource &source, tile::BufferOp lines,
         tile::BufferOp scales)
      : program(program), b(program.builder()), source(source), lines(lines), scales(scales) {
    chooseTile();
  }

  void emit(StringRef purpose) {
    // A scale needs its whole row. If a tile holds less, an earlier kernel finds the parts' maxima.
    int64_t lineBlocks = ceilDiv(source.depth.lines(), shape[1]);
    tile::BufferOp maxima = scales && lineBlocks > 1 ? findMaxima(purpose, lineBlocks) : nullptr;
    AffineExpr place = addKernel(purpose, lineBlocks);
    Value block = applyExpr(b, place, job);
    ElementEmitter emitter(program, {storeType, {}, {job, block}});
    Value parts = maxima ? emitter.load(maxima, {batch, row, b.getAffineDimExpr(2)}) : nullptr;
    Value values = evaluate(block);
    if (scales) {
      auto [scale, inverse] = scalesFor(b, largestIn(parts ? parts : values));
      perRow(inverse).store(inverse, SymbolRefAttr::get(scales), {batch, row}, -place);
      values = multiply(b, values, tile::BroadcastOp::create(b, storeType, scale));
    }
    storeLines(program, emitter, lines, source.depth, values, batch,
               scatterShares(row, 2, source.rowGroup), line(), b.getAffineDimExpr(2));
  }

private:
  void chooseTile() {
    const Depth &depth = source.depth;
    bool transposes = runsAlongRows(source);
    int64_t perThread = costOf(*source.body) > 24 ? 8 : costOf(*source.body) > 8 ? 16 : 32;
    int64_t elements = perThread * warps * tile::kWarpSize;
    int64_t rows = ceilToPowerOfTwo(lines.getShape()[1]);
    int64_t leastRows = transposes ? std::min<int64_t>(rows, 32) : 1;
    int64_t length = ceilToPowerOfTwo(depth.lines()) * depth.width;
    if (scales && leastRows * length > elements && chooseStrip(transposes, perThread))
      return;

    int64_t count = std::max<int64_t>(std::min(length, elements / leastRows) / depth.width, 1);
    // Whole rows need not be a power of two, if they still spread over a warp's lanes.
    if (int64_t step = 128 / depth.width; count >= depth.lines() && count > step)
      count = ceilDiv(depth.lines(), step) * step;
    rows = std::clamp<int64_t>(std::bit_floor<uint64_t>(elements / (count * depth.width)), 1, rows);
    shape = {rows, count, depth.width};
    storeType = typeIn({2, 1, 0}, 4);
    loadType = transposes ? typeIn({0, 2, 1}, source.rows.size() % 4 == 0 ? 4 : 1) : storeType;
  }

  /// A larger tile of whole rows, as few as fill a sector, so that the operand is read once.
  bool chooseStrip(bool transposes, int64_t perThread) {
    const Depth &depth = source.depth;
    int64_t rows = transposes ? kSectorValues : 1;
    int64_t length = depth.lines() * depth.width;
    int64_t needed = ceilDiv(rows * length, 2 * perThread * tile::kWarpSize);
    if (needed > 2 * warps)
      return false;
    warps *= needed > warps ? 2 : 1;
    int64_t step = warps * tile::kWarpSize * 8 / (rows * depth.width);
    shape = {rows, ceilDiv(depth.lines(), step) * step, depth.width};
    // A thread has 8 neighbours. A warp loads a sector of each line, and stores a run of each row.
    std::vector<tile::Basis> threads;
    for (auto [dim, first, end] :
         {std::array<int64_t, 3>{0, 1, rows}, {2, 8, depth.width}, {1, 1, step}})
      for (int64_t stride = first; stride < end; stride *= 2)
        threads.push_back({static_cast<int>(dim), stride});
    tile::Layout layout{3,
                        {{2, 1}, {2, 2}, {2, 4}},
                        {threads.begin(), threads.begin() + 5},
                        {threads.begin() + 5, threads.end()}};
    loadType = storeType = tile::tileType(shape, b.getF32Type(), layout);
    return true;
  }

  RankedTensorType typeIn(ArrayRef<int> order, int64_t vector) {
    return tile::tileType(shape, b.getF32Type(),
                          tile::Layout::blocked(shape, order, vector, static_cast<int>(warps)));
  }

  /// With `parts` jobs for each tile of rows. Gives this job's.
  AffineExpr addKernel(StringRef purpose, int64_t parts) {
    SmallVector<int64_t> jobs{lines.getShape()[0], ceilDiv(lines.getShape()[1], shape[0]), parts};
    program.addKernel(purpose, productOf(jobs), warps);
    job = tile::JobOp::create(b);
    Indices place = delinearize(b.getAffineSymbolExpr(0), jobs);
    batch = place[0];
    row = place[1] * shape[0] + b.getAffineDimExpr(0);
    return place[2];
  }

  tile::BufferOp findMaxima(StringRef purpose, int64_t lineBlocks) {
    int64_t trips = ceilDiv(lineBlocks, source.depth.width);
    int64_t parts = ceilDiv(lineBlocks, trips);
    tile::BufferOp maxima = program.addScratch(
        "maxima", {lines.getShape()[0], lines.getShape()[1], parts}, b.getF32Type());
    AffineExpr part = addKernel((purpose + "_maxima").str(), parts);
    Value none = zeroTile(b, tile::reducedType(storeType, kAlongRow));
    Value largest =
        emitLoop(b, trips, none, [&](Value trip, ValueRange carried) {
          Value block = applyExpr(b, part * trips + b.getAffineSymbolExpr(1), {job, trip});
          return Values{arith::MaximumFOp::create(b, carried[0], largestIn(evaluate(block)))};
        }).getResult(0);
    perRow(largest).store(largest, SymbolRefAttr::get(maxima), {batch, row, part});
    return maxima;
  }

  AffineExpr line() { return b.getAffineSymbolExpr(1) * shape[1] + b.getAffineDimExpr(1); }

  ElementEmitter perRow(Value column) {
    return ElementEmitter(program, {cast<RankedTensorType>(column.getType()), {}, {job}});
  }

  Value evaluate(Value block) {
    Indices indices = originOf(*source.body);
    source.batch.place(indices, batch);
    source.rows.place(indices, row);
    AffineExpr exists = source.depth.place(indices, line(), b.getAffineDimExpr(2));
    ElementEmitter emitter(program, {loadType, indices, {job, block}});
    Value values = emitter.zeroUnless(emitter.evaluate(*source.body)[0], exists);
    if (loadType == storeType)
      return values;
    return tile::ConvertOp::create(b, tile::withElement(storeType, getElementTypeOrSelf(values)),
                                   values);
  }

  Value largestIn(Value values) {
    Value magnitudes =
        source.rowsFanOut ? finiteMagnitudes(b, values) : math::AbsFOp::create(b, values);
    return tile::ReduceOp::create(b, tile::Combiner::Max, magnitudes, kAlongRow);
  }

  TileProgram &program;
  Builder &b;
  const OperandSource &source;
  tile::BufferOp lines;
  tile::BufferOp scales;
  /// Packing kernels with equal warps can become one launch.
  int64_t warps = 8;
  SmallVector<int64_t> shape;
  RankedTensorType loadType;
  RankedTensorType storeType;
  Value job;
  AffineExpr batch;
  AffineExpr row;
};

} // namespace

PackedOperand::PackedOperand(TileProgram &program, StringRef purpose, const OperandSource &source)
    : depth(source.depth) {
  MLIRContext *context = source.body->getContext();
  int64_t batches = source.batch.size();
  auto rows = static_cast<int64_t>(
      llvm::alignTo(source.rows.size(), std::max<int64_t>(source.rowGroup, 1)));
  lines = program.addScratch(purpose, {batches, rows, depth.lines() * depth.terms() * depth.width},
                             tile::termType(depth.arithmetic, context));
  if (needsScaling(depth.arithmetic, emittedValues(*source.body)[0].getType()))
    scales =
        program.addScratch((purpose + "_scales").str(), {batches, rows}, Float32Type::get(context));
  Indices dims = llvm::map_to_vector(source.batch.dims,
                                     [&](unsigned dim) { return getAffineDimExpr(dim, context); });
  int64_t length = lines.getShape()[2];
  matrix = {linearize(dims, source.batch.extents, context) * (rows * length), rows, length, length,
            batches * rows * length};
  Packer(program, source, lines, scales).emit(("pack_" + purpose).str());
}

void PackedOperand::copy(Builder &b, Value part, AffineExpr batch, AffineExpr row, AffineExpr line,
                         ValueRange symbols) const {
  auto whole = cast<tile::SharedType>(part.getType());
  tile::SharedType panel = depth.sharedType(b.getContext(), whole.getRows(), 1);
  int64_t columns = panel.getColumns();
  ArrayRef<int64_t> shape = buffer().getShape();
  for (int64_t index = 0; index < whole.getColumns() / columns; ++index)
    tile::CopyOp::create(
        b, buffer().getSymName(), shape, ArrayRef<int64_t>{shape[1] * shape[2], shape[2], 1}, 0,
        ArrayRef<int64_t>{1, whole.getRows(), columns},
        AffineMap::get(0, symbols.size(), {batch, row, (line + index) * columns}, b.getContext()),
        symbols, tile::SliceOp::create(b, panel, part, 0, index * columns));
}

SmallVector<Value, 2> PackedOperand::termsOf(Builder &b, Value part, int64_t line) const {
  return termsOfLine(b, depth, part, line);
}

SmallVector<Value, 2> termsOfLine(Builder &b, const Depth &depth, Value part, int64_t line) {
  auto whole = cast<tile::SharedType>(part.getType());
  auto type = tile::SharedType::get(b.getContext(), whole.getRows(), depth.width,
                                    whole.getElementType(), whole.getSwizzle());
  SmallVector<Value, 2> terms;
  for (int64_t term = 0; term < depth.terms(); ++term)
    terms.push_back(
        tile::SliceOp::create(b, type, part, 0, (line * depth.terms() + term) * depth.width));
  return terms;
}

Value PackedOperand::loadScale(ElementEmitter &emitter, AffineExpr batch, AffineExpr row) const {
  return scales ? emitter.load(scales, {batch, row}) : nullptr;
}

void storeLines(TileProgram &program, ElementEmitter &emitter, tile::BufferOp buffer,
                const Depth &depth, Value values, AffineExpr batch, AffineExpr row, AffineExpr line,
                AffineExpr position) {
  auto split = tile::SplitOp::create(program.builder(), depth.arithmetic, values);
  for (int64_t term = 0; term < depth.terms(); ++term)
    emitter.store(split.getResult(term), SymbolRefAttr::get(buffer),
                  {batch, row, (line * depth.terms() + term) * depth.width + position},
                  {depth.lines() - 1 - line});
}

std::pair<Value, Value> scalesFor(Builder &b, Value largest) {
  constexpr uint32_t kBias = 127;
  constexpr uint32_t kTarget = 14;
  RankedTensorType bits = tile::withElement(largest.getType(), b.getI32Type());
  auto exponent = [&](uint32_t field) -> Value {
    return arith::ConstantOp::create(b, DenseElementsAttr::get(bits, APInt(32, field) << 23));
  };
  Value power =
      arith::AndIOp::create(b, arith::BitcastOp::create(b, bits, largest), exponent(0xff));
  // Both factors must stay normal numbers, for zero and the tiniest rows too.
  power = arith::MaxSIOp::create(b, power, exponent(kTarget + 1));
  Value scale = arith::SubIOp::create(b, exponent(2 * kBias + kTarget), power);
  Value inverse = arith::SubIOp::create(b, power, exponent(kTarget));
  return {arith::BitcastOp::create(b, largest.getType(), scale),
          arith::BitcastOp::create(b, largest.getType(), inverse)};
}

Value finiteMagnitudes(Builder &b, Value tile) {
  auto type = cast<RankedTensorType>(tile.getType());
  Value infinity = arith::ConstantOp::create(b, DenseElementsAttr::get(type, INFINITY));
  Value magnitude = math::AbsFOp::create(b, tile);
  Value isFinite = arith::CmpFOp::create(b, arith::CmpFPredicate::OLT, magnitude, infinity);
  return arith::SelectOp::create(b, isFinite, magnitude, zeroTile(b, type));
}

std::pair<Value, Value> scaleRows(Builder &b, Value matrix, RowBound kind) {
  const int64_t along[] = {1};
  // Beside running products, a maximum of floats costs twice a sum, or a maximum of integers.
  Value bound;
  if (kind == RowBound::LargestPositive) {
    Value bits =
        arith::BitcastOp::create(b, tile::withElement(matrix.getType(), b.getI32Type()), matrix);
    bound = arith::BitcastOp::create(b, tile::reducedType(matrix.getType(), along),
                                     tile::ReduceOp::create(b, tile::Combiner::Max, bits, along));
  } else {
    Value magnitudes = kind == RowBound::SumOfMagnitudes ? math::AbsFOp::create(b, matrix)
                                                         : finiteMagnitudes(b, matrix);
    bound = tile::ReduceOp::create(b, tile::Combiner::Sum, magnitudes, along);
  }
  auto [scale, inverse] = scalesFor(b, bound);
  return {multiply(b, matrix, tile::BroadcastOp::create(b, matrix.getType(), scale)), inverse};
}

} // namespace kix::contraction
