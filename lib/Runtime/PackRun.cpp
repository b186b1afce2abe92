#include "kix/Runtime/PackRun.h"

#include "kix/Runtime/Channel.h"
#include "kix/Support/Folder.h"

#include <iomanip>

namespace kix {
namespace {

/// Of a problem's time, what is kept for its final.
constexpr double kFinalShare = 0.25;
/// No trial starts with less than this.
constexpr double kLeastSeconds = 0.05;

std::string utcNow() {
  std::time_t time = std::time(nullptr);
  std::tm parts{};
  return concat(std::put_time(gmtime_r(&time, &parts), "%FT%TZ"));
}

std::string fileNameOf(std::string name) {
  std::ranges::replace_if(name, [](unsigned char c) { return !std::isalnum(c); }, '_');
  return name.substr(0, 100);
}

/// As a case's `measured` field has it.
Json measurementOf(const Timing &timing, const DeviceFacts &facts) {
  std::vector<double> sorted = timing.microseconds;
  std::ranges::sort(sorted);
  double median = (sorted[(sorted.size() - 1) / 2] + sorted[sorted.size() / 2]) / 2;
  return {{"cold_us", median},
          {"cold_mean_us", timing.mean()},
          {"cold_min_us", sorted.front()},
          {"cold_max_us", sorted.back()},
          {"trials", sorted.size()},
          {"from_graph", timing.fromGraph},
          {"device", facts.name}};
}

class PackRun {
public:
  PackRun(const std::vector<PackProblem> &problems, const PackRunOptions &options,
          std::ostream &progress)
      : options(options), progress(progress), worker(options.worker),
        results{worker.facts(), options.protocol, utcNow()} {
    for (size_t place = 0; place < problems.size(); ++place) {
      const PackProblem &problem = problems[place];
      ProblemResults entry{.name = problem.name, .notes = problem.notes};
      // Offset by the problem's place, so that no shard gets every first candidate.
      for (int index = 0; index < std::ssize(problem.candidates); ++index)
        if ((index + static_cast<int>(place)) % options.shards == options.shard)
          entry.candidates.push_back({.index = index,
                                      .notes = problem.candidates[index].notes,
                                      .trial = {TrialStatus::Skipped, "not reached in time"}});
      if (entry.candidates.empty())
        continue;
      results.problems.push_back(std::move(entry));
      jobs.push_back({&problem, place});
    }
    for (size_t index = 0; index < jobs.size(); ++index)
      jobs[index].results = &results.problems[index];
  }

  PackResults run() {
    progress << "device: " << describe(worker.facts()) << "\n";
    save();
    // Time that one problem leaves over goes to the others, in a further pass.
    for (bool advanced = true; advanced;) {
      advanced = false;
      std::vector<Job *> open;
      for (Job &job : jobs)
        if (!job.finished())
          open.push_back(&job);
      for (size_t index = 0; index < open.size(); ++index)
        advanced |= advance(*open[index], left() / static_cast<double>(open.size() - index));
    }
    for (Job &job : jobs)
      checkBaseline(job);
    return results;
  }

private:
  struct Job {
    const PackProblem *problem;
    size_t place;
    ProblemResults *results = nullptr;
    size_t next = 0;
    double lastTrialSeconds = 0;
    bool baselineChecked = false;

    bool finished() const { return next == results->candidates.size(); }
    const Program &programOf(const CandidateResult &candidate) const {
      return problem->candidates[candidate.index].program;
    }
  };

  double elapsed() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - started).count();
  }

  double left() const {
    bool cancelled = options.worker.cancelled && options.worker.cancelled();
    return cancelled ? 0 : options.seconds - elapsed();
  }

  void save() const { writeJson(options.resultsFile, toJson(results)); }

  void report(const Job &job, const std::string &who, const TrialResult &trial) {
    progress << concat("[", std::setw(4), static_cast<int>(elapsed()), " s] ", job.problem->name,
                       " ", who, ": ", describe(trial), "\n");
    if (trial.timing)
      for (const std::string &warning : trial.timing->warnings)
        if (warned.insert(warning).second)
          progress << "warning: " << warning << "\n";
  }

  /// Tries candidates for about `share` seconds, then holds the final. False if it settled none.
  bool advance(Job &job, double share) {
    double reserve = worker.facts().simulated ? 0 : share * kFinalShare;
    double stopAt = elapsed() + share - reserve;
    size_t first = job.next;
    bool anyPassed = false;
    while (!job.finished()) {
      // A trial is not started unless it should end in time, but once started it may run over:
      // the first pays for the reference, and a killed worker loses that.
      bool fits = job.next == first || elapsed() + job.lastTrialSeconds < stopAt;
      double limit = std::min(left() - reserve, 2 * share);
      if (!fits || limit < kLeastSeconds)
        break;
      double before = elapsed();
      CandidateResult &candidate = job.results->candidates[job.next];
      candidate.trial = tryCandidate(job, candidate, before + limit);
      if (candidate.trial.status == TrialStatus::Timeout && left() - reserve < kLeastSeconds)
        candidate.trial = {TrialStatus::Skipped, "the time limit came while it ran"};
      job.lastTrialSeconds = job.next == first ? 0 : elapsed() - before;
      ++job.next;
      anyPassed |= candidate.trial.passed();
      record(job, candidate, "");
    }
    if (anyPassed || (first == 0 && job.next > 0))
      holdFinal(job, std::min(left(), share));
    // While the worker still has this problem's reference.
    if (elapsed() + job.lastTrialSeconds < stopAt + reserve)
      checkBaseline(job);
    return job.next > first;
  }

  /// A full-size program is beyond the simulator, and a GPU cannot stand for another card.
  std::vector<CheckRequest> checksFor(const Job &job, const PackCandidate &candidate) const {
    bool simulated = worker.facts().simulated;
    std::vector<CheckRequest> checks;
    for (const CheckRequest &check : candidate.checks)
      if (simulated || !check.gpu)
        checks.push_back(check);
    if (!simulated || checks.empty())
      checks.push_back({.workload = job.problem->workload, .program = candidate.program});
    return checks;
  }

  TrialResult tryCandidate(const Job &job, const CandidateResult &entry, double deadline) {
    const PackCandidate &candidate = job.problem->candidates[entry.index];
    Json reports = Json::array();
    for (const CheckRequest &check : checksFor(job, candidate)) {
      TrialResult trial = worker.check(check, deadline - elapsed());
      if (trial.check.is_object()) {
        trial.check["axes"] = check.workload.graph.axes;
        reports.push_back(trial.check);
      }
      if (!trial.passed())
        return {trial.status, trial.reason, trial.faultKind, reports};
    }
    TimeRequest request{.workload = job.problem->workload,
                        .programs = {candidate.program},
                        .protocol = options.protocol};
    TrialResult trial = worker.time(request, deadline - elapsed()).programs.front();
    trial.check = reports;
    return trial;
  }

  void record(const Job &job, const CandidateResult &candidate, const char *stage) {
    save();
    report(job, concat("candidate ", candidate.index, stage), candidate.trial);
    if (!candidate.trial.passed() || options.casesFolder.empty())
      return;
    Program program = job.programOf(candidate);
    const Timing &timing = *candidate.trial.timing;
    program.notes["family"] = job.problem->name;
    program.notes["config"] = candidate.notes;
    program.notes.erase("measured");
    if (timing.estimated)
      program.notes["estimated_us"] = timing.mean();
    else
      program.notes["measured"] = measurementOf(timing, worker.facts());
    writeCase(program,
              pathInside(options.casesFolder, concat(job.place, "-", fileNameOf(job.problem->name),
                                                     "-", candidate.index)));
  }

  void holdFinal(Job &job, double seconds) {
    std::vector<CandidateResult *> finalists;
    for (CandidateResult &candidate : job.results->candidates)
      if (candidate.trial.passed())
        finalists.push_back(&candidate);
    if (worker.facts().simulated) {
      // An estimate would come out the same again.
      for (CandidateResult *candidate : finalists)
        candidate->finalist = true;
      return save();
    }
    std::ranges::sort(finalists, {}, [](const CandidateResult *entry) {
      return std::pair(entry->trial.timing->mean(), entry->index);
    });
    finalists.resize(std::min<size_t>(finalists.size(), options.finalists));

    TimeRequest request{
        .workload = job.problem->workload, .baselines = true, .protocol = options.protocol};
    for (const CandidateResult *candidate : finalists)
      request.programs.push_back(job.programOf(*candidate));
    TimeResults final = worker.time(request, seconds);

    // A final that gave no verdict leaves the one before it standing.
    auto gaveVerdict = [](const TrialResult &trial) { return isVerdict(trial.status); };
    if (std::ranges::none_of(final.programs, gaveVerdict) && !job.results->baselines.empty())
      return;
    for (CandidateResult &candidate : job.results->candidates)
      candidate.finalist = false;
    for (size_t index = 0; index < finalists.size(); ++index) {
      TrialResult &trial = final.programs[index];
      if (!gaveVerdict(trial))
        continue;
      trial.check = finalists[index]->trial.check;
      finalists[index]->finalist = trial.passed();
      finalists[index]->trial = trial;
      record(job, *finalists[index], ", in the final");
    }
    job.results->baselines = final.baselines;
    job.baselineChecked = false;
    save();
    for (const auto &[name, trial] : final.baselines)
      report(job, name, trial);
  }

  /// A baseline that computes something else is no yardstick. Its time stays, with a warning.
  void checkBaseline(Job &job) {
    auto eager = job.results->baselines.find(kBaselineNames[0]);
    if (job.baselineChecked || eager == job.results->baselines.end() || !eager->second.passed() ||
        left() < kLeastSeconds)
      return;
    job.baselineChecked = true;
    TrialResult checked = worker.check({.workload = job.problem->workload, .baseline = true},
                                       left() / static_cast<double>(jobs.size()));
    for (auto &[name, trial] : job.results->baselines) {
      if (!trial.passed() || !isVerdict(checked.status))
        continue;
      trial.check = checked.check.is_null() ? Json::array() : Json::array({checked.check});
      if (!checked.passed())
        trial.timing->warnings.push_back("the baseline failed kix's check: " + checked.reason);
    }
    save();
    if (isVerdict(checked.status) && !checked.passed())
      report(job, "baseline check", checked);
  }

  std::chrono::steady_clock::time_point started = std::chrono::steady_clock::now();
  const PackRunOptions &options;
  std::ostream &progress;
  Worker worker;
  PackResults results;
  std::vector<Job> jobs;
  std::set<std::string> warned;
};

} // namespace

PackResults runPack(const std::vector<PackProblem> &problems, const PackRunOptions &options,
                    std::ostream &progress) {
  validate(options.protocol);
  if (options.shard < 0 || options.shard >= options.shards)
    throw InputError("there is no shard ", options.shard, " of ", options.shards,
                     "; they count from 0");
  return PackRun(problems, options, progress).run();
}

const CandidateResult *bestOf(const ProblemResults &problem) {
  auto order = [](const CandidateResult &entry) {
    return std::pair(!entry.finalist, entry.trial.timing->mean());
  };
  const CandidateResult *best = nullptr;
  for (const CandidateResult &candidate : problem.candidates)
    if (candidate.trial.passed() && (!best || order(candidate) < order(*best)))
      best = &candidate;
  return best;
}

std::string summarise(const ProblemResults &problem) {
  const CandidateResult *best = bestOf(problem);
  std::string line =
      problem.name + ": " +
      (best ? concat("candidate ", best->index, ", ", describe(best->trial)) : "none passed");
  for (const auto &[name, trial] : problem.baselines)
    line += concat("; ", name, " ", trial.passed() ? describe(trial) : nameOf(trial.status));
  std::map<TrialStatus, int> counts;
  for (const CandidateResult &candidate : problem.candidates)
    ++counts[candidate.trial.status];
  const char *separator = " (";
  for (auto [status, count] : counts)
    line += concat(std::exchange(separator, ", "), count, " ", nameOf(status));
  return line + ")";
}

std::string describe(const TrialResult &trial) {
  if (!trial.passed())
    return concat(nameOf(trial.status), ": ", trial.reason);
  if (!trial.timing)
    return "passed";
  return concat(std::fixed, std::setprecision(1), trial.timing->mean(), " us",
                trial.timing->estimated ? " (estimated)" : "");
}

std::string describe(const DeviceFacts &facts) {
  if (!facts.simulated)
    return concat(facts.device, ", ", facts.name, ", CUDA ", facts.cudaVersion);
  return concat("the simulator, as ", facts.target, "; its times are estimates",
                facts.fallbackReason.empty() ? "" : " (" + facts.fallbackReason + ")");
}

} // namespace kix
