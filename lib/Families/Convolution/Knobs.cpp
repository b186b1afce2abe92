// The convolution family's knobs, and the cost rule that gives their defaults.
#include "Convolution.h"
#include "Emitter.h"

using namespace mlir;

namespace kix::convolution {
namespace {

// Rates for one SM, and latencies, in cycles of an H100.
constexpr double kDramBytesPerCycle = 12;
constexpr double kL2ReadBytesPerCycle = 36;
constexpr double kL2WriteBytesPerCycle = 17;
constexpr double kStoreBytesPerCycle = 32;
constexpr double kSharedBytesPerCycle = 128;
constexpr double kLoadLatency = 1000;
/// How long a load holds a line of L1.
constexpr double kLineCyclesFromDram = 1400;
constexpr double kLineCyclesFromL2 = 600;
constexpr double kStageLatency = 150;
constexpr double kRoundLatency = 200;
constexpr double kScaleLatency = 200;

/// Up to this size, latency counts for more than bandwidth.
constexpr int64_t kSmallInputBytes = int64_t(48) << 20;
constexpr int64_t kStepsThatFillAnSm = 2048;

constexpr int64_t kWidestTile = 256;
const int64_t kPositions[] = {16, 32, 48, 64, 96, 128, 192, 256, 288};
const int64_t kStrips[] = {0, 32, 64, 128, 256, 512};
const int64_t kTileChannels[] = {16, 32, 64, 128, 192, kWidestTile};
const int64_t kStageChannels[] = {1, 2, 4, 8, 16, 32, 64};
const int64_t kFolds[] = {1, 2, 4};

struct CrewChoice {
  StringRef name;
  int64_t warpgroups;
  bool sideBySide;
  int64_t occupancy;

  void applyTo(Choices &choices) const {
    choices.warpgroups = warpgroups;
    choices.sideBySide = sideBySide;
    choices.occupancy = occupancy;
  }
};
const CrewChoice kCrews[] = {{"stacked", 2, false, 1},
                             {"side_by_side", 2, true, 1},
                             {"two_ctas", 1, false, 2},
                             {"single", 1, false, 1}};

int64_t fewerChannels(int64_t channels) { return ceilToPowerOfTwo(channels) / 2; }

/// Somewhat more than the greatest, as resources that are all busy get in each other's way.
double bottleneck(std::initializer_list<double> times) {
  double sum = 0;
  for (double time : times)
    sum += time * time * time * time;
  return std::sqrt(std::sqrt(sum));
}

/// What shared memory, which comes in steps of 32 KiB, leaves of L1.
double linesOfL1(const Tiling &tiling) {
  int64_t spared = std::max<int64_t>(kModestSharedBytes - tiling.sharedBytes(), -1);
  return 416 + 256 * static_cast<double>(llvm::divideFloorSigned(spared, 32 * 1024));
}

double cyclesOf(const Tiling &tiling, const Gpu &gpu) {
  auto real = [](int64_t count) { return static_cast<double>(count); };
  const Filters &filters = tiling.filters;
  const Geometry &geometry = filters.geometry;
  const Choices &choices = tiling.choices;
  int64_t outputs = geometry.groups.size() * geometry.outputChannels.size();
  int64_t inputs = geometry.groups.size() * geometry.inputChannels.size();
  for (const Axis &axis : geometry.axes) {
    outputs *= axis.extent;
    inputs *= axis.lastInput() + 1;
  }
  double stages = real(filters.stagesPerJob);
  if (auto [first, second] = filters.neededCopies; filters.skippingAxis)
    stages =
        real(filters.stagesPerCopy * (first.high - first.low + second.high - second.low + 2)) / 2;
  double wgmmas = real(std::ssize(filters.products) * (2 * filters.terms - 1) * choices.warpgroups *
                       tiling.spans);
  double operands = 16 + real(tiling.spanWidth) / 4;
  double multiply = wgmmas * std::max(real(tiling.spanWidth) / 2, operands);
  double loadedBytes = real(tiling.slots * productOf(filters.slotShape()) * 4);
  double perThread = real(tiling.slotsPerThread() * (tiling.valuesPerSlot() + 3));
  double scaling = filters.scales ? kScaleLatency : 0;
  // A warp's 128 bytes mostly lie in two lines.
  double waitForLines = loadedBytes / 64 * real(choices.occupancy) / linesOfL1(tiling) *
                        (inputs * 8 > gpu.l2Bytes ? kLineCyclesFromDram : kLineCyclesFromL2);
  double load = std::max(kLoadLatency / real(tiling.stagesAhead), waitForLines) +
                scaling / real(tiling.stagesAhead) + kStageLatency +
                perThread * real(choices.loaderWarps + 4) * (filters.scales ? 1.5 : 1);
  double sums = real(filters.channels * filters.tilePhases() * tiling.positions);
  double finish = sums * 4 / kStoreBytesPerCycle + real(tiling.rounds) * kRoundLatency;

  // The loader runs on during the epilogue, behind its stores, until the ring is full.
  double consume = multiply + (kStageLatency + scaling) / (choices.warpgroups == 1 ? 1 : 3);
  double stage = tiling.ringDepth == 1 ? load + consume : std::max(load, consume);
  double banked = std::min(stages, real(tiling.ringDepth - 1));
  double alone =
      std::max(stages * load + finish / 2, (stages - banked) * stage + banked * consume + finish);
  double shared = stages * (wgmmas * operands +
                            (real(tiling.weightBytes() + tiling.inputBytes()) + loadedBytes) /
                                kSharedBytesPerCycle) +
                  sums * 8 / kSharedBytesPerCycle;
  double waves = real(ceilDiv(tiling.jobs(), gpu.sms * choices.occupancy));
  double jobs = real(ceilDiv(tiling.jobs(), gpu.sms));

  // A sector that is written in parts costs about three more.
  int64_t width = filters.x().axis->extent;
  int64_t run = tiling.isFlat() ? std::min<int64_t>(width, 32)
                : tiling.holdsWholeRows()
                    ? tiling.rows * filters.y().phases * width
                    : std::min(tiling.columns * filters.x().tilePhases, width);
  double split = tiling.isFlat() || width % 8 != 0 ? 24 / real(run) : 4 / real(run);
  double stored = real(outputs) /
                  real(geometry.pools() ? filters.x().axis->window * filters.y().axis->window : 1);
  double scattered = real(filters.x().phases / filters.x().tilePhases);
  double dram = 4 * (real(inputs) + stored * (1 + split) * scattered * scattered) /
                kDramBytesPerCycle / gpu.sms;
  double l2 = jobs * stages * (real(tiling.weightBytes()) + loadedBytes) / kL2ReadBytesPerCycle +
              4 * stored * (1 + split) * scattered / kL2WriteBytesPerCycle / gpu.sms;
  double pack = real(tiling.weightBytes() * geometry.groups.size() * filters.jobsPerPlace) *
                stages * 2 / kDramBytesPerCycle / gpu.sms;
  return pack + load +
         bottleneck({waves * alone, jobs * stages * multiply, jobs * shared, l2, dram});
}

/// Tries every setting of the knobs that can differ for one convolution.
class Search {
public:
  Search(const Geometry &geometry, const Gpu &gpu) : geometry(geometry), gpu(gpu) {}

  /// With its cycles.
  std::pair<Choices, double> run(tile::Arithmetic arithmetic) {
    Choices choices{arithmetic};
    int64_t channels = geometry.outputChannels.size();
    for (int64_t foldZ : kFolds) {
      for (int64_t foldY : kFolds) {
        if (!folds(2, foldZ) || !folds(1, foldY) ||
            (foldY * foldZ > 1 && channels * foldY * foldZ > 128))
          continue;
        choices.foldY = foldY;
        choices.foldZ = foldZ;
        int64_t least = foldZ > 1 ? 3 : foldY > 1 ? 2 : 1;
        for (choices.phaseAxes = least; choices.phaseAxes <= 3; ++choices.phaseAxes)
          if (choices.phaseAxes == least || axis(choices.phaseAxes - 1).phases > 1)
            tryStages(choices);
      }
    }
    return {best.value_or(Choices{arithmetic}), leastCycles};
  }

private:
  const Axis &axis(int64_t fromLast) const {
    static const Axis absent;
    return fromLast < std::ssize(geometry.axes) ? geometry.axes.end()[-1 - fromLast] : absent;
  }

  bool folds(int64_t fromLast, int64_t count) const {
    const Axis &along = axis(fromLast);
    return count == 1 || (along.canFold() && along.extent >= count);
  }

  void tryStages(Choices choices) {
    int64_t channels = geometry.inputChannels.size();
    for (choices.shiftedAxes = 2; choices.shiftedAxes >= (channels < 4 ? 0 : 1);
         --choices.shiftedAxes) {
      if (choices.shiftedAxes < 2 && axis(choices.shiftedAxes).taps == 1)
        continue;
      for (choices.stagedAxes = 3; choices.stagedAxes >= 1; --choices.stagedAxes) {
        if (choices.stagedAxes < 3 && axis(choices.stagedAxes).taps == 1)
          continue;
        for (int64_t count : kStageChannels) {
          choices.stageChannels = count;
          if (count < 2 * channels)
            tryCrews(choices);
        }
      }
    }
  }

  void tryCrews(Choices choices) {
    int64_t count = geometry.outputChannels.size();
    int64_t all = std::clamp<int64_t>(ceilToPowerOfTwo(count), 16, 128);
    for (const CrewChoice &crew : kCrews) {
      crew.applyTo(choices);
      // One wide tile loads the input once, if its channels fill the crew's blocks.
      auto wide = static_cast<int64_t>(llvm::alignTo(count, contraction::kWarpgroupRows));
      bool triesWide = count > all && wide <= kWidestTile && crew.warpgroups == 2 &&
                       crew.sideBySide == (wide < kWidestTile);
      for (choices.tileChannels = triesWide ? wide : all; choices.tileChannels >= 16;
           choices.tileChannels = fewerChannels(choices.tileChannels)) {
        Filters filters(geometry, choices);
        if (filters.channels < all && filters.channels * filters.tilePhases() < filters.blockRows)
          break;
        bool isSparse = filters.stageChannels < geometry.inputChannels.size() &&
                        productOf(filters.slotShape()) * 4 < filters.slotWidth * 3;
        if (!isSparse)
          tryTiles(filters, choices);
        if (geometry.holdsAllChannels)
          break;
      }
    }
  }

  /// Gives the depth of the deepest ring that fits.
  int64_t tryRings(const Filters &filters, Choices choices) {
    int64_t deepest = 0;
    for (choices.stages = 4; choices.stages >= 2; --choices.stages) {
      Tiling tiling(filters, choices, gpu);
      if (!tiling.fits())
        break;
      deepest = std::max(deepest, tiling.ringDepth);
      if (double cycles = cyclesOf(tiling, gpu); cycles < leastCycles) {
        leastCycles = cycles;
        best = choices;
      }
      choices.stages = tiling.ringDepth;
    }
    return deepest;
  }

  void tryTiles(const Filters &filters, Choices choices) {
    int64_t steps = filters.planes() * filters.y().steps * filters.x().steps;
    bool isLarge =
        steps * geometry.groups.size() * filters.jobsPerPlace > kStepsThatFillAnSm * gpu.sms;
    for (int64_t loaders : {8, 4}) {
      choices.loaderWarps = loaders;
      if (loaders == 8 && choices.occupancy > 1)
        continue;
      for (int64_t strip : kStrips) {
        choices.strip = strip;
        if (strip == 0 && geometry.needsBoxes())
          continue;
        if (strip > kStrips[1] && strip >= 2 * filters.x().steps)
          break;
        for (int64_t positions : llvm::reverse(kPositions)) {
          choices.tilePositions = positions;
          int64_t depth = tryRings(filters, choices);
          // Smaller tiles pay only for a deeper ring, or to fill the card.
          if (depth > 2 && positions <= 192 && isLarge)
            break;
        }
      }
    }
  }

  const Geometry &geometry;
  const Gpu &gpu;
  std::optional<Choices> best;
  double leastCycles = std::numeric_limits<double>::infinity();
};

/// `value` and its neighbours in `legal`.
SmallVector<int64_t> around(int64_t value, ArrayRef<int64_t> legal) {
  int64_t place = llvm::find(legal, value) - legal.begin();
  return {legal.begin() + std::max<int64_t>(place - 1, 0),
          legal.begin() + std::min(place + 2, std::ssize(legal))};
}

Choices declareKnobs(KnobSet &knobs, Choices choices, const Geometry &geometry) {
  auto names = llvm::map_to_vector(kCrews, [](const CrewChoice &crew) { return crew.name; });
  const CrewChoice *usual = llvm::find_if(kCrews, [&](const CrewChoice &crew) {
    return std::tie(crew.warpgroups, crew.sideBySide, crew.occupancy) ==
           std::tie(choices.warpgroups, choices.sideBySide, choices.occupancy);
  });
  kCrews[llvm::find(names, knobs.choice("crew", usual->name, names)) - names.begin()].applyTo(
      choices);

  auto declare = [&](StringRef name, int64_t &value, ArrayRef<int64_t> legal, bool matters = true) {
    value = knobs.integer(name, value, legal,
                          matters ? around(value, legal) : SmallVector<int64_t>{value});
  };
  bool hasTaps = geometry.hasTaps();
  bool mayFold = hasTaps && geometry.outputChannels.size() <= 64;
  declare("loader_warps", choices.loaderWarps, {4, 8});
  declare("tile_channels", choices.tileChannels, kTileChannels);
  declare("tile_positions", choices.tilePositions, kPositions);
  declare("strip", choices.strip, kStrips);
  declare("fold_y", choices.foldY, kFolds, mayFold);
  declare("fold_z", choices.foldZ, kFolds, mayFold && geometry.axes.size() > 3);
  declare("phase_axes", choices.phaseAxes, {0, 1, 2, 3}, geometry.hasPhases() || mayFold);
  declare("shifted_axes", choices.shiftedAxes, {0, 1, 2}, hasTaps);
  declare("staged_axes", choices.stagedAxes, {0, 1, 2, 3}, hasTaps);
  declare("stage_channels", choices.stageChannels, kStageChannels);
  declare("stages", choices.stages, {2, 3, 4, 6, 8});
  choices.queue = knobs.flag("queue", choices.queue);
  choices.turns = knobs.flag("turns", choices.turns);
  if (choices.occupancy > 1)
    choices.loaderWarps = 4;
  return choices;
}

/// Gives up the cheapest thing that takes registers or shared memory. Returns whether one was left.
bool shrink(Choices &choices) {
  auto halve = [](int64_t &value, int64_t least) {
    return value > least && (value = std::max(value / 2, least)) > 0;
  };
  auto lower = [](int64_t &value, int64_t least) { return value > least && --value >= least; };
  auto narrow = [](int64_t &channels) {
    return channels > 16 && (channels = fewerChannels(channels)) > 0;
  };
  return halve(choices.stageChannels, 8) || lower(choices.stagedAxes, 1) ||
         lower(choices.shiftedAxes, 1) || lower(choices.phaseAxes, 1) ||
         halve(choices.tilePositions, 64) || narrow(choices.tileChannels) ||
         lower(choices.shiftedAxes, 0) || lower(choices.stagedAxes, 0) ||
         lower(choices.phaseAxes, 0) || halve(choices.tilePositions, 16);
}

/// Shrinks the choices until they fit, or else starts from the leanest. Returns whether any fit.
bool makeFit(Choices &choices, const Geometry &geometry, const Gpu &gpu) {
  for (Choices trial : {choices, Choices{.arithmetic = choices.arithmetic, .loaderWarps = 4}}) {
    do {
      if (Tiling(Filters(geometry, trial), trial, gpu).fits()) {
        choices = trial;
        return true;
      }
    } while (shrink(trial));
  }
  return false;
}

class ConvolutionPlan : public KernelPlan {
public:
  ConvolutionPlan(const KernelRegion &region, const Gpu &gpu, Geometry geometry,
                  const Choices &choices)
      : region(region), gpu(gpu), geometry(std::move(geometry)), choices(choices) {}

  void emit(TileProgram &program) const override {
    Filters filters(geometry, choices);
    emitConvolution(program, region, Tiling(filters, choices, gpu), gpu);
  }

private:
  const KernelRegion &region;
  Gpu gpu;
  Geometry geometry;
  Choices choices;
};

ContractOp contractionOf(const KernelRegion &region) {
  return cast<ContractOp>(region.mainOps().front());
}

bool accepts(const KernelRegion &region) {
  return llvm::is_contained({RegionKind::Contract, RegionKind::ContractFolds}, region.kind()) &&
         contractionOf(region).getProductClass() == ProductClass::Convolution &&
         llvm::none_of(region.op().getOps<FoldOp>(), [](FoldOp fold) { return fold.getInlined(); });
}

/// The contraction family's TMA boxes serve a few taps along the last axis, for many channels. Its
/// tiles suit up to 128 outputs, or more than 192.
bool isMoreThanAWindow(const Geometry &geometry) {
  int64_t outputs = geometry.outputChannels.size();
  const Axis &x = geometry.axes.back();
  return llvm::any_of(ArrayRef(geometry.axes).drop_back(),
                      [](const Axis &axis) { return axis.taps > 1; }) ||
         (x.taps > 1 && (x.stride > 1 || x.taps > 3 || geometry.inputChannels.size() < 64 ||
                         (outputs > 128 && outputs <= 192)));
}

/// Whether the loader serves such a convolution better than TMA does. It evaluates a prologue
/// beside the products and not between them, and takes any alignment and element type.
bool loadsBetter(const Geometry &geometry) {
  std::optional<Access> heaviest;
  for (ReadOp read : geometry.input->getOps<ReadOp>())
    if (Access access = Access::of(read); !heaviest || access.footprint > heaviest->footprint)
      heaviest = access;
  const Axis &x = geometry.axes.back();
  if (!heaviest || !x.dim || heaviest->strides[*x.dim] != 1 || geometry.inputChannels.dims.empty())
    return false;
  Value operand = emittedValues(*geometry.input)[0];
  if (heaviest->footprint <= kSmallInputBytes)
    return !operand.getDefiningOp<ReadOp>();
  return heaviest->elementBytes != tile::bytesOf(operand.getType()) ||
         heaviest->strides[geometry.inputChannels.dims.back()] * heaviest->elementBytes % 16 != 0;
}

bool prefers(const KernelRegion &region) {
  Geometry geometry = Geometry::of(contractionOf(region));
  if (geometry.hasPhases() || region.kind() == RegionKind::ContractFolds)
    return true;
  std::optional<unsigned> fastest =
      Access::of(region.op()->getResult(0), region.outputs().front().map,
                 extentsOf(contractionOf(region).getResult()))
          .fastestDim();
  return fastest && (geometry.axes.back().dims() >> *fastest & 1) != 0 &&
         (isMoreThanAWindow(geometry) || loadsBetter(geometry));
}

/// Declares the knob `arithmetic`, and gives the best choices for its value.
Choices chooseArithmetic(KnobSet &knobs, ContractOp op, const Geometry &geometry,
                         const FamilyOptions &options) {
  auto search = [&](tile::Arithmetic arithmetic) {
    return Search(geometry, options.gpu).run(arithmetic);
  };
  Type operand = emittedValues(op.getLhs())[0].getType();
  if (!operand.isF32() || options.precision == Precision::Fp32)
    return search(contraction::chooseArithmetic(knobs, options.precision, op.getProductClass(),
                                                operand, /*canScale=*/false))
        .first;

  // Scaled f16 has TF32's mantissa at twice the rate, but a narrower range, so it must earn its
  // place.
  auto [rounded, roundedCycles] = search(tile::Arithmetic::Tf32);
  auto [scaled, scaledCycles] = search(tile::Arithmetic::F16);
  std::string name =
      knobs.choice("arithmetic", scaledCycles < 0.88 * roundedCycles ? "f16" : "tf32",
                   {"tf32", "f16", "tf32x3", "f16x3", "bf16x3"}, {"tf32", "f16"});
  return name == "tf32"  ? rounded
         : name == "f16" ? scaled
                         : search(*tile::symbolizeArithmetic(name)).first;
}

std::unique_ptr<KernelPlan> plan(const KernelRegion &region, const FamilyOptions &options,
                                 KnobSet &knobs) {
  ContractOp op = contractionOf(region);
  Geometry geometry = Geometry::of(op);
  bool meetsDemands = geometry.accept(FoldDemands::of(region.op()));
  Choices choices = declareKnobs(knobs, chooseArithmetic(knobs, op, geometry, options), geometry);
  if (!meetsDemands || !makeFit(choices, geometry, options.gpu)) {
    (void)knobs.reject("no tile fits its folds and its prologue");
    return nullptr;
  }
  return std::make_unique<ConvolutionPlan>(region, options.gpu, std::move(geometry), choices);
}

} // namespace
} // namespace kix::convolution

kix::Fit kix::fitConvolutionFolds(ContractOp contract, const FoldDemands &demands, const Gpu &gpu) {
  using namespace convolution;
  Geometry geometry = Geometry::of(contract);
  // What fits with this arithmetic fits with any.
  Choices choices{tile::Arithmetic::Tf32x3};
  if (!geometry.accept(demands) || !makeFit(choices, geometry, gpu))
    return Fit::None;
  return geometry.hasTaps() || geometry.hasPhases() || geometry.pools() ? Fit::Good : Fit::Poor;
}

const kix::Family kix::convolutionFamily{"convolution", convolution::accepts, convolution::plan,
                                         convolution::prefers};
