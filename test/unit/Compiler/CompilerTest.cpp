// Whole compiles, checked on the simulator against the reference.
#include "Checks.h"

namespace kix {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

class EveryProblemIn : public testing::TestWithParam<const char *> {};

TEST_P(EveryProblemIn, IsRightByDefault) {
  std::vector<Problem> problems = problemsIn(GetParam());
  ASSERT_FALSE(problems.empty());
  for (const Problem &problem : problems)
    EXPECT_TRUE(isRight(problem));
}

INSTANTIATE_TEST_SUITE_P(Compiler, EveryProblemIn,
                         testing::Values("problems/contractions.mlir", "problems/data.mlir",
                                         "problems/elementwise.mlir", "problems/reductions.mlir",
                                         "compiler/fusion.mlir", "compiler/families.mlir",
                                         "compiler/folds.mlir", "compiler/long-rows.mlir",
                                         "compiler/convolutions.mlir", "compiler/exponents.mlir"));

TEST(Compiler, GraphChoicesKeepResults) {
  const std::pair<const char *, Json> choices[] = {
      {"inline", true}, {"inline", false}, {"rows", false}, {"hoist", false},
      {"unroll", 0},    {"join", false},   {"join", true},  {"whole", false}};
  for (const Problem &problem : problemsIn("compiler/fusion.mlir"))
    for (const auto &[kind, value] : choices)
      if (Schedule schedule = withChoices(problem, kind, value);
          problem.complete({}, schedule) != problem.complete({}, onTensorCores()))
        EXPECT_TRUE(isRight(problem, {}, schedule));
}

/// The keys of the regions, one after another.
std::string keysOf(const Schedule &schedule) {
  std::string keys;
  for (const auto &[key, knobs] : schedule.regions)
    keys += key + " ";
  return keys;
}

TEST(Compiler, FoldsInPartsKeepResults) {
  for (const Problem &problem : problemsIn("compiler/folds.mlir")) {
    Schedule schedule = withChoices(problem, "whole", false);
    for (const auto &[name, value] : problem.complete({}, schedule).graph)
      if (name.ends_with(":parts"))
        schedule.graph[name] = true;
    EXPECT_THAT(keysOf(problem.complete({}, schedule)), HasSubstr(".folds"));
    EXPECT_TRUE(isRight(problem, {}, schedule));
  }
}

TEST(Compiler, RecomputedProductsKeepResults) {
  Problem problem = headline("netvlad_ghost");
  CompileOptions options{{{"batch_size", 9}, {"feature_size", 24}}};
  Schedule schedule = onTensorCores({{{"3.batch_norm.fold:recompute", true}}, {}});
  EXPECT_THAT(keysOf(problem.complete(options, schedule)), HasSubstr("1.matmul.again.folds"));
  EXPECT_TRUE(isRight(problem, options, schedule));
}

TEST(Compiler, WideExponentsAreSeveralTimesAsAccurate) {
  Problem problem = problemIn("compiler/exponents.mlir", "decays");
  auto errorWith = [&](bool widen) {
    Compiled compiled = problem.compile({}, withChoices(problem, "widen", widen));
    return ref::check(problem.graph({}), compiled.program, *openDevice("sim"), Precision::Eager)
        .comparisons.at(0)
        .relativeL2;
  };
  EXPECT_LT(errorWith(true), 3e-7);
  EXPECT_GT(errorWith(false), 9e-7);
}

TEST(Compiler, ResidentRowsKeepResults) {
  for (const Problem &problem : problemsIn("compiler/long-rows.mlir")) {
    Schedule schedule = withChoices(problem, "resident", true);
    // One SM does not hold the longer rows.
    for (int sms : {4, 1}) {
      CompileOptions options;
      options.gpu.sms = sms;
      EXPECT_THAT(keysOf(problem.complete(options, schedule)), HasSubstr(".resident"));
      EXPECT_TRUE(isRight(problem, options, schedule));
    }
  }
}

TEST(Compiler, KnobsKeepResults) {
  const std::pair<int64_t, Knobs> trials[] = {
      {37, {}},
      {36, {{"warps", 1}, {"elements", 4}, {"split", 0}}},
      {37, {{"warps", 2}, {"elements", 1}, {"split", 0}, {"cluster", 4}}},
      {37, {{"warps", 2}, {"elements", 2}, {"split", 1}}},
      {36, {{"warps", 4}, {"elements", 8}, {"split", 8}, {"threads", "across"}}},
      {37, {{"warps", 32}, {"elements", 64}, {"vector_bytes", 8}, {"threads", "along"}}}};
  for (const Problem &problem : problemsIn("compiler/families.mlir")) {
    for (const auto &[length, knobs] : trials) {
      CompileOptions options{{{"n", length}}};
      options.gpu.sms = 5;
      EXPECT_TRUE(isRight(problem, options, withKnobs(problem, options, knobs)));
    }
  }
}

TEST(Compiler, ConvolutionKnobsKeepResults) {
  struct Trial {
    int64_t length;
    Precision precision;
    Knobs knobs;
  };
  const Trial trials[] = {{70,
                           Precision::Eager,
                           {{"crew", "side_by_side"},

                            {"strip", 32},
                            {"tile_positions", 32},
                            {"fold_y", 2},
                            {"phase_axes", 2},
                            {"stage_channels", 8},
                            {"staged_axes", 2},
                            {"stages", 2}}},
                          {38,
                           Precision::Eager,
                           {{"crew", "two_ctas"},
                            {"strip", 128},
                            {"tile_positions", 256},
                            {"tile_channels", 32},
                            {"fold_y", 2},
                            {"fold_z", 2},
                            {"phase_axes", 3}}},
                          {6,
                           Precision::Fp32,
                           {{"crew", "stacked"},
                            {"strip", 0},
                            {"loader_warps", 4},
                            {"phase_axes", 0},
                            {"shifted_axes", 1},
                            {"staged_axes", 1},
                            {"stage_channels", 4}}}};
  for (const Problem &problem : problemsIn("compiler/convolutions.mlir")) {
    for (const auto &[length, precision, knobs] : trials) {
      CompileOptions options{{{"n", length}}, precision};
      options.gpu.sms = 2;
      Schedule schedule = withKnobs(problem, options, knobs);
      // Small problems would never choose scaled terms.
      for (auto &[key, own] : schedule.regions)
        if (own.contains("crew") && own["crew"] == "side_by_side" && own["arithmetic"] == "tf32")
          own["arithmetic"] = "f16";
      EXPECT_THAT(toJson(schedule).dump(), HasSubstr("\"convolution\"")) << problem.name();
      EXPECT_TRUE(isRight(problem, options, schedule));
    }
  }
}

TEST(Compiler, OneConvolutionTileTakesUpTo256Channels) {
  Problem problem = problemIn("compiler/convolutions.mlir", "padded_3x3");
  for (auto [outputs, tile, crew] : {std::tuple(131, 192, "side_by_side"), {203, 256, "stacked"}}) {
    CompileOptions options{{{"outputs", outputs}, {"n", 70}}};
    options.gpu.sms = 2;
    for (const char *arithmetic : {"tf32", "f16"}) {
      Knobs knobs{{"tile_channels", tile}, {"crew", crew}, {"arithmetic", arithmetic}};
      EXPECT_TRUE(isRight(problem, options, {{}, {{"0.conv", knobs}}}));
    }
  }
}

struct Headline {
  const char *name;
  std::vector<Axes> shapes;
};

const Headline kHeadlines[] = {
    {"conv_transposed_1d",
     {{{"batch_size", 2},
       {"in_channels", 5},
       {"out_channels", 7},
       {"kernel_size", 4},
       {"length", 131}},
      {{"batch_size", 1},
       {"in_channels", 1},
       {"out_channels", 1},
       {"kernel_size", 1},
       {"length", 1}}}},
    {"densenet121_transition",
     {{{"batch_size", 3},
       {"num_input_features", 5},
       {"num_output_features", 9},
       {"height", 7},
       {"width", 11}},
      {{"batch_size", 1},
       {"num_input_features", 1},
       {"num_output_features", 1},
       {"height", 2},
       {"width", 2}}}},
    {"gru_hidden",
     {{{"seq_len", 3},
       {"batch_size", 3},
       {"input_size", 5},
       {"hidden_size", 19},
       {"num_layers", 7}},
      {{"seq_len", 1},
       {"batch_size", 1},
       {"input_size", 1},
       {"hidden_size", 1},
       {"num_layers", 1}}}},
    {"netvlad_ghost",
     {{{"batch_size", 3},
       {"num_features", 13},
       {"feature_size", 21},
       {"num_clusters", 5},
       {"ghost_clusters", 2}},
      {{"batch_size", 1},
       {"num_features", 3},
       {"feature_size", 1},
       {"num_clusters", 1},
       {"ghost_clusters", 0}}}},
    {"relu_self_attention",
     {{{"batch_size", 2}, {"max_seqlen", 37}, {"n_embd", 30}, {"n_head", 3}},
      {{"batch_size", 1}, {"max_seqlen", 1}, {"n_embd", 1}, {"n_head", 1}}}}};

class HeadlineProblem : public testing::TestWithParam<Headline> {};

TEST_P(HeadlineProblem, IsRightAtOddShapesUnderEachPolicy) {
  Problem problem = headline(GetParam().name);
  for (Precision precision : {Precision::Eager, Precision::Fp32, Precision::Tf32})
    EXPECT_TRUE(isRight(problem, {GetParam().shapes[0], precision}));
}

TEST_P(HeadlineProblem, KeepsItsFullSizeScheduleAtOtherAxes) {
  Problem problem = headline(GetParam().name);
  Schedule full = problem.complete({}, {});
  EXPECT_EQ(problem.complete({}, full), full);
  for (const Axes &axes : GetParam().shapes)
    EXPECT_TRUE(isRight(problem, {axes}, full));
}

TEST_P(HeadlineProblem, AssemblesAtFullSizeWithoutSpills) {
  Compiled compiled = headline(GetParam().name).compile({}, {});
  ASSERT_EQ(compiled.launchRegions.size(), compiled.program.launches.size());
  for (const Launch &launch : compiled.program.launches) {
    EXPECT_EQ(launch.localBytes, 0) << launch.kernel;
    EXPECT_FALSE(launch.wgmmaSerialized) << launch.kernel;
  }
}

INSTANTIATE_TEST_SUITE_P(Compiler, HeadlineProblem, testing::ValuesIn(kHeadlines),
                         [](const auto &info) { return info.param.name; });

TEST(Compiler, NamesWhatAScheduleGetsWrong) {
  Problem problem = headline("densenet121_transition");
  auto refuses = [&](const Schedule &schedule, const std::string &words) {
    EXPECT_THAT([&] { problem.complete({}, schedule); },
                ThrowsMessage<IllegalSchedule>(HasSubstr(words)));
  };
  refuses({{}, {{"9.conv", {}}}}, "no op '9.conv'");
  refuses({{}, {{"3.conv.typo", {}}}}, "'3.conv.typo'");
  refuses({{}, {{"1.batch_norm.fold.resident", {{"wraps", 4}}}}}, "no knob 'wraps'");
  refuses({{}, {{"1.batch_norm.fold.resident", {{"in_flight", 5}}}}}, "knob 'in_flight' is 5");
  refuses({{}, {{"1.batch_norm.fold.resident", {{"in_flight", "4"}}}}},
          "knob 'in_flight' is \"4\"");
  refuses({{}, {{"1.batch_norm.fold.resident", {{"family", "loop"}}}}},
          "knob 'family' is \"loop\"");
  refuses({{{"4.pool.fold:lift", true}}, {}}, "no graph choice '4.pool.fold:lift'");
  refuses({{{"4.pool.fold:hoist", 1}}, {}}, "'4.pool.fold:hoist' is 1");
  refuses({{{"7.pool.fold:hoist", true}}, {}}, "no op '7.pool'");

  // The pool forms no region of its own here.
  EXPECT_EQ(problem.complete({}, {{}, {{"4.pool.fold", {{"warps", 2}}}}}),
            problem.complete({}, {}));
}

TEST(Compiler, EqualRegionsHaveEqualFingerprints) {
  std::map<std::string, std::string> fingerprints;
  Problem problem = headline("gru_hidden");
  Schedule apart = withChoices(problem, "stack", false);
  for (const RegionSpace &region : problem.searchSpace({}, apart).regions)
    fingerprints[region.key] = region.fingerprint;
  // The first layer's input is narrower.
  EXPECT_EQ(fingerprints.at("0.rnn.contract2"), fingerprints.at("0.rnn.contract3"));
  EXPECT_NE(fingerprints.at("0.rnn"), fingerprints.at("0.rnn.contract2"));
}

TEST(Compiler, CompilesOneRegionAlone) {
  Problem problem = headline("densenet121_transition");
  EXPECT_THAT(problem.compile({}, {}, "ports.updates").launchRegions,
              testing::ElementsAre("ports.updates"));
  EXPECT_THROW(problem.compile({}, {}, "4.pool.fold"), IllegalSchedule);
}

TEST(Compiler, ReusesDeadScratchAndEqualKernels) {
  std::string text = "kix.problem @deep version 1 {\n %v0 = kix.input f32[40, 40]\n";
  for (int layer = 1; layer <= 7; ++layer)
    text += concat("%v", layer, " = kix.softmax(%v", layer - 1, ", axis = ", layer % 2, ")\n");
  Problem problem = Problem::parse(text + "kix.output %v7 }", "deep");
  Program program = problem.compile({}, {}).program;
  EXPECT_EQ(program.launches.size(), 7);
  EXPECT_EQ(std::ranges::count(program.buffers, Role::Scratch, &Buffer::role), 2);
  EXPECT_TRUE(isRight(problem));

  // The first kernel waits for none before it, and the others are of two kinds.
  std::set<std::string> kernels;
  for (const Launch &launch : program.launches)
    kernels.insert(launch.kernel);
  EXPECT_EQ(kernels.size(), 3);
}

TEST(Compiler, HoistsALongSumOnlyWhereItsProductStaysAccurate) {
  Problem problem = Problem::parse("kix.problem @mean version 1 {\n %x = kix.input f32[40, 24]\n"
                                   "%w = kix.input f32[24, 16]\n %y = kix.matmul(%x, %w)\n"
                                   "%z = kix.reduction mean(%y, axes = 0)\n kix.output %z }",
                                   "mean");
  auto hoists = [&](Precision precision) {
    return problem.complete({{}, precision}, {}).graph.at("1.reduction.fold:hoist");
  };
  EXPECT_EQ(hoists(Precision::Eager), true);
  EXPECT_EQ(hoists(Precision::Tf32), false);
}

TEST(Compiler, EmptyTensorsLaunchNothing) {
  Problem problem = headline("relu_self_attention");
  EXPECT_THAT(problem.compile({{{"batch_size", 0}}}, {}).program.launches, testing::IsEmpty());
}

} // namespace
} // namespace kix
