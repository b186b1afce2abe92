#include "Trials.h"

#include "kix/Ref/Baseline.h"

namespace kix {
namespace {

/// Odd, so that no power-of-two row repeats another.
constexpr int64_t kPatternElements = 1'000'003;

/// Runs `body`. A failure that leaves the device whole becomes the result; others pass through.
std::optional<TrialResult> failureOf(const std::function<void()> &body) {
  try {
    body();
    return std::nullopt;
  } catch (const DeviceFault &) {
    throw;
  } catch (const Error &) {
    return currentFailure();
  }
}

TrialResult judge(Timing timing, const Work &work) {
  double floor = floorMicroseconds(work);
  double shortest = std::ranges::min(timing.microseconds);
  if (shortest < floor)
    return {TrialStatus::UnderFloor,
            concat("a trial took ", shortest, " us, but its work needs at least ", floor, " us")};
  return {.status = TrialStatus::Passed, .timing = std::move(timing)};
}

} // namespace

struct GpuTimer::Contender {
  std::string name;
  Enqueue enqueue; ///< Owns what it runs.
  Work work;
  std::function<void(Timing &)> annotate;
};

void GpuTimer::freeMemory() {
  ports.clear();
  portsKey.clear();
}

void GpuTimer::preparePorts(const std::optional<Workload> &workload) {
  std::string key = workload ? keyOf(*workload) : "";
  if (key == portsKey)
    return;
  freeMemory();
  if (!workload)
    return;
  std::map<std::string, DeviceMemory> prepared;
  for (const Port &port : workload->graph.ports) {
    const GraphTensor &tensor = workload->graph.tensors[port.tensor];
    prepared[port.name] = device.allocate(ref::elementsOf(tensor.shape) * byteSize(tensor.dtype));
  }
  for (const auto &[name, tensor] : ref::generateInputs(workload->graph, {}))
    prepared.at(name).write(tensor.bytes);
  ports = std::move(prepared);
  portsKey = key;
}

/// Not zeros: a card draws less power on them, and keeps a higher clock.
void GpuTimer::fillUniform(DeviceMemory &memory, DType dtype) {
  int64_t count = std::min(kPatternElements, memory.bytes() / byteSize(dtype));
  std::vector<double> values(count);
  std::mt19937 random(1);
  for (double &value : values)
    value = std::ldexp(random() >> 8, -24);
  std::string pattern = ref::HostTensor::of(dtype, {count}, values).bytes;
  memory.write(pattern);
  for (int64_t filled = std::ssize(pattern); filled < memory.bytes(); filled *= 2)
    device.driver().check(device.driver().cuMemcpyDtoDAsync(
                              memory.address() + filled, memory.address(),
                              std::min(filled, memory.bytes() - filled), device.stream()),
                          "fill a buffer");
}

GpuTimer::Contender GpuTimer::loadProgram(const Program &program, const Work &work) {
  // All the programs use the same ports, so they meet the same addresses and need the room once.
  std::map<std::string, DeviceMemory *> borrowed;
  for (const Buffer &buffer : program.buffers)
    if (auto port = ports.find(buffer.name);
        port != ports.end() && port->second.bytes() == buffer.bytes())
      borrowed[buffer.name] = &port->second;
  std::shared_ptr<CudaProgram> loaded = device.load(program, borrowed);
  for (const Buffer &buffer : program.buffers) {
    if (borrowed.contains(buffer.name) || buffer.before || buffer.fill)
      continue;
    if (isFloat(buffer.dtype))
      fillUniform(loaded->memory(buffer.name), buffer.dtype);
    else
      loaded->fill(buffer.name, 0);
  }
  Work least = leastWork(program);
  return {.enqueue = [loaded] { loaded->enqueue(); },
          .work = {std::max(work.flops, least.flops), std::max(work.bytes, least.bytes)},
          .annotate = [loaded](Timing &timing) { loaded->annotate(timing); }};
}

void GpuTimer::loadBaselines(const Workload &workload, std::vector<Contender> &contenders,
                             std::map<std::string, TrialResult> &results) {
  auto [eager, eagerGraph] = kBaselineNames;
  // Not announced as a run: loading the libraries and planning can take many seconds.
  std::shared_ptr<ref::Baseline> baseline;
  if (auto failure = failureOf(
          [&] { baseline = ref::loadBaseline(device, workload.graph, workload.precision); })) {
    results[eager] = results[eagerGraph] = *failure;
    return;
  }
  auto contender = [&](const char *name, Enqueue enqueue, bool fromGraph) {
    return Contender{name,
                     std::move(enqueue),
                     {.flops = ref::workAsWritten(workload.graph).flops},
                     [baseline, fromGraph](Timing &timing) {
                       timing.fromGraph = fromGraph;
                       for (const std::string &caveat : baseline->caveats())
                         timing.warnings.push_back(caveat);
                     }};
  };
  Enqueue direct = [baseline] { baseline->enqueue(); };
  contenders.push_back(contender(eager, direct, false));
  if (auto failure = failureOf([&, name = eagerGraph] {
        contenders.push_back(contender(name, device.capture(direct), true));
      }))
    results[eagerGraph] = *failure;
}

std::map<std::string, TrialResult> GpuTimer::time(const TimeRequest &request) {
  std::map<std::string, TrialResult> results;
  std::vector<Contender> contenders;
  preparePorts(request.workload);
  // Before the programs, so that a full card costs the last of them and not the whole request.
  device.time({}, request.protocol);

  for (size_t index = 0; index < request.programs.size(); ++index) {
    std::string name = std::to_string(index);
    auto failure = failureOf([&] {
      Contender contender = loadProgram(request.programs[index], request.work);
      contender.name = name;
      // Once alone, so that a fault or a hang is charged to it.
      announce(name);
      contender.enqueue();
      device.synchronize();
      contenders.push_back(std::move(contender));
    });
    announce(kHost);
    if (failure)
      results[name] = *failure;
  }
  if (request.baselines)
    loadBaselines(*request.workload, contenders, results);

  announce(kEveryone);
  std::vector<Enqueue> turns;
  for (const Contender &contender : contenders)
    turns.push_back(contender.enqueue);
  std::vector<Timing> timings = device.time(turns, request.protocol);
  for (size_t index = 0; index < contenders.size(); ++index) {
    contenders[index].annotate(timings[index]);
    results[contenders[index].name] = judge(timings[index], contenders[index].work);
  }
  return results;
}

} // namespace kix
