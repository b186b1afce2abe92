#include "Devices.h"

#include "kix/Runtime/Launcher.h"

#include <deque>

namespace kix {
namespace {

/// Up to this many launches are enqueued while the L2 flush still runs. With more the host would
/// set the pace.
constexpr size_t kMostDirectLaunches = 16;

class ProgramOnGpu final : public CudaProgram {
public:
  ProgramOnGpu(CudaDevice &device, CUdevice handle, Program loaded,
               const std::map<std::string, DeviceMemory *> &borrowed)
      : device(device), source(std::move(loaded)), launcher(device.driver(), handle, source) {
    std::vector<CUdeviceptr> addresses;
    for (const Buffer &buffer : source.buffers) {
      auto lent = borrowed.find(buffer.name);
      DeviceMemory *memory = lent == borrowed.end() ? &allocate(buffer) : lent->second;
      checkRange("the memory lent for '" + buffer.name + "'", memory->bytes(), 0, buffer.bytes());
      memories[buffer.name] = memory;
      addresses.push_back(memory->address());
    }
    launcher.bind(addresses);
    if (!launcher.cubinRefusal().empty())
      warnings.push_back(concat("the driver refused the cubin (", launcher.cubinRefusal(),
                                ") and compiled the PTX itself"));
    if (source.launches.size() > kMostDirectLaunches)
      captureGraph();
  }

  // A module must not be unloaded under a running kernel.
  ~ProgramOnGpu() override { device.driver().cuCtxSynchronize(); }

  const Program &program() const override { return source; }

  DeviceMemory &memory(const std::string &buffer) override {
    return *memories.at(bufferOf(source, buffer).name);
  }

  void write(const std::string &buffer, std::string_view bytes, int64_t offset) override {
    checkRange("'" + buffer + "'", bufferOf(source, buffer).bytes(), offset, std::ssize(bytes));
    memory(buffer).write(bytes, offset);
  }

  void fill(const std::string &buffer, uint8_t value) override { memory(buffer).fill(value); }

  std::string read(const std::string &buffer, int64_t offset, int64_t size) override {
    checkRange("'" + buffer + "'", bufferOf(source, buffer).bytes(), offset, size);
    return memory(buffer).read(offset, size);
  }

  void enqueue() override {
    if (replay && !isCapturing())
      replay();
    else
      launcher.enqueue(device.stream());
  }

  void run() override {
    const auto &onRun = device.options().onRun;
    if (onRun)
      onRun(true);
    enqueue();
    device.synchronize();
    if (onRun)
      onRun(false);
  }

  Timing time(const TimingProtocol &protocol) override {
    Timing timing = device.time({[this] { enqueue(); }}, protocol).front();
    annotate(timing);
    return timing;
  }

  void annotate(Timing &timing) const override {
    timing.fromGraph = static_cast<bool>(replay);
    timing.warnings.insert(timing.warnings.end(), warnings.begin(), warnings.end());
  }

private:
  DeviceMemory &allocate(const Buffer &buffer) {
    DeviceMemory &memory = owned.emplace_back(device.allocate(buffer.bytes()));
    if (buffer.before)
      memory.write(*buffer.before);
    else if (buffer.fill)
      memory.fill(*buffer.fill);
    return memory;
  }

  /// A launch that a graph cannot hold may still run directly; if not, running it says why.
  void captureGraph() {
    try {
      replay = device.capture([this] { launcher.enqueue(device.stream()); });
    } catch (const DeviceFault &) {
      throw;
    } catch (const OutOfMemory &) {
      throw;
    } catch (const Error &error) {
      warnings.push_back(concat("launched directly, not from a graph: ", error.what()));
    }
  }

  /// A graph cannot be launched into another's capture.
  bool isCapturing() const {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    device.driver().check(device.driver().cuStreamIsCapturing(device.stream(), &status),
                          "query the stream");
    return status != CU_STREAM_CAPTURE_STATUS_NONE;
  }

  CudaDevice &device;
  Program source;
  Launcher launcher;
  std::deque<DeviceMemory> owned;
  std::map<std::string, DeviceMemory *> memories;
  Enqueue replay;
  std::vector<std::string> warnings;
};

} // namespace

std::unique_ptr<CudaProgram> loadOnGpu(CudaDevice &device, CUdevice handle, Program program,
                                       const std::map<std::string, DeviceMemory *> &borrowed) {
  return std::make_unique<ProgramOnGpu>(device, handle, std::move(program), borrowed);
}

} // namespace kix
