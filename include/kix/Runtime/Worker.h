// Checks and times programs in a `kix-run` child process, so that a fault or a hang costs one
// trial.
#pragma once

#include "kix/Program/Graph.h"
#include "kix/Runtime/Device.h"

namespace kix {

enum class TrialStatus : uint8_t {
  Passed,
  Incorrect,   ///< It ran, and failed the check.
  Fault,       ///< A DeviceFault.
  Timeout,     ///< The worker was killed at the time limit.
  Refused,     ///< The device would not load or launch it.
  UnderFloor,  ///< Its time is shorter than its work allows.
  Crashed,     ///< The worker died, or met an error that names no other status.
  OutOfMemory, ///< No verdict on the candidate: it may be tried again.
  Skipped,     ///< No verdict: not tried, for want of time or of a library.
};

/// "passed", "incorrect", "fault", "timeout", "refused", "under-floor", "crashed", "out-of-memory"
/// or "skipped".
std::string_view nameOf(TrialStatus status);

struct TrialResult {
  TrialStatus status = TrialStatus::Skipped;
  std::string reason;    ///< For any status but Passed.
  std::string faultKind; ///< For a Fault.
  Json check;            ///< The check's report, if one ran to its end.
  /// On the simulator, after a check: each instruction form that executed.
  std::set<std::string> executedForms;
  std::optional<Timing> timing;

  bool passed() const { return status == TrialStatus::Passed; }
};

/// Whether the status says anything about the candidate.
inline bool isVerdict(TrialStatus status) {
  return status != TrialStatus::OutOfMemory && status != TrialStatus::Skipped;
}

Json toJson(const TrialResult &result);
TrialResult trialFromJson(const Json &document);

/// What a program must compute.
struct Workload {
  Graph graph;
  Precision precision = Precision::Eager;
};

struct CheckRequest {
  Workload workload;
  Program program;
  /// On the simulator, the card that the program was compiled for, if not the worker's.
  std::optional<Gpu> gpu;
  /// Passed on to the check.
  Json options = Json::object();
  /// Check the eager baseline in the program's place.
  bool baseline = false;
  /// On a GPU, take KernelBench's verdict from the eager baseline and not from the reference. The
  /// report then has `kernelbench_confirmed`.
  bool againstEager = false;
  /// The user's own bytes for some ports, checked after the drawn values.
  std::map<std::string, std::string> example;
};

struct TimeRequest {
  /// Fills the buffers that its ports name. Other float buffers get uniform values.
  std::optional<Workload> workload;
  std::vector<Program> programs;
  /// Also time "eager" and "eager-graph". It needs the workload and a GPU; else they are Skipped.
  bool baselines = false;
  TimingProtocol protocol;
  /// Raises each program's floor above that of its leastWork.
  Work work;
};

struct TimeResults {
  std::vector<TrialResult> programs; ///< In the request's order.
  std::map<std::string, TrialResult> baselines;
};

struct WorkerOptions {
  std::string device = "auto";
  DeviceOptions deviceOptions;
  /// By default, kix-run beside the running program, else in PATH.
  Path executable;
  /// One run on a GPU that takes longer has hung.
  double runSeconds = 20;
  /// Asked ten times a second during a request. If true, the request ends at once as Skipped.
  std::function<bool()> cancelled;
};

/// kix-run beside the running program, else in PATH. Throws InputError.
Path findRunner();

/// The child lives from one request to the next, keeping its context and its references, and is
/// replaced after a fault or a timeout. It dies with its parent. One thread uses it at a time.
class Worker {
public:
  /// Starts the child and opens its device. Throws InputError, as openDevice does.
  explicit Worker(WorkerOptions options);
  ~Worker();

  const DeviceFacts &facts() const;

  /// Whatever a candidate does is reported in the result, never thrown. If `seconds` run out while
  /// the host prepares, as when it computes the reference, the result is Skipped.
  TrialResult check(const CheckRequest &request, double seconds);

  /// Programs and baselines take turns in one process. If one faults or hangs, each is tried alone
  /// to find which, and the others are timed again, all within `seconds`.
  TimeResults time(const TimeRequest &request, double seconds);

private:
  struct State;
  std::unique_ptr<State> state;
};

} // namespace kix
