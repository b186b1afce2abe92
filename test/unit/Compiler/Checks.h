// Compiles problems, and checks them on the simulator against the reference.
#pragma once

#include "kix/Ref/Check.h"
#include "kix/Target/Compiler.h"

#include <gmock/gmock.h>

namespace kix {

/// A file of several problems, each of which starts a line with `kix.problem`.
inline std::vector<Problem> problemsIn(const std::string &file) {
  std::string text = readText("test/data/" + file);
  std::vector<Problem> problems;
  for (size_t start = text.find("\nkix.problem"); start != std::string::npos;) {
    size_t end = text.find("\nkix.problem", start + 1);
    problems.push_back(Problem::parse(text.substr(start, end - start), file));
    start = end;
  }
  return problems;
}

inline Problem problemIn(const std::string &file, const std::string &name) {
  for (Problem &problem : problemsIn(file))
    if (problem.name() == name)
      return std::move(problem);
  throw InputError(file, " has no problem ", name);
}

inline Problem headline(const std::string &name) {
  return Problem::load("problems/" + name + ".mlir");
}

/// Products as small as a test's would use none by default.
inline Schedule onTensorCores(Schedule schedule = {}) {
  schedule.graph.emplace("*:tensor_cores", true);
  return schedule;
}

inline testing::AssertionResult
isRightAsGiven(const Problem &problem, const CompileOptions &options, const Schedule &schedule) {
  Compiled compiled = problem.compile(options, schedule);
  ref::CheckResult result = ref::check(problem.graph(options.axes), compiled.program,
                                       *openDevice("sim"), options.precision);
  bool spills = std::ranges::any_of(compiled.program.launches, [](const Launch &launch) {
    return launch.localBytes > 64 || launch.wgmmaSerialized;
  });
  if (result.passed() && !spills)
    return testing::AssertionSuccess();
  return testing::AssertionFailure()
         << problem.name() << " at " << Json(options.axes) << ": "
         << (result.passed() ? "spills, or serialises wgmma" : result.summary()) << "\n"
         << toJson(compiled.schedule);
}

/// On the tensor cores unless the schedule says otherwise, and without a schedule by default too.
inline testing::AssertionResult isRight(const Problem &problem, const CompileOptions &options = {},
                                        const Schedule &schedule = {}) {
  testing::AssertionResult result = isRightAsGiven(problem, options, onTensorCores(schedule));
  if (result && schedule == Schedule{} &&
      problem.complete(options, {}) != problem.complete(options, onTensorCores()))
    return isRightAsGiven(problem, options, schedule);
  return result;
}

/// Gives each of `knobs` to every region that has it.
inline Schedule withKnobs(const Problem &problem, const CompileOptions &options,
                          const Knobs &knobs) {
  Schedule schedule = problem.complete(options, onTensorCores());
  for (auto &[key, own] : schedule.regions)
    for (const auto &[name, value] : knobs)
      if (own.contains(name))
        own[name] = value;
  return schedule;
}

/// Gives `value` to every graph choice of one kind.
inline Schedule withChoices(const Problem &problem, const std::string &kind, const Json &value) {
  Schedule schedule = onTensorCores();
  for (const auto &[name, made] : problem.complete({}, schedule).graph)
    if (name.ends_with(":" + kind))
      schedule.graph[name] = value;
  return schedule;
}

} // namespace kix
