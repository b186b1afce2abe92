// Checks a schedule. A GPU runs it at full size. The simulator runs it at two smaller sizes with
// the same knobs: one for its structure and one for its arithmetic.
#pragma once

#include "kix/Tune/Backend.h"
#include "kix/Tune/Journal.h"

namespace kix::tune {

inline constexpr double kCheckSeconds = 1800;
inline constexpr double kEffortSeconds = 12;

/// What a schedule must meet beyond the usual rule.
struct Demands {
  /// KernelBench's rule too: within 1e-4 of eager itself.
  bool kernelBench = false;
  /// The user's own bytes for some ports. Only a check at full size can use them.
  std::map<std::string, std::string> example;
  /// Of the first draw.
  uint64_t seed = 0;
  /// The most that one run on the simulator may take, going by its size.
  double effortSeconds = kEffortSeconds;
};

struct PlannedCheck {
  /// "full size", "structure", "arithmetic", "coverage" or "short sequence".
  std::string purpose;
  CheckRequest request;
  /// What this size cannot show.
  std::string caveat;
};

/// The checks that stand in for a run at full size, or go with one. Throws as Compiler::compile.
class CheckPlanner {
public:
  CheckPlanner(Compiler &compiler, CompileOptions options, const Compiled &full,
               double seconds = kCheckSeconds, double effortSeconds = kEffortSeconds);

  double secondsLeft() const;

  /// The simulator takes it as it is.
  bool isSmall() const;
  /// What the runs of a whole check may take on two cores, going by their sizes.
  double roughCheckSeconds(bool simulated) const;
  PlannedCheck fullSize() const;
  /// Fewer SMs, and ragged extents in the same alignment class.
  PlannedCheck structure() const;
  /// Contractions and sequences in full.
  PlannedCheck arithmetic() const;
  /// Fewer SMs, and extents that divide as the full ones do.
  PlannedCheck coverage() const;
  /// A size at which the program still has some of these instruction forms, if one is small enough.
  std::optional<PlannedCheck> containing(const std::set<std::string> &forms) const;
  /// A recurrence forgets its early steps, so a long one hides a wrong start.
  std::optional<PlannedCheck> shortSequence() const;

private:
  struct Axis {
    std::string name;
    bool accumulates = false;
    bool sizesParameters = false;
    bool innermost = false;
  };
  using Step = int64_t (*)(int64_t value, bool innermost);
  /// Whether a smaller size still has what a check is for.
  using Keeps = std::function<bool(const CompileOptions &, const Graph &)>;

  void studyAxes();
  bool isLegal(const CompileOptions &reduced) const;
  void shrink(CompileOptions &reduced, Step step, bool accumulating, double seconds,
              const Keeps &keeps = {}) const;
  std::set<std::string> formsAmong(const std::set<std::string> &forms,
                                   const CompileOptions &reduced) const;
  void limitSequences(CompileOptions &reduced, int64_t steps) const;
  CompileOptions withLongNormRows() const;
  CompileOptions withFewerSms() const;
  CompileOptions withFewIndependentElements() const;
  PlannedCheck onFewerSms(const char *purpose, Step step) const;
  PlannedCheck plan(const char *purpose, const CompileOptions &reduced) const;

  Compiler &compiler;
  CompileOptions options;
  const Compiled &full;
  std::chrono::duration<double> end;
  double effortSeconds;
  Graph graph;
  std::vector<Axis> axes;
};

/// Runs every check that the runner's device needs. The trial's details are the report: `checks`
/// (each with `purpose`, `axes`, `sms`, `status` and `result`), `caveats`, `unexecuted_forms` and,
/// if its rule was demanded and met, `kernelbench`: "confirmed" or "unconfirmed".
Trial checkSchedule(Compiler &compiler, const CompileOptions &options, const Compiled &full,
                    Runner &runner, const Demands &demands = {}, double seconds = kCheckSeconds);

/// Adds one check's outcome to such a report.
void addToReport(Json &report, const Json &description, const TrialResult &result);
/// A check's `purpose`, `axes`, `sms` and `caveat`.
Json describe(const PlannedCheck &check);
/// A line for each check and each caveat.
std::vector<std::string> summarize(const Json &report);

} // namespace kix::tune
