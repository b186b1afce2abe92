// Times what one draw of a check costs the host, for each problem named, at its own size.
#include "kix/Ref/Reference.h"
#include "kix/Runtime/Timing.h"
#include "kix/Target/Compiler.h"

#include <sys/resource.h>

using namespace kix;

namespace {

/// Summed over all threads.
double secondsOf(const std::function<void()> &work) {
  std::clock_t start = std::clock();
  work();
  return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
}

void measure(const Path &file) {
  Graph graph = Problem::load(file).graph({});
  ref::HostTensors inputs;
  double drawing = secondsOf([&] { inputs = ref::generateInputs(graph, {}); });
  double truth = secondsOf([&] { ref::evaluateTruth(graph, inputs); });
  double policy = secondsOf([&] { ref::evaluatePolicy(graph, inputs, Precision::Eager); });
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  std::printf("%s: %.0f GFLOP; CPU time: inputs %.1f s, truth %.1f s, policy %.1f s; peak so far "
              "%.1f GiB\n",
              graph.name.c_str(), ref::workAsWritten(graph).flops / 1e9, drawing, truth, policy,
              static_cast<double>(usage.ru_maxrss) / (1 << 20));
}

} // namespace

int main(int argc, char **argv) {
  return runTool("kix-bench-reference", [&] {
    if (argc < 2)
      throw InputError("usage: kix-bench-reference PROBLEM.mlir...");
    std::for_each(argv + 1, argv + argc, measure);
    return kSuccess;
  });
}
