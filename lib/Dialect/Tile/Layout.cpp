#include "kix/Dialect/Tile/Layout.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

using namespace mlir;

namespace kix::tile {
namespace {

constexpr int kLaneBits = 5;

std::vector<Basis> threadBases(const Layout &layout) {
  std::vector<Basis> bases = layout.lanes;
  llvm::append_range(bases, layout.warps);
  return bases;
}

std::vector<Basis> allBases(const Layout &layout) {
  std::vector<Basis> bases = threadBases(layout);
  llvm::append_range(bases, layout.registers);
  return bases;
}

void addSetBits(Coordinates &coordinates, ArrayRef<Basis> bases, int64_t number) {
  for (auto [bit, basis] : llvm::enumerate(bases))
    if ((number >> bit & 1) != 0 && basis.step != 0)
      coordinates[basis.dim] += basis.step;
}

std::vector<Basis> warpsDownRows(int warps) {
  std::vector<Basis> bases;
  for (int64_t rows = 16; rows < int64_t(16) * warps; rows *= 2)
    bases.push_back({0, rows});
  return bases;
}

} // namespace

Layout Layout::blocked(ArrayRef<int64_t> shape, ArrayRef<int> order, int64_t vector, int warps) {
  Layout layout{static_cast<int>(shape.size())};
  Coordinates covered(shape.size(), 1);
  auto nextBasis = [&](ArrayRef<int> dims) {
    for (int dim : dims) {
      if (shape[dim] % (covered[dim] * 2) != 0)
        continue;
      covered[dim] *= 2;
      return Basis{dim, covered[dim] / 2};
    }
    return Basis{};
  };
  for (int64_t held = 1; held < vector; held *= 2)
    if (Basis basis = nextBasis(order.take_front()); basis.step != 0)
      layout.registers.push_back(basis);
  for (int bit = 0; bit < kLaneBits; ++bit)
    layout.lanes.push_back(nextBasis(order));
  for (int count = 1; count < warps; count *= 2)
    layout.warps.push_back(nextBasis(order));
  return layout;
}

Layout Layout::accumulator(int warps) {
  return {2, {{1, 1}, {0, 8}}, {{1, 2}, {1, 4}, {0, 1}, {0, 2}, {0, 4}}, warpsDownRows(warps)};
}

Layout Layout::operand(int warps, int64_t elementBytes) {
  if (elementBytes == 2)
    return accumulator(warps);
  return {2, {{0, 8}, {1, 4}}, {{1, 1}, {1, 2}, {0, 1}, {0, 2}, {0, 4}}, warpsDownRows(warps)};
}

Layout Layout::columnOperand(int64_t elementBytes) {
  Layout layout = operand(1, elementBytes);
  std::erase(layout.registers, Basis{0, 8});
  return layout;
}

Layout Layout::perWarp(ArrayRef<int64_t> leading) const {
  auto added = static_cast<int>(leading.size());
  Layout layout{rank + added, registers, lanes};
  for (Basis &basis : llvm::concat<Basis>(layout.registers, layout.lanes))
    basis.dim += basis.step == 0 ? 0 : added;
  for (int dim = added - 1; dim >= 0; --dim)
    for (int64_t step = 1; step < leading[dim]; step *= 2)
      layout.warps.push_back({dim, step});
  return layout;
}

std::optional<std::string> Layout::defect() const {
  if (rank < 1 || lanes.size() != kLaneBits || warps.size() > 5 || registers.size() > 10)
    return "a layout has a dimension, 5 lane bits, at most 5 warp bits and 10 register bits";
  if (llvm::any_of(registers, [](Basis basis) { return basis.step == 0; }))
    return "a register bit must add to a coordinate";
  Coordinates seen(rank, 0);
  for (Basis basis : allBases(*this)) {
    if (basis.step == 0)
      continue;
    if (basis.step < 0 || !llvm::isPowerOf2_64(basis.step) || (seen[basis.dim] & basis.step) != 0)
      return "the steps of one dimension must be distinct powers of two";
    seen[basis.dim] |= basis.step;
  }
  if (llvm::any_of(seen, [](int64_t steps) { return (steps & (steps + 1)) != 0; }))
    return "the steps of one dimension must leave no gap";
  return std::nullopt;
}

Coordinates Layout::block() const {
  Coordinates extents(rank, 1);
  addSetBits(extents, allBases(*this), -1);
  return extents;
}

Layout Layout::without(ArrayRef<int64_t> dims) const {
  auto isGone = [&](Basis basis) { return llvm::is_contained(dims, basis.dim); };
  Layout reduced = *this;
  std::erase_if(reduced.registers, isGone);
  std::ranges::replace_if(reduced.lanes, isGone, Basis{});
  std::ranges::replace_if(reduced.warps, isGone, Basis{});
  return reduced;
}

int64_t Layout::registerCount(ArrayRef<int64_t> shape) const {
  int64_t count = int64_t(1) << registers.size();
  for (auto [extent, blockExtent] : llvm::zip(shape, block()))
    count *= extent / blockExtent;
  return count;
}

std::vector<Coordinates> Layout::registerOffsets(ArrayRef<int64_t> shape) const {
  Coordinates extents = block();
  std::vector<Coordinates> offsets(registerCount(shape), Coordinates(rank, 0));
  for (auto [number, offset] : llvm::enumerate(offsets)) {
    addSetBits(offset, registers, static_cast<int64_t>(number));
    auto repeat = static_cast<int64_t>(number >> registers.size());
    for (int dim = rank - 1; dim >= 0; --dim) {
      int64_t repeats = shape[dim] / extents[dim];
      offset[dim] += repeat % repeats * extents[dim];
      repeat /= repeats;
    }
  }
  return offsets;
}

SmallVector<AffineExpr> Layout::threadOffsets(AffineExpr thread) const {
  SmallVector<AffineExpr> offsets(rank, getAffineConstantExpr(0, thread.getContext()));
  std::vector<Basis> bases = threadBases(*this);
  // Each run of bits with doubling steps is one digit of the thread number.
  for (size_t first = 0, end = 1; first < bases.size(); first = end++) {
    auto [dim, step] = bases[first];
    if (step == 0)
      continue;
    while (end < bases.size() && bases[end] == Basis{dim, step << (end - first)})
      ++end;
    offsets[dim] = offsets[dim] + thread.floorDiv(1 << first) % (1 << (end - first)) * step;
  }
  return offsets;
}

Coordinates Layout::threadOffsets(int64_t thread) const {
  Coordinates offsets(rank, 0);
  addSetBits(offsets, threadBases(*this), thread);
  return offsets;
}

uint32_t Layout::copyBits() const {
  uint32_t bits = 0;
  for (auto [bit, basis] : llvm::enumerate(threadBases(*this)))
    if (basis.step == 0)
      bits |= 1U << bit;
  return bits;
}

llvm::hash_code hash_value(const Layout &layout) {
  llvm::hash_code hash = llvm::hash_value(layout.rank);
  for (Basis basis : allBases(layout))
    hash = llvm::hash_combine(hash, basis.dim, basis.step);
  return hash;
}

} // namespace kix::tile
