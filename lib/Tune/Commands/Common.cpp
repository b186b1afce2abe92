#include "Common.h"

#include "kix/Records/Winner.h"
#include "kix/Ref/HostTensor.h"

#include <charconv>
#include <csignal>

namespace kix::tune {
namespace {

std::atomic<bool> interrupted = false;

Axes parseSets(const std::vector<std::string> &sets) {
  Axes axes;
  for (const std::string &set : sets) {
    size_t mark = set.find('=');
    const char *end = set.data() + set.size();
    int64_t value = 0;
    bool valid = mark != std::string::npos && mark > 0;
    if (valid) {
      auto [stop, error] = std::from_chars(set.data() + mark + 1, end, value);
      valid = error == std::errc() && stop == end;
    }
    if (!valid)
      throw InputError("--set takes AXIS=VALUE with a whole number, not '", set, "'");
    axes[set.substr(0, mark)] = value;
  }
  return axes;
}

Path shippedProblemsFolder() {
  return executableFolder().parent_path() / "share" / "kix" / "problems";
}

/// A bare name that is no file may be a shipped problem's.
Path locate(const Path &file) {
  std::error_code unknown;
  Path shipped = shippedProblemsFolder() / (file.string() + ".mlir");
  bool isName = !file.has_parent_path() && !std::filesystem::exists(file, unknown);
  return isName && std::filesystem::exists(shipped, unknown) ? shipped : file;
}

} // namespace

std::vector<Path> shippedProblems() {
  std::set<Path> files;
  std::error_code absent;
  for (const auto &entry : std::filesystem::directory_iterator(shippedProblemsFolder(), absent))
    if (entry.path().extension() == ".mlir")
      files.insert(entry.path());
  if (files.empty())
    throw InputError("there are no problems in ", shippedProblemsFolder().string());
  return {files.begin(), files.end()};
}

double parseSeconds(const std::string &text, const std::string &flag) {
  static const std::map<std::string, double> units{{"", 1},   {"s", 1},    {"ms", 1e-3},
                                                   {"m", 60}, {"min", 60}, {"h", 3600}};
  double value = 0;
  auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  auto unit = units.find(stop);
  if (error != std::errc() || unit == units.end() || !(value >= 0 && value < 1e9))
    throw InputError(flag, " takes a time such as 90s, 5m or 1h, not '", text, "'");
  return value * unit->second;
}

std::vector<OpenProblem> openProblems(const ProblemArguments &arguments) {
  if (arguments.files.empty())
    throw InputError("name a problem's FILE, or give --shipped; see kix-tune --help");
  Axes sets = parseSets(arguments.sets);
  Precision precision = parsePrecision(arguments.precision);
  std::vector<OpenProblem> problems;
  Axes unused = sets;
  for (const Path &file : arguments.files) {
    OpenProblem problem{openCompiler(locate(file)), locate(file), {sets, precision}};
    if (arguments.files.size() > 1) {
      Axes own = problem.compiler->axes();
      std::erase_if(problem.options.axes,
                    [&](const auto &set) { return !own.contains(set.first); });
    }
    problem.graph = problem.compiler->graph(problem.options.axes);
    problem.compiler->ptxasVersion();
    for (const auto &[axis, value] : problem.options.axes)
      unused.erase(axis);
    problems.push_back(std::move(problem));
  }
  if (!unused.empty())
    throw InputError("--set: unknown axis '", unused.begin()->first, "'; none of the ",
                     problems.size(), " problems has it");
  return problems;
}

Demands demandsOf(const ProblemArguments &arguments, const Graph &graph) {
  Demands demands = arguments.tuning.demands;
  if (!arguments.example)
    return demands;
  if (arguments.files.size() > 1)
    throw InputError("--example goes with one problem, not ", arguments.files.size());
  std::error_code failure;
  for (const auto &entry : std::filesystem::directory_iterator(*arguments.example, failure)) {
    const Path &file = entry.path();
    if (file.extension() != ".bin")
      continue;
    auto port = std::ranges::find(graph.ports, file.stem().string(), &Port::name);
    if (port == graph.ports.end() || port->role == Role::Output)
      throw InputError(file.string(), ": ", graph.name, " reads no ", file.stem().string());
    const GraphTensor &type = graph.tensors[port->tensor];
    const std::string &bytes = demands.example[port->name] = readFile(file);
    if (int64_t size = ref::elementsOf(type.shape) * byteSize(type.dtype);
        std::ssize(bytes) != size)
      throw InputError(file.string(), ": has ", bytes.size(), " bytes, but ", describe(type),
                       " takes ", size);
  }
  if (demands.example.empty())
    throw InputError("--example: ", arguments.example->string(), ": ",
                     failure ? failure.message() : "it holds no NAME.bin");
  return demands;
}

std::optional<Schedule> recordedWinner(const records::Store &store, const OpenProblem &problem,
                                       Json *check) {
  std::optional<records::Winner> winner = records::findWinner(
      store, problem.graph, problem.options.precision, problem.options.gpu.name);
  if (!winner)
    return std::nullopt;
  if (check)
    *check = winner->check;
  try {
    return problem.compiler->complete(problem.options, winner->schedule);
  } catch (const IllegalSchedule &error) {
    std::cerr << "warning: passing over the recorded winner " << winner->file.string() << ": "
              << error.what() << "\n";
    return std::nullopt;
  }
}

const std::atomic<bool> &catchInterrupts() {
  struct sigaction action{};
  action.sa_handler = [](int) { interrupted = true; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
  return interrupted;
}

void printJson(const Json &document) {
  std::cout << document.dump(2, ' ', false, Json::error_handler_t::replace) << std::endl;
}

} // namespace kix::tune
