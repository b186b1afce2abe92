#include "Child.h"

#include "kix/Support/Process.h"

namespace kix {
namespace {

constexpr double kStartSeconds = 120;
constexpr double kPollSeconds = 0.1;

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

/// How a request ended: with the child's answer, or with a failure and who held the device.
struct Reply {
  std::optional<Json> answer;
  TrialResult failure;
  std::string culprit;
};

std::optional<TrialResult> refusalOf(const Program &program) {
  try {
    validate(program);
    return std::nullopt;
  } catch (const InputError &error) {
    return TrialResult{TrialStatus::Refused, error.what()};
  }
}

/// Those who are timed together: some of a request's programs, and perhaps its baselines.
struct Heat {
  std::vector<size_t> programs;
  bool baselines = false;

  size_t size() const { return programs.size() + baselines; }
};

void recordForAll(const Heat &heat, const TrialResult &result, TimeResults &results) {
  for (size_t index : heat.programs)
    results.programs[index] = result;
  if (heat.baselines)
    for (const char *name : kBaselineNames)
      results.baselines[name] = result;
}

} // namespace

struct Worker::State {
  WorkerOptions options;
  DeviceFacts facts;
  TemporaryFolder folder;
  std::unique_ptr<Child> child;

  Reply start(double deadline);
  Reply ask(const Json &request, double deadline, double runSeconds);
  Reply await(double deadline, double runSeconds);
  Path emptyRequestFolder() const;

  Reply runHeat(const TimeRequest &request, const Heat &heat, double deadline,
                TimeResults &results);
  void timeInTurns(const TimeRequest &request, Heat heat, double deadline, TimeResults &results);
  Heat timeEachAlone(const TimeRequest &request, const Heat &heat, double deadline,
                     TimeResults &results);
};

Reply Worker::State::start(double deadline) {
  child = std::make_unique<Child>(options.executable, folder / "log");
  bool first = facts.device.empty();
  // A replacement opens the same device, whatever `auto` would find now.
  Json open = {{"device", first ? options.device : facts.device},
               {"gpu", gpuToJson(options.deviceOptions.gpu)},
               {"check_hazards", options.deviceOptions.checkHazards},
               {"max_memory", options.deviceOptions.maxMemory},
               {"libraries", first},
               {"folder", (folder / "request").string()}};
  child->channel().send({{"open", open}});
  return await(deadline, INFINITY);
}

Reply Worker::State::ask(const Json &request, double deadline, double runSeconds) {
  if (now() >= deadline)
    return {.failure = {TrialStatus::Skipped, "no time was left"}};
  // One that died while idle is no candidate's doing.
  if (child && (child->channel().receive(0) || child->channel().closed()))
    child.reset();
  if (!child)
    if (Reply opened = start(deadline); !opened.answer)
      return {.failure = {TrialStatus::Skipped, "cannot restart: " + opened.failure.reason}};
  child->channel().send(request);
  return await(deadline, facts.simulated ? INFINITY : runSeconds);
}

Reply Worker::State::await(double deadline, double runSeconds) {
  Reply reply;
  double since = now();
  auto abandon = [&](TrialResult failure) {
    child.reset();
    reply.failure = std::move(failure);
    return reply;
  };
  while (true) {
    std::optional<Json> message =
        child->channel().receive(std::clamp(deadline - now(), 0.0, kPollSeconds));
    if (message && message->contains("at")) {
      reply.culprit = message->at("at");
      since = now();
    } else if (message) {
      if (message->contains("done"))
        reply.answer = message->at("done");
      else
        reply.failure = trialFromJson(message->at("failed"));
      if (message->value("lost", false))
        child.reset();
      return reply;
    } else if (child->channel().closed()) {
      return abandon(child->explainDeath());
    }

    bool oneRuns = reply.culprit != kHost && reply.culprit != kEveryone;
    double held = now() - since;
    if (options.cancelled && options.cancelled())
      return abandon({TrialStatus::Skipped, "cancelled"});
    if (oneRuns && held > runSeconds)
      return abandon({TrialStatus::Timeout,
                      concat("a run had not ended after ", std::round(held * 10) / 10, " s")});
    if (now() >= deadline)
      return abandon({oneRuns ? TrialStatus::Timeout : TrialStatus::Skipped,
                      oneRuns ? "it was still running at the time limit"
                              : "the time limit came while preparing or timing"});
  }
}

Path Worker::State::emptyRequestFolder() const {
  std::filesystem::remove_all(folder / "request");
  return folder / "request";
}

/// Records the results if there is an answer.
Reply Worker::State::runHeat(const TimeRequest &request, const Heat &heat, double deadline,
                             TimeResults &results) {
  TimeRequest part{.baselines = heat.baselines, .protocol = request.protocol, .work = request.work};
  if (!facts.simulated)
    part.workload = request.workload;
  for (size_t index : heat.programs)
    part.programs.push_back(request.programs[index]);
  // A hang must leave time for the others.
  double runSeconds = options.runSeconds;
  if (heat.size() > 1)
    runSeconds = std::min(runSeconds, (deadline - now()) / 2);

  Reply reply = ask({{"time", writeRequest(part, emptyRequestFolder())}}, deadline, runSeconds);
  if (!reply.answer)
    return reply;
  for (size_t place = 0; place < heat.programs.size(); ++place)
    results.programs[heat.programs[place]] = trialFromJson(reply.answer->at(std::to_string(place)));
  if (heat.baselines)
    for (const char *name : kBaselineNames)
      results.baselines[name] = trialFromJson(reply.answer->at(name));
  return reply;
}

/// Returns those that passed.
Heat Worker::State::timeEachAlone(const TimeRequest &request, const Heat &heat, double deadline,
                                  TimeResults &results) {
  Heat passed;
  for (size_t index : heat.programs) {
    timeInTurns(request, {{index}}, deadline, results);
    if (results.programs[index].passed())
      passed.programs.push_back(index);
  }
  if (heat.baselines) {
    timeInTurns(request, {.baselines = true}, deadline, results);
    passed.baselines = results.baselines[kBaselineNames[0]].passed();
  }
  return passed;
}

void Worker::State::timeInTurns(const TimeRequest &request, Heat heat, double deadline,
                                TimeResults &results) {
  bool triedAlone = false;
  while (heat.size() > 0) {
    Reply reply = runHeat(request, heat, deadline, results);
    if (reply.answer)
      return;
    if (heat.size() == 1 || reply.failure.status == TrialStatus::Skipped || triedAlone) {
      // Each has passed alone, so a failure among the others is no verdict on any.
      if (triedAlone)
        reply.failure = {TrialStatus::Skipped, "failed only in turns: " + reply.failure.reason};
      return recordForAll(heat, reply.failure, results);
    }
    if (reply.culprit == kHost || reply.culprit == kEveryone) {
      heat = timeEachAlone(request, heat, deadline, results);
      triedAlone = true;
    } else if (std::isdigit(reply.culprit.front())) {
      auto culprit = heat.programs.begin() + std::stoi(reply.culprit);
      results.programs[*culprit] = reply.failure;
      heat.programs.erase(culprit);
    } else {
      recordForAll({.baselines = true}, reply.failure, results);
      heat.baselines = false;
    }
  }
}

Path findRunner() {
  Path beside = executableFolder() / "kix-run";
  if (std::filesystem::exists(beside))
    return beside;
  if (std::optional<Path> found = findProgram("kix-run"))
    return *found;
  throw InputError("cannot find kix-run in ", executableFolder().string(), " or in PATH");
}

Worker::Worker(WorkerOptions options) : state(std::make_unique<State>()) {
  if (options.executable.empty())
    options.executable = findRunner();
  state->options = std::move(options);
  Reply reply = state->start(now() + kStartSeconds);
  if (!reply.answer)
    throw InputError(reply.failure.reason);
  state->facts = factsFromJson(*reply.answer);
}

Worker::~Worker() = default;

const DeviceFacts &Worker::facts() const { return state->facts; }

TrialResult Worker::check(const CheckRequest &request, double seconds) {
  double deadline = now() + seconds;
  if (std::optional<TrialResult> refusal = refusalOf(request.program))
    return *refusal;
  Reply reply = state->ask({{"check", writeRequest(request, state->emptyRequestFolder())}},
                           deadline, state->options.runSeconds);
  return reply.answer ? trialFromJson(*reply.answer) : reply.failure;
}

TimeResults Worker::time(const TimeRequest &request, double seconds) {
  double deadline = now() + seconds;
  validate(request.protocol);
  TimeResults results;
  results.programs.resize(request.programs.size());
  Heat heat{.baselines = request.baselines};
  for (size_t index = 0; index < request.programs.size(); ++index) {
    if (std::optional<TrialResult> refusal = refusalOf(request.programs[index]))
      results.programs[index] = *refusal;
    else
      heat.programs.push_back(index);
  }
  if (heat.baselines && (state->facts.simulated || !request.workload)) {
    recordForAll({.baselines = true},
                 {TrialStatus::Skipped, "the baselines need a GPU and a workload"}, results);
    heat.baselines = false;
  }
  // Estimates do not depend on one another, and each is kept as it arrives.
  if (state->facts.simulated)
    state->timeEachAlone(request, heat, deadline, results);
  else
    state->timeInTurns(request, heat, deadline, results);
  return results;
}

} // namespace kix
