#include "kix/Tune/Backend.h"

namespace kix::tune {
namespace {

class WorkerRunner : public Runner {
public:
  WorkerRunner(const std::string &device, const Gpu &gpu, int64_t maxMemory)
      : worker({device, {.gpu = gpu, .maxMemory = maxMemory}}) {}

  const DeviceFacts &facts() const override { return worker.facts(); }
  TrialResult check(const CheckRequest &request, double seconds) override {
    return worker.check(request, seconds);
  }
  TimeResults time(const TimeRequest &request, double seconds) override {
    return worker.time(request, seconds);
  }

private:
  Worker worker;
};

} // namespace

Devices openDevices(const DeviceChoice &choice) {
  Devices devices;
  if (choice.target)
    devices.target = findGpu(*choice.target);
  auto open = [&](const std::string &device) {
    return std::make_unique<WorkerRunner>(device, devices.target, choice.maxMemory);
  };

  std::unique_ptr<Runner> first = open(choice.device);
  DeviceFacts facts = first->facts();
  if (facts.simulated) {
    devices.simulators.push_back(std::move(first));
    devices.description = concat("the simulator of an ", devices.target.name);
    if (!facts.fallbackReason.empty())
      devices.description += concat(" (", facts.fallbackReason, ")");
  } else {
    devices.gpus.push_back(std::move(first));
    devices.description = facts.device;
    if (!choice.target)
      devices.target = findGpu(facts.target);
    bool takesAll = choice.device.find(':') == std::string::npos;
    for (const std::string &name : takesAll ? listGpus() : std::vector<std::string>{}) {
      if (name == facts.device || std::ssize(devices.gpus) >= choice.mostGpus)
        continue;
      std::unique_ptr<Runner> other = open(name);
      // Times from unlike cards could not be compared.
      if (other->facts().name == facts.name && other->facts().sms == facts.sms &&
          other->facts().powerLimitWatts == facts.powerLimitWatts) {
        devices.gpus.push_back(std::move(other));
        devices.description += ", " + name;
      }
    }
    devices.description += concat(" (", facts.name, ")");
  }
  while (std::ssize(devices.simulators) < std::max(1, choice.simulators))
    devices.simulators.push_back(open("sim"));
  return devices;
}

} // namespace kix::tune
