// The GPU, for code that makes driver or library calls of its own, as the baselines do.
#pragma once

#include "kix/Runtime/Driver.h"

#include <functional>

namespace kix {

class CudaDevice;

/// An allocation, freed on destruction. With no bytes its address is 0.
class DeviceMemory {
public:
  DeviceMemory() = default;
  DeviceMemory(DeviceMemory &&other) noexcept;
  DeviceMemory &operator=(DeviceMemory &&other) noexcept;
  ~DeviceMemory();

  CUdeviceptr address() const { return start; }
  void *pointer() const { return reinterpret_cast<void *>(start); }
  int64_t bytes() const { return size; }

  /// Each is ordered after the work on the device's stream, and complete on return.
  void write(std::string_view data, int64_t offset = 0);
  void fill(uint8_t value);
  std::string read(int64_t offset, int64_t count) const;
  std::string read() const { return read(0, size); }

private:
  friend class CudaDevice;
  CudaDevice *device = nullptr;
  CUdeviceptr start = 0;
  int64_t size = 0;
};

/// Puts work on the device's stream, and on no other, without waiting for it.
using Enqueue = std::function<void()>;

/// A program on a GPU. CudaDevice::load returns one.
class CudaProgram : public LoadedProgram {
public:
  virtual void enqueue() = 0;
  /// Adds what a time of this program must say: whether a graph ran, and any fallback taken.
  virtual void annotate(Timing &timing) const = 0;
  virtual DeviceMemory &memory(const std::string &buffer) = 0;
};

/// Holds the GPU's primary context, and makes it current on the thread that opens it.
class CudaDevice : public Device {
public:
  explicit CudaDevice(int ordinal, const DeviceOptions &options = {});
  ~CudaDevice() override;

  const DeviceFacts &facts() const override;
  std::unique_ptr<LoadedProgram> load(Program program) override;

  /// As load, but the buffers named in `borrowed` are the caller's, and must outlive the result.
  std::unique_ptr<CudaProgram> load(Program program,
                                    const std::map<std::string, DeviceMemory *> &borrowed);

  const Driver &driver() const;
  const DeviceOptions &options() const;
  /// The one stream that is timed. Library handles must be set to it.
  CUstream stream() const;

  /// Counts against the memory limit. Throws OutOfMemory.
  DeviceMemory allocate(int64_t bytes);
  /// What the card and the limit still allow.
  int64_t availableBytes() const;

  /// Waits for the stream. Throws DeviceFault.
  void synchronize();

  /// Records `work` in a CUDA graph without running it, and returns what replays the graph.
  Enqueue capture(const Enqueue &work);

  /// Times each contender by the protocol. They take turns, so all meet the same clocks.
  std::vector<Timing> time(const std::vector<Enqueue> &contenders,
                           const TimingProtocol &protocol = {});

private:
  friend class DeviceMemory;
  void release(CUdeviceptr address, int64_t bytes) noexcept;

  struct State;
  std::unique_ptr<State> state;
};

} // namespace kix
