// Executes a program's PTX on the host, with the card's arithmetic and with hazard checks.
#pragma once

#include "kix/Program/Gpu.h"
#include "kix/Program/Program.h"

#include <map>
#include <set>

namespace kix::sim {

struct Fault {
  /// out-of-bounds, misaligned, uninitialized, race, missing-proxy-fence, async-in-flight,
  /// deadlock, trap or illegal-instruction.
  std::string kind;
  int line = 0; ///< In the PTX.
  std::string kernel;
  std::string message; ///< Names the threads and the address.
};

struct RunOptions {
  Gpu gpu = findGpu("h100-sxm");
  bool checkHazards = true;
  /// Host threads; 0 means $KIX_THREADS, else one for each core.
  int threads = 0;
};

struct RunResult {
  std::optional<Fault> fault;
  /// Each opcode that executed, with its modifiers.
  std::set<std::string> executedForms;
  uint64_t warpInstructions = 0;
};

/// The bytes of each buffer, by name.
using Memory = std::map<std::string, std::string>;

/// Runs all launches on `memory`. A buffer that it lacks is added, from its `before` or `fill`,
/// else uninitialised. Throws InputError for PTX or a launch that the driver would refuse.
RunResult run(const Program &program, Memory &memory, const RunOptions &options = {});

struct Mismatch {
  std::string buffer;
  int64_t count = 0; ///< Elements.
  int64_t firstIndex = 0;
  double actual = 0;
  double expected = 0;
};

/// The buffers whose contents after a run differ from their `after` by more than the tolerance.
std::vector<Mismatch> findMismatches(const Program &program, const Memory &memory);

/// Throws the InputError that `run` would, for PTX, a launch or a tensor map, and runs nothing.
void checkLaunchable(const Program &program, const Gpu &gpu);

/// Each opcode, with its modifiers, in the kernels that the program launches.
std::set<std::string> instructionForms(const Program &program);

} // namespace kix::sim
