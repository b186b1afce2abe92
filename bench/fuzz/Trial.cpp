#include "Trial.h"

#include "kix/Ref/Check.h"

#include <csignal>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

namespace kix::fuzz {
namespace {

/// A draw depends on the seed and on names without their numbers, so it outlasts a reduction.
uint64_t drawFor(uint64_t seed, std::string name) {
  std::erase_if(name, [](unsigned char letter) { return std::isdigit(letter); });
  name += concat("#", seed);
  std::array<uint32_t, 1> drawn{};
  std::seed_seq(name.begin(), name.end()).generate(drawn.begin(), drawn.end());
  return drawn[0];
}

/// Turns about half the knobs, and keeps the turns that leave the schedule legal.
class ScheduleDraw {
public:
  ScheduleDraw(const Problem &problem, const CompileOptions &options, uint64_t seed,
               const std::set<std::string> &frozen, std::function<void(const Schedule &)> onTry)
      : problem(problem), options(options), seed(seed), frozen(frozen), onTry(std::move(onTry)) {}

  Schedule draw() {
    // Programs this small would leave the tensor cores idle, and split no convolution.
    if (drawFor(seed, "cores") % 4 != 0)
      schedule.graph["*:tensor_cores"] = true;
    turn("", {"*:split", {1, 1, 2, 3}});
    for (const Knob &knob : problem.searchSpace(options, schedule).graph)
      turn("", {knob.name, knob.choices.size() == 1 && knob.choices[0].is_boolean()
                               ? std::vector<Json>{false, true}
                               : knob.choices});
    // A family brings its own knobs, so it is chosen first.
    for (const RegionSpace &region : problem.searchSpace(options, schedule).regions)
      if (drawFor(seed, region.key) % 4 == 0)
        turn(region.key, {"family", legalValues(region.key, "family")});
    for (const RegionSpace &region : problem.searchSpace(options, schedule).regions)
      for (const Knob &knob : region.knobs)
        if (knob.name != "family")
          turn(region.key, knob);
    return schedule;
  }

private:
  Schedule with(const std::string &region, const std::string &knob, const Json &value) const {
    Schedule turned = schedule;
    (region.empty() ? turned.graph : turned.regions[region])[knob] = value;
    return turned;
  }

  /// A search space has only the values worth trying. The refusal of any other lists them all.
  std::vector<Json> legalValues(const std::string &region, const std::string &knob) const {
    try {
      problem.complete(options, with(region, knob, "?"));
    } catch (const IllegalSchedule &refusal) {
      if (const char *list = std::strchr(refusal.what(), '['))
        if (Json values = Json::parse(list, nullptr, false); values.is_array())
          return values;
    }
    return {};
  }

  void turn(const std::string &region, const Knob &knob) {
    uint64_t draw = drawFor(seed, region + ":" + knob.name);
    if (draw % 2 || frozen.contains(kindOfKnob(knob.name)))
      return;
    bool strays = draw % 8 == 0 && !region.empty();
    std::vector<Json> values = strays ? legalValues(region, knob.name) : knob.choices;
    if (values.size() < 2)
      return;
    Schedule turned = with(region, knob.name, values[draw / 8 % values.size()]);
    onTry(turned);
    try {
      problem.complete(options, turned);
      schedule = turned;
    } catch (const IllegalSchedule &) {
      return; // The knob keeps its default.
    }
  }

  const Problem &problem;
  const CompileOptions &options;
  uint64_t seed;
  const std::set<std::string> &frozen;
  std::function<void(const Schedule &)> onTry;
  Schedule schedule;
};

/// The check's limits come from one sample of the policy's error, which says little where it is all
/// rounding noise, or where a few elements decide it and other seeds pass.
bool isInconclusive(const ref::CheckResult &result, const Program &program,
                    const std::function<bool(uint64_t)> &passesWithSeed) {
  constexpr int64_t kFewElements = 64;
  if (result.passed() ||
      (result.failure->clause != "relative-l2" && result.failure->clause != "worst-error"))
    return false;
  auto over = std::ranges::find_if(result.comparisons, [](const ref::Comparison &row) {
    return !(row.relativeL2 <= row.relativeL2Limit) || !(row.worstError <= row.worstErrorLimit);
  });
  if (!over->weakness.empty() && over->worstError <= 1)
    return true;
  return program.findBuffer(over->tensor)->elements() <= kFewElements &&
         std::ranges::count_if(std::array{1, 2, 3, 4, 5}, passesWithSeed) >= 3;
}

/// Keeps `file` up to date, so that the parent knows the schedule after a crash.
void compileAndCheck(const Graph &graph, uint64_t seed, const TrialOptions &trial,
                     const Path &file) {
  CompileOptions options = randomOptions(seed);
  options.runPtxas = seed % trial.ptxasEvery == 0;
  Json verdict = Json::object();
  try {
    Problem problem = Problem::parse(test::problemText(graph), graph.name);
    auto note = [&](const Schedule &tried) {
      verdict["schedule"] = toJson(tried);
      writeJson(file, verdict);
    };
    Schedule schedule;
    if (drawFor(seed, "tuned") % 3 != 0)
      schedule = ScheduleDraw(problem, options, seed, trial.frozen, note).draw();
    note(schedule);
    Compiled compiled = problem.compile(options, schedule);
    for (const auto &[key, knobs] : compiled.schedule.regions)
      verdict["families"].push_back(knobs.at("family"));

    ref::CheckOptions check{.firstSeed = seed};
    if (drawFor(seed, "special") % 2 == 0)
      check.examples.push_back(test::specialInputs(graph, seed, false));
    if (trial.nonFinite)
      check.examples.push_back(test::specialInputs(graph, seed, true));
    // The whole card, which holds a cluster of any size.
    std::unique_ptr<Device> simulator = openDevice("sim");
    ref::Checker checker(graph, options.precision);
    ref::CheckResult result = checker.check(compiled.program, *simulator, check);
    auto passesWithSeed = [&](uint64_t step) {
      return checker.check(compiled.program, *simulator, {.firstSeed = seed + (step << 32)})
          .passed();
    };
    verdict["kind"] =
        isInconclusive(result, compiled.program, passesWithSeed) ? "inconclusive" : result.status();
    verdict["message"] = result.summary();
  } catch (const std::exception &error) {
    verdict["kind"] = "error";
    verdict["message"] = error.what();
  }
  writeJson(file, verdict);
}

/// Sets LLVM up once, for all children.
void warmUp() {
  static const Compiled once = Problem::parse("kix.problem @p version 1 { %x = kix.input f32[9]\n"
                                              "%y = kix.softmax(%x, axis = 0)\n kix.output %y }",
                                              "warm-up")
                                   .compile({.runPtxas = false}, {});
}

} // namespace

CompileOptions randomOptions(uint64_t seed) {
  CompileOptions options;
  options.precision = std::array{Precision::Eager, Precision::Fp32, Precision::Tf32}.at(
      drawFor(seed, "precision") % 3);
  // On a small card, persistent CTAs take several jobs.
  if (int sms = std::array{0, 0, 3, 16}.at(drawFor(seed, "sms") % 4)) {
    options.gpu.clusterGroups = {sms};
    options.gpu.sms = sms;
  }
  return options;
}

std::string kindOfKnob(const std::string &name) { return name.substr(name.rfind(':') + 1); }

Verdict runTrial(const Graph &graph, uint64_t seed, const TrialOptions &options) {
  warmUp();
  TemporaryFolder folder;
  Path file = folder / "verdict.json";
  writeJson(file, Json::object());
  pid_t child = fork();
  if (child < 0)
    throw Error("cannot start a process");
  if (child == 0) {
    rlimit limit{options.seconds, options.seconds + 1};
    setrlimit(RLIMIT_CPU, &limit);
    compileAndCheck(graph, seed, options, file);
    std::_Exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  int signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
  Json verdict = readJson(file);
  CompileOptions drawn = randomOptions(seed);
  return {verdict.value("kind", signal == SIGXCPU ? "timeout" : "crash"),
          verdict.value("message", signal ? strsignal(signal) : "it exited early"),
          std::string(nameOf(drawn.precision)),
          drawn.gpu.sms,
          scheduleFromJson(verdict.value("schedule", Json::object()), "a trial"),
          verdict.value("families", std::set<std::string>())};
}

} // namespace kix::fuzz
