// All steps in one launch. A cluster takes a few samples. Each CTA keeps the weights of 32 units in
// registers, and the CTAs exchange their units' states at every step.
//
// A CTA's 8 warps are 4 slices of the sum by 2 blocks of 16 units. Their partial sums are converted
// so that each thread has one unit of one sample, with all its gates.

#include "../Workload.h"
#include "Recurrence.h"

using namespace mlir;

namespace kix::contraction {
namespace {

using tile::Basis;
using tile::Layout;

constexpr int64_t kSlices = 4;
constexpr int64_t kBlocks = 2;
constexpr int64_t kBlockUnits = 16;
constexpr int64_t kCtaUnits = kBlocks * kBlockUnits;
constexpr int64_t kMmaColumns = 8;
constexpr int64_t kLargestCluster = 8;
constexpr int64_t kWeightRegisters = 192;
/// A launch for each step takes about this many times as long as a resident step.
constexpr int64_t kMostWaves = 4;
/// A thread reads four neighbours of the state at once.
constexpr int64_t kShareGroup = 16;

class ResidentPlan : public KernelPlan {
public:
  ResidentPlan(Recurrence recurrence, int64_t cluster, int64_t samples)
      : layer(std::move(recurrence)), cluster(cluster), samples(samples),
        sliceDepth(cluster * kCtaUnits / kSlices) {}

  void emit(TileProgram &program) const override {
    Builder &b = program.builder();
    tile::KernelOp kernel =
        program.addKernel("layer", ceilDiv(layer.samples, samples) * cluster, kSlices * kBlocks);
    kernel.setCluster(cluster);
    kernel.setOccupancy(1);
    Value job = tile::JobOp::create(b);
    AffineExpr firstUnit = b.getAffineSymbolExpr(0) % cluster * kCtaUnits;
    AffineExpr sample =
        b.getAffineSymbolExpr(0).floorDiv(cluster) * samples + b.getAffineDimExpr(0);
    AffineExpr unit = firstUnit + b.getAffineDimExpr(1);

    Values weights = loadWeights(program, job, firstUnit);
    RankedTensorType type = stateType(b);
    Values initial =
        ElementEmitter(program, {type, {sample, unit}, {job}}).evaluate(layer.op.getInitial());
    emitLoop(b, layer.steps, initial, [&](Value step, ValueRange states) {
      ElementEmitter emitter(program,
                             {type, {b.getAffineSymbolExpr(1), sample, unit}, {job, step}});
      Value sent = emitter.zeroUnless(states[0], layer.units - 1 - unit);
      // The cell's loads travel while the state does.
      for (ReadOp read : layer.op.getCell().getOps<ReadOp>())
        if (read.getSymbols().empty())
          emitter.bind(read, emitter.tileOf(read));
      return layer.advance(program, emitter, multiplyGates(b, weights, sent), states);
    });
  }

private:
  RankedTensorType perWarpType(Builder &b, int64_t rows, int64_t columns,
                               const Layout &layout) const {
    return tile::tileType({kSlices, kBlocks, rows, columns}, b.getF32Type(),
                          layout.perWarp({kSlices, kBlocks}));
  }

  /// Three lane bits for the 8 columns of an mma. Those beyond the samples hold copies.
  std::vector<Basis> sampleLanes() const {
    std::vector<Basis> lanes;
    for (int64_t step = 1; step < kMmaColumns; step *= 2)
      lanes.push_back(step < samples ? Basis{0, step} : Basis{});
    return lanes;
  }

  /// (sample, unit of this CTA)
  RankedTensorType stateType(Builder &b) const {
    Layout layout{2, {}, sampleLanes(), {{1, 4}, {1, 8}, {1, 16}}};
    llvm::append_values(layout.lanes, Basis{1, 1}, Basis{1, 2});
    return tile::tileType({samples, kCtaUnits}, b.getF32Type(), layout);
  }

  /// (sample, unit of the layer), in the registers of an mma's second operand.
  RankedTensorType gatheredType(Builder &b) const {
    Layout layout{
        2, {{1, 1}, {1, 2}}, {{1, 4}, {1, 8}}, {{}, {1, sliceDepth}, {1, 2 * sliceDepth}}};
    for (int64_t step = kShareGroup; step < sliceDepth; step *= 2)
      layout.registers.push_back({1, step});
    llvm::append_range(layout.lanes, sampleLanes());
    return tile::tileType({samples, cluster * kCtaUnits}, b.getF32Type(), layout);
  }

  Values loadWeights(TileProgram &program, Value job, AffineExpr firstUnit) const {
    Builder &b = program.builder();
    AffineExpr slice, block, row, position;
    bindDims(b.getContext(), slice, block, row, position);
    AffineExpr source = slice * sliceDepth + gatherShares(position, 1, kShareGroup);
    Indices indices{row.floorDiv(kBlockUnits), firstUnit + block * kBlockUnits + row % kBlockUnits,
                    source};
    ElementEmitter emitter(
        program, {perWarpType(b, layer.gates * kBlockUnits, sliceDepth, Layout::operand(1, 4)),
                  indices,
                  {job}});
    Value values =
        emitter.zeroUnless(emitter.evaluate(layer.op.getWeights())[0], layer.units - 1 - source);
    return tile::SplitOp::create(b, layer.arithmetic, values).getResults();
  }

  Values multiplyGates(Builder &b, ValueRange weights, Value state) const {
    // One term is rounded once, by its sender. Two are cheaper to split after the exchange.
    bool isSplit = weights.size() == 2;
    if (!isSplit)
      state = tile::RoundOp::create(b, state);
    Value gathered = tile::ExchangeOp::create(b, gatheredType(b), state, 1, nullptr, nullptr);
    Values columns{tile::RelabelOp::create(
        b, perWarpType(b, kMmaColumns, sliceDepth, Layout::columnOperand(4)), gathered)};

    int64_t rows = layer.gates * kBlockUnits;
    Value sums = zeroTile(b, perWarpType(b, rows, kMmaColumns, Layout::accumulator(1)));
    if (isSplit) {
      columns = tile::SplitOp::create(b, layer.arithmetic, columns[0]).getResults();
      sums = tile::MmaOp::create(b, weights[1], columns[0], sums);
      sums = tile::MmaOp::create(b, weights[0], columns[1], sums);
    }
    sums = tile::MmaOp::create(b, weights[0], columns[0], sums);

    Layout byUnit{
        4, {{0, 1}, {0, 2}}, {{3, 1}, {3, 2}, {3, 4}, {2, 1}, {2, 2}}, {{2, 4}, {2, 8}, {1, 1}}};
    sums = tile::ConvertOp::create(
        b, tile::tileType({kSlices, kBlocks, rows, kMmaColumns}, b.getF32Type(), byUnit), sums);
    sums = tile::ReduceOp::create(b, tile::Combiner::Sum, sums, ArrayRef<int64_t>{0});
    auto gateType =
        cast<RankedTensorType>(sums.getType()).clone({1, kBlocks, kBlockUnits, kMmaColumns});
    Values products;
    for (int64_t gate = 0; gate < layer.gates; ++gate) {
      Value product = tile::ExtractOp::create(b, gateType, sums,
                                              ArrayRef<int64_t>{0, 0, gate * kBlockUnits, 0});
      products.push_back(tile::RelabelOp::create(b, stateType(b), product));
    }
    return products;
  }

  Recurrence layer;
  int64_t cluster;
  int64_t samples;
  int64_t sliceDepth;
};

} // namespace

std::unique_ptr<KernelPlan> planResident(const Recurrence &layer, int64_t leastSamples) {
  int64_t cluster = std::max<int64_t>(ceilToPowerOfTwo(ceilDiv(layer.units, kCtaUnits)), 2);
  int64_t registers =
      layer.gates * tile::termCount(layer.arithmetic) * cluster * kCtaUnits / kSlices / 2;
  if (cluster > kLargestCluster || registers > kWeightRegisters)
    return nullptr;
  // The exchange grows with a cluster's samples, so they are spread over all clusters that fit.
  int64_t clusters = layer.gpu.residentClusters(static_cast<int>(cluster), 1);
  if (layer.samples > clusters * kMmaColumns * kMostWaves)
    return nullptr;
  int64_t samples =
      std::clamp(ceilToPowerOfTwo(ceilDiv(layer.samples, clusters)), leastSamples, kMmaColumns);
  return std::make_unique<ResidentPlan>(layer, cluster, samples);
}

} // namespace kix::contraction
