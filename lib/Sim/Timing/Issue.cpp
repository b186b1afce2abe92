// The warp schedulers, and the coming and going of CTAs.
#include "Simulation.h"
#include "Tracer.h"

namespace kix::sim::timing {
namespace {

/// Schedulers run this far ahead of each other. No signal between warps is faster.
constexpr Cycles kQuantum = 14;
constexpr Cycles kClockInterval = 2000;
/// From here on an inner loop's trip count will do for the whole CTA's.
constexpr double kPatientOps = 12e6;
/// A run that cannot be extrapolated is given up at this many ops.
constexpr double kMostOps = 40e6;

/// The sizes to which shared memory can be carved out of L1, in KiB.
double l1BytesBeside(const Card &card, int64_t sharedBytes) {
  for (int carveOut : {8, 16, 32, 64, 100, 132, 164, 196})
    if (sharedBytes <= carveOut * int64_t(1024))
      return card.l1Bytes - (carveOut - 8) * 1024.0;
  return card.l1Bytes - 220 * 1024.0;
}

Stall reasonFor(Pipe pipe) {
  switch (pipe) {
  case Pipe::None:
    return Stall::Scheduler;
  case Pipe::LoadStore:
    return Stall::LoadStoreQueue;
  case Pipe::Mma:
  case Pipe::WgmmaFromShared:
  case Pipe::WgmmaFromRegisters:
    return Stall::TensorQueue;
  default:
    return Stall::MathPipe;
  }
}

} // namespace

Simulation::Simulation(const Card &card, const Sample &sample, Tracer &tracer)
    : card(card), sample(sample), tracer(tracer),
      memory(card, sample.copies, sample.sharing, sample.inOrder),
      profile(sample.warpsPerCta, sample.timeline), clock(card.clock) {
  for (int rank = 0; rank < sample.clusterSize; ++rank) {
    Sm &sm = sms.emplace_back(l1BytesBeside(card, sample.sharedBytesPerSm));
    for (Scheduler &scheduler : sm.schedulers)
      scheduler.sm = &sm;
  }
  for (int slot = 0; slot < sample.slots; ++slot) {
    Cluster &cluster = clusters.emplace_back();
    cluster.slot = slot;
    cluster.ctas.resize(sample.clusterSize);
    for (int rank = 0; rank < sample.clusterSize; ++rank) {
      Cta &cta = cluster.ctas[rank];
      cta.rank = rank;
      cta.sm = &sms[rank];
      cta.cluster = &cluster;
      cta.warps.resize(sample.warpsPerCta);
      for (int index = 0; index < sample.warpsPerCta; ++index) {
        Warp &warp = cta.warps[index];
        warp.index = index;
        warp.id = (slot * sample.clusterSize + rank) * sample.warpsPerCta + index;
        warp.cta = &cta;
        warp.scheduler = &cta.sm->schedulers[(slot * sample.warpsPerCta + index) % kSchedulers];
      }
    }
  }
}

void Simulation::startCluster(Cluster &cluster, Cycles earliest) {
  if (clustersStarted == sample.clusters.size())
    return;
  Cycles at = std::max(earliest, nextStart);
  nextStart = at + card.ctaStartNs * sample.copies * sample.clusterSize * clock;
  if (cluster.runs > 0) {
    auto &[sum, count] = turnarounds[cluster.runs > 1];
    sum += at - cluster.started;
    ++count;
  }
  ++cluster.runs;
  ++clustersRunning;
  cluster.started = at;
  cluster.barrier = {};
  cluster.liveWarps = sample.clusterSize * sample.warpsPerCta;
  tracer.start(cluster.slot, sample.clusters[clustersStarted++]);
  for (Cta &cta : cluster.ctas) {
    cta.serial = ++ctasStarted;
    cta.liveWarps = sample.warpsPerCta;
    cta.barriers = {};
    cta.mbarriers.clear();
    for (Warp &warp : cta.warps) {
      // The warp's first op is an empty one, so that even an empty kernel has something to issue.
      static const Segment entry{.ops = {{.instructions = 2}}};
      warp.segment = &entry;
      warp.op = entry.ops.data();
      warp.clusterPhase = 0;
      warp.lastIssue = at;
      warp.scheduler->warps.push_back(&warp);
      wake(warp, at);
    }
  }
}

void Simulation::exit(Warp &warp, Cycles now) {
  warp.readyAt = kNever;
  warp.op = nullptr;
  std::erase(warp.scheduler->warps, &warp);
  Cta &cta = *warp.cta;
  Cluster &cluster = *cta.cluster;
  cluster.finished = std::max({cluster.finished, now, warp.lastAccess, warp.bulkReads.latest});
  lastActivity = std::max(lastActivity, cluster.finished);
  --cta.liveWarps;
  --cluster.liveWarps;
  for (Barrier &barrier : cta.barriers)
    releaseIfFull(barrier, cta.liveWarps, card.barrierLatency);
  releaseIfFull(cluster.barrier, cluster.liveWarps, card.clusterBarrier);
  if (cluster.liveWarps > 0)
    return;
  --clustersRunning;
  if (traces(sms.front()))
    profile.span(concat("CTA slot ", cluster.slot), "CTA", 0, cluster.started, cluster.finished);
  startCluster(cluster, cluster.finished + card.ctaTurnaround);
}

/// Works out when the warp's next op could issue.
void Simulation::prepare(Warp &warp) {
  const MachineOp &op = *warp.op;
  warp.pipe = op.pipe;
  bool contested = warp.lastIssue < warp.scheduler->tensorBusyUntil();
  warp.readyAt = warp.lastIssue + op.stall * (contested ? card.stallBesideTensor : 1);
  warp.reason = Stall::Dependence;
  if (warp.blockedUntil > warp.readyAt) {
    warp.readyAt = warp.blockedUntil;
    warp.reason = warp.blockedBy;
  } else {
    warp.blamedLine = op.line;
  }
  for (uint32_t wait = 0; wait < op.waitCount; ++wait) {
    const Warp::Slot &slot = warp.scoreboard[warp.segment->waits[op.firstWait + wait]];
    if (slot.readyAt > warp.readyAt) {
      warp.readyAt = slot.readyAt;
      warp.reason = slot.reason;
      warp.blamedLine = op.line;
    }
  }
}

void Simulation::wake(Warp &warp, Cycles at) {
  warp.blockedUntil = at;
  // Some op follows every wait, so the warp does not exit here.
  if (std::optional<Cycles> parkedAt = std::exchange(warp.parkedAt, std::nullopt))
    fetchSegments(warp, *parkedAt);
  prepare(warp);
  warp.scheduler->nextAt = std::min(warp.scheduler->nextAt, warp.readyAt);
}

void Simulation::advance(Warp &warp, Cycles now) {
  ++warp.op;
  if (warp.blockedUntil >= kNever && tracer.warpsExchangeValues()) {
    warp.parkedAt = now;
    warp.readyAt = kNever;
  } else if (fetchSegments(warp, now)) {
    prepare(warp);
  } else {
    exit(warp, now);
  }
}

/// Traces the warp until it has an op to issue. Returns false if it has none left.
bool Simulation::fetchSegments(Warp &warp, Cycles now) {
  while (warp.op == warp.segment->ops.data() + warp.segment->ops.size()) {
    carried.clear();
    for (Segment::Carry carry : warp.segment->carries)
      carried.push_back(warp.scoreboard[carry.from]);
    for (size_t index = 0; index < carried.size(); ++index) {
      Warp::Slot &slot = warp.scoreboard[warp.segment->carries[index].to];
      if (carried[index].readyAt > slot.readyAt)
        slot = carried[index];
    }
    warp.segment = tracer.next(warp.id, now, warp.trace);
    if (!warp.segment)
      return false;
    if (warp.scoreboard.size() < size_t(warp.segment->slots))
      warp.scoreboard.resize(warp.segment->slots);
    warp.op = warp.segment->ops.data();
    result.ops += double(warp.segment->ops.size() + 1);
    profile.ran(warp.index, warp.segment->loop, warp.segment->instructions);
  }
  return true;
}

void Simulation::account(Warp &warp, Cycles now) {
  Cycles ready = std::max(warp.readyAt, warp.lastIssue);
  profile.waited(warp.index, warp.reason, ready - warp.lastIssue, warp.blamedLine);
  bool pipeBusy = warp.scheduler->pipeFree[size_t(warp.pipe)] > ready;
  Stall queue = pipeBusy ? reasonFor(warp.pipe) : Stall::Scheduler;
  profile.waited(warp.index, queue, std::max(0.0, now - ready), warp.op->line);
  if (!traces(*warp.cta->sm))
    return;
  constexpr Cycles kShortestSpan = 40;
  std::string row = concat("CTA slot ", warp.cta->cluster->slot, ", warp ", warp.index);
  if (ready - warp.lastIssue > kShortestSpan)
    profile.span(row, Profile::nameOf(warp.reason), warp.blamedLine, warp.lastIssue, ready);
  else
    profile.span(row, "running", warp.op->line, warp.lastIssue, ready);
  profile.span(row, now - ready > kShortestSpan ? Profile::nameOf(queue) : "running", warp.op->line,
               ready, now + warp.op->issueCycles);
}

void Simulation::compute(Warp &warp, const MachineOp &op, Cycles now) {
  Scheduler &scheduler = *warp.scheduler;
  Cycles pipeCycles = op.pipeCycles;
  if (now < scheduler.tensorBusyUntil()) {
    // A running wgmma takes half of the register file's ports.
    if (op.action == Action::Float) {
      scheduler.issueFree += op.instructions * (card.floatBesideTensor - 1);
      scheduler.tensorLag += op.instructions * card.tensorCyclesPerFloat;
    } else if (op.pipe == Pipe::Logic || op.pipe == Pipe::Multiply) {
      pipeCycles *= card.logicBesideTensor;
    } else if (op.pipe == Pipe::Special) {
      pipeCycles *= card.specialBesideTensor;
    }
  }
  scheduler.pipeFree[size_t(op.pipe)] = now + pipeCycles;
  result.busy.pipes[size_t(op.pipe)] += pipeCycles;
  if (op.action == Action::Mma) {
    result.busy.tensor += pipeCycles;
    result.busy.tensorEnergy += pipeCycles * op.power;
  }
  if (op.result >= 0)
    warp.scoreboard[op.result] = {now + op.latency, Stall::Dependence};
}

void Simulation::issue(Warp &warp, Cycles now) {
  Scheduler &scheduler = *warp.scheduler;
  if (warp.awaitedWgmma) {
    Cycles done = *warp.awaitedWgmma + scheduler.tensorLag;
    if (done > now) {
      warp.readyAt = done;
      return;
    }
    warp.awaitedWgmma.reset();
  }
  const MachineOp &op = *warp.op;
  account(warp, now);
  scheduler.issueFree = now + op.issueCycles;
  warp.lastIssue = scheduler.issueFree;
  warp.blamedLine = op.line;
  result.instructions += op.instructions;
  if (op.action <= Action::Mma)
    compute(warp, op, now);
  else
    perform(warp, op, now);
  result.busy.issue += scheduler.issueFree - now;
  profile.waited(warp.index, Stall::Issue, op.issueCycles, op.line);
  advance(warp, now);
}

/// The oldest warp that is ready goes first, which fits the card better than any greedy or fair
/// rule.
void Simulation::runScheduler(Scheduler &scheduler, Cycles until) {
  while (true) {
    Warp *chosen = nullptr;
    Cycles earliest = kNever;
    for (Warp *warp : scheduler.warps) {
      Cycles at = std::max(warp->readyAt, scheduler.pipeFree[size_t(warp->pipe)]);
      if (at < earliest) {
        earliest = at;
        chosen = warp;
        if (at <= scheduler.issueFree)
          break;
      }
    }
    scheduler.nextAt = std::max(earliest, scheduler.issueFree);
    if (scheduler.nextAt >= until)
      return;
    issue(*chosen, scheduler.nextAt);
  }
}

/// Converts the cycles so far, and sets the clock by the mean power until now.
void Simulation::advanceClock(Cycles now) {
  result.nanoseconds += (now - clockSetAt) / clock;
  clockSetAt = now;
  if (result.busy.tensorEnergy == 0)
    return;
  double schedulerCycles = now * card.gpu.sms * kSchedulers / sample.copies;
  double power = result.busy.tensorEnergy / schedulerCycles +
                 card.l2Power * memory.totals().l2Busy / now +
                 card.dramPower * memory.totals().dramBusy / now;
  clock = card.tensorClock - card.clockDroop * std::pow(std::min(power, 1.6), 2);
  memory.setClock(clock);
}

std::optional<double> Simulation::predictStretch(Cycles now) {
  std::optional<Cycles> left = tracer.timeLeft(now, result.ops > kPatientOps);
  if (!left)
    return std::nullopt;
  Cycles end = now + *left, lifetime = end + card.ctaTurnaround;
  for (Cluster &cluster : clusters)
    if (cluster.liveWarps > 0)
      lifetime -= cluster.started / clustersRunning;
  if (result.turnaround == 0)
    result.turnaround = lifetime;
  // A last wave that is part empty is shorter only as far as its CTAs compete for something.
  double waves = double(sample.clusters.size() - clustersStarted) / sample.slots;
  const Busy &busy = result.busy;
  Cycles busiest =
      std::max({std::max(busy.issue, busy.tensor) / kSchedulers / sample.clusterSize,
                busy.banks / sample.clusterSize, memory.totals().l2Busy, memory.totals().dramBusy});
  return (end + std::lerp(std::ceil(waves), waves, std::min(1.0, busiest / now)) * lifetime) / now;
}

SampleResult Simulation::run() {
  for (Cluster &cluster : clusters)
    startCluster(cluster, 0);
  double nextPrediction = sample.budget;
  Cycles now = 0;
  while (clustersRunning > 0) {
    now = deliveries.empty() ? kNever : deliveries.top().at;
    for (Sm &sm : sms)
      for (Scheduler &scheduler : sm.schedulers)
        now = std::min(now, scheduler.nextAt);
    if (now >= kNever)
      reportDeadlock();
    if (now > clockSetAt + kClockInterval)
      advanceClock(now);
    memory.setShortening(tracer.shortening());
    if (result.ops > nextPrediction) {
      if (std::optional<double> stretch = predictStretch(now)) {
        result.stretch = *stretch;
        break;
      }
      if (result.ops > kMostOps)
        tracer.reportEndlessLoop();
      nextPrediction = result.ops * 1.1;
    }
    Cycles until = now + kQuantum;
    while (!deliveries.empty() && deliveries.top().at < until) {
      Delivery delivery = deliveries.top();
      deliveries.pop();
      if (delivery.cta->serial == delivery.serial)
        deliver(*delivery.cta, delivery.signal, delivery.at);
    }
    for (Sm &sm : sms)
      for (Scheduler &scheduler : sm.schedulers)
        if (scheduler.nextAt < until)
          runScheduler(scheduler, until);
  }

  result.cycles = clustersRunning > 0 ? now : std::max(lastActivity, memory.drained());
  advanceClock(result.cycles);
  for (auto [sum, count] : turnarounds)
    if (count >= sample.slots || (count > 0 && result.turnaround == 0))
      result.turnaround = sum / count;
  result.stretch *= tracer.shortening();
  result.turnaround *= tracer.shortening();
  result.memory = memory.totals();
  result.roles = profile.roles();
  result.conflicts = profile.conflicts(result.cycles * sample.clusterSize);
  result.timeline = profile.timeline(result.cycles / result.nanoseconds);
  return result;
}

void Simulation::reportDeadlock() {
  for (Cluster &cluster : clusters)
    for (Cta &cta : cluster.ctas)
      for (Warp &warp : cta.warps)
        if (warp.op)
          tracer.fail(warp.id, "deadlock", warp.blamedLine,
                      concat("waits for ever at this ", Profile::nameOf(warp.blockedBy)));
  throw Error("the timing model lost track of its warps");
}

} // namespace kix::sim::timing
