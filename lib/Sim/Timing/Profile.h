// Where the simulated warps' time goes.
#pragma once

#include "Card.h"
#include "kix/Sim/Estimate.h"

namespace kix::sim::timing {

enum class Stall : uint8_t {
  Issue,
  Dependence,
  Scheduler,
  MathPipe,
  TensorQueue,
  LoadStoreQueue,
  GlobalLoad,
  SharedLoad,
  AsyncCopy,
  Wgmma,
  Barrier,
  Mbarrier,
  Fence,
};
constexpr size_t kStalls = size_t(Stall::Fence) + 1;

class Profile {
public:
  Profile(int warpsPerCta, bool timeline) : warps(warpsPerCta), recording(timeline) {}

  void waited(int warp, Stall reason, Cycles cycles, int line) {
    warps[warp].waits[size_t(reason)] += cycles;
    if (cycles > kShortestSite)
      warps[warp].sites[line * int(kStalls) + int(reason)] += cycles;
  }
  void conflicted(int line, int passes) { conflictPasses[line] += passes; }
  void ran(int warp, int loop, double instructions) {
    std::vector<double> &loops = warps[warp].instructionsByLoop;
    loops.resize(std::max<size_t>(loops.size(), loop + 2));
    loops[loop + 1] += instructions;
  }

  bool recordsTimeline() const { return recording && spans.size() < kMostSpans; }
  /// Times are in cycles until `timeline` converts them. Spans that touch are joined.
  void span(const std::string &row, const char *name, int line, Cycles start, Cycles end);

  std::vector<WarpRole> roles() const;
  /// The lines whose bank conflicts take most of these cycles.
  std::vector<WaitSite> conflicts(Cycles cycles) const;
  std::vector<TimelineSpan> timeline(double gigahertz) const;

  static const char *nameOf(Stall reason);

private:
  static constexpr Cycles kShortestSite = 24;
  static constexpr size_t kMostSpans = 100000;

  struct Warp {
    std::array<Cycles, kStalls> waits{};
    std::unordered_map<int, Cycles> sites;
    std::vector<double> instructionsByLoop;
  };
  std::vector<Warp> warps;
  std::unordered_map<int, double> conflictPasses; ///< By line.
  bool recording;
  std::vector<TimelineSpan> spans;
  std::map<std::string, size_t> lastSpan;
};

} // namespace kix::sim::timing
