#include "Tracer.h"

namespace kix::sim::timing {
namespace {

/// What a polled flag is taken to hold: what memory has, then the value that it is compared with,
/// then one more, then one less.
constexpr std::array<int, 4> kGuessOffsets = {0, 0, 1, -1};
constexpr int kMostSpins = 64;

template <typename Visit>
void forEachLane(LaneMask lanes, Visit visit) {
  for (; lanes; lanes &= lanes - 1)
    visit(std::countr_zero(lanes));
}

bool doesWork(const Instruction &in) {
  bool accesses = (in.op == Op::Ld && !polls(in)) || in.op == Op::St;
  return (accesses && !isPure(in)) || in.op == Op::Mma || in.op == Op::Wgmma ||
         in.op == Op::CpAsync || in.op == Op::Bulk || in.op == Op::BulkTensor;
}

bool reachesWorkingLoop(const Flow &flow, int loop) {
  std::vector<bool> seen(flow.blocks.size());
  for (std::vector<uint32_t> pending = {flow.loops[loop].header}; !pending.empty();) {
    const Block &block = flow.blocks[pending.back()];
    pending.pop_back();
    if (block.loop >= 0 && !flow.contains(loop, block.loop) &&
        std::ranges::any_of(
            std::span(flow.kernel.code).subspan(block.first, block.last - block.first + 1),
            doesWork))
      return true;
    for (uint32_t next : block.successors)
      if (!seen[next]) {
        seen[next] = true;
        pending.push_back(next);
      }
  }
  return false;
}

} // namespace

KernelPlan::KernelPlan(const Kernel &kernel, const Card &card, const Launch &launch,
                       std::span<const int> keptRolled)
    : flow(kernel), slice(flow), lowering(flow, card, launch, keptRolled),
      steps(flow.blocks.size()) {
  for (const Instruction &in : kernel.code)
    if (slice.runs[in.index] || lowering.hasAccess(in))
      steps[flow.blockOf[in.index]].push_back(&in);
  for (int loop = 0; loop < int(flow.loops.size()); ++loop)
    precedesWork.push_back(flow.loops[loop].parent < 0 && reachesWorkingLoop(flow, loop));
}

Tracer::Tracer(KernelPlan &plan, const Grid &grid, const Card &card, int slots, double budget)
    : plan(plan), grid(grid), card(card),
      states(size_t(slots) * grid.ctasPerCluster * grid.warpsPerCta),
      patterns(grid.kernel.code.size()) {
  for (int slot = 0; slot < slots; ++slot)
    clusters.emplace_back(grid, static_cast<Observer &>(*this));
  // All long loops keep as many trips, so that a kernel's passes keep their proportions.
  double opsPerTrip = 1;
  for (size_t loop = 0; loop < plan.flow.loops.size(); ++loop)
    if (plan.slice.counted[loop])
      for (uint32_t block : plan.flow.loops[loop].blocks)
        opsPerTrip += plan.lowering.instructionsIn(plan.flow.blocks[block]);
  constexpr double kFewestTrips = 24;
  tripsBeforeSkip =
      int64_t(std::max(kFewestTrips, budget / 3 / opsPerTrip / double(states.size())));
}

void Tracer::start(int slot, int64_t cluster) {
  clusters[slot].start(cluster);
  size_t id = size_t(slot) * grid.ctasPerCluster * grid.warpsPerCta;
  for (sim::Cta &cta : clusters[slot].ctas) {
    for (sim::Warp &warp : cta.warps) {
      State &state = states[id++];
      state.warp = &warp;
      state.paths.assign(1, {0, warp.liveLanes()});
      state.loop = -1;
      state.trips.resize(plan.flow.loops.size());
      state.gaps.assign(plan.slice.exitTests.size(), {});
      state.polls.clear();
    }
  }
}

void Tracer::rewind(int slot) {
  sim::Cluster &cluster = clusters[slot];
  std::vector<std::vector<uint8_t>> shared;
  for (sim::Cta &cta : cluster.ctas)
    shared.push_back(std::move(cta.shared));
  start(slot, cluster.index);
  for (sim::Cta &cta : cluster.ctas)
    cta.shared = std::move(shared[cta.rank]);
}

void Tracer::follow(State &state, uint32_t block, LaneMask lanes) {
  if (!lanes)
    return;
  auto rank = [&](uint32_t of) { return grid.kernel.code[plan.flow.blocks[of].first].rank; };
  auto place = state.paths.end();
  while (place != state.paths.begin() && rank(place[-1].block) < rank(block))
    --place;
  if (place != state.paths.begin() && place[-1].block == block)
    place[-1].lanes |= lanes;
  else
    state.paths.insert(place, {block, lanes});
}

void Tracer::notePoll(State &state, const Instruction &in, uint64_t address, int buffer) {
  state.polledBuffer = buffer;
  std::pair poll(in.index, address);
  if (std::ranges::find(state.polls, poll) == state.polls.end())
    return state.polls.push_back(poll);
  // The warp is back where it was, so the guess did not end its wait.
  if (++state.spins > kMostSpins)
    throw InputError("kernel.ptx:", in.line, ": cannot tell what value would end this wait on ",
                     "global memory");
  ++pollGuesses[buffer];
  state.polls.assign(1, poll);
}

/// The other CTAs are taken to have written whatever ends the wait.
void Tracer::satisfyPoll(State &state, const Instruction &in, LaneMask lanes) {
  size_t guess = pollGuesses[state.polledBuffer] % kGuessOffsets.size();
  if (guess == 0)
    return;
  int source = plan.slice.polledSource[in.index];
  forEachLane(lanes, [&](int lane) {
    state.warp->setValue(in.sources[source], lane,
                         state.warp->value(in.sources[1 - source], lane) + kGuessOffsets[guess]);
  });
}

void Tracer::run(State &state, const Instruction &in, LaneMask lanes) {
  sim::Warp &warp = *state.warp;
  if (in.op == Op::Setp) {
    if (plan.slice.polledSource[in.index] >= 0)
      satisfyPoll(state, in, lanes);
    if (plan.slice.exitTestOf[in.index] >= 0)
      watchGap(state, in, lanes);
  }
  if (classOf(in.op) <= OpClass::Memory && in.op != Op::Ldmatrix)
    return in.execute(warp, in, lanes);
  if (in.op == Op::StAsync || in.op == Op::RedAsync)
    return in.execute(warp, in, lanes);
  for (const Operand &result : in.results) {
    if (in.op == Op::BarRed && result.kind == Operand::Predicate) {
      // Every warp is taken to vote as this one does.
      LaneMask votes = warp.predicate(in.sources.back()) & lanes;
      bool holds = in.combine == Combine::And ? votes == lanes : votes != 0;
      warp.setPredicate(result, holds ? kAllLanes : 0, lanes);
    } else if (result.kind == Operand::Predicate) {
      warp.setPredicate(result, kAllLanes, lanes);
    } else if (result.kind == Operand::Register) {
      uint64_t bits = in.op == Op::BarRed
                          ? uint64_t(std::popcount(warp.predicate(in.sources.back()) & lanes)) *
                                grid.warpsPerCta
                          : std::bit_cast<uint32_t>(1.0F);
      forEachLane(lanes, [&](int lane) { warp.setValue(result, lane, bits); });
    }
  }
}

/// Returns the lanes for which the last instruction's guard holds.
LaneMask Tracer::runBlock(State &state, uint32_t block, LaneMask lanes) {
  countTrip(state, block, lanes);
  double work = plan.flow.blocks[block].last - plan.flow.blocks[block].first + 1;
  state.work += work;
  workDone += work;
  auto guarded = [&](const Instruction &in) {
    return isGuarded(in) ? lanes & state.warp->predicate(in.guard) : lanes;
  };
  for (const Instruction *in : plan.steps[block]) {
    LaneMask active = guarded(*in);
    if (plan.lowering.hasAccess(*in)) {
      Access &access = trace->accesses.emplace_back(active);
      if (active)
        describe(state, *in, access);
    }
    if (active && plan.slice.runs[in->index])
      run(state, *in, active);
  }
  const Instruction &last = grid.kernel.code[plan.flow.blocks[block].last];
  return isBranch(last) ? guarded(last) : 0;
}

const Segment *Tracer::next(int id, Cycles time, Trace &into) {
  State &state = states[id];
  if (state.paths.empty()) {
    lastExit = time;
    return nullptr;
  }
  now = time;
  trace = &into;
  into.accesses.clear();
  into.requests.clear();
  into.signals.clear();
  auto [index, lanes] = state.paths.back();
  state.paths.pop_back();

  int trips = 0;
  LaneMask taken = 0;
  do
    taken = runBlock(state, index, lanes);
  while (++trips < plan.lowering.unrolling(index) && taken == lanes);

  const Block &block = plan.flow.blocks[index];
  const Instruction &last = grid.kernel.code[block.last];
  into.branchTaken = taken != 0;
  follow(state, index + 1, lanes & ~taken);
  if (taken && last.op == Op::Trap)
    state.warp->trap(last, std::countr_zero(taken));
  if (last.op == Op::Bra)
    follow(state, block.successors[0], taken);
  if (last.op == Op::Brx)
    forEachLane(taken, [&](int lane) {
      uint64_t target = state.warp->value(last.sources[0], lane);
      if (target >= last.targets.size())
        fail(id, "illegal-instruction", last.line, "branches past the end of its list of targets");
      follow(state, block.successors[target], 1U << lane);
    });
  return &plan.lowering.segment(index, trips);
}

void Tracer::answer(int id, bool passes) {
  State &state = states[id];
  if (state.test->results[0].isVariable())
    state.warp->setPredicate(state.test->results[0], passes ? kAllLanes : 0, state.testLanes);
}

void Tracer::fail(int id, const std::string &kind, int line, const std::string &message) const {
  throw FaultError({kind, line, grid.kernel.name, states[id].warp->describe() + " " + message});
}

void Tracer::reportEndlessLoop() const {
  int line = grid.kernel.line;
  for (const State &state : states)
    if (!state.paths.empty() && state.loop >= 0)
      line = grid.kernel.code[plan.flow.blocks[plan.flow.loops[state.loop].header].first].line;
  throw InputError("kernel.ptx:", line, ": cannot tell when this loop of ", grid.kernel.name,
                   " ends");
}

} // namespace kix::sim::timing
