#include "kix/Dialect/Kix/Access.h"

using namespace mlir;

namespace kix {
namespace {

/// The value at `position` along one dimension, with all else at zero.
int64_t valueAlong(AffineExpr expr, size_t rank, size_t dim, int64_t position) {
  Ranges point;
  point.dims.resize(rank);
  point.dims[dim] = {position, position};
  expr.walk([&](AffineExpr part) {
    if (auto symbol = dyn_cast<AffineSymbolExpr>(part))
      point.symbols.resize(std::max<size_t>(point.symbols.size(), symbol.getPosition() + 1));
  });
  return rangeOf(expr, point).low;
}

int64_t strideAlong(AffineExpr offset, ArrayRef<int64_t> space, size_t dim) {
  if (!offset.isFunctionOfDim(dim))
    return 0;
  // Under a division, as in upsampling, the first steps stay in place.
  int64_t start = valueAlong(offset, space.size(), dim, 0);
  for (int64_t position = 1; position < space[dim]; position *= 2)
    if (int64_t moved = valueAlong(offset, space.size(), dim, position) - start)
      return std::abs(moved);
  return 0;
}

int64_t costOfScalarOp(Operation &op) {
  if (isa<arith::ConstantOp, EmitOp>(op))
    return 0;
  if (isa<ReadOp, IndexOp, InsideOp>(op))
    return 2;
  if (isa<math::FmaOp, math::AbsFOp, math::AbsIOp, math::CopySignOp, math::IsNaNOp, math::IsInfOp>(
          op))
    return 1;
  if (isa<arith::DivFOp, math::ExpOp, math::Exp2Op, math::SqrtOp, math::RsqrtOp, math::FloorOp,
          math::CeilOp, math::TruncOp, math::RoundEvenOp>(op))
    return 10;
  if (isa<math::MathDialect>(op.getDialect()) ||
      isa<arith::DivSIOp, arith::DivUIOp, arith::RemSIOp, arith::RemUIOp, arith::FloorDivSIOp,
          arith::RemFOp>(op))
    return 25;
  return 1;
}

} // namespace

ArrayRef<int64_t> extentsOf(Value tensor) { return cast<ShapedType>(tensor.getType()).getShape(); }

int64_t productOf(ArrayRef<int64_t> extents) {
  uint64_t product = 1;
  for (int64_t extent : extents)
    product = llvm::SaturatingMultiply<uint64_t>(product, extent);
  return static_cast<int64_t>(std::min<uint64_t>(product, Interval::kUnbounded));
}

int64_t elementsOf(Value tensor) { return productOf(extentsOf(tensor)); }

int64_t elementBytesOf(Value tensor) {
  return llvm::divideCeil(getElementTypeOrSelf(tensor).getIntOrFloatBitWidth(), 8U);
}

SmallVector<AffineExpr> dimExprs(size_t count, MLIRContext *context, size_t first) {
  SmallVector<AffineExpr> dims;
  for (size_t dim = first; dim < first + count; ++dim)
    dims.push_back(getAffineDimExpr(dim, context));
  return dims;
}

DimSet longDimsOf(ArrayRef<int64_t> shape) {
  DimSet dims = 0;
  for (auto [dim, extent] : llvm::enumerate(shape))
    dims |= DimSet(extent != 1) << dim;
  return dims;
}

FoldDemands FoldDemands::of(FusedOp region) {
  FoldDemands demands;
  if (region.getKind() != RegionKind::ContractFolds)
    return demands;
  for (FoldOp fold : region.getOps<FoldOp>()) {
    if (fold.getInParts())
      demands.inParts.push_back(longDimsOf(fold.getExtents()));
    else if (!fold.getInlined())
      demands.whole |= longDimsOf(fold.getExtents());
  }
  return demands;
}

Access Access::of(Value tensor, AffineMap map, ArrayRef<int64_t> space) {
  Access access;
  access.offset = simplify(linearize(map.getResults(), extentsOf(tensor), map.getContext()),
                           Ranges::ofShape(space));
  access.elementBytes = elementBytesOf(tensor);
  SmallVector<int64_t> used;
  for (auto [dim, extent] : llvm::enumerate(space)) {
    access.strides.push_back(strideAlong(access.offset, space, dim));
    if (map.getNumSymbols() != 0 || access.offset.isFunctionOfDim(dim))
      used.push_back(extent);
  }
  access.footprint = std::min(productOf(used), elementsOf(tensor)) * access.elementBytes;
  return access;
}

Access Access::of(ReadOp read) {
  return of(read.getSource(), read.getMap(), iterationShapeOf(*read->getParentRegion()));
}

std::optional<unsigned> Access::fastestDim() const {
  std::optional<unsigned> fastest;
  for (auto [dim, stride] : llvm::enumerate(strides))
    if (stride != 0 && (!fastest || stride <= strides[*fastest]))
      fastest = dim;
  return fastest;
}

bool Access::keepsRuns(int64_t width, ArrayRef<int64_t> space, ArrayRef<unsigned> order) const {
  MLIRContext *context = offset.getContext();
  auto extents = llvm::map_to_vector(order, [&](unsigned dim) { return space[dim]; });
  int64_t points = productOf(extents);
  if (points % width != 0)
    return false;
  // The run and the place in it are two dimensions after the space's own.
  SmallVector<AffineExpr> indices = dimExprs(space.size(), context);
  AffineExpr run = getAffineDimExpr(space.size(), context);
  AffineExpr place = getAffineDimExpr(space.size() + 1, context);
  for (auto [dim, index] : llvm::zip(order, delinearize(run * width + place, extents)))
    indices[dim] = index;
  Ranges ranges = Ranges::ofShape(space);
  ranges.dims.append({Interval::below(points / width), Interval::below(width)});
  LinearForm form = LinearForm::of(simplify(offset.replaceDims(indices), ranges));
  return llvm::all_of(form.terms, [&](const LinearForm::Term &term) {
    return term.atom == place ? term.coefficient == 1
                              : !term.atom.isFunctionOfDim(space.size() + 1);
  });
}

bool isInternal(ReadOp read) {
  Operation *producer = read.getSource().getDefiningOp();
  return producer && isa<FusedOp>(producer->getParentOp());
}

std::optional<Access> heaviestRead(Operation *coreOp) {
  std::optional<Access> heaviest;
  coreOp->walk([&](ReadOp read) {
    if (isInternal(read))
      return;
    if (Access access = Access::of(read); !heaviest || access.footprint > heaviest->footprint)
      heaviest = access;
  });
  return heaviest;
}

int64_t costOf(Region &body) {
  int64_t cost = 0;
  for (Operation &op : body.front())
    cost += costOfScalarOp(op);
  return cost;
}

int64_t distinctPointsOf(Region &body) {
  SmallVector<int64_t> used;
  for (auto [dim, extent] : llvm::enumerate(iterationShapeOf(body)))
    if (usesDim(body, dim))
      used.push_back(extent);
  return productOf(used);
}

int64_t reuseOf(Region &body) {
  int64_t reuse = 1;
  for (auto [dim, extent] : llvm::enumerate(extentsOf(body.getParentOp()->getResult(0))))
    if (!usesDim(body, dim))
      reuse *= extent;
  // A strided transposed convolution's weights use the position, but only for its phase.
  auto contract = dyn_cast<ContractOp>(body.getParentOp());
  if (!contract || contract.getProductClass() != ProductClass::Convolution ||
      &body != &contract.getRhs())
    return reuse;
  int64_t weights = 0;
  for (ReadOp read : body.getOps<ReadOp>())
    weights = std::max(weights, elementsOf(read.getSource()));
  return weights == 0 ? reuse : std::max(reuse, productOf(iterationShapeOf(body)) / weights);
}

} // namespace kix
