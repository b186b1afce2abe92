#include "kix/Worker/Serve.h"

#include "Trials.h"

#include "kix/Ref/Baseline.h"
#include "kix/Ref/Check.h"

#include <list>
#include <unistd.h>

namespace kix {
namespace {

/// Enough for one candidate's sizes: the full one and its reduced ones.
constexpr size_t kKeptCheckers = 4;

TrialResult trialOf(const ref::CheckResult &result) {
  TrialResult trial{.status = TrialStatus::Passed,
                    .check = toJson(result),
                    .executedForms = result.executedForms};
  if (const std::optional<ref::CheckFailure> &failure = result.failure) {
    trial.status = failure->faultKind.empty() ? TrialStatus::Incorrect : TrialStatus::Fault;
    trial.reason = failure->message;
    trial.faultKind = failure->faultKind;
  }
  return trial;
}

class Server {
public:
  explicit Server(Channel &channel) : channel(channel) {}

  /// False once the process is of no more use.
  bool answer(const Json &request) {
    Json reply;
    bool lost = false;
    try {
      if (request.contains("open")) {
        reply["done"] = open(request["open"]);
      } else if (request.contains("check")) {
        TrialResult trial = check(readCheckRequest(request["check"], folder));
        lost = gpu && trial.status == TrialStatus::Fault;
        reply["done"] = toJson(trial);
      } else {
        reply["done"] = time(readTimeRequest(request.at("time"), folder));
      }
    } catch (const std::exception &) {
      TrialResult failure = currentFailure();
      bool mayPoison =
          failure.status == TrialStatus::Fault || failure.status == TrialStatus::Crashed;
      lost = !device || (gpu && mayPoison);
      reply = {{"failed", toJson(failure)}};
    }
    reply["lost"] = lost;
    channel.send(reply);
    return !lost;
  }

private:
  void announce(std::string_view who) { channel.send({{"at", who}}); }

  Json open(const Json &request) {
    folder = request.at("folder").get<std::string>();
    options = {.gpu = gpuFromJson(request.at("gpu")),
               .checkHazards = request.at("check_hazards"),
               .maxMemory = request.at("max_memory"),
               .onRun = [this](bool running) { announce(running ? "0" : kHost); }};
    device = openDevice(request.at("device"), options);
    gpu = dynamic_cast<CudaDevice *>(device.get());
    DeviceFacts facts = device->facts();
    if (gpu)
      timer.emplace(*gpu, [this](std::string_view who) { announce(who); });
    if (gpu && request.at("libraries")) {
      ref::LibraryVersions versions = ref::libraryVersions();
      facts.cudnnVersion = versions.cudnn;
      facts.cublasVersion = versions.cublas;
    }
    return toJson(facts);
  }

  ref::Checker &checkerFor(const Workload &workload) {
    std::string key = keyOf(workload);
    auto found = std::ranges::find(checkers, key, &KeptChecker::key);
    if (found != checkers.end()) {
      checkers.splice(checkers.begin(), checkers, found);
    } else {
      // Each may keep a third of the host's memory, so those of other problems go first.
      checkers.remove_if(
          [&](const KeptChecker &kept) { return kept.problem != workload.graph.name; });
      if (checkers.size() == kKeptCheckers)
        checkers.pop_back();
      checkers.push_front({key, workload.graph.name, {workload.graph, workload.precision}});
    }
    return checkers.front().checker;
  }

  TrialResult check(const CheckRequest &request) {
    ref::CheckOptions checkOptions = ref::checkOptionsFromJson(request.options);
    ref::Checker &checker = checkerFor(request.workload);
    if (timer)
      timer->freeMemory();
    if (request.baseline) {
      if (!gpu)
        return {TrialStatus::Skipped, "the baselines need a GPU"};
      const auto &[graph, precision] = request.workload;
      return trialOf(checker.check(*ref::loadBaseline(*gpu, graph, precision), checkOptions));
    }
    if (gpu || !request.gpu)
      return trialOf(checker.check(request.program, *device, checkOptions));
    DeviceOptions otherCard = options;
    otherCard.gpu = *request.gpu;
    return trialOf(checker.check(request.program, *openDevice("sim", otherCard), checkOptions));
  }

  Json time(const TimeRequest &request) {
    Json results = Json::object();
    if (timer) {
      for (const auto &[name, trial] : timer->time(request))
        results[name] = toJson(trial);
      return results;
    }
    for (size_t index = 0; index < request.programs.size(); ++index) {
      std::string name = std::to_string(index);
      announce(name);
      Timing timing = device->load(request.programs[index])->time(request.protocol);
      results[name] = toJson(TrialResult{.status = TrialStatus::Passed, .timing = timing});
    }
    return results;
  }

  struct KeptChecker {
    std::string key;
    std::string problem;
    ref::Checker checker;
  };

  Channel &channel;
  Path folder;
  DeviceOptions options;
  std::unique_ptr<Device> device;
  CudaDevice *gpu = nullptr;
  std::optional<GpuTimer> timer;
  std::list<KeptChecker> checkers; ///< The most recently used first.
};

} // namespace

TrialResult currentFailure() {
  try {
    throw;
  } catch (const DeviceFault &fault) {
    return {TrialStatus::Fault, fault.what(), fault.kind};
  } catch (const OutOfMemory &error) {
    return {TrialStatus::OutOfMemory, error.what()};
  } catch (const std::bad_alloc &) {
    return {TrialStatus::OutOfMemory, "the host is out of memory"};
  } catch (const ProgramRefused &error) {
    return {TrialStatus::Refused, error.what()};
  } catch (const InputError &error) {
    // A missing library, or a problem that the reference cannot run: not the candidate's doing.
    return {TrialStatus::Skipped, error.what()};
  } catch (const std::exception &error) {
    return {TrialStatus::Crashed, error.what()};
  }
}

std::string keyOf(const Workload &workload) {
  return concat(nameOf(workload.precision), toJson(workload.graph).dump());
}

int serve(int socket) {
  // Never destroyed: the thread below uses it until the process ends.
  auto *channel = new Channel(socket);
  // A hung kernel must not hold the GPU after the parent has gone.
  std::thread([channel] {
    channel->waitForHangUp();
    _exit(kSuccess);
  }).detach();

  Server server(*channel);
  while (!channel->closed())
    if (std::optional<Json> request = channel->receive(); request && !server.answer(*request))
      return kCheckFailed;
  return kSuccess;
}

} // namespace kix
