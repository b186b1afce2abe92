#include "Operand.h"

#include "../Workload.h"

using namespace mlir;

namespace kix::contraction {

using tile::Arithmetic;

constexpr int64_t kWidestLineBytes = 128;

void DimGroup::add(unsigned dim, int64_t extent) {
  dims.push_back(dim);
  extents.push_back(extent);
}

DimGroup DimGroup::without(ArrayRef<unsigned> others) const {
  DimGroup rest;
  for (auto [dim, extent] : llvm::zip(dims, extents))
    if (!llvm::is_contained(others, dim))
      rest.add(dim, extent);
  return rest;
}

int64_t DimGroup::size() const { return productOf(extents); }

void DimGroup::place(Indices &indices, AffineExpr position) const {
  for (auto [dim, index] : llvm::zip(dims, delinearize(position, extents)))
    indices[dim] = index;
}

ProductDims ProductDims::of(Region &rowOperand, Region &columnOperand) {
  size_t resultRank = extentsOf(rowOperand.getParentOp()->getResult(0)).size();
  ProductDims dims;
  for (auto [dim, extent] : llvm::enumerate(iterationShapeOf(rowOperand))) {
    if (extent == 1)
      continue;
    DimGroup &group = dim >= resultRank              ? dims.depth
                      : !usesDim(columnOperand, dim) ? dims.rows
                      : usesDim(rowOperand, dim)     ? dims.batch
                                                     : dims.columns;
    group.add(dim, extent);
  }
  return dims;
}

Indices originOf(Region &body) {
  return Indices(iterationShapeOf(body).size(), getAffineConstantExpr(0, body.getContext()));
}

AffineExpr gatherShares(AffineExpr position, int64_t adjacent, int64_t group) {
  int64_t turn = 4 * adjacent;
  if (group <= turn)
    return position;
  AffineExpr thread = position.floorDiv(adjacent) % 4;
  AffineExpr inShare = position.floorDiv(turn) % (group / turn) * adjacent + position % adjacent;
  return position.floorDiv(group) * group + thread * (group / 4) + inShare;
}

AffineExpr scatterShares(AffineExpr position, int64_t adjacent, int64_t group) {
  int64_t turn = 4 * adjacent;
  if (group <= turn)
    return position;
  return position.floorDiv(group) * group + position.floorDiv(adjacent) % (group / turn) * turn +
         position.floorDiv(group / 4) % 4 * adjacent + position % adjacent;
}

Depth Depth::of(Arithmetic arithmetic, const DimGroup &inner) {
  Depth depth{arithmetic, inner};
  depth.width = kWidestLineBytes / (depth.terms() * depth.termBytes());
  auto padded = [&](int64_t width) { return ceilDiv(inner.size(), width) * width; };
  while (depth.width > depth.leastWidth() &&
         padded(depth.width) * 4 > padded(depth.leastWidth()) * 5)
    depth.width /= 2;
  return depth;
}

int64_t Depth::termBytes() const {
  return arithmetic == Arithmetic::Tf32 || arithmetic == Arithmetic::Tf32x3 ? 4 : 2;
}

int64_t Depth::lines() const {
  return std::max<int64_t>(ceilDiv(inner.size(), width) * outer.size(), 1);
}

AffineExpr Depth::place(Indices &indices, AffineExpr line, AffineExpr position) const {
  // The outer dimensions, a convolution's taps, change fastest, so that they find their input
  // cached.
  int64_t points = std::max<int64_t>(outer.size(), 1);
  outer.place(indices, line % points);
  AffineExpr flat =
      line.floorDiv(points) * width + gatherShares(position, 4 / termBytes(), shareGroup);
  inner.place(indices, flat);
  return (outer.size() == 0 ? 0 : inner.size()) - 1 - flat;
}

tile::SharedType Depth::sharedType(MLIRContext *context, int64_t rows, int64_t count) const {
  return tile::SharedType::get(context, rows, count * terms() * width,
                               tile::termType(arithmetic, context), lineBytes());
}

bool needsScaling(Arithmetic arithmetic, Type operand) {
  return operand.isF32() && tile::termType(arithmetic, operand.getContext()).isF16();
}

Arithmetic chooseArithmetic(KnobSet &knobs, Precision precision, ProductClass productClass,
                            Type operand, bool canScale) {
  SmallVector<StringRef> legal;
  SmallVector<StringRef> worthTrying;
  if (!operand.isF32()) {
    legal = worthTrying = {operand.isF16() ? "f16" : "bf16"};
  } else {
    // The fp32 policy allows only terms with fp32's exponent range.
    bool mayUseF16 = canScale && precision != Precision::Fp32;
    legal = {"tf32x3", "bf16x3"};
    // Three bf16 products cost what three f16 ones do, and are less accurate.
    worthTrying = mayUseF16 ? SmallVector<StringRef>{"f16x3"} : legal;
    if (mayUseF16)
      legal.push_back("f16x3");
    if (precision == Precision::Tf32 ||
        (precision == Precision::Eager && productClass == ProductClass::Convolution)) {
      worthTrying =
          mayUseF16 ? SmallVector<StringRef>{"f16", "tf32"} : SmallVector<StringRef>{"tf32"};
      legal.append(worthTrying);
    }
  }
  std::string name = knobs.choice("arithmetic", worthTrying[0], legal, worthTrying);
  return *tile::symbolizeArithmetic(name);
}

} // namespace kix::contraction
