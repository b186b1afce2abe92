// The runs of a check, and the limits that each must meet.
#include "kix/Ref/Check.h"

#include "Expectation.h"
#include "kix/Ref/Reference.h"
#include "kix/Runtime/Timing.h"

#include <iomanip>
#include <unistd.h>

namespace kix::ref {
namespace {

constexpr double kRelativeL2Floor = 2e-5, kRelativeL2Factor = 2;
constexpr double kWorstErrorFloor = 1, kWorstErrorFactor = 3;
/// Every float type reads this byte, repeated, as NaN.
constexpr uint8_t kPoison = 0xFF;
constexpr Distribution kDistributions[] = {Distribution::Own, Distribution::Signed};
/// A result that takes more than such a share of its limit might fail on another draw, and gets
/// that many more seeds.
constexpr std::pair<double, int> kSeedsNearLimit[] = {{0.75, 2}, {0.95, 8}};

/// A few elements that sum up many, as behind a ReLU and a maximum, show a fault only in some
/// draws. They get more seeds, as far as the simulator runs those in about a second.
int seedsForFewElements(const Graph &graph) {
  constexpr double kEnoughElements = 128, kMostSeeds = 16;
  constexpr double kMostFlops = 1e9, kMostElements = 5e6;
  double largest = 1, total = 1, fewest = kEnoughElements;
  for (const GraphTensor &tensor : graph.tensors) {
    auto elements = static_cast<double>(elementsOf(tensor.shape));
    largest = std::max(largest, elements);
    total += elements;
  }
  for (const Port &port : graph.ports)
    if (int64_t elements = elementsOf(graph.tensors[port.tensor].shape);
        port.role == Role::Output && elements > 0)
      fewest = std::min(fewest, static_cast<double>(elements));
  return static_cast<int>(
      std::min({std::min(largest, kEnoughElements) / fewest, kMostSeeds, kMostElements / total,
                kMostFlops / (workAsWritten(graph).flops + 1)}));
}

std::string labelOf(Draw draw) {
  return concat(draw.distribution == Distribution::Own ? "own" : "signed", ", seed ", draw.seed);
}

/// "out[3, 17]".
std::string elementName(const std::string &tensor, const Shape &shape, int64_t flat) {
  std::string indices;
  for (size_t axis = shape.size(); axis-- > 0; flat /= shape[axis])
    indices = concat(axis ? ", " : "", flat % shape[axis], indices);
  return concat(tensor, "[", indices, "]");
}

std::string firstDifference(const std::string &name, const HostTensor &before,
                            const HostTensor &after) {
  int64_t byte = std::ranges::mismatch(before.bytes, after.bytes).in1 - before.bytes.begin();
  int64_t index = byte / byteSize(before.dtype);
  return concat(std::setprecision(9), elementName(name, before.shape, index), " went from ",
                before.at(index), " to ", after.at(index));
}

std::optional<std::string> interfaceProblem(const Graph &graph, const Program &program) {
  for (const Port &port : graph.ports) {
    const GraphTensor &type = graph.tensors.at(port.tensor);
    const Buffer *buffer = program.findBuffer(port.name);
    if (!buffer)
      return "the program has no buffer named " + port.name;
    // A case on disk writes a Bool as U8.
    bool sameType =
        buffer->dtype == type.dtype || (type.dtype == DType::Bool && buffer->dtype == DType::U8);
    if (!sameType || buffer->elements() != elementsOf(type.shape))
      return concat("the program's ", port.name, " is ", nameOf(buffer->dtype),
                    Json(buffer->shape).dump(), ", but the problem's is ", nameOf(type.dtype),
                    Json(type.shape).dump());
  }
  return std::nullopt;
}

/// How far one tensor is from the truth, in one run or in several together.
struct Finding {
  Distance distance;
  Distance policy;
  int64_t elements = 0;
  bool isFloat = true;
  double kernelBenchError = 0;
  std::string weakness;
  /// These elements, in words.
  std::string worst;
  std::string firstMismatch;

  void add(const Finding &other) {
    if (other.distance.worst > distance.worst)
      worst = other.worst;
    if (distance.mismatches == 0)
      firstMismatch = other.firstMismatch;
    if (other.weakness.empty())
      weakness.clear();
    distance.add(other.distance);
    policy.add(other.policy);
    elements += other.elements;
    kernelBenchError = std::max(kernelBenchError, other.kernelBenchError);
  }
};

using Findings = std::map<std::string, Finding>;

Findings findingsOf(const Expectation &expectation, const HostTensors &written,
                    const std::string &label) {
  Findings findings;
  for (const auto &[name, got] : written) {
    const Expected &expected = expectation.results.at(name);
    Distance distance = expected.distanceOf(got);
    auto element = [&](int64_t index) -> std::string {
      if (got.elements() == 0)
        return "";
      return concat(std::setprecision(9), elementName(name, got.shape, index), " is ",
                    got.at(index), " and should be ", expected.truth.at(index), " (inputs: ", label,
                    ")");
    };
    findings[name] = {distance,
                      expected.policyDistance,
                      got.elements(),
                      isFloat(got.dtype),
                      expected.kernelBenchErrorOf(got),
                      expected.weakness,
                      element(distance.worstIndex),
                      element(distance.firstMismatch)};
  }
  return findings;
}

/// One program's way through the check.
class Trial {
public:
  Trial(const Graph &graph, LoadedProgram &loaded, CheckResult &result)
      : graph(graph), loaded(loaded), result(result) {}

  void fillScratch(uint8_t byte) {
    for (const Buffer &buffer : loaded.program().buffers)
      if (std::ranges::find(graph.ports, buffer.name, &Port::name) == graph.ports.end())
        loaded.fill(buffer.name, byte);
  }

  /// Gives the outputs and the updated state.
  HostTensors run(const HostTensors &inputs) {
    for (const Port &port : graph.ports) {
      if (port.role == Role::Output)
        loaded.fill(port.name, kPoison);
      else
        loaded.write(port.name, inputs.at(port.name).bytes);
    }
    ++result.runs;
    loaded.run();
    HostTensors written;
    for (const Port &port : graph.ports) {
      const GraphTensor &type = graph.tensors[port.tensor];
      HostTensor after{type.dtype, type.shape,
                       loaded.read(port.name, 0, elementsOf(type.shape) * byteSize(type.dtype))};
      if (port.role == Role::Output || port.updated)
        written[port.name] = std::move(after);
      else if (const HostTensor &before = inputs.at(port.name); before.bytes != after.bytes)
        fail("input-changed", "the program changed what it may only read: " +
                                  firstDifference(port.name, before, after));
    }
    return written;
  }

  /// Returns whether KernelBench's rule holds for the outputs.
  bool judge(const Findings &findings, const std::string &label) {
    bool kernelBench = true;
    for (const Port &port : graph.ports) {
      if (!findings.contains(port.name))
        continue;
      judge(port.name, findings.at(port.name), label);
      kernelBench &= port.role != Role::Output || result.comparisons.back().kernelBenchError <= 1;
    }
    return kernelBench;
  }

  void repeat(const HostTensors &inputs, const HostTensors &first) {
    fillScratch(0);
    for (const auto &[name, again] : run(inputs))
      if (again.bytes != first.at(name).bytes)
        fail("repeat", "a repeat on zeroed scratch gave other bytes: " +
                           firstDifference(name, first.at(name), again));
  }

private:
  void fail(const std::string &clause, const std::string &message) {
    if (!result.failure)
      result.failure = CheckFailure{clause, message};
  }

  void judge(const std::string &name, const Finding &found, const std::string &label) {
    const Distance &distance = found.distance;
    const Distance &policy = found.policy;
    const Comparison &row = result.comparisons.emplace_back(Comparison{
        .tensor = name,
        .inputs = label,
        .relativeL2 = distance.relativeL2(),
        .relativeL2Limit = std::max(kRelativeL2Floor, kRelativeL2Factor * policy.relativeL2()),
        .worstError = distance.worst,
        .worstErrorLimit = std::max(kWorstErrorFloor, kWorstErrorFactor * policy.worst),
        .worstAbsoluteError = distance.worstAbsolute,
        .kernelBenchError = found.kernelBenchError,
        .weakness = found.weakness});
    if (distance.mismatches > 0)
      fail(found.isFloat ? "non-finite" : "integer",
           concat(distance.mismatches, " of ", found.elements,
                  " elements differ: ", found.firstMismatch,
                  policy.mismatches
                      ? concat("; so do ", policy.mismatches, " in the policy's own arithmetic")
                      : ""));
    if (!(row.relativeL2 <= row.relativeL2Limit))
      fail("relative-l2", concat("the relative L2 error is ", row.relativeL2,
                                 ", over the limit of ", row.relativeL2Limit, ": ", found.worst));
    if (!(row.worstError <= row.worstErrorLimit))
      fail("worst-error",
           concat("the worst error is ", row.worstError, " tolerances, over the limit of ",
                  row.worstErrorLimit, ": ", found.worst));
  }

  const Graph &graph;
  LoadedProgram &loaded;
  CheckResult &result;
};

std::vector<std::string> weaknessesOf(const std::vector<Comparison> &comparisons) {
  std::set<std::string> settled;
  for (const Comparison &row : comparisons)
    if (row.weakness.empty())
      settled.insert(row.tensor);
  std::vector<std::string> weaknesses;
  for (const Comparison &row : comparisons)
    if (settled.insert(row.tensor).second)
      weaknesses.push_back(row.tensor + ": " + row.weakness);
  return weaknesses;
}

} // namespace

struct Checker::State {
  using Shared = std::shared_ptr<const Expectation>;

  Graph graph;
  Precision precision;
  int64_t room;
  std::map<std::pair<Distribution, uint64_t>, Shared> draws;
  std::vector<Shared> examples;

  bool claimRoom(const Expectation &expectation) {
    bool fits = expectation.bytes() <= room;
    room -= fits ? expectation.bytes() : 0;
    return fits;
  }

  Shared expectationOf(Draw draw) {
    std::pair key(draw.distribution, draw.seed);
    if (auto kept = draws.find(key); kept != draws.end())
      return kept->second;
    auto made =
        std::make_shared<Expectation>(expect(graph, generateInputs(graph, draw), precision));
    if (claimRoom(*made))
      draws[key] = made;
    return made;
  }

  Shared expectationOf(const HostTensors &example) {
    HostTensors inputs = generateInputs(graph, {});
    for (const auto &[name, tensor] : example) {
      if (!inputs.contains(name))
        throw InputError("the example gives ", name, ", which ", graph.name, " does not read");
      inputs[name] = tensor;
    }
    for (const Shared &kept : examples)
      if (kept->inputs == inputs)
        return kept;
    auto made = std::make_shared<Expectation>(expect(graph, std::move(inputs), precision));
    if (claimRoom(*made))
      examples.push_back(made);
    return made;
  }

  /// Judges each draw by itself. Gives what the first one wrote.
  HostTensors runSeeds(Trial &trial, uint64_t first, int count, CheckResult &result) {
    HostTensors firstWritten;
    for (int i = 0; i < 2 * count && result.passed(); ++i) {
      Draw draw{kDistributions[i % 2], first + i / 2};
      Shared expectation = expectationOf(draw);
      HostTensors written = trial.run(expectation->inputs);
      bool kernelBench =
          trial.judge(findingsOf(*expectation, written, labelOf(draw)), labelOf(draw));
      if (draw.distribution == Distribution::Own)
        result.kernelBenchPasses = kernelBench && (result.runs == 1 || result.kernelBenchPasses);
      if (i == 0)
        firstWritten = std::move(written);
    }
    return firstWritten;
  }

  /// Judges the draws of each distribution as one tensor. One by one, the policy's error on a few
  /// elements would be small by luck in some of them.
  void runSeedsTogether(Trial &trial, uint64_t first, int count, const CheckResult &result) {
    for (Distribution distribution : kDistributions) {
      if (count == 0 || !result.passed())
        return;
      Findings all;
      for (Draw draw{distribution, first}; draw.seed < first + count; ++draw.seed) {
        Shared expectation = expectationOf(draw);
        for (auto &[name, found] :
             findingsOf(*expectation, trial.run(expectation->inputs), labelOf(draw)))
          if (auto [kept, isFirst] = all.try_emplace(name, found); !isFirst)
            kept->second.add(found);
      }
      trial.judge(all, concat(labelOf({distribution, first}), " to ", first + count - 1));
    }
  }

  void runAll(LoadedProgram &loaded, const CheckOptions &options, CheckResult &result) {
    Trial trial(graph, loaded, result);
    trial.fillScratch(kPoison);
    uint64_t seed = options.firstSeed;
    HostTensors firstWritten = runSeeds(trial, seed, options.seeds, result);
    seed += options.seeds;
    int further = std::max(seedsForFewElements(graph) - options.seeds, 0);
    runSeedsTogether(trial, seed, further, result);
    seed += further;
    for (auto [share, count] : kSeedsNearLimit)
      if (further < count && result.shareOfLimit() > share)
        runSeeds(trial, std::exchange(seed, seed + count), count, result);
    for (size_t i = 0; i < options.examples.size() && result.passed(); ++i) {
      Shared expectation = expectationOf(options.examples[i]);
      std::string label = concat("example ", i + 1);
      trial.judge(findingsOf(*expectation, trial.run(expectation->inputs), label), label);
    }
    if (!result.passed())
      return;
    Draw first{Distribution::Own, options.firstSeed};
    auto kept = draws.find({first.distribution, first.seed});
    if (kept == draws.end())
      trial.repeat(generateInputs(graph, first), firstWritten);
    else
      trial.repeat(kept->second->inputs, firstWritten);
  }
};

Checker::Checker(Graph graph, Precision precision, std::optional<int64_t> keepBytes) {
  validate(graph);
  int64_t memory = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  state =
      std::make_shared<State>(State{std::move(graph), precision, keepBytes.value_or(memory / 3)});
}

CheckResult Checker::check(const Program &program, Device &device, const CheckOptions &options) {
  return check(*device.load(program), options);
}

CheckResult Checker::check(LoadedProgram &loaded, const CheckOptions &options) {
  if (options.seeds < 1)
    throw InputError("a check needs at least 1 seed, got ", options.seeds);
  CheckResult result;
  if (auto problem = interfaceProblem(state->graph, loaded.program())) {
    result.failure = CheckFailure{"interface", *problem};
    return result;
  }
  try {
    state->runAll(loaded, options, result);
  } catch (const DeviceFault &fault) {
    result.failure = CheckFailure{"fault", fault.what(), fault.kind, fault.line};
    result.kernelBenchPasses = false;
  }
  result.weaknesses = weaknessesOf(result.comparisons);
  result.executedForms = loaded.executedForms();
  return result;
}

CheckResult check(const Graph &graph, const Program &program, Device &device, Precision precision,
                  const CheckOptions &options) {
  return Checker(graph, precision, 0).check(program, device, options);
}

} // namespace kix::ref
