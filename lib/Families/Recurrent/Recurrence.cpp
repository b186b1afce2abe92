#include "Recurrence.h"

#include "Stack.h"

#include "kix/Dialect/Kix/Access.h"
#include "kix/Families/TensorFamilies.h"

using namespace mlir;

namespace kix::contraction {

Recurrence::Recurrence(const KernelRegion &region, const FamilyOptions &options, KnobSet &knobs)
    : region(region), op(cast<RecurOp>(region.mainOps().front())), gpu(options.gpu),
      steps(extentsOf(op.getResult(0))[0]), samples(extentsOf(op.getResult(0))[1]),
      units(extentsOf(op.getResult(0))[2]), gates(op.getGatesAttr().getInt()) {
  bool mayRound = options.precision != Precision::Fp32;
  StringRef name = mayRound ? "tf32" : "tf32x3";
  arithmetic = *tile::symbolizeArithmetic(knobs.choice("arithmetic", name, {name, "tf32x3"}, name));
  approximates = chooseApproximation(knobs, arithmetic);
}

Values Recurrence::advance(TileProgram &program, ElementEmitter &emitter, ValueRange products,
                           ValueRange states) const {
  Values next = evaluateCell(program.builder(), emitter, op, products, states, approximates);
  emitter.finish(region, next);
  return next;
}

} // namespace kix::contraction

const kix::Family kix::recurrentFamily{
    "recurrent",
    [](const KernelRegion &region) {
      return region.kind() == RegionKind::Recur || region.kind() == RegionKind::Stack;
    },
    [](const KernelRegion &region, const FamilyOptions &options, KnobSet &knobs) {
      if (region.kind() == RegionKind::Stack)
        return contraction::planWavefront(region, options, knobs);
      contraction::Recurrence recurrence(region, options, knobs);
      int64_t samples = knobs.integer("cluster_samples", 1, {1, 2, 4, 8}, {2});
      std::unique_ptr<KernelPlan> plan;
      if (knobs.flag("resident", true))
        plan = planResident(recurrence, samples);
      return plan ? std::move(plan) : planStepwise(recurrence);
    }};
