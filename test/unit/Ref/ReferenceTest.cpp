// Values worked by hand, or PyTorch's where a test says so.
#include "kix/Ref/Reference.h"
#include "kix/Runtime/Timing.h"

#include "kix/Support/Error.h"
#include "test/support/Graphs/GraphBuilder.h"

namespace kix::ref {
namespace {

using test::GraphBuilder;
using testing::HasSubstr;
using testing::ThrowsMessage;
using Values = std::vector<double>;

constexpr double kInf = INFINITY, kNan = NAN;

HostTensor f32(Shape shape, const Values &values) {
  return HostTensor::of(DType::F32, std::move(shape), values);
}
HostTensor row(const Values &values, DType type = DType::F32) {
  return HostTensor::of(type, {std::ssize(values)}, values);
}
HostTensor signal(const Values &values) { return f32({1, 1, std::ssize(values)}, values); }
HostTensor filled(const Shape &shape, double value, DType type = DType::F32) {
  return HostTensor::of(type, shape, Values(elementsOf(shape), value));
}
HostTensor counting(const Shape &shape) {
  Values values(elementsOf(shape));
  std::iota(values.begin(), values.end(), 0);
  return f32(shape, values);
}

/// The results of one op, end to end. With a precision, in that policy's arithmetic.
Values run(const std::string &kind, const std::vector<std::optional<HostTensor>> &operands,
           const char *attributes = "{}", std::optional<Precision> policy = std::nullopt) {
  GraphBuilder builder;
  HostTensors inputs;
  std::vector<TensorId> ids;
  for (const auto &operand : operands) {
    ids.push_back(operand ? builder.input(operand->shape, operand->dtype) : -1);
    if (operand)
      inputs[builder.graph.ports.back().name] = *operand;
  }
  Graph graph = builder.finish(builder.ops(kind, ids, Json::parse(attributes)));
  Values all;
  for (const auto &[name, result] :
       policy ? evaluatePolicy(graph, inputs, *policy) : evaluateTruth(graph, inputs))
    std::ranges::copy(result.values(), std::back_inserter(all));
  return all;
}

Values apply(const std::string &fn, const std::vector<std::optional<HostTensor>> &arguments) {
  Json attributes = {{"fn", fn}, {"scalars", std::vector<Json>(arguments.size())}};
  return run("elementwise", arguments, attributes.dump().c_str());
}

testing::Matcher<Values> are(const Values &expected, double tolerance = 1e-12) {
  return testing::Pointwise(testing::NanSensitiveDoubleNear(tolerance), expected);
}

TEST(HostTensor, NarrowFloatsRoundToEvenAndOverflow) {
  EXPECT_EQ(roundTo(DType::F16, 2049), 2048);
  EXPECT_EQ(roundTo(DType::F16, 2051), 2052);
  EXPECT_EQ(roundTo(DType::F16, 65519), 65504);
  EXPECT_EQ(roundTo(DType::F16, -65520), -kInf);
  EXPECT_EQ(roundTo(DType::F16, 0x1.8p-24), 0x1p-23);
  EXPECT_EQ(roundTo(DType::BF16, 257), 256);
  EXPECT_TRUE(std::isnan(roundTo(DType::BF16, kNan)));
  EXPECT_EQ(row({1, -2}, DType::F16).bytes, std::string("\x00\x3C\x00\xC0", 4));
  EXPECT_EQ(row({1}, DType::BF16).bytes, "\x80\x3F");
}

TEST(HostTensor, IntegersTruncateAndWrap) {
  EXPECT_EQ(roundTo(DType::I32, -2.9), -2);
  EXPECT_EQ(roundTo(DType::U8, 257), 1);
  EXPECT_EQ(roundTo(DType::Bool, 0.25), 1);
}

TEST(Inputs, FollowTheirDistributionAndSeed) {
  GraphBuilder builder;
  builder.input({20000}, DType::F32, {Initializer::Kind::Uniform, 2, 4});
  builder.input({20000}, DType::F32, {Initializer::Kind::Normal, 1, 3});
  builder.input({100}, DType::I64, {Initializer::Kind::Uniform, 0, 3});
  HostTensors own = generateInputs(builder.graph, {});
  auto moment = [](const HostTensor &tensor, double about, int power) {
    double sum = 0;
    for (double value : tensor.values())
      sum += std::pow(value - about, power);
    return sum / double(tensor.elements());
  };
  EXPECT_THAT(own["input_1"].values(),
              testing::Each(testing::AllOf(testing::Ge(2), testing::Lt(4))));
  EXPECT_NEAR(moment(own["input_1"], 3, 2), 1.0 / 3, 0.01);
  EXPECT_NEAR(moment(own["input_2"], 0, 1), 1, 0.1);
  EXPECT_NEAR(moment(own["input_2"], 1, 2), 9, 0.3);
  Values indices = own["input_3"].values();
  EXPECT_EQ(std::set(indices.begin(), indices.end()), (std::set<double>{0, 1, 2}));
  EXPECT_TRUE(own == generateInputs(builder.graph, {}));
  EXPECT_FALSE(own == generateInputs(builder.graph, {Distribution::Own, 1}));
}

TEST(Inputs, SignedDrawsPerturbConstantsButKeepAVariancePositive) {
  GraphBuilder builder;
  builder.input({64});
  builder.port("weight", Role::Parameter, {DType::F32, {64}}, {Initializer::Kind::Constant, 1});
  builder.port("bias", Role::Parameter, {DType::F32, {64}}, {Initializer::Kind::Constant, 0});
  builder.port("variance", Role::State, {DType::F32, {64}}, {Initializer::Kind::Constant, 1});
  HostTensors drawn = generateInputs(builder.graph, {Distribution::Signed, 0});
  for (const char *name : {"input_1", "weight", "bias"}) {
    EXPECT_LT(std::ranges::min(drawn[name].values()), 0) << name;
    EXPECT_GT(std::ranges::max(drawn[name].values()), 0) << name;
  }
  EXPECT_THAT(drawn["variance"].values(),
              testing::Each(testing::AllOf(testing::Gt(0), testing::Ne(1))));
}

TEST(Reference, Views) {
  HostTensor grid = counting({2, 3});
  EXPECT_THAT(run("permute", {grid}, R"({"order": [1, 0]})"), are({0, 3, 1, 4, 2, 5}));
  EXPECT_THAT(run("slice", {grid}, R"({"axis": 1, "step": 2})"), are({0, 2, 3, 5}));
  EXPECT_THAT(run("flip", {grid}, R"({"axes": [1]})"), are({2, 1, 0, 5, 4, 3}));
  EXPECT_THAT(run("unfold", {grid}, R"({"axis": 1, "size": 2})"), are({0, 1, 1, 2, 3, 4, 4, 5}));
  EXPECT_THAT(run("broadcast", {counting({2, 1})}, R"({"shape": [2, 2]})"), are({0, 0, 1, 1}));
}

TEST(Reference, Copies) {
  HostTensor grid = counting({2, 3}), indices = row({-1, 0}, DType::I64);
  EXPECT_THAT(run("cat", {grid, counting({2, 1})}, R"({"axis": 1})"),
              are({0, 1, 2, 0, 3, 4, 5, 1}));
  EXPECT_THAT(run("triangle", {grid}, R"({"fn": "upper", "diagonal": 1})"),
              are({0, 1, 2, 0, 0, 5}));
  EXPECT_THAT(run("take", {grid, indices}, R"({"axis": 1})"), are({2, 0, 5, 3}));
  indices.shape = {2, 1};
  EXPECT_THAT(run("gather", {grid, indices}, R"({"axis": 1})"), are({2, 3}));
  EXPECT_THAT(run("pad", {row({1, 2, 3})}, R"({"fn": "reflect", "before": [2], "after": [1]})"),
              are({3, 2, 1, 2, 3, 2}));
  EXPECT_THAT(run("pad", {row({1, 2, 3})}, R"({"fn": "circular", "before": [2], "after": [1]})"),
              are({2, 3, 1, 2, 3, 1}));
}

TEST(Reference, MaximaKeepNan) {
  HostTensor x = row({-2, kNan, 5});
  EXPECT_THAT(apply("relu", {x}), are({0, kNan, 5}));
  EXPECT_THAT(run("reduction", {x}, R"({"fn": "max", "axes": [0]})"), are({kNan}));
  EXPECT_THAT(run("reduction", {x}, R"({"fn": "argmax", "axes": [0]})"), are({1}));
  EXPECT_THAT(run("pool", {signal({kNan, 1, 2, 3})}, R"({"fn": "max", "window": [2]})"),
              are({kNan, 3}));
}

TEST(Reference, APowerOfOneHalfIsARoot) {
  EXPECT_THAT(run("elementwise", {row({4, -kInf}), {}}, R"({"fn": "pow", "scalars": [null, 0.5]})"),
              are({2, kNan}));
}

TEST(Reference, IntegerDivisionFollowsPython) {
  HostTensor a = row({7, -7, 7, 1}, DType::I32), b = row({2, 2, -2, 0}, DType::I32);
  EXPECT_THAT(apply("floor_div", {a, b}), are({3, -4, -4, 0}));
  EXPECT_THAT(apply("remainder", {a, b}), are({1, 1, -1, 0}));
  EXPECT_THAT(apply("fmod", {a, b}), are({1, -1, 1, 0}));
  HostTensor big = row({2147483647}, DType::I32);
  EXPECT_THAT(apply("mul", {big, big}), are({1}));
}

TEST(Reference, RefusesAnIntegerThatItCannotHold) {
  HostTensor big = row({2147483647}, DType::I64);
  EXPECT_THAT([&] { apply("mul", {big, big}); }, ThrowsMessage<InputError>(HasSubstr("2^53")));
}

TEST(Reference, EmptyDimensions) {
  HostTensor empty = filled({2, 0}, 1);
  EXPECT_THAT(run("reduction", {empty}, R"({"fn": "sum", "axes": [1]})"), are({0, 0}));
  EXPECT_THAT(run("reduction", {empty}, R"({"fn": "mean", "axes": [1]})"), are({kNan, kNan}));
  EXPECT_THAT(run("matmul", {empty, filled({0, 3}, 1)}), are(Values(6, 0)));
}

TEST(Reference, MatmulAndLinear) {
  EXPECT_THAT(run("matmul", {filled({2, 5}, 1), counting({5, 3})}), are({30, 35, 40, 30, 35, 40}));
  EXPECT_THAT(run("matmul", {counting({2, 1, 1, 2}), counting({2, 2, 1})}), are({1, 3, 3, 13}));
  EXPECT_THAT(run("linear", {row({1, 2}), counting({3, 2}), row({10, 20, 30})}), are({12, 28, 44}));
}

TEST(Reference, MatmulAcrossRaggedBlocks) {
  constexpr int64_t kM = 139, kN = 263, kK = 261;
  Values product = run("matmul", {counting({kM, kK}), counting({kK, kN})});
  for (int64_t i = 0; i < kM; ++i)
    for (int64_t j = 0; j < kN; ++j) {
      int64_t sum = 0;
      for (int64_t k = 0; k < kK; ++k)
        sum += (i * kK + k) * (k * kN + j);
      ASSERT_EQ(product[i * kN + j], sum) << i << ", " << j;
    }
}

TEST(Reference, Convolutions) {
  HostTensor x = signal({1, 2, 3}), w = signal({1, 10});
  EXPECT_THAT(run("conv", {x, w, row({100})}, R"({"padding": [1]})"), are({110, 121, 132, 103}));
  EXPECT_THAT(run("conv", {x, w}, R"({"dilation": [2]})"), are({31}));
  EXPECT_THAT(run("conv", {counting({1, 2, 2}), counting({2, 1, 2})}, R"({"groups": 2})"),
              are({1, 13}));
  EXPECT_THAT(run("conv_transpose", {x, w}), are({1, 12, 23, 30}));
  EXPECT_THAT(
      run("conv_transpose", {x, w}, R"({"stride": [3], "padding": [1], "output_padding": [2]})"),
      are({10, 0, 2, 20, 0, 3, 30, 0}));
}

TEST(Reference, AveragePoolCountsPaddingButNoOverhang) {
  HostTensor x = signal({2, 4, 6, 8, 10, 12});
  Json pool = Json::parse(
      R"({"fn": "avg", "window": [3], "stride": [2], "padding": [1], "ceil_mode": true})");
  EXPECT_THAT(run("pool", {x}, pool.dump().c_str()), are({2, 6, 10, 6}));
  pool["count_include_pad"] = false;
  EXPECT_THAT(run("pool", {x}, pool.dump().c_str()), are({3, 6, 10, 12}));
  EXPECT_THAT(run("pool", {signal({2, 4, 6})},
                  R"({"fn": "avg", "window": [2], "padding": [1], "ceil_mode": true})"),
              are({1, 5}));
  EXPECT_THAT(run("adaptive_pool", {signal({2, 4, 6})}, R"({"fn": "avg", "size": [2]})"),
              are({3, 5}));
}

TEST(Reference, Interpolation) {
  HostTensor x = signal({0, 4});
  EXPECT_THAT(run("interpolate", {x}, R"({"fn": "linear", "size": [4]})"), are({0, 1, 3, 4}));
  EXPECT_THAT(run("interpolate", {x}, R"({"fn": "nearest", "size": [3]})"), are({0, 0, 4}));
}

TEST(Reference, MaskedRows) {
  EXPECT_THAT(run("softmax", {row({-kInf, -kInf})}, R"({"axis": 0})"), are({kNan, kNan}));
  EXPECT_THAT(run("softmax", {row({-kInf, -kInf, 0, 0})}, R"({"axis": 0})"), are({0, 0, 0.5, 0.5}));
  HostTensor ones = filled({1, 1, 2, 1}, 1), values = f32({1, 1, 2, 1}, {2, 4});
  HostTensor mask = HostTensor::of(DType::Bool, {2, 2}, Values{1, 1, 0, 0});
  EXPECT_THAT(run("attention", {ones, ones, values, mask}), are({3, 0}));
  EXPECT_THAT(run("attention", {ones, ones, values}, R"({"causal": true})"), are({2, 3}));
}

TEST(Reference, Normalisations) {
  // Mean 2, variance 1, unbiased variance 2.
  EXPECT_THAT(run("batch_norm", {f32({2, 1}, {1, 3}), row({2}), row({5}), row({10}), row({1})},
                  R"({"eps": 0})"),
              are({3, 7, 9.2, 1.1}));
  EXPECT_THAT(run("batch_norm", {f32({2, 1}, {1, 3}), {}, {}, row({1}), row({4})},
                  R"({"eps": 0, "training": false})"),
              are({0, 1}));
  EXPECT_THAT(run("layer_norm", {row({1, 3}), row({2, 4})}, R"({"eps": 0})"), are({-2, 4}));
  EXPECT_THAT(run("layer_norm", {row({1, 7})}, R"({"eps": 0, "rms": true})"), are({0.2, 1.4}));
  EXPECT_THAT(run("group_norm", {f32({1, 4}, {1, 3, 30, 10})}, R"({"eps": 0, "groups": 2})"),
              are({-1, 1, 1, -1}));
}

TEST(Reference, ReductionsAndScans) {
  EXPECT_THAT(run("reduction", {counting({2, 3})}, R"({"fn": "sum", "axes": [0]})"),
              are({3, 5, 7}));
  EXPECT_THAT(run("reduction", {row({3, -4})}, R"({"fn": "norm", "axes": [0]})"), are({5}));
  EXPECT_THAT(run("reduction", {row({1e7, 1e7 + 2})}, R"({"fn": "var", "axes": [0]})"), are({2}));
  EXPECT_EQ(run("cumulative", {counting({100})}, R"({"fn": "sum", "axis": 0})").back(), 4950);
}

TEST(Reference, GruResetsTheHiddenProductWithItsBias) {
  // r = sigmoid(0), z = sigmoid(1), n = tanh(1 + r * (2 * 0.5 + 3)).
  double z = 1 / (1 + std::exp(-1)), h = (1 - z) * std::tanh(3) + z * 0.5;
  EXPECT_THAT(run("rnn",
                  {signal({1}),
                   signal({0.5}),
                   {},
                   f32({3, 1}, {0, 1, 1}),
                   f32({3, 1}, {0, 0, 2}),
                   row({0, 0, 0}),
                   row({0, 0, 3})},
                  R"({"fn": "gru"})"),
              are({h, h}));
}

TEST(Policy, RoundsToTf32OnlyWhereItIsAllowed) {
  double value = 1 + 3.0 / 4096;
  auto matmul = [&](Precision precision) {
    return run("matmul", {filled({1, 512}, value), filled({512, 1}, 1)}, "{}", precision)[0];
  };
  auto conv = [&](Precision precision) {
    return run("conv", {filled({1, 512, 1}, value), filled({1, 512, 1}, 1)}, "{}", precision)[0];
  };
  EXPECT_EQ(matmul(Precision::Eager), 512.375);
  EXPECT_EQ(matmul(Precision::Tf32), 512.5);
  EXPECT_EQ(conv(Precision::Eager), 512.5);
  EXPECT_EQ(conv(Precision::Fp32), 512.375);
}

TEST(Policy, AccumulatesInF32) {
  HostTensor terms = f32({1, 3}, {0x1p24, 1, -0x1p24});
  EXPECT_THAT(run("matmul", {terms, filled({3, 1}, 1)}), are({1}));
  EXPECT_THAT(run("matmul", {terms, filled({3, 1}, 1)}, "{}", Precision::Fp32), are({0}));
  EXPECT_THAT(run("reduction", {filled({3000}, 1, DType::F16)}, R"({"fn": "sum", "axes": [0]})",
                  Precision::Eager),
              are({3000}));
}

TEST(Reference, SlicesChangeNoBit) {
  GraphBuilder builder;
  TensorId x = builder.input({7, 4, 6}), w = builder.input({6, 6});
  TensorId flat = builder.op("reshape", {x}, {{"shape", {28, 6}}});
  TensorId y = builder.op("reshape", {builder.op("linear", {flat, w})}, {{"shape", {7, 4, 6}}});
  TensorId bySample = builder.op("permute", {builder.apply("add", {x, y})}, {{"order", {1, 0, 2}}});
  TensorId acrossSamples = builder.op("softmax", {bySample}, {{"axis", 1}});
  for (TensorId output : {bySample, acrossSamples}) {
    Graph graph = builder.finish({output});
    std::erase_if(graph.ops, [&](const GraphOp &op) { return op.results[0] > output; });
    HostTensors inputs = generateInputs(graph, {});
    EXPECT_TRUE(evaluateTruth(graph, inputs, {.sliceBytes = 1500}) == evaluateTruth(graph, inputs));
  }
}

TEST(Work, CountsContractionsAndPorts) {
  GraphBuilder builder;
  TensorId product = builder.op("matmul", {builder.input({1, 2, 3}), builder.input({3, 5})});
  Work work =
      workAsWritten(builder.finish({builder.op("conv", {product, builder.input({4, 2, 3})})}));
  EXPECT_EQ(work.flops, 2 * (2 * 5 * 3 + 4 * 3 * 2 * 3));
  EXPECT_EQ(work.bytes, 4 * (6 + 15 + 24 + 12));
}

TEST(Reference, NamesAnInputThatDoesNotFit) {
  GraphBuilder builder;
  Graph graph = builder.finish({builder.apply("neg", {builder.input({2})})});
  EXPECT_THAT([&] { evaluateTruth(graph, {{"input_1", row({1})}}); },
              ThrowsMessage<InputError>(HasSubstr("takes input_1 as f32[2], got f32[1]")));
  EXPECT_THAT([&] { evaluateTruth(graph, {}); }, ThrowsMessage<InputError>(HasSubstr("input_1")));
}

} // namespace
} // namespace kix::ref
