// The scan family: a job scans its chunks in turn, and carries each row's total on.
#include "../MemoryFamilies.h"
#include "Accumulator.h"

using namespace mlir;

namespace kix {
namespace {

class ScanPlan : public KernelPlan {
public:
  ScanPlan(const KernelRegion &region, RowPlan wanted) : region(region), plan(std::move(wanted)) {
    // The totals of all the parts of a row must fit one chunk.
    RowTiling &tiling = plan.tiling;
    int64_t chunks = ceilDiv(plan.space.length(), tiling.chunk);
    tiling.trips = std::max(tiling.trips, ceilDiv(chunks, tiling.chunk));
    tiling.splits = ceilDiv(chunks, tiling.trips);

    // Where threads lie across rows, each can take a run of its row, and scan that by itself.
    tile::Layout &layout = tiling.layout;
    if (layout.lanes[0].dim != 0 || llvm::is_contained(layout.registers, tile::Basis{1, 1}))
      return;
    int64_t repeats = tiling.chunk / layout.block()[1];
    int64_t run = repeats & -repeats;
    for (tile::Basis &basis : llvm::concat<tile::Basis>(layout.lanes, layout.warps))
      basis.step *= basis.dim == 1 ? run : 1;
    for (int64_t step = 1; step < run; step *= 2)
      layout.registers.push_back({1, step});
  }

  void emit(TileProgram &program) const override {
    auto prefix = cast<PrefixOp>(region.mainOps()[0]);
    Combiner combiner = prefix.getCombiner();
    TypedAttr identity = identityOf(combiner, prefix.getType().getElementType());
    tile::BufferOp totals;
    if (plan.tiling.splits > 1)
      totals = emitParts(program, plan, *Accumulator::of(prefix))[0];

    RowKernel kernel(program, "", plan);
    ImplicitLocOpBuilder &builder = kernel.builder();
    Value before = kernel.perRow().constant(identity);
    if (totals) {
      ElementEmitter &emitter = kernel.firstChunk().emitter;
      AffineExpr part = builder.getAffineDimExpr(1);
      Value all = emitter.load(totals, {kernel.row(), part});
      before =
          kernel.reduce(combiner, emitter.valueUnless(all, kernel.split() - 1 - part, identity));
    }
    kernel.forEachChunk(0, {before}, [&](Chunk chunk, const Tiles &carried) -> Tiles {
      // What lies past the end of a row reaches only results past its end.
      Value terms = chunk.emitter.evaluate(prefix.getBody())[0];
      Value scanned = tile::ScanOp::create(builder, toTileCombiner(combiner), terms, 1);
      if (totals || plan.tiling.trips > 1)
        scanned = combine(builder, combiner, kernel.spread(carried[0], terms), scanned);
      chunk.emitter.bind(prefix, scanned);
      for (const KernelRegion::Output &output : region.outputs())
        chunk.emitter.tileOf(output.value);
      for (const KernelRegion::Output &output : region.outputs())
        chunk.emitter.store(output, kernel.isRow());
      if (plan.tiling.trips == 1)
        return carried;
      return {combine(builder, combiner, carried[0], kernel.reduce(combiner, terms))};
    });
  }

private:
  const KernelRegion &region;
  RowPlan plan;
};

bool accepts(const KernelRegion &region) { return region.kind() == RegionKind::Prefix; }

std::unique_ptr<KernelPlan> plan(const KernelRegion &region, const FamilyOptions &options,
                                 KnobSet &knobs) {
  return std::make_unique<ScanPlan>(region, RowPlan::declare(region, options.gpu, knobs));
}

} // namespace

const Family scanFamily{"scan", accepts, plan};

} // namespace kix
