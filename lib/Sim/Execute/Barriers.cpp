// Named barriers, the cluster barrier, mbarriers and register budgets.
#include "Handlers.h"

namespace kix::sim {
namespace {

constexpr int64_t kMaxCount = (1 << 20) - 1;

bool isWait(Op op) { return op == Op::MbarrierTestWait || op == Op::MbarrierTryWait; }

/// Calls `visit(address, lanes)` for each distinct mbarrier that the lanes name.
template <typename Visit>
void forEachMbarrier(Warp &warp, const Instruction &in, LaneMask lanes, Visit visit) {
  while (lanes) {
    int first = firstLane(lanes);
    uint64_t address = addressOf(warp, in.addresses[0], first);
    LaneMask group = 0;
    for (int lane : LanesOf(lanes))
      group |= LaneMask{addressOf(warp, in.addresses[0], lane) == address} << lane;
    lanes &= ~group;
    visit(locateShared(warp, in, first, in.space, address, 8, 8), group);
  }
}

/// The state that an arrival returns holds the pending count above the phase.
LaneMask passingLanes(const Warp &warp, const Instruction &in, const Mbarrier &mbarrier,
                      LaneMask lanes) {
  LaneMask passing = 0;
  for (int lane : LanesOf(lanes))
    passing |= ((warp.value(in.sources[0], lane) ^ mbarrier.phase) & 1) << lane;
  return passing;
}

void advanceIfComplete(Cluster &cluster, uint32_t address, Mbarrier &mbarrier) {
  if (mbarrier.pending != 0 || mbarrier.pendingBytes != 0)
    return;
  mbarrier.pending = mbarrier.expected;
  cluster.observer.onPhase(address, mbarrier.phase++);
}

class MbarrierOperation {
public:
  MbarrierOperation(Warp &warp, const Instruction &in, uint32_t address, LaneMask lanes)
      : warp(warp), in(in), cluster(warp.cluster()), address(address), lanes(lanes) {}

  void run() {
    auto &all = cluster.ctas[rankOf(address)].mbarriers;
    if (in.op == Op::MbarrierInit) {
      int32_t count = checked(warp.value(in.sources[0], firstLane(lanes)), 1, "count");
      report(MbarrierEvent::Init, lanes);
      all[offsetOf(address)] = {.expected = count, .pending = count};
      return;
    }
    mbarrier = cluster.findMbarrier(address);
    if (in.op == Op::MbarrierInval) {
      report(MbarrierEvent::Invalidate, lanes);
      all.erase(offsetOf(address));
    } else if (isWait(in.op)) {
      test();
    } else {
      update();
    }
  }

private:
  int32_t checked(uint32_t value, uint32_t least, const char *what) const {
    if (value < least || value > kMaxCount)
      warp.fault("illegal-instruction", in,
                 concat(warp.describe(firstLane(lanes)), " gives the mbarrier at ",
                        describeShared(cluster, address), " the ", what, " ", value));
    return value;
  }

  void report(MbarrierEvent::Kind kind, LaneMask who, uint32_t bytes = 0) {
    cluster.observer.onMbarrier(warp, in,
                                {kind, address, who, bytes, mbarrier ? mbarrier->phase : 0});
  }

  void test() {
    LaneMask passing = passingLanes(warp, in, *mbarrier, lanes);
    if (passing)
      report(MbarrierEvent::Pass, passing);
    if (passing != lanes)
      Executor::notePoll(warp, in, uint64_t{address} << 32 | mbarrier->phase);
    warp.setPredicate(in.results[0], passing, lanes);
  }

  void update() {
    Executor::forgetPolls(warp);
    // One event covers the lanes that arrive within one phase.
    LaneMask arrived = 0;
    for (int lane : LanesOf(lanes)) {
      uint32_t given = in.sources.empty() ? 1 : warp.value(in.sources[0], lane);
      if (in.op == Op::MbarrierExpect || in.has(Flag::ExpectBytes)) {
        report(MbarrierEvent::Expect, laneBit(lane), given);
        mbarrier->pendingBytes += checked(given, 0, "byte count");
      } else if (in.op == Op::MbarrierComplete) {
        mbarrier->pendingBytes -= checked(given, 0, "byte count");
      }
      if (in.op == Op::MbarrierArrive || in.op == Op::CpAsyncArrive) {
        arrive(lane, in.has(Flag::ExpectBytes) ? 1 : checked(given, 1, "arrival count"));
        arrived |= laneBit(lane);
      }
      if (arrived && (mbarrier->pending == 0 || lanes >> lane == 1))
        report(MbarrierEvent::Arrive, std::exchange(arrived, 0));
      advanceIfComplete(cluster, address, *mbarrier);
    }
  }

  void arrive(int lane, int32_t count) {
    if (!in.results.empty())
      warp.setValue(in.results[0], lane, uint64_t(mbarrier->pending) << 32 | mbarrier->phase);
    // Without .noinc, cp.async's arrival first adds itself to the count.
    if (in.op == Op::CpAsyncArrive && !in.has(Flag::NoIncrement))
      return;
    if (count > mbarrier->pending)
      warp.fault("race", in,
                 concat(warp.describe(lane), " arrives on the mbarrier at ",
                        describeShared(cluster, address), " whose phase needs only ",
                        mbarrier->pending, " more arrivals and ", mbarrier->pendingBytes,
                        " bytes"));
    mbarrier->pending -= count;
    if (in.has(Flag::Drop))
      mbarrier->expected -= count;
  }

  Warp &warp;
  const Instruction &in;
  Cluster &cluster;
  uint32_t address;
  LaneMask lanes;
  Mbarrier *mbarrier = nullptr;
};

} // namespace

Mbarrier *Cluster::findMbarrier(uint32_t address) {
  auto &all = ctas[rankOf(address)].mbarriers;
  auto found = all.find(offsetOf(address));
  return found == all.end() ? nullptr : &found->second;
}

void Cluster::completeBytes(uint32_t address, uint32_t bytes) {
  if (Mbarrier *mbarrier = findMbarrier(address)) {
    mbarrier->pendingBytes -= bytes;
    advanceIfComplete(*this, address, *mbarrier);
  }
}

void Executor::signalBytes(Warp &warp, const Instruction &in, LaneMask lanes, uint32_t address,
                           uint32_t bytes) {
  Cluster &cluster = warp.cluster();
  uint32_t phase = cluster.findMbarrier(address)->phase;
  cluster.observer.onMbarrier(warp, in, {MbarrierEvent::Bytes, address, lanes, bytes, phase});
  if (!cluster.grid.options.defersBytes)
    cluster.completeBytes(address, bytes);
}

void Executor::mbarrier(Warp &warp, const Instruction &in, LaneMask lanes) {
  if (in.op == Op::MbarrierPendingCount) {
    for (int lane : LanesOf(lanes))
      warp.setValue(in.results[0], lane, warp.value(in.sources[0], lane) >> 32);
    return;
  }
  forEachMbarrier(warp, in, lanes, [&](uint32_t address, LaneMask group) {
    MbarrierOperation(warp, in, address, group).run();
  });
}

Wait Executor::obstacleTo(Warp &warp, const Instruction &in, LaneMask lanes) {
  Cluster &cluster = warp.cluster();
  Wait wait{.instruction = &in};
  auto inspect = [&](uint32_t address, LaneMask group) {
    const Mbarrier *mbarrier = cluster.findMbarrier(address);
    if (!mbarrier)
      wait = {Wait::MbarrierInit, address, &in};
    else if (in.op == Op::MbarrierTryWait && passingLanes(warp, in, *mbarrier, group) != group)
      wait = {Wait::Mbarrier, address, &in};
  };
  if ((in.op >= Op::MbarrierInval && in.op <= Op::MbarrierTryWait) || in.op == Op::CpAsyncArrive) {
    forEachMbarrier(warp, in, lanes, inspect);
  } else if (in.op == Op::Bulk || in.op == Op::BulkTensor || in.op == Op::StAsync ||
             in.op == Op::RedAsync) {
    for (int lane : LanesOf(lanes))
      for (uint32_t address : signalledMbarriers(warp, in, lane))
        inspect(address, 0);
  } else if (in.op == Op::ClusterWait && cluster.barrier.generation <= warp.clusterWaits) {
    wait = {Wait::Barrier, kClusterBarrier, &in};
  } else if (in.op == Op::WgmmaWait && !warpgroupHasIssued(warp, in)) {
    wait.kind = Wait::Warpgroup;
  } else if (in.op == Op::Setmaxnreg && warp.registerBudget != 0 &&
             int(in.sources[0].value) - warp.registerBudget > warp.cta().freeRegisters) {
    wait.kind = Wait::Registers;
  }
  return wait;
}

void Executor::arriveAtBarrier(Warp &warp, const Instruction &in, LaneMask lanes) {
  int first = firstLane(lanes);
  const Instruction &own = instructionOf(warp, in, first);
  bool hasCount = own.sources.size() > (in.op == Op::BarRed ? 2U : 1U);
  uint32_t id = warp.value(own.sources[0], first);
  uint32_t threads = hasCount ? warp.value(own.sources[1], first) : 0;
  if (id >= kClusterBarrier || threads % kLanes || threads > 1024)
    warp.fault("illegal-instruction", in,
               concat(warp.describe(), " names barrier ", id, " for ", threads,
                      " threads; ids end at 15, and counts are multiples of 32"));
  Barrier &barrier = warp.cta().barriers[id];
  auto warpsMeant = [&](int count) { return count ? count : warp.cta().liveWarps; };
  if (barrier.arrived && warpsMeant(barrier.expected) != warpsMeant(threads / kLanes))
    warp.fault("deadlock", in,
               concat(warp.describe(), " expects ", warpsMeant(threads / kLanes) * kLanes,
                      " threads at barrier ", id, ", where others expect ",
                      warpsMeant(barrier.expected) * kLanes));
  warp.cluster().observer.onBarrier(
      warp, {BarrierEvent::Arrive, int(id), barrier.generation, threads == 0});
  barrier.expected = threads / kLanes;
  ++barrier.arrived;
  barrier.threads += std::popcount(lanes);
  if (in.op == Op::BarRed)
    for (int lane : LanesOf(lanes))
      barrier.votes += warp.value(instructionOf(warp, in, lane).sources.back(), lane) != 0;
  if (in.op != Op::BarArrive) {
    warp.barrierInstruction = &in;
    warp.barrierId = id;
    warp.barrierGeneration = barrier.generation;
  }
  completeIfFull(warp, id);
}

void Executor::completeIfFull(Warp &warp, int id) {
  Cta &cta = warp.cta();
  Barrier &barrier = cta.barriers[id];
  if (barrier.arrived == 0 ||
      barrier.arrived < (barrier.expected ? barrier.expected : cta.liveWarps))
    return;
  cta.cluster->observer.onBarrier(
      warp, {BarrierEvent::Complete, id, barrier.generation, barrier.expected == 0});
  for (Warp &waiter : cta.warps) {
    const Instruction *in = waiter.barrierInstruction;
    if (!in || in->op != Op::BarRed || waiter.barrierId != id ||
        waiter.barrierGeneration != barrier.generation)
      continue;
    int result = in->combine == Combine::And  ? barrier.votes == barrier.threads
                 : in->combine == Combine::Or ? barrier.votes != 0
                                              : barrier.votes;
    for (int lane : LanesOf(waiter.live))
      waiter.setValue(instructionOf(waiter, *in, lane).results[0], lane, result);
  }
  barrier = {.generation = barrier.generation + 1};
}

bool Executor::passBarrier(Warp &warp) {
  if (warp.cta().barriers[warp.barrierId].generation == warp.barrierGeneration) {
    warp.waiting = {Wait::Barrier, uint32_t(warp.barrierId), warp.barrierInstruction};
    return false;
  }
  warp.barrierInstruction = nullptr;
  warp.cluster().observer.onBarrier(warp,
                                    {BarrierEvent::Pass, warp.barrierId, warp.barrierGeneration});
  return true;
}

void Executor::clusterArrive(Warp &warp, const Instruction &in, LaneMask lanes) {
  if (warp.clusterArrivals++ != warp.clusterWaits)
    warp.fault("deadlock", in,
               warp.describe() + " arrives twice at the cluster barrier with no wait");
  Cluster &cluster = warp.cluster();
  cluster.observer.onBarrier(warp,
                             {BarrierEvent::Arrive, kClusterBarrier, cluster.barrier.generation});
  ++cluster.barrier.arrived;
  completeClusterBarrierIfFull(warp);
}

void Executor::completeClusterBarrierIfFull(Warp &warp) {
  Cluster &cluster = warp.cluster();
  Barrier &barrier = cluster.barrier;
  if (barrier.arrived == 0 || barrier.arrived < cluster.liveWarps)
    return;
  cluster.observer.onBarrier(warp, {BarrierEvent::Complete, kClusterBarrier, barrier.generation});
  barrier = {.generation = barrier.generation + 1};
}

void Executor::clusterWait(Warp &warp, const Instruction &in, LaneMask lanes) {
  warp.cluster().observer.onBarrier(warp,
                                    {BarrierEvent::Pass, kClusterBarrier, warp.clusterWaits++});
}

/// A barrier for all threads does not wait for those that have exited.
void Executor::leaveBarriers(Warp &warp) {
  warp.cta().freeRegisters += warp.registerBudget;
  for (int id = 0; id < kClusterBarrier; ++id)
    completeIfFull(warp, id);
  Barrier &barrier = warp.cluster().barrier;
  if (warp.clusterArrivals > barrier.generation)
    --barrier.arrived;
  completeClusterBarrierIfFull(warp);
}

void Executor::setRegisterBudget(Warp &warp, const Instruction &in, LaneMask lanes) {
  // Without the launch's register count there is no pool to account for.
  if (warp.registerBudget == 0)
    return;
  int change = int(in.sources[0].value) - warp.registerBudget;
  if (in.has(Flag::Increase) ? change < 0 : change > 0)
    warp.fault("illegal-instruction", in,
               concat(warp.describe(), " has ", warp.registerBudget, " registers, so ", in.form,
                      " cannot make them ", in.sources[0].value));
  warp.cta().freeRegisters -= change;
  warp.registerBudget += change;
}

} // namespace kix::sim
