// The whole compiler, for callers that know nothing of MLIR.
#pragma once

#include "kix/Program/Gpu.h"
#include "kix/Program/Graph.h"
#include "kix/Program/Schedule.h"
#include "kix/Support/Error.h"

namespace kix {

struct CompileOptions {
  Axes axes; ///< Overrides of the problem's own values.
  Precision precision = Precision::Eager;
  /// A check at a reduced size lowers `gpu.sms`, so that persistent CTAs still take several jobs.
  Gpu gpu = findGpu("h100-sxm");
  bool keepLlvm = false;
  /// Without ptxas a program has no cubin and no register counts. The simulator can still run it.
  bool runPtxas = true;
};

/// A schedule that cannot apply to this problem at these axes.
class IllegalSchedule : public InputError {
public:
  using InputError::InputError;
};

/// ptxas failed, or could not keep a kernel's register budgets.
class AssemblyError : public Error {
public:
  using Error::Error;
};

struct Knob {
  std::string name;
  std::vector<Json> choices; ///< The values worth trying. Not every combination is legal.
};

/// One kernel region under a schedule's graph choices.
struct RegionSpace {
  std::string key;
  std::string family;
  std::vector<Knob> knobs;
  /// Equal for regions, of any problem, that compile to the same kernels under the same knobs.
  std::string fingerprint;
};

struct SearchSpace {
  std::vector<Knob> graph;
  std::vector<RegionSpace> regions;
};

struct Compiled {
  Program program;
  Schedule schedule; ///< With every choice and knob filled in.
  /// For each launch, the key of its region.
  std::vector<std::string> launchRegions;
  std::string llvm; ///< The optimised LLVM IR, with `keepLlvm`.
};

/// What an axis does, which decides how far a check may shrink it.
struct AxisUse {
  /// A contraction or a recurrence runs along it, so rounding error grows with it.
  bool accumulates = false;
};

/// A parsed problem. Every method throws InputError for bad input. One thread uses it at a time.
class Problem {
public:
  static Problem load(const Path &file);
  static Problem parse(const std::string &text, const std::string &origin);

  std::string name() const;
  /// Each axis with the value that the problem gives it.
  Axes axes() const;
  std::map<std::string, AxisUse> axisUses() const;

  /// False if it is written in core ops, which the reference cannot run.
  bool hasGraph() const;
  Graph graph(const Axes &overrides) const;

  /// Fills in what `partial` leaves open, without compiling. Throws IllegalSchedule.
  Schedule complete(const CompileOptions &options, const Schedule &partial) const;
  SearchSpace searchSpace(const CompileOptions &options, const Schedule &partial) const;

  std::string tileIr(const CompileOptions &options, const Schedule &partial) const;

  /// With `region`, the program has that region's launches alone.
  Compiled compile(const CompileOptions &options, const Schedule &partial,
                   const std::optional<std::string> &region = std::nullopt) const;

private:
  struct State;
  std::shared_ptr<State> state;
};

} // namespace kix
