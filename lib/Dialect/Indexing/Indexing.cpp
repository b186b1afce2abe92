#include "kix/Dialect/Indexing.h"

#include "llvm/Support/MathExtras.h"

#include <numeric>

using namespace mlir;

namespace kix {
namespace {

int64_t floorDiv(int64_t a, int64_t b) { return llvm::divideFloorSigned(a, b); }
int64_t floorMod(int64_t a, int64_t b) { return a - floorDiv(a, b) * b; }

int64_t saturate(__int128 value) {
  return static_cast<int64_t>(
      std::clamp<__int128>(value, -Interval::kUnbounded, Interval::kUnbounded));
}

AffineExpr leftOf(AffineExpr expr) { return cast<AffineBinaryOpExpr>(expr).getLHS(); }
AffineExpr rightOf(AffineExpr expr) { return cast<AffineBinaryOpExpr>(expr).getRHS(); }
int64_t rightConstantOf(AffineExpr expr) {
  return cast<AffineConstantExpr>(rightOf(expr)).getValue();
}

/// A total order by structure, so that output does not depend on addresses.
std::strong_ordering compare(AffineExpr a, AffineExpr b) {
  if (a == b)
    return std::strong_ordering::equal;
  if (a.getKind() != b.getKind())
    return b.getKind() <=> a.getKind();
  if (auto dim = dyn_cast<AffineDimExpr>(a))
    return dim.getPosition() <=> cast<AffineDimExpr>(b).getPosition();
  if (auto symbol = dyn_cast<AffineSymbolExpr>(a))
    return symbol.getPosition() <=> cast<AffineSymbolExpr>(b).getPosition();
  if (auto constant = dyn_cast<AffineConstantExpr>(a))
    return constant.getValue() <=> cast<AffineConstantExpr>(b).getValue();
  std::strong_ordering left = compare(leftOf(a), leftOf(b));
  return left != 0 ? left : compare(rightOf(a), rightOf(b));
}

LinearForm constantForm(int64_t value) { return {{}, value}; }

Interval rangeOf(const LinearForm &form, const Ranges &ranges) {
  __int128 low = form.constant;
  __int128 high = form.constant;
  for (auto [atom, coefficient] : form.terms) {
    Interval range = rangeOf(atom, ranges);
    low += static_cast<__int128>(coefficient) * (coefficient > 0 ? range.low : range.high);
    high += static_cast<__int128>(coefficient) * (coefficient > 0 ? range.high : range.low);
  }
  return {saturate(low), saturate(high)};
}

class Simplifier {
public:
  Simplifier(const Ranges &ranges, MLIRContext *context) : ranges(ranges), context(context) {}

  LinearForm simplify(AffineExpr expr) {
    LinearForm written = LinearForm::of(expr);
    LinearForm sum = constantForm(written.constant);
    for (auto [atom, coefficient] : written.terms)
      sum.add(simplifyAtom(atom), coefficient);
    while (mergeDigits(sum))
      ;
    return sum;
  }

  /// Rewrites `form >= 0` to have coprime coefficients and, where it can, no division.
  LinearForm simplifyCondition(LinearForm form) {
    if (form.terms.empty())
      return form;
    if (int64_t step = form.step(); step > 1)
      form = divide(form, step);
    if (form.terms.size() != 1 || form.terms[0].atom.getKind() != AffineExprKind::FloorDiv)
      return form;
    // x / c >= n is x >= n c, and x / c <= n is x <= n c + c - 1.
    auto [quotient, sign] = form.terms[0];
    int64_t divisor = rightConstantOf(quotient);
    LinearForm undivided = constantForm(form.constant * divisor + (sign < 0 ? divisor - 1 : 0));
    undivided.add(LinearForm::of(leftOf(quotient)), sign);
    return simplifyCondition(undivided);
  }

private:
  /// form = factor · high + low
  struct Split {
    LinearForm high;
    LinearForm low;
  };

  LinearForm simplifyAtom(AffineExpr atom) {
    if (!isa<AffineBinaryOpExpr>(atom)) {
      Interval range = rangeOf(atom, ranges);
      return range.low == range.high ? constantForm(range.low) : LinearForm::of(atom);
    }
    LinearForm dividend = simplify(leftOf(atom));
    int64_t divisor = rightConstantOf(atom);
    return atom.getKind() == AffineExprKind::Mod ? remainder(dividend, divisor)
                                                 : divide(dividend, divisor);
  }

  /// Separates the multiples of `factor`.
  static Split splitMultiples(const LinearForm &form, int64_t factor) {
    Split split{constantForm(floorDiv(form.constant, factor)),
                constantForm(floorMod(form.constant, factor))};
    for (auto [atom, coefficient] : form.terms) {
      if (coefficient % factor == 0)
        split.high.terms.push_back({atom, coefficient / factor});
      else
        split.low.terms.push_back({atom, coefficient});
    }
    return split;
  }

  /// As splitMultiples, if the low part can be brought into [0, factor).
  std::optional<Split> splitDigits(const LinearForm &form, int64_t factor) {
    Split split = splitMultiples(form, factor);
    Interval low = rangeOf(split.low, ranges);
    int64_t carry = floorDiv(low.low, factor);
    if (carry != floorDiv(low.high, factor))
      return std::nullopt;
    split.high.constant += carry;
    split.low.constant -= carry * factor;
    return split;
  }

  /// The largest factor of `divisor` by which `form` splits into two digits, or 1.
  int64_t digitFactor(const LinearForm &form, int64_t divisor) {
    int64_t best = 1;
    auto consider = [&](int64_t factor) {
      if (factor > best && splitDigits(form, factor))
        best = factor;
    };
    consider(std::gcd(form.step(), divisor));
    for (const LinearForm::Term &term : form.terms)
      consider(std::gcd(term.coefficient, divisor));
    return best;
  }

  static bool isLoneAtom(const LinearForm &form, AffineExprKind kind) {
    return form.terms.size() == 1 && form.terms[0].coefficient == 1 &&
           form.terms[0].atom.getKind() == kind;
  }

  LinearForm divide(const LinearForm &form, int64_t divisor) {
    if (std::optional<Split> exact = splitDigits(form, divisor))
      return exact->high;
    auto [result, rest] = splitMultiples(form, divisor);
    if (int64_t factor = digitFactor(rest, divisor); factor > 1) {
      result.add(divide(splitDigits(rest, factor)->high, divisor / factor));
    } else if (isLoneAtom(rest, AffineExprKind::FloorDiv)) {
      int64_t inner = rightConstantOf(rest.terms[0].atom);
      LinearForm dividend = LinearForm::of(leftOf(rest.terms[0].atom));
      dividend.constant += rest.constant * inner;
      result.add(divide(dividend, inner * divisor));
    } else if (isLoneAtom(rest, AffineExprKind::Mod) && rest.constant == 0 &&
               rightConstantOf(rest.terms[0].atom) % divisor == 0) {
      // (x mod a b) / b is written (x / b) mod a, the form that mergeDigits knows.
      AffineExpr wrapped = rest.terms[0].atom;
      result.add(remainder(divide(LinearForm::of(leftOf(wrapped)), divisor),
                           rightConstantOf(wrapped) / divisor));
    } else {
      result.add(LinearForm::of(rest.toExpr(context).floorDiv(divisor)));
    }
    return result;
  }

  LinearForm remainder(const LinearForm &form, int64_t divisor) {
    if (std::optional<Split> exact = splitDigits(form, divisor))
      return exact->low;
    LinearForm rest = splitMultiples(form, divisor).low;
    if (int64_t factor = digitFactor(rest, divisor); factor > 1) {
      auto [high, low] = *splitDigits(rest, factor);
      low.add(remainder(high, divisor / factor), factor);
      return low;
    }
    if (isLoneAtom(rest, AffineExprKind::Mod) &&
        rightConstantOf(rest.terms[0].atom) % divisor == 0) {
      LinearForm inner = LinearForm::of(leftOf(rest.terms[0].atom));
      inner.constant += rest.constant;
      return remainder(inner, divisor);
    }
    return LinearForm::of(rest.toExpr(context) % divisor);
  }

  /// Joins two neighbouring digits of one number: c (x / c) + x mod c is x, and
  /// c ((x / c) mod a) + x mod c is x mod a c.
  bool mergeDigits(LinearForm &sum) {
    for (auto [low, weight] : sum.terms) {
      if (low.getKind() != AffineExprKind::Mod)
        continue;
      int64_t base = rightConstantOf(low);
      LinearForm number = LinearForm::of(leftOf(low));
      LinearForm quotient = divide(number, base);
      auto replace = [&](const LinearForm &high, const LinearForm &joined) {
        if (high.terms.empty() || !llvm::all_of(high.terms, [&](const LinearForm::Term &term) {
              return sum.coefficientOf(term.atom) == term.coefficient * base * weight;
            }))
          return false;
        sum.add(LinearForm::of(low), -weight);
        sum.add(high, -base * weight);
        sum.add(joined, weight);
        return true;
      };
      if (replace(quotient, number))
        return true;
      for (auto [high, highWeight] : sum.terms) {
        if (high.getKind() != AffineExprKind::Mod || highWeight != base * weight)
          continue;
        int64_t digits = rightConstantOf(high);
        if (replace(remainder(quotient, digits), remainder(number, digits * base)))
          return true;
      }
    }
    return false;
  }

  const Ranges &ranges;
  MLIRContext *context;
};

} // namespace

Ranges Ranges::ofShape(ArrayRef<int64_t> shape) {
  return {llvm::map_to_vector(shape, Interval::below), {}};
}

LinearForm LinearForm::of(AffineExpr expr) {
  LinearForm form;
  switch (expr.getKind()) {
  case AffineExprKind::Constant:
    return constantForm(cast<AffineConstantExpr>(expr).getValue());
  case AffineExprKind::Add:
    form = of(leftOf(expr));
    form.add(of(rightOf(expr)));
    return form;
  case AffineExprKind::Mul:
    form.add(of(leftOf(expr)), rightConstantOf(expr));
    return form;
  case AffineExprKind::CeilDiv:
    return of((leftOf(expr) + (rightConstantOf(expr) - 1)).floorDiv(rightConstantOf(expr)));
  default:
    return {{{expr, 1}}, 0};
  }
}

void LinearForm::add(const LinearForm &other, int64_t factor) {
  constant += other.constant * factor;
  for (auto [atom, coefficient] : other.terms) {
    auto *same = llvm::find_if(terms, [&](const Term &term) { return term.atom == atom; });
    if (same == terms.end())
      terms.push_back({atom, coefficient * factor});
    else
      same->coefficient += coefficient * factor;
  }
  llvm::erase_if(terms, [](const Term &term) { return term.coefficient == 0; });
}

int64_t LinearForm::coefficientOf(AffineExpr atom) const {
  for (const Term &term : terms)
    if (term.atom == atom)
      return term.coefficient;
  return 0;
}

int64_t LinearForm::step() const {
  int64_t divisor = 0;
  for (const Term &term : terms)
    divisor = std::gcd(divisor, term.coefficient);
  return divisor;
}

AffineExpr LinearForm::variablePart(MLIRContext *context) const {
  SmallVector<Term> sorted = terms;
  llvm::sort(sorted, [](const Term &a, const Term &b) { return compare(a.atom, b.atom) < 0; });
  AffineExpr sum = getAffineConstantExpr(0, context);
  for (auto [atom, coefficient] : sorted)
    sum = sum + atom * coefficient;
  return sum;
}

AffineExpr LinearForm::toExpr(MLIRContext *context) const {
  return variablePart(context) + constant;
}

bool isIndexExpr(AffineExpr expr) {
  auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
  if (!binary)
    return true;
  if (expr.getKind() == AffineExprKind::Add)
    return isIndexExpr(binary.getLHS()) && isIndexExpr(binary.getRHS());
  auto constant = dyn_cast<AffineConstantExpr>(binary.getRHS());
  return constant && (expr.getKind() == AffineExprKind::Mul || constant.getValue() > 0) &&
         isIndexExpr(binary.getLHS());
}

Interval rangeOf(AffineExpr expr, const Ranges &ranges) {
  auto listed = [](ArrayRef<Interval> list, unsigned position) {
    return position < list.size() ? list[position] : Interval::unknown();
  };
  switch (expr.getKind()) {
  case AffineExprKind::DimId:
    return listed(ranges.dims, cast<AffineDimExpr>(expr).getPosition());
  case AffineExprKind::SymbolId:
    return listed(ranges.symbols, cast<AffineSymbolExpr>(expr).getPosition());
  case AffineExprKind::FloorDiv: {
    Interval range = rangeOf(leftOf(expr), ranges);
    int64_t divisor = rightConstantOf(expr);
    return {floorDiv(range.low, divisor), floorDiv(range.high, divisor)};
  }
  case AffineExprKind::Mod: {
    Interval range = rangeOf(leftOf(expr), ranges);
    int64_t divisor = rightConstantOf(expr);
    if (floorDiv(range.low, divisor) == floorDiv(range.high, divisor))
      return {floorMod(range.low, divisor), floorMod(range.high, divisor)};
    return Interval::below(divisor);
  }
  default:
    return rangeOf(LinearForm::of(expr), ranges);
  }
}

AffineExpr simplify(AffineExpr expr, const Ranges &ranges) {
  return Simplifier(ranges, expr.getContext()).simplify(expr).toExpr(expr.getContext());
}

AffineMap simplify(AffineMap map, const Ranges &ranges) {
  auto results =
      llvm::map_to_vector(map.getResults(), [&](AffineExpr e) { return simplify(e, ranges); });
  return AffineMap::get(map.getNumDims(), map.getNumSymbols(), results, map.getContext());
}

AffineExpr linearize(ArrayRef<AffineExpr> indices, ArrayRef<int64_t> shape, MLIRContext *context) {
  LinearForm offset;
  int64_t stride = 1;
  for (auto [index, extent] : llvm::zip(llvm::reverse(indices), llvm::reverse(shape))) {
    offset.add(LinearForm::of(index), stride);
    stride *= extent;
  }
  return offset.toExpr(context);
}

SmallVector<AffineExpr> delinearize(AffineExpr offset, ArrayRef<int64_t> shape) {
  SmallVector<AffineExpr> indices(shape.size());
  int64_t stride = 1;
  for (size_t dim = shape.size(); dim-- > 0;) {
    int64_t extent = std::max<int64_t>(shape[dim], 1);
    indices[dim] = dim == 0 ? offset.floorDiv(stride) : offset.floorDiv(stride) % extent;
    stride *= extent;
  }
  return indices;
}

Conditions conditionsOf(IntegerSet set) {
  Conditions conditions;
  if (!set)
    return conditions;
  for (auto [constraint, isEquality] : llvm::zip(set.getConstraints(), set.getEqFlags())) {
    conditions.push_back(constraint);
    if (isEquality)
      conditions.push_back(-constraint);
  }
  return conditions;
}

IntegerSet toIntegerSet(ArrayRef<AffineExpr> conditions, unsigned dims, unsigned symbols) {
  if (conditions.empty())
    return {};
  return IntegerSet::get(dims, symbols, conditions, SmallVector<bool>(conditions.size(), false));
}

Conditions insideShape(ArrayRef<AffineExpr> indices, ArrayRef<int64_t> shape) {
  Conditions conditions;
  for (auto [index, extent] : llvm::zip(indices, shape)) {
    conditions.push_back(index);
    conditions.push_back(extent - 1 - index);
  }
  return conditions;
}

std::optional<Conditions> simplifyConditions(ArrayRef<AffineExpr> conditions,
                                             const Ranges &ranges) {
  Conditions open;
  for (AffineExpr condition : conditions) {
    Simplifier simplifier(ranges, condition.getContext());
    LinearForm form = simplifier.simplifyCondition(simplifier.simplify(condition));
    Interval range = rangeOf(form, ranges);
    if (range.high < 0)
      return std::nullopt;
    if (range.low >= 0)
      continue;
    AffineExpr canonical = form.toExpr(condition.getContext());
    if (!llvm::is_contained(open, canonical))
      open.push_back(canonical);
  }
  return open;
}

} // namespace kix
