#include "Reindexing.h"

using namespace mlir;

namespace kix {
namespace {

/// (position / unit) mod base, which a read multiplies by `weight`.
struct Digit {
  int64_t unit = 1;
  int64_t base = 1;
  int64_t weight = 0;
};

/// Takes `kind` by a constant off the expression, and gives the constant.
std::optional<int64_t> peel(AffineExpr &expr, AffineExprKind kind) {
  if (expr.getKind() != kind)
    return std::nullopt;
  auto binary = cast<AffineBinaryOpExpr>(expr);
  expr = binary.getLHS();
  return cast<AffineConstantExpr>(binary.getRHS()).getValue();
}

std::optional<Digit> digitOf(LinearForm::Term term, int64_t points) {
  std::optional<int64_t> base = peel(term.atom, AffineExprKind::Mod);
  int64_t unit = peel(term.atom, AffineExprKind::FloorDiv).value_or(1);
  if (!isa<AffineDimExpr>(term.atom) || points % unit != 0)
    return std::nullopt;
  return Digit{unit, base.value_or(points / unit), term.coefficient};
}

/// The digits of `offset`, if it takes each value below `elements` through them exactly once.
std::optional<SmallVector<Digit>> digitsOf(const LinearForm &offset, int64_t points,
                                           int64_t elements) {
  SmallVector<Digit> digits;
  for (const LinearForm::Term &term : offset.terms) {
    std::optional<Digit> digit = digitOf(term, points);
    if (!digit)
      return std::nullopt;
    digits.push_back(*digit);
  }
  std::ranges::sort(digits, {}, [](const Digit &digit) { return std::abs(digit.weight); });
  int64_t covered = 1;
  int64_t start = 0;
  for (const Digit &digit : digits) {
    if (std::abs(digit.weight) != covered)
      return std::nullopt;
    start += digit.weight < 0 ? covered * (digit.base - 1) : 0;
    covered *= digit.base;
  }
  if (covered != elements || offset.constant != start)
    return std::nullopt;
  return digits;
}

/// The digits of a position that lie between the given ones, weighted to count in order.
std::optional<SmallVector<Digit>> otherDigits(SmallVector<Digit> digits, int64_t points) {
  digits.push_back({points});
  std::ranges::sort(digits, {}, &Digit::unit);
  SmallVector<Digit> others;
  int64_t unit = 1;
  int64_t weight = 1;
  for (const Digit &digit : digits) {
    if (digit.unit % unit != 0)
      return std::nullopt;
    if (int64_t base = digit.unit / unit; base > 1) {
      others.push_back({unit, base, weight});
      weight *= base;
    }
    unit = digit.unit * digit.base;
  }
  return others;
}

} // namespace

std::optional<Reindexing> invertRead(ArrayRef<AffineExpr> indices, ArrayRef<int64_t> space,
                                     ArrayRef<int64_t> readShape, ArrayRef<int64_t> restShape,
                                     MLIRContext *context) {
  auto frame = llvm::to_vector(llvm::concat<const int64_t>(readShape, restShape));
  int64_t points = productOf(space);
  if (points != productOf(frame))
    return std::nullopt;
  Indices ofPosition = delinearize(getAffineDimExpr(0, context), space);
  AffineExpr offset = linearize(compose(indices, ofPosition, points), readShape, context);
  std::optional<SmallVector<Digit>> read = digitsOf(
      LinearForm::of(simplify(offset, Ranges::ofShape(points))), points, productOf(readShape));
  std::optional<SmallVector<Digit>> rest = read ? otherDigits(*read, points) : std::nullopt;
  if (!rest)
    return std::nullopt;

  AffineExpr position = getAffineConstantExpr(0, context);
  auto addDigits = [&](ArrayRef<Digit> digits, ArrayRef<int64_t> shape, size_t firstDim) {
    AffineExpr number = linearize(dimExprs(shape.size(), context, firstDim), shape, context);
    for (auto [unit, base, weight] : digits) {
      AffineExpr digit = number.floorDiv(std::abs(weight)) % base;
      position = position + (weight < 0 ? base - 1 - digit : digit) * unit;
    }
  };
  addDigits(*read, readShape, 0);
  addDigits(*rest, restShape, readShape.size());

  AffineExpr ownPosition = linearize(dimExprs(space.size(), context), space, context);
  AffineExpr restOffset = getAffineConstantExpr(0, context);
  for (auto [unit, base, weight] : *rest)
    restOffset = restOffset + ownPosition.floorDiv(unit) % base * weight;
  Indices toFrame(indices);
  for (AffineExpr index : delinearize(restOffset, restShape))
    toFrame.push_back(simplify(index, Ranges::ofShape(space)));
  return Reindexing{compose(ofPosition, position, frame), toFrame};
}

Indices compose(ArrayRef<AffineExpr> outer, ArrayRef<AffineExpr> inner, ArrayRef<int64_t> space) {
  Ranges ranges = Ranges::ofShape(space);
  return llvm::map_to_vector(
      outer, [&](AffineExpr expr) { return simplify(expr.replaceDims(inner), ranges); });
}

bool keepsOrder(ArrayRef<AffineExpr> indices, ArrayRef<int64_t> shape, ArrayRef<int64_t> frame,
                size_t first, size_t end, MLIRContext *context) {
  Ranges ranges = Ranges::ofShape(frame);
  AffineExpr own =
      linearize(dimExprs(end - first, context, first), frame.slice(first, end - first), context);
  return simplify(linearize(indices, shape, context), ranges) == simplify(own, ranges);
}

} // namespace kix
