// The reduce family: folds, rows of folds and maps, and contractions without tensor cores.
#include "../MemoryFamilies.h"
#include "Accumulator.h"

using namespace mlir;

namespace kix {
namespace {

/// A contraction is bound by memory if one operand's values are each used fewer times than this.
constexpr int64_t kLeastReuseForTensorCores = 2;

class ReducePlan : public KernelPlan {
public:
  ReducePlan(const KernelRegion &region, RowPlan plan, int sms)
      : region(region), plan(std::move(plan)), sms(sms) {}

  void emit(TileProgram &program) const override {
    if (plan.tiling.splits > 1)
      emitTwoStages(program);
    else
      emitWholeRows(program);
  }

private:
  bool isPerRow(Value tensor) const {
    return extentsOf(tensor).size() == plan.space.keptDims.size();
  }

  /// A pass over the row for each fold, and one more for the outputs that are as long as the row.
  void emitWholeRows(TileProgram &program) const {
    RowKernel kernel(program, "", plan);
    for (Operation &op : region.op().getBody().front().without_terminator()) {
      if (llvm::is_contained(region.mainOps(), &op)) {
        for (auto [result, tile] : llvm::zip(op.getResults(), Accumulator::of(&op)->fold(kernel)))
          kernel.bindPerRow(result, tile);
      } else if (Value result = op.getResult(0); isa<MapOp>(op) && isPerRow(result)) {
        kernel.bindPerRow(result, kernel.perRow().tileOf(result));
      }
    }
    auto wide = llvm::filter_to_vector(region.outputs(), [&](const KernelRegion::Output &output) {
      return !isPerRow(output.value);
    });
    if (!wide.empty())
      kernel.forEachChunk(0, {}, [&](Chunk chunk, const Tiles &) {
        for (const KernelRegion::Output &output : wide)
          chunk.emitter.tileOf(output.value);
        for (const KernelRegion::Output &output : wide)
          chunk.emitter.store(output, kernel.isRow());
        return Tiles();
      });
    storePerRow(kernel);
  }

  void emitTwoStages(TileProgram &program) const {
    Operation *main = region.mainOps()[0];
    std::unique_ptr<Accumulator> accumulator = Accumulator::of(main);
    SmallVector<tile::BufferOp> buffers = emitParts(program, plan, *accumulator);

    // The second stage has the same rows, whose columns are the parts.
    RowPlan second{plan.space};
    second.space.shape.truncate(plan.space.keptDims.size());
    second.space.combinedDims = {static_cast<unsigned>(second.space.shape.size())};
    second.space.shape.push_back(plan.tiling.splits);
    int64_t partsPerThread = plan.tiling.splits > 1024 ? 8 : 4;
    second.tiling = RowTiling::of(plan.space.rows(), plan.tiling.splits, {{8, partsPerThread}},
                                  /*vector=*/1, /*elementBytes=*/4, sms);
    RowKernel kernel(program, "merge", second);
    Chunk chunk = kernel.firstChunk();
    Tiles parts;
    for (tile::BufferOp buffer : buffers)
      parts.push_back(chunk.emitter.load(buffer, {kernel.row(), chunk.column}));
    for (auto [result, tile] :
         llvm::zip(main->getResults(), accumulator->merge(kernel, parts, plan)))
      kernel.perRow().bind(result, tile);
    storePerRow(kernel);
  }

  void storePerRow(RowKernel &kernel) const {
    for (const KernelRegion::Output &output : region.outputs())
      if (isPerRow(output.value))
        kernel.perRow().store(output, kernel.storesRow());
  }

  const KernelRegion &region;
  RowPlan plan;
  int sms;
};

bool accepts(const KernelRegion &region) {
  return llvm::is_contained({RegionKind::Fold, RegionKind::Rows, RegionKind::Contract},
                            region.kind());
}

bool prefers(const KernelRegion &region) {
  auto contract = dyn_cast<ContractOp>(region.mainOps()[0]);
  return !contract || contract.getOnCudaCores() ||
         std::min(reuseOf(contract.getLhs()), reuseOf(contract.getRhs())) <
             kLeastReuseForTensorCores;
}

std::unique_ptr<KernelPlan> plan(const KernelRegion &region, const FamilyOptions &options,
                                 KnobSet &knobs) {
  return std::make_unique<ReducePlan>(region, RowPlan::declare(region, options.gpu, knobs),
                                      options.gpu.sms);
}

} // namespace

const Family reduceFamily{"reduce", accepts, plan, prefers};

} // namespace kix
