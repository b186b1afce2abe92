// The kernel that packs the weights, and the loader and products of the one that convolves.
#include "Emitter.h"

using namespace mlir;

namespace kix::convolution {
namespace {

using contraction::emitLoop;
using contraction::originOf;
using contraction::partOf;
using tile::Layout;

constexpr int64_t kPackWarps = 4;
constexpr int64_t kJobsWorthAQueue = 4;

/// Which input channel, and which copy along each axis, an element of a stage's slots holds.
struct SlotElement {
  SlotElement(const Filters &filters, AffineExpr stage, AffineExpr element) {
    Indices inSlot = delinearize(element, filters.slotShape());
    Indices ofStage = delinearize(stage, filters.stageShape());
    channel = ofStage[0] * filters.stageChannels + inSlot.back();
    for (size_t axis = 0; axis < filters.axes.size(); ++axis)
      copies.push_back(ofStage[axis + 1] + inSlot[axis]);
    exists = {productOf(filters.slotShape()) - 1 - element,
              filters.geometry.inputChannels.size() - 1 - channel};
  }

  AffineExpr channel;
  Indices copies;
  Conditions exists;
};

class Emitter {
public:
  Emitter(TileProgram &program, const KernelRegion &region, const Tiling &tiling)
      : program(program), b(program.builder()), region(region), tiling(tiling),
        filters(tiling.filters), geometry(filters.geometry), place(tiling, b.getContext()),
        term(tile::termType(tiling.choices.arithmetic, b.getContext())) {}

  void emit(const Gpu &gpu) {
    const Choices &choices = tiling.choices;
    int64_t ctas = gpu.sms * choices.occupancy;
    if (choices.queue && tiling.jobs() > kJobsWorthAQueue * ctas)
      counter = program.addScratch("queue", {1}, b.getI32Type());
    packWeights();
    int64_t consumerWarps = choices.warpgroups * tile::kWarpgroupWarps;
    tile::KernelOp kernel =
        program.addKernel("convolve", tiling.jobs(), consumerWarps + choices.loaderWarps);
    kernel.setOccupancy(choices.occupancy);
    kernel.setCtas(ctas);
    if (counter)
      kernel->setAttr("queue", SymbolRefAttr::get(counter));
    ring = contraction::addRing(b, tiling.ringDepth,
                                {weightsType(filters.lines * filters.blockRows, lineWidth()),
                                 slotsType(tiling.slots, filters.terms * filters.slotWidth)});
    job = tile::JobOp::create(b);
    emitRole(consumerWarps, tiling.consumerRegisters,
             [&] { emitEpilogue(program, region, place, job, accumulate()); });
    emitRole(choices.loaderWarps, tiling.loaderRegisters, [&] { load(); });
  }

private:
  void emitRole(int64_t warps, int64_t registers, function_ref<void()> body) {
    bool reallocates = tiling.consumerRegisters != tiling.loaderRegisters;
    auto role =
        tile::RoleOp::create(b, warps, reallocates ? std::optional(registers) : std::nullopt);
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToStart(role.getBody());
    body();
  }

  int64_t lineWidth() const { return filters.piecesPerLine * filters.pieceWidth; }
  tile::SharedType weightsType(int64_t rows, int64_t columns) const {
    return tile::SharedType::get(term.getContext(), rows, columns, term,
                                 filters.piecesPerLine * kStepBytes);
  }
  tile::SharedType slotsType(int64_t rows, int64_t columns) const {
    return tile::SharedType::get(term.getContext(), rows, columns, term, kStepBytes);
  }

  /// Each job packs a few rows of one stage. The products of a row's taps follow each other, so
  /// that they find the weights in L1.
  void packWeights() {
    int64_t rows = kPackWarps * tile::kWarpSize / filters.pieceWidth;
    SmallVector<int64_t> jobs{geometry.groups.size(), filters.jobsPerPlace,
                              filters.blockRows / rows, filters.stagesPerJob};
    int64_t lines = jobs[0] * jobs[1] * jobs[3] * filters.lines;
    packed = program.addScratch("weights", {lines, filters.blockRows, lineWidth()}, term);
    program.addKernel("pack_weights", productOf(jobs), kPackWarps);
    Value packJob = tile::JobOp::create(b);
    Indices at = delinearize(b.getAffineSymbolExpr(0), jobs);
    AffineExpr row = at[2] * rows + b.getAffineDimExpr(0);
    AffineExpr column = b.getAffineDimExpr(1);
    SmallVector<int64_t> shape{rows, filters.pieceWidth};
    RankedTensorType type =
        tile::tileType(shape, b.getF32Type(), Layout::blocked(shape, {1, 0}, 1, kPackWarps));

    Values pieces;
    for (const Product &product : filters.products) {
      Placement placement{type, originOf(*geometry.weights), {packJob}};
      geometry.groups.place(placement.indices, at[0]);
      placeWeights(placement, product, delinearize(at[1], filters.jobShape()),
                   FilterRow(filters, product.block * filters.blockRows + row),
                   SlotElement(filters, at[3], product.piece * filters.pieceWidth + column));
      ElementEmitter emitter(program, placement);
      Value weights = emitter.evaluate(*geometry.weights)[0];
      if (!weights.getDefiningOp<tile::LoadOp>())
        weights = emitter.zeroUnless(weights, placement.mask);
      llvm::append_range(pieces,
                         tile::SplitOp::create(b, tiling.choices.arithmetic, weights).getResults());
    }
    pieces.resize(filters.lines * filters.piecesPerLine, pieces.back());
    ElementEmitter emitter(program, {type, {}, {packJob}});
    for (int64_t number = 0; number < std::ssize(pieces); ++number)
      emitter.store(pieces[number], SymbolRefAttr::get(packed),
                    {firstLine(at[0], at[1], at[3]) + number / filters.piecesPerLine, row,
                     number % filters.piecesPerLine * filters.pieceWidth + column});
    // The index leaves the counter in all but one thread.
    if (counter)
      emitter.store(emitter.constant(b.getI32IntegerAttr(0)), SymbolRefAttr::get(counter),
                    {b.getAffineSymbolExpr(0) + b.getAffineDimExpr(0) + column});
  }

  AffineExpr firstLine(AffineExpr group, AffineExpr part, AffineExpr stage) const {
    return ((group * filters.jobsPerPlace + part) * filters.stagesPerJob + stage) * filters.lines;
  }

  void placeWeights(Placement &placement, const Product &product, const Indices &part,
                    const FilterRow &row, const SlotElement &element) const {
    AffineExpr channel =
        part.back() * filters.channels + FilterRow::channelAt(filters, row.eight, row.inEight);
    geometry.outputChannels.place(placement.indices, channel);
    geometry.inputChannels.place(placement.indices, element.channel);
    placement.mask = element.exists;
    placement.mask.append({geometry.outputChannels.size() - 1 - channel,
                           filters.x().tilePhases - 1 - row.phases.back()});
    for (auto [number, along] : llvm::enumerate(filters.axes)) {
      const Axis &axis = *along.axis;
      int64_t shift = &along == &filters.x()   ? product.shiftX
                      : &along == &filters.y() ? product.shiftY
                                               : 0;
      AffineExpr phase = part[number] + row.phases[number];
      AffineExpr tap = element.copies[number] + shift * along.period - phase.floorDiv(axis.phases);
      axis.placeWeight(placement.indices, phase % axis.phases, tap);
      placement.mask.append({tap, axis.taps - 1 - tap});
    }
  }

  /// Lanes lie along the slots, and a thread holds 16 bytes of each.
  RankedTensorType loaderType() const {
    Layout layout{2};
    int64_t across = 1;
    for (; across < filters.pieceWidth / 2; across *= 2)
      layout.registers.push_back({1, across});
    for (int64_t step = 1; step < tiling.warpsAlongSlots * tile::kWarpSize; step *= 2)
      (step < tile::kWarpSize ? layout.lanes : layout.warps).push_back({0, step});
    for (; layout.warpCount() < tiling.choices.loaderWarps; across *= 2)
      layout.warps.push_back({1, across});
    return tile::tileType(
        {tiling.slotsPerThread() * tiling.warpsAlongSlots * tile::kWarpSize, filters.slotWidth},
        Float32Type::get(term.getContext()), layout);
  }

  /// A stage's input. Where `exists` fails, it meets only zero weights, and must be finite.
  struct StageInput {
    ElementEmitter emitter;
    Conditions exists;
  };

  StageInput inputOf(AffineExpr stage, const Values &symbols) {
    AffineExpr slot = b.getAffineDimExpr(0);
    SlotElement element(filters, stage, b.getAffineDimExpr(1));
    Placement placement{loaderType(), originOf(*geometry.input), symbols, element.exists};
    placement.mask.push_back(tiling.slots - 1 - slot);
    geometry.groups.place(placement.indices, place.group);
    geometry.inputChannels.place(placement.indices, element.channel);
    Conditions exists = element.exists;
    for (auto [along, step, copy] : llvm::zip(filters.axes, place.stepsAt(slot), element.copies)) {
      const Axis &axis = *along.axis;
      axis.placeInput(placement.indices, step * along.fold, copy);
      exists.push_back(axis.lastInput() - step * (along.fold * axis.stride) - copy * axis.dilation);
    }
    return {ElementEmitter(program, placement), exists};
  }

  void load() {
    emitLoop(b, filters.stagesPerJob / tiling.stagesAhead, {}, [&](Value trip, ValueRange) {
      Values symbols{job, trip};
      AffineExpr first = b.getAffineSymbolExpr(1) * tiling.stagesAhead;
      // All loads start before the first wait, for a slot or for data.
      std::deque<StageInput> inputs;
      for (int64_t ahead = 0; ahead < tiling.stagesAhead; ++ahead) {
        inputs.push_back(inputOf(first + ahead, symbols));
        for (ReadOp read : geometry.input->getOps<ReadOp>())
          inputs.back().emitter.tileOf(read);
      }
      for (int64_t ahead = 0; ahead < tiling.stagesAhead; ++ahead)
        fillSlot(inputs[ahead], first + ahead, symbols);
      return Values();
    });
  }

  void fillSlot(StageInput &input, AffineExpr stage, const Values &symbols) {
    Value slot = tile::AcquireOp::create(b, ring, nullptr);
    AffineExpr zero = b.getAffineConstantExpr(0);
    tile::CopyOp::create(b, packed.getSymName(), packed.getShape(),
                         ArrayRef<int64_t>{filters.blockRows * lineWidth(), lineWidth(), 1}, 0,
                         ArrayRef<int64_t>{filters.lines, filters.blockRows, lineWidth()},
                         AffineMap::get(0, 2,
                                        {firstLine(place.group, place.part, stage), zero, zero},
                                        b.getContext()),
                         symbols, partOf(b, slot, 0));
    Value values = input.emitter.evaluate(*geometry.input)[0];
    if (!values.getDefiningOp<tile::LoadOp>())
      values = input.emitter.zeroUnless(values, input.exists);
    auto split = tile::SplitOp::create(b, tiling.choices.arithmetic, values);
    Value slots = partOf(b, slot, 1);
    for (int64_t number = 0; number < filters.terms; ++number) {
      Indices target{b.getAffineDimExpr(0), b.getAffineDimExpr(1) + number * filters.slotWidth};
      tile::WriteOp::create(b, split.getResult(number), slots,
                            AffineMap::get(2, 0, target, b.getContext()), ValueRange());
    }
    tile::PublishOp::create(b, slot);
  }

  RankedTensorType sumsType() {
    int64_t warpgroups = tiling.choices.warpgroups;
    return contraction::accumulatorType(b, warpgroups * contraction::kWarpgroupRows,
                                        tiling.spanWidth, warpgroups * tile::kWarpgroupWarps);
  }

  /// Adds one stage to the sums, of which null ones stand for zero.
  Values multiplyStage(Values sums) {
    Value slot = tile::TakeOp::create(b, ring);
    Value weights = partOf(b, slot, 0);
    Value slots = partOf(b, slot, 1);
    auto future = tile::FutureType::get(b.getContext(), sumsType());
    int64_t spanSlots = tiling.positions / tiling.spans;
    auto multiply = [&](int64_t number, int64_t weightTerm, int64_t inputTerm) {
      const Product &product = filters.products[number];
      int64_t piece = number * filters.terms + weightTerm;
      Value a = tile::SliceOp::create(b, weightsType(filters.blockRows, filters.pieceWidth),
                                      weights, piece / filters.piecesPerLine * filters.blockRows,
                                      piece % filters.piecesPerLine * filters.pieceWidth);
      int64_t shift = product.shiftY * filters.y().axis->dilation * tiling.pitch +
                      product.shiftX * filters.x().axis->dilation;
      for (int64_t span = 0; span < tiling.spans; ++span) {
        Value shifted = tile::SliceOp::create(
            b, slotsType(spanSlots, filters.pieceWidth), slots, span * spanSlots + shift,
            inputTerm * filters.slotWidth + product.piece * filters.pieceWidth);
        Value &sum = sums[product.block * tiling.spans + span];
        auto dot = tile::DotOp::create(b, future, a, shifted, sum);
        dot.setSideBySide(tiling.choices.sideBySide);
        sum = dot;
      }
    };
    // The small products go first, so that truncation takes less from them.
    for (int64_t number = 0; filters.terms > 1 && number < std::ssize(filters.products); ++number) {
      multiply(number, 1, 0);
      multiply(number, 0, 1);
    }
    for (int64_t number = 0; number < std::ssize(filters.products); ++number)
      multiply(number, 0, 0);
    for (Value &sum : llvm::reverse(sums))
      sum = tile::AwaitOp::create(b, sumsType(), sum, nullptr);
    tile::ReleaseOp::create(b, slot);
    return sums;
  }

  Values accumulate() {
    Values none(filters.blocks * tiling.spans, Value());
    if (filters.stagesPerJob == 1)
      return multiplyStage(none);
    Values zeros(none.size(), contraction::zeroTile(b, sumsType()));
    return Values(emitLoop(b, filters.stagesPerJob, zeros, [&](Value, ValueRange totals) {
                    if (!filters.promotes)
                      return multiplyStage(totals);
                    Values sums = multiplyStage(none);
                    for (auto [sum, total] : llvm::zip(sums, totals))
                      sum = arith::AddFOp::create(b, total, sum);
                    return sums;
                  }).getResults());
  }

  TileProgram &program;
  Builder &b;
  const KernelRegion &region;
  const Tiling &tiling;
  const Filters &filters;
  const Geometry &geometry;
  JobPlace place;
  Type term;
  tile::BufferOp packed;
  tile::BufferOp counter;
  Value ring;
  Value job;
};

} // namespace

JobPlace::JobPlace(const Tiling &tiling, MLIRContext *context) : tiling(tiling) {
  // The jobs that read one input run together, and so do those whose outputs interleave.
  SmallVector<int64_t> shape{tiling.filters.geometry.groups.size()};
  llvm::append_range(shape, tiling.places);
  shape.push_back(tiling.filters.jobsPerPlace);
  place = delinearize(getAffineSymbolExpr(0, context), shape);
  part = place.pop_back_val();
  partDigits = delinearize(part, tiling.filters.jobShape());
  group = place.front();
  place.erase(place.begin());
}

Indices JobPlace::stepsAt(AffineExpr position) const {
  const Filters &filters = tiling.filters;
  SmallVector<int64_t> grid;
  for (const AxisTiling &along : ArrayRef(filters.axes).drop_back(2))
    grid.push_back(along.steps);
  if (tiling.isFlat()) {
    grid.append({filters.y().pitch(), tiling.pitch});
    return delinearize(place[0] * tiling.positions + position, grid);
  }
  Indices steps = delinearize(place[0], grid);
  steps.push_back(place[1] * tiling.rows + position.floorDiv(tiling.pitch));
  steps.push_back(place[2] * tiling.columns + position % tiling.pitch);
  return steps;
}

FilterRow::FilterRow(const Filters &filters, AffineExpr row)
    : eight(row.floorDiv(8) % (filters.channels / 8)), inEight(row % 8) {
  auto shape = llvm::map_to_vector(llvm::reverse(filters.axes),
                                   [](const AxisTiling &along) { return along.tilePhases; });
  phases = delinearize(row.floorDiv(filters.channels), shape);
  std::ranges::reverse(phases);
}

AffineExpr FilterRow::channelAt(const Filters &filters, AffineExpr eight, AffineExpr inEight) {
  return inEight * (filters.channels / 8) + eight;
}

void emitConvolution(TileProgram &program, const KernelRegion &region, const Tiling &tiling,
                     const Gpu &gpu) {
  Emitter(program, region, tiling).emit(gpu);
}

} // namespace kix::convolution
