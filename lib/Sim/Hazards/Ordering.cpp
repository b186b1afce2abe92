#include "Ordering.h"

#include "../Execute/Handlers.h"

namespace kix::sim {
namespace {

constexpr int kWarpgroup = 4;
/// Far more commit groups than any wait leaves pending.
constexpr size_t kGroupsKept = 512;

bool releases(Order order) { return order == Order::Release || order == Order::AcquireRelease; }
bool acquires(Order order) { return order == Order::Acquire || order == Order::AcquireRelease; }

bool reads(const Instruction &in, const Operand &operand) {
  return operand.isVariable() && std::ranges::find(in.reads, operand.id) != in.reads.end();
}

void addCompletion(Clock &clock, uint32_t agent, const Stamp &stamp) {
  clock[View::Reached].add(agent, stamp);
  clock[View::Visible].add(agent, stamp);
}

} // namespace

void Ordering::start(int64_t clusterIndex) {
  clusterSerial = history.current().firstSerial + clusterIndex;
  agents = grid.ctasPerCluster * grid.warpsPerCta;
  warps.assign(agents, {});
  ctas.resize(grid.ctasPerCluster);
  for (CtaState &cta : ctas) {
    for (BarrierState &barrier : cta.barriers)
      if (!barrier.arrivals.empty() || !barrier.lastArrivals.empty())
        barrier = {};
    cta.exited.clear();
    cta.visitors.clear();
    cta.triggered = cta.triggeredBeforeWait = cta.waited = false;
  }
  mbarriers.clear();
  untestedWaits.clear();
  clusterArriving.clear();
  clusterCompleted.clear();
}

Record Ordering::eventOf(const Warp &warp, const Instruction &in) {
  auto index = static_cast<uint64_t>(warp.indexInCluster());
  return {.cluster = clusterSerial,
          .time = ++warps[index].time,
          .scope = uint64_t(in.scope),
          .warp = index,
          .agent = index,
          .line = uint64_t(in.line)};
}

uint32_t Ordering::agentOf(const Warp &warp, Stream stream) {
  // A wgmma completes for its whole warpgroup at once.
  int owner = warp.indexInCluster() - (stream == Stream::Wgmma ? warp.index() % kWarpgroup : 0);
  uint32_t &agent = warps[owner].streamAgents[int(stream)];
  if (agent == 0)
    agent = agents++;
  return agent;
}

void Ordering::completeWith(Record &event, const Warp &warp, Stream stream) {
  event.traits |= Record::Async;
  event.agent = agentOf(warp, stream);
  if (stream == Stream::Wgmma)
    event.time = stateOf(warp).wgmmas;
}

void Ordering::completeWith(Record &event, uint32_t address) {
  const MbarrierState &mbarrier = mbarriers.at(address);
  event.traits |= Record::Async;
  event.agent = mbarrier.agent;
  event.time = mbarrier.completions + 1;
}

std::optional<Stream> Ordering::streamOf(const Record &event) const {
  for (const WarpState &state : warps)
    for (size_t stream = 0; stream < state.streamAgents.size(); ++stream)
      if (state.streamAgents[stream] == event.agent)
        return static_cast<Stream>(stream);
  return std::nullopt;
}

bool Ordering::issuerHasAwaited(const Record &event) const {
  const WarpState &state = warps[event.warp];
  return (state.informed ? state.extended : state.common)[View::Reached].covers(event.agent,
                                                                                event.time, 0);
}

bool Ordering::hasAwaitedLikeGroup(const Warp &warp, const Record &event) {
  const std::vector<Group> &groups = warps[event.warp].cpAsyncGroups;
  auto group = std::ranges::lower_bound(groups, event.time, {}, &Group::time);
  return group != groups.end() && group->number <= stateOf(warp).lastAwaitedCpAsync;
}

const Clock &Ordering::clockOf(const Warp &warp, LaneMask lanes) {
  WarpState &state = stateOf(warp);
  return state.informed & lanes ? state.extended : state.common;
}

template <typename Learn>
void Ordering::teach(const Warp &warp, LaneMask lanes, Learn learn) {
  WarpState &state = stateOf(warp);
  if ((warp.liveLanes() & ~lanes) == 0) {
    learn(state.common);
  } else {
    if (!state.informed)
      state.extended = state.common;
    state.informed |= lanes;
  }
  if (state.informed)
    learn(state.extended);
}

bool Ordering::precedes(const Record &earlier, LaneMask theirs, View view, const Warp &warp,
                        LaneMask mine) {
  const WarpState &state = stateOf(warp);
  // Every one of the lanes must know.
  const Clock &clock = clockOf(warp, mine & ~state.informed ? 0 : mine);
  if (earlier.cluster != clusterSerial) {
    const LaunchHistory::Launch &launch = history.current();
    if (earlier.cluster < std::max(launch.finishedBelow, clock.finishedBelow) ||
        (earlier.cluster < launch.exitedBelow && !earlier.is(Record::Writes)))
      return true;
  } else if (clock[view].covers(earlier.agent, earlier.time, theirs)) {
    return true;
  } else if (int(earlier.agent) == warp.indexInCluster() && view <= View::Drained) {
    if (earlier.time <= state.converged || theirs == 0 ||
        (theirs == mine && std::has_single_bit(mine)))
      return true;
    bool haveMet = true;
    for (int lane : LanesOf(theirs | mine))
      haveMet &= earlier.time <= state.met[lane];
    if (haveMet)
      return true;
  }
  return history.isReleasedTo(clock, view, earlier, theirs);
}

bool Ordering::hasSeenAll(const Warp &warp, const std::vector<Record> &events) {
  return std::ranges::all_of(events, [&](const Record &event) {
    return precedes(event, 0, View::Reached, warp, stateOf(warp).informed);
  });
}

Stamp Ordering::ownStamp(const Warp &warp, LaneMask lanes) {
  const WarpState &state = stateOf(warp);
  lanes |= lanes & state.partners ? state.partners : 0;
  if ((warp.liveLanes() & ~lanes) == 0)
    return {state.time, state.time, 0};
  return {state.converged, state.time, lanes};
}

void Ordering::releaseInto(Clock &clock, const Warp &warp, LaneMask lanes,
                           std::optional<View> fenced, bool awaitsLoads) {
  WarpState &state = stateOf(warp);
  const Clock &own = clockOf(warp, lanes);
  Stamp stamp = ownStamp(warp, lanes);
  uint32_t agent = warp.indexInCluster();
  for (size_t view = 0; view < clock.views.size(); ++view) {
    const Knowledge &known =
        View(view) == View::Visible ? own[fenced.value_or(View::Visible)] : own.views[view];
    if (!known.empty())
      clock.views[view].join(known);
  }
  clock.finishedBelow = std::max(clock.finishedBelow, own.finishedBelow);
  clock[View::Reached].add(agent, stamp);
  if (!fenced)
    clock[View::Visible].add(agent, stamp);
  if (awaitsLoads)
    state.drained = state.time;
  clock[View::Drained].add(agent, {std::min(stamp.all, state.drained),
                                   std::min(stamp.some, state.drained), stamp.lanes});
}

void Ordering::drainLoads(const Warp &warp, uint32_t time) {
  // A warp's shared loads return in order.
  uint32_t &drained = stateOf(warp).drained;
  drained = std::max(drained, time);
}

void Ordering::onConverge(const Warp &warp, LaneMask lanes) {
  WarpState &state = stateOf(warp);
  if (warp.liveLanes() & ~lanes) {
    for (int lane : LanesOf(lanes))
      state.met[lane] = state.time;
    state.partners |= lanes;
    state.informed |= state.informed & lanes ? lanes : 0;
    return;
  }
  state.converged = state.time;
  state.partners = 0;
  if (std::exchange(state.informed, 0))
    std::swap(state.common, state.extended);
}

void Ordering::fence(const Warp &warp, const Instruction &in, LaneMask lanes) {
  WarpState &state = stateOf(warp);
  state.drained = state.time;
  if (in.op == Op::Fence && acquires(in.order))
    teach(warp, lanes, [](Clock &clock) { clock[View::Visible].join(clock[View::Observed]); });
  Knowledge passed = clockOf(warp, lanes)[View::Visible];
  passed.add(warp.indexInCluster(), ownStamp(warp, lanes));
  teach(warp, lanes, [&](Clock &clock) {
    if (in.op == Op::FenceProxyAsync && in.space != Space::Global)
      clock[View::ProxyShared].join(passed);
    if (in.op == Op::FenceProxyAsync && (in.space == Space::Global || in.space == Space::Generic))
      clock[View::ProxyGlobal].join(passed);
    for (Scope scope : {Scope::Cta, Scope::Cluster, Scope::Gpu})
      if (in.op == Op::Fence && releases(in.order) && scope <= in.scope)
        clock[fencedAt(scope)].join(passed);
  });
}

/// Each lane has its own groups, and waits for all but its last `left`.
void Ordering::awaitGroups(const Warp &warp, LaneMask lanes, const std::vector<Group> &groups,
                           uint64_t left, Stream stream) {
  for (LaneMask waiting = lanes; waiting;) {
    LaneMask alike = waiting;
    LaneMask first = laneBit(firstLane(waiting));
    uint64_t skipped = 0;
    auto group = groups.rbegin();
    for (; group != groups.rend(); ++group) {
      alike &= group->lanes & first ? group->lanes : ~group->lanes;
      if (group->lanes & first && skipped++ == left)
        break;
    }
    waiting &= ~alike;
    if (group == groups.rend())
      continue;
    uint32_t agent = agentOf(warp, stream);
    if (stream == Stream::CpAsync)
      stateOf(warp).lastAwaitedCpAsync = group->number;
    teach(warp, lanes, [&](Clock &clock) { addCompletion(clock, agent, {0, group->time, alike}); });
  }
}

void Ordering::onInstruction(const Warp &warp, const Instruction &in, LaneMask lanes) {
  WarpState &state = stateOf(warp);
  CtaState &cta = ctas[warp.cta().rank];
  state.current = &in;
  auto commit = [&](std::vector<Group> &groups, uint32_t time) {
    if (groups.size() == 2 * kGroupsKept)
      groups.erase(groups.begin(), groups.begin() + kGroupsKept);
    groups.push_back({lanes, time, groups.empty() ? 1 : groups.back().number + 1});
  };
  switch (in.op) {
  case Op::Fence:
  case Op::FenceProxyAsync:
    return fence(warp, in, lanes);
  case Op::FenceOther:
    for (auto &[address, mbarrier] : mbarriers)
      if (in.order == Order::Release && int(mbarrier.initialisation.warp) == warp.indexInCluster())
        mbarrier.isFenced = true;
    return;
  case Op::CpAsyncCommit:
    return commit(state.cpAsyncGroups, state.time);
  case Op::BulkCommit:
    return commit(state.bulkGroups, state.time);
  case Op::WgmmaCommit:
    return commit(state.wgmmaGroups, state.wgmmas);
  case Op::Wgmma:
    ++state.wgmmas;
    return;
  case Op::CpAsyncWait:
    if (in.has(Flag::WaitAll))
      commit(state.cpAsyncGroups, state.time);
    return awaitGroups(warp, lanes, state.cpAsyncGroups,
                       in.sources.empty() ? 0 : in.sources[0].value, Stream::CpAsync);
  case Op::BulkWait:
    if (!in.has(Flag::Read))
      awaitGroups(warp, lanes, state.bulkGroups, in.sources[0].value, Stream::BulkWrite);
    return awaitGroups(warp, lanes, state.bulkGroups, in.sources[0].value, Stream::BulkRead);
  case Op::WgmmaWait:
    return awaitGroups(warp, lanes, state.wgmmaGroups, in.sources[0].value, Stream::Wgmma);
  case Op::GridWait:
    cta.waited = true;
    return teach(warp, lanes,
                 [&](Clock &clock) { clock.finishedBelow = history.current().firstSerial; });
  case Op::GridLaunchDependents:
    cta.triggered = true;
    cta.triggeredBeforeWait |= clockOf(warp, lanes).finishedBelow < history.current().firstSerial;
    return;
  default:
    return;
  }
}

void Ordering::arriveAtBarrier(const Warp &warp, const BarrierEvent &event, BarrierState &barrier) {
  const Instruction &in = *stateOf(warp).current;
  auto isOwn = [&](const Record &arrival) { return int(arrival.warp) == warp.indexInCluster(); };
  // The card counts arrivals, whoever makes them, so each use must end before the next begins.
  bool isEarly = !event.awaitsAll && !hasSeenAll(warp, barrier.lastArrivals);
  if (std::ranges::any_of(barrier.arrivals, isOwn) ||
      (isEarly && std::ranges::any_of(barrier.lastArrivals, isOwn)))
    warp.fault("deadlock", in,
               concat(warp.describe(), " can arrive twice at barrier ", event.id,
                      " before the other side reaches it"));
  if (isEarly)
    warp.fault("race", in,
               concat(warp.describe(), " can arrive at barrier ", event.id, " while ",
                      history.describe(barrier.lastArrivals[0], 0), " still uses it at line ",
                      +barrier.lastArrivals[0].line));
  barrier.arrivals.push_back(eventOf(warp, in));
  releaseInto(barrier.clock, warp, kAllLanes);
  if (in.op != Op::BarArrive)
    barrier.waiting.push_back(warp.index());
}

void Ordering::onBarrier(const Warp &warp, const BarrierEvent &event) {
  CtaState &cta = ctas[warp.cta().rank];
  if (event.id == kClusterBarrier) {
    if (event.kind == BarrierEvent::Arrive) {
      const Instruction &in = *stateOf(warp).current;
      eventOf(warp, in);
      releaseInto(clusterArriving, warp, kAllLanes,
                  releases(in.order) ? std::nullopt : std::optional(View::FencedCluster));
    } else if (event.kind == BarrierEvent::Complete) {
      for (const CtaState &each : ctas)
        clusterArriving.join(each.exited);
      clusterCompleted = clusterArriving;
    } else {
      teach(warp, kAllLanes, [&](Clock &clock) { clock.join(clusterCompleted); });
    }
    return;
  }
  BarrierState &barrier = cta.barriers[event.id];
  if (event.kind == BarrierEvent::Arrive)
    arriveAtBarrier(warp, event, barrier);
  if (event.kind != BarrierEvent::Complete)
    return;
  if (event.awaitsAll)
    barrier.clock.join(cta.exited);
  // The barrier's clock already holds all that each waiting warp knew.
  for (int index : barrier.waiting)
    stateOf(warp.cta().warps[index]).common = barrier.clock;
  barrier.clock.clear();
  barrier.waiting.clear();
  std::swap(barrier.lastArrivals, barrier.arrivals);
  barrier.arrivals.clear();
}

void Ordering::passMbarrier(const Warp &warp, const Instruction &in, const MbarrierEvent &event,
                            const MbarrierState &mbarrier) {
  if (event.phase == 0)
    return;
  // A parity cannot tell a phase from the one two before it. Unless the phase between is known to
  // be over, the wait could have passed at once, and so it orders nothing.
  Record between{
      .cluster = clusterSerial, .time = mbarrier.completions - 1, .agent = mbarrier.agent};
  if (in.has(Flag::Parity) && event.phase >= 2 &&
      !precedes(between, 0, View::Reached, warp, stateOf(warp).informed) &&
      !hasSeenAll(warp, mbarrier.arrivals[2])) {
    stateOf(warp).unsafeWaitLine = in.line;
    return;
  }
  if (reads(grid.kernel.code[in.index + 1], in.results[0]))
    return acquirePhase(warp, in, event.lanes, mbarrier.completed);
  std::erase_if(untestedWaits, [&](UntestedWait &wait) {
    return wait.warp == &warp && wait.instruction->results[0].id == in.results[0].id &&
           (wait.lanes &= ~event.lanes) == 0;
  });
  untestedWaits.push_back({&warp, &in, event.lanes, mbarrier.completed});
}

void Ordering::acquirePhase(const Warp &warp, const Instruction &in, LaneMask lanes,
                            const Clock &completed) {
  teach(warp, lanes, [&](Clock &clock) {
    if (acquires(in.order))
      return clock.join(completed);
    Knowledge visible = clock[View::Visible];
    clock.join(completed);
    clock[View::Observed].join(completed[View::Visible]);
    clock[View::Visible] = std::move(visible);
  });
}

void Ordering::noteTests(const Warp &warp, const Instruction &in) {
  std::erase_if(untestedWaits, [&](const UntestedWait &wait) {
    bool isTested = wait.warp == &warp && reads(in, wait.instruction->results[0]);
    if (isTested)
      acquirePhase(warp, *wait.instruction, wait.lanes, wait.completed);
    return isTested;
  });
}

int Ordering::untestedWaitOf(const Warp &warp) const {
  auto found = std::ranges::find(untestedWaits, &warp, &UntestedWait::warp);
  return found == untestedWaits.end() ? 0 : found->instruction->line;
}

void Ordering::onMbarrier(Warp &warp, const Instruction &in, const MbarrierEvent &event) {
  MbarrierState &mbarrier = mbarriers[event.address];
  Record now = eventOf(warp, in);
  now.lanes = event.lanes;
  if (event.kind == MbarrierEvent::Init) {
    mbarrier = {mbarrier.agent ? mbarrier.agent : agents++, mbarrier.completions, now};
    return;
  }
  const Record &initialisation = mbarrier.initialisation;
  if (!precedes(initialisation, initialisation.lanes,
                mbarrier.isFenced ? View::Reached : View::Visible, warp, event.lanes))
    warp.fault("race", in,
               concat(warp.describe(firstLane(event.lanes)), " uses the mbarrier at ",
                      describeShared(warp.cluster(), event.address),
                      " with nothing ordering it after its "
                      "initialisation by ",
                      history.describe(initialisation, initialisation.lanes), " at line ",
                      +initialisation.line));
  bool isRemote = rankOf(event.address) != warp.cta().rank;
  if (event.kind == MbarrierEvent::Pass) {
    passMbarrier(warp, in, event, mbarrier);
  } else if (event.kind == MbarrierEvent::Bytes) {
    releaseInto(mbarrier.arriving, warp, event.lanes);
    completeWith(now, event.address);
    mbarrier.arrivals[0].push_back(now);
  } else if (event.kind == MbarrierEvent::Arrive) {
    requireAlive(warp, in, now, event.address, firstLane(event.lanes));
    Scope needed = isRemote ? Scope::Cluster : Scope::Cta;
    bool isRelease = releases(in.order) && in.scope >= needed;
    releaseInto(mbarrier.arriving, warp, event.lanes,
                isRelease ? std::nullopt : std::optional(fencedAt(needed)), /*awaitsLoads=*/false);
    if (in.op == Op::CpAsyncArrive)
      addCompletion(mbarrier.arriving, agentOf(warp, Stream::CpAsync), {0, now.time, event.lanes});
    mbarrier.arrivals[0].push_back(now);
  }
}

void Ordering::onPhase(uint32_t address) {
  MbarrierState &mbarrier = mbarriers.at(address);
  ++mbarrier.completions;
  addCompletion(mbarrier.arriving, mbarrier.agent, {mbarrier.completions, mbarrier.completions, 0});
  mbarrier.completed = mbarrier.arriving;
  std::ranges::rotate(mbarrier.arrivals, mbarrier.arrivals.end() - 1);
  mbarrier.arrivals[0].clear();
}

void Ordering::requireAlive(Warp &warp, const Instruction &in, const Record &access,
                            uint32_t address, int lane) {
  int rank = rankOf(address);
  bool isRemote = rank != warp.cta().rank;
  if (isRemote) {
    const Cta &target = warp.cluster().ctas[rank];
    bool hasStarted = std::ranges::any_of(target.warps, [&](const Warp &other) {
      Record first{.cluster = clusterSerial, .time = 1, .agent = uint64_t(other.indexInCluster())};
      return precedes(first, 0, View::Reached, warp, stateOf(warp).informed);
    });
    if (!hasStarted || target.liveWarps == 0)
      warp.fault(
          "race", in,
          concat(warp.describe(lane), " reaches shared address ", hex(offsetOf(address)), " of ",
                 target.describe(),
                 hasStarted ? ", which has exited" : ", which is not known to have started"));
  }
  if (isRemote || access.is(Record::Async))
    ctas[rank].visitors[access.agent] = {access, address};
}

void Ordering::onExit(const Warp &warp, const Instruction &in) {
  CtaState &cta = ctas[warp.cta().rank];
  // Its lanes may have left at different times, so all that any of them knew counts.
  onConverge(warp, kAllLanes);
  eventOf(warp, in);
  releaseInto(cta.exited, warp, kAllLanes);
  if (warp.cta().liveWarps != 0)
    return;
  history.noteCta(cta.triggered, cta.waited && !cta.triggeredBeforeWait);
  stateOf(warp).common = cta.exited;
  for (const auto &[agent, last] : cta.visitors) {
    const auto &[visitor, address] = last;
    if (!precedes(visitor, 0, View::Reached, warp, 0))
      throw FaultError(
          {visitor.is(Record::Async) ? "async-in-flight" : "race", int(visitor.line),
           grid.kernel.name,
           concat(warp.cta().describe(), " can exit at line ", in.line, " while ",
                  visitor.is(Record::Async) ? "a copy" : "an access", " by ",
                  history.describe(visitor, visitor.shift == Record::kAnyByte ? visitor.lanes : 0),
                  " still uses its shared address ", hex(offsetOf(address)))});
  }
}

void Ordering::passThroughFlags(const Warp &warp, const Instruction &in,
                                const MemoryAccess &access) {
  bool writes = access.kind != MemoryAccess::Load;
  bool observes = access.kind == MemoryAccess::Load || in.op == Op::Atom;
  std::vector<uint64_t> addresses;
  for (int lane : LanesOf(access.lanes))
    for (uint32_t offset = 0; offset < access.bytes; offset += access.bytes / in.count)
      if (addresses.empty() || addresses.back() != access.addresses[lane] + offset)
        addresses.push_back(access.addresses[lane] + offset);
  auto forEachKey = [&](Scope scope, auto visit) {
    bool isShared = access.space == Space::Shared;
    for (uint64_t address : addresses)
      visit(FlagKey{isShared ? ~address : address, scope,
                    scope == Scope::Gpu && !isShared ? 0 : clusterSerial,
                    scope == Scope::Cta ? warp.cta().rank : 0});
  };
  // Taken first: what a read-modify-write acquires, it passes on through the flag's own log.
  std::array<std::shared_ptr<Clock>, 3> released;
  const Clock &own = clockOf(warp, access.lanes);
  Scope widest = std::min(in.scope, Scope::Gpu);
  for (Scope scope : {Scope::Cta, Scope::Cluster, Scope::Gpu}) {
    bool isRelease = releases(in.order) && scope == widest;
    bool isImplied = releases(in.order) && scope < widest;
    if (!writes || isImplied || (!isRelease && own[fencedAt(scope)].empty()))
      continue;
    released[int(scope)] = std::make_shared<Clock>();
    releaseInto(*released[int(scope)], warp, access.lanes,
                isRelease ? std::nullopt : std::optional(fencedAt(scope)));
  }
  Clock observed;
  for (Scope scope : {Scope::Cta, Scope::Cluster, Scope::Gpu}) {
    if (!history.hasFlags() && !released[int(scope)])
      continue;
    forEachKey(scope, [&](const FlagKey &key) {
      if (observes)
        history.observe(key, observed, acquires(in.order) ? View::Visible : View::Observed);
      if (access.kind == MemoryAccess::Store)
        history.resetFlag(key);
      if (released[int(scope)])
        history.release(key, clusterSerial, released[int(scope)]);
    });
  }
  if (!observed[View::Visible].empty() || !observed[View::Observed].empty())
    teach(warp, access.lanes, [&](Clock &clock) { clock.join(observed); });
}

} // namespace kix::sim
