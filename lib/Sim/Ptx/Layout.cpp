// Two analyses of a kernel's control flow: the order in which diverged lanes run, and where each
// register is stored.
#include "Syntax.h"

#include <queue>

namespace kix::sim::ptx {
namespace {

constexpr uint32_t kNone = UINT32_MAX;

struct Block {
  uint32_t first = 0;
  uint32_t last = 0;
  std::vector<uint32_t> successors;
  std::vector<uint32_t> predecessors;
};

std::vector<Block> findBlocks(const std::vector<Instruction> &code) {
  std::vector<bool> starts(code.size() + 1);
  starts[0] = true;
  for (const Instruction &in : code) {
    if (endsBlock(in))
      starts[in.index + 1] = true;
    for (uint32_t target : in.targets)
      starts[target] = true;
  }
  std::vector<Block> blocks;
  std::vector<uint32_t> blockOf(code.size());
  for (uint32_t index = 0; index < code.size(); ++index) {
    if (starts[index])
      blocks.push_back({.first = index});
    blocks.back().last = index;
    blockOf[index] = blocks.size() - 1;
  }
  for (uint32_t index = 0; index < blocks.size(); ++index) {
    Block &block = blocks[index];
    const Instruction &last = code[block.last];
    for (uint32_t target : last.targets)
      block.successors.push_back(blockOf[target]);
    if (!endsBlock(last) || last.guard.kind != Operand::None)
      block.successors.push_back(index + 1);
    for (uint32_t successor : block.successors)
      blocks[successor].predecessors.push_back(index);
  }
  return blocks;
}

/// The reachable blocks in reverse post-order.
std::vector<uint32_t> reversePostOrder(const std::vector<Block> &blocks) {
  std::vector<uint32_t> order;
  std::vector<bool> seen(blocks.size());
  std::vector<std::pair<uint32_t, size_t>> stack = {{0, 0}};
  seen[0] = true;
  while (!stack.empty()) {
    auto &[block, next] = stack.back();
    if (next == blocks[block].successors.size()) {
      order.push_back(block);
      stack.pop_back();
    } else if (uint32_t successor = blocks[block].successors[next++]; !seen[successor]) {
      seen[successor] = true;
      stack.emplace_back(successor, 0);
    }
  }
  std::ranges::reverse(order);
  return order;
}

/// Ranks blocks topologically, with each loop's blocks together. Lanes that leave a loop or finish
/// one side of a branch then wait for the rest, wherever the compiler placed the code.
void rankInstructions(std::vector<Instruction> &code, const std::vector<Block> &blocks) {
  std::vector<uint32_t> order = reversePostOrder(blocks);
  std::vector<uint32_t> position(blocks.size(), kNone);
  for (uint32_t index = 0; index < order.size(); ++index)
    position[order[index]] = index;
  // A block's key lists the headers of its loops, outermost first, and then itself.
  std::vector<std::vector<uint32_t>> keys(blocks.size());
  for (uint32_t header : order) {
    keys[header].push_back(position[header]);
    std::vector<uint32_t> pending = blocks[header].predecessors;
    while (!pending.empty()) {
      uint32_t block = pending.back();
      pending.pop_back();
      if (position[block] == kNone || position[block] < position[header] ||
          (!keys[block].empty() && keys[block].back() == position[header]))
        continue;
      keys[block].push_back(position[header]);
      pending.insert(pending.end(), blocks[block].predecessors.begin(),
                     blocks[block].predecessors.end());
    }
  }
  std::ranges::sort(order, [&](uint32_t a, uint32_t b) { return keys[a] < keys[b]; });
  uint32_t rank = 0;
  for (uint32_t block : order)
    for (uint32_t index = blocks[block].first; index <= blocks[block].last; ++index)
      code[index].rank = rank++;
}

struct Interval {
  uint32_t first = kNone;
  uint32_t last = 0;
  void cover(uint32_t index) {
    first = std::min(first, index);
    last = std::max(last, index);
  }
};

/// For each register, a range of instructions that covers everywhere it is live.
std::vector<Interval> findLiveIntervals(const Kernel &kernel, const std::vector<Block> &blocks) {
  std::vector<Interval> intervals(kernel.registerCount);
  std::vector<std::vector<uint32_t>> liveInto(kernel.registerCount);
  std::vector<std::vector<uint32_t>> overwrittenIn(kernel.registerCount);
  auto endsWith = [](const std::vector<uint32_t> &list, uint32_t block) {
    return !list.empty() && list.back() == block;
  };
  for (uint32_t block = 0; block < blocks.size(); ++block) {
    for (uint32_t index = blocks[block].first; index <= blocks[block].last; ++index) {
      const Instruction &in = kernel.code[index];
      for (uint32_t id : in.reads) {
        intervals[id].cover(index);
        if (!endsWith(overwrittenIn[id], block) && !endsWith(liveInto[id], block))
          liveInto[id].push_back(block);
      }
      for (uint32_t id : in.writes) {
        intervals[id].cover(index);
        if (in.guard.kind == Operand::None && !endsWith(overwrittenIn[id], block))
          overwrittenIn[id].push_back(block);
      }
    }
  }
  std::vector<uint32_t> visitedBy(blocks.size(), kNone);
  for (uint32_t id = 0; id < kernel.registerCount; ++id) {
    std::vector<uint32_t> &pending = liveInto[id];
    while (!pending.empty()) {
      uint32_t block = pending.back();
      pending.pop_back();
      if (std::exchange(visitedBy[block], id) == id)
        continue;
      intervals[id].cover(blocks[block].first);
      for (uint32_t predecessor : blocks[block].predecessors) {
        intervals[id].cover(blocks[predecessor].last);
        if (!std::ranges::binary_search(overwrittenIn[id], predecessor))
          pending.push_back(predecessor);
      }
    }
  }
  for (const Preset &preset : kernel.presets)
    intervals[preset.target.id].cover(0);
  return intervals;
}

template <typename Visit>
void forEachVariable(Kernel &kernel, Visit visit) {
  auto check = [&](Operand &operand) {
    if (operand.isVariable())
      visit(operand);
  };
  for (Preset &preset : kernel.presets)
    check(preset.target);
  for (Instruction &in : kernel.code) {
    check(in.guard);
    std::ranges::for_each(in.results, check);
    std::ranges::for_each(in.sources, check);
    for (Address &address : in.addresses)
      check(address.base);
  }
}

/// PTX names thousands of registers, few of them live at once; sharing slots keeps a warp in cache.
void assignSlots(Kernel &kernel, const std::vector<Interval> &intervals) {
  // Widths never mix: their lanes lie at different offsets, and diverged lanes must keep theirs.
  std::vector<uint8_t> wordsOf(kernel.registerCount);
  forEachVariable(kernel, [&](const Operand &operand) {
    wordsOf[operand.id] = operand.kind == Operand::Predicate ? 0 : operand.bytes / 4;
  });
  std::vector<uint32_t> ids(kernel.registerCount);
  std::iota(ids.begin(), ids.end(), 0);
  std::ranges::sort(ids, {}, [&](uint32_t id) { return std::pair(intervals[id].first, id); });

  using Lease = std::pair<uint32_t, uint32_t>; // The last instruction, and the slot.
  std::array<std::priority_queue<Lease, std::vector<Lease>, std::greater<>>, 3> leases;
  std::vector<uint32_t> slots(kernel.registerCount);
  for (uint32_t id : ids) {
    if (intervals[id].first == kNone)
      break;
    auto &pool = leases[wordsOf[id]];
    if (!pool.empty() && pool.top().first < intervals[id].first) {
      slots[id] = pool.top().second;
      pool.pop();
    } else if (wordsOf[id] == 0) {
      slots[id] = kernel.predicateSlots++;
    } else {
      slots[id] = std::exchange(kernel.registerSlots, kernel.registerSlots + wordsOf[id]);
    }
    pool.emplace(intervals[id].last, slots[id]);
  }
  forEachVariable(kernel, [&](Operand &operand) { operand.slot = slots[operand.id]; });
}

} // namespace

void layOut(Kernel &kernel) {
  std::vector<Block> blocks = findBlocks(kernel.code);
  rankInstructions(kernel.code, blocks);
  assignSlots(kernel, findLiveIntervals(kernel, blocks));
}

} // namespace kix::sim::ptx
