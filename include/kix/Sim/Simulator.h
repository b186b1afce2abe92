// A simulated card that runs one launch at a time, on memory that its caller maps.
#pragma once

#include "kix/Sim/GlobalMemory.h"
#include "kix/Sim/Run.h"

#include <memory>

namespace kix::sim {

class LaunchHistory;

class Simulator {
public:
  explicit Simulator(RunOptions options = {});
  ~Simulator();

  /// Runs a launch to its end, after the earlier ones on the same stream. `parameters` are laid out
  /// as in `kernel.parameters`, and `launch.args` is ignored. Throws InputError for a launch that
  /// the driver would refuse.
  std::optional<Fault> launch(const Kernel &kernel, const Launch &launch, std::string parameters);

  /// Says that the host has written these bytes, so they are no longer undefined.
  void markDefined(uint64_t address, uint64_t bytes);
  /// Says that kernels should only read this allocation. If one writes to it after all, races with
  /// the reads before that write go unseen.
  void markInput(const Allocation &allocation);

  GlobalMemory memory;
  /// Each opcode that has executed, with its modifiers.
  std::set<std::string> executedForms;
  uint64_t warpInstructions = 0;

private:
  RunOptions options;
  std::unique_ptr<LaunchHistory> history;
};

} // namespace kix::sim
