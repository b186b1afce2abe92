#include "ScheduleSearch.h"

namespace kix::tune {
namespace {

/// Of the search's time. A graph trial compiles every region, and the defaults are seldom wrong.
constexpr double kGraphShare = 0.25;

/// The journal's candidates are files that anyone may have edited.
std::optional<Schedule> parseOrSkip(const Json &document) {
  try {
    return scheduleFromJson(document, "the journal");
  } catch (const InputError &) {
    return std::nullopt;
  }
}

std::optional<Schedule> completeIfLegal(Compiler &compiler, const CompileOptions &options,
                                        const Schedule &partial) {
  try {
    return compiler.complete(options, partial);
  } catch (const IllegalSchedule &) {
    return std::nullopt;
  }
}

} // namespace

Track regionTrack(Compiler &compiler, const CompileOptions &options, Schedule base,
                  const RegionSpace &region, const std::function<bool()> &isOver) {
  Knobs start = base.regions[region.key];
  auto candidateOf = [base, region](const Knobs &knobs) {
    Candidate candidate{base, region};
    candidate.schedule.regions[region.key] = knobs;
    return candidate;
  };
  auto resolve = [=, &compiler, key = region.key](const Knobs &knobs) -> std::optional<Knobs> {
    if (isOver())
      return std::nullopt;
    // A larger tile may need a shallower ring: the family fits the knobs that were not changed.
    for (const Knobs &pinned : {knobs, changesFrom(start, knobs)})
      if (auto schedule = completeIfLegal(compiler, options, candidateOf(pinned).schedule))
        return schedule->regions[key];
    return std::nullopt;
  };
  return {region.key, KnobSearch(region.knobs, start, resolve), candidateOf, 0};
}

ScheduleSearch::ScheduleSearch(Devices &devices, Trials &trials, const TuneOptions &options,
                               TuneResult &result)
    : compiler(trials.compiler()), devices(devices), trials(trials), options(options),
      result(result), defaultSchedule(compiler.complete(options.compile, {})),
      base(defaultSchedule) {}

std::optional<Schedule> ScheduleSearch::legal(const Schedule &partial) const {
  return completeIfLegal(compiler, options.compile, partial);
}

void ScheduleSearch::announce(const std::string &next) {
  stage = next;
  if (options.onProgress)
    options.onProgress({stage, result.trials, predictedBest()});
}

void ScheduleSearch::log(const std::string &part, Method method, const Candidate &candidate,
                         const Trial &trial) {
  bool decides =
      method == Method::Measure || !devices.measures() || trial.status == "compile_error";
  std::string identity =
      concat(candidate.region ? candidate.region->fingerprint : "", candidate.identity().dump());
  if (!decides || !trial.decided() || !logged.insert(identity).second)
    return;
  if (!candidate.region)
    wholes.push_back({candidate.schedule, trial});
  ++result.trials;
  result.resumed += trial.resumed;
  Json entry{
      {"part", part}, {"status", trial.status}, {"seconds", std::round(trials.now() * 10) / 10}};
  if (trial.passed())
    entry["us"] = trial.microseconds;
  else
    entry["reason"] = trial.reason;
  if (std::optional<double> best = predictedBest())
    entry["best_us"] = *best;
  result.history.push_back(entry);
  announce(stage);
}

TrialListener ScheduleSearch::listener() {
  return [this](const Track &track, Method method, const Candidate &candidate, const Trial &trial) {
    log(track.name, method, candidate, trial);
  };
}

Trial ScheduleSearch::tryWhole(const Schedule &schedule, double deadline) {
  Candidate candidate{schedule};
  std::string part = schedule == defaultSchedule ? "default" : "whole program";
  Trial trial = trials.run(Method::Estimate, candidate, *devices.simulators.front(), deadline);
  log(part, Method::Estimate, candidate, trial);
  if (devices.measures() && trial.status != "compile_error") {
    trial = trials.run(Method::Measure, candidate, devices.first(), deadline);
    log(part, Method::Measure, candidate, trial);
  }
  return trial;
}

std::vector<ScheduleSearch::Whole> ScheduleSearch::fastestWholes() const {
  std::multimap<double, const Whole *> byTime;
  for (const Whole &whole : wholes)
    if (whole.trial.passed())
      byTime.emplace(whole.trial.microseconds, &whole);
  std::vector<Whole> sorted;
  sorted.reserve(byTime.size());
  for (const auto &[time, whole] : byTime)
    sorted.push_back(*whole);
  return sorted;
}

std::optional<double> ScheduleSearch::predictedBest() const {
  std::vector<Whole> sorted = fastestWholes();
  std::erase_if(sorted, [&](const Whole &whole) {
    return std::ranges::count(result.failures, whole.schedule, &Contender::schedule) > 0;
  });
  auto start = std::ranges::find(sorted, base, &Whole::schedule);
  if (start == sorted.end())
    return sorted.empty() ? std::nullopt : std::optional(sorted.front().trial.microseconds);

  double share = 1;
  for (size_t track = 0; track < tracks.size(); ++track) {
    std::vector<KnobSearch::Entry> ranking = tracks[track].search.ranking();
    auto first = std::ranges::find(ranking, knobsOf(base, track), &KnobSearch::Entry::knobs);
    if (first != ranking.end())
      share -= tracks[track].weight * (1 - ranking.front().microseconds / first->microseconds);
  }
  return std::min(sorted.front().trial.microseconds, share * start->trial.microseconds);
}

void ScheduleSearch::begin() {
  announce("default schedule");
  result.defaults = defaultSchedule;
  result.defaultTrial = tryWhole(defaultSchedule, kNoDeadline);
  if (!result.defaultTrial.decided() && trials.isOver(kNoDeadline))
    throw OutOfTime();
  if (!result.defaultTrial.decided())
    throw InputError("cannot try the default schedule: ", result.defaultTrial.reason);
  trials.limitSpillsTo(result.defaultTrial);
  // Else a short run would put the default in the place of a faster winner.
  if (options.hint)
    if (std::optional<Schedule> hint = legal(*options.hint))
      tryWhole(*hint, kNoDeadline);
}

void ScheduleSearch::goOn(double deadline, const std::optional<Schedule> &from) {
  // The journal gives the new tracks all that the old ones knew.
  tracks.clear();
  trackRegions.clear();
  if (from) {
    base = *from;
  } else {
    announce("graph choices");
    searchGraph(std::lerp(trials.now(), deadline, kGraphShare));
    if (std::vector<Whole> sorted = fastestWholes(); !sorted.empty())
      base = sorted.front().schedule;
  }
  announce("kernels");
  searchRegions(deadline);
  resumeWholes();
}

/// The combinations that earlier searches confirmed. One of them may have a check under way.
void ScheduleSearch::resumeWholes() {
  Method method = devices.measures() ? Method::Measure : Method::Estimate;
  for (const Json &document : trials.earlier(std::nullopt)) {
    std::optional<Schedule> schedule = parseOrSkip(document);
    if (!schedule || logged.contains(document.dump()) || legal(*schedule) != schedule)
      continue;
    if (std::optional<Trial> trial = trials.recall(method, {*schedule}))
      log("whole program", method, {*schedule}, *trial);
  }
}

void ScheduleSearch::searchGraph(double deadline) {
  auto resolve = [this, deadline](const Knobs &knobs) -> std::optional<Knobs> {
    if (trials.isOver(deadline))
      return std::nullopt;
    // One choice may take away another, so those left at their defaults are left open.
    std::optional<Schedule> schedule = legal({changesFrom(defaultSchedule.graph, knobs)});
    return schedule ? std::optional(schedule->graph) : std::nullopt;
  };
  std::vector<Track> graph;
  graph.push_back({"graph",
                   KnobSearch(compiler.searchSpace(options.compile, defaultSchedule).graph,
                              defaultSchedule.graph, resolve),
                   [this](const Knobs &knobs) {
                     return Candidate{compiler.complete(options.compile, {knobs})};
                   }});

  std::set<Knobs> earlier;
  for (const Json &candidate : trials.earlier(std::nullopt))
    if (std::optional<Schedule> schedule = parseOrSkip(candidate))
      earlier.insert(schedule->graph);
  for (const Knobs &knobs : earlier)
    if (legal({knobs}))
      resume(graph.front(), knobs, trials, devices.measures(), listener());
  explore(graph, trials, devices, options.trialsPerKernel, deadline, listener());
  cutShort |= trials.isOver(deadline);
}

void ScheduleSearch::searchRegions(double deadline) {
  SearchSpace space = compiler.searchSpace(options.compile, base);
  Trial estimate = trials.recall(Method::Estimate, {base}).value_or(Trial{});
  std::map<std::string, size_t> byFingerprint;
  std::vector<const RegionSpace *> leaders;
  for (const RegionSpace &region : space.regions) {
    if (std::ranges::none_of(region.knobs,
                             [](const Knob &knob) { return knob.choices.size() > 1; }))
      continue;
    auto [entry, isNew] = byFingerprint.emplace(region.fingerprint, tracks.size());
    if (isNew) {
      tracks.push_back(regionTrack(compiler, options.compile, base, region,
                                   [this, deadline] { return trials.isOver(deadline); }));
      trackRegions.push_back({region.key});
      leaders.push_back(&region);
    } else {
      trackRegions[entry->second].push_back(region.key);
    }
    tracks[entry->second].weight +=
        estimate.passed() && estimate.microseconds > 0
            ? estimate.details.value(region.key, 0.0) / estimate.microseconds
            : 1.0 / static_cast<double>(space.regions.size());
  }

  for (size_t track = 0; track < tracks.size(); ++track)
    for (const Json &knobs : trials.earlier(*leaders[track]))
      if (std::optional<Schedule> parsed = parseOrSkip({{"graph", knobs}}))
        resume(tracks[track], parsed->graph, trials, devices.measures(), listener());
  explore(tracks, trials, devices, options.trialsPerKernel, deadline, listener());
  cutShort |= trials.isOver(deadline);
}

Schedule ScheduleSearch::with(Schedule schedule, size_t track, const Knobs &knobs) const {
  for (const std::string &key : trackRegions[track])
    schedule.regions[key] = knobs;
  return schedule;
}

const Knobs &ScheduleSearch::knobsOf(const Schedule &schedule, size_t track) const {
  return schedule.regions.at(trackRegions[track].front());
}

std::vector<Schedule> ScheduleSearch::combinations(size_t count, double mostLoss) const {
  Schedule best = base;
  std::multimap<double, std::pair<size_t, Knobs>> byLoss;
  for (size_t track = 0; track < tracks.size(); ++track) {
    std::vector<KnobSearch::Entry> ranking = tracks[track].search.ranking();
    std::erase_if(ranking, [&](const KnobSearch::Entry &entry) {
      return isBanned(trackRegions[track].front(), entry.knobs);
    });
    // Knobs that are legal one region at a time need not be legal together.
    while (!ranking.empty() && ranking.front().knobs != knobsOf(best, track) &&
           !legal(with(best, track, ranking.front().knobs)))
      ranking.erase(ranking.begin());
    if (ranking.empty())
      continue;
    best = with(best, track, ranking.front().knobs);
    for (size_t place = 1; place < ranking.size(); ++place) {
      double loss = ranking[place].microseconds / ranking.front().microseconds - 1;
      // A kernel that takes little of the time has little to show, even at no loss.
      if (loss * tracks[track].weight <= mostLoss)
        byLoss.emplace((loss + 0.02 * static_cast<double>(place)) /
                           std::max(tracks[track].weight, 1e-6),
                       std::pair(track, ranking[place].knobs));
    }
  }

  std::vector<Schedule> schedules{best};
  for (const auto &[loss, change] : byLoss) {
    if (schedules.size() >= count)
      break;
    if (std::optional<Schedule> schedule = legal(with(best, change.first, change.second)))
      schedules.push_back(*schedule);
  }
  return schedules;
}

std::vector<Schedule> ScheduleSearch::singleChanges(const Schedule &schedule) const {
  std::vector<Schedule> changes;
  for (size_t track = 0; track < tracks.size() && schedule.graph == base.graph; ++track)
    if (knobsOf(schedule, track) != knobsOf(base, track))
      changes.push_back(with(base, track, knobsOf(schedule, track)));
  return changes;
}

void ScheduleSearch::ban(const Schedule &singleChange) {
  for (size_t track = 0; track < tracks.size(); ++track) {
    const Knobs &wrong = knobsOf(singleChange, track);
    Knobs changes = changesFrom(knobsOf(base, track), wrong);
    if (changes.empty())
      continue;
    std::vector<Knobs> &patterns = banned[trackRegions[track].front()];
    std::vector<Knobs> added{wrong};
    for (const Knobs &earlier : patterns)
      if (Knobs common = changesFrom(changesFrom(earlier, changes), changes); !common.empty())
        added.push_back(std::move(common));
    patterns.insert(patterns.end(), added.begin(), added.end());
  }
}

bool ScheduleSearch::isBanned(const std::string &region, const Knobs &knobs) const {
  auto patterns = banned.find(region);
  return patterns != banned.end() &&
         std::ranges::any_of(patterns->second, [&](const Knobs &pattern) {
           return changesFrom(knobs, pattern).empty();
         });
}

bool ScheduleSearch::usesBannedKnobs(const Schedule &schedule) const {
  return schedule.graph == base.graph &&
         std::ranges::any_of(schedule.regions, [&](const auto &region) {
           return isBanned(region.first, region.second);
         });
}

std::vector<Schedule> ScheduleSearch::otherKinds() const {
  std::vector<Schedule> found;
  auto add = [&](const Schedule &partial) {
    if (std::optional<Schedule> schedule = legal(partial); schedule && *schedule != defaultSchedule)
      found.push_back(*schedule);
  };
  SearchSpace space = compiler.searchSpace(options.compile, defaultSchedule);
  for (const Knob &knob : space.graph)
    for (const Json &choice : knob.choices)
      add({Knobs{{knob.name, choice}}});
  for (const RegionSpace &region : space.regions)
    for (const Knob &knob : region.knobs)
      for (const Json &choice : knob.choices)
        if (!choice.is_number())
          add({{}, {{region.key, Knobs{{knob.name, choice}}}}});
  return found;
}

} // namespace kix::tune
