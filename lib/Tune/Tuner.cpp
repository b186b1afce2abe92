// What follows the search: the best knobs are tried together, checked, and timed in full.
#include "kix/Tune/Tuner.h"

#include "Parallel.h"
#include "ScheduleSearch.h"

namespace kix::tune {
namespace {

/// Of the budget. Nothing is known of a check's cost until the first has run.
constexpr double kFirstSearchShare = 1.0 / 3;
/// For a pack, whose candidates must still be compiled.
constexpr double kShortlistShare = 0.5;
/// The second finale gets this many times what the first needed.
constexpr double kReserve = 1.5;
/// On a GPU, programs this close to the best are timed again in turns.
constexpr double kCloseCall = 0.03;
constexpr size_t kMostFinalists = 3;

class Finale {
public:
  Finale(ScheduleSearch &search, Devices &devices, Trials &trials, const TuneOptions &options,
         TuneResult &result)
      : search(search), devices(devices), trials(trials), options(options), result(result) {}

  /// Finalists of an earlier call stand, unless a faster schedule is checked and timed by `until`.
  void run(double until) {
    deadline = until;
    std::vector<Contender> standing = std::exchange(result.finalists, {});
    while (result.finalists.empty()) {
      std::optional<Whole> leader = nextLeader();
      if (!leader || (!standing.empty() && leader->schedule == lastLeader))
        break;
      search.announce("checking");
      const Trial &verdict = check(leader->schedule, deadline);
      if (verdict.decided() && !verdict.passed()) {
        blame(leader->schedule);
        continue;
      }
      std::optional<std::string> obstacle = verdict.passed() ? crown(*leader) : verdict.reason;
      if (obstacle && deadline == kNoDeadline && standing.empty())
        throw Error("cannot ", verdict.passed() ? "time" : "check", " the winner: ", *obstacle);
      if (obstacle) {
        result.unchecked = Trial{kUndecided, *obstacle, leader->trial.microseconds};
        break;
      }
    }
    if (result.finalists.empty())
      result.finalists = std::move(standing);
  }

  /// The seconds that confirming, checking and timing one winner took, now or in an earlier run.
  double secondsNeeded() const { return confirmSeconds + checkSeconds + timingSeconds; }

private:
  using Whole = ScheduleSearch::Whole;

  bool hasFailed(const Schedule &schedule) const {
    return std::ranges::count(result.failures, schedule, &Contender::schedule) > 0;
  }

  bool isOpen(const Schedule &schedule) const {
    return !hasFailed(schedule) && !search.usesBannedKnobs(schedule);
  }

  std::optional<Whole> fastestOpen() const {
    // Once the budget is spent, a wrong winner leads straight to the default.
    bool onlyDefault =
        trials.isOver(options.budgetSeconds) && !result.failures.empty() && deadline == kNoDeadline;
    for (const Whole &whole : search.fastestWholes())
      if (onlyDefault ? whole.schedule == search.defaults() && !hasFailed(whole.schedule)
                      : isOpen(whole.schedule))
        return whole;
    return std::nullopt;
  }

  std::optional<Whole> nextLeader() {
    search.announce("confirming");
    std::vector<Schedule> schedules =
        search.combinations(devices.measures() ? kMostFinalists : 1, kCloseCall);
    for (const Schedule &schedule : schedules) {
      // Ctrl-C keeps the best so far.
      bool insists = trials.interrupted() && schedule == schedules.front();
      Trial trial = search.tryWhole(schedule, insists ? kNoDeadline : options.budgetSeconds);
      confirmSeconds = std::max(confirmSeconds, trial.secondsTaken);
    }
    if (std::optional<Whole> leader = fastestOpen())
      return leader;
    // Even the default is wrong. Another arithmetic may be right.
    for (const Schedule &schedule : search.otherKinds())
      if (isOpen(schedule) && search.tryWhole(schedule, options.budgetSeconds).passed())
        break;
    return fastestOpen();
  }

  const Trial &check(const Schedule &schedule, double until) {
    Trial &verdict = verdicts[toJson(schedule)];
    if (verdict.decided())
      return verdict;
    verdict = trials.run(Method::Check, {schedule}, devices.first(), until);
    checkSeconds = std::max(checkSeconds, verdict.secondsTaken);
    if (verdict.decided() && !verdict.passed())
      result.failures.push_back({schedule, "", verdict});
    return verdict;
  }

  /// Finds the kernel at fault, so that the others keep their gains.
  void blame(const Schedule &wrong) {
    std::vector<Schedule> changes = search.singleChanges(wrong);
    if (changes.empty() || !check(search.start(), options.budgetSeconds).passed())
      return;
    for (const Schedule &change : changes)
      if (!check(change, options.budgetSeconds).passed())
        search.ban(change);
  }

  Contender contenderOf(const Schedule &schedule) {
    return {schedule, trials.compile({schedule}, options.trialSeconds)->program.ptx,
            verdicts.at(toJson(schedule))};
  }

  /// Makes a checked leader a finalist. Gives what kept it from being timed, if anything did.
  std::optional<std::string> crown(const Whole &leader) {
    lastLeader = leader.schedule;
    std::vector<Contender> contenders{contenderOf(leader.schedule)};
    if (!devices.measures()) {
      contenders.front().timing = {.estimated = true, .microseconds = {leader.trial.microseconds}};
      result.finalists = std::move(contenders);
      return std::nullopt;
    }
    double until = options.budgetSeconds - kReserve * timingSeconds;
    for (const auto &[schedule, trial] : search.fastestWholes())
      if (contenders.size() < kMostFinalists && !trials.isOver(until) &&
          schedule != leader.schedule && isOpen(schedule) &&
          trial.microseconds <= leader.trial.microseconds * (1 + kCloseCall) &&
          check(schedule, until).passed())
        contenders.push_back(contenderOf(schedule));
    return timeInTurns(std::move(contenders));
  }

  /// The finalists and the baselines take turns, so that all meet the same clocks.
  std::optional<std::string> timeInTurns(std::vector<Contender> contenders) {
    search.announce("timing");
    TimeRequest request{.workload = trials.workload(), .baselines = true};
    for (const Contender &contender : contenders)
      request.programs.push_back(
          trials.compile({contender.schedule}, options.trialSeconds)->program);
    double start = trials.now();
    TimeResults times =
        devices.first().time(request, std::min(5 * options.trialSeconds, deadline - start));
    timingSeconds = std::max(timingSeconds, trials.now() - start);

    std::optional<std::string> obstacle;
    for (size_t i = 0; i < contenders.size(); ++i) {
      Trial trial = trialOf(times.programs.at(i));
      if (trial.passed()) {
        contenders[i].timing = times.programs[i].timing;
        result.finalists.push_back(contenders[i]);
      } else if (trial.decided() && trials.now() < deadline) {
        result.failures.push_back({contenders[i].schedule, "", trial});
      } else {
        obstacle = trial.reason;
      }
    }
    if (result.finalists.empty())
      return obstacle;
    result.baselines = times.baselines;
    std::ranges::sort(result.finalists, {},
                      [](const Contender &finalist) { return finalist.timing->mean(); });
    return std::nullopt;
  }

  ScheduleSearch &search;
  Devices &devices;
  Trials &trials;
  const TuneOptions &options;
  TuneResult &result;
  std::map<Json, Trial> verdicts;
  double deadline = kNoDeadline;
  std::optional<Schedule> lastLeader;
  double confirmSeconds = 0;
  double checkSeconds = 0;
  double timingSeconds = 0;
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
  search.run(options.budgetSeconds * kFirstSearchShare);
  expectVerdictOnDefault(result);
  if (!result.defaultTrial.passed())
    result.failures.push_back({search.defaults(), "", result.defaultTrial});
  Finale finale(search, devices, trials, options, result);
  finale.run(kNoDeadline);

  // With a result in hand, the rest of the budget can be spent without the risk of passing it.
  double until = options.budgetSeconds - kReserve * finale.secondsNeeded();
  if (result.finalists.empty() || trials.isOver(until))
    return result;
  // Where the search began with a wrong schedule, its trials say little of the right one.
  const Schedule winner = result.finalists.front().schedule;
  bool beganWrong = std::ranges::count(result.failures, search.start(), &Contender::schedule) > 0;
  if (search.wasCutShort() || beganWrong) {
    search.goOn(until, result.failures.empty() ? std::nullopt : std::optional(winner));
    finale.run(trials.interrupted() ? kNoDeadline : options.budgetSeconds);
  }
  return result;
}

std::vector<Compiled> shortlist(Compiler &compiler, Devices &devices, const Journal &journal,
                                const TuneOptions &options, int count) {
  TuneResult result;
  Trials trials(compiler, devices, journal, options);
  ScheduleSearch search(compiler, devices, trials, options, result);
  search.run(options.budgetSeconds * kShortlistShare);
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
