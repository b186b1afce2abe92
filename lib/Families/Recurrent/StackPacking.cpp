// The kernel before a wavefront. Its jobs are of four kinds: they pack weights, post the heads'
// inputs, find the greatest initial states, or mark the followers' mailboxes as empty.

#include "../Contraction/Packing.h"
#include "../Workload.h"
#include "Stack.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace kix::contraction {
namespace {

using tile::Layout;

constexpr int64_t kWarps = 8;
constexpr int64_t kClearedPieces = 8 * kWarps * tile::kWarpSize;

int64_t roundUp(int64_t value, int64_t unit) { return ceilDiv(value, unit) * unit; }

class StackPacker {
public:
  StackPacker(TileProgram &program, const Stack &stack, const PackedStack &packed)
      : program(program), b(program.builder()), stack(stack), packed(packed) {}

  void emit() {
    struct Section {
      SmallVector<int64_t> jobs;
      void (StackPacker::*emit)(const Indices &);
    };
    int64_t filled = stack.runs[0].input ? stack.heads : 0;
    int64_t emptyPieces = (stack.mailboxCount() - filled) * mailboxElements() / stack.piece();
    const Section sections[] = {
        {{stack.runCount() + stack.mailboxCount(), stack.width() / kWarpUnits},
         &StackPacker::packWeights},
        {{filled, ceilDiv(stack.steps, kWarps), stack.groups}, &StackPacker::postInputs},
        {{stack.isScaled() ? stack.runCount() : 0, ceilDiv(stack.samples, kWarps)},
         &StackPacker::findLargestStates},
        {{ceilDiv(emptyPieces, kClearedPieces)}, &StackPacker::clearMailboxes}};

    int64_t total = 0;
    for (const Section &section : sections)
      total += productOf(section.jobs);
    program.addKernel("pack", total, kWarps);
    job = tile::JobOp::create(b);
    int64_t end = 0;
    for (const Section &section : sections) {
      int64_t count = productOf(section.jobs);
      if (count == 0)
        continue;
      end += count;
      Value isMine =
          arith::CmpIOp::create(b, arith::CmpIPredicate::ult, job, indexConstant(b, end));
      auto branch = scf::IfOp::create(b, isMine, /*withElseRegion=*/true);
      b.setInsertionPointToStart(branch.thenBlock());
      // Any `count` jobs in a row have each remainder once.
      (this->*section.emit)(delinearize(b.getAffineSymbolExpr(0) % count, section.jobs));
      b.setInsertionPointToStart(branch.elseBlock());
    }
  }

private:
  int64_t mailboxElements() const {
    return stack.steps * stack.groups * stack.groupSamples * stack.width();
  }

  /// A tile whose last two dimensions are 8 vectors, which lanes hold as they will for an mma.
  RankedTensorType vectorsType(int64_t count, int64_t length, tile::Basis firstWarp) const {
    int64_t piece = stack.piece();
    Layout layout{3, {}, {{2, piece}, {2, 2 * piece}, {1, 1}, {1, 2}, {1, 4}}};
    for (int64_t step = 1; step < piece; step *= 2)
      layout.registers.push_back({2, step});
    for (int64_t step = 1; step < kWarps; step *= 2)
      layout.warps.push_back({firstWarp.dim, firstWarp.step * step});
    return tile::tileType({count, 8, length}, b.getF32Type(), layout);
  }

  /// The body's first value as f32, or zero where a condition does not hold.
  Value evaluate(RankedTensorType type, Region &body, Indices indices,
                 ArrayRef<AffineExpr> exists) {
    indices.resize(iterationShapeOf(body).size());
    ElementEmitter emitter(program, {type, indices, {job}});
    Value values = emitter.zeroUnless(emitter.tileOf(emittedValues(body)[0]), exists);
    return values.getType() == type ? values : arith::ExtFOp::create(b, type, values);
  }

  Value largestAlongLast(Value values) {
    int64_t last = cast<ShapedType>(values.getType()).getRank() - 1;
    return tile::ReduceOp::create(b, tile::Combiner::Max, math::AbsFOp::create(b, values), last);
  }

  void store(Value values, tile::BufferOp buffer, ArrayRef<AffineExpr> indices,
             ArrayRef<AffineExpr> conditions = {}) {
    ElementEmitter(program, {cast<RankedTensorType>(values.getType()), {}, {job}})
        .store(values, SymbolRefAttr::get(buffer), indices, conditions);
  }

  /// Scales each vector into the range of f16, and stores what undoes that.
  Value scale(Value vectors, tile::BufferOp inverses, ArrayRef<AffineExpr> indices,
              ArrayRef<AffineExpr> conditions = {}) {
    if (!stack.isScaled())
      return vectors;
    auto [factor, inverse] = scalesFor(b, largestAlongLast(vectors));
    store(inverse, inverses, indices, conditions);
    return multiply(b, vectors, tile::BroadcastOp::create(b, vectors.getType(), factor));
  }

  /// An mma has 16 rows, so two gates share one, and a chunk of them is two blocks. A gate that is
  /// left over has one block, with the chunk's first step above its second.
  void packWeights(const Indices &place) {
    AffineExpr gate, row, source;
    bindDims(b.getContext(), gate, row, source);
    AffineExpr unit = place[1] * kWarpUnits + row;
    RankedTensorType type = vectorsType(stack.gates, roundUp(stack.width(), kWarps * stack.chunk()),
                                        {2, stack.chunk()});
    auto evaluateMatrix = [&](int64_t matrix) -> Values {
      AffineExpr exists = stack.units - 1 - unit;
      if (matrix < stack.runCount())
        return {evaluate(type, stack.runs[matrix].op.getWeights(), {gate, unit, source},
                         {exists, stack.units - 1 - source})};
      ContractOp input = stack.runs[matrix - stack.mailboxCount()].input;
      AffineExpr origin = b.getAffineConstantExpr(0);
      return {evaluate(type, input.getRhs(), {origin, origin, gate * stack.units + unit, source},
                       {exists, productOf(input.getExtents()) - 1 - source})};
    };
    Value values = selectBy(b, applyExpr(b, place[0], job), stack.runCount() + stack.mailboxCount(),
                            evaluateMatrix)[0];
    values = scale(values, packed.weightScales, {place[0], gate, unit});

    int64_t piece = stack.piece();
    int64_t perWord = piece / 4;
    AffineExpr thread = unit % kCtaUnits * 4 + source.floorDiv(piece) % 4;
    AffineExpr step = source.floorDiv(2 * perWord) % 2;
    auto storeGates = [&](int64_t first, int64_t count, AffineExpr block, AffineExpr isLower) {
      if (count == 0)
        return;
      Value part = tile::ExtractOp::create(b, type.clone({count, kWarpUnits, type.getDimSize(2)}),
                                           values, ArrayRef<int64_t>{first, 0, 0});
      AffineExpr word = source.floorDiv(perWord) % 2 * 2 + isLower;
      for (OpResult term : tile::SplitOp::create(b, stack.arithmetic, part).getResults())
        store(term, packed.weights,
              {place[0], b.getAffineConstantExpr(term.getResultNumber()), unit.floorDiv(kCtaUnits),
               source.floorDiv(stack.chunk()), block, thread, word * perWord + source % perWord});
    };
    int64_t paired = stack.gates / 2 * 2;
    storeGates(0, paired, gate.floorDiv(2) * 2 + step, gate % 2);
    storeGates(paired, stack.gates - paired, b.getAffineConstantExpr(paired), step);
  }

  void postInputs(const Indices &place) {
    AffineExpr step, column, source;
    bindDims(b.getContext(), step, column, source);
    step = place[1] * kWarps + step;
    AffineExpr sample = place[2] * stack.groupSamples + column;
    AffineExpr inGroup = stack.groupSamples - 1 - column;
    auto post = [&](Value vectors, int64_t first) {
      Indices to = mailboxPlace(stack, place[0], step, place[2], column, source + first);
      tile::PostOp::create(b, encode(b, stack, vectors),
                           tile::BufferOp(packed.mailboxes).getSymName(),
                           AffineMap::get(3, 1, to, b.getContext()), job);
    };

    int64_t length = 0;
    for (const Stack::Run &head : ArrayRef(stack.runs).take_front(stack.heads))
      length = std::max(length, roundUp(productOf(head.input.getExtents()), stack.chunk()));
    RankedTensorType type = vectorsType(kWarps, length, {0, 1});
    Value vectors = selectBy(b, applyExpr(b, place[0], job), stack.heads, [&](int64_t head) {
      ContractOp input = stack.runs[head].input;
      return Values{
          evaluate(type, input.getLhs(), {step, sample, b.getAffineConstantExpr(0), source},
                   {stack.samples - 1 - sample, productOf(input.getExtents()) - 1 - source})};
    })[0];
    post(scale(vectors, packed.inputScales, {place[0], step, sample}, inGroup), 0);
    if (length < stack.width())
      post(zeroTile(b, vectorsType(kWarps, stack.width() - length, {0, 1})), length);
  }

  void findLargestStates(const Indices &place) {
    const int64_t shape[] = {kWarps, roundUp(stack.units, 4 * int64_t(tile::kWarpSize))};
    RankedTensorType type =
        tile::tileType(shape, b.getF32Type(), Layout::blocked(shape, {1, 0}, 4, kWarps));
    AffineExpr sample = place[1] * kWarps + b.getAffineDimExpr(0);
    AffineExpr unit = b.getAffineDimExpr(1);
    Value states = selectBy(b, applyExpr(b, place[0], job), stack.runCount(), [&](int64_t run) {
      return Values{
          evaluate(type, stack.runs[run].op.getInitial(), {sample, unit}, stack.units - 1 - unit)};
    })[0];
    store(largestAlongLast(states), packed.largestStates, {place[0], sample});
  }

  void clearMailboxes(const Indices &place) {
    tile::BufferOp mailboxes = packed.mailboxes;
    auto element = cast<FloatType>(mailboxes.getElementType());
    int64_t count = kClearedPieces * stack.piece();
    RankedTensorType type =
        tile::tileType(count, element, Layout::blocked(count, 0, stack.piece(), kWarps));
    Value empty = arith::ConstantOp::create(
        b, DenseElementsAttr::get(type, APFloat::getAllOnesValue(element.getFloatSemantics())));
    Indices to = delinearize(place[0] * count + b.getAffineDimExpr(0), mailboxes.getShape());
    to[0] = to[0] + (stack.heads - stack.firstWithInput());
    store(empty, mailboxes, to);
  }

  TileProgram &program;
  Builder &b;
  const Stack &stack;
  const PackedStack &packed;
  Value job;
};

} // namespace

PackedStack PackedStack::emit(TileProgram &program, const Stack &stack) {
  Type real = program.builder().getF32Type();
  Type term = tile::termType(stack.arithmetic, real.getContext());
  int64_t matrices = stack.runCount() + stack.mailboxCount();
  PackedStack packed;
  packed.weights =
      program.addScratch("weights",
                         {matrices, tile::termCount(stack.arithmetic), stack.cluster(),
                          stack.chunks(), stack.gates, kRoleWarps * tile::kWarpSize, stack.piece()},
                         term);
  if (stack.mailboxCount() > 0)
    packed.mailboxes =
        program.addScratch("mailboxes",
                           {stack.mailboxCount(), stack.steps, stack.groups,
                            stack.width() / stack.piece(), stack.groupSamples, stack.piece()},
                           term);
  if (stack.isScaled()) {
    packed.weightScales =
        program.addScratch("weight_scales", {matrices, stack.gates, stack.width()}, real);
    packed.largestStates =
        program.addScratch("largest_states", {stack.runCount(), stack.samples}, real);
    if (stack.runs[0].input)
      packed.inputScales =
          program.addScratch("input_scales", {stack.heads, stack.steps, stack.samples}, real);
  }
  StackPacker(program, stack, packed).emit();
  return packed;
}

} // namespace kix::contraction
