// Moving data between the threads of a role: reductions, scans and layout conversions.

#include "KernelLowering.h"

#include "kix/Support/Error.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;

namespace kix::lowering {
namespace {

using tile::Basis;
using tile::Coordinates;
using tile::Layout;

constexpr int64_t kNamedBarriers = 16;
constexpr int64_t kBanks = 32;

bool liesAlong(Basis basis, ArrayRef<int64_t> dims) {
  return basis.step != 0 && llvm::is_contained(dims, basis.dim);
}

std::map<Coordinates, size_t> registersByOffset(RankedTensorType type) {
  std::map<Coordinates, size_t> numbers;
  for (const Coordinates &offset : tile::layoutOf(type).registerOffsets(type.getShape()))
    numbers.emplace(offset, numbers.size());
  return numbers;
}

/// How a tile is laid out in shared memory on its way to another layout.
struct Staging {
  Coordinates strides;
  int64_t elements = 0;
};

Staging stagingWith(ArrayRef<int64_t> shape, size_t innermost, int64_t padding) {
  Staging staging{Coordinates(shape.size(), 1), shape[innermost] + padding};
  for (size_t dim = shape.size(); dim-- > 0;) {
    if (dim == innermost)
      continue;
    staging.strides[dim] = staging.elements;
    staging.elements *= shape[dim];
  }
  return staging;
}

/// The passes of shared memory that one warp needs to move a tile.
int64_t passesFor(RankedTensorType type, const Staging &staging, int innermost, int64_t pitch) {
  Layout layout = tile::layoutOf(type);
  int64_t bytes = tile::bytesOf(type.getElementType());
  int64_t width = 1;
  while (width * bytes < 16 && pitch % (width * 2) == 0 &&
         llvm::is_contained(layout.registers, Basis{innermost, width}))
    width *= 2;

  int64_t lanesAtOnce = std::min<int64_t>(tile::kWarpSize, kBanks * 4 / (width * bytes));
  int64_t passes = 0;
  for (int64_t first = 0; first < tile::kWarpSize; first += lanesAtOnce) {
    std::array<std::set<int64_t>, kBanks> wordsInBank;
    size_t worst = 0;
    for (int64_t lane = first; lane < first + lanesAtOnce; ++lane) {
      Coordinates place = layout.threadOffsets(lane);
      int64_t word =
          std::inner_product(place.begin(), place.end(), staging.strides.begin(), int64_t(0)) *
          bytes / 4;
      wordsInBank[word % kBanks].insert(word);
      worst = std::max(worst, wordsInBank[word % kBanks].size());
    }
    passes += static_cast<int64_t>(worst);
  }
  // An instruction costs an issue slot beside its passes.
  return (passes + 1) * layout.registerCount(type.getShape()) / width;
}

Staging chooseStaging(RankedTensorType from, RankedTensorType to) {
  Staging best;
  std::pair<int64_t, int64_t> leastCost{INT64_MAX, 0};
  for (int dim = 0; dim < from.getRank(); ++dim) {
    for (int64_t padding : {0, 1, 2, 4, 8}) {
      int64_t pitch = from.getDimSize(dim) + padding;
      if (padding * 4 > from.getDimSize(dim))
        continue;
      Staging staging = stagingWith(from.getShape(), dim, padding);
      std::pair cost{passesFor(from, staging, dim, pitch) + passesFor(to, staging, dim, pitch),
                     staging.elements};
      if (cost < leastCost) {
        leastCost = cost;
        best = staging;
      }
    }
  }
  return best;
}

TypedAttr identityOf(OpBuilder &b, tile::Combiner combiner, Type type) {
  using arith::AtomicRMWKind;
  bool isFloat = isa<FloatType>(type);
  const AtomicRMWKind kinds[] = {isFloat ? AtomicRMWKind::addf : AtomicRMWKind::addi,
                                 isFloat ? AtomicRMWKind::mulf : AtomicRMWKind::muli,
                                 isFloat ? AtomicRMWKind::maximumf : AtomicRMWKind::maxs,
                                 isFloat ? AtomicRMWKind::minimumf : AtomicRMWKind::mins};
  return arith::getIdentityValueAttr(kinds[static_cast<size_t>(combiner)], type, b,
                                     b.getUnknownLoc());
}

template <typename FloatOp, typename IntegerOp>
Value floatOrInteger(ThreadBuilder &b, Value x, Value y) {
  if (isa<FloatType>(x.getType()))
    return FloatOp::create(b, x, y);
  return IntegerOp::create(b, x, y);
}

} // namespace

/// A barrier within each aligned group of at least `warps` warps of the role.
void KernelLowering::synchronize(int64_t warps) {
  if (warps == 1) {
    NVVM::SyncWarpOp::create(b, b.integer(-1));
    return;
  }
  if (role.isWholeCta) {
    NVVM::Barrier0Op::create(b);
    return;
  }
  // Whole warpgroups keep the barriers few enough for every role to have its own.
  warps = role.warps > kNamedBarriers / 2
              ? role.warps
              : std::clamp<int64_t>(tile::kWarpgroupWarps, warps, role.warps);
  auto [entry, isNew] = role.firstBarrierForWarps.try_emplace(warps, nextBarrier);
  int64_t groups = role.teams * role.warps / warps;
  if (isNew)
    nextBarrier += groups;
  InlinePtx ptx;
  std::string id = groups == 1 ? concat(entry->second)
                               : ptx.input(b.evaluate(groupOfWarps(warps) + entry->second));
  ptx.emit(b, concat("bar.sync ", id, ", ", warps * tile::kWarpSize, ";"));
}

/// Exchanges of one kind use the same addresses and barriers, so they can share their memory.
Array KernelLowering::scratchFor(Type from, Type to, int64_t elements) {
  Type element = getElementTypeOrSelf(from);
  auto [entry, isNew] = role.scratch.try_emplace({from, to}, 0);
  auto bytes = static_cast<int64_t>(llvm::alignTo(elements * tile::bytesOf(element), 16));
  if (isNew)
    entry->second = allocateShared(bytes * role.teams, 16);
  Value first = sharedAddress(entry->second);
  if (role.teams == 1)
    return {first, element};
  return {LLVM::AddOp::create(b, first, b.evaluate(groupOfWarps(role.warps) * bytes)), element};
}

Value KernelLowering::combine(tile::Combiner combiner, Value x, Value y) {
  switch (combiner) {
  case tile::Combiner::Sum:
    return floatOrInteger<arith::AddFOp, arith::AddIOp>(b, x, y);
  case tile::Combiner::Product:
    return floatOrInteger<arith::MulFOp, arith::MulIOp>(b, x, y);
  case tile::Combiner::Max:
    return floatOrInteger<arith::MaximumFOp, arith::MaxSIOp>(b, x, y);
  default:
    return floatOrInteger<arith::MinimumFOp, arith::MinSIOp>(b, x, y);
  }
}

Value KernelLowering::shuffleXor(Value value, int laneMask) {
  Values words = b.packWords(value);
  for (Value &word : words)
    word = NVVM::ShflOp::create(b, b.getI32Type(), b.integer(-1), word, b.integer(laneMask),
                                b.integer(31), NVVM::ShflKind::bfly, nullptr);
  return b.unpackWords(words, value.getType(), 1)[0];
}

/// For each value, which the lanes along `dims` already share, those of all warps along `dims`.
SmallVector<Values> KernelLowering::gatherAcrossWarps(RankedTensorType type, ArrayRef<int64_t> dims,
                                                      ArrayRef<Value> values) {
  // The thread's bits, sorted into which partial it holds and which results it holds them for.
  Layout layout = tile::layoutOf(type);
  Layout places{2};
  Coordinates extents{1, 1};
  int64_t exchanging = 1;
  auto place = [&](int dim) { return Basis{dim, (extents[dim] *= 2) / 2}; };
  for (Basis basis : layout.lanes)
    places.lanes.push_back(basis.step == 0 || liesAlong(basis, dims) ? Basis{} : place(0));
  for (Basis basis : layout.warps) {
    places.warps.push_back(basis.step == 0 ? Basis{} : place(liesAlong(basis, dims) ? 1 : 0));
    if (basis.step == 0 || liesAlong(basis, dims))
      exchanging = places.warpCount();
  }
  auto [holders, partials] = std::pair(extents[0], extents[1]);
  if (partials == 1)
    return llvm::map_to_vector(values, [](Value value) { return Values{value}; });

  SmallVector<AffineExpr> mine = places.threadOffsets(threadSymbol());
  std::vector<ElementAddress> written;
  std::vector<ElementAddress> read;
  for (int64_t value = 0; value < std::ssize(values); ++value) {
    AffineExpr row = (mine[0] + value * holders) * partials;
    written.push_back({simplify(row + mine[1], b.ranges())});
    for (int64_t partial = 0; partial < partials; ++partial)
      read.push_back({simplify(row + partial, b.ranges())});
  }
  auto kind = RankedTensorType::get({std::ssize(values)}, type.getElementType(),
                                    b.getDenseI64ArrayAttr(dims));
  Array scratch = scratchFor(type, kind, std::ssize(values) * holders * partials);
  synchronize(exchanging);
  store(scratch, written, values, places.copyBits());
  synchronize(exchanging);
  Values all = load(scratch, read);

  SmallVector<Values> gathered;
  for (auto *first = all.begin(); first != all.end(); first += partials)
    gathered.emplace_back(first, first + partials);
  return gathered;
}

/// Defines `result` by the registers of `source` at the same coordinates, plus `offsets`.
void KernelLowering::pickRegisters(Value source, Value result, ArrayRef<int64_t> offsets) {
  auto from = cast<RankedTensorType>(source.getType());
  auto to = cast<RankedTensorType>(result.getType());
  std::map<Coordinates, size_t> numbers = registersByOffset(from);
  Values available = registersOf(source);
  Values picked;
  for (Coordinates place : tile::layoutOf(to).registerOffsets(to.getShape())) {
    for (auto [dim, coordinate] : llvm::enumerate(place))
      coordinate =
          from.getDimSize(dim) == 1 ? 0 : coordinate + (offsets.empty() ? 0 : offsets[dim]);
    picked.push_back(available[numbers.at(place)]);
  }
  define(result, picked);
}

void KernelLowering::lower(tile::ReduceOp op) {
  RankedTensorType type = op.getSource().getType();
  Layout layout = tile::layoutOf(type);
  auto combineAll = [&](Values terms) {
    // A tree, for short dependence chains and small rounding errors. One instruction takes three
    // i32.
    size_t arity = type.getElementType().isInteger(32) ? 3 : 2;
    for (size_t distance = 1; distance < terms.size(); distance *= arity)
      for (size_t i = 0; i < terms.size(); i += arity * distance)
        for (size_t j = i + distance; j < std::min(i + arity * distance, terms.size());
             j += distance)
          terms[i] = combine(op.getCombiner(), terms[i], terms[j]);
    return terms[0];
  };

  std::map<Coordinates, size_t> numbers = registersByOffset(op.getType());
  std::vector<Values> terms(numbers.size());
  for (auto [place, value] :
       llvm::zip(layout.registerOffsets(type.getShape()), registersOf(op.getSource()))) {
    for (int64_t dim : op.getDims())
      place[dim] = 0;
    terms[numbers.at(place)].push_back(value);
  }
  Values results = llvm::map_to_vector(terms, combineAll);
  for (auto [bit, basis] : llvm::enumerate(layout.lanes))
    if (liesAlong(basis, op.getDims()))
      for (Value &result : results)
        result = combine(op.getCombiner(), result, shuffleXor(result, 1 << bit));
  define(op, llvm::map_to_vector(gatherAcrossWarps(type, op.getDims(), results), combineAll));
}

void KernelLowering::lower(tile::ScanOp op) {
  RankedTensorType type = op.getType();
  Layout layout = tile::layoutOf(type);
  auto dim = static_cast<int64_t>(op.getDim());
  auto join = [&](Value x, Value y) { return combine(op.getCombiner(), x, y); };
  Value identity =
      arith::ConstantOp::create(b, identityOf(b, op.getCombiner(), type.getElementType()));

  // A run is a thread's neighbouring elements. Sorting puts a line's runs after each other.
  int64_t runLength = type.getDimSize(dim);
  int64_t warpStep = 0;
  for (Basis basis : llvm::concat<const Basis>(layout.lanes, layout.warps))
    if (liesAlong(basis, dim))
      runLength = std::min(runLength, basis.step);
  for (Basis basis : llvm::reverse(layout.warps))
    if (liesAlong(basis, dim))
      warpStep = basis.step;
  std::map<std::pair<Coordinates, int64_t>, SmallVector<size_t>> runs;
  for (const auto &[place, number] : registersByOffset(type)) {
    Coordinates line = place;
    line[dim] = 0;
    runs[{line, place[dim] / runLength}].push_back(number);
  }

  Values values = registersOf(op.getSource());
  Values totals;
  Values earlierLanes;
  for (auto &[key, numbers] : runs) {
    for (auto [previous, next] : llvm::zip(numbers, llvm::drop_begin(numbers)))
      values[next] = join(values[previous], values[next]);
    Value total = values[numbers.back()];
    Value earlier = identity;
    for (auto [bit, basis] : llvm::enumerate(layout.lanes)) {
      if (!liesAlong(basis, dim))
        continue;
      Value other = shuffleXor(total, 1 << bit);
      Value isLater = b.test({threadSymbol().floorDiv(1 << bit) % 2 - 1});
      earlier = arith::SelectOp::create(b, isLater, join(other, earlier), earlier);
      total = join(total, other);
    }
    totals.push_back(total);
    earlierLanes.push_back(earlier);
  }

  AffineExpr myPlace = layout.threadOffsets(threadSymbol())[dim];
  Value carry;
  for (auto [run, earlier, warpTotals] :
       llvm::zip(runs, earlierLanes, gatherAcrossWarps(type, dim, totals))) {
    if (run.first.second == 0)
      carry = identity;
    Value earlierWarps = carry;
    for (auto [warp, total] : llvm::enumerate(warpTotals)) {
      if (warp != 0)
        earlierWarps = arith::SelectOp::create(
            b, b.test({myPlace - static_cast<int64_t>(warp) * warpStep}), carry, earlierWarps);
      carry = join(carry, total);
    }
    Value prefix = join(earlierWarps, earlier);
    for (size_t number : run.second)
      values[number] = join(prefix, values[number]);
  }
  define(op, values);
}

void KernelLowering::lower(tile::ConvertOp op) {
  RankedTensorType from = op.getSource().getType();
  RankedTensorType to = op.getType();
  Layout source = tile::layoutOf(from);
  Layout result = tile::layoutOf(to);
  if (source.lanes == result.lanes && source.warps == result.warps)
    return pickRegisters(op.getSource(), op, {});
  if (transposeInWarps(op))
    return;

  int64_t exchanging = 1;
  for (auto [bit, basis] : llvm::enumerate(source.warps))
    if (basis != result.warps[bit] || basis.step == 0)
      exchanging = int64_t(2) << bit;
  Staging staging = chooseStaging(from, to);
  AffineExpr offset = b.getAffineConstantExpr(0);
  for (auto [dim, stride] : llvm::enumerate(staging.strides))
    offset = offset + b.getAffineDimExpr(dim) * stride;

  Array scratch = scratchFor(from, to, staging.elements);
  synchronize(exchanging);
  store(scratch, locate(from, offset), registersOf(op.getSource()), source.copyBits());
  synchronize(exchanging);
  define(op, load(scratch, locate(to, offset)));
}

} // namespace kix::lowering
