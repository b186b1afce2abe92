// Finds a problem's fastest schedule, and checks it.
#pragma once

#include "kix/Tune/Check.h"

#include <atomic>

namespace kix::tune {

struct Progress {
  std::string stage;
  int trials = 0;
  /// The whole program's, as the trials so far predict it.
  std::optional<double> bestMicroseconds;
};

/// While there is no winner yet, work towards one may pass the budget by this much.
inline constexpr double kGraceSeconds = 1.5;

struct TuneOptions {
  CompileOptions compile;
  Demands demands;
  /// With 0 there is no search, and no limit on checking the default or the hint.
  double budgetSeconds = 60;
  int trialsPerKernel = 30;
  /// For one compile, estimate or measurement.
  double trialSeconds = 120;
  /// Tried after the default, such as the winner of an earlier run.
  std::optional<Schedule> hint;
  /// The report of a check that the hint passed. It counts if the program is still the same.
  Json hintCheck;
  /// Once set, the search ends as if its time had run out.
  const std::atomic<bool> *stop = nullptr;
  /// Seconds since the tuner began. By default, the wall clock's.
  std::function<double()> clock;
  /// Called from any thread, one call at a time.
  std::function<void(const Progress &)> onProgress;
};

/// A whole program and what became of it.
struct Contender {
  Schedule schedule;
  std::string ptx;
  Trial verdict; ///< Its check, or why it got none.
  std::optional<Timing> timing;
};

struct TuneResult {
  /// Checked and timed, the winner first. Empty if no schedule passed.
  std::vector<Contender> finalists;
  /// Whole programs that were wrong, or failed at the end. The default is here if it failed at all.
  std::vector<Contender> failures;
  /// On a GPU, timed in turns with the finalists.
  std::map<std::string, TrialResult> baselines;
  /// The time of a schedule that beat the winner, if it could not be checked and timed, and why.
  std::optional<Trial> unchecked;
  /// The budget ended before there was a winner.
  bool outOfTime = false;
  Schedule defaults;
  Trial defaultTrial;
  int trials = 0;
  int resumed = 0;
  /// For each trial: `part`, `status`, `reason`, `us`, `best_us` and `seconds`.
  Json history = Json::array();
};

/// Throws InputError if the problem cannot be compiled under any schedule, or the journal cannot be
/// written.
TuneResult tune(Compiler &compiler, Devices &devices, const Journal &journal,
                const TuneOptions &options);

/// Searches by estimate for half the budget, then compiles up to `count` unchecked programs: the
/// best first, and the default among them.
std::vector<Compiled> shortlist(Compiler &compiler, Devices &devices, const Journal &journal,
                                const TuneOptions &options, int count);

} // namespace kix::tune
