// kix-run: checks and times compiled programs. It needs no MLIR, so a pack can carry it.

#include "kix/Runtime/PackRun.h"
#include "kix/Support/Folder.h"
#include "kix/Worker/Serve.h"

#include <CLI/CLI.hpp>
#include <csignal>
#include <sys/stat.h>
#include <unistd.h>

using namespace kix;

namespace {

volatile std::sig_atomic_t interrupted = 0;

struct Arguments {
  std::string device = "auto";
  std::string target = "h100-sxm";
  std::string maxMemory;
  std::string shard = "0/1";
  std::string pack;
  std::string output;
  std::vector<std::string> cases;
  PackRunOptions run;
  bool json = false;

  WorkerOptions worker() const {
    WorkerOptions options = run.worker;
    options.device = device;
    options.deviceOptions = {.gpu = findGpu(target),
                             .maxMemory = maxMemory.empty() ? 0 : parseBytes(maxMemory)};
    options.executable = std::filesystem::read_symlink("/proc/self/exe");
    options.cancelled = [] { return interrupted != 0; };
    return options;
  }
};

void printJson(const Json &document) {
  std::cout << document.dump(2, ' ', false, Json::error_handler_t::replace) << "\n";
}

int showDevice(const Arguments &arguments) {
  DeviceFacts facts = Worker(arguments.worker()).facts();
  if (arguments.json) {
    printJson(toJson(facts));
    return kSuccess;
  }
  std::cout << describe(facts) << "\n";
  if (!facts.simulated)
    for (const auto &[name, version] : {std::pair{"NVML driver", facts.driverVersion},
                                        {"cuDNN", facts.cudnnVersion},
                                        {"cuBLAS", facts.cublasVersion}})
      std::cout << name << ": " << (version.empty() ? "not found" : version) << "\n";
  return kSuccess;
}

int timeCases(const Arguments &arguments) {
  TimeRequest request{.protocol = arguments.run.protocol};
  for (const std::string &folder : arguments.cases)
    request.programs.push_back(readCase(folder));
  Worker worker(arguments.worker());
  std::cerr << "device: " << describe(worker.facts()) << "\n";
  std::vector<TrialResult> trials = worker.time(request, arguments.run.seconds).programs;
  for (size_t index = 0; index < trials.size(); ++index)
    if (trials[index].status == TrialStatus::Refused)
      throw InputError(arguments.cases[index], ": ", trials[index].reason);

  Json cases = Json::array();
  for (size_t index = 0; index < trials.size(); ++index) {
    cases.push_back(toJson(trials[index]));
    cases.back()["case"] = arguments.cases[index];
    if (arguments.json)
      continue;
    std::cout << arguments.cases[index] << ": " << describe(trials[index]) << "\n";
    if (trials[index].timing)
      for (const std::string &warning : trials[index].timing->warnings)
        std::cout << "  warning: " << warning << "\n";
  }
  if (arguments.json)
    printJson({{"device", toJson(worker.facts())}, {"cases", cases}});
  return std::ranges::all_of(trials, &TrialResult::passed) ? kSuccess : kCheckFailed;
}

void parseShard(const std::string &text, PackRunOptions &options) {
  std::istringstream fields(text);
  char slash = 0;
  if (!(fields >> options.shard >> slash >> options.shards) || slash != '/' || !fields.eof())
    throw InputError("--shard takes I/N, such as 0/4, not '", text, "'");
}

int runWholePack(const Arguments &arguments) {
  Path folder = arguments.pack.empty() ? executableFolder() : Path(arguments.pack);
  PackRunOptions options = arguments.run;
  options.worker = arguments.worker();
  parseShard(arguments.shard, options);
  options.resultsFile = arguments.output;
  if (arguments.output.empty())
    options.resultsFile =
        pathInside(folder, options.shards == 1 ? "results.json"
                                               : concat("results-", options.shard, "-of-",
                                                        options.shards, ".json"));
  Path file = std::filesystem::absolute(options.resultsFile);
  options.casesFolder = pathInside(file.parent_path(), file.stem().concat("-cases"));
  if (std::filesystem::exists(options.resultsFile))
    throw InputError(options.resultsFile.string(), " exists; move it, or name another with -o");

  PackResults results = runPack(readPack(folder), options, std::cerr);
  std::ostream &summary = arguments.json ? std::cerr : std::cout;
  bool eachHasOne = true;
  for (const ProblemResults &problem : results.problems) {
    summary << summarise(problem) << "\n";
    eachHasOne &= bestOf(problem) != nullptr;
  }
  summary << "results: " << options.resultsFile.string() << "\n";
  if (arguments.json)
    printJson(toJson(results));
  return eachHasOne ? kSuccess : kCheckFailed;
}

int serveParent() {
  struct stat input{};
  if (fstat(STDIN_FILENO, &input) != 0 || !S_ISSOCK(input.st_mode))
    throw InputError("'serve' is for kix's own use: its standard input must be a socket");
  return serve(STDIN_FILENO);
}

void addDeviceOptions(CLI::App &command, Arguments &arguments) {
  command.add_option("--device", arguments.device, "auto, cuda, cuda:N or sim");
  command.add_option("--target", arguments.target, "The card that the simulator stands for");
  command.add_flag("--json", arguments.json, "Print one JSON document");
}

void addTimingOptions(CLI::App &command, Arguments &arguments) {
  addDeviceOptions(command, arguments);
  const CLI::AsNumberWithUnit seconds(
      std::map<std::string, double>{{"s", 1}, {"m", 60}, {"h", 3600}});
  const CLI::Range sensible(0.001, 1e7);
  PackRunOptions &run = arguments.run;
  command.add_option("--time-limit", run.seconds, "For everything, such as 90s or 20m")
      ->transform(seconds)
      ->check(sensible);
  command.add_option("--run-limit", run.worker.runSeconds, "A longer run on a GPU has hung")
      ->transform(seconds)
      ->check(sensible);
  command.add_option("--trials", run.protocol.trials, "Timed runs of each program");
  command.add_option("--max-memory", arguments.maxMemory, "The most to allocate, such as 20GiB");
}

} // namespace

int main(int argc, char **argv) {
  return runTool("kix-run", [&]() -> int {
    Arguments arguments;
    CLI::App app("Checks and times programs that kix has compiled.", "kix-run");
    app.require_subcommand(1)->option_defaults()->always_capture_default();

    CLI::App *pack = app.add_subcommand("pack", "Check and time a pack, and write its results");
    pack->add_option("folder", arguments.pack, "By default, the folder that holds kix-run");
    pack->add_option("-o,--output", arguments.output, "By default, results.json in the pack");
    pack->add_option("--shard", arguments.shard, "I/N: run part I of N, counting from 0");
    pack->add_option("--finalists", arguments.run.finalists, "How many to time with the baselines")
        ->check(CLI::Range(1, 1000));
    addTimingOptions(*pack, arguments);

    CLI::App *time = app.add_subcommand("time", "Time cases in turns, without checking them");
    time->add_option("cases", arguments.cases, "Folders with case.json")->required();
    addTimingOptions(*time, arguments);

    CLI::App *device = app.add_subcommand("device", "Describe the device and its libraries");
    addDeviceOptions(*device, arguments);

    CLI::App *worker = app.add_subcommand("serve")->group("");

    try {
      app.parse(argc, argv);
    } catch (const CLI::ParseError &error) {
      return app.exit(error) == 0 ? kSuccess : kBadInput;
    }
    if (*worker)
      return serveParent();
    for (int signal : {SIGINT, SIGTERM})
      std::signal(signal, [](int) { interrupted = 1; });
    if (*pack)
      return runWholePack(arguments);
    return *time ? timeCases(arguments) : showDevice(arguments);
  });
}
