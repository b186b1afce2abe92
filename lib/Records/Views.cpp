#include "kix/Records/Views.h"

#include "kix/Records/Context.h"
#include "kix/Records/Digest.h"
#include "kix/Support/Error.h"

namespace kix::records {
namespace {

constexpr size_t kFieldsNamed = 3;

bool names(const std::string &selector, const Run &run, const std::string &key) {
  std::string digits = shortDigest(selector, 64);
  auto starts = [&](const std::string &digest) {
    return digits.size() >= 4 && shortDigest(digest, digits.size()) == digits;
  };
  return starts(run.digest()) || starts(key) || selector == run.run.name() ||
         selector == run.problem() || slugOf(selector) == slugOf(run.problem());
}

template <typename T>
Json orNull(const std::optional<T> &value) {
  return value ? Json(*value) : Json();
}

std::optional<double> speedup(const Group &group, const RankedRun &entry) {
  const Run *reference = referenceOf(group);
  if (!reference || !entry.rank || entry.run.latencyNs() == 0)
    return std::nullopt;
  return static_cast<double>(*reference->latencyNs()) / static_cast<double>(*entry.run.latencyNs());
}

Json toJson(const Group &group, const RankedRun &entry) {
  const Run &run = entry.run;
  std::optional<Interval> interval = run.interval();
  return {{"digest", run.digest()},
          {"name", run.run.name()},
          {"label", run.label()},
          {"status", run.status()},
          {"rank", orNull(entry.rank)},
          {"tied", entry.tied},
          {"latency_ns", orNull(run.latencyNs())},
          {"std_ns", orNull(run.deviationNs())},
          {"interval_ns", interval ? Json{interval->low, interval->high} : Json()},
          {"speedup", orNull(speedup(group, entry))},
          {"estimated", run.estimated()},
          {"basis", run.basis()},
          {"observed_at", run.observedAt()}};
}

/// Each group with the first that it might be taken to compare with.
std::vector<std::pair<const Group *, const Group *>> pairsOf(const std::vector<Group> &groups,
                                                             bool allPairs) {
  std::vector<std::pair<const Group *, const Group *>> pairs;
  std::map<std::string, const Group *> firsts;
  for (const Group &group : groups) {
    auto [first, isNew] = firsts.emplace(allPairs ? "" : slugOf(group.first().problem()), &group);
    if (!isNew)
      pairs.emplace_back(first->second, &group);
  }
  return pairs;
}

std::string brief(const Json &value) {
  if (value.is_null())
    return "none";
  std::string text = value.is_string() ? value.get<std::string>() : value.dump();
  if (isDigest(text))
    return shortDigest(text);
  return text.size() > 40 ? clipped(text, 37) + "..." : text;
}

std::string rankOf(const RankedRun &entry) {
  return entry.rank ? concat(*entry.rank, entry.tied ? "=" : "") : "";
}

std::string timeOf(std::optional<double> nanoseconds, bool exact) {
  if (!nanoseconds)
    return "";
  return exact ? formatFixed(*nanoseconds, 0) : formatDuration(*nanoseconds);
}

/// The time, its standard deviation and its interval's two ends.
std::vector<std::string> timesOf(const Run &run, bool exact) {
  std::optional<Interval> interval = run.interval();
  return {timeOf(run.latencyNs(), exact), timeOf(run.deviationNs(), exact),
          interval ? timeOf(interval->low, exact) : "",
          interval ? timeOf(interval->high, exact) : ""};
}

} // namespace

std::vector<Group> select(std::vector<Group> groups, const std::vector<std::string> &selectors) {
  if (selectors.empty())
    return groups;
  std::set<std::string> unused(selectors.begin(), selectors.end());
  for (Group &group : groups) {
    std::erase_if(group.runs, [&](const RankedRun &entry) {
      bool wanted = false;
      for (const std::string &selector : selectors) {
        if (names(selector, entry.run, group.key)) {
          unused.erase(selector);
          wanted = true;
        }
      }
      return !wanted;
    });
  }
  if (!unused.empty())
    throw InputError("no problem, run or group in the store is named '", *unused.begin(), "'");
  std::erase_if(groups, [](const Group &group) { return group.runs.empty(); });
  return groups;
}

const Run *referenceOf(const Group &group) {
  const Run *reference = nullptr;
  for (const RankedRun &entry : group.runs) {
    if (!entry.rank)
      continue;
    reference = &entry.run;
    if (entry.run.label() == "eager" ||
        entry.run.label().find("PyTorch eager") != std::string::npos)
      break;
  }
  return reference;
}

Json contextOf(const Group &group) {
  const Json &details = group.first().details;
  return details.contains("signature")
             ? contextTimes(details["signature"], details.value("target", ""))
             : Json::array();
}

Json toJson(const std::vector<Group> &groups, bool allPairs) {
  Json document{{"groups", Json::array()}, {"apart", Json::array()}};
  for (const Group &group : groups) {
    Json runs = Json::array();
    for (const RankedRun &entry : group.runs)
      runs.push_back(toJson(group, entry));
    const Run *reference = referenceOf(group);
    document["groups"].push_back({{"key", group.key},
                                  {"provisional_key", !group.first().hasWorkload()},
                                  {"problem", group.first().problem()},
                                  {"heading", headingOf(group)},
                                  {"estimated", group.first().estimated()},
                                  {"speedup_over", reference ? Json(reference->digest()) : Json()},
                                  {"runs", runs},
                                  {"context", contextOf(group)}});
  }
  for (const auto &[left, right] : pairsOf(groups, allPairs)) {
    Json fields = Json::array();
    for (const Difference &difference : differences(left->first(), right->first()))
      fields.push_back({{"field", difference.field},
                        {"values", Json::array({difference.left, difference.right})}});
    document["apart"].push_back({{"keys", {left->key, right->key}}, {"differences", fields}});
  }
  return document;
}

std::vector<std::string> whyApart(const std::vector<Group> &groups, bool allPairs) {
  std::vector<std::string> sentences;
  for (const auto &[left, right] : pairsOf(groups, allPairs)) {
    std::vector<Difference> found = differences(left->first(), right->first());
    // A short value, such as a timer or an axis, says more than a note or a digest.
    std::multimap<size_t, std::string> byLength;
    for (const Difference &difference : found)
      byLength.emplace(difference.left.is_null() || difference.right.is_null()
                           ? SIZE_MAX
                           : difference.left.dump().size() + difference.right.dump().size(),
                       concat(difference.field, " (", brief(difference.left), " against ",
                              brief(difference.right), ")"));
    std::string sentence = concat("Groups ", shortDigest(left->key), " and ",
                                  shortDigest(right->key), " cannot be compared. They differ in ");
    size_t named = 0;
    for (const auto &[length, field] : byLength)
      if (named < kFieldsNamed)
        sentence += (named++ ? ", " : "") + field;
    if (found.size() > named)
      sentence += concat(" and ", found.size() - named, " more");
    sentences.push_back(printable(sentence + "."));
  }
  return sentences;
}

std::string headingOf(const Group &group) {
  const Run &run = group.first();
  const Json &hardware = run.environment.spec()["hardware"];
  std::string heading =
      concat(run.problem(), ": ", run.basis(), ", ", hardware.value("product", ""));
  if (hardware.contains("formFactor"))
    heading += concat(" (", hardware.value("formFactor", ""), ")");
  if (run.details.contains("precision"))
    heading += ", precision " + run.details.value("precision", "");
  return heading;
}

Table rankTable(const Group &group) {
  Table table{{{"rank", true},
               {"run"},
               {group.first().estimated() ? "estimated" : "mean", true},
               {"std", true},
               {"95% from", true},
               {"to", true},
               {"status"},
               {"observed", true},
               {"digest"}}};
  for (const RankedRun &entry : group.runs) {
    std::vector<std::string> times = timesOf(entry.run, false);
    table.rows.push_back({rankOf(entry), entry.run.label(), times[0], times[1], times[2], times[3],
                          entry.run.status(), entry.run.observedAt().substr(0, 10),
                          shortDigest(entry.run.digest())});
  }
  return table;
}

Table compareTable(const std::vector<Group> &groups, bool exact) {
  std::string unit = exact ? " (ns)" : "";
  Table table{{{"problem"},
               {"group"},
               {"rank", true},
               {"run"},
               {"basis"},
               {"time" + unit, true},
               {"std" + unit, true},
               {"95% from" + unit, true},
               {"to" + unit, true},
               {"speed-up", true}}};
  for (const Group &group : groups) {
    std::string problem = group.first().problem();
    for (const RankedRun &entry : group.runs) {
      std::vector<std::string> times = timesOf(entry.run, exact);
      std::optional<double> ratio = speedup(group, entry);
      table.rows.push_back({problem, shortDigest(group.key), rankOf(entry), entry.run.label(),
                            entry.run.status() == "passed" ? entry.run.basis() : entry.run.status(),
                            times[0], times[1], times[2], times[3],
                            ratio ? formatFixed(*ratio, 2) : ""});
    }
    for (const Json &time : contextOf(group))
      if (!time["latency_ns"].is_null())
        table.rows.push_back({problem, "context", "", time["what"], time["basis"],
                              timeOf(time["latency_ns"].get<double>(), exact), "", "", "", ""});
  }
  return table;
}

} // namespace kix::records
