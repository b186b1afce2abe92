// The paths from a warp to memory: the load/store unit, L1, TMA, and the SM's ports.
#include "Simulation.h"

namespace kix::sim::timing {
namespace {

double sectorBytes(Requests requests) {
  int sectors = 0;
  for (const LineRequest &request : requests)
    sectors += std::popcount(request.sectors());
  return sectors * kSectorBytes;
}

} // namespace

/// The unit serves the four schedulers' queues in order. Returns when this op leaves it.
Cycles Simulation::useLoadStoreUnit(Warp &warp, Cycles now, double passes, Cycles notBefore,
                                    double bankShare) {
  Scheduler &scheduler = *warp.scheduler;
  Sm &sm = *scheduler.sm;
  Cycles start = std::max({now, sm.loadStoreFree, notBefore});
  // A running wgmma has first call on the banks.
  Cycles contested = std::max(0.0, scheduler.tensorBusyUntil() - start);
  double rate = 1 / std::lerp(1.0, 1 / scheduler.bankRateBesideTensor, bankShare);
  sm.loadStoreFree = start + std::min(passes / rate, passes + contested * (1 - rate));
  result.busy.banks += passes * bankShare;
  scheduler.loadStores.push(start);
  scheduler.pipeFree[size_t(Pipe::LoadStore)] =
      std::max(now + card.lsuIssue, scheduler.loadStores.back(card.lsuQueue));
  if (traces(sm))
    profile.span("load/store unit", "busy", 0, start, sm.loadStoreFree);
  return warp.lastAccess = sm.loadStoreFree;
}

Cycles Simulation::accessShared(Warp &warp, const Access &access, Cycles now) {
  result.sharedWavefronts += access.banks.passes;
  result.sharedConflicts += access.banks.conflicts;
  Cycles done = useLoadStoreUnit(warp, now, access.banks.passes);
  if (!access.remote)
    return done + card.sharedLatency + access.banks.passes;
  Sm &sm = *warp.cta->sm;
  sm.remotePortFree = std::max(sm.remotePortFree, done) + access.bytes / card.remoteBytesPerCycle;
  sm.loadStoreFree = std::max(done, sm.remotePortFree - card.storeBuffer);
  return sm.remotePortFree + card.remoteLatency;
}

/// Sends read requests, and returns when the first leaves. Two SMs share a port, so each has half
/// its rate once most of the card is busy.
Cycles Simulation::ask(Sm &sm, Cycles now, double requests, int buffer) {
  double together = buffer < 0 ? 0 : sample.sharing.buffers[buffer].readTogether;
  double cost = std::lerp(1.0, card.sharedRequestCost, together);
  Cycles cycles =
      requests / std::min(card.smRequestsPerCycle, card.cardRequestsPerCycle / cost / busySms());
  Cycles start = std::max(now, sm.requestPortFree);
  sm.requestPortFree = start + cycles;
  result.busy.requestPort += cycles;
  return start;
}

Cycles Simulation::sendToL2(Sm &sm, Cycles now, double bytes) {
  Cycles cycles = bytes / card.smStoreBytesPerCycle;
  result.busy.storePort += cycles;
  return sm.requestPortFree = std::max(sm.requestPortFree, now) + cycles;
}

Cycles Simulation::receiveFromL2(Sm &sm, Cycles asked, Cycles ready, double bytes) {
  Cycles cycles = bytes / card.smLoadBytesPerCycle;
  result.busy.loadPort += cycles;
  sm.loadPortFree = std::max(sm.loadPortFree, asked) + cycles;
  // The port overlaps a queue at DRAM, but not DRAM's latency.
  Cycles latency = std::clamp(ready - asked, card.l2Latency,
                              std::max(card.l2Latency, card.dramLatencyNs * clock));
  return std::max(ready, sm.loadPortFree + latency);
}

/// What is polled has just been written, so it is in L2, as often in the far half as in the near.
Cycles Simulation::poll(Sm &sm, Cycles now, Requests requests) {
  Cycles done = memory.hit(now, sectorBytes(requests), 0) + card.l2Latency + card.l2FarLatency;
  // A wait on what this SM has just added to also waits for all the others.
  constexpr int64_t kNearbyLines = 32;
  if (std::abs(int64_t(requests[0].line - sm.lastSignalledLine)) <= kNearbyLines)
    done = std::max(done, sm.lastSignal + card.gridExchange);
  return done;
}

Cycles Simulation::loadGlobal(Warp &warp, const MachineOp &op, const Access &access, Cycles now) {
  Sm &sm = *warp.cta->sm;
  Requests requests = requestsOf(warp, access);
  Cycles arrives = 0;
  double merged = 0;
  std::array<L1Cache::Line *, 32> filled;
  misses.clear();
  for (const LineRequest &request : requests) {
    if (op.bypassesL1) {
      misses.push_back(request);
      continue;
    }
    L1Cache::Line &line = sm.l1.lookUp(request.line);
    unsigned absent = request.sectors() & ~line.sectors;
    if (absent != request.sectors())
      arrives = std::max(arrives, line.arrives);
    if (!absent)
      continue;
    merged += line.sectors != 0 && line.arrives > now;
    line.sectors |= absent;
    filled[misses.size()] = &line;
    LineRequest &miss = misses.emplace_back(request.line);
    for (unsigned sector = 0; sector < 4; ++sector)
      miss.bytes[sector] = absent >> sector & 1;
  }

  double passes =
      std::max<double>(access.banks.passes, double(requests.size()) / card.l1LinesPerCycle);
  bool copies = op.action == Action::AsyncCopy;
  // Copies that bypass L1 enter shared memory by the fill path.
  if (copies && !op.bypassesL1) {
    result.sharedWavefronts += access.banks.passes;
    result.sharedConflicts += access.banks.conflicts;
  }
  if (misses.empty())
    return std::max(arrives, useLoadStoreUnit(warp, now, passes) + card.l1Latency);

  bool holdsLines = !(copies && op.bypassesL1) && op.action != Action::Prefetch;
  Cycles room = std::max(holdsLines ? sm.l1.roomFor(misses.size()) : 0,
                         sm.requestPortFree - card.storeBuffer);
  Cycles left = useLoadStoreUnit(warp, now, passes, room, copies ? card.asyncCopyBankShare : 1);
  Cycles asked = ask(sm, left - passes,
                     double(misses.size()) - merged * (1 - card.mergedRequestCost), access.buffer);
  Cycles done = op.polls ? poll(sm, asked, misses)
                         : memory.read(asked, misses, {warp.cta->serial, access.buffer});
  if (op.action == Action::Prefetch)
    return done;
  done = receiveFromL2(sm, asked, std::max(done, sm.requestPortFree + card.l2Latency),
                       sectorBytes(misses));
  if (holdsLines)
    sm.l1.hold(misses.size(), done);
  if (!op.bypassesL1)
    for (size_t index = 0; index < misses.size(); ++index)
      filled[index]->arrives = done;
  return std::max(arrives, done);
}

Cycles Simulation::storeGlobal(Warp &warp, const MachineOp &op, const Access &access, Cycles now) {
  Sm &sm = *warp.cta->sm;
  Requests requests = requestsOf(warp, access);
  double passes = std::max<double>(access.banks.passes, double(requests.size()));
  Cycles left = useLoadStoreUnit(warp, now, passes, sm.requestPortFree - card.storeBuffer);
  Cycles sent = sendToL2(sm, left - passes, sectorBytes(requests));
  Origin origin{warp.cta->serial, access.buffer};
  Cycles taken = op.action == Action::AtomicGlobal
                     ? memory.atomic(sent, requests, origin, access.serialNs)
                     : memory.write(sent, requests, origin);
  // The network holds about one latency's worth of requests before it pushes back.
  sm.requestPortFree = std::max(sent, taken - card.l2Latency);
  if (op.polls) {
    sm.lastSignal = sent;
    sm.lastSignalledLine = requests[0].line;
  }
  lastActivity = std::max(lastActivity, sent);
  return taken + card.atomicLatency;
}

/// A spilled register is one line a warp. It is read back from L2 unless L1 has room for every
/// warp's. What the op has beyond one instruction is stores, which are written through.
Cycles Simulation::spill(Warp &warp, const MachineOp &op, Cycles now) {
  Sm &sm = *warp.cta->sm;
  Cycles left = useLoadStoreUnit(warp, now, op.instructions, sm.requestPortFree - card.storeBuffer);
  double footprint = op.latency * sample.warpsPerCta * sample.slots;
  double missed = std::max(0.0, 1 - sm.l1.bytes() / footprint);
  double stored = (op.instructions - 1) * kLineBytes;
  Cycles served = memory.hit(sendToL2(sm, left, stored), missed * kLineBytes, stored);
  return std::lerp(left + card.l1Latency, served + card.l2Latency, missed);
}

/// Returns when the engine starts on the copy, which it has finished by `tmaFree`.
Cycles Simulation::useTma(Warp &warp, const Access &access, Cycles now) {
  Sm &sm = *warp.cta->sm;
  block(warp, now + card.tmaIssue, Stall::Issue);
  Cycles start = std::max(now + card.tmaIssue, sm.tmaFree);
  if (access.name)
    start = std::max(
        start, sm.tensorMaps.try_emplace(access.name, now + card.tensorMapMiss).first->second);
  double rate = access.variant ? card.tmaMisalignedBytesPerCycle : card.tmaBytesPerCycle;
  Cycles cycles = std::max<double>(access.requestCount, access.bytes / rate);
  sm.tmaFree = start + cycles;
  result.busy.tma += cycles;
  if (traces(sm))
    profile.span("TMA", "copy", warp.op->line, start, sm.tmaFree);
  return start;
}

void Simulation::bulkLoad(Warp &warp, const MachineOp &op, const Access &access, Cycles now) {
  Sm &sm = *warp.cta->sm;
  Cycles start = ask(sm, useTma(warp, access, now), access.requestCount * (access.variant ? 2 : 1),
                     access.buffer);
  Cycles done = std::max(sm.tmaFree, sm.requestPortFree) + card.l2Latency;
  if (access.requestCount > 0) {
    Requests requests = requestsOf(warp, access);
    done = std::max(done, memory.read(start, requests, {warp.cta->serial, access.buffer}));
  }
  for (const Signal &signal : signalsOf(warp, access))
    send(warp, signal,
         receiveFromL2(sms[signal.rank], start, done, access.bytes) + card.tmaLatency -
             card.mbarrierWake);
}

void Simulation::bulkStore(Warp &warp, const MachineOp &op, const Access &access, Cycles now) {
  Sm &sm = *warp.cta->sm;
  Cycles start = useTma(warp, access, now);
  Requests requests = requestsOf(warp, access);
  Origin origin{warp.cta->serial, access.buffer};
  // In pieces, so that L2 works on the first while the last is still being sent.
  constexpr size_t kPiece = 16;
  for (size_t first = 0; first < requests.size(); first += kPiece) {
    Requests piece = requests.subspan(first, std::min(kPiece, requests.size() - first));
    Cycles sent = sendToL2(sm, start, sectorBytes(piece));
    Cycles taken = op.action == Action::BulkReduce ? memory.atomic(sent, piece, origin, 0)
                                                   : memory.write(sent, piece, origin);
    sm.requestPortFree = std::max(sent, taken - card.l2Latency);
  }
  Cycles done = std::max(sm.tmaFree, sm.requestPortFree) + card.tmaStoreLatency - card.tmaIssue;
  warp.bulkReads.add(done);
  lastActivity = std::max(lastActivity, done);
}

void Simulation::remoteStore(Warp &warp, const MachineOp &op, const Access &access, Cycles now) {
  Sm &sm = *warp.cta->sm;
  bool bulk = op.pipe != Pipe::LoadStore;
  Cycles start = bulk ? useTma(warp, access, now)
                      : useLoadStoreUnit(warp, now, std::max(1, access.banks.passes),
                                         sm.remotePortFree - card.storeBuffer);
  sm.remotePortFree = std::max(sm.remotePortFree, start) + access.bytes / card.remoteBytesPerCycle;
  if (bulk)
    warp.bulkReads.add(sm.remotePortFree);
  for (const Signal &signal : signalsOf(warp, access))
    send(warp, signal, sm.remotePortFree + card.remoteSignalLatency);
}

} // namespace kix::sim::timing
