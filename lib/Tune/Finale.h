// What follows a search: the best knobs are tried together, checked, and timed in full.
#pragma once

#include "ScheduleSearch.h"

namespace kix::tune {

/// The result's finalists are checked and timed at every moment, so OutOfTime may end any call.
class Finale {
public:
  Finale(ScheduleSearch &search, Devices &devices, Trials &trials, const TuneOptions &options,
         TuneResult &result)
      : search(search), devices(devices), trials(trials), options(options), result(result) {}

  /// Makes the fastest program so far the winner, if the journal or the hint has its check.
  void takeKnownWinner();
  /// Earlier finalists stand, unless a faster schedule is checked and timed by `until`.
  void run(double until);

  /// The seconds that confirming, checking and timing one winner took, now or in an earlier run.
  /// Before any check has ended, it is a guess.
  double secondsNeeded();
  bool hasFailed(const Schedule &schedule) const;

private:
  using Whole = ScheduleSearch::Whole;

  bool isOpen(const Schedule &schedule) const;
  std::optional<Whole> fastestOpen();
  std::optional<Whole> nextLeader();
  std::optional<Trial> recordedVerdict(const Schedule &schedule);
  const Trial &check(const Schedule &schedule, double until);
  void blame(const Schedule &wrong);
  const Program &programOf(const Schedule &schedule);
  std::optional<std::string> crown(const Whole &leader, const Trial &verdict);
  std::optional<std::string> timeInTurns(std::vector<Contender> contenders);

  ScheduleSearch &search;
  Devices &devices;
  Trials &trials;
  const TuneOptions &options;
  TuneResult &result;
  std::map<Json, Trial> verdicts;
  double deadline = kNoDeadline;
  /// The leader that the finalists came from, if it needs no further check.
  std::optional<Schedule> settled;
  double confirmSeconds = 0;
  std::optional<double> checkSeconds;
  std::optional<double> guessedCheckSeconds;
  double timingSeconds = 0;
};

} // namespace kix::tune
