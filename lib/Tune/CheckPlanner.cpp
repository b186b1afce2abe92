// Chooses the sizes of a reduced check.
#include "kix/Ref/Baseline.h"
#include "kix/Sim/Run.h"
#include "kix/Tune/Check.h"

namespace kix::tune {
namespace {

// Sizes are chosen by a rough cost, not by the clock, so that every machine checks the same ones.
constexpr double kSmallSeconds = 1.5;
constexpr double kStructureSeconds = 1.0;
/// A length that is summed over must stay long enough for rings to wrap.
constexpr double kStructureLengthSeconds = 4.0;
constexpr double kArithmeticSeconds = 0.4;
/// A search for instruction forms compiles many sizes, so it needs this much time to be left.
constexpr double kSearchSeconds = 60;
/// What those compiles take, for each launch of the program.
constexpr double kSearchEffortOfALaunch = 0.3;
/// A step of a recurrence costs the simulator far more than its arithmetic suggests.
constexpr int64_t kStructureSequence = 48;
constexpr int64_t kShortSequence = 3;
/// Tiles and clusters shrink to fit a product. So many rows and columns hold the largest of them,
/// and give each of a few CTAs several.
constexpr int64_t kSeveralTiles = 400;
/// Of the deepest ring, at 64 of the summation in a stage.
constexpr int64_t kTwoLaps = 1536;
/// A batch norm over fewer values amplifies rounding until a comparison says nothing.
constexpr int64_t kLeastNormRow = 8;
/// On fewer results the policy's error can be small by luck, so a step below this must save much.
constexpr int64_t kEnoughResults = 128;
constexpr double kShareAfterMuchSaved = 0.75;
/// Two draws and a repeat.
constexpr double kRunsInACheck = 3;

/// Of one run on the simulator.
double roughSeconds(const Graph &graph) {
  double elements = 0;
  for (const GraphTensor &tensor : graph.tensors)
    elements += std::accumulate(tensor.shape.begin(), tensor.shape.end(), 1.0, std::multiplies<>());
  return ref::workAsWritten(graph).flops / 2e9 + elements / 1e7;
}

bool hasRecurrence(const Graph &graph) {
  return std::ranges::count(graph.ops, std::string("rnn"), &GraphOp::kind) > 0;
}

/// The rows, columns and depth of each matmul and attention, as far as they could change its tiles
/// or keep its rings from wrapping.
std::vector<int64_t> tiledExtents(const Graph &graph) {
  std::vector<int64_t> extents;
  for (const GraphOp &op : graph.ops) {
    if (op.kind != "matmul" && op.kind != "linear" && op.kind != "attention")
      continue;
    const ref::Shape &left = graph.tensors[op.operands[0]].shape;
    const ref::Shape &right = graph.tensors[op.operands[1]].shape;
    auto firstRowAxis = right.size() > 2 && left.size() > 1 ? left.end() - 2 : left.begin();
    int64_t rows = std::accumulate(firstRowAxis, left.end() - 1, int64_t{1}, std::multiplies());
    int64_t columns = right.size() < 2 ? 1 : right[right.size() - (op.kind == "matmul" ? 1 : 2)];
    extents.insert(extents.end(), {std::min(rows, kSeveralTiles), std::min(columns, kSeveralTiles),
                                   std::min(left.back(), kTwoLaps)});
  }
  return extents;
}

/// How many values the shortest batch statistic takes, up to what is enough.
int64_t shortestNormRow(const Graph &graph) {
  int64_t shortest = kLeastNormRow;
  for (const GraphOp &op : graph.ops)
    if (op.kind == "batch_norm" && op.attributes.value("training", false))
      if (const ref::Shape &shape = graph.tensors[op.operands[0]].shape; shape[1] > 0)
        shortest = std::min(shortest, ref::elementsOf(shape) / shape[1]);
  return shortest;
}

/// The elements of the smallest output, up to what is enough.
int64_t fewestResults(const Graph &graph) {
  int64_t fewest = kEnoughResults;
  for (const Port &port : graph.ports)
    if (port.role == Role::Output)
      fewest = std::min(fewest, ref::elementsOf(graph.tensors[port.tensor].shape));
  return fewest;
}

int64_t halve(int64_t value, bool innermost) {
  // An innermost extent stays a multiple of 16 bytes if it was one.
  return innermost && value % 4 == 0 ? (value + 7) / 8 * 4 : (value + 1) / 2;
}

/// About half: an odd multiple of up to 16, which fills no tile, plus the same remainder, which
/// keeps the alignment. 256 gives 144, 80, 48, 24, 12, 6 and 3.
int64_t halveRagged(int64_t value, bool innermost) {
  int64_t unit = std::min<int64_t>(16, std::bit_floor(static_cast<uint64_t>(value / 4)));
  if (unit < (innermost ? 8 : 1))
    return value;
  return (value / 2 / unit | 1) * unit + value % unit;
}

} // namespace

CheckPlanner::CheckPlanner(Compiler &compiler, CompileOptions compileOptions, const Compiled &full,
                           double seconds, double effortSeconds)
    : compiler(compiler), options(std::move(compileOptions)), full(full),
      end(std::chrono::steady_clock::now().time_since_epoch() +
          std::chrono::duration<double>(seconds)),
      effortSeconds(effortSeconds), graph(compiler.graph(options.axes)) {
  options.axes = graph.axes;
  studyAxes();
}

double CheckPlanner::secondsLeft() const {
  return std::chrono::duration<double>(end - std::chrono::steady_clock::now().time_since_epoch())
      .count();
}

/// Sees which extents follow each axis.
void CheckPlanner::studyAxes() {
  std::map<std::string, AxisUse> uses = compiler.axisUses();
  for (const auto &[name, value] : graph.axes) {
    Axis axis{name, uses[name].accumulates};
    for (int64_t other : {value * 2, value / 2, value + 1}) {
      Axes changed = graph.axes;
      changed[name] = other;
      Graph probe;
      try {
        probe = compiler.graph(changed);
      } catch (const InputError &) {
        continue;
      }
      axis.sizesParameters = probe.ports.size() != graph.ports.size();
      for (size_t i = 0; i < graph.ports.size() && probe.ports.size() == graph.ports.size(); ++i) {
        const std::vector<int64_t> &before = graph.tensors[graph.ports[i].tensor].shape;
        const std::vector<int64_t> &after = probe.tensors[probe.ports[i].tensor].shape;
        if (before == after || before.empty() || after.empty())
          continue;
        axis.sizesParameters |= graph.ports[i].role == Role::Parameter;
        axis.innermost |= before.back() != after.back();
      }
      break;
    }
    axes.push_back(axis);
  }
}

bool CheckPlanner::isLegal(const CompileOptions &reduced) const {
  try {
    // A smaller size may offer graph choices that the full one lacks, if they change no region.
    Schedule same = compiler.complete(reduced, full.schedule);
    std::erase_if(same.graph,
                  [&](const auto &choice) { return !full.schedule.graph.contains(choice.first); });
    return same == full.schedule;
  } catch (const InputError &) {
    return false;
  }
}

/// Batches go first, then lengths, then channels, whose extents shape the tiles most. Among equals
/// the largest goes first.
void CheckPlanner::shrink(CompileOptions &reduced, Step step, bool accumulating, double seconds,
                          const Keeps &keeps) const {
  std::vector<Axis> open = axes;
  std::erase_if(open, [&](const Axis &axis) { return axis.accumulates != accumulating; });
  const Graph start = compiler.graph(reduced.axes);
  double cost = roughSeconds(start);
  const int64_t normRow = shortestNormRow(start);
  int64_t results = fewestResults(start);
  auto costIfBetter = [&](const CompileOptions &smaller) -> std::optional<double> {
    try {
      Graph probe = compiler.graph(smaller.axes);
      double probeCost = roughSeconds(probe);
      bool losesResults = fewestResults(probe) < results;
      bool isBetter = probeCost < cost * (losesResults ? kShareAfterMuchSaved : 1) &&
                      shortestNormRow(probe) >= normRow && isLegal(smaller) &&
                      (!keeps || keeps(smaller, probe));
      return isBetter ? std::optional(probeCost) : std::nullopt;
    } catch (const InputError &) {
      return std::nullopt;
    }
  };
  while (cost > seconds && !open.empty()) {
    auto axis = std::ranges::min_element(open, {}, [&](const Axis &candidate) {
      return std::tuple(candidate.sizesParameters, candidate.innermost,
                        -reduced.axes[candidate.name]);
    });
    // A value may be refused, as when it no longer divides by another axis, where the next is not.
    CompileOptions smaller = reduced;
    int64_t &value = smaller.axes[axis->name];
    std::optional<double> lowerCost;
    for (int attempt = 0; attempt < 3 && !lowerCost && step(value, axis->innermost) < value;
         ++attempt) {
      value = step(value, axis->innermost);
      lowerCost = costIfBetter(smaller);
    }
    if (lowerCost) {
      reduced = smaller;
      cost = *lowerCost;
      results = fewestResults(compiler.graph(reduced.axes));
    } else {
      open.erase(axis);
    }
  }
}

/// The full size, with a larger batch if its statistics take too few values.
CompileOptions CheckPlanner::withLongNormRows() const {
  int64_t shortest = shortestNormRow(graph);
  for (const Axis &axis : axes) {
    if (shortest == 0 || shortest == kLeastNormRow || axis.sizesParameters)
      continue;
    CompileOptions larger = options;
    larger.axes[axis.name] *= (kLeastNormRow + shortest - 1) / shortest;
    if (isLegal(larger) && shortestNormRow(compiler.graph(larger.axes)) == kLeastNormRow)
      return larger;
  }
  return options;
}

void CheckPlanner::limitSequences(CompileOptions &reduced, int64_t steps) const {
  if (!hasRecurrence(graph))
    return;
  for (const Axis &axis : axes) {
    CompileOptions shorter = reduced;
    shorter.axes[axis.name] = std::min(shorter.axes[axis.name], steps);
    if (axis.accumulates && !axis.sizesParameters && isLegal(shorter))
      reduced = shorter;
  }
}

CompileOptions CheckPlanner::withFewerSms() const {
  int cluster = 1;
  for (const Launch &launch : full.program.launches)
    cluster = std::max(cluster, static_cast<int>(product(launch.cluster)));
  const CompileOptions whole = withLongNormRows();
  CompileOptions reduced = whole;
  for (int groups = cluster == 1 ? 3 : 2; groups * cluster < options.gpu.sms; groups *= 2) {
    reduced.gpu.sms = groups * cluster;
    reduced.gpu.clusterGroups.assign(groups, cluster);
    if (isLegal(reduced))
      return reduced;
  }
  return whole;
}

PlannedCheck CheckPlanner::plan(const char *purpose, const CompileOptions &reduced) const {
  Program program =
      reduced.axes == options.axes && reduced.gpu.sms == options.gpu.sms
          ? full.program
          : compiler.compile(reduced, full.schedule, std::nullopt, secondsLeft()).program;
  return {purpose,
          {{compiler.graph(reduced.axes), options.precision}, std::move(program), reduced.gpu}};
}

bool CheckPlanner::isSmall() const { return roughSeconds(graph) <= kSmallSeconds; }

CompileOptions CheckPlanner::withFewIndependentElements() const {
  CompileOptions reduced = withLongNormRows();
  shrink(reduced, halve, false, kArithmeticSeconds);
  return reduced;
}

double CheckPlanner::roughCheckSeconds(bool simulated) const {
  // Beside a GPU, the host's reference takes most of the time.
  if (!simulated)
    return roughSeconds(graph);
  if (isSmall())
    return kRunsInACheck * roughSeconds(graph);
  double arithmetic = roughSeconds(compiler.graph(withFewIndependentElements().axes));
  return kRunsInACheck * (kStructureSeconds + std::min(arithmetic, effortSeconds));
}

PlannedCheck CheckPlanner::fullSize() const { return plan("full size", options); }

PlannedCheck CheckPlanner::onFewerSms(const char *purpose, Step step) const {
  CompileOptions reduced = withFewerSms();
  limitSequences(reduced, kStructureSequence);
  if (!tiledExtents(graph).empty()) {
    CompileOptions sameTiles = reduced;
    for (bool accumulating : {false, true})
      shrink(sameTiles, step, accumulating, kStructureSeconds,
             [&](const CompileOptions &, const Graph &probe) {
               return tiledExtents(probe) == tiledExtents(graph);
             });
    if (roughSeconds(compiler.graph(sameTiles.axes)) <= kStructureLengthSeconds)
      return plan(purpose, sameTiles);
  }
  shrink(reduced, step, false, kStructureSeconds);
  shrink(reduced, step, true, kStructureLengthSeconds);
  return plan(purpose, reduced);
}

PlannedCheck CheckPlanner::structure() const { return onFewerSms("structure", halveRagged); }

PlannedCheck CheckPlanner::coverage() const { return onFewerSms("coverage", halve); }

std::set<std::string> CheckPlanner::formsAmong(const std::set<std::string> &forms,
                                               const CompileOptions &reduced) const {
  if (secondsLeft() < kSearchSeconds)
    return {};
  std::set<std::string> present = sim::instructionForms(plan("", reduced).request.program);
  std::erase_if(present, [&](const std::string &form) { return !forms.contains(form); });
  return present;
}

std::optional<PlannedCheck> CheckPlanner::containing(const std::set<std::string> &forms) const {
  if (kSearchEffortOfALaunch * static_cast<double>(full.program.launches.size()) > effortSeconds)
    return std::nullopt;
  // Fewer SMs keep a long loop at a smaller size, but tiles that fill a wave need the real number.
  for (CompileOptions reduced : {withFewerSms(), withLongNormRows()}) {
    std::set<std::string> held = formsAmong(forms, reduced);
    if (held.empty())
      continue;
    for (auto [least, seconds] : {std::pair(held.size(), kStructureSeconds), {1, effortSeconds}})
      for (bool accumulating : {false, true})
        shrink(reduced, halve, accumulating, seconds,
               [&](const CompileOptions &smaller, const Graph &) {
                 return formsAmong(held, smaller).size() >= least;
               });
    if (roughSeconds(compiler.graph(reduced.axes)) <= effortSeconds &&
        secondsLeft() >= kSearchSeconds)
      return plan("coverage", reduced);
  }
  return std::nullopt;
}

PlannedCheck CheckPlanner::arithmetic() const {
  CompileOptions reduced = withFewIndependentElements();
  Axes inFull = reduced.axes;
  shrink(reduced, halve, true, effortSeconds);

  PlannedCheck check = plan("arithmetic", reduced);
  // A seed is two draws: the problem's own distribution, and a signed one.
  check.request.options["seeds"] =
      roughSeconds(check.request.workload.graph) <= kSmallSeconds && !hasRecurrence(graph) ? 2 : 1;
  if (reduced.axes != inFull)
    check.caveat = "a contraction or a sequence was too long to simulate in full, so rounding "
                   "error at full size may be larger";
  return check;
}

std::optional<PlannedCheck> CheckPlanner::shortSequence() const {
  CompileOptions reduced = options;
  limitSequences(reduced, kShortSequence);
  if (reduced.axes == options.axes)
    return std::nullopt;
  shrink(reduced, halveRagged, false, kSmallSeconds);
  return plan("short sequence", reduced);
}

} // namespace kix::tune
