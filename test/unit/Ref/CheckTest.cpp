// Each clause of the check, against a program that breaks that clause alone.
#include "kix/Ref/Check.h"

#include "kix/Ref/Reference.h"
#include "test/support/Graphs/GraphBuilder.h"

namespace kix::ref {
namespace {

using test::GraphBuilder;
using testing::HasSubstr;
using Values = std::vector<double>;

/// Computes the right results on the host, then lets a test spoil its buffers.
class FakeProgram : public LoadedProgram {
public:
  using Spoil = std::function<void(HostTensors &)>;

  FakeProgram(const Graph &graph, Spoil spoil, Precision precision = Precision::Fp32)
      : graph(graph), spoil(std::move(spoil)), precision(precision) {
    for (const Port &port : graph.ports)
      add(port.name, graph.tensors[port.tensor], port.role);
    add("scratch", {DType::F32, {1}}, Role::Scratch);
  }

  const Program &program() const override { return description; }
  void write(const std::string &name, std::string_view bytes, int64_t) override {
    buffers.at(name).bytes = bytes;
  }
  void fill(const std::string &name, uint8_t value) override {
    std::ranges::fill(buffers.at(name).bytes, static_cast<char>(value));
  }
  std::string read(const std::string &name, int64_t, int64_t) override {
    return buffers.at(name).bytes;
  }
  void run() override {
    HostTensors before = buffers;
    for (auto &[name, result] : evaluatePolicy(graph, before, precision)) {
      buffers["old " + name] = before.at(name);
      buffers[name] = result;
    }
    spoil(buffers);
  }
  Timing time(const TimingProtocol &) override { return {}; }

  Program description;

private:
  void add(const std::string &name, const GraphTensor &type, Role role) {
    description.buffers.push_back({name, type.dtype, type.shape, role});
    buffers[name] = HostTensor::zeros(type.dtype, type.shape);
  }

  const Graph &graph;
  Spoil spoil;
  Precision precision;
  HostTensors buffers;
};

void set(HostTensor &tensor, int64_t index, double value) { tensor.store(index, {&value, 1}); }

void scale(HostTensor &tensor, double factor) {
  for (int64_t i = 0; i < tensor.elements(); ++i)
    set(tensor, i, tensor.at(i) * factor);
}

CheckResult checked(const Graph &graph, FakeProgram::Spoil spoil,
                    const CheckOptions &options = {}) {
  FakeProgram program(graph, std::move(spoil));
  return Checker(graph, Precision::Eager).check(program, options);
}

std::string clause(const CheckResult &result) {
  return result.passed() ? "" : result.failure->clause;
}

void leave(HostTensors &) {}

Graph unary(const std::string &fn, Shape shape = {8, 8}) {
  GraphBuilder builder;
  return builder.finish({builder.apply(fn, {builder.input(std::move(shape))})});
}

Graph product(const std::string &kind, Shape left, Shape right) {
  GraphBuilder builder;
  return builder.finish(
      {builder.op(kind, {builder.input(std::move(left)), builder.input(std::move(right))})});
}

TEST(Check, PassesARightProgram) {
  CheckResult result = checked(
      unary("tanh"), [](HostTensors &buffers) { scale(buffers["out"], 1 + 1e-5); }, {.seeds = 2});
  EXPECT_EQ(result.runs, 5);
  EXPECT_EQ(result.comparisons.back().inputs, "signed, seed 1");
  EXPECT_NEAR(result.shareOfLimit(), 0.5, 0.01);
  Json report = toJson(result);
  EXPECT_EQ(report["status"], "passed");
  EXPECT_EQ(report["kernelbench"], "passed");
  EXPECT_EQ(report["weak"], false);
  EXPECT_EQ(report["comparisons"][0]["relative_l2_limit"], 2e-5);
}

TEST(Check, DrawsAgainNearALimit) {
  int runs = 0;
  CheckResult result = checked(unary("tanh"), [&](HostTensors &buffers) {
    scale(buffers["out"], 1 + (++runs < 5 ? 1.8e-5 : 2.2e-5));
  });
  EXPECT_EQ(clause(result), "relative-l2");
  EXPECT_THAT(result.summary(), HasSubstr("own, seed 2"));
  auto atTheLimit = [](HostTensors &buffers) { scale(buffers["out"], 1 + 1.95e-5); };
  EXPECT_EQ(checked(unary("tanh"), atTheLimit).runs, 23);
}

TEST(Check, DrawsMoreForAFewElementsThatSumUpMany) {
  GraphBuilder builder;
  Graph graph = builder.finish(
      {builder.op("reduction", {builder.input({3, 50})}, {{"fn", "max"}, {"axes", {1}}})});
  EXPECT_EQ(checked(graph, leave).runs, 33);
  EXPECT_EQ(checked(unary("relu", {3}), leave).runs, 3);

  // It skips the last of each row, which is seldom the greatest.
  CheckResult result = checked(graph, [](HostTensors &buffers) {
    for (int64_t row = 0; row < 3; ++row) {
      double greatest = -INFINITY;
      for (int64_t column = 0; column < 49; ++column)
        greatest = std::max(greatest, buffers["input_1"].at(row * 50 + column));
      set(buffers["out"], row, greatest);
    }
  });
  EXPECT_EQ(clause(result), "relative-l2");
  EXPECT_THAT(result.comparisons.back().inputs, HasSubstr("seed 1 to 15"));
}

TEST(Check, FindsAnElementLeftUnwritten) {
  CheckResult result = checked(unary("relu"), [](HostTensors &buffers) {
    set(buffers["out"], 19, buffers["old out"].at(19));
  });
  EXPECT_EQ(clause(result), "non-finite");
  EXPECT_THAT(result.summary(), HasSubstr("out[2, 3] is"));
}

TEST(Check, FindsABoolLeftUnwritten) {
  GraphBuilder builder;
  Graph graph = builder.finish({builder.apply("lt", {builder.input({4})}, {100})});
  EXPECT_EQ(
      clause(checked(graph, [](HostTensors &buffers) { buffers["out"] = buffers["old out"]; })),
      "integer");
}

TEST(Check, BoundsTheRelativeError) {
  Graph graph = unary("tanh");
  EXPECT_EQ(clause(checked(graph, [](HostTensors &buffers) { scale(buffers["out"], 1 + 1e-5); })),
            "");
  EXPECT_EQ(clause(checked(graph, [](HostTensors &buffers) { scale(buffers["out"], 1 + 3e-5); })),
            "relative-l2");
}

TEST(Check, BoundsTheWorstError) {
  CheckResult result = checked(unary("tanh", {20000}), [](HostTensors &buffers) {
    set(buffers["out"], 19999, buffers["out"].at(19999) + 3e-4);
  });
  EXPECT_EQ(clause(result), "worst-error");
  EXPECT_THAT(result.summary(), HasSubstr("out[19999]"));
  EXPECT_FALSE(result.kernelBenchPasses);
}

TEST(Check, FailsZerosThatKernelBenchAccepts) {
  GraphBuilder builder;
  Graph graph = builder.finish({builder.op("softmax", {builder.input({20000})}, {{"axis", 0}})});
  CheckResult result = checked(graph, [](HostTensors &buffers) { scale(buffers["out"], 0); });
  EXPECT_EQ(clause(result), "relative-l2");
  EXPECT_TRUE(result.kernelBenchPasses);
}

TEST(Check, AllowsTf32OnlyWhereThePolicyDoes) {
  auto verdict = [](const Graph &graph, Precision policy) {
    FakeProgram program(graph, leave, Precision::Tf32);
    return clause(Checker(graph, policy).check(program));
  };
  Graph matmul = product("matmul", {16, 32}, {32, 16}),
        conv = product("conv", {1, 8, 32}, {8, 8, 3});
  EXPECT_EQ(verdict(matmul, Precision::Eager), "relative-l2");
  EXPECT_EQ(verdict(matmul, Precision::Tf32), "");
  EXPECT_EQ(verdict(conv, Precision::Eager), "");
  EXPECT_EQ(verdict(conv, Precision::Fp32), "relative-l2");
}

TEST(Check, PassesAnExactConvolutionThatKernelBenchRejects) {
  GraphBuilder builder;
  TensorId weight = builder.input({8, 64, 3}, DType::F32, {Initializer::Kind::Normal, 0, 1});
  Graph graph = builder.finish({builder.op("conv", {builder.input({1, 64, 32}), weight})});
  CheckResult result = checked(graph, leave);
  EXPECT_TRUE(result.passed());
  EXPECT_FALSE(result.kernelBenchPasses);
}

TEST(Check, UsesSignedInputs) {
  CheckResult result =
      checked(unary("relu"), [](HostTensors &buffers) { buffers["out"] = buffers["input_1"]; });
  EXPECT_THAT(result.summary(), HasSubstr("signed, seed 0"));
}

TEST(Check, ComparesUpdatedState) {
  GraphBuilder builder;
  TensorId count = builder.port("count", Role::State, {DType::I64, {}}, {});
  builder.update(count, builder.apply("add", {count}, {1}));
  Graph graph = builder.finish({builder.apply("neg", {builder.input({4})})});
  EXPECT_EQ(clause(checked(graph, leave)), "");
  EXPECT_EQ(clause(checked(graph, [](HostTensors &buffers) { set(buffers["count"], 0, 1); })),
            "integer");
}

TEST(Check, FindsAChangedInput) {
  EXPECT_EQ(
      clause(checked(unary("relu"), [](HostTensors &buffers) { set(buffers["input_1"], 5, 7); })),
      "input-changed");
}

TEST(Check, FindsEachWayToRelyOnScratch) {
  // Each program goes wrong only if the scratch holds what `bad` describes.
  auto relying = [](bool (*bad)(double)) {
    return clause(checked(unary("tanh"), [bad](HostTensors &buffers) {
      if (bad(buffers["scratch"].at(0)))
        scale(buffers["out"], 2);
      set(buffers["scratch"], 0, 1);
    }));
  };
  EXPECT_EQ(relying([](double held) { return std::isnan(held); }), "relative-l2");
  EXPECT_EQ(relying([](double held) { return held == 1; }), "relative-l2");
  EXPECT_EQ(relying([](double held) { return held == 0; }), "repeat");
}

TEST(Check, WantsARepeatEqualToTheLastBit) {
  int runs = 0;
  CheckResult result = checked(unary("tanh"), [&](HostTensors &buffers) {
    buffers["out"].bytes[0] ^= static_cast<char>(++runs);
  });
  EXPECT_EQ(clause(result), "repeat");
}

TEST(Check, ReportsAFault) {
  Json report = toJson(
      checked(unary("relu"), [](HostTensors &) { throw DeviceFault("race", "two writes", 12); }));
  EXPECT_EQ(report["status"], "fault");
  EXPECT_EQ(report["fault"], "race");
  EXPECT_EQ(report["line"], 12);
}

TEST(Check, RefusesAnotherInterface) {
  Graph graph = unary("relu");
  FakeProgram program(graph, leave);
  program.description.buffers[1].shape = {8, 7};
  EXPECT_EQ(clause(Checker(graph, Precision::Eager).check(program)), "interface");
}

TEST(Check, SaysWhenItIsWeak) {
  GraphBuilder builder;
  TensorId x = builder.input({64});
  TensorId zero = builder.apply("sub", {x, x});
  TensorId lost = builder.apply("sub", {builder.apply("add", {x}, {1e7})}, {1e7});
  TensorId zeroForOwnInputs = builder.apply("minimum", {x}, {0});
  Graph graph = builder.finish({zero, builder.apply("exp", {zero}), lost, zeroForOwnInputs});
  CheckResult result = checked(graph, leave);
  EXPECT_TRUE(result.passed());
  EXPECT_THAT(result.weaknesses,
              testing::ElementsAre("out_1: the truth is zero", "out_2: the truth is constant",
                                   HasSubstr("out_3: the policy's own relative error")));
}

TEST(Check, ExcusesOnlyWhatANonFiniteInputReachesThroughAContraction) {
  // out = [inf, 0 * inf + 3; 5, 6].
  Graph graph = product("matmul", {2, 2}, {2, 2});
  CheckOptions options{
      .examples = {{{"input_1", HostTensor::of(DType::F32, {2, 2}, Values{INFINITY, 1, 1, 2})},
                    {"input_2", HostTensor::of(DType::F32, {2, 2}, Values{1, 0, 2, 3})}}}};
  auto giving = [&](const Graph &problem, int64_t index, double value) {
    return clause(checked(
        problem,
        [&](HostTensors &buffers) {
          if (std::isinf(buffers["input_1"].at(0)))
            set(buffers["out"], index, value);
        },
        options));
  };
  EXPECT_EQ(giving(graph, 0, NAN), "");
  EXPECT_EQ(giving(graph, 0, 2), "non-finite");
  EXPECT_EQ(giving(graph, 1, 3), "");
  EXPECT_EQ(giving(graph, 1, 4), "relative-l2");
  EXPECT_EQ(giving(graph, 2, NAN), "non-finite");
  options.examples[0].erase("input_2");
  EXPECT_EQ(giving(unary("relu", {2, 2}), 0, NAN), "non-finite");
}

TEST(Check, LetsAConvolutionPadItsWindowWithAFewZeroWeights) {
  Values input(24, 1);
  input[1] = NAN;
  CheckOptions options{.examples = {{{"input_1", HostTensor::of(DType::F32, {2, 1, 12}, input)}}}};
  auto giving = [&](const Graph &graph, int64_t index, double value) {
    return clause(checked(
        graph,
        [&](HostTensors &buffers) {
          if (std::isnan(buffers["input_1"].at(1)))
            set(buffers["out"], index, value);
        },
        options));
  };
  auto convolution = [](const std::string &kind, int64_t window, int64_t stride) {
    GraphBuilder builder;
    return builder.finish({builder.op(
        kind, {builder.input({2, 1, 12}), builder.input({1, 1, window})}, {{"stride", {stride}}})});
  };
  // The NaN is under the windows of outputs 0 and 1. The second sample starts at 10.
  Graph plain = convolution("conv", 3, 1);
  EXPECT_EQ(giving(plain, 1, 0), "non-finite");
  EXPECT_EQ(giving(plain, 4, NAN), "");
  EXPECT_EQ(giving(plain, 4, 100), "relative-l2");
  EXPECT_EQ(giving(plain, 5, NAN), "non-finite");
  EXPECT_EQ(giving(plain, 10, NAN), "non-finite");
  EXPECT_EQ(giving(convolution("conv", 1, 1), 2, NAN), "non-finite");
  // It reaches output 2 alone, and the outputs beside that lie between two inputs.
  Graph strided = convolution("conv_transpose", 1, 2);
  EXPECT_EQ(giving(strided, 3, NAN), "");
  EXPECT_EQ(giving(strided, 4, NAN), "non-finite");
}

TEST(Check, AllowsThePolicysRoundingWhereZeroTermsAreSkipped) {
  // out = 0 * inf + a * a, which F16 cannot hold exactly.
  constexpr double kFactor = 1.5 + 0x1p-10;
  GraphBuilder builder;
  Graph graph = builder.finish({builder.op(
      "matmul", {builder.input({1, 2}, DType::F16), builder.input({2, 1}, DType::F16)})});
  CheckOptions options{
      .examples = {{{"input_1", HostTensor::of(DType::F16, {1, 2}, Values{INFINITY, kFactor})},
                    {"input_2", HostTensor::of(DType::F16, {2, 1}, Values{0, kFactor})}}}};
  auto giving = [&](double value) {
    return clause(checked(
        graph,
        [&](HostTensors &buffers) {
          if (std::isinf(buffers["input_1"].at(0)))
            set(buffers["out"], 0, value);
        },
        options));
  };
  EXPECT_EQ(giving(kFactor * kFactor), "");
  EXPECT_EQ(giving(kFactor * kFactor * 1.01), "relative-l2");
}

TEST(Check, ServesSeveralCandidates) {
  Graph graph = unary("tanh");
  FakeProgram right(graph, leave),
      wrong(graph, [](HostTensors &buffers) { scale(buffers["out"], 2); });
  for (int64_t keepBytes : {0, 1 << 20}) {
    Checker checker(graph, Precision::Eager, keepBytes);
    Json first = toJson(checker.check(right));
    EXPECT_FALSE(checker.check(wrong).passed());
    EXPECT_EQ(toJson(checker.check(right)), first);
  }
}

TEST(Check, ReadsItsOptions) {
  CheckOptions options = checkOptionsFromJson({{"seeds", 3}, {"first_seed", 7}});
  EXPECT_EQ(options.seeds, 3);
  EXPECT_EQ(options.firstSeed, 7U);
  EXPECT_THROW(checkOptionsFromJson({{"seeds", 0}}), InputError);
  EXPECT_THROW(checkOptionsFromJson({{"sedes", 1}}), InputError);
}

} // namespace
} // namespace kix::ref
