// Times that others measured for a workload. They stand beside kix's results and are never ranked.
#pragma once

#include "kix/Program/Graph.h"

namespace kix::records {

struct ContextTime {
  std::string what;   ///< Such as "PyTorch eager".
  std::string basis;  ///< "published" or "measured".
  std::string target; ///< The card, as --target names it.
  std::string source;
  std::optional<int64_t> latencyNs; ///< None where it was not measured.
};

/// A file of manifests/context/.
struct Context {
  /// The ops and the tensors that the caller sees.
  Json signature;
  /// The digests under which KernelIndex lists the workload, if it does.
  std::string publishedOperation;
  std::string publishedWorkload;
  std::string publishedCorrectness;
  std::vector<ContextTime> times;
};

Json signatureOf(const Graph &graph);
/// Throws InputError for a malformed file.
std::vector<Context> shippedContexts();
std::optional<Context> findContext(const Json &signature);

/// The context's times for one target, as run details and `--json` give them.
Json contextTimes(const Json &signature, const std::string &target);

} // namespace kix::records
