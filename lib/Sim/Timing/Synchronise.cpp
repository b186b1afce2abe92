// What each op other than arithmetic does: barriers, mbarriers, wgmma and groups of copies.
#include "Simulation.h"
#include "Tracer.h"

namespace kix::sim::timing {

void Simulation::releaseIfFull(Barrier &barrier, int alive, Cycles latency) {
  if (barrier.arrived == 0 || barrier.arrived < (barrier.expected ? barrier.expected : alive))
    return;
  // Arrivals are counted one at a time.
  Cycles counted =
      barrier.first + card.barrierPerWarp * std::min(barrier.arrived, sample.warpsPerCta);
  barrier.arrived = 0;
  ++barrier.phase;
  barrier.released = std::max(counted, barrier.latest + card.barrierPerWarp) + latency;
  for (Warp *warp : barrier.waiting)
    wake(*warp, barrier.released);
  barrier.waiting.clear();
}

void Simulation::arrive(Barrier &barrier, Cycles at, int alive, Cycles latency) {
  barrier.first = barrier.arrived++ ? std::min(barrier.first, at) : at;
  barrier.latest = std::max(barrier.latest, at);
  releaseIfFull(barrier, alive, latency);
}

void Simulation::send(Warp &warp, const Signal &signal, Cycles at) {
  Cta &cta = warp.cta->cluster->ctas[signal.rank];
  deliveries.push({at, &cta, cta.serial, signal});
}

void Simulation::deliver(Cta &cta, const Signal &signal, Cycles at) {
  Mbarrier &barrier = cta.mbarriers[signal.address];
  barrier.latest = std::max(barrier.latest, at);
  barrier.bytes += signal.bytes;
  for (int left = signal.arrivals; barrier.expected > 0;) {
    int taken = std::min(left, barrier.pending);
    barrier.pending -= taken;
    left -= taken;
    if (barrier.pending > 0 || barrier.bytes != 0)
      return;
    barrier.pending = barrier.expected;
    ++barrier.phase;
    barrier.completed = barrier.latest;
    for (Warp *warp : barrier.waiting)
      wake(*warp,
           std::max(barrier.completed + card.mbarrierWake, warp->lastIssue + card.mbarrierTest));
    barrier.waiting.clear();
  }
}

void Simulation::waitForMbarrier(Warp &warp, const MachineOp &op, const Access &access,
                                 Cycles now) {
  Mbarrier &barrier = warp.cta->mbarriers[access.name];
  uint32_t parity = access.count == 2 ? warp.arrivedPhase : access.count;
  bool passes = (barrier.phase ^ parity) & 1;
  Cycles answered = now + card.mbarrierTest;
  if (op.action == Action::MbarrierTest) {
    tracer.answer(warp.id, passes);
    block(warp, answered, Stall::Mbarrier);
  } else if (passes) {
    block(warp, std::max(answered, barrier.completed), Stall::Mbarrier);
  } else {
    barrier.waiting.push_back(&warp);
    block(warp, kNever, Stall::Mbarrier);
  }
}

void Simulation::wgmma(Warp &warp, const MachineOp &op, Cycles now) {
  Scheduler &scheduler = *warp.scheduler;
  Sm &sm = *scheduler.sm;
  Cycles start = std::max(now, scheduler.tensorBusyUntil());
  scheduler.tensorFree = start + op.pipeCycles - scheduler.tensorLag;
  scheduler.wgmmas.push(scheduler.tensorFree);
  warp.wgmmas.add(scheduler.tensorFree + op.latency);
  auto admit = [&](Pipe pipe, double depth) {
    scheduler.pipeFree[size_t(pipe)] =
        std::max(now + card.wgmmaIssue, scheduler.wgmmas.back(depth) + scheduler.tensorLag);
  };
  admit(Pipe::WgmmaFromShared, card.sharedOperandQueue);
  admit(Pipe::WgmmaFromRegisters, card.registerOperandQueue);

  constexpr double kLeastBankRate = 0.04;
  double rate = std::clamp<double>(1 - op.bankShare, kLeastBankRate, card.sharedRateBesideTensor);
  scheduler.bankRateBesideTensor = rate;
  // Accesses that were queued already lose the banks too. Each of four warps takes its part.
  Cycles overlap = std::clamp<double>(sm.loadStoreFree - start, 0, op.pipeCycles);
  sm.loadStoreFree += overlap * (1 - rate) / kSchedulers;

  double passes = op.pipeCycles * op.bankShare / kSchedulers;
  result.busy.banks += passes;
  result.sharedWavefronts += passes;
  result.busy.tensor += op.pipeCycles;
  result.busy.tensorEnergy += op.pipeCycles * op.power;
  if (traces(sm) && &scheduler == sm.schedulers.data())
    profile.span("tensor core 0", "wgmma", op.line, start, start + op.pipeCycles);
}

void Simulation::perform(Warp &warp, const MachineOp &op, Cycles now) {
  static const Access everyLane{.lanes = ~0u};
  const Access &access = op.access < 0 ? everyLane : warp.trace.accesses[op.access];
  auto produce = [&](Cycles at, Stall reason) {
    if (op.result >= 0)
      warp.scoreboard[op.result] = {at, reason};
  };
  if (access.lanes == 0)
    return produce(now, Stall::Dependence);
  if (access.banks.conflicts > 0)
    profile.conflicted(op.line, access.banks.conflicts);
  if (op.releases) {
    now = std::max(now, warp.lastAccess) + card.gpuFence;
    block(warp, now, Stall::Fence);
  }

  // A generic address may turn out not to be global.
  if (op.action >= Action::LoadGlobal && op.action <= Action::Prefetch && access.buffer < 0)
    return produce(accessShared(warp, access, now), Stall::SharedLoad);

  Cta &cta = *warp.cta;
  Cluster &cluster = *cta.cluster;
  switch (op.action) {
  case Action::Compute:
  case Action::Float:
  case Action::Mma:
    break;
  case Action::Branch:
    return block(warp, now + (warp.trace.branchTaken ? card.takenBranch : card.untakenBranch),
                 Stall::Dependence);
  case Action::Shuffle:
    result.sharedWavefronts += op.pipeCycles;
    return produce(useLoadStoreUnit(warp, now, op.pipeCycles) + op.latency, Stall::SharedLoad);
  case Action::LoadShared:
  case Action::StoreShared:
    return produce(accessShared(warp, access, now), Stall::SharedLoad);
  case Action::LoadGlobal:
  case Action::Prefetch:
    return produce(loadGlobal(warp, op, access, now), Stall::GlobalLoad);
  case Action::StoreGlobal:
  case Action::AtomicGlobal:
    // A release is sent late, but must not hold up what other warps send meanwhile.
    return produce(storeGlobal(warp, op, access, warp.lastIssue) + (now - warp.lastIssue),
                   Stall::GlobalLoad);
  case Action::Spill:
    return produce(spill(warp, op, now), Stall::GlobalLoad);
  case Action::AsyncCopy:
    return warp.copies.add(loadGlobal(warp, op, access, now));
  case Action::AsyncCommit:
    return warp.copies.commit();
  case Action::AsyncWait:
    if (access.variant)
      warp.copies.commit();
    return block(warp, warp.copies.allBut(access.count), Stall::AsyncCopy);
  case Action::AsyncArrive:
    for (const Signal &signal : signalsOf(warp, access)) {
      if (access.variant)
        cta.mbarriers[signal.address].pending += signal.arrivals;
      send(warp, signal, std::max(now, warp.copies.latest));
    }
    return;
  case Action::BulkLoad:
  case Action::BulkPrefetch:
    return bulkLoad(warp, op, access, now);
  case Action::BulkStore:
  case Action::BulkReduce:
    return bulkStore(warp, op, access, now);
  case Action::BulkCommit:
    return warp.bulkReads.commit();
  case Action::BulkWait:
    return block(warp, warp.bulkReads.allBut(access.count), Stall::AsyncCopy);
  case Action::RemoteStore:
    return remoteStore(warp, op, access, now);
  case Action::Wgmma:
    return wgmma(warp, op, now);
  case Action::WgmmaCommit:
    return warp.wgmmas.commit();
  case Action::WgmmaWait: {
    Cycles done = op.access < 0 ? warp.wgmmas.latest : warp.wgmmas.allBut(access.count);
    if (done + warp.scheduler->tensorLag > now && warp.scheduler->tensorBusyUntil() > now)
      warp.awaitedWgmma = done;
    return block(warp,
                 std::min(done + warp.scheduler->tensorLag,
                          warp.scheduler->tensorBusyUntil() + card.wgmmaLatency),
                 Stall::Wgmma);
  }
  case Action::BarrierArrive:
  case Action::BarrierSync: {
    Barrier &barrier = cta.barriers[access.name];
    barrier.expected = int(access.count / 32);
    uint32_t phase = barrier.phase;
    // A barrier follows the warp's own accesses through the load/store queue.
    arrive(barrier, std::max(now, warp.lastAccess), cta.liveWarps, card.barrierLatency);
    if (op.action == Action::BarrierArrive)
      return;
    if (barrier.phase == phase)
      barrier.waiting.push_back(&warp);
    return block(warp, barrier.phase == phase ? kNever : barrier.released, Stall::Barrier);
  }
  case Action::ClusterArrive:
    warp.clusterPhase = cluster.barrier.phase;
    return arrive(cluster.barrier, now, cluster.liveWarps, card.clusterBarrier);
  case Action::ClusterWait:
    if (cluster.barrier.phase != warp.clusterPhase)
      return block(warp, cluster.barrier.released, Stall::Barrier);
    cluster.barrier.waiting.push_back(&warp);
    return block(warp, kNever, Stall::Barrier);
  case Action::MbarrierInit:
    for (const Signal &signal : signalsOf(warp, access))
      cta.mbarriers[signal.address] = {signal.arrivals, signal.arrivals};
    return block(warp, now + card.mbarrierArrive, Stall::Issue);
  case Action::MbarrierSignal:
    for (const Signal &signal : signalsOf(warp, access)) {
      if (access.variant)
        cluster.ctas[signal.rank].mbarriers[signal.address].expected -= signal.arrivals;
      if (signal.rank != cta.rank) {
        send(warp, signal, now + card.remoteSignalLatency);
        continue;
      }
      warp.arrivedPhase = cta.mbarriers[signal.address].phase;
      deliver(cta, signal, now + card.mbarrierArrive);
    }
    return block(warp, now + card.mbarrierArrive, Stall::Issue);
  case Action::MbarrierWait:
  case Action::MbarrierTest:
    return waitForMbarrier(warp, op, access, now);
  case Action::Fence:
    return block(warp, std::max(now, warp.lastAccess) + card.ctaFence, Stall::Fence);
  }
}

} // namespace kix::sim::timing
