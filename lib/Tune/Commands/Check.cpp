#include "kix/Tune/Check.h"

#include "Common.h"
#include "kix/Records/Table.h"

namespace kix::tune {

int checkCommand(const ProblemArguments &arguments, const std::optional<Path> &scheduleFile) {
  OpenProblem problem = std::move(openProblems(arguments).front());
  Demands demands = demandsOf(arguments, problem.graph);
  std::optional<Schedule> schedule;
  if (scheduleFile)
    schedule = readSchedule(*scheduleFile);
  DeviceChoice choice = arguments.devices;
  choice.simulators = choice.mostGpus = 1;
  Devices devices = openDevices(choice);
  problem.options.gpu = devices.target;
  if (!schedule)
    schedule = recordedWinner(records::Store(arguments.store), problem);

  std::string source = "the default schedule";
  if (schedule)
    source = scheduleFile ? scheduleFile->string() : "the recorded winner";
  Schedule complete;
  try {
    complete = problem.compiler->complete(problem.options, schedule.value_or(Schedule{}));
  } catch (const IllegalSchedule &error) {
    throw InputError(source, ": ", error.what());
  }

  std::cerr << "Checking " << source << " on " << devices.description << ".\n";
  Trial verdict;
  try {
    Compiled compiled = problem.compiler->compile(problem.options, complete, std::nullopt, 3600);
    verdict = checkSchedule(*problem.compiler, problem.options, compiled, devices.first(), demands,
                            kCheckSeconds * std::max(demands.effortSeconds / kEffortSeconds, 1.0));
  } catch (const AssemblyError &error) {
    verdict = {"compile_error", error.what()};
  }
  if (!verdict.decided())
    throw Error("cannot check ", problem.graph.name, ": ", verdict.reason);

  if (arguments.json) {
    Json document = verdict.details;
    document.update({{"problem", problem.graph.name},
                     {"status", verdict.status},
                     {"reason", verdict.reason},
                     {"device", devices.first().facts().device},
                     {"schedule", toJson(complete)}});
    printJson(document);
  } else {
    std::cout << records::printable(concat(problem.graph.name, ": ", verdict.status,
                                           verdict.passed() ? "" : ": ", verdict.reason))
              << "\n";
    for (const std::string &line : summarize(verdict.details))
      std::cout << "  " << records::printable(line) << "\n";
  }
  return verdict.passed() ? kSuccess : kCheckFailed;
}

} // namespace kix::tune
