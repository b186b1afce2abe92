// A warp's registers and control flow: divergence, reconvergence and exit.
#include "Handlers.h"

namespace kix::sim {
namespace {

/// Shared memory is allotted in multiples of this.
constexpr uint32_t kSharedUnit = 128;

bool hasMemberMask(Op op) { return (op >= Op::Shfl && op <= Op::Elect) || op == Op::WarpSync; }

bool isBarrier(Op op) { return op >= Op::BarSync && op <= Op::ClusterWait; }

/// Whether all lanes must execute this very instruction together.
bool isAligned(Op op) {
  return classOf(op) == OpClass::Tensor || op == Op::Movmatrix || op == Op::Ldmatrix ||
         op == Op::Stmatrix || op == Op::TensormapCopy || op == Op::Setmaxnreg;
}

Dim3 unflatten(int64_t index, const Dim3 &extent) {
  return {index % extent[0], index / extent[0] % extent[1], index / extent[0] / extent[1]};
}

/// The value that all of a warp's lanes share.
uint64_t uniformValue(const Warp &warp, const Preset &preset) {
  const Grid &grid = warp.grid();
  const Launch &launch = grid.launch;
  const Cta &cta = warp.cta();
  uint32_t axis = preset.detail;
  uint32_t sharedBase = (cta.rank << kRankShift) + kSharedStart;
  switch (preset.special) {
  case Special::Ntid:
    return launch.block[axis];
  case Special::Ctaid:
    return cta.id[axis];
  case Special::Nctaid:
    return launch.grid[axis];
  case Special::Clusterid:
    return cta.id[axis] / launch.cluster[axis];
  case Special::Nclusterid:
    return launch.grid[axis] / launch.cluster[axis];
  case Special::ClusterCtaid:
    return cta.id[axis] % launch.cluster[axis];
  case Special::ClusterNctaid:
    return launch.cluster[axis];
  case Special::ClusterCtarank:
    return cta.rank;
  case Special::ClusterNctarank:
    return grid.ctasPerCluster;
  case Special::IsExplicitCluster:
    return grid.ctasPerCluster > 1 || grid.kernel.explicitCluster;
  case Special::Warpid:
    return warp.index();
  case Special::Nwarpid:
    return 64;
  case Special::Smid:
    return (cta.cluster->index * grid.ctasPerCluster + cta.rank) % grid.sms;
  case Special::Nsmid:
    return grid.sms;
  case Special::DynamicSharedSize:
    return launch.shared;
  case Special::TotalSharedSize:
  case Special::AggregateSharedSize:
    return (grid.sharedBytes + kSharedUnit - 1) / kSharedUnit * kSharedUnit +
           (preset.special == Special::AggregateSharedSize ? kSharedStart : 0);
  case Special::StaticShared:
    return sharedBase + preset.detail;
  case Special::DynamicShared:
    return sharedBase + grid.kernel.staticSharedBytes + preset.detail;
  default:
    return 1;
  }
}

uint64_t laneValue(const Warp &warp, const Preset &preset, int lane, uint64_t uniform) {
  LaneMask below = laneBit(lane) - 1;
  switch (preset.special) {
  case Special::Tid: {
    const Dim3 &block = warp.grid().launch.block;
    int thread = warp.index() * kLanes + lane;
    if (block[1] * block[2] == 1)
      return preset.detail == 0 ? thread : 0;
    return unflatten(thread, block)[preset.detail];
  }
  case Special::Laneid:
    return lane;
  case Special::LanemaskEq:
    return laneBit(lane);
  case Special::LanemaskLe:
    return below | laneBit(lane);
  case Special::LanemaskLt:
    return below;
  case Special::LanemaskGe:
    return ~below;
  case Special::LanemaskGt:
    return ~(below | laneBit(lane));
  default:
    return uniform;
  }
}

LaneMask membersOf(const Warp &warp, const Instruction &in, LaneMask lanes) {
  if (!hasMemberMask(in.op))
    return kAllLanes;
  const Operand &mask = in.sources.back();
  if (mask.kind == Operand::Constant && (lanes & ~mask.value) == 0)
    return mask.value;
  LaneMask members = 0;
  for (int lane : LanesOf(lanes)) {
    LaneMask own = warp.value(mask, lane);
    if (!(own & laneBit(lane)))
      warp.fault("illegal-instruction", in,
                 concat(warp.describe(lane), " is not in its own member mask ", hex(own)));
    members |= own;
  }
  return members;
}

} // namespace

uint64_t Observer::cycles(const Warp &warp) { return 4 * warp.instructionsExecuted(); }

void Executor::start(Warp &warp, Cta &cta, int index) {
  const Grid &grid = cta.cluster->grid;
  const Kernel &kernel = grid.kernel;
  Warp fresh;
  fresh.registers = std::move(warp.registers);
  fresh.predicates = std::move(warp.predicates);
  fresh.paths = std::move(warp.paths);
  warp = std::move(fresh);
  warp.owner = &cta;
  warp.indexInCta = index;
  warp.code = kernel.code.data();
  warp.constants = kernel.constants.data();
  warp.registers.assign(size_t{kernel.registerSlots} * kLanes, 0);
  warp.predicates.assign(kernel.predicateSlots, 0);
  warp.local.assign(size_t{kernel.localBytes} * kLanes, 0xff);
  warp.live = kAllLanes >> std::max(0, (index + 1) * kLanes - grid.threadsPerCta);
  warp.paths.assign(1, {0, warp.live});
  warp.registerBudget = (grid.launch.registers + 7) / 8 * 8;
  for (const Preset &preset : kernel.presets) {
    uint64_t uniform = uniformValue(warp, preset);
    for (int lane = 0; lane < kLanes; ++lane)
      warp.setValue(preset.target, lane, laneValue(warp, preset, lane, uniform));
  }
}

void Executor::reorderPaths(Warp &warp) {
  using Path = Warp::Path;
  std::vector<Path> &paths = warp.paths;
  for (size_t index = 0; index < paths.size(); ++index) {
    for (size_t other = 0; other < index && paths[index].lanes; ++other) {
      if (paths[other].pc == paths[index].pc && paths[other].lanes) {
        paths[other].lanes |= std::exchange(paths[index].lanes, 0);
        paths[other].state = Path::Ready;
      }
    }
  }
  std::erase_if(paths, [](const Path &path) { return path.lanes == 0; });
  if (std::ranges::find(paths, Path::Ready, &Path::state) == paths.end())
    for (Path &path : paths)
      if (path.state == Path::Yielded)
        path.state = Path::Ready;
  std::ranges::sort(paths, std::greater(), [&](const Path &path) {
    return std::pair(path.state, warp.code[path.pc].rank);
  });
}

/// Finds the lanes that the current path must meet at `in`. If some are missing, parks the path.
bool Executor::gather(Warp &warp, const Instruction &in) {
  using Path = Warp::Path;
  Path &current = warp.paths.back();
  LaneMask needed = membersOf(warp, in, current.lanes) & warp.live;
  LaneMask present = current.lanes;
  warp.party.assign(1, current);
  for (size_t round = 0; needed & ~present && !isAligned(in.op) && round < 2; ++round) {
    for (const Path &path : warp.paths) {
      const Instruction &theirs = warp.code[path.pc];
      if (path.state != Path::Gathering || !(path.lanes & needed & ~present) ||
          theirs.op != in.op || theirs.mode != in.mode || theirs.combine != in.combine)
        continue;
      LaneMask members = membersOf(warp, theirs, path.lanes) & warp.live;
      if (!(members & present))
        continue;
      needed |= members;
      present |= path.lanes;
      warp.party.push_back(path);
    }
  }
  if (!(needed & ~present))
    return true;
  warp.party.clear();
  warp.waiting = {Wait::Lanes, needed & ~present, &in};
  current.state = Path::Gathering;
  reorderPaths(warp);
  return false;
}

void Executor::branch(Warp &warp, const Instruction &in, LaneMask lanes) {
  Warp::Path &path = warp.paths.back();
  // What a compiler leaves of a loop that polls a plain variable.
  warp.repeatedPoll = in.op == Op::Bra && in.targets[0] == in.index;
  if (in.op == Op::Bra && lanes == path.lanes) {
    path.pc = in.targets[0];
    return;
  }
  path.lanes &= ~lanes;
  ++path.pc;
  if (in.op == Op::Bra)
    return warp.paths.push_back({in.targets[0], lanes});
  for (int lane : LanesOf(lanes)) {
    uint32_t index = warp.value(in.sources[0], lane);
    if (index >= in.targets.size())
      warp.fault("illegal-instruction", in,
                 concat(warp.describe(lane), " takes target ", index, " of ", in.targets.size()));
    warp.paths.push_back({in.targets[index], laneBit(lane)});
  }
}

void Executor::exit(Warp &warp, const Instruction &in, LaneMask lanes) {
  warp.paths.back().lanes &= ~lanes;
  ++warp.paths.back().pc;
  warp.live &= ~lanes;
  for (Warp::Path &path : warp.paths)
    if (path.state == Warp::Path::Gathering)
      path.state = Warp::Path::Ready;
  reorderPaths(warp);
  if (warp.live)
    return;
  --warp.cta().liveWarps;
  --warp.cluster().liveWarps;
  warp.cluster().observer.onExit(warp, in);
  leaveBarriers(warp);
}

/// The step of an instruction that may wait for other lanes or block.
Step Executor::stepWithCare(Warp &warp, const Instruction &in, LaneMask lanes) {
  using Path = Warp::Path;
  bool converges = hasMemberMask(in.op) || isBarrier(in.op) || isAligned(in.op);
  warp.party.clear();
  if (converges) {
    // Lanes whose guard is false go ahead, and the rest try again.
    if (Path &path = warp.paths.back(); lanes != path.lanes) {
      Path ahead{path.pc + 1, std::exchange(path.lanes, lanes) & ~lanes};
      warp.paths.push_back(ahead);
      reorderPaths(warp);
      return warp.step();
    }
    if (!gather(warp, in))
      return warp.step();
    for (const Path &path : warp.party)
      lanes |= path.lanes;
  }
  warp.waiting = obstacleTo(warp, in, lanes);
  if (warp.waiting.kind != Wait::None)
    return Step::Blocked;

  Observer &observer = warp.cluster().observer;
  if (converges)
    observer.onConverge(warp, lanes);
  if (warp.party.size() <= 1)
    observer.onInstruction(warp, in, lanes);
  else
    for (const Path &path : warp.party)
      observer.onInstruction(warp, warp.code[path.pc], path.lanes);
  in.execute(warp, in, lanes);
  for (Path &path : warp.paths)
    if (path.lanes & lanes)
      path = {path.pc + 1, path.lanes};
  ++warp.executed;
  if (warp.paths.size() > 1)
    reorderPaths(warp);
  return std::exchange(warp.repeatedPoll, false) ? Step::Polled : Step::Executed;
}

Step Warp::step() {
  if (barrierInstruction && !Executor::passBarrier(*this))
    return Step::Blocked;
  if (live == 0)
    return Step::Exited;
  Path &path = paths.back();
  if (path.state != Path::Ready)
    return Step::Blocked;
  const Instruction &in = code[path.pc];
  LaneMask lanes = in.guard.kind == Operand::None ? path.lanes : path.lanes & predicate(in.guard);
  cluster().executed[in.index] |= lanes != 0;
  bool isPlain = in.op < Op::Shfl || (in.op >= Op::Ld && in.op <= Op::Red) || in.op >= Op::Bra;
  if (lanes && !isPlain)
    return Executor::stepWithCare(*this, in, lanes);

  waiting.kind = Wait::None;
  cluster().observer.onInstruction(*this, in, lanes);
  ++executed;
  if (lanes == 0) {
    ++path.pc;
  } else if (in.op == Op::Bra || in.op == Op::Brx) {
    Executor::branch(*this, in, lanes);
  } else if (in.op == Op::Exit) {
    Executor::exit(*this, in, lanes);
  } else if (in.op == Op::Trap) {
    trap(in, firstLane(lanes));
  } else {
    in.execute(*this, in, lanes);
    ++path.pc;
  }
  if (paths.size() > 1)
    Executor::reorderPaths(*this);
  return std::exchange(repeatedPoll, false) ? Step::Polled : Step::Executed;
}

const Instruction *Warp::next() const { return live ? &code[paths.back().pc] : nullptr; }

bool Warp::yield() {
  if (barrierInstruction || paths.size() < 2 || paths[paths.size() - 2].state == Path::Gathering)
    return false;
  paths.back().state = Path::Yielded;
  Executor::reorderPaths(*this);
  return true;
}

void Executor::notePoll(Warp &warp, const Instruction &in, uint64_t seen) {
  for (auto &[index, last] : warp.polls) {
    if (index == in.index) {
      warp.repeatedPoll = std::exchange(last, seen) == seen;
      return;
    }
  }
  warp.polls.emplace_back(in.index, seen);
}

std::string Warp::describe(int lane) const {
  if (lane < 0)
    return concat("warp ", indexInCta, " of ", owner->describe());
  return concat("thread ", indexInCta * kLanes + lane, " (warp ", indexInCta, ") of ",
                owner->describe());
}

void Warp::trap(const Instruction &instruction, int lane) const {
  if (instruction.has(Flag::TooDeep))
    throw InputError("kernel.ptx:", instruction.line, ": ", describe(lane),
                     " recurses deeper than the simulator follows");
  fault("trap", instruction, describe(lane) + " executes a trap");
}

void Warp::fault(const std::string &kind, const Instruction &instruction,
                 const std::string &message) const {
  throw FaultError({kind, instruction.line, grid().kernel.name, message});
}

} // namespace kix::sim
