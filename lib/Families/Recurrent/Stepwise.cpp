// A launch for each step. A CTA multiplies all gates of 64 units by some samples' packed states,
// runs the cell on the sums, and packs the new states for the next launch.

#include "../Contraction/Epilogue.h"
#include "../Contraction/Packing.h"
#include "../Workload.h"
#include "Recurrence.h"

using namespace mlir;

namespace kix::contraction {
namespace {

constexpr int64_t kMostSamples = 16;
constexpr int64_t kMostStages = 8;

class StepwisePlan : public KernelPlan {
public:
  explicit StepwisePlan(Recurrence recurrence) : layer(std::move(recurrence)) {}

  void emit(TileProgram &program) const override {
    Builder &b = program.builder();
    RecurOp op = layer.op;
    PackedOperand weights(
        program, "weights",
        {&op.getWeights(), {{0}, {layer.gates}}, {{1}, {layer.units}}, depthAlong(2)});
    // Steps read one copy of the state and write the other.
    DimGroup twoCopies{{}, {2}};
    PackedOperand state(program, "state",
                        {&op.getInitial(), twoCopies, {{0}, {layer.samples}}, depthAlong(1)});

    Depth depth = depthAlong(2);
    Crew crew{/*warpgroups=*/1};
    int64_t tileSamples = balancedColumns(layer.samples, kMostSamples);
    SmallVector<int64_t> jobs{ceilDiv(layer.samples, tileSamples),
                              ceilDiv(layer.units, kWarpgroupRows)};
    crew.addKernel(program, "step", productOf(jobs), layer.gpu, /*persistent=*/false)
        .setSteps(layer.steps);
    SmallVector<Type> parts(layer.gates, depth.sharedType(b.getContext(), kWarpgroupRows, 1));
    parts.push_back(depth.sharedType(b.getContext(), tileSamples, 1));
    Value ring = addRing(
        b, std::min({depth.lines(), kMostStages, crew.sharedBytes(layer.gpu) / slotBytes(parts)}),
        parts);

    Value job = tile::JobOp::create(b);
    Value stepValue = tile::StepOp::create(b);
    Indices place = delinearize(b.getAffineSymbolExpr(0), jobs);
    AffineExpr step = b.getAffineSymbolExpr(1);
    AffineExpr firstSample = place[0] * tileSamples;
    AffineExpr firstUnit = place[1] * kWarpgroupRows;

    auto produce = [&] {
      emitLoop(b, depth.lines(), {}, [&](Value lineValue, ValueRange) {
        Values symbols{job, stepValue, lineValue};
        AffineExpr line = b.getAffineSymbolExpr(2);
        Value slot = tile::AcquireOp::create(b, ring, nullptr);
        for (int64_t gate = 0; gate < layer.gates; ++gate)
          weights.copy(b, partOf(b, slot, gate), b.getAffineConstantExpr(gate), firstUnit, line,
                       symbols);
        state.copy(b, partOf(b, slot, layer.gates), step % 2, firstSample, line, symbols);
        tile::PublishOp::create(b, slot);
        return Values();
      });
    };
    auto consume = [&] {
      RankedTensorType type = accumulatorType(b, kWarpgroupRows, tileSamples, crew.consumerWarps());
      AffineExpr unit = firstUnit + b.getAffineDimExpr(0);
      AffineExpr sample = firstSample + b.getAffineDimExpr(1);
      ElementEmitter emitter(program, {type, {step, sample, unit}, {job, stepValue}});
      Values previous = previousStates(program, {type, {sample, unit}, {job, stepValue}}, step);
      Values next =
          layer.advance(program, emitter, multiplyGates(b, ring, type, weights, state), previous);
      storeLines(program, emitter, state.buffer(), depth,
                 emitter.zeroUnless(next[0], layer.units - 1 - unit), (step + 1) % 2, sample,
                 unit.floorDiv(depth.width), unit % depth.width);
    };
    crew.emitRoles(b, consume, produce);
  }

private:
  Depth depthAlong(unsigned dim) const {
    return Depth::of(layer.arithmetic, {{dim}, {layer.units}});
  }

  /// Each line's products are promoted, which costs little with so few columns.
  Values multiplyGates(Builder &b, Value ring, Type type, const PackedOperand &weights,
                       const PackedOperand &state) const {
    Values zeros(layer.gates, zeroTile(b, type));
    return emitLoop(b, depthAlong(2).lines(), zeros,
                    [&](Value, ValueRange carried) {
                      Value slot = tile::TakeOp::create(b, ring);
                      Values sums;
                      for (int64_t gate = 0; gate < layer.gates; ++gate) {
                        auto rows = weights.termsOf(b, partOf(b, slot, gate), 0);
                        Value product = tile::ProductOp::create(
                            b, type, rows, state.termsOf(b, partOf(b, slot, layer.gates), 0),
                            nullptr);
                        sums.push_back(arith::AddFOp::create(b, carried[gate], product));
                      }
                      tile::ReleaseOp::create(b, slot);
                      return sums;
                    })
        .getResults();
  }

  /// The last step's results, which read as zero before the first, plus the initial states there.
  Values previousStates(TileProgram &program, const Placement &placement, AffineExpr step) const {
    ElementEmitter emitter(program, placement);
    Values states = emitter.evaluate(layer.op.getInitial());
    for (auto [state, result] : llvm::zip_equal(states, layer.region.op()->getResults())) {
      Value stored = emitter.load(program.bufferOf(result),
                                  {step - 1, placement.indices[0], placement.indices[1]});
      state = arith::AddFOp::create(program.builder(), stored, emitter.zeroUnless(state, -step));
    }
    return states;
  }

  Recurrence layer;
};

} // namespace

std::unique_ptr<KernelPlan> planStepwise(const Recurrence &recurrence) {
  return std::make_unique<StepwisePlan>(recurrence);
}

} // namespace kix::contraction
