// Decides, for each op in order, whether it joins a producer's region, is computed again in each
// of its consumers, or starts a region.
#include "BodyBuilder.h"
#include "Folds.h"
#include "Groups.h"
#include "HalfScratch.h"
#include "Joins.h"
#include "Ports.h"
#include "SmallProducts.h"
#include "Softmax.h"
#include "Stacks.h"

#include "kix/Dialect/Kix/Combine.h"
#include "kix/Dialect/Kix/SlidingWindow.h"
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
/// A chain pays up to this width of either product, with this many rows or else this few keys.
constexpr int64_t kChainWidth = 256;
constexpr int64_t kChainRows = 2048;
constexpr int64_t kChainKeys = 512;
/// Two layers have a small intermediate, and a bias that each block of a chain must wait for.
constexpr int64_t kPerceptronWidth = 96;
constexpr int64_t kMaxInlinedCost = 1500;
/// From a tanh or a GELU on, evaluating an epilogue twice costs more than reading its result again.
constexpr int64_t kCostlyEpilogue = 30;
/// One job for each row fills the card from this many on. A shorter row is quick anyway.
constexpr int64_t kRowsThatFillTheCard = 96;
constexpr int64_t kQuickRowBytes = int64_t(256) * 1024;
constexpr int64_t kRowsSideBySide = 32;
constexpr int64_t kClusterSize = 8;
constexpr int64_t kClusterRowBytes = int64_t(128) * 1024;
constexpr int64_t kRowInRegisters = kClusterSize * 16384;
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

/// Windows that are staged share each element's evaluation.
bool isStaged(Operation *read) {
  std::optional<SlidingWindow> window = SlidingWindow::of(read->getParentOp());
  return window && window->read == read && window->paysToStage();
}

bool usesTensorCores(Operation *op) {
  auto contract = dyn_cast<ContractOp>(op);
  return contract && !contract.getOnCudaCores();
}

double evaluationsOf(Region &body) {
  if (!usesTensorCores(body.getParentOp()))
    return static_cast<double>(productOf(iterationShapeOf(body)));
  // A convolution evaluates its input once for all taps, but for a tile's halo.
  auto contract = cast<ContractOp>(body.getParentOp());
  bool isConvolved =
      contract.getProductClass() == ProductClass::Convolution && &body == &contract.getLhs();
  auto taps = static_cast<double>(isConvolved ? productOf(contract.getExtents().drop_front()) : 1);
  return static_cast<double>(distinctPointsOf(body)) / std::max(taps / 1.5, 1.0) *
         static_cast<double>(llvm::divideCeil(reuseOf(body), kContractionTile));
}

/// The time of a map computed in each of its consumers, over its time if it is stored.
double inliningRatio(MapOp map, bool hasHost) {
  auto elements = static_cast<double>(elementsOf(map));
  double evaluations = 0;
  double penalty = 1;
  SmallPtrSet<Region *, 4> readers;
  for (Operation *read : map->getUsers()) {
    evaluations += isStaged(read) ? elements : evaluationsOf(*read->getParentRegion());
    readers.insert(read->getParentRegion());
    if (usesTensorCores(read->getParentOp()))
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

/// Whether neighbours in memory belong to different rows. Such rows share a job.
bool liesSideBySide(FoldOp fold) {
  std::optional<Access> access = heaviestRead(fold);
  std::optional<unsigned> fastest = access ? access->fastestDim() : std::nullopt;
  return fastest && *fastest < extentsOf(fold.getResult(0)).size();
}

/// Whether all rows share one matrix of weights.
bool isLayer(ContractOp contract, int64_t rows) {
  return llvm::any_of(contract->getRegions(), [&](Region &body) {
    auto reads = body.getOps<ReadOp>();
    return reuseOf(body) == rows && llvm::any_of(reads, [](ReadOp read) {
             return read.getSource().getDefiningOp<ParameterOp>();
           });
  });
}

class Fuser {
public:
  Fuser(ProblemOp problem, GraphChoices &choices, const FusionTarget &target)
      : problem(problem), choices(choices), target(target) {}

  void run() {
    SmallVector<Operation *> updates = separatePorts(problem);
    fixed.insert_range(updates);
    for (const StackOps &stack : findStacks(problem, choices, target)) {
      fixed.insert_range(stack);
      for (Operation *op : stack)
        stackOf[op] = stack;
    }
    for (ContractOp second : llvm::to_vector(problem.getBody()->getOps<ContractOp>()))
      if (!fixed.contains(second))
        findChain(second);
    for (ContractOp contract : problem.getBody()->getOps<ContractOp>())
      if (!fixed.contains(contract))
        chooseCores(contract, choices);
    joins.emplace(problem, choices, fixed);
    fixed.insert_range(joins->ops());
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
    inlineShortFolds(problem, choices);
    placeParts(problem);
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

  /// Puts `trial` in the place of `second`, chained to `first`, or else erases it.
  bool chain(ContractOp first, Region &reader, ContractOp trial, ArrayRef<Operation *> between) {
    Operation *second = reader.getParentOp();
    // A chain computes the scores again for each tile of columns, and one job takes a row's keys.
    int64_t columns = reuseOf(reader);
    int64_t widest = std::max(productOf(first.getExtents()), columns);
    int64_t rows = elementsOf(trial) / columns;
    bool isPerceptron = !trial->hasAttr("softmax") && isLayer(first, rows);
    bool pays = isPerceptron
                    ? widest <= kPerceptronWidth && rows >= kChainRows
                    : widest <= kChainWidth &&
                          (rows >= kChainRows || productOf(trial.getExtents()) <= kChainKeys);
    if (fixed.contains(first) || !target.canChain(first, trial) ||
        !choices.flag(second, "chain", pays,
                      /*isClose=*/widest <= 2 * kChainWidth)) {
      trial.erase();
      return false;
    }
    second->replaceAllUsesWith(trial);
    second->erase();
    for (Operation *op : between)
      op->erase();
    chainedTo[trial] = first;
    fixed.insert(first);
    fixed.insert(trial);
    return true;
  }

  void findChain(ContractOp second) {
    for (Region &body : second->getRegions()) {
      if (std::optional<SoftmaxChain> softmax = matchSoftmaxChain(body);
          softmax && chain(softmax->first, body, softmax->second, softmax->replaced))
        return;
      MapOp between;
      ContractOp first = producerToChain(body, between);
      if (!first)
        continue;
      auto trial = cast<ContractOp>(OpBuilder(second).clone(*second));
      rebuildBodies(trial, [&](MapOp map) { return map == between; });
      Operation *inlined = between;
      if (chain(first, body, trial, ArrayRef(inlined).take_front(inlined ? 1 : 0)))
        return;
    }
  }

  void place(Operation *op) {
    if (StackOps stack = stackOf.lookup(op); !stack.empty()) {
      if (op == stack.back())
        groups.start(RegionKind::Stack, keyOf(stack), stack);
      return;
    }
    if (joins->contains(op))
      return groups.start(RegionKind::Join, labelOf(op), op);
    if (auto map = dyn_cast<MapOp>(op))
      return placeMap(map);
    if (Operation *first = chainedTo.lookup(op))
      return groups.start(RegionKind::Chain, labelOf(op) + ".chain", {first, op});
    if (auto fold = dyn_cast<FoldOp>(op);
        fold && (joinContraction(fold) || joinRows(op, groups.findHost(op))))
      return;
    groups.start(*symbolizeRegionKind(op->getName().stripDialect()), labelOf(op), op);
  }

  void placeMap(MapOp map) {
    if (keepResident(map))
      return;
    std::optional<Membership> host = groups.findHost(map);
    bool isEpilogue = host && !host->isWide;
    bool isFree = isEpilogue && (host->lacks != 0 || isFreeIn(map, *host->group));
    if (!isFree && shouldInline(map, host))
      inlineEverywhere(map);
    else if (isEpilogue)
      groups.join(map, std::move(*host));
    else if (!joinRows(map, std::move(host)))
      groups.start(RegionKind::Map, labelOf(map), map.getOperation());
  }

  /// Puts a fold into the epilogue of the contraction whose values it takes.
  bool joinContraction(FoldOp fold) {
    std::optional<Membership> host =
        givesPosition(fold.getCombiner()) ? std::nullopt : groups.findContractionOf(fold);
    if (!host)
      return false;
    Group &group = *host->group;
    auto fitOf = [&](const FoldDemands &demands) {
      return std::min(target.fitFolds(cast<ContractOp>(group.ops[0]), demands, target.gpu),
                      usesTensorCores(group.ops[0]) ? Fit::Good : Fit::Poor);
    };
    bool foldsMore = productOf(group.shapeWithout(host->lacks)) != elementsOf(fold.getResult(0));
    FoldDemands demands = group.demands;
    demands.whole |= host->folds;
    Fit fit = foldsMore ? Fit::None : std::min(fitOf({host->folds}), fitOf(demands));

    // Both choices are always made, so that a schedule gives the same regions at a smaller size.
    if (!choices.flag(fold, "whole", fit == Fit::Good, fit == Fit::Good) || fit == Fit::None) {
      demands = group.demands;
      demands.inParts.push_back(host->folds);
      fit = !foldsMore || canFoldInStages(fold, *host) ? fitOf(demands) : Fit::None;
      bool pays = fit == Fit::Good || (fit == Fit::Poor && sparesDram(fold, group));
      if (!choices.flag(fold, "parts",
                        pays && !belongsInRows(fold) && !repeatsCostlyWork(fold, group),
                        fit == Fit::Good) ||
          fit == Fit::None)
        return false;
      host->isLate = true;
    }
    SmallVector<Operation *> later;
    if (foldsMore) {
      fold = foldInStages(fold, *host, later);
      host = groups.findContractionOf(fold);
      if (host)
        host->isLate = true;
    }
    if (host) {
      group.demands = std::move(demands);
      if (std::exchange(group.kind, RegionKind::ContractFolds) != RegionKind::ContractFolds)
        group.key += ".folds";
      groups.join(fold, std::move(*host));
    } else {
      groups.start(RegionKind::Fold, labelOf(fold), fold.getOperation());
    }
    for (Operation *op : later)
      place(op);
    return true;
  }

  static bool termsAreKept(FoldOp fold) {
    return llvm::any_of(fold.getBody().getOps<ReadOp>(), [&](ReadOp read) {
      return elementsOf(read.getSource()) == productOf(iterationShapeOf(fold.getBody())) &&
             soleReaderOf(read.getSource()) != &fold.getBody();
    });
  }

  /// Whether a convolution's result, too large for L2, would not be stored at all.
  bool sparesDram(FoldOp fold, const Group &group) const {
    auto contract = cast<ContractOp>(group.ops[0]);
    return contract.getProductClass() == ProductClass::Convolution && !termsAreKept(fold) &&
           tensorBytesOf(contract) > target.gpu.l2Bytes;
  }

  /// A convolution evaluates its epilogue once for a fold's parts, and again for what it stores.
  static bool repeatsCostlyWork(FoldOp fold, const Group &group) {
    int64_t cost = 0;
    for (Operation *map : llvm::make_filter_range(group.ops, llvm::IsaPred<MapOp>))
      cost += costOf(map->getRegion(0));
    return cast<ContractOp>(group.ops[0]).getProductClass() == ProductClass::Convolution &&
           cost >= kCostlyEpilogue && termsAreKept(fold);
  }

  /// Whether one later kernel can hold the fold's rows, and must read them all anyway.
  static bool belongsInRows(FoldOp fold) {
    Spread spread = spreadOf(fold);
    if (spread == Spread::None || !termsAreKept(fold))
      return false;
    int64_t held = productOf(fold.getExtents()) * (liesSideBySide(fold) ? kRowsSideBySide : 1);
    return fold.getCombiner() == Combiner::Max ||
           (spread == Spread::OverRows && held <= kRowInRegisters);
  }

  /// Joins a map to the fold over its input, so that the input is read once.
  bool keepResident(MapOp map) {
    std::optional<Membership> host = groups.findRowsOf(map);
    if (!host)
      return false;
    auto fold = cast<FoldOp>(host->group->ops[0]);
    // Later folds see only what the map's taps have kept.
    bool hasLaterFolds = host->group->kind == RegionKind::Rows;
    if (!joins->keepRunsOf(fold) ||
        (hasLaterFolds && elementsOf(map) != productOf(iterationShapeOf(fold.getBody()))))
      return false;
    Fit fit = target.fitResident(fold, map, host->reindexing->fromFrame, target.gpu);
    // As its consumer's prologue the map would not be stored, which saves as much unless it pools.
    bool pools = elementsOf(map) * 2 < productOf(iterationShapeOf(fold.getBody()));
    bool pays = pools || !canInline(map) || inliningRatio(map, /*hasHost=*/true) >= 1;
    if (fit == Fit::None ||
        !choices.flag(map, "resident", fit == Fit::Good && pays, fit == Fit::Good))
      return false;

    Normalization norm{fold, map, *host->reindexing};
    if (norm.fitsHalf(target.precision) && choices.flag(map, "half", true, /*isClose=*/true)) {
      for (MapOp perRow : norm.storeAsHalf())
        placeMap(perRow);
      host = groups.findRowsOf(map);
      if (!host || host->group->ops[0] != fold)
        return false;
    }
    Group &group = *host->group;
    group.kind = RegionKind::Resident;
    group.key = (labelOf(fold) + ".resident").str();
    group.extents = {elementsOf(map) / productOf(group.shape)};
    groups.join(map, std::move(*host));
    return true;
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

  bool canInline(MapOp map) const {
    DenseMap<Region *, int64_t> addedCost;
    for (Operation *user : map->getUsers()) {
      if (!isa<ReadOp>(user) || isa<RecurOp>(user->getParentOp()) ||
          fixed.contains(user->getParentOp()))
        return false;
      addedCost[user->getParentRegion()] += costOf(map.getBody());
    }
    return hasSmallIndices(map) && llvm::all_of(addedCost, [](const auto &entry) {
             return costOf(*entry.first) + entry.second <= kMaxInlinedCost;
           });
  }

  bool shouldInline(MapOp map, const std::optional<Membership> &host) {
    if (!canInline(map))
      return false;
    double ratio = inliningRatio(map, host.has_value());
    if (host && host->isWide && keepsFoldsFromReader(map, *host->group))
      return choices.flag(map, "inline", true, /*isClose=*/true);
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
    if (group.kind == RegionKind::Resident)
      return false;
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

  /// Rows are not split beyond a cluster, so there must be many, or short ones.
  bool chooseRows(FoldOp fold) {
    int64_t jobs = elementsOf(fold.getResult(0));
    int64_t bytes = productOf(fold.getExtents()) * 4;
    if (liesSideBySide(fold)) {
      bytes *= std::min<int64_t>(jobs, kRowsSideBySide);
      jobs /= kRowsSideBySide;
    } else if (bytes <= kClusterRowBytes * kClusterSize) {
      // A cluster shares a row.
      bytes /= kClusterSize;
      jobs *= kClusterSize;
    }
    return choices.flag(fold, "rows", jobs >= kRowsThatFillTheCard || bytes <= kQuickRowBytes,
                        /*isClose=*/jobs >= kRowsThatFillTheCard / 2 ||
                            bytes <= 4 * kQuickRowBytes);
  }

  ProblemOp problem;
  GraphChoices &choices;
  const FusionTarget &target;
  Groups groups;
  std::optional<Joins> joins;
  /// Ops whose bodies must stay as they are.
  DenseSet<Operation *> fixed;
  /// The first contraction of each chain, by the second.
  DenseMap<Operation *, Operation *> chainedTo;
  DenseMap<Operation *, StackOps> stackOf;
};

} // namespace

void fuseGraph(ProblemOp problem, GraphChoices &choices, const FusionTarget &target) {
  labelOps(problem);
  Fuser(problem, choices, target).run();
}

} // namespace kix
