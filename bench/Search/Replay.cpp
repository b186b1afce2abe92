// The search against times that a card recorded.
#include "Benchmarks.h"

#include "kix/Records/Digest.h"
#include "kix/Sim/Estimate.h"
#include "kix/Tune/Backend.h"
#include "kix/Tune/Journal.h"
#include "kix/Tune/KnobSearch.h"

namespace kix::tune {
namespace {

constexpr size_t kSmallestFamily = 8;

struct Recorded {
  double estimate = 0;
  double measured = 0;
};
using Family = std::map<Knobs, Recorded>;

std::map<std::string, Family> readFamilies(const Path &folder, const Journal &journal) {
  std::map<std::string, std::map<Knobs, Path>> places;
  for (const auto &entry : std::filesystem::directory_iterator(folder)) {
    Json about = readJson(entry.path() / "case.json");
    // The yardsticks' variants have no table of knobs.
    if (about.value("config", Json()).is_object() && about.contains("family"))
      places[about["family"]][about["config"].get<Knobs>()] = entry.path();
  }

  std::map<std::string, Family> families;
  for (const auto &[name, cases] : places) {
    if (cases.size() < kSmallestFamily)
      continue;
    for (const auto &[knobs, place] : cases) {
      Program program = readCase(place);
      Json identity = records::digestOfBytes(program.ptx + readFile(place / "case.json"));
      std::optional<Trial> trial = journal.find(simulatorDigest(), identity);
      if (!trial) {
        trial = {"passed", "", sim::estimate(program).microseconds};
        journal.add(simulatorDigest(), identity, *trial);
      }
      families[name][knobs] = {trial->microseconds, program.notes.at("measured").at("cold_us")};
    }
  }
  return families;
}

/// The recorded times, in the order in which the search asks for them, until it stops.
std::vector<double> replay(const Family &family) {
  std::map<std::string, Knob> byName;
  for (const auto &[knobs, times] : family)
    for (const auto &[name, value] : knobs)
      byName.try_emplace(name, Knob{name}).first->second.choices.push_back(value);
  std::vector<Knob> space;
  space.reserve(byName.size());
  for (const auto &[name, knob] : byName)
    space.push_back(knob);

  // These families have no default to start from.
  KnobSearch search(space, {{"", true}}, nullptr);
  for (const auto &[knobs, times] : family)
    search.setEstimate(knobs, times.estimate);
  std::vector<double> order;
  while (std::optional<Knobs> knobs = search.nextToMeasure()) {
    order.push_back(family.at(*knobs).measured);
    search.setMeasurement(*knobs, order.back());
  }
  return order;
}

} // namespace

void benchReplay(const Path &cache, const Path &folder) {
  records::Table table{{{"family"},
                        {"cases", true},
                        {"trials to 2%", true},
                        {"at random", true},
                        {"stops after", true},
                        {"then over the best", true}}};
  std::array<double, 5> sums{};
  for (const auto &[name, family] : readFamilies(folder, Journal(cache))) {
    double best = HUGE_VAL;
    for (const auto &[knobs, times] : family)
      best = std::min(best, times.measured);
    auto isClose = [&](double time) { return time <= best * kCloseEnough; };
    auto close =
        std::ranges::count_if(family, [&](const auto &c) { return isClose(c.second.measured); });
    // The expected place of the first of `close` among all, in a random order.
    double atRandom = static_cast<double>(family.size() + 1) / static_cast<double>(close + 1);

    std::vector<double> order = replay(family);
    auto hit = std::ranges::find_if(order, isClose);
    // A miss counts as having tried them all.
    auto needed = hit == order.end() ? std::ssize(family) : hit - order.begin() + 1;
    std::array<double, 5> row{static_cast<double>(family.size()), static_cast<double>(needed),
                              atRandom, static_cast<double>(order.size()),
                              std::ranges::min(order) / best};
    std::ranges::transform(sums, row, sums.begin(), std::plus<>());
    table.rows.push_back(
        {name, concat(family.size()), hit == order.end() ? "missed" : concat(needed),
         records::formatFixed(atRandom, 1), concat(order.size()), percentOver(row[4])});
  }
  if (table.rows.empty())
    throw InputError(folder.string(), " has no family of ", kSmallestFamily, " measured cases");
  auto families = static_cast<double>(table.rows.size());
  auto mean = [&](size_t column) { return records::formatFixed(sums[column] / families, 1); };
  table.rows.push_back(
      {"mean", mean(0), mean(1), mean(2), mean(3), percentOver(sums[4] / families)});
  std::cout << table.markdown();
}

} // namespace kix::tune
