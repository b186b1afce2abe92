#include "Common.h"

#include "kix/Records/Winner.h"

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

} // namespace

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
  Axes sets = parseSets(arguments.sets);
  Precision precision = parsePrecision(arguments.precision);
  std::vector<OpenProblem> problems;
  Axes unused = sets;
  for (const Path &file : arguments.files) {
    OpenProblem problem{openCompiler(file), {sets, precision}};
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

std::optional<Schedule> recordedWinner(const records::Store &store, const OpenProblem &problem) {
  std::optional<records::Winner> winner = records::findWinner(
      store, problem.graph, problem.options.precision, problem.options.gpu.name);
  if (!winner)
    return std::nullopt;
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
