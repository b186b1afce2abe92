// A program's time: its launches in turn, with those that repeat timed only a few times.
#include "Sampling.h"

namespace kix::sim {
namespace {

using namespace timing;

/// Ops to simulate for one launch, and for a whole program. A million take about a tenth of a
/// second.
constexpr double kLaunchBudget = 1.5e6;
constexpr double kProgramBudget = 12e6;
constexpr double kLeastBudget = 20e3;

/// The buffers that a launch's arguments name, by Allocation::id.
std::vector<size_t> buffersOf(const Launch &launch, const Contents &contents) {
  std::vector<size_t> ids;
  for (const Argument &argument : launch.args) {
    const auto *pointer = std::get_if<BufferArgument>(&argument);
    const auto *map = std::get_if<TensorMapArgument>(&argument);
    if (pointer || map)
      ids.push_back(contents.idOf(pointer ? pointer->buffer : map->buffer));
  }
  return ids;
}

/// Launches are alike if they differ only in scalar arguments, in offsets into buffers, and in
/// which scratch buffer or which buffer of one size they name.
std::string likenessOf(const Launch &launch, const Contents &contents) {
  std::string key = concat(launch.kernel, ' ', launch.shared);
  for (const Dim3 &extents : {launch.grid, launch.block, launch.cluster})
    for (int64_t extent : extents)
      key += ' ' + std::to_string(extent);
  for (size_t id : buffersOf(launch, contents)) {
    const Contents::Extent &extent = contents.extents()[id];
    key += '\n' + std::to_string(extent.scratch ? 0 : extent.bytes);
  }
  for (const Argument &argument : launch.args)
    if (const auto *map = std::get_if<TensorMapArgument>(&argument))
      key += Json(map->box).dump();
  return key;
}

/// Launches that are alike, by their place in the program.
struct Series {
  std::vector<size_t> launches;
  std::vector<size_t> sampled; ///< Places in `launches`, rising.
  /// Of the latest that was simulated.
  std::vector<size_t> buffers;
  std::vector<BufferTraffic> traffic;

  /// That traffic, moved to the buffers of another launch.
  std::vector<BufferTraffic> trafficOn(const std::vector<size_t> &others,
                                       const Contents &contents) const {
    std::vector<BufferTraffic> moved(traffic.size());
    for (size_t index = 0; index < buffers.size(); ++index) {
      BufferTraffic &used = moved[others[index]] = traffic[buffers[index]];
      if (used.lastLine > 0)
        used.lastLine += contents.extents()[others[index]].address / kLineBytes -
                         contents.extents()[buffers[index]].address / kLineBytes;
    }
    return moved;
  }

  /// The first finds L2 cold, so the second is the first that is typical.
  void chooseSample() {
    size_t last = launches.size() - 1;
    std::set<size_t> places = {0, std::min<size_t>(1, last), last / 2, last};
    constexpr size_t kLongSeries = 64;
    if (last >= kLongSeries)
      places.insert({last / 32, last / 4, last - last / 4, last - last / 32});
    sampled.assign(places.begin(), places.end());
  }

  void interpolate(std::vector<LaunchEstimate> &estimates) const {
    for (size_t index = 1; index < sampled.size(); ++index) {
      size_t from = sampled[index - 1], to = sampled[index];
      for (size_t place = from + 1; place < to; ++place)
        estimates[launches[place]].microseconds =
            std::lerp(estimates[launches[from]].microseconds, estimates[launches[to]].microseconds,
                      double(place - from) / double(to - from));
    }
  }
};

std::vector<int> linesThatKeepLoopsRolled(std::string_view ptx) {
  std::vector<int> lines;
  int line = 1;
  for (size_t counted = 0, found; (found = ptx.find("\"nounroll\"", counted + 1)) != ptx.npos;) {
    line += int(std::count(ptx.begin() + counted, ptx.begin() + found, '\n'));
    counted = found;
    lines.push_back(line);
  }
  return lines;
}

/// A program that outgrows the instruction caches fetches each kernel anew on every call.
void addColdFetches(const Card &card, const std::map<std::string, KernelPlan> &plans,
                    Estimate &estimate) {
  std::map<std::string, double> unfetched;
  double total = 0;
  for (const auto &[kernel, plan] : plans)
    total += unfetched[kernel] = plan.lowering.instructionsReached();
  double cycles = card.coldFetch * overflowOf(total, card.outerCacheSize);
  for (LaunchEstimate &launch : estimate.launches)
    launch.microseconds += std::exchange(unfetched[launch.kernel], 0) * cycles / card.clock / 1e3;
}

void addLaunchCosts(const Card &card, const Program &program, Estimate &estimate) {
  for (size_t index = 0; index < program.launches.size(); ++index) {
    double nanoseconds = index == 0                        ? card.firstLaunchNs
                         : program.launches[index].overlap ? card.overlappedLaunchNs
                                                           : card.nextLaunchNs;
    LaunchEstimate &launch = estimate.launches[index];
    if (launch.simulated && nanoseconds / 1e3 > launch.microseconds)
      launch.bound = "launch";
    launch.microseconds += nanoseconds / 1e3;
    estimate.microseconds += launch.microseconds;
  }
}

} // namespace

Estimate estimate(const Program &program, const EstimateOptions &options) {
  Card card = describeCard(options.gpu, options.constants);
  Module module = parseModule(program.ptx);
  std::vector<int> keptRolled = linesThatKeepLoopsRolled(program.ptx);
  Contents contents(program, module);
  Reuse reuse(card, contents.extents());

  std::map<std::string, Series> allSeries;
  std::vector<std::pair<Series *, size_t>> places;
  for (const Launch &launch : program.launches) {
    Series &series = allSeries[likenessOf(launch, contents)];
    places.emplace_back(&series, series.launches.size());
    series.launches.push_back(places.size() - 1);
  }
  size_t simulated = 1;
  for (auto &[likeness, series] : allSeries) {
    series.chooseSample();
    simulated += series.sampled.size();
  }
  double budget = std::clamp(kProgramBudget / double(simulated), kLeastBudget, kLaunchBudget);

  Estimate estimate{.target = options.gpu.name, .calibrated = card.calibrated};
  std::map<std::string, KernelPlan> plans;
  for (size_t index = 0; index < program.launches.size(); ++index) {
    const Launch &launch = program.launches[index];
    auto [series, place] = places[index];
    const Kernel &kernel = module.kernel(launch.kernel);
    Grid grid(kernel, launch, packParameters(kernel, launch, contents), contents, options.gpu,
              {.movesData = false, .defersBytes = true});
    if (std::ranges::binary_search(series->sampled, place)) {
      KernelPlan &plan =
          plans.try_emplace(launch.kernel, kernel, card, grid.launch, keptRolled).first->second;
      TimedLaunch timed =
          timeLaunch(card, plan, grid, contents, reuse,
                     {budget, series->launches.size() > series->sampled.size(), options.timeline});
      estimate.launches.push_back(std::move(timed.estimate));
      series->buffers = buffersOf(launch, contents);
      series->traffic = std::move(timed.traffic);
    } else {
      estimate.launches.push_back({.kernel = launch.kernel});
    }
    reuse.record(series->trafficOn(buffersOf(launch, contents), contents));
  }
  for (const auto &[likeness, series] : allSeries)
    series.interpolate(estimate.launches);
  addColdFetches(card, plans, estimate);
  addLaunchCosts(card, program, estimate);
  return estimate;
}

} // namespace kix::sim
