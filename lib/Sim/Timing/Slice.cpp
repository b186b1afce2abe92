#include "Slice.h"

namespace kix::sim::timing {
namespace {

bool isProduct(const Instruction &in) { return in.op == Op::Mma || in.op == Op::Wgmma; }

/// Registers that hold tensor data, which is never worth tracking through shared memory.
std::vector<bool> findData(const Flow &flow) {
  std::vector<bool> data(flow.kernel.registerCount);
  for (const Instruction &in : flow.kernel.code) {
    bool loadsVector = in.op == Op::Ld && mayBeGlobal(in.space) && in.count > 1;
    bool computesFloat = isFloat(in.type) && in.op != Op::Mov;
    if (isProduct(in) || in.op == Op::Ldmatrix || loadsVector || computesFloat)
      for (uint32_t id : in.writes)
        data[id] = true;
  }
  flow.spreadForward(data, [](const Instruction &in) { return classOf(in.op) < OpClass::Memory; });
  return data;
}

class Slicer {
public:
  Slicer(const Flow &flow, std::vector<bool> &runs)
      : flow(flow), runs(runs), needed(flow.kernel.registerCount), data(findData(flow)) {}

  void markRuns() {
    for (const Instruction &in : flow.kernel.code)
      needOperands(in);
    while (!pending.empty()) {
      uint32_t id = pending.back();
      pending.pop_back();
      for (uint32_t writer : flow.writers[id])
        run(flow.kernel.code[writer]);
    }
  }

private:
  void need(uint32_t id) {
    if (!needed[id])
      pending.push_back(id);
    needed[id] = true;
  }
  void need(const Operand &operand) {
    if (operand.isVariable())
      need(operand.id);
  }

  /// What the tracer itself reads.
  void needOperands(const Instruction &in) {
    if (isPure(in) || classOf(in.op) <= OpClass::Collective || in.op == Op::Mma)
      return;
    need(in.guard);
    for (const Address &address : in.addresses)
      need(address.base);
    bool movesRegisters = classOf(in.op) == OpClass::Memory || in.op == Op::StAsync ||
                          in.op == Op::RedAsync || in.op == Op::Wgmma;
    if (!movesRegisters)
      for (const Operand &source : in.sources)
        need(source);
    if (in.op == Op::TensormapReplace || in.op == Op::TensormapCopy) {
      trackStores(Space::Shared);
      run(in);
    }
  }

  void run(const Instruction &in) {
    if (runs[in.index])
      return;
    runs[in.index] = true;
    if (isProduct(in) || in.op == Op::Ldmatrix)
      return;
    for (uint32_t id : in.reads)
      need(id);
    if (in.op != Op::Ld && in.op != Op::Atom)
      return;
    if (isShared(in.space) || in.space == Space::Generic)
      trackStores(Space::Shared);
    if (in.space == Space::Local || in.space == Space::Generic)
      trackStores(Space::Local);
  }

  void trackStores(Space space) {
    if (!tracked.insert(space).second)
      return;
    for (const Instruction &in : flow.kernel.code) {
      bool stores = in.op == Op::St || in.op == Op::Atom || in.op == Op::Red ||
                    in.op == Op::StAsync || in.op == Op::RedAsync;
      bool reaches = in.space == Space::Generic ||
                     (space == Space::Local ? in.space == space : isShared(in.space));
      bool storesData = std::ranges::any_of(in.sources, [&](const Operand &source) {
        return source.isVariable() && data[source.id];
      });
      if (stores && reaches && (!storesData || in.space == Space::Local))
        run(in);
    }
  }

  const Flow &flow;
  std::vector<bool> &runs;
  std::vector<bool> needed;
  std::vector<bool> data;
  std::vector<uint32_t> pending;
  std::set<Space> tracked;
};

/// The older way to poll: atomicAdd(flag, 0).
bool isAtomicRead(const Instruction &in) {
  return in.op == Op::Atom && (in.combine == Combine::Add || in.combine == Combine::Or) &&
         !in.sources[0].isVariable() && in.sources[0].value == 0;
}

bool comparesIntegers(const Instruction &in) { return in.op == Op::Setp && !isFloat(in.type); }

std::vector<int8_t> findPollTests(const Flow &flow) {
  std::vector<bool> polled(flow.kernel.registerCount);
  for (const Instruction &in : flow.kernel.code)
    if (polls(in))
      for (uint32_t id : in.writes)
        polled[id] = true;
  flow.spreadForward(polled, [](const Instruction &in) {
    return classOf(in.op) < OpClass::Memory && !isFloat(in.type) && in.op != Op::Setp &&
           in.op != Op::Selp;
  });
  std::vector<int8_t> sources(flow.kernel.code.size(), -1);
  for (const Instruction &in : flow.kernel.code)
    if (comparesIntegers(in))
      for (int8_t source : {1, 0})
        if (in.sources[source].isVariable() && polled[in.sources[source].id])
          sources[in.index] = source;
  return sources;
}

/// Follows a loop's exit condition back, through a sentinel or a broadcast if need be.
void findExitTests(const Flow &flow, int loop, uint32_t id, int depth, Slice &slice) {
  for (uint32_t writer : flow.writers[id]) {
    const Instruction &in = flow.kernel.code[writer];
    if (flow.loopOf(in) != loop || classOf(in.op) > OpClass::Collective)
      continue;
    if (comparesIntegers(in) && slice.exitTestOf[writer] < 0) {
      slice.exitTestOf[writer] = int(slice.exitTests.size());
      slice.exitTests.push_back(loop);
    }
    bool selects = in.type == Type::Pred || in.op == Op::Setp || in.op == Op::Selp ||
                   in.op == Op::Mov || in.op == Op::Shfl;
    if (selects && depth > 0)
      for (uint32_t source : in.reads)
        findExitTests(flow, loop, source, depth - 1, slice);
  }
}

/// Whether another warp, or another CTA, would notice if trips went missing.
bool keepsCount(const Instruction &in) {
  bool named = in.op == Op::BarArrive || (in.op == Op::BarSync && in.sources.size() > 1);
  return named || in.op == Op::Atom || (in.op >= Op::ClusterArrive && in.op < Op::Fence) ||
         in.op == Op::StAsync || in.op == Op::RedAsync || in.op == Op::CpAsyncArrive;
}

class CounterFinder {
public:
  CounterFinder(const Flow &flow, int loop) : flow(flow), loop(loop) {}

  std::optional<std::vector<Slice::Counter>> find(const Slice &slice) {
    std::vector<Slice::Counter> counters;
    for (uint32_t id : flow.blocks[flow.loops[loop].header].liveIn)
      if (std::optional<Slice::Counter> counter = asCounter(id))
        counters.push_back(*counter);
    bool ends = false;
    for (uint32_t block : flow.loops[loop].blocks) {
      for (uint32_t index = flow.blocks[block].first; index <= flow.blocks[block].last; ++index) {
        const Instruction &in = flow.kernel.code[index];
        if (keepsCount(in))
          return std::nullopt;
        if (slice.exitTestOf[index] >= 0 && flow.loopOf(in) == loop)
          ends |= followsCounter(in.sources[0]) || followsCounter(in.sources[1]);
      }
    }
    return ends ? std::optional(counters) : std::nullopt;
  }

private:
  std::vector<const Instruction *> writersInLoop(const Operand &operand) const {
    std::vector<const Instruction *> inside;
    if (operand.isVariable())
      for (uint32_t writer : flow.writers[operand.id])
        if (flow.contains(loop, flow.loopOf(flow.kernel.code[writer])))
          inside.push_back(&flow.kernel.code[writer]);
    return inside;
  }

  /// The one instruction that sets the register on each trip, seen through a copy.
  const Instruction *updateOf(const Operand &operand, bool throughCopy = true) const {
    std::vector<const Instruction *> writers = writersInLoop(operand);
    if (writers.size() != 1 || isGuarded(*writers[0]) || flow.loopOf(*writers[0]) != loop)
      return nullptr;
    return writers[0]->op == Op::Mov && throughCopy ? updateOf(writers[0]->sources[0], false)
                                                    : writers[0];
  }

  std::optional<Slice::Counter> asCounter(uint32_t id) {
    const Instruction *update = updateOf({.kind = Operand::Register, .id = id});
    if (!update || update->op != Op::Add || isFloat(update->type))
      return std::nullopt;
    for (int side : {0, 1}) {
      const Operand &value = update->sources[side], &step = update->sources[1 - side];
      if (value.isVariable() && value.id == id && writersInLoop(step).empty()) {
        ids.insert(id);
        return Slice::Counter{value, step};
      }
    }
    return std::nullopt;
  }

  bool followsCounter(const Operand &operand, int depth = 2) const {
    if (operand.isVariable() && ids.contains(operand.id))
      return true;
    const Instruction *update = updateOf(operand);
    return update && depth > 0 && (update->op == Op::Add || update->op == Op::Cvt) &&
           std::ranges::any_of(update->sources, [&](const Operand &source) {
             return followsCounter(source, depth - 1);
           });
  }

  const Flow &flow;
  int loop;
  std::set<uint32_t> ids;
};

} // namespace

bool polls(const Instruction &in) {
  bool locks = in.op == Op::Atom && (in.combine == Combine::Cas || in.combine == Combine::Exch);
  return mayBeGlobal(in.space) &&
         (locks || isAtomicRead(in) || (in.op == Op::Ld && in.order != Order::Weak));
}

Slice::Slice(const Flow &flow)
    : runs(flow.kernel.code.size()), polledSource(findPollTests(flow)),
      exitTestOf(flow.kernel.code.size(), -1) {
  Slicer(flow, runs).markRuns();
  for (const Instruction &in : flow.kernel.code)
    if (in.op == Op::Atom && mayBeGlobal(in.space) && runs[in.index] && flow.loopOf(in) >= 0 &&
        !isAtomicRead(in))
      drawsJobs = true;
  readsShared = std::ranges::any_of(flow.kernel.code, [&](const Instruction &in) {
    return in.op == Op::TensormapCopy || (in.op == Op::Ld && runs[in.index] &&
                                          (isShared(in.space) || in.space == Space::Generic));
  });
  constexpr int kDepth = 4;
  for (const Block &block : flow.blocks) {
    const Instruction &last = flow.kernel.code[block.last];
    if (block.loop < 0 || !isBranch(last) || !last.guard.isVariable() || last.op == Op::Trap)
      continue;
    bool leaves = last.op == Op::Exit || std::ranges::any_of(block.successors, [&](uint32_t next) {
                    return !flow.contains(block.loop, flow.blocks[next].loop);
                  });
    if (leaves)
      findExitTests(flow, block.loop, last.guard.id, kDepth, *this);
  }
  for (int loop = 0; loop < int(flow.loops.size()); ++loop)
    counted.push_back(CounterFinder(flow, loop).find(*this));
}

} // namespace kix::sim::timing
