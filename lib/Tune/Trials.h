// Runs one trial, or takes it from the journal.
#pragma once

#include "LimitedCompiler.h"
#include "kix/Tune/Tuner.h"

#include <climits>
#include <mutex>

namespace kix::tune {

/// A whole program, or one region's launches alone.
struct Candidate {
  Schedule schedule;
  std::optional<RegionSpace> region;

  /// The schedule, or the region's knobs alone.
  Json identity() const;
};

enum class Method : uint8_t { Estimate, Measure, Check };

/// For a trial that Ctrl-C does not stop, and only the limit on all trials does.
constexpr double kNoDeadline = HUGE_VAL;

/// Any number of threads may use it, each with a runner of its own.
class Trials {
public:
  /// Nothing runs past `limit`.
  Trials(Compiler &compiler, const Devices &devices, const Journal &journal,
         const TuneOptions &options, double limit = kNoDeadline);

  /// It throws OutOfTime past the limit.
  Compiler &compiler() { return limited; }

  /// Seconds since the tuner began. Deadlines count from then too.
  double now() const;
  double secondsUntil(double deadline) const { return std::min(deadline, limit) - now(); }
  bool isOver(double deadline) const;
  bool interrupted() const { return options.stop && *options.stop; }

  /// A trial that `deadline` cuts short is undecided.
  Trial run(Method method, const Candidate &candidate, Runner &runner, double deadline);
  std::optional<Trial> recall(Method method, const Candidate &candidate) const;
  /// What the journal has estimated of this region, as knobs; or of the whole, as schedules.
  std::vector<Json> earlier(const std::optional<RegionSpace> &region) const;

  /// Equal for checks of the same program on the same terms, whichever build of kix made it. A
  /// check's report has it as `key`, and the build as `build`.
  std::string checkKey(const Program &program) const;
  /// How long a check of this problem has run without ending, in any earlier search.
  double longestUnfinishedCheck() const;

  /// From now on, a candidate that keeps more in local memory than this trial's is rejected.
  void limitSpillsTo(const Trial &trial);

  /// Throws as Compiler::compile.
  std::shared_ptr<const Compiled> compile(const Candidate &candidate, double seconds);
  const Workload &workload() const { return task; }

private:
  Json scopeOf(Method method, const std::optional<RegionSpace> &region) const;
  double limitOf(Method method) const;
  Trial screened(Trial trial) const;
  TrialResult time(Method method, const Program &program, Runner &runner, double end);
  Trial check(const Compiled &compiled, Runner &runner, double end);
  Trial execute(Method method, const Candidate &candidate, Runner &runner, double seconds);

  LimitedCompiler limited;
  double limit;
  const Journal &journal;
  const TuneOptions &options;
  Workload task;
  Json commonScope;
  Json workloadDigest;
  Json deviceScope;
  Json demandsScope;
  int mostLocalBytes = INT_MAX;
  std::chrono::steady_clock::time_point began = std::chrono::steady_clock::now();

  std::mutex mutex;
  std::map<std::string, std::shared_ptr<const Compiled>> programs;
  /// By the digest of the PTX and the launches.
  std::map<std::pair<Method, std::string>, TrialResult> timed;
};

} // namespace kix::tune
