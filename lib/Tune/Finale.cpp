#include "Finale.h"

namespace kix::tune {
namespace {

/// On a GPU, programs this close to the best are timed again in turns.
constexpr double kCloseCall = 0.03;
constexpr size_t kMostFinalists = 3;
/// A check compiles the schedule at about this many other sizes.
constexpr double kCompilesInACheck = 2;
constexpr const char *kOtherBuild = "another build of kix made this check, of the same program";

} // namespace

bool Finale::hasFailed(const Schedule &schedule) const {
  return std::ranges::count(result.failures, schedule, &Contender::schedule) > 0;
}

bool Finale::isOpen(const Schedule &schedule) const {
  return !hasFailed(schedule) && !search.usesBannedKnobs(schedule);
}

double Finale::secondsNeeded() {
  double trial = std::max(confirmSeconds, result.defaultTrial.secondsTaken);
  if (checkSeconds)
    return trial + *checkSeconds + timingSeconds;
  if (!guessedCheckSeconds) {
    Compiled usual{.schedule = search.defaults()};
    CheckPlanner planner(trials.compiler(), options.compile, usual);
    guessedCheckSeconds = std::max(trials.longestUnfinishedCheck(),
                                   planner.roughCheckSeconds(!devices.measures()) +
                                       (planner.isSmall() ? 0 : kCompilesInACheck * trial));
  }
  return trial + *guessedCheckSeconds + timingSeconds;
}

std::optional<Finale::Whole> Finale::fastestOpen() {
  // With no time for two more checks, a wrong winner leads straight to the default.
  bool onlyDefault = result.finalists.empty() && !result.failures.empty() &&
                     !hasFailed(search.defaults()) &&
                     trials.isOver(options.budgetSeconds - 2 * secondsNeeded());
  for (const Whole &whole : search.fastestWholes())
    if (onlyDefault ? whole.schedule == search.defaults() : isOpen(whole.schedule))
      return whole;
  return std::nullopt;
}

std::optional<Finale::Whole> Finale::nextLeader() {
  search.announce("confirming");
  std::vector<Schedule> schedules =
      search.combinations(devices.measures() ? kMostFinalists : 1, kCloseCall);
  for (const Schedule &schedule : schedules) {
    // Ctrl-C keeps the best so far.
    bool insists = trials.interrupted() && schedule == schedules.front();
    Trial trial = search.tryWhole(schedule, insists ? kNoDeadline : options.budgetSeconds);
    confirmSeconds = std::max(confirmSeconds, trial.secondsTaken);
  }
  if (hasFailed(search.defaults()) && trials.interrupted())
    return std::nullopt;
  if (std::optional<Whole> leader = fastestOpen())
    return leader;
  // Even the default is wrong. Another arithmetic may be right.
  for (const Schedule &schedule : search.otherKinds())
    if (isOpen(schedule) && search.tryWhole(schedule, options.budgetSeconds).passed())
      break;
  return fastestOpen();
}

/// The hint's check, if it was of the program that this schedule now gives.
std::optional<Trial> Finale::recordedVerdict(const Schedule &schedule) {
  Json report = options.hintCheck;
  if (schedule != options.hint || !report.contains("key") ||
      report["key"] != trials.checkKey(programOf(schedule)))
    return std::nullopt;
  try {
    std::vector<std::string> lines = summarize(report);
    if (report.at("build") != trials.compiler().build() &&
        !lines.at(lines.size() - 1).ends_with(kOtherBuild))
      report["caveats"].push_back(kOtherBuild);
  } catch (const std::exception &) {
    // A damaged report proves nothing.
    return std::nullopt;
  }
  return Trial{.status = "passed", .details = report};
}

void Finale::takeKnownWinner() {
  std::optional<Whole> leader = fastestOpen();
  if (!leader)
    return;
  if (trials.recall(Method::Check, {leader->schedule})) {
    if (const Trial &verdict = check(leader->schedule, deadline); verdict.passed())
      crown(*leader, verdict);
  } else if (std::optional<Trial> verdict = recordedVerdict(leader->schedule)) {
    crown(*leader, *verdict);
    // This build's simulator or reference may know better, so it checks again if there is time.
    if (verdict->details["build"] != trials.compiler().build())
      settled.reset();
    else
      verdicts[toJson(leader->schedule)] = *verdict;
  }
}

void Finale::run(double until) {
  deadline = until;
  while (std::optional<Whole> leader = nextLeader()) {
    if (leader->schedule == settled)
      return;
    search.announce("checking");
    const Trial &verdict = check(leader->schedule, deadline);
    if (verdict.decided() && !verdict.passed()) {
      blame(leader->schedule);
      continue;
    }
    std::optional<std::string> obstacle =
        verdict.passed() ? crown(*leader, verdict) : verdict.reason;
    if (obstacle && result.finalists.empty() && !trials.isOver(deadline))
      throw Error("cannot ", verdict.passed() ? "time" : "check", " the winner: ", *obstacle);
    if (obstacle &&
        std::ranges::count(result.finalists, leader->schedule, &Contender::schedule) == 0)
      result.unchecked = Trial{kUndecided, *obstacle, leader->trial.microseconds};
    if (obstacle || leader->schedule == settled)
      return;
  }
}

const Trial &Finale::check(const Schedule &schedule, double until) {
  Trial &verdict = verdicts[toJson(schedule)];
  if (verdict.decided())
    return verdict;
  verdict = trials.run(Method::Check, {schedule}, devices.first(), until);
  if (verdict.decided())
    checkSeconds = std::max(checkSeconds.value_or(0), verdict.secondsTaken);
  if (verdict.decided() && !verdict.passed()) {
    result.failures.push_back({schedule, "", verdict});
    std::erase_if(result.finalists,
                  [&](const Contender &finalist) { return finalist.schedule == schedule; });
  }
  return verdict;
}

/// Finds the kernel at fault, so that the others keep their gains.
void Finale::blame(const Schedule &wrong) {
  std::vector<Schedule> changes = search.singleChanges(wrong);
  if (changes.empty())
    return;
  const Trial &verdict = check(search.start(), options.budgetSeconds);
  if (!verdict.passed())
    return;
  // The checks below may take all the time that is left.
  for (const Whole &whole : search.fastestWholes())
    if (whole.schedule == search.start() && result.finalists.empty())
      crown(whole, verdict);
  for (const Schedule &change : changes)
    if (!check(change, options.budgetSeconds).passed())
      search.ban(change);
}

/// The trials keep every program that they compile.
const Program &Finale::programOf(const Schedule &schedule) {
  return trials.compile({schedule}, options.trialSeconds)->program;
}

/// Makes a checked leader a finalist. Gives what kept it from being timed, if anything did.
std::optional<std::string> Finale::crown(const Whole &leader, const Trial &verdict) {
  std::vector<Contender> contenders{{leader.schedule, programOf(leader.schedule).ptx, verdict}};
  if (!devices.measures()) {
    contenders.front().timing = {.estimated = true, .microseconds = {leader.trial.microseconds}};
    result.finalists = std::move(contenders);
    settled = leader.schedule;
    return std::nullopt;
  }
  // A further check must leave time for the timing, whose length is not known at first.
  double until = options.budgetSeconds - secondsNeeded();
  for (const auto &[schedule, trial] : search.fastestWholes())
    if (contenders.size() < kMostFinalists && !trials.isOver(until) &&
        schedule != leader.schedule && isOpen(schedule) &&
        std::abs(trial.microseconds / leader.trial.microseconds - 1) <= kCloseCall &&
        check(schedule, until).passed())
      contenders.push_back({schedule, programOf(schedule).ptx, verdicts.at(toJson(schedule))});
  return timeInTurns(std::move(contenders));
}

/// The finalists and the baselines take turns, so that all meet the same clocks.
std::optional<std::string> Finale::timeInTurns(std::vector<Contender> contenders) {
  search.announce("timing");
  TimeRequest request{.workload = trials.workload(), .baselines = true};
  for (const Contender &contender : contenders)
    request.programs.push_back(programOf(contender.schedule));
  double start = trials.now();
  TimeResults times = devices.first().time(
      request, std::min(5 * options.trialSeconds, trials.secondsUntil(deadline)));
  timingSeconds = std::max(timingSeconds, trials.now() - start);

  std::optional<std::string> obstacle;
  std::vector<Contender> finalists;
  for (size_t i = 0; i < contenders.size(); ++i) {
    Trial trial = trialOf(times.programs.at(i));
    if (trial.passed()) {
      contenders[i].timing = times.programs[i].timing;
      finalists.push_back(contenders[i]);
    } else if (trial.decided() && trials.secondsUntil(deadline) > 0) {
      result.failures.push_back({contenders[i].schedule, "", trial});
    } else {
      obstacle = trial.reason;
    }
  }
  if (finalists.empty())
    return obstacle;
  std::ranges::sort(finalists, {},
                    [](const Contender &finalist) { return finalist.timing->mean(); });
  result.finalists = std::move(finalists);
  result.baselines = times.baselines;
  settled = contenders.front().schedule;
  return std::nullopt;
}

} // namespace kix::tune
