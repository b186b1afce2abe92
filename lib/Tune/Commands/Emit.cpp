#include "Common.h"
#include "kix/Emit/PythonModule.h"
#include "kix/Records/Table.h"
#include "kix/Records/Winner.h"
#include "kix/Support/Process.h"

namespace kix::tune {
namespace {

constexpr double kCompileSeconds = 3600;

/// Runs the model's file, with the problem's axes in place of its variables of the same names.
Json recordConstructor(const Path &model, const Axes &axes) {
  Path importer = executableFolder() / "kix-import";
  std::vector<std::string> command{std::filesystem::exists(importer) ? importer : "kix-import",
                                   "--constructor"};
  for (const auto &[axis, value] : axes)
    command.push_back(concat("--set=", axis, "=", value));
  command.push_back(std::filesystem::absolute(model));
  ProcessResult imported = runProcess(command);
  if (!imported.succeeded())
    throw InputError("cannot record the constructor of ", model.string(), ": ",
                     imported.errors.substr(0, imported.errors.find_last_not_of('\n') + 1));
  return parseJson(imported.output, "kix-import's output");
}

void refuseToOverwrite(const Path &file, const std::optional<Path> &source) {
  std::error_code absent;
  if (source && std::filesystem::equivalent(file, *source, absent))
    throw InputError("-o names ", source->string(), ", which is an input");
}

bool failsKernelBench(const Json &report) {
  return std::ranges::any_of(report.value("checks", Json::array()), [](const Json &check) {
    return check.value(Json::json_pointer("/result/kernelbench"), "") == "failed";
  });
}

} // namespace

int emitCommand(const ProblemArguments &arguments, const std::optional<Path> &scheduleFile,
                const std::string &format, const std::optional<Path> &model, const Path &file) {
  for (const std::optional<Path> &source : {{arguments.files.front()}, scheduleFile, model})
    refuseToOverwrite(file, source);
  OpenProblem problem = std::move(openProblems(arguments).front());
  problem.options.gpu = findGpu(arguments.devices.target.value_or("h100-sxm"));
  std::optional<Schedule> schedule = scheduleFile
                                         ? readSchedule(*scheduleFile)
                                         : recordedWinner(records::Store(arguments.store), problem);
  std::string source = scheduleFile ? scheduleFile->string()
                       : schedule   ? "the recorded winner"
                                    : "the default schedule";
  try {
    problem.compiler->complete(problem.options, schedule.value_or(Schedule{}));
  } catch (const IllegalSchedule &error) {
    throw InputError(source, ": ", error.what());
  }
  Compiled compiled = problem.compiler->compile(problem.options, schedule.value_or(Schedule{}),
                                                std::nullopt, kCompileSeconds);

  PythonModuleOptions options{
      .format = format == "torch" ? PythonFormat::Torch : PythonFormat::KernelBench,
      .provenance = {concat("problem: ", problem.graph.name, " at ", Json(problem.graph.axes)),
                     concat("kix ", kixVersion(), " for ", problem.options.gpu.name,
                            ", with --precision ", arguments.precision),
                     concat(source, ": ", toJson(compiled.schedule))}};
  options.constructor = model ? recordConstructor(*model, problem.graph.axes)
                              : constructorNotedIn(readText(problem.file), problem.file.string());
  writeFile(file, emitPythonModule(problem.graph, compiled.program, options));

  if (arguments.json)
    printJson(
        {{"file", file.string()}, {"source", source}, {"schedule", toJson(compiled.schedule)}});
  else
    std::cout << records::printable(concat("Wrote ", file.string(), " with ", source, ".")) << "\n";
  if (scheduleFile || !schedule)
    std::cerr << "note: emitting checks nothing; `kix-tune check` does\n";
  if (options.format != PythonFormat::KernelBench)
    return kSuccess;
  std::optional<records::Winner> winner =
      records::findWinner(records::Store(arguments.store), problem.graph, problem.options.precision,
                          problem.options.gpu.name);
  if (winner && winner->schedule == compiled.schedule && failsKernelBench(winner->check))
    std::cerr << "warning: this schedule is as accurate as eager, but its check says that "
                 "KernelBench's own rule fails; tune with --accept kernelbench\n";
  if (!options.constructor)
    std::cerr << "note: the weights are drawn once each, in the problem's order; if the original's "
                 "constructor does more, name its file with --model\n";
  return kSuccess;
}

} // namespace kix::tune
