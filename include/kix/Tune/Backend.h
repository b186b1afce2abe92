// The compiler and the devices, as the tuner sees them.
#pragma once

#include "kix/Runtime/Worker.h"
#include "kix/Target/Compiler.h"

namespace kix::tune {

/// The compiler ran past its time limit.
class CompileTimeout : public Error {
public:
  using Error::Error;
};

/// The compiler was stopped from outside, or ran out of memory. It says nothing of the schedule.
class CompileStopped : public Error {
public:
  using Error::Error;
};

/// A Problem that any number of threads may use.
class Compiler {
public:
  virtual ~Compiler() = default;

  /// Changes whenever the same schedule might give another program.
  virtual std::string build() = 0;
  virtual std::string ptxasVersion() = 0;

  virtual Axes axes() = 0;
  virtual Graph graph(const Axes &overrides) = 0;
  virtual std::map<std::string, AxisUse> axisUses() = 0;
  virtual Schedule complete(const CompileOptions &options, const Schedule &partial) = 0;
  virtual SearchSpace searchSpace(const CompileOptions &options, const Schedule &partial) = 0;
  /// Also throws CompileTimeout and CompileStopped. A crash is an AssemblyError.
  virtual Compiled compile(const CompileOptions &options, const Schedule &schedule,
                           const std::optional<std::string> &region, double seconds) = 0;
};

/// Each compile runs in a child, `kix-tune compile FOLDER`, so that several run at once and a crash
/// or a hang costs one trial. Throws InputError.
std::unique_ptr<Compiler> openCompiler(const Path &problem);
/// The child's side.
void serveCompile(const Path &folder);

/// A Worker. One thread uses it at a time.
class Runner {
public:
  virtual ~Runner() = default;

  virtual const DeviceFacts &facts() const = 0;
  virtual TrialResult check(const CheckRequest &request, double seconds) = 0;
  virtual TimeResults time(const TimeRequest &request, double seconds) = 0;
};

struct Devices {
  /// One for each candidate that is compiled and estimated at a time.
  std::vector<std::unique_ptr<Runner>> simulators;
  /// Cards of one model. With none, estimates decide.
  std::vector<std::unique_ptr<Runner>> gpus;
  /// The card to compile for.
  Gpu target = findGpu("h100-sxm");
  /// Which device was chosen, and why, for people.
  std::string description;

  bool measures() const { return !gpus.empty(); }
  /// Where checks and final times are taken.
  Runner &first() const { return *(measures() ? gpus : simulators).front(); }
};

struct DeviceChoice {
  /// "auto" and "cuda" take every GPU of the first one's model.
  std::string device = "auto";
  /// By default, the GPU's own.
  std::optional<std::string> target;
  int simulators = 1;
  int mostGpus = 64;
  int64_t maxMemory = 0;
};

/// Throws InputError.
Devices openDevices(const DeviceChoice &choice);

/// Digests of the sources that this kix was built from: all of them, and the simulator's.
const char *sourceDigest();
const char *simulatorDigest();
const char *kixVersion();

} // namespace kix::tune
