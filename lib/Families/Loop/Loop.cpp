// The loop family: each job evaluates one run of the flattened index space.
#include "../MemoryFamilies.h"
#include "../Workload.h"

#include "kix/Families/ElementEmitter.h"

using namespace mlir;

namespace kix {
namespace {

/// The outputs of one shape. Only a region of state updates has several such groups.
struct Group {
  SmallVector<KernelRegion::Output> outputs;
  int64_t vector = 1;
  /// A job takes `run` points of the flattened `runShape`. Each stands for `stack` neighbours along
  /// `stackedDim`, which one thread holds.
  SmallVector<int64_t> runShape;
  int64_t run = 1;
  std::optional<unsigned> stackedDim;
  int64_t stack = 1;

  ArrayRef<int64_t> shape() const { return extentsOf(outputs[0].value); }
};

SmallVector<Group> groupsOf(const KernelRegion &region) {
  SmallVector<Group> groups;
  for (const KernelRegion::Output &output : region.outputs()) {
    auto *same = llvm::find_if(
        groups, [&](const Group &group) { return group.shape() == extentsOf(output.value); });
    (same == groups.end() ? groups.emplace_back() : *same).outputs.push_back(output);
  }
  return groups;
}

/// The innermost dimension but one along which windows overlap. A thread that takes neighbours
/// along it loads each line of the input once.
std::optional<unsigned> findSlidingDim(const KernelRegion &region) {
  std::optional<unsigned> sliding;
  if (region.kind() != RegionKind::Map)
    return sliding;
  DenseSet<Value> seen;
  region.op().walk([&](ReadOp read) {
    std::optional<Stencil> stencil =
        seen.insert(read.getSource()).second ? Stencil::around(read) : std::nullopt;
    for (unsigned dim = 0; stencil && dim + 1 < read.getMap().getNumDims(); ++dim)
      if (stencil->slidesAlong(dim))
        sliding = dim;
  });
  return sliding;
}

class LoopPlan : public KernelPlan {
public:
  LoopPlan(const KernelRegion &region, ThreadKnobs knobs) : region(region), knobs(knobs) {}

  void emit(TileProgram &program) const override {
    SmallVector<Group> groups = groupsOf(region);
    int64_t jobs = 1;
    for (Group &group : groups) {
      chooseTile(group);
      jobs = std::max(jobs, ceilDiv(productOf(group.runShape), group.run));
    }
    program.addKernel("", jobs, knobs.warps);
    Value job = tile::JobOp::create(program.builder());

    // A load is never moved above a store, so all of them go first.
    std::vector<ElementEmitter> emitters;
    for (const Group &group : groups) {
      emitters.emplace_back(program, placementOf(group, job));
      for (const KernelRegion::Output &output : group.outputs)
        emitters.back().tileOf(output.value);
    }
    for (auto [group, emitter] : llvm::zip(groups, emitters))
      for (const KernelRegion::Output &output : group.outputs)
        emitter.store(output, isInside(group));
  }

private:
  void chooseTile(Group &group) const {
    Workload work(region, group.shape());
    int64_t threads = knobs.warps * tile::kWarpSize;
    int64_t points = std::min({knobs.elements, work.pointsThatFit(knobs.warps),
                               ceilDiv(productOf(group.shape()), threads)});
    auto order = llvm::to_vector(llvm::seq<unsigned>(group.shape().size()));
    group.vector = std::min(work.vectorWidth(order, knobs.vectorBytes), ceilToPowerOfTwo(points));
    int64_t repeats = std::max<int64_t>(points / group.vector, 1);
    group.runShape = llvm::to_vector(group.shape());
    group.stackedDim = findSlidingDim(region);
    if (group.stackedDim) {
      int64_t &extent = group.runShape[*group.stackedDim];
      int64_t stacks = ceilDiv(extent, repeats);
      group.stack = ceilDiv(std::exchange(extent, stacks), stacks);
    }
    group.run = threads * group.vector * (group.stackedDim ? 1 : repeats);
  }

  AffineExpr positionIn(const Group &group) const {
    MLIRContext *context = region.op().getContext();
    return getAffineSymbolExpr(0, context) * group.run + getAffineDimExpr(1, context);
  }

  AffineExpr isInside(const Group &group) const {
    return productOf(group.runShape) - 1 - positionIn(group);
  }

  Placement placementOf(const Group &group, Value job) const {
    auto layout =
        tile::Layout::blocked({1, group.run}, {1, 0}, group.vector, static_cast<int>(knobs.warps));
    Placement placement{
        tile::tileType({group.stack, group.run}, Float32Type::get(job.getContext()), layout),
        delinearize(positionIn(group), group.runShape),
        {job}};
    if (group.stackedDim) {
      AffineExpr &index = placement.indices[*group.stackedDim];
      index = index * group.stack + getAffineDimExpr(0, job.getContext());
    }
    // A state is replaced in place, so only the thread that stores an element may load it.
    if (region.kind() == RegionKind::Update)
      placement.mask = {isInside(group)};
    return placement;
  }

  const KernelRegion &region;
  ThreadKnobs knobs;
};

bool accepts(const KernelRegion &region) {
  return region.kind() == RegionKind::Map || region.kind() == RegionKind::Update;
}

std::unique_ptr<KernelPlan> plan(const KernelRegion &region, const FamilyOptions &options,
                                 KnobSet &knobs) {
  // 32 bytes a thread fill the memory pipeline. A small tensor is first spread over every SM.
  Value first = region.outputs()[0].value;
  ThreadKnobs fallback;
  fallback.elements =
      findSlidingDim(region) ? 16 : 32 / Workload(region, extentsOf(first)).elementBytes();
  int64_t threads = fallback.warps * tile::kWarpSize * options.gpu.sms;
  fallback.elements =
      std::min(fallback.elements, ceilToPowerOfTwo(ceilDiv(elementsOf(first), 4 * threads)));
  return planLoop(region, ThreadKnobs::declare(knobs, fallback));
}

} // namespace

std::unique_ptr<KernelPlan> planLoop(const KernelRegion &region, const ThreadKnobs &knobs) {
  return std::make_unique<LoopPlan>(region, knobs);
}

const Family loopFamily{"loop", accepts, plan};

} // namespace kix
