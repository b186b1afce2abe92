// Products on the tensor cores.

#include "KernelLowering.h"

#include "kix/Support/Error.h"

using namespace mlir;

namespace kix::lowering {
namespace {

constexpr int64_t kWarpgroupRows = 64;
constexpr int64_t kStepBytes = 32;
constexpr int64_t kOperandWords = 4;
/// The warpgroup that passes the turn on, and the one that gets it.
constexpr int64_t kTurnThreads = 256;

bool isReadForLater(Operation *op) {
  return isa_and_present<tile::ReadOp>(op) &&
         llvm::none_of(op->getUsers(), llvm::IsaPred<tile::DotOp>);
}

/// The dot that follows `op` with only addresses and such reads between them, going by `step`.
tile::DotOp neighbouringDot(Operation *op, Operation *(*step)(Operation *)) {
  do
    op = step(op);
  while (isa_and_present<tile::SliceOp, tile::PartOp, tile::TransposeOp>(op) || isReadForLater(op));
  return dyn_cast_or_null<tile::DotOp>(op);
}

tile::DotOp nextDot(Operation *op) {
  return neighbouringDot(op, [](Operation *at) { return at->getNextNode(); });
}

tile::DotOp previousDot(Operation *op) {
  return neighbouringDot(op, [](Operation *at) { return at->getPrevNode(); });
}

bool followsArithmeticBehindAwait(tile::AwaitOp await) {
  Operation *op = await->getPrevNode();
  while (op && (isPure(op) || isa<tile::LoadOp>(op)))
    op = op->getPrevNode();
  return op != await->getPrevNode() && isa_and_present<tile::AwaitOp>(op);
}

/// The types of the sum and the two operands.
std::string typeSuffix(Type element) {
  return element.isF32() ? ".f32.tf32.tf32" : element.isF16() ? ".f32.f16.f16" : ".f32.bf16.bf16";
}

} // namespace

/// The barrier on which the warpgroup `ahead` of this one waits for its turn.
Value KernelLowering::turnBarrier(int64_t ahead) {
  AffineExpr group = groupOfWarps(tile::kWarpgroupWarps);
  return b.evaluate(simplify((group + ahead) % warpgroups() + role.turnBarriers, b.ranges()));
}

void KernelLowering::passTurnOn() {
  InlinePtx ptx;
  ptx.emit(b, concat("bar.arrive ", ptx.input(turnBarrier(1)), ", ", kTurnThreads, ";"));
}

void KernelLowering::lower(tile::PassOp op) {
  if (role.turnBarriers == 0)
    return;
  InlinePtx ptx;
  ptx.emit(b, concat("bar.sync ", ptx.input(turnBarrier(0)), ", ", kTurnThreads, ";"));
  passTurnOn();
}

/// The last warpgroup gives the first its first turn, and the first takes the one left at the end.
void KernelLowering::takeTurns(function_ref<void()> emit) {
  role.turnBarriers = nextBarrier;
  nextBarrier += warpgroups();
  AffineExpr group = groupOfWarps(tile::kWarpgroupWarps);
  b.when(b.test({group + 1 - warpgroups()}), [&] {
    InlinePtx().emit(b, concat("bar.arrive ", role.turnBarriers, ", ", kTurnThreads, ";"));
  });
  emit();
  b.when(b.test({-group}), [&] {
    InlinePtx().emit(b, concat("bar.sync ", role.turnBarriers, ", ", kTurnThreads, ";"));
  });
}

/// One fence for a run of dots. The registers that they take pass through it, so that LLVM cannot
/// compute them later, between the wgmmas, where ptxas would have to wait or serialise.
void KernelLowering::fenceDots(tile::DotOp first) {
  llvm::MapVector<Value, Values> pinned;
  for (tile::DotOp dot = first; dot; dot = nextDot(dot)) {
    if (tile::isTile(dot.getA().getType()) && !pinned.contains(dot.getA())) {
      // Pinning an operand that outlives the loop would copy it on every trip.
      bool isKept = dot.getA().getParentBlock() != dot->getBlock();
      (isKept ? fencedOperands[dot.getA()] : pinned[dot.getA()]) =
          b.packWords(registersOf(dot.getA()));
    }
    if (dot.getSum() && tile::isTile(dot.getSum().getType()))
      pinned[dot.getResult()] = registersOf(dot.getSum());
  }
  InlinePtx ptx;
  for (const auto &[key, values] : pinned)
    for (Value value : values)
      ptx.update(value);
  std::string turn;
  if (role.turnBarriers != 0)
    turn = concat("bar.sync ", ptx.input(turnBarrier(0)), ", ", kTurnThreads, ";\n\t");
  Values fenced = ptx.emit(b, turn + "wgmma.fence.sync.aligned;");
  ArrayRef<Value> rest = fenced;
  for (const auto &[key, values] : pinned) {
    fencedOperands[key] = Values(rest.take_front(values.size()));
    rest = rest.drop_front(values.size());
  }
}

Value KernelLowering::descriptorOf(const SharedMatrix &matrix, int64_t row, int64_t column,
                                   int64_t rowsPerWarpgroup) {
  int64_t swizzle = matrix.whole.getSwizzle();
  auto bytesTo = [&](int64_t inRow, int64_t inColumn) {
    return matrix.transposed ? matrix.byteOffsetOf(inColumn, inRow)
                             : matrix.byteOffsetOf(inRow, inColumn);
  };
  int64_t groupBytes = bytesTo(rowsPerWarpgroup, 0) - bytesTo(0, 0);
  AffineExpr key = b.getAffineConstantExpr(groupBytes);
  Value start = b.reuse(key.getAsOpaquePointer(), matrix.base.getAsOpaquePointer(), [&] {
    Value address = matrix.base;
    if (groupBytes != 0) {
      AffineExpr group = groupOfWarps(tile::kWarpgroupWarps);
      address =
          LLVM::AddOp::create(b, address, b.evaluate(simplify(group * groupBytes, b.ranges())));
    }
    // In a cluster the address carries the CTA's rank in its upper bits.
    Value field =
        LLVM::AndOp::create(b, LLVM::LShrOp::create(b, address, b.integer(4)), b.integer(0x3fff));
    return Value(LLVM::ZExtOp::create(b, b.getI64Type(), field));
  });
  uint64_t mode = swizzle == 128 ? 1 : swizzle == 64 ? 2 : 3;
  uint64_t strideOf8Rows = swizzle * 8 / 16;
  uint64_t strideOfPanels = matrix.transposed ? matrix.whole.getRows() * swizzle / 16 : 1;
  uint64_t fixed = mode << 62 | strideOf8Rows << 32 | strideOfPanels << 16;
  return LLVM::AddOp::create(
      b, start, b.integer(static_cast<int64_t>(fixed + bytesTo(row, column) / 16), 64));
}

void KernelLowering::lower(tile::DotOp op) {
  if (!previousDot(op))
    fenceDots(op);
  RankedTensorType result = op.getType().getTile();
  tile::SharedType bType = op.getB().getType();
  Type element = bType.getElementType();
  int64_t columns = result.getDimSize(1);
  int64_t rowsAtOnce = role.warps / tile::kWarpgroupWarps * kWarpgroupRows;
  int64_t stepColumns = kStepBytes / bType.elementBytes();
  int64_t steps = bType.getColumns() / stepColumns;
  bool inRegisters = tile::isTile(op.getA().getType());

  std::string opcode =
      concat("wgmma.mma_async.sync.aligned.m64n", columns, "k", stepColumns, typeSuffix(element));
  // Neither operand is negated. Only 2-byte operands in shared memory can be transposed.
  std::string modifiers = "1, 1";
  for (Value operand : {Value(op.getA()), Value(op.getB())})
    if (!element.isF32() && !tile::isTile(operand.getType()))
      modifiers += matrices.at(operand).transposed ? ", 1" : ", 0";

  std::vector<Values> blocks(result.getDimSize(0) / rowsAtOnce);
  if (Value sum = op.getSum()) {
    Values all = tile::isTile(sum.getType()) ? fencedOperands.at(op) : registersOf(sum);
    for (auto [block, sums] : llvm::enumerate(blocks))
      sums = Values(ArrayRef(all).slice(block * columns / 2, columns / 2));
  }
  for (int64_t step = 0; step < steps; ++step) {
    for (int64_t block = 0; block < std::ssize(blocks); ++block) {
      Values &sums = blocks[block];
      InlinePtx ptx;
      SmallVector<std::string> names;
      for (int64_t index = 0; index < columns / 2; ++index)
        names.push_back(sums.empty() ? ptx.result(b.getF32Type()) : ptx.update(sums[index]));
      std::string a;
      if (inRegisters) {
        ArrayRef<Value> words = ArrayRef(fencedOperands.at(op.getA()))
                                    .slice((block * steps + step) * kOperandWords, kOperandWords);
        a = vectorOperand(llvm::map_to_vector(words, [&](Value word) { return ptx.input(word); }));
      } else {
        a = ptx.input(descriptorOf(matrices.at(op.getA()), block * rowsAtOnce, step * stepColumns,
                                   op.getSideBySide() ? 0 : kWarpgroupRows));
      }
      std::string matrixB = ptx.input(descriptorOf(matrices.at(op.getB()), 0, step * stepColumns,
                                                   op.getSideBySide() ? columns : 0));
      sums = ptx.emit(b, concat(opcode, " ", vectorOperand(names), ", ", a, ", ", matrixB, ", ",
                                sums.empty() ? 0 : 1, ", ", modifiers, ";"));
    }
  }
  if (op.getCommit())
    InlinePtx().emit(b, "wgmma.commit_group.sync.aligned;");
  if (role.turnBarriers != 0 && !nextDot(op))
    passTurnOn();

  Values all;
  for (const Values &sums : blocks)
    all.append(sums);
  define(op, all);
}

void KernelLowering::lower(tile::AwaitOp op) {
  // The sums pass through the wait, so that nothing reads them before it.
  InlinePtx ptx;
  if (!op->use_empty())
    for (Value sum : registersOf(op.getFuture()))
      ptx.update(sum);
  // ptxas would hoist the wait above the arithmetic. It moves nothing across a pmevent.
  StringRef cut = followsArithmeticBehindAwait(op) ? "pmevent 0;\n\t" : "";
  define(op,
         ptx.emit(b, concat(cut.str(), "wgmma.wait_group.sync.aligned ", *op.getPending(), ";")));
}

void KernelLowering::lower(tile::MmaOp op) {
  constexpr int64_t kSums = 4;
  constexpr int64_t kColumnWords = 2;
  Type element = op.getA().getType().getElementType();
  int64_t stepColumns = kStepBytes / tile::bytesOf(element);
  int64_t steps = op.getA().getType().getShape().back() / stepColumns;
  int64_t columnBlocks = op.getType().getShape().back() / 8;
  std::string opcode =
      concat("mma.sync.aligned.m16n8k", stepColumns, ".row.col", typeSuffix(element), ".f32 ");
  Values rows = b.packWords(registersOf(op.getA()));
  Values columns = b.packWords(registersOf(op.getB()));
  Values sums = registersOf(op.getSum());

  // Each step goes through all blocks, so that neighbouring instructions are independent.
  for (int64_t step = 0; step < steps; ++step) {
    for (int64_t block = 0; block < std::ssize(sums) / kSums; ++block) {
      InlinePtx ptx;
      auto inputs = [&](ArrayRef<Value> words, int64_t number, int64_t count) {
        return vectorOperand(llvm::map_to_vector(words.slice(number * count, count),
                                                 [&](Value word) { return ptx.input(word); }));
      };
      SmallVector<std::string> results;
      for (int64_t index = 0; index < kSums; ++index)
        results.push_back(ptx.result(b.getF32Type()));
      std::string text = opcode + vectorOperand(results);
      text += ", " + inputs(rows, block / columnBlocks * steps + step, kOperandWords);
      text += ", " + inputs(columns, block % columnBlocks * steps + step, kColumnWords);
      text += ", " + inputs(sums, block, kSums);
      llvm::copy(ptx.emit(b, text + ";"), sums.begin() + block * kSums);
    }
  }
  define(op, sums);
}

} // namespace kix::lowering
