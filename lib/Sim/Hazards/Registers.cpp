#include "Registers.h"

#include "../Execute/Handlers.h"

namespace kix::sim {
namespace {

constexpr uint32_t kWrittenByWgmma = UINT32_MAX;

/// ptxas removes these, or sinks them to where their results are used, so they wait for no load.
bool onlyForwards(Op op) { return op <= Op::CvtPack || op == Op::Prmt; }

} // namespace

Registers::Registers(const Grid &grid, Ordering &ordering)
    : grid(grid), ordering(ordering),
      isNeeded(std::ranges::any_of(grid.kernel.code, [](const Instruction &in) {
        return in.op == Op::Wgmma || in.op == Op::MbarrierArrive || in.op == Op::CpAsyncArrive;
      })) {}

void Registers::start() {
  if (!isNeeded)
    return;
  warps.assign(size_t(grid.warpsPerCta) * grid.ctasPerCluster, {});
  states.assign(warps.size() * grid.kernel.registerCount, {});
}

void Registers::report(const Warp &warp, const Instruction &in, LaneMask lanes, uint32_t wgmma,
                       const char *what) {
  const WarpState &state = warps[warp.indexInCluster()];
  warp.fault("async-in-flight", in,
             concat(in.form, " by ", warp.describe(firstLane(lanes)), " ", what,
                    " the wgmma at line ", state.lines[wgmma - state.completed - 1],
                    ", which no wgmma.wait_group has completed"));
}

void Registers::issueWgmma(const Warp &warp, const Instruction &in, WarpState &state,
                           State *registers) {
  // A compiler may sink a register's write below the fence, and ptxas makes up for that. So only
  // a group with no fence at all is held to the rule.
  for (uint32_t id : in.writes)
    if (!state.isFenced && registers[id].fencesBeforeWrite == state.fences)
      warp.fault("async-in-flight", in,
                 warp.describe() +
                     " issues a wgmma with no wgmma.fence after its accumulators were written");
  ++state.issued;
  state.lines.push_back(in.line);
  for (const Operand &operand : std::span(in.sources).first(in.has(Flag::RegisterA) ? 4 : 0)) {
    if (!operand.isVariable())
      continue;
    State &a = registers[operand.id];
    if (a.accumulatedBy > state.completed)
      report(warp, in, kAllLanes, a.accumulatedBy, "reads an accumulator of");
    if (!state.isFenced && a.fencesBeforeWrite == state.fences)
      warp.fault("async-in-flight", in,
                 warp.describe() +
                     " issues a wgmma with no wgmma.fence after its A registers were written");
    a.readBy = state.issued;
    if (a.originalVersion && registers[a.original].version == a.originalVersion)
      registers[a.original].copyReadBy = state.issued;
  }
  uint32_t lastLoad = 0;
  for (uint32_t id : in.reads)
    lastLoad = std::max(lastLoad, registers[id].loadTime);
  ordering.drainLoads(warp, lastLoad);
  for (uint32_t id : in.writes)
    registers[id] = {.accumulatedBy = state.issued,
                     .fencesBeforeWrite = kWrittenByWgmma,
                     .version = registers[id].version + 1};
}

void Registers::track(const Warp &warp, const Instruction &in, LaneMask lanes) {
  WarpState &state = warps[warp.indexInCluster()];
  State *registers = &states[size_t{grid.kernel.registerCount} * warp.indexInCluster()];
  switch (in.op) {
  case Op::Wgmma:
    return issueWgmma(warp, in, state, registers);
  case Op::WgmmaFence:
    ++state.fences;
    state.isFenced = true;
    return;
  case Op::WgmmaCommit:
    state.isFenced = false;
    return state.groups.push_back(state.issued);
  case Op::WgmmaWait:
    for (; state.groups.size() > in.sources[0].value; state.groups.pop_front())
      for (; state.completed < state.groups.front(); ++state.completed)
        state.lines.pop_front();
    return;
  default:
    break;
  }
  // A move between registers only renames a value: ptxas gives both one register.
  bool isRename = in.op == Op::Mov && in.sources[0].isVariable() && in.sources.size() == 1;
  State written{.fencesBeforeWrite = state.fences};
  if (isRename) {
    written = registers[in.sources[0].id];
    written.readBy = written.copyReadBy = 0;
    if (!written.originalVersion)
      std::tie(written.original, written.originalVersion) =
          std::pair(in.sources[0].id, written.version);
  }
  for (uint32_t id : in.reads) {
    if (registers[id].accumulatedBy > state.completed && !isRename)
      report(warp, in, lanes, registers[id].accumulatedBy, "reads an accumulator of");
    written.loadTime = std::max(written.loadTime, registers[id].loadTime);
  }
  if (written.loadTime && !onlyForwards(in.op))
    ordering.drainLoads(warp, std::exchange(written.loadTime, 0));
  for (uint32_t id : in.writes) {
    State &target = registers[id];
    bool isSameValue =
        isRename && ((target.original == written.original &&
                      target.originalVersion == written.originalVersion) ||
                     (id == written.original && target.version == written.originalVersion));
    if (isSameValue)
      continue;
    if (target.accumulatedBy > state.completed && in.op != Op::Mov)
      report(warp, in, lanes, target.accumulatedBy, "overwrites an accumulator of");
    if (target.readBy > state.completed)
      report(warp, in, lanes, target.readBy, "overwrites an A register of");
    if (target.copyReadBy > state.completed && classOf(in.op) == OpClass::Memory)
      report(warp, in, lanes, target.copyReadBy, "loads into what ptxas may make an A register of");
    written.version = target.version + 1;
    target = written;
  }
}

void Registers::onSharedLoad(const Warp &warp, const Instruction &in, uint32_t time) {
  if (isNeeded)
    for (uint32_t id : in.writes)
      states[size_t{grid.kernel.registerCount} * warp.indexInCluster() + id].loadTime = time;
}

} // namespace kix::sim
