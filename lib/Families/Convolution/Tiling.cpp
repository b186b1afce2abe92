#include "Tiling.h"

#include "../Contraction/Emission.h"

using namespace mlir;

namespace kix::convolution {
namespace {

constexpr int64_t kRegistersPerSm = 65536;
/// For the epilogue's values, addresses, masks and counters.
constexpr int64_t kConsumerSpare = 48;
constexpr int64_t kMostSums = 144;
/// For the terms and masks of a fold in parts.
constexpr int64_t kFoldSpare = 24;
constexpr int64_t kLoaderSpare = 22;
constexpr int64_t kRegistersPerSlot = 2;
constexpr int64_t kMostStagesAhead = 8;
/// The tensor cores truncate as they add. With one term, that shows only in sums this long.
constexpr int64_t kLongestRun = 16384;
/// Bounds the code of a stage, and the box of its weights.
constexpr int64_t kMostPieces = 256;
/// For the job queue, which pushes the ring to its next alignment, and the loader's largest values.
constexpr int64_t kExchangeBytes = 1024 + 64;
constexpr int64_t kMostStagedSums = 16384;

int64_t roundUp(int64_t value, int64_t unit) { return ceilDiv(value, unit) * unit; }

/// The size of the fewest equal parts of at most `limit`, as a multiple of `unit` if there is room.
int64_t balanced(int64_t total, int64_t limit, int64_t unit = 1) {
  if (total <= limit)
    return total;
  unit = limit >= unit ? unit : 1;
  return roundUp(ceilDiv(total, ceilDiv(total, limit / unit * unit)), unit);
}

/// Sets `digits` to those of `number`, last one fastest. Returns whether it is within `shape`.
bool toDigits(int64_t number, ArrayRef<int64_t> shape, SmallVectorImpl<int64_t> &digits) {
  digits.resize(shape.size());
  for (size_t dim = shape.size(); dim-- > 0; number /= shape[dim])
    digits[dim] = number % shape[dim];
  return number == 0;
}

} // namespace

int64_t AxisTiling::pitch() const {
  int64_t leading = axis->unpadded.low / fold;
  int64_t trailing = steps + halo() - ceilDiv(axis->unpadded.high + 1, fold);
  return steps + halo() - std::clamp<int64_t>(std::min(leading, trailing), 0, halo());
}

bool AxisTiling::hasWeights(int64_t phase, int64_t copy, int64_t shift) const {
  int64_t tap = copy + shift * period - phase / axis->phases;
  return tap >= 0 && tap < axis->taps && axis->hasWeights[phase % axis->phases * axis->taps + tap];
}

Filters::Filters(const Geometry &geometry, const Choices &choices)
    : geometry(geometry), terms(tile::termCount(choices.arithmetic)),
      pieceWidth(contraction::Depth{choices.arithmetic}.leastWidth()) {
  int64_t fromLast = std::ssize(geometry.axes);
  int64_t depth = geometry.inputChannels.size();
  for (const Axis &axis : geometry.axes) {
    --fromLast;
    AxisTiling &tiling = axes.emplace_back(&axis);
    bool isTiled = fromLast < choices.phaseAxes || axis.window > 1;
    bool isKept = geometry.foldedAxes != 0 && std::cmp_greater_equal(fromLast, geometry.foldedAxes);
    if (isTiled && axis.canFold() && !isKept)
      tiling.fold = fromLast == 1 ? choices.foldY : fromLast == 2 ? choices.foldZ : 1;
    if (fromLast >= 2)
      tiling.fold = std::lcm(tiling.fold, axis.window / std::gcd(axis.window, axis.phases));
    tiling.phases = axis.phases * tiling.fold;
    tiling.steps = ceilDiv(axis.extent, tiling.phases);
    int64_t span = axis.taps + tiling.fold - 1;
    tiling.period = fromLast < choices.shiftedAxes ? axis.stride * tiling.fold : span;
    tiling.copies = std::min(tiling.period, span);
    tiling.shifts = ceilDiv(span, tiling.period);
    tiling.tilePhases = isTiled ? tiling.phases : 1;
    tiling.stageCopies = fromLast < choices.stagedAxes ? tiling.copies : 1;
    depth *= axis.taps;
  }
  channels = std::max<int64_t>(ceilToPowerOfTwo(geometry.outputChannels.size()), 16);
  if (!geometry.holdsAllChannels)
    channels = std::min(channels, choices.tileChannels);
  blockRows = contraction::kWarpgroupRows * (choices.sideBySide ? 1 : choices.warpgroups);
  blocks = ceilDiv(channels * tilePhases(), blockRows);
  stageChannels = balanced(geometry.inputChannels.size(), choices.stageChannels,
                           std::min(choices.stageChannels, pieceWidth));
  slotWidth = roundUp(productOf(slotShape()), pieceWidth);
  stagesPerJob = productOf(stageShape());
  jobsPerPlace = productOf(jobShape());
  findSkippedStages();
  promotes = stagesPerJob > 1 && (terms > 1 || depth > kLongestRun);

  scales =
      contraction::needsScaling(choices.arithmetic, emittedValues(*geometry.input)[0].getType());

  if (blocks * y().shifts * x().shifts * slotWidth <= 4 * kMostPieces * pieceWidth)
    listProducts();
  int64_t pieces = std::ssize(products) * terms;
  piecesPerLine = pieces == 1 ? 1 : roundUp(pieces, 4) * 8 > roundUp(pieces, 2) * 9 ? 2 : 4;
  lines = pieces > kMostPieces ? 0 : ceilDiv(pieces, piecesPerLine);
}

int64_t Filters::tilePhases() const {
  int64_t count = 1;
  for (const AxisTiling &tiling : axes)
    count *= tiling.tilePhases;
  return count;
}

int64_t Filters::planes() const {
  int64_t count = 1;
  for (const AxisTiling &tiling : ArrayRef(axes).drop_back(2))
    count *= tiling.steps;
  return count;
}

SmallVector<int64_t, 5> Filters::slotShape() const {
  SmallVector<int64_t, 5> shape;
  for (const AxisTiling &tiling : axes)
    shape.push_back(tiling.stageCopies);
  shape.push_back(stageChannels);
  return shape;
}

SmallVector<int64_t, 5> Filters::stageShape() const {
  SmallVector<int64_t, 5> shape{ceilDiv(geometry.inputChannels.size(), stageChannels)};
  for (const AxisTiling &tiling : axes)
    shape.push_back(tiling.copies / tiling.stageCopies);
  return shape;
}

SmallVector<int64_t, 5> Filters::jobShape() const {
  SmallVector<int64_t, 5> shape;
  for (const AxisTiling &tiling : axes)
    shape.push_back(tiling.phases / tiling.tilePhases);
  shape.push_back(ceilDiv(geometry.outputChannels.size(), channels));
  return shape;
}

void Filters::findSkippedStages() {
  stagesPerCopy = stagesPerJob;
  const AxisTiling *found = llvm::find_if(axes, [](const AxisTiling &tiling) {
    return tiling.phases == 2 && tiling.tilePhases == 1 && tiling.stageCopies < tiling.copies &&
           tiling.shifts == 1;
  });
  if (found == axes.end())
    return;
  skippingAxis = found - axes.begin();
  stagesPerCopy /= found->copies;
  for (int64_t phase : {0, 1}) {
    Interval &needed = neededCopies[phase] = Interval::below(found->copies);
    while (needed.low < needed.high && !found->hasWeights(phase, needed.low, 0))
      ++needed.low;
    while (needed.low < needed.high && !found->hasWeights(phase, needed.high, 0))
      --needed.high;
  }
}

void Filters::listProducts() {
  SmallVector<int64_t, 5> slot = slotShape();
  SmallVector<int64_t, 5> phaseShape, phase, copy;
  for (const AxisTiling &tiling : llvm::reverse(axes))
    phaseShape.push_back(tiling.tilePhases);

  // All jobs and stages run the same products, so one is kept if any of them needs it.
  auto meets = [&](size_t number, int64_t shift) {
    const AxisTiling &tiling = axes[number];
    for (int64_t r = phase[axes.size() - 1 - number]; r < tiling.phases; r += tiling.tilePhases)
      for (int64_t c = copy[number]; c < tiling.copies; c += tiling.stageCopies)
        if (tiling.hasWeights(r, c, shift))
          return true;
    return false;
  };
  auto isNeeded = [&](const Product &product) {
    int64_t row = product.block * blockRows;
    int64_t element = product.piece * pieceWidth;
    for (int64_t r = row / channels;
         r * channels < row + blockRows && toDigits(r, phaseShape, phase); ++r)
      for (int64_t c = element / stageChannels; c * stageChannels < element + pieceWidth &&
                                                toDigits(c, ArrayRef(slot).drop_back(), copy);
           ++c)
        if (llvm::all_of(llvm::seq(axes.size()), [&](size_t number) {
              size_t fromLast = axes.size() - 1 - number;
              return meets(number, fromLast == 0   ? product.shiftX
                                   : fromLast == 1 ? product.shiftY
                                                   : 0);
            }))
          return true;
    return false;
  };
  for (int64_t block = 0; block < blocks; ++block) {
    size_t before = products.size();
    for (int64_t shiftY = 0; shiftY < y().shifts; ++shiftY)
      for (int64_t shiftX = 0; shiftX < x().shifts; ++shiftX)
        for (int64_t piece = 0; piece < slotWidth / pieceWidth; ++piece)
          if (Product product{block, shiftY, shiftX, piece}; isNeeded(product))
            products.push_back(product);
    // A product of zeros clears a block that no tap reaches.
    if (products.size() == before)
      products.push_back({block, 0, 0, 0});
  }
}

Tiling::Tiling(const Filters &filters, const Choices &choices, const Gpu &gpu)
    : filters(filters), choices(choices) {
  int64_t consumerWarps = choices.warpgroups * tile::kWarpgroupWarps;
  int64_t warps = consumerWarps + choices.loaderWarps;
  int64_t entry = std::min<int64_t>(
      kRegistersPerSm / (warps * tile::kWarpSize * choices.occupancy) / 8 * 8, 248);
  int64_t spare = kConsumerSpare + (filters.geometry.foldedAxes != 0 ? kFoldSpare : 0);
  // Each block's two rows have an inverse scale and a factor. The spare covers those of two blocks.
  if (filters.scales && filters.blocks > 2)
    spare += 4 * filters.blocks;
  int64_t mostSums =
      std::min((entry * warps - 64 * choices.loaderWarps) / consumerWarps - spare, kMostSums);
  int64_t copies = filters.blocks * (filters.promotes ? 2 : 1);
  int64_t width = std::min(choices.tilePositions, mostSums * 2 / copies / 8 * 8);
  if (width < 8 || filters.lines == 0)
    return;

  // ptxas wants one wgmma's sums to fit the registers that the kernel starts with.
  int64_t widest = std::min<int64_t>((entry - 32) * 2, 256);
  int64_t sharers = choices.sideBySide ? choices.warpgroups : 1;
  if (filters.geometry.holdsAllChannels)
    widest = std::clamp<int64_t>(kMostStagedSums / choices.occupancy /
                                     (filters.channels * filters.tilePhases() * sharers) / 8 * 8,
                                 8, widest);
  int64_t unit = 8 * ceilDiv(width, widest);
  int64_t mostPositions = width / unit * unit * sharers;
  pitch = filters.x().pitch();
  if (choices.strip == 0 && !filters.geometry.needsBoxes())
    cutFlat(mostPositions, 8 * sharers, gpu.sms * choices.occupancy);
  else if (!cutBoxes(mostPositions, 8 * sharers))
    return;
  spans = ceilDiv(positions / sharers, widest);
  spanWidth = roundUp(ceilDiv(positions / sharers, spans), 8);
  positions = spans * spanWidth * sharers;
  if (isFlat())
    places = {ceilDiv(places[0], positions)};
  slots = roundUp(positions + filters.y().halo() * pitch + filters.x().halo(), 8);

  consumerRegisters = std::max<int64_t>(roundUp(copies * spans * spanWidth / 2 + spare, 8), 96);
  loaderRegisters = std::min<int64_t>(
      (entry * warps - consumerRegisters * consumerWarps) / choices.loaderWarps / 8 * 8, entry);
  consumerRegisters = std::min<int64_t>(
      (entry * warps - loaderRegisters * choices.loaderWarps) / consumerWarps / 8 * 8, 248);
  planSharedMemory(gpu);
  planLoader();
}

/// Leaves the length of the whole grid in `places`.
void Tiling::cutFlat(int64_t mostPositions, int64_t unit, int64_t ctas) {
  const AxisTiling &y = filters.y();
  int64_t total = ((filters.planes() - 1) * y.pitch() + y.steps - 1) * pitch + filters.x().steps;
  int64_t tiles = ceilDiv(total, mostPositions);
  // More and smaller tiles cost nothing while they fill the last wave.
  int64_t each = filters.geometry.groups.size() * filters.jobsPerPlace;
  if (tiles * each * 2 > ctas)
    tiles = roundUp(tiles * each, ctas) / each;
  positions = roundUp(ceilDiv(total, tiles), unit);
  places = {total};
}

bool Tiling::cutBoxes(int64_t mostPositions, int64_t unit) {
  const AxisTiling &x = filters.x();
  const AxisTiling &y = filters.y();
  int64_t leastRows = y.stepsPerWindow();
  int64_t leastColumns = x.stepsPerWindow();
  // A thread reads a window's row as one vector.
  int64_t pitchUnit = std::gcd<int64_t>(leastColumns, 2);
  pitch = roundUp(pitch, pitchUnit);
  int64_t strip = choices.strip == 0 ? mostPositions : choices.strip;
  columns = x.steps;
  if (columns > strip || (leastRows - 1) * pitch + columns > mostPositions) {
    int64_t most =
        std::min(strip,
                 (mostPositions - (leastRows - 1) * roundUp(x.halo(), pitchUnit)) / leastRows) /
        leastColumns;
    if (most < 1)
      return false;
    columns = leastColumns * balanced(ceilDiv(x.steps, leastColumns), most,
                                      8 / std::gcd<int64_t>(leastColumns, 8));
    pitch = roundUp(columns + x.halo(), pitchUnit);
  }
  rows = leastRows *
         balanced(ceilDiv(y.steps, leastRows), ((mostPositions - columns) / pitch + 1) / leastRows);
  positions = roundUp((rows - 1) * pitch + columns, unit);
  places = {filters.planes(), ceilDiv(y.steps, rows), ceilDiv(x.steps, columns)};
  return true;
}

void Tiling::planSharedMemory(const Gpu &gpu) {
  int64_t room =
      contraction::Crew{.occupancy = choices.occupancy}.sharedBytes(gpu) - kExchangeBytes;
  auto planWith = [&](int64_t count) {
    rounds = count;
    ringDepth =
        std::min(choices.stages, (room - stagedChannels() * stagingPitch() * 4) / slotBytes());
    return std::pair(std::min<int64_t>(ringDepth, 3), sharedBytes() <= kModestSharedBytes);
  };
  if (filters.geometry.holdsAllChannels)
    planWith(spans);
  else
    planWith(planWith(4) > planWith(2) ? 4 : 2);
}

int64_t Tiling::slotBytes() const {
  return roundUp(weightBytes() + inputBytes() + (filters.scales ? 1 : 0), 1024);
}

int64_t Tiling::sharedBytes() const {
  // The driver keeps another 1 KiB for each.
  return (ringDepth * slotBytes() + stagedChannels() * stagingPitch() * 4 + kExchangeBytes + 1024 +
          128) *
         choices.occupancy;
}

void Tiling::planLoader() {
  // A thread writes 16 bytes at once. Warps that split the channels each find the slots' addresses.
  int64_t vector = filters.pieceWidth / 2;
  auto work = [&] { return slotsPerThread() * (valuesPerSlot() + 3); };
  std::pair<int64_t, int64_t> best{INT64_MAX, 0};
  for (int64_t across = 1; across <= choices.loaderWarps; across *= 2) {
    warpsAlongSlots = choices.loaderWarps / across;
    if (across == 1 || filters.stageChannels % (vector * across) == 0)
      best = std::min(best, std::pair(work(), warpsAlongSlots));
  }
  warpsAlongSlots = best.second;

  int64_t reads =
      std::max<int64_t>(std::ssize(llvm::to_vector(filters.geometry.input->getOps<ReadOp>())), 1);
  int64_t values = valuesPerSlot() * (slotsPerThread() + reads - 1);
  int64_t free = loaderRegisters - kLoaderSpare - (filters.scales ? 2 : 0) -
                 kRegistersPerSlot * slotsPerThread();
  stagesAhead = std::clamp<int64_t>(free / values, 0, kMostStagesAhead);
  while (stagesAhead > 0 && filters.stagesPerCopy % stagesAhead != 0)
    --stagesAhead;
}

bool Tiling::holdsWholeRows() const {
  const AxisTiling &x = filters.x();
  const AxisTiling &y = filters.y();
  return !isFlat() && columns == x.steps && x.tilePhases == x.phases && y.tilePhases == y.phases;
}

int64_t Tiling::jobs() const {
  return filters.geometry.groups.size() * productOf(places) * filters.jobsPerPlace;
}

int64_t Tiling::weightBytes() const {
  return filters.lines * filters.piecesPerLine * filters.blockRows * kStepBytes;
}

int64_t Tiling::inputBytes() const {
  return slots * filters.terms * filters.slotWidth / filters.pieceWidth * kStepBytes;
}

bool Tiling::interleavesPhases() const {
  int64_t phases = filters.x().tilePhases;
  return phases % 2 == 0 &&
         filters.channels * filters.tilePhases() / phases % filters.blockRows == 0;
}

int64_t Tiling::phasePitch() const {
  // Neighbouring lanes read from the phases in turn.
  bool alternates = filters.x().tilePhases > 1 && !interleavesPhases();
  return alternates ? roundUp(stagedPositions() - 16, 32) + 16 : stagedPositions();
}

int64_t Tiling::stagingPitch() const {
  // The lanes that write at once hold a few channels, which must lie in different banks.
  int64_t skew = interleavesPhases() ? 16 : 8;
  return roundUp(filters.tilePhases() * phasePitch() - skew, 32) + skew;
}

} // namespace kix::convolution
