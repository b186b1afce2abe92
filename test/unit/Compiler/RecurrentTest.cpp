#include "Checks.h"

namespace kix {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;

const std::string kFile = "compiler/recurrent.mlir";
const std::string kFirstStack = "0.rnn.recur.stack";

std::vector<std::string> stacksOf(const Problem &problem, const CompileOptions &options = {}) {
  std::vector<std::string> keys;
  for (const auto &[key, knobs] : problem.complete(options, {}).regions)
    if (key.ends_with(".stack"))
      keys.push_back(key);
  return keys;
}

std::vector<Launch> wavefrontsOf(const Problem &problem, const CompileOptions &options) {
  std::vector<Launch> launches = problem.compile(options, {}).program.launches;
  std::erase_if(launches, [](const Launch &launch) { return !launch.kernel.ends_with("_layers"); });
  return launches;
}

TEST(Recurrent, EveryKindIsRight) {
  for (const Problem &problem : problemsIn(kFile))
    EXPECT_TRUE(isRight(problem));
}

TEST(Recurrent, StacksAreRightAtOddShapes) {
  Problem gru = problemIn(kFile, "gru_sequence");
  Problem lstm = problemIn(kFile, "lstm_states");
  EXPECT_TRUE(isRight(gru, {{{"steps", 1}, {"units", 1}, {"inputs", 1}, {"batch", 1}}}));
  // An input wider than the state is multiplied beforehand, and the ring wraps.
  EXPECT_TRUE(isRight(gru, {{{"steps", 19}, {"units", 7}, {"inputs", 45}, {"layers", 2}}}));
  EXPECT_TRUE(isRight(lstm, {{{"steps", 3}, {"units", 67}, {"layers", 2}}, Precision::Fp32}));
  EXPECT_TRUE(isRight(lstm, {{{"steps", 2}, {"units", 270}, {"layers", 2}, {"batch", 1}}}));
}

TEST(Recurrent, KnobsKeepResults) {
  Problem problem = problemIn(kFile, "gru_sequence");
  CompileOptions options{{{"batch", 11}, {"layers", 2}, {"steps", 3}}};
  const Knobs trials[] = {{{"arithmetic", "tf32"}, {"cluster_samples", 8}},
                          {{"approximate", false}, {"cluster_samples", 4}}};
  for (const Knobs &knobs : trials)
    EXPECT_TRUE(isRight(problem, options, withKnobs(problem, options, knobs)));
}

TEST(Recurrent, ClustersThatDoNotFitTheCardGoToLaterLaunches) {
  Problem problem = problemIn(kFile, "gru_sequence");
  CompileOptions options{{{"batch", 19}, {"steps", 3}}};
  options.gpu.sms = 10;
  // Three layers of three groups, and room for five clusters of two.
  std::vector<Launch> launches = wavefrontsOf(problem, options);
  ASSERT_EQ(launches.size(), 2);
  EXPECT_EQ(launches[0].grid[0], 10);
  EXPECT_TRUE(launches[0].cooperative);
  EXPECT_TRUE(isRight(problem, options));
}

TEST(Recurrent, AClusterTakesTwoGroupsToSpareALaunch) {
  Problem problem = problemIn(kFile, "gru_sequence");
  CompileOptions options{{{"batch", 13}, {"steps", 7}}};
  options.gpu.sms = 6;
  EXPECT_EQ(wavefrontsOf(problem, options).size(), 1);
  EXPECT_TRUE(isRight(problem, options));

  // An odd number of groups, and streams that come from memory.
  options = {{{"batch", 3}, {"steps", 5}, {"inputs", 70}}};
  for (const char *name : {"gru_sequence", "lstm_states", "both_directions", "unbounded"}) {
    Problem other = problemIn(kFile, name);
    EXPECT_TRUE(isRight(other, options, withKnobs(other, options, {{"cluster_samples", 16}})));
  }
}

TEST(Recurrent, LayersAndDirectionsShareALaunch) {
  EXPECT_THAT(stacksOf(problemIn(kFile, "gru_sequence")), ElementsAre(kFirstStack));
  EXPECT_THAT(stacksOf(problemIn(kFile, "two_modules")), ElementsAre(kFirstStack));
  EXPECT_THAT(stacksOf(problemIn(kFile, "both_directions")),
              ElementsAre(kFirstStack, "0.rnn.recur3.stack"));
}

TEST(Recurrent, LayersThatNeedMoreThanEachStepsStateStayApart) {
  EXPECT_EQ(stacksOf(problemIn(kFile, "encoder_decoder")).size(), 2);
  EXPECT_EQ(stacksOf(problemIn(kFile, "activation_between")).size(), 2);
}

TEST(Recurrent, HalvesNeedABoundAndABias) {
  auto arithmeticOf = [](const std::string &name, Precision precision) {
    return problemIn(kFile, name).complete({{}, precision}, {}).regions[kFirstStack]["arithmetic"];
  };
  EXPECT_EQ(arithmeticOf("gru_sequence", Precision::Eager), "f16");
  EXPECT_EQ(arithmeticOf("lstm_states", Precision::Tf32), "f16");
  EXPECT_EQ(arithmeticOf("gru_sequence", Precision::Fp32), "tf32x3");
  EXPECT_EQ(arithmeticOf("tiny_without_bias", Precision::Eager), "tf32");
  EXPECT_THAT(
      [] {
        problemIn(kFile, "unbounded").complete({}, {{}, {{kFirstStack, {{"arithmetic", "f16"}}}}});
      },
      ThrowsMessage<IllegalSchedule>(HasSubstr("knob 'arithmetic' is \"f16\"")));
}

TEST(Recurrent, WeightsThatDoNotFitFallBack) {
  Problem problem = problemIn(kFile, "lstm_states");
  CompileOptions wide{{{"units", 400}, {"layers", 1}, {"steps", 2}}};
  EXPECT_THAT(stacksOf(problem, wide), IsEmpty());
  EXPECT_TRUE(isRight(problem, wide));

  CompileOptions smallGroups{{{"units", 256}}};
  smallGroups.gpu.clusterGroups = {6, 6};
  EXPECT_THAT(stacksOf(problem, smallGroups), IsEmpty());
  EXPECT_THAT(
      [&] {
        problem.complete({{{"units", 256}}}, {{}, {{kFirstStack, {{"arithmetic", "tf32"}}}}});
      },
      ThrowsMessage<IllegalSchedule>(HasSubstr("256 registers")));
}

TEST(Recurrent, LayersAloneAreRight) {
  Problem problem = problemIn(kFile, "lstm_states");
  CompileOptions options{{{"layers", 1}}};
  for (bool resident : {true, false}) {
    Schedule schedule = withChoices(problem, "stack", false);
    schedule.regions["0.rnn.recur"] = {{"resident", resident}};
    EXPECT_EQ(problem.complete(options, schedule).regions["0.rnn.recur"]["resident"], resident);
    EXPECT_TRUE(isRight(problem, options, schedule));
  }
}

TEST(Recurrent, StatesThatNobodyReadsAreNotStored) {
  CompileOptions options{{{"steps", 1000}, {"layers", 1}, {"units", 32}, {"batch", 8}}};
  int64_t scratch = 0;
  for (const Buffer &buffer : problemIn(kFile, "lstm_states").compile(options, {}).program.buffers)
    scratch += buffer.role == Role::Scratch ? buffer.bytes() : 0;
  EXPECT_LT(scratch, 1000 * 8 * 32 * 4);
}

} // namespace
} // namespace kix
