#include "KernelBench.h"

#include "kix/Records/Digest.h"
#include "kix/Support/Error.h"

namespace kix::records {
namespace {

constexpr double kNanosecondsPerMillisecond = 1e6;

/// A published run's externalId: HOST/IMPLEMENTATION/LEVEL/FILE.
struct Place {
  std::string host;
  std::string problem; ///< LEVEL/FILE.
};

std::optional<Place> placeOf(const Run &run) {
  Json native = run.run.spec().value("sourceNative", Json::object());
  std::string id = native.value("externalId", "");
  size_t level = id.find("/level");
  if (native.value("source", "") != "kernelbench" || level == std::string::npos)
    return std::nullopt;
  return Place{id.substr(0, id.find('/')), id.substr(level + 1)};
}

/// Several hosts have the same card, and KernelBench tells them apart by folder, named for the card
/// ("H100_Modal"). A file that was moved to any other folder goes by its card alone.
bool isFromHost(const Json &table, const Json &entry, const Run &run, const Place &place) {
  const Json &hardware = run.environment.spec()["hardware"];
  std::string card = hardware["product"];
  if (hardware.contains("formFactor"))
    card += " " + hardware.value("formFactor", "");
  if (entry.at("hardware") != card)
    return false;
  std::string folder = table.at("folder");
  return folder == place.host || !folder.starts_with(place.host.substr(0, place.host.find('_')));
}

Json metricsOf(const Json &entry) {
  return {{"mean_ms", entry.at("mean")},
          {"std_ms", entry.at("std")},
          {"min_ms", entry.at("min")},
          {"max_ms", entry.at("max")}};
}

std::string titleOf(const std::string &implementation) {
  if (implementation == "torch")
    return "PyTorch eager";
  constexpr std::string_view compile = "torch_compile_";
  return implementation.starts_with(compile)
             ? concat("torch.compile (", implementation.substr(compile.size()), ")")
             : implementation;
}

Run makeRun(const Json &table, const Json &entry, const Place &place, const Run &sameProblem,
            const Run &sameHost) {
  std::string file = table.at("file");
  std::string implementation = Path(file).stem();
  if (constexpr std::string_view prefix = "baseline_time_"; implementation.starts_with(prefix))
    implementation.erase(0, prefix.size());
  std::string id = concat(place.host, "/", implementation, "/", place.problem);

  Json spec{{"status", "passed"},
            // The file gives no date, and KernelIndex's manifest of the implementation is not here.
            {"observedAt", sameHost.observedAt()},
            {"implementationDigest", digestOfJson({implementation, place.problem})},
            {"workloadDigest", sameProblem.workloadDigest()},
            {"protocolDigest", sameHost.protocol.digest()},
            {"environmentDigest", sameHost.environment.digest()},
            {"sourceNative",
             {{"source", "kernelbench"},
              {"benchmark", clipped(place.host + "/" + file, 200)},
              {"externalId", clipped(id, 500)},
              {"metrics", metricsOf(entry)}}}};
  auto nanoseconds = [&](const char *field) {
    return entry.at(field).get<double>() * kNanosecondsPerMillisecond;
  };
  Statistics{entry.at("num_trials"), nanoseconds("mean"), nanoseconds("std"), nanoseconds("min"),
             nanoseconds("max")}
      .writeTo(spec);

  Run run = sameProblem;
  run.run = Manifest::make(
      Kind::Run,
      {{"name", "kernelbench-" + slugOf(id)}, {"title", clipped(titleOf(implementation), 200)}},
      spec);
  run.protocol = sameHost.protocol;
  run.environment = sameHost.environment;
  run.implementation.reset();
  run.details = Json::object();
  return run;
}

void checkEntry(const Json &entry, const std::string &place) {
  if (!entry.is_object() || !entry.value("hardware", Json()).is_string())
    throw InputError(place, " must be an object that names its 'hardware'");
  for (const char *field : {"mean", "std", "min", "max", "num_trials"}) {
    Json value = entry.value(field, Json());
    if (!value.is_number() || value < 0 || value > 1e9)
      throw InputError(place, ": '", field, "' must be a number from 0 to 1e9, not ", value.dump());
  }
  if (!entry["num_trials"].is_number_integer() || entry["num_trials"] == 0)
    throw InputError(place, ": 'num_trials' must be a positive integer");
}

} // namespace

bool isTimingFile(const Json &document) {
  return document.is_object() && !document.empty() && document.begin().key().starts_with("level");
}

Json readTimings(const Json &document, const Path &file) {
  Json entries = Json::object();
  for (const auto &[level, problems] : document.items()) {
    if (!problems.is_object())
      throw InputError(file.string(), ": '", level, "' must be an object of problems");
    for (const auto &[name, entry] : problems.items()) {
      // KernelBench writes null for a problem that did not run.
      if (entry.is_null())
        continue;
      checkEntry(entry, concat(file.string(), ": ", level, "/", name));
      entries[concat(level, "/", name)] = entry;
    }
  }
  Path whole = std::filesystem::absolute(file).lexically_normal();
  return {{"folder", clipped(whole.parent_path().filename(), 200)},
          {"file", clipped(whole.filename(), 200)},
          {"entries", entries}};
}

std::vector<Run> runsFromTimings(const Json &table, const std::vector<Run> &published) {
  std::map<std::string, const Run *> byProblem;
  std::map<std::string, const Run *> byHost;
  std::set<std::tuple<std::string, std::string, Json>> present;
  for (const Run &run : published) {
    if (std::optional<Place> place = placeOf(run)) {
      byProblem.emplace(place->problem, &run);
      byHost.emplace(place->host, &run);
      present.emplace(place->host, place->problem,
                      run.run.spec()["sourceNative"].value("metrics", Json()));
    }
  }

  std::vector<Run> runs;
  const Json &entries = table.at("entries");
  for (const auto &[problem, sameProblem] : byProblem) {
    if (!entries.contains(problem))
      continue;
    const Json &entry = entries[problem];
    for (const auto &[host, sameHost] : byHost) {
      Place place{host, problem};
      if (isFromHost(table, entry, *sameHost, place) &&
          !present.contains({host, problem, metricsOf(entry)}))
        runs.push_back(makeRun(table, entry, place, *sameProblem, *sameHost));
    }
  }
  return runs;
}

} // namespace kix::records
