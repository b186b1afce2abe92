// Folds and a map over the same long rows can share one read of their input, if a team of CTAs
// holds a row on chip. This finds how the input is cut into pieces, and who holds which.
//
//   row    | run               | run               |    a run is contiguous in memory
//          | piece | piece |pie| piece | piece |pie|    a piece fills one slot of a ring
//          | member 0              | member 1      |    of the row's team
#pragma once

#include "../Workload.h"

#include "kix/Families/Stencil.h"

namespace kix {

struct Residence {
  /// The first fold's read, and the map's reads of the same tensor: one, or the taps of a pool.
  ReadOp foldRead;
  llvm::SmallVector<ReadOp> taps;
  /// From the first tap, by tap number (dimension 0).
  mlir::AffineExpr tapOffset;
  /// The first tap's offset in a piece, by the map's position there (dimension 1).
  mlir::AffineExpr placeInPiece;
  /// The offset of a run, by row (dimension 0) and run (dimension 1).
  mlir::AffineExpr runStart;

  int64_t rows = 0;
  int64_t length = 0;
  int64_t run = 0;
  int64_t piece = 0;
  /// The map's points in a run, and in a piece.
  int64_t runPositions = 0;
  int64_t piecePositions = 0;

  /// A slot has `lines` lines of `line` elements. TMA starts on 16 bytes, so a piece that is not
  /// aligned lies up to 3 elements into its slot.
  int64_t lines = 0;
  int64_t line = 0;
  bool isAligned = false;
  /// Whether pieces are whole lines of the tensor, so that one copy brings each.
  bool isOneBox = false;

  /// `mapIndices` are the map's own, from those of the fold's result and one more along the row.
  /// Nothing unless the map reads each element of the fold's row at most once, in order.
  static std::optional<Residence> find(FoldOp fold, MapOp map,
                                       llvm::ArrayRef<mlir::AffineExpr> mapIndices);

  /// Whether a read of the map is the same at all positions of a run.
  bool isSameInRun(ReadOp read, llvm::ArrayRef<int64_t> rowShape,
                   llvm::ArrayRef<mlir::AffineExpr> mapIndices) const;

  int64_t tapCount() const { return std::ssize(taps); }
  /// False where a pool leaves an edge over.
  bool tapsCoverRun() const { return runPositions * tapCount() == run; }
  int64_t piecesPerRun() const { return ceilDiv(run, piece); }
  int64_t piecesPerRow() const { return length / run * piecesPerRun(); }
  /// How many elements of a row lie before a piece. Past the last piece it may exceed `length`.
  mlir::AffineExpr elementsBefore(mlir::AffineExpr number) const;
  /// A piece's offset in the tensor.
  mlir::AffineExpr startOf(mlir::AffineExpr row, mlir::AffineExpr number) const;
};

/// How the grid shares the rows out. All CTAs meet once a round for each fold.
struct Teams {
  /// What the consumer warps of a CTA, and its ring, can hold. Further pieces are read again.
  static constexpr int64_t kPieceElements = 4096;
  static constexpr int64_t kRingDepth = 14;
  static constexpr int64_t kMostPieces = 16;

  int64_t jobs = 1;
  int64_t members = 1;
  int64_t count = 1;
  int64_t rounds = 1;
  int64_t piecesPerMember = 1;

  static Teams of(const Residence &residence, const Gpu &gpu);

  /// The time of one read of the input, over an estimate of these teams' loads and meetings.
  double efficiency(const Residence &residence, const Gpu &gpu) const;
};

} // namespace kix
