// A worker and a whole pack, with candidates that fault, hang or are wrong.
#include "Fixtures.h"

#include "kix/Runtime/PackRun.h"
#include "kix/Support/Process.h"

namespace kix::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using enum TrialStatus;

constexpr double kAmple = 120;

WorkerOptions on(const std::string &device) {
  return {.device = device, .executable = KIX_RUN, .runSeconds = 1.5};
}

std::vector<TrialStatus> statusesOf(const std::vector<TrialResult> &trials) {
  std::vector<TrialStatus> statuses;
  for (const TrialResult &trial : trials)
    statuses.push_back(trial.status);
  return statuses;
}

std::vector<TrialStatus> statusesOf(const ProblemResults &problem) {
  std::vector<TrialStatus> statuses;
  for (const CandidateResult &candidate : problem.candidates)
    statuses.push_back(candidate.trial.status);
  return statuses;
}

Program refused() {
  Program program = negating();
  program.launches[0].grid[2] = 70000;
  return program;
}

class Working : public OnStandIn {
protected:
  /// A stand-in for kix-run itself: it opens, then does `script` with its first request.
  WorkerOptions scripted(const std::string &script) {
    writeFile(folder / "worker", concat("#!/bin/sh\nread line\necho '",
                                        Json{{"done", toJson(DeviceFacts{.device = "cuda:0"})}},
                                        "' >&0\nread line\n", script, "\n"));
    std::filesystem::permissions(folder / "worker", std::filesystem::perms::owner_all);
    return {.executable = folder / "worker"};
  }

  TemporaryFolder folder;
};

TEST_F(Working, EachBadCandidateCostsOnlyItself) {
  for (std::string device : {"sim", "cuda"}) {
    SCOPED_TRACE(device);
    Worker worker(on(device));
    auto check = [&](Program program) { return worker.check({negation(), program}, kAmple); };
    EXPECT_EQ(check(wrong()).status, Incorrect);
    EXPECT_EQ(check(storingThroughNull()).faultKind, "out-of-bounds");
    EXPECT_EQ(check(refused()).status, Refused);
    // The simulator sees the deadlock that a GPU only sits in.
    EXPECT_EQ(check(hanging()).status, device == "sim" ? Fault : Timeout);
    TrialResult good = check(negating());
    EXPECT_EQ(good.status, Passed) << good.reason;
    EXPECT_EQ(good.check["status"], "passed");
    EXPECT_EQ(good.executedForms.contains("neg.f32"), device == "sim");
  }
}

TEST_F(Working, AFaultAmongSeveralIsChargedToItsProgram) {
  Worker worker(on("cuda"));
  TimeResults results =
      worker.time({.workload = negation(),
                   .programs = {negating(), storingThroughNull(), slow(), hanging(), refused()},
                   .protocol = kBrief},
                  kAmple);
  ASSERT_THAT(statusesOf(results.programs), ElementsAre(Passed, Fault, Passed, Timeout, Refused));
  EXPECT_EQ(results.programs[0].timing->microseconds.size(), 4u);
  EXPECT_LT(results.programs[0].timing->mean(), results.programs[2].timing->mean());
}

TEST_F(Working, AFaultInALaterRunIsFoundByTimingEachAlone) {
  // It counts its runs in `out`, and traps in the third.
  Program late = negating("ld.global.f32 %f2, [%rd5];\nadd.f32 %f2, %f2, 0f3F800000;\n"
                          "setp.gt.f32 %p1, %f2, 0f40200000;\n@%p1 trap;");
  late.buffers[1].fill = 0;
  Worker worker(on("cuda"));
  TimeResults results =
      worker.time({.programs = {negating(), late, slow()}, .protocol = kBrief}, kAmple);
  EXPECT_THAT(statusesOf(results.programs), ElementsAre(Passed, Fault, Passed));
}

TEST_F(Working, ATimeUnderTheFloorIsRejected) {
  Worker worker(on("cuda"));
  TrialResult trial =
      worker.time({.programs = {negating()}, .protocol = kBrief, .work = {.flops = 137e9}}, kAmple)
          .programs[0];
  EXPECT_EQ(trial.status, UnderFloor);
  EXPECT_FALSE(trial.timing);
}

TEST_F(Working, RunningOutOfMemoryIsNoVerdict) {
  Program hungry = negating();
  hungry.buffers.push_back({"scratch", DType::F32, {1 << 20}, Role::Scratch});
  WorkerOptions options = on("cuda");
  options.deviceOptions.maxMemory = 1 << 20;
  Worker worker(options);
  EXPECT_EQ(worker.check({negation(), hungry}, kAmple).status, TrialStatus::OutOfMemory);
  EXPECT_THAT(
      statusesOf(
          worker.time({.programs = {hungry, negating()}, .protocol = kBrief}, kAmple).programs),
      ElementsAre(TrialStatus::OutOfMemory, Passed));
}

TEST_F(Working, TheSimulatorEstimatesAndHasNoBaselines) {
  Worker worker(on("sim"));
  TimeResults results = worker.time(
      {.workload = negation(), .programs = {refused(), negating()}, .baselines = true}, kAmple);
  ASSERT_THAT(statusesOf(results.programs), ElementsAre(Refused, Passed));
  EXPECT_TRUE(results.programs[1].timing->estimated);
  EXPECT_EQ(results.baselines.at("eager-graph").status, Skipped);
}

TEST_F(Working, NoDriverAndNoGpuAreInputErrors) {
  set("CARDS", "none");
  EXPECT_THAT([] { Worker(on("cuda")); }, throws<InputError>("the CUDA driver finds none"));
  setenv("KIX_CUDA_DRIVER", "/nonexistent/libcuda.so.1", 1);
  EXPECT_THAT([] { Worker(on("cuda:0")); }, throws<InputError>("cannot load the CUDA driver"));
  EXPECT_THAT(Worker(on("auto")).facts().fallbackReason, HasSubstr("cannot load"));
  setenv("KIX_CUDA_DRIVER", "libm.so.6", 1);
  EXPECT_THAT([] { Worker(on("cuda")); }, throws<InputError>("lacks cuInit"));
}

TEST_F(Working, ADeathIsExplained) {
  auto after = [&](const std::string &script, double seconds = kAmple) {
    return Worker(scripted(script)).check({negation(), negating()}, seconds);
  };
  TrialResult crashed = after("echo last words; kill -ABRT $$");
  EXPECT_EQ(crashed.status, Crashed);
  EXPECT_THAT(crashed.reason, HasSubstr("last words"));
  EXPECT_EQ(after("kill -KILL $$").status, TrialStatus::OutOfMemory);
  EXPECT_EQ(after("kill -TERM $$").status, Skipped);
  // Silence is the candidate's doing only while it holds the device.
  EXPECT_EQ(after("read line", 0.2).status, Skipped);
}

TEST_F(Working, CancellingEndsARequest) {
  bool cancel = false;
  WorkerOptions options = scripted("read line");
  options.cancelled = [&] { return cancel; };
  Worker worker(options);
  cancel = true;
  EXPECT_EQ(worker.check({negation(), negating()}, kAmple).reason, "cancelled");
}

class Packing : public OnStandIn {
protected:
  static PackProblem problem(const std::string &name, const std::vector<Program> &programs) {
    PackProblem result{.name = name, .workload = negation(), .notes = {{"of", name}}};
    for (const Program &program : programs)
      result.candidates.push_back(
          {.program = program, .notes = {{"rank", result.candidates.size()}}});
    return result;
  }

  void write(const std::vector<PackProblem> &problems) {
    writePack(problems, pack, {.runner = KIX_RUN});
  }

  /// Runs the pack's own copy of kix-run.
  ProcessResult run(std::vector<std::string> options) {
    options.insert(options.begin(), {pack / "kix-run", "pack", "--trials", "3"});
    return runProcess(options, kAmple);
  }

  PackResults results(const std::string &file = "results.json") {
    return packResultsFromJson(readJson(pack / file), file);
  }

  TemporaryFolder folder;
  Path pack = folder / "pack";
};

TEST_F(Packing, OneCommandChecksAndTimesEverything) {
  write({problem("../first", {slow(400), wrong(), negating(), storingThroughNull(), slow()}),
         problem("second", {negating()})});
  ProcessResult ran = run({"--device", "cuda", "--finalists", "2"});
  ASSERT_TRUE(ran.succeeded()) << ran.errors;
  EXPECT_THAT(ran.output, HasSubstr("../first: candidate 2"));

  PackResults read = results();
  EXPECT_EQ(read.facts.device, "cuda:0");
  EXPECT_EQ(read.protocol.trials, 3);
  const ProblemResults &first = read.problems.at(0);
  ASSERT_THAT(statusesOf(first), ElementsAre(Passed, Incorrect, Passed, Fault, Passed));
  EXPECT_FALSE(first.candidates[0].finalist);
  EXPECT_TRUE(first.candidates[2].finalist && first.candidates[4].finalist);
  EXPECT_EQ(first.candidates[2].trial.check.at(0)["status"], "passed");
  EXPECT_EQ(first.candidates[4].notes["rank"], 4);
  EXPECT_TRUE(first.baselines.contains("eager") && first.baselines.contains("eager-graph"));
  EXPECT_EQ(read.problems.at(1).notes["of"], "second");

  Program saved = readCase(pack / "results-cases" / "0-___first-4");
  EXPECT_EQ(saved.ptx, slow().ptx);
  EXPECT_NEAR(saved.notes["measured"]["cold_us"], first.candidates[4].trial.timing->mean(), 1e-3);
  EXPECT_FALSE(std::filesystem::exists(pack / "results-cases" / "0-___first-1"));

  // Neither a second run nor a new pack may cost these results.
  EXPECT_EQ(run({}).status, 2);
  EXPECT_THAT([&] { write({problem("new", {negating()})}); }, throws<InputError>("will not write"));
}

TEST_F(Packing, TheSimulatorRunsTheReducedChecksAndMeasuresNothing) {
  PackProblem reduced = problem("p", {negating(), negating()});
  reduced.candidates[0].checks = {{negation(), wrong(), findGpu("h100-pcie")}};
  write({reduced});
  ASSERT_TRUE(run({"--device", "sim"}).succeeded());
  EXPECT_THAT(statusesOf(results().problems[0]), ElementsAre(Incorrect, Passed));
  Json notes = readCase(pack / "results-cases" / "0-p-1").notes;
  EXPECT_TRUE(notes.contains("estimated_us") && !notes.contains("measured"));

  Json forged = readJson(pack / "results.json");
  forged["device"]["simulated"] = false;
  EXPECT_THAT([&] { packResultsFromJson(forged, "file"); }, throws<InputError>("are mixed"));
}

TEST_F(Packing, TheTimeLimitLeavesTheRestSkipped) {
  std::vector<Program> programs(30, hanging());
  write({problem("p", programs)});
  EXPECT_EQ(run({"--device", "cuda", "--time-limit", "1s"}).status, 1);
  EXPECT_EQ(results().problems[0].candidates.back().trial.status, Skipped);
}

TEST_F(Packing, ShardsCoverEachCandidateOnce) {
  write({problem("p", {negating(), negating(), negating()}), problem("q", {negating()})});
  std::multiset<std::string> covered;
  for (int shard : {0, 1}) {
    ASSERT_TRUE(run({"--device", "cuda", "--shard", concat(shard, "/2")}).succeeded());
    for (const ProblemResults &entry : results(concat("results-", shard, "-of-2.json")).problems)
      for (const CandidateResult &candidate : entry.candidates)
        covered.insert(concat(entry.name, candidate.index));
  }
  EXPECT_THAT(covered, ElementsAre("p0", "p1", "p2", "q0"));
  EXPECT_EQ(run({"--shard", "2/2"}).status, 2);
}

TEST_F(Packing, TheLeastPromisingAreLeftOutToFit) {
  writeFile(folder / "runner", "small");
  Program large = negating("// " + std::string(100'000, 'x'));
  std::vector problems = {problem("p", {large, large, large}), problem("q", {large, large})};
  PackOptions options{.maxBytes = 350'000, .runner = folder / "runner"};
  PackSummary summary = writePack(problems, pack, options);
  EXPECT_EQ(summary.leftOut, 2);
  EXPECT_LE(summary.bytes, options.maxBytes);

  options.maxBytes = 150'000;
  EXPECT_THAT([&] { writePack(problems, pack, options); }, throws<InputError>("limit"));
  std::vector<PackProblem> kept = readPack(pack);
  EXPECT_EQ(kept.at(0).candidates.size(), 2u);
  EXPECT_EQ(kept.at(1).candidates.size(), 1u);
}

TEST_F(Packing, DamagedFilesAreNamed) {
  EXPECT_THAT([&] { readPack(folder.path()); }, throws<InputError>("is not a pack"));
  writeJson(pack / "pack.json", {{"format", "kix-pack"}, {"version", 2}});
  EXPECT_THAT([&] { readPack(pack); }, throws<InputError>("pack.json: has version 2"));
  Json partial = {{"format", "kix-pack-results"}, {"version", 1}};
  EXPECT_THAT([&] { packResultsFromJson(partial, "r.json"); }, throws<InputError>("r.json: key"));
  EXPECT_FALSE(isPackResults(Json::array()));
}

} // namespace
} // namespace kix::test
