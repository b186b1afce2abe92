// Decides, for each op in order, whether it joins a producer's region, is computed again in each
// of its consumers, or starts a region.
#include "BodyBuilder.h"
#include "Groups.h"
#include "Ports.h"

#include "kix/Transforms/Graph.h"

using namespace mlir;

namespace kix {
namespace {

/// An H100 runs about this many instructions, counted for each thread, while it moves a byte.
constexpr double kInstructionsPerByte = 8;
/// What it moves in the time that a launch takes.
constexpr double kLaunchBytes = 4e6;
/// Work in a contraction's operand stalls the tensor cores, and is done again for each tile.
constexpr double kOperandPenalty = 4;
constexpr int64_t kContractionTile = 128;
constexpr int64_t kMaxInlinedCost = 1500;
/// One job for each row fills the card from this many on. A shorter row is quick anyway.
constexpr int64_t kRowsThatFillTheCard = 96;
constexpr int64_t kQuickRowBytes = int64_t(256) * 1024;
constexpr int64_t kRowsSideBySide = 32;
/// A kernel's parameters are limited to 4 KiB.
constexpr size_t kUpdatesPerKernel = 48;

double bytesReadBy(MapOp map) {
  llvm::MapVector<Value, int64_t> touched;
  for (ReadOp read : map.getBody().getOps<ReadOp>())
    touched[read.getSource()] += Access::of(read).footprint;
  double bytes = 0;
  for (auto [tensor, footprint] : touched)
    bytes += static_cast<double>(std::min(footprint, tensorBytesOf(tensor)));
  return bytes;
}

double evaluationsOf(Region &body) {
  if (!isa<ContractOp>(body.getParentOp()))
    return static_cast<double>(productOf(iterationShapeOf(body)));
  return static_cast<double>(distinctPointsOf(body)) *
         static_cast<double>(llvm::divideCeil(reuseOf(body), kContractionTile));
}

/// The time of a map computed in each of its consumers, over its time if it is stored.
double inliningRatio(MapOp map, bool hasHost) {
  auto elements = static_cast<double>(elementsOf(map));
  double evaluations = 0;
  double penalty = 1;
  SmallPtrSet<Region *, 4> readers;
  for (Operation *read : map->getUsers()) {
    evaluations += evaluationsOf(*read->getParentRegion());
    readers.insert(read->getParentRegion());
    if (isa<ContractOp>(read->getParentOp()))
      penalty = kOperandPenalty;
  }
  auto count = static_cast<double>(readers.size());
  double read = bytesReadBy(map);
  double extraWork = std::max(evaluations - elements, 0.0) * penalty *
                     static_cast<double>(costOf(map.getBody())) / kInstructionsPerByte;
  double stored = (1 + count) * static_cast<double>(tensorBytesOf(map));
  if (!hasHost)
    stored += read + (penalty > 1 ? 0 : kLaunchBytes);
  return (count * read + extraWork) / stored;
}

class Fuser {
public:
  Fuser(ProblemOp problem, GraphChoices &choices) : problem(problem), choices(choices) {}

  void run(CanChain canChain) {
    SmallVector<Operation *> updates = separatePorts(problem);
    fixed.insert_range(updates);
    for (ContractOp second : llvm::to_vector(problem.getBody()->getOps<ContractOp>()))
      findChain(second, canChain);
    DenseSet<Operation *> placedLater(updates.begin(), updates.end());
    placedLater.insert_range(llvm::make_second_range(chainedTo));

    for (Operation &op : llvm::make_early_inc_range(*problem.getBody()))
      if (isa<CoreOp>(op) && elementsOf(op.getResult(0)) > 0 && !placedLater.contains(&op))
        place(&op);
    for (size_t first = 0; first < updates.size(); first += kUpdatesPerKernel)
      groups.start(RegionKind::Update,
                   kOwnPlace + ".updates" +
                       (first == 0 ? "" : std::to_string(first / kUpdatesPerKernel + 1)),
                   ArrayRef(updates).drop_front(first).take_front(kUpdatesPerKernel));
    groups.materialize(problem);
  }

private:
  /// The contraction that `body` alone reads, directly or through `between`.
  ContractOp producerToChain(Region &body, MapOp &between) const {
    for (ReadOp read : body.getOps<ReadOp>()) {
      Operation *producer = read.getSource().getDefiningOp();
      if (!producer->hasOneUse())
        continue;
      if (auto first = dyn_cast<ContractOp>(producer); first && !fixed.contains(first))
        return first;
      auto map = dyn_cast<MapOp>(producer);
      if (!map || isa<MapOp>(body.getParentOp()))
        continue;
      if (ContractOp first = producerToChain(map.getBody(), between)) {
        between = map;
        return first;
      }
    }
    return nullptr;
  }

  void findChain(ContractOp second, CanChain canChain) {
    for (Region &body : second->getRegions()) {
      MapOp between;
      ContractOp first = producerToChain(body, between);
      if (!first)
        continue;
      auto trial = cast<ContractOp>(OpBuilder(second).clone(*second));
      rebuildBodies(trial, [&](MapOp map) { return map == between; });
      if (!canChain(first, trial) || !choices.flag(second, "chain", true, /*isClose=*/true)) {
        trial.erase();
        continue;
      }
      second->replaceAllUsesWith(trial);
      second.erase();
      if (between)
        between.erase();
      chainedTo[trial] = first;
      fixed.insert(first);
      fixed.insert(trial);
      return;
    }
  }

  void place(Operation *op) {
    if (auto map = dyn_cast<MapOp>(op))
      return placeMap(map);
    if (Operation *first = chainedTo.lookup(op))
      return groups.start(RegionKind::Chain, labelOf(op) + ".chain", {first, op});
    if (isa<FoldOp>(op) && joinRows(op, groups.findHost(op)))
      return;
    groups.start(*symbolizeRegionKind(op->getName().stripDialect()), labelOf(op), op);
  }

  void placeMap(MapOp map) {
    std::optional<Membership> host = groups.findHost(map);
    bool isEpilogue = host && !host->isWide;
    if (!(isEpilogue && isFreeIn(map, *host->group)) && shouldInline(map, host.has_value()))
      inlineEverywhere(map);
    else if (isEpilogue)
      groups.join(map, std::move(*host));
    else if (!joinRows(map, std::move(host)))
      groups.start(RegionKind::Map, labelOf(map), map.getOperation());
  }

  /// Whether the map's result would be small, or be stored in place of what it reads.
  bool isFreeIn(MapOp map, const Group &group) const {
    auto isAbsorbed = [&](Operation *user) {
      Operation *consumer = consumerOf(user);
      return consumer == map || groups.groupOf(consumer) == &group;
    };
    return !group.extents.empty() || llvm::any_of(map.getBody().getOps<ReadOp>(), [&](ReadOp read) {
      return groups.groupOf(read.getSource().getDefiningOp()) == &group &&
             llvm::all_of(read.getSource().getUsers(), isAbsorbed);
    });
  }

  bool shouldInline(MapOp map, bool hasHost) {
    DenseMap<Region *, int64_t> addedCost;
    for (Operation *user : map->getUsers()) {
      if (!isa<ReadOp>(user) || isa<RecurOp>(user->getParentOp()) ||
          fixed.contains(user->getParentOp()))
        return false;
      addedCost[user->getParentRegion()] += costOf(map.getBody());
    }
    if (!hasSmallIndices(map) || llvm::any_of(addedCost, [](const auto &entry) {
          return costOf(*entry.first) + entry.second > kMaxInlinedCost;
        }))
      return false;
    double ratio = inliningRatio(map, hasHost);
    return choices.flag(map, "inline", ratio < 1, /*isClose=*/ratio > 0.2 && ratio < 4);
  }

  static void inlineEverywhere(MapOp map) {
    while (!map->use_empty())
      rebuildBodies(consumerOf(*map->user_begin()), [&](MapOp other) { return other == map; });
    map.erase();
  }

  bool joinRows(Operation *op, std::optional<Membership> host) {
    if (!host)
      return false;
    Group &group = *host->group;
    if (!group.keepsRows)
      group.keepsRows = chooseRows(cast<FoldOp>(group.ops[0]));
    if (!*group.keepsRows)
      return false;
    // The key changes with the kind, so that a key always has the same knobs.
    if (std::exchange(group.kind, RegionKind::Rows) != RegionKind::Rows)
      group.key += ".rows";
    groups.join(op, std::move(*host));
    return true;
  }

  /// Rows are not split among jobs, so there must be many, or short ones.
  bool chooseRows(FoldOp fold) {
    int64_t jobs = elementsOf(fold.getResult(0));
    int64_t bytes = productOf(fold.getExtents()) * 4;
    std::optional<Access> access = heaviestRead(fold);
    if (std::optional<unsigned> fastest = access ? access->fastestDim() : std::nullopt;
        fastest && *fastest < extentsOf(fold.getResult(0)).size()) {
      // Rows that lie side by side in memory share a job.
      bytes *= std::min<int64_t>(jobs, kRowsSideBySide);
      jobs /= kRowsSideBySide;
    }
    return choices.flag(fold, "rows", jobs >= kRowsThatFillTheCard || bytes <= kQuickRowBytes,
                        /*isClose=*/jobs >= kRowsThatFillTheCard / 2 ||
                            bytes <= 4 * kQuickRowBytes);
  }

  ProblemOp problem;
  GraphChoices &choices;
  Groups groups;
  /// Ops whose bodies must stay as they are.
  DenseSet<Operation *> fixed;
  /// The first contraction of each chain, by the second.
  DenseMap<Operation *, Operation *> chainedTo;
};

} // namespace

void fuseGraph(ProblemOp problem, GraphChoices &choices, CanChain canChain) {
  labelOps(problem);
  Fuser(problem, choices).run(canChain);
}

} // namespace kix
