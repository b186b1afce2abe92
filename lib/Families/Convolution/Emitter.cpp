// The kernel that convolves: its loader and its products.
#include "Emitter.h"

#include "../Contraction/Packing.h"

using namespace mlir;

namespace kix::convolution {
namespace {

using contraction::emitLoop;
using contraction::multiply;
using contraction::originOf;
using contraction::partOf;
using tile::Layout;

constexpr int64_t kJobsWorthAQueue = 4;

class Emitter {
public:
  Emitter(TileProgram &program, const KernelRegion &region, const Tiling &tiling)
      : program(program), b(program.builder()), region(region), tiling(tiling),
        filters(tiling.filters), geometry(filters.geometry), place(tiling, b.getContext()),
        term(tile::termType(tiling.choices.arithmetic, b.getContext())) {}

  void emit(const Gpu &gpu) {
    const Choices &choices = tiling.choices;
    int64_t ctas = gpu.sms * choices.occupancy;
    tile::BufferOp counter;
    if (choices.queue && tiling.jobs() > kJobsWorthAQueue * ctas)
      counter = program.addScratch("queue", {1}, b.getI32Type());
    packed = packWeights(program, filters, choices.arithmetic, counter);
    int64_t consumerWarps = choices.warpgroups * tile::kWarpgroupWarps;
    tile::KernelOp kernel =
        program.addKernel("convolve", tiling.jobs(), consumerWarps + choices.loaderWarps);
    kernel.setOccupancy(choices.occupancy);
    kernel.setCtas(ctas);
    if (counter)
      kernel->setAttr("queue", SymbolRefAttr::get(counter));
    SmallVector<Type> parts{weightsType(filters.lines * filters.blockRows, lineWidth()),
                            slotsType(tiling.slots, filters.terms * filters.slotWidth)};
    if (filters.scales)
      parts.push_back(tile::SharedType::get(b.getContext(), 1, 2, b.getF32Type(), 0));
    ring = contraction::addRing(b, tiling.ringDepth, parts);
    job = tile::JobOp::create(b);
    emitRole(consumerWarps, tiling.consumerRegisters, [&] {
      emitEpilogue(program, region, place, job, accumulate());
    }).setTurns(choices.turns && choices.warpgroups > 1);
    emitRole(choices.loaderWarps, tiling.loaderRegisters, [&] { load(); });
  }

private:
  tile::RoleOp emitRole(int64_t warps, int64_t registers, function_ref<void()> body) {
    bool reallocates = tiling.consumerRegisters != tiling.loaderRegisters;
    auto role =
        tile::RoleOp::create(b, warps, reallocates ? std::optional(registers) : std::nullopt);
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToStart(role.getBody());
    body();
    return role;
  }

  int64_t lineWidth() const { return filters.piecesPerLine * filters.pieceWidth; }
  tile::SharedType weightsType(int64_t rows, int64_t columns) const {
    return tile::SharedType::get(term.getContext(), rows, columns, term,
                                 filters.piecesPerLine * kStepBytes);
  }
  tile::SharedType slotsType(int64_t rows, int64_t columns) const {
    return tile::SharedType::get(term.getContext(), rows, columns, term, kStepBytes);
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

  /// Loops over the job's stages, `atOnce` a trip.
  scf::ForOp forStages(int64_t atOnce, ValueRange initial, contraction::LoopBody body) {
    if (!filters.skippingAxis)
      return emitLoop(b, filters.stagesPerJob / atOnce, initial, body);
    auto tripAt = [&](int64_t firstCopy, int64_t secondCopy) {
      AffineExpr copy =
          firstCopy + place.partDigits[*filters.skippingAxis] * (secondCopy - firstCopy);
      return contraction::applyExpr(b, copy * (filters.stagesPerCopy / atOnce), job);
    };
    auto [first, second] = filters.neededCopies;
    Value begin = tripAt(first.low, second.low);
    Value end = tripAt(first.high + 1, second.high + 1);
    return emitLoop(b, begin, end, contraction::indexConstant(b, 1), initial, body);
  }

  void load() {
    Values none;
    if (filters.scales)
      none.push_back(contraction::zeroTile(b, tile::reducedType(loaderType(), {0, 1})));
    forStages(tiling.stagesAhead, none, [&](Value trip, ValueRange carried) {
      Values symbols{job, trip};
      AffineExpr first = b.getAffineSymbolExpr(1) * tiling.stagesAhead;
      // All loads start before the first wait, for a slot or for data.
      std::deque<StageInput> inputs;
      for (int64_t ahead = 0; ahead < tiling.stagesAhead; ++ahead) {
        inputs.push_back(inputOf(first + ahead, symbols));
        for (ReadOp read : geometry.input->getOps<ReadOp>())
          inputs.back().emitter.tileOf(read);
      }
      Values largest = carried;
      for (int64_t ahead = 0; ahead < tiling.stagesAhead; ++ahead) {
        Value slot = acquireWithWeights(first + ahead, symbols);
        if (filters.scales && ahead == 0)
          largest[0] = arith::MaximumFOp::create(b, largest[0], largestIn(inputs));
        writeInput(slot, valuesOf(inputs[ahead]), filters.scales ? largest[0] : nullptr);
        tile::PublishOp::create(b, slot);
      }
      return largest;
    });
  }

  Value acquireWithWeights(AffineExpr stage, const Values &symbols) {
    Value slot = tile::AcquireOp::create(b, ring, nullptr);
    AffineExpr zero = b.getAffineConstantExpr(0);
    AffineExpr line = PackedWeights::firstLine(filters, place.group, place.part, stage);
    tile::CopyOp::create(b, packed.lines.getSymName(), packed.lines.getShape(),
                         ArrayRef<int64_t>{filters.blockRows * lineWidth(), lineWidth(), 1}, 0,
                         ArrayRef<int64_t>{filters.lines, filters.blockRows, lineWidth()},
                         AffineMap::get(0, 2, {line, zero, zero}, b.getContext()), symbols,
                         partOf(b, slot, 0));
    return slot;
  }

  Value valuesOf(StageInput &input) const {
    Value values = input.emitter.evaluate(*geometry.input)[0];
    return values.getDefiningOp<tile::LoadOp>() ? values
                                                : input.emitter.zeroUnless(values, input.exists);
  }

  Value largestIn(std::deque<StageInput> &inputs) {
    Value largest;
    for (StageInput &input : inputs) {
      Value magnitude = contraction::finiteMagnitudes(b, valuesOf(input));
      largest = largest ? arith::MaximumFOp::create(b, largest, magnitude) : magnitude;
    }
    return tile::ReduceOp::create(b, tile::Combiner::Max, largest, ArrayRef<int64_t>{0, 1});
  }

  /// If `largest` is given, it is the job's largest input so far, and the slot also gets the scale.
  void writeInput(Value slot, Value values, Value largest) {
    auto write = [&](Value tile, int64_t part, int64_t column) {
      Indices target{b.getAffineDimExpr(0), b.getAffineDimExpr(1) + column};
      tile::WriteOp::create(b, tile, partOf(b, slot, part),
                            AffineMap::get(2, 0, target, b.getContext()), ValueRange());
    };
    if (largest) {
      auto [scale, inverse] = contraction::scalesFor(b, largest);
      write(scale, 2, 0);
      write(inverse, 2, 1);
      values = multiply(b, values, tile::BroadcastOp::create(b, values.getType(), scale));
    }
    auto split = tile::SplitOp::create(b, tiling.choices.arithmetic, values);
    for (int64_t number = 0; number < filters.terms; ++number)
      write(split.getResult(number), 1, number * filters.slotWidth);
  }

  RankedTensorType sumsType() {
    int64_t warpgroups = tiling.choices.warpgroups;
    return contraction::accumulatorType(b, warpgroups * contraction::kWarpgroupRows,
                                        tiling.spanWidth, warpgroups * tile::kWarpgroupWarps);
  }

  /// Adds a slot's products to the sums, of which null ones stand for zero, and releases it.
  Values addProducts(Value slot, Values sums) {
    Value weights = partOf(b, slot, 0);
    Value slots = partOf(b, slot, 1);
    auto future = tile::FutureType::get(b.getContext(), sumsType());
    int64_t spanSlots = tiling.positions / tiling.spans;
    auto start = [&](int64_t number, int64_t weightTerm, int64_t inputTerm) {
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
      start(number, 1, 0);
      start(number, 0, 1);
    }
    for (int64_t number = 0; number < std::ssize(filters.products); ++number)
      start(number, 0, 0);
    for (Value &sum : llvm::reverse(sums))
      sum = tile::AwaitOp::create(b, sumsType(), sum, nullptr);
    tile::ReleaseOp::create(b, slot);
    return sums;
  }

  /// Sums, which are in units of `unit` if the input is scaled.
  struct Totals {
    Values sums;
    Value unit;
  };

  /// One value for all of a tile of sums.
  RankedTensorType unitType() { return tile::reducedType(sumsType(), {0, 1}); }
  Value spread(Value unit) {
    return unit ? tile::BroadcastOp::create(b, sumsType(), unit) : Value();
  }

  Totals addStage(Totals totals) {
    Value slot = tile::TakeOp::create(b, ring);
    auto readFactor = [&](int64_t column) -> Value {
      Indices source{b.getAffineConstantExpr(0), b.getAffineConstantExpr(column)};
      return tile::ReadOp::create(b, unitType(), partOf(b, slot, 2),
                                  AffineMap::get(2, 0, source, b.getContext()), ValueRange());
    };
    // The scale only falls within a job, so the sums never grow by this.
    if (totals.unit && tiling.stagesAhead < filters.stagesPerJob) {
      Value change = spread(multiply(b, totals.unit, readFactor(0)));
      for (Value &sum : totals.sums)
        sum = multiply(b, sum, change);
    }
    if (filters.scales)
      totals.unit = readFactor(1);
    if (!filters.promotes)
      return {addProducts(slot, totals.sums), totals.unit};
    Values added = addProducts(slot, Values(totals.sums.size(), Value()));
    for (auto [total, sum] : llvm::zip(totals.sums, added))
      total = arith::AddFOp::create(b, total, sum);
    return totals;
  }

  Totals addAllStages() {
    int64_t count = filters.blocks * tiling.spans;
    if (filters.stagesPerJob == 1)
      return addStage({Values(count, Value())});
    Values zeros(count, contraction::zeroTile(b, sumsType()));
    if (filters.scales)
      zeros.push_back(contraction::zeroTile(b, unitType()));
    auto unpack = [&](ValueRange values) {
      return Totals{values.take_front(count), filters.scales ? values.back() : nullptr};
    };
    return unpack(forStages(1, zeros, [&](Value, ValueRange carried) {
                    auto [next, unit] = addStage(unpack(carried));
                    if (unit)
                      next.push_back(unit);
                    return next;
                  }).getResults());
  }

  Values loadInverses() {
    Values inverses(filters.blocks, Value());
    ElementEmitter emitter(program, {sumsType(), {}, {job}});
    for (int64_t block = 0; filters.scales && block < filters.blocks; ++block)
      inverses[block] = emitter.load(
          packed.inverses, {place.group, place.part,
                            block * filters.blockRows + b.getAffineDimExpr(0) % filters.blockRows});
    return inverses;
  }

  Sums accumulate() {
    Values inverses = loadInverses();
    Totals totals = addAllStages();
    // The two factors meet first: either alone could take a sum out of range.
    auto withUnit = [this, unit = totals.unit](Values factors) {
      for (Value &factor : factors)
        factor = multiply(b, factor, spread(unit));
      return factors;
    };
    return {totals.sums, withUnit(inverses), [=, this] { return withUnit(loadInverses()); }};
  }

  TileProgram &program;
  Builder &b;
  const KernelRegion &region;
  const Tiling &tiling;
  const Filters &filters;
  const Geometry &geometry;
  JobPlace place;
  Type term;
  PackedWeights packed;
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

SlotElement::SlotElement(const Filters &filters, AffineExpr stage, AffineExpr element) {
  Indices inSlot = delinearize(element, filters.slotShape());
  SmallVector<int64_t, 5> shape = filters.stageShape();
  Indices ofStage = delinearize(stage, shape);
  if (std::optional<size_t> axis = filters.skippingAxis) {
    shape[*axis + 1] = 1;
    ofStage = delinearize(stage % filters.stagesPerCopy, shape);
    ofStage[*axis + 1] = stage.floorDiv(filters.stagesPerCopy);
  }
  channel = ofStage[0] * filters.stageChannels + inSlot.back();
  for (size_t axis = 0; axis < filters.axes.size(); ++axis)
    copies.push_back(ofStage[axis + 1] + inSlot[axis]);
  exists = {productOf(filters.slotShape()) - 1 - element,
            filters.geometry.inputChannels.size() - 1 - channel};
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
