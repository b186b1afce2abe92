#include "kix/Transforms/Frontend.h"
#include "kix/Dialect/Kix/CoreOps.h"
#include "kix/Ref/Reference.h"
#include "kix/Support/Error.h"
#include "test/support/Interpreter/Interpreter.h"

#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"

#include <gmock/gmock.h>

namespace kix {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class Frontend : public testing::Test {
protected:
  Frontend() { context.loadDialect<KixDialect>(); }

  std::vector<ProblemOp> parse(const std::string &text) {
    modules.push_back(mlir::parseSourceString<mlir::ModuleOp>(text, &context));
    if (!modules.back())
      throw Error("cannot parse the problem");
    auto problems = modules.back()->getOps<ProblemOp>();
    return {problems.begin(), problems.end()};
  }

  ProblemOp load(const std::string &name) {
    return parse(readText("problems/" + name + ".mlir")).front();
  }

  static Graph graphOf(ProblemOp problem, const Axes &axes = {}) {
    if (failed(specialize(problem, axes)))
      throw Error("cannot specialise the problem");
    return *exportGraph(problem);
  }

  static std::string print(mlir::Operation *op) {
    std::string text;
    llvm::raw_string_ostream(text) << *op;
    return text;
  }

  /// The decomposed problem must give what the reference gives for the problem as written.
  static void expectSameResults(ProblemOp problem, const Axes &axes = {}) {
    SCOPED_TRACE(problem.getProblemName().str());
    Graph graph = graphOf(problem, axes);
    validate(graph);
    ASSERT_TRUE(succeeded(decompose(problem)) && succeeded(mlir::verify(problem)));
    for (auto distribution : {ref::Distribution::Own, ref::Distribution::Signed}) {
      ref::HostTensors inputs = ref::generateInputs(graph, {distribution});
      ref::HostTensors expected = ref::evaluatePolicy(graph, inputs, Precision::Fp32);
      ref::HostTensors actual = test::interpret(problem, inputs);
      ASSERT_EQ(actual.size(), expected.size());
      for (const auto &[name, tensor] : expected)
        EXPECT_TRUE(isClose(actual.at(name), tensor)) << name;
    }
  }

  static testing::AssertionResult isClose(const ref::HostTensor &actual,
                                          const ref::HostTensor &expected) {
    if (actual.shape != expected.shape || actual.dtype != expected.dtype)
      return testing::AssertionFailure() << "the types differ";
    double tolerance = !isFloat(actual.dtype) ? 0 : byteSize(actual.dtype) == 2 ? 2e-2 : 2e-5;
    for (int64_t i = 0; i < expected.elements(); ++i) {
      double got = actual.at(i), want = expected.at(i);
      bool near = std::isfinite(want) && std::abs(got - want) <= tolerance * (1 + std::abs(want));
      if (!near && got != want && !(std::isnan(got) && std::isnan(want)))
        return testing::AssertionFailure() << "element " << i << " is " << got << ", not " << want;
    }
    return testing::AssertionSuccess();
  }

  /// The multiply-adds of a decomposed problem's contractions.
  static int64_t countProducts(ProblemOp problem) {
    int64_t count = 0;
    for (ContractOp op : problem.getOps<ContractOp>())
      count += mlir::ShapedType::getNumElements(iterationShapeOf(op.getLhs()));
    return count;
  }

  mlir::MLIRContext context{mlir::MLIRContext::Threading::DISABLED};
  std::vector<mlir::OwningOpRef<mlir::ModuleOp>> modules;
};

TEST_F(Frontend, HeadlineProblemsDecomposeAtOddShapes) {
  expectSameResults(load("conv_transposed_1d"), {{"batch_size", 2},
                                                 {"in_channels", 3},
                                                 {"out_channels", 5},
                                                 {"kernel_size", 4},
                                                 {"length", 7}});
  expectSameResults(load("densenet121_transition"), {{"batch_size", 1},
                                                     {"num_input_features", 3},
                                                     {"num_output_features", 2},
                                                     {"height", 5},
                                                     {"width", 7}});
  expectSameResults(load("gru_hidden"), {{"seq_len", 4},
                                         {"batch_size", 2},
                                         {"input_size", 3},
                                         {"hidden_size", 5},
                                         {"num_layers", 3}});
  expectSameResults(load("netvlad_ghost"), {{"batch_size", 2},
                                            {"num_features", 5},
                                            {"feature_size", 7},
                                            {"num_clusters", 3},
                                            {"ghost_clusters", 2}});
  expectSameResults(load("relu_self_attention"),
                    {{"batch_size", 2}, {"max_seqlen", 5}, {"n_embd", 6}, {"n_head", 2}});
}

TEST_F(Frontend, HeadlineProblemsDecomposeWhenEveryAxisIsLeast) {
  for (const char *name : {"conv_transposed_1d", "gru_hidden", "relu_self_attention"}) {
    ProblemOp problem = load(name);
    Axes axes = axesOf(problem);
    for (auto &axis : axes)
      axis.second = 1;
    expectSameResults(problem, axes);
  }
  expectSameResults(load("netvlad_ghost"), {{"batch_size", 1},
                                            {"num_features", 2},
                                            {"feature_size", 1},
                                            {"num_clusters", 1},
                                            {"ghost_clusters", 0}});
}

class Operators : public Frontend, public testing::WithParamInterface<const char *> {
protected:
  std::string text = readText(concat("test/data/problems/", GetParam(), ".mlir"));
};

TEST_P(Operators, DecomposeToWhatTheReferenceComputes) {
  for (ProblemOp problem : parse(text))
    expectSameResults(problem);
}

TEST_P(Operators, SurvivePrintingBeforeAndAfterSpecialisation) {
  for (ProblemOp problem : parse(text)) {
    ProblemOp reparsed = parse(print(problem)).front();
    graphOf(problem);
    graphOf(reparsed);
    EXPECT_EQ(print(reparsed), print(problem));
    reparsed = parse(print(problem)).front();
    graphOf(reparsed);
    EXPECT_EQ(print(reparsed), print(problem));
  }
}

TEST_P(Operators, SurviveAGraphFile) {
  TemporaryFolder folder;
  for (ProblemOp problem : parse(text)) {
    writeGraph(graphOf(problem), folder / "first.json");
    writeGraph(readGraph(folder / "first.json"), folder / "second.json");
    EXPECT_EQ(readFile(folder / "first.json"), readFile(folder / "second.json"));
  }
}

INSTANTIATE_TEST_SUITE_P(, Operators,
                         testing::Values("data", "elementwise", "contractions", "reductions"),
                         [](const auto &info) { return info.param; });

TEST_F(Frontend, StridedTransposedConvolutionMultipliesNoInsertedZero) {
  ProblemOp problem = parse(R"(kix.problem @up version 1 {
    %x = kix.input f32[1, 2, 100, 100]
    %w = kix.input f32[2, 4, 3, 3]
    %y = kix.conv_transpose(%x, %w, stride = 2, padding = 1, output_padding = 1)
    kix.output %y
  })")
                          .front();
  graphOf(problem);
  ASSERT_TRUE(succeeded(decompose(problem)));
  // Each of the four phases has 2 x 2 taps, some of zero weight. With inserted zeros it would
  // have 9.
  EXPECT_EQ(countProducts(problem), 2 * 100 * 100 * 4 * 4 * 2 * 2);
}

TEST_F(Frontend, ListsFollowTheirAxis) {
  Graph graph = graphOf(load("gru_hidden"), {{"num_layers", 2}, {"hidden_size", 4}});
  std::vector<std::string> ports;
  for (const Port &port : graph.ports)
    ports.push_back(port.name + " " + describe(graph.tensors[port.tensor]));
  EXPECT_THAT(ports,
              ElementsAre("input_1 f32[512, 10, 128]", "input_2 f32[2, 10, 4]",
                          "gru.weight_ih_l0 f32[12, 128]", "gru.weight_hh_l0 f32[12, 4]",
                          "gru.bias_ih_l0 f32[12]", "gru.bias_hh_l0 f32[12]",
                          "gru.weight_ih_l1 f32[12, 4]", "gru.weight_hh_l1 f32[12, 4]",
                          "gru.bias_ih_l1 f32[12]", "gru.bias_hh_l1 f32[12]", "out f32[2, 10, 4]"));
  EXPECT_EQ(graph.ports[2].initializer.first, -0.5);
  EXPECT_EQ(graph.axes.at("num_layers"), 2);
}

TEST_F(Frontend, OnlyTheOpsOfAConstantAreSetup) {
  std::vector<std::string> setup;
  Graph graph = graphOf(load("relu_self_attention"));
  EXPECT_EQ(graph.constants.at("bias"), graph.ops[1].results[0]);
  for (const GraphOp &op : graph.ops)
    if (op.setup)
      setup.push_back(op.kind);
  EXPECT_THAT(setup, ElementsAre("fill", "triangle"));
}

TEST_F(Frontend, AxesAccumulateAlongContractionsAndRecurrences) {
  EXPECT_THAT(accumulatingAxes(load("conv_transposed_1d")),
              ElementsAre("in_channels", "kernel_size"));
  EXPECT_THAT(accumulatingAxes(load("densenet121_transition")), ElementsAre("num_input_features"));
  EXPECT_THAT(accumulatingAxes(load("gru_hidden")),
              ElementsAre("hidden_size", "input_size", "seq_len"));
  EXPECT_THAT(accumulatingAxes(load("netvlad_ghost")), ElementsAre("feature_size", "num_features"));
  EXPECT_THAT(accumulatingAxes(load("relu_self_attention")),
              ElementsAre("max_seqlen", "n_embd", "n_head"));
}

TEST_F(Frontend, FailedSpecialisationLeavesTheProblemAsItWas) {
  ProblemOp problem = load("relu_self_attention");
  std::string before = print(problem), message;
  mlir::ScopedDiagnosticHandler capture(&context, [&](mlir::Diagnostic &d) { message = d.str(); });
  EXPECT_TRUE(failed(specialize(problem, {{"n_head", 7}})));
  EXPECT_THAT(message, HasSubstr("to be whole, got 109.714"));
  EXPECT_THAT(message, HasSubstr("n_embd = 768, n_head = 7"));
  EXPECT_EQ(print(problem), before);
}

TEST_F(Frontend, DamagedGraphFilesAreRefused) {
  TemporaryFolder folder;
  writeGraph(graphOf(load("densenet121_transition")), folder / "graph.json");
  Json good = readJson(folder / "graph.json");
  auto complaint = [&](const char *pointer, const Json &value) -> std::string {
    Json damaged = good;
    damaged[Json::json_pointer(pointer)] = value;
    writeJson(folder / "graph.json", damaged);
    try {
      readGraph(folder / "graph.json");
    } catch (const InputError &error) {
      return error.what();
    }
    return "accepted";
  };
  EXPECT_THAT(complaint("/version", 2), HasSubstr("format version 2"));
  EXPECT_THAT(complaint("/ops", 3), HasSubstr("not a graph"));
  EXPECT_THAT(complaint("/ops/0/kind", "sort"), HasSubstr("op 0 (sort): is not a known op"));
  EXPECT_THAT(complaint("/ops/0/operands/0", 99), HasSubstr("no tensor 99"));
  EXPECT_THAT(complaint("/ops/0/operands/0", 12), HasSubstr("used before it is defined"));
  EXPECT_THAT(complaint("/ops/4/attributes/window", 2), HasSubstr("expects its attributes as"));
  EXPECT_THAT(complaint("/tensors/0/shape/2", 9), HasSubstr("gives f32[128, 32, 9, 256], not"));
  EXPECT_THAT(complaint("/tensors/0/shape/2", -1), HasSubstr("negative extent"));
  EXPECT_THAT(complaint("/ports/1/name", "input_1"), HasSubstr("two ports are named"));
  EXPECT_THAT(complaint("/ports/1/updated", 1), HasSubstr("is not a state"));
}

} // namespace
} // namespace kix
