#include "Nvml.h"

#include "kix/Support/Error.h"

#include <algorithm>
#include <dlfcn.h>

namespace kix {
namespace {

// nvml.h ships apart from the toolkit, so the few values needed are repeated here.
constexpr int kSmClock = 1;
constexpr int kMemoryClock = 2;

struct ProcessInfo {
  unsigned pid;
  unsigned long long usedMemory;
  unsigned gpuInstance;
  unsigned computeInstance;
};

constexpr std::pair<unsigned long long, const char *> kThrottleReasons[] = {
    {0x04, "power cap"},        {0x08, "hardware slowdown"}, {0x20, "software thermal"},
    {0x40, "hardware thermal"}, {0x80, "power brake"},
};

std::string uuidText(const CUuuid &uuid) {
  std::string text = "GPU";
  for (int index = 0; index < 16; ++index) {
    if (index == 0 || index == 4 || index == 6 || index == 8 || index == 10)
      text += '-';
    auto byte = static_cast<unsigned char>(uuid.bytes[index]);
    text += "0123456789abcdef"[byte >> 4];
    text += "0123456789abcdef"[byte & 15];
  }
  return text;
}

} // namespace

template <typename... Arguments>
bool Nvml::call(const char *name, Arguments... arguments) const {
  auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name));
  return function && function(arguments...) == 0;
}

std::unique_ptr<Nvml> Nvml::open(const CUuuid &uuid) {
  const char *chosen = std::getenv("KIX_NVML");
  auto nvml = std::make_unique<Nvml>();
  nvml->library = dlopen(chosen && *chosen ? chosen : "libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
  // By UUID, since CUDA and NVML may number the cards differently.
  if (nvml->library && nvml->call("nvmlInit_v2") &&
      nvml->call("nvmlDeviceGetHandleByUUID", uuidText(uuid).c_str(), &nvml->device))
    return nvml;
  return nullptr;
}

std::string Nvml::driverVersion() const {
  std::array<char, 96> text{};
  call("nvmlSystemGetDriverVersion", text.data(), unsigned{text.size() - 1});
  return text.data();
}

int Nvml::powerLimitWatts() const {
  unsigned milliwatts = 0;
  call("nvmlDeviceGetEnforcedPowerLimit", device, &milliwatts);
  return static_cast<int>(milliwatts / 1000);
}

void Nvml::sample(Conditions &conditions) const {
  if (unsigned mhz = 0; call("nvmlDeviceGetClockInfo", device, kSmClock, &mhz)) {
    int now = static_cast<int>(mhz);
    conditions.lowestSmMhz = conditions.lowestSmMhz ? std::min(conditions.lowestSmMhz, now) : now;
    conditions.highestSmMhz = std::max(conditions.highestSmMhz, now);
  }
  if (unsigned mhz = 0; call("nvmlDeviceGetClockInfo", device, kMemoryClock, &mhz))
    conditions.memoryMhz = static_cast<int>(mhz);

  unsigned long long reasons = 0;
  if (!call("nvmlDeviceGetCurrentClocksEventReasons", device, &reasons))
    call("nvmlDeviceGetCurrentClocksThrottleReasons", device, &reasons);
  for (auto [bit, name] : kThrottleReasons)
    if ((reasons & bit) && std::ranges::count(conditions.throttleReasons, name) == 0)
      conditions.throttleReasons.emplace_back(name);

  // Counted, not matched by id: in a container NVML gives the host's process ids.
  std::vector<ProcessInfo> processes(256);
  if (unsigned count = processes.size();
      call("nvmlDeviceGetComputeRunningProcesses_v3", device, &count, processes.data()))
    conditions.otherProcesses = std::max(conditions.otherProcesses, static_cast<int>(count) - 1);
}

std::vector<std::string> warningsFor(const Conditions &conditions) {
  std::vector<std::string> warnings;
  if (int count = conditions.otherProcesses; count > 0)
    warnings.push_back(concat(count, count == 1 ? " other process was" : " other processes were",
                              " using the GPU"));
  for (const std::string &reason : conditions.throttleReasons)
    warnings.push_back(concat("the GPU was throttled (", reason, "), with SM clocks of ",
                              conditions.lowestSmMhz, " to ", conditions.highestSmMhz, " MHz"));
  return warnings;
}

} // namespace kix
