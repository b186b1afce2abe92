// Decides whether a program computes its problem. docs/precision.md states the rule.
#pragma once

#include "kix/Ref/HostTensor.h"
#include "kix/Runtime/Device.h"

namespace kix::ref {

struct CheckOptions {
  /// The least draws from each of the two distributions.
  int seeds = 1;
  uint64_t firstSeed = 0;
  /// The user's own values, each set checked after the draws. A port left out gets a drawn value.
  std::vector<HostTensors> examples;
};

/// Reads "seeds" and "first_seed", each optional. Throws InputError.
CheckOptions checkOptionsFromJson(const Json &document);

/// One output or updated state of one run, against the truth.
struct Comparison {
  std::string tensor;
  std::string inputs; ///< "own, seed 0", "signed, seed 0" or "example 1".
  double relativeL2 = 0;
  double relativeL2Limit = 0;
  /// In KernelBench tolerances: |error| / (1e-4 + 1e-4 |truth|).
  double worstError = 0;
  double worstErrorLimit = 0;
  double worstAbsoluteError = 0;
  /// The worst error against the policy's result, which stands in for eager's.
  double kernelBenchError = 0;
  /// Why a wrong program could pass this comparison; empty if it is a strong one.
  std::string weakness;
};

struct CheckFailure {
  /// interface, fault, integer, non-finite, relative-l2, worst-error, input-changed or repeat.
  std::string clause;
  std::string message;
  std::string faultKind; ///< For a fault, as DeviceFault has it.
  int line = 0;          ///< For a fault, in the PTX; 0 if the device cannot tell.
};

struct CheckResult {
  std::optional<CheckFailure> failure; ///< The first; the check stops there.
  std::vector<Comparison> comparisons;
  /// For each tensor that no draw tested strongly, the reason.
  std::vector<std::string> weaknesses;
  /// KernelBench's rule on the outputs for the problem's own distribution, with the reference in
  /// the policy's arithmetic standing in for eager.
  bool kernelBenchPasses = false;
  /// Each opcode that the simulator executed. Empty on a GPU.
  std::set<std::string> executedForms;
  int runs = 0;

  bool passed() const { return !failure; }
  /// "passed", "mismatch" or "fault".
  std::string status() const;
  /// The largest share of a limit that any comparison took.
  double shareOfLimit() const;
  /// One line for a person.
  std::string summary() const;
};

/// With `status`, `summary`, `share_of_limit`, `weak`, `kernelbench` and `comparisons`.
Json toJson(const CheckResult &result);

/// Checks any number of candidates for one problem. It runs the reference for a draw when it first
/// needs it, and keeps the results. One thread uses it at a time.
class Checker {
public:
  /// Past `keepBytes` (by default a third of the machine's memory), results are computed anew.
  Checker(Graph graph, Precision precision, std::optional<int64_t> keepBytes = std::nullopt);

  /// Takes `2 * seeds + examples + 1` runs, and more for few elements or near a limit. A
  /// DeviceFault becomes the result's failure; the device's other errors pass through.
  CheckResult check(const Program &program, Device &device, const CheckOptions &options = {});
  CheckResult check(LoadedProgram &loaded, const CheckOptions &options = {});

private:
  struct State;
  std::shared_ptr<State> state;
};

/// Checks one program.
CheckResult check(const Graph &graph, const Program &program, Device &device, Precision precision,
                  const CheckOptions &options = {});

} // namespace kix::ref
