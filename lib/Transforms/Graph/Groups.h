// The regions that fusion is forming, before any IR is moved.
#pragma once

#include "Reindexing.h"

#include "kix/Dialect/Kix/ProblemOps.h"

#include "llvm/ADT/SetVector.h"

#include <deque>

namespace kix {

struct Group;

/// How an op lies in a group.
struct Membership {
  Group *group = nullptr;
  /// Of the op's iteration space. Empty for an op that stays as it is.
  std::optional<Reindexing> reindexing;
  /// Whether it runs over the folds' extents too.
  bool isWide = false;

  // The rest is for the epilogue of a contraction.

  /// The frame's dimensions that its results lack, and those among them that it folds itself.
  DimSet lacks = 0;
  DimSet folds = 0;
  /// Whether its results exist only once the parts of a fold have been merged.
  bool isLate = false;
};

struct Group {
  RegionKind kind = RegionKind::Map;
  std::string key;
  llvm::SmallVector<mlir::Operation *> ops;
  /// The frame: the shape of the main op's result, and for folds their extents.
  llvm::SmallVector<int64_t> shape;
  llvm::SmallVector<int64_t> extents;
  llvm::SmallSetVector<Group *, 4> producers;
  llvm::SmallSetVector<Group *, 4> consumers;
  int64_t cost = 0;
  /// The choice "rows", once it is made.
  std::optional<bool> keepsRows;

  FoldDemands demands;

  llvm::SmallVector<int64_t> frame(bool isWide) const;
  /// The shape with extent 1 along `dims`.
  llvm::SmallVector<int64_t> shapeWithout(DimSet dims) const;
};

class Groups {
public:
  /// A group of ops that stay as they are. The last gives the frame.
  void start(RegionKind kind, const llvm::Twine &key, llvm::ArrayRef<mlir::Operation *> ops);

  /// How a map or a fold can join the group of one of its producers, if it can.
  std::optional<Membership> findHost(mlir::Operation *op) const;
  /// How a map could join a fold whose rows it runs along, at any number of points to a row.
  std::optional<Membership> findRowsOf(MapOp map);
  /// How a fold could join the contraction whose values it takes. It folds the dimensions of the
  /// frame that its result does not depend on, and may have more to fold after those.
  std::optional<Membership> findContractionOf(FoldOp fold) const;
  void join(mlir::Operation *op, Membership membership);

  /// Null for a port, or an op that has no group yet.
  Group *groupOf(mlir::Operation *op) const { return members.lookup(op).group; }

  /// Moves the ops into `kix.fused` ops at the end of the problem, producers first.
  void materialize(ProblemOp problem);

private:
  std::optional<Membership> fit(mlir::Operation *op, ReadOp anchor) const;
  std::optional<Membership> fitAmongFolds(mlir::Operation *op, ReadOp anchor) const;
  /// Whether all its folds take the same elements of one tensor, and no map runs along them yet.
  bool foldsOneInput(const Group &group) const;
  bool isWideValue(mlir::Value tensor) const;
  Indices frameIndicesOf(ReadOp read) const;
  bool wouldCloseCycle(mlir::Operation *op, Group *host) const;
  void moveToFrame(mlir::Operation *op);
  void moveAmongFolds(mlir::Operation *op);
  void createFused(mlir::OpBuilder &builder, Group &group);

  std::deque<Group> groups;
  llvm::DenseMap<mlir::Operation *, Membership> members;
};

} // namespace kix
