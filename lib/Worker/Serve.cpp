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

ref::HostTensors exampleOf(const CheckRequest &request) {
  const Graph &graph = request.workload.graph;
  ref::HostTensors tensors;
  for (const Port &port : graph.ports) {
    auto bytes = request.example.find(port.name);
    if (bytes == request.example.end())
      continue;
    const GraphTensor &type = graph.tensors[port.tensor];
    if (std::ssize(bytes->second) != ref::elementsOf(type.shape) * byteSize(type.dtype))
      throw InputError("the example's ", port.name, " is not a whole ", describe(type));
    tensors[port.name] = {type.dtype, type.shape, bytes->second};
  }
  return tensors;
}

ref::HostTensors outputsOf(LoadedProgram &loaded, const Graph &graph,
                           const ref::HostTensors &inputs) {
  for (const auto &[name, tensor] : inputs)
    loaded.write(name, tensor.bytes);
  loaded.run();
  ref::HostTensors outputs;
  for (const Port &port : graph.ports)
    if (const GraphTensor &type = graph.tensors[port.tensor]; port.role == Role::Output)
      outputs[port.name] = {type.dtype, type.shape, loaded.read(port.name)};
  return outputs;
}

/// The worst difference in KernelBench's tolerances, which scale with the new result.
double distanceFromEager(LoadedProgram &program, LoadedProgram &eager, const Graph &graph) {
  constexpr uint64_t kKernelBenchDraws = 5;
  double worst = 0;
  // Further draws matter only if the first is anywhere near the limit.
  for (uint64_t seed = 0; seed < kKernelBenchDraws && (seed == 0 || (worst > 0.5 && worst <= 1));
       ++seed) {
    ref::HostTensors inputs = ref::generateInputs(graph, {.seed = seed});
    ref::HostTensors wanted = outputsOf(eager, graph, inputs);
    for (const auto &[name, tensor] : outputsOf(program, graph, inputs)) {
      const ref::HostTensor &other = wanted.at(name);
      for (int64_t i = 0, count = tensor.elements(); i < count; ++i) {
        double got = tensor.at(i), expected = other.at(i);
        double error =
            got == expected ? 0 : std::abs(got - expected) / (1e-4 + 1e-4 * std::abs(got));
        worst = std::isnan(error) ? HUGE_VAL : std::max(worst, error);
      }
    }
  }
  return worst;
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

  /// False if there is no baseline to compare with.
  bool compareWithEager(LoadedProgram &loaded, const Workload &workload, ref::CheckResult &result) {
    try {
      std::unique_ptr<ref::Baseline> eager =
          ref::loadBaseline(*gpu, workload.graph, workload.precision);
      result.kernelBenchPasses = distanceFromEager(loaded, *eager, workload.graph) <= 1;
      return true;
    } catch (const ref::BaselineUnavailable &) {
      return false;
    }
  }

  TrialResult check(const CheckRequest &request) {
    ref::CheckOptions checkOptions = ref::checkOptionsFromJson(request.options);
    if (!request.example.empty())
      checkOptions.examples = {exampleOf(request)};
    ref::Checker &checker = checkerFor(request.workload);
    if (timer)
      timer->freeMemory();
    if (request.baseline) {
      if (!gpu)
        return {TrialStatus::Skipped, "the baselines need a GPU"};
      const auto &[graph, precision] = request.workload;
      return trialOf(checker.check(*ref::loadBaseline(*gpu, graph, precision), checkOptions));
    }
    if (gpu || !request.gpu) {
      std::unique_ptr<LoadedProgram> loaded = device->load(request.program);
      ref::CheckResult result = checker.check(*loaded, checkOptions);
      bool confirmed = gpu && request.againstEager && result.passed() &&
                       compareWithEager(*loaded, request.workload, result);
      TrialResult trial = trialOf(result);
      if (confirmed)
        trial.check["kernelbench_confirmed"] = true;
      return trial;
    }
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
