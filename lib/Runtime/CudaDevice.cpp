#include "Devices.h"
#include "Nvml.h"

#include "kix/Runtime/Launcher.h"

#include <chrono>
#include <thread>
#include <utility>

namespace kix {
namespace {

using Clock = std::chrono::steady_clock;

/// After a free, memory-bound kernels run slower for 2.5 ms a GiB. Timing waits twice that.
constexpr double kSettleSecondsPerByte = 5e-3 / 0x1p30;
constexpr int kRoundsPerNvmlSample = 10;
constexpr uint8_t kFlushValue = 42;

class Event {
public:
  explicit Event(const Driver &driver) : driver(driver) {
    driver.check(driver.cuEventCreate(&handle, CU_EVENT_DEFAULT), "create an event");
  }
  ~Event() { driver.cuEventDestroy(handle); }
  Event(const Event &) = delete;
  Event &operator=(const Event &) = delete;

  void record(CUstream stream) {
    driver.check(driver.cuEventRecord(handle, stream), "record an event");
  }

  double microsecondsSince(const Event &start) const {
    float milliseconds = 0;
    driver.check(driver.cuEventElapsedTime(&milliseconds, start.handle, handle), "read an event");
    return milliseconds * 1e3;
  }

private:
  const Driver &driver;
  CUevent handle = nullptr;
};

} // namespace

struct CudaDevice::State {
  const Driver &driver = Driver::get();
  DeviceOptions options;
  DeviceFacts facts;
  CUdevice handle = 0;
  CUcontext context = nullptr;
  CUstream stream = nullptr;
  std::unique_ptr<Nvml> nvml;
  int64_t heldBytes = 0;
  Clock::time_point settledAt;
  DeviceMemory flush;

  ~State() {
    if (stream)
      driver.cuStreamDestroy(stream);
    if (context)
      driver.cuDevicePrimaryCtxRelease(handle);
  }

  void readFacts(int ordinal);
};

void CudaDevice::State::readFacts(int ordinal) {
  constexpr const char *doing = "describe the GPU";
  std::array<char, 256> name{};
  size_t memory = 0;
  int version = 0;
  CUuuid uuid{};
  driver.check(driver.cuDeviceGetName(name.data(), name.size() - 1, handle), doing);
  driver.check(driver.cuDeviceTotalMem(&memory, handle), doing);
  driver.check(driver.cuDriverGetVersion(&version), doing);
  driver.check(driver.cuDeviceGetUuid(&uuid, handle), doing);
  driver.check(
      driver.cuDeviceGetAttribute(&facts.sms, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, handle),
      doing);
  facts.device = concat("cuda:", ordinal);
  facts.name = name.data();
  facts.target = facts.sms >= findGpu("h100-sxm").sms ? "h100-sxm" : "h100-pcie";
  facts.memoryBytes = static_cast<int64_t>(memory);
  facts.cudaVersion = concat(version / 1000, ".", version % 1000 / 10);
  nvml = Nvml::open(uuid);
  if (nvml) {
    facts.driverVersion = nvml->driverVersion();
    facts.powerLimitWatts = nvml->powerLimitWatts();
  }
}

CudaDevice::CudaDevice(int ordinal, const DeviceOptions &options)
    : state(std::make_unique<State>()) {
  const Driver &driver = state->driver;
  state->options = options;
  int count = 0;
  driver.check(driver.cuDeviceGetCount(&count), "count the GPUs");
  if (ordinal < 0 || ordinal >= count)
    throw InputError("there is no cuda:", ordinal, "; the driver finds ", count,
                     count == 1 ? " GPU" : " GPUs");
  std::string doing = concat("open cuda:", ordinal);
  driver.check(driver.cuDeviceGet(&state->handle, ordinal), doing);
  requireSm90(driver, state->handle);
  CUcontext context = nullptr;
  driver.check(driver.cuDevicePrimaryCtxRetain(&context, state->handle), doing);
  state->context = context;
  driver.check(driver.cuCtxSetCurrent(context), doing);
  driver.check(driver.cuStreamCreate(&state->stream, CU_STREAM_NON_BLOCKING), doing);
  state->readFacts(ordinal);
}

CudaDevice::~CudaDevice() { state->flush = {}; }

const DeviceFacts &CudaDevice::facts() const { return state->facts; }
const Driver &CudaDevice::driver() const { return state->driver; }
const DeviceOptions &CudaDevice::options() const { return state->options; }
CUstream CudaDevice::stream() const { return state->stream; }

std::unique_ptr<LoadedProgram> CudaDevice::load(Program program) {
  return load(std::move(program), {});
}

std::unique_ptr<CudaProgram>
CudaDevice::load(Program program, const std::map<std::string, DeviceMemory *> &borrowed) {
  return loadOnGpu(*this, state->handle, std::move(program), borrowed);
}

DeviceMemory CudaDevice::allocate(int64_t bytes) {
  DeviceMemory memory;
  memory.device = this;
  if (bytes <= 0)
    return memory;
  if (int64_t limit = state->options.maxMemory; limit > 0 && bytes > limit - state->heldBytes)
    throw OutOfMemory("cannot allocate ", formatBytes(bytes), ": ", formatBytes(state->heldBytes),
                      " is in use and --max-memory allows ", formatBytes(limit));
  CUdeviceptr address = 0;
  driver().check(driver().cuMemAlloc(&address, bytes), "allocate " + formatBytes(bytes));
  memory.start = address;
  memory.size = bytes;
  state->heldBytes += bytes;
  return memory;
}

void CudaDevice::release(CUdeviceptr address, int64_t bytes) noexcept {
  // After a fault both calls fail, and there is nothing to do about it.
  driver().cuCtxSynchronize();
  driver().cuMemFree(address);
  state->heldBytes -= bytes;
  std::chrono::duration<double> slowdown(kSettleSecondsPerByte * static_cast<double>(bytes));
  state->settledAt = std::max(state->settledAt, Clock::now()) +
                     std::chrono::duration_cast<Clock::duration>(slowdown);
}

int64_t CudaDevice::availableBytes() const {
  size_t free = 0, total = 0;
  driver().check(driver().cuMemGetInfo(&free, &total), "read the GPU's free memory");
  auto available = static_cast<int64_t>(free);
  int64_t limit = state->options.maxMemory;
  return limit > 0 ? std::min(available, limit - state->heldBytes) : available;
}

void CudaDevice::synchronize() {
  // The whole context: it covers the copies, which use the default stream.
  driver().check(driver().cuCtxSynchronize(), "wait for the GPU");
}

Enqueue CudaDevice::capture(const Enqueue &work) {
  const Driver &api = driver();
  api.check(api.cuStreamBeginCapture(stream(), CU_STREAM_CAPTURE_MODE_RELAXED), "start a capture");
  CUgraph graph = nullptr;
  try {
    work();
  } catch (...) {
    if (api.cuStreamEndCapture(stream(), &graph) == CUDA_SUCCESS && graph)
      api.cuGraphDestroy(graph);
    throw;
  }
  api.check(api.cuStreamEndCapture(stream(), &graph), "capture a graph");
  CUgraphExec instance = nullptr;
  CUresult result = api.cuGraphInstantiate(&instance, graph, 0);
  api.cuGraphDestroy(graph);
  api.check(result, "instantiate a graph");

  std::shared_ptr<CUgraphExec_st> owned(instance, api.cuGraphExecDestroy);
  return [&api, owned, target = stream()] {
    api.check(api.cuGraphLaunch(owned.get(), target), "launch a graph");
  };
}

std::vector<Timing> CudaDevice::time(const std::vector<Enqueue> &contenders,
                                     const TimingProtocol &protocol) {
  validate(protocol);
  if (state->flush.bytes() != protocol.flushBytes) {
    state->flush = {};
    state->flush = allocate(protocol.flushBytes);
  }
  Event start(driver()), end(driver());
  for (const Enqueue &contender : contenders) {
    for (int warmup = 0; warmup < protocol.warmups; ++warmup) {
      contender();
      synchronize();
    }
  }
  std::this_thread::sleep_until(state->settledAt);

  std::vector<Timing> timings(contenders.size());
  Conditions conditions;
  for (int round = -protocol.discarded; round < protocol.trials; ++round) {
    for (size_t turn = 0; turn < contenders.size(); ++turn) {
      // Odd rounds run backwards, so none always follows the one that heats the card.
      size_t index = round % 2 == 0 ? turn : contenders.size() - 1 - turn;
      if (protocol.flushBytes > 0)
        driver().check(driver().cuMemsetD8Async(state->flush.address(), kFlushValue,
                                                protocol.flushBytes, stream()),
                       "empty L2");
      start.record(stream());
      contenders[index]();
      end.record(stream());
      // While the work runs: an idle card shows no throttling.
      if (state->nvml && round % kRoundsPerNvmlSample == 0)
        state->nvml->sample(conditions);
      synchronize();
      if (round >= 0)
        timings[index].microseconds.push_back(end.microsecondsSince(start));
    }
  }
  for (Timing &timing : timings) {
    if (state->nvml) {
      timing.conditions = conditions;
      timing.warnings = warningsFor(conditions);
    } else {
      timing.warnings = {"NVML is absent, so clocks, throttling and other processes are unknown"};
    }
  }
  return timings;
}

DeviceMemory::DeviceMemory(DeviceMemory &&other) noexcept
    : device(other.device), start(std::exchange(other.start, 0)),
      size(std::exchange(other.size, 0)) {}

DeviceMemory &DeviceMemory::operator=(DeviceMemory &&other) noexcept {
  DeviceMemory taken(std::move(other));
  std::swap(device, taken.device);
  std::swap(start, taken.start);
  std::swap(size, taken.size);
  return *this;
}

DeviceMemory::~DeviceMemory() {
  if (start)
    device->release(start, size);
}

void DeviceMemory::write(std::string_view data, int64_t offset) {
  checkRange("the allocation", size, offset, std::ssize(data));
  if (data.empty())
    return;
  // The copy is not ordered with a non-blocking stream, and may return before it has landed.
  device->synchronize();
  device->driver().check(device->driver().cuMemcpyHtoD(start + offset, data.data(), data.size()),
                         "copy to the GPU");
  device->synchronize();
}

void DeviceMemory::fill(uint8_t value) {
  if (size == 0)
    return;
  device->driver().check(device->driver().cuMemsetD8Async(start, value, size, device->stream()),
                         "fill GPU memory");
  device->synchronize();
}

std::string DeviceMemory::read(int64_t offset, int64_t count) const {
  checkRange("the allocation", size, offset, count);
  std::string data(count, '\0');
  if (count == 0)
    return data;
  device->synchronize();
  device->driver().check(device->driver().cuMemcpyDtoH(data.data(), start + offset, count),
                         "copy from the GPU");
  return data;
}

} // namespace kix
