// Turns what the tuner or a pack found into runs.
#pragma once

#include "kix/Records/Store.h"
#include "kix/Tune/Tuner.h"

namespace kix::tune {

/// What a run says of its problem and of the compiler. It travels in a pack, so that the results
/// can be recorded where the problem's file is not.
Json subjectOf(Compiler &compiler, const CompileOptions &options);

class Recorder {
public:
  /// Throws InputError if `subject` is not subjectOf's.
  Recorder(const records::Store &store, Json subject, const DeviceFacts &facts,
           const TimingProtocol &protocol, std::string observedAt);

  /// Saves the run's artefacts, and leaves the run itself to the caller. `details` are added to its
  /// own.
  records::Run runOf(const Contender &contender, const Json &details) const;
  records::Run runOf(const std::string &baseline, const Timing &timing) const;

private:
  records::Run makeRun(const records::Manifest &implementation, Json spec,
                       const std::optional<Timing> &timing, Json details) const;
  records::Manifest makeImplementation(const std::string &name, Json spec) const;

  const records::Store &store;
  Json subject;
  std::string observedAt;
  records::Manifest operation;
  records::Manifest workload;
  records::Manifest protocol;
  records::Manifest environment;
};

} // namespace kix::tune
