#include "Geometry.h"

#include "../Contraction/EpilogueFolds.h"
#include "../Workload.h"

#include "kix/Dialect/Kix/Windows.h"

using namespace mlir;

namespace kix::convolution {
namespace {

constexpr int64_t kMostPhases = 64;
constexpr int64_t kMostPadding = 32;
constexpr int64_t kMostWholeChannels = 128;

Indices indexExprsOf(Region &body) {
  Indices exprs;
  for (Operation &op : body.front()) {
    if (auto read = dyn_cast<ReadOp>(op))
      llvm::append_range(exprs, read.getMap().getResults());
    if (auto index = dyn_cast<IndexOp>(op))
      llvm::append_range(exprs, index.getMap().getResults());
    if (auto inside = dyn_cast<InsideOp>(op))
      llvm::append_range(exprs, inside.getSet().getConstraints());
  }
  return exprs;
}

bool dependsOn(ArrayRef<AffineExpr> exprs, unsigned dim) {
  return llvm::any_of(exprs, [&](AffineExpr expr) { return expr.isFunctionOfDim(dim); });
}

/// The sum, and those within its divisions.
void collectSums(AffineExpr expr, SmallVector<LinearForm> &sums) {
  LinearForm sum = LinearForm::of(expr);
  for (const LinearForm::Term &term : sum.terms)
    if (auto division = dyn_cast<AffineBinaryOpExpr>(term.atom))
      collectSums(division.getLHS(), sums);
  sums.push_back(std::move(sum));
}

/// Whether a scalar of a body is known to be zero at `indices`, for all values within `ranges`.
bool isZero(Value scalar, const Indices &indices, const Ranges &ranges) {
  auto open = [&](ArrayRef<AffineExpr> conditions) {
    return simplifyConditions(
        llvm::map_to_vector(conditions, [&](AffineExpr expr) { return expr.replaceDims(indices); }),
        ranges);
  };
  Operation *op = scalar.getDefiningOp();
  if (auto read = dyn_cast<ReadOp>(op))
    return !open(insideShape(read.getMap().getResults(), extentsOf(read.getSource())));
  if (isa<arith::TruncFOp, arith::ExtFOp>(op))
    return isZero(op->getOperand(0), indices, ranges);
  auto select = dyn_cast<arith::SelectOp>(op);
  auto inside = select ? select.getCondition().getDefiningOp<InsideOp>() : nullptr;
  if (!inside)
    return matchPattern(scalar, m_AnyZeroFloat());
  return isZero(select.getFalseValue(), indices, ranges) &&
         (!open(conditionsOf(inside.getSet())) || isZero(select.getTrueValue(), indices, ranges));
}

class Recognizer {
public:
  explicit Recognizer(ContractOp op)
      : op(op), context(op.getContext()), space(iterationShapeOf(op.getLhs())),
        rank(extentsOf(op.getResult()).size()), inputExprs(indexExprsOf(op.getLhs())),
        weightExprs(indexExprsOf(op.getRhs())) {}

  Geometry run() {
    Geometry geometry{&op.getLhs(), &op.getRhs()};
    SmallVector<int64_t> written = space;
    joinWindows();
    for (unsigned dim = 0; dim < rank; ++dim) {
      if (space[dim] == 1)
        continue;
      int64_t side = space[dim] / written[dim];
      bool isChannel = side == 1 && dependsOn(weightExprs, dim) && !dependsOn(inputExprs, dim);
      std::optional<int64_t> phases = !dependsOn(weightExprs, dim) ? 1
                                      : isChannel                  ? std::nullopt
                                                                   : separatePhases(dim);
      if (phases) {
        geometry.axes.push_back({dim, space[dim], *phases, side});
        continue;
      }
      DimGroup &group = isChannel ? geometry.outputChannels : geometry.groups;
      group.add(dim, written[dim]);
      if (side > 1)
        group.add(dim + 1, side);
    }
    while (geometry.axes.size() < 2)
      geometry.axes.insert(geometry.axes.begin(), Axis());

    for (unsigned dim = rank; dim < space.size(); ++dim)
      if (space[dim] > 1)
        geometry.inputChannels.add(dim, space[dim]);
    SmallVector<LinearForm> sums;
    for (AffineExpr expr : inputExprs)
      collectSums(expr, sums);
    for (Axis &axis : llvm::reverse(geometry.axes)) {
      // The first summed dimension is the channel, even where a view lets it pass for a tap.
      for (unsigned dim : llvm::reverse(geometry.inputChannels.dims))
        if (dim != rank && axis.dim && matchTap(axis, dim, sums))
          break;
      if (axis.tapDim)
        geometry.inputChannels = geometry.inputChannels.without(*axis.tapDim);
      findZeros(axis);
    }
    return geometry;
  }

private:
  /// From then on, the dimension that counts windows stands for the position along their axis.
  void joinWindows() {
    auto windows = op->getAttrOfType<DenseI64ArrayAttr>(kWindowsAttr);
    if (!windows)
      return;
    Indices digits = dimExprs(space.size(), context);
    for (int64_t dim : windows.asArrayRef()) {
      if (dim < 1 || dim >= rank || space[dim] == 1)
        continue;
      AffineExpr position = getAffineDimExpr(dim - 1, context);
      digits[dim - 1] = position.floorDiv(space[dim]);
      digits[dim] = position % space[dim];
      space[dim - 1] *= std::exchange(space[dim], 1);
    }
    for (AffineExpr &expr : llvm::concat<AffineExpr>(inputExprs, weightExprs))
      expr = simplify(expr.replaceDims(digits), Ranges::ofShape(space));
  }

  /// The `S` for which the input depends only on `dim / S`, and the weights only on `dim mod S`.
  /// From then on, `dim` stands for the quotient in the input's expressions.
  std::optional<int64_t> separatePhases(unsigned dim) {
    auto remainder = static_cast<unsigned>(space.size());
    for (int64_t phases = 2; phases <= kMostPhases; ++phases) {
      Ranges ranges = Ranges::ofShape(space);
      ranges.dims[dim] = Interval::below(ceilDiv(space[dim], phases));
      ranges.dims.push_back(Interval::below(phases));
      Indices digits = dimExprs(space.size(), context);
      digits[dim] = digits[dim] * phases + getAffineDimExpr(remainder, context);
      auto inDigits = [&](ArrayRef<AffineExpr> exprs) {
        return llvm::map_to_vector(exprs, [&](AffineExpr expr) {
          return expr.isFunctionOfDim(dim) ? simplify(expr.replaceDims(digits), ranges) : expr;
        });
      };
      Indices separated = inDigits(inputExprs);
      if (dependsOn(separated, remainder))
        continue;
      if (!dependsOn(inDigits(weightExprs), dim)) {
        inputExprs = separated;
        return phases;
      }
    }
    return std::nullopt;
  }

  /// Makes `tap` the axis's if the two occur only together, and always in one ratio.
  bool matchTap(Axis &axis, unsigned tap, ArrayRef<LinearForm> sums) const {
    std::optional<std::pair<int64_t, int64_t>> ratio;
    for (const LinearForm &sum : sums) {
      int64_t stride = sum.coefficientOf(getAffineDimExpr(*axis.dim, context));
      int64_t dilation = sum.coefficientOf(getAffineDimExpr(tap, context));
      if (stride == 0 && dilation == 0)
        continue;
      if (stride == 0 || dilation == 0)
        return false;
      int64_t common = std::gcd(stride, dilation) * (stride < 0 ? -1 : 1);
      std::pair own(stride / common, dilation / common);
      if (ratio.value_or(own) != own)
        return false;
      ratio = own;
    }
    if (!ratio)
      return false;
    axis.tapDim = tap;
    axis.taps = space[tap];
    axis.stride = ratio->first;
    axis.dilation = std::abs(ratio->second);
    axis.reversed = ratio->second < 0;
    return true;
  }

  void findZeros(Axis &axis) {
    Ranges ranges = Ranges::ofShape(iterationShapeOf(op.getLhs()));
    auto number = [&](int64_t value) { return getAffineConstantExpr(value, context); };
    Indices point = dimExprs(space.size(), context);
    for (int64_t phase = 0; phase < axis.phases; ++phase) {
      for (int64_t tap = 0; tap < axis.taps; ++tap) {
        axis.placeWeight(point, number(phase), number(tap));
        axis.hasWeights.push_back(axis.phases == 1 ||
                                  !isZero(emittedValues(op.getRhs())[0], point, ranges));
      }
    }
    auto isPadding = [&](int64_t place) {
      axis.placeInput(point, number(place), number(0));
      return isZero(emittedValues(op.getLhs())[0], point, ranges);
    };
    Interval &inside = axis.unpadded = {0, axis.lastInput()};
    if (axis.stride != 1 || axis.taps == 1)
      return;
    while (inside.low < std::min(inside.high, kMostPadding) && isPadding(inside.low))
      ++inside.low;
    while (inside.high > std::max(inside.low, axis.lastInput() - kMostPadding) &&
           isPadding(inside.high))
      --inside.high;
  }

  ContractOp op;
  MLIRContext *context;
  SmallVector<int64_t> space;
  unsigned rank;
  Indices inputExprs;
  Indices weightExprs;
};

} // namespace

int64_t Axis::lastInput() const { return (extent - 1) / phases * stride + (taps - 1) * dilation; }

void Axis::placeOutput(Indices &indices, AffineExpr output) const {
  if (dim)
    indices[*dim] = output.floorDiv(side);
  if (dim && side > 1)
    indices[*dim + 1] = output % side;
}

void Axis::placeInput(Indices &indices, AffineExpr m, AffineExpr t) const {
  placeWeight(indices, m * phases, t);
  // With one window the body has lost the dimension that counts them, and a halo would wrap around.
  if (dim && side > 1 && extent == side) {
    indices[*dim] = getAffineConstantExpr(0, m.getContext());
    indices[*dim + 1] = m * phases;
  }
}

void Axis::placeWeight(Indices &indices, AffineExpr r, AffineExpr t) const {
  placeOutput(indices, r);
  if (tapDim)
    indices[*tapDim] = reversed ? taps - 1 - t : t;
}

Geometry Geometry::of(ContractOp op) { return Recognizer(op).run(); }

bool Geometry::accept(const FoldDemands &demands) {
  wholeDims = demands.whole;
  if (!demands.inParts.empty()) {
    // The dimension that counts windows would be kept, and so tie a part to each column.
    if (llvm::any_of(axes, [](const Axis &axis) { return axis.side > 1; }))
      return false;
    DimSet isLong = longDimsOf(extentsOf(input->getParentOp()->getResult(0)));
    DimSet folded = 0;
    for (; foldedAxes < axes.size() && (foldedAxes < 2 || folded != demands.inParts[0]);
         ++foldedAxes)
      folded |= axes[axes.size() - 1 - foldedAxes].dims() & isLong;
    return wholeDims == 0 && !outputChannels.dims.empty() &&
           llvm::all_of(demands.inParts, [&](DimSet set) { return set == folded; }) &&
           llvm::all_of(ArrayRef(axes).drop_back(foldedAxes),
                        [](const Axis &axis) { return axis.phases == 1; });
  }
  holdsAllChannels = wholeDims != 0 && wholeDims == contraction::setOf(outputChannels.dims);
  if (holdsAllChannels)
    return outputChannels.size() <= kMostWholeChannels;

  DimSet pooled = 0;
  for (Axis &axis : axes) {
    if (!axis.dim || axis.side == 1 || (wholeDims >> (*axis.dim + 1) & 1) == 0)
      continue;
    axis.window = axis.side;
    pooled |= DimSet(2) << *axis.dim;
    // A tile has one step of the first axes, whose phases must fill a window.
    if (&axis < axes.end() - 2 && axis.phases % axis.window != 0 && !axis.canFold())
      return false;
  }
  return pooled == wholeDims;
}

bool Geometry::hasTaps() const {
  return llvm::any_of(axes, [](const Axis &axis) { return axis.taps > 1; });
}

bool Geometry::hasPhases() const {
  return llvm::any_of(axes, [](const Axis &axis) { return axis.phases > 1; });
}

} // namespace kix::convolution
