// Where programs run: a GPU through the CUDA driver, or the simulator.
#pragma once

#include "kix/Program/Gpu.h"
#include "kix/Runtime/Timing.h"
#include "kix/Support/Error.h"

#include <memory>
#include <set>

namespace kix {

/// A kernel trapped, touched a bad address or, on the simulator, met a hazard. After one, a GPU is
/// lost to the process.
class DeviceFault : public Error {
public:
  DeviceFault(std::string kind, const std::string &message, int line = 0)
      : Error(message), kind(std::move(kind)), line(line) {}

  std::string kind; ///< As sim::Fault names them.
  int line;         ///< In the PTX; 0 if the device cannot tell.
};

/// The card, or the limit set on it, has too little memory. It says nothing of a schedule.
class OutOfMemory : public Error {
public:
  using Error::Error;
};

/// The device will not load or launch this program.
class ProgramRefused : public InputError {
public:
  using InputError::InputError;
};

/// What an environment manifest needs. A field that does not apply, or is unknown, is empty.
struct DeviceFacts {
  std::string device; ///< "sim" or "cuda:N".
  bool simulated = false;
  std::string name;   ///< "NVIDIA H100 80GB HBM3"; for the simulator, the target's name.
  std::string target; ///< The nearest that findGpu knows.
  int sms = 0;
  int64_t memoryBytes = 0;
  int powerLimitWatts = 0;
  std::string driverVersion; ///< "580.65.06", from NVML.
  std::string cudaVersion;   ///< "13.0", the newest that the driver supports.
  /// Only a Worker fills these.
  std::string cudnnVersion;
  std::string cublasVersion;
  std::string fallbackReason; ///< Why `auto` chose the simulator.
};

Json toJson(const DeviceFacts &facts);
DeviceFacts factsFromJson(const Json &document);

/// A program with memory for each of its buffers, which keep their bytes from run to run. A buffer
/// starts from its `before` or `fill`, else arbitrary. It must not outlive its device.
class LoadedProgram {
public:
  virtual ~LoadedProgram() = default;

  virtual const Program &program() const = 0;

  /// Offsets and sizes are in bytes. An unknown name or a range past the end is an InputError.
  virtual void write(const std::string &buffer, std::string_view bytes, int64_t offset = 0) = 0;
  virtual void fill(const std::string &buffer, uint8_t value) = 0;
  virtual std::string read(const std::string &buffer, int64_t offset, int64_t size) = 0;
  std::string read(const std::string &buffer);

  /// Runs every launch and waits. Throws DeviceFault or ProgramRefused.
  virtual void run() = 0;

  /// On a GPU it runs on the buffers as they stand, so states move on. Throws as run does.
  virtual Timing time(const TimingProtocol &protocol = {}) = 0;

  /// The instruction forms that have executed so far. Only the simulator knows them.
  virtual std::set<std::string> executedForms() const { return {}; }
};

class Device {
public:
  virtual ~Device() = default;

  virtual const DeviceFacts &facts() const = 0;

  /// Throws ProgramRefused or OutOfMemory. The simulator takes no memory until a buffer is used.
  virtual std::unique_ptr<LoadedProgram> load(Program program) = 0;
};

struct DeviceOptions {
  /// The card that the simulator stands for.
  Gpu gpu = findGpu("h100-sxm");
  bool checkHazards = true;
  /// The most bytes that buffers and workspaces may hold at once; 0 for no limit.
  int64_t maxMemory = 0;
  /// Told when LoadedProgram::run starts (true) and when it ends well (false), so that a hang can
  /// be told from slow work on the host.
  std::function<void(bool)> onRun;
};

/// `name` is "auto", "cuda", "cuda:N" or "sim". "auto" is the first sm_90 GPU, else the simulator.
/// Throws InputError: no driver, no such GPU, a card that is not sm_90.
std::unique_ptr<Device> openDevice(const std::string &name, const DeviceOptions &options = {});

/// "cuda:N" for each sm_90 GPU; none without a driver.
std::vector<std::string> listGpus();

/// "8GiB", "512M", "1000000". Throws InputError.
int64_t parseBytes(const std::string &text);

} // namespace kix
