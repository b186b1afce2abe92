// The window family: pools, and depthwise and narrow-group convolutions. A job evaluates each
// element that its windows cover once, prologue and padding included, into shared memory. Each
// thread then combines a block of neighbouring windows in registers, so that they share their
// reads.

#include "../Contraction/Emission.h"
#include "../MemoryFamilies.h"
#include "../Workload.h"
#include "WindowTiling.h"

#include "kix/Dialect/Kix/Combine.h"
#include "kix/Families/ElementEmitter.h"

using namespace mlir;

namespace kix::window {
namespace {

using Axis = SlidingWindow::Axis;
using Indices = SmallVector<AffineExpr>;
using contraction::Values;

/// More would leave too few CTAs on an SM to overlap their phases, or spill.
constexpr int64_t kMostWarps = 8;
constexpr int64_t kMostResults = 32;

/// A result and a tap that meet element 1. They may lie outside the iteration space.
std::pair<int64_t, int64_t> meetingOfFirst(const Axis &axis) {
  if (!axis.tap)
    return {axis.stride, 0};
  if (axis.stride == 0)
    return {0, 1};
  int64_t tap = 0;
  while ((1 - tap * axis.dilation) % axis.stride != 0)
    ++tap;
  return {(1 - tap * axis.dilation) / axis.stride, tap};
}

class WindowEmitter {
public:
  WindowEmitter(TileProgram &program, const KernelRegion &region, const SlidingWindow &window,
                const Tiling &tiling)
      : program(program), b(program.builder()), region(region), op(region.mainOps()[0]),
        axes(window.axes), tiling(tiling), element(window.elementValue()),
        resultType(getElementTypeOrSelf(op->getResult(0))),
        combiner(isa<FoldOp>(op) ? cast<FoldOp>(op).getCombiner() : Combiner::Sum) {}

  void emit() {
    constexpr int64_t kWarpsPerSm = 16;
    program.addKernel("", productOf(tiling.jobs), tiling.warps)
        .setOccupancy(kWarpsPerSm / tiling.warps);
    job = tile::JobOp::create(b);
    corner = delinearize(b.getAffineSymbolExpr(0), tiling.jobs);
    for (auto [index, extent] : llvm::zip(corner, tiling.box))
      index = index * extent;

    Value results = combineWindows();
    if (tiling.realigns)
      return storeInMemoryOrder(results);
    ElementEmitter(program, {blocksType(1), resultIndices(inBox()), {job}, {isWorking()}})
        .finish(region, results);
  }

private:
  /// (tap, result of the block, thread)
  RankedTensorType blocksType(int64_t taps) const {
    const int64_t shape[] = {taps, productOf(tiling.block), tiling.warps * tile::kWarpSize};
    return tile::tileType(
        shape, resultType,
        tile::Layout::blocked(shape, {2, 1, 0}, 1, static_cast<int>(tiling.warps)));
  }

  AffineExpr isWorking() const { return productOf(tiling.threads) - 1 - b.getAffineDimExpr(2); }

  /// Where a point of `blocksType` lies in the job's box. Idle threads repeat the first ones.
  Indices inBox() const {
    Indices place = delinearize(b.getAffineDimExpr(2) % productOf(tiling.threads), tiling.threads);
    for (auto [index, count, inBlock] :
         llvm::zip(place, tiling.block, delinearize(b.getAffineDimExpr(1), tiling.block)))
      index = index * count + inBlock;
    return place;
  }

  Indices resultIndices(ArrayRef<AffineExpr> place) const {
    Indices indices;
    for (auto [axis, first, index] : llvm::zip(axes, corner, place))
      if (axis.result)
        indices.push_back(first + index);
    return indices;
  }

  Indices iterationIndices(ArrayRef<AffineExpr> place, ArrayRef<AffineExpr> taps) const {
    Indices indices = resultIndices(place);
    indices.resize(iterationShapeOf(op->getRegion(0)).size(), b.getAffineConstantExpr(0));
    for (auto [axis, tap] : llvm::zip(axes, taps))
      if (axis.tap)
        indices[*axis.tap] = tap;
    return indices;
  }

  /// `place` and `mask` are over the tile's coordinates.
  Value stage(Value values, ArrayRef<AffineExpr> place, ArrayRef<AffineExpr> mask, int64_t rows,
              int64_t columns) {
    auto type = cast<RankedTensorType>(values.getType());
    auto rank = static_cast<unsigned>(type.getRank());
    auto shifted = [&](ArrayRef<AffineExpr> exprs) {
      return llvm::map_to_vector(exprs, [&](AffineExpr expr) { return expr.shiftDims(rank, 1); });
    };
    return tile::StageOp::create(
        b, tile::SharedType::get(b.getContext(), rows, columns, type.getElementType(), 0), values,
        AffineMap::get(rank + 1, 0, shifted(place), b.getContext()),
        IntegerSetAttr::get(toIntegerSet(shifted(mask), rank + 1, 0)));
  }

  Indices inStagedMatrix(ArrayRef<AffineExpr> place) const {
    return {linearize(place.drop_back(), ArrayRef(tiling.staged).drop_back(), b.getContext()),
            place.back()};
  }

  Value stageElements() {
    Indices staged = dimExprs(axes.size(), b.getContext());
    Indices results;
    Indices taps;
    for (auto [axis, index] : llvm::zip(axes, staged)) {
      auto [result, tap] = meetingOfFirst(axis);
      results.push_back((index + axis.origin()) * result);
      taps.push_back((index + axis.origin()) * tap);
    }
    Conditions needed = insideShape(staged, tiling.staged);
    Value values = ElementEmitter(program, {coveringTile(tiling.staged, tiling.warps, resultType),
                                            iterationIndices(results, taps),
                                            {job},
                                            needed})
                       .tileOf(element);
    auto pitch = llvm::alignTo(tiling.staged.back(), 16 / elementBytesOf(element));
    return stage(values, inStagedMatrix(staged), needed,
                 productOf(ArrayRef(tiling.staged).drop_back()), static_cast<int64_t>(pitch));
  }

  Value combineWindows() {
    // Without weights, rows are combined first, and the windows above and below share them.
    bool separates = isa<FoldOp>(op) && element == emittedValues(op->getRegion(0))[0];
    Extents looped;
    Extents unrolled;
    for (auto [index, axis] : llvm::enumerate(axes))
      (index < tiling.loopedAxes ? looped : unrolled).push_back(axis.taps);
    if (separates)
      std::ranges::reverse(unrolled);
    Indices ownTaps = delinearize(b.getAffineDimExpr(0), unrolled);
    if (separates)
      std::ranges::reverse(ownTaps);
    Indices taps = delinearize(b.getAffineSymbolExpr(1), looped);
    taps.append(ownTaps);

    RankedTensorType type = blocksType(productOf(unrolled));
    Indices place = inBox();
    auto emitterAt = [&](Value turn) {
      return ElementEmitter(program, {type, iterationIndices(place, taps), {job, turn}});
    };
    auto combineTurn = [&](ElementEmitter &emitter, Value turn, Value matrix, Value total) {
      Indices met;
      for (auto [axis, index, tap] : llvm::zip(axes, place, taps))
        met.push_back(index * axis.stride + tap * axis.dilation - axis.origin());
      emitter.bind(element,
                   tile::ReadOp::create(b, tile::withElement(type, element.getType()), matrix,
                                        AffineMap::get(3, 2, inStagedMatrix(met), b.getContext()),
                                        ValueRange{job, turn}));
      Value terms = evaluateTerms(emitter);
      if (!separates)
        return combineSlices(terms, productOf(unrolled), total);
      for (int64_t count : unrolled)
        terms = combineSlices(terms, count, nullptr);
      return combineSlices(terms, 1, total);
    };

    if (productOf(looped) == 1) {
      Value turn = contraction::indexConstant(b, 0);
      ElementEmitter emitter = emitterAt(turn);
      // The weights travel while the elements do.
      op->walk([&](ReadOp read) {
        if (read.getSymbols().empty() && !isNeededFor(element, read))
          emitter.tileOf(read);
      });
      return combineTurn(emitter, turn, stageElements(), nullptr);
    }
    Value matrix = stageElements();
    Value identity =
        ElementEmitter(program, {blocksType(1)}).constant(identityOf(combiner, resultType));
    auto turnBody = [&](Value turn, ValueRange total) {
      ElementEmitter emitter = emitterAt(turn);
      return Values{combineTurn(emitter, turn, matrix, total[0])};
    };
    return contraction::emitLoop(b, productOf(looped), identity, turnBody).getResult(0);
  }

  static bool isNeededFor(Value scalar, Operation *scalarOp) {
    SmallPtrSet<Operation *, 16> needed{scalar.getDefiningOp()};
    for (Operation *at = scalar.getDefiningOp(); at; at = at->getPrevNode())
      for (Value operand : needed.contains(at) ? at->getOperands() : ValueRange())
        needed.insert(operand.getDefiningOp());
    return needed.contains(scalarOp);
  }

  Value evaluateTerms(ElementEmitter &emitter) {
    Value terms;
    for (Region &body : op->getRegions()) {
      Value factor = emitter.evaluate(body)[0];
      if (Type wide = tile::withElement(factor.getType(), resultType); wide != factor.getType())
        factor = arith::ExtFOp::create(b, wide, factor);
      terms = contraction::multiply(b, terms, factor);
    }
    return terms;
  }

  /// Cuts `terms` into `count` slices of taps, and combines them and `total`, if there is one.
  Value combineSlices(Value terms, int64_t count, Value total) {
    int64_t taps = cast<ShapedType>(terms.getType()).getDimSize(0) / count;
    for (int64_t slice = 0; slice < count; ++slice) {
      Value part = tile::ExtractOp::create(b, blocksType(taps), terms,
                                           ArrayRef<int64_t>{slice * taps, 0, 0});
      total = total ? combine(b, combiner, total, part) : part;
    }
    return total;
  }

  /// The box is some *runs* that are contiguous in the result. Each is stored from the start of the
  /// sector that it begins in.
  void storeInMemoryOrder(Value results) {
    Extents shape = llvm::map_to_vector(axes, [](const Axis &axis) { return axis.extent; });
    size_t first = axes.size() - 1;
    while (tiling.jobs[first] == 1 && first > 0 && axes[first - 1].result)
      --first;
    ArrayRef<int64_t> outer = ArrayRef(tiling.box).take_front(first);
    ArrayRef<int64_t> inner = ArrayRef(shape).drop_front(first);
    int64_t slab = productOf(inner.drop_front());
    int64_t runs = productOf(outer);
    int64_t length = std::min(tiling.box[first], shape[first]) * slab;

    Indices place = inBox();
    ArrayRef<AffineExpr> inRun = ArrayRef(place).drop_front(first);
    Conditions exists = insideShape(inRun, inner);
    exists.push_back(isWorking());
    Value matrix = stage(results,
                         {linearize(ArrayRef(place).take_front(first), outer, b.getContext()),
                          linearize(inRun, inner, b.getContext())},
                         exists, runs, length);

    AffineExpr run = b.getAffineDimExpr(0);
    place = delinearize(run, outer);
    place.resize(axes.size(), b.getAffineConstantExpr(0));
    Indices indices = resultIndices(place);
    int64_t sector = kSectorBytes / elementBytesOf(region.outputs()[0].value);
    AffineExpr start = linearize(indices, extentsOf(op->getResult(0)), b.getContext());
    AffineExpr lead = simplify(start % sector, tile::rangesOf({runs}, job));
    AffineExpr column = b.getAffineDimExpr(1) - lead;
    indices.pop_back_n(inner.size());
    indices.append(delinearize(corner[first] * slab + column, inner));

    RankedTensorType type =
        coveringTile({runs, length + kix::rangeOf(lead, tile::rangesOf({runs}, job)).high},
                     tiling.warps, resultType);
    Conditions inside = insideShape({run, column}, {runs, length});
    Value ordered =
        tile::ReadOp::create(b, type, matrix, AffineMap::get(2, 1, {run, column}, b.getContext()),
                             job, IntegerSetAttr::get(toIntegerSet(inside, 2, 1)));
    ElementEmitter(program, {type, indices, {job}, inside}).finish(region, ordered);
  }

  TileProgram &program;
  contraction::Builder &b;
  const KernelRegion &region;
  Operation *op;
  ArrayRef<Axis> axes;
  const Tiling &tiling;
  /// The scalar that is staged.
  Value element;
  Type resultType;
  Combiner combiner;
  Value job;
  /// The job's first result along each axis.
  Indices corner;
};

class WindowPlan : public KernelPlan {
public:
  WindowPlan(const KernelRegion &region, const FamilyOptions &options, KnobSet &knobs)
      : region(region), gpu(options.gpu),
        warps(knobs.integer("warps", 4, {1, 2, 4, 8, 16, 32}, {2, 8})),
        mostResults(knobs.integer("elements", 32, {1, 2, 4, 8, 16, 32, 64}, {8, 16})) {}

  void emit(TileProgram &program) const override {
    SlidingWindow window = *SlidingWindow::of(region.mainOps()[0]);
    Tiling tiling =
        Tiling::choose(window, std::min(warps, kMostWarps), std::min(mostResults, kMostResults),
                       elementBytesOf(region.outputs()[0].value), gpu);
    WindowEmitter(program, region, window, tiling).emit();
  }

private:
  const KernelRegion &region;
  Gpu gpu;
  int64_t warps;
  int64_t mostResults;
};

bool accepts(const KernelRegion &region) {
  return (region.kind() == RegionKind::Fold || region.kind() == RegionKind::Contract) &&
         SlidingWindow::of(region.mainOps()[0]);
}

bool prefers(const KernelRegion &region) {
  return SlidingWindow::of(region.mainOps()[0])->paysToStage();
}

std::unique_ptr<KernelPlan> plan(const KernelRegion &region, const FamilyOptions &options,
                                 KnobSet &knobs) {
  return std::make_unique<WindowPlan>(region, options, knobs);
}

} // namespace
} // namespace kix::window

const kix::Family kix::windowFamily{"window", window::accepts, window::plan, window::prefers};
