#include "Sampling.h"

#include "Glimpse.h"

namespace kix::sim::timing {
namespace {

/// The survey, which only sizes up the launch, gets this part of the budget.
constexpr double kSurveyShare = 0.15;
/// A resource that is busier than this is what bounds the launch.
constexpr double kBounding = 0.7;

class Sampler {
public:
  Sampler(const Card &card, KernelPlan &plan, const Grid &grid, Contents &contents, bool repeats)
      : card(card), plan(plan), grid(grid), contents(contents), repeats(repeats) {
    // The SMs form groups that each hold `ctasPerSm` clusters. The busiest group is simulated.
    double groups = double(grid.residentClusters) / grid.ctasPerSm;
    own = int64_t(std::ceil(double(grid.clusterCount) / groups - 1e-9));
    slots = int(std::min<int64_t>(own, grid.ctasPerSm));
    copies = double(grid.clusterCount) / double(own);
    contents.restart(1, false);
    distinct = distinctReads(card, plan, grid, contents.extents().size());
    lastLines.resize(distinct.size());
    contents.divideAmongQueues();
  }

  struct Run {
    SampleResult result;
    int64_t clusters = 0;
    Sharing sharing;
    double fraction = 1; ///< Of the group's work that was simulated.
    Cycles cycles = 0;   ///< Of the whole launch.
    std::vector<BufferTraffic> traffic;
  };

  /// Spreads `count` clusters over the grid, from its first or from its last.
  std::vector<int64_t> choose(int64_t count, bool fromEnd) const {
    std::vector<int64_t> chosen;
    double stride = double(grid.clusterCount) / double(count);
    // An even stride would meet the same column of the grid every time.
    constexpr double kGoldenRatio = 0.6180339887;
    for (int64_t index = 0; index < count; ++index) {
      double within = own > slots ? std::fmod(double(index) * kGoldenRatio, 1) : 0;
      auto cluster = std::min(grid.clusterCount - 1, int64_t((double(index) + within) * stride));
      chosen.push_back(fromEnd ? grid.clusterCount - 1 - cluster : cluster);
    }
    std::ranges::sort(chosen);
    return chosen;
  }

  Run simulate(int64_t count, bool fromEnd, const Sharing &sharing, double budget, bool timeline) {
    constexpr int64_t kReservedSharedBytes = 1024;
    Sample sample{.clusters = choose(count, fromEnd),
                  .clusterSize = grid.ctasPerCluster,
                  .slots = slots,
                  .warpsPerCta = grid.warpsPerCta,
                  .sharedBytesPerSm = (grid.sharedBytes + kReservedSharedBytes) * grid.ctasPerSm,
                  .copies = copies,
                  .inOrder = plan.slice.drawsJobs || own > 2 * int64_t(slots),
                  .sharing = sharing,
                  .budget = budget,
                  .timeline = timeline};
    contents.restart(std::max<int64_t>(1, std::llround(copies)), !plan.slice.drawsJobs);
    Tracer tracer(plan, grid, card, slots, budget);
    Run run{Simulation(card, sample, tracer).run(), count, sharing};
    run.fraction = double(count) / double(own) / run.result.stretch;
    run.cycles = run.result.cycles * run.result.stretch +
                 double(own - count) * run.result.turnaround / slots;
    for (const BufferTraffic &sampled : run.result.memory.buffers) {
      size_t buffer = run.traffic.size();
      lastLines[buffer] = std::max(lastLines[buffer], sampled.lastLine);
      double repeated = 1 / std::max(1e-6, run.result.memory.trends[buffer].correlation()) - 1;
      run.traffic.push_back({.read = sampled.read * copies / run.fraction,
                             .written = sampled.written * copies / run.fraction,
                             .lastLine = lastLines[buffer],
                             .passes = 1 + repeated / run.fraction,
                             .distinct = distinct[buffer],
                             .sliced = repeats});
    }
    return run;
  }

  /// As many clusters as the budget buys, with a last wave as full as the launch's own.
  int64_t affordable(const Run &survey, double budget) const {
    double opsEach = survey.result.ops * survey.result.stretch / double(survey.clusters);
    int64_t waves = std::clamp<int64_t>(int64_t(budget / opsEach) / slots, 2, kMostWaves);
    return std::min(own, waves * slots + own % slots);
  }

  LaunchEstimate summarise(const Run &run) const {
    const SampleResult &result = run.result;
    double gigahertz = result.cycles / result.nanoseconds;
    double scale = copies / run.fraction;
    LaunchEstimate estimate{.kernel = grid.kernel.name,
                            .microseconds = run.cycles / gigahertz / 1e3,
                            .simulated = true,
                            .megahertz = gigahertz * 1e3,
                            .ctasPerSm = grid.ctasPerSm,
                            .waves = double(grid.clusterCount) / double(grid.residentClusters),
                            .sampledFraction = run.fraction,
                            .roles = result.roles,
                            .conflicts = result.conflicts,
                            .counters = {.dramBytesRead = result.memory.dramBytesRead * scale,
                                         .dramBytesWritten = result.memory.dramBytesWritten * scale,
                                         .l2Sectors = result.memory.sectors * scale,
                                         .partialSectors = result.memory.partialSectors * scale,
                                         .sharedWavefronts = result.sharedWavefronts * scale,
                                         .sharedBankConflicts = result.sharedConflicts * scale,
                                         .warpInstructions = result.instructions * scale},
                            .timeline = result.timeline};

    auto use = [&](const char *name, Cycles busy, int units) {
      estimate.use.push_back({name, std::min(1.0, busy / run.fraction / units / run.cycles)});
    };
    const Busy &busy = result.busy;
    int sms = grid.ctasPerCluster, schedulers = 4 * sms;
    use("DRAM", result.memory.dramBusy, 1);
    use("L2", result.memory.l2Busy, 1);
    use("tensor cores", busy.tensor, schedulers);
    use("issue slots", busy.issue, schedulers);
    use("logic pipe", busy.pipes[size_t(Pipe::Logic)], schedulers);
    use("integer multiply pipe", busy.pipes[size_t(Pipe::Multiply)], schedulers);
    use("special function pipe", busy.pipes[size_t(Pipe::Special)], schedulers);
    use("fp64 pipe", busy.pipes[size_t(Pipe::Double)], schedulers);
    use("shared memory and L1", busy.banks, sms);
    use("TMA", busy.tma, sms);
    use("SM load port", busy.loadPort, sms);
    use("requests to L2", busy.requestPort, sms);
    use("SM store port", busy.storePort, sms);
    use("CTA starts", card.ctaStartNs * gigahertz * double(grid.clusterCount) * sms * run.fraction,
        1);
    std::ranges::sort(estimate.use, std::greater(), &Share::fraction);
    estimate.bound = estimate.use[0].fraction > kBounding ? estimate.use[0].name : "latency";
    return estimate;
  }

  int64_t surveyCount() const { return std::min<int64_t>(own, slots + 1); }

private:
  static constexpr int64_t kMostWaves = 64;

  const Card &card;
  KernelPlan &plan;
  const Grid &grid;
  Contents &contents;
  bool repeats;
  int64_t own = 0; ///< The clusters that the busiest group runs.
  int slots = 0;
  double copies = 0;
  std::vector<double> distinct;
  std::vector<uint64_t> lastLines; ///< Of all runs.
};

} // namespace

TimedLaunch timeLaunch(const Card &card, KernelPlan &plan, const Grid &grid, Contents &contents,
                       const Reuse &reuse, const Effort &effort) {
  auto [budget, repeats, timeline] = effort;
  Sampler sampler(card, plan, grid, contents, repeats);
  // The survey starts from the grid's last CTA, so that both ends have their addresses checked.
  Sampler::Run survey = sampler.simulate(sampler.surveyCount(), true, reuse.predict({}),
                                         budget * kSurveyShare, false);
  int64_t count = sampler.affordable(survey, budget);
  Sampler::Run run =
      sampler.simulate(count, false, reuse.predict(survey.traffic), budget, timeline);
  if (Sharing better = reuse.predict(run.traffic); !Reuse::agree(better, run.sharing, run.traffic))
    run = sampler.simulate(count, false, better, budget, timeline);
  return {sampler.summarise(run), run.traffic};
}

} // namespace kix::sim::timing
