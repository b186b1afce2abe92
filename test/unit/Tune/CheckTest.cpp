#include "kix/Tune/Check.h"

#include "Fakes.h"
#include "kix/Sim/Run.h"

#include <gmock/gmock.h>

namespace kix::tune {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class ScheduleCheck : public testing::Test {
protected:
  ScheduleCheck() {
    compiler.defaults = {{"batch", 64}, {"rows", 65537}, {"depth", 1024}, {"columns", 256}};
  }

  /// The purpose of each check.
  std::vector<std::string> run(int gpus = 0) {
    Compiled full = compiler.compile({}, pinned, std::nullopt, 1);
    verdict = checkSchedule(compiler, {}, full, world.devices(1, gpus).first(), demands);
    std::vector<std::string> purposes;
    for (const Json &check : verdict.details["checks"])
      purposes.push_back(check["purpose"]);
    return purposes;
  }

  const Axes &axesOf(size_t check) const { return world.checks.at(check).workload.graph.axes; }

  FakeCompiler compiler;
  FakeWorld world;
  Schedule pinned{{}, {{"a", {{"tile", 256}}}}};
  Demands demands;
  Trial verdict;
};

TEST_F(ScheduleCheck, ALargeProblemIsCheckedTwiceWithTheSameKnobs) {
  EXPECT_THAT(run(), ElementsAre("structure", "arithmetic"));
  EXPECT_TRUE(verdict.passed());
  for (const CheckRequest &check : world.checks)
    EXPECT_EQ(check.program.notes, toJson(compiler.complete({}, pinned)));

  EXPECT_EQ(world.checks[0].gpu->sms, 3);
  EXPECT_LT(axesOf(0).at("batch") * axesOf(0).at("rows"), 4096);
  EXPECT_EQ(axesOf(0).at("rows") % 32, 17) << "ragged, and aligned as 65537 is";
  EXPECT_GE(axesOf(0).at("batch"), 3);

  EXPECT_EQ(axesOf(1).at("depth"), 1024);
  EXPECT_EQ(axesOf(1).at("columns"), 256);
  EXPECT_EQ(world.checks[1].options["seeds"], 2);
  EXPECT_EQ(verdict.details["checks"][1]["axes"], Json(axesOf(1)));
  EXPECT_FALSE(verdict.details.contains("caveats"));
  EXPECT_EQ(verdict.details["unexecuted_forms"], Json::array({"add.s32"}));
}

TEST_F(ScheduleCheck, ALongSummationDoesNotCostTheStructureItsTiles) {
  for (int64_t depth : {1 << 13, 1 << 20}) {
    world.checks.clear();
    compiler.defaults = {{"batch", 1}, {"rows", 2048}, {"depth", depth}, {"columns", 4096}};
    run();
    EXPECT_EQ(axesOf(0).at("rows"), 528);
    EXPECT_EQ(axesOf(0).at("columns"), 528);
    EXPECT_EQ(axesOf(0).at("depth"), 2064);
    EXPECT_EQ(axesOf(1).at("depth"), depth);
  }
}

TEST_F(ScheduleCheck, ASmallProblemIsCheckedAsItIs) {
  compiler.defaults = {{"batch", 1}, {"rows", 77}, {"depth", 13}, {"columns", 5}};
  EXPECT_THAT(run(), ElementsAre("full size"));
  EXPECT_EQ(axesOf(0), compiler.defaults);
}

TEST_F(ScheduleCheck, SizesThatTheScheduleRefusesAreAvoided) {
  compiler.onComplete = [](const CompileOptions &options) {
    if (options.gpu.sms < 10 || (options.axes.contains("batch") && options.axes.at("batch") % 16))
      throw IllegalSchedule("it does not fit");
  };
  run();
  EXPECT_TRUE(verdict.passed());
  EXPECT_EQ(world.checks[0].gpu->sms, 12);
  EXPECT_THAT(axesOf(1).at("batch"), testing::AnyOf(16, 32));
}

TEST_F(ScheduleCheck, AChoiceThatOnlySmallerSizesOfferDoesNotStopTheShrinking) {
  compiler.choiceAtOtherSizes = "resident";
  run();
  EXPECT_LT(axesOf(0).at("batch") * axesOf(0).at("rows"), 4096);
}

TEST_F(ScheduleCheck, ABatchNormIsCheckedOnEnoughValues) {
  compiler.normalizes = true;
  for (int64_t batch : {64, 2}) {
    world.checks.clear();
    compiler.defaults = {{"batch", batch}, {"rows", 1}, {"depth", 1 << 16}, {"columns", 4096}};
    run();
    EXPECT_GE(axesOf(0).at("batch"), 8);
    EXPECT_EQ(axesOf(1).at("batch"), 8);
  }
}

TEST_F(ScheduleCheck, AnOutputKeepsEnoughElementsWhereFewerWouldSaveLittle) {
  compiler.fixedElements = 50'000'000;
  run();
  EXPECT_EQ(axesOf(1).at("batch") * axesOf(1).at("rows") * axesOf(1).at("columns"), 128);
}

TEST_F(ScheduleCheck, AContractionThatIsTooLongIsShortenedWithACaveat) {
  compiler.defaults["depth"] = int64_t{1} << 30;
  run();
  EXPECT_LT(axesOf(1).at("depth"), int64_t{1} << 30);
  EXPECT_THAT(summarize(verdict.details).back(), HasSubstr("too long to simulate in full"));
}

TEST_F(ScheduleCheck, AFormThatNeverExecutedBringsMoreChecksAndThenACaveat) {
  world.editCheck = [](const CheckRequest &, TrialResult &result) { result.executedForms = {}; };
  EXPECT_THAT(run(), ElementsAre("structure", "arithmetic", "coverage", "coverage"));
  EXPECT_EQ(summarize(verdict.details).back(), "caveat: no check executed add.f32");
}

TEST_F(ScheduleCheck, AFormOfLargeSizesIsSoughtAsFarAsTheEffortAllows) {
  world.editCheck = [](const CheckRequest &request, TrialResult &result) {
    result.executedForms = sim::instructionForms(request.program);
  };
  compiler.rowsThatMultiply = 30000;
  EXPECT_THAT(run(), ElementsAre("structure", "arithmetic", "coverage", "coverage"));
  EXPECT_EQ(axesOf(3).at("rows"), 32769);
  EXPECT_FALSE(verdict.details.contains("caveats"));

  compiler.rowsThatMultiply = compiler.defaults["rows"] = 1 << 24;
  run();
  EXPECT_EQ(summarize(verdict.details).back(), "caveat: no check executed mul.f32");
  demands.effortSeconds = 1000;
  run();
  EXPECT_FALSE(verdict.details.contains("caveats"));
}

TEST_F(ScheduleCheck, ARecurrenceIsAlsoCheckedOnAShortSequence) {
  compiler.recurrent = true;
  compiler.uses["rows"] = {true};
  compiler.defaults["rows"] = 512;
  EXPECT_THAT(run(), ElementsAre("structure", "arithmetic", "short sequence"));
  EXPECT_EQ(axesOf(0).at("rows"), 48);
  EXPECT_EQ(axesOf(1).at("rows"), 512);
  EXPECT_EQ(axesOf(2).at("rows"), 3);
  EXPECT_EQ(axesOf(2).at("depth"), 1024);
  EXPECT_THAT(run(1), ElementsAre("full size", "short sequence"));
}

TEST_F(ScheduleCheck, AnExampleNeedsTheFullSize) {
  demands.example["w"] = "bytes";
  run();
  EXPECT_THAT(summarize(verdict.details).back(), HasSubstr("the example was not used"));
  run(1);
  EXPECT_EQ(world.checks.back().example, demands.example);
  EXPECT_FALSE(verdict.details.contains("caveats"));
}

TEST_F(ScheduleCheck, ACardThatIsMostlyFullChecksASmallerSize) {
  world.editCheck = [&](const CheckRequest &request, TrialResult &result) {
    if (request.workload.graph.axes == compiler.defaults)
      result.status = TrialStatus::OutOfMemory;
  };
  EXPECT_THAT(run(1), ElementsAre("full size", "arithmetic"));
  EXPECT_TRUE(verdict.passed());
  EXPECT_THAT(summarize(verdict.details).back(), HasSubstr("did not fit in memory"));
}

} // namespace
} // namespace kix::tune
