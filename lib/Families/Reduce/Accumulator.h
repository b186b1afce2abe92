// How each combiner folds the columns of a job, and how the jobs of a split row are merged.
#pragma once

#include "RowKernel.h"

namespace kix {

class Accumulator {
public:
  /// For a fold, a contraction, or the totals of a prefix.
  static std::unique_ptr<Accumulator> of(mlir::Operation *op);
  virtual ~Accumulator() = default;

  /// The op's results, where a job has whole rows.
  virtual Tiles fold(RowKernel &kernel) const = 0;
  /// What a job leaves of its part of each row.
  virtual Tiles foldPart(RowKernel &kernel) const { return fold(kernel); }
  /// The op's results from all parts, which are the one chunk of `kernel`. `first` made them.
  virtual Tiles merge(RowKernel &kernel, const Tiles &parts, const RowPlan &first) const = 0;
};

/// Emits the first stage of a split row. Gives a buffer of shape [rows, splits] for each part.
llvm::SmallVector<tile::BufferOp> emitParts(TileProgram &program, const RowPlan &plan,
                                            const Accumulator &accumulator);

} // namespace kix
