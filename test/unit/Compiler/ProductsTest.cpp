// The contraction and chained families, under each of their knobs.
#include "Checks.h"

namespace kix {
namespace {

using testing::HasSubstr;
using testing::Not;

struct Trial {
  Axes axes;
  Precision precision;
  Knobs knobs;
};

/// On three SMs, so that CTAs take several jobs.
void expectRight(const Problem &problem, const Trial &trial, const std::string &keyEnd = "") {
  CompileOptions options{trial.axes, trial.precision};
  options.gpu.sms = 3;
  Schedule schedule;
  for (const auto &[key, own] : problem.complete(options, onTensorCores()).regions)
    for (const auto &[name, value] : trial.knobs)
      if (own.contains(name) && key.ends_with(keyEnd))
        schedule.regions[key][name] = value;
  EXPECT_TRUE(isRight(problem, options, schedule));
}

TEST(Contraction, IsRightUnderItsKnobs) {
  const Axes ragged{{"m", 71}, {"n", 37}, {"k", 45}};
  const Axes deep{{"m", 200}, {"n", 72}, {"k", 264}};
  const Axes tall{{"m", 904}, {"n", 16}, {"k", 40}};
  const Trial trials[] = {
      {ragged, Precision::Eager, {}},
      {ragged, Precision::Fp32, {{"feed", "packed"}, {"splits", 2}, {"restage", true}}},
      {deep,
       Precision::Eager,
       {{"tile_rows", 128},
        {"tile_columns", 32},
        {"stages", 2},
        {"multicast", true},
        {"turns", true},
        {"splits", 1}}},
      {deep, Precision::Tf32, {{"feed", "streamed"}, {"splits", 3}, {"in_flight", 1}}},
      {tall, Precision::Eager, {{"feed", "packed"}, {"tile_rows", 64}, {"queue", true}}},
      {tall, Precision::Eager, {{"tile_rows", 64}, {"occupancy", 1}, {"multicast", true}}}};
  for (const Problem &problem : problemsIn("compiler/matmuls.mlir"))
    for (const Trial &trial : trials)
      expectRight(problem, trial);
  expectRight(problemsIn("compiler/matmuls.mlir")[1],
              {deep, Precision::Tf32, {{"feed", "packed"}, {"arithmetic", "tf32"}}});
}

TEST(Contraction, PacksNoOperandThatTheTensorCoresCanTake) {
  Problem halves = problemsIn("compiler/matmuls.mlir")[3];
  EXPECT_EQ(halves.compile({{{"m", 72}}}, {}).program.launches.size(), 1);
  // A row of 70 halves does not start on 16 bytes.
  EXPECT_EQ(halves.compile({{{"m", 70}}}, {}).program.launches.size(), 2);
}

TEST(Chain, IsRightUnderItsKnobs) {
  const Trial trials[] = {{{}, Precision::Eager, {}},
                          {{{"width", 13}}, Precision::Fp32, {{"keys", 32}}},
                          {{{"length", 140}, {"keys", 150}, {"width", 32}},
                           Precision::Eager,
                           {{"tile_rows", 128}, {"keys", 32}, {"stages", 2}, {"splits", 1}}},
                          {{{"length", 20}, {"keys", 70}, {"width", 136}},
                           Precision::Tf32,
                           {{"queries_in_registers", false}, {"occupancy", 1}}}};
  for (const Problem &problem : problemsIn("compiler/chains.mlir"))
    for (const Trial &trial : trials)
      expectRight(problem, trial);
}

TEST(Chain, TeamsSkipOnlyWhatTheirRowsDoNotSee) {
  // Five strips leave a team idle and a tile without a partner; eight leave none.
  const Axes odd{{"length", 300}, {"keys", 290}};
  const Axes even{{"length", 512}, {"keys", 200}};
  const Trial trials[] = {
      {odd, Precision::Eager, {{"tile_rows", 128}, {"queries_in_registers", true}, {"stages", 2}}},
      {even, Precision::Eager, {{"tile_rows", 128}, {"queries_in_registers", true}}},
      {odd, Precision::Eager, {{"tile_rows", 192}, {"overlap", false}, {"turns", true}}},
      {odd, Precision::Fp32, {{"tile_rows", 192}, {"keys", 32}, {"stages", 1}}},
      {{{"length", 150}, {"keys", 140}, {"width", 136}},
       Precision::Eager,
       {{"tile_rows", 128}, {"overlap", false}, {"turns", true}}}};
  std::vector<Problem> problems = problemsIn("compiler/chains.mlir");
  for (const Problem &problem : std::span(problems).first(3))
    for (const Trial &trial : trials)
      expectRight(problem, trial, ".chain");
}

TEST(Contraction, FoldsAWholeMatrixInAClusterOrWithRaggedColumns) {
  auto axes = [](int64_t width, int64_t clusters) -> Axes {
    return {{"batch_size", 3},
            {"num_features", 21},
            {"feature_size", width},
            {"num_clusters", clusters}};
  };
  Problem problem = headline("netvlad_ghost");
  EXPECT_THAT(problem.tileIr({axes(520, 32)}, onTensorCores()), HasSubstr("tile.exchange"));
  EXPECT_THAT(problem.tileIr({axes(512, 32)}, onTensorCores()), Not(HasSubstr("tile.exchange")));
  for (const Axes &shape : {axes(520, 32), axes(288, 35), axes(160, 30), axes(132, 7)})
    expectRight(problem, {shape, Precision::Eager, {}});

  Problem statistics = problemIn("compiler/whole-matrices.mlir", "standardised");
  Schedule schedule = withChoices(statistics, "whole", true);
  EXPECT_THAT(statistics.tileIr({}, schedule), HasSubstr("cluster 3"));
  EXPECT_TRUE(isRight(statistics, {}, schedule));
}

TEST(Chain, OfOneBlockIsNotSerialised) {
  Problem problem = problemsIn("compiler/chains.mlir")[2];
  EXPECT_TRUE(isRight(problem, {{{"length", 4}, {"keys", 4}, {"width", 129}}}));
}

TEST(Chain, TakesSplitTermsFromItsProducerOnlyIfTheyFit) {
  Problem problem = problemsIn("compiler/chains.mlir")[0];
  EXPECT_THAT(problem.tileIr({{{"length", 4096}, {"width", 64}}}, {}), Not(HasSubstr("pack_keys")));
  EXPECT_THAT(problem.tileIr({{{"length", 4096}, {"width", 60}}}, {}), HasSubstr("pack_keys"));
  EXPECT_THAT(problem.tileIr({{{"length", 4096}, {"width", 80}}}, {}), Not(HasSubstr("pack_keys")));
}

TEST(Chain, AValueThatIsNotFiniteSpoilsOnlyItsColumn) {
  auto expectRightWith = [](const Problem &problem, const Axes &axes, const char *port,
                            int64_t index) {
    Graph graph = problem.graph(axes);
    ref::CheckOptions check;
    for (double value : {HUGE_VAL, std::nan("")}) {
      check.examples.push_back(ref::generateInputs(graph, {ref::Distribution::Signed, 1}));
      check.examples.back().at(port).store(index, {&value, 1});
    }
    for (Precision precision : {Precision::Eager, Precision::Tf32}) {
      CompileOptions options{axes, precision};
      options.gpu.sms = 3;
      Program program = problem.compile(options, onTensorCores()).program;
      if (precision == Precision::Eager)
        EXPECT_EQ(problem.tileIr(options, onTensorCores()).find("pack_values") == std::string::npos,
                  !axes.empty());
      ref::CheckResult result =
          ref::Checker(graph, precision).check(program, *openDevice("sim"), check);
      EXPECT_TRUE(result.passed()) << problem.name() << ": " << result.summary();
    }
  };
  expectRightWith(problemIn("compiler/chains.mlir", "causal_grouped"), {}, "input_3", 17);
  // The last weight makes the last column of the values that a projection splits.
  expectRightWith(problemIn("compiler/chains.mlir", "projected_relu"),
                  {{"length", 300}, {"width", 64}}, "w", 6 * 64 * 40 - 1);
}

TEST(Chain, WideHeadsAreRightWithoutSpills) {
  Problem problem = headline("relu_self_attention");
  for (int64_t width : {80, 112, 128}) {
    Axes small{{"batch_size", 1}, {"max_seqlen", 200}, {"n_head", 2}, {"n_embd", 2 * width}};
    expectRight(problem, {small, Precision::Eager, {}});
    Compiled large = problem.compile({{{"n_head", 6}, {"n_embd", 6 * width}}}, {});
    EXPECT_EQ(large.program.launches.back().localBytes, 0) << width;
  }
}

TEST(Chain, SkipsKeysOnlyBehindATriangle) {
  auto skips = [](const std::string &mask, const std::string &activation) {
    Problem problem =
        Problem::parse(concat("kix.problem @p version 1 {\n%x = kix.input f32[256, 16]\n"
                              "%k = kix.input f32[16, 256]\n%given = kix.input f32[256, 256]\n"
                              "%s = kix.matmul(%x, %k)\n%m = ",
                              mask, "\n%w = kix.elementwise ", activation,
                              "(%m)\n%y = kix.matmul(%w, %x)\nkix.output %y }"),
                       "masked");
    return problem.tileIr({}, {}).find("arith.minsi") != std::string::npos;
  };
  EXPECT_TRUE(skips("kix.triangle lower(%s)", "relu"));
  EXPECT_FALSE(skips("kix.triangle lower(%s)", "sigmoid"));
  EXPECT_FALSE(skips("kix.triangle upper(%s)", "relu"));
  EXPECT_FALSE(skips("kix.elementwise mul(%s, %given)", "relu"));
}

} // namespace
} // namespace kix
