// Sums pass through shared memory in rounds. The warps then walk the output in its own order, so
// that their stores cover whole sectors, and evaluate the epilogue on the way. A thread holds all
// of a pool's window, and a few lanes hold all the channels that a fold takes.
#include "Emitter.h"

#include "../Contraction/EpilogueFolds.h"

using namespace mlir;

namespace kix::convolution {
namespace {

using contraction::emitLoop;
using tile::Basis;
using tile::Layout;

constexpr int64_t kSectorBytes = 32;
/// What a thread takes on each trip of the walk, if the epilogue is cheap.
constexpr int64_t kValuesPerTrip = 16;
constexpr int64_t kCheapEpilogue = 24;
constexpr int64_t kChannelsPerThread = 32;
/// The columns of sums that are folded into one part.
constexpr int64_t kPartColumns = 64;

/// The dimensions of a trip's tile. A stretch is what one warp takes of a run. The sides of a
/// pool's window follow, one for each axis.
enum TripDim : int { Eight, InEight, Stretch, InStretch, FirstSide };

/// A point of the contraction's result.
struct Element {
  Indices indices;
  /// What the indices do not show by leaving the result.
  Conditions exists;

  /// `inTile` counts each axis's outputs in the tile from the first one of its step.
  Element(const JobPlace &place, AffineExpr channel, const Indices &steps, const Indices &inTile) {
    const Filters &filters = place.tiling.filters;
    const Geometry &geometry = filters.geometry;
    indices = contraction::originOf(*geometry.input);
    channel = place.partDigits.back() * filters.channels + channel;
    geometry.groups.place(indices, place.group);
    geometry.outputChannels.place(indices, channel);
    if (geometry.outputChannels.dims.empty())
      exists.push_back(-channel);
    for (auto [along, step, own, ofJob] :
         llvm::zip(filters.axes, steps, inTile, place.partDigits)) {
      AffineExpr index = step * along.phases + own * (along.phases / along.tilePhases) + ofJob;
      along.axis->placeOutput(indices, index);
      if (!along.axis->dim)
        exists.push_back(-index);
    }
    indices.truncate(extentsOf(geometry.input->getParentOp()->getResult(0)).size());
  }

  /// At a position of the tile, which may lie in a box's halo.
  static Element atPosition(const JobPlace &place, AffineExpr channel, AffineExpr position,
                            const Indices &phases) {
    const Tiling &tiling = place.tiling;
    Element element(place, channel, place.stepsAt(position), phases);
    if (!tiling.isFlat() && tiling.columns < tiling.filters.x().steps)
      element.exists.push_back(tiling.columns - 1 - position % tiling.pitch);
    if (!tiling.isFlat())
      element.exists.push_back(tiling.rows * tiling.pitch - 1 - position);
    return element;
  }
};

/// What a coordinate of the `number`th tile of sums stands for.
struct SumPlace {
  SumPlace(const Tiling &tiling, AffineExpr number, AffineExpr row, AffineExpr column)
      : filter(tiling.filters, number.floorDiv(tiling.spans) * tiling.filters.blockRows +
                                   row % tiling.filters.blockRows),
        sharer(row.floorDiv(tiling.filters.blockRows)),
        position(number % tiling.spans * (tiling.positions / tiling.spans) +
                 sharer * tiling.spanWidth + column),
        exists(tiling.filters.x().tilePhases - 1 - filter.phases.back()) {}

  FilterRow filter;
  /// Which of the warpgroups side by side holds it.
  AffineExpr sharer;
  AffineExpr position;
  AffineExpr exists;
};

/// Folds along positions straight from the accumulators, where a thread holds many of one channel.
void foldInParts(TileProgram &program, const KernelRegion &region, const JobPlace &place, Value job,
                 const Sums &sums) {
  Builder &b = program.builder();
  const Tiling &tiling = place.tiling;
  const Filters &filters = tiling.filters;
  ArrayRef<Axis> axes = filters.geometry.axes;
  size_t kept = axes.size() - filters.geometry.foldedAxes;

  // The axes that are kept have one phase, so each job lies at one of their points.
  DimSet dims = 0;
  for (const Axis &axis : axes.drop_front(kept))
    dims |= axis.dims();
  int64_t places = productOf(tiling.places);
  for (const AxisTiling &along : ArrayRef(filters.axes).take_front(kept))
    places /= along.steps;
  SmallVector<int64_t> shape{places};
  Indices digits{linearize(place.place, tiling.places, b.getContext()) % places};
  llvm::append_range(shape, ArrayRef<int64_t>(filters.jobShape()).drop_back());
  llvm::append_range(digits, ArrayRef(place.partDigits).drop_back());
  for (const AxisTiling &along : filters.axes)
    shape.push_back(along.tilePhases);
  int64_t pieces = ceilDiv(tiling.spanWidth, kPartColumns);
  shape.append({tiling.positions / tiling.spanWidth / tiling.spans, tiling.spans, pieces});

  contraction::EpilogueFolds folds(region, program);
  for (int64_t number = 0; number < std::ssize(sums.tiles); ++number) {
    for (int64_t piece = 0; piece < pieces; ++piece) {
      int64_t first = piece * kPartColumns;
      auto pieceOf = [&](Value tile) {
        return tile ? contraction::extractColumns(b, tile, first,
                                                  std::min(kPartColumns, tiling.spanWidth - first))
                    : tile;
      };
      Value values = pieceOf(sums.tiles[number]);
      values = contraction::multiply(b, values, pieceOf(sums.factors[number / tiling.spans]));
      SumPlace own(tiling, b.getAffineConstantExpr(number), b.getAffineDimExpr(0),
                   b.getAffineDimExpr(1) + first);
      Element element = Element::atPosition(
          place, FilterRow::channelAt(filters, own.filter.eight, own.filter.inEight), own.position,
          own.filter.phases);
      element.exists.push_back(own.exists);
      Indices part = digits;
      part.append(own.filter.phases);
      part.append({own.sharer, b.getAffineConstantExpr(number % tiling.spans),
                   b.getAffineConstantExpr(piece)});
      folds.finish(
          {cast<RankedTensorType>(values.getType()), element.indices, {job}, element.exists},
          values, contraction::Cut{dims, productOf(shape), linearize(part, shape, b.getContext())},
          /*storesWide=*/false);
    }
  }
}

class Writer {
public:
  /// Stores `outputs`. Unless the region folds in parts, they are all that it has.
  Writer(TileProgram &program, const KernelRegion &region, ArrayRef<KernelRegion::Output> outputs,
         const JobPlace &place, Value job)
      : program(program), b(program.builder()), region(region), outputs(outputs), place(place),
        job(job), tiling(place.tiling), filters(tiling.filters), geometry(filters.geometry),
        x(filters.x()), y(filters.y()),
        walksPositions(tiling.isFlat() || geometry.holdsAllChannels) {
    size_t number = llvm::find_if(region.outputs(),
                                  [&](const KernelRegion::Output &output) {
                                    return output.buffer == outputs[0].buffer &&
                                           output.value == outputs[0].value;
                                  }) -
                    region.outputs().begin();
    output =
        Access::of(region.op()->getResult(number), outputs[0].map, extentsOf(outputs[0].value));
    chooseRuns();
    chooseTrip();
  }

  void emit(Sums &sums) {
    for (int64_t round = 0; round < tiling.rounds; ++round) {
      // A bias is on its way while the sums are staged, and the next factors during the walk.
      int64_t count = trip.getDimSize(InEight);
      Round whole{round, b.getAffineConstantExpr(0), {job}};
      if (count == channelsPerEight())
        loadPerChannel(whole);
      Value staged = stage(round, sums);
      if (round + 1 < tiling.rounds && (geometry.holdsAllChannels || firstInEight(round + 1) == 0))
        sums.factors = sums.reload();
      if (count == channelsPerEight()) {
        walk(whole, staged);
        continue;
      }
      emitLoop(b, channelsPerEight() / count, {}, [&](Value counter, ValueRange) {
        walk({round, b.getAffineSymbolExpr(1) * count, {job, counter}}, staged);
        return Values();
      });
    }
  }

private:
  /// The channels of a round that one walk takes.
  struct Round {
    int64_t number;
    AffineExpr firstInEight;
    Values symbols;
    SmallVector<std::pair<ReadOp, Value>> perChannel;
  };

  int64_t strideAlong(const AxisTiling &along) const {
    return along.axis->dim ? output.strides[*along.axis->dim] : 0;
  }
  int64_t channelsPerEight() const { return geometry.holdsAllChannels ? 8 : 16 / tiling.rounds; }
  /// Rounds take the even eights first, so that their registers are soon free.
  int64_t parityOf(int64_t round) const { return round * 2 / tiling.rounds; }
  int64_t firstInEight(int64_t round) const { return round * channelsPerEight() % 8; }
  int64_t eights() const { return tiling.stagedChannels() / channelsPerEight(); }
  /// In windows, as runs are.
  int64_t width() const { return x.axis->extent / x.axis->window; }

  /// A run is a stretch of one channel: a round's positions, a box's rows, or one of them.
  void chooseRuns() {
    bool isDense = strideAlong(x) == 1 && x.tilePhases == x.phases;
    for (const AxisTiling &along : ArrayRef(filters.axes).drop_back())
      runShape.push_back(along.tilePhases / along.axis->window);
    runLength = tiling.stagedPositions() * x.tilePhases;
    if (!walksPositions) {
      int64_t rows = tiling.rows * y.tilePhases / y.axis->window;
      runWidth = std::min(tiling.columns * x.tilePhases / x.axis->window, width());
      bool isWhole = tiling.holdsWholeRows() && strideAlong(y) == width();
      joinsRows = isWhole || runWidth < tile::kWarpSize;
      aligns = isDense && (isWhole || !joinsRows) && !geometry.pools();
      runShape.back() = joinsRows ? 1 : rows;
      runLength = runWidth * (joinsRows ? rows : 1);
    }
    if (isDense && !geometry.pools() && (!geometry.holdsAllChannels || filters.channels == 16))
      vector =
          std::gcd(std::gcd(width(), runWidth), std::gcd<int64_t>(tiling.pitch * x.tilePhases, 2));
  }

  void chooseTrip() {
    int64_t channelLanes = 1;
    if (geometry.holdsAllChannels)
      channelLanes = ceilDiv(filters.channels, kChannelsPerThread);
    else if (geometry.pools())
      channelLanes =
          std::clamp<int64_t>(tile::kWarpSize / ceilToPowerOfTwo(runLength), 1, channelsPerEight());
    int64_t stretch = vector * tile::kWarpSize / channelLanes;
    int64_t warps = tiling.choices.warpgroups * tile::kWarpgroupWarps;
    int64_t eightWarps = geometry.holdsAllChannels ? 1 : std::gcd(eights(), warps);

    Layout layout{FirstSide + static_cast<int>(filters.axes.size())};
    for (int64_t step = 1; step < stretch; step *= 2)
      (step < vector ? layout.registers : layout.lanes).push_back({InStretch, step});
    for (int64_t step = 1; step < channelLanes; step *= 2)
      layout.lanes.push_back({InEight, step});
    for (int64_t step = 1; step < warps; step *= 2)
      layout.warps.push_back(step < eightWarps ? Basis{Eight, step}
                                               : Basis{Stretch, step / eightWarps});
    SmallVector<int64_t> shape{eights(), channelsPerEight(), layout.block()[Stretch], stretch};
    for (const Axis &axis : geometry.axes)
      shape.push_back(axis.window);

    int64_t cost = 0;
    for (Operation &op : region.op().getBody().front().without_terminator())
      cost += isa<ContractOp>(op) ? 0 : costOf(op.getRegion(0));
    int64_t values = kValuesPerTrip / (cost > kCheapEpilogue ? 2 : 1);
    bool mayHoldTooMany =
        geometry.pools() || (!geometry.holdsAllChannels && eights() > 2 * eightWarps);
    while (mayHoldTooMany && shape[InEight] > channelLanes &&
           layout.registerCount(shape) > 2 * values)
      shape[InEight] /= 2;
    if (!geometry.pools())
      shape[Stretch] *= std::max<int64_t>(values / layout.registerCount(shape), 1);
    trip = tile::tileType(shape, b.getF32Type(), layout);
  }

  /// A staged row is a channel.
  AffineExpr stagedColumn(const Indices &phases, AffineExpr position) const {
    auto shape = llvm::map_to_vector(ArrayRef(filters.axes).drop_back(),
                                     [](const AxisTiling &along) { return along.tilePhases; });
    AffineExpr outer = linearize(ArrayRef(phases).drop_back(), shape, position.getContext());
    if (tiling.interleavesPhases())
      return (outer * tiling.phasePitch() + position) * x.tilePhases + phases.back();
    return (outer * x.tilePhases + phases.back()) * tiling.phasePitch() + position;
  }

  /// A round is a span of the positions if a fold takes all channels, else every other eight.
  Value stage(int64_t round, const Sums &sums) {
    Values tiles = sums.tiles;
    for (auto [index, tile] : llvm::enumerate(tiles))
      tile = contraction::multiply(b, tile, sums.factors[index / tiling.spans]);
    AffineExpr number = b.getAffineDimExpr(0);
    SumPlace own(tiling, number, b.getAffineDimExpr(1), b.getAffineDimExpr(2));
    AffineExpr eight = own.filter.eight;
    AffineExpr inEight = own.filter.inEight;
    AffineExpr position = own.position;
    AffineExpr ofRound = number % tiling.spans - round;
    if (geometry.holdsAllChannels) {
      position = position - round * tiling.stagedPositions();
    } else {
      ofRound = eight % 2 - parityOf(round);
      eight = eight.floorDiv(2);
      inEight = inEight - firstInEight(round);
    }
    Conditions isStaged{ofRound, -ofRound, inEight, channelsPerEight() - 1 - inEight, own.exists};
    auto type = tile::SharedType::get(b.getContext(), tiling.stagedChannels(),
                                      tiling.stagingPitch(), b.getF32Type(), 0);
    Indices target{eight * channelsPerEight() + inEight, stagedColumn(own.filter.phases, position)};
    return tile::StageOp::create(b, type, tiles, AffineMap::get(3, 0, target, b.getContext()),
                                 IntegerSetAttr::get(toIntegerSet(isStaged, 3, 0)));
  }

  AffineExpr coordinate(int dim) const { return getAffineDimExpr(dim, trip.getContext()); }

  AffineExpr channelOf(const Round &round) const {
    AffineExpr inEight = coordinate(InEight) + round.firstInEight;
    if (geometry.holdsAllChannels)
      return FilterRow::channelAt(filters, coordinate(Eight), inEight);
    return FilterRow::channelAt(filters, coordinate(Eight) * 2 + parityOf(round.number),
                                inEight + firstInEight(round.number));
  }

  /// With its staged column.
  std::pair<Element, AffineExpr> elementAt(const Round &round, AffineExpr run,
                                           AffineExpr offset) const {
    Indices inTile = delinearize(run, runShape);
    if (walksPositions) {
      inTile.push_back(offset % x.tilePhases);
      AffineExpr position = offset.floorDiv(x.tilePhases);
      int64_t first = geometry.holdsAllChannels ? round.number * tiling.stagedPositions() : 0;
      return {Element::atPosition(place, channelOf(round), position + first, inTile),
              stagedColumn(inTile, position)};
    }
    if (joinsRows)
      inTile.back() = offset.floorDiv(runWidth);
    inTile.push_back(joinsRows ? offset % runWidth : offset);
    for (auto [number, axis] : llvm::enumerate(geometry.axes))
      inTile[number] =
          inTile[number] * axis.window + coordinate(FirstSide + static_cast<int>(number));

    Indices phases = inTile;
    AffineExpr &row = phases.end()[-2];
    AffineExpr &column = phases.back();
    AffineExpr position = row.floorDiv(y.tilePhases) * tiling.pitch + column.floorDiv(x.tilePhases);
    row = row % y.tilePhases;
    column = column % x.tilePhases;
    return {Element(place, channelOf(round),
                    place.stepsAt(getAffineConstantExpr(0, run.getContext())), inTile),
            stagedColumn(phases, position)};
  }

  /// How far a run starts behind a sector's boundary.
  AffineExpr leadOf(const Round &round, AffineExpr run) const {
    AffineExpr zero = getAffineConstantExpr(0, run.getContext());
    if (!aligns)
      return zero;
    return output.offset.replaceDims(elementAt(round, run, zero).first.indices) %
           (kSectorBytes / output.elementBytes);
  }

  /// Loads what depends on the channel alone, such as a bias, once for all trips.
  void loadPerChannel(Round &round) {
    if (geometry.holdsAllChannels)
      return;
    AffineExpr zero = b.getAffineConstantExpr(0);
    // A fold's body has each index twice.
    Indices indices = elementAt(round, zero, zero).first.indices;
    size_t rank = indices.size();
    indices.append(Indices(indices));
    ElementEmitter emitter(program, {trip, indices, round.symbols});
    DimSet positions = 0;
    for (const Axis &axis : geometry.axes)
      positions |= axis.dims();
    auto isPerChannel = [&](ReadOp read) {
      return !isInternal(read) && read.getSymbols().empty() &&
             llvm::none_of(llvm::seq(read.getMap().getNumDims()), [&](unsigned dim) {
               return (positions >> dim % rank & 1) != 0 && read.getMap().isFunctionOfDim(dim);
             });
    };
    Operation *contract = geometry.input->getParentOp();
    for (Operation *op = contract->getNextNode(); !isa<StoreOp>(op); op = op->getNextNode()) {
      bool isWalked = isa<FoldOp>(op)
                          ? geometry.pools()
                          : extentsOf(op->getResult(0)) == extentsOf(contract->getResult(0));
      for (ReadOp read : op->getRegion(0).getOps<ReadOp>())
        if (isWalked && isPerChannel(read))
          round.perChannel.emplace_back(read, emitter.tileOf(read));
    }
  }

  void walk(const Round &round, Value staged) {
    int64_t runs = productOf(runShape);
    AffineExpr next = b.getAffineSymbolExpr(round.symbols.size());
    Ranges ranges = tile::rangesOf(trip.getShape(), round.symbols);
    ranges.symbols.push_back(Interval::below(runs));
    int64_t mostLead = rangeOf(simplify(leadOf(round, next), ranges), ranges).high;
    int64_t stretches = ceilDiv(runLength + mostLead, trip.getDimSize(InStretch));
    int64_t perTrip = trip.getDimSize(Stretch);
    emitLoop(b, ceilDiv(runs * stretches, perTrip), {}, [&](Value counter, ValueRange) {
      Values symbols = round.symbols;
      symbols.push_back(counter);
      Ranges known = tile::rangesOf(trip.getShape(), symbols);
      AffineExpr stretch = next * perTrip + coordinate(Stretch);
      AffineExpr run = runs == 1 ? b.getAffineConstantExpr(0) : stretch.floorDiv(stretches);
      AffineExpr inRun = runs == 1 ? stretch : stretch % stretches;
      AffineExpr offset = simplify(
          inRun * trip.getDimSize(InStretch) + coordinate(InStretch) - leadOf(round, run), known);
      Conditions isInRun{offset, runLength - 1 - offset, runs - 1 - run};
      auto [element, column] = elementAt(round, run, offset);

      Indices source{coordinate(Eight) * channelsPerEight() + coordinate(InEight) +
                         round.firstInEight,
                     column};
      auto rank = static_cast<unsigned>(trip.getRank());
      Value values = tile::ReadOp::create(
          b, trip, staged,
          simplify(AffineMap::get(rank, symbols.size(), source, b.getContext()), known), symbols,
          IntegerSetAttr::get(toIntegerSet(isInRun, rank, symbols.size())));
      isInRun.append(element.exists);
      finish(round, {trip, element.indices, symbols, isInRun}, values);
      return Values();
    });
  }

  void finish(const Round &round, const Placement &placement, Value sums) {
    auto prepare = [&](ElementEmitter &emitter) {
      for (auto [read, tile] : round.perChannel)
        emitter.bind(read, tile);
    };
    if (geometry.wholeDims != 0) {
      contraction::Cut whole{geometry.wholeDims, 1, b.getAffineConstantExpr(0)};
      contraction::EpilogueFolds(region, program)
          .finish(placement, sums, whole, /*storesWide=*/true, prepare);
      return;
    }
    ElementEmitter emitter(program, placement);
    prepare(emitter);
    emitter.bind(geometry.input->getParentOp()->getResult(0), sums);
    // A load is never moved above a store, so all of them go first.
    for (const KernelRegion::Output &stored : outputs)
      emitter.tileOf(stored.value);
    for (const KernelRegion::Output &stored : outputs)
      emitter.store(stored);
  }

  TileProgram &program;
  Builder &b;
  const KernelRegion &region;
  ArrayRef<KernelRegion::Output> outputs;
  const JobPlace &place;
  Value job;
  const Tiling &tiling;
  const Filters &filters;
  const Geometry &geometry;
  const AxisTiling &x;
  const AxisTiling &y;
  /// Whether the walk follows the grid, with its padding, and not the output.
  bool walksPositions;
  Access output;

  bool joinsRows = false;
  bool aligns = false;
  /// The phases of the other axes, then the runs of one plane.
  SmallVector<int64_t> runShape;
  int64_t runWidth = 0;
  int64_t runLength = 0;
  int64_t vector = 1;
  RankedTensorType trip;
};

} // namespace

void emitEpilogue(TileProgram &program, const KernelRegion &region, const JobPlace &place,
                  Value job, Sums sums) {
  const Geometry &geometry = place.tiling.filters.geometry;
  SmallVector<KernelRegion::Output> outputs(region.outputs());
  if (geometry.foldedAxes != 0) {
    foldInParts(program, region, place, job, sums);
    sums.factors = sums.reload();
    ArrayRef<int64_t> frame = extentsOf(geometry.input->getParentOp()->getResult(0));
    llvm::erase_if(outputs, [&](const KernelRegion::Output &output) {
      return extentsOf(output.value) != frame;
    });
  }
  if (!outputs.empty())
    Writer(program, region, outputs, place, job).emit(sums);
}

} // namespace kix::convolution
