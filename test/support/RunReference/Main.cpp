// run-reference PROBLEM FOLDER [AXIS=VALUE]... lets tests compare the float64 reference with
// PyTorch. It reads FOLDER/NAME.bin for each port, writes FOLDER/out/NAME.bin for each result, and
// prints the results' types as a case lists its buffers.
#include "kix/Ref/Reference.h"
#include "kix/Target/Compiler.h"

#include <iostream>

namespace kix {
namespace {

int run(const std::vector<std::string> &arguments) {
  if (arguments.size() < 2)
    throw InputError("usage: run-reference PROBLEM FOLDER [AXIS=VALUE]...");
  Axes axes;
  for (const std::string &setting : std::span(arguments).subspan(2)) {
    size_t equals = setting.find('=');
    axes[setting.substr(0, equals)] = std::stoll(setting.substr(equals + 1));
  }
  Graph graph = Problem::load(arguments[0]).graph(axes);
  Path folder = arguments[1];

  ref::HostTensors inputs;
  for (const Port &port : graph.ports) {
    const GraphTensor &type = graph.tensors[port.tensor];
    if (port.role != Role::Output)
      inputs[port.name] = {type.dtype, type.shape, readFile(folder / (port.name + ".bin"))};
  }
  Json types = Json::object();
  for (const auto &[name, tensor] : ref::evaluateTruth(graph, inputs)) {
    writeFile(folder / "out" / (name + ".bin"), tensor.bytes);
    types[name] = {{"dtype", nameOf(tensor.dtype)}, {"shape", tensor.shape}};
  }
  std::cout << types << "\n";
  return kSuccess;
}

} // namespace
} // namespace kix

int main(int argc, char **argv) {
  return kix::runTool("run-reference", [&] { return kix::run({argv + 1, argv + argc}); });
}
