#include "Lowering.h"

namespace kix::sim::timing {
namespace {

/// Longer latencies go through the scoreboard; shorter ones become fixed stalls.
constexpr float kLongestFixedLatency = 13;

/// What the scheduler expects of loads.
constexpr float kExpectedSharedLatency = 30;
constexpr float kExpectedGlobalLatency = 400;
/// How many ready ops it weighs at each step.
constexpr size_t kWindow = 96;
/// What ptxas keeps for itself in every kernel.
constexpr int kFixedRegisters = 4;

bool isSlow(const MachineOp &op) {
  return op.pipe == Pipe::LoadStore ||
         (op.action <= Action::Mma && op.latency > kLongestFixedLatency);
}

bool loadsGlobal(const MachineOp &op) {
  return op.action == Action::LoadGlobal || op.action == Action::AtomicGlobal;
}

} // namespace

class SegmentBuilder {
public:
  SegmentBuilder(const Lowering &lowering, const Block &block)
      : lowering(lowering), block(block), code(lowering.flow.kernel.code) {}

  Segment build(int trips) {
    for (uint32_t id : block.liveIn)
      if (int words = lowering.folding.wordsOf(id); words > 0 || lowering.slotOf[id] >= 0) {
        current[id] = {int(values.size())};
        values.push_back({.words = words, .slot = lowering.slotOf[id]});
      }
    for (int trip = 0; trip < trips; ++trip)
      for (uint32_t index = block.first; index <= block.last; ++index)
        if (index < block.last || trip + 1 == trips || !isBranch(code[index]))
          add(code[index]);
    countUsers();
    schedule();
    return emit();
  }

private:
  /// A register's contents: a node's result, or what it held on entry.
  struct Value {
    int node = -1;
    int words = 0;
    int32_t slot = -1;
    int users = 0;
  };
  using Values = std::vector<int>;

  struct Node {
    MachineOp op;
    Values inputs;
    Values outputs;
    Values guards;
    std::vector<int> after; ///< Nodes that must issue first, beyond those of its inputs.
    bool removable = false;
    bool dead = false;
    bool feedsLoad = false;
    int unusedWords = 0; ///< Of a shared load, until something needs it.
    int waitingFor = 0;
    std::vector<int> followers;
    float earliest = 0;
    float issued = 0;
  };

  /// The accesses to one state space that later ones may have to follow.
  struct Ordering {
    std::vector<std::pair<int, Values>> writers; ///< With the base of each one's address.
    std::vector<int> readers;
  };

  const Values &valuesOf(uint32_t id) { return current[id]; }

  Values gather(const std::vector<uint32_t> &ids) {
    Values all;
    for (uint32_t id : ids)
      all.insert(all.end(), valuesOf(id).begin(), valuesOf(id).end());
    std::ranges::sort(all);
    all.erase(std::unique(all.begin(), all.end()), all.end());
    return all;
  }

  void define(const Instruction &in, int node) {
    for (uint32_t id : in.writes) {
      nodes[node].outputs.push_back(int(values.size()));
      current[id] = {int(values.size())};
      values.push_back({.node = node, .words = lowering.folding.wordsOf(id)});
    }
  }

  void add(const Instruction &in) {
    int32_t access = lowering.hasAccess(in) ? accessCount++ : -1;
    if (lowering.folding.fateOf(in) == Folding::Fate::Joined)
      return define(in, nodeOf[lowering.folding.leaderOf(in)]);
    if (Folding::Fate fate = lowering.folding.fateOf(in); fate != Folding::Fate::Issued) {
      Values sources = fate == Folding::Fate::Merged ? gather(in.reads) : Values();
      for (uint32_t id : in.writes)
        current[id] = sources;
      return;
    }
    std::vector<uint32_t> reads = in.reads;
    if (isGuarded(in))
      reads.insert(reads.end(), in.writes.begin(), in.writes.end());
    Node node{.op = lowering.opOf(in), .inputs = gather(reads), .removable = isPure(in)};
    node.op.access = access;
    if (in.guard.isVariable())
      node.guards = valuesOf(in.guard.id);
    order(in, node);
    nodes.push_back(std::move(node));
    define(in, nodeOf[in.index] = int(nodes.size()) - 1);
    endsWithLastNode = in.index == block.last && classOf(in.op) >= OpClass::Copy;
  }

  void order(const Instruction &in, Node &node) {
    int index = int(nodes.size());
    if (isPure(in) || classOf(in.op) <= OpClass::Collective || in.op == Op::Mma)
      return;
    Values base;
    if (in.addresses.size() == 1 && in.addresses[0].base.isVariable())
      base = valuesOf(in.addresses[0].base.id);
    auto write = [&](Ordering &space) {
      node.after.insert(node.after.end(), space.readers.begin(), space.readers.end());
      if (!space.writers.empty())
        node.after.push_back(space.writers.back().first);
      space.readers.clear();
      space.writers.emplace_back(index, in.op == Op::St ? base : Values());
    };
    Ordering &space =
        mayBeGlobal(in.space) && in.op != Op::Ldmatrix && in.op != Op::Stmatrix ? global : shared;
    if (in.op == Op::Ldmatrix || (in.op == Op::Ld && in.order == Order::Weak)) {
      if (in.has(Flag::NonCoherent))
        return;
      // Offsets from one base are known to be apart.
      auto writer = std::ranges::find_if(space.writers.rbegin(), space.writers.rend(),
                                         [&](auto &w) { return base.empty() || w.second != base; });
      if (writer != space.writers.rend())
        node.after.push_back(writer->first);
      space.readers.push_back(index);
    } else if (classOf(in.op) == OpClass::Memory) {
      write(space);
    } else {
      write(asynchronous);
      if (classOf(in.op) != OpClass::Tensor) {
        write(shared);
        if (in.op != Op::WarpSync)
          write(global);
      }
    }
  }

  /// Also drops what nothing uses, and links each node to those that it follows.
  void countUsers() {
    for (uint32_t id : block.liveOut)
      for (int value : valuesOf(id))
        ++values[value].users;
    for (int index = int(nodes.size()) - 1; index >= 0; --index) {
      Node &node = nodes[index];
      node.dead = node.removable && std::ranges::none_of(node.outputs, [&](int value) {
                    return values[value].users > 0;
                  });
      if (node.dead)
        continue;
      node.feedsLoad |= loadsGlobal(node.op);
      std::vector<int> before = node.after;
      for (int value : node.inputs) {
        ++values[value].users;
        if (int producer = values[value].node; producer >= 0) {
          before.push_back(producer);
          nodes[producer].feedsLoad |= node.feedsLoad;
        }
      }
      std::ranges::sort(before);
      before.erase(std::unique(before.begin(), before.end()), before.end());
      node.waitingFor = int(before.size());
      for (int producer : before)
        nodes[producer].followers.push_back(index);
    }
  }

  int growth(const Node &node) const {
    int words = 0;
    for (int value : node.outputs)
      words += values[value].users > 0 ? values[value].words : 0;
    for (int value : node.inputs)
      words -= values[value].users == 1 ? values[value].words : 0;
    return words;
  }

  /// When the node's operands are ready, if slow ops take what the scheduler expects, or no time.
  float operandsReady(const Node &node, bool countSlow) const {
    float ready = 0;
    for (int value : node.inputs) {
      if (values[value].node < 0)
        continue;
      const Node &producer = nodes[values[value].node];
      float latency = producer.op.action > Action::Float ? 0 : producer.op.latency;
      if (isSlow(producer.op))
        latency = !countSlow                            ? 0
                  : loadsGlobal(producer.op)            ? kExpectedGlobalLatency
                  : producer.op.pipe == Pipe::LoadStore ? kExpectedSharedLatency
                                                        : producer.op.latency;
      else if (latency > 0 && std::ranges::count(node.guards, value))
        latency = float(lowering.card.guardLatency);
      ready = std::max(ready, producer.issued + latency);
    }
    return ready;
  }

  struct Priority {
    int urgency, place, node;
    auto operator<=>(const Priority &) const = default;
  };

  Priority priorityOf(int index) const {
    const Node &node = nodes[index];
    if (node.feedsLoad)
      return {0, index, index};
    if (node.op.action == Action::LoadShared && !node.followers.empty())
      return {1, std::ranges::min(node.followers) - 1, index};
    return {2, index, index};
  }

  /// Shared loads are spread out, since four schedulers share the banks.
  float spacingAfter(const Node &node) const {
    if (node.op.action == Action::LoadShared)
      return float(lowering.card.sharedLoadSpacing) * float(node.outputs.size());
    return node.op.pipe == Pipe::LoadStore ? 2 : node.op.pipeCycles;
  }

  /// A list scheduler. Loads and their addresses go first, then PTX's order; whatever can issue
  /// soonest fills the gaps, unless that would take more registers than ptxas used.
  void schedule() {
    std::set<Priority> ready;
    int last = endsWithLastNode ? int(nodes.size()) - 1 : -1;
    auto release = [&](int index) {
      nodes[index].earliest = operandsReady(nodes[index], true);
      if (index != last)
        ready.insert(priorityOf(index));
    };
    for (int index = 0; index < int(nodes.size()); ++index)
      if (!nodes[index].dead && nodes[index].waitingFor == 0)
        release(index);
    int live = 0;
    for (const Value &value : values)
      live += value.node < 0 && value.users > 0 ? value.words : 0;
    int limit = lowering.registers - int(lowering.card.reservedRegisters);
    mostLive = live;
    int loadedAhead = 0;
    float now = 0;
    std::array<float, kPipes> pipeFree{};
    while (!ready.empty()) {
      auto startOf = [&](const Node &node) {
        return std::max({now, node.earliest, pipeFree[size_t(node.op.pipe)]});
      };
      auto chosen = ready.end(), oldest = ready.begin();
      for (int urgency : {1, 2})
        if (auto other = ready.lower_bound({urgency, 0, 0});
            other != ready.end() && other->place < oldest->place)
          oldest = other;
      size_t weighed = 0;
      for (auto it = ready.begin(); it != ready.end() && weighed++ < kWindow; ++it) {
        const Node &node = nodes[it->node];
        if (chosen != ready.end() && startOf(node) >= startOf(nodes[chosen->node]))
          continue;
        // PTX's own order is known to fit, more or less. ptxas sinks loads to keep mma chains
        // apart.
        int room = it == oldest
                       ? lowering.registers + int(lowering.card.inOrderRegisters) - kFixedRegisters
                       : limit;
        bool inTurn = it == oldest && node.op.action == Action::Mma;
        // However full the registers are, it keeps a few shared loads ahead of their use.
        inTurn |= node.op.action == Action::LoadShared && it->urgency == 1 &&
                  loadedAhead + growth(node) <= lowering.card.wordsLoadedAhead;
        if (int words = growth(node); !inTurn && words > 0 && live + words > room)
          continue;
        chosen = it;
        if (startOf(node) == now)
          break;
      }
      if (chosen == ready.end())
        chosen = oldest;
      int index = chosen->node;
      ready.erase(chosen);
      Node &node = nodes[index];
      node.issued = startOf(node);
      now = node.issued + node.op.issueCycles;
      pipeFree[size_t(node.op.pipe)] = node.issued + spacingAfter(node);
      if (node.op.action == Action::LoadShared)
        loadedAhead += node.unusedWords = std::max(0, growth(node));
      for (int value : node.inputs)
        if (int producer = values[value].node; producer >= 0)
          loadedAhead -= std::exchange(nodes[producer].unusedWords, 0);
      live += growth(node);
      mostLive = std::max(mostLive, live);
      for (int value : node.inputs)
        --values[value].users;
      sequence.push_back(index);
      for (int follower : node.followers)
        if (--nodes[follower].waitingFor == 0)
          release(follower);
    }
    if (last >= 0)
      sequence.push_back(last);
  }

  /// Registers that do not fit are stored and reloaded, spread over the block.
  size_t spillCount() const {
    if (lowering.spilledWords == 0 || 2 * mostLive < lowering.registers)
      return 0;
    // Only values that outlive the block are worth spilling, and the least used go first.
    std::set<int> used;
    for (int index : sequence)
      for (int value : nodes[index].inputs)
        if (values[value].node < 0 && values[value].words > 0)
          used.insert(value);
    double share = std::min(1.0, double(lowering.spilledWords) / mostLive);
    return size_t(double(used.size()) * share * lowering.card.spillTraffic);
  }

  /// The spilled values that the block changes, and so stores again. Those it only reads go first.
  float rewrittenFraction(size_t spills) {
    std::set<uint32_t> read, written;
    for (uint32_t index = block.first; index <= block.last; ++index) {
      for (uint32_t id : code[index].reads)
        if (std::ranges::binary_search(block.liveIn, id))
          read.insert(id);
      for (uint32_t id : code[index].writes)
        if (std::ranges::binary_search(block.liveOut, id))
          written.insert(id);
    }
    size_t unchanged = std::ranges::count_if(read, [&](uint32_t id) {
      return !written.contains(id) && lowering.folding.wordsOf(id) > 0;
    });
    return std::max(0.0F, 1 - float(unchanged) / float(spills));
  }

  Segment emit() {
    Segment segment{.slots = lowering.registerSlots, .loop = block.loop};
    std::set<int32_t> awaited;
    float now = 0;
    float fetch = block.loop < 0 ? lowering.straightFetchCycles : lowering.fetchCycles[block.loop];
    size_t spills = spillCount(), spilled = 0, emitted = 0;
    float rewritten = spills ? rewrittenFraction(spills) : 0;
    std::deque<int32_t> reloads;
    for (int index : sequence) {
      for (; spilled * sequence.size() < spills * (emitted + 1); ++spilled) {
        reloads.push_back(segment.slots++);
        segment.ops.push_back({.action = Action::Spill,
                               .pipe = Pipe::LoadStore,
                               .instructions = 1 + rewritten,
                               .issueCycles = 1 + rewritten,
                               .latency = float(lowering.spilledWords * kLineBytes),
                               .result = reloads.back(),
                               .line = nodes[index].op.line});
      }
      ++emitted;
      Node &node = nodes[index];
      MachineOp op = node.op;
      op.stall = std::max({0.0F, operandsReady(node, false) - now, (fetch - 1) * op.instructions});
      node.issued = now + op.stall;
      now = node.issued + op.issueCycles;
      op.firstWait = segment.waits.size();
      for (int value : node.inputs)
        if (int32_t slot = values[value].slot; slot >= 0 && awaited.insert(slot).second)
          segment.waits.push_back(slot);
      for (; double(reloads.size()) > lowering.card.reloadsAhead; reloads.pop_front())
        segment.waits.push_back(reloads.front());
      op.waitCount = segment.waits.size() - op.firstWait;
      if (isSlow(op) && !node.outputs.empty()) {
        op.result = segment.slots++;
        for (int value : node.outputs)
          values[value].slot = op.result;
      }
      segment.ops.push_back(op);
      if (op.action == Action::Wgmma && lowering.serialisesWgmma)
        segment.ops.push_back({.action = Action::WgmmaWait, .line = op.line});
    }
    for (uint32_t id : block.liveOut)
      for (int value : valuesOf(id))
        if (int32_t from = values[value].slot, to = lowering.slotOf[id];
            from >= 0 && to >= 0 && from != to && !awaited.contains(from))
          segment.carries.push_back({to, from});
    for (const MachineOp &op : segment.ops)
      segment.instructions += op.instructions;
    return segment;
  }

  const Lowering &lowering;
  const Block &block;
  const std::vector<Instruction> &code;
  std::unordered_map<uint32_t, Values> current;
  std::vector<Value> values;
  std::vector<Node> nodes;
  std::unordered_map<uint32_t, int> nodeOf; ///< By instruction, for its latest trip.
  Ordering global, shared, asynchronous;
  int32_t accessCount = 0;
  bool endsWithLastNode = false;
  std::vector<int> sequence;
  int mostLive = 0;
};

Lowering::Lowering(const Flow &flow, const Card &card, const Launch &launch,
                   std::span<const int> keptRolled)
    : folding(flow), flow(flow), card(card), registers(launch.registers),
      spilledWords(std::max(0, launch.localBytes - int(flow.kernel.localBytes)) / 4),
      serialisesWgmma(launch.wgmmaSerialized), segments(flow.blocks.size()) {
  constexpr int kUsualRegisters = 64;
  if (registers <= 0)
    registers = kUsualRegisters;
  for (const Instruction &in : flow.kernel.code) {
    MachineOp &op = ops.emplace_back(selectOp(in, card, folding.isUniform(in)));
    op.line = in.line;
    if (in.op == Op::Mov && !in.reads.empty() && flow.writers[in.reads[0]].empty())
      op.latency = 24; // A special register.
    if (in.op == Op::ClusterArrive && launch.cluster == Dim3{1, 1, 1} &&
        !flow.kernel.requiredCluster)
      op.releases = false;
    accesses.push_back(op.action > Action::Shuffle && folding.fateOf(in) != Folding::Fate::Joined &&
                       (op.action != Action::Wgmma || isGuarded(in)));
    if (in.op == Op::Setmaxnreg)
      registers = std::max(registers, int(in.sources[0].value));
  }
  for (uint32_t index = 0; index < flow.blocks.size(); ++index) {
    const Block &block = flow.blocks[index];
    int lineBefore = block.first ? flow.kernel.code[block.first - 1].line : 0;
    auto pragma = std::ranges::upper_bound(keptRolled, lineBefore);
    bool rolled = pragma != keptRolled.end() && *pragma <= flow.kernel.code[block.last].line;
    bool loops = block.successors.size() == 2 && block.successors[0] == index;
    unrollings.push_back(loops && !rolled && countsByConstant(block) ? unrollingOf(block) : 1);
  }
  findSlowRegisters();
  findFetchCosts();
}

/// A small loop is unrolled four times, and further if it runs to a literal bound.
int Lowering::unrollingOf(const Block &block) const {
  double size = std::max(1.0, instructionsIn(block));
  if (flow.soleWriter(flow.kernel.code[block.last].guard)->sources[1].isVariable())
    return size <= card.largestUnrolledLoop ? 4 : 1;
  return std::clamp(int(std::bit_floor(unsigned(card.largestKnownLoop / size))), 1, kMostTrips);
}

/// ptxas unrolls only a loop whose counter takes steps of a literal size.
bool Lowering::countsByConstant(const Block &block) const {
  const Instruction *test = flow.soleWriter(flow.kernel.code[block.last].guard);
  if (!test || test->op != Op::Setp || !test->sources[0].isVariable())
    return false;
  return std::ranges::any_of(flow.writers[test->sources[0].id], [&](uint32_t writer) {
    const Instruction *step = &flow.kernel.code[writer];
    if (step->op == Op::Mov && flow.soleWriter(step->sources[0]))
      step = flow.soleWriter(step->sources[0]);
    return writer >= block.first && writer <= block.last && step->op == Op::Add &&
           !step->sources[1].isVariable();
  });
}

double Lowering::instructionsIn(const Block &block) const {
  double instructions = 0;
  for (uint32_t index = block.first; index <= block.last; ++index)
    if (folding.fateOf(flow.kernel.code[index]) == Folding::Fate::Issued)
      instructions += ops[index].instructions;
  return instructions;
}

double Lowering::instructionsReached() const {
  double instructions = 0;
  for (size_t block = 0; block < segments.size(); ++block)
    if (std::ranges::any_of(segments[block],
                            [](const auto &segment) { return segment != nullptr; }))
      instructions += instructionsIn(flow.blocks[block]);
  return instructions;
}

void Lowering::findSlowRegisters() {
  std::vector<bool> slow(flow.kernel.registerCount);
  for (const Instruction &in : flow.kernel.code)
    if (isSlow(ops[in.index]) && folding.fateOf(in) != Folding::Fate::Free)
      for (uint32_t id : in.writes)
        slow[id] = true;
  flow.spreadForward(
      slow, [&](const Instruction &in) { return folding.fateOf(in) == Folding::Fate::Merged; });
  slotOf.assign(slow.size(), -1);
  for (const Block &block : flow.blocks)
    for (uint32_t id : block.liveIn)
      if (slow[id] && slotOf[id] < 0)
        slotOf[id] = registerSlots++;
}

void Lowering::findFetchCosts() {
  std::vector<double> sizes(flow.loops.size());
  for (const Block &block : flow.blocks)
    if (block.loop >= 0)
      sizes[block.loop] += instructionsIn(block);
  for (double size : sizes) {
    double cycles = std::lerp(1.0, card.uncachedFetch, overflowOf(size, card.instructionCacheSize));
    fetchCycles.push_back(
        float(std::lerp(cycles, card.farFetch, overflowOf(size, card.outerCacheSize))));
  }
  // CTAs come and go, so code outside loops is fetched over and over too.
  double size = 0;
  for (const Block &block : flow.blocks)
    size += instructionsIn(block);
  straightFetchCycles = float(std::lerp(1.0, card.farFetch, overflowOf(size, card.outerCacheSize)));
}

const Segment &Lowering::segment(uint32_t block, int trips) {
  std::unique_ptr<Segment> &segment = segments[block][trips - 1];
  if (!segment)
    segment = std::make_unique<Segment>(SegmentBuilder(*this, flow.blocks[block]).build(trips));
  return *segment;
}

} // namespace kix::sim::timing
