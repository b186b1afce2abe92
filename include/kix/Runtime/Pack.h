// A pack: compiled candidates and kix-run in one folder, for a GPU machine with nothing installed.
#pragma once

#include "kix/Runtime/Worker.h"

namespace kix {

struct PackCandidate {
  Program program; ///< At the workload's own size. It is checked, then timed.
  /// The same schedule at other sizes. On the simulator these are checked in the program's place;
  /// on a GPU, those without a `gpu` are checked as well as the program.
  std::vector<CheckRequest> checks;
  /// The packer's own, such as the schedule. The results repeat it.
  Json notes = Json::object();
};

struct PackProblem {
  std::string name;
  Workload workload;
  std::vector<PackCandidate> candidates; ///< The most promising first.
  Json notes = Json::object();           ///< The results repeat it.
};

struct PackSummary {
  int64_t bytes = 0;
  int candidates = 0;
  int leftOut = 0; ///< To stay within the size limit.
};

struct PackOptions {
  /// The least promising candidates are left out to meet it; each problem keeps its first.
  int64_t maxBytes = int64_t{48} << 20;
  Path runner; ///< The kix-run to copy in; by default as WorkerOptions finds it.
};

/// `folder` must be new, empty or an earlier pack without results. Throws InputError.
PackSummary writePack(const std::vector<PackProblem> &problems, const Path &folder,
                      const PackOptions &options = {});
/// Throws InputError.
std::vector<PackProblem> readPack(const Path &folder);

struct CandidateResult {
  int index = 0; ///< Its place among the problem's candidates.
  Json notes;
  /// Passed means checked and timed. `check` is a list with a report for each check.
  TrialResult trial;
  /// Its time was taken in turns with the baselines and the other finalists, by the full protocol.
  bool finalist = false;
};

struct ProblemResults {
  std::string name;
  Json notes;
  std::vector<CandidateResult> candidates;
  std::map<std::string, TrialResult> baselines;
};

/// What `kix-run pack` leaves for `kix-tune import`.
struct PackResults {
  DeviceFacts facts;
  TimingProtocol protocol;
  std::string startedAt; ///< ISO 8601, UTC.
  std::vector<ProblemResults> problems;
};

/// Whether a document says that it holds a pack's results.
bool isPackResults(const Json &document);
Json toJson(const PackResults &results);
/// Throws an InputError that starts with `origin`.
PackResults packResultsFromJson(const Json &document, const std::string &origin);

} // namespace kix
