// All steps of a stack in one kernel. A CTA owns 32 units of one run, and keeps their weights in
// registers. Its first role multiplies the states, runs the cell and sends its units to the
// cluster. The second supplies the cell's streams through a ring, ahead of time: it multiplies what
// comes through the run's mailbox, or loads them.
//
// Clusters take (group, run) in order, so each waits only for the one before it, and those that do
// not fit the card at once can go to later launches.

#include "../Contraction/Packing.h"
#include "../Workload.h"
#include "Stack.h"

using namespace mlir;

namespace kix::contraction {
namespace {

using tile::Basis;
using tile::Layout;

/// Streams in memory are loaded for this many steps at once, which hides the latency.
constexpr int64_t kStepsPerLoad = 4;
/// Mailboxes are read for two steps at once, if the weights take no more registers than this.
constexpr int64_t kRegistersBesideTwoSteps = 128;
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
    bindSymbols(b.getContext(), run, group, rank, step);
    column = b.getAffineDimExpr(0);
    sample = group * stack.groupSamples + column;
    unit = rank * kCtaUnits + b.getAffineDimExpr(1);
    ownType = typeWith({{0, 1}}, {{0, 2}, {0, 4}, {1, 1}, {1, 2}, {1, 4}});
  }

  void emit() {
    int64_t clusters = ceilDiv(stack.runCount() * stack.groups, stack.launches);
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
    ring = addRing(b, stack.firstWithInput() == 0 ? 2 : 2 * kStepsPerLoad, streams);

    inRole([&] { recur(); });
    inRole([&] { supply(); });
  }

private:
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

  void recur() {
    const Stack::Run &pattern = stack.runs[0];
    auto fixedReads = llvm::filter_to_vector(llvm::seq(pattern.reads.size()), [&](size_t read) {
      return !llvm::is_contained(llvm::map_range(stack.streams, std::mem_fn(&Stack::Stream::read)),
                                 read);
    });
    Values constants = selectBy(b, symbols[0], stack.runCount(), [&](int64_t number) {
      return loadConstants(stack.runs[number], fixedReads);
    });
    auto [scale, inverseScale] = stateScales(run, /*initial=*/false);
    size_t stateCount = pattern.op.getNumResults();
    Values initial(ArrayRef(constants).take_front(stateCount));
    bool settles = stack.isScaled() && stack.bound == StateBound::One;
    if (settles) {
      auto [first, firstInverse] = stateScales(run, /*initial=*/true);
      initial.append({first, firstInverse});
    }
    Weights weights = loadWeights(run);
    auto future = tile::FutureType::get(b.getContext(), vectorsType({kMmaColumns, stack.width()}));

    auto advance = [&](Value stepValue, ValueRange carried) {
      ValueRange states = carried.take_front(stateCount);
      Value encoded = encodeState(states[0], settles ? carried[stateCount] : scale);
      Value sent = tile::SendOp::create(b, future, encoded, stack.groupSamples);
      handOn(stepValue, encoded, states, /*isLast=*/false);

      ElementEmitter emitter = emitterAt(stepValue, {step, sample, unit});
      for (auto [read, tile] : llvm::zip(fixedReads, ArrayRef(constants).drop_front(stateCount)))
        emitter.bind(ReadOp(pattern.reads[read]), tile);
      Value slot = tile::TakeOp::create(b, ring);
      Value streams = partOf(b, slot, 0);
      for (auto [number, stream] : llvm::enumerate(stack.streams))
        emitter.bind(ReadOp(pattern.reads[stream.read]),
                     tile::ReadOp::create(b, ownType, streams, ringPlace(number), ValueRange()));

      Values products = multiplyGates(weights, tile::ReceiveOp::create(b, future.getTile(), sent),
                                      settles ? carried.back() : inverseScale);
      // Only now, so that the other role has the tensor cores while the states travel.
      tile::ReleaseOp::create(b, slot);
      Values next = evaluateCell(b, emitter, pattern.op, products, states, stack.approximates);
      if (settles)
        next.append({scale, inverseScale});
      return next;
    };
    Values last = emitLoop(b, stack.steps, initial, advance).getResults();
    handOn(indexConstant(b, stack.steps), encodeState(last[0], scale), last, /*isLast=*/true);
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
    emitLoop(b, ceilDiv(stack.steps, kStepsPerLoad), {}, [&](Value turn, ValueRange) {
      Values loaded = selectBy(b, symbols[0], stack.heads, [&](int64_t head) {
        Values tiles;
        for (int64_t later = 0; later < kStepsPerLoad; ++later) {
          ElementEmitter emitter =
              emitterAt(turn, {step * kStepsPerLoad + later, sample, unit}, {inGroup()});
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
    Value followerScale;
    if (stack.isScaled() && stack.hasFollowers())
      followerScale =
          emitterAt({}).zeroUnless(stateScales(run - 1, /*initial=*/false).second, run - 1);

    // The warps share the loads where they can, and then each takes all from shared memory.
    int64_t together = stack.weightRegisters() <= kRegistersBesideTwoSteps ? 2 : 1;
    const int64_t shape[] = {together * stack.chunks(), kMmaColumns, stack.chunk()};
    auto share = [&](int64_t apart) {
      return shape[0] % (2 * apart) == 0 ? Basis{0, apart} : Basis{};
    };
    RankedTensorType shared = vectorsType(shape, {share(1), share(2)});
    // The vectors of a turn's steps, and then the scale of each.
    auto start = [&](Value turn, AffineExpr first) -> Values {
      AffineExpr chunk, ownSample, inChunk;
      bindDims(b.getContext(), chunk, ownSample, inChunk);
      Indices from = mailboxPlace(stack, mailbox, first + chunk.floorDiv(stack.chunks()), group,
                                  ownSample, chunk % stack.chunks() * stack.chunk() + inChunk);
      Values pending{tile::RequestOp::create(b, tile::FutureType::get(b.getContext(), shared),
                                             packed.mailboxes.getSymName(), mapOf(3, from),
                                             symbolsAt(turn))};
      for (int64_t later = 0; packed.inputScales && later < together; ++later)
        pending.push_back(emitterAt(turn).load(packed.inputScales, {run, first + later, sample}));
      return pending;
    };
    auto finish = [&](Values pending) {
      pending[0] = tile::ReceiveOp::create(b, shared, pending[0]);
      return pending;
    };

    auto multiplyTurn = [&](Value turn, ValueRange input) {
      Values next = start(turn, (step + 1) * together);
      AffineExpr row = b.getAffineDimExpr(0) * kMmaColumns + b.getAffineDimExpr(1);
      Value staged = tile::StageOp::create(
          b, tile::SharedType::get(b.getContext(), shape[0] * kMmaColumns, shape[2], termType(), 0),
          input[0],
          AffineMap::get(4, 0, {row.shiftDims(2, 1), b.getAffineDimExpr(3)}, b.getContext()),
          nullptr);
      for (int64_t later = 0; later < together; ++later) {
        // A head's scale reads as zero in a follower, and the other way round.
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
    emitLoop(b, ceilDiv(stack.steps, together), finish(start({}, step)), multiplyTurn);
  }

  TileProgram &program;
  Builder &b;
  const KernelRegion &region;
  const Stack &stack;
  PackedStack packed;
  /// The layout of an mma's result.
  RankedTensorType ownType;
  Value ring;
  /// The values of `run`, `group`, `rank`, and of `step` outside loops.
  Values symbols;
  AffineExpr run, group, rank, step;
  AffineExpr column, sample, unit;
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
  int64_t leastSamples = knobs.integer("cluster_samples", 1, {1, 2, 4, 8}, {4});
  if (std::optional<std::string> misfit = stack.arrange(options.gpu, leastSamples)) {
    (void)knobs.reject(*misfit);
    return nullptr;
  }
  return std::make_unique<WavefrontPlan>(region, std::move(stack));
}

} // namespace kix::contraction
