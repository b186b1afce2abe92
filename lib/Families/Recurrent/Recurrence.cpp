#include "Recurrence.h"

#include "kix/Dialect/Kix/Access.h"
#include "kix/Families/TensorFamilies.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace kix::contraction {

Recurrence::Recurrence(const KernelRegion &region, const FamilyOptions &options, KnobSet &knobs)
    : region(region), op(cast<RecurOp>(region.mainOps().front())), gpu(options.gpu),
      steps(extentsOf(op.getResult(0))[0]), samples(extentsOf(op.getResult(0))[1]),
      units(extentsOf(op.getResult(0))[2]), gates(op.getGatesAttr().getInt()) {
  bool mayRound = options.precision != Precision::Fp32;
  StringRef name = mayRound ? "tf32" : "tf32x3";
  arithmetic = *tile::symbolizeArithmetic(knobs.choice("arithmetic", name, {name, "tf32x3"}, name));
  // The approximations are within 1e-5, which does not show beside TF32's rounding.
  if (arithmetic == tile::Arithmetic::Tf32)
    approximates = knobs.flag("approximate", true);
}

Values Recurrence::advance(TileProgram &program, ElementEmitter &emitter, ValueRange products,
                           ValueRange states) const {
  for (auto [argument, tile] : llvm::zip_equal(op.getCell().getArguments(), llvm::concat<Value>(products, states)))
    emitter.bind(argument, tile);
  Values next = emitter.evaluate(op.getCell());
  if (approximates)
    for (Operation &emitted : *program.builder().getInsertionBlock())
      if (isa<math::ExpOp, math::TanhOp, arith::DivFOp>(emitted))
        emitted.setAttr("fastmath", arith::FastMathFlagsAttr::get(op.getContext(), arith::FastMathFlags::afn));
  emitter.finish(region, next);
  return next;
}

} // namespace kix::contraction

const kix::Family kix::recurrentFamily{
    "recurrent", [](const KernelRegion &region) { return region.kind() == RegionKind::Recur; },
    [](const KernelRegion &region, const FamilyOptions &options, KnobSet &knobs) {
      contraction::Recurrence recurrence(region, options, knobs);
      int64_t samples = knobs.integer("cluster_samples", 1, {1, 2, 4, 8}, {2});
      std::unique_ptr<KernelPlan> plan;
      if (knobs.flag("resident", true))
        plan = planResident(recurrence, samples);
      return plan ? std::move(plan) : planStepwise(recurrence);
    }};
