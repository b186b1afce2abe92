#include "kix/Tune/Journal.h"

#include "kix/Records/Digest.h"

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

} // namespace

Trial trialOf(const TrialResult &result) {
  return {statusOf(result.status), result.reason, result.timing ? result.timing->mean() : 0};
}

Path Journal::folderOf(const Json &scope) const {
  return folder / nameFor({kJournalVersion, scope});
}

Path Journal::fileOf(const Json &scope, const Json &candidate) const {
  return folderOf(scope) / (nameFor(candidate) + ".json");
}

std::optional<Trial> Journal::find(const Json &scope, const Json &candidate) const {
  try {
    Json entry = readJson(fileOf(scope, candidate));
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
  std::error_code absent;
  for (const auto &file : std::filesystem::directory_iterator(folderOf(scope), absent)) {
    try {
      if (file.path().extension() == ".json")
        found.insert(readJson(file.path()).at("candidate"));
    } catch (const std::exception &) {
      // Damaged: the trial will run again and replace it.
    }
  }
  return {found.begin(), found.end()};
}

void Journal::add(const Json &scope, const Json &candidate, const Trial &trial) const {
  if (!trial.decided())
    return;
  writeJson(fileOf(scope, candidate), {{"version", kJournalVersion},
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
