// Reductions and scans see their iteration space as a matrix: a row for each kept index, running
// along the combined dimensions. A job takes a band of rows, and walks it a chunk at a time.
//
//            chunk
//          |<----->|
//   band   | trip 0| trip 1|| trip 0| trip 1|     `splits` jobs share a band
//          |<---- span --->||
//
// Or the CTAs of a cluster share a band. They take neighbouring chunks, and exchange each total.
#pragma once

#include "../Workload.h"

namespace kix {

struct RowSpace {
  llvm::SmallVector<int64_t> shape;
  /// Iteration dimensions, slowest in memory first.
  llvm::SmallVector<unsigned> keptDims;
  llvm::SmallVector<unsigned> combinedDims;

  /// Of a region whose main op is a fold, a prefix or a contraction.
  static RowSpace of(const KernelRegion &region, const Workload &work);

  int64_t rows() const;
  int64_t length() const;
  llvm::SmallVector<mlir::AffineExpr> indices(mlir::AffineExpr row, mlir::AffineExpr column) const;
};

struct RowKnobs {
  ThreadKnobs threads;
  /// Whether neighbouring threads go along a row, or across rows.
  bool alongRows = true;
  /// Rows are split among this many jobs for each SM; 0 keeps them whole.
  int64_t split = 0;
  /// At most this many CTAs share a row that is not split.
  int64_t cluster = 1;
};

struct RowTiling {
  int64_t warps = 1;
  tile::Layout layout;
  int64_t band = 1;
  int64_t chunk = 1;
  int64_t trips = 1;
  int64_t bands = 1;
  int64_t splits = 1;
  int64_t cluster = 1;

  /// The columns of one trip, and of all.
  int64_t stride() const { return chunk * cluster; }
  int64_t span() const { return stride() * trips; }

  /// `knobs.threads` are taken as they are: a thread holds `vector` neighbours, and at most
  /// `elements` in all.
  static RowTiling of(int64_t rows, int64_t length, const RowKnobs &knobs, int64_t vector,
                      int64_t elementBytes, int sms);
};

/// A region's matrix and tiles under the schedule's knobs, which this declares.
struct RowPlan {
  RowSpace space;
  RowTiling tiling;

  static RowPlan declare(const KernelRegion &region, const Gpu &gpu, KnobSet &knobs);
};

} // namespace kix
