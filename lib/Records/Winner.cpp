#include "kix/Records/Winner.h"

#include "kix/Records/Workload.h"

namespace kix::records {

std::optional<Winner> findWinner(const Store &store, const Graph &graph, Precision precision,
                                 const std::string &target) {
  std::string workload = workloadOf(graph).workload.digest();
  std::vector<Run> runs = store.runsOf(workload);
  std::erase_if(runs, [&](const Run &run) {
    return run.status() != "passed" || !run.latencyNs() ||
           run.details.value("precision", "") != nameOf(precision) ||
           run.details.value("target", "") != target ||
           !store.findArtifact(Artifact::Schedule, run.details.value("schedule", ""));
  });
  if (runs.empty())
    return std::nullopt;

  // The user's own runs go before the shipped ones, whatever the two clocks said.
  std::set<std::string> own;
  for (const Run &run : Store(store.folder()).runsOf(workload))
    own.insert(run.digest());
  const Run &latest = *std::ranges::max_element(runs, {}, [&](const Run &run) {
    return std::tuple(!run.estimated(), own.contains(run.digest()), run.observedAt());
  });
  const Run *best = &latest;
  for (const Run &run : runs)
    if (run.comparisonKey() == latest.comparisonKey() &&
        run.details.value("compiler", "") == latest.details.value("compiler", "") &&
        run.latencyNs() < best->latencyNs())
      best = &run;
  Path file = store.findArtifact(Artifact::Schedule, best->details["schedule"]).value();
  return Winner{readSchedule(file), file, best->digest(), best->estimated(),
                best->details.value("check", Json::object())};
}

} // namespace kix::records
