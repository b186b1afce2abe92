// Compiles random problems under random schedules, and checks them on the simulator.
#include "Mutation.h"
#include "Trial.h"

#include "kix/Ref/Reference.h"
#include "kix/Runtime/Timing.h"

#include <CLI/CLI.hpp>

using namespace kix;
using namespace kix::fuzz;

namespace {

struct Options {
  uint64_t first = 0;
  uint64_t count = 100;
  std::vector<Path> files;
  test::RandomOptions problems;
  TrialOptions trials;
  bool reduce = true;
  size_t mutants = 0;
  Path failures, exported;
};

/// One of the files at small random axes, or else a random problem.
Graph drawProblem(const Options &options, uint64_t seed) {
  if (options.files.empty())
    return test::randomGraph(seed, options.problems);
  constexpr double kFlopsPerElement = 1000, kBytesPerElement = 64;
  Problem problem = Problem::load(options.files[seed % options.files.size()]);
  auto elements = static_cast<double>(options.problems.mostElements);
  Graph graph;
  test::randomAxes(seed, problem.axes(), [&](const Axes &axes) {
    try {
      graph = problem.graph(axes);
    } catch (const InputError &) {
      return false;
    }
    Work work = ref::workAsWritten(graph);
    return work.flops <= kFlopsPerElement * elements && work.bytes <= kBytesPerElement * elements;
  });
  graph.name += concat("_", seed);
  return graph;
}

/// For bench/fuzz/against_pytorch.py: the graph, its inputs and the truth.
void exportProblem(const Graph &graph, uint64_t seed, const Path &folder) {
  ref::HostTensors inputs = test::specialInputs(graph, seed, /*nonFinite=*/seed % 4 == 3);
  writeGraph(graph, folder / "graph.json");
  for (const auto &[name, tensor] : inputs)
    writeFile(folder / (name + ".before.bin"), tensor.bytes);
  for (const auto &[name, tensor] : ref::evaluateTruth(graph, inputs))
    writeFile(folder / (name + ".after.bin"), tensor.bytes);
}

/// Drops the ops, and then the turns of knobs, that the failure does not need.
void reduce(Graph &graph, Verdict &verdict, uint64_t seed, TrialOptions options) {
  auto stillFails = [&](const Graph &smaller) {
    Verdict again = runTrial(smaller, seed, options);
    if (again.kind == verdict.kind)
      verdict = again;
    return again.kind == verdict.kind;
  };
  graph = test::reduceGraph(graph, stillFails);
  Knobs turned = verdict.schedule.graph;
  for (const auto &[key, knobs] : verdict.schedule.regions)
    turned.insert(knobs.begin(), knobs.end());
  for (const auto &[name, value] : turned)
    if (options.frozen.insert(kindOfKnob(name)).second && !stillFails(graph))
      options.frozen.erase(kindOfKnob(name));
}

/// In the form of test/data/compiler/found.mlir.
void report(const Options &options, const Graph &graph, const Verdict &verdict) {
  Json setting{{"precision", verdict.precision},
               {"sms", verdict.sms},
               {"schedule", toJson(verdict.schedule)}};
  std::string text =
      concat("// ", verdict.kind, ": ", verdict.message.substr(0, verdict.message.find('\n')), "\n",
             test::problemText(graph), "// with ", setting.dump(), "\n");
  std::cout << text << std::endl;
  if (!options.failures.empty()) {
    writeFile(options.failures / (graph.name + ".mlir"), text);
    writeJson(options.failures / (graph.name + ".json"), toJson(verdict.schedule));
  }
}

int hunt(const Options &options) {
  std::map<std::string, int> verdicts, families;
  bool failed = false;
  for (uint64_t seed = options.first; seed < options.first + options.count; ++seed) {
    Graph graph = drawProblem(options, seed);
    Verdict verdict = runTrial(graph, seed, options.trials);
    ++verdicts[verdict.kind];
    for (const std::string &family : verdict.families)
      ++families[family];
    if (!verdict.failed())
      continue;
    failed = true;
    if (options.reduce && verdict.kind != "timeout")
      reduce(graph, verdict, seed, options.trials);
    report(options, graph, verdict);
  }
  std::cout << Json{{"verdicts", verdicts}, {"problems_using", families}} << "\n";
  return failed ? kCheckFailed : kSuccess;
}

int mutateAll(const Options &options) {
  MutationReport counts;
  for (uint64_t seed = options.first; seed < options.first + options.count; ++seed)
    mutate(drawProblem(options, seed), randomOptions(seed), seed, options.mutants, counts);
  int missed = 0, caught = 0;
  std::printf("%-22s %6s %11s %7s %14s %11s %7s\n", "mutation", "made", "equivalent", "caught",
              "within policy", "borderline", "missed");
  for (const auto &[kind, row] : counts) {
    std::printf("%-22s %6d %11d %7d %14d %11d %7d\n", kind.c_str(), row.made, row.equivalent,
                row.caught, row.withinPolicy, row.borderline, row.missed);
    missed += row.missed;
    caught += row.caught;
  }
  return missed == 0 && caught > 0 ? kSuccess : kCheckFailed;
}

int exportAll(const Options &options) {
  for (uint64_t seed = options.first; seed < options.first + options.count; ++seed) {
    Graph graph = drawProblem(options, seed);
    exportProblem(graph, seed, options.exported / graph.name);
  }
  return kSuccess;
}

} // namespace

int main(int argc, char **argv) {
  Options options;
  CLI::App app("Compiles random problems under random schedules and checks them on the simulator.");
  app.option_defaults()->always_capture_default();
  app.add_option("files", options.files, "Take these problems at random axes, and not random ones");
  app.add_option("--first", options.first, "The first seed");
  app.add_option("--count", options.count, "How many problems");
  app.add_flag("--layers", options.problems.layers, "Draw a network's layers, and not all ops");
  app.add_option("--ops", options.problems.mostOps, "The most steps in a problem")
      ->check(CLI::Range(1, 1000));
  app.add_option("--elements", options.problems.mostElements, "About the largest tensor")
      ->check(CLI::Range(100, 1 << 24));
  app.add_option("--seconds", options.trials.seconds, "The processor time for one problem")
      ->check(CLI::Range(1, 86400));
  app.add_option("--ptxas-every", options.trials.ptxasEvery, "Assemble one problem in this many")
      ->check(CLI::Range(1, 1 << 30));
  app.add_flag("--non-finite", options.trials.nonFinite, "Also try infinite and NaN inputs");
  app.add_flag("!--no-reduce", options.reduce, "Report a failing problem whole");
  app.add_option("--failures", options.failures, "Keep each failing problem and schedule here");
  app.add_option("--mutants", options.mutants,
                 "Test the check, with this many mutants of each kind for each problem");
  app.add_option("--export", options.exported, "Only write the problems and their truth here");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError &error) {
    return app.exit(error) == 0 ? kSuccess : kBadInput;
  }
  return runTool("kix-fuzz", [&] {
    if (!options.exported.empty())
      return exportAll(options);
    return options.mutants > 0 ? mutateAll(options) : hunt(options);
  });
}
