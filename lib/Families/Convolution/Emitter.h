#pragma once

#include "Tiling.h"

#include "../Contraction/Emission.h"

namespace kix::convolution {

using contraction::Builder;
using contraction::Values;

/// Where a job lies. Its expressions take the job as symbol 0.
struct JobPlace {
  JobPlace(const Tiling &tiling, mlir::MLIRContext *context);

  /// Each axis's step at a position of the tile.
  Indices stepsAt(mlir::AffineExpr position) const;

  const Tiling &tiling;
  mlir::AffineExpr group;
  /// In `Tiling::places`.
  Indices place;
  /// In `Filters::jobShape`, as one number and as digits.
  mlir::AffineExpr part;
  Indices partDigits;
};

/// Which of a tile's channels, and which phase along each axis, a row of the weights stands for.
struct FilterRow {
  FilterRow(const Filters &filters, mlir::AffineExpr row);

  /// Eight rows hold channels that lie far apart, and so are mostly aligned alike in the output.
  static mlir::AffineExpr channelAt(const Filters &filters, mlir::AffineExpr eight,
                                    mlir::AffineExpr inEight);

  mlir::AffineExpr eight;
  mlir::AffineExpr inEight;
  /// In rows that only pad the last block, the last one runs past the tile's phases.
  Indices phases;
};

/// Which input channel, and which copy along each axis, an element of a stage's slots holds.
struct SlotElement {
  SlotElement(const Filters &filters, mlir::AffineExpr stage, mlir::AffineExpr element);

  mlir::AffineExpr channel;
  Indices copies;
  Conditions exists;
};

struct PackedWeights {
  static mlir::AffineExpr firstLine(const Filters &filters, mlir::AffineExpr group,
                                    mlir::AffineExpr part, mlir::AffineExpr stage);

  tile::BufferOp lines;
  /// What undoes each row's scale, by group, part and row. Null without scaling.
  tile::BufferOp inverses;
};

/// The kernel also sets `counter`, unless that is null, to zero.
PackedWeights packWeights(TileProgram &program, const Filters &filters, tile::Arithmetic arithmetic,
                          tile::BufferOp counter);

void emitConvolution(TileProgram &program, const KernelRegion &region, const Tiling &tiling,
                     const Gpu &gpu);

/// A job's sums, by block and then span.
struct Sums {
  Values tiles;
  /// What each block must still be multiplied by; null for 1.
  Values factors;
  /// Loads the factors anew. Sums multiplied long before their round would fill the registers
  /// twice.
  std::function<Values()> reload;
};

/// Takes the sums through the region's epilogue to memory.
void emitEpilogue(TileProgram &program, const KernelRegion &region, const JobPlace &place,
                  mlir::Value job, Sums sums);

} // namespace kix::convolution
