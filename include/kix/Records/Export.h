// KernelIndex submissions.
#pragma once

#include "kix/Records/Store.h"

namespace kix::records {

/// The four strings are needed only if kix measured any of the runs.
struct ExportOptions {
  std::string repository;
  std::string commit;
  std::string license;
  /// Where the artefacts will be published.
  std::string artifactsUrl;
  /// Leave out imported runs.
  bool ownOnly = false;
};

struct Submission {
  Json document;
  /// The bytes of each file that it refers to, by name.
  std::map<std::string, std::string> artifacts;
  int ownRuns = 0;
  int importedRuns = 0;
  int estimatesLeftOut = 0;
};

/// Never holds an estimate. Throws InputError if nothing else is there, or if an option or an
/// artefact is missing.
Submission makeSubmission(const Store &store, const ExportOptions &options);

/// JSON or YAML, by the file's ending. The artefacts go to a folder beside it, which is returned.
Path writeSubmission(const Submission &submission, const Path &file);

} // namespace kix::records
