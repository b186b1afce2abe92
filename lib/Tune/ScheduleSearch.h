// The search of one problem: the default, then graph choices, then each region on its own.
#pragma once

#include "Explorer.h"

namespace kix::tune {

/// The search of one region's knobs, from those in `base`. Its weight is 0. Asking what is legal
/// takes long in a large problem, so nothing is once `isOver`.
Track regionTrack(Compiler &compiler, const CompileOptions &options, Schedule base,
                  const RegionSpace &region, const std::function<bool()> &isOver);

class ScheduleSearch {
public:
  /// A whole program that was estimated or, with a GPU, measured.
  struct Whole {
    Schedule schedule;
    Trial trial;
  };

  ScheduleSearch(Devices &devices, Trials &trials, const TuneOptions &options, TuneResult &result);

  /// Tries the default, then the hint. Throws OutOfTime, or InputError if the default gets no
  /// verdict for another reason.
  void begin();
  /// Searches. Without `from` it begins with the graph choices.
  void goOn(double deadline, const std::optional<Schedule> &from);
  /// Whether a deadline has ended some part of the search.
  bool wasCutShort() const { return cutShort; }

  /// Each region's best knobs together, then that with one region changed, by the least loss and
  /// up to `mostLoss` of the whole time.
  std::vector<Schedule> combinations(size_t count, double mostLoss) const;
  Trial tryWhole(const Schedule &schedule, double deadline);
  /// Those that passed, the fastest first.
  std::vector<Whole> fastestWholes() const;

  /// The schedule with each of its tuned regions alone changed from where their search began.
  std::vector<Schedule> singleChanges(const Schedule &schedule) const;
  /// Keeps the knobs that such a schedule changes out of later combinations, and with them any
  /// changes that it has in common with an earlier one.
  void ban(const Schedule &singleChange);
  bool usesBannedKnobs(const Schedule &schedule) const;

  /// The default with one graph choice, flag or word changed. Arithmetic is chosen by such knobs.
  std::vector<Schedule> otherKinds() const;

  const Schedule &defaults() const { return defaultSchedule; }
  const Schedule &start() const { return base; }
  void announce(const std::string &stage);

private:
  void searchGraph(double deadline);
  void searchRegions(double deadline);
  void resumeWholes();
  std::optional<Schedule> legal(const Schedule &partial) const;
  Schedule with(Schedule schedule, size_t track, const Knobs &knobs) const;
  bool isBanned(const std::string &region, const Knobs &knobs) const;
  const Knobs &knobsOf(const Schedule &schedule, size_t track) const;
  std::optional<double> predictedBest() const;
  void log(const std::string &part, Method method, const Candidate &candidate, const Trial &trial);
  TrialListener listener();

  Compiler &compiler;
  Devices &devices;
  Trials &trials;
  const TuneOptions &options;
  TuneResult &result;

  Schedule defaultSchedule;
  std::vector<Whole> wholes;
  /// Where the regions' search began.
  Schedule base;
  std::vector<Track> tracks;
  /// For each track, the keys of its regions.
  std::vector<std::vector<std::string>> trackRegions;
  /// For a region's key, the values that must not occur together.
  std::map<std::string, std::vector<Knobs>> banned;
  bool cutShort = false;
  std::set<std::string> logged;
  std::string stage;
};

} // namespace kix::tune
