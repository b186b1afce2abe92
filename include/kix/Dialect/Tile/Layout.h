// A layout says which element of a tile each register of each thread holds. It is linear over
// GF(2): each bit of the register, lane and warp number adds one power of two to one coordinate.
// The accumulator of a wgmma, for one warpgroup, is
//
//   bit of     register    lane                  warp
//              0    1      0   1   2   3   4     0    1
//   row        .    8      .   .   1   2   4     16   32
//   column     1    .      2   4   .   .   .     .    .
//
// so register 3 of lane 5 in warp 1 holds row 8 + 1 + 16 and column 1 + 2. A lane or warp bit that
// adds nothing makes copies. The bits span a *block*, here 64 x 8. A larger tile repeats the block
// in further registers, in row-major order, which is how extents such as 48 or 192 arise.
#pragma once

#include "mlir/IR/AffineExpr.h"
#include "llvm/ADT/Hashing.h"

#include <vector>

namespace kix::tile {

using Coordinates = llvm::SmallVector<int64_t, 4>;

constexpr int kWarpSize = 32;
constexpr int kWarpgroupWarps = 4;

/// What one bit adds. A step of 0 makes copies.
struct Basis {
  int dim = 0;
  int64_t step = 0;

  bool operator==(const Basis &) const = default;
};

struct Layout {
  int rank = 0;
  std::vector<Basis> registers;
  std::vector<Basis> lanes;
  std::vector<Basis> warps;

  /// For coalesced access. `order` lists all dimensions, fastest first. A thread holds `vector`
  /// neighbours along the fastest; lanes and then warps fill each dimension as far as powers of two
  /// divide `shape`, and hold copies if there is no more to fill.
  static Layout blocked(llvm::ArrayRef<int64_t> shape, llvm::ArrayRef<int> order, int64_t vector,
                        int warps);
  /// The result of `tile.dot`. Warpgroups lie one below the other.
  static Layout accumulator(int warps);
  /// The register operand of `tile.dot`, for elements of 2 or 4 bytes.
  static Layout operand(int warps, int64_t elementBytes);

  /// The second operand of `tile.mma`, for one warp.
  static Layout columnOperand(int64_t elementBytes);
  /// This layout of one warp, behind leading dimensions that number the warps in row-major order.
  Layout perWarp(llvm::ArrayRef<int64_t> leading) const;

  /// Why this is no layout, or nothing.
  std::optional<std::string> defect() const;

  int warpCount() const { return 1 << warps.size(); }
  Coordinates block() const;

  /// The layout of a tile reduced along `dims`.
  Layout without(llvm::ArrayRef<int64_t> dims) const;

  /// What each register adds to its thread's coordinates, in a tile of `shape`.
  std::vector<Coordinates> registerOffsets(llvm::ArrayRef<int64_t> shape) const;
  int64_t registerCount(llvm::ArrayRef<int64_t> shape) const;
  /// The coordinates of a thread's register 0. Threads are numbered within their role.
  llvm::SmallVector<mlir::AffineExpr> threadOffsets(mlir::AffineExpr thread) const;
  Coordinates threadOffsets(int64_t thread) const;
  /// The bits of the thread number that only make copies.
  uint32_t copyBits() const;

  bool operator==(const Layout &) const = default;
};

llvm::hash_code hash_value(const Layout &layout);

} // namespace kix::tile
