// A fold and a map over the same long rows can share one read of their input, if a team of CTAs
// holds a row on chip. This finds how the input is cut into pieces, and who holds which.
//
//   row    | run               | run               |    a run is contiguous in memory
//          | piece | piece |pie| piece | piece |pie|    a piece is one copy into shared memory
//          | member 0              | member 1      |    of the row's team
#pragma once

#include "../Workload.h"

#include "kix/Families/Stencil.h"

namespace kix {

struct Residence {
  /// The fold's read, and the map's reads of the same tensor: one, or the taps of a pool.
  ReadOp foldRead;
  llvm::SmallVector<ReadOp> taps;
  /// From the first tap, by tap number (dimension 0).
  mlir::AffineExpr tapOffset;
  /// The first tap's offset in a piece, by the map's position there (dimension 1).
  mlir::AffineExpr placeInPiece;
  /// The offset of a run, in runs, by row (dimension 0) and run (dimension 1).
  mlir::AffineExpr runStart;

  int64_t rows = 0;
  int64_t length = 0;
  int64_t run = 0;
  int64_t piece = 0;
  /// The innermost extent of a copy's box.
  int64_t line = 0;

  /// `mapIndices` are the map's own, from those of the fold's result and one more along the row.
  /// Nothing unless the map reads each element of the fold's row exactly once.
  static std::optional<Residence> find(FoldOp fold, MapOp map,
                                       llvm::ArrayRef<mlir::AffineExpr> mapIndices);

  int64_t tapCount() const { return std::ssize(taps); }
  int64_t piecesPerRun() const { return ceilDiv(run, piece); }
  int64_t piecesPerRow() const { return length / run * piecesPerRun(); }
  /// How many elements of a row lie before a piece. Past the last piece it may exceed `length`.
  mlir::AffineExpr elementsBefore(mlir::AffineExpr number) const;
};

/// How the grid shares the rows out. All CTAs meet once a round.
struct Teams {
  /// What the consumer warps of a CTA, and its ring, can hold.
  static constexpr int64_t kPieceElements = 4096;
  static constexpr int64_t kRingDepth = 14;
  static constexpr int64_t kMostPieces = 16;

  int64_t jobs = 1;
  int64_t members = 1;
  int64_t count = 1;
  int64_t rounds = 1;
  int64_t piecesPerMember = 1;

  /// Nothing if a row does not fit the card.
  static std::optional<Teams> of(const Residence &residence, const Gpu &gpu);

  /// The share of the card's time that goes to useful loads.
  double efficiency(const Residence &residence, const Gpu &gpu) const;
};

} // namespace kix
