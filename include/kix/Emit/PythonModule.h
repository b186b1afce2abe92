// A compiled program as one Python file, which needs only PyTorch and the CUDA driver.
#pragma once

#include "kix/Program/Graph.h"

namespace kix {

enum class PythonFormat : uint8_t {
  Torch,       ///< `CompiledModel()`
  KernelBench, ///< `ModelNew(*init_inputs)`
};

struct PythonModuleOptions {
  PythonFormat format = PythonFormat::Torch;
  /// What `kix-import --constructor` recorded of the original model. Without it, the weights are
  /// drawn from the problem's initializers, in the problem's order.
  std::optional<Json> constructor;
  /// Lines for the comment at the top.
  std::vector<std::string> provenance;
};

/// The constructor that kix-import noted in a problem's comments, if it did. Throws an InputError
/// that starts with `origin` if the notes hold anything but calls that make and fill tensors.
std::optional<Json> constructorNotedIn(const std::string &problem, const std::string &origin);

/// Throws InputError if the constructor does not make the problem's weights.
std::string emitPythonModule(const Graph &graph, const Program &program,
                             const PythonModuleOptions &options);

} // namespace kix
