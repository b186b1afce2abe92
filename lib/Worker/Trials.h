// What the worker's checking and timing share.
#pragma once

#include "kix/Runtime/Channel.h"
#include "kix/Runtime/CudaDevice.h"

namespace kix {

/// Tells the parent who holds the device from now on.
using Announce = std::function<void(std::string_view who)>;

/// The result that stands for the exception being handled.
TrialResult currentFailure();

/// Equal for workloads that compute the same.
std::string keyOf(const Workload &workload);

/// Times requests on a GPU, and keeps the last workload's inputs on the card between them.
class GpuTimer {
public:
  GpuTimer(CudaDevice &device, Announce announce) : device(device), announce(std::move(announce)) {}

  /// A result for each program, by its index, and for each baseline. Throws what loses the device.
  std::map<std::string, TrialResult> time(const TimeRequest &request);

  void freeMemory();

private:
  struct Contender;
  void preparePorts(const std::optional<Workload> &workload);
  Contender loadProgram(const Program &program, const Work &work);
  void loadBaselines(const Workload &workload, std::vector<Contender> &contenders,
                     std::map<std::string, TrialResult> &results);
  void fillUniform(DeviceMemory &memory, DType dtype);

  CudaDevice &device;
  Announce announce;
  std::string portsKey;
  std::map<std::string, DeviceMemory> ports;
};

} // namespace kix
