#include "kix/Records/Digest.h"
#include "kix/Records/Export.h"
#include "kix/Records/Import.h"
#include "kix/Records/Views.h"
#include "kix/Records/Winner.h"
#include "kix/Records/Workload.h"
#include "kix/Support/Error.h"

#include <gmock/gmock.h>

namespace kix::records {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;

Graph reluOf(int64_t length) {
  return {"relu",
          {{"N", length}},
          {{DType::F32, {length}}, {DType::F32, {length}}},
          {{"input_1", Role::Input, 0}, {"out", Role::Output, 1}},
          {{"elementwise", {0}, {1}, {{"function", "relu"}}}}};
}

struct Sketch {
  std::string title;
  int64_t mean = 1000;
  int64_t margin = 0;
  Json more = Json::object();
  std::string product = "H100";
  std::string timer = "cuda_events";
};

Run runOf(const Sketch &sketch) {
  WorkloadManifests task = workloadOf(reluOf(8));
  Manifest protocol =
      Manifest::make(Kind::Protocol, {{"name", "p"}},
                     {{"harness", {{"name", "test"}}},
                      {"measurement", {{"timer", sketch.timer}, {"primaryStatistic", "mean"}}}});
  Manifest environment = Manifest::make(
      Kind::Environment, {{"name", "e"}},
      {{"hardware", {{"vendor", "nvidia"}, {"product", sketch.product}, {"architecture", "sm_90"}}},
       {"software", Json::object()}});
  Json latency{{"mean", sketch.mean},
               {"confidence95", {sketch.mean - sketch.margin, sketch.mean + sketch.margin}}};
  Json spec{{"implementationDigest", digestOfBytes(sketch.title)},
            {"workloadDigest", task.workload.digest()},
            {"protocolDigest", protocol.digest()},
            {"environmentDigest", environment.digest()},
            {"status", "passed"},
            {"observedAt", "2026-01-01T00:00:00Z"},
            {"timing", {{"primaryStatistic", "mean"}, {"latencyNs", latency}}}};
  spec.update(sketch.more);
  Run run{Manifest::make(Kind::Run, {{"name", "r"}, {"title", sketch.title}}, spec), protocol,
          environment, task.operation};
  run.setWorkload(task.workload);
  return run;
}

std::vector<Group> groupsOf(const std::vector<Sketch> &sketches) {
  std::vector<Run> runs;
  std::ranges::transform(sketches, std::back_inserter(runs), runOf);
  return rankRuns(runs);
}

/// "TITLE:RANK" in order.
std::vector<std::string> ranksOf(const std::vector<Sketch> &sketches) {
  std::vector<Group> groups = groupsOf(sketches);
  std::vector<std::string> ranks;
  for (const RankedRun &entry : groups.at(0).runs)
    ranks.push_back(concat(entry.run.label(), ":", entry.rank.value_or(0)));
  return ranks;
}

TEST(Digest, IsOfTheCanonicalForm) {
  EXPECT_EQ(
      canonicalJson(Json::parse(
          "[333333333.33333329, 1E30, 4.50, 2e-3, 1e-7, 1e-6, 1e21, 1e20, -0.0, 100.0, -7]")),
      "[333333333.3333333,1e+30,4.5,0.002,1e-7,0.000001,1e+21,100000000000000000000,0,100,-7]");
  EXPECT_EQ(canonicalJson(
                Json::parse(R"({"\ufb33": 1, "\ud83d\ude00": 2, "b": "\u000f\n/", "a": null})")),
            "{\"a\":null,\"b\":\"\\u000f\\n/\",\"\U0001F600\":2,\"\uFB33\":1}");
  EXPECT_EQ(digestOfBytes("abc"),
            "sha256:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
}

TEST(Manifest, MetadataDurationsAndSetsDoNotChangeTheDigest) {
  records::Run run = runOf({"a", 1500});
  Json other = run.run.document();
  other["metadata"]["title"] = "b";
  other["spec"]["timing"]["latencyNs"] = {{"mean", "1.5 us"},
                                          {"confidence95", {"0.0015ms", 1500.0}}};
  EXPECT_EQ(Manifest::parse(Kind::Run, other, "run").digest(), run.digest());

  auto implementation = [&](const Json &dtypes) {
    return Manifest::make(Kind::Implementation, {{"name", "i"}},
                          {{"projectRevision", Json::object()},
                           {"operation", {{"specDigest", run.operationDigest}}},
                           {"callable", {{"language", "ptx"}}},
                           {"support", {{"hardwareArchitectures", {"sm_90"}}, {"dtypes", dtypes}}},
                           {"licensing", Json::object()}});
  };
  EXPECT_EQ(implementation({"fp32", "bf16", "fp32"}).digest(),
            implementation(Json::array({"bf16", "fp32"})).digest());
}

TEST(Manifest, RefusalsNameTheField) {
  const std::tuple<const char *, Json, const char *> faults[] = {
      {"/run/spec/colour", 1, "f: run.spec has an unknown field 'colour'"},
      {"/run/spec/status", "fine", "run.spec.status must be one of"},
      {"/run/spec/observedAt", "2026-02-30T00:00:00Z", "observedAt must be a UTC time"},
      {"/run/spec/timing/latencyNs/mean", "0.5 ns", "mean must be a whole number of nanoseconds"},
      {"/run/spec/timing/latencyNs/mean", -1, "mean must be at least 0"},
      {"/run/kind", "WorkloadCase", "run.kind must be BenchmarkRun"},
      {"/run/metadata/title", std::string(1 << 20, 'x'), "a manifest may take 1 MiB"},
      {"/workload/spec/axes/N", 8, "axes: a name must be a lower-case name"},
      {"/workload/spec/tensors/input_1/shape", Json::array(), "shape must have at least 1"},
      {"/workload/spec/axes/n", 9, "the workload has the digest"},
      {"/environment/spec/hardware/product", "A100", "the environment has the digest"},
      {"/details/schedule", "../../x", "details.schedule must be sha256:"},
      {"/expected/runDigest", "sha256:0", "expected.runDigest is \"sha256:0\", but"}};
  for (const auto &[place, value, message] : faults) {
    Json document = runOf({"a"}).toJson();
    document[Json::json_pointer(place)] = value;
    EXPECT_THAT([&] { Run::fromJson(document, "f"); },
                ThrowsMessage<InputError>(HasSubstr(message)));
  }
}

TEST(Statistics, TheIntervalStartsNoLowerThanTheMinimum) {
  Interval wide = Statistics{100, 5000, 3000, 4900, 30000}.interval();
  EXPECT_EQ(std::pair(wide.low, wide.high), (std::pair<int64_t, int64_t>(4900, 5588)));
  Interval narrow = Statistics::of({90, 100, 110, 100}).interval();
  EXPECT_EQ(std::pair(narrow.low, narrow.high), (std::pair<int64_t, int64_t>(92, 108)));
}

TEST(Ranking, ATieOverlapsEveryMemberAndRanksAreDense) {
  Json later{{"observedAt", "2026-01-01T00:00:00.5Z"}};
  EXPECT_THAT(ranksOf({{"a", 100, 6},
                       {"b", 110, 6, later},
                       {"c", 120, 6},
                       {"wrong", 10, 0, {{"status", "incorrect_numerical"}}}}),
              ElementsAre("b:1", "a:1", "c:2", "wrong:0"));
}

TEST(Ranking, AnotherBenchmarksRunsTieOnlyWhenEqual) {
  Json native{{"sourceNative", {{"source", "other"}}}};
  Json later = native;
  later["observedAt"] = "2026-02-01T00:00Z";
  EXPECT_THAT(ranksOf({{"a", 100, 50, native}, {"b", 101, 50, native}, {"c", 101, 0, later}}),
              ElementsAre("a:1", "c:2", "b:2"));
}

TEST(Ranking, GroupsAreNeverMixedAndTheFieldIsNamed) {
  std::vector<Group> groups = groupsOf({{"a", 100}, {.title = "b", .product = "H200"}});
  ASSERT_EQ(groups.size(), 2U);
  EXPECT_EQ(groups[0].runs.at(0).rank, 1);
  EXPECT_EQ(groups[1].runs.at(0).rank, 1);
  EXPECT_THAT(whyApart(groups, false), ElementsAre(HasSubstr("environment.hardware.product (H")));
  EXPECT_EQ(select(groups, {shortDigest(groups[1].first().digest(), 6)}).at(0).key, groups[1].key);
  EXPECT_THROW(select(groups, {"absent"}), InputError);
}

TEST(Views, NamesStayText) {
  std::vector<Group> groups = groupsOf({{"=1+2,\"<script>|\x1b[0m"}});
  Table table = compareTable(groups, true);
  EXPECT_THAT(table.csv(), HasSubstr(",\"'=1+2,\"\"<script>| [0m\",measured,1000,"));
  EXPECT_THAT(table.markdown(), HasSubstr("\\<script\\>\\|"));
  EXPECT_THAT(table.text(), Not(HasSubstr("\x1b")));
  TemporaryFolder folder;
  EXPECT_THAT(reportHtml(Store(folder.path()), groups),
              testing::AllOf(HasSubstr("&#60;script&#62;"), Not(HasSubstr("<script"))));
}

class Stored : public testing::Test {
protected:
  /// A run whose schedule names it.
  void addWinner(const Sketch &sketch, const std::string &compiler = "first") {
    records::Run run = runOf(sketch);
    run.details = {
        {"precision", "eager"},
        {"target", "h100-sxm"},
        {"compiler", compiler},
        {"schedule",
         store.addArtifact(Artifact::Schedule, toJson(Schedule{{{"by", sketch.title}}}).dump())}};
    store.add(run);
  }

  std::string winner(const Graph &graph = reluOf(8), Precision precision = Precision::Eager,
                     const std::string &target = "h100-sxm") const {
    std::optional<Winner> found = findWinner(store, graph, precision, target);
    return found ? found->schedule.graph.at("by") : "none";
  }

  std::string importError(const std::string &name, const std::string &text) const {
    writeFile(folder / name, text);
    try {
      readImport(folder / name);
    } catch (const InputError &error) {
      return error.what();
    }
    return "no error";
  }

  TemporaryFolder folder;
  Store store{folder / "store"};
};

TEST_F(Stored, AWinnerBelongsToAProblemsContents) {
  addWinner({"only"});
  Graph renamed = reluOf(8);
  renamed.name = "another";
  Graph edited = reluOf(8);
  edited.ops[0].attributes["function"] = "gelu";
  EXPECT_EQ(winner(renamed), "only");
  EXPECT_EQ(winner(edited), "none");
  EXPECT_EQ(winner(reluOf(9)), "none");
  EXPECT_EQ(winner(reluOf(8), Precision::Tf32), "none");
  EXPECT_EQ(winner(reluOf(8), Precision::Eager, "h100-pcie"), "none");
}

TEST_F(Stored, TheWinnerIsTheFastestOfTheLatestMeasuredGroup) {
  Json later{{"observedAt", "2026-06-01T00:00:00Z"}};
  addWinner({.title = "estimate", .mean = 1, .more = later, .timer = kEstimateTimer});
  addWinner({"wrong", 2, 0, {{"status", "incorrect_numerical"}}});
  EXPECT_EQ(winner(), "estimate");
  addWinner({"fast", 100});
  addWinner({"slow", 200, 0, {{"observedAt", "2026-02-01T00:00:00Z"}}});
  EXPECT_EQ(winner(), "fast");
  addWinner({"rebuilt", 300, 0, later}, "second");
  EXPECT_EQ(winner(), "rebuilt");
}

TEST_F(Stored, ADamagedFileCostsOnlyItself) {
  EXPECT_TRUE(store.add(runOf({"a"})));
  EXPECT_FALSE(store.add(runOf({"a"})));
  writeFile(store.folder() / "runs" / "x" / "cut.json", "{\"run\": {");
  testing::internal::CaptureStderr();
  EXPECT_EQ(store.runs().size(), 1U);
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("cut.json"));
}

TEST_F(Stored, ALaterFormatIsRefused) {
  writeJson(store.folder() / "store.json", {{"version", 2}});
  EXPECT_THAT([&] { Store{store.folder()}; },
              ThrowsMessage<InputError>(HasSubstr("reads stores of version 1, not 2")));
}

TEST_F(Stored, ASubmissionComesBackTheSameAsJsonAndYaml) {
  Json awkward{{"measurements",
                {{{"metric", "no"}, {"unit", "null"}, {"statistic", "true"}, {"value", 1e-7}}}},
               {"sourceNative", {{"source", "123"}, {"benchmark", "é: #\n\"1e3\""}}}};
  records::Run run = runOf({"on", 1000, 5, awkward});
  store.add(run);
  store.add(runOf({.title = "estimate", .timer = kEstimateTimer}));
  for (const char *name : {"s.json", "s.yaml"}) {
    writeSubmission(makeSubmission(store, {}), folder / name);
    std::vector<records::Run> runs = readImport(folder / name).runs;
    ASSERT_EQ(runs.size(), 1U);
    EXPECT_EQ(runs[0].toJson(), run.toJson());
  }
  EXPECT_THAT([&] { makeSubmission(store, {.ownOnly = true}); },
              ThrowsMessage<InputError>(HasSubstr("estimates are never exported")));
}

TEST_F(Stored, ARunPageJoinsItsGroupOnceTheWorkloadIsKnown) {
  records::Run run = runOf({"a {\"b\""});
  Json shown = run.toJson();
  shown.erase("workload");
  shown.erase("operation");
  std::string rest = concat("…\r\nCanonical manifest\r\n", shown.dump(0), "Cite this record }");
  EXPECT_THAT(importError("page.txt", "Title\r\nsha256:0000" + rest),
              HasSubstr("shows the digest"));
  writeFile(folder / "page.txt", concat("\xEF\xBB\xBFTitle\r\n", run.digest().substr(0, 30), rest));
  store.add(readImport(folder / "page.txt").runs.at(0));
  EXPECT_FALSE(store.runs().at(0).hasWorkload());

  store.add(runOf({"other"}));
  std::vector<Group> groups = rankRuns(store.runs());
  ASSERT_EQ(groups.size(), 1U);
  EXPECT_EQ(groups[0].key, run.comparisonKey());
}

TEST_F(Stored, TimingsJoinOnlyTheirOwnHost) {
  store.add(
      runOf({.title = "PyTorch eager",
             .mean = 2'000'000,
             .more = {{"sourceNative",
                       {{"source", "kernelbench"}, {"externalId", "H100_A/torch/level1/1_X.py"}}}},
             .product = "NVIDIA H100"}));
  for (const char *host : {"H100_A", "H100_B"}) {
    Path file = folder / host / "baseline_time_torch_compile_default.json";
    writeFile(file, R"({"level1": {"2_Y.py": null, "1_X.py": {"mean": 1.5, "std": 0.1, "min": 1.4,
                        "max": 2, "num_trials": 100, "hardware": "NVIDIA H100"}}})");
    store.addTimings(readImport(file).timings.value());
  }
  std::vector<Group> groups = rankRuns(store.runs());
  ASSERT_EQ(groups.at(0).runs.size(), 2U);
  EXPECT_EQ(groups[0].first().label(), "torch.compile (default)");
  EXPECT_EQ(groups[0].first().interval()->high, 1'519'600);
}

TEST_F(Stored, BadImportsNameTheCause) {
  EXPECT_THAT(importError("a.json", ""), HasSubstr("a.json: is empty"));
  EXPECT_THAT(importError("a.json", R"({"run": 1, "run": 2})"), HasSubstr("duplicate key"));
  EXPECT_THAT(importError("a.json", "[1]"), HasSubstr("is not a run file"));
  EXPECT_THAT(importError("a.json", R"({"level1": {"x": {"hardware": ""}}})"),
              HasSubstr("level1/x: 'mean' must be a number"));
  EXPECT_THAT(importError("a.yaml", "runs: []\nruns: []"), HasSubstr("a.yaml:2: duplicate key"));
  EXPECT_THAT(importError("a.yaml", "runs: []\n---\nruns: []"), HasSubstr("more than one"));
  EXPECT_THAT(importError("a.yaml", "runs: &a [*a]"), HasSubstr("nested too deeply"));
  EXPECT_THAT(importError("a.yaml", "runs: [{}]"), HasSubstr("runs[0]: lacks 'run'"));
}

} // namespace
} // namespace kix::records
