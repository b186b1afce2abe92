#include "kix/Tune/Commands.h"

#include <CLI/CLI.hpp>
#include <csignal>
#include <sched.h>

using namespace kix;
using namespace kix::tune;

namespace {

struct Arguments : ProblemArguments {
  std::vector<std::string> words; ///< Files or selectors.
  std::string output;
  std::string format = "table";
  std::optional<Path> schedule;
  std::optional<Path> model;
  bool shipped = false;
  int candidates = 8;
  records::ExportOptions submission;
};

int usableCores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

CLI::Option *addText(CLI::App *command, const char *name, const char *type, const char *help,
                     const std::function<void(const std::string &)> &take) {
  return command->add_option_function<std::string>(name, take, help)->type_name(type);
}

CLI::App *addCommand(CLI::App &app, Arguments &arguments, const char *name, const char *help) {
  CLI::App *command = app.add_subcommand(name, help);
  addText(command, "--store", "DIR", "The store (default: .kix, over the shipped manifests)",
          [&](const std::string &folder) { arguments.store = folder; });
  command->add_flag("--json", arguments.json, "Print one JSON document");
  return command;
}

void addProblemOptions(CLI::App *command, Arguments &arguments) {
  command->add_option("FILE", arguments.words, "A problem's file, or a shipped problem's name")
      ->required();
  command->add_option("--set", arguments.sets, "Override an axis; repeatable")
      ->type_name("AXIS=VALUE")
      ->allow_extra_args(false);
  command->add_option("--precision", arguments.precision, "eager (default), fp32 or tf32");
  addText(command, "--target", "CARD", "h100-sxm or h100-pcie (default: the GPU's, else h100-sxm)",
          [&](const std::string &target) { arguments.devices.target = target; });
}

void addDeviceOptions(CLI::App *command, Arguments &arguments) {
  command->add_option("--device", arguments.devices.device,
                      "auto (default), sim, cuda (every GPU) or cuda:N");
  addText(command, "--max-memory", "SIZE", "The most GPU memory to use, such as 20GiB",
          [&](const std::string &size) { arguments.devices.maxMemory = parseBytes(size); });
}

void addCheckOptions(CLI::App *command, Arguments &arguments) {
  addText(command, "--accept", "RULE", "kernelbench: also be within 1e-4 of eager itself",
          [&](const std::string &rule) {
            arguments.tuning.demands.kernelBench = rule == "kernelbench";
          })
      ->check(CLI::IsMember({"kix", "kernelbench"}));
  addText(command, "--example", "DIR", "Also check on these values: NAME.bin for each tensor",
          [&](const std::string &folder) { arguments.example = folder; });
}

void addSearchOptions(CLI::App *command, Arguments &arguments) {
  command->get_option("FILE")->required(false);
  command->add_flag("--shipped", arguments.shipped, "Add the problems that come with kix");
  TuneOptions &tuning = arguments.tuning;
  addText(command, "--budget", "TIME",
          "For each problem (default: 60s); 0: no search, and no limit on the check",
          [&](const std::string &time) { tuning.budgetSeconds = parseSeconds(time, "--budget"); });
  addText(command, "--trial-timeout", "TIME", "For one trial (default: 2m)",
          [&](const std::string &time) {
            tuning.trialSeconds = parseSeconds(time, "--trial-timeout");
          });
  command->add_option("--trials", tuning.trialsPerKernel, "The most for one kernel (default: 30)")
      ->check(CLI::Range(1, 1000));
  command
      ->add_option("-j,--jobs", arguments.devices.simulators,
                   "Candidates to compile at once (default: one a core, up to 16)")
      ->check(CLI::Range(1, 256));
}

void addOutput(CLI::App *command, Arguments &arguments, const char *type, const char *help) {
  command->add_option("-o,--output", arguments.output, help)->type_name(type)->required();
}

void addSelectors(CLI::App *command, Arguments &arguments) {
  command->add_option("WHICH", arguments.words,
                      "A problem, or the start of a run's digest or a group's key");
}

using Actions = std::map<const CLI::App *, std::function<int()>>;

void addTuningCommands(CLI::App &app, Arguments &arguments, Actions &actions) {
  CLI::App *run =
      addCommand(app, arguments, "run", "Tune problems, and check and record the winners");
  addProblemOptions(run, arguments);
  addDeviceOptions(run, arguments);
  addCheckOptions(run, arguments);
  addSearchOptions(run, arguments);
  actions[run] = [&] { return runCommand(arguments); };

  CLI::App *check = addCommand(app, arguments, "check", "Check one schedule against float64");
  addProblemOptions(check, arguments);
  check->get_option("FILE")->expected(1)->allow_extra_args(false);
  addDeviceOptions(check, arguments);
  addCheckOptions(check, arguments);
  addText(check, "--schedule", "FILE", "Default: the recorded winner, else the default schedule",
          [&](const std::string &file) { arguments.schedule = file; });
  check->add_option("--seed", arguments.tuning.demands.seed, "Of the first draw (default: 0)")
      ->check(CLI::Range(0, 1'000'000'000));
  addText(check, "--effort", "TIME",
          "The most for one run on the simulator, roughly (default: 12s)",
          [&](const std::string &time) {
            arguments.tuning.demands.effortSeconds = parseSeconds(time, "--effort");
          });
  actions[check] = [&] { return checkCommand(arguments, arguments.schedule); };

  CLI::App *pack =
      addCommand(app, arguments, "pack", "Put the best candidates in a folder for a GPU machine");
  addProblemOptions(pack, arguments);
  addSearchOptions(pack, arguments);
  addOutput(pack, arguments, "DIR", "The pack");
  pack->add_option("--candidates", arguments.candidates, "For each problem (default: 8)")
      ->check(CLI::Range(1, 1000));
  actions[pack] = [&] { return packCommand(arguments, arguments.output, arguments.candidates); };

  CLI::App *emit = addCommand(app, arguments, "emit",
                              "Write the winner as a Python file that needs only PyTorch");
  addProblemOptions(emit, arguments);
  emit->get_option("FILE")->expected(1)->allow_extra_args(false);
  addOutput(emit, arguments, "FILE", "The Python file");
  emit->add_option("--format", arguments.format,
                   "The class: CompiledModel, or KernelBench's ModelNew")
      ->check(CLI::IsMember({"torch", "kernelbench"}))
      ->required();
  addText(emit, "--schedule", "FILE", "Default: the recorded winner, else the default schedule",
          [&](const std::string &file) { arguments.schedule = file; });
  addText(emit, "--model", "FILE", "The model's Python file, whose constructor's draws to repeat",
          [&](const std::string &file) { arguments.model = file; });
  actions[emit] = [&] {
    return emitCommand(arguments, arguments.schedule, arguments.format, arguments.model,
                       arguments.output);
  };

  // The tuner's own child; an empty group hides it.
  CLI::App *compile = app.add_subcommand("compile")->group("");
  compile->add_option("FOLDER", arguments.output)->required();
  actions[compile] = [&] {
    serveCompile(arguments.output);
    return kSuccess;
  };
}

void addRecordCommands(CLI::App &app, Arguments &arguments, Actions &actions) {
  CLI::App *rank = addCommand(app, arguments, "rank", "Rank the runs of each comparison group");
  addSelectors(rank, arguments);
  actions[rank] = [&] { return rankCommand(arguments, arguments.words); };

  CLI::App *compare =
      addCommand(app, arguments, "compare", "Show speed-ups, or what keeps runs apart");
  addSelectors(compare, arguments);
  compare->add_option("--format", arguments.format, "Default: table")
      ->check(CLI::IsMember({"table", "markdown", "csv", "json"}));
  actions[compare] = [&] { return compareCommand(arguments, arguments.words, arguments.format); };

  CLI::App *report = addCommand(app, arguments, "report", "Write one HTML page of the runs");
  addSelectors(report, arguments);
  addOutput(report, arguments, "FILE", "The page");
  actions[report] = [&] { return reportCommand(arguments, arguments.words, arguments.output); };

  CLI::App *reader = addCommand(app, arguments, "import", "Add runs to the store");
  reader
      ->add_option("FILE", arguments.words,
                   "A pack's results, a run file, a submission, a run page or KernelBench timings")
      ->required();
  actions[reader] = [&] { return importCommand(arguments, arguments.files); };

  CLI::App *writer = addCommand(app, arguments, "export", "Write a KernelIndex submission");
  records::ExportOptions &submission = arguments.submission;
  addOutput(writer, arguments, "FILE", "Ends in .json or .yaml");
  writer->add_option("--repository", submission.repository, "The https address of kix's source");
  writer->add_option("--commit", submission.commit, "The commit that kix was built from");
  writer->add_option("--license", submission.license, "The kernels' licence, as SPDX names it");
  writer->add_option("--artifacts-url", submission.artifactsUrl,
                     "The https address where the samples, schedules and PTX will be");
  writer->add_flag("--own", submission.ownOnly, "Leave out imported runs");
  actions[writer] = [&] { return exportCommand(arguments, submission, arguments.output); };
}

} // namespace

int main(int argc, char **argv) {
  return runTool("kix-tune", [&]() -> int {
    // A file that passes its size limit is then a failed write, with a message.
    std::signal(SIGXFSZ, SIG_IGN);
    CLI::App app("Searches for a problem's fastest schedule, checks it, and keeps ranked records.",
                 "kix-tune");
    app.require_subcommand(1);
    app.set_version_flag("--version", concat("kix ", kixVersion()));
    Arguments arguments;
    arguments.devices.simulators = std::min(usableCores(), 16);
    Actions actions;
    addTuningCommands(app, arguments, actions);
    addRecordCommands(app, arguments, actions);
    try {
      app.parse(argc, argv);
    } catch (const CLI::Success &request) {
      return app.exit(request);
    } catch (const CLI::ParseError &error) {
      if (app.get_subcommands().empty() && argc > 1)
        throw InputError("unknown command '", argv[1], "'; see kix-tune --help");
      throw InputError(error.what(), "; see kix-tune --help");
    }
    arguments.files.assign(arguments.words.begin(), arguments.words.end());
    if (arguments.shipped)
      std::ranges::copy(shippedProblems(), std::back_inserter(arguments.files));
    return actions.at(app.get_subcommands().front())();
  });
}
