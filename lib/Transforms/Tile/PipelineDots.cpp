#include "kix/Transforms/TilePasses.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace kix::tile {

#define GEN_PASS_DEF_PIPELINEDOTS
#include "kix/Dialect/Tile/TilePasses.h.inc"

namespace {

struct SummationLoop {
  scf::ForOp loop;
  int64_t trips;
  DotOp firstDot;
  AwaitOp await;
  SmallVector<Value> releasedSlots;
  bool overlap;
  int64_t promoteEvery;
};

FailureOr<SummationLoop> matchSummation(scf::ForOp loop) {
  std::optional<int64_t> trips = getConstantIntValue(loop.getUpperBound());
  if (!trips || *trips < 1 || !isConstantIntValue(loop.getLowerBound(), 0) ||
      !isConstantIntValue(loop.getStep(), 1) || loop.getNumResults() != 1)
    return loop.emitOpError("must count from 0 to a positive constant by 1, and carry one sum");

  Value sum = loop.getRegionIterArg(0);
  auto firstDot = sum.hasOneUse() ? dyn_cast<DotOp>(*sum.user_begin()) : nullptr;
  auto await = loop.getYieldedValues()[0].getDefiningOp<AwaitOp>();
  if (!firstDot || firstDot.getSum() != sum || !await || await->getParentOp() != loop)
    return loop.emitOpError("must add dots to its sum, and yield their await");

  SummationLoop match{loop, *trips, firstDot, await, {}, loop->hasAttr(kOverlapAttr), *trips};
  for (Operation *op = await->getNextNode(); !isa<scf::YieldOp>(op); op = op->getNextNode()) {
    if (!isa<ReleaseOp>(op))
      return op->emitOpError("cannot follow the await of a pipelined loop");
    match.releasedSlots.push_back(op->getOperand(0));
  }
  for (DotOp dot : loop.getOps<DotOp>())
    if (match.overlap && isTile(dot.getA().getType()) && !loop.isDefinedOutsideOfLoop(dot.getA()))
      return dot.emitOpError("cannot overlap the next trip, which rewrites its register operand");
  if (Attribute promote = loop->getAttr(kPromoteAttr)) {
    auto every = dyn_cast<IntegerAttr>(promote);
    if (!every || every.getInt() < 1)
      return loop.emitOpError() << "expects a positive " << kPromoteAttr << ", got " << promote;
    match.promoteEvery = every.getInt();
  }
  return match;
}

class Pipeliner {
public:
  explicit Pipeliner(SummationLoop match)
      : match(match), builder(match.loop.getLoc(), match.loop) {}

  Value emit() {
    Value total = match.loop.getInitArgs()[0];
    bool startsAtZero = matchPattern(total, m_AnyZeroFloat());
    if (match.trips <= match.promoteEvery)
      return emitRun(constant(0), match.trips, startsAtZero ? nullptr : total);

    // A short run goes first. Behind the loop, ptxas would mix its sums with the epilogue's loads,
    // and run out of registers.
    int64_t run = match.promoteEvery;
    int64_t shortRun = match.trips % run;
    auto promoted = [&](Value sum, Value first, int64_t trips) -> Value {
      return arith::AddFOp::create(builder, sum, emitRun(first, trips, nullptr));
    };
    if (shortRun != 0)
      total = promoted(total, constant(0), shortRun);
    return emitLoop(shortRun, match.trips, run, {total}, [&](Value first, ValueRange carried) {
      return SmallVector<Value>{promoted(carried[0], first, run)};
    })[0];
  }

private:
  /// A future, then the slots that its dots read.
  using InFlight = SmallVector<Value>;

  Value constant(int64_t value) { return arith::ConstantIndexOp::create(builder, value); }

  SmallVector<Value> emitLoop(int64_t begin, int64_t end, int64_t step, ValueRange initial,
                              function_ref<SmallVector<Value>(Value, ValueRange)> body) {
    if (begin >= end)
      return initial;
    if (begin + step >= end)
      return body(constant(begin), initial);
    auto loop =
        scf::ForOp::create(builder, constant(begin), constant(end), constant(step), initial);
    OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPointToStart(loop.getBody());
    scf::YieldOp::create(builder, body(loop.getInductionVar(), loop.getRegionIterArgs()));
    return loop.getResults();
  }

  /// The loop's body up to its await, for trip `first + offset`. `sum` may be null.
  InFlight start(Value first, Value offset, Value sum) {
    AffineExpr trip = builder.getAffineSymbolExpr(0) + builder.getAffineSymbolExpr(1);
    IRMapping mapping;
    mapping.map(match.loop.getInductionVar(),
                ApplyOp::create(builder, AffineMap::get(0, 2, trip), ValueRange{first, offset}));
    for (Operation *op = &match.loop.getBody()->front(); op != match.await;
         op = op->getNextNode()) {
      Operation *copy = builder.clone(*op, mapping);
      if (op == match.firstDot)
        cast<DotOp>(copy).getSumMutable().assign(sum ? ValueRange(sum) : ValueRange());
    }
    InFlight started{mapping.lookup(match.await.getFuture())};
    for (Value slot : match.releasedSlots)
      started.push_back(mapping.lookupOrDefault(slot));
    return started;
  }

  Value finish(ValueRange inFlight) {
    Value sum = AwaitOp::create(builder, match.await.getType(), inFlight[0], nullptr);
    for (Value slot : inFlight.drop_front())
      ReleaseOp::create(builder, slot);
    return sum;
  }

  /// Adds `trips` trips to `sum`, or to nothing.
  Value emitRun(Value first, int64_t trips, Value sum) {
    if (match.overlap)
      return finish(emitLoop(1, trips, 1, start(first, constant(0), sum),
                             [&](Value offset, ValueRange previous) {
                               InFlight next = start(first, offset, previous[0]);
                               finish(previous);
                               return next;
                             }));
    int64_t peeled = sum ? 0 : 1;
    if (!sum)
      sum = finish(start(first, constant(0), nullptr));
    return emitLoop(peeled, trips, 1, {sum}, [&](Value offset, ValueRange carried) {
      return SmallVector<Value>{finish(start(first, offset, carried[0]))};
    })[0];
  }

  SummationLoop match;
  ImplicitLocOpBuilder builder;
};

struct PipelineDotsPass : impl::PipelineDotsBase<PipelineDotsPass> {
  void runOnOperation() override {
    getOperation().walk([&](scf::ForOp loop) {
      if (!loop->hasAttr(kOverlapAttr) && !loop->hasAttr(kPromoteAttr))
        return;
      FailureOr<SummationLoop> match = matchSummation(loop);
      if (failed(match))
        return signalPassFailure();
      loop.getResult(0).replaceAllUsesWith(Pipeliner(*match).emit());
      loop.erase();
    });
  }
};

} // namespace
} // namespace kix::tile
