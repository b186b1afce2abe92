#pragma once

#include "Emission.h"
#include "Operand.h"

namespace kix::contraction {

/// A streamed operand's one large read, as boxes of a strided view. A ring brings the boxes, as
/// they are in memory, to shared memory, and the consumers read their fragments from there. A box
/// along the rows has a halo, so that it serves all of a convolution's taps along them.
class Window {
public:
  /// Nothing if the read is not of f32, or does not run along rows or depth with stride 1.
  static std::optional<Window> find(ReadOp read, const ProductDims &dims);

  ReadOp read() const { return source; }
  /// The rows that a tile runs along, and the depth that a line does.
  const DimGroup &rows() const { return tileRows; }
  const DimGroup &lineDepth() const { return inner; }
  /// The other summation dimensions, with the taps last.
  const DimGroup &otherDepth() const { return outer; }
  bool runsAlongRows() const { return alongRows; }
  /// How many lines in a row come from one box.
  int64_t taps() const { return tapCount; }
  /// Whether the view gives zero for the depth that pads the last line.
  bool padsWithZeros() const { return view[depthAxis].extent == inner.size(); }
  bool usesTma() const;

  tile::SharedType sharedType(const Depth &depth, int64_t rows, int64_t boxes) const;

  /// Copies box number `box` of a stage. `first` is the point of its first row and line.
  void copy(TileProgram &program, mlir::Value part, const Depth &depth, int64_t rows, int64_t box,
            const Indices &first, mlir::ValueRange symbols) const;
  /// Reads a stage's lines side by side. `row` is the row of the tile's first coordinate.
  mlir::Value load(Builder &b, mlir::Value part, const Depth &depth, mlir::RankedTensorType type,
                   mlir::AffineExpr row) const;

private:
  struct Axis {
    int64_t extent;
    int64_t stride;
    LinearForm index;
  };

  bool buildView(const ProductDims &dims);
  bool chooseAxes(const ProductDims &dims);
  std::optional<size_t> growGroup(DimGroup &group, const DimGroup &from, unsigned dim);
  /// Where in a box along the rows the first tap's first row lies, and where the box starts.
  int64_t shift() const;
  int64_t boxStart() const;
  int64_t pitch(const Depth &depth, int64_t rows) const;

  ReadOp source;
  llvm::SmallVector<Axis> view; ///< The last has stride 1.
  int64_t offset = 0;
  size_t rowAxis = 0;
  size_t depthAxis = 0;
  DimGroup tileRows;
  DimGroup inner;
  DimGroup outer;
  bool alongRows = false;
  int64_t tapCount = 1;
  int64_t tapStep = 0;
};

} // namespace kix::contraction
