#pragma once

#include "Emission.h"
#include "EpilogueFolds.h"
#include "Operand.h"

namespace kix::contraction {

/// How a region's first unfolded output lies in memory, seen from a product's rows and columns.
struct OutputOrder {
  bool alongRows = false;
  /// How many neighbours make an aligned vector: 1, 2 or 4.
  int64_t vector = 1;
  /// Whether each tile's runs start on a 32-byte sector.
  bool wholeSectors = false;

  static OutputOrder of(const KernelRegion &region, const DimGroup &rows, const DimGroup &columns);
};

/// Which row and column of the problem's tile each coordinate of an accumulator stands for. The
/// operands are permuted so that a thread holds neighbours, and accesses memory in vectors.
struct TileOrder {
  int64_t rows = 0;
  int64_t warps = 0;
  bool gathersRows = false;
  int64_t columnGroup = 0;
  /// How many such tiles a CTA works on at once.
  int64_t teams = 1;
  /// How many CTAs, with tiles one below the other, finish the folds together.
  int64_t ctas = 1;

  mlir::AffineExpr row(mlir::AffineExpr coordinate) const;
  mlir::AffineExpr column(mlir::AffineExpr coordinate) const;
};

/// Where a tile of sums lies in the last main op's iteration space.
struct TilePlace {
  Indices point; ///< Gives the dimensions that are neither rows nor columns.
  const DimGroup &rows;
  const DimGroup &columns;
  mlir::AffineExpr firstRow;
  mlir::AffineExpr firstColumn;
  Values symbols;
};

/// The fewest equal tiles of at most `limit` columns.
int64_t balancedColumns(int64_t columns, int64_t limit);

/// Takes finished sums through the region's epilogue to memory, a few columns at a time.
class Epilogue {
public:
  /// With `restage`, sums pass through shared memory, so that a warp's stores are one long run.
  Epilogue(const KernelRegion &region, OutputOrder output, TileOrder order, int64_t columns,
           int64_t registers, bool restage);

  int64_t sharedBytes() const;

  /// `scale` gives the factor for the sums at a row and column of the product, or null.
  using Scale =
      llvm::function_ref<mlir::Value(ElementEmitter &, mlir::AffineExpr, mlir::AffineExpr)>;
  /// `supply` may bind reads of the epilogue whose values are at hand.
  using Supply = llvm::function_ref<void(ElementEmitter &, mlir::AffineExpr, mlir::AffineExpr)>;
  void emit(TileProgram &program, mlir::Value sums, const TilePlace &place, Scale scale,
            Supply supply = nullptr) const;

private:
  mlir::Value restaged(Builder &b, mlir::Value piece) const;
  /// The rows that pass through shared memory together, where results do.
  int64_t stagedRows() const { return std::min(order.rows, 32 * order.warps); }
  std::optional<size_t> findDenseOutput(const TilePlace &place) const;
  void storeAsRun(TileProgram &program, mlir::Value results, size_t output,
                  const TilePlace &place) const;

  const KernelRegion &region;
  OutputOrder output;
  TileOrder order;
  bool restage;
  /// Whole folds need the sums as they lie, so there the results are restaged instead.
  bool restagesResults = false;
  int64_t pieceColumns = 0;
  /// Made with the first tile, and shared by all roles.
  mutable std::optional<EpilogueFolds> folds;
};

} // namespace kix::contraction
