#include "kix/Records/Ranking.h"

namespace kix::records {
namespace {

bool isRanked(const Run &run) { return run.status() == "passed" && run.latencyNs(); }

bool tie(const Run &a, const Run &b) {
  if (a.latencyNs() == b.latencyNs())
    return true;
  if (a.sourceNative() || b.sourceNative())
    return false;
  std::optional<Interval> first = a.interval();
  std::optional<Interval> second = b.interval();
  return first && second && overlap(*first, *second);
}

/// Puts times with and without seconds or fractions in one order.
std::string sortableTime(const Run &run) {
  std::string digits = run.observedAt();
  std::erase_if(digits, [](char letter) { return letter < '0' || letter > '9'; });
  digits.resize(24, '0');
  return digits;
}

/// More trusted, then newer, then by digest.
bool shownFirst(const Run *a, const Run *b) {
  return std::tuple(b->reproducible(), sortableTime(*b), a->digest()) <
         std::tuple(a->reproducible(), sortableTime(*a), b->digest());
}

Group rankGroup(const std::string &key, const std::vector<Run> &runs) {
  std::vector<const Run *> ranked;
  std::vector<const Run *> others;
  for (const Run &run : runs)
    (isRanked(run) ? ranked : others).push_back(&run);
  std::ranges::sort(ranked, [](const Run *a, const Run *b) {
    return std::pair(a->latencyNs(), a->digest()) < std::pair(b->latencyNs(), b->digest());
  });

  std::vector<std::vector<const Run *>> ties;
  for (const Run *run : ranked) {
    if (ties.empty() ||
        !std::ranges::all_of(ties.back(), [&](const Run *member) { return tie(*member, *run); }))
      ties.emplace_back();
    ties.back().push_back(run);
  }

  Group group{key};
  int rank = 0;
  for (std::vector<const Run *> &members : ties) {
    std::ranges::sort(members, shownFirst);
    ++rank;
    for (const Run *run : members)
      group.runs.push_back({*run, rank, members.size() > 1});
  }
  std::ranges::sort(others, shownFirst);
  for (const Run *run : others)
    group.runs.push_back({*run});
  return group;
}

void collect(const Json &left, const Json &right, const std::string &field,
             std::vector<Difference> &found) {
  if (left == right)
    return;
  if (!left.is_object() || !right.is_object()) {
    found.push_back({field, left, right});
    return;
  }
  Json both = left;
  both.update(right);
  for (const auto &item : both.items())
    collect(left.value(item.key(), Json()), right.value(item.key(), Json()),
            field + "." + item.key(), found);
}

} // namespace

bool overlap(const Interval &a, const Interval &b) { return a.low <= b.high && b.low <= a.high; }

std::vector<Group> rankRuns(std::vector<Run> runs) {
  std::map<std::string, std::vector<Run>> byKey;
  for (Run &run : runs)
    byKey[run.comparisonKey()].push_back(std::move(run));
  std::vector<Group> groups;
  groups.reserve(byKey.size());
  for (const auto &[key, members] : byKey)
    groups.push_back(rankGroup(key, members));
  std::ranges::sort(groups, {}, [](const Group &group) {
    return std::pair(slugOf(group.first().problem()), group.key);
  });
  return groups;
}

std::vector<Difference> differences(const Run &left, const Run &right) {
  std::vector<Difference> found;
  if (left.comparisonKey() == right.comparisonKey())
    return found;
  collect(left.protocol.spec(), right.protocol.spec(), "protocol", found);
  collect(left.environment.spec(), right.environment.spec(), "environment", found);
  if (left.workload && right.workload)
    collect(left.workload->spec(), right.workload->spec(), "workload", found);
  else
    collect(left.workloadDigest(), right.workloadDigest(), "workload", found);
  if (found.empty()) {
    auto statistic = "/timing/primaryStatistic"_json_pointer;
    found.push_back({"run.timing.primaryStatistic", left.run.spec().value(statistic, Json()),
                     right.run.spec().value(statistic, Json())});
  }
  return found;
}

} // namespace kix::records
