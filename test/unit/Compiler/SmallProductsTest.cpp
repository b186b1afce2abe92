// What the compiler does where a product cannot fill the card.
#include "Checks.h"

namespace kix {
namespace {

using testing::HasSubstr;
using testing::Not;

constexpr const char *kFile = "compiler/small-products.mlir";

Schedule forEveryOp(const std::string &kind, const Json &value) {
  return {{{"*:" + kind, value}}, {}};
}

TEST(SmallProducts, AreRightByDefault) {
  for (const Problem &problem : problemsIn(kFile))
    EXPECT_TRUE(isRight(problem));
}

TEST(SmallProducts, ASplitConvolutionIsRightInAnyNumberOfGroups) {
  EXPECT_EQ(problemIn(kFile, "few_positions").complete({}, {}).graph.at("2.conv:split"), 3);
  for (const Problem &problem : problemsIn(kFile))
    for (int groups : {2, 6, 16})
      EXPECT_TRUE(isRight(problem, {}, forEveryOp("split", groups)));
}

TEST(SmallProducts, LayersTakeALaunchEachAndIndependentOnesShareIt) {
  Problem problem = problemIn(kFile, "heads");
  Schedule apart = forEveryOp("merge", false);
  Program program = problem.compile({}, apart).program;
  EXPECT_THAT(program.ptx, Not(HasSubstr("wgmma")));
  EXPECT_EQ(program.launches.size(), 2);
  EXPECT_TRUE(isRightAsGiven(problem, {}, apart));

  Problem steps = problemIn(kFile, "steps");
  EXPECT_EQ(steps.compile({}, apart).program.launches.size(), 4);
  EXPECT_TRUE(isRightAsGiven(steps, {}, apart));
}

TEST(SmallProducts, ThoseOfOneInputBecomeOne) {
  Schedule schedule = problemIn(kFile, "narrow_modules").complete({}, {});
  EXPECT_TRUE(schedule.regions.contains("0.conv"));
  EXPECT_FALSE(schedule.regions.contains("1.conv") || schedule.regions.contains("3.conv"));
}

TEST(SmallProducts, AFewFiltersOfOneChannelAreWindows) {
  EXPECT_EQ(problemIn(kFile, "grey_image").complete({}, {}).regions.at("0.conv").at("family"),
            "window");
}

TEST(SmallProducts, AnOpsOwnChoiceGoesBeforeThatForEveryOp) {
  Schedule schedule = forEveryOp("tensor_cores", true);
  schedule.graph["1.linear:tensor_cores"] = schedule.graph["*:merge"] = false;
  Schedule complete = problemIn(kFile, "heads").complete({}, schedule);
  EXPECT_EQ(complete.regions.at("0.linear").at("family"), "contraction");
  EXPECT_EQ(complete.regions.at("1.linear").at("family"), "reduce");
  EXPECT_FALSE(complete.graph.contains("*:tensor_cores"));
}

TEST(Concatenations, ShareTheMomentsAndTheCopiesOfTheirParts) {
  Problem problem = problemIn(kFile, "dense_norms");
  Schedule schedule = forEveryOp("by_parts", true);
  EXPECT_TRUE(isRight(problem, {}, schedule));
  schedule.graph["*:parts"] = false;
  auto regionsWith = [&](const char *word) {
    return std::ranges::count_if(problem.complete({}, schedule).regions, [&](const auto &region) {
      return region.first.find(word) != std::string::npos;
    });
  };
  EXPECT_EQ(regionsWith(".fold.part"), 3) << "one each for x, a and b";
  EXPECT_LE(regionsWith("cat.map.part1"), 1) << "x is copied once";
  EXPECT_TRUE(isRight(problem, {}, schedule));
}

} // namespace
} // namespace kix
