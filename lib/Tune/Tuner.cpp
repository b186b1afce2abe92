// Shares the budget between the search and the checks.
#include "kix/Tune/Tuner.h"

#include "Finale.h"
#include "Parallel.h"

namespace kix::tune {
namespace {

/// Of the time that is left: the most for a search that comes before any winner, and the least for
/// one that comes after.
constexpr double kSearchShare = 1.0 / 3;
/// For a pack, whose candidates must still be compiled.
constexpr double kShortlistShare = 0.5;
/// A search leaves this many times what a finale needs. The first leaves more, since it has only
/// a guess, and no winner to fall back on.
constexpr double kFirstReserve = 3;
constexpr double kReserve = 1.5;

void findWinner(Devices &devices, Trials &trials, const TuneOptions &options, TuneResult &result) {
  const double budget = options.budgetSeconds;
  ScheduleSearch search(devices, trials, options, result);
  search.begin();
  if (!result.defaultTrial.passed())
    result.failures.push_back({search.defaults(), "", result.defaultTrial});
  Finale finale(search, devices, trials, options, result);

  finale.takeKnownWinner();
  if (result.finalists.empty()) {
    double until = budget * kSearchShare;
    if (!trials.isOver(until))
      until = std::min(until, budget - kFirstReserve * finale.secondsNeeded());
    search.goOn(until, std::nullopt);
    finale.run(kNoDeadline);
    // Where the search began with a wrong schedule, its trials say little of the right one.
    if (result.finalists.empty() || trials.isOver(budget) ||
        !(search.wasCutShort() || finale.hasFailed(search.start())))
      return;
  }

  // If a second finale cannot fit, the trials still count towards the next run of the command.
  if (!trials.isOver(budget))
    search.goOn(std::max(budget - kReserve * finale.secondsNeeded(),
                         std::lerp(trials.now(), budget, kSearchShare)),
                result.failures.empty() ? std::nullopt
                                        : std::optional(result.finalists.front().schedule));
  finale.run(trials.interrupted() || budget == 0 ? kNoDeadline : budget);
}

} // namespace

TuneResult tune(Compiler &compiler, Devices &devices, const Journal &journal,
                const TuneOptions &options) {
  TuneResult result;
  Trials trials(compiler, devices, journal, options,
                options.budgetSeconds > 0 ? options.budgetSeconds + kGraceSeconds : kNoDeadline);
  try {
    findWinner(devices, trials, options, result);
  } catch (const OutOfTime &) {
    // The result holds what was settled by then.
  }
  result.outOfTime = result.finalists.empty() && options.budgetSeconds > 0 &&
                     trials.secondsUntil(options.budgetSeconds) <= 0;
  return result;
}

std::vector<Compiled> shortlist(Compiler &compiler, Devices &devices, const Journal &journal,
                                const TuneOptions &options, int count) {
  TuneResult result;
  Trials trials(compiler, devices, journal, options);
  ScheduleSearch search(devices, trials, options, result);
  search.begin();
  search.goOn(options.budgetSeconds * kShortlistShare, std::nullopt);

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
