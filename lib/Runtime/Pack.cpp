// A pack's folder:
//   kix-run, README.txt
//   pack.json                 the problems, with their candidates' notes and checks
//   problems/P/graph.json     the problem as written, which the reference and the baselines run
//   problems/P/C/case/        a candidate
//   problems/P/C/check-K/     the same schedule at another size: graph.json and case/
// P, C and K are positions, so no name from a problem becomes a path.

#include "kix/Runtime/Pack.h"

#include "Devices.h"

#include "kix/Runtime/Channel.h"
#include "kix/Support/Folder.h"

#include <unistd.h>

namespace kix {
namespace {

namespace fs = std::filesystem;

constexpr const char *kPackFormat = "kix-pack";
constexpr const char *kResultsFormat = "kix-pack-results";
constexpr int kVersion = 1;

constexpr std::string_view kReadme =
    R"(This folder holds kernels compiled by kix. On a machine with an H100, run

    ./kix-run pack --time-limit 20m

It checks and times them, the most promising first, and writes results.json. Bring that file back:

    kix-tune import results.json

The baselines need cuDNN 9 and cuBLAS, from the system or a Python environment with PyTorch. If they
are not found, set KIX_CUDA_LIBRARIES to their folders. ./kix-run pack --help lists the options.
)";

Path problemFolder(const Path &pack, size_t problem) {
  return pathInside(pack, Path("problems") / std::to_string(problem));
}

int64_t bytesUnder(const Path &folder) {
  int64_t bytes = 0;
  for (const fs::directory_entry &entry : fs::recursive_directory_iterator(folder))
    if (entry.is_regular_file())
      bytes += static_cast<int64_t>(entry.file_size());
  return bytes;
}

/// Replacing a folder must lose nothing but an earlier pack's own files.
void requireReplaceable(const Path &folder) {
  if (!fs::exists(folder))
    return;
  if (!fs::is_directory(folder))
    throw InputError(folder.string(), " exists, and is not a folder");
  static const std::set<Path> own = {"kix-run", "README.txt", "pack.json", "problems"};
  bool isPack = fs::exists(folder / "pack.json");
  for (const fs::directory_entry &entry : fs::directory_iterator(folder))
    if (!isPack || !own.contains(entry.path().filename()))
      throw InputError("will not write a pack over ", entry.path().string(),
                       "; move it, or name another folder");
}

Json writeCandidate(const PackCandidate &candidate, const Path &folder) {
  writeCase(candidate.program, folder / "case");
  Json checks = Json::array();
  for (const CheckRequest &check : candidate.checks)
    checks.push_back(writeRequest(check, folder / concat("check-", checks.size())));
  return {{"notes", candidate.notes}, {"checks", checks}};
}

const Json &listAt(const Json &entry, const char *field, size_t least) {
  const Json &list = entry.at(field);
  if (!list.is_array() || list.size() < least)
    throw InputError("'", field, "' must be a list", least > 0 ? " that is not empty" : "");
  return list;
}

PackCandidate readCandidate(const Json &entry, const Path &folder) {
  PackCandidate candidate{.program = readCase(pathInside(folder, "case")),
                          .notes = entry.at("notes")};
  for (const Json &check : listAt(entry, "checks", 0))
    candidate.checks.push_back(
        readCheckRequest(check, pathInside(folder, concat("check-", candidate.checks.size()))));
  return candidate;
}

PackSummary writeContents(const std::vector<PackProblem> &problems, const Path &folder,
                          const PackOptions &options) {
  writeFile(folder / "README.txt", kReadme);
  writeFile(folder / "kix-run", readFile(options.runner.empty() ? findRunner() : options.runner));
  fs::permissions(folder / "kix-run",
                  fs::perms::owner_exec | fs::perms::group_exec | fs::perms::others_exec,
                  fs::perm_options::add);

  Json index = {{"format", kPackFormat}, {"version", kVersion}, {"problems", Json::array()}};
  size_t longest = 0;
  for (const PackProblem &problem : problems) {
    if (problem.candidates.empty())
      throw InputError("cannot pack ", problem.name, ", which has no candidate");
    longest = std::max(longest, problem.candidates.size());
    writeGraph(problem.workload.graph,
               problemFolder(folder, index["problems"].size()) / "graph.json");
    index["problems"].push_back({{"name", problem.name},
                                 {"precision", nameOf(problem.workload.precision)},
                                 {"notes", problem.notes},
                                 {"candidates", Json::array()}});
  }

  // Rank by rank, so that the problems share the room.
  PackSummary summary{.bytes = bytesUnder(folder)};
  auto indexText = [&] { return index.dump(-1, ' ', false, Json::error_handler_t::replace); };
  for (size_t rank = 0; rank < longest; ++rank) {
    for (size_t place = 0; place < problems.size(); ++place) {
      if (rank >= problems[place].candidates.size())
        continue;
      Json &packed = index["problems"][place]["candidates"];
      if (packed.size() < rank) {
        ++summary.leftOut;
        continue;
      }
      Path target = problemFolder(folder, place) / std::to_string(rank);
      packed.push_back(writeCandidate(problems[place].candidates[rank], target));
      int64_t bytes = summary.bytes + bytesUnder(target);
      if (bytes + std::ssize(indexText()) <= options.maxBytes) {
        summary.bytes = bytes;
        ++summary.candidates;
        continue;
      }
      if (rank == 0)
        throw InputError("one candidate for each problem takes more than the pack's limit of ",
                         formatBytes(options.maxBytes));
      fs::remove_all(target);
      packed.erase(rank);
      ++summary.leftOut;
    }
  }
  writeFile(folder / "pack.json", indexText());
  summary.bytes += std::ssize(indexText());
  return summary;
}

bool hasFormat(const Json &document, const char *format) {
  return document.is_object() && document.value("format", Json()) == format;
}

/// Checks the document's format and version, then runs `read`, whose errors get the origin.
template <typename Read>
auto readDocument(const Json &document, const char *format, const std::string &origin,
                  const Read &read) {
  try {
    if (!hasFormat(document, format))
      throw InputError("not a ", format, " file");
    if (document.at("version") != kVersion)
      throw InputError("has version ", document["version"], ", and this kix reads ", kVersion);
    return read();
  } catch (const Json::exception &error) {
    std::string_view message = error.what();
    throw InputError(origin, ": ", message.substr(message.find("] ") + 2));
  } catch (const InputError &error) {
    throw InputError(origin, ": ", error.what());
  }
}

/// A file is trusted no further than this: a pass has a time, of its device's kind.
TrialResult readTrial(const Json &document, const DeviceFacts &facts) {
  TrialResult trial = trialFromJson(document);
  if (trial.passed() && !trial.timing)
    throw InputError("a trial has passed, but has no time");
  if (trial.timing && trial.timing->estimated != facts.simulated)
    throw InputError("estimates and measurements are mixed");
  return trial;
}

} // namespace

PackSummary writePack(const std::vector<PackProblem> &problems, const Path &folder,
                      const PackOptions &options) {
  requireReplaceable(folder);
  // Written aside first, so that a failure leaves an earlier pack whole.
  bool existed = fs::exists(folder);
  Path staging = folder / concat(".partial-", getpid());
  try {
    PackSummary summary = writeContents(problems, staging, options);
    for (const char *name : {"problems", "kix-run", "README.txt", "pack.json"}) {
      fs::remove_all(folder / name);
      if (fs::exists(staging / name))
        fs::rename(staging / name, folder / name);
    }
    fs::remove(staging);
    return summary;
  } catch (...) {
    std::error_code ignored;
    fs::remove_all(existed ? staging : folder, ignored);
    throw;
  }
}

std::vector<PackProblem> readPack(const Path &folder) {
  Path file = pathInside(folder, "pack.json");
  if (!fs::exists(file))
    throw InputError(folder.string(), " is not a pack: it has no pack.json");
  const Json index = readJson(file);
  return readDocument(index, kPackFormat, file.string(), [&] {
    std::vector<PackProblem> problems;
    for (const Json &entry : listAt(index, "problems", 1)) {
      Path source = problemFolder(folder, problems.size());
      PackProblem problem{.name = entry.at("name"),
                          .workload = {readGraph(pathInside(source, "graph.json")),
                                       parsePrecision(entry.at("precision").get<std::string>())},
                          .notes = entry.at("notes")};
      for (const Json &candidate : listAt(entry, "candidates", 1))
        problem.candidates.push_back(readCandidate(
            candidate, pathInside(source, std::to_string(problem.candidates.size()))));
      problems.push_back(std::move(problem));
    }
    return problems;
  });
}

bool isPackResults(const Json &document) { return hasFormat(document, kResultsFormat); }

Json toJson(const PackResults &results) {
  Json problems = Json::array();
  for (const ProblemResults &problem : results.problems) {
    Json candidates = Json::array(), baselines = Json::object();
    for (const CandidateResult &candidate : problem.candidates)
      candidates.push_back({{"index", candidate.index},
                            {"notes", candidate.notes},
                            {"trial", toJson(candidate.trial)},
                            {"finalist", candidate.finalist}});
    for (const auto &[name, trial] : problem.baselines)
      baselines[name] = toJson(trial);
    problems.push_back({{"name", problem.name},
                        {"notes", problem.notes},
                        {"candidates", candidates},
                        {"baselines", baselines}});
  }
  return {{"format", kResultsFormat},        {"version", kVersion},
          {"device", toJson(results.facts)}, {"protocol", toJson(results.protocol)},
          {"started_at", results.startedAt}, {"problems", problems}};
}

PackResults packResultsFromJson(const Json &document, const std::string &origin) {
  return readDocument(document, kResultsFormat, origin, [&] {
    PackResults results{factsFromJson(document.at("device")),
                        protocolFromJson(document.at("protocol")), document.at("started_at")};
    for (const Json &entry : document.at("problems")) {
      ProblemResults problem{.name = entry.at("name"), .notes = entry.at("notes")};
      for (const Json &candidate : entry.at("candidates"))
        problem.candidates.push_back({.index = candidate.at("index"),
                                      .notes = candidate.at("notes"),
                                      .trial = readTrial(candidate.at("trial"), results.facts),
                                      .finalist = candidate.at("finalist")});
      for (const auto &[name, trial] : entry.at("baselines").items())
        problem.baselines[name] = readTrial(trial, results.facts);
      results.problems.push_back(std::move(problem));
    }
    return results;
  });
}

} // namespace kix
