// Each failure that kix-fuzz has found, as it printed it.
#include "kix/Ref/Check.h"
#include "kix/Target/Compiler.h"

#include <gmock/gmock.h>

namespace kix {
namespace {

TEST(Found, AreAllRight) {
  constexpr std::string_view kSetting = "\n// with ";
  const std::string file = "test/data/compiler/found.mlir", text = readText(file);
  int count = 0;
  for (size_t start = 0, end; (end = text.find(kSetting, start)) != std::string::npos; ++count) {
    Problem problem = Problem::parse(text.substr(start, end - start), file);
    SCOPED_TRACE(problem.name());
    end += kSetting.size();
    start = text.find('\n', end);
    Json setting = parseJson(text.substr(end, start - end), file);

    CompileOptions options{.precision = parsePrecision(setting.at("precision").get<std::string>())};
    if (int sms = setting.at("sms"); sms != options.gpu.sms) {
      options.gpu.sms = sms;
      options.gpu.clusterGroups = {sms};
    }
    Schedule schedule = scheduleFromJson(setting.at("schedule"), file);
    schedule.graph.emplace("*:tensor_cores", true);
    Program program = problem.compile(options, schedule).program;
    ref::CheckResult result =
        ref::check(problem.graph({}), program, *openDevice("sim"), options.precision);
    EXPECT_TRUE(result.passed()) << result.summary();
  }
  EXPECT_GT(count, 0);
}

TEST(Found, ThreeBf16ProductsAreRejectedWhereANormAmplifiesTheirError) {
  Problem problem = Problem::parse(R"(kix.problem @p version 1 {
    %q = kix.input f32[32, 4, 2, 8] uniform(0, 1)
    %k = kix.input f32[32, 2, 2, 8] uniform(0, 1)
    %v = kix.input f32[32, 2, 2, 8] uniform(0, 1)
    %mixed = kix.attention(%q, %k, %v)
    %close = kix.softmax(%mixed, axis = 2)
    %y = kix.group_norm(%close, none, none, groups = 4)
    kix.output %y
  })",
                                   "amplified");
  auto passes = [&](const Schedule &schedule) {
    Program program = problem.compile({.precision = Precision::Fp32}, schedule).program;
    return ref::check(problem.graph({}), program, *openDevice("sim"), Precision::Fp32).passed();
  };
  EXPECT_TRUE(passes({}));
  EXPECT_FALSE(passes(
      {{{"*:tensor_cores", true}}, {{"0.attention.contract2.chain", {{"arithmetic", "bf16x3"}}}}}));
}

} // namespace
} // namespace kix
