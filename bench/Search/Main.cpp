// How many trials the search needs.
//   kix-bench-search exhaustive CACHE MOST PROBLEM...   against every legal setting, by estimate
//   kix-bench-search replay CACHE FOLDER                against times that a card recorded
// CACHE keeps the estimates, so that a second run is quick.
#include "kix/Records/Digest.h"
#include "kix/Records/Table.h"
#include "kix/Sim/Estimate.h"
#include "lib/Tune/Parallel.h"
#include "lib/Tune/ScheduleSearch.h"

#include <numbers>

namespace kix::tune {
namespace {

constexpr double kCloseEnough = 1.02;
constexpr int kTrials = 30;
/// Kernels that take less of their problem's time are left out.
constexpr double kLeastShare = 0.05;
constexpr size_t kSmallestFamily = 8;

std::string percentOver(double ratio) { return records::formatFixed(100 * (ratio - 1), 1) + "%"; }

/// Every legal setting of a region's knobs, in a scattered order, up to `most`.
std::vector<Schedule> settingsOf(Compiler &compiler, const Schedule &base,
                                 const RegionSpace &region, size_t most, bool &isWhole) {
  uint64_t size = 1;
  for (const Knob &knob : region.knobs)
    size *= knob.choices.size();
  // A stride that shares no factor with the size visits every setting, with no list of them.
  auto stride = static_cast<uint64_t>(static_cast<double>(size) / std::numbers::phi) + 1;
  while (std::gcd(stride, size) != 1)
    ++stride;

  std::vector<Schedule> legal;
  uint64_t visited = 0;
  for (uint64_t place = 0; visited < size && legal.size() < most;
       ++visited, place = (place + stride) % size) {
    Schedule schedule = base;
    uint64_t digits = place;
    for (const Knob &knob : region.knobs) {
      schedule.regions[region.key][knob.name] = knob.choices[digits % knob.choices.size()];
      digits /= knob.choices.size();
    }
    try {
      legal.push_back(compiler.complete({}, schedule));
    } catch (const IllegalSchedule &) {
      // Not a setting.
    }
  }
  isWhole = visited == size;
  return legal;
}

/// The legal settings that differ from `centre` in one knob.
std::vector<Schedule> neighboursOf(Compiler &compiler, const Schedule &centre,
                                   const RegionSpace &region) {
  std::vector<Schedule> legal;
  for (const Knob &knob : region.knobs) {
    for (const Json &choice : knob.choices) {
      Schedule schedule = centre;
      schedule.regions[region.key][knob.name] = choice;
      try {
        legal.push_back(compiler.complete({}, schedule));
      } catch (const IllegalSchedule &) {
        // Not a setting.
      }
    }
  }
  return legal;
}

/// The best time after each trial. One trial at a time, and blind to the journal, so that the order
/// is the search's own.
std::vector<double> search(Track &track, Trials &trials, Runner &runner) {
  std::vector<double> bestSoFar;
  while (std::ssize(bestSoFar) < kTrials) {
    std::optional<Knobs> knobs = track.search.nextToEstimate();
    if (!knobs)
      break;
    Trial trial = trials.run(Method::Estimate, track.candidateOf(*knobs), runner, kNoDeadline);
    if (trial.passed())
      track.search.setEstimate(*knobs, trial.microseconds);
    else
      track.search.reject(*knobs);
    bestSoFar.push_back(std::min(bestSoFar.empty() ? HUGE_VAL : bestSoFar.back(),
                                 trial.passed() ? trial.microseconds : HUGE_VAL));
  }
  return bestSoFar;
}

void benchProblem(const Path &file, const Path &cache, size_t most, Devices &devices,
                  records::Table &table) {
  std::unique_ptr<Compiler> compiler = openCompiler(file);
  Journal journal(cache);
  TuneOptions options;
  Trials trials(*compiler, devices, journal, options);
  Schedule base = compiler->complete({}, {});
  Trial whole = trials.run(Method::Estimate, {base}, devices.first(), kNoDeadline);
  trials.limitSpillsTo(whole);

  std::set<std::string> seen;
  for (const RegionSpace &region : compiler->searchSpace({}, base).regions) {
    if (whole.details.value(region.key, 0.0) < kLeastShare * whole.microseconds ||
        !seen.insert(region.fingerprint).second)
      continue;
    Track track = regionTrack(*compiler, {}, base, region, [] { return false; });
    std::vector<double> bestSoFar = search(track, trials, devices.first());

    bool isWhole = false;
    std::vector<Schedule> settings = settingsOf(*compiler, base, region, most, isWhole);
    std::string tried = concat(isWhole ? "all " : "", settings.size());
    if (!isWhole) {
      // A sample seldom holds the best, and what the search missed most likely lies near its own.
      std::vector<Schedule> near = neighboursOf(
          *compiler, track.candidateOf(track.search.ranking().at(0).knobs).schedule, region);
      settings.insert(settings.end(), near.begin(), near.end());
      tried += " and the winner's neighbours";
    }
    std::vector<double> times(settings.size(), HUGE_VAL);
    size_t lanes = devices.simulators.size();
    inParallel(lanes, lanes, [&](size_t lane) {
      for (size_t i = lane; i < settings.size(); i += lanes)
        if (Trial trial = trials.run(Method::Estimate, {settings[i], region},
                                     *devices.simulators[lane], kNoDeadline);
            trial.passed())
          times[i] = trial.microseconds;
    });

    double best = std::min(std::ranges::min(times), bestSoFar.back());
    auto close =
        std::ranges::find_if(bestSoFar, [&](double t) { return t <= best * kCloseEnough; });
    table.rows.push_back(
        {file.stem(), region.key, tried, records::formatDuration(best * 1000),
         percentOver(bestSoFar.front() / best), percentOver(bestSoFar.back() / best),
         close == bestSoFar.end() ? "missed" : concat(close - bestSoFar.begin() + 1)});
    std::cerr << Json(table.rows.back()) << "\n";
  }
}

void benchExhaustive(const Path &cache, size_t most, const std::vector<std::string> &files) {
  Devices devices = openDevices(
      {.device = "sim", .simulators = static_cast<int>(std::thread::hardware_concurrency())});
  records::Table table{{{"problem"},
                        {"kernel"},
                        {"settings tried"},
                        {"best estimate", true},
                        {"default", true},
                        {"after 30 trials", true},
                        {"trials to 2%", true}}};
  for (const std::string &file : files)
    benchProblem(file, cache, most, devices, table);
  std::cout << table.markdown();
}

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

} // namespace
} // namespace kix::tune

int main(int argc, char **argv) {
  return kix::runTool("kix-bench-search", [&] {
    std::vector<std::string> words(argv + 1, argv + argc);
    if (words.size() == 3 && words[0] == "replay")
      kix::tune::benchReplay(words[1], words[2]);
    else if (words.size() >= 4 && words[0] == "exhaustive" && std::atoi(words[2].c_str()) > 0)
      kix::tune::benchExhaustive(words[1], std::stoul(words[2]), {words.begin() + 3, words.end()});
    else
      throw kix::InputError("usage: exhaustive CACHE MOST PROBLEM... | replay CACHE FOLDER");
    return kix::kSuccess;
  });
}
