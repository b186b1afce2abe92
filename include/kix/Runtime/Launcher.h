// A program's kernels in a CUDA context, apart from any memory or stream.
#pragma once

#include "kix/Runtime/Driver.h"

#include <span>

namespace kix {

/// Throws an InputError that names the card, unless it is sm_90.
void requireSm90(const Driver &driver, CUdevice device);

/// The context that is current when it is made must be current for every call, and outlive it. One
/// thread uses it at a time.
class Launcher {
public:
  /// Loads the cubin, else the PTX, and checks that each launch fits the card. Throws
  /// ProgramRefused.
  Launcher(const Driver &driver, CUdevice device, const Program &program);
  ~Launcher();

  /// Sets each buffer's address, in the program's order. Only the tensor maps of buffers that moved
  /// are encoded again. Work already enqueued keeps its addresses. Throws ProgramRefused.
  void bind(std::span<const CUdeviceptr> addresses);

  /// Throws ProgramRefused or DeviceFault.
  void enqueue(CUstream stream);

  /// Why the driver would not take the program's cubin; empty if it did, or there is none.
  const std::string &cubinRefusal() const;

private:
  struct State;
  std::unique_ptr<State> state;
};

} // namespace kix
