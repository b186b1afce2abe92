// What follows the search: the best knobs are tried together, checked, and timed in full.
#include "kix/Tune/Tuner.h"

#include "Parallel.h"
#include "ScheduleSearch.h"

namespace kix::tune {
namespace {

constexpr double kSearchShare = 0.5;
/// On a GPU, programs this close to the best are timed again in turns.
constexpr double kCloseCall = 0.03;
constexpr size_t kMostFinalists = 3;
/// Once the budget is spent, this many wrong winners lead straight to the default.
constexpr size_t kMostLateFailures = 3;

class Finale {
public:
  Finale(ScheduleSearch &search, Devices &devices, Trials &trials, const TuneOptions &options,
         TuneResult &result)
      : search(search), devices(devices), trials(trials), options(options), result(result) {}

  void run() {
    while (result.finalists.empty()) {
      std::optional<ScheduleSearch::Whole> leader = nextLeader();
      if (!leader)
        return;
      search.announce("checking");
      if (!check(leader->schedule)) {
        blame(leader->schedule);
        continue;
      }
      result.finalists.push_back(contenderOf(leader->schedule));
      if (devices.measures()) {
        addCloseCalls(*leader);
        timeInTurns();
      } else {
        result.finalists.front().timing = {.estimated = true,
                                           .microseconds = {leader->trial.microseconds}};
      }
    }
  }

private:
  bool isOpen(const Schedule &schedule) const {
    return std::ranges::count(result.failures, schedule, &Contender::schedule) == 0 &&
           !search.usesBannedKnobs(schedule);
  }

  std::optional<ScheduleSearch::Whole> nextLeader() {
    bool giveUp =
        trials.isOver(options.budgetSeconds) && result.failures.size() >= kMostLateFailures;
    if (!giveUp)
      confirmCombinations();
    for (const ScheduleSearch::Whole &whole : search.fastestWholes())
      if (giveUp
              ? whole.schedule == search.defaults() &&
                    std::ranges::count(result.failures, whole.schedule, &Contender::schedule) == 0
              : isOpen(whole.schedule))
        return whole;
    return std::nullopt;
  }

  void confirmCombinations() {
    search.announce("confirming");
    std::vector<Schedule> schedules =
        search.combinations(devices.measures() ? kMostFinalists : 1, kCloseCall);
    for (const Schedule &schedule : schedules)
      search.tryWhole(schedule,
                      schedule == schedules.front() ? kNoDeadline : options.budgetSeconds);
  }

  Contender contenderOf(const Schedule &schedule) {
    return {schedule, trials.compile({schedule}, options.trialSeconds)->program.ptx,
            verdicts.at(toJson(schedule))};
  }

  bool check(const Schedule &schedule) {
    auto [entry, isNew] = verdicts.try_emplace(toJson(schedule));
    Trial &verdict = entry->second;
    if (!isNew)
      return verdict.passed();
    verdict = trials.run(Method::Check, {schedule}, devices.first(), kNoDeadline);
    if (!verdict.decided())
      throw Error("cannot check the winner: ", verdict.reason);
    if (!verdict.passed())
      result.failures.push_back({schedule, "", verdict});
    return verdict.passed();
  }

  /// Finds the kernel at fault, so that the others keep their gains.
  void blame(const Schedule &wrong) {
    std::vector<Schedule> changes = search.singleChanges(wrong);
    for (const Schedule &change : changes) {
      if (changes.size() > 1 && trials.isOver(options.budgetSeconds)) {
        search.ban(changes.front());
        return;
      }
      if (change == wrong || !check(change))
        search.ban(change);
    }
  }

  void addCloseCalls(const ScheduleSearch::Whole &leader) {
    for (const auto &[schedule, trial] : search.fastestWholes())
      if (result.finalists.size() < kMostFinalists && !trials.isOver(options.budgetSeconds) &&
          schedule != leader.schedule && isOpen(schedule) &&
          trial.microseconds <= leader.trial.microseconds * (1 + kCloseCall) && check(schedule))
        result.finalists.push_back(contenderOf(schedule));
  }

  /// The finalists and the baselines take turns, so that all meet the same clocks.
  void timeInTurns() {
    search.announce("timing");
    TimeRequest request{.workload = trials.workload(), .baselines = true};
    for (const Contender &finalist : result.finalists)
      request.programs.push_back(
          trials.compile({finalist.schedule}, options.trialSeconds)->program);
    TimeResults times = devices.first().time(request, 5 * options.trialSeconds);
    result.baselines = times.baselines;

    std::vector<Contender> contenders = std::exchange(result.finalists, {});
    std::string undecided;
    for (size_t i = 0; i < contenders.size(); ++i) {
      Trial trial = trialOf(times.programs.at(i));
      if (trial.passed()) {
        contenders[i].timing = times.programs[i].timing;
        result.finalists.push_back(contenders[i]);
      } else if (trial.decided()) {
        result.failures.push_back({contenders[i].schedule, "", trial});
      } else {
        undecided = trial.reason;
      }
    }
    if (result.finalists.empty() && !undecided.empty())
      throw Error("cannot time the winner: ", undecided);
    std::ranges::sort(result.finalists, {},
                      [](const Contender &finalist) { return finalist.timing->mean(); });
  }

  ScheduleSearch &search;
  Devices &devices;
  Trials &trials;
  const TuneOptions &options;
  TuneResult &result;
  std::map<Json, Trial> verdicts;
};

void expectVerdictOnDefault(const TuneResult &result) {
  if (!result.defaultTrial.decided())
    throw InputError("cannot try the default schedule: ", result.defaultTrial.reason);
}

} // namespace

TuneResult tune(Compiler &compiler, Devices &devices, const Journal &journal,
                const TuneOptions &options) {
  TuneResult result;
  Trials trials(compiler, devices, journal, options);
  ScheduleSearch search(compiler, devices, trials, options, result);
  search.run(options.budgetSeconds * kSearchShare);
  expectVerdictOnDefault(result);
  if (!result.defaultTrial.passed())
    result.failures.push_back({search.defaults(), "", result.defaultTrial});
  Finale(search, devices, trials, options, result).run();
  return result;
}

std::vector<Compiled> shortlist(Compiler &compiler, Devices &devices, const Journal &journal,
                                const TuneOptions &options, int count) {
  TuneResult result;
  Trials trials(compiler, devices, journal, options);
  ScheduleSearch search(compiler, devices, trials, options, result);
  search.run(options.budgetSeconds * kSearchShare);
  expectVerdictOnDefault(result);

  search.announce("compiling");
  std::vector<Schedule> combined = search.combinations(count, HUGE_VAL);
  search.tryWhole(combined.front(), kNoDeadline);
  // The estimate may be wrong about a graph choice too, so the best of those come along.
  std::vector<Schedule> wanted;
  for (const ScheduleSearch::Whole &whole : search.fastestWholes())
    if (std::ssize(wanted) < std::max(1, count / 3))
      wanted.push_back(whole.schedule);
  for (const Schedule &schedule : combined)
    if (std::ssize(wanted) < count && std::ranges::count(wanted, schedule) == 0)
      wanted.push_back(schedule);
  if (count > 1 && std::ranges::count(wanted, search.defaults()) == 0) {
    wanted.resize(std::min<size_t>(wanted.size(), count - 1));
    wanted.push_back(search.defaults());
  }

  std::vector<std::shared_ptr<const Compiled>> programs(wanted.size());
  inParallel(wanted.size(), devices.simulators.size(), [&](size_t i) {
    try {
      programs[i] = trials.compile({wanted[i]}, options.trialSeconds);
    } catch (const AssemblyError &) {
      // It costs only itself.
    }
  });
  std::vector<Compiled> compiled;
  for (const std::shared_ptr<const Compiled> &program : programs)
    if (program)
      compiled.push_back(*program);
  if (compiled.empty())
    throw InputError("no schedule compiles: ", result.defaultTrial.reason);
  return compiled;
}

} // namespace kix::tune
