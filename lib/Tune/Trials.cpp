#include "Trials.h"

#include "kix/Records/Digest.h"
#include "kix/Records/Workload.h"

namespace kix::tune {
namespace {

/// Enough to order candidates. The finalists get the full protocol.
constexpr TimingProtocol kQuickProtocol{.warmups = 2, .trials = 15};
/// In a trial's details, beside the regions' keys.
constexpr const char *kLocalBytes = "local bytes";
/// In a candidate's place among a problem's checks.
constexpr const char *kUnfinished = "unfinished";

/// Of the PTX and the launches.
std::string digestOf(const Program &program) {
  TemporaryFolder folder;
  writeCase({.buffers = program.buffers, .launches = program.launches, .notes = program.notes},
            folder.path());
  return records::digestOfBytes(program.ptx + readFile(folder / "case.json"));
}

/// Journals each size that a check passes, so that a check which the budget ends can go on.
class JournalledRunner : public Runner {
public:
  JournalledRunner(Runner &inner, const Journal &journal, Json scope,
                   std::function<double()> secondsLeft)
      : inner(inner), journal(journal), scope(std::move(scope)),
        secondsLeft(std::move(secondsLeft)) {}

  const DeviceFacts &facts() const override { return inner.facts(); }

  TimeResults time(const TimeRequest &request, double seconds) override {
    return inner.time(request, seconds);
  }

  TrialResult check(const CheckRequest &request, double) override {
    Json part{{"program", digestOf(request.program)},
              {"axes", request.workload.graph.axes},
              {"sms", request.gpu ? request.gpu->sms : 0},
              {"options", request.options},
              {"example", !request.example.empty()}};
    if (std::optional<Trial> known = journal.find(scope, part)) {
      try {
        TrialResult result = trialFromJson(known->details);
        secondsSaved += known->secondsTaken;
        return result;
      } catch (const std::exception &) {
        // Damaged: it runs again.
      }
    }
    double seconds = secondsLeft();
    TrialResult result = inner.check(request, seconds);
    if (result.passed())
      journal.add(
          scope, part,
          {.status = "passed", .details = toJson(result), .secondsTaken = seconds - secondsLeft()});
    return result;
  }

  double secondsSaved = 0;

private:
  Runner &inner;
  const Journal &journal;
  Json scope;
  std::function<double()> secondsLeft;
};

} // namespace

Json Candidate::identity() const {
  if (!region)
    return toJson(schedule);
  auto knobs = schedule.regions.find(region->key);
  return knobs == schedule.regions.end() ? Json::object() : Json(knobs->second);
}

Trials::Trials(Compiler &compiler, const Devices &devices, const Journal &journal,
               const TuneOptions &options, double limit)
    : limited(compiler, [this] { return secondsUntil(kNoDeadline); }), limit(limit),
      journal(journal), options(options),
      task{compiler.graph(options.compile.axes), options.compile.precision},
      commonScope{{"precision", nameOf(options.compile.precision)},
                  {"target", options.compile.gpu.name},
                  {"compiler", compiler.build()},
                  {"ptxas", compiler.ptxasVersion()}},
      workloadDigest(records::workloadOf(task.graph).workload.digest()) {
  const DeviceFacts &facts = devices.first().facts();
  deviceScope = facts.simulated ? Json("simulator")
                                : Json{{"name", facts.name},
                                       {"sms", facts.sms},
                                       {"watts", facts.powerLimitWatts},
                                       {"driver", facts.driverVersion},
                                       {"cuda", facts.cudaVersion}};
  demandsScope["kernelbench"] = options.demands.kernelBench;
  for (const auto &[port, bytes] : options.demands.example)
    demandsScope["example"][port] = records::digestOfBytes(bytes);
}

double Trials::now() const {
  if (options.clock)
    return options.clock();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
}

bool Trials::isOver(double deadline) const {
  return secondsUntil(deadline) <= 0 || (deadline != kNoDeadline && interrupted());
}

Json Trials::scopeOf(Method method, const std::optional<RegionSpace> &region) const {
  constexpr std::array names{"estimate", "measure", "check"};
  Json scope = commonScope;
  scope["method"] = names[static_cast<size_t>(method)];
  scope["device"] = method == Method::Estimate ? Json("simulator") : deviceScope;
  // A fingerprint lets problems with the same kernel share its trials.
  scope["of"] = region ? Json(region->fingerprint) : workloadDigest;
  if (method == Method::Check)
    scope["demands"] = demandsScope;
  return scope;
}

double Trials::limitOf(Method method) const {
  return method == Method::Check ? kCheckSeconds : options.trialSeconds;
}

std::string Trials::checkKey(const Program &program) const {
  Json terms = scopeOf(Method::Check, std::nullopt);
  terms.erase("compiler");
  terms["program"] = digestOf(program);
  return records::digestOfJson(terms);
}

double Trials::longestUnfinishedCheck() const {
  return journal.find(scopeOf(Method::Check, std::nullopt), kUnfinished)
      .value_or(Trial{})
      .secondsTaken;
}

void Trials::limitSpillsTo(const Trial &trial) {
  mostLocalBytes = trial.details.value(kLocalBytes, INT_MAX);
}

/// The journal keeps the time, since another problem's default may spill as much.
Trial Trials::screened(Trial trial) const {
  if (int bytes = trial.details.value(kLocalBytes, 0); trial.passed() && bytes > mostLocalBytes) {
    trial.status = "compile_error";
    trial.reason = concat("it spills ", bytes, " bytes a thread");
  }
  return trial;
}

std::vector<Json> Trials::earlier(const std::optional<RegionSpace> &region) const {
  return journal.candidates(scopeOf(Method::Estimate, region));
}

std::optional<Trial> Trials::recall(Method method, const Candidate &candidate) const {
  std::optional<Trial> trial =
      journal.find(scopeOf(method, candidate.region), candidate.identity());
  if (!trial || (trial->status == "timeout" && trial->timeLimit < limitOf(method)))
    return std::nullopt;
  return screened(*trial);
}

std::shared_ptr<const Compiled> Trials::compile(const Candidate &candidate, double seconds) {
  std::optional<std::string> region;
  if (candidate.region)
    region = candidate.region->key;
  std::string key = concat(region.value_or(""), toJson(candidate.schedule).dump());
  {
    std::lock_guard lock(mutex);
    if (auto found = programs.find(key); found != programs.end())
      return found->second;
  }
  auto compiled = std::make_shared<const Compiled>(
      limited.compile(options.compile, candidate.schedule, region, seconds));
  std::lock_guard lock(mutex);
  return programs[key] = compiled;
}

/// A knob may make no difference under the others. Such a program is not timed again.
TrialResult Trials::time(Method method, const Program &program, Runner &runner, double end) {
  std::pair key(method, digestOf(program));
  if (std::lock_guard lock(mutex); timed.contains(key))
    return timed[key];

  TimeRequest request{.programs = {program}, .protocol = kQuickProtocol};
  if (method == Method::Measure)
    request.workload = task;
  auto once = [&] { return runner.time(request, std::max(end - now(), 0.01)).programs.at(0); };
  TrialResult result = once();
  // A worker may have died of something else, such as Ctrl-C. A kernel's own crash repeats.
  if (result.status == TrialStatus::Crashed)
    result = once();
  if (std::lock_guard lock(mutex); result.passed())
    timed[key] = result;
  return result;
}

Trial Trials::check(const Compiled &compiled, Runner &runner, double end) {
  JournalledRunner journalled(runner, journal, scopeOf(Method::Check, std::nullopt),
                              [this, end] { return end - now(); });
  Trial verdict =
      checkSchedule(limited, options.compile, compiled, journalled, options.demands, end - now());
  verdict.secondsTaken = journalled.secondsSaved;
  if (verdict.passed())
    verdict.details.update({{"key", checkKey(compiled.program)}, {"build", limited.build()}});
  return verdict;
}

Trial Trials::execute(Method method, const Candidate &candidate, Runner &runner, double seconds) {
  double end = now() + seconds;
  std::shared_ptr<const Compiled> compiled = compile(candidate, seconds);
  if (method == Method::Check)
    return check(*compiled, runner, end);

  TrialResult result = time(method, compiled->program, runner, end);
  Trial trial = trialOf(result);
  int localBytes = 0;
  for (const Launch &launch : compiled->program.launches)
    localBytes = std::max(localBytes, launch.localBytes);
  trial.details[kLocalBytes] = localBytes;
  if (result.timing && result.timing->launchMicroseconds.size() == compiled->launchRegions.size())
    for (size_t i = 0; i < compiled->launchRegions.size(); ++i) {
      const std::string &region = compiled->launchRegions[i];
      trial.details[region] =
          trial.details.value(region, 0.0) + result.timing->launchMicroseconds[i];
    }
  return trial;
}

Trial Trials::run(Method method, const Candidate &candidate, Runner &runner, double deadline) {
  if (std::optional<Trial> known = recall(method, candidate))
    return *known;
  if (isOver(deadline))
    return {kUndecided, "the time ran out"};

  double start = now();
  double seconds = std::min(limitOf(method), secondsUntil(deadline));
  bool wasStopped = interrupted();
  bool usedAllItsTime = false;
  Trial trial;
  try {
    trial = execute(method, candidate, runner, seconds);
  } catch (const CompileTimeout &error) {
    trial = {"timeout", error.what()};
    usedAllItsTime = true;
  } catch (const AssemblyError &error) {
    trial = {"compile_error", error.what()};
  } catch (const IllegalSchedule &error) {
    trial = {"compile_error", error.what()};
  } catch (const Error &error) {
    // The fault lies outside the candidate: a full disk, say, or a missing tool.
    trial = {kUndecided, error.what()};
  }
  trial.timeLimit = limitOf(method);
  trial.secondsTaken += now() - start;

  // A GPU's hang shows long before the trial's time is up, and is the candidate's doing.
  usedAllItsTime |= secondsUntil(deadline) <= 0;
  bool cutShort =
      usedAllItsTime && (trial.status == "timeout" ? seconds < limitOf(method) : !trial.decided());
  // Ctrl-C reaches ptxas and the workers too.
  bool disturbed = !trial.passed() && !wasStopped && interrupted();
  if (cutShort && method == Method::Check && trial.secondsTaken > longestUnfinishedCheck())
    journal.add(scopeOf(method, std::nullopt), kUnfinished,
                {.status = "timeout", .secondsTaken = trial.secondsTaken});
  if (cutShort || disturbed)
    return {kUndecided, cutShort ? "the time ran out" : "it was interrupted"};
  journal.add(scopeOf(method, candidate.region), candidate.identity(), trial);
  return screened(trial);
}

} // namespace kix::tune
