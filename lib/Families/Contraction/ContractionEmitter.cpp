#include "../Workload.h"
#include "ContractionPlan.h"
#include "Packing.h"

using namespace mlir;

namespace kix::contraction {
namespace {

/// CTAs that run together cover this many row tiles, so that they share both operands in L2.
constexpr int64_t kRowTilesTogether = 8;

class Emitter {
public:
  Emitter(const ContractionPlan &plan, TileProgram &program)
      : plan(plan), program(program), b(program.builder()) {}

  void emit() {
    if (!plan.streams)
      packedRows.emplace(program, "rows", OperandSource{plan.rowOperand, plan.batch, plan.rows, plan.depth});
    packedColumns.emplace(program, "columns",
                          OperandSource{plan.columnOperand, plan.batch, plan.columns, plan.depth,
                                        plan.order.columnGroup});

    int64_t rowTiles = ceilDiv(plan.rows.size(), plan.order.rows);
    int64_t columnTiles = ceilDiv(plan.columns.size(), plan.tileColumns);
    int64_t together = columnTiles > 1 ? std::gcd(rowTiles, kRowTilesTogether) : 1;
    SmallVector<int64_t> jobs{plan.batch.size(), plan.otherRows.size(), rowTiles / together,
                              columnTiles, together};
    plan.crew.addKernel(program, "multiply", productOf(jobs), plan.gpu, plan.persistent);
    ring = addRing(b, plan.ringDepth, plan.slotParts());
    job = tile::JobOp::create(b);
    Indices place = delinearize(b.getAffineSymbolExpr(0), jobs);
    batch = place[0];
    otherRow = place[1];
    firstRow = (place[2] * together + place[4]) * plan.order.rows;
    firstColumn = place[3] * plan.tileColumns;
    plan.crew.emitRoles(b, [&] { finish(accumulate()); }, [&] { produce(); });
  }

private:
  /// Symbol 0 is the job, and symbol 1 the stage.
  AffineExpr firstLine() { return b.getAffineSymbolExpr(1) * plan.linesPerStage; }

  Indices pointAt(AffineExpr row) {
    Indices indices = originOf(*plan.rowOperand);
    plan.batch.place(indices, batch);
    plan.otherRows.place(indices, otherRow);
    plan.rows.place(indices, firstRow + row);
    return indices;
  }

  void produce() {
    emitLoop(b, plan.stagesPerTile(), {}, [&](Value stage, ValueRange) {
      Values symbols{job, stage};
      Value slot = tile::AcquireOp::create(b, ring, nullptr);
      if (packedRows)
        packedRows->copy(b, partOf(b, slot, 1), batch, firstRow, firstLine(), symbols);
      if (plan.window)
        copyWindow(partOf(b, slot, 1), symbols);
      packedColumns->copy(b, partOf(b, slot, 0), batch, firstColumn, firstLine(), symbols);
      tile::PublishOp::create(b, slot);
      return Values();
    });
  }

  void copyWindow(Value part, ValueRange symbols) {
    AffineExpr zero = b.getAffineConstantExpr(0);
    int64_t taps = plan.window->taps();
    for (int64_t box = 0; box < plan.linesPerStage / taps; ++box) {
      Indices first = pointAt(zero);
      plan.depth.place(first, firstLine() + box * taps, zero);
      plan.window->copy(program, part, plan.depth, plan.order.rows, box, first, symbols);
    }
  }

  /// The terms of a stage's lines, side by side in registers. `slot` is needed only by a window.
  ValueRange streamRows(Value stage, Value slot) {
    const Depth &depth = plan.depth;
    RankedTensorType type = operandType(b, plan.order.rows, plan.linesPerStage * depth.width,
                                        plan.order.warps, depth.termBytes());
    AffineExpr row = plan.order.row(b.getAffineDimExpr(0));
    AffineExpr across = b.getAffineDimExpr(1);
    Indices indices = pointAt(row);
    AffineExpr exists = depth.place(indices, firstLine() + across.floorDiv(depth.width), across % depth.width);

    ElementEmitter emitter(program, {type, indices, {job, stage}});
    Value raw = plan.window ? plan.window->load(b, partOf(b, slot, 1), depth, type, row) : nullptr;
    if (raw)
      emitter.bind(plan.window->read(), raw);
    Value values = emitter.evaluate(*plan.rowOperand)[0];
    if (values != raw || !plan.window->padsWithZeros())
      values = emitter.zeroUnless(values, exists);
    return tile::SplitOp::create(b, depth.arithmetic, values).getResults();
  }

  Value multiplyStage(Value stage, Value sums) {
    // Direct loads start before the wait for the ring.
    Values streamed;
    if (plan.streams && !plan.window)
      streamed = streamRows(stage, nullptr);
    Value slot = tile::TakeOp::create(b, ring);
    if (plan.window)
      streamed = streamRows(stage, slot);

    SmallVector<Values> rowTerms(plan.linesPerStage);
    for (auto [line, terms] : llvm::enumerate(rowTerms)) {
      auto index = static_cast<int64_t>(line);
      for (Value term : streamed)
        terms.push_back(extractColumns(b, term, index * plan.depth.width, plan.depth.width));
      if (packedRows)
        terms = packedRows->termsOf(b, partOf(b, slot, 1), index);
    }
    for (int64_t line = 0; line < plan.linesPerStage; ++line)
      sums = tile::ProductOp::create(b, sums.getType(), rowTerms[line],
                                     packedColumns->termsOf(b, partOf(b, slot, 0), line), sums);
    tile::ReleaseOp::create(b, slot);
    return sums;
  }

  Value accumulate() {
    Value zero = zeroTile(b, accumulatorType(b, plan.order.rows, plan.tileColumns, plan.order.warps));
    scf::ForOp loop = emitLoop(b, plan.stagesPerTile(), zero, [&](Value stage, ValueRange carried) {
      return Values{multiplyStage(stage, carried[0])};
    });
    if (!plan.streams)
      loop->setAttr(tile::kOverlapAttr, b.getUnitAttr());
    if (plan.promoteEvery != 0)
      loop->setAttr(tile::kPromoteAttr, b.getI64IntegerAttr(plan.promoteEvery));
    return loop.getResult(0);
  }

  void finish(Value sums) {
    TilePlace place{pointAt(b.getAffineConstantExpr(0)), plan.rows, plan.columns, firstRow, firstColumn, {job}};
    plan.epilogue->emit(program, sums, place, [&](ElementEmitter &emitter, AffineExpr row, AffineExpr column) {
      // The scales meet first: either alone could take the sum out of range.
      Value rowScale = packedRows ? packedRows->loadScale(emitter, batch, row) : nullptr;
      return multiply(b, rowScale, packedColumns->loadScale(emitter, batch, column));
    });
  }

  const ContractionPlan &plan;
  TileProgram &program;
  Builder &b;
  std::optional<PackedOperand> packedRows;
  std::optional<PackedOperand> packedColumns;
  Value ring;
  Value job;
  AffineExpr batch;
  AffineExpr otherRow;
  AffineExpr firstRow;
  AffineExpr firstColumn;
};

} // namespace

int64_t ContractionPlan::stagesPerTile() const { return ceilDiv(depth.lines(), linesPerStage); }

SmallVector<Type> ContractionPlan::slotParts() const {
  MLIRContext *context = rowOperand->getContext();
  SmallVector<Type> parts{depth.sharedType(context, tileColumns, linesPerStage)};
  if (window)
    parts.push_back(window->sharedType(depth, order.rows, linesPerStage / window->taps()));
  if (!streams)
    parts.push_back(depth.sharedType(context, order.rows, linesPerStage));
  return parts;
}

void ContractionPlan::emit(TileProgram &program) const { Emitter(*this, program).emit(); }

} // namespace kix::contraction
