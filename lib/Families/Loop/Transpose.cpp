// The transpose family: tensors that are contiguous along another dimension than the result are
// loaded along that one, and turned in shared memory.
#include "../MemoryFamilies.h"
#include "../Workload.h"

#include "kix/Families/ElementEmitter.h"

using namespace mlir;

namespace kix {
namespace {

constexpr int64_t kSectorBytes = 32;
constexpr size_t kMaxTurnedReads = 4;
constexpr int64_t kMaxTileBytes = int64_t(32) * 1024;

ArrayRef<int64_t> spaceOf(const KernelRegion &region) {
  return extentsOf(region.outputs()[0].value);
}

/// The space as a matrix, whose rows end with the dimension along which `reads` are contiguous.
struct Turn {
  unsigned rowRank = 0;
  SmallVector<ReadOp> reads;
};

/// Whether neighbouring results would read a sector each, and a turn can mend that.
std::optional<unsigned> dimToTurn(const Access &access, ArrayRef<int64_t> space) {
  std::optional<unsigned> fastest = access.fastestDim();
  if (!fastest || access.strides[*fastest] * access.elementBytes >= kSectorBytes ||
      productOf(space.drop_front(*fastest + 1)) < 8)
    return std::nullopt;
  size_t last = space.size() - 1;
  while (space[last] == 1)
    --last;
  return access.strides[last] * access.elementBytes >= kSectorBytes ? fastest : std::nullopt;
}

std::optional<Turn> findTurn(const KernelRegion &region) {
  Workload work(region, spaceOf(region));
  std::optional<Turn> turn;
  region.op().walk([&](ReadOp read) {
    if (isInternal(read))
      return;
    Access access = Access::of(read);
    std::optional<unsigned> dim = dimToTurn(access, work.space());
    if (!dim || !work.isHeavy(access))
      return;
    if (!turn)
      turn = Turn{*dim + 1};
    if (turn->rowRank == *dim + 1 && turn->reads.size() < kMaxTurnedReads)
      turn->reads.push_back(read);
  });
  return turn;
}

class TransposePlan : public KernelPlan {
public:
  TransposePlan(const KernelRegion &region, Turn turn, ThreadKnobs knobs)
      : region(region), turn(std::move(turn)), knobs(knobs) {}

  void emit(TileProgram &program) const override {
    Workload work(region, spaceOf(region));
    ArrayRef<int64_t> rowShape = work.space().take_front(turn.rowRank);
    ArrayRef<int64_t> columnShape = work.space().drop_front(turn.rowRank);
    int64_t threads = knobs.warps * tile::kWarpSize;
    int64_t perThread = std::min({knobs.elements, work.pointsThatFit(knobs.warps),
                                  kMaxTileBytes / (work.elementBytes() * threads)});
    perThread = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(perThread)));

    // As square as the extents allow.
    int64_t points = threads * perThread;
    int64_t side = int64_t(1) << (llvm::Log2_64(points) / 2);
    int64_t columns = std::min(ceilToPowerOfTwo(productOf(columnShape)),
                               points / std::min(side, ceilToPowerOfTwo(rowShape.back())));
    int64_t rows = points / columns;
    int64_t columnJobs = ceilDiv(productOf(columnShape), columns);
    program.addKernel("", ceilDiv(productOf(rowShape), rows) * columnJobs, knobs.warps);

    ImplicitLocOpBuilder &builder = program.builder();
    Value job = tile::JobOp::create(builder);
    AffineExpr number = builder.getAffineSymbolExpr(0);
    AffineExpr row = number.floorDiv(columnJobs) * rows + builder.getAffineDimExpr(0);
    AffineExpr column = number % columnJobs * columns + builder.getAffineDimExpr(1);
    SmallVector<AffineExpr> indices = delinearize(row, rowShape);
    indices.append(delinearize(column, columnShape));

    auto tileAlong = [&](int fastest, int64_t run) {
      int64_t vector = std::gcd(run, std::max<int64_t>(knobs.vectorBytes / work.elementBytes(), 1));
      auto layout =
          tile::Layout::blocked({rows, columns}, {fastest, 1 - fastest},
                                std::min(vector, perThread), static_cast<int>(knobs.warps));
      return tile::tileType({rows, columns}, builder.getF32Type(), layout);
    };
    RankedTensorType stored = tileAlong(1, productOf(columnShape));
    ElementEmitter loader(program, {tileAlong(0, rowShape.back()), indices, {job}});
    ElementEmitter emitter(program, {stored, indices, {job}});
    auto loaded = llvm::map_to_vector(turn.reads, [&](ReadOp read) { return loader.tileOf(read); });
    for (auto [read, tile] : llvm::zip(SmallVector<ReadOp>(turn.reads), loaded))
      emitter.bind(
          read, tile::ConvertOp::create(builder, tile::withElement(stored, read.getType()), tile));
    for (const KernelRegion::Output &output : region.outputs())
      emitter.tileOf(output.value);
    for (const KernelRegion::Output &output : region.outputs())
      emitter.store(output);
  }

private:
  const KernelRegion &region;
  Turn turn;
  ThreadKnobs knobs;
};

bool accepts(const KernelRegion &region) { return region.kind() == RegionKind::Map; }

bool prefers(const KernelRegion &region) { return findTurn(region).has_value(); }

std::unique_ptr<KernelPlan> plan(const KernelRegion &region, const FamilyOptions &,
                                 KnobSet &knobs) {
  ThreadKnobs chosen = ThreadKnobs::declare(knobs, {.warps = 8, .elements = 16});
  if (std::optional<Turn> turn = findTurn(region))
    return std::make_unique<TransposePlan>(region, std::move(*turn), chosen);
  // At these extents nothing needs turning.
  return planLoop(region, chosen);
}

} // namespace

const Family transposeFamily{"transpose", accepts, plan, prefers};

} // namespace kix
