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
  int64_t pointsPerJob = 1;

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

class LoopPlan : public KernelPlan {
public:
  LoopPlan(const KernelRegion &region, ThreadKnobs knobs) : region(region), knobs(knobs) {}

  void emit(TileProgram &program) const override {
    SmallVector<Group> groups = groupsOf(region);
    int64_t jobs = 1;
    for (Group &group : groups) {
      chooseTile(group);
      jobs = std::max(jobs, ceilDiv(productOf(group.shape()), group.pointsPerJob));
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
    group.pointsPerJob = threads * group.vector * std::max<int64_t>(points / group.vector, 1);
  }

  AffineExpr positionIn(const Group &group) const {
    MLIRContext *context = region.op().getContext();
    return getAffineSymbolExpr(0, context) * group.pointsPerJob + getAffineDimExpr(0, context);
  }

  AffineExpr isInside(const Group &group) const {
    return productOf(group.shape()) - 1 - positionIn(group);
  }

  Placement placementOf(const Group &group, Value job) const {
    auto layout =
        tile::Layout::blocked(group.pointsPerJob, 0, group.vector, static_cast<int>(knobs.warps));
    Placement placement{
        tile::tileType(group.pointsPerJob, Float32Type::get(job.getContext()), layout),
        delinearize(positionIn(group), group.shape()),
        {job}};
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
  fallback.elements = 32 / Workload(region, extentsOf(first)).elementBytes();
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
