#include "../Workload.h"
#include "EvaluatedColumns.h"
#include "Packing.h"

using namespace mlir;

namespace kix::contraction {
namespace {

/// CTAs that run together cover this many row tiles, so that they share both operands in L2.
constexpr int64_t kRowTilesTogether = 8;
/// The kernel that adds up split sums takes tiles of this many columns, and so many splits at once.
constexpr int64_t kAddedColumns = 16;
constexpr int64_t kAddedAtOnce = 11;

tile::SharedType partFor(const ContractionPlan &plan, const std::optional<DirectOperand> &direct,
                         int64_t rows) {
  tile::SharedType lines =
      plan.depth.sharedType(plan.rowOperand->getContext(), rows, plan.linesPerStage);
  if (!direct || !direct->transposed)
    return lines;
  return tile::SharedType::get(lines.getContext(), lines.getColumns(), rows, lines.getElementType(),
                               std::gcd<int64_t>(rows * lines.elementBytes(), 128));
}

Values termsOf(Builder &b, const Depth &depth, const std::optional<DirectOperand> &direct,
               Value part, int64_t line) {
  if (direct && direct->transposed)
    return {tile::TransposeOp::create(b, part)};
  return Values(termsOfLine(b, depth, part, line));
}

/// An operand that the tensor cores read from the ring.
class SharedOperand {
public:
  SharedOperand(TileProgram &program, StringRef purpose, const OperandSource &source,
                const std::optional<DirectOperand> &direct)
      : source(source), transposed(direct && direct->transposed) {
    if (direct) {
      ReadOp read = plainReadOf(*source.body);
      buffer = program.bufferOf(read.getSource());
      view = direct->view;
      rounds = read.getType().isF32();
    } else {
      packed.emplace(program, purpose, source);
      buffer = packed->buffer();
      view = packed->view();
    }
  }

  void copy(Builder &b, Value part, AffineExpr batch, AffineExpr row, AffineExpr line,
            ValueRange symbols, bool multicast) const {
    Indices point = originOf(*source.body);
    source.batch.place(point, batch);
    AffineExpr column = line * (source.depth.terms() * source.depth.width);
    if (transposed)
      std::swap(row, column);
    view.copy(b, buffer, part, point, row, column, symbols, {rounds, multicast});
  }

  Value loadScale(ElementEmitter &emitter, AffineExpr batch, AffineExpr row) const {
    return packed && !sendsScales ? packed->loadScale(emitter, batch, row) : nullptr;
  }

  void offerScales(SideVectors &vectors, bool alongRows) {
    if (packed && packed->scaleBuffer())
      sendsScales = vectors.add({packed->scaleView(), alongRows, nullptr, packed->scaleBuffer()});
  }

private:
  OperandSource source;
  bool transposed;
  bool rounds = false;
  bool sendsScales = false;

  std::optional<PackedOperand> packed;
  tile::BufferOp buffer;
  MatrixView view;
};

class Emitter {
public:
  Emitter(const ContractionPlan &plan, TileProgram &program)
      : plan(plan), program(program), b(program.builder()),
        vectors(plan.order.rows, plan.tileColumns) {}

  void emit() {
    if (!plan.streams)
      rows.emplace(program, "rows",
                   OperandSource{plan.rowOperand, plan.batch, plan.rows, plan.depth},
                   plan.directRows);
    if (!plan.evaluatesColumns)
      columns.emplace(program, "columns",
                      OperandSource{plan.columnOperand, plan.batch, plan.columns, plan.depth,
                                    plan.order.columnGroup},
                      plan.directColumns);
    if (plan.splits > 1)
      splitSums = program.addScratch("sums",
                                     {plan.splits, plan.batch.size(), plan.otherRows.size(),
                                      plan.rows.size(), ceilDiv(plan.columns.size(), 8) * 8},
                                     b.getF32Type());
    emitProducts();
    if (splitSums)
      addSplitSums();
  }

private:
  /// Symbol 0 is the job, and symbol 1 the stage.
  AffineExpr firstLine() {
    return (split * plan.stagesPerTile() + b.getAffineSymbolExpr(1)) * plan.linesPerStage;
  }

  Value columnsIn(Value slot) {
    return partOf(b, slot, static_cast<int64_t>(tile::ringOf(slot).getParts().size()) - 1);
  }

  Indices pointAt(AffineExpr row) {
    Indices indices = originOf(*plan.rowOperand);
    plan.batch.place(indices, batch);
    plan.otherRows.place(indices, otherRow);
    plan.rows.place(indices, firstRow + row);
    return indices;
  }

  TilePlace tilePlace() {
    return {
        pointAt(b.getAffineConstantExpr(0)), plan.rows, plan.columns, firstRow, firstColumn, {job}};
  }

  /// Of the kernel just added.
  void placeJob(ArrayRef<int64_t> jobs, int64_t tileRows, int64_t tileColumns) {
    job = tile::JobOp::create(b);
    Indices place = delinearize(b.getAffineSymbolExpr(0), jobs);
    split = jobs[0] == 1 ? b.getAffineConstantExpr(0) : place[0];
    batch = place[1];
    otherRow = place[2];
    firstRow = (place[3] * jobs[5] + place[5]) * tileRows;
    firstColumn = place[4] * tileColumns;
  }

  void emitProducts() {
    int64_t cluster = plan.crew.cluster;
    int64_t rowTiles = ceilDiv(plan.rows.size(), plan.order.rows * cluster) * cluster;
    int64_t columnTiles = ceilDiv(plan.columns.size(), plan.tileColumns);
    int64_t together = columnTiles > 1 ? std::gcd(rowTiles, kRowTilesTogether) : 1;
    SmallVector<int64_t> jobs{plan.splits,         plan.batch.size(), plan.otherRows.size(),
                              rowTiles / together, columnTiles,       together};
    plan.crew.addKernel(program, "multiply", productOf(jobs), plan.gpu, plan.persistent);
    tile::RingOp declared = addRing(b, plan.ringDepth, plan.slotParts());
    if (plan.inFlight < plan.ringDepth)
      declared.setInFlight(plan.inFlight);
    ring = declared;
    if (!columns)
      columnRing = addRing(b, plan.stagesPerTile(), plan.columnPart());
    if (plan.sideReads)
      declareVectors();
    placeJob(jobs, plan.order.rows, plan.tileColumns);
    plan.crew.emitRoles(b, [&] { consume(); }, [&] { produce(); }, [&] { evaluateColumns(); });
  }

  void declareVectors() {
    for (SideVectors::Vector vector : *plan.sideReads) {
      if (vector.view)
        vector.buffer = program.bufferOf(vector.read.getSource());
      vectors.add(vector);
    }
    if (rows)
      rows->offerScales(vectors, /*alongRows=*/true);
    if (columns)
      columns->offerScales(vectors, /*alongRows=*/false);
    else if (plan.scalesStages)
      vectors.add({});
    vectors.declareRing(b);
  }

  void produce() {
    if (plan.readsAhead) {
      Value slot = tile::AcquireOp::create(b, ring, nullptr);
      copyWindow(partOf(b, slot, 0), firstLine(), {job, indexConstant(b, 0)});
      tile::PublishOp::create(b, slot);
    }
    emitLoop(b, plan.stagesPerTile(), {}, [&](Value stage, ValueRange) {
      Values symbols{job, stage};
      Value slot = tile::AcquireOp::create(b, ring, nullptr);
      if (rows)
        rows->copy(b, partOf(b, slot, 0), batch, firstRow, firstLine(), symbols,
                   /*multicast=*/false);
      if (plan.window)
        copyWindow(partOf(b, slot, 0), firstLine() + (plan.readsAhead ? plan.linesPerStage : 0),
                   symbols);
      if (columns)
        columns->copy(b, columnsIn(slot), batch, firstColumn, firstLine(), symbols,
                      plan.multicasts);
      tile::PublishOp::create(b, slot);
      return Values();
    });
    if (columns)
      vectors.send(b, tilePlace());
  }

  /// Stage by stage, since each takes other registers.
  void evaluateColumns() {
    TilePlace place = tilePlace();
    EvaluatedColumns operand(plan, program, place);
    vectors.prepare([&](const SideVectors::Vector &vector) {
      return vector.read ? operand.evaluate(vector.read) : operand.scales();
    });
    for (int64_t stage = 0; stage < plan.stagesPerTile(); ++stage) {
      Value slot = tile::AcquireOp::create(b, columnRing, nullptr);
      operand.writeStage(columnsIn(slot), stage);
      tile::PublishOp::create(b, slot);
    }
    vectors.send(b, place);
  }

  void copyWindow(Value part, AffineExpr line, ValueRange symbols) {
    AffineExpr zero = b.getAffineConstantExpr(0);
    int64_t taps = plan.window->taps();
    for (int64_t box = 0; box < plan.linesPerStage / taps; ++box) {
      Indices first = pointAt(zero);
      plan.depth.place(first, line + box * taps, zero);
      plan.window->copy(program, part, plan.depth, plan.order.rows, box, first, symbols);
    }
  }

  /// A stage's lines, side by side in registers.
  RankedTensorType streamedType() {
    return operandType(b, plan.order.rows, plan.linesPerStage * plan.depth.width, plan.order.warps,
                       plan.depth.termBytes());
  }

  Value readWindow(Value slot) {
    return plan.window->load(b, partOf(b, slot, 0), plan.depth, streamedType(),
                             plan.order.row(b.getAffineDimExpr(0)));
  }

  /// `raw` is what the window holds, if there is one.
  Value streamRows(Value stage, Value raw) {
    const Depth &depth = plan.depth;
    AffineExpr across = b.getAffineDimExpr(1);
    Indices indices = pointAt(plan.order.row(b.getAffineDimExpr(0)));
    AffineExpr exists =
        depth.place(indices, firstLine() + across.floorDiv(depth.width), across % depth.width);
    ElementEmitter emitter(program, {streamedType(), indices, {job, stage}});
    if (raw)
      emitter.bind(plan.window->read(), raw);
    Value values = emitter.evaluate(*plan.rowOperand)[0];
    return values == raw && plan.window->padsWithZeros() ? values
                                                         : emitter.zeroUnless(values, exists);
  }

  /// Takes and gives the total, and then any window that was read ahead.
  Values multiplyStage(Value stage, Values carried) {
    Values streamed;
    Value factor;
    auto stream = [&](Value raw) {
      Value values = streamRows(stage, raw);
      if (plan.scalesStages)
        std::tie(values, factor) = scaleRows(b, values);
      streamed = tile::SplitOp::create(b, plan.depth.arithmetic, values).getResults();
    };
    if (plan.readsAhead || (plan.streams && !plan.window))
      stream(plan.readsAhead ? carried[1] : nullptr);
    Value slot = tile::TakeOp::create(b, ring);
    if (plan.readsAhead)
      carried[1] = readWindow(slot);
    else if (plan.window)
      stream(readWindow(slot));

    SmallVector<Values> rowTerms(plan.linesPerStage);
    for (auto [line, terms] : llvm::enumerate(rowTerms)) {
      auto index = static_cast<int64_t>(line);
      for (Value term : streamed)
        terms.push_back(extractColumns(b, term, index * plan.depth.width, plan.depth.width));
      if (rows)
        terms = termsOf(b, plan.depth, plan.directRows, partOf(b, slot, 0), index);
    }
    Value columnSlot = columnRing ? tile::TakeOp::create(b, columnRing) : slot;
    Value &total = carried[0];
    Value sums = factor ? nullptr : total;
    for (int64_t line = 0; line < plan.linesPerStage; ++line)
      sums = tile::ProductOp::create(
          b, total.getType(), rowTerms[line],
          termsOf(b, plan.depth, plan.directColumns, columnsIn(columnSlot), line), sums);
    tile::ReleaseOp::create(b, slot);
    if (columnRing)
      tile::ReleaseOp::create(b, columnSlot);
    if (factor)
      sums = arith::AddFOp::create(
          b, total, multiply(b, sums, tile::BroadcastOp::create(b, sums.getType(), factor)));
    total = sums;
    return carried;
  }

  Value accumulate() {
    Values initial{
        zeroTile(b, accumulatorType(b, plan.order.rows, plan.tileColumns, plan.order.warps))};
    if (plan.readsAhead) {
      Value slot = tile::TakeOp::create(b, ring);
      initial.push_back(readWindow(slot));
      tile::ReleaseOp::create(b, slot);
    }
    scf::ForOp loop =
        emitLoop(b, plan.stagesPerTile(), initial,
                 [&](Value stage, ValueRange carried) { return multiplyStage(stage, carried); });
    if (!plan.streams)
      loop->setAttr(tile::kOverlapAttr, b.getUnitAttr());
    if (plan.promoteEvery != 0)
      loop->setAttr(tile::kPromoteAttr, b.getI64IntegerAttr(plan.promoteEvery));
    return loop.getResult(0);
  }

  /// The scales meet first: either alone could take the sum out of range.
  Value scaleAt(ElementEmitter &emitter, AffineExpr row, AffineExpr column) {
    Value rowScale = rows ? rows->loadScale(emitter, batch, row) : nullptr;
    Value loaded =
        multiply(b, rowScale, columns ? columns->loadScale(emitter, batch, column) : nullptr);
    return multiply(b, loaded, vectors.scale(b, emitter, tilePlace(), row, column));
  }

  void consume() {
    Value sums = accumulate();
    vectors.take(b);
    finish(sums);
    vectors.release(b);
  }

  void finish(Value sums) {
    if (splitSums)
      return forEachPiece(sums, std::gcd<int64_t>(plan.tileColumns, 32), [&](Piece &piece) {
        piece.emitter.store(piece.sums, SymbolRefAttr::get(splitSums),
                            {split, batch, otherRow, piece.row, piece.column});
      });
    if (plan.splitOutput)
      return forEachPiece(sums, plan.splitOutput->group, [&](Piece &piece) { storeTerms(piece); });
    plan.epilogue->emit(
        program, sums, tilePlace(),
        [&](ElementEmitter &emitter, AffineExpr row, AffineExpr column) {
          return scaleAt(emitter, row, column);
        },
        [&](ElementEmitter &emitter, AffineExpr row, AffineExpr column) {
          vectors.bindReads(b, emitter, tilePlace(), row, column);
        });
  }

  /// Some columns of the sums, unscaled.
  struct Piece {
    ElementEmitter &emitter;
    Value sums;
    AffineExpr row;
    AffineExpr column;
    AffineExpr firstColumn;
  };

  void forEachPiece(Value sums, int64_t width, function_ref<void(Piece &)> use) {
    for (int64_t first = 0; first < plan.tileColumns; first += width) {
      Value part = extractColumns(b, sums, first, width);
      AffineExpr row = plan.order.row(b.getAffineDimExpr(0));
      AffineExpr column = firstColumn + first + plan.order.column(b.getAffineDimExpr(1));
      Indices indices = pointAt(row);
      plan.columns.place(indices, column);
      ElementEmitter emitter(program, {cast<RankedTensorType>(part.getType()), indices, {job}});
      row = firstRow + row;
      Piece piece{emitter, multiply(b, part, scaleAt(emitter, row, column)), row, column,
                  firstColumn + first};
      use(piece);
    }
  }

  /// Evaluates the epilogue on one group of columns, and stores it in the SplitFormat.
  void storeTerms(Piece &piece) {
    const SplitFormat &format = *plan.splitOutput;
    const KernelRegion::Output &output = plan.region.outputs()[0];
    vectors.bindReads(b, piece.emitter, tilePlace(), piece.row, piece.column);
    piece.emitter.bind(plan.region.mainOps().back()->getResult(0), piece.sums);
    auto [scaled, factor] =
        scaleRows(b, piece.emitter.tileOf(output.value), RowBound::SumOfFiniteMagnitudes);
    ValueRange terms = tile::SplitOp::create(b, format.arithmetic, scaled).getResults();

    MatrixView view = *MatrixView::of(plan.region, 0, plan.rows, plan.columns);
    AffineExpr rowStart = view.start.replaceDims(tilePlace().point) + piece.row * view.rowStride;
    Conditions inside{view.rows - 1 - piece.row, view.columns - 1 - piece.firstColumn};
    AffineExpr line =
        (rowStart + piece.column.floorDiv(format.width) * format.width) * std::ssize(terms);
    for (auto [number, term] : llvm::enumerate(terms))
      piece.emitter.store(term, output.buffer,
                          {line + piece.column % format.width + number * format.width}, inside);
    ElementEmitter(program, {cast<RankedTensorType>(factor.getType()), {}, {job}})
        .store(factor, SymbolRefAttr::get(program.scalesOf(plan.region.op()->getResult(0))),
               {piece.firstColumn.floorDiv(format.group), rowStart.floorDiv(format.rowLength)},
               inside);
  }

  /// In a fixed order, so that results repeat.
  void addSplitSums() {
    // Half the columns leave registers for twice the splits, and so halve the round trips.
    int64_t narrowing = plan.splits > kAddedAtOnce ? 2 : 1;
    int64_t width = balancedColumns(plan.columns.size(), kAddedColumns / narrowing);
    SmallVector<int64_t> jobs{1,
                              plan.batch.size(),
                              plan.otherRows.size(),
                              ceilDiv(plan.rows.size(), kWarpgroupRows),
                              ceilDiv(plan.columns.size(), width),
                              1};
    program.addKernel("add", productOf(jobs), tile::kWarpgroupWarps);
    placeJob(jobs, kWarpgroupRows, width);
    RankedTensorType type = accumulatorType(b, kWarpgroupRows, width, tile::kWarpgroupWarps);
    int64_t trips = ceilDiv(plan.splits, kAddedAtOnce * narrowing);
    int64_t atOnce = ceilDiv(plan.splits, trips);
    Value sums = emitLoop(b, trips, zeroTile(b, type), [&](Value trip, ValueRange carried) {
                   ElementEmitter emitter(program, {type, {}, {job, trip}});
                   Values parts;
                   for (int64_t index = 0; index < atOnce; ++index)
                     parts.push_back(
                         emitter.load(splitSums, {b.getAffineSymbolExpr(1) * atOnce + index, batch,
                                                  otherRow, firstRow + b.getAffineDimExpr(0),
                                                  firstColumn + b.getAffineDimExpr(1)}));
                   Value total = carried[0];
                   for (Value part : parts)
                     total = arith::AddFOp::create(b, total, part);
                   return Values{total};
                 }).getResult(0);
    Epilogue(plan.region, OutputOrder::of(plan.region, plan.rows, plan.columns),
             {kWarpgroupRows, tile::kWarpgroupWarps}, width, /*registers=*/128, /*restage=*/false)
        .emit(program, sums, tilePlace(),
              [](ElementEmitter &, AffineExpr, AffineExpr) { return Value(); });
  }

  const ContractionPlan &plan;
  TileProgram &program;
  Builder &b;
  std::optional<SharedOperand> rows;
  std::optional<SharedOperand> columns;
  SideVectors vectors;
  tile::BufferOp splitSums;
  Value ring;
  Value columnRing;

  Value job;
  AffineExpr split;
  AffineExpr batch;
  AffineExpr otherRow;
  AffineExpr firstRow;
  AffineExpr firstColumn;
};

} // namespace

int64_t ContractionPlan::stagesPerTile() const {
  return ceilDiv(ceilDiv(depth.lines(), linesPerStage), splits);
}

Type ContractionPlan::columnPart() const { return partFor(*this, directColumns, tileColumns); }

SmallVector<Type> ContractionPlan::slotParts() const {
  SmallVector<Type> parts;
  if (window)
    parts.push_back(window->sharedType(depth, order.rows, linesPerStage / window->taps()));
  if (!streams)
    parts.push_back(partFor(*this, directRows, order.rows));
  if (!evaluatesColumns)
    parts.push_back(columnPart());
  return parts;
}

void ContractionPlan::emit(TileProgram &program) const { Emitter(*this, program).emit(); }

} // namespace kix::contraction
