#include "Flow.h"

namespace kix::sim::timing {
namespace {

bool waits(const Instruction &in) {
  switch (in.op) {
  case Op::BarSync:
  case Op::BarRed:
  case Op::ClusterWait:
  case Op::MbarrierTestWait:
  case Op::MbarrierTryWait:
  case Op::CpAsyncWait:
  case Op::BulkWait:
  case Op::WgmmaWait:
  case Op::Nop: // ptxas moves nothing across pmevent.
    return true;
  default:
    return false;
  }
}

} // namespace

bool isBranch(const Instruction &in) {
  return in.op == Op::Bra || in.op == Op::Brx || in.op == Op::Exit || in.op == Op::Trap;
}

bool isPure(const Instruction &in) {
  return (classOf(in.op) == OpClass::Arithmetic && in.op != Op::ReadClock) ||
         (in.op == Op::Ld && (in.space == Space::Param || in.space == Space::Const));
}

Flow::Flow(const Kernel &kernel)
    : kernel(kernel), writers(kernel.registerCount), readers(kernel.registerCount) {
  for (const Instruction &in : kernel.code) {
    for (uint32_t id : in.writes)
      writers[id].push_back(in.index);
    for (uint32_t id : in.reads)
      readers[id].push_back(in.index);
  }
  findBlocks();
  findLoops();
  findLiveRegisters();
}

void Flow::findBlocks() {
  const std::vector<Instruction> &code = kernel.code;
  std::vector<bool> starts(code.size() + 1);
  starts[0] = true;
  for (const Instruction &in : code) {
    if (isBranch(in) || waits(in))
      starts[in.index + 1] = true;
    for (uint32_t target : in.targets)
      starts[target] = true;
  }
  for (uint32_t index = 0; index < code.size(); ++index) {
    if (starts[index])
      blocks.push_back({.first = index});
    blocks.back().last = index;
    blockOf.push_back(blocks.size() - 1);
  }
  for (uint32_t index = 0; index < blocks.size(); ++index) {
    Block &block = blocks[index];
    const Instruction &last = code[block.last];
    for (uint32_t target : last.targets)
      block.successors.push_back(blockOf[target]);
    if (!isBranch(last) || isGuarded(last))
      block.successors.push_back(index + 1);
    for (uint32_t successor : block.successors)
      blocks[successor].predecessors.push_back(index);
  }
}

/// The executor ranks instructions topologically, so an edge that does not rise in rank closes a
/// loop.
void Flow::findLoops() {
  auto rank = [&](uint32_t block) { return kernel.code[blocks[block].first].rank; };
  std::vector<uint32_t> order;
  for (uint32_t block = 0; block < blocks.size(); ++block)
    if (block == 0 || rank(block) > 0)
      order.push_back(block);
  std::ranges::sort(order, {}, rank);
  for (uint32_t header : order) {
    int index = int(loops.size());
    Loop loop{header, blocks[header].loop};
    std::vector<uint32_t> pending = blocks[header].predecessors;
    while (!pending.empty()) {
      uint32_t block = pending.back();
      pending.pop_back();
      if (rank(block) < rank(header) || blocks[block].loop == index)
        continue;
      blocks[block].loop = index;
      loop.blocks.push_back(block);
      pending.insert(pending.end(), blocks[block].predecessors.begin(),
                     blocks[block].predecessors.end());
    }
    if (!loop.blocks.empty())
      loops.push_back(std::move(loop));
  }
}

void Flow::findLiveRegisters() {
  constexpr uint32_t kNone = UINT32_MAX;
  std::vector<uint32_t> firstWrite(blocks.size());
  std::vector<uint32_t> writtenBy(blocks.size(), kNone);
  std::vector<uint32_t> pending;
  auto add = [](std::vector<uint32_t> &list, uint32_t id) {
    bool isNew = list.empty() || list.back() != id;
    if (isNew)
      list.push_back(id);
    return isNew;
  };
  for (uint32_t id = 0; id < kernel.registerCount; ++id) {
    // A register's only write kills it even under a guard: it held nothing before.
    for (uint32_t writer : writers[id])
      if ((!isGuarded(kernel.code[writer]) || writers[id].size() == 1) &&
          std::exchange(writtenBy[blockOf[writer]], id) != id)
        firstWrite[blockOf[writer]] = writer;
    for (uint32_t reader : readers[id])
      if (uint32_t block = blockOf[reader]; writtenBy[block] != id || firstWrite[block] >= reader)
        pending.push_back(block);
    while (!pending.empty()) {
      Block &block = blocks[pending.back()];
      pending.pop_back();
      if (!add(block.liveIn, id))
        continue;
      for (uint32_t predecessor : block.predecessors)
        if (add(blocks[predecessor].liveOut, id) && writtenBy[predecessor] != id)
          pending.push_back(predecessor);
    }
  }
}

bool Flow::contains(int outer, int inner) const {
  while (inner > outer)
    inner = loops[inner].parent;
  return inner == outer;
}

const Instruction *Flow::soleWriter(uint32_t id) const {
  if (writers[id].size() != 1 || isGuarded(kernel.code[writers[id][0]]))
    return nullptr;
  return &kernel.code[writers[id][0]];
}

void Flow::spreadForward(std::vector<bool> &marked,
                         const std::function<bool(const Instruction &)> &passes) const {
  std::vector<uint32_t> pending;
  for (uint32_t id = 0; id < marked.size(); ++id)
    if (marked[id])
      pending.push_back(id);
  std::vector<bool> seen(kernel.code.size());
  while (!pending.empty()) {
    uint32_t id = pending.back();
    pending.pop_back();
    for (uint32_t reader : readers[id]) {
      if (seen[reader] || !passes(kernel.code[reader]))
        continue;
      seen[reader] = true;
      for (uint32_t result : kernel.code[reader].writes) {
        if (!marked[result])
          pending.push_back(result);
        marked[result] = true;
      }
    }
  }
}

} // namespace kix::sim::timing
