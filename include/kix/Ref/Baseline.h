// The `eager` baseline: a problem run op by op, with the library calls that PyTorch eager makes.
#pragma once

#include "kix/Ref/Reference.h"
#include "kix/Runtime/CudaDevice.h"

namespace kix::ref {

/// cuDNN or cuBLAS cannot be loaded, or has no call that runs an op as eager does.
class BaselineUnavailable : public InputError {
public:
  using InputError::InputError;
};

struct LibraryVersions {
  std::string cudnn; ///< "9.19.0"; empty if it is absent.
  std::string cublas;
};

/// Loads the libraries from $KIX_CUDA_LIBRARIES (folders, joined by colons) if it is set; else from
/// a Python environment or the system.
LibraryVersions libraryVersions();

/// It has a buffer for each port, so a Checker can check it. It must not outlive its device.
class Baseline : public LoadedProgram {
public:
  /// Puts one run on the device's stream. It allocates nothing and never waits, so
  /// CudaDevice::capture turns it into `eager-graph`.
  virtual void enqueue() = 0;
  /// The library call or kernel of each step, in order.
  virtual std::vector<std::string> steps() const = 0;
  /// A step that is a plain kernel, as a program that the timing model can take.
  virtual std::optional<Program> plainKernelOf(size_t step) const = 0;
  /// Where it is known to differ from eager in speed. A comparison should show these.
  virtual std::vector<std::string> caveats() const = 0;
};

/// Plans every op, fills the ports from the problem's own distribution and runs once. Throws
/// BaselineUnavailable or OutOfMemory.
std::unique_ptr<Baseline> loadBaseline(CudaDevice &device, const Graph &graph, Precision precision);

} // namespace kix::ref
