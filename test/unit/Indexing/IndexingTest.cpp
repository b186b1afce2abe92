#include "kix/Dialect/Indexing.h"

#include <gtest/gtest.h>
#include <random>

using namespace kix;
using namespace mlir;

namespace {

class Indexing : public testing::Test {
protected:
  int64_t valueAt(AffineExpr expr, ArrayRef<int64_t> point) {
    auto constants = getAffineConstantExprs(point, &context);
    return cast<AffineConstantExpr>(expr.replaceDims(constants)).getValue();
  }

  int64_t pick(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random() % (high - low + 1));
  }

  AffineExpr randomExpr(int depth) {
    if (depth == 0)
      return getAffineDimExpr(pick(0, 2), &context);
    const int64_t factors[] = {2, 3, 4, 4, 6, 8, 12, 16};
    int64_t factor = factors[pick(0, 7)];
    AffineExpr inner = randomExpr(depth - 1);
    switch (pick(0, 5)) {
    case 0:
      return inner.floorDiv(factor);
    case 1:
      return inner % factor;
    case 2:
      return inner + pick(-9, 9);
    case 3:
      return inner.floorDiv(factor) % pick(2, 5) * factor + inner % factor;
    case 4:
      return randomExpr(depth - 1) - inner;
    default:
      return inner * factor + randomExpr(depth - 1);
    }
  }

  MLIRContext context;
  std::mt19937_64 random{1};
  AffineExpr d0 = getAffineDimExpr(0, &context);
  AffineExpr d1 = getAffineDimExpr(1, &context);
};

TEST_F(Indexing, ReshapeThereAndBackIsTheIdentity) {
  SmallVector<int64_t> shape{5, 6, 7, 3};
  AffineExpr offset = linearize(delinearize(d0, shape), shape, &context);
  EXPECT_EQ(simplify(offset, Ranges::ofShape({630})), d0);

  AffineExpr tiled = d0 * 128 + d1;
  offset = linearize(delinearize(tiled, {9, 30, 22}), {9, 30, 22}, &context);
  EXPECT_EQ(simplify(offset, Ranges::ofShape({47, 128})), tiled);
}

TEST_F(Indexing, AlignedTilesNeedNoDivisionOfTheInnerIndex) {
  Ranges ranges = Ranges::ofShape({100, 64});
  EXPECT_EQ(simplify((d0 * 64 + d1).floorDiv(256), ranges), d0.floorDiv(4));
  EXPECT_EQ(simplify((d0 * 64 + d1) % 256, ranges), d1 + d0 % 4 * 64);
}

TEST_F(Indexing, ElementsOfAVectorShareTheirMask) {
  Ranges ranges = Ranges::ofShape({100});
  auto mask = [&](int element) { return simplifyConditions({95 - (d0 * 4 + element)}, ranges); };
  EXPECT_EQ(mask(0)->size(), 1U);
  EXPECT_EQ(mask(0), mask(3));
  EXPECT_TRUE(simplifyConditions({99 - d0}, ranges)->empty());
  EXPECT_FALSE(simplifyConditions({d0 - 100}, ranges));
}

TEST_F(Indexing, RandomExpressionsKeepTheirValuesAndRanges) {
  for (int trial = 0; trial < 3000; ++trial) {
    Ranges ranges;
    for (int dim = 0; dim < 3; ++dim) {
      int64_t low = pick(0, 3) == 0 ? pick(-5, 5) : 0;
      ranges.dims.push_back({low, low + pick(0, pick(0, 1) ? 4 : 60)});
    }
    AffineExpr expr = randomExpr(4);
    AffineExpr simple = simplify(expr, ranges);
    Interval range = rangeOf(simple, ranges);
    std::optional<Conditions> conditions = simplifyConditions({expr}, ranges);
    for (int sample = 0; sample < 12; ++sample) {
      auto point =
          llvm::map_to_vector(ranges.dims, [&](Interval r) { return pick(r.low, r.high); });
      int64_t value = valueAt(expr, point);
      ASSERT_EQ(valueAt(simple, point), value) << "trial " << trial;
      ASSERT_TRUE((Interval{value, value}.within(range))) << "trial " << trial;
      bool holds = conditions && llvm::all_of(*conditions, [&](AffineExpr condition) {
                     return valueAt(condition, point) >= 0;
                   });
      ASSERT_EQ(holds, value >= 0) << "trial " << trial;
    }
  }
}

} // namespace
