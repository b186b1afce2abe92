#include "Trial.h"

#include "kix/Ref/Check.h"
#include "kix/Target/Compiler.h"

#include <csignal>
#include <sys/wait.h>
#include <unistd.h>

namespace kix::fuzz {
namespace {

using Engine = std::mt19937_64;

/// Turns each of about half the knobs, and keeps the turns that leave the schedule legal.
Schedule randomSchedule(const Problem &problem, const CompileOptions &options, Engine &engine) {
  Schedule schedule;
  auto turn = [&](const Knob &knob, const std::string *region) {
    if (knob.choices.empty() || engine() % 2)
      return;
    Schedule turned = schedule;
    (region ? turned.regions[*region] : turned.graph)[knob.name] =
        knob.choices[engine() % knob.choices.size()];
    try {
      problem.complete(options, turned);
      schedule = turned;
    } catch (const IllegalSchedule &) {
      // The knob keeps its default.
    }
  };
  for (const Knob &knob : problem.searchSpace(options, schedule).graph)
    turn(knob, nullptr);
  for (const RegionSpace &region : problem.searchSpace(options, schedule).regions)
    for (const Knob &knob : region.knobs)
      turn(knob, &region.key);
  return schedule;
}

/// Keeps `file` up to date, so that the parent knows the schedule after a crash.
void compileAndCheck(const Graph &graph, uint64_t seed, const TrialOptions &trial, const Path &file) {
  Engine engine(~seed);
  CompileOptions options;
  options.precision = std::array{Precision::Eager, Precision::Fp32, Precision::Tf32}[engine() % 3];
  bool tuned = engine() % 2;
  Json verdict = {{"precision", nameOf(options.precision)}, {"schedule", toJson(Schedule())}};
  writeJson(file, verdict);
  try {
    Problem problem = Problem::parse(test::problemText(graph), graph.name);
    Schedule schedule = tuned ? randomSchedule(problem, options, engine) : Schedule();
    verdict["schedule"] = toJson(schedule);
    writeJson(file, verdict);
    Program program;
    try {
      program = problem.compile(options, schedule).program;
    } catch (const AssemblyError &error) {
      // A turned knob may spill, and a search then passes over it. A default must not.
      if (schedule == Schedule() || !std::strstr(error.what(), "spill"))
        throw;
      verdict["schedule"] = toJson(Schedule());
      program = problem.compile(options, {}).program;
    }
    ref::CheckOptions check{.firstSeed = seed, .examples = {test::specialInputs(graph, seed, false)}};
    if (trial.nonFinite)
      check.examples.push_back(test::specialInputs(graph, seed, true));
    ref::CheckResult result = ref::check(graph, program, *openDevice("sim"), options.precision, check);
    verdict["kind"] = result.status();
    verdict["message"] = result.summary();
  } catch (const std::exception &error) {
    verdict["kind"] = "error";
    verdict["message"] = error.what();
  }
  writeJson(file, verdict);
}

} // namespace

Verdict runTrial(const Graph &graph, uint64_t seed, const TrialOptions &options) {
  TemporaryFolder folder;
  Path file = folder / "verdict.json";
  pid_t child = fork();
  if (child < 0)
    throw Error("cannot start a process");
  if (child == 0) {
    alarm(options.seconds);
    compileAndCheck(graph, seed, options, file);
    std::_Exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  int signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
  Json verdict = readJson(file);
  return {verdict.value("kind", signal == SIGALRM ? "timeout" : "crash"),
          verdict.value("message", signal ? strsignal(signal) : "it exited early"),
          verdict["precision"], verdict["schedule"]};
}

} // namespace kix::fuzz
