// All steps of a stack in one kernel. A CTA owns 32 units of one run, and keeps their weights in
// registers. Its first role multiplies the states, runs the cell and sends its units to the
// cluster. The second supplies the cell's streams through a ring, ahead of time: it multiplies what
// comes through the run's mailbox, or loads them.
//
// Clusters take (group, run) in order, so each waits only for the one before it, and those that do
// not fit the card at once can go to later launches. To spare a launch, a cluster can take two
// groups in turn: one's states travel while the other's are multiplied. A *visit* is one step of
// one group, and fills one slot of the ring.

#include "../Contraction/Packing.h"
#include "../Workload.h"
#include "Stack.h"

using namespace mlir;

namespace kix::contraction {
namespace {

using tile::Basis;
using tile::Layout;

/// Streams in memory are loaded for this many visits at once, which hides the latency.
constexpr int64_t kVisitsPerLoad = 4;
/// Mailboxes are read for two visits at once, if the weights take no more registers than this.
constexpr int64_t kRegistersBesideTwoVisits = 128;
/// The time of a launch whose clusters have two groups, over that with one.
constexpr double kTwoGroupsCost = 1.8;
constexpr int64_t kMmaRows = 16;

/// The weights of one matrix for a CTA's units.
struct Weights {
  /// For each block, its terms.
  SmallVector<Values> blocks;
  /// For each gate, what undoes their scales, or null.
  Values inverseScales;
};

/// Tiles are (sample of the group, unit of the CTA) unless it says otherwise.
class WavefrontEmitter {
public:
  WavefrontEmitter(TileProgram &program, const KernelRegion &region, const Stack &stack)
      : program(program), b(program.builder()), region(region), stack(stack),
        packed(PackedStack::emit(program, stack)) {
    bindSymbols(b.getContext(), run, clusterPlace, rank, step);
    column = b.getAffineDimExpr(0);
    turnToGroup(0);
    unit = rank * kCtaUnits + b.getAffineDimExpr(1);
    ownType = typeWith({{0, 1}}, {{0, 2}, {0, 4}, {1, 1}, {1, 2}, {1, 4}});
  }

  void emit() {
    int64_t clusters =
        ceilDiv(stack.runCount() * ceilDiv(stack.groups, stack.clusterGroups), stack.launches);
    tile::KernelOp kernel = program.addKernel("layers", clusters * stack.cluster(), 2 * kRoleWarps);
    kernel.setCluster(stack.cluster());
    kernel.setOccupancy(1);
    if (stack.launches > 1)
      kernel.setSteps(stack.launches);
    Value job = tile::JobOp::create(b);
    Values place{job, tile::StepOp::create(b)};
    // A cluster past the last group touches nothing.
    AffineExpr task =
        b.getAffineSymbolExpr(0).floorDiv(stack.cluster()) + b.getAffineSymbolExpr(1) * clusters;
    symbols = {applyExpr(b, task % stack.runCount(), place),
               applyExpr(b, task.floorDiv(stack.runCount()), place),
               applyExpr(b, b.getAffineSymbolExpr(0) % stack.cluster(), job), indexConstant(b, 0)};
    Type streams = tile::SharedType::get(b.getContext(), std::ssize(stack.streams),
                                         kCtaUnits * kMmaColumns, b.getF32Type(), 0);
    ring = addRing(b, stack.firstWithInput() == 0 ? 2 * stack.clusterGroups : 2 * kVisitsPerLoad,
                   streams);

    inRole([&] { recur(); });
    inRole([&] { supply(); });
  }

private:
  /// Makes `group` and `sample` those of one of the cluster's groups.
  void turnToGroup(int64_t number) {
    group = clusterPlace * stack.clusterGroups + number;
    sample = group * stack.groupSamples + column;
  }

  void inRole(function_ref<void()> body) {
    auto role = tile::RoleOp::create(b, kRoleWarps, std::nullopt);
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToStart(role.getBody());
    body();
  }

  RankedTensorType typeWith(std::vector<Basis> registers, std::vector<Basis> lanes) const {
    Layout layout{
        2, std::move(registers), std::move(lanes), {{1, kWarpUnits}, {1, 2 * kWarpUnits}}};
    return tile::tileType({kMmaColumns, kCtaUnits}, b.getF32Type(), layout);
  }

  Type termType() const { return tile::termType(stack.arithmetic, b.getContext()); }

  /// The registers of a thread's piece, along `dim`.
  std::vector<Basis> pieceAlong(int dim) const {
    std::vector<Basis> registers;
    for (int64_t along = 1; along < stack.piece(); along *= 2)
      registers.push_back({dim, along});
    return registers;
  }

  /// Vectors of all units, a piece of each chunk to a lane. The shape is (sample, unit), or (chunk,
  /// sample, unit in the chunk).
  RankedTensorType vectorsType(ArrayRef<int64_t> shape, std::vector<Basis> warps = {{}, {}}) const {
    int last = static_cast<int>(shape.size()) - 1;
    std::vector<Basis> lanes{{last, stack.piece()}, {last, 2 * stack.piece()}};
    llvm::append_values(lanes, Basis{last - 1, 1}, Basis{last - 1, 2}, Basis{last - 1, 4});
    return tile::tileType(shape, termType(), {last + 1, pieceAlong(last), lanes, std::move(warps)});
  }

  RankedTensorType mmaType(int64_t rows, int64_t columns, Type element,
                           const Layout &layout) const {
    return tile::tileType({kRoleWarps, rows, columns}, element, layout.perWarp(kRoleWarps));
  }

  Values symbolsAt(Value stepValue) const {
    return {symbols[0], symbols[1], symbols[2], stepValue ? stepValue : symbols[3]};
  }

  AffineMap mapOf(unsigned dims, ArrayRef<AffineExpr> results) const {
    return AffineMap::get(dims, symbols.size(), results, b.getContext());
  }

  ElementEmitter emitterAt(Value stepValue, const Indices &indices = {},
                           const Conditions &mask = {}) {
    return {program, {ownType, indices, symbolsAt(stepValue), mask}};
  }

  AffineExpr inGroup() const { return stack.groupSamples - 1 - column; }

  AffineMap ringPlace(size_t stream) const {
    return AffineMap::get(2, 0,
                          {b.getAffineConstantExpr(static_cast<int64_t>(stream)),
                           b.getAffineDimExpr(1) * kMmaColumns + column},
                          b.getContext());
  }

  Weights loadWeights(AffineExpr matrix) {
    const int64_t shape[] = {kRoleWarps * tile::kWarpSize, stack.piece()};
    Layout layout = Layout::blocked(shape, {1, 0}, stack.piece(), kRoleWarps);
    ElementEmitter pieces(program, {tile::tileType(shape, termType(), layout), {}, symbols});
    RankedTensorType operand = mmaType(kMmaRows, stack.chunk() / 2, termType(),
                                       Layout::operand(1, tile::bytesOf(termType())));
    auto fixed = [&](int64_t value) { return b.getAffineConstantExpr(value); };

    Weights weights;
    for (int64_t block = 0; block < stack.chunks() * stack.gates; ++block) {
      Values &terms = weights.blocks.emplace_back();
      for (int term = 0; term < tile::termCount(stack.arithmetic); ++term) {
        Value loaded = pieces.load(packed.weights,
                                   {matrix, fixed(term), rank, fixed(block / stack.gates),
                                    fixed(block % stack.gates), column, b.getAffineDimExpr(1)});
        terms.push_back(tile::RelabelOp::create(b, operand, loaded));
      }
    }
    for (int64_t gate = 0; gate < stack.gates; ++gate)
      weights.inverseScales.push_back(
          stack.isScaled() ? emitterAt({}).load(packed.weightScales, {matrix, fixed(gate), unit})
                           : nullptr);
    return weights;
  }

  /// Each gate's product with the vectors, whose scales `inverseScale` undoes.
  Values multiplyGates(const Weights &weights, Value vectors, Value inverseScale) {
    Layout layout = Layout::columnOperand(tile::bytesOf(termType()));
    Value all = tile::RelabelOp::create(b, mmaType(kMmaColumns, stack.width(), termType(), layout),
                                        vectors);
    int64_t depth = stack.chunk() / 2;
    auto termsOfStep = [&](int64_t number) -> Values {
      Value part = tile::ExtractOp::create(b, mmaType(kMmaColumns, depth, termType(), layout), all,
                                           ArrayRef<int64_t>{0, 0, number * depth});
      if (tile::termCount(stack.arithmetic) == 1)
        return {part};
      return tile::SplitOp::create(b, stack.arithmetic, part).getResults();
    };

    // Two gates have a sum for each step of a chunk, which keeps four mmas in flight.
    Values sums(
        llvm::alignTo(stack.gates, 2),
        zeroTile(b, mmaType(kMmaRows, kMmaColumns, b.getF32Type(), Layout::accumulator(1))));
    for (int64_t chunk = 0; chunk < stack.chunks(); ++chunk) {
      const Values columns[] = {termsOfStep(2 * chunk), termsOfStep(2 * chunk + 1)};
      auto accumulate = [&](int rowTerm, int columnTerm) {
        for (int64_t chain = 0; chain < std::ssize(sums); ++chain) {
          const Values &rows =
              weights.blocks[chunk * stack.gates + std::min(chain, stack.gates - 1)];
          sums[chain] =
              tile::MmaOp::create(b, rows[rowTerm], columns[chain % 2][columnTerm], sums[chain]);
        }
      };
      if (tile::termCount(stack.arithmetic) == 2) {
        accumulate(1, 0);
        accumulate(0, 1);
      }
      accumulate(0, 0);
    }

    auto halfOf = [&](Value sum, int64_t half) -> Value {
      Value both = tile::RelabelOp::create(b, ownType.clone({2 * kMmaColumns, kCtaUnits}), sum);
      return tile::ExtractOp::create(b, ownType, both, ArrayRef<int64_t>{half * kMmaColumns, 0});
    };
    Values products;
    for (int64_t gate = 0; gate < stack.gates; ++gate) {
      int64_t chain = gate / 2 * 2;
      bool isLeftOver = chain == stack.gates - 1;
      Value first = halfOf(sums[chain], gate % 2);
      Value sum =
          arith::AddFOp::create(b, first, halfOf(sums[chain + 1], isLeftOver ? 1 : gate % 2));
      products.push_back(multiply(b, sum, multiply(b, weights.inverseScales[gate], inverseScale)));
    }
    return products;
  }

  /// The scale of a run's initial or later states, and its inverse. Null unless terms are f16.
  std::pair<Value, Value> stateScales(AffineExpr ofRun, bool initial) {
    if (!stack.isScaled())
      return {};
    ElementEmitter emitter = emitterAt({});
    Value bound = emitter.constant(b.getF32FloatAttr(1));
    if (initial || stack.bound == StateBound::OneOrInitial)
      bound =
          arith::MaximumFOp::create(b, bound, emitter.load(packed.largestStates, {ofRun, sample}));
    return scalesFor(b, bound);
  }

  /// As it travels: with pairs of units in a thread, so that samples which do not exist stay
  /// behind.
  Value encodeState(Value state, Value scale) {
    Value terms = encode(
        b, stack, emitterAt({}).zeroUnless(multiply(b, state, scale), stack.units - 1 - unit));
    RankedTensorType type = typeWith({{1, 1}}, {{1, 2}, {1, 4}, {0, 1}, {0, 2}, {0, 4}});
    return tile::ConvertOp::create(b, tile::withElement(type, termType()), terms);
  }

  /// Gives the results of the step before `stepValue` to the next run and to the outputs.
  void handOn(Value stepValue, Value encoded, ValueRange states, bool isLast) {
    if (stack.hasFollowers()) {
      Indices to =
          mailboxPlace(stack, run + 1 - stack.firstWithInput(), step - 1, group, column, unit);
      tile::PostOp::create(b, encoded, packed.mailboxes.getSymName(), mapOf(2, to),
                           symbolsAt(stepValue));
    }
    for (const KernelRegion::Output &output : region.outputs()) {
      auto last = output.value.getDefiningOp<MapOp>();
      if (last && !isLast)
        continue;
      auto result = cast<OpResult>(last ? (*last.getBody().getOps<ReadOp>().begin()).getSource()
                                        : output.value);
      auto owns = [&](const Stack::Run &other) { return other.op == result.getOwner(); };
      int64_t number = llvm::find_if(stack.runs, owns) - stack.runs.begin();
      ElementEmitter emitter =
          emitterAt(stepValue, last ? Indices{sample, unit} : Indices{step - 1, sample, unit});
      emitter.bind(output.value, states[result.getResultNumber()]);
      emitter.store(output, {run - number, number - run, inGroup()});
    }
  }

  /// The initial states, and then the cell's reads that are no streams.
  Values loadConstants(const Stack::Run &own, ArrayRef<size_t> reads) {
    Values tiles = emitterAt({}, {sample, unit}).evaluate(own.op.getInitial());
    ElementEmitter emitter = emitterAt({}, {step, sample, unit});
    for (size_t read : reads)
      tiles.push_back(emitter.tileOf(ReadOp(own.reads[read])));
    return tiles;
  }

  /// What the first role holds of one group.
  struct Progress {
    Values fixedReads;
    Value scale;
    Value inverseScale;
    Value sent;
    Value slot;
    std::optional<ElementEmitter> cell;
  };

  void recur() {
    const Stack::Run &pattern = stack.runs[0];
    auto fixedReads = llvm::filter_to_vector(llvm::seq(pattern.reads.size()), [&](size_t read) {
      return !llvm::is_contained(llvm::map_range(stack.streams, std::mem_fn(&Stack::Stream::read)),
                                 read);
    });
    size_t stateCount = pattern.op.getNumResults();
    // For each group the loop carries the states and, if it changes after step 0, their scale.
    bool settles = stack.isScaled() && stack.bound == StateBound::One;
    size_t carriedCount = stateCount + (settles ? 2 : 0);
    std::vector<Progress> groups(stack.clusterGroups);
    auto forEachGroup = [&](ValueRange carried, function_ref<void(Progress &, ValueRange)> visit) {
      for (int64_t number = 0; number < stack.clusterGroups; ++number) {
        turnToGroup(number);
        visit(groups[number],
              carried.empty() ? carried : carried.slice(number * carriedCount, carriedCount));
      }
    };

    Values initial;
    forEachGroup({}, [&](Progress &own, ValueRange) {
      Values constants = selectBy(b, symbols[0], stack.runCount(), [&](int64_t number) {
        return loadConstants(stack.runs[number], fixedReads);
      });
      initial.append(constants.begin(), constants.begin() + stateCount);
      own.fixedReads.assign(constants.begin() + stateCount, constants.end());
      std::tie(own.scale, own.inverseScale) = stateScales(run, /*initial=*/false);
      if (settles) {
        auto [first, firstInverse] = stateScales(run, /*initial=*/true);
        initial.append({first, firstInverse});
      }
    });
    Weights weights = loadWeights(run);
    auto future = tile::FutureType::get(b.getContext(), vectorsType({kMmaColumns, stack.width()}));

    auto advance = [&](Value stepValue, ValueRange carried) {
      forEachGroup(carried, [&](Progress &own, ValueRange held) {
        Value encoded = encodeState(held[0], settles ? held[stateCount] : own.scale);
        own.sent = tile::SendOp::create(b, future, encoded, stack.groupSamples);
        handOn(stepValue, encoded, held, /*isLast=*/false);

        own.cell.emplace(emitterAt(stepValue, {step, sample, unit}));
        for (auto [read, tile] : llvm::zip(fixedReads, own.fixedReads))
          own.cell->bind(ReadOp(pattern.reads[read]), tile);
        own.slot = tile::TakeOp::create(b, ring);
        Value streams = partOf(b, own.slot, 0);
        for (auto [number, stream] : llvm::enumerate(stack.streams))
          own.cell->bind(
              ReadOp(pattern.reads[stream.read]),
              tile::ReadOp::create(b, ownType, streams, ringPlace(number), ValueRange()));
      });
      Values next;
      forEachGroup(carried, [&](Progress &own, ValueRange held) {
        Value vectors = tile::ReceiveOp::create(b, future.getTile(), own.sent);
        Values products = multiplyGates(weights, vectors, settles ? held.back() : own.inverseScale);
        // Only now, so that the other role has the tensor cores while the states travel.
        tile::ReleaseOp::create(b, own.slot);
        next.append(evaluateCell(b, *own.cell, pattern.op, products, held.take_front(stateCount),
                                 stack.approximates));
        if (settles)
          next.append({own.scale, own.inverseScale});
      });
      return next;
    };
    forEachGroup(emitLoop(b, stack.steps, initial, advance).getResults(),
                 [&](Progress &own, ValueRange last) {
                   handOn(indexConstant(b, stack.steps), encodeState(last[0], own.scale), last,
                          /*isLast=*/true);
                 });
  }

  /// Steps past the last one may fill slots that nobody takes.
  void supply() {
    if (stack.mailboxCount() == 0)
      return loadStreams();
    if (stack.firstWithInput() == 0)
      return multiplyInputs();
    selectBy(b, symbols[0], 2, [&](int64_t isFollower) {
      isFollower != 0 ? multiplyInputs() : loadStreams();
      return Values();
    });
  }

  void publish(Value slot, ValueRange streams) {
    Value target = partOf(b, slot, 0);
    for (auto [number, stream] : llvm::enumerate(streams))
      tile::WriteOp::create(b, stream, target, ringPlace(number), ValueRange());
    tile::PublishOp::create(b, slot);
  }

  void loadStreams() {
    int64_t stepsPerLoad = kVisitsPerLoad / stack.clusterGroups;
    emitLoop(b, ceilDiv(stack.steps, stepsPerLoad), {}, [&](Value turn, ValueRange) {
      Values loaded = selectBy(b, symbols[0], stack.heads, [&](int64_t head) {
        Values tiles;
        for (int64_t visit = 0; visit < kVisitsPerLoad; ++visit) {
          turnToGroup(visit % stack.clusterGroups);
          AffineExpr own = step * stepsPerLoad + visit / stack.clusterGroups;
          ElementEmitter emitter = emitterAt(turn, {own, sample, unit}, {inGroup()});
          for (const Stack::Stream &stream : stack.streams)
            tiles.push_back(emitter.tileOf(ReadOp(stack.runs[head].reads[stream.read])));
        }
        return tiles;
      });
      for (size_t first = 0; first < loaded.size(); first += stack.streams.size())
        publish(tile::AcquireOp::create(b, ring, nullptr),
                ArrayRef(loaded).slice(first, stack.streams.size()));
      return Values();
    });
  }

  void multiplyInputs() {
    AffineExpr mailbox = run - stack.firstWithInput();
    Weights weights = loadWeights(mailbox + stack.runCount());
    int64_t groups = stack.clusterGroups;
    Values followerScales(groups, Value());
    for (int64_t number = 0; stack.isScaled() && stack.hasFollowers() && number < groups;
         ++number) {
      turnToGroup(number);
      followerScales[number] =
          emitterAt({}).zeroUnless(stateScales(run - 1, /*initial=*/false).second, run - 1);
    }

    // The warps share the loads where they can, and then each takes all from shared memory.
    int64_t together = stack.weightRegisters() <= kRegistersBesideTwoVisits ? 2 : 1;
    int64_t stepsPerTurn = together / groups;
    const int64_t shape[] = {together * stack.chunks(), kMmaColumns, stack.chunk()};
    auto share = [&](int64_t apart) {
      return shape[0] % (2 * apart) == 0 ? Basis{0, apart} : Basis{};
    };
    RankedTensorType shared = vectorsType(shape, {share(1), share(2)});
    // The vectors of a turn's visits, and then the scale of each.
    auto start = [&](Value turn, AffineExpr first) -> Values {
      AffineExpr chunk, ownSample, inChunk;
      bindDims(b.getContext(), chunk, ownSample, inChunk);
      AffineExpr visit = chunk.floorDiv(stack.chunks());
      Indices from = mailboxPlace(stack, mailbox, first + visit.floorDiv(groups),
                                  clusterPlace * groups + visit % groups, ownSample,
                                  chunk % stack.chunks() * stack.chunk() + inChunk);
      Values pending{tile::RequestOp::create(b, tile::FutureType::get(b.getContext(), shared),
                                             packed.mailboxes.getSymName(), mapOf(3, from),
                                             symbolsAt(turn))};
      for (int64_t later = 0; packed.inputScales && later < together; ++later) {
        turnToGroup(later % groups);
        pending.push_back(
            emitterAt(turn).load(packed.inputScales, {run, first + later / groups, sample}));
      }
      return pending;
    };
    auto finish = [&](Values pending) {
      pending[0] = tile::ReceiveOp::create(b, shared, pending[0]);
      return pending;
    };

    auto multiplyTurn = [&](Value turn, ValueRange input) {
      Values next = start(turn, (step + 1) * stepsPerTurn);
      AffineExpr row = b.getAffineDimExpr(0) * kMmaColumns + b.getAffineDimExpr(1);
      Value staged = tile::StageOp::create(
          b, tile::SharedType::get(b.getContext(), shape[0] * kMmaColumns, shape[2], termType(), 0),
          input[0],
          AffineMap::get(4, 0, {row.shiftDims(2, 1), b.getAffineDimExpr(3)}, b.getContext()),
          nullptr);
      for (int64_t later = 0; later < together; ++later) {
        // A head's scale reads as zero in a follower, and the other way round.
        Value followerScale = followerScales[later % groups];
        Value inverseScale = packed.inputScales ? input[1 + later] : followerScale;
        if (packed.inputScales && followerScale)
          inverseScale = arith::AddFOp::create(b, inverseScale, followerScale);
        Value slot = tile::AcquireOp::create(b, ring, nullptr);
        AffineExpr ownRow = row + later * stack.chunks() * kMmaColumns;
        Value vector = tile::ReadOp::create(
            b, vectorsType({stack.chunks(), kMmaColumns, stack.chunk()}), staged,
            AffineMap::get(3, 0, {ownRow, b.getAffineDimExpr(2)}, b.getContext()), ValueRange());
        Values products = multiplyGates(weights, vector, inverseScale);
        publish(slot, llvm::map_to_vector(stack.streams, [&](const Stack::Stream &stream) {
                  return products[stream.gate];
                }));
      }
      return finish(next);
    };
    emitLoop(b, ceilDiv(stack.steps, stepsPerTurn), finish(start({}, step)), multiplyTurn);
  }

  TileProgram &program;
  Builder &b;
  const KernelRegion &region;
  const Stack &stack;
  PackedStack packed;
  /// The layout of an mma's result.
  RankedTensorType ownType;
  Value ring;
  /// The values of `run`, `clusterPlace`, `rank`, and of `step` outside loops.
  Values symbols;
  AffineExpr run, clusterPlace, rank, step;
  AffineExpr group, column, sample, unit;
};

class WavefrontPlan : public KernelPlan {
public:
  WavefrontPlan(const KernelRegion &region, Stack stack)
      : region(region), stack(std::move(stack)) {}

  void emit(TileProgram &program) const override {
    WavefrontEmitter(program, region, stack).emit();
  }

private:
  const KernelRegion &region;
  Stack stack;
};

/// Declares the knob `cluster_samples`. Returns why the stack does not fit the card, or nothing.
std::optional<std::string> arrangeClusters(Stack &stack, const Gpu &gpu, KnobSet &knobs) {
  constexpr int64_t kTwoGroups = 2 * kMmaColumns;
  Stack paired = stack;
  paired.clusterGroups = 2;
  bool canPair = stack.weightRegisters() <= kRegistersBesideTwoVisits && !stack.arrange(gpu, 1) &&
                 !paired.arrange(gpu, 1);
  SmallVector<int64_t> worthTrying{4};
  if (canPair && paired.launches < stack.launches)
    worthTrying.append({1, kTwoGroups});
  bool pays = canPair && kTwoGroupsCost * static_cast<double>(paired.launches) <
                             static_cast<double>(stack.launches);
  int64_t samples = knobs.integer("cluster_samples", pays ? kTwoGroups : 1,
                                  {1, 2, 4, 8, kTwoGroups}, worthTrying);
  if (samples != kTwoGroups || !canPair)
    return stack.arrange(gpu, samples == kTwoGroups ? 1 : samples);
  stack = paired;
  return std::nullopt;
}

} // namespace

std::unique_ptr<KernelPlan> planWavefront(const KernelRegion &region, const FamilyOptions &options,
                                          KnobSet &knobs) {
  std::optional<Stack> matched = Stack::of(region.mainOps());
  if (!matched) {
    (void)knobs.reject("its layers differ; set the choice 'stack' to false");
    return nullptr;
  }
  Stack &stack = *matched;
  SmallVector<StringRef> legal = stack.arithmetics(options.precision);
  stack.arithmetic =
      *tile::symbolizeArithmetic(knobs.choice("arithmetic", legal[0], legal, legal[0]));
  stack.approximates = chooseApproximation(knobs, stack.arithmetic);
  if (std::optional<std::string> misfit = arrangeClusters(stack, options.gpu, knobs)) {
    (void)knobs.reject(*misfit);
    return nullptr;
  }
  return std::make_unique<WavefrontPlan>(region, std::move(stack));
}

} // namespace kix::contraction
