// Activations, which run on the card's approximate instructions and without branches.
#include "Checks.h"

namespace kix {
namespace {

/// `function` of %x, or of the last op in `before`, which must then be %in.
Problem problemOf(const std::string &function, double low, double high,
                  const std::string &before = "%in = kix.elementwise copy(%x)") {
  return Problem::parse(concat("kix.problem @p version 1 {\n%x = kix.input f32[1024] uniform(", low,
                               ", ", high, ")\n", before, "\n%y = kix.elementwise ", function,
                               "(%in)\nkix.output %y\n}"),
                        function);
}

class Activation : public testing::TestWithParam<const char *> {};

TEST_P(Activation, IsAccurateOnEachStretch) {
  const std::pair<double, double> stretches[] = {{-0.001, 0.001}, {-1, 0}, {0, 1},     {-3, -1},
                                                 {1, 4},          {4, 30}, {-200, 200}};
  for (auto [low, high] : stretches) {
    Problem problem = problemOf(GetParam(), low, high);
    ref::CheckResult result = ref::check(problem.graph({}), problem.compile({}, {}).program,
                                         *openDevice("sim"), Precision::Eager);
    ASSERT_TRUE(result.passed()) << result.summary();
    EXPECT_LT(result.comparisons.front().relativeL2, 4e-7) << low << " to " << high;
  }
}

TEST_P(Activation, KeepsHugeInfiniteAndUndefinedInputs) {
  for (const char *before : {"%in = kix.elementwise mul(%x, 1e30)",
                             "%in = kix.elementwise div(%x, 0)", "%in = kix.elementwise sqrt(%x)"})
    EXPECT_TRUE(isRight(problemOf(GetParam(), -1, 1, before))) << before;
}

TEST_P(Activation, HasNoBranch) {
  EXPECT_THAT(problemOf(GetParam(), 0, 1).compile({}, {}).program.ptx,
              testing::Not(testing::ContainsRegex("\\sbra[. \t]")));
}

INSTANTIATE_TEST_SUITE_P(Compiler, Activation,
                         testing::Values("gelu", "gelu_tanh", "silu", "mish", "sigmoid", "tanh",
                                         "erf", "log_sigmoid"));

} // namespace
} // namespace kix
