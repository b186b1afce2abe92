// Compiles random problems under random schedules, and checks them on the simulator.
#include "Trial.h"

#include "kix/Ref/Reference.h"

#include <CLI/CLI.hpp>

using namespace kix;
using namespace kix::fuzz;

namespace {

struct Options {
  uint64_t first = 0;
  uint64_t count = 100;
  test::RandomOptions problems;
  TrialOptions trials;
  bool reduce = true;
  Path failures, exported;
};

/// For bench/fuzz/against_pytorch.py: the graph, its inputs and the truth.
void exportProblem(const Graph &graph, uint64_t seed, const Path &folder) {
  ref::HostTensors inputs = test::specialInputs(graph, seed, /*nonFinite=*/seed % 4 == 3);
  writeGraph(graph, folder / "graph.json");
  for (const auto &[name, tensor] : inputs)
    writeFile(folder / (name + ".before.bin"), tensor.bytes);
  for (const auto &[name, tensor] : ref::evaluateTruth(graph, inputs))
    writeFile(folder / (name + ".after.bin"), tensor.bytes);
}

void report(const Options &options, Graph graph, uint64_t seed, Verdict verdict) {
  if (options.reduce)
    graph = test::reduceGraph(graph, [&](const Graph &smaller) {
      Verdict again = runTrial(smaller, seed, options.trials);
      if (again.kind == verdict.kind)
        verdict = again;
      return again.kind == verdict.kind;
    });
  std::string text = concat("// ", verdict.kind, " under --precision ", verdict.precision, ": ",
                            verdict.message.substr(0, verdict.message.find('\n')), "\n",
                            test::problemText(graph));
  std::cout << text << "// schedule: " << verdict.schedule.dump() << "\n" << std::endl;
  if (!options.failures.empty()) {
    writeFile(options.failures / (graph.name + ".mlir"), text);
    writeJson(options.failures / (graph.name + ".json"), verdict.schedule);
  }
}

int run(const Options &options) {
  std::map<std::string, int> counts;
  bool failed = false;
  for (uint64_t seed = options.first; seed < options.first + options.count; ++seed) {
    Graph graph = test::randomGraph(seed, options.problems);
    if (!options.exported.empty()) {
      exportProblem(graph, seed, options.exported / graph.name);
      continue;
    }
    Verdict verdict = runTrial(graph, seed, options.trials);
    ++counts[verdict.kind];
    if (verdict.failed())
      report(options, graph, seed, verdict);
    failed |= verdict.failed();
  }
  for (const auto &[kind, count] : counts)
    std::cout << kind << ": " << count << "\n";
  return failed ? kCheckFailed : kSuccess;
}

} // namespace

int main(int argc, char **argv) {
  Options options;
  CLI::App app("Compiles random problems under random schedules and checks them on the simulator.");
  app.add_option("--first", options.first, "The first seed")->capture_default_str();
  app.add_option("--count", options.count, "How many problems")->capture_default_str();
  app.add_option("--ops", options.problems.mostOps, "The most steps in a problem")
      ->check(CLI::Range(1, 1000))
      ->capture_default_str();
  app.add_option("--elements", options.problems.mostElements, "About the largest tensor")
      ->check(CLI::Range(100, 1 << 24))
      ->capture_default_str();
  app.add_option("--seconds", options.trials.seconds, "The time limit for one problem")
      ->check(CLI::PositiveNumber)
      ->capture_default_str();
  app.add_flag("--non-finite", options.trials.nonFinite, "Also try infinite and NaN inputs");
  app.add_flag("!--no-reduce", options.reduce, "Report a failing problem whole");
  app.add_option("--failures", options.failures, "Keep each failing problem and schedule here");
  app.add_option("--export", options.exported, "Only write the problems and their truth here");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError &error) {
    return app.exit(error) == 0 ? kSuccess : kBadInput;
  }
  return runTool("kix-fuzz", [&] { return run(options); });
}
