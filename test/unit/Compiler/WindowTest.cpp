#include "Checks.h"

namespace kix {
namespace {

const std::string kFile = "compiler/windows.mlir";

bool usesWindowFamily(const Problem &problem) {
  return std::ranges::any_of(problem.complete({}, {}).regions, [](const auto &region) {
    return region.second.at("family") == "window";
  });
}

/// `body` defines %y from %x, of 8 channels.
Problem problemOf(const std::string &body) {
  return Problem::parse("kix.problem @one version 1 {\n %x = kix.input f32[2, 8, 12, 12]\n" + body +
                            "\n kix.output %y }",
                        "one");
}

TEST(Window, EveryKindIsRight) {
  for (const Problem &problem : problemsIn(kFile)) {
    EXPECT_TRUE(usesWindowFamily(problem)) << problem.name();
    EXPECT_TRUE(isRight(problem));
  }
}

TEST(Window, KnobsAndWidthsKeepResults) {
  // Rows of whole sectors, rows that several jobs share, and the shortest that windows overlap in.
  const std::pair<int64_t, Knobs> trials[] = {
      {16, {{"warps", 8}}}, {301, {{"warps", 2}, {"elements", 4}}}, {2, {{"elements", 1}}}};
  for (const char *name : {"depthwise", "narrow_groups"}) {
    Problem problem = problemIn(kFile, name);
    for (const auto &[width, knobs] : trials) {
      CompileOptions options{{{"n", width}}};
      options.gpu.sms = 2;
      EXPECT_TRUE(isRight(problem, options, withKnobs(problem, options, knobs)));
    }
  }
}

TEST(Window, PrologueAndEpilogueNeedNoLaunch) {
  EXPECT_EQ(problemIn(kFile, "depthwise").compile({}, {}).program.launches.size(), 1);
}

TEST(Window, LeavesWhatSharesNothingOrFillsTensorCores) {
  EXPECT_FALSE(usesWindowFamily(problemOf("%y = kix.pool max(%x, window = [3, 3])")));
  EXPECT_FALSE(usesWindowFamily(
      problemOf("%y = kix.pool max(%x, window = [2, 3], stride = [1, 1], dilation = [9, 1])")));
  EXPECT_FALSE(
      usesWindowFamily(problemOf("%w = kix.input f32[4, 8, 3, 3]\n %y = kix.conv(%x, %w)")));
  EXPECT_FALSE(usesWindowFamily(
      problemOf("%w = kix.input f32[64, 4, 3, 3]\n %y = kix.conv(%x, %w, groups = 2)")));
}

TEST(Window, UnrollingIsStillAChoice) {
  Problem problem = problemIn(kFile, "dilated_maximum");
  Schedule unrolled = withChoices(problem, "unroll", 32);
  EXPECT_EQ(problem.complete({}, unrolled).regions.begin()->second.at("family"), "loop");
  EXPECT_TRUE(isRight(problem, {}, unrolled));
}

} // namespace
} // namespace kix
