// Every trial's result, on disk from the moment it ends. It is the tuner's cache too.
#pragma once

#include "kix/Runtime/Worker.h"

namespace kix::tune {

/// The status of a trial that says nothing of its candidate. It is never journalled.
inline constexpr const char *kUndecided = "undecided";

struct Trial {
  /// A BenchmarkRun's status, or kUndecided.
  std::string status = kUndecided;
  std::string reason;
  double microseconds = 0;
  /// For an estimate, what each region adds. For a check, its report.
  Json details = Json::object();
  /// The seconds that it was given.
  double timeLimit = 0;
  bool resumed = false; ///< It came from the journal.
  double secondsTaken = 0;

  bool passed() const { return status == "passed"; }
  bool decided() const { return status != kUndecided; }
};

/// A worker's result in those terms.
Trial trialOf(const TrialResult &result);

/// A trial is one file, named by the digests of its scope and its candidate. The scope holds all
/// else that the result depends on. Any number of threads and processes may share a journal.
class Journal {
public:
  explicit Journal(Path folder) : folder(std::move(folder)) {}

  /// A damaged entry counts as absent.
  std::optional<Trial> find(const Json &scope, const Json &candidate) const;
  std::vector<Json> candidates(const Json &scope) const;
  /// Throws InputError if it cannot write.
  void add(const Json &scope, const Json &candidate, const Trial &trial) const;

private:
  Path folder;
};

} // namespace kix::tune
