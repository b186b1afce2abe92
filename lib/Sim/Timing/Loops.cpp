// Counts a warp's trips through loops, to skip the middle of long ones and to foresee their ends.
#include "Tracer.h"

namespace kix::sim::timing {
namespace {

/// Skipping a multiple of this leaves the usual rings and alignments where they were.
constexpr int64_t kSkipUnit = 96;

int64_t integerOf(const sim::Warp &warp, const Instruction &in, int source, int lane) {
  int unused = 64 - bitsOf(in.type);
  uint64_t bits = warp.value(in.sources[source], lane) << unused;
  return isSigned(in.type) ? int64_t(bits) >> unused : int64_t(bits >> unused);
}

} // namespace

void Tracer::countTrip(State &state, uint32_t block, LaneMask lanes) {
  int loop = plan.flow.blocks[block].loop;
  int previous = std::exchange(state.loop, loop);
  if (loop < 0 || plan.flow.loops[loop].header != block)
    return;
  Trips &trips = state.trips[loop];
  if (!plan.flow.contains(loop, previous))
    trips = {.workBefore = state.work};
  // A warp that exits leaves more of the SM to the others, so their rates start afresh.
  if (++trips.started == 2 || (trips.started > 2 && trips.baseAt < lastExit)) {
    trips.base = trips.started;
    trips.baseAt = now;
  }
  trips.latestAt = now;
  if (trips.started == tripsBeforeSkip && plan.slice.counted[loop])
    skipTrips(state, loop, lanes);
}

/// Moves the loop's counters to shortly before its end. Every warp of a CTA decides alike.
void Tracer::skipTrips(State &state, int loop, LaneMask lanes) {
  auto left = int64_t(tripsLeft(state, loop).value_or(0));
  int64_t skipped = (left - tripsBeforeSkip / 4) / kSkipUnit * kSkipUnit;
  if (skipped < tripsBeforeSkip)
    return;
  sim::Warp &warp = *state.warp;
  for (const Slice::Counter &counter : *plan.slice.counted[loop])
    for (int lane = 0; lane < kLanes; ++lane)
      if (lanes >> lane & 1)
        warp.setValue(counter.value, lane,
                      warp.value(counter.value, lane) + skipped * warp.value(counter.step, lane));
  Trips &trips = state.trips[loop];
  double work = (state.work - trips.workBefore) / double(trips.started - 1) * double(skipped);
  state.work += work;
  workSkipped += work;
}

void Tracer::watchGap(State &state, const Instruction &in, LaneMask lanes) {
  int test = plan.slice.exitTestOf[in.index];
  int lane = std::countr_zero(lanes);
  auto value = int64_t(uint64_t(integerOf(*state.warp, in, 0, lane)) -
                       uint64_t(integerOf(*state.warp, in, 1, lane)));
  int64_t trip = state.trips[plan.slice.exitTests[test]].started;
  Gap &gap = state.gaps[test];
  auto step = int64_t(uint64_t(value) - uint64_t(gap.value));
  if (trip == 1 || trip != gap.trip + 1)
    gap.steadySteps = 0;
  else
    gap.steadySteps = step == gap.step ? gap.steadySteps + 1 : 1;
  gap.trip = trip;
  gap.value = value;
  gap.step = step;
}

/// How many more trips will start, if an exit test closes in at a steady rate.
std::optional<double> Tracer::tripsLeft(const State &state, int loop) const {
  std::optional<double> fewest;
  int64_t started = state.trips[loop].started;
  for (size_t test = 0; test < state.gaps.size(); ++test) {
    const Gap &gap = state.gaps[test];
    if (plan.slice.exitTests[test] != loop || gap.step == 0 || gap.trip + 1 < started ||
        gap.trip > started || gap.steadySteps < std::clamp<int64_t>(gap.trip - 1, 1, 3))
      continue;
    double left = std::ceil(-double(gap.value) / double(gap.step)) - double(started - gap.trip);
    if (left >= 0 && left < fewest.value_or(kNever))
      fewest = left;
  }
  return fewest;
}

/// Warps in one loop share the SM, and one that lags speeds up when the others end. So their trips
/// and their rates are pooled.
std::optional<Cycles> Tracer::timeLeft(Cycles time, bool roughly) const {
  struct Pool {
    double trips = 0, rate = 0;
  };
  std::map<int, Pool> pools;
  size_t count = size_t(grid.ctasPerCluster) * grid.warpsPerCta;
  for (size_t first = 0; first < states.size(); first += count) {
    bool runs = false, tells = false;
    for (const State &state : std::span(states).subspan(first, count)) {
      if (state.paths.empty())
        continue;
      runs = true;
      for (int loop = state.loop; loop >= 0; loop = plan.flow.loops[loop].parent) {
        const Trips &trips = state.trips[loop];
        if (!roughly && plan.flow.loops[loop].parent >= 0)
          continue;
        bool paced = trips.base > 0 && trips.baseAt >= lastExit && trips.latestAt > trips.baseAt;
        if (!roughly && (!paced || plan.precedesWork[loop]))
          return std::nullopt;
        std::optional<double> left = tripsLeft(state, loop);
        if (!left || !paced)
          continue;
        // A trip that is overdue has slowed the warp already.
        auto done = double(trips.started - trips.base);
        double rate =
            std::min(done / (trips.latestAt - trips.baseAt), (done + 1) / (time - trips.baseAt));
        pools[loop].trips += *left + std::max(0.0, 1 - (time - trips.latestAt) * rate);
        pools[loop].rate += rate;
        tells = true;
      }
    }
    if (runs && !tells)
      return std::nullopt;
  }
  Cycles longest = 0;
  for (auto [loop, pool] : pools)
    longest = std::max(longest, pool.trips / pool.rate);
  return longest;
}

} // namespace kix::sim::timing
