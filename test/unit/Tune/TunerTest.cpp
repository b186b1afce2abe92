#include "Fakes.h"
#include "kix/Records/Export.h"
#include "kix/Records/Winner.h"
#include "kix/Tune/KnobSearch.h"
#include "kix/Tune/ProgressBar.h"
#include "kix/Tune/Recorder.h"

#include <csignal>
#include <gmock/gmock.h>
#include <sys/resource.h>

namespace kix::tune {
namespace {

using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;

const Knobs kBestA{{"tile", 128}, {"stages", 4}};
const Knobs kBestB{{"tile", 32}, {"stages", 3}};
const Schedule kBest{{{"fuse", true}}, {{"a", kBestA}, {"b", kBestB}}};
/// The simulator checks it at two smaller sizes.
const Axes kLargeAxes{{"batch", 64}, {"rows", 65537}, {"depth", 1024}, {"columns", 256}};

/// Plants a status in one region's knobs.
auto planted(const std::string &where, const Knobs &which, TrialStatus status) {
  return [=](const std::string &region, const Knobs &knobs) {
    return region == where && knobs == which ? status : TrialStatus::Passed;
  };
}

class Tuner : public testing::Test {
protected:
  TuneResult run(int simulators = 2, int gpus = 0) {
    Devices devices = world.devices(simulators, gpus);
    compiler.compiled.clear();
    return tune(compiler, devices, journal, options);
  }

  static int count(const TuneResult &result, const std::string &status) {
    return static_cast<int>(std::ranges::count_if(
        result.history, [&](const Json &trial) { return trial["status"] == status; }));
  }

  /// Each compile takes a second of made-up time.
  void useMadeUpTime(double budget, double checkSeconds) {
    world.now = 0;
    world.checkSeconds = checkSeconds;
    options.budgetSeconds = budget;
    options.clock = [this] { return world.now.load(); };
    compiler.onCompile = [this](const Schedule &, double seconds) {
      world.now += std::min(seconds, 1.0);
      if (seconds < 1)
        throw CompileTimeout("slow");
    };
  }

  TemporaryFolder folder;
  Journal journal{folder / "journal"};
  FakeCompiler compiler;
  FakeWorld world;
  TuneOptions options{.budgetSeconds = 3600};
};

TEST_F(Tuner, StartsWithTheDefaultAndChecksTheBest) {
  TuneResult result = run();
  EXPECT_EQ(compiler.compiled.front(), compiler.complete({}, {}));
  EXPECT_EQ(result.history[0]["part"], "default");
  ASSERT_EQ(result.finalists.size(), 1U);
  EXPECT_EQ(result.finalists[0].schedule, kBest);
  EXPECT_TRUE(result.finalists[0].timing->estimated);
  EXPECT_DOUBLE_EQ(result.finalists[0].timing->mean(), 400);
  ASSERT_EQ(world.checks.size(), 1U);
  EXPECT_EQ(world.checks[0].program.notes, toJson(kBest));
  // 21 of each region's 25 settings are legal, and no other was compiled.
  EXPECT_EQ(result.trials, 2 + 21 + 21 + 1);
  EXPECT_EQ(std::ssize(compiler.compiled), result.trials);
}

TEST_F(Tuner, NoBudgetLeavesTheCheckedDefault) {
  options.budgetSeconds = 0;
  TuneResult result = run();
  EXPECT_EQ(result.trials, 1);
  EXPECT_EQ(result.finalists.at(0).schedule, compiler.complete({}, {}));
  EXPECT_EQ(world.checks.size(), 1U);
}

TEST_F(Tuner, ATrialThatTheBudgetCutsShortIsNotHeldAgainstIt) {
  options.budgetSeconds = 30;
  compiler.onCompile = [&](const Schedule &part, double seconds) {
    if (part.regions.size() == 1) {
      EXPECT_LE(seconds, 10);
      throw CompileTimeout("slow");
    }
  };
  EXPECT_EQ(count(run(), "timeout"), 0);
  compiler.onCompile = nullptr;
  EXPECT_EQ(run().finalists.at(0).schedule, kBest);
}

TEST_F(Tuner, TheSearchGoesOnAfterTheFirstWinnerAndEndsWithinTheBudget) {
  useMadeUpTime(40, 5);
  TuneResult result = run(1);
  EXPECT_GT(result.trials, 20);
  EXPECT_LE(world.now, 40.001);
  EXPECT_EQ(result.resumed, 0);
  EXPECT_EQ(world.checks.back().program.notes, toJson(result.finalists.at(0).schedule));
  EXPECT_FALSE(result.unchecked);
}

TEST_F(Tuner, ACheckThatTheBudgetCutsShortLeavesTheFirstWinner) {
  useMadeUpTime(15, 1);
  world.editCheck = [&](const CheckRequest &, TrialResult &) { world.checkSeconds = 100; };
  TuneResult result = run(1);
  EXPECT_LE(world.now, 15.001);
  ASSERT_EQ(world.checks.size(), 1U);
  EXPECT_EQ(world.checks[0].program.notes, toJson(result.finalists.at(0).schedule));
  EXPECT_LT(result.unchecked.value().microseconds, result.finalists[0].timing->mean());
  EXPECT_TRUE(result.failures.empty());
}

TEST_F(Tuner, NoBudgetIsPassedWhateverACheckTakes) {
  for (int gpus : {0, 1}) {
    for (double check : {0.5, 3.0, 100.0}) {
      for (double budget : {0.01, 2.0, 5.0, 12.0, 30.0}) {
        std::filesystem::remove_all(folder / "journal");
        useMadeUpTime(budget, check);
        // The made-up time passes twice as fast with two threads at work.
        options.trialsPerKernel = gpus ? 1 : 30;
        TuneResult result = run(1, gpus);
        EXPECT_LE(world.now, budget + kGraceSeconds + 0.001)
            << budget << " s, a check of " << check;
        EXPECT_EQ(result.finalists.empty(), result.outOfTime);
        EXPECT_EQ(result.outOfTime, 1 + check > budget + kGraceSeconds) << budget << ", " << check;
        EXPECT_TRUE(result.failures.empty());
      }
    }
  }
}

TEST_F(Tuner, TheBudgetStopsTheDefaultsTrialAndBlamesNothing) {
  useMadeUpTime(5, 0);
  compiler.onCompile = [this](const Schedule &, double seconds) {
    world.now += seconds;
    throw CompileTimeout("it hangs");
  };
  TuneResult result = run(1);
  EXPECT_LE(world.now, 5 + kGraceSeconds);
  EXPECT_TRUE(result.outOfTime);
  EXPECT_TRUE(result.failures.empty());
  useMadeUpTime(5, 0);
  EXPECT_TRUE(run(1).defaultTrial.passed());
}

TEST_F(Tuner, SlowPlanningEndsWithTheBudgetToo) {
  compiler.defaults = kLargeAxes;
  useMadeUpTime(10, 0);
  compiler.onComplete = [this](const CompileOptions &) { world.now += 1; };
  EXPECT_TRUE(run(1).outOfTime);
  EXPECT_LE(world.now, 10 + kGraceSeconds + 2);
}

TEST_F(Tuner, ACostlyCheckComesBeforeTheSearch) {
  compiler.defaults = kLargeAxes;
  useMadeUpTime(15, 6);
  EXPECT_EQ(run(1).finalists.at(0).schedule, compiler.complete({}, {}));
}

TEST_F(Tuner, ACheckThatTheBudgetEndsGoesOnInTheNextRun) {
  compiler.defaults = kLargeAxes;
  useMadeUpTime(15, 10);
  TuneResult first = run(1);
  EXPECT_TRUE(first.outOfTime);
  EXPECT_TRUE(first.finalists.empty());
  EXPECT_TRUE(first.unchecked);
  ASSERT_EQ(world.checks.size(), 1U);

  useMadeUpTime(15, 10);
  EXPECT_EQ(run(1).finalists.at(0).verdict.details["checks"].size(), 2U);
  EXPECT_EQ(world.checks.size(), 2U);
}

TEST_F(Tuner, ACheckThatTookLongerThanGuessedComesFirstInTheNextRun) {
  useMadeUpTime(30, 25);
  EXPECT_TRUE(run(1).outOfTime);
  useMadeUpTime(30, 25);
  EXPECT_EQ(run(1).finalists.size(), 1U);
}

TEST_F(Tuner, ARecordedCheckCountsForTheSameProgramOnly) {
  options.hint = kBest;
  Json report = run().finalists.at(0).verdict.details;
  auto withoutTimeToCheck = [&] {
    std::filesystem::remove_all(folder / "journal");
    options.hintCheck = report;
    useMadeUpTime(10, 100);
    return run(1).finalists;
  };
  EXPECT_EQ(withoutTimeToCheck().at(0).verdict.details, report);

  compiler.buildName.back() = '2';
  EXPECT_THAT(summarize(withoutTimeToCheck().at(0).verdict.details).back(),
              HasSubstr("another build"));
  options.demands.kernelBench = true;
  EXPECT_TRUE(withoutTimeToCheck().empty());
  options.demands.kernelBench = false;
  compiler.largestTile = 16;
  EXPECT_TRUE(withoutTimeToCheck().empty()) << "the launches differ";
}

TEST_F(Tuner, AnotherBuildsCheckGivesWayToThisOnes) {
  options.hint = kBest;
  options.hintCheck = run().finalists.at(0).verdict.details;
  compiler.buildName.back() = '2';
  world.onCheck = planted("a", kBestA, TrialStatus::Incorrect);
  TuneResult result = run();
  EXPECT_EQ(result.failures.at(0).schedule, kBest);
  EXPECT_NE(result.finalists.at(0).schedule, kBest);
}

TEST_F(Tuner, ALinkInTheJournalLeadsNowhere) {
  run();
  std::filesystem::rename(folder / "journal", folder / "outside");
  std::filesystem::create_directory(folder / "journal");
  for (const auto &scope : std::filesystem::directory_iterator(folder / "outside"))
    std::filesystem::create_symlink(scope, folder / "journal" / scope.path().filename());
  EXPECT_THAT([&] { run(); }, ThrowsMessage<InputError>(HasSubstr("is outside the folder")));
}

TEST_F(Tuner, TheHintIsTheSecondTrialWhateverTheBudget) {
  options.hint = kBest;
  options.budgetSeconds = 0;
  TuneResult result = run();
  EXPECT_EQ(compiler.compiled.at(1), kBest);
  EXPECT_EQ(result.finalists.at(0).schedule, kBest);
}

TEST_F(Tuner, AnIllegalHintIsPassedOver) {
  options.hint = Schedule{{}, {{"a", {{"tile", 4096}}}}};
  EXPECT_EQ(run().finalists.at(0).schedule, kBest);
}

TEST_F(Tuner, ASecondRunCompilesOnlyTheWinner) {
  TuneResult first = run();
  TuneResult second = run();
  EXPECT_EQ(second.trials, first.trials);
  EXPECT_EQ(second.resumed, first.trials);
  EXPECT_THAT(compiler.compiled, testing::ElementsAre(kBest));
  EXPECT_EQ(world.checks.size(), 1U);
}

TEST_F(Tuner, EachPartOfTheKeyMisses) {
  options.trialsPerKernel = 2;
  run(1, 1);
  EXPECT_GT(run(1, 1).resumed, 0);
  const std::function<void()> changes[] = {[&] { options.compile.axes["rows"] = 9; },
                                           [&] { options.compile.precision = Precision::Fp32; },
                                           [&] { options.compile.gpu = findGpu("h100-pcie"); },
                                           [&] { compiler.dtype = DType::BF16; },
                                           [&] { compiler.buildName.back() = '2'; },
                                           [&] { compiler.ptxas = "release 13.1"; },
                                           [&] { world.gpuName = "Fake H200"; }};
  for (const auto &change : changes) {
    change();
    EXPECT_EQ(run(1, 1).resumed, 0) << "change " << &change - changes;
  }
}

TEST_F(Tuner, IdenticalKernelsShareTrials) {
  compiler.twinRegions = true;
  TuneResult result = run();
  EXPECT_EQ(result.trials, 2 + 21 + 1);
  EXPECT_EQ(result.finalists.at(0).schedule.regions.at("b"), kBestA);

  // Another problem, by its ops, with the same kernels.
  compiler.recurrent = true;
  EXPECT_EQ(run().resumed, 21);
}

TEST_F(Tuner, TheGpuNeverTimesOneProgramTwiceInTheSearch) {
  compiler.ignoresStages = true;
  run(1, 1);
  std::set<Json> programs;
  for (const TimeRequest &request : world.measurements)
    EXPECT_TRUE(request.baselines || programs.insert(request.programs.at(0).notes).second);
  EXPECT_GT(programs.size(), 2U);
}

TEST_F(Tuner, CtrlCKeepsTheBestSoFarAndTheNextRunGoesOn) {
  std::atomic<bool> stop = false;
  options.stop = &stop;
  options.onProgress = [&](const Progress &progress) { stop = progress.trials >= 8; };
  TuneResult first = run(1);
  EXPECT_LE(first.trials, 9);
  EXPECT_LT(first.finalists.at(0).timing->mean(), first.defaultTrial.microseconds);

  options = {.budgetSeconds = 3600};
  TuneResult second = run();
  EXPECT_GE(second.resumed, 8);
  EXPECT_EQ(second.finalists.at(0).schedule, kBest);
}

TEST_F(Tuner, ResumesAfterAKill) {
  EXPECT_EXIT(
      {
        options.onProgress = [](const Progress &progress) {
          if (progress.trials == 10)
            std::raise(SIGKILL);
        };
        run(1);
      },
      testing::KilledBySignal(SIGKILL), "");
  TuneResult result = run();
  EXPECT_EQ(result.resumed, 10);
  EXPECT_EQ(result.finalists.at(0).schedule, kBest);
}

TEST_F(Tuner, ResumesAfterAFullDisk) {
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, SIG_IGN);
  options.onProgress = [&](const Progress &progress) {
    rlimit full{100, usual.rlim_max};
    if (progress.trials == 6)
      setrlimit(RLIMIT_FSIZE, &full);
  };
  std::string message;
  try {
    run(1);
  } catch (const Error &error) {
    message = error.what();
  }
  setrlimit(RLIMIT_FSIZE, &usual);
  EXPECT_THAT(message, HasSubstr("cannot write"));

  options.onProgress = nullptr;
  TuneResult result = run();
  EXPECT_EQ(result.resumed, 6);
  EXPECT_EQ(result.finalists.at(0).schedule, kBest);
}

TEST_F(Tuner, DamagedEntriesAreTriedAgain) {
  run();
  for (const auto &file : std::filesystem::recursive_directory_iterator(folder / "journal"))
    if (file.is_regular_file())
      std::filesystem::resize_file(file, file.file_size() / 2);
  TuneResult result = run();
  EXPECT_EQ(result.resumed, 0);
  EXPECT_EQ(result.finalists.at(0).schedule, kBest);
}

TEST_F(Tuner, TwoTunersShareAJournal) {
  auto tuneOnce = [&] {
    Devices devices = world.devices(2);
    EXPECT_EQ(tune(compiler, devices, journal, options).finalists.at(0).schedule, kBest);
  };
  {
    std::jthread first(tuneOnce);
    std::jthread second(tuneOnce);
  }
  TuneResult result = run();
  EXPECT_EQ(result.resumed, result.trials);
}

TEST_F(Tuner, NoWinnerSpillsMoreThanTheDefault) {
  compiler.largestTile = 64;
  TuneResult result = run();
  EXPECT_THAT(result.history.dump(), HasSubstr("it spills 8 bytes"));
  EXPECT_EQ(result.finalists.at(0).schedule.regions.at("a").at("tile"), 64);

  compiler.buildName.back() = '2';
  compiler.largestTile = 32;
  EXPECT_EQ(run().finalists.at(0).schedule, kBest);
}

TEST_F(Tuner, ACompileErrorCostsOnlyItsCandidate) {
  compiler.onCompile = [](const Schedule &part, double) {
    if (part.regions.contains("a") && part.regions.at("a") == kBestA)
      throw AssemblyError("wgmma is serialised");
  };
  TuneResult result = run();
  EXPECT_EQ(count(result, "compile_error"), 1);
  EXPECT_THAT(result.history.dump(), HasSubstr("wgmma is serialised"));
  EXPECT_DOUBLE_EQ(result.finalists.at(0).timing->mean(), 415);
}

TEST_F(Tuner, AWrongWinnerGivesWayAndTheOtherKernelKeepsItsGain) {
  world.onCheck = planted("a", kBestA, TrialStatus::Incorrect);
  TuneResult result = run();
  EXPECT_EQ(result.failures.at(0).schedule, kBest);
  EXPECT_EQ(result.failures.at(0).verdict.status, "incorrect_numerical");
  EXPECT_EQ(result.finalists.at(0).schedule.regions.at("a").at("stages"), 3);
  EXPECT_EQ(result.finalists.at(0).schedule.regions.at("b"), kBestB);
}

TEST_F(Tuner, WhatTwoWrongWinnersShareIsNotTriedAThirdTime) {
  world.onCheck = [](const std::string &region, const Knobs &knobs) {
    return region == "a" && knobs.at("tile") == 128 ? TrialStatus::Incorrect : TrialStatus::Passed;
  };
  TuneResult result = run();
  std::set<Knobs> wrong;
  for (const Contender &failure : result.failures)
    wrong.insert(failure.schedule.regions.at("a"));
  EXPECT_EQ(wrong.size(), 2U);
  EXPECT_EQ(result.finalists.at(0).schedule.regions.at("a"), (Knobs{{"tile", 64}, {"stages", 4}}));
}

TEST_F(Tuner, KernelBenchsRuleKeepsOutARewriteThatKixAccepts) {
  world.editCheck = [](const CheckRequest &request, TrialResult &result) {
    if (request.program.notes["graph"]["fuse"] == true)
      result.check["kernelbench"] = "failed";
  };
  EXPECT_EQ(run().finalists.at(0).schedule, kBest);
  options.demands.kernelBench = true;
  TuneResult result = run();
  EXPECT_EQ(result.finalists.at(0).schedule, (Schedule{{{"fuse", false}}, kBest.regions}));
  EXPECT_EQ(result.finalists.at(0).verdict.details["kernelbench"], "unconfirmed");
  EXPECT_THAT(result.failures.at(0).verdict.reason, HasSubstr("KernelBench's 1e-4"));
}

TEST_F(Tuner, AWrongDefaultGivesWayToAnotherKindOfSchedule) {
  // The search ends after the default, and the budget does not.
  useMadeUpTime(2.5, 0);
  world.editCheck = [](const CheckRequest &request, TrialResult &result) {
    if (request.program.notes["graph"]["fuse"] == false)
      result.status = TrialStatus::Incorrect;
  };
  EXPECT_EQ(run(1).finalists.at(0).schedule.graph.at("fuse"), true);
}

TEST_F(Tuner, WhenEveryScheduleIsWrongNoneWins) {
  options.trialsPerKernel = 4;
  world.onCheck = [](auto, auto) { return TrialStatus::Incorrect; };
  TuneResult result = run();
  EXPECT_TRUE(result.finalists.empty());
  EXPECT_FALSE(result.failures.empty());
}

TEST_F(Tuner, MeasurementsOverruleTheEstimateOnEveryGpu) {
  // The card favours a smaller tile than the model does.
  world.measurement = [](const std::string &region, const Knobs &knobs) {
    return FakeWorld::estimate(region, knobs) *
           (region == "a" && knobs.at("tile") == 64 ? 0.8 : 1.1);
  };
  TuneResult result = run(2, 2);
  EXPECT_EQ(result.finalists.at(0).schedule.regions.at("a"), (Knobs{{"tile", 64}, {"stages", 4}}));
  EXPECT_FALSE(result.finalists.at(0).timing->estimated);
  EXPECT_EQ(world.gpusUsed.size(), 2U);

  // Close calls are checked, then timed in turns with the baselines by the full protocol.
  const TimeRequest &last = world.measurements.back();
  EXPECT_TRUE(last.baselines);
  EXPECT_EQ(last.protocol.trials, 100);
  EXPECT_GT(last.programs.size(), 1U);
  EXPECT_EQ(world.checks.size(), last.programs.size());
}

TEST_F(Tuner, AFaultAHangAndATimeUnderTheFloorAreEachChargedToTheirCandidate) {
  for (auto [planting, status] :
       {std::pair(TrialStatus::Fault, "runtime_error"), std::pair(TrialStatus::Timeout, "timeout"),
        std::pair(TrialStatus::UnderFloor, "policy_violation")}) {
    world.gpuName = status;
    world.onMeasure = planted("a", kBestA, planting);
    TuneResult result = run(1, 1);
    EXPECT_EQ(count(result, status), 1);
    EXPECT_EQ(count(result, "passed"), result.trials - 1);
    EXPECT_DOUBLE_EQ(result.finalists.at(0).timing->mean(), 415);
  }
}

TEST_F(Tuner, AHangIsChargedToItsCandidateUnderAShortBudgetToo) {
  useMadeUpTime(110, 0);
  compiler.onCompile = nullptr;
  world.onCheck = planted("b", kBestB, TrialStatus::Timeout);
  world.onMeasure = planted("a", kBestA, TrialStatus::Timeout);
  TuneResult result = run(1, 1);
  EXPECT_EQ(count(result, "timeout"), 1);
  EXPECT_EQ(result.failures.at(0).verdict.status, "timeout");
  EXPECT_FALSE(result.finalists.empty());
}

TEST_F(Tuner, RunningOutOfMemoryIsNoVerdict) {
  world.onMeasure = planted("a", kBestA, TrialStatus::OutOfMemory);
  TuneResult result = run(1, 1);
  EXPECT_EQ(count(result, "passed"), result.trials);

  world.onMeasure = nullptr;
  world.onCheck = [](auto, auto) { return TrialStatus::OutOfMemory; };
  EXPECT_THAT([&] { run(1, 1); }, ThrowsMessage<Error>(HasSubstr("cannot check the winner")));
  world.onCheck = nullptr;
  EXPECT_EQ(run(1, 1).finalists.at(0).schedule, kBest);
}

TEST_F(Tuner, AShortlistHasTheBestFirstAndTheDefault) {
  Devices devices = world.devices(2);
  std::vector<Compiled> programs = shortlist(compiler, devices, journal, options, 6);
  ASSERT_EQ(programs.size(), 6U);
  EXPECT_EQ(programs.front().schedule, kBest);
  EXPECT_EQ(std::ranges::count(programs, compiler.complete({}, {}), &Compiled::schedule), 1);
}

TEST_F(Tuner, RecordsKeepEstimatesApartAndAMeasurementWins) {
  records::Store store(folder / "store");
  auto record = [&](int gpus) {
    TuneResult result = run(1, gpus);
    Recorder recorder(store, subjectOf(compiler, options.compile),
                      world.devices(1, gpus).first().facts(), {}, records::timestampNow());
    records::Run winner = recorder.runOf(result.finalists.at(0), Json::object());
    store.add(winner);
    return winner;
  };
  options.trialsPerKernel = 1;
  records::Run measured = record(1);
  options.trialsPerKernel = 30;
  records::Run estimated = record(0);
  EXPECT_TRUE(estimated.estimated());
  EXPECT_LT(estimated.latencyNs(), measured.latencyNs());
  EXPECT_NE(estimated.comparisonKey(), measured.comparisonKey());
  EXPECT_THAT(estimated.run.metadata().value("description", ""),
              HasSubstr("full size at batch=2 columns=8 depth=8 rows=8"));
  EXPECT_EQ(measured.environment.spec()["software"],
            (Json{{"compiler", "ptxas release 13.0"},
                  {"driver", "580.65"},
                  {"cudaToolkit", "13.0"},
                  {"libraries", {{"cudnn", "9.19.0"}, {"cublas", "13.1.0"}}}}));
  EXPECT_EQ(findWinner(store, compiler.graph({}), Precision::Eager, "h100-sxm")->runDigest,
            measured.digest());

  records::Submission submission = makeSubmission(
      store, {"https://example.org/kix", std::string(40, 'a'), "MIT", "https://example.org/files"});
  EXPECT_EQ(submission.document["runs"].size(), 1U);
  EXPECT_THAT(submission.document.dump(), Not(HasSubstr("estimate")));
  EXPECT_EQ(submission.artifacts.size(), 4U);
}

/// Seven knobs and 27648 settings, with an optimum that no single change reaches.
TEST(KnobSearch, ComesWithinTwoPercentInThirtyTrials) {
  std::vector<Knob> space{{"m", {32, 64, 128, 256}},       {"n", {32, 64, 128, 256}},
                          {"stages", {2, 3, 4, 5, 6, 8}},  {"cluster", {1, 2, 4}},
                          {"store", {"direct", "staged"}}, {"lead", {0, 1, 2, 3, 4, 5, 6, 7}},
                          {"order", {1, 2, 4, 8, 16, 32}}};
  auto time = [](const Knobs &knobs) {
    auto off = [&](const char *name, double best) {
      return std::abs(std::log2(knobs.at(name).get<double>() / best));
    };
    double area = knobs.at("m").get<double>() * knobs.at("n").get<double>();
    return 100 + 25 * std::abs(std::log2(area / 16384)) + 4 * off("n", 256) + 8 * off("stages", 5) +
           5 * off("cluster", 2) + (knobs.at("store") == "staged" ? 0 : 10) + 0.2 * off("order", 8);
  };
  KnobSearch search(space,
                    {{"m", 128},
                     {"n", 128},
                     {"stages", 4},
                     {"cluster", 1},
                     {"store", "direct"},
                     {"lead", 0},
                     {"order", 4}},
                    [](const Knobs &knobs) { return knobs; });
  for (int trial = 0; trial < 30; ++trial) {
    Knobs knobs = search.nextToEstimate().value();
    search.setEstimate(knobs, time(knobs));
  }
  EXPECT_LE(search.ranking().front().microseconds, 102);
}

TEST(ProgressBar, IsPlainWhenPipedAndOneLineOnATerminal) {
  auto show = [](int columns) {
    std::ostringstream out;
    {
      ProgressBar bar(out, columns, "gemm\033[2J", 600, true);
      bar.update({"graph choices", 1, 1520});
      bar.update({"kernels", 1, 1520});
      bar.update({"kernels", 2, 1520});
    }
    return out.str();
  };
  EXPECT_THAT(show(0), testing::MatchesRegex("gemm \\[2J: 1 trial, best 1.520 ms estimated, "
                                             "[0-9]+ s left: graph choices\n"));
  EXPECT_THAT(show(50), testing::AllOf(HasSubstr("\r\033[K[............] 2 trials, best 1.520 ms"),
                                       Not(HasSubstr("kernels")), Not(HasSubstr("\n"))));
}

} // namespace
} // namespace kix::tune
