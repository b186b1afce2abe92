// The contraction family's knobs and defaults. Sizes are upper limits, which shrink to fit the
// problem, the registers and shared memory, so every schedule applies at every shape.

#include "../Workload.h"
#include "EvaluatedColumns.h"
#include "Packing.h"
#include "TileCost.h"

#include "kix/Families/TensorFamilies.h"

using namespace mlir;

namespace kix::contraction {
namespace {

/// For addresses, ring positions and loop counters.
constexpr int64_t kSpareRegisters = 40;
/// Packing costs a pass over the operand, and streaming slows each product a little. So packing
/// pays from this many columns on: for three f16 products, and for other arithmetics.
constexpr int64_t kColumnsThatRepaySplitting = 2560;
constexpr int64_t kColumnsThatRepayPacking = 512;
/// Up to here a product of single terms waits for its stores, however its operands come.
constexpr int64_t kDepthBoundByStores = 512;

/// The barriers of the evaluated columns' ring, and their exchanges between warps.
constexpr int64_t kEvaluatorBytes = 4096;

/// For each SM, to reach the bandwidth of DRAM.
constexpr int64_t kBytesInFlight = int64_t(112) * 1024;

/// The reads that differ along both the rows and the depth, and so make up an operand's traffic.
SmallVector<ReadOp> largeReads(Region &body, const ProductDims &dims) {
  auto varies = [](ReadOp read, const DimGroup &group) {
    return group.dims.empty() || !read.getSymbols().empty() ||
           llvm::any_of(group.dims,
                        [&](unsigned dim) { return read.getMap().isFunctionOfDim(dim); });
  };
  return llvm::filter_to_vector(body.getOps<ReadOp>(), [&](ReadOp read) {
    return !isInternal(read) && varies(read, dims.rows) && varies(read, dims.depth);
  });
}

/// Whether an operand takes each element several times, as a convolution's taps do.
bool repeats(Region &body) {
  int64_t elements = 0;
  for (ReadOp read : body.getOps<ReadOp>())
    elements += Access::of(read).footprint / elementBytesOf(read.getSource());
  return elements != 0 && distinctPointsOf(body) * 2 >= elements * 3;
}

std::optional<DirectOperand> findDirect(Region &body, const DimGroup &side, const DimGroup &depth) {
  ReadOp read = plainReadOf(body);
  if (std::optional<MatrixView> view = MatrixView::of(read, side, depth))
    return DirectOperand{*view};
  std::optional<MatrixView> view = MatrixView::of(read, depth, side);
  return view && !read.getType().isF32() ? std::optional(DirectOperand{*view, true}) : std::nullopt;
}

class Planner {
public:
  Planner(const KernelRegion &region, const FamilyOptions &options, KnobSet &knobs)
      : op(cast<ContractOp>(region.mainOps().front())), options(options), knobs(knobs),
        plan(std::make_unique<ContractionPlan>(region, options.gpu)),
        element(emittedValues(op.getLhs())[0].getType()), whole(FoldDemands::of(region.op()).whole),
        isAccurate(options.precision == Precision::Fp32 ||
                   (options.precision == Precision::Eager &&
                    op.getProductClass() == ProductClass::Matmul)) {}

  std::unique_ptr<KernelPlan> run() {
    chooseOperands();
    chooseDepth();
    chooseTile();
    chooseDirect();
    chooseEvaluation();
    chooseOrder();
    chooseRing();
    return std::move(plan);
  }

private:
  bool prefersStreaming(const ProductDims &written) {
    bool lhsIsLarger = written.rows.size() >= written.columns.size();
    Region &larger = lhsIsLarger ? op.getLhs() : op.getRhs();
    ProductDims seen = lhsIsLarger ? written : ProductDims::of(op.getRhs(), op.getLhs());
    if (!element.isF32() && findDirect(larger, seen.rows, seen.depth))
      return false;
    SmallVector<ReadOp> large = largeReads(larger, seen);
    if (large.size() != 1 || costOf(larger) > 8 || !Window::find(large[0], seen))
      return seen.columns.size() <= 128;
    if (!isAccurate && seen.depth.size() <= kDepthBoundByStores)
      return true;
    bool splitsToF16 = isAccurate && options.precision != Precision::Fp32;
    return seen.columns.size() <
           (splitsToF16 ? kColumnsThatRepaySplitting : kColumnsThatRepayPacking);
  }

  void chooseOperands() {
    // Packing would write out a convolution's input once for each tap.
    ProductDims written = ProductDims::of(op.getLhs(), op.getRhs());
    bool lhsIsLarger = written.rows.size() >= written.columns.size();
    bool lhsRepeats = repeats(op.getLhs());
    bool rhsRepeats = repeats(op.getRhs());
    bool convolves = lhsRepeats || rhsRepeats;
    StringRef feed = convolves || prefersStreaming(written) ? "streamed" : "packed";
    plan->streams = knobs.choice("feed", feed, {"packed", "streamed"},
                                 convolves ? ArrayRef(feed) : ArrayRef<StringRef>()) == "streamed";

    bool lhsIsRows = lhsRepeats != rhsRepeats ? lhsRepeats : lhsIsLarger;
    if (!plan->streams && std::min(written.rows.size(), written.columns.size()) >= kWarpgroupRows)
      lhsIsRows = !OutputOrder::of(plan->region, written.rows, written.columns).alongRows;
    StringRef side = lhsIsRows ? "lhs" : "rhs";
    lhsIsRows = knobs.choice("rows", side, {"lhs", "rhs"}, side) == "lhs";
    if (whole != 0) {
      bool holdsLhs = (whole & setOf(written.rows.dims)) != 0;
      bool holdsRhs = (whole & setOf(written.columns.dims)) != 0;
      holdsMatrix =
          (holdsLhs && holdsRhs) || (holdsLhs ? written.rows : written.columns).size() > 128;
      lhsIsRows = holdsMatrix ? lhsIsLarger : holdsRhs;
    }
    plan->rowOperand = lhsIsRows ? &op.getLhs() : &op.getRhs();
    plan->columnOperand = lhsIsRows ? &op.getRhs() : &op.getLhs();
    dims = ProductDims::of(*plan->rowOperand, *plan->columnOperand);
    plan->batch = dims.batch;
    plan->rows = dims.rows;
    plan->columns = dims.columns;
    if (plan->streams)
      chooseWindow();
  }

  void chooseWindow() {
    reads = largeReads(*plan->rowOperand, dims);
    if (!knobs.flag("window", true) || reads.size() != 1)
      return;
    // Tiles and lines end with the window's axes, which must not be so short as to waste them.
    std::optional<Window> window = Window::find(reads[0], dims);
    auto fills = [](int64_t part, int64_t all, int64_t unit) {
      return part == all || part * 4 >= ceilDiv(part, unit) * unit * 3;
    };
    if (!window || !fills(window->rows().size(), dims.rows.size(), kWarpgroupRows) ||
        !fills(window->lineDepth().size(), dims.depth.size(), 8))
      return;
    if (plan->region.kind() == RegionKind::ContractFolds &&
        window->rows().size() != dims.rows.size())
      return;
    if (holdsMatrix && dims.rows.size() > 128 && (!window->runsAlongRows() || window->taps() > 1))
      return;
    plan->window = window;
    plan->rows = window->rows();
    plan->otherRows = dims.rows.without(plan->rows.dims);
    plan->crew.producerWarps = window->usesTma() ? 1 : tile::kWarpgroupWarps;
  }

  void chooseDepth() {
    // Scaling a streamed operand takes longer than one f16 product saves over a TF32 one.
    tile::Arithmetic arithmetic = chooseArithmetic(knobs, options.precision, op.getProductClass(),
                                                   element, !plan->streams || isAccurate);
    plan->scalesStages = plan->streams && needsScaling(arithmetic, element);
    DimGroup inner = dims.depth;
    if (plan->window) {
      inner = plan->window->lineDepth();
    } else if (plan->streams && inner.dims.size() > 1) {
      // Lines along one dimension need no division to find their addresses.
      size_t longest = llvm::max_element(inner.extents) - inner.extents.begin();
      int64_t extent = inner.extents[longest];
      if (extent % 8 == 0 || extent > 32)
        inner = {{inner.dims[longest]}, {extent}};
    }
    Depth &depth = plan->depth = Depth::of(arithmetic, inner);
    depth.outer = plan->window ? plan->window->otherDepth() : dims.depth.without(inner.dims);
    // A window's panel holds a line's floats in at most 128 bytes.
    if (plan->streams)
      depth.width = std::min<int64_t>(depth.width, 32);

    // The tensor cores truncate as they add, so the error grows with the length of a run.
    int64_t run = depth.terms() == 1                             ? (element.isF32() ? 2048 : 8192)
                  : depth.termBytes() == 4 || plan->scalesStages ? 64
                                                                 : 128;
    SmallVector<int64_t> runs{run};
    if (depth.terms() == 2)
      runs = plan->scalesStages ? SmallVector<int64_t>{32, 64} : SmallVector<int64_t>{64, 128, 256};
    promoteAfter =
        knobs.integer("promote", run, {0, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192}, runs);
    if (promoteAfter >= depth.lines() * depth.width && !plan->scalesStages)
      promoteAfter = 0;
  }

  /// For a streamed operand: a thread's raw values and their terms, for 64 rows.
  int64_t operandRegisters(int64_t width) const {
    if (!plan->streams)
      return 0;
    const Depth &depth = plan->depth;
    int64_t values = width / 2;
    int64_t terms = values * depth.terms() * depth.termBytes() / 4;
    int64_t small =
        std::ssize(llvm::to_vector(plan->rowOperand->getOps<ReadOp>())) - std::ssize(reads);
    if (plan->window)
      return (terms + values / 2) * plan->window->taps() + small * width / 4;
    // Each direct load may need an address of its own.
    return std::max(terms, values) + values * std::ssize(reads) + small * width / 4;
  }

  /// For warpgroups that each hold `blocks` of 64 rows, and stream `width` of the depth at once.
  int64_t columnsThatFit(int64_t blocks, int64_t width) const {
    int64_t copies = promoteAfter != 0 || plan->scalesStages ? 2 : 1;
    int64_t free =
        plan->crew.consumerRegisters() - kSpareRegisters - blocks * operandRegisters(width);
    return std::min(free * 2 / (blocks * copies), plan->crew.mostColumns());
  }

  TileShape defaultTile() const {
    const Depth &depth = plan->depth;
    TileCost cost{plan->batch.size() * plan->otherRows.size(),
                  plan->rows.size(),
                  plan->columns.size(),
                  depth,
                  plan->streams,
                  plan->scalesStages,
                  options.gpu.sms};
    // Loads from global memory are hidden only by other warps, so they want several small CTAs.
    if (wantsSmallCtas())
      cost.sms *= 3;
    int64_t width =
        plan->scalesStages && plan->window ? 64 / plan->window->taps() : depth.leastWidth();
    return cost.fastest(
        [&](int64_t rows) {
          return wantsSmallCtas() && rows > kWarpgroupRows
                     ? 0
                     : columnsThatFit(ceilDiv(rows, 2 * kWarpgroupRows), width);
        },
        /*maySplit=*/whole == 0);
  }

  bool wantsSmallCtas() const {
    int64_t copies = promoteAfter != 0 || plan->scalesStages ? 2 : 1;
    return plan->streams && !plan->window && plan->columns.size() * copies <= 128;
  }

  /// The knob is a lower limit, since the matrix must fit.
  int64_t chooseCtasForWhole() {
    int64_t needed = holdsMatrix ? ctasForWhole(plan->rows.size(), plan->columns.size()) : 1;
    int64_t ctas = knobs.integer("cluster", needed, {1, 2, 3, 4, 5, 6, 7, 8},
                                 {needed, std::min<int64_t>(needed > 1 ? needed + 1 : 1, 8)});
    bool fits = options.gpu.residentClusters(static_cast<int>(ctas), 1) > 0;
    return holdsMatrix && fits ? std::max(ctas, needed) : needed;
  }

  void chooseTile() {
    Crew &crew = plan->crew;
    Depth &depth = plan->depth;
    TileShape best = defaultTile();
    int64_t rows = knobs.integer("tile_rows", best.rows, {64, 128, 256});
    int64_t columns =
        knobs.integer("tile_columns", best.columns, kTileColumns,
                      llvm::filter_to_vector(ArrayRef(kTileColumns), [&](int64_t count) {
                        return count < 2 * plan->columns.size() && count * 2 >= best.columns &&
                               count <= best.columns * 2;
                      }));
    plan->splits = knobs.integer("splits", best.splits, kSplits,
                                 llvm::filter_to_vector(ArrayRef(kSplits), [&](int64_t count) {
                                   return count == best.splits ||
                                          (best.splits > 1 && count * 2 >= best.splits &&
                                           count <= best.splits * 2);
                                 }));
    crew.warpgroups = std::min(knobs.integer("warpgroups", 2, {1, 2}), rows / kWarpgroupRows);
    bool isLight = plan->columns.size() <= 64 && promoteAfter == 0 && depth.terms() == 1;
    crew.occupancy = knobs.integer("occupancy",
                                   !wantsSmallCtas() ? 1
                                   : isLight         ? 4
                                                     : 3,
                                   {1, 2, 3, 4});
    crew.turns = knobs.flag("turns", plan->streams && plan->window && plan->columns.size() > 64);
    int64_t blocks = std::min<int64_t>(rows / kWarpgroupRows / crew.warpgroups, 2);

    // Give up CTAs, then rows, until at least a narrow tile fits the registers.
    int64_t wanted = balancedColumns(plan->columns.size(), columns);
    while (columnsThatFit(blocks, depth.leastWidth()) < std::min<int64_t>(wanted, 64) &&
           crew.occupancy * blocks > 1)
      --(crew.occupancy > 1 ? crew.occupancy : blocks);
    plan->tileColumns = balancedColumns(
        plan->columns.size(), std::min(columns, columnsThatFit(blocks, depth.leastWidth())));
    int64_t ctas = 1;
    if (whole != 0) {
      plan->tileColumns = balancedColumns(plan->columns.size(), 128);
      plan->splits = 1;
      crew.occupancy = 1;
      crew.warpgroups = 2;
      ctas = crew.cluster = chooseCtasForWhole();
      blocks = holdsMatrix ? ceilToPowerOfTwo(ceilDiv(plan->rows.size(), 128 * ctas)) : 1;
    }
    while (depth.width > depth.leastWidth() &&
           columnsThatFit(blocks, depth.width) < plan->tileColumns)
      depth.width /= 2;
    plan->order = {blocks * crew.warpgroups * kWarpgroupRows, crew.consumerWarps()};
    plan->order.ctas = ctas;

    // Each stage ends in a wait, and if it is scaled, in a promotion too.
    int64_t taps = plan->window ? plan->window->taps() : 1;
    int64_t longest = !plan->streams                            ? 0
                      : plan->scalesStages && promoteAfter != 0 ? promoteAfter
                                                                : 32;
    auto wastes = [&](int64_t lines) {
      return ceilDiv(depth.lines(), lines) * lines * 8 > depth.lines() * 9;
    };
    plan->linesPerStage = taps;
    for (int64_t lines = 2 * taps; lines * depth.width <= std::min<int64_t>(longest, 128);
         lines *= 2)
      if (!wastes(lines) && columnsThatFit(blocks, lines / taps * depth.width) >= plan->tileColumns)
        plan->linesPerStage = lines;
  }

  void chooseDirect() {
    const Depth &depth = plan->depth;
    bool needsNoWork = !element.isF32() || depth.arithmetic == tile::Arithmetic::Tf32;
    if (plan->streams || !needsNoWork || !knobs.flag("direct", true))
      return;
    plan->directRows = findDirect(*plan->rowOperand, dims.rows, dims.depth);
    plan->directColumns = findDirect(*plan->columnOperand, dims.columns, dims.depth);
    if (plan->directColumns && plan->directColumns->transposed && plan->tileColumns % 16 != 0)
      plan->directColumns.reset();
  }

  void chooseEvaluation() {
    const Depth &depth = plan->depth;
    int64_t block = EvaluatedColumns::kBlock;
    int64_t length = plan->linesPerStage * depth.width;
    int64_t padded = ceilDiv(depth.lines(), plan->linesPerStage) * length;
    // The ring may yet shorten a stage, down to one instruction's depth.
    plan->evaluatesColumns =
        plan->streams && knobs.flag("evaluate", plan->batch.size() > 1) && plan->window &&
        plan->window->usesTma() && plan->window->taps() == 1 && plan->splits == 1 &&
        plan->otherRows.size() == 1 && plan->rows.size() <= plan->order.rows * plan->order.ctas &&
        plan->crew.warpgroups == 2 && plan->crew.occupancy == 1 && depth.leastWidth() == block &&
        padded <= 256 && plan->tileColumns % block == 0 &&
        padded * plan->tileColumns <= EvaluatedColumns::kMostValues;
    plan->crew.evaluates = plan->evaluatesColumns;
  }

  /// Permutes rows, columns and depth so that each thread's accesses are vectors.
  void chooseOrder() {
    OutputOrder output = OutputOrder::of(plan->region, plan->rows, plan->columns);
    std::optional<unsigned> fastest =
        reads.empty() ? std::nullopt : Access::of(reads[0]).fastestDim();
    bool alongRows =
        plan->window ? plan->window->runsAlongRows() : fastest && dims.rows.contains(*fastest);
    plan->order.gathersRows = plan->streams && (alongRows || (output.alongRows && !plan->window));
    if (plan->streams && !alongRows)
      plan->depth.shareGroup =
          plan->window ? plan->depth.width : std::min<int64_t>(plan->depth.width, 16);
    bool mayGather = !output.alongRows && output.vector == 4 && plan->tileColumns % 16 == 0 &&
                     !plan->directColumns;
    // Unless they are gathered, a warp's neighbouring sums are 8, and 2-byte ones fill no sector.
    bool isNarrow = elementBytesOf(plan->region.outputs()[0].value) < 4 && !mayGather;
    bool restage = knobs.flag("restage", !output.wholeSectors || isNarrow);
    if (!restage && mayGather)
      plan->order.columnGroup = 16;
    plan->epilogue.emplace(plan->region, output, plan->order, plan->tileColumns,
                           plan->crew.consumerRegisters(), restage);
  }

  /// Gives the shared memory that everything but the main ring takes.
  int64_t chooseSideVectors() {
    int64_t others = plan->epilogue->sharedBytes();
    if (plan->evaluatesColumns)
      others += plan->stagesPerTile() * slotBytes(plan->columnPart()) + kEvaluatorBytes;
    if (!(knobs.flag("vectors", true) || plan->evaluatesColumns) || plan->splits > 1)
      return others;
    auto &sent = plan->sideReads.emplace(
        SideVectors::findReads(plan->region, plan->rows, plan->columns, plan->evaluatesColumns));
    auto reserved = [&] {
      return others + SideVectors::sharedBytes(sent, plan->order.rows, plan->tileColumns);
    };
    if (auto matrix =
            SideVectors::findMatrix(plan->region, plan->rows, plan->columns, plan->tileColumns)) {
      sent.push_back(*matrix);
      if (reserved() + (plan->streams ? 3 : 4) * slotBytes(plan->slotParts()) >
          plan->crew.sharedBytes(options.gpu))
        sent.pop_back();
    }
    return reserved();
  }

  void chooseRing() {
    Crew &crew = plan->crew;
    int64_t stages = knobs.integer("stages", 6, {2, 3, 4, 5, 6, 8, 12}, {3, 4, 6, 8});
    plan->persistent = knobs.flag("persistent", true);
    int64_t reserved = chooseSideVectors();
    auto slotsThatFit = [&] {
      return (crew.sharedBytes(options.gpu) - reserved) / slotBytes(plan->slotParts());
    };
    Depth &depth = plan->depth;
    int64_t taps = plan->window ? plan->window->taps() : 1;
    while (slotsThatFit() < std::min<int64_t>(stages, 3) && plan->linesPerStage > taps)
      plan->linesPerStage /= 2;
    // Products that overlap hold two slots.
    while (slotsThatFit() < std::min<int64_t>(stages, plan->streams ? 3 : 4) &&
           depth.width > depth.leastWidth()) {
      depth.width /= 2;
      depth.shareGroup = std::min(depth.shareGroup, depth.width);
    }
    while (slotsThatFit() < 2 && crew.occupancy > 1)
      --crew.occupancy;
    plan->ringDepth = std::min(stages, slotsThatFit());
    if (plan->ringDepth < (plan->streams ? 1 : 2))
      (void)knobs.reject("its ring does not fit shared memory; lower tile_rows or tile_columns");
    // Other loads of the SM wait behind the ring's.
    int64_t enough = std::clamp<int64_t>(kBytesInFlight / slotBytes(plan->slotParts()), 2, 4);
    plan->inFlight = std::min(knobs.integer("in_flight", plan->evaluatesColumns ? enough : 12,
                                            {1, 2, 3, 4, 12}, {2, 3, 12}),
                              plan->ringDepth);
    if (promoteAfter != 0 && !plan->scalesStages)
      plan->promoteEvery = std::max<int64_t>(promoteAfter / (plan->linesPerStage * depth.width), 1);
    plan->splits = ceilDiv(ceilDiv(depth.lines(), plan->linesPerStage), plan->stagesPerTile());

    int64_t ahead = plan->linesPerStage / taps * depth.width * 4 / 3;
    plan->readsAhead = knobs.flag("read_ahead", crew.turns) && plan->window &&
                       plan->window->usesTma() && plan->promoteEvery == 0 &&
                       !plan->evaluatesColumns &&
                       columnsThatFit(plan->order.rows / crew.warpgroups / kWarpgroupRows, ahead) >=
                           plan->tileColumns;

    // Two tiles, one below the other, take the same columns. An odd one out gets an empty partner.
    int64_t rowTiles = ceilDiv(plan->rows.size(), plan->order.rows);
    bool isWide = plan->tileColumns >= 128 && plan->columns.size() > plan->tileColumns;
    if (knobs.flag("multicast", isWide && rowTiles % 2 == 0) && rowTiles > 1 &&
        plan->tileColumns % 16 == 0 && crew.occupancy == 1 && options.gpu.sms > 1 &&
        !plan->evaluatesColumns && crew.cluster == 1) {
      crew.cluster = 2;
      plan->multicasts = true;
    }
    crew.queues = knobs.flag("queue", plan->columns.size() <= plan->tileColumns);
  }

  ContractOp op;
  const FamilyOptions &options;
  KnobSet &knobs;
  std::unique_ptr<ContractionPlan> plan;
  Type element;
  /// What the epilogue's folds need in one tile: the columns, or all of the matrix.
  DimSet whole;
  bool holdsMatrix = false;
  /// Whether the policy asks for fp32's accuracy.
  bool isAccurate;
  ProductDims dims;
  SmallVector<ReadOp> reads;
  int64_t promoteAfter = 0;
};

} // namespace

bool ContractionPlan::storeSplit(SplitFormat &format) {
  int64_t length = columns.size();
  if (region.kind() != RegionKind::Contract || region.outputs().size() != 1 || splits != 1 ||
      directColumns || evaluatesColumns || format.rowLength % length != 0 ||
      length % format.group != 0 || tileColumns < format.group)
    return false;
  std::optional<MatrixView> view = MatrixView::of(region, 0, rows, columns);
  if (!view || !view->rowsStartAtMultiplesOf(length))
    return false;
  format.rowLength = length;
  splitOutput = format;
  tileColumns = tileColumns / format.group * format.group;
  order.columnGroup = std::min<int64_t>(format.width, 32);
  return true;
}

} // namespace kix::contraction

const kix::Family kix::contractionFamily{
    "contraction",
    [](const KernelRegion &region) {
      return region.kind() == RegionKind::Contract ||
             (region.kind() == RegionKind::ContractFolds &&
              cast<ContractOp>(region.mainOps().front()).getProductClass() !=
                  ProductClass::Convolution);
    },
    [](const KernelRegion &region, const FamilyOptions &options, KnobSet &knobs) {
      return contraction::Planner(region, options, knobs).run();
    }};
