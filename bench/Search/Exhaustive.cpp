// The search against every program of a kernel or, where those are too many, against a much longer
// search of another kind.
#include "Benchmarks.h"
#include "KernelSpace.h"

#include "lib/Tune/Parallel.h"
#include "lib/Tune/ScheduleSearch.h"

namespace kix::tune {
namespace {

constexpr int kTrials = 30;
/// Kernels that take less of their problem's time are left out.
constexpr double kLeastShare = 0.05;
/// Asking about so many combinations costs about as much as one trial.
constexpr double kCombinationsInATrial = 10;
/// More combinations are sampled, not counted.
constexpr double kMostCounted = 500;
/// After so many climbs in a row that meet no new program, few are left.
constexpr int kMostBarrenClimbs = 20;
/// A smaller gain does not move a climb.
constexpr double kLeastGain = 0.001;

using Setting = KernelSpace::Setting;

std::string countOf(const KernelSpace &space) {
  if (space.combinations() <= kMostCounted)
    return concat(space.all().size());
  double count = space.roughCount();
  double unit = std::pow(10, std::floor(std::log10(std::max(count, 1.0))));
  return "about " + records::formatFixed(std::round(count / unit) * unit, 0);
}

/// Looks for a kernel's fastest program, and tries none twice.
class Reference {
public:
  Reference(const KernelSpace &space, Track &track, Trials &trials, Devices &devices)
      : space(space), track(track), trials(trials), devices(devices) {}

  /// Runs the tuner's search, and gives its best time after each trial. It takes one trial at a
  /// time, and is blind to the journal, so that the order is its own.
  std::vector<double> search() {
    std::vector<double> bestSoFar;
    while (std::ssize(bestSoFar) < kTrials) {
      std::optional<Knobs> knobs = track.search.nextToEstimate();
      if (!knobs)
        break;
      Setting setting = space.changed({}, *knobs).value_or(Setting{*knobs, Json(*knobs).dump()});
      estimate({setting});
      if (double time = timeOf(setting); std::isfinite(time))
        track.search.setEstimate(*knobs, time);
      else
        track.search.reject(*knobs);
      bestSoFar.push_back(timeOf(best));
    }
    return bestSoFar;
  }

  /// Tries up to `more` programs, and says what they covered.
  std::string extend(int more) {
    most = times.size() + more;
    if (space.combinations() > std::max(kMostCounted, kCombinationsInATrial * more))
      return sample(countOf(space));
    std::vector<Setting> all = space.all();
    if (std::ranges::count_if(
            all, [&](const Setting &one) { return !times.contains(one.program); }) > more)
      return sample(concat(all.size()));
    estimate(all);
    return concat("all ", all.size());
  }

  double timeOf(const Setting &setting) const {
    auto found = times.find(setting.program);
    return found == times.end() ? HUGE_VAL : found->second;
  }

  double secondsPerTrial() const { return seconds / static_cast<double>(times.size()); }

  Setting best;

private:
  /// False if some were left out, for want of trials.
  bool estimate(std::vector<Setting> settings) {
    std::set<std::string> fresh;
    std::erase_if(settings, [&](const Setting &setting) {
      return times.contains(setting.program) || !fresh.insert(setting.program).second;
    });
    settings.resize(std::min(settings.size(), most - times.size()));
    std::vector<Trial> results(settings.size());
    size_t lanes = devices.simulators.size();
    inParallel(lanes, lanes, [&](size_t lane) {
      for (size_t i = lane; i < settings.size(); i += lanes)
        results[i] = trials.run(Method::Estimate, track.candidateOf(settings[i].knobs),
                                *devices.simulators[lane], kNoDeadline);
    });
    for (size_t i = 0; i < settings.size(); ++i) {
      if (!results[i].decided())
        throw Error("a trial of ", track.name, " gave no verdict: ", results[i].reason);
      times[settings[i].program] = results[i].passed() ? results[i].microseconds : HUGE_VAL;
      seconds += results[i].secondsTaken;
      if (timeOf(settings[i]) < timeOf(best))
        best = settings[i];
    }
    return settings.size() == fresh.size();
  }

  std::vector<Setting> variants(const Setting &origin, const std::vector<Knob> &knobs) const {
    std::vector<Setting> settings;
    for (const Knobs &changes : gridOf(knobs))
      if (std::optional<Setting> setting = space.changed(origin.knobs, changes))
        settings.push_back(*setting);
    return settings;
  }

  /// Takes each knob's best value in turn, until no single change gains. False if cut short.
  bool climb(Setting place) {
    const std::vector<Knob> &knobs = space.knobs();
    for (size_t turn = 0, unmoved = 0; unmoved < knobs.size(); ++turn, ++unmoved) {
      std::vector<Setting> settings = variants(place, {knobs[turn % knobs.size()]});
      if (!estimate(settings))
        return false;
      for (const Setting &setting : settings) {
        if (timeOf(setting) < timeOf(place) * (1 - kLeastGain)) {
          place = setting;
          unmoved = 0;
        }
      }
    }
    return true;
  }

  /// The knobs whose next values change the best time most, each with those values and its own, as
  /// many as give a grid of up to `size`.
  std::vector<Knob> weightiest(size_t size) const {
    std::multimap<double, Knob, std::greater<>> byEffect;
    for (Knob knob : space.knobs()) {
      if (!best.knobs.contains(knob.name))
        continue;
      auto own = std::find(knob.choices.begin(), knob.choices.end(), best.knobs.at(knob.name));
      if (own != knob.choices.end() && own->is_number())
        knob.choices = std::vector<Json>(own - (own != knob.choices.begin()),
                                         own + 1 + (own + 1 != knob.choices.end()));
      double slowest = 0;
      for (const Setting &setting : variants(best, {knob}))
        if (std::isfinite(timeOf(setting)))
          slowest = std::max(slowest, timeOf(setting));
      if (knob.name != "family" && slowest > timeOf(best) * (1 + kLeastGain))
        byEffect.emplace(slowest, knob);
    }
    std::vector<Knob> knobs;
    for (const auto &[effect, knob] : byEffect) {
      if (knob.choices.size() > size)
        continue;
      size /= knob.choices.size();
      knobs.push_back(knob);
    }
    return knobs;
  }

  /// A climb from the search's winner, a grid around its top, then climbs from scattered starts.
  std::string sample(const std::string &count) {
    std::string done = "part of one climb";
    if (climb(best)) {
      std::vector<Knob> grid = weightiest((most - times.size()) / 2);
      estimate(variants(best, grid));
      int climbs = 1;
      std::mt19937_64 random(1);
      for (int barren = 0; barren < kMostBarrenClimbs && times.size() < most && climb(best);) {
        size_t before = times.size();
        std::optional<Setting> start = space.draw(random);
        climbs += start && estimate({*start}) && climb(*start);
        barren = times.size() > before ? 0 : barren + 1;
      }
      done = concat(climbs, climbs == 1 ? " whole climb" : " whole climbs", ", a grid of ",
                    grid.size(), " knobs");
    }
    return concat(times.size(), " of ", count, ": ", done);
  }

  const KernelSpace &space;
  Track &track;
  Trials &trials;
  Devices &devices;
  /// By program. Infinite for one that was rejected.
  std::map<std::string, double> times;
  size_t most = SIZE_MAX;
  double seconds = 0;
};

void benchProblem(const std::string &name, const Journal &journal, int most, Devices &devices,
                  records::Table &table) {
  size_t mark = name.rfind(".mlir:");
  Path file = mark == std::string::npos ? name : name.substr(0, mark + 5);
  std::string only = mark == std::string::npos ? "" : name.substr(mark + 6);

  Problem problem = Problem::load(file);
  std::unique_ptr<Compiler> compiler = openCompiler(file);
  TuneOptions options;
  Trials trials(*compiler, devices, journal, options);
  Schedule base = compiler->complete({}, {});
  Trial whole = trials.run(Method::Estimate, {base}, devices.first(), kNoDeadline);
  trials.limitSpillsTo(whole);

  std::set<std::string> seen;
  for (const RegionSpace &region : compiler->searchSpace({}, base).regions) {
    if (whole.details.value(region.key, 0.0) < kLeastShare * whole.microseconds ||
        !region.key.starts_with(only) || !seen.insert(region.fingerprint).second)
      continue;
    KernelSpace space(problem, base, region, journal);
    Track track = regionTrack(*compiler, {}, base, region, [] { return false; });
    if (most == 0) {
      Trial first = trials.run(Method::Estimate, {base, region}, devices.first(), kNoDeadline);
      std::cout << file.stem().string() << " " << region.key << ": " << space.knobs().size()
                << " knobs, " << space.combinations() << " combinations, " << countOf(space)
                << " programs, " << records::formatFixed(first.secondsTaken, 1) << " s a trial"
                << std::endl;
      continue;
    }
    Reference reference(space, track, trials, devices);
    std::vector<double> bestSoFar = reference.search();
    Knobs found = reference.best.knobs;
    std::string covered = reference.extend(most);

    double best = reference.timeOf(reference.best);
    auto close =
        std::ranges::find_if(bestSoFar, [&](double t) { return t <= best * kCloseEnough; });
    table.rows.push_back(
        {file.stem(), region.key, covered, records::formatDuration(best * 1000),
         percentOver(bestSoFar.front() / best), percentOver(bestSoFar.back() / best),
         close == bestSoFar.end() ? "missed" : concat(close - bestSoFar.begin() + 1)});
    std::cerr << Json(table.rows.back()) << "\n  " << space.combinations() << " combinations, "
              << records::formatFixed(reference.secondsPerTrial(), 1)
              << " s a trial; the best differs from the search's in "
              << Json(changesFrom(found, reference.best.knobs)) << "\n";
  }
}

} // namespace

void benchExhaustive(const Path &cache, int most, const std::vector<std::string> &problems) {
  Devices devices = openDevices(
      {.device = "sim", .simulators = static_cast<int>(std::thread::hardware_concurrency())});
  records::Table table{{{"problem"},
                        {"kernel"},
                        {"programs tried"},
                        {"best estimate", true},
                        {"default", true},
                        {"after 30 trials", true},
                        {"trials to 2%", true}}};
  for (const std::string &problem : problems)
    benchProblem(problem, Journal(cache), most, devices, table);
  if (most > 0)
    std::cout << table.markdown();
}

} // namespace kix::tune
