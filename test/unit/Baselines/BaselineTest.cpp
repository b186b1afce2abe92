// The baseline against the reference: plain kernels on the simulator, library calls on stand-ins.
#include "kix/Ref/Baseline.h"

#include "kix/Ref/Check.h"
#include "kix/Runtime/Worker.h"
#include "kix/Target/Compiler.h"
#include "test/support/Graphs/RandomGraph.h"
#include "test/support/StandInDriver/StandInDriver.h"

namespace kix::ref {
namespace {

using test::GraphBuilder;
using testing::ElementsAre;
using testing::HasSubstr;
using Steps = std::vector<std::string>;

class Baselines : public testing::Test {
protected:
  Baselines() {
    kixStandInSelect();
    setenv("KIX_CUDA_LIBRARIES", KIX_STAND_IN_FOLDER, 1);
    device = std::make_unique<CudaDevice>(0);
  }

  /// Gives the baseline's steps.
  Steps expectRight(const Graph &graph, Precision precision = Precision::Eager) {
    auto baseline = loadBaseline(*device, graph, precision);
    CheckResult result = Checker(graph, precision).check(*baseline);
    EXPECT_TRUE(result.passed()) << result.summary() << "\n" << test::problemText(graph);
    return baseline->steps();
  }

  Steps expectRight(const std::string &problem, const Axes &axes) {
    Graph graph = Problem::load("problems/" + problem + ".mlir").graph(axes);
    expectRight(graph, Precision::Fp32);
    expectRight(graph, Precision::Tf32);
    return expectRight(graph);
  }

  std::unique_ptr<CudaDevice> device;
};

// The steps below are, one for one, what eager launches on an H100, unless a comment says
// otherwise.

TEST_F(Baselines, TransposedConvolution) {
  EXPECT_THAT(
      expectRight("conv_transposed_1d",
                  {{"batch_size", 2}, {"in_channels", 8}, {"out_channels", 5}, {"length", 33}}),
      ElementsAre("cudnnBackendExecute"));
}

TEST_F(Baselines, DenseNetTransition) {
  EXPECT_THAT(expectRight("densenet121_transition", {{"batch_size", 2},
                                                     {"num_input_features", 8},
                                                     {"num_output_features", 5},
                                                     {"height", 6},
                                                     {"width", 7}}),
              ElementsAre("map_integers", "cudnnBatchNormalizationForwardTrainingEx",
                          "map_cheap_wide", "cudnnBackendExecute", "window_slide"));
}

TEST_F(Baselines, Gru) {
  EXPECT_THAT(expectRight("gru_hidden", {{"seq_len", 4},
                                         {"batch_size", 3},
                                         {"input_size", 5},
                                         {"hidden_size", 8},
                                         {"num_layers", 2}}),
              ElementsAre("cudnnRNNForward"));
}

TEST_F(Baselines, NetVlad) {
  EXPECT_THAT(expectRight("netvlad_ghost", {{"batch_size", 4},
                                            {"num_features", 5},
                                            {"feature_size", 12},
                                            {"num_clusters", 4},
                                            {"ghost_clusters", 4}}),
              ElementsAre("cublasSgemm", "map_integers", "cudnnBatchNormalizationForwardTrainingEx",
                          "rows_exponentials", "rows_total", "map_cheap_wide",
                          "cublasSgemmStridedBatched", "map_cheap_wide", "rows_total",
                          "map_cheap_wide", "map_cheap_wide",
                          "map_cheap_wide", // The reshape of a transposed result copies.
                          "rows_total", "map_cheap_wide", "map_cheap_wide"));
}

TEST_F(Baselines, ReluAttention) {
  std::string map = "map_cheap_wide", product = "cublasSgemmStridedBatched";
  // Eager's masked_fill also copies the scores first. Building the mask is not a step.
  EXPECT_THAT(
      expectRight("relu_self_attention",
                  {{"batch_size", 2}, {"max_seqlen", 8}, {"n_embd", 12}, {"n_head", 3}}),
      ElementsAre("cublasLtMatmul", map, map, product, map, map, map, map, map, product, map));
}

TEST_F(Baselines, EveryOpAndFunction) {
  const std::string kStart = "\nkix.problem ";
  for (const char *file : {"contractions", "data", "elementwise", "reductions"}) {
    std::string text = readText(concat("test/data/problems/", file, ".mlir"));
    for (size_t at = text.find(kStart), next = 0; at != std::string::npos; at = next) {
      next = text.find(kStart, at + 1);
      Graph graph = Problem::parse(text.substr(at, next - at), file).graph({});
      if (std::ranges::count(graph.tensors, DType::F64, &GraphTensor::dtype) == 0)
        expectRight(graph);
    }
  }
}

TEST_F(Baselines, RandomProblems) {
  const char *count = std::getenv("KIX_RANDOM_PROBLEMS");
  for (int seed = 0; seed < (count ? std::stoi(count) : 100); ++seed)
    expectRight(test::randomGraph(seed, {.mostOps = 3, .mostElements = 1500}));
}

TEST_F(Baselines, SplitsALongRowAcrossCtas) {
  GraphBuilder builder;
  TensorId x = builder.input({20001});
  std::vector<TensorId> outputs;
  for (const char *fn : {"mean", "argmax", "var", "logsumexp"})
    outputs.push_back(builder.op("reduction", {x}, {{"fn", fn}, {"axes", {0}}}));
  EXPECT_EQ(expectRight(builder.finish(outputs)).size(), 2 * outputs.size());
}

TEST_F(Baselines, KeepsALongRaggedRunWide) {
  GraphBuilder builder;
  EXPECT_THAT(expectRight(builder.finish({builder.apply("neg", {builder.input({20001})})})),
              ElementsAre("map_cheap_wide", "map_cheap"));
}

TEST_F(Baselines, ViewsLaunchNothing) {
  GraphBuilder builder;
  TensorId x = builder.op("permute", {builder.input({4, 6, 5})}, {{"order", {2, 0, 1}}});
  x = builder.op("slice", {builder.op("reshape", {x}, {{"shape", {5, 24}}})},
                 {{"axis", 1}, {"step", 5}});
  EXPECT_THAT(expectRight(builder.finish({x})), ElementsAre());
}

TEST_F(Baselines, ReadsEachStateBeforeAnyIsUpdated) {
  GraphBuilder builder;
  auto state = [&](const char *name) {
    return builder.port(name, Role::State, {DType::F32, {3, 3}}, {Initializer::Kind::Normal, 0, 1});
  };
  TensorId a = state("a"), b = state("b"), c = state("c");
  builder.update(a, b);
  builder.update(b, builder.op("permute", {a}, {{"order", {1, 0}}}));
  builder.update(c, builder.op("permute", {c}, {{"order", {1, 0}}}));
  expectRight(builder.finish({a}));
}

TEST_F(Baselines, ReusesTheMemoryOfDeadTensors) {
  GraphBuilder builder;
  TensorId x = builder.input({1024});
  for (int i = 0; i < 10; ++i)
    x = builder.apply("neg", {x});
  int64_t before = kixStandInCounts().bytesHeld;
  auto baseline = loadBaseline(*device, builder.finish({x}), Precision::Eager);
  EXPECT_EQ(kixStandInCounts().bytesHeld - before, 3 * 4096);
}

TEST_F(Baselines, ReplaysFromAGraph) {
  Graph graph = Problem::load("problems/netvlad_ghost.mlir")
                    .graph({{"batch_size", 2}, {"num_features", 3}, {"feature_size", 4}});
  auto baseline = loadBaseline(*device, graph, Precision::Eager);
  std::string direct = baseline->read("out");
  Enqueue replay = device->capture([&] { baseline->enqueue(); });
  baseline->fill("out", 0xFF);
  replay();
  EXPECT_EQ(baseline->read("out"), direct);
}

TEST_F(Baselines, AreCheckedAndTimedByAWorker) {
  TimeRequest request{
      .workload = Workload{Problem::load("problems/gru_hidden.mlir")
                               .graph({{"seq_len", 2}, {"input_size", 4}, {"hidden_size", 4}})},
      .baselines = true,
      .protocol = {.trials = 2, .flushBytes = 1024}};
  Worker worker({.device = "cuda", .executable = KIX_RUN});
  EXPECT_EQ(worker.facts().cudnnVersion, "9.19.0");
  TimeResults results = worker.time(request, 60);
  for (const char *name : {"eager", "eager-graph"}) {
    const TrialResult &result = results.baselines.at(name);
    ASSERT_TRUE(result.passed()) << result.reason;
    EXPECT_GT(result.timing->mean(), 0);
  }
}

TEST_F(Baselines, NamesWhatItCannotRun) {
  GraphBuilder builder;
  Graph graph = builder.finish({builder.apply("neg", {builder.input({2}, DType::F64)})});
  EXPECT_THAT([&] { loadBaseline(*device, graph, Precision::Eager); },
              testing::ThrowsMessage<BaselineUnavailable>(
                  HasSubstr("op 0 (elementwise) has no baseline in f64")));
}

TEST_F(Baselines, ReportsTheLibrariesVersions) {
  EXPECT_EQ(libraryVersions().cudnn, "9.19.0");
  EXPECT_EQ(libraryVersions().cublas, "13.1.0");
}

TEST(BaselinesDeathTest, SaysWhichLibraryIsMissing) {
  // In a new process, since a library stays loaded once it is found.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  auto load = [] {
    kixStandInSelect();
    setenv("KIX_CUDA_LIBRARIES", "test/data", 1);
    CudaDevice device(0);
    GraphBuilder builder;
    Graph graph =
        builder.finish({builder.op("matmul", {builder.input({2, 2}), builder.input({2, 2})})});
    return libraryVersions().cudnn.empty() && loadBaseline(device, graph, Precision::Eager);
  };
  EXPECT_EXIT(std::_Exit(runTool("test", load)), testing::ExitedWithCode(kBadInput),
              "needs libcublasLt.*KIX_CUDA_LIBRARIES");
}

} // namespace
} // namespace kix::ref
