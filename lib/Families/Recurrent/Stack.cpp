#include "Stack.h"

#include "../Workload.h"

#include "kix/Families/Fits.h"
#include "kix/Support/Error.h"

using namespace mlir;

namespace kix::contraction {
namespace {

constexpr int64_t kLargestCluster = 16;
constexpr int64_t kWeightRegisters = 192;
/// With more launches than this for each run, a launch for each step is faster.
constexpr int64_t kMostLaunchesPerRun = 12;
/// The ring that carries them must fit shared memory.
constexpr size_t kMostStreams = 16;

/// The constant by which a read's last index exceeds `indices`, which the others must equal.
std::optional<int64_t> shiftFrom(ReadOp read, ArrayRef<AffineExpr> indices) {
  Ranges ranges = Ranges::ofShape(iterationShapeOf(*read->getParentRegion()));
  int64_t shift = 0;
  for (auto [own, expected] : llvm::zip_equal(read.getMap().getResults(), indices)) {
    auto difference = dyn_cast<AffineConstantExpr>(simplify(own - expected, ranges));
    if (!difference || shift != 0)
      return std::nullopt;
    shift = difference.getValue();
  }
  return shift;
}

/// Whether it multiplies a vector of each step and sample by one matrix of all the gates' units.
bool isInputProduct(ContractOp input, const Stack &stack) {
  const int64_t shape[] = {stack.steps, stack.samples, stack.gates * stack.units};
  return input.getProductClass() == ProductClass::Convolution &&
         extentsOf(input) == ArrayRef(shape) && input.getExtents().size() <= 1 &&
         productOf(input.getExtents()) <= stack.width() && !usesDim(input.getLhs(), 2) &&
         !usesDim(input.getRhs(), 0) && !usesDim(input.getRhs(), 1);
}

/// The read by which that vector is `before`'s first state as it is, or null.
ReadOp readOfStates(ContractOp input, RecurOp before) {
  Value value = emittedValues(input.getLhs())[0];
  // The terms are at least as precise as the type that a model of halves keeps between layers.
  if (auto narrowed = value.getDefiningOp<arith::TruncFOp>())
    value = narrowed.getIn();
  auto read = value.getDefiningOp<ReadOp>();
  if (!read || read.getSource() != before.getResult(0) ||
      productOf(input.getExtents()) != extentsOf(read.getSource())[2])
    return nullptr;
  Indices at = dimExprs(4, input.getContext());
  AffineExpr unit = input.getExtents().empty() ? at[3] * 0 : at[3];
  return shiftFrom(read, {at[0], at[1], unit}) == 0 ? read : nullptr;
}

/// Finds the reads that change with the step. Every run with an input must read the same gate of it
/// there, and nothing else of it anywhere.
bool findStreams(Stack &stack) {
  Indices own = dimExprs(3, stack.runs[0].op.getContext());
  for (size_t position = 0; position < stack.runs[0].reads.size(); ++position) {
    auto changes = [&](const Stack::Run &run) {
      ReadOp read = run.reads[position];
      return read.getMap().isFunctionOfDim(0) || read.getSource().getDefiningOp() == run.input;
    };
    if (llvm::none_of(stack.runs, changes))
      continue;
    std::optional<int64_t> gate;
    for (const Stack::Run &run : stack.runs) {
      ReadOp read = run.reads[position];
      if (!read.getType().isF32() || (run.input && read.getSource().getDefiningOp() != run.input))
        return false;
      if (!run.input)
        continue;
      int64_t shift = shiftFrom(read, own).value_or(-1);
      if (shift < 0 || shift % stack.units != 0 || shift / stack.units >= stack.gates ||
          gate.value_or(shift / stack.units) != shift / stack.units)
        return false;
      gate = shift / stack.units;
    }
    stack.streams.push_back({position, gate.value_or(0)});
  }
  return stack.streams.size() <= kMostStreams;
}

Values selectFrom(Builder &b, Value index, int64_t first, int64_t end,
                  function_ref<Values(int64_t)> emit) {
  if (end - first == 1)
    return emit(first);
  int64_t middle = (first + end) / 2;
  Value isLow =
      arith::CmpIOp::create(b, arith::CmpIPredicate::ult, index, indexConstant(b, middle));
  // The branch needs its result types first, so each side is emitted in place and then moved.
  auto side = [&](int64_t from, int64_t to) {
    Operation *before = &*std::prev(b.getInsertionPoint());
    auto block = std::make_unique<Block>();
    scf::YieldOp::create(b, selectFrom(b, index, from, to, emit));
    block->getOperations().splice(block->end(), b.getInsertionBlock()->getOperations(),
                                  std::next(before->getIterator()), b.getInsertionPoint());
    return block;
  };
  std::unique_ptr<Block> low = side(first, middle);
  std::unique_ptr<Block> high = side(middle, end);
  auto branch = scf::IfOp::create(b, low->back().getOperandTypes(), isLow, /*addThenBlock=*/false,
                                  /*addElseBlock=*/false);
  branch.getThenRegion().push_back(low.release());
  branch.getElseRegion().push_back(high.release());
  return branch.getResults();
}

} // namespace

std::optional<Stack> Stack::of(ArrayRef<Operation *> ops) {
  Stack stack;
  ContractOp input;
  for (Operation *op : ops) {
    if (auto recur = dyn_cast<RecurOp>(op))
      stack.runs.push_back({recur, input, llvm::to_vector(recur.getCell().getOps<ReadOp>())});
    input = dyn_cast<ContractOp>(op);
  }
  RecurOp first = stack.runs[0].op;
  ArrayRef<int64_t> shape = extentsOf(first.getResult(0));
  std::tie(stack.steps, stack.samples, stack.units) = std::tuple(shape[0], shape[1], shape[2]);
  stack.gates = first.getGatesAttr().getInt();
  stack.bound = boundOf(first);

  SmallPtrSet<Operation *, 8> members(ops.begin(), ops.end());
  for (auto [number, run] : llvm::enumerate(stack.runs)) {
    if (!haveOneCell(first, run.op) || (run.input && !isInputProduct(run.input, stack)) ||
        llvm::any_of(run.reads, [](ReadOp read) { return !read.getSymbols().empty(); }))
      return std::nullopt;
    ReadOp link =
        run.input && number > 0 ? readOfStates(run.input, stack.runs[number - 1].op) : nullptr;
    bool isHead = std::cmp_equal(number, stack.heads) && !run.input == !stack.runs[0].input;
    if (link ? stack.heads != 1 : !isHead)
      return std::nullopt;
    stack.heads += link ? 0 : 1;

    auto checkRead = [&](ReadOp read) {
      Operation *source = read.getSource().getDefiningOp();
      bool isAllowed = !members.contains(source) || read == link ||
                       (source == run.input && read->getParentRegion() == &run.op.getCell());
      return isAllowed ? WalkResult::advance() : WalkResult::interrupt();
    };
    if (run.op.walk(checkRead).wasInterrupted() ||
        (run.input && run.input.walk(checkRead).wasInterrupted()))
      return std::nullopt;
  }
  if (!findStreams(stack) || stack.streams.empty())
    return std::nullopt;
  return stack;
}

SmallVector<StringRef> Stack::arithmetics(Precision precision) const {
  if (precision == Precision::Fp32)
    return {"tf32x3"};
  // The bound gives f16 its scale. Without a bias, states shrink with the input, and may underflow.
  bool hasBias = runs[0].reads.size() > streams.size();
  if (bound == StateBound::None || !hasBias)
    return {"tf32", "tf32x3"};
  return {"f16", "tf32", "tf32x3"};
}

std::optional<std::string> Stack::arrange(const Gpu &gpu, int64_t leastSamples) {
  if (weightRegisters() > kWeightRegisters)
    return concat("the weights would take ", weightRegisters(), " registers a thread, of at most ",
                  kWeightRegisters);
  int64_t resident =
      cluster() > kLargestCluster ? 0 : gpu.residentClusters(static_cast<int>(cluster()), 1);
  int64_t fewestGroups = ceilDiv(samples, kMmaColumns);
  if (fewestGroups > resident * kMostLaunchesPerRun)
    return concat(gpu.name, " holds too few clusters of ", cluster(), " CTAs");
  // The exchange grows with a group's samples, so they are spread as far as no launch is added.
  launches = ceilDiv(runCount() * ceilDiv(fewestGroups, clusterGroups), resident);
  groupSamples = std::max(ceilDiv(samples, launches * resident / runCount() * clusterGroups),
                          std::min(leastSamples, samples));
  groups = ceilDiv(samples, groupSamples);
  return std::nullopt;
}

Values selectBy(Builder &b, Value index, int64_t count, function_ref<Values(int64_t)> emit) {
  return selectFrom(b, index, 0, count, emit);
}

Value encode(Builder &b, const Stack &stack, Value values) {
  // One term is rounded once, by its sender. Two are cheaper to split after they arrive.
  if (tile::termCount(stack.arithmetic) == 2)
    return values;
  return tile::SplitOp::create(b, stack.arithmetic, values).getResult(0);
}

Indices mailboxPlace(const Stack &stack, AffineExpr mailbox, AffineExpr step, AffineExpr group,
                     AffineExpr sample, AffineExpr unit) {
  return {mailbox, step, group, unit.floorDiv(stack.piece()), sample, unit % stack.piece()};
}

} // namespace kix::contraction

bool kix::canStack(ArrayRef<Operation *> ops, Precision precision, const Gpu &gpu) {
  std::optional<contraction::Stack> stack = contraction::Stack::of(ops);
  if (!stack)
    return false;
  stack->arithmetic = *tile::symbolizeArithmetic(stack->arithmetics(precision)[0]);
  return !stack->arrange(gpu, 1);
}
