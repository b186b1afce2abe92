#include "kix/Tune/Journal.h"

#include "kix/Records/Digest.h"
#include "kix/Support/Folder.h"

namespace kix::tune {
namespace {

constexpr int kJournalVersion = 1;
constexpr size_t kNameDigits = 24;

std::string nameFor(const Json &value) {
  return records::shortDigest(records::digestOfJson(value), kNameDigits);
}

const char *statusOf(TrialStatus status) {
  switch (status) {
  case TrialStatus::Passed:
    return "passed";
  case TrialStatus::Incorrect:
    return "incorrect_numerical";
  case TrialStatus::Fault:
  case TrialStatus::Crashed:
  case TrialStatus::Refused:
    return "runtime_error";
  case TrialStatus::Timeout:
    return "timeout";
  case TrialStatus::UnderFloor:
    return "policy_violation";
  case TrialStatus::OutOfMemory:
  case TrialStatus::Skipped:
    break;
  }
  return kUndecided;
}

Path folderOf(const Json &scope) { return nameFor({kJournalVersion, scope}); }

Path fileOf(const Json &scope, const Json &candidate) {
  return folderOf(scope) / (nameFor(candidate) + ".json");
}

} // namespace

Trial trialOf(const TrialResult &result) {
  return {statusOf(result.status), result.reason, result.timing ? result.timing->mean() : 0};
}

std::optional<Trial> Journal::find(const Json &scope, const Json &candidate) const {
  try {
    Json entry = readJson(pathInside(folder, fileOf(scope, candidate)));
    if (entry.at("candidate") != candidate || !entry.at("details").is_object())
      return std::nullopt;
    return Trial{entry.at("status"),  entry.at("reason"),  entry.at("us"),
                 entry.at("details"), entry.at("limit_s"), true,
                 entry.at("took_s")};
  } catch (const std::exception &) {
    return std::nullopt;
  }
}

std::vector<Json> Journal::candidates(const Json &scope) const {
  std::set<Json> found;
  Path below = folderOf(scope);
  std::error_code absent;
  for (const auto &file : std::filesystem::directory_iterator(pathInside(folder, below), absent)) {
    try {
      if (file.path().extension() == ".json")
        found.insert(readJson(pathInside(folder, below / file.path().filename())).at("candidate"));
    } catch (const std::exception &) {
      // Damaged: the trial will run again and replace it.
    }
  }
  return {found.begin(), found.end()};
}

void Journal::add(const Json &scope, const Json &candidate, const Trial &trial) const {
  if (!trial.decided())
    return;
  writeJson(targetInside(folder, fileOf(scope, candidate)), {{"version", kJournalVersion},
                                                             {"scope", scope},
                                                             {"candidate", candidate},
                                                             {"status", trial.status},
                                                             {"reason", trial.reason},
                                                             {"us", trial.microseconds},
                                                             {"limit_s", trial.timeLimit},
                                                             {"took_s", trial.secondsTaken},
                                                             {"details", trial.details}});
}

} // namespace kix::tune
