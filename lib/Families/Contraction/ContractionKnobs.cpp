// The contraction family's knobs and defaults. Sizes are upper limits, which shrink to fit the
// problem, the registers and shared memory, so every schedule applies at every shape.

#include "../Workload.h"
#include "ContractionPlan.h"

#include "kix/Families/TensorFamilies.h"

using namespace mlir;

namespace kix::contraction {
namespace {

/// For addresses, ring positions and loop counters.
constexpr int64_t kSpareRegisters = 40;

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

class Planner {
public:
  Planner(const KernelRegion &region, const FamilyOptions &options, KnobSet &knobs)
      : op(cast<ContractOp>(region.mainOps().front())), options(options), knobs(knobs),
        plan(std::make_unique<ContractionPlan>(region, options.gpu)) {}

  std::unique_ptr<KernelPlan> run() {
    chooseOperands();
    chooseDepth();
    chooseTile();
    chooseRing();
    return std::move(plan);
  }

private:
  void chooseOperands() {
    // Packing costs a pass over the operand, which pays only if many columns then share it. It
    // would also write out a convolution's input once for each tap.
    ProductDims written = ProductDims::of(op.getLhs(), op.getRhs());
    bool lhsIsLarger = written.rows.size() >= written.columns.size();
    bool isNarrow = std::min(written.rows.size(), written.columns.size()) <= 128;
    auto repeats = [](Region &body) {
      int64_t elements = 0;
      for (ReadOp read : body.getOps<ReadOp>())
        elements += Access::of(read).footprint / elementBytesOf(read.getSource());
      return elements != 0 && distinctPointsOf(body) * 2 >= elements * 3;
    };
    bool lhsRepeats = repeats(op.getLhs());
    bool rhsRepeats = repeats(op.getRhs());
    bool convolves = lhsRepeats || rhsRepeats;
    StringRef feed = isNarrow || convolves ? "streamed" : "packed";
    plan->streams = knobs.choice("feed", feed, {"packed", "streamed"},
                                 convolves ? ArrayRef(feed) : ArrayRef<StringRef>()) == "streamed";

    bool lhsIsRows = lhsRepeats != rhsRepeats ? lhsRepeats : lhsIsLarger;
    if (!plan->streams)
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
    auto fills = [](int64_t part, int64_t whole, int64_t unit) {
      return part == whole || part * 4 >= ceilDiv(part, unit) * unit * 3;
    };
    if (!window || !fills(window->rows().size(), dims.rows.size(), kWarpgroupRows) ||
        !fills(window->lineDepth().size(), dims.depth.size(), 8))
      return;
    if (plan->region.kind() == RegionKind::ContractFolds &&
        window->rows().size() != dims.rows.size())
      return;
    if (holdsMatrix && dims.rows.size() > 128)
      return;
    plan->window = window;
    plan->rows = window->rows();
    plan->otherRows = dims.rows.without(plan->rows.dims);
    plan->crew.producerWarps = window->usesTma() ? 1 : tile::kWarpgroupWarps;
  }

  void chooseDepth() {
    element = emittedValues(op.getLhs())[0].getType();
    tile::Arithmetic arithmetic =
        chooseArithmetic(knobs, options.precision, op.getProductClass(), element, !plan->streams);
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
    int64_t run = depth.terms() == 1       ? (element.isF32() ? 2048 : 8192)
                  : depth.termBytes() == 4 ? 64
                                           : 128;
    SmallVector<int64_t> runs{run};
    if (depth.terms() == 2)
      runs = {64, 128, 256};
    promoteAfter =
        knobs.integer("promote", run, {0, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192}, runs);
    if (promoteAfter >= depth.lines() * depth.width)
      promoteAfter = 0;
  }

  /// For a streamed operand: a thread's raw values and their terms, for one line and 64 rows.
  int64_t operandRegisters(int64_t width) const {
    if (!plan->streams)
      return 0;
    const Depth &depth = plan->depth;
    int64_t values = width / 2;
    int64_t terms = values * depth.terms() * depth.termBytes() / 4;
    if (plan->window)
      return (terms + values / 2) * plan->window->taps() + smallReads() * width / 4;
    // Each direct load may need an address of its own.
    return std::max(terms, values) + values * std::ssize(reads) + smallReads() * width / 4;
  }

  int64_t smallReads() const {
    return std::ssize(llvm::to_vector(plan->rowOperand->getOps<ReadOp>())) - std::ssize(reads);
  }

  int64_t jobsWith(int64_t rows, int64_t columns) const {
    return plan->batch.size() * plan->otherRows.size() * ceilDiv(plan->rows.size(), rows) *
           ceilDiv(plan->columns.size(), columns);
  }

  void chooseTile() {
    Crew &crew = plan->crew;
    Depth &depth = plan->depth;
    int64_t copies = promoteAfter != 0 ? 2 : 1;
    int64_t sms = options.gpu.sms;

    // Direct loads are hidden only by other warps, so they want several small CTAs.
    bool isDirect = plan->streams && !plan->window;
    int64_t sumsFor64 = std::min<int64_t>(plan->columns.size(), 256) / 2 * copies;
    int64_t rows = plan->streams && sumsFor64 <= 64 && !isDirect ? 256 : 128;
    int64_t columns = 256;
    int64_t occupancy = 1;
    if (isDirect && sumsFor64 <= 64) {
      rows = kWarpgroupRows;
      occupancy = 3;
    }
    auto wastes = [&](int64_t count) {
      return ceilDiv(plan->rows.size(), count) * count * 7 >
             ceilDiv(plan->rows.size(), 64) * 64 * 8;
    };
    while (rows > 128 && (jobsWith(rows, columns) < 2 * sms || wastes(rows)))
      rows /= 2;
    if (jobsWith(rows, columns) < sms)
      columns = 128;
    if (jobsWith(rows, columns) < sms || wastes(rows))
      rows = kWarpgroupRows;
    while (columns > 32 && jobsWith(rows, columns) * 2 <= sms)
      columns /= 2;

    rows = knobs.integer("tile_rows", rows, {64, 128, 256});
    columns = knobs.integer(
        "tile_columns", columns, {8, 16, 32, 48, 64, 96, 128, 192, 256},
        llvm::filter_to_vector(ArrayRef<int64_t>{32, 64, 128, 192, 256}, [&](int64_t count) {
          return count < plan->columns.size() && count * 4 >= columns;
        }));
    crew.warpgroups = std::min(knobs.integer("warpgroups", 2, {1, 2}), rows / kWarpgroupRows);
    crew.occupancy = knobs.integer("occupancy", occupancy, {1, 2, 3, 4});
    int64_t blocks = std::min<int64_t>(rows / kWarpgroupRows / crew.warpgroups, 2);

    // Give up CTAs, then rows, until at least a narrow tile fits the registers.
    auto columnsThatFit = [&](int64_t width) {
      int64_t free = crew.consumerRegisters() - kSpareRegisters - blocks * operandRegisters(width);
      return std::min(free * 2 / (blocks * copies), crew.mostColumns());
    };
    int64_t wanted = balancedColumns(plan->columns.size(), columns);
    while (columnsThatFit(depth.leastWidth()) < std::min<int64_t>(wanted, 64) &&
           crew.occupancy * blocks > 1)
      --(crew.occupancy > 1 ? crew.occupancy : blocks);
    plan->tileColumns = balancedColumns(plan->columns.size(),
                                        std::min(columns, columnsThatFit(depth.leastWidth())));
    while (depth.width > depth.leastWidth() && columnsThatFit(depth.width) < plan->tileColumns)
      depth.width /= 2;
    if (whole != 0) {
      plan->tileColumns = balancedColumns(plan->columns.size(), 128);
      crew.occupancy = 1;
      crew.warpgroups = 2;
      blocks = holdsMatrix ? ceilToPowerOfTwo(ceilDiv(plan->rows.size(), 128)) : 1;
      depth.width = depth.leastWidth();
    }
    plan->order = {blocks * crew.warpgroups * kWarpgroupRows, crew.consumerWarps()};

    plan->linesPerStage = plan->window ? plan->window->taps() : 1;
    bool hasRoom = columnsThatFit(2 * depth.width) >= plan->tileColumns;
    if (plan->streams && plan->linesPerStage == 1 && depth.lines() % 2 == 0 && hasRoom &&
        depth.width < 32)
      plan->linesPerStage = 2;
    chooseOrder();
  }

  /// Permutes rows, columns and depth so that each thread's accesses are vectors.
  void chooseOrder() {
    OutputOrder output = OutputOrder::of(plan->region, plan->rows, plan->columns);
    bool restage = knobs.flag("restage", !output.wholeSectors);
    std::optional<unsigned> fastest =
        reads.empty() ? std::nullopt : Access::of(reads[0]).fastestDim();
    bool alongRows =
        plan->window ? plan->window->runsAlongRows() : fastest && dims.rows.contains(*fastest);
    plan->order.gathersRows = plan->streams && (alongRows || (output.alongRows && !plan->window));
    if (plan->streams && !alongRows)
      plan->depth.shareGroup =
          plan->window ? plan->depth.width : std::min<int64_t>(plan->depth.width, 16);
    if (!restage && !output.alongRows && output.vector == 4 && plan->tileColumns % 16 == 0)
      plan->order.columnGroup = 16;
    plan->epilogue.emplace(plan->region, output, plan->order, plan->tileColumns,
                           plan->crew.consumerRegisters(), restage);
  }

  void chooseRing() {
    int64_t stages = knobs.integer("stages", 6, {2, 3, 4, 5, 6, 8, 12}, {3, 4, 6, 8});
    plan->persistent = knobs.flag("persistent", true);
    auto slotsThatFit = [&] {
      return (plan->crew.sharedBytes(options.gpu) - plan->epilogue->sharedBytes()) /
             slotBytes(plan->slotParts());
    };
    Depth &depth = plan->depth;
    while (slotsThatFit() < std::min<int64_t>(stages, 3) && depth.width > depth.leastWidth()) {
      depth.width /= 2;
      depth.shareGroup = std::min(depth.shareGroup, depth.width);
    }
    while (slotsThatFit() < 2 && plan->crew.occupancy > 1)
      --plan->crew.occupancy;
    plan->ringDepth = std::min(stages, slotsThatFit());
    if (plan->ringDepth < (plan->streams ? 1 : 2))
      (void)knobs.reject("its ring does not fit shared memory; lower tile_rows or tile_columns");
    if (promoteAfter != 0)
      plan->promoteEvery = std::max<int64_t>(promoteAfter / (plan->linesPerStage * depth.width), 1);
  }

  ContractOp op;
  const FamilyOptions &options;
  KnobSet &knobs;
  std::unique_ptr<ContractionPlan> plan;
  ProductDims dims;
  SmallVector<ReadOp> reads;
  Type element;
  int64_t promoteAfter = 0;
  /// What the epilogue's folds need in one tile: the columns, or all of the matrix.
  DimSet whole = FoldDemands::of(plan->region.op()).whole;
  bool holdsMatrix = false;
};

} // namespace
} // namespace kix::contraction

const kix::Family kix::contractionFamily{
    "contraction",
    [](const KernelRegion &region) {
      return region.kind() == RegionKind::Contract || region.kind() == RegionKind::ContractFolds;
    },
    [](const KernelRegion &region, const FamilyOptions &options, KnobSet &knobs) {
      return contraction::Planner(region, options, knobs).run();
    }};
