// How a convolution is cut into jobs, stages and products.
//
// Every convolution becomes one of stride 1 over a grid of *steps*, whose rows lie end to end. A
// loader puts one *slot* of channels in shared memory for each place of the grid. A tap along the
// last two axes is then only a *shift* of the first slot that a product reads. What no shift can
// reach (the other axes' taps, a stride's residues) is loaded as further *copies* of the channels.
// The outputs of one step, its *phases*, are further rows of the weights.
#pragma once

#include "Geometry.h"

#include "../Workload.h"

namespace kix::convolution {

/// The bytes of a slot that one wgmma takes.
constexpr int64_t kStepBytes = 32;

/// With more shared memory than this, an SM has so little L1 left that few loads can be in flight.
constexpr int64_t kModestSharedBytes = int64_t(196) * 1024;

/// The knobs. Sizes are upper limits.
struct Choices {
  tile::Arithmetic arithmetic = tile::Arithmetic::Tf32;
  int64_t warpgroups = 2;
  /// Whether warpgroups share the weights, and not the positions.
  bool sideBySide = false;
  int64_t occupancy = 1;
  int64_t loaderWarps = 8;
  int64_t tileChannels = 128;
  /// For each warpgroup.
  int64_t tilePositions = 256;
  /// The steps of a row that a tile takes. With 0, tiles are stretches of the whole grid.
  int64_t strip = 0;
  /// How many neighbouring outputs become phases of one step.
  int64_t foldY = 1;
  int64_t foldZ = 1;
  /// How many of the last axes have all their phases in one tile.
  int64_t phaseAxes = 1;
  /// How many of the last axes take their taps by shifts.
  int64_t shiftedAxes = 2;
  /// How many of the last axes have all their copies in one stage.
  int64_t stagedAxes = 3;
  int64_t stageChannels = 8;
  int64_t stages = 4;
  /// Whether CTAs with many jobs each draw them from a counter, in order.
  bool queue = true;
  /// Whether two warpgroups take turns at the tensor cores.
  bool turns = true;
};

struct AxisTiling {
  const Axis *axis = nullptr;
  int64_t fold = 1;
  int64_t phases = 1;
  int64_t steps = 1;
  /// Tap `t` of the step's output `f` is `copy + shift · period = f + t`.
  int64_t period = 1;
  int64_t copies = 1;
  int64_t shifts = 1;
  /// Either 1 or all of them. Jobs and stages go through the others.
  int64_t tilePhases = 1;
  int64_t stageCopies = 1;

  int64_t halo() const { return (shifts - 1) * axis->dilation; }
  /// The steps with their halo, less the padding that the next row's start can stand in for.
  int64_t pitch() const;
  /// The fewest steps that make whole windows of a pool.
  int64_t stepsPerWindow() const { return axis->window / std::gcd(axis->window, phases); }
  bool hasWeights(int64_t phase, int64_t copy, int64_t shift) const;
};

/// One product of a stage. Those whose weights are all zero are left out.
struct Product {
  int64_t block;
  int64_t shiftY;
  int64_t shiftX;
  /// Which `kStepBytes` of a slot it takes.
  int64_t piece;
};

/// The weights' side of a tile. Its rows count the channels fastest, then the phases from the first
/// axis to the last, and come in *blocks* of one accumulator each.
struct Filters {
  Filters(const Geometry &geometry, const Choices &choices);

  const AxisTiling &x() const { return axes.back(); }
  const AxisTiling &y() const { return axes.end()[-2]; }
  int64_t tilePhases() const;
  /// The steps of all but the last two axes.
  int64_t planes() const;
  /// The extents of a slot: each axis's copies, then channels.
  llvm::SmallVector<int64_t, 5> slotShape() const;
  /// What a job's stages go through: channels, then each axis's other copies.
  llvm::SmallVector<int64_t, 5> stageShape() const;
  /// What the jobs of one place go through: each axis's other phases, then channels.
  llvm::SmallVector<int64_t, 5> jobShape() const;

  const Geometry &geometry;
  llvm::SmallVector<AxisTiling, 4> axes;
  int64_t terms = 1;
  /// The elements in `kStepBytes`.
  int64_t pieceWidth = 8;
  int64_t channels = 0;
  int64_t blockRows = 0;
  int64_t blocks = 0;
  int64_t stageChannels = 0;
  /// The elements of a slot, padded to whole pieces.
  int64_t slotWidth = 0;
  int64_t stagesPerJob = 0;
  int64_t jobsPerPlace = 0;
  /// An axis whose two phases go to different jobs, and whose copies to different stages. Those
  /// then count slowest, and a job runs only the stages of the copies that its phase needs.
  std::optional<size_t> skippingAxis;
  std::array<Interval, 2> neededCopies;
  int64_t stagesPerCopy = 0;
  /// Whether each stage's sums are added to f32 totals.
  bool promotes = false;
  /// Whether f32 values are scaled into the range of f16: the weights by row, the input by tile.
  bool scales = false;
  llvm::SmallVector<Product> products;
  /// A stage's weights are packed as `lines` matrices, each of a few products' terms side by side.
  int64_t piecesPerLine = 0;
  int64_t lines = 0;

private:
  void findSkippedStages();
  void listProducts();
};

/// The positions' side of a tile, and what the two sides leave of an SM.
struct Tiling {
  Tiling(const Filters &filters, const Choices &choices, const Gpu &gpu);

  bool fits() const { return ringDepth > 0 && stagesAhead > 0; }
  bool isFlat() const { return rows == 0; }
  /// Whether a tile holds whole rows of the output, with none missing between them.
  bool holdsWholeRows() const;
  int64_t jobs() const;
  int64_t weightBytes() const;
  int64_t inputBytes() const;
  int64_t slotBytes() const;
  /// Of all the CTAs on an SM.
  int64_t sharedBytes() const;
  /// What one round of the epilogue takes.
  int64_t stagedChannels() const {
    return filters.channels / (filters.geometry.holdsAllChannels ? 1 : rounds);
  }
  int64_t stagedPositions() const {
    return positions / (filters.geometry.holdsAllChannels ? rounds : 1);
  }
  /// Whether a thread holds all phases of the last axis, and so can stage them in output order.
  bool interleavesPhases() const;
  /// The room for one phase of a staged channel.
  int64_t phasePitch() const;
  /// The row length of the matrix through which sums reach the epilogue.
  int64_t stagingPitch() const;

  const Filters &filters;
  Choices choices;

  int64_t pitch = 0;
  /// Unless it is flat, a tile is a box of steps.
  int64_t rows = 0;
  int64_t columns = 0;
  /// Flat tiles; or planes, bands of rows, and strips of columns.
  llvm::SmallVector<int64_t, 3> places;
  int64_t positions = 0;
  int64_t slots = 0;
  /// A block's positions take this many wgmmas of this width.
  int64_t spans = 1;
  int64_t spanWidth = 0;

  /// The epilogue takes the channels in 2 or 4 rounds, or all of them in a round for each span.
  int64_t rounds = 2;
  int64_t ringDepth = 0;
  int64_t consumerRegisters = 0;
  int64_t loaderRegisters = 0;
  /// The loader's warps lie along the slots, or else along the channels.
  int64_t warpsAlongSlots = 0;
  /// How many stages' loads are in flight together.
  int64_t stagesAhead = 0;

  /// What each of the loader's threads holds of a stage.
  int64_t slotsPerThread() const { return ceilDiv(slots, warpsAlongSlots * tile::kWarpSize); }
  int64_t valuesPerSlot() const {
    return filters.slotWidth * warpsAlongSlots / choices.loaderWarps;
  }

private:
  void cutFlat(int64_t mostPositions, int64_t unit, int64_t ctas);
  bool cutBoxes(int64_t mostPositions, int64_t unit);
  void planSharedMemory(const Gpu &gpu);
  void planLoader();
};

} // namespace kix::convolution
